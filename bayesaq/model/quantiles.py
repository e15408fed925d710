"""Bayesian quantile regression, whose asymmetric Laplace is only a working likelihood.

Its marginal likelihood would take a field for noise, so the hyperparameters come from the same
model with normal noise. Its own scale would give intervals of the wrong width (Yang, Wang and He
2016, *International Statistical Review* 84, 327-344). With the scale ``p (1 - p) / density``, where
the density is that of the residuals at their quantile p, posterior variances equal those of the
sandwich estimator.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from bayesaq.engines.plan import Plan
from bayesaq.inference.samples import Samples
from bayesaq.model.pointwise import Pointwise
from bayesaq.model.posterior import ModelPosterior
from bayesaq.model.specification import Specification
from bayesaq.programs.running import replay


def hall_sheather(level: float, count: float) -> float:
    """The half-width, in probability, over which to estimate the density at a quantile.

    It is that of Hall and Sheather (1988, *JRSS B* 50, 381-391), for 95% intervals.
    """
    z = stats.norm.ppf(level)
    return (5.76 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / count) ** (1 / 3)


def sandwich_scale(residuals: np.ndarray, level: float) -> float:
    """The calibrated scale, in which the density is a difference quotient of quantiles."""
    width = hall_sheather(level, len(residuals))
    low, high = max(level - width, 0), min(level + width, 1)
    sparsity = np.ptp(np.quantile(residuals, [low, high])) / (high - low)
    return float(level * (1 - level) * max(sparsity, 0.05 * residuals.std()))


def calibrate_quantile(model: Specification, plan: Plan, normal: ModelPosterior) -> ModelPosterior:
    """The normal fit's hyperparameters, with the quantile's coefficients given them."""
    problem = model.problem
    assert problem.family.quantile is not None
    residuals = problem.values - Pointwise.of(normal).left_out().means.mean(axis=0)
    scale = sandwich_scale(residuals * np.sqrt(problem.rows.weights), problem.family.quantile)
    model = model.with_quantile_scale(scale).with_mesh(normal.specification.mesh)

    shape, kept = (
        normal.statistics["lp"].shape,
        normal.hyperparameters.columns.get_indexer(model.names),
    )
    positions = normal.positions[:, kept].reshape(*shape, len(kept))
    values = normal.hyperparameters.to_numpy()[:, kept].reshape(*shape, len(kept))
    statistics, none = {"lp": np.full(shape, np.nan)}, np.empty((*shape, 0))
    samples = Samples(normal.method, positions, values, none, statistics, normal.problems)
    posterior = ModelPosterior.of(model, plan, samples, normal.seed)
    middle = replay(model.program, dict(posterior.hyperparameters.median()))
    posterior = replace(posterior, state=posterior.engine.state_at(middle))

    draws = np.random.default_rng(normal.seed).standard_normal((*shape, problem.coefficients))
    predictive = posterior.predictive
    owners = predictive.members[posterior.members].reshape(shape)
    for index in np.unique(owners):
        mean, root = predictive.conditional(index).coefficients()
        draws[owners == index] = mean + draws[owners == index] @ root.T
    return posterior.with_coefficients(draws)
