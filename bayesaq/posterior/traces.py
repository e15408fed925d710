"""Fits from the draws of another sampler."""

from typing import TYPE_CHECKING

import numpy as np

from bayesaq.posterior.density import Density, positions_of, starts
from bayesaq.posterior.fit import Fit
from bayesaq.posterior.samples import Samples
from bayesaq.programs.program import split_sites
from bayesaq.resources import blas_threads

if TYPE_CHECKING:
    from bayesaq.posterior.model import Model

#: Predictions from an explicit latent variable mix over so many of its draws.
_LATENT_DRAWS = 256


def fit_of_trace(
    model: "Model", draws: dict[str, np.ndarray], diverging: np.ndarray | None, seed: int
) -> Fit:
    """From draws of the program's sites, and of any explicit predictor, ``(chain, draw, ...)``."""
    shape, names = next(iter(draws.values())).shape[:2], list(starts(model.program))
    flat, rng = split_sites(draws, batch=2), np.random.default_rng(seed)
    values = np.reshape([flat[name] for name in names], (len(names), np.prod(shape))).T
    positions = np.asarray(positions_of(model.program, values)) if names else values
    statistics = {} if diverging is None else {"diverging": diverging}
    share = np.mean(statistics.get("diverging", 0))
    problems = (f"{share:.0%} of the NUTS steps diverged",) if share > 0.01 else ()

    if model.latent:
        log_densities, coefficients = np.full(len(values), np.nan), np.empty((len(values), 0))
    else:
        density = Density(model.program, model.design)
        with blas_threads(model.design.layout.size):
            noise = rng.standard_normal((len(values), density.coefficients))
            log_densities, _, coefficients = density.points(positions, noise)
    arrays = (each.reshape(*shape, each.shape[1]) for each in (positions, values, coefficients))
    statistics["lp"] = log_densities.reshape(shape)
    fit = Fit.of(model, Samples("nuts", *arrays, statistics, problems), names, seed)  # type: ignore[call-arg,arg-type]
    if model.latent:
        fit.support = np.linspace(0, len(values) - 1, _LATENT_DRAWS).astype(int)
        fit.latents = draws[model.latent].reshape(len(values), -1)[fit.support]
    fit.warn_unless_converged()
    return fit
