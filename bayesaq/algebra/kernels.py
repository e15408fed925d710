"""Correlation kernels over places and labels.

A kernel has at most one parameter. It prepares what does not depend on that parameter once, in
NumPy, and returns a cheap function of it. Places are complex numbers, ``x + iy`` in km.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np
from jax.tree_util import Partial
from scipy import interpolate, special

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.keyed import Source, combine, keys_of, normals

Prepared: TypeAlias = Callable[[Array], Array]

_FREQUENCIES = 256
#: So many points' features stay in the processor's cache.
_BLOCK = 128
_TABLE = np.linspace(np.log(1e-7), np.log(50.0), 2049)


class Kernel(ABC):
    """A unit-scale Gaussian process over one kind of point."""

    #: How many independent normals one realisation takes, beyond one for each point.
    width = 0

    @property
    def ideal(self) -> "Kernel":
        """The kernel for the part of a process that the training points do not explain.

        A mesh's field loses variance inside each triangle, which shows in maps, and takes a random
        number for each vertex. The exact kernel that a fine mesh stands for does neither.
        """
        return self

    @abstractmethod
    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        """The covariance matrix, ``(left, right)``, as a function of the parameter."""

    @abstractmethod
    def realise(self, parameter: float, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        """Turn white noise into the process, ``(points, ...)``.

        A point's value does not depend on the other points. ``key`` seeds any other randomness.
        """

    def among(self, points: np.ndarray) -> Prepared:
        """Like `between` for the training points, as a pytree that JAX can trace."""
        return self.between(points, points)

    def variance(self, points: np.ndarray) -> Prepared:
        """The variance at each point, as a function of the parameter."""
        return Partial(constant, np.ones(len(points)))

    def expect(self, parameters: Sequence[float]) -> None:  # noqa: B027
        """Take notice of the parameter values that `variance` is about to be called with."""


def constant(value: Array, _parameter: Array) -> Array:
    """What a kernel without a parameter prepares."""
    return value


class Independent(Kernel):
    """Unrelated values for distinct points."""

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        return Partial(constant, left[:, None] == right)

    def realise(self, parameter: float, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        return source(keys_of(points))


def exponential_correlation(distance: Array, range_: Array) -> Array:
    """The Matérn correlation of smoothness 1/2: ``exp(-2 d / range)``."""
    return namespace(distance, range_).exp(distance * (-2 / range_))


@cache
def _bessel_spline() -> np.ndarray:
    x = np.exp(_TABLE)
    slope = -x * x * special.k0(x) * (_TABLE[1] - _TABLE[0])
    return interpolate.CubicHermiteSpline(np.arange(len(x)), x * special.k1(x), slope).c.copy()


def matern_correlation(distance: Array, range_: Array) -> Array:
    """The Matérn correlation of smoothness 1: ``x K1(x)`` with ``x = sqrt(8) d / range``.

    JAX has no Bessel function K, so this is a cubic spline in ``log x``, right to 1e-10.
    """
    return _matern_of_log(namespace(distance).log(distance + 1e-300), range_)


def _matern_of_log(log_distance: Array, range_: Array) -> Array:
    xp, step = namespace(log_distance, range_), _TABLE[1] - _TABLE[0]
    position = log_distance / step + (xp.log(np.sqrt(8) / range_) - _TABLE[0]) / step
    position = xp.minimum(xp.maximum(position, 0), len(_TABLE) - 1.001)
    piece = position.astype(int)
    offset = position - piece
    a, b, c, d = (xp.take(row, piece, mode="clip") for row in _bessel_spline())
    return ((a * offset + b) * offset + c) * offset + d


class ExactMatern(Kernel):
    """The Matérn kernel of smoothness ``nu``, 1/2 or 1, as a function of distance."""

    width = 2 * _FREQUENCIES

    def __init__(self, nu: float) -> None:
        self.nu = nu
        self.correlation = {0.5: exponential_correlation, 1.0: matern_correlation}[nu]

    def among(self, points: np.ndarray) -> Prepared:
        return Partial(self.correlation, np.abs(points[:, None] - points))

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        distances = np.abs(left[:, None] - right)
        correlation: Callable[[Array, Array], Array] = self.correlation
        if self.nu == 1:
            distances, correlation = np.log(distances + 1e-300), _matern_of_log
        stride = 8192 // max(len(right), 1) + 1  # Pieces that fit the cache are much faster.

        def evaluate(range_: float) -> np.ndarray:
            result = np.empty_like(distances)
            for start in range(0, len(left), stride):
                result[start : start + stride] = correlation(
                    distances[start : start + stride], range_
                )
            return result

        return evaluate

    def realise(self, parameter: float, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        return fourier_features(self.nu, parameter, points, source, key)


def fourier_features(
    nu: float, range_: float, points: np.ndarray, source: Source, key: int
) -> np.ndarray:
    """Random Fourier features, whose covariance is the Matérn's on average over ``key``.

    The share of variance above frequency w is ``(1 + w^2 / kappa^2)^-nu``. Its strata narrow
    toward high frequencies, which carry all the variation between nearby places.
    """
    index = np.arange(_FREQUENCIES)
    edges = np.linspace(1, 0, _FREQUENCIES + 1) ** 3
    mass = -np.diff(edges)
    uniform = special.ndtr(normals(combine(key, np.arange(_FREQUENCIES + 1))))
    above = edges[1:] + mass * uniform[1:]
    radius = np.sqrt(8 * nu * (above ** (-1 / nu) - 1)) / range_
    angle = np.pi * (uniform[0] + index * (np.sqrt(5) - 1) / 2)
    cycles = radius * np.exp(1j * angle) / (2 * np.pi)

    white = source(np.arange(ExactMatern.width))
    amplitudes = np.tile(np.sqrt(mass), 2)[:, None] * white.reshape(ExactMatern.width, -1)
    values = np.empty((len(points), amplitudes.shape[1]))
    for some in (slice(start, start + _BLOCK) for start in range(0, len(points), _BLOCK)):
        turns = np.outer(points[some].real, cycles.real)
        turns += np.outer(points[some].imag, cycles.imag)
        phase = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
        values[some] = np.hstack([np.cos(phase), np.sin(phase)], dtype=float) @ amplitudes
    return values.reshape(len(points), *white.shape[1:])


def realise_product(
    parts: Sequence[tuple[Kernel, float, np.ndarray]], keys: np.ndarray, seed: int
) -> np.ndarray:
    """A product of kernels on the grid of their points: ``(points, points, ..., *keys.shape)``."""
    if not parts:
        return normals(keys)
    (kernel, parameter, points), *rest = parts

    def source(own: np.ndarray) -> np.ndarray:
        inner = realise_product(rest, combine(own.reshape(-1, *[1] * keys.ndim), keys), seed)
        return np.moveaxis(inner, len(rest), 0)

    return kernel.realise(parameter, points, source, seed)
