"""A discrete approximation to the hyperparameters' posterior, on which the joint model samples.

The points are an affine image of draws from the naive posterior p, which ignores the siting:

    theta_k = mean + shift + widening * (draw_k - mean),   weight_k = p(theta_k) / p(draw_k).

These are importance weights, since the map's Jacobian is constant. The widening and the shift let
the points cover the joint posterior, which the siting may move away from the naive one.
"""

import jax
import numpy as np
from scipy import special

from bayesaq.inference.thinning import thin
from bayesaq.model.fit import Fit
from bayesaq.prediction.averages import Averages
from bayesaq.preferential import sampler
from bayesaq.preferential.choices import SitingChoices
from bayesaq.preferential.program import FieldPosterior
from bayesaq.programs.parameters import Parameters
from bayesaq.programs.running import replay_each
from bayesaq.runtime.resources import after_the_first, workers_for

POINTS = 40
#: The points are shifted, up to so many times, while a pilot chain visits effectively so few.
_MOST_SHIFTS, _LEAST_VISITED = 4, 8
_PILOT_CHUNKS = 4


class HyperLayout:
    """The points, and the field's posterior given the readings at each.

    Attributes
    ----------
    positions, values
        The hyperparameters, ``(points, hyperparameters)``: unconstrained, and in their own units.
    sds
        The field's prior sd at each point.
    points
        What the sampler needs of them.
    """

    def __init__(self, naive: Fit, averages: Averages, usual_sd: float, shift: np.ndarray) -> None:
        model, draws = naive.model, naive.inference.positions
        sources = draws[thin(draws, POINTS if len(shift) else 1)[0]]
        widening = 1 + 0.5 / np.sqrt(max(len(shift), 1))
        self.positions = draws.mean(axis=0) + shift + widening * (sources - draws.mean(axis=0))
        density = naive.inference.density()
        points = density.points(self.positions)
        origins = density.points(sources)
        log_weights = special.log_softmax(points.log_density - origins.log_density)
        self.values = origins.values.copy()  # These stay only where a point has no weight.
        np.copyto(self.values, points.values, where=np.isfinite(log_weights)[:, None])

        def factor(parameters: Parameters) -> FieldPosterior:
            (mean, root), sd = averages.posterior(naive.inference.engine.condition(parameters))
            mean, root = (np.divide(x, sd, dtype=np.float32) for x in (mean, root))
            return jax.device_put(FieldPosterior(mean, root, np.float64(sd / usual_sd)))

        workers = workers_for(60 * len(averages.places) ** 2)
        fields = list(after_the_first(factor, replay_each(model.program, self.values), workers))
        self.sds = usual_sd * np.array([float(each.sd) for each in fields])
        self.points = sampler.HyperPoints(np.exp(log_weights), fields)


def lay_out(
    naive: Fit,
    averages: Averages,
    usual_sd: float,
    choices: SitingChoices,
    rng: np.random.Generator,
) -> HyperLayout:
    """Points around the joint posterior, centred on where pilot chains go."""
    shift = np.zeros(naive.inference.positions.shape[1])
    for _ in range(_MOST_SHIFTS):
        layout = HyperLayout(naive, averages, usual_sd, shift)
        pilot = sampler.chain(layout.points, choices, rng)
        visits = np.concatenate([next(pilot)["point"] for _ in range(_PILOT_CHUNKS)])
        visits = visits[sampler.CHUNK :]
        effectively_visited = len(visits) ** 2 / (np.bincount(visits) ** 2).sum()
        if not len(shift) or effectively_visited >= _LEAST_VISITED:
            break
        shift = layout.positions[visits].mean(axis=0) - naive.inference.positions.mean(axis=0)
    return layout
