"""The exact score and average information, where products with the covariance are cheap.

With K the covariance of the readings, dK its derivative along a hyperparameter, and
``alpha = inv(K) y``, the score is

    (alpha' dK alpha - trace(inv(K) dK)) / 2.

The trace is the expectation of the first term over data from the model, so it is estimated as a
mean over simulations. The average information is ``(dK alpha)' inv(K) (dK alpha) / 2`` (Gilmour,
Thompson and Cullis 1995, *Biometrics* 51, 1440-1450). Vecchia's approximation only speeds the
solves.
"""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bayesaq.algebra.arrays import Array, jit
from bayesaq.algebra.vecchia.conjugate import log_determinant_ratio
from bayesaq.algebra.vecchia.covariance import (
    BlockDiagonal,
    Design,
    SplitCovariance,
    kronecker_at_rows,
    root_in_time,
    root_of,
)
from bayesaq.engines.blocks.score import BlockScore
from bayesaq.engines.blocks.system import Arrangement
from bayesaq.programs.parameters import Parameters

_times = jit(SplitCovariance.times)


@jit
def _sensitivity(
    covariance: SplitCovariance, design: Design, columns: Array, weights: Array
) -> SplitCovariance:
    """The gradient of a weighted sum of quadratic forms, in each number of the covariance."""

    def forms(covariance: SplitCovariance) -> Array:
        return (columns * covariance.times(design, columns)).sum(axis=0) @ weights

    return jax.grad(forms)(covariance)


@jit
def _change(sensitivity: SplitCovariance, before: SplitCovariance, after: SplitCovariance) -> Array:
    parts = jax.tree.map(lambda s, a, b: jnp.vdot(s, b - a), sensitivity, before, after)
    return sum(jax.tree.leaves(parts))


@jit
def _roots(covariance: SplitCovariance) -> list[tuple[Array, Array]]:
    return [(root_of(across), root_in_time(along)) for across, along in covariance.tables()]


@jit
def _simulate(
    design: Design,
    roots: tuple[list[tuple[Array, Array]], BlockDiagonal, Array],
    white: list[Array],
) -> Array:
    (separable, low_rank, noise), (at_knots, at_rows, *grids) = roots, white
    total = design.spread(low_rank @ at_knots) + jnp.sqrt(noise)[:, None] * at_rows
    for pair, grid, loads in zip(separable, grids, design.separable, strict=True):
        total += kronecker_at_rows(*pair, grid.astype(float), loads)
    return total


class SimulatedScore(BlockScore):
    """Each solve starts from its result at the last hyperparameters."""

    def __init__(self, arrangement: Arrangement, seed: int) -> None:
        super().__init__(arrangement)
        self.seed = seed
        self._starts: dict[int, np.ndarray] = {}

    def move(
        self, here: Parameters, nearby: Sequence[Parameters], step: float, tolerance: float
    ) -> None:
        self.settle(self.arrangement, here, tolerance)
        self.aim(nearby, step)

    def _simulations(self, count: int) -> Iterator[np.ndarray]:
        """Batches of data from the model, which move smoothly with the hyperparameters."""
        covariance, width = self.system.covariance, self.arrangement.width
        separable, low_rank = _roots(covariance), self.system.low_rank.root
        shapes: list[tuple[int, ...]] = [(low_rank.shape[1],), (len(covariance.noise),)]
        shapes += [(len(across), len(along)) for across, along in separable]
        design, roots = self.arrangement.on_device[0], (separable, low_rank, covariance.noise)
        for batch in range(-(-count // width)):
            rng = np.random.default_rng([self.seed, batch])
            white = [rng.standard_normal((*shape, width), np.float32) for shape in shapes]
            yield np.array(_simulate(design, roots, white))

    def value(self, simulations: int) -> float:
        design, data, log_determinants = self.arrangement.on_device[0], self.system.data, []
        for columns in self._simulations(simulations):
            solved = self.system.solve(columns, self.tolerance)
            ratios = map(log_determinant_ratio, solved.strides.T, solved.lengths.T)
            log_determinants.append(
                self.system.low_rank.reduced.log_determinant + np.mean([*ratios])
            )
        residual = data - np.asarray(_times(self.system.covariance, design, self.solved.alpha))
        squares = np.vdot(self.solved.alpha, data + residual)  # Its error is of second order.
        return float(
            -((len(data) - 1) * np.log(2 * np.pi) + np.mean(log_determinants) + squares) / 2
        )

    def gradient(self, simulations: int, final: bool = False) -> np.ndarray:
        covariance, design = self.system.covariance, self.arrangement.on_device[0]
        width = self.arrangement.width
        data = np.pad(self.solved.alpha, ((0, 0), (0, width - 1)))
        total, batches = (
            _sensitivity(covariance, design, data, np.full(width, 0.5)),
            -(-simulations // width),
        )
        weights = np.full(width, -0.5 / batches / width)
        if self.lost is not None:  # It takes the place of one simulation in each batch.
            weights = np.append(0.5, np.full(width - 1, -0.5 / (width - 1))) / batches
        for batch, columns in enumerate(self._simulations(simulations)):
            if self.lost is not None:
                columns[:, 0] = self.lost_column(batch)
            alpha = self.system.solve(columns, self.tolerance, self._starts.get(batch)).alpha
            self._neighbours = self.system.neighbours
            if not final:
                self._starts[batch] = alpha
            total = jax.tree.map(np.add, total, _sensitivity(covariance, design, alpha, weights))
        total = jax.device_put(total)
        of_covariance = [_change(total, covariance, each) for each in self.nearby]
        of_mean = -self.mix_changes @ (self.arrangement.design.columns.T @ self.solved.alpha[:, 0])
        return (np.array(of_covariance) + of_mean) / self.step + self.replicates_score

    def information(self, tolerance: float) -> np.ndarray:
        design, alpha = self.arrangement.on_device[0], self.solved.alpha
        here = np.asarray(_times(self.system.covariance, design, alpha))
        moves = np.hstack([np.asarray(_times(each, design, alpha)) - here for each in self.nearby])
        information = self._gram(moves / self.step, tolerance) / 2
        if self.mix_changes.any():
            shifts = self.arrangement.design.columns @ self.mix_changes.T
            information += self._gram(shifts / self.step, tolerance)
        return information + self.replicates_information

    def _gram(self, columns: np.ndarray, tolerance: float) -> np.ndarray:
        """``columns' inv(K) columns``. A good approximate inverse does for a rough answer.

        Hyperparameters may stand in for each other, so it is orthonormal columns that are solved.
        """
        rough = columns.T @ self.system.solve(columns, None).alpha
        if tolerance >= 1e-3 and not self.is_hard:
            return (rough + rough.T) / 2
        scales = np.sqrt(np.maximum(np.diag(rough), 1e-300))
        values, vectors = np.linalg.eigh(rough / np.outer(scales, scales))
        lengths = np.sqrt(np.maximum(values, 1e-12))
        orthonormal = columns / scales @ vectors / lengths
        alpha = self.system.solve(orthonormal, 0.05).alpha
        back, gram = lengths[:, None] * vectors.T * scales, orthonormal.T @ alpha
        return back.T @ (gram + gram.T) @ back / 2
