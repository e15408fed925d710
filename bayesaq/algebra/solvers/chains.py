"""AR(1) processes and random walks, as Gaussian Markov random fields (GMRFs) in time.

    x_k = a_k x_(k-1) + e_k,    Var e_k = q_k,

with ``a = rho^lag`` and ``q = 1 - a^2`` for the AR(1), and ``a = 1`` and ``q = lag`` for the walk.
The precision is tridiagonal, so solves, draws and variances take time linear in the length (Rue
and Held 2005, *Gaussian Markov Random Fields*, chapters 1 to 3). Time is the last axis of every
array.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesaq.algebra.lapack import solve_tridiagonal

#: A chain of a higher precision moves so little in a step that float32 would lose the change.
_STIFF = 300


class Tridiagonal(NamedTuple):
    """Symmetric matrices end to end. ``off`` is as long as ``diagonal``, and ends each with 0."""

    diagonal: np.ndarray
    off: np.ndarray

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        flat, off = values.reshape(-1, self.off.size), self.off.ravel()[:-1]
        result = self.diagonal.ravel() * flat
        result[:, 1:] += off * flat[:, :-1]
        result[:, :-1] += off * flat[:, 1:]
        return result.reshape(values.shape)

    def factored(self) -> "Tridiagonal":
        """D and L of ``L D L'``, for `solve`."""
        pivots, ratios, _ = lapack.dpttrf(self.diagonal.ravel(), self.off.ravel()[:-1])
        shape = self.diagonal.shape
        return Tridiagonal(pivots.reshape(shape), np.append(ratios, 0).reshape(shape))

    def solve(self, values: np.ndarray) -> np.ndarray:
        """Given the factors, multiply by the matrix's inverse."""
        columns = values.reshape(-1, self.off.size).T
        solved = solve_tridiagonal(self.diagonal.ravel(), self.off.ravel()[:-1], columns)
        return solved.T.reshape(values.shape)

    def inverse(self) -> "Tridiagonal":
        """Given the factors, the inverse's three middle diagonals, by Takahashi's recursion."""
        bands = np.stack([np.roll(-(self.off.ravel() ** 2), 1), np.ones(self.off.size)])
        middle = lapack.dtbtrs(bands, 1 / self.diagonal.reshape(-1, 1))[0].reshape(self.off.shape)
        return Tridiagonal(middle, -self.off * np.roll(middle, -1, axis=-1))


class ChainBands:
    """A `Tridiagonal` for each unit, which acts on arrays of ``(units, columns, times)``.

    Its bands are repeated to match each shape, so that LAPACK makes one long loop over all.
    """

    def __init__(self, matrix: Tridiagonal, dtype: type) -> None:
        self._bands: list[np.ndarray] = [each.astype(dtype)[..., None, :] for each in matrix]
        self._by_shape: dict[tuple[int, ...], Tridiagonal] = {}

    def _like(self, values: np.ndarray) -> Tridiagonal:
        if (shape := values.shape) not in self._by_shape:
            bands = (np.ascontiguousarray(np.broadcast_to(x, shape)) for x in self._bands)
            self._by_shape[shape] = Tridiagonal(*bands)
        return self._by_shape[shape]

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        return self._like(values) @ values

    def solve(self, values: np.ndarray) -> np.ndarray:
        """Given the factors, multiply by the inverse."""
        return self._like(values).solve(values)


def across(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Multiply the units' axis, which is the first, by a matrix."""
    return (matrix @ values.reshape(len(values), -1)).reshape(len(matrix), *values.shape[1:])


class Bridge(NamedTuple):
    """A chain at any times: a weighted sum of its two neighbours, plus independent noise."""

    left: np.ndarray
    right: np.ndarray
    on_left: np.ndarray
    on_right: np.ndarray
    fresh: np.ndarray  #: the variance of that noise

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.on_left * values[..., self.left] + self.on_right * values[..., self.right]


@dataclass(frozen=True, eq=False)
class Chain:
    """A unit-scale AR(1) process at sorted times, or a centred random walk if ``rho`` is None."""

    times: np.ndarray
    rho: float | None

    def _step(self, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The autoregressive coefficient and the innovation variance, over each of some lags."""
        if self.rho is None:
            return np.ones(len(lags)), lags
        return self.rho**lags, 1 - self.rho ** (2 * lags)

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        decay, innovation = self._step(np.diff(self.times))
        return np.append(decay, 0), np.append(1, innovation)

    @property
    def innovations(self) -> np.ndarray:
        """The variance that each step from one time to the next adds."""
        return self._steps[1][1:]

    def _precision(self, first: float) -> Tridiagonal:
        decay, innovation = self._steps
        off = -decay / np.roll(innovation, -1)
        return Tridiagonal(np.append(first, 1 / innovation[1:]) - decay * off, off)

    @cached_property
    def precision(self) -> Tridiagonal:
        """The precision matrix. A walk's is singular, and holds for centred values."""
        return self._precision(0.0 if self.rho is None else 1.0)

    @property
    def dtype(self) -> type:
        """The shortest floating-point type in which its precision can be used."""
        return np.float64 if self.precision.diagonal.max() > _STIFF else np.float32

    def centre(self, values: np.ndarray) -> np.ndarray:
        """Take the mean out of a walk."""
        return values - values.mean(axis=-1, keepdims=True) if self.rho is None else values

    def correlate(self, values: np.ndarray) -> np.ndarray:
        """Multiply by the covariance."""
        return self.centre(self._precision(1).factored().solve(self.centre(values)))

    def draw(self, white: np.ndarray) -> np.ndarray:
        """Turn white noise into paths."""
        decay, innovation = self._steps
        shocks = (np.sqrt(innovation) * white).reshape(-1, len(decay)).T
        paths = lapack.dtbtrs(np.stack([np.ones(len(decay)), -decay]), shocks, "L")[0]
        return self.centre(paths.T.reshape(white.shape))

    def bridge(self, wanted: np.ndarray) -> Bridge:
        """Carry the chain to other times, between its own or beyond them."""
        last = len(self.times) - 1
        left = np.clip(np.searchsorted(self.times, wanted, "right") - 1, 0, last)
        right, inner = np.minimum(left + 1, last), (self.times[0] < wanted) & (left < last)
        decay, innovation = self._step(np.abs(wanted - self.times[left]))
        onward, later = self._step(np.where(inner, self.times[right] - wanted, 1))
        gain = inner * innovation * onward / (onward**2 * innovation + later)
        rest = 1 - gain * onward
        return Bridge(left, right, decay * rest, gain, innovation * rest)
