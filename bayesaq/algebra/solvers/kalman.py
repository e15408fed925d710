"""The Kalman solver, which takes time linear in the number of times.

It arranges the rows for the recursions of `bayesaq.algebra.solvers.filtering`, in steps of equal
size. A time with more rows takes several steps, between which the state does not change, and a step
with fewer is padded with rows that have no loadings.
"""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve

from bayesaq.algebra.arrays import (
    Array,
    block_diagonal,
    jit,
    namespace,
    padded_length,
)
from bayesaq.algebra.solvers.filtering import (
    Filtered,
    Step,
    run_filter,
    smooth_disturbances,
    smooth_states,
    update_by_pair,
    update_jointly,
)
from bayesaq.algebra.solvers.system import Block, Cost, Inverted, Layout, Reduced, Smoothed, System

#: A covariance and means of up to so many numbers are updated two rows at a time. XLA would not
#: fuse the loop over more.
_SMALL_STATE = 7700
#: With fewer steps or a larger state, NumPy smooths in less time than compiling would save.
_FEW_STEPS, _LARGE_STATE = 80, 150


def _dimension(block: Block) -> int:
    return 2 * block.walk.order if block.walk else 1


def _is_small(size: float, columns: int) -> bool:
    return size * (size + columns) <= _SMALL_STATE


def _set_aside(layout: Layout) -> tuple[Layout, dict[int, Block]]:
    """Take static blocks out of the state. As extra columns of data, they cost half as much."""
    aside = {k: block for k, block in enumerate(layout.blocks) if block.static}
    rest = [block for block in layout.blocks if not block.static]
    return (Layout(layout.times, rest), aside) if rest else (layout, {})


def _integrate(reduced: Reduced, covariance: Array) -> tuple[Reduced, Array]:
    """Integrate out the coefficients of the last columns, which have this covariance.

    Their posterior covariance is returned too.
    """
    first, gram = len(reduced.gram) - len(covariance), reduced.gram
    factors = lu_factor(jnp.eye(len(covariance)) + covariance @ gram[first:, first:])
    explained = gram[:first, first:] @ lu_solve(factors, covariance @ gram[first:, :first])
    log_determinant = reduced.log_determinant + jnp.log(jnp.abs(jnp.diag(factors[0]))).sum()
    return Reduced(log_determinant, gram[:first, :first] - explained), lu_solve(factors, covariance)


