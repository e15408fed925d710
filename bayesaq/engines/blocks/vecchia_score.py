"""The score and the information of Vecchia's likelihood, with a check of its neighbours.

The log likelihood is ``-sum(log s + e^2 / 2)`` in the innovations e and their sds s. Its expected
information is ``sum(de de' + dlog s dlog s')`` (Guinness 2021, *Statistics and Computing* 31, 25),
in which the data's own derivatives stand for their expectations. The low-rank part adds its average
information.
"""

from functools import partial

import jax
import numpy as np

from bayesaq.algebra.arrays import Array, jit
from bayesaq.algebra.vecchia.covariance import SplitCovariance
from bayesaq.algebra.vecchia.factor import Precision
from bayesaq.engines.blocks.score import BlockScore
from bayesaq.engines.blocks.system import Arrangement, whitening_of, woodbury_of

_LOST_COLUMNS = 4
#: A rough score whose bias is over so many sds takes more neighbours for the rest of the climb.
_CORRECTABLE = 0.7
_low_rank_times = jit(SplitCovariance.low_rank_times)
_whitening_of = partial(whitening_of, kept=np.float64)
_whiten, _residuals = jit(Precision.whiten), jit(Precision.residuals)


@jit
def _quadratic_forms(precision: Precision, columns: Array) -> Array:
    return (columns * precision(columns)).sum()


def _same(first: object, second: object) -> bool:
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, first, second)))


class VecchiaScore(BlockScore):
    """Each hyperparameter of the remainder costs one more pass through the blocks.

    Parameters
    ----------
    enough
        The neighbours are doubled until that moves the mode by under so many sds.
    """

    def __init__(self, arrangement: Arrangement, enough: float) -> None:
        super().__init__(arrangement)
        self.enough, self.final_neighbours = enough, arrangement.sizes.climbing_neighbours
        self._checked = False
        #: For the current steps, the score and the information by the number of neighbours.
        self._known: tuple[object, dict[int, tuple[np.ndarray, np.ndarray]]] = None, {}

    def _differences(self, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
        """The score and the information."""
        system, design = self.system, self.arrangement.on_device[0]
        blocks, here = self.arrangement.blocks(neighbours), system.covariance
        whitening = system.whitening
        if blocks is not system.precision.blocks:
            whitening = _whitening_of(design, blocks, here)

        lost = None
        if self.lost is not None:
            lost = (
                np.column_stack([*map(self.lost_column, range(_LOST_COLUMNS))]) / _LOST_COLUMNS**0.5
            )

        def precision_at(covariance: SplitCovariance) -> tuple[Precision, np.ndarray, float]:
            own = whitening
            if not _same(covariance[:2], here[:2]):
                own = _whitening_of(design, blocks, covariance)
            low_rank = woodbury_of(covariance, *own[1:])
            precision = Precision(design, blocks, own.weights, low_rank)
            value = jax.device_get(low_rank).log_likelihood(np.asarray(covariance.mix), 0)
            if lost is not None:
                value -= float(_quadratic_forms(precision, lost)) / 2
            return precision, np.ravel(own.log_sds), value

        precision, log_sds, value = precision_at(here)
        fitted = np.asarray(_low_rank_times(here, design, self.solved.alpha))
        residuals, columns = system.data - fitted, self.arrangement.design.columns
        innovations = np.asarray(_whiten(precision, residuals))
        score, moves, spreads = [], [], []
        for covariance, mix in zip(self.nearby, self.mix_changes, strict=True):
            other, other_log_sds, other_value = precision_at(covariance)
            low_rank = np.asarray(_low_rank_times(covariance, design, self.solved.alpha)) - fitted
            moved = residuals + columns @ mix[:, None] - low_rank / np.sqrt(2)
            moves.append((np.asarray(_whiten(other, moved)) - innovations) / self.step)
            score.append((other_value - value) / self.step)
            spreads.append((other_log_sds - log_sds) / self.step)
        white = np.concatenate(moves, axis=-1)
        left = np.reshape(_residuals(precision, white), (-1, len(moves)))
        information = white.reshape(left.shape).T @ left + np.inner(spreads, spreads)
        information = (information + information.T) / 2 + self.replicates_information
        return np.array(score) + self.replicates_score, information

    def value(self, simulations: int) -> float:
        arrangement, covariance = self.arrangement, self.system.covariance
        blocks = arrangement.blocks(arrangement.sizes.most_neighbours)
        _, log_sds, gram = _whitening_of(arrangement.on_device[0], blocks, covariance)
        low_rank = woodbury_of(covariance, log_sds, gram)
        return float(low_rank.log_likelihood(covariance.mix, len(self.system.data) - 1))

    def _at(self, neighbours: int) -> np.ndarray:
        """The score with so many neighbours, whose information becomes the current one."""
        if self._known[0] is not self.nearby:
            self._known = self.nearby, {}
        if neighbours not in self._known[1]:
            self._known[1][neighbours] = self._differences(neighbours)
        score, self._information = self._known[1][neighbours]
        return score

    def _gap(self, fewer: int, more: int) -> float:
        """By how many sds more neighbours would move any hyperparameter."""
        change = -self._at(fewer) + self._at(more)
        covariance = np.linalg.inv(self._information + np.eye(len(change)))
        return np.abs(covariance @ change / np.sqrt(np.diag(covariance))).max()

    def gradient(self, simulations: int, final: bool = False) -> np.ndarray:
        if not final:
            return self._at(self._neighbours)
        while not self._checked and self.final_neighbours < self.arrangement.sizes.most_neighbours:
            self.final_neighbours *= 2
            self._checked = (
                self._gap(self.final_neighbours // 2, self.final_neighbours) < self.enough
            )
        self._checked = True
        while self._gap(self._neighbours, self.final_neighbours) > _CORRECTABLE:
            self._neighbours, self.slowdown = 2 * self._neighbours, 2.5 * self.slowdown
        return self._at(self.final_neighbours)

    def information(self, tolerance: float) -> np.ndarray:
        return self._information
