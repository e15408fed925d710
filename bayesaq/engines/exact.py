"""The exact engines: a dense Cholesky factor of all cells, or a Kalman filter over the state.

With S the covariance of the terms and the noise, the cells' readings are ``y ~ N(X b, S)``. A
solver gives ``log det S`` and the Gram matrix ``[y X]' inv(S) [y X]``, from which the normal prior
of b is integrated out in closed form (Rasmussen and Williams 2006, *Gaussian Processes for Machine
Learning*, section 2.7). Both solvers give the same results.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np

from bayesaq.algebra import lapack
from bayesaq.algebra.arrays import Array, jit
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.dense import Dense
from bayesaq.algebra.solvers.kalman import Kalman
from bayesaq.algebra.solvers.system import Cost, Layout, Reduced, Solver, System
from bayesaq.engines.base import HeldOutGroup, Offer, RowMoments, Siblings, Template
from bayesaq.engines.plan import Plan, Thresholds
from bayesaq.engines.separable.conditional import (
    SeparableConditional,
    SeparableEngine,
    SmoothedColumns,
)
from bayesaq.engines.separable.prior import SeparableModel
from bayesaq.engines.separable.query import BlockQuery, append_coefficients
from bayesaq.engines.separable.surfaces import PriorSurfaces
from bayesaq.inference.objectives import MarginalLikelihood
from bayesaq.latent.blocks import BlockCovariances, StateSpace
from bayesaq.latent.observations import Observations
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.programs.parameters import Parameters


class ExactLikelihood(NamedTuple):
    """The marginal likelihood of normal readings, as a pytree for compiled code to take."""

    solver: Solver
    observations: Observations
    covariances: BlockCovariances

    def system(self, parameters: Parameters) -> System:
        return self.covariances.system(parameters.terms, self.observations.noise(parameters))

    def observing(self, values: Array, variances: Array) -> "ExactLikelihood":
        """With pseudo-observations in the cells."""
        return self._replace(observations=self.observations.observing(values, variances))

    def of_cells(self, parameters: Parameters) -> tuple[Array, Normal]:
        """The log marginal likelihood of the cells, and the posterior of the coefficients."""
        regression = self.observations.regression
        reduced = self.solver.reduce(self.system(parameters), regression.columns)
        return regression.integrate(reduced, parameters.coefficients)

    def with_moments(self, parameters: Parameters) -> tuple[Array, Normal, Array, Array]:
        """The same, with each cell's residual from its posterior mean, and its variance."""
        regression, system = self.observations.regression, self.system(parameters)
        reduced, solved, diagonal = self.solver.invert(system, regression.columns)
        value, (mean, root) = regression.integrate(reduced, parameters.coefficients)
        residuals = system.noise * (solved @ regression.residual(mean[:, None]))[:, 0]
        diagonal -= ((solved[:, 1:] @ (regression.triangle @ root)) ** 2).sum(axis=1)
        return value, Normal(mean, root), residuals, system.noise * (1 - system.noise * diagonal)

    def __call__(self, parameters: Parameters) -> tuple[Array, Normal]:
        """The same for the rows."""
        value, posterior = self.of_cells(parameters)
        return value + self.observations.replicates.log_likelihood(parameters.noise_sds), posterior


@jit
def _reduce(solver: Solver, system: System, columns: Array) -> Reduced:
    return solver.reduce(system, columns)


