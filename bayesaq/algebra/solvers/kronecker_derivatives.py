"""The derivative dS of a panel's covariance in one hyperparameter, for average-information REML.

With ``a = inv(S) y``, the score and the average information are

    (a' dS a - E[a' dS a]) / 2    and    (dS a)' inv(S) (dS a) / 2

(Gilmour, Thompson and Cullis 1995, *Biometrics* 51, 1440-1450). The expectation is
``trace(inv(S) dS)``. It is estimated by a mean over data simulated from the model, which is a
stochastic trace estimator like Hutchinson's. Both need dS only as a product with vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesaq.algebra.solvers import kronecker as panel
from bayesaq.algebra.solvers.chains import Tridiagonal, across
from bayesaq.algebra.solvers.kronecker import PanelSystem, Solution, dots
from bayesaq.algebra.solvers.system import System


class Alpha(NamedTuple):
    """``inv(S) y`` for some columns, in the forms that the parts of dS act on."""

    cells: np.ndarray
    correlated: np.ndarray  #: those, times the dynamic block's correlation in time
    trend: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, system: PanelSystem, solution: Solution) -> "Alpha":
        rows, shared = (
            system.shares[:, None] * system.panel.at_rows(solution.alpha),
            system.panel.shared,
        )
        rows[shared] += solution.contrasts / system.system.noise[shared, None]
        return cls(
            solution.alpha,
            system.chain.correlate(solution.alpha).astype(np.float32),
            system.times_trend_precision(solution.unknowns[-1]),
            rows,
        )


class CovarianceDerivative:
    """dS, as a forward difference to the system a small step along the hyperparameter."""

    def __init__(self, here: PanelSystem, there: System, step: float) -> None:
        self.here, self.step, layout = here, step, here.panel
        before, after = panel.covariances(layout, here.system), panel.covariances(layout, there)
        self.dynamic, self.static = (
            None if np.array_equal(old, new) else ((new - old) / step).astype(np.float32)
            for old, new in zip(before, after, strict=True)
        )
        chain, self.trend = panel.chains(layout, there)
        self.trend_variance = panel.trend_variance(layout, there)
        same_noise = np.array_equal(there.noise, here.system.noise)
        self.noise = None if same_noise else (there.noise - here.system.noise) / step
        # If rho changes: minus the derivative of the dynamic block's precision in time.
        self._d_precision = None
        if chain.rho != here.chain.rho:
            bands = zip(chain.precision, here.chain.precision, strict=True)
            self._d_precision = Tridiagonal(*((old - new) / step for new, old in bands))
            self._covariance = before[0].astype(np.float32)

    def _of_trend(self, alpha: Alpha) -> np.ndarray:
        """What the trend gives to dS a, by time."""
        before = self.here.trend_variance * self.here.trend.correlate(alpha.trend)
        return (self.trend_variance * self.trend.correlate(alpha.trend) - before) / self.step

    def applied(self, alpha: Alpha) -> np.ndarray:
        """dS a, ``(rows, columns)``."""
        here, cells = self.here, np.zeros_like(alpha.cells)
        if self.dynamic is not None:
            cells += across(self.dynamic, alpha.correlated)
        if self._d_precision is not None:
            moved = here.chain.correlate(self._d_precision @ alpha.correlated)
            cells += across(self._covariance, moved.astype(np.float32))
        if self.static is not None:
            cells += across(self.static, alpha.cells.sum(axis=2, keepdims=True))
        rows = here.panel.at_rows(cells + self._of_trend(alpha))
        return rows if self.noise is None else rows + self.noise[:, None] * alpha.rows

    def quadratic_form(self, alpha: Alpha, pairs: np.ndarray) -> float:
        """``a' dS a``, summed over the columns. ``pairs`` is ``a T a'``, among the sites."""
        total = np.sum(self._of_trend(alpha) * alpha.trend)
        if self.dynamic is not None:
            total += np.einsum("ij,ij->i", self.dynamic, pairs).sum(dtype=float)
        if self._d_precision is not None:
            moved = self._d_precision @ alpha.correlated
            total += dots(across(self._covariance, alpha.correlated), moved).sum()
        if self.static is not None:
            sums = alpha.cells.sum(axis=2, keepdims=True)
            total += dots(across(self.static, sums), sums).sum()
        if self.noise is not None:
            total += np.einsum("r,rc,rc->", self.noise, alpha.rows, alpha.rows)
        return float(total)


def quadratic_forms(derivatives: Sequence[CovarianceDerivative], alpha: Alpha) -> np.ndarray:
    """``a' dS a`` for each derivative, with the a that an inexact solve leaves in missing cells."""
    sites = len(alpha.cells)
    pairs = alpha.cells.reshape(sites, -1) @ alpha.correlated.reshape(sites, -1).T
    return np.array([each.quadratic_form(alpha, pairs) for each in derivatives])
