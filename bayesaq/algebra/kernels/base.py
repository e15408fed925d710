"""Correlation kernels over places and labels.

A kernel's parameter is a number, a tuple of them, or None. It prepares what does not depend on that
once, in NumPy, and returns a cheap function of it. Places are complex numbers, which a `Metric`
turns into coordinates.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from jax.tree_util import Partial
from scipy import fft, special

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.kernels.splines import OctaveGrid
from bayesaq.algebra.keyed import Source, combine, keys_of, normals, table_of_normals
from bayesaq.errors import InputError
from bayesaq.metrics import FLAT, Metric

Prepared: TypeAlias = Callable[[Array], Array]
#: From the positions of a few of the training points, and the parameter, to their covariance.
Local: TypeAlias = Callable[[Array, Array], Array]

_FREQUENCIES = 256
#: So many points' features stay in the processor's cache.
_BLOCK = 128
#: The real root of x^3 = x + 1, which is to two dimensions what the golden ratio is to one.
_PLASTIC = 1.324717957244746
_SQUARES = OctaveGrid(-46, 12, 6)


class Kernel(ABC):
    """A unit-scale Gaussian process over one kind of point."""

    #: How many independent normals one realisation takes, beyond one for each point.
    width = 0
    #: Whether it has `locally`. If not, it can only be worked out for all the points at once.
    is_local = False

    @property
    def remainder_kernel(self) -> "Kernel":
        """The kernel for the part of a process that the training points do not explain.

        A mesh's field loses variance inside each triangle, which shows in maps, and takes a random
        number for each vertex. The exact kernel that a fine mesh stands for does neither.
        """
        return self

    def on(self, metric: Metric) -> "Kernel":
        """The same kernel of places, under a metric. By default it knows only the plane."""
        if metric != FLAT:
            raise InputError(f"The kernel {type(self).__name__} is not defined on the sphere.")
        return self

    @abstractmethod
    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        """The covariance matrix, ``(left, right)``, as a function of the parameter."""

    @abstractmethod
    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        """Turn white noise into the process, ``(points, ...)``.

        A point's value does not depend on the other points. ``key`` seeds any other randomness.
        """

    def among(self, points: np.ndarray) -> Prepared:
        """Like `between` for the training points, as a pytree that JAX can trace."""
        return self.between(points, points)

    def locally(self, points: np.ndarray) -> Local:
        """Like `among` for any few of very many points, in memory that is linear in them."""
        raise NotImplementedError

    def anywhere(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        """Like `between`, which a kernel may make quick by taking ``right`` for training points."""
        return self.between(left, right)

    def of_gaps(self, gaps: np.ndarray) -> Prepared:
        """The covariance of points that are so far apart, ``(gaps, 1)``.

        A gap between places is a row of coordinates. A kernel that is not stationary gives the
        covariance of a stationary one which is like it nearby.
        """
        gaps = gaps if gaps.ndim == 1 else gaps @ [1, 1j]
        return self.between(gaps, np.zeros(1, gaps.dtype))

    def variance(self, points: np.ndarray) -> Prepared:
        """The variance at each point, as a function of the parameter."""
        return Partial(constant, np.ones(len(points)))

    def expect(self, parameters: Sequence[Array]) -> None:  # noqa: B027
        """Take notice of the parameter values that `variance` is about to be called with."""


def constant(value: Array, _parameter: Array) -> Array:
    """What a kernel without a parameter prepares."""
    return value


def gaps_among(axes: Sequence[Array], index: Array) -> list[Array]:
    """How far some of the places are from each other, along each of the axes."""
    return [axis[index][:, None] - axis[index] for axis in axes]


def _same(points: Array, index: Array, _parameter: Array) -> Array:
    return points[index][:, None] == points[index]


class Independent(Kernel):
    """White noise: independent values for distinct points."""

    is_local = True

    def locally(self, points: np.ndarray) -> Local:
        return Partial(_same, points)

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        return Partial(constant, left[:, None] == right)

    def of_gaps(self, gaps: np.ndarray) -> Prepared:
        return Partial(constant, ~gaps.reshape(len(gaps), -1).any(axis=1, keepdims=True))

    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        return source(keys_of(points))


def exponential_correlation(distance: Array, range_: Array) -> Array:
    """The Matérn correlation of smoothness 1/2: ``exp(-2 d / range)``."""
    return namespace(distance, range_).exp(distance * (-2 / range_))


@cache
def _bessel_spline() -> tuple[np.ndarray, ...]:
    x = np.sqrt(_SQUARES.knots)
    return _SQUARES.cubics(x * special.k1(x), -special.k0(x) / 2)


def matern_correlation(distance: Array, range_: Array) -> Array:
    """The Matérn correlation of smoothness 1: ``x K1(x)`` with ``x = sqrt(8) d / range``.

    JAX has no Bessel function K, so this is a cubic spline in ``x^2``, right to 1e-9.
    """
    return _SQUARES.evaluate(_bessel_spline(), distance**2 * (8 / range_**2))


def matern_frequencies(nu: float, above: np.ndarray, dimensions: int) -> np.ndarray:
    """The frequencies above which lie these shares of the variance of a Matérn of range one.

    Under its spectrum in d dimensions, ``1 / (1 + w^2 / kappa^2)`` is Beta(nu, d / 2), where
    ``kappa^2 = 8 nu``.
    """
    return np.sqrt(8 * nu * (1 / special.betaincinv(nu, dimensions / 2, above) - 1))


class Stationary(Kernel):
    """A kernel of the gap between two places' coordinates, which serves under any metric."""

    width, is_local, metric = 2 * _FREQUENCIES, True, FLAT

    def on(self, metric: Metric) -> Self:
        other = copy.copy(self)
        other.metric = metric
        return other

    def axes(self, places: np.ndarray) -> list[np.ndarray]:
        """Each coordinate of the places."""
        return list(self.metric.coordinates(places).T.copy())


