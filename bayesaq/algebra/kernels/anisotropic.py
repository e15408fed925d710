"""The Matérn kernel of any smoothness, with geometric anisotropy.

    C(d) = 2^(1 - nu) / Gamma(nu) * x^nu * K_nu(x),    x = sqrt(8 nu) |d| / range

(Stein 1999, *Interpolation of Spatial Data*), where the gap d is first stretched along one
direction and shrunk across it. The kernel's parameter is ``(range, nu, axial, diagonal)``. With
``c = axial + i diagonal``, the field is ``exp(|c|)`` times as long as it is wide, along the
direction ``arg(c) / 2``, and ``range`` is the geometric mean of the two. On the sphere, the two
directions are those at the network's centre, and the gap's upward part is left as it is.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from jax.scipy.special import gammaln as traced_gammaln
from jax.tree_util import Partial
from scipy.special import gammaln

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.kernels.base import (
    Local,
    Prepared,
    Stationary,
    fourier_features,
    gaps_among,
    in_pieces,
    matern_frequencies,
)
from bayesaq.algebra.kernels.splines import OctaveGrid
from bayesaq.algebra.keyed import Source

LEAST_NU, MOST_NU = 0.2, 5.0
_SQUARES = OctaveGrid(-40, 13, 5)
_LOG_SCALES = np.arange(-34, 4.5, 0.3)
#: A share of the variance that is white noise, so that a very smooth field has a Cholesky factor.
_JITTER = 1e-6


@cache
def _gaussians() -> np.ndarray:
    """``exp(-x^2 / 4s)`` and its slope in ``x^2``, ``(2, knots, scales)``."""
    rates = np.exp(-_LOG_SCALES) / 4
    values = np.exp(-np.minimum(_SQUARES.knots[:, None] * rates, 200))
    return np.array([values, -rates * values])


def _spline(nu: Array) -> tuple[Array, ...]:
    """The coefficients of a cubic Hermite spline of the correlation, in ``x^2``.

    The kernel is a scale mixture of Gaussian ones, whose scales s are Gamma(nu).
    """
    xp = namespace(nu)
    constant = np.log(0.3) - (gammaln if xp is np else traced_gammaln)(nu)
    shares = (1 - _JITTER) * xp.exp(nu * _LOG_SCALES - np.exp(_LOG_SCALES) + constant)
    return _SQUARES.cubics(*(_gaussians() @ shares))


def _products(gaps: Sequence[Array]) -> list[Array]:
    """For gaps d in the plane, ``|d|^2`` and the two parts of ``d^2``. Then any upward square."""
    east, north, *up = gaps
    return [east**2 + north**2, east**2 - north**2, 2 * east * north, *(x**2 for x in up)]


def _stretched(products: Sequence[Array], axial: Array, diagonal: Array) -> Array:
    """The gaps' squared lengths, from their `_products`."""
    squares, along, across, *up = products
    xp = namespace(squares, axial, diagonal)
    size = xp.sqrt(axial**2 + diagonal**2 + 1e-16)
    lean = xp.sinh(size) / size * (axial * along + diagonal * across)
    return sum(up, xp.cosh(size) * squares - lean)


def _of_squares(squares: Array, spline: tuple[Array, ...], range_: Array, nu: Array) -> Array:
    apart = _SQUARES.evaluate(spline, squares * (8 * nu / range_**2))
    return namespace(apart).where(squares > 0, apart, 1.0)


def _correlation(products: Sequence[Array], parameter: Array) -> Array:
    range_, nu, *axes = parameter
    return _of_squares(_stretched(products, *axes), _spline(nu), range_, nu)


def _correlation_among(axes: Sequence[Array], index: Array, parameter: Array) -> Array:
    return _correlation(_products(gaps_among(axes, index)), parameter)


def _at_gaps(gaps: Sequence[Array]) -> Prepared:
    squares: Array = sum(gap**2 for gap in gaps)

    def correlation(parameter: Array) -> np.ndarray:
        range_, nu, *axes = parameter
        stretched = _stretched(_products(gaps), *axes) if any(axes) else squares
        return in_pieces(partial(_of_squares, nu=nu, range_=range_), stretched)(_spline(nu))

    return correlation


class AnisotropicMatern(Stationary):
    """The Matérn kernel whose parameter is ``(range, nu, axial, diagonal)``."""

    def among(self, points: np.ndarray) -> Prepared:
        return Partial(_correlation, _products(gaps_among(self.axes(points), slice(None))))

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        return _at_gaps([*map(np.subtract.outer, self.axes(left), self.axes(right))])

    def of_gaps(self, gaps: np.ndarray) -> Prepared:
        return _at_gaps([each[:, None] for each in gaps.T.copy()])

    def locally(self, points: np.ndarray) -> Local:
        return Partial(_correlation_among, self.axes(points))

    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        range_, nu, axial, diagonal = parameter
        size, turn = np.hypot(axial, diagonal), np.exp(1j * np.arctan2(diagonal, axial))
        east, north, *up = self.axes(points)
        even = np.cosh(size / 2) * (east + 1j * north)
        even -= np.sinh(size / 2) * turn * (east - 1j * north)
        stretched = np.column_stack([even.real, even.imag, *up])
        return fourier_features(partial(matern_frequencies, nu), range_, stretched, source, key)
