"""The dense solver: Gaussian process regression by one Cholesky factor of all rows' covariance.

With ``S = L L'`` the covariance of the rows, and C their covariance with the state x,

    log det S = 2 sum(log L_ii),    E[x | y] = C' inv(S) y,    Var(x | y) = Var x - C' inv(S) C

(Rasmussen and Williams 2006, *Gaussian Processes for Machine Learning*, algorithm 2.1).
"""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from bayesaq.algebra import lapack
from bayesaq.algebra.arrays import Array, block_diagonal, cholesky, namespace, solve_lower
from bayesaq.algebra.solvers.system import Cost, Inverted, Layout, Reduced, Smoothed, System


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    """Cubic in the rows. For models without time, and for few rows."""

    times: Array  #: the distinct times of the rows
    time_index: Array  #: (rows,) positions in ``times``
    units: list[Array]  #: (rows,) for each block
    loadings: list[Array]
    wanted: Array
    #: For each walk, its covariance among ``times``, from ``wanted`` to them, and at ``wanted``.
    walks: list[tuple[Array, Array, Array]]

    @classmethod
    def cost(cls, layout: Layout, columns: int) -> Cost:
        rows, size = float(len(layout.times)), layout.size
        seconds = 3e-5 + rows**2 * (5e-9 * (1 + len(layout.blocks)) + 1e-10 * columns)
        return Cost(seconds + 2e-11 * rows**3, 8 * (4 * rows**2 + 3 * rows * size + 4 * size**2))

    @classmethod
    def plan(cls, layout: Layout, wanted: np.ndarray | None = None) -> Self:
        times, time_index = np.unique(layout.times, return_inverse=True)
        wanted = times[:1] if wanted is None else wanted
        return cls(
            times=times,
            time_index=time_index,
            units=[block.units for block in layout.blocks],
            loadings=[block.loadings for block in layout.blocks],
            wanted=wanted,
            walks=[
                (
                    block.walk.between(times, times)(None),
                    block.walk.between(wanted, times)(None),
                    block.walk.variance(wanted)(None),
                )
                for block in layout.blocks
                if block.walk
            ],
        )

    def covariance(self, system: System) -> Array:
        """The covariance of the rows, without noise."""
        xp = namespace(self.times, *system.covariances, *system.rhos)
        lags = xp.abs(self.times[:, None] - self.times)
        in_time = [rho**lags for rho in system.rhos] + [walk[0] for walk in self.walks]
        return sum(
            xp.outer(loadings, loadings)
            * xp.asarray(space)[units][:, units]
            * time[self.time_index][:, self.time_index]
            for space, time, units, loadings in zip(
                system.covariances, in_time, self.units, self.loadings, strict=True
            )
        )

    def _whiten(self, system: System, columns: Array) -> tuple[Array, Array, Reduced]:
        xp = namespace(self.times, system.noise)
        root = cholesky(self.covariance(system) + xp.diag(system.noise))
        white = solve_lower(root, columns)
        return root, white, Reduced(2 * xp.log(xp.diag(root)).sum(), white.T @ white)

    def reduce(self, system: System, columns: Array) -> Reduced:
        return self._whiten(system, columns)[2]

    def invert(self, system: System, columns: Array) -> Inverted:
        root, white, reduced = self._whiten(system, columns)
        inverse = solve_lower(root, namespace(root).eye(len(root)))
        return Inverted(reduced, inverse.T @ white, (inverse**2).sum(axis=0))

    def _with_state(self, system: System, k: int) -> tuple[np.ndarray, np.ndarray]:
        """At one wanted time: the rows' covariance with the state, and each block's variance."""
        in_time = [(rho ** np.abs(self.times - self.wanted[k]), 1.0) for rho in system.rhos]
        in_time += [(to_times[k], variances[k]) for _, to_times, variances in self.walks]
        crosses = [
            (loadings * to_times[self.time_index])[:, None] * space[units]
            for space, (to_times, _), units, loadings in zip(
                system.covariances, in_time, self.units, self.loadings, strict=True
            )
        ]
        return np.hstack(crosses), np.array([variance for _, variance in in_time])

    def means(self, system: System, columns: np.ndarray) -> tuple[Reduced, np.ndarray]:
        root, white, reduced = self._whiten(system, columns)
        solved = lapack.solve_lower(root, white, transposed=True)
        times = range(len(self.wanted))
        return reduced, np.array([self._with_state(system, k)[0].T @ solved for k in times])

    def smooth(self, system: System, columns: np.ndarray) -> Smoothed:
        root, white, reduced = self._whiten(system, columns)
        means, covariances = [], []
        for k in range(len(self.wanted)):
            cross, variances = self._with_state(system, k)
            cross = solve_lower(root, cross)
            priors = [x * space for x, space in zip(variances, system.covariances, strict=True)]
            means.append(cross.T @ white)
            covariances.append(block_diagonal(priors, np) - cross.T @ cross)
        return Smoothed(reduced, np.array(means), np.array(covariances))