class Isotropic(Stationary):
    """Any correlation that is a function of the distance and of a range."""

    def __init__(self, correlation: Callable[[Array, Array], Array]) -> None:
        self.correlation = correlation

    def among(self, points: np.ndarray) -> Prepared:
        return Partial(_one_at_zero(self.correlation), self.metric.distances(points, points))

    def locally(self, points: np.ndarray) -> Local:
        return Partial(_by_distance, Partial(_one_at_zero(self.correlation)), self.axes(points))

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        return in_pieces(self.correlation, self.metric.distances(left, right))

    def of_gaps(self, gaps: np.ndarray) -> Prepared:
        return in_pieces(self.correlation, np.sqrt(np.vecdot(gaps, gaps))[:, None])

    def frequencies(self, above: np.ndarray, dimensions: int) -> np.ndarray:
        """The frequencies above which lie these shares of the variance, at a range of one.

        By Bochner's theorem in 2m dimensions, the share below w is the Hankel transform
        ``w / Gamma(m) * integral of C(r) (w r / 2)^(m - 1) J_m(w r) dr``, which SciPy's FFTLog
        evaluates.
        """
        logs, step = np.linspace(-20, 20, 4096, retstep=True)
        m, grid = dimensions / 2, np.exp(logs)
        below = fft.fht(self.correlation(grid, 1.0) * grid ** (m - 1), step, mu=m, bias=m - 1.5)
        below *= (grid / 2) ** (m - 1) / special.gamma(m)
        trusted = np.abs(logs) < 12
        shares = np.maximum.accumulate(np.clip(below[trusted], 0, 1))
        return np.exp(np.interp(1 - above, shares, logs[trusted]))

    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        coordinates = self.metric.coordinates(points)
        return fourier_features(self.frequencies, parameter, coordinates, source, key)


def _by_distance(
    correlation: Callable[[Array, Array], Array], axes: list[Array], index: Array, range_: Array
) -> Array:
    squares = sum(gap**2 for gap in gaps_among(axes, index))
    return correlation(namespace(squares).sqrt(squares), range_)


