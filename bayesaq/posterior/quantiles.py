"""Quantile regression, whose asymmetric Laplace is only a working likelihood.

Its marginal likelihood would take a field for noise, and its own scale would give intervals of the
wrong width. So both come from the same model with normal noise.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from bayesaq.posterior.density import starts
from bayesaq.posterior.fit import Fit
from bayesaq.posterior.samples import Samples

if TYPE_CHECKING:
    from bayesaq.posterior.model import Model


def sandwich_scale(residuals: np.ndarray, level: float) -> float:
    """The asymmetric Laplace scale at which posterior variances equal sandwich ones.

    That is ``p (1 - p)`` over the residuals' density at their quantile p. The density is a
    difference quotient, with Hall and Sheather's bandwidth.
    """
    z = stats.norm.ppf(level)
    width = (5.76 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / len(residuals)) ** (1 / 3)
    low, high = max(level - width, 0), min(level + width, 1)
    slope = np.ptp(np.quantile(residuals, [low, high])) / (high - low)
    return float(level * (1 - level) * max(slope, 0.05 * residuals.std()))


def fit_quantile(model: "Model", normal: Fit) -> Fit:
    """The normal fit's hyperparameters, with the quantile's coefficients given them."""
    residuals = model.values - normal.pointwise.left_out().means.mean(axis=0)
    scale = sandwich_scale(residuals * np.sqrt(model.rows.weights), model.family.level)  # type: ignore[attr-defined]
    model = model.with_noise(scale, normal.mesh)

    names, shape = list(starts(model.program)), normal.sample_stats["lp"].shape
    kept = normal.hyperparameters.columns.get_indexer(names)
    positions, values = (
        np.asarray(each)[:, kept].reshape(*shape, len(names))
        for each in (normal.positions, normal.hyperparameters)
    )
    white = np.random.default_rng(normal.seed).standard_normal((*shape, model.rows.fixed.shape[1]))
    statistics, problems = {"lp": np.full(shape, np.nan)}, tuple(normal.sampler_problems)
    samples = Samples(normal.method, positions, values, white, statistics, problems)
    draft = Fit.of(model, samples, names, normal.seed)

    predictive, members = draft.predictive, draft.sample_stats["support"].data
    for member, run in enumerate(predictive.support):
        mean, root = predictive.design_at(run).sweep.coefficients
        white[members == member] = mean + white[members == member] @ root.T
    fit = Fit.of(model, samples, names, normal.seed)
    fit.predictive = predictive
    return fit
