"""How a model's noise divides between the air and the instruments.

The noise (the nugget) is partly measurement error and partly real variation at a scale finer than
the network. Only replicates tell them apart: readings of one place and time differ by their errors
alone (Cressie 1993, *Statistics for Spatial Data*, section 3.2.1).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from bayesaq.engines.plan import Thresholds
from bayesaq.errors import InputError
from bayesaq.families.base import Family, Noise
from bayesaq.families.mixed import OwnNoise
from bayesaq.latent.observations import Replicates
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters


@dataclass(frozen=True)
class NoiseSplit:
    """The rule for one model.

    Attributes
    ----------
    own
        The family, and for one response of a joint model, which of the noise is its own.
    instruments_share
        How much of the noise is the instruments': "all", "none", or what the "replicates" show.
    usual_weight
        The median weight of the training rows.
    tails
        The sd of the log of a factor on all of a prediction's error, which nothing foretells.
    parts
        The rule for each response of a joint model.
    reference
        The group of reference monitors, if there are sensors too. It counts as the best.
    """

    own: OwnNoise
    instruments_share: Literal["all", "none", "replicates"]
    replicates: Replicates
    usual_weight: float
    thresholds: Thresholds
    tails: float = 0.0
    reference: int | None = None
    parts: "tuple[NoiseSplit, ...]" = ()

    @property
    def family(self) -> Family:
        return self.own.family

    def of(self, rows: Rows) -> "NoiseSplit":
        """The rule for some rows, which is their response's if they have but one."""
        return self if rows.response is None else self.parts[rows.response]

    def air(self, parameters: Parameters) -> float:
        """The variance of the air's fine-scale variation, which the best instruments bound."""
        if self.instruments_share == "all":
            return 0.0
        groups = self.own.groups or range(len(parameters.noise_sds))
        best = min(groups, key=lambda group: parameters.noise_sds[group])
        best = best if self.reference is None else groups[self.reference]
        total = float(parameters.noise_sds[best]) ** 2
        shown = self._shown(best, total) if self.instruments_share == "replicates" else 0.0
        return (total - shown) / self.usual_weight

    def _shown(self, group: int, total: float) -> float:
        """The instruments' variance: all of it, unless a chi-squared test finds less scatter."""
        count, squares = self.replicates.counts[group], self.replicates.squares[group]
        enough = count >= self.thresholds.least_replicates
        if enough and special.chdtr(count, squares / total) > self.thresholds.replicates_level:
            return total
        return min(squares / max(count, 1), total)

    def of_readings(self, points: Sequence[Parameters], rows: Rows) -> Noise:
        """The noise of new readings, by value of the hyperparameters and by row."""
        if (rows.instruments.groups < 0).any():
            raise InputError("A measurement's noise depends on its group. Give that column too.")
        sds = np.sqrt([each.variances(rows.weights, rows.instruments) for each in points])
        shapes = [each.noise_shape or {} for each in points]
        shape = {key: np.array([[each[key]] for each in shapes]) for key in shapes[0]}
        return self.own.of(Noise(sds, shape, rows.instruments.groups))

    def variances(
        self, parameters: Parameters, rows: Rows, target: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The variances of the normal noise that a target adds: the air's, and each instrument's.

        Each is by row, or one for all. A measurement that is not normal gets none here, since its
        family adds all of its noise.
        """
        none, factors = np.zeros(1), rows.noise_factors
        if target is None or (target == "measurement" and not self.family.gaussian):
            return none, none
        air = self.air(parameters) * (factors if rows.sd_surface else factors[:1]) ** 2
        if target != "measurement":
            return air, none
        return air, np.maximum(self.of_readings([parameters], rows).sd[0] ** 2 - air, 0)