def _pad(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Add zeros, up to the other array's shape."""
    widths = [(0, max(want - have, 0)) for have, want in zip(values.shape, like.shape, strict=True)]
    return np.pad(values, widths)


def _padded(
    model: SeparableModel, like: SeparableModel, times: np.ndarray
) -> SeparableModel | None:
    """With units that no cell sees, and hidden cells at these times. None if it is not alike."""
    pairs = list(zip(model.layout.blocks, like.layout.blocks, strict=False))
    alike = len({jax.tree.structure(each.covariances) for each in (model, like)}) == 1
    if not alike or any(own.size > other.size for own, other in pairs):
        return None
    spare = (0, len(times))
    blocks = [
        replace(
            own, size=x.size, units=np.pad(own.units, spare), loadings=np.pad(own.loadings, spare)
        )
        for own, x in pairs
    ]
    return replace(
        model,
        layout=Layout(np.append(model.layout.times, times), blocks),
        covariances=jax.tree.map(_pad, model.covariances, like.covariances),
    )


class ExactEngine(SeparableEngine):
    """An engine that factorises the covariance."""

    solver: ClassVar[type[Solver]]
    #: Compiling its likelihood takes about so many seconds, and so many more for each block.
    compile_seconds: ClassVar[tuple[float, float]]

    def __init__(self, model: SeparableModel, cost: Cost, closed_form_rows: int) -> None:
        spare = len(model.layout.times) - len(model.problem.cells.rows)
        super().__init__(model, model.problem.observations(model.problem.weights, spare), cost)
        self.closed_form_rows, self.row_weights = closed_form_rows, model.problem.weights
        self.conditional_bytes = 24.0 * model.layout.size**2
        self._arrange()

    def _arrange(self) -> None:
        solver, layout = self.solver, self.model.layout
        self._smoothers = lru_cache(4)(lambda times: solver.plan(layout, np.frombuffer(times)))

    @classmethod
    def cost_of(cls, problem: Problem) -> Cost:
        """Of one likelihood."""
        columns = 1 + problem.coefficients
        seconds, memory = cls.solver.cost(StateSpace.of(problem).layout, columns)
        return Cost(seconds + 5e-8 * columns**2, memory)

    @classmethod
    def offer(cls, problem: Problem, thresholds: Thresholds, dimension: int) -> Offer:
        fixed, each = cls.compile_seconds
        blocks, layout = StateSpace.of(problem)
        return Offer(cls.cost_of(problem), fixed + each * len(blocks), layout.size)

    @classmethod
    def build(
        cls, problem: Problem, kernels: Kernels, plan: Plan, template: Template | None = None
    ) -> "ExactEngine":
        space, cost = StateSpace.of(problem), cls.cost_of(problem)
        model = SeparableModel(problem, kernels, *space, space.covariances(problem.terms, kernels))
        closed_form_rows = plan.thresholds.closed_form_to_rows
        if template and isinstance(template.engine, ExactEngine):
            padded = _padded(model, template.engine.model, template.spare_times)
            if padded:
                return type(template.engine)(padded, cost, closed_form_rows)
        return cls(model, cost, closed_form_rows)

    def smoother(self, times: np.ndarray) -> Solver:
        """The solver, arranged to report the state at these distinct times."""
        return self._smoothers(times.astype(float).tobytes())

    def traced(self) -> ExactLikelihood:
        """The likelihood, as compiled code takes it."""
        solver = self.solver.plan(self.model.layout)
        return ExactLikelihood(solver, self.observations, self.model.covariances)

    def likelihood(self) -> MarginalLikelihood:
        return MarginalLikelihood(
            self.traced(), self.problem.coefficients, self.cost, use_box_bounds=True
        )

    def restricted(self, parameters: Parameters) -> float:
        likelihood, (regression, _, _, replicates, _) = self.traced(), self.observations
        reduced = _reduce(likelihood.solver, likelihood.system(parameters), regression.columns)
        scatter = float(replicates.log_likelihood(parameters.noise_sds))
        return regression.integrate_flat(reduced) + scatter

    def condition(
        self, parameters: Parameters, siblings: Siblings | None = None
    ) -> "ExactConditional":
        return ExactConditional(self, parameters, siblings)

    def without(self, rows: np.ndarray) -> Self:
        layout, weights = self.model.layout, self._weights_without(rows)
        spare = len(layout.times) - len(self.problem.cells.rows)
        observations = self.problem.observations(weights, spare)
        seen = observations.weights > 0
        blocks = [replace(block, loadings=block.loadings * seen) for block in layout.blocks]
        model = replace(self.model, layout=Layout(layout.times, blocks))
        other = self._with(model=model, observations=observations, row_weights=weights)
        other._arrange()
        return other

    def closed_form_seconds(self, groups: Sequence[np.ndarray]) -> float:
        rows, sizes = float(len(self.problem.rows)), np.array([len(x) for x in groups], float)
        if rows > self.closed_form_rows or self.observations.variances is not None:
            return np.inf
        return 3e-8 * rows**2 + 3e-11 * rows**3 + (1e-4 + 1e-10 * rows * sizes**2).sum()


class DenseEngine(ExactEngine):
    """Cubic in the cells."""

    name, solver, compile_seconds = "dense", Dense, (0.8, 0.15)


class KalmanEngine(ExactEngine):
    """Cubic in the units and linear in the times."""

    name, solver, compile_seconds = "kalman", Kalman, (1.2, 0.2)


class PosteriorState(NamedTuple):
    """The joint posterior of the state and the coefficients, at each of some times."""

    means: np.ndarray  #: (times, state and coefficients)
    covariances: np.ndarray


class ExactConditional(SeparableConditional):
    """The posterior, from the solver's smoother."""

    def __init__(
        self, engine: ExactEngine, parameters: Parameters, siblings: Siblings | None
    ) -> None:
        super().__init__(engine, parameters, siblings)
        self.engine = engine

    def _smooth(
        self, times: np.ndarray, extra: np.ndarray, precisely: bool = True
    ) -> SmoothedColumns:
        columns = np.hstack([self.regression.columns, extra])
        reduced, means = self.engine.smoother(times).means(self.prior.system, columns)
        posterior = self.regression.integrate(reduced, self.parameters.coefficients)[1]
        return SmoothedColumns(reduced.gram, means, posterior)

    def coefficients(self) -> Normal:
        def find() -> Normal:
            last, nothing = (
                self.model.layout.times.max(keepdims=True),
                self.regression.columns[:, :0],
            )
            return self._smooth(last, nothing).coefficients

        return self._states((self.siblings.index, "coefficients"), find)

    def _state(self, times: np.ndarray) -> PosteriorState:
        return self._states((self.siblings.index, times.tobytes()), lambda: self._find_state(times))

    def _find_state(self, times: np.ndarray) -> PosteriorState:
        regression, smoother = self.regression, self.engine.smoother(times)
        reduced, means, covariances = smoother.smooth(self.prior.system, regression.columns)
        mean, root = regression.integrate(reduced, self.parameters.coefficients)[1]
        # What the coefficients' uncertainty adds, as a root of the joint covariance.
        spread = append_coefficients(-means[:, :, 1:] @ (regression.triangle @ root), root)
        joint, size = spread @ spread.mT, means.shape[1]
        joint[:, :size, :size] += covariances
        centre = append_coefficients(means @ regression.residual(mean[:, None]), mean[:, None])
        return PosteriorState(centre[:, :, 0], joint)

    def _mean_state(self, times: np.ndarray) -> np.ndarray:
        return self._state(times).means

    def moments(self, query: BlockQuery, with_coefficients: bool = False) -> RowMoments:
        kriged = [each.krige(self.prior) for each in query.projections]
        weights, remainders = [x for x, _ in kriged], [x for _, x in kriged]
        by_time, state, size = (
            query.by_time(weights),
            self._state(query.times),
            self.model.layout.size,
        )
        if query.grid and not with_coefficients:
            mean, variance = map(np.ravel, query.grid.moments(next(by_time)[1][:size], *state))
            mean += query.offset
            for remainder in remainders:
                variance += remainder
            return RowMoments(mean, np.maximum(variance, 0, out=variance))
        mean, variance = query.offset.copy(), sum(remainders, np.zeros(len(query.rows)))
        crossed = np.empty(query.fixed.shape) if with_coefficients else None
        for (span, loadings), centre, spread in zip(by_time, *state, strict=True):
            mean[span] += centre @ loadings
            variance[span] += np.einsum("ij,ij->j", spread @ loadings, loadings)
            if crossed is not None:
                crossed[span] = loadings.T @ spread[:, size:]
        return RowMoments(mean, np.maximum(variance, 0), crossed)

    def _draw_state(self, surfaces: PriorSurfaces, times: np.ndarray) -> np.ndarray:
        every, count = np.union1d(self.model.layout.times, times), surfaces.count
        prior = surfaces.state(every)
        padding = (0, 0), (0, max(surfaces.batch.width - count, 0))
        _, means, posterior = self._smooth(times, np.pad(surfaces.readings(prior, every), padding))
        coefficients = surfaces.batch.draw_coefficients(posterior)
        real, simulated = np.split(means, [self.regression.columns.shape[1]], axis=2)
        state = prior[np.searchsorted(every, times)] - simulated[:, :, :count]
        state += real @ self.regression.residual(coefficients)
        return append_coefficients(state, coefficients)

    def held_out(self, groups: Sequence[np.ndarray]) -> Iterator[HeldOutGroup]:
        """In closed form where that is possible (Ginsbourger and Schärer 2021, arXiv:2101.03108).

        With P the precision of all readings and r their departure from the prior mean, a group g
        has the held-out residuals ``inv(P_gg) (P r)_g``, whose covariance is ``inv(P_gg)``.
        """
        if not np.isfinite(self.origin.closed_form_seconds(groups)):
            yield from super().held_out(groups)
            return
        problem, (mean, root) = self.model.problem, self.parameters.coefficients
        rows, counted = problem.rows, self.engine.row_weights > 0
        noise = self.parameters.variances(rows.weights, rows.instruments)
        cells, spread = problem.cells.of_rows, rows.fixed[problem.twins] @ root
        covariance = Dense.plan(self.model.layout).covariance(self.prior.system)[
            np.ix_(cells, cells)
        ]
        covariance += spread @ spread.T
        # A row that another stands for has so much noise that it says nothing.
        noise = np.where(counted, noise, 1e6 * covariance.diagonal().max() + 1e6 * noise)
        covariance.flat[:: len(cells) + 1] += noise
        inverse = lapack.invert_lower(np.linalg.cholesky(covariance))
        alpha = inverse.T @ (inverse @ (problem.values - rows.offset - rows.fixed @ mean))
        for group in groups:
            columns = inverse[:, group]
            held_root = np.linalg.inv(np.linalg.cholesky(columns.T @ columns))
            white = held_root @ alpha[group]
            yield HeldOutGroup(
                problem.values[group] - white @ held_root,
                np.maximum((held_root**2).sum(axis=0) - noise[group], 0),
                -white @ white / 2 - np.log(np.diag(held_root))[counted[group]].sum(),
            )
