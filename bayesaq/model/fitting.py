"""From a model to its posterior: prepare the engine, sample, and size the mesh again if need be."""

from dataclasses import replace

import jax
import numpy as np

from bayesaq.adaptation.sampled_score import SampledScore
from bayesaq.algebra.arrays import Array
from bayesaq.errors import InputError
from bayesaq.inference.density import Density
from bayesaq.inference.objectives import Score
from bayesaq.inference.run import infer, matched_draws, of_coefficients
from bayesaq.inference.scoring import ScoreSimulations, infer_from_score
from bayesaq.model.adaptive.adapting import adapt
from bayesaq.model.planning import FitRequest, make_plan
from bayesaq.model.posterior import ModelPosterior
from bayesaq.model.preparing import PreparedModel, default_mesh, prepare
from bayesaq.model.quantiles import calibrate_quantile
from bayesaq.model.specification import Specification
from bayesaq.programs.running import replay, starts
from bayesaq.runtime import progress
from bayesaq.runtime.resources import after_the_first, workers_for


def _draw_coefficients(posterior: ModelPosterior, rng: np.random.Generator) -> np.ndarray:
    """For a sampler that gave none: each draw takes those of a hyper-point, picked at random."""
    model, predictive = posterior.specification, posterior.predictive
    chains, draws = posterior.statistics["lp"].shape
    members = predictive.members if len(predictive.points) > 1 else [0]
    workers = workers_for(1e9 * posterior.plan.gigabytes)
    normals = after_the_first(
        lambda k: predictive.conditional(k).coefficients(), [*members], workers
    )
    each = [matched_draws(normal, chains, draws, rng) for normal in normals]
    drawn = np.choose(rng.integers(len(each), size=(chains, draws, 1)), each)
    stated = ~np.asarray(predictive.points[0].coefficients.root).any(axis=1)
    if not model.names or not stated.any():
        return drawn

    def prior_mean(values: Array) -> Array:
        return replay(model.program, dict(zip(model.names, values, strict=True))).coefficients.mean

    # Those that the program sets itself follow each draw, and not the few hyper-points.
    means = jax.vmap(prior_mean)(posterior.hyperparameters.to_numpy())
    return np.where(stated, means.reshape(drawn.shape), drawn)


def _from_score(
    prepared: PreparedModel,
    seed: int,
    warm_start: np.ndarray | None,
    coefficients: bool,
) -> ModelPosterior:
    model, plan, engine, _ = prepared
    score: Score
    if plan.sampled_rows:
        start = replay(model.program, starts(model.program))
        score, counts = (
            SampledScore(model.problem, start, plan.sampled_rows, plan.thresholds.least_rank),
            ScoreSimulations(0, 0, 0, 0),
        )
    else:
        assert plan.simulations
        score, counts = engine.score(seed), plan.simulations.score
    rng = np.random.default_rng(seed)
    try:
        samples, state = infer_from_score(
            model.program, score, counts, plan.sampler, warm_start, rng
        )
        del score  # It holds its simulations, which are large.
        if samples.method != "mode" and plan.simulations:
            samples = samples._replace(method=plan.engine)
        posterior = replace(ModelPosterior.of(model, plan, samples, seed), state=state)
        if not coefficients:
            return posterior
        return posterior.with_coefficients(_draw_coefficients(posterior, rng))
    except np.linalg.LinAlgError as error:
        raise InputError(
            f"The {plan.engine} engine cannot solve this model, as happens when readings have no "
            "noise or never change at a site. Check them, fix noise_sd in priors, or use "
            'method="independence".'
        ) from error


def _sample(
    prepared: PreparedModel,
    seed: int,
    warm_start: np.ndarray | None,
    coefficients: bool,
) -> ModelPosterior:
    (model, plan, engine, start), rng = prepared, np.random.default_rng(seed)
    if not model.names and (plan.climbs or not plan.propagates):
        state = engine.state_at(parameters := replay(model.program, {}))
        normal = engine.resumed(state).condition(parameters).coefficients()
        samples = of_coefficients(normal, plan.sampler, rng)
        return replace(ModelPosterior.of(model, plan, samples, seed), state=state)
    if plan.climbs:
        return _from_score(prepared, seed, warm_start, coefficients)
    samples = infer(Density(model.program, engine.likelihood()), plan.sampler, start, rng)
    return ModelPosterior.of(model, plan, samples, seed)


def sample(
    model: Specification,
    request: FitRequest,
    seed: int,
    warm_start: np.ndarray | None = None,
    coefficients: bool = True,
) -> ModelPosterior:
    """Fit a model.

    ``warm_start`` is a position near the mode. An engine that climbs by its score then finds the
    mode only roughly. Without ``coefficients``, such an engine spares the solves that draw them.
    """
    if model.latent:
        raise InputError("An explicit latent model is sampled by PyMC, and not by fit().")
    model = adapt(model, request)
    plan = make_plan(model, request)
    if model.uses_gaussian_hyperparameters:
        return calibrate_quantile(model, plan, sample(model.with_normal_noise, request, seed))
    prepared = prepare(model, plan)
    posterior, first = (
        _sample(prepared, seed, warm_start, coefficients),
        prepared.specification.mesh,
    )
    if not (model.sizes_mesh and first and posterior.mesh_problems):
        return posterior
    # The posterior's ranges are not those for which the mesh was sized.
    ranges = np.quantile(model.mesh_ranges(posterior.predictive.by_member), [0.25, 0.9], axis=0)
    mesh = default_mesh(model, plan, ranges)
    if mesh and np.array_equal(mesh.vertices, first.vertices):
        return posterior
    if mesh:
        progress.note(
            f"The range calls for a mesh of {len(mesh.vertices):,} vertices, in place of "
            f"{len(first.vertices):,}. The fit is repeated on it."
        )
    again = prepare(model.with_mesh(mesh), plan)
    if again.start is None:
        again = again._replace(start=np.median(posterior.positions, axis=0))
    return _sample(again, seed, warm_start, coefficients)
