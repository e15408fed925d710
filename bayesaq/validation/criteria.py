"""Information criteria and the marginal likelihood of a fit, on the scale of its model.

PSIS-LOO and WAIC are as in Vehtari, Gelman and Gabry (2017, *Statistics and Computing* 27,
1413-1432), and DIC as in Spiegelhalter, Best, Carlin and van der Linde (2002, *JRSS B* 64,
583-639).
"""

import numpy as np
from scipy import special, stats

from bayesaq.inference.density import Density
from bayesaq.inference.proposal import Proposal
from bayesaq.inference.run import stage
from bayesaq.model.fit import Fit
from bayesaq.model.idata import check_size
from bayesaq.model.pointwise import Pointwise
from bayesaq.model.posterior import ModelPosterior
from bayesaq.programs.running import replay, replay_each
from bayesaq.validation.psis import psis_loo

_EVALUATIONS = 400
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


def loo(fit: Fit) -> tuple[np.ndarray, float]:
    """Each row's PSIS leave-one-out log density, and the largest Pareto k.

    The Gaussian terms are integrated out of each row's likelihood, so only the hyperparameters are
    reweighted, and k is seldom large.
    """
    if fit.method in ("mode", "exact"):
        return Pointwise.of(fit.inference).left_out_densities[0], np.nan
    check_size(fit.inference, 6)
    densities, shapes = psis_loo(Pointwise.of(fit.inference).log_likelihood())
    # Where a few members stand for all the draws, the weights have no tail to fit.
    return densities, float(shapes.max()) if fit.plan.thinning.rule == "all" else np.nan


def waic_and_dic(fit: Fit) -> dict[str, float]:
    """Both as deviances, conditional on the Gaussian terms as in R-INLA."""
    pointwise, weights = Pointwise.of(fit.inference), _WEIGHTS / _WEIGHTS.sum()
    (means, sds, _), noise = pointwise.signal, pointwise.noise
    point = 1e-10 * sds**2
    # The quadrature is exact for normal readings, whose log density is quadratic.
    each = np.array([pointwise.densities(means + node * sds, point, noise) for node in _NODES])
    expected = np.tensordot(weights, each, 1)
    spread = np.tensordot(weights, (each - expected.mean(axis=0)) ** 2, 1).mean(axis=0)
    fitted = pointwise.densities(means, sds**2, noise)
    shape = {name: each.mean(axis=0) for name, each in (noise.shape or {}).items()}
    usual = noise._replace(sd=noise.sd.mean(axis=0), shape=shape)
    at_mean = pointwise.densities(means.mean(axis=0), point[0], usual)
    return {
        "waic": -2 * (special.logsumexp(fitted, axis=0) - np.log(len(fitted)) - spread).sum(),
        "dic": -2 * (2 * expected.mean(axis=0) - at_mean).sum(),
        "effective_parameters": 2 * (at_mean - expected.mean(axis=0)).sum(),
    }


def _evidence_of_approximation(posterior: ModelPosterior) -> float:
    """For draws from a density that is the posterior's only up to an unknown constant.

    Its integral is the harmonic mean of Gelfand and Dey (1994, *JRSS B* 56, 501-514), under the
    central half of a normal distribution. One value of the likelihood then gives the constant.
    """
    positions, log_densities = posterior.positions, posterior.statistics["lp"].data.ravel()
    normal = stats.multivariate_normal(positions.mean(axis=0), np.cov(positions.T))
    weights = normal.logpdf(positions)
    inside = normal.logpdf(normal.mean) - weights < stats.chi2.median(normal.dim) / 2
    log_integral = -special.logsumexp((weights - log_densities)[inside], b=2 / len(positions))

    program, central = posterior.specification.program, [weights.argmax()]
    prior = Density.of_priors(program).points(positions[central])
    likelihood = posterior.under_blocks.engine.log_likelihood(replay_each(program, prior.values)[0])
    return float(log_integral + likelihood + (prior.log_density - log_densities[central])[0])


def log_marginal_likelihood(fit: Fit, seed: int) -> float:
    """By importance sampling from a proposal fitted to the draws. A point estimate has none.

    Nor has a working likelihood.
    """
    model, rng = fit.specification, np.random.default_rng(seed)
    log_densities = fit.sample_stats["lp"].data.ravel()
    if fit.method == "exact" and fit.plan.climbs and not model.uses_gaussian_hyperparameters:
        return fit.inference.under_blocks.engine.log_likelihood(replay(model.program, {}))
    if fit.method in ("mode", "exact") or model.uses_gaussian_hyperparameters:
        return float(log_densities[0]) if fit.method == "exact" else np.nan
    if fit.plan.climbs:
        return _evidence_of_approximation(fit.inference)
    positions = fit.inference.positions
    stride = len(positions) // 4000 + 1
    proposal = Proposal.fit(
        positions[::stride], log_densities[::stride], log_densities[::stride], rng
    )
    density, points = fit.inference.density(), proposal.sample(_EVALUATIONS, rng)
    with stage(density, "Marginal likelihood", len(points)):
        return float(
            special.logsumexp(density(points) - proposal.log_density(points)) - np.log(len(points))
        )
