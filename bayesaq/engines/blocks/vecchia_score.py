"""The score and the information of Vecchia's likelihood, with a check of its neighbours.

The log likelihood is ``-sum(log s + e^2 / 2)`` in the innovations e and their sds s. Its expected
information is ``sum(de de' + dlog s dlog s')`` (Guinness 2021, *Statistics and Computing* 31, 25),
in which the data's own derivatives stand for their expectations. The low-rank part adds its average
information.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from bayesaq.algebra.arrays import solve_lower
from bayesaq.algebra.vecchia.covariance import Design, SplitCovariance
from bayesaq.algebra.vecchia.factor import Whitening, Woodbury, white_design
from bayesaq.engines.blocks.score import BlockScore
from bayesaq.engines.blocks.system import Arrangement, low_rank_of, whitening_of
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime.parallel import each

_LOST_COLUMNS = 4
#: A rough score whose bias is over so many sds takes more neighbours for the rest of the climb.
_CORRECTABLE = 0.7


class _Pass(NamedTuple):
    """Vecchia's likelihood under one covariance."""

    whitening: Whitening
    design: sparse.csr_array  #: W F
    low_rank: Woodbury
    value: float


def _with_columns(covariance: SplitCovariance, count: int) -> SplitCovariance:
    """For a design with so many more columns, which are no part of the data. In NumPy."""
    low_rank, spread, mix = jax.device_get(covariance[2:])
    spread, mix = np.pad(spread, ((0, count), (0, 0))), np.pad(mix, (0, count))
    return covariance._replace(low_rank=low_rank, spread=spread, mix=mix)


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

    def move(
        self, here: Parameters, nearby: Sequence[Parameters], step: float, tolerance: float
    ) -> None:
        self.here, self.covariance = here, self.arrangement.covariance(here)
        self.aim(nearby, step)

    def _design(self) -> tuple[Design, int]:
        """With any lost columns after its own, and their number."""
        design = self.arrangement.on_device[0]
        if self.lost is None:
            return design, 0
        lost = [self.lost_column(k) / _LOST_COLUMNS**0.5 for k in range(_LOST_COLUMNS)]
        columns = np.column_stack([self.arrangement.design.columns, *lost])
        return design._replace(columns=jax.device_put(columns)), _LOST_COLUMNS

    def _differences(self, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
        """The score and the information. The data and their fit are both mixes of F's columns."""
        (design, lost), blocks = self._design(), self.arrangement.blocks(neighbours)
        here, *nearby = (_with_columns(x, lost) for x in (self.covariance, *self.nearby))

        def passed(covariance: SplitCovariance, known: _Pass | None = None) -> _Pass:
            whitening = (
                known.whitening if known else whitening_of(design, blocks, covariance, weights=None)
            )
            white = known.design if known else white_design(blocks, whitening)
            low_rank = jax.device_get(low_rank_of(covariance, whitening))
            of_lost = low_rank.reduced.gram.diagonal()[len(here.mix) - lost :].sum()
            value = low_rank.log_likelihood(covariance.mix, 0) - of_lost / 2
            return _Pass(whitening, white, low_rank, value)

        def on_columns(mix: np.ndarray) -> np.ndarray:
            return np.pad(mix, (here.size - len(mix), 0))

        at = passed(here)
        root, factor = at.low_rank[:2]
        fitted = root @ at.low_rank.white_means(here.mix)
        innovations = at.design @ (on_columns(here.mix) - fitted)
        alpha = at.design.T @ innovations  # F' inv(K) y
        before = here.prior() @ alpha

        def change(covariance: SplitCovariance) -> tuple[float, np.ndarray, np.ndarray]:
            there = passed(covariance, at if _same(covariance[:2], here[:2]) else None)
            shift = (covariance.prior() @ alpha - before) / np.sqrt(2)
            moved = there.design @ (on_columns(covariance.mix) - fitted - shift)
            log_sds = np.ravel(there.whitening.log_sds) - np.ravel(at.whitening.log_sds)
            return there.value - at.value, moved - innovations, log_sds

        changes = each(change, nearby, memory=3 * at.whitening.rows.nbytes + 10 * factor.nbytes)
        score, moves, spreads = (np.array(x) / self.step for x in zip(*changes, strict=True))
        absorbed = solve_lower(factor, root.transposed() @ (at.design.T @ moves.T))
        information = moves @ moves.T - absorbed.T @ absorbed + spreads @ spreads.T
        return score + self.replicates_score, information + self.replicates_information

    def value(self, simulations: int) -> float:
        arrangement, covariance = self.arrangement, self.covariance
        blocks = arrangement.blocks(arrangement.sizes.most_neighbours)
        whitening = whitening_of(arrangement.on_device[0], blocks, covariance, weights=None)
        cells = len(arrangement.design.columns) - 1
        return float(low_rank_of(covariance, whitening).log_likelihood(covariance.mix, cells))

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
