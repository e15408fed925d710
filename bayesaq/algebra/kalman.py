"""The Kalman solver: a filter and a smoother over the state, linear in the number of times.

Rows are taken in steps of equal size. A time with more rows takes several steps, between which the
state stands still, and a step with fewer is filled with rows that say nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag, solve_triangular

from bayesaq.algebra.arrays import Array, padded_length
from bayesaq.algebra.system import Block, Cost, Layout, Reduced, Smoothed, System

_SMALL_STATE = 52


class _Step(NamedTuple):
    """One step's model. The state is the blocks without a walk, then the walks."""

    decay: Array  #: (plain,) the diagonal transition of the former
    fresh: Array  #: (plain,) their innovation, as a share of their covariance
    walk_transition: Array
    walk_innovation: Array
    entries: Array  #: (blocks, batch) the entries of the state that each row sees
    loadings: Array  #: (blocks, batch)
    noise: Array  #: (batch,)
    columns: Array  #: (batch, columns)

    def move(self, matrix: Array) -> Array:
        """F @ matrix, with F the transition into this step."""
        plain, walks = jnp.split(matrix, [len(self.decay)])
        return jnp.vstack([self.decay[:, None] * plain, self.walk_transition @ walks])

    def observe(self, matrix: Array) -> Array:
        """H @ matrix, with H the rows' loadings on the state."""
        return sum(
            loadings[:, None] * matrix.at[entries].get(mode="promise_in_bounds")
            for entries, loadings in zip(self.entries, self.loadings, strict=True)
        )


class _Filtered(NamedTuple):
    mean: Array  #: before this step's rows
    covariance: Array
    root: Array  #: L, the Cholesky factor of the rows' forecast covariance
    white: Array  #: L^-1 (columns - H mean)


def _dimension(block: Block) -> int:
    return 2 * block.walk.order if block.walk else 1


