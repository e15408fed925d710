"""The means and variances of the same places at many times, as in a map.

A place has the same loadings w on the state at every time. With C the state's covariance at time t,

    w' C w = sum over i <= j of (2 - [i = j]) C_ij w_i w_j,

so one matrix product, of times by pairs and pairs by places, gives every variance. That takes half
the arithmetic of ``C w`` at each time, and no pass over its result.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

#: With fewer times, forming the pairs costs more than it saves.
LEAST_TIMES = 16
#: So many products of pairs are formed at once.
_PAIRS = 140_000


@cache
def _pairs(size: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat positions of the pairs ``(i, i + d mod size)``, and how often each counts.

    With d up to half the size, each pair comes once, but for those of the last d in an even size.
    """
    gaps, first = np.divmod(np.arange((size // 2 + 1) * size), size)
    return first * stride + (first + gaps) % size, np.where(2 * gaps % size, 2.0, 1.0)


def _quadratic_forms(matrices: np.ndarray, linear: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """``w' C w + b' (w, 1)`` for each column w, ``(matrices, columns)``.

    C is the leading block of each of the matrices, and b is its row of ``linear``.
    """
    size, count = loadings.shape
    positions, factors = _pairs(size, matrices.shape[2])
    packed = matrices.reshape(len(matrices), -1).take(positions, axis=1) * factors
    packed = np.hstack([packed, linear])
    result, stride = np.empty((len(matrices), count)), max(_PAIRS // packed.shape[1], 64)
    for start in range(0, count, stride):
        some = loadings[:, start : start + stride]
        terms = np.empty((packed.shape[1], some.shape[1]))
        terms[len(positions) : -1], terms[-1] = some, 1
        wrapped = np.concatenate([some, some[: size // 2]]).ravel()
        shifted = sliding_window_view(wrapped, some.size)[:: some.shape[1]]
        np.multiply(shifted, shifted[0], out=terms[: len(positions)].reshape(shifted.shape))
        np.matmul(packed, terms, out=result[:, start : start + stride])
    return result


class PlacesByTimes:
    """Covariates by ``(times, places, coefficients)``, split by whether they vary over places."""

    def __init__(self, fixed: np.ndarray) -> None:
        is_local = (fixed != fixed[:, :1]).any(axis=(0, 1))
        self._shared = fixed[:, 0] * ~is_local
        self._which, self._local = np.flatnonzero(is_local), fixed[:, :, is_local].mT.copy()

    def moments(
        self, loadings: np.ndarray, means: np.ndarray, covariances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean and variance, ``(times, places)``.

        Parameters
        ----------
        loadings
            Of the places on the state, ``(state, places)``.
        means, covariances
            Of the state and then the coefficients, at each time.
        """
        size, shared, local = len(loadings), self._shared, self._local
        with_shared = (shared[:, None] @ covariances[:, size:])[:, 0]
        mean = means[:, :size] @ loadings
        mean += np.vecdot(means[:, size:], shared)[:, None]
        linear = np.column_stack(
            [2 * with_shared[:, :size], np.vecdot(with_shared[:, size:], shared)]
        )
        variance = _quadratic_forms(covariances, linear, loadings)
        if len(which := size + self._which):
            mean += (means[:, None, which] @ local)[:, 0]
            rows = covariances[:, which]
            partners = np.tensordot(2 * rows[:, :, :size], loadings, 1)
            partners += 2 * with_shared[:, which, None]
            partners += rows[:, :, which] @ local
            variance += np.einsum("tkp,tkp->tp", partners, local)
        return mean, variance