@cache
def _one_at_zero(correlation: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """The same correlation, never evaluated at zero, where a power's derivative is not a number."""

    def guarded(distances: Array, range_: Array) -> Array:
        xp, apart = namespace(distances, range_), distances > 0
        return xp.where(apart, correlation(xp.where(apart, distances, 1), range_), 1)

    return guarded


def in_pieces(correlation: Callable[[Array, Array], Array], distances: np.ndarray) -> Prepared:
    """Evaluate a correlation on pieces that fit the processor's cache, which is much faster."""
    stride = 8192 // max(distances.shape[1], 1) + 1

    def evaluate(parameter: Array) -> np.ndarray:
        result = np.empty_like(distances)
        for start in range(0, len(distances), stride):
            result[start : start + stride] = correlation(
                distances[start : start + stride], parameter
            )
        return result

    return evaluate


class ExactMatern(Isotropic):
    """The Matérn kernel of smoothness ``nu``, which is 1/2 or 1."""

    def __init__(self, nu: float) -> None:
        super().__init__({0.5: exponential_correlation, 1.0: matern_correlation}[nu])
        self.nu = nu

    def among(self, points: np.ndarray) -> Prepared:
        return Partial(self.correlation, self.metric.distances(points, points))

    def frequencies(self, above: np.ndarray, dimensions: int) -> np.ndarray:
        return matern_frequencies(self.nu, above, dimensions)


def spread_directions(count: int, shifts: Sequence[float]) -> np.ndarray:
    """Unit vectors, any run of which is evenly spread up to sign, ``(dimensions, count)``.

    They follow a Kronecker sequence, which has one shift in the plane and two in space. Uniform
    shifts make each vector uniform, since the height of a uniform point on a sphere is uniform.
    """
    if len(shifts) == 1:
        angle = np.pi * (shifts[0] + np.arange(count) * (np.sqrt(5) - 1) / 2)
        return np.array([np.cos(angle), np.sin(angle)])
    turn, height = (shifts + np.outer(np.arange(count), _PLASTIC ** -np.array([1.0, 2.0]))).T % 1
    across = np.sqrt(1 - height**2)
    return np.array([across * np.cos(2 * np.pi * turn), across * np.sin(2 * np.pi * turn), height])


def waves_at(points: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    """Cosines and then sines at some coordinates, of frequencies ``(dimensions, count)``."""
    turns = np.einsum("pd,df->pf", points, cycles)  # Unlike BLAS, it rounds every row alike.
    turns -= np.rint(turns)
    # In float32, NumPy's cos and sin are vectorised and several times faster.
    phases = turns.astype(np.float32)
    phases *= np.float32(2 * np.pi)
    return np.hstack([np.cos(phases), np.sin(phases)])


def fourier_features(
    frequencies: Callable[[np.ndarray, int], np.ndarray],
    range_: float,
    points: np.ndarray,
    source: Source,
    key: int,
) -> np.ndarray:
    """A field at some coordinates, from random Fourier features (Rahimi and Recht 2007, *NIPS* 20).

    It is ``sum_j sqrt(m_j) (a_j cos(w_j' s) + b_j sin(w_j' s))``, for standard normal a and b. The
    spectrum is stratified into shares m of the variance, with one random frequency w in each, so
    the covariance is the kernel's on average over ``key``. The strata narrow toward high
    frequencies, which carry all the variation between nearby places.
    """
    dimensions = points.shape[1]
    edges = np.linspace(1, 0, _FREQUENCIES + 1) ** 3
    mass = -np.diff(edges)
    uniform = special.ndtr(normals(combine(key, np.arange(_FREQUENCIES + 2))))
    radius = frequencies(edges[1:] + mass * uniform[1:-1], dimensions) / range_
    shifts = [uniform[0], uniform[-1]][: dimensions - 1]
    cycles = radius * spread_directions(_FREQUENCIES, shifts) / (2 * np.pi)

    white = source(np.arange(Isotropic.width))
    amplitudes = np.multiply(white.T, np.tile(np.sqrt(mass), 2), order="F").T
    amplitudes = amplitudes.reshape(Isotropic.width, -1)
    values = np.empty((len(points), amplitudes.shape[1]))
    block = np.clip(amplitudes.shape[1], _BLOCK, 8 * _BLOCK)  # BLAS packs the amplitudes for each.
    for some in (slice(start, start + block) for start in range(0, len(points), block)):
        np.matmul(waves_at(points[some], cycles).astype(float), amplitudes, out=values[some])
    return values.reshape(len(points), *white.shape[1:])


def distinct_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points, and which of them each is. A point may be a row of values."""
    if points.ndim > 1:
        return np.unique(points, return_inverse=True, axis=0)
    codes, found = pd.factorize(points)  # Hashing first leaves few to sort.
    distinct, ranks = np.unique(found, return_inverse=True)
    return distinct, ranks[codes]


def realise_product(
    parts: Sequence[tuple[Kernel, Array, np.ndarray]], keys: np.ndarray, seed: int
) -> np.ndarray:
    """A draw of a separable process, whose covariance is the Kronecker product of the kernels'.

    Its shape is ``(points, points, ..., *keys.shape)``.
    """
    if not parts:
        return normals(keys)
    (kernel, parameter, points), *rest = parts

    def source(own: np.ndarray) -> np.ndarray:
        if not rest:
            return table_of_normals(own, keys.ravel(), float).reshape(len(own), *keys.shape)
        inner = realise_product(rest, combine(own.reshape(-1, *[1] * keys.ndim), keys), seed)
        return np.moveaxis(inner, len(rest), 0)

    return kernel.realise(parameter, points, source, seed)
