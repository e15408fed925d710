"""The Kalman filter and de Jong's smoother, in JAX or in NumPy.

The blocks form a linear Gaussian state-space model:

    x_k = F_k x_(k-1) + innovation_k,    y_k = H_k x_k + noise_k.

The filter gives the likelihood by the prediction error decomposition. With v the forecast errors
and V their covariance,

    log det S = sum(log det V_k),    y' inv(S) y = sum(v_k' inv(V_k) v_k).

It runs on all columns of data at once, as the augmented filter does. From the forecast state a and
its covariance P, the smoother gives the mean ``a + P r`` and the covariance ``P - P N P``, with a
backward recursion for the score r and the information N. See de Jong (1989, *JASA* 84, 1085-1088)
and Durbin and Koopman (2012, *Time Series Analysis by State Space Methods*, chapters 4 to 7). The
same recursion gives ``inv(S) y`` and the diagonal of ``inv(S)``, as the disturbance smoother.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesaq.algebra.arrays import Array, cholesky, namespace, scan, solve_lower
from bayesaq.algebra.solvers.system import Reduced

#: Walks with so few entries in the state are moved by sums, which XLA fuses, unlike a product.
_FUSED_WALKS = 4


class Step(NamedTuple):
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


class Filtered(NamedTuple):
    mean: Array  #: before this step's rows
    covariance: Array
    #: L, the Cholesky factor of the rows' forecast covariance; by pairs, only its inverse diagonal
    root: Array
    white: Array  #: L^-1 (columns - H mean)
    gains: Array  #: L^-1 H covariance


def update_jointly(state: Array, step: Step) -> tuple[Array, Array, Filtered]:
    """The measurement update of a step. Returns the new state, L's diagonal, and the record."""
    xp, size = namespace(state), len(state)
    seen = step.observe(state)
    root = cholesky(step.observe(seen[:, :size].T) + xp.diag(step.noise))
    white = solve_lower(root, xp.concatenate([seen[:, :size], seen[:, size:] - step.columns], 1))
    record = Filtered(state[:, size:], state[:, :size], root, -white[:, size:], white[:, :size])
    return state - white[:, :size].T @ white, root.diagonal(), record


def update_by_pair(state: Array, step: Step) -> tuple[Array, Array, Filtered]:
    """The univariate update. For a small state, one fused loop beats LAPACK.

    XLA copies the state at each turn of the loop, so a turn takes two rows.
    """
    size = len(state)

    def update(state: Array, pair: list[Array]) -> tuple[Array, tuple[Array, ...]]:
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
    return state, 1 / scales, Filtered(None, None, scales, -white, gains)


def run_filter(
    steps: Step,
    autoregressive: Array,
    update: Callable[[Array, Step], tuple[Array, Array, Filtered]],
) -> tuple[Reduced, Filtered]:
    """The Kalman filter: what a likelihood needs, and each step's record for the smoother."""
    xp, width = namespace(*steps), steps.columns.shape[2]
    first, size = len(autoregressive), len(autoregressive) + steps.walk_transition.shape[1]
    autoregressive, gap = (
        xp.pad(autoregressive, ((0, 0), (0, size - first))),
        xp.zeros((size - first, first)),
    )

    def forward_step(state: Array, step: Step) -> tuple[Array, Array]:
        # The covariance and the means stand side by side, so that one product updates both.
        state, walks = step.move(state), xp.concatenate([gap, step.walk_innovation], 1)
        innovation = xp.concatenate([step.innovation_share[:, None] * autoregressive, walks])
        state = xp.concatenate([step.move(state[:, :size].T) + innovation, state[:, size:]], 1)
        state, pivots, record = update(state, step)
        return state, (pivots, record)

    _, (pivots, filtered) = scan(forward_step, xp.zeros((size, size + width)), steps)
    white = filtered.white.reshape(-1, width)
    return Reduced(2 * xp.log(pivots).sum(), white.T @ white), filtered


def smooth_disturbances(steps: Step, filtered: Filtered) -> tuple[Array, Array]:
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

    def backward_step(later: Array, inputs: tuple[Step, Filtered]) -> tuple[Array, Array]:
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


def smooth_states(steps: Step, filtered: Filtered, visible: Array) -> tuple[Array, Array]:
    """The means and covariances of some entries of the state. It inverts no such covariance."""
    xp, (size, width) = namespace(*steps), filtered.mean.shape[1:]
    identity = xp.eye(size)

    def backward_step(
        carry: tuple[Array, Array], inputs: tuple[Step, Filtered]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (score, information), (step, (mean, covariance, root, white, gains)) = carry, inputs
        loadings = solve_lower(root, step.observe(identity))
        complement = identity - loadings.T @ gains
        score = loadings.T @ white + complement @ score
        information = loadings.T @ loadings + complement @ information @ complement.T

        values = covariance[visible]
        smoothed = (
            mean[visible] + values @ score,
            values[:, visible] - values @ information @ values.T,
        )
        back = step._replace(walk_transition=step.walk_transition.T).move
        return (back(score), back(back(information).T)), smoothed

    start = xp.zeros((size, width)), xp.zeros((size, size))
    return scan(backward_step, start, (steps, filtered), reverse=True)[1]
