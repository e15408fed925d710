"""The posterior of a panel at one value of the hyperparameters.

Means and draws are exact, to the tolerance of the conjugate gradients. A predictive variance is
exact given the other times' complete panels and the trend. The rest of it is the mean square of the
prediction's errors on data that are simulated from the prior, which is the Rao-Blackwellised Monte
Carlo estimator of Sidén, Lindgren, Bolin and Villani (2018, *JCGS* 27, 898-909). The trend by
itself is not simulated: see `kronecker_trend`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.chains import across
from bayesaq.algebra.solvers.kronecker import FAIR, TIGHT, Panel, PanelSystem, Solution
from bayesaq.algebra.solvers.kronecker_errors import (
    PredictionErrors,
    SimulatedErrors,
    simulated_errors,
)
from bayesaq.algebra.solvers.kronecker_trend import TrendCovariance
from bayesaq.algebra.solvers.system import Reduced
from bayesaq.engines.base import RowMoments, Siblings
from bayesaq.engines.plan import Simulations
from bayesaq.engines.separable.conditional import (
    SeparableConditional,
    SeparableEngine,
    SmoothedColumns,
)
from bayesaq.engines.separable.query import BlockQuery, append_coefficients
from bayesaq.engines.separable.surfaces import PriorSurfaces
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime import parallel
from bayesaq.runtime.resources import (
    BoundedCache,
    Item,
    Result,
)

#: The trend's variance takes as many solves as the simulations would, but at least so many.
_LEAST_COMBS = 20
#: A cell whose noise has so many times the variance of the precise ones' is a hidden one.
_HIDDEN_NOISE = 1e7


def without_values(columns: np.ndarray, hidden: np.ndarray, times: np.ndarray) -> np.ndarray:
    """With the mean of its time in each hidden cell.

    Iterations start from the data and stop early, so a hidden value must not be there at all.
    """
    table = pd.DataFrame(np.where(hidden[:, None], np.nan, columns))
    return table.fillna(table.groupby(times).transform("mean")).fillna(0).to_numpy()


class BlockMeans(NamedTuple):
    """Posterior means, ``(units, columns, times)``. Those of sites are in the eigenbasis."""

    dynamic: np.ndarray
    static: np.ndarray
    trend: np.ndarray


class Adjusted(NamedTuple):
    """Columns of data, solved after generalised least squares has taken the covariates out."""

    solution: Solution
    coefficients: np.ndarray  #: of the orthogonal covariates, less their prior mean
    alpha: np.ndarray  #: the solution's products with those covariates


class SimulatedData(NamedTuple):
    """Data from the prior, solved, with the truth behind it."""

    adjusted: Adjusted
    unknowns: np.ndarray  #: from which the solve at nearby hyperparameters can start
    cells: np.ndarray
    trend: np.ndarray
    coefficients: np.ndarray


class PanelConditional(SeparableConditional):
    """The solutions for the response and the covariates are found once, and serve all else.

    Parameters
    ----------
    tolerance, start
        Of those solves. ``start`` is their unknowns at nearby hyperparameters.
    """

    def __init__(
        self,
        engine: SeparableEngine,
        panel: Panel,
        simulations: Simulations,
        parameters: Parameters,
        siblings: Siblings | None = None,
        tolerance: float = TIGHT,
        start: np.ndarray | None = None,
    ) -> None:
        super().__init__(engine, parameters, siblings)
        self.panel, self.simulations = panel, simulations
        self.solver = PanelSystem(self.panel, self.prior.system, rough=tolerance > TIGHT)
        self.own = self.solve(self.regression.columns, tolerance, start)
        gram = self.solver.gram(self.own, self.own)
        self.gram = (gram + gram.T) / 2
        self.posterior = self.regression.integrate(Reduced(0, self.gram), parameters.coefficients)[
            1
        ]
        self.covariates = Solution(*(each[:, 1:] for each in self.own))
        #: Roots of the covariance of the orthogonal covariates' coefficients, before and after.
        self.prior_root = self.regression.triangle @ np.asarray(parameters.coefficients.root)
        self.posterior_root = self.regression.triangle @ self.posterior.root
        self._once = BoundedCache(np.inf)

    def in_parallel(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run solves, one to a core."""
        return list(parallel.each(work, items, memory=100 * self.panel.size))

    def solve(
        self, columns: np.ndarray, tolerance: float, start: np.ndarray | None = None
    ) -> Solution:
        """Multiply ``(cells, columns)`` by the inverse covariance of the terms and the noise."""

        def work(some: slice) -> Solution:
            begun = None if start is None else start[:, some]
            return self.solver.solve(columns[:, some], tolerance, begun)

        return Solution.join(self.in_parallel(work, self.panel.chunks(columns.shape[1])))

    def adjust(self, solution: Solution, known: np.ndarray | None = None) -> Adjusted:
        """Fit the coefficients. ``known`` are true ones, whose effect the columns still lack."""
        gram, alpha = self.gram[1:, 1:], self.solver.gram(self.covariates, solution)
        known = np.zeros_like(alpha) if known is None else known
        fitted = self.posterior_root @ (self.posterior_root.T @ (alpha + gram @ known))
        adjusted = self.covariates.mix(known - fitted)
        for output, each in zip(adjusted, solution, strict=True):
            output += each
        return Adjusted(adjusted, fitted, alpha + gram @ (known - fitted))

    @cached_property
    def data(self) -> Adjusted:
        """The response, less its prior mean."""
        prior = np.asarray(self.parameters.coefficients.mean)[:, None]
        return self.adjust(self.own.mix(self.regression.residual(prior)))

    def batches(self, count: int) -> list[slice]:
        """So many simulations, in the batches that share a random stream."""
        step = self.simulations.batch
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def simulate_solved(
        self, batch: slice, seed: int, tolerance: float, start: np.ndarray | None = None
    ) -> SimulatedData:
        """One of `batches`. The same seed gives data that move smoothly with the parameters."""
        rng, count = np.random.default_rng([seed, batch.start]), batch.stop - batch.start
        readings, cells, trend = self.solver.simulate(rng, count)
        known = self.prior_root @ rng.standard_normal((self.prior_root.shape[1], count))
        solution = self.solver.solve(readings, tolerance, start)
        return SimulatedData(self.adjust(solution, known), solution.unknowns, cells, trend, known)

    def _simulate_errors(self) -> tuple[Sequence[SimulatedErrors], np.ndarray]:
        """The errors of the blocks and of the coefficients. Siblings share the simulations out."""

        def work(batch: slice) -> tuple[SimulatedErrors, np.ndarray]:
            truth = self.simulate_solved(batch, self.siblings.index, FAIR)
            solution, error = (
                truth.adjusted.solution,
                truth.adjusted.coefficients - truth.coefficients,
            )
            fixed = self.solver.on_panel(self.regression.columns[:, 1:] @ error)
            cells, trend = solution.residuals - truth.cells, solution.unknowns[-1] - truth.trend
            found = simulated_errors(self.solver, cells, trend, fixed)
            return found, np.linalg.solve(self.regression.triangle, error)

        count = -(-self.simulations.variances // self.siblings.count)
        batches, coefficients = zip(*self.in_parallel(work, self.batches(count)), strict=True)
        return batches, np.hstack(coefficients)

    def _block_means(self, solution: Solution) -> BlockMeans:
        dynamic, static, _ = self.solver.decompose(solution.residuals)
        dynamic *= self.solver.dynamic[:, None, None]
        return BlockMeans(dynamic, static[:, :, None], solution.unknowns[-1:].copy())

    def _at_times(self, blocks: BlockMeans, times: np.ndarray) -> np.ndarray:
        """The blocks at any times, as one state: ``(times, state, columns)``."""
        solver, panel = self.solver, self.panel
        dynamic = solver.chain.bridge(times)(blocks.dynamic)
        by_position = {
            panel.trend: solver.trend.bridge(times)(blocks.trend),
            panel.static: across(solver.basis, blocks.static).repeat(len(times), axis=2),
            panel.dynamic: across(solver.basis, dynamic.astype(np.float32)),
        }
        ordered = [by_position[k] for k in range(len(self.model.blocks))]
        return np.concatenate(ordered, dtype=float).transpose(2, 0, 1)

    def _smooth(self, times: np.ndarray, extra: np.ndarray, precisely: bool) -> SmoothedColumns:
        solution = Solution.join([self.own, self.solve(extra, TIGHT if precisely else FAIR)])
        gram = self.solver.gram(solution, solution)
        gram[: len(self.gram), : len(self.gram)] = self.gram
        means = self._at_times(self._block_means(solution), times)
        return SmoothedColumns(gram, means, self.posterior)

    def coefficients(self) -> Normal:
        return self.posterior

    def coefficient_covariance(self) -> np.ndarray:
        errors = self._once("errors", self._simulate_errors)[1]
        return errors @ errors.T / errors.shape[1]

    def _mean_state(self, times: np.ndarray) -> np.ndarray:
        fitted = self._once("fitted", lambda: self._block_means(self.data.solution))
        state = append_coefficients(self._at_times(fitted, times), self.posterior.mean[:, None])
        return state[:, :, 0]

    def _probe_trend(self) -> TrendCovariance:
        def product(vectors: np.ndarray) -> np.ndarray:
            parts = [vectors[some] for some in self.panel.chunks(len(vectors))]
            work = partial(self.solver.times_trend_covariance, tolerance=FAIR)
            return np.vstack(self.in_parallel(work, parts))

        combs = max(self.simulations.variances // self.siblings.count, _LEAST_COMBS)
        return TrendCovariance.probed(product, self.solver.trend, self.solver.trend_variance, combs)

    def _trend_variances(self, query: BlockQuery, weights: np.ndarray) -> np.ndarray:
        """Of each row's multiple of the trend and its coefficients: given those, and from them."""
        solver, found = self.solver, self._once("trend", self._probe_trend)
        given = found.at(solver.trend, solver.trend_variance, query.times)[query.time_index]
        absorbed = solver.trend.bridge(query.times)(self.covariates.unknowns[-1]).T
        loadings = query.fixed @ self.posterior.root
        loadings -= weights[:, None] * (absorbed @ self.posterior_root)[query.time_index]
        return weights**2 * given + (loadings**2).sum(axis=1)

    def moments(self, query: BlockQuery, with_coefficients: bool = False) -> RowMoments:
        kriged, panel = [each.krige(self.prior) for each in query.projections], self.panel
        state = self._mean_state(query.times)[:, :, None]
        mean = query.offset + query.carry([weights for weights, _ in kriged], state)[:, 0]
        if not query.projections and not with_coefficients:
            return RowMoments(mean, ((query.fixed @ self.posterior.root) ** 2).sum(axis=1))
        variance = sum((remainder for _, remainder in kriged), np.zeros(len(mean)))
        if [each.index for each in query.projections] == [panel.trend] and not with_coefficients:
            weights = kriged[0][0][query.projections[0].positions, 0]
            return RowMoments(mean, variance + self._trend_variances(query, weights))
        sample, coefficient_errors = self._once("errors", self._simulate_errors)
        crossed = np.empty(query.fixed.shape) if with_coefficients else None
        rotated, positions = {}, {}  # By block: the weights in the eigenbasis, and each row's.
        for each, (weights, _) in zip(query.projections, kriged, strict=True):
            positions[each.index], rotated[each.index] = each.positions, weights.astype("f4")
            if each.block.size > 1:
                rotated[each.index] = rotated[each.index] @ self.solver.basis

        by_site = any(each.block.size > 1 for each in query.projections)
        cache = self.siblings.cache("errors", 1.2e8)

        def loadings() -> Iterator[tuple[slice, float, dict[int, np.ndarray]]]:
            for span, time, repeats in zip(query.spans, query.times, query.repeats, strict=True):
                if not repeats:
                    seen = {k: each[positions[k][span]].T for k, each in rotated.items()}
                yield span, time, seen

        def add_errors(job: tuple[slice, float, dict[int, np.ndarray]]) -> None:
            span, time, seen = job
            none = np.zeros((panel.sites, span.stop - span.start if by_site else 1), "f4")
            static = None if panel.static is None else seen.get(panel.static, none)
            at_time = cache(
                (self.siblings.index, time), partial(PredictionErrors, self.solver, sample, time)
            )
            exact, errors = at_time(seen.get(panel.dynamic, none), static)
            errors = errors + (query.fixed[span] @ coefficient_errors).T
            if panel.trend in seen:
                errors += at_time.trend[:, None] * seen[panel.trend]
                exact = exact + at_time.fresh * seen[panel.trend][0] ** 2
            variance[span] += exact + (errors**2).mean(axis=0)
            if crossed is not None:
                crossed[span] = (coefficient_errors @ errors).T / len(errors)

        largest = max(span.stop - span.start for span in query.spans)
        list(
            parallel.each(add_errors, loadings(), memory=40 * panel.sites * (largest + panel.sites))
        )
        return RowMoments(mean, np.maximum(variance, 0), crossed)

    def _kriged_readings(self, surfaces: PriorSurfaces, wanted: np.ndarray) -> np.ndarray:
        """The state that the draws' own readings give. Each draw is solved alone."""
        times, cache = np.unique(self.model.layout.times), self.siblings.cache("draws", 4e8)

        noise = np.asarray(self.prior.system.noise)
        hidden = noise > _HIDDEN_NOISE * np.quantile(noise, 0.01)
        tolerance = TIGHT if hidden.any() else FAIR  # A whole site's gap converges slowly.

        def solve(key: np.uint64) -> BlockMeans:
            alone = PriorSurfaces(self.prior, replace(surfaces.batch, keys=np.array([key])))
            readings = alone.readings(alone.state(times), times)
            if hidden.any():
                readings = without_values(readings, hidden, self.model.layout.times)
            return self._block_means(self.solver.solve(readings, tolerance))

        def state(key: np.uint64) -> np.ndarray:
            if len(wanted) == 1:  # The state is kept whole, so other times would only take room.
                return self._at_times(solve(key), wanted)
            return self._at_times(
                cache((self.siblings.index, int(key)), lambda: solve(key)), wanted
            )

        return np.concatenate(self.in_parallel(state, list(surfaces.batch.keys)), axis=2)

    def _draw_state(self, surfaces: PriorSurfaces, times: np.ndarray) -> np.ndarray:
        coefficients = surfaces.batch.draw_coefficients(self.posterior)
        by_column = self._once("columns", lambda: self._block_means(self.own))
        state = surfaces.state(times) - self._kriged_readings(surfaces, times)
        state += self._at_times(by_column, times) @ self.regression.residual(coefficients)
        return append_coefficients(state, coefficients)

    def held_out_means(self, groups: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Rough solves give the coefficients, and one tight solve gives the rest."""
        problem = self.model.problem
        for rows in groups:
            observations = self.origin.without(rows).observations
            regression, noise = observations.regression, observations.noise(self.parameters)
            solver = PanelSystem(self.panel, self.prior.system._replace(noise=noise))
            solved = solver.solve(regression.columns, FAIR)
            gram = solver.gram(solved, solved)
            reduced = Reduced(0, (gram + gram.T) / 2)
            coefficients = regression.integrate(reduced, self.parameters.coefficients)[1].mean
            mix = regression.residual(coefficients[:, None])
            rest = solver.solve(regression.columns @ mix, TIGHT, solved.mix(mix).unknowns)
            # The complete panel's readings, less the posterior mean of their noise.
            signal = rest.residuals - solver.base * rest.alpha + rest.unknowns[-1]
            terms = self.panel.at_rows(signal)[:, 0]
            fixed = problem.rows.offset[rows] + problem.rows.fixed[rows] @ coefficients
            yield fixed + terms[problem.cells.of_rows[rows]]