def _batching(layout: Layout, columns: int) -> tuple[int, int, float]:
    """The cheapest number of rows in a step, with the steps and seconds that it takes."""
    size = float(sum(_dimension(block) * block.size for block in layout.blocks))
    counts, repeats = np.unique(np.unique(layout.times, return_counts=True)[1], return_counts=True)
    batch = np.arange(1, min(counts[-1], max(size, 64)) + 1)
    steps = np.ceil(counts / batch[:, None]) @ repeats
    wide = size + columns
    flops = batch**3 + 2 * batch**2 * wide + 2 * batch * size * wide
    seconds = steps * (6e-6 + 3e-9 * (size + batch) ** 2 + 4e-11 * flops)
    if size <= _SMALL_STATE:
        seconds = steps * (2e-9 * size**2 + batch * (6e-8 + 2.8e-10 * size * wide) + 5e-7)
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

    @classmethod
    def cost(cls, layout: Layout, columns: int) -> Cost:
        batch, steps, seconds = _batching(layout, columns)
        size = sum(_dimension(block) * block.size for block in layout.blocks)
        return Cost(3e-5 + seconds, 10.0 * (steps + 3) * (3 * size**2 + batch**2))

    @classmethod
    def plan(cls, layout: Layout, wanted: np.ndarray | None = None) -> Self:
        blocks, count = layout.blocks, len(layout.times)
        batch = _batching(layout, 1)[0]
        asked = np.empty(0) if wanted is None else wanted
        distinct = np.union1d(layout.times, asked)
        moments = np.searchsorted(distinct, layout.times)
        counts = np.bincount(moments, minlength=len(distinct))
        steps = np.maximum(-(-counts // batch), 1)
        if wanted is not None:
            steps[-1] += padded_length(int(steps.sum()) + 1) - steps.sum()
        times = np.repeat(distinct, steps)

        order = np.argsort(moments, kind="stable")
        skipped = (np.cumsum(steps) - steps) * batch - (np.cumsum(counts) - counts)
        rows = np.full((len(times), batch), count)
        rows.flat[np.arange(count) + skipped[moments[order]]] = order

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
            wanted=np.append(np.searchsorted(times, asked), np.full(len(times) - len(asked), -1)),
        )

    def _steps(self, system: System, columns: Array) -> tuple[_Step, Array]:
        """Every step's model, and the covariance of the blocks without a walk."""
        plain, walking = np.split(np.arange(len(system.covariances)), [len(system.rhos)])
        sizes = np.array([len(covariance) for covariance in system.covariances])
        decay = jnp.array(system.rhos, float) ** self.lags[:, None]
        decay = decay.at[0].set(0)[:, np.repeat(plain, sizes[plain])]

        def join(walks: list[tuple[Array, Array]]) -> tuple[Array, Array]:
            moves, spreads = [jnp.zeros((0, 0))], [jnp.zeros((0, 0))]
            for b, (transition, innovation) in zip(walking, walks, strict=True):
                moves.append(jnp.kron(transition, np.eye(sizes[b])))
                spreads.append(jnp.kron(innovation, system.covariances[b]))
            return block_diag(*moves), block_diag(*spreads)

        steps = _Step(
            decay,
            1 - decay**2,
            *jax.vmap(join, axis_size=len(decay))(self.walks),
            self.entries,
            self.loadings,
            jnp.append(system.noise, 1.0)[self.rows],
            jnp.pad(columns, ((0, 1), (0, 0)))[self.rows],
        )
        return steps, block_diag(jnp.zeros((0, 0)), *system.covariances[: len(plain)])

    def reduce(self, system: System, columns: Array) -> Reduced:
        steps, plain = self._steps(system, columns)
        small = len(plain) + steps.walk_transition.shape[1] <= _SMALL_STATE
        return _filter(steps, plain, _absorb_in_turn if small else _absorb_together)[0]

    def smooth(self, system: System, columns: np.ndarray) -> Smoothed:
        reduced, means, covariances = jax.device_get(_smooth(self, system, columns))
        wanted = self.wanted[self.wanted >= 0]
        return Smoothed(reduced, means[wanted], covariances[wanted])


def _absorb_together(state: Array, step: _Step) -> tuple[Array, Array, _Filtered]:
    """Condition on a step's rows. Returns the new state, L's diagonal, and the record."""
    size = len(state)
    seen = step.observe(state) - jnp.pad(step.columns, ((0, 0), (size, 0)))
    forecast = step.observe(seen[:, :size].T) + jnp.diag(step.noise)
    root = jax.lax.linalg.cholesky(forecast, symmetrize_input=False)
    white = solve_triangular(root, seen, lower=True)
    record = _Filtered(state[:, size:], state[:, :size], root, -white[:, size:])
    return state - white[:, :size].T @ white, jnp.diag(root), record


def _absorb_in_turn(state: Array, step: _Step) -> tuple[Array, Array, _Filtered]:
    """The same, row by row. For a small state, one fused loop beats the calls to LAPACK."""
    size = len(state)

    def absorb(state: Array, row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        entries, loadings, noise, columns = row

        def observe(values: Array) -> Array:
            return sum(loadings[b] * values[entries[b]] for b in range(len(entries)))

        seen = observe(state) - jnp.pad(columns, (size, 0))
        variance = observe(seen) + noise
        return state - (seen[:size] / variance)[:, None] * seen, (variance, seen[size:])

    rows = step.entries.T, step.loadings.T, step.noise, step.columns
    state, (variances, errors) = jax.lax.scan(absorb, state, rows)
    pivots = jnp.sqrt(variances)
    return state, pivots, _Filtered(None, None, None, -errors / pivots[:, None])


def _filter(
    steps: _Step, plain: Array, absorb: Callable[[Array, _Step], tuple[Array, Array, _Filtered]]
) -> tuple[Reduced, _Filtered]:
    size, width = len(plain) + steps.walk_transition.shape[1], steps.columns.shape[2]

    def advance(state: Array, step: _Step) -> tuple[Array, Array]:
        # The covariance and the means stand side by side, so that one product updates both.
        covariance, mean = jnp.split(step.move(state), [size], axis=1)
        innovation = block_diag(step.fresh[:, None] * plain, step.walk_innovation)
        state, pivots, record = absorb(
            jnp.hstack([step.move(covariance.T) + innovation, mean]), step
        )
        return state, (pivots, record)

    _, (pivots, filtered) = jax.lax.scan(advance, jnp.zeros((size, size + width)), steps)
    white = filtered.white.reshape(-1, width)
    return Reduced(2 * jnp.log(pivots).sum(), white.T @ white), filtered


@jax.jit
def _smooth(solver: Kalman, system: System, columns: Array) -> Smoothed:
    """De Jong's backward pass, which inverts no covariance of the state: those may be singular."""
    steps, plain = solver._steps(system, columns)
    reduced, filtered = _filter(steps, plain, _absorb_together)
    size, width = filtered.mean.shape[1:]

    def retreat(
        carry: tuple[Array, Array], inputs: tuple[_Step, _Filtered]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (score, information), (step, (mean, covariance, root, white)) = carry, inputs
        loadings = solve_triangular(root, step.observe(jnp.eye(size)), lower=True)
        kept = jnp.eye(size) - loadings.T @ (loadings @ covariance)
        score = loadings.T @ white + kept @ score
        information = loadings.T @ loadings + kept @ information @ kept.T

        values = covariance[solver.visible]
        smoothed = (
            mean[solver.visible] + values @ score,
            values[:, solver.visible] - values @ information @ values.T,
        )
        back = step._replace(walk_transition=step.walk_transition.T).move
        return (back(score), back(back(information).T)), smoothed

    start = jnp.zeros((size, width)), jnp.zeros((size, size))
    return Smoothed(reduced, *jax.lax.scan(retreat, start, (steps, filtered), reverse=True)[1])
