"""The block engine, and its likelihood as a JAX program."""

from typing import NamedTuple, Self

import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.system import Cost, Reduced
from bayesaq.algebra.vecchia import factor
from bayesaq.algebra.vecchia.covariance import Design
from bayesaq.engines.base import DrawBatch, NamedEngine, Offer, Part, Query, Siblings, Template
from bayesaq.engines.blocks import sizing
from bayesaq.engines.blocks.conditional import PatchConditional
from bayesaq.engines.blocks.query import PatchQuery
from bayesaq.engines.blocks.score import BlockScore
from bayesaq.engines.blocks.simulated_score import SimulatedScore
from bayesaq.engines.blocks.split import SplitKernels, TermSplit
from bayesaq.engines.blocks.surfaces import TermSurfaces
from bayesaq.engines.blocks.system import PRECISE, Arrangement, BlockSystem
from bayesaq.engines.blocks.vecchia_score import VecchiaScore
from bayesaq.engines.plan import Plan, Thresholds
from bayesaq.inference.objectives import MarginalLikelihood
from bayesaq.latent.observations import Observations
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters


class VecchiaLikelihood(NamedTuple):
    """The approximate marginal likelihood of normal readings, as a pytree."""

    kernels: SplitKernels
    design: Design
    observations: Observations
    blocks: factor.RowBlocks

    def __call__(self, parameters: Parameters) -> tuple[Array, Normal]:
        covariance = self.kernels(self.observations, parameters)
        whitening = factor.whitening_of(self.design, self.blocks, covariance, None)
        low_rank = factor.woodbury_of(covariance, whitening.log_determinant, whitening.gram)
        value = low_rank.log_likelihood(covariance.mix, len(self.design.columns) - 1)
        value += self.observations.replicates.log_likelihood(parameters.noise_sds)
        return value, low_rank.coefficients(covariance.mix, parameters.coefficients)


class BlocksEngine(NamedEngine):
    """Linear in the rows, for any terms."""

    name = "blocks"

    def __init__(self, arrangement: Arrangement, cost: Cost, plan: Plan) -> None:
        problem, observations = arrangement.split.problem, arrangement.observations
        super().__init__(problem, arrangement.kernels, observations, cost, plan.matrix_size)
        self.arrangement, self.limits = arrangement, plan.thresholds
        assert plan.simulations
        self.simulations = plan.simulations.score.many
        # Means that are kriged patch by patch have slight seams, which interpolation would blur.
        self.interpolable = arrangement.sizes.exact_solves

    @classmethod
    def offer(cls, problem: Problem, thresholds: Thresholds, dimension: int) -> Offer:
        return sizing.offer(problem, thresholds, dimension)

    @classmethod
    def build(
        cls, problem: Problem, kernels: Kernels, plan: Plan, template: Template | None = None
    ) -> Self:
        assert plan.blocks and plan.simulations
        split, observations = (
            TermSplit.of(problem, plan.blocks.rank),
            problem.observations(problem.weights, 1),
        )
        arrangement = Arrangement(split, kernels, plan.blocks, plan.simulations.batch, observations)
        return cls(arrangement, cls.offer(problem, plan.thresholds, 0).cost, plan)

    def _seeing(self, observations: Observations) -> Self:
        arrangement = self.arrangement.observing(observations)
        return self._with(arrangement=arrangement, observations=observations)

    def observing(self, values: np.ndarray, variances: np.ndarray) -> Self:
        spare = 0, len(self.observations.weights) - len(values)
        padded = np.pad(values, spare), np.pad(variances, spare, constant_values=1)
        return self._seeing(self.observations.observing(*padded))

    def without(self, rows: np.ndarray) -> Self:
        return self._seeing(self.problem.observations(self._weights_without(rows), 1))

    def likelihood(self) -> MarginalLikelihood:
        own = self.arrangement
        function = VecchiaLikelihood(own.split_kernels, *own.on_device, own.blocks())
        return MarginalLikelihood(
            function, self.problem.coefficients, self.cost, use_box_bounds=False
        )

    def score(self, seed: int) -> BlockScore:
        if self.arrangement.sizes.exact_solves:
            return SimulatedScore(self.arrangement, seed)
        return VecchiaScore(self.arrangement, self.limits.neighbours_to_sds)

    def log_likelihood(self, parameters: Parameters) -> float:
        score, (_, _, _, replicates, pseudo) = self.score(0), self.observations
        score.settle(self.arrangement, parameters, PRECISE)
        scatter = replicates.log_likelihood(parameters.noise_sds) if pseudo is None else 0
        return score.value(self.simulations) + float(scatter)

    def restricted(self, parameters: Parameters) -> float:
        mean, root = parameters.coefficients
        known = parameters._replace(coefficients=Normal(mean, 0 * root))
        log_determinant, gram = BlockSystem(self.arrangement, known).low_rank.reduced
        regression, _, _, replicates, _ = self.observations
        spare = np.log(2 * np.pi)
        value = regression.integrate_flat(Reduced(float(log_determinant) - spare, gram))
        return value + float(replicates.log_likelihood(parameters.noise_sds))

    def query(self, rows: Rows, part: Part) -> PatchQuery:
        return PatchQuery(self.arrangement, rows, part)

    def condition(
        self, parameters: Parameters, siblings: Siblings | None = None
    ) -> PatchConditional:
        return PatchConditional(self, self.arrangement, parameters, siblings or Siblings())

    def draw_prior(self, parameters: Parameters, query: Query, batch: DrawBatch) -> np.ndarray:
        terms = TermSurfaces(self.kernels, parameters, batch).at(query.part.terms, query.rows)
        fixed = query.fixed @ batch.draw_coefficients(parameters.coefficients)
        return query.offset[:, None] + fixed + terms

    def tile_rows(self, conditionals: int) -> int:
        return 60_000
