"""The posterior variance of a panel's state, by Rao-Blackwellised Monte Carlo, one time at a time.

By the law of total variance, with z the completed panel at the other times and the trend,

    Var(x | y) = Var(x | y, z) + Var(E[x | y, z] | y).

The first part is exact algebra: one Markov chain for each eigenvector, and a Cholesky factor over
the sites that were read at this time. The second is small, and is the mean square of the errors on
simulated data. See Sidén, Lindgren, Bolin and Villani (2018, *JCGS* 27, 898-909).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas

from bayesaq.algebra.solvers.kronecker import PanelSystem, across


class SimulatedErrors(NamedTuple):
    """The posterior means less the true values, in some data simulated from the prior."""

    dynamic: np.ndarray  #: (basis, columns, times)
    static: np.ndarray  #: (basis, columns)
    trend: np.ndarray  #: (columns, times)
    #: In the basis, each cell's leave-one-out error: what its other times do not explain.
    innovations: np.ndarray
    #: (sites, columns, times) of the noise beyond the base, where there are readings
    noise: np.ndarray


def simulated_errors(
    system: PanelSystem, cells: np.ndarray, trend: np.ndarray, fixed: np.ndarray
) -> SimulatedErrors:
    """Split by block the errors in the complete panel, the trend and the cells' fixed effects."""
    dynamic, static, alpha = system.decompose(cells)
    dynamic *= system.dynamic[:, None, None]
    alpha /= system.diagonal[:, None]
    noise = (across(system.basis, alpha) - cells - trend - fixed).astype(np.float32)
    return SimulatedErrors(dynamic, static, trend.astype(np.float32), alpha, noise)


class PredictionErrors:
    """The errors of predictions at one time, given a sample in batches."""

    def __init__(self, system: PanelSystem, sample: Sequence[SimulatedErrors], time: float) -> None:
        bridge = system.chain.bridge(np.array([time]))
        (left,), (right,), (on_left,), (on_right,), (fresh,) = bridge
        near = left if on_left >= on_right else right
        (own, between), variances = system.inverse_bands, system.dynamic
        pair = between[:, left] if left < right else 0 * variances
        with_left = on_left * own[:, left] + on_right * pair
        with_right = on_left * pair + on_right * own[:, right]
        # Given a complete panel, by vector of the basis: the dynamic block's variance if the static
        # one were known, and how much of an error in that one it takes up.
        spread = system.base * (on_left * with_left + on_right * with_right) + fresh
        absorbed = on_left + on_right - system.base * bridge(system.level)[:, 0]
        # How each block's estimate follows the nearest time's cells, and their own spread.
        gains = variances * (with_left if near == left else with_right)
        static_gains = system.static_posterior * system.level[:, near]
        sds = system.diagonal[:, near].astype(float) ** -0.5
        self._by_eigenvector = np.array(
            [
                variances * spread,
                system.static_posterior,
                absorbed,
                gains * sds,
                static_gains * sds,
            ],
            np.float32,
        )[:, :, None]

        seen = np.flatnonzero(system.precisions[:, near])
        rows = system.basis[seen] * sds
        covariance = blas.dsyrk(1, rows.T, trans=True, lower=True)
        covariance.flat[:: len(seen) + 1] += 1 / system.precisions[seen, near] - system.base
        root = linalg.cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
        both = np.hstack([rows, *(each.noise[seen, :, near] for each in sample)], dtype=np.float32)
        both = blas.strsm(1, root.astype(np.float32), both.T, side=1, lower=True, trans_a=True).T
        self._whitened, noise = np.hsplit(both, [len(sds)])

        # Each sample, with its errors at the nearest time replaced by their conditional mean.
        moves = sds[:, None] * (self._whitened.T @ noise)
        moves = moves - np.hstack([each.innovations[:, :, near] for each in sample])
        static = static_gains[:, None] * moves
        dynamic = np.hstack([bridge(each.dynamic)[:, :, 0] for each in sample])
        dynamic = dynamic + gains[:, None] * moves - absorbed[:, None] * static
        static += np.hstack([each.static for each in sample])
        self._samples = dynamic.astype(np.float32), static.astype(np.float32)
        self.nbytes = both.nbytes + 2 * dynamic.nbytes
        trend = system.trend.bridge(np.array([time]))
        #: The trend's sampled errors, and the variance that it gains beyond the panel's times.
        self.trend = np.concatenate([trend(each.trend)[:, 0] for each in sample])
        self.fresh = system.trend_variance * trend.fresh[0]

    def __call__(
        self, dynamic: np.ndarray, static: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Given loadings on the blocks, ``(basis, rows)``: a variance, and errors to add."""
        spread, static_posterior, absorbed, gains, static_gains = self._by_eigenvector
        variance, loadings = spread[:, 0] @ dynamic**2, gains * dynamic
        errors = self._samples[0].T @ dynamic
        if static is not None:
            net = static - absorbed * dynamic
            variance += static_posterior[:, 0] @ net**2
            loadings += static_gains * net
            errors += self._samples[1].T @ static
        explained = self._whitened @ loadings
        variance += np.einsum("ij,ij->j", loadings, loadings) - np.einsum(
            "ij,ij->j", explained, explained
        )
        return variance, errors
