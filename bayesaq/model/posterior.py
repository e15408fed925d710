"""The posterior of a model: draws of its parameters, and the predictive layer that they give."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesaq.data.columns import combinations
from bayesaq.engines.base import Engine
from bayesaq.engines.blocks.engine import BlocksEngine
from bayesaq.engines.plan import Plan
from bayesaq.errors import InputError
from bayesaq.inference.density import Density, positions_of
from bayesaq.inference.samples import Samples
from bayesaq.inference.summary import by_chain
from bayesaq.inference.thinning import LEAST_MEMBERS, Thinning, thin
from bayesaq.mesh import sizing
from bayesaq.model.planning import FitRequest, make_plan
from bayesaq.model.preparing import engine_of, prepare
from bayesaq.model.specification import Specification
from bayesaq.prediction.predictive import Predictive
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime.resources import BoundedCache


@dataclass(frozen=True, eq=False)
class ModelPosterior:
    """What a fit holds. The engine and the predictive layer are made on first use.

    Attributes
    ----------
    draws, statistics
        Of the parameters and of the sampler, by chain and draw. The statistic "support" is the
        hyper-point nearest to each draw.
    hyper_points
        The positions, among all draws, of those that predictions mix over.
    problems
        What went wrong in the sampler, beyond what the draws themselves show.
    latents
        For each hyper-point, the predictor at the rows, if another sampler drew that.
    state
        Where the engine's own iterations came to, from which predictions resume them.
    """

    specification: Specification
    plan: Plan
    draws: xr.Dataset
    statistics: xr.Dataset
    hyper_points: np.ndarray
    method: str
    seed: int
    problems: tuple[str, ...]
    latents: np.ndarray | None = None
    state: np.ndarray | None = None
    #: What follows from the hyperparameters. It is empty in another process.
    cache: BoundedCache = field(default_factory=lambda: BoundedCache(np.inf))

    @classmethod
    def of(cls, model: Specification, plan: Plan, samples: Samples, seed: int) -> Self:
        """Label a sampler's draws, and choose the hyper-points among them."""
        chains, draws, dimension = samples.positions.shape
        names = model.training.coefficients.names
        values = dict(zip(names, np.moveaxis(samples.coefficients, 2, 0), strict=False))
        sampled = dict(zip(model.names, np.moveaxis(samples.values, 2, 0), strict=True))
        values |= model.program.derived(sampled, (chains, draws))
        chosen, nearest = thin(samples.positions.reshape(chains * draws, dimension))
        statistics = by_chain(samples.statistics | {"support": nearest.reshape(chains, draws)})
        return cls(
            model,
            plan,
            by_chain(values),
            statistics,
            chosen,
            samples.method,
            seed,
            samples.problems,
        )

    def with_coefficients(self, coefficients: np.ndarray) -> Self:
        """With draws of the coefficients, ``(chains, draws, coefficients)``."""
        names = self.specification.training.coefficients.names
        values = dict(zip(names, np.moveaxis(coefficients, 2, 0), strict=True))
        others = {str(name): each.data for name, each in self.draws.items()}
        return replace(self, draws=by_chain(values | others))

    @property
    def engine(self) -> Engine:
        return prepare(self.specification, self.plan).engine.resumed(self.state)

    def density(self, engine: Engine | None = None) -> Density:
        """The posterior density of the hyperparameters, under its own engine or another."""
        return Density(self.specification.program, (engine or self.engine).likelihood())

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """The draws of the sampled hyperparameters, chain after chain."""
        columns = {name: self.draws[name].data.ravel() for name in self.specification.names}
        return pd.DataFrame(columns, range(self.statistics["lp"].size))

    @property
    def positions(self) -> np.ndarray:
        """The same draws, unconstrained as the sampler sees them."""

        def find() -> np.ndarray:
            values, program = self.hyperparameters.to_numpy(), self.specification.program
            return np.asarray(positions_of(program, values)) if values.size else values

        return self.cache("positions", find)

    @property
    def under_blocks(self) -> "ModelPosterior":
        """The same draws with the block engine, which can do what a special engine cannot."""

        def make() -> ModelPosterior:
            plan = make_plan(self.specification, FitRequest(BlocksEngine.name))
            return replace(self, plan=plan, cache=BoundedCache(np.inf))

        return self if self.plan.engine == BlocksEngine.name else self.cache("blocks", make)

    def predictive_at(
        self, values: np.ndarray, engine: Engine | None = None, thinned: bool = True
    ) -> Predictive:
        """Predictions that mix over ``(points, hyperparameters)``, or as the plan thins them."""
        model, engine = self.specification, engine or self.engine
        if thinned and self.plan.thinning.rule != "all":
            values = self.plan.thinning(values, model.are_sds)
        noise = model.noise_split(engine.observations.replicates, self.plan.thresholds)
        return Predictive.at(engine, model.program, values, noise, self.latents)

    @property
    def predictive(self) -> Predictive:
        """The mixture over the hyper-points, for validation and for ArviZ."""
        return self.cache(
            "predictive",
            lambda: self.predictive_at(self.hyperparameters.to_numpy()[self.hyper_points]),
        )

    @property
    def members(self) -> np.ndarray:
        """For each draw, the member of `predictive` that stands for it."""
        size, nearest = len(self.predictive.members), self.statistics["support"].data.ravel()
        if size == len(self.hyper_points):
            return nearest
        return thin(self.hyperparameters.to_numpy()[self.hyper_points], size)[1][nearest]

    @property
    def prediction_values(self) -> np.ndarray:
        """The hyperparameters of each member of `thinned_predictive`."""
        values, size, are_sds = (
            self.hyperparameters.to_numpy(),
            self.plan.prediction_points,
            self.specification.are_sds,
        )
        usual = self.plan.thinning(values[self.hyper_points], are_sds)
        if len(combinations(usual.T, len(usual))[1]) <= size or self.latents is not None:
            return usual
        if size == 1:
            return Thinning("mean", LEAST_MEMBERS)(values, are_sds)
        chosen = thin(self.positions, size)[0].repeat(LEAST_MEMBERS // size)
        return self.plan.thinning(values[chosen], are_sds)

    @property
    def thinned_predictive(self) -> Predictive:
        """The mixture for predictions, draws and maps, which the plan may make smaller."""
        if len(self.predictive.points) <= self.plan.prediction_points or self.latents is not None:
            return self.predictive
        return self.cache(
            "thinned", lambda: self.predictive_at(self.prediction_values, thinned=False)
        )

    @property
    def drawing_predictive(self) -> Predictive:
        """`thinned_predictive`, under the engine that makes joint draws."""
        if not self.plan.draws_in_blocks:
            return self.thinned_predictive
        general, values = self.under_blocks, self.prediction_values
        return self.cache("drawing", lambda: general.predictive_at(values, thinned=False))

    def moved(self, places: np.ndarray, parameters: Parameters) -> Predictive:
        """Predictions at one value of the hyperparameters, had the rows been at other places."""
        model = self.specification
        if not model.problem.is_gaussian or model.barriers is not None:
            raise InputError(
                "Networks at other places can be refitted only for normal readings, without "
                'barriers. Use null="draws".'
            )
        problem = replace(model.problem, rows=model.problem.rows.moved(places))
        model = replace(model.without_mesh, problem=problem, whole=None)
        engine = engine_of(model, make_plan(model, FitRequest("independence")))
        noise = model.noise_split(engine.observations.replicates, self.plan.thresholds)
        return Predictive(engine, [parameters], np.zeros(1, int), noise)

    @property
    def mesh_accuracy(self) -> list[sizing.Accuracy]:
        """How well the mesh reproduces the Matérn field, at the median of each range."""

        def measure() -> list[sizing.Accuracy]:
            model, encoder = self.specification, self.specification.training.encoder
            if model.mesh is None:
                return []
            polygons = None if model.region is None else encoder.plane.shapes(model.region)
            ranges = np.median(model.mesh_ranges(self.predictive.by_member), axis=0).tolist()
            return [sizing.measure(model.mesh, each, encoder.sites, polygons) for each in ranges]

        return self.cache("mesh accuracy", measure)

    @property
    def mesh_problems(self) -> list[str]:
        """How the mesh is too coarse or too narrow. Empty if it is neither."""
        return [complaint for each in self.mesh_accuracy if (complaint := each.complaint())]
