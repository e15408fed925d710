"""Posteriors from the draws of another sampler."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesaq.inference.density import Density, positions_of
from bayesaq.inference.samples import Samples
from bayesaq.model.planning import FitRequest, make_plan
from bayesaq.model.posterior import ModelPosterior
from bayesaq.model.preparing import PreparedModel, prepare
from bayesaq.model.quantiles import calibrate_quantile
from bayesaq.model.specification import Specification
from bayesaq.programs.running import split_sites
from bayesaq.runtime.resources import one_blas_thread

#: Predictions from an explicit latent variable mix over so many of its draws.
_LATENT_DRAWS = 256
_BY_NUTS = FitRequest("nuts")


def for_other_samplers(model: Specification) -> PreparedModel:
    """The model whose likelihood another sampler is to use: for a quantile, the normal one."""
    if model.uses_gaussian_hyperparameters:
        model = model.with_normal_noise
    return prepare(model, make_plan(model, _BY_NUTS))


def posterior_of_trace(
    model: Specification, draws: Mapping[str, np.ndarray], diverging: np.ndarray | None, seed: int
) -> ModelPosterior:
    """From draws of the program's sites, and of any explicit predictor, ``(chain, draw, ...)``."""
    sampled, plan, engine, _ = for_other_samplers(model)
    shape, names = next(iter(draws.values())).shape[:2], sampled.names
    flat, count = split_sites(draws, batch=2), int(np.prod(shape))
    values = np.reshape([flat[name] for name in names], (len(names), count)).T
    positions = np.asarray(positions_of(sampled.program, values)) if names else values
    statistics = {} if diverging is None else {"diverging": diverging}
    share = np.mean(statistics.get("diverging", 0))
    problems = (f"{share:.0%} of the NUTS steps diverged",) if share > 0.01 else ()

    log_densities, coefficients = np.full(count, np.nan), np.empty((count, 0))
    if not model.latent:
        density = Density(sampled.program, engine.likelihood())
        noise = np.random.default_rng(seed).standard_normal((count, density.coefficients))
        with one_blas_thread():
            log_densities, _, coefficients = density.points(positions, noise)
    positions, values, coefficients = (
        each.reshape(*shape, each.shape[1]) for each in (positions, values, coefficients)
    )
    statistics["lp"] = log_densities.reshape(shape)
    samples = Samples("nuts", positions, values, coefficients, statistics, problems)
    posterior = ModelPosterior.of(sampled, plan, samples, seed)
    if model.uses_gaussian_hyperparameters:
        return calibrate_quantile(model, make_plan(model, _BY_NUTS), posterior)
    if not model.latent:
        return posterior
    chosen = np.linspace(0, count - 1, _LATENT_DRAWS).astype(int)
    latents = draws[model.latent].reshape(count, -1)[chosen]
    return replace(posterior, hyper_points=chosen, latents=latents)