def _batching(layout: Layout, columns: int) -> tuple[int, int, float]:
    """The cheapest number of rows in a step, with the steps and seconds that it takes."""
    size = float(sum(_dimension(block) * block.size for block in layout.blocks))
    counts, repeats = np.unique(np.unique(layout.times, return_counts=True)[1], return_counts=True)
    batch = np.arange(1, min(counts[-1], max(size, 64)) + 1)
    steps = np.ceil(counts / batch[:, None]) @ repeats
    wide = size + columns
    flops = batch**3 + 2 * batch**2 * wide + 2 * batch * size * wide
    seconds = steps * (6e-6 + 3e-9 * (size + batch) * (wide + batch) + 4e-11 * flops)
    if _is_small(size, columns):
        seconds = steps * (2e-9 * size * wide + batch * (6e-8 + 2.8e-10 * size * wide) + 5e-7)
    best = np.argmin(seconds)
    return int(batch[best]), int(steps[best]), float(seconds[best])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Kalman:
    """Cubic in the sites and linear in the rows."""

    rows: Array  #: (steps, batch) positions in the data; one past the end for filling
    lags: Array  #: (steps,)
    entries: Array  #: (steps, blocks, batch)
    loadings: Array
    walks: list[tuple[Array, Array]]  #: transitions and innovations of each walk
    visible: Array  #: the entries of the state that are values, not a walk's bookkeeping
    wanted: Array  #: (steps,) first the steps to report, then -1

    #: For a likelihood, static blocks leave the state. By position: the rows' loadings on them.
    aside: dict[int, Array]

    @classmethod
    def cost(cls, layout: Layout, columns: int) -> Cost:
        rest, aside = _set_aside(layout)
        width = columns + sum(block.size for block in aside.values())
        batch, steps, seconds = _batching(rest, width)
        size = sum(_dimension(block) * block.size for block in layout.blocks)
        return Cost(3e-5 + seconds, 10.0 * (steps + 3) * (3 * size**2 + batch**2))

    @classmethod
    def plan(cls, layout: Layout, wanted: np.ndarray | None = None) -> Self:
        layout, aside = _set_aside(layout) if wanted is None else (layout, {})
        blocks, count = layout.blocks, len(layout.times)
        batch = _batching(layout, 1 + sum(block.size for block in aside.values()))[0]
        batch += batch % 2 * _is_small(sum(_dimension(x) * x.size for x in blocks), 1)
        asked = np.empty(0) if wanted is None else wanted
        distinct = np.union1d(layout.times, asked)
        time_index = np.searchsorted(distinct, layout.times)
        counts = np.bincount(time_index, minlength=len(distinct))
        steps = np.maximum(-(-counts // batch), 1)
        if wanted is not None and steps.sum() > _FEW_STEPS:
            steps[-1] += padded_length(int(steps.sum()) + 1) - steps.sum()
        times = np.repeat(distinct, steps)

        order = np.argsort(time_index, kind="stable")
        skipped = (np.cumsum(steps) - steps) * batch - (np.cumsum(counts) - counts)
        rows = np.full((len(times), batch), count)
        rows.flat[np.arange(count) + skipped[time_index[order]]] = order

        starts = np.cumsum([0] + [_dimension(block) * block.size for block in blocks])
        entries = [start + block.units for start, block in zip(starts, blocks, strict=False)]
        visible = [start + np.arange(b.size) for start, b in zip(starts, blocks, strict=False)]

        def by_step(values: list[np.ndarray]) -> np.ndarray:
            return np.stack([np.append(each, 0)[rows] for each in values], axis=1)

        return cls(
            rows=rows.astype(np.uint32),
            lags=np.diff(times, prepend=times[0]),
            entries=by_step(entries).astype(np.uint32),
            loadings=by_step([block.loadings for block in blocks]),
            walks=[block.walk.state_space(times) for block in blocks if block.walk],
            visible=np.concatenate(visible),
            aside={
                k: b.loadings[:, None] * (b.units[:, None] == np.arange(b.size))
                for k, b in aside.items()
            },
            wanted=np.append(np.searchsorted(times, asked), np.full(len(times) - len(asked), -1)),
        )

    def _steps(self, system: System, columns: Array) -> tuple[Step, Array]:
        """Every step's model, and the covariance of the blocks without a walk."""
        xp, count = namespace(self.lags, columns, system.noise), len(self.lags)
        autoregressive = system.covariances[: len(system.rhos)]
        walking = system.covariances[len(system.rhos) :]
        owners = np.repeat(
            np.arange(len(autoregressive)), np.array([len(each) for each in autoregressive], int)
        )
        decay = xp.array(system.rhos, float) ** self.lags[:, None] * (np.arange(count) > 0)[:, None]
        decay = decay[:, owners]
        walks = list(zip(self.walks, walking, strict=True))
        steps = Step(
            decay,
            1 - decay**2,
            block_diagonal(
                [xp.kron(move, np.eye(len(k))[None]) for (move, _), k in walks], xp, (count,)
            ),
            block_diagonal([xp.kron(spread, k[None]) for (_, spread), k in walks], xp, (count,)),
            self.entries,
            self.loadings,
            xp.append(system.noise, 1.0)[self.rows],
            xp.pad(columns, ((0, 1), (0, 0)))[self.rows],
        )
        return steps, block_diagonal(autoregressive, xp)

    def _filtered(self, system: System, columns: Array) -> tuple[Step, Reduced, Filtered]:
        """In JAX, with the loadings on the blocks that are set aside as further columns."""
        covariances, rhos = (
            [x for k, x in enumerate(each) if k not in self.aside] for each in system[:2]
        )
        columns = jnp.hstack([columns, *self.aside.values()])
        steps, autoregressive = self._steps(System(covariances, rhos, system.noise), columns)
        steps = jax.tree.map(jnp.asarray, steps)
        small = _is_small(len(autoregressive) + steps.walk_transition.shape[1], columns.shape[1])
        return steps, *run_filter(
            steps, autoregressive, update_by_pair if small else update_jointly
        )

    def _static(self, system: System) -> Array:
        return block_diagonal([system.covariances[k] for k in self.aside], jnp)

    def reduce(self, system: System, columns: Array) -> Reduced:
        reduced = self._filtered(system, columns)[1]
        return _integrate(reduced, self._static(system))[0] if self.aside else reduced

    def invert(self, system: System, columns: Array) -> Inverted:
        steps, reduced, filtered = self._filtered(system, columns)
        by_step, (count, width) = smooth_disturbances(steps, filtered), columns.shape
        slots = jnp.argsort(self.rows.ravel())[:count]
        solved, diagonal = (each.reshape(-1, *each.shape[2:])[slots] for each in by_step)
        if not self.aside:
            return Inverted(reduced, solved, diagonal)
        rest, spread = _integrate(reduced, self._static(system))
        gains = solved[:, width:] @ spread
        diagonal -= (gains * solved[:, width:]).sum(axis=1)
        return Inverted(rest, solved[:, :width] - gains @ reduced.gram[width:, :width], diagonal)

    def means(self, system: System, columns: np.ndarray) -> tuple[Reduced, np.ndarray]:
        return self.smooth(system, columns)[:2]

    def smooth(self, system: System, columns: np.ndarray) -> Smoothed:
        compiled = len(self.lags) > _FEW_STEPS and len(self.visible) < _LARGE_STATE
        wanted = self.wanted[self.wanted >= 0]
        if compiled:
            reduced, means, covariances = jax.device_get(_smooth_compiled(self, system, columns))
        else:
            reduced, means, covariances = _smooth(self, system, columns, wanted.min())
            wanted = wanted - wanted.min()
        return Smoothed(reduced, means[wanted], covariances[wanted])


def _smooth(solver: Kalman, system: System, columns: Array, first: int = 0) -> Smoothed:
    """Filter all the steps, and smooth back to step ``first``."""
    steps, autoregressive = solver._steps(system, columns)
    reduced, filtered = run_filter(steps, autoregressive, update_jointly)
    steps, filtered = jax.tree.map(lambda each: each[first:], (steps, filtered))
    return Smoothed(reduced, *smooth_states(steps, filtered, solver.visible))


_smooth_compiled = jit(_smooth)
