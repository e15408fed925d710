"""The Kalman filter and de Jong's smoother, which take time linear in the number of times.

The blocks form a linear Gaussian state-space model:

    x_k = F_k x_(k-1) + innovation_k,    y_k = H_k x_k + noise_k.

The filter gives the likelihood by the prediction error decomposition. With v the forecast errors
and V their covariance,

    log det S = sum(log det V_k),    y' inv(S) y = sum(v_k' inv(V_k) v_k).

It runs on all columns of data at once, as the augmented filter does. From the forecast state a and
its covariance P, the smoother gives the mean ``a + P r`` and the covariance ``P - P N P``, with a
backward recursion for the score r and the information N. See de Jong (1989, *JASA* 84, 1085-1088)
and Durbin and Koopman (2012, *Time Series Analysis by State Space Methods*, chapters 4 to 7).

Rows are taken in steps of equal size. A time with more rows takes several steps, between which the
state does not change, and a step with fewer is padded with rows that have no loadings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import lu_factor, lu_solve

from bayesaq.algebra.arrays import (
    Array,
    block_diagonal,
    cholesky,
    jit,
    namespace,
    padded_length,
    scan,
    solve_lower,
)
from bayesaq.algebra.solvers.system import Block, Cost, Inverted, Layout, Reduced, Smoothed, System

#: A state of up to this length is updated two rows at a time.
_SMALL_STATE = 52
#: Walks with so few entries in the state are moved by sums, which XLA fuses, unlike a product.
_FUSED_WALKS = 4
#: With fewer steps or a larger state, NumPy smooths in less time than compiling would save.
_FEW_STEPS, _LARGE_STATE = 80, 150


class _Step(NamedTuple):
    """One step's model. The state is the blocks without a walk, then the walks."""

    decay: Array  #: the diagonal transition of the former
    innovation_share: Array  #: their innovation, as a share of their covariance
    walk_transition: Array
    walk_innovation: Array
    entries: Array  #: (blocks, batch) the entries of the state that each row sees
    loadings: Array  #: (blocks, batch)
    noise: Array  #: (batch,)
    columns: Array  #: (batch, columns)

    def move(self, matrix: Array) -> Array:
        """F @ matrix, with F the transition into this step."""
        xp, first = namespace(matrix, self.decay), len(self.decay)
        if xp is jnp and 0 < len(matrix) - first <= _FUSED_WALKS:
            walks = sum(
                x[:, None] * matrix[first + k] for k, x in enumerate(self.walk_transition.T)
            )
        else:
            walks = self.walk_transition @ matrix[first:]
        return xp.concatenate([self.decay[:, None] * matrix[:first], walks])

    def observe(self, matrix: Array) -> Array:
        """H @ matrix, with H the rows' loadings on the state."""
        take = namespace(matrix, self.entries).take
        first, *others = (
            self.loadings[b][:, None] * take(matrix, self.entries[b], axis=0, mode="clip")
            for b in range(len(self.entries))
        )
        return sum(others, first)


class _Filtered(NamedTuple):
    mean: Array  #: before this step's rows
    covariance: Array
    #: L, the Cholesky factor of the rows' forecast covariance; by pairs, only its inverse diagonal
    root: Array
    white: Array  #: L^-1 (columns - H mean)
    gains: Array  #: L^-1 H covariance


