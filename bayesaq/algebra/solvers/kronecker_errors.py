"""The posterior variance of a panel's state, by Rao-Blackwellised Monte Carlo, one time at a time.

By the law of total variance, with z the completed panel at the other times and the trend,

    Var(x | y) = Var(x | y, z) + Var(E[x | y, z] | y).

The first part is exact algebra: one Markov chain for each eigenvector, and a Cholesky factor over
the sites that were read at this time, or over those with slack if they are fewer. The second is
small, and is the mean square of the errors on simulated data. See Sidén, Lindgren, Bolin and
Villani (2018, *JCGS* 27, 898-909).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesaq.algebra import lapack
from bayesaq.algebra.solvers.chains import across
from bayesaq.algebra.solvers.kronecker import PanelSystem


class SimulatedErrors(NamedTuple):
    """The posterior means less the true values, in some data simulated from the prior."""

    dynamic: np.ndarray  #: (basis, columns, times)
    static: np.ndarray  #: (basis, columns)
    trend: np.ndarray  #: (columns, times)
    #: In the basis, each cell's leave-one-out error: what its other times do not explain.
    innovations: np.ndarray
    #: The same, less the error of the cell's whole fit. Only cells with readings count.
    of_readings: np.ndarray


def simulated_errors(
    system: PanelSystem, cells: np.ndarray, trend: np.ndarray, fixed: np.ndarray
) -> SimulatedErrors:
    """Split by block the errors in the complete panel, the trend and the cells' fixed effects."""
    dynamic, static, alpha = system.decompose(cells)
    dynamic *= system.dynamic[:, None, None]
    alpha /= system.diagonal[:, None]
    of_readings = alpha - across(system.basis.T, (cells + trend + fixed).astype(np.float32))
    return SimulatedErrors(dynamic, static, trend.astype(np.float32), alpha, of_readings)


def _whitened(rows: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """``inv(L) rows``, where ``L L' = rows rows' + diag(diagonal)``."""
    root = np.linalg.cholesky(rows @ rows.T + np.diag(diagonal)).astype(np.float32)
    return lapack.solve_lower(root, rows.astype(np.float32))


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

        # With W whitened, the readings explain W' W of the cells' standardised covariance. By
        # Woodbury's identity, the cells with slack give what they leave of it in the same form.
        precisions = system.precisions[:, near]
        slack = 1 - system.base * precisions
        seen, free = precisions > 0, slack > 1e-6
        self._explains = seen.sum() <= free.sum()
        if self._explains:
            self._whitened = _whitened(system.basis[seen] * sds, slack[seen] / precisions[seen])
        else:
            self._whitened = _whitened(system.basis[free] / sds, precisions[free] / slack[free])

        # Each sample, with its errors at the nearest time replaced by their conditional mean.
        white = np.hstack([each.of_readings[:, :, near] for each in sample]) / sds[:, None]
        projected = self._whitened.T @ (self._whitened @ white.astype(np.float32))
        moves = sds[:, None] * (projected if self._explains else white - projected)
        moves = moves - np.hstack([each.innovations[:, :, near] for each in sample])
        static = static_gains[:, None] * moves
        dynamic = np.hstack([bridge(each.dynamic)[:, :, 0] for each in sample])
        dynamic = dynamic + gains[:, None] * moves - absorbed[:, None] * static
        static += np.hstack([each.static for each in sample])
        self._samples = dynamic.astype(np.float32), static.astype(np.float32)
        self.nbytes = self._whitened.nbytes + 2 * dynamic.nbytes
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
        projected = self._whitened @ loadings
        squares = np.einsum("ij,ij->j", projected, projected)
        if self._explains:
            squares = np.einsum("ij,ij->j", loadings, loadings) - squares
        return variance + squares, errors
