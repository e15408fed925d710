"""The dense solver: one Cholesky factor of the covariance of all rows."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular

from bayesaq.algebra.arrays import Array, namespace, padded_length
from bayesaq.algebra.system import Cost, Layout, Reduced, Smoothed, System


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    """Cubic in the rows. For models without time, and for few rows."""

    times: Array  #: the distinct times of the rows
    moments: Array  #: (rows,) positions in ``times``
    units: list[Array]  #: (rows,) for each block
    loadings: list[Array]
    wanted: Array
    #: For each walk, its covariance among ``times``, from ``wanted`` to them, and at ``wanted``.
    walks: list[tuple[Array, Array, Array]]
    count: Array  #: of wanted times, without padding

    @classmethod
    def cost(cls, layout: Layout, columns: int) -> Cost:
        rows, size = float(len(layout.times)), layout.size
        seconds = 3e-5 + rows**2 * (5e-9 * (1 + len(layout.blocks)) + 1e-10 * columns)
        return Cost(seconds + 2e-11 * rows**3, 8 * (4 * rows**2 + 3 * rows * size + 4 * size**2))

    @classmethod
    def plan(cls, layout: Layout, wanted: np.ndarray | None = None) -> Self:
        times, moments = np.unique(layout.times, return_inverse=True)
        wanted = times[:1] if wanted is None else wanted
        padded = np.resize(wanted, padded_length(len(wanted)))
        return cls(
            times=times,
            moments=moments,
            units=[block.units for block in layout.blocks],
            loadings=[block.loadings for block in layout.blocks],
            wanted=padded,
            walks=[
                (
                    block.walk.between(times, times)(None),
                    block.walk.between(padded, times)(None),
                    block.walk.variance(padded)(None),
                )
                for block in layout.blocks
                if block.walk
            ],
            count=np.array(len(wanted)),
        )

    def covariance(self, system: System) -> Array:
        """Of the rows, without noise."""
        xp = namespace(self.times, *system.covariances, *system.rhos)
        lags = xp.abs(self.times[:, None] - self.times)
        in_time = [rho**lags for rho in system.rhos] + [walk[0] for walk in self.walks]
        return sum(
            xp.outer(loadings, loadings)
            * xp.asarray(space)[units][:, units]
            * time[self.moments][:, self.moments]
            for space, time, units, loadings in zip(
                system.covariances, in_time, self.units, self.loadings, strict=True
            )
        )

    def _whiten(self, system: System, columns: Array) -> tuple[Array, Array, Reduced]:
        covariance = self.covariance(system) + jnp.diag(system.noise)
        root = jax.lax.linalg.cholesky(covariance, symmetrize_input=False)
        white = solve_triangular(root, columns, lower=True)
        return root, white, Reduced(2 * jnp.log(jnp.diag(root)).sum(), white.T @ white)

    def reduce(self, system: System, columns: Array) -> Reduced:
        return self._whiten(system, columns)[2]

    def smooth(self, system: System, columns: np.ndarray) -> Smoothed:
        reduced, means, covariances = jax.device_get(_smooth(self, system, columns))
        return Smoothed(reduced, means[: self.count], covariances[: self.count])


@jax.jit
def _smooth(solver: Dense, system: System, columns: Array) -> Smoothed:
    root, white, reduced = solver._whiten(system, columns)

    def state_at(inputs: tuple[Array, list[tuple[Array, Array]]]) -> tuple[Array, Array]:
        time, walks = inputs
        in_time = [(rho ** jnp.abs(solver.times - time), 1.0) for rho in system.rhos] + walks
        crosses, priors = [jnp.zeros((len(root), 0))], [jnp.zeros((0, 0))]
        for space, (to_rows, variance), units, loadings in zip(
            system.covariances, in_time, solver.units, solver.loadings, strict=True
        ):
            crosses.append((loadings * to_rows[solver.moments])[:, None] * space[units])
            priors.append(variance * space)
        cross = solve_triangular(root, jnp.hstack(crosses), lower=True)
        return cross.T @ white, block_diag(*priors) - cross.T @ cross

    walks = [walk[1:] for walk in solver.walks]
    return Smoothed(reduced, *jax.lax.map(state_at, (solver.wanted, walks)))
