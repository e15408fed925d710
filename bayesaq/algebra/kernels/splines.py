"""Cubic splines for correlations that have no closed form, with knots in every power of two.

A correlation is smooth in the log of the distance, but a logarithm costs more than all the rest of
a spline. The leading bits of a floating-point number are its power of two and its place within
that, so they number the pieces at no cost.
"""

from collections.abc import Sequence

import numpy as np

from bayesaq.algebra.arrays import Array, namespace

_MANTISSA_BITS = 52


class OctaveGrid:
    """From ``2^low`` to ``2^high``, with ``2^bits`` equal pieces between each two powers of two."""

    def __init__(self, low: int, high: int, bits: int) -> None:
        self._shift = _MANTISSA_BITS - bits
        self._first, last = np.array([2.0**low, 2.0**high]).view(np.int64) >> self._shift
        self.knots = (np.arange(self._first, last + 1) << self._shift).view(float)

    def cubics(self, values: Array, slopes: Array) -> tuple[Array, ...]:
        """Hermite's cubic for each piece, as coefficients of the argument's powers from 3 to 0."""
        start, width = self.knots[:-1], np.diff(self.knots)
        mean, first, last = (values[1:] - values[:-1]) / width, slopes[:-1], slopes[1:]
        a, b = (first + last - 2 * mean) / width**2, (3 * mean - 2 * first - last) / width
        return (
            a,
            b - 3 * a * start,
            first + (3 * a * start - 2 * b) * start,
            values[:-1] - (first + (a * start - b) * start) * start,
        )

    def evaluate(self, cubics: Sequence[Array], x: Array) -> Array:
        """The spline, which is constant beyond the knots."""
        xp = namespace(x, *cubics)
        x = xp.clip(xp.asarray(x, float), self.knots[0], np.nextafter(self.knots[-1], 0))
        piece = (x.view(np.int64) >> self._shift) - self._first
        total, *others = (xp.take(each, piece, mode="clip") for each in cubics)
        for coefficient in others:
            total *= x
            total += coefficient
        return total
