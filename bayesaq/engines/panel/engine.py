"""Which problems the panel solver takes, and what it costs."""

from typing import Self

import numpy as np

from bayesaq.algebra.solvers.kronecker import Panel
from bayesaq.engines.base import Approximations, Offer, Siblings, Template, Unsuitable
from bayesaq.engines.exact import DenseEngine, ExactEngine, KalmanEngine
from bayesaq.engines.panel.conditional import PanelConditional, without_values
from bayesaq.engines.panel.score import PanelScore
from bayesaq.engines.plan import Plan, Simulations, Thresholds
from bayesaq.engines.separable.conditional import SeparableEngine
from bayesaq.engines.separable.prior import SeparableModel
from bayesaq.factors.base import Factor, WhiteNoise
from bayesaq.inference.objectives import MarginalLikelihood
from bayesaq.inference.scoring import ScoreSimulations, emulated_points
from bayesaq.inference.thinning import Thinning
from bayesaq.latent.blocks import StateSpace
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime.resources import check_memory

PANEL_MODELS = (
    "It takes normal readings with covariates, and the plain terms of spacetime() or some of them: "
    "one field and iid() sites, constant or under one ar1(), and one rw1(), ar1() or iid() of time "
    "alone. It takes no further scales, and no sd that varies."
)
#: A hidden reading keeps this share of its weight, since the solver needs every cell to have some.
_HIDDEN_WEIGHT = 1e-9
#: A climb takes about so many Newton steps.
_STEPS = 12


def _commute(problem: Problem) -> bool:
    """Whether the blocks share their eigenvectors: each term is white, or is one shared field."""
    fields: set[Factor] = set()
    for block in StateSpace.of(problem).blocks:
        for _, factors in block.factors(problem.terms) if block.size > 1 else ():
            if len(factors) != 1 or factors[0].input.role == "time":
                return False
            if not isinstance(factors[0], WhiteNoise):
                fields.add(factors[0])
            elif len(np.unique(block.units[factors[0].input])) < block.size:
                return False
    return len(fields) <= 1


def _simulations(panel: Panel, columns: int, dimension: int, limits: Thresholds) -> Simulations:
    seconds = panel.cost(columns).seconds

    def affordable(budget: float, least: int, most: int) -> float:
        return float(np.clip(budget / seconds, least, most))

    few = int(affordable(limits.step_seconds, 2, 16))
    each_point = 0.02 + (columns + few) * seconds / 2 + 1.5e-9 * panel.sites**3
    score = ScoreSimulations(
        int(affordable(limits.rough_step_seconds, 2, 16)),
        few,
        int(affordable(limits.mode_seconds, 16, 256)),
        emulated_points(dimension, limits.shape_seconds / 2 / each_point),
    )
    variances = int(np.ceil(affordable(limits.panel_variance_seconds, 8, 1024)))
    return Simulations(score, variances, max(limits.panel_batch_cells // panel.size, 1))


class PanelEngine(SeparableEngine):
    """Linear in the rows and the times. It has the likelihood's score, but not its value."""

    name = "panel"

    def __init__(self, model: SeparableModel, plan: Plan) -> None:
        problem, self.panel, self.plan = model.problem, Panel.plan(model.layout), plan
        cost = self.panel.cost(1 + problem.coefficients)
        super().__init__(model, problem.observations(problem.weights), cost)
        assert plan.simulations
        self.simulations = plan.simulations

    @classmethod
    def offer(cls, problem: Problem, thresholds: Thresholds, dimension: int) -> Offer | Unsuitable:
        layout = StateSpace.of(problem).layout
        if not (problem.is_gaussian and Panel.suits(layout) and _commute(problem)):
            return Unsuitable(PANEL_MODELS)
        panel, columns, points = (
            Panel.plan(layout),
            1 + problem.coefficients,
            thresholds.panel_points,
        )
        cost, simulations = panel.cost(columns), _simulations(panel, columns, dimension, thresholds)
        mixes = (
            panel.sites <= thresholds.panel_mixes_to_sites
            and 2 * points * columns * cost.seconds < thresholds.panel_mixes_to_seconds
        )
        _, few, many, around = simulations.score
        moves = _STEPS + around / 2  # The emulator seldom needs all its points.
        solves = moves * (columns + few) + _STEPS * dimension / 2 + many
        # A climb's solves are rough, and the fewer the gaps, the fewer iterations they take.
        gaps = max(1 - len(panel.slots) / panel.size, 0)
        each = cost.seconds * (0.06 + 0.12 * gaps)
        seconds = 2 + solves * each + moves * (0.05 + 5e-10 * panel.sites**3)
        likelihood = (
            "The hyperparameters' likelihood is taken as normal near its mode, from a score that "
            f"is estimated on {many} simulated data sets."
        )
        mixture = (
            f"Coefficients and predictions mix over {points} values of the hyperparameters."
            if mixes
            else "Coefficients and predictions are given the mean of the hyperparameters."
        )
        conditional = (
            "What gaps at other times add to a predictive variance is measured on "
            f"{simulations.variances:,} simulated data sets."
        )
        approximations = Approximations((likelihood,), (mixture,), (conditional,))
        thinning = Thinning("spread" if mixes else "mean", points)
        return Offer(
            cost, seconds, layout.size, thinning, approximations, simulations, multimodal=False
        )

    @classmethod
    def build(
        cls, problem: Problem, kernels: Kernels, plan: Plan, template: Template | None = None
    ) -> Self:
        space = StateSpace.of(problem)
        covariances = space.covariances(problem.terms, kernels)
        return cls(SeparableModel(problem, kernels, *space, covariances), plan)

    def _exact(self) -> ExactEngine:
        kind = min((DenseEngine, KalmanEngine), key=lambda x: x.cost_of(self.problem).seconds)
        cost = kind.cost_of(self.problem)
        remedy = "Use fewer sites or times, or average the readings over longer periods."
        check_memory(cost.memory, "This needs the exact likelihood, which", remedy)
        return kind(self.model, cost, self.plan.thresholds.closed_form_to_rows)

    def likelihood(self) -> MarginalLikelihood:
        """That of an exact engine, at its own cost."""
        return self._exact().likelihood()

    def restricted(self, parameters: Parameters) -> float:
        return self._exact().restricted(parameters)

    def score(self, seed: int) -> PanelScore:
        return PanelScore(self, self.panel, self.simulations, seed)

    def condition(
        self, parameters: Parameters, siblings: Siblings | None = None
    ) -> PanelConditional:
        return PanelConditional(self, self.panel, self.simulations, parameters, siblings)

    def without(self, rows: np.ndarray) -> Self:
        observations = self.problem.observations(self._weights_without(rows, _HIDDEN_WEIGHT))
        hidden = observations.weights < 1e-6 * self.observations.weights
        columns = without_values(observations.regression.columns, hidden, self.model.layout.times)
        regression = observations.regression._replace(columns=columns)
        return self._with(observations=observations._replace(regression=regression))

    def tile_rows(self, conditionals: int) -> int:
        return 1_000_000 if conditionals == 1 else 400_000
