"""Each training row on its own: given all the data, and given all the other rows.

For a normal reading y with the noise variance s^2, whose predictor has the posterior N(m, v),
dividing its own likelihood out gives its leave-one-out distribution. With the leverage
``h = v / s^2``, that is ``N(y - (y - m) / (1 - h), s^2 / (1 - h))`` (Vehtari, Mononen, Tolvanen,
Sivula and Winther 2016, *JMLR* 17(103)). For other readings it comes from the cavities of
expectation propagation.
"""

from functools import cached_property

import numpy as np

from bayesaq.algebra.arrays import Array, jit
from bayesaq.algebra.mixtures import Mixture
from bayesaq.errors import InputError
from bayesaq.families.base import Family, Noise
from bayesaq.model.posterior import ModelPosterior
from bayesaq.runtime import progress

#: Arrays of so many numbers stay in the processor's cache.
_PIECE = 200_000


@jit
def _log_average(family: Family, *arguments: Array) -> Array:
    return family.log_average(*arguments)


class Pointwise:
    """Arrays by member of the predictive mixture, then by row, on the model's scale.

    Attributes
    ----------
    signal
        The predictor, given all the data.
    noise
        That of the readings.
    """

    def __init__(self, posterior: ModelPosterior) -> None:
        if posterior.latents is not None:
            raise InputError("The likelihood of an explicit latent model is PyMC's. Use its trace.")
        self.posterior, self.predictive = posterior, posterior.predictive
        self.problem = self.predictive.problem
        rows = self.problem.rows.take(self.problem.twins)
        with progress.bar("Fitted values", len(rows)) as advance:
            self.signal = self.predictive.mixture(rows, None, advance)
        self.noise = self.predictive.noise.of_readings(self.predictive.by_member, rows)

    @classmethod
    def of(cls, posterior: ModelPosterior) -> "Pointwise":
        """It is worked out once for each posterior."""
        return posterior.cache("pointwise", lambda: cls(posterior))

    def left_out(self) -> Mixture:
        """Each normal reading, given the others."""
        values = self.problem.values
        unexplained = np.maximum(1 - (self.signal.sds / self.noise.sd) ** 2, 1e-12)
        means = values - (values - self.signal.means) / unexplained
        return Mixture(means, self.noise.sd / np.sqrt(unexplained))

    @cached_property
    def left_out_densities(self) -> np.ndarray:
        """The log density of each reading, given the others."""
        if self.problem.is_gaussian:
            return self.left_out().log_densities(self.problem.values)
        predictive = self.predictive
        by_point = [
            predictive.engine.cavity_log_densities(parameters, predictive.siblings(index))
            for index, parameters in enumerate(predictive.points)
        ]
        return np.array(by_point)[predictive.members]

    def densities(self, means: np.ndarray, variances: np.ndarray, noise: Noise) -> np.ndarray:
        """The log density of each reading, if its predictor is normal."""
        problem = self.problem
        return np.asarray(_log_average(problem.family, problem.readings, means, variances, noise))

    def _at_draws(self, values: np.ndarray) -> np.ndarray:
        """Each draw's nearest member's values, plus the change that a linear fit over them gives.

        The values level off in the posterior's tails, as when a range outgrows the network. So the
        line bends beyond the members' own values, and goes at most a tenth of their span further.
        The few members that stand for a simulated score are too few for that fit.
        """
        posterior, members = self.posterior, self.posterior.members
        plan = posterior.plan
        if (
            not posterior.specification.names
            or posterior.method == "mode"
            or (plan.is_scored and plan.thinning.rule != "all")
        ):
            return values[members]
        positions, points = posterior.positions, posterior.positions[posterior.hyper_points]
        moves = (positions - points[members]) @ np.linalg.pinv(points - points.mean(axis=0))
        line, least, most = values[members] + moves @ values, values.min(axis=0), values.max(axis=0)
        within = np.clip(line, least, most)
        excess, margin = line - within, (most - least) / 10 + 1e-12
        return within + excess / (1 + np.abs(excess) / margin)

    def log_likelihood(self) -> np.ndarray:
        """`left_out_densities` at every draw: ``(draws, rows)``. It is exact at the members."""
        if not self.problem.is_gaussian:
            return self._at_draws(self.left_out_densities)
        means, sds, _ = self.left_out()
        values, parts = self.problem.values, []
        stride = _PIECE // len(self.posterior.members) + 1
        for some in (slice(start, start + stride) for start in range(0, len(values), stride)):
            centres, log_sds = (self._at_draws(x) for x in (means[:, some], np.log(sds[:, some])))
            parts.append(Mixture(centres, np.exp(log_sds)).log_densities(values[some]))
        return np.hstack(parts)