def _dimension(block: Block) -> int:
    return 2 * block.walk.order if block.walk else 1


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
    if size <= _SMALL_STATE:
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
        batch += batch % 2 * (sum(_dimension(x) * x.size for x in blocks) <= _SMALL_STATE)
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

    def _steps(self, system: System, columns: Array) -> tuple[_Step, Array]:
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
        steps = _Step(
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

    def _filtered(self, system: System, columns: Array) -> tuple[_Step, Reduced, _Filtered]:
        """In JAX, with the loadings on the blocks that are set aside as further columns."""
        covariances, rhos = (
            [x for k, x in enumerate(each) if k not in self.aside] for each in system[:2]
        )
        columns = jnp.hstack([columns, *self.aside.values()])
        steps, autoregressive = self._steps(System(covariances, rhos, system.noise), columns)
        steps = jax.tree.map(jnp.asarray, steps)
        small = len(autoregressive) + steps.walk_transition.shape[1] <= _SMALL_STATE
        return steps, *_filter(steps, autoregressive, _update_by_pair if small else _update_jointly)

    def _static(self, system: System) -> Array:
        return block_diagonal([system.covariances[k] for k in self.aside], jnp)

    def reduce(self, system: System, columns: Array) -> Reduced:
        reduced = self._filtered(system, columns)[1]
        return _integrate(reduced, self._static(system))[0] if self.aside else reduced

    def invert(self, system: System, columns: Array) -> Inverted:
        steps, reduced, filtered = self._filtered(system, columns)
        by_step, (count, width) = _smooth_disturbances(steps, filtered), columns.shape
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


def _update_jointly(state: Array, step: _Step) -> tuple[Array, Array, _Filtered]:
    """The measurement update of a step. Returns the new state, L's diagonal, and the record."""
    xp, size = namespace(state), len(state)
    seen = step.observe(state)
    root = cholesky(step.observe(seen[:, :size].T) + xp.diag(step.noise))
    white = solve_lower(root, xp.concatenate([seen[:, :size], seen[:, size:] - step.columns], 1))
    record = _Filtered(state[:, size:], state[:, :size], root, -white[:, size:], white[:, :size])
    return state - white[:, :size].T @ white, root.diagonal(), record


def _update_by_pair(state: Array, step: _Step) -> tuple[Array, Array, _Filtered]:
    """The univariate update. For a small state, one fused loop beats LAPACK.

    XLA copies the state at each turn of the loop, so a turn takes two rows.
    """
    size = len(state)

    def update(state: Array, pair: list[Array]) -> tuple[Array, tuple[Array, Array]]:
        entries, loadings, noise, columns = pair

        def observe(values: Array, row: int) -> Array:
            return sum(loadings[row, b] * values[entries[row, b]] for b in range(entries.shape[1]))

        first = observe(state, 0) - columns[0]
        precision = 1 / (observe(first, 0) + noise[0])
        second = observe(state, 1) - columns[1] - observe(first, 1) * precision * first
        precisions = jnp.stack([precision, 1 / (observe(second, 1) + noise[1])])
        white = jnp.stack([first, second]) * jnp.sqrt(precisions)[:, None]
        state = state - white[0, :size, None] * white[0] - white[1, :size, None] * white[1]
        return state, (precisions, white[:, size:], white[:, :size])

    rows = step.entries.T, step.loadings.T, step.noise, jnp.pad(step.columns, ((0, 0), (size, 0)))
    pairs = [each.reshape(-1, 2, *each.shape[1:]) for each in rows]
    state, outputs = jax.lax.scan(update, state, pairs)
    precisions, white, gains = (x.reshape(len(step.noise), *x.shape[2:]) for x in outputs)
    scales = jnp.sqrt(precisions)
    return state, 1 / scales, _Filtered(None, None, scales, -white, gains)


def _filter(
    steps: _Step,
    autoregressive: Array,
    update: Callable[[Array, _Step], tuple[Array, Array, _Filtered]],
) -> tuple[Reduced, _Filtered]:
    """The Kalman filter: what a likelihood needs, and each step's record for the smoother."""
    xp, width = namespace(*steps), steps.columns.shape[2]
    first, size = len(autoregressive), len(autoregressive) + steps.walk_transition.shape[1]
    autoregressive, gap = (
        xp.pad(autoregressive, ((0, 0), (0, size - first))),
        xp.zeros((size - first, first)),
    )

    def forward_step(state: Array, step: _Step) -> tuple[Array, Array]:
        # The covariance and the means stand side by side, so that one product updates both.
        state, walks = step.move(state), xp.concatenate([gap, step.walk_innovation], 1)
        innovation = xp.concatenate([step.innovation_share[:, None] * autoregressive, walks])
        state = xp.concatenate([step.move(state[:, :size].T) + innovation, state[:, size:]], 1)
        state, pivots, record = update(state, step)
        return state, (pivots, record)

    _, (pivots, filtered) = scan(forward_step, xp.zeros((size, size + width)), steps)
    white = filtered.white.reshape(-1, width)
    return Reduced(2 * xp.log(pivots).sum(), white.T @ white), filtered


def _smooth_disturbances(steps: _Step, filtered: _Filtered) -> tuple[Array, Array]:
    """By step and row: ``inv(S)`` times the columns, and the diagonal of ``inv(S)``.

    With G the gains, they are ``L^-T (white - G r)`` and that of ``L^-T (I + G N G') L^-1``.
    """
    size, width = filtered.gains.shape[2], filtered.white.shape[2]

    # The information N and the score r stand side by side, as the covariance and the means do.
    def jointly(later: Array, rows: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        loadings, root, white, gains = rows
        inverse, seen = solve_lower(root, jnp.eye(len(root))), gains @ later
        inner = inverse.T @ (jnp.eye(len(root)) + seen[:, :size] @ gains.T) @ inverse
        solved, pulled = inverse.T @ (white - seen[:, size:]), inverse.T @ seen[:, :size]
        change = loadings.T @ jnp.hstack([inner @ loadings / 2 - pulled, solved])
        mirrored = jnp.pad(change[:, :size].T, ((0, 0), (0, width)))
        return later + change + mirrored, (solved, inner.diagonal())

    def by_row(later: Array, row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        loadings, scale, white, gains = row
        seen = gains @ later
        pulled, inner = scale * seen[:size], scale**2 * (1 + seen[:size] @ gains)
        solved = scale * (white - seen[size:])
        later += loadings[:, None] * jnp.concatenate([inner * loadings - pulled, solved])
        return later - pulled[:, None] * jnp.pad(loadings, (0, width)), (solved, inner)

    def backward_step(later: Array, inputs: tuple[_Step, _Filtered]) -> tuple[Array, Array]:
        step, (_, _, *record) = inputs
        rows = step.observe(jnp.eye(size)), *record
        if filtered.mean is None:
            later, found = jax.lax.scan(by_row, later, rows, reverse=True)
        else:
            later, found = jointly(later, rows)
        back = step._replace(walk_transition=step.walk_transition.T).move
        later = back(later)
        return jnp.hstack([back(later[:, :size].T), later[:, size:]]), found

    start = jnp.zeros((size, size + width))
    return jax.lax.scan(backward_step, start, (steps, filtered), reverse=True)[1]


def _smooth(solver: Kalman, system: System, columns: Array, first: int = 0) -> Smoothed:
    """De Jong's smoother, back to step ``first``. It inverts no covariance of the state."""
    steps, autoregressive = solver._steps(system, columns)
    reduced, filtered = _filter(steps, autoregressive, _update_jointly)
    xp, (size, width) = namespace(*steps), filtered.mean.shape[1:]
    identity = xp.eye(size)

    def backward_step(
        carry: tuple[Array, Array], inputs: tuple[_Step, _Filtered]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (score, information), (step, (mean, covariance, root, white, gains)) = carry, inputs
        loadings = solve_lower(root, step.observe(identity))
        complement = identity - loadings.T @ gains
        score = loadings.T @ white + complement @ score
        information = loadings.T @ loadings + complement @ information @ complement.T

        values = covariance[solver.visible]
        smoothed = (
            mean[solver.visible] + values @ score,
            values[:, solver.visible] - values @ information @ values.T,
        )
        back = step._replace(walk_transition=step.walk_transition.T).move
        return (back(score), back(back(information).T)), smoothed

    start = xp.zeros((size, width)), xp.zeros((size, size))
    inputs = jax.tree.map(lambda each: each[first:], (steps, filtered))
    return Smoothed(reduced, *scan(backward_step, start, inputs, reverse=True)[1])


_smooth_compiled = jit(_smooth)
