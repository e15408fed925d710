"""What the block engine's two scores share: the data's solution, and the covariance nearby."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from bayesaq.algebra.regression import Normal
from bayesaq.algebra.vecchia.covariance import SplitCovariance
from bayesaq.engines.blocks.system import Arrangement, BlockSystem, Solved
from bayesaq.programs.parameters import Parameters

#: A solve of so many iterations shows that the approximate inverse is far out in some directions.
#: It measures the residuals, which then look smaller than they are, so the tolerance is divided.
_SLOW_SOLVE, _TIGHTER = 100, 10


class BlockScore(ABC):
    """A `Score`. Derivatives are finite differences, so no kernel needs any of its own.

    Attributes
    ----------
    here, covariance
        The hyperparameters, and their covariance.
    nearby
        The covariance one step along each hyperparameter.
    lost
        If pseudo-observations lack some negative precisions, the sds of a random column whose
        quadratic form puts them back into the score.
    is_hard
        Whether any solve of the data has been slow.
    """

    here: Parameters
    covariance: SplitCovariance
    system: BlockSystem
    solved: Solved
    state, slowdown, is_hard = None, 1.0, False

    def __init__(self, arrangement: Arrangement) -> None:
        self.arrangement, self._start = arrangement, np.zeros((len(arrangement.design.columns), 1))
        self._neighbours = arrangement.sizes.climbing_neighbours

    def settle(self, arrangement: Arrangement, here: Parameters, tolerance: float) -> None:
        """Solve some observations at some hyperparameters."""
        self.arrangement, self.tolerance = arrangement, 30 * tolerance / _TIGHTER**self.is_hard
        vars(self).pop("system", None)  # Two would take twice the memory.
        known, variances = None, arrangement.on_device[1].variances
        if variances is not None and vars(self).get("here") is here:  # A sweep moves only noise.
            known = self.covariance._replace(noise=variances)
        self.system = BlockSystem(arrangement, here, self._neighbours, known)
        self.here, self.covariance = here, self.system.covariance
        self.solved = self.system.solve_data(self.tolerance, self._start)
        if self.system.iterations > _SLOW_SOLVE and not self.is_hard:
            self.is_hard, self.tolerance = True, self.tolerance / _TIGHTER
            self.solved = self.system.solve_data(self.tolerance, self.solved.alpha)
        self._start, self._neighbours = self.solved.alpha, self.system.neighbours

    def coefficients(self) -> Normal:
        """Their posterior where it has settled."""
        return self.system.coefficients(self.solved)

    def aim(
        self,
        nearby: Sequence[Parameters],
        step: float,
        noise_changes: np.ndarray | None = None,
        lost: np.ndarray | None = None,
    ) -> None:
        """Take the steps. Pseudo-observations' variances change by ``(hyperparameters, cells)``."""
        here, observations = self.here, self.arrangement.observations
        self.step, self.lost = step, lost
        self.nearby = [self.arrangement.covariance(each) for each in nearby]
        mix = np.asarray(self.covariance.mix)
        self.mix_changes = np.array([np.asarray(each.mix) - mix for each in self.nearby])
        self.replicates_score = np.zeros(len(nearby))
        self.replicates_information = np.zeros((len(nearby), len(nearby)))
        if noise_changes is not None:
            changes = zip(self.nearby, noise_changes, strict=True)
            self.nearby = [x._replace(noise=np.asarray(x.noise) + change) for x, change in changes]
            return
        sds = [each.noise_sds for each in nearby]
        found = observations.replicates.derivatives(here.noise_sds, sds, step)
        self.replicates_score, self.replicates_information = found

    def lost_column(self, number: int) -> np.ndarray:
        """One of those columns. The same number gives the same signs."""
        assert self.lost is not None
        return self.lost * np.random.default_rng(number).choice([-1, 1], len(self.lost))

    @abstractmethod
    def move(
        self, here: Parameters, nearby: Sequence[Parameters], step: float, tolerance: float
    ) -> None:
        """See `Score`."""

    @abstractmethod
    def value(self, simulations: int) -> float:
        """The log likelihood of the cells where it has settled, as exactly as can be afforded."""

    @abstractmethod
    def gradient(self, simulations: int, final: bool = False) -> np.ndarray:
        """See `Score`."""

    @abstractmethod
    def information(self, tolerance: float) -> np.ndarray:
        """See `Score`."""
