"""Exact posteriors, by importance sampling in SciPy, and how near a fit must come to one."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpyro import distributions
from scipy import optimize, special, stats

import bayesaq as aq

#: A correct result strays by so many standard errors once in 16,000 times.
ERRORS = 4


def _exponential(mean):
    return aq.PCSd(mean, np.exp(-1)), stats.expon(scale=mean)


#: Priors, as bayesaq takes them and as SciPy states them.
PRIORS = {
    "Intercept": (distributions.Normal(0.0, 2.0), stats.norm(0, 2)),
    "u": (distributions.Normal(0.0, 1.0), stats.norm(0, 1)),
    "rw1_sd": _exponential(0.2),
    "iid_sd": _exponential(0.5),
    "matern_sd": _exponential(0.5),
    "matern_range": (aq.PCRange(40, np.exp(-1)), stats.invweibull(1, scale=40)),
    "matern_rho": (distributions.Beta(3.0, 1.5), stats.beta(3, 1.5)),
    "noise_sd": _exponential(0.3),
    "noise_df": (distributions.Gamma(2.0, 0.1), stats.gamma(2, scale=10)),
}


def priors(*names):
    return {name: PRIORS[name][0] for name in names}


class Exact(NamedTuple):
    """A weighted sample of the parameters, each as its normal score under its prior."""

    scores: pd.DataFrame
    weights: np.ndarray
    others: np.ndarray  #: what the likelihood returned beside itself, by draw

    def average(self, values):
        return np.tensordot(self.weights, values, 1)

    def moments(self, means, variances=0.0):
        """The mean and sd of a mixture over the draws."""
        mean = self.average(means)
        return mean, np.sqrt(self.average((means - mean) ** 2 + variances))


def exact(likelihood, truth):
    """``likelihood`` takes the parameters by name, and returns its log and an array of others.

    The proposal is a Student-t, fitted at the mode and then to a pilot sample. Sobol's points make
    the error of the moments about 1%.
    """
    laws = {name: PRIORS[name][1] for name in truth}

    def evaluate(scores):
        shares = special.ndtr(np.clip(scores, -7, 7))
        values = {name: law.ppf(x) for (name, law), x in zip(laws.items(), shares.T, strict=True)}
        logs, others = zip(*map(likelihood, pd.DataFrame(values).to_dict("records")), strict=True)
        return np.array(logs) - (scores**2).sum(axis=1) / 2, np.array(others)

    start = [special.ndtri(law.cdf(truth[name])) for name, law in laws.items()]
    mode = optimize.minimize(lambda x: -evaluate(x[None])[0][0], start, tol=0.01)
    centre, covariance = mode.x, 2 * mode.hess_inv
    for count in (256, 1024):
        white = stats.t(5).ppf(stats.qmc.Sobol(len(laws), rng=0).random(count))
        scores = centre + white @ np.linalg.cholesky(covariance).T
        logs, others = evaluate(scores)
        weights = special.softmax(logs - stats.t(5).logpdf(white).sum(axis=1))
        centre, covariance = weights @ scores, np.cov(scores.T, aweights=weights)
    assert 1 / (weights**2).sum() > count / 3
    return Exact(pd.DataFrame(scores, columns=[*laws]), weights, others)


class Limits(NamedTuple):
    """How far a method may be from the exact posterior."""

    of_means: float  #: in sds
    of_sds: float  #: as a share

    def sampled(self, size, kurtosis=3):
        """For moments that come from an effective sample of this size."""
        errors = 1 / np.sqrt(size), np.sqrt((kurtosis - 1) / (4 * size))
        return Limits(*(own + ERRORS * each for own, each in zip(self, errors, strict=True)))

    def check(self, what, found, expected):
        """Each is a pair, of means and of sds."""
        (mean, sd), (exact_mean, exact_sd) = np.array(found), expected
        shifts, ratios = (mean - exact_mean) / exact_sd, sd / exact_sd
        assert np.all(abs(shifts) < self.of_means), f"{what}: means off by {shifts.round(2)} sds"
        assert np.all(abs(ratios - 1) < self.of_sds), f"{what}: sds {ratios.round(2)} of the exact"


#: An exact method has only the oracle's error, and that of mixing over a few of its draws.
EXACT, APPROXIMATE = Limits(0.04, 0.02), Limits(0.15, 0.06)


def check_parameters(fit, posterior, limits):
    """The draws of a fit have the moments of the exact sample."""
    scores, names = posterior.scores.to_numpy(), list(posterior.scores)
    mean, sd = posterior.moments(scores)
    kurtosis = posterior.average(((scores - mean) / sd) ** 4)
    draws = [special.ndtri(PRIORS[name][1].cdf(fit.posterior[name])).ravel() for name in names]
    limits = limits.sampled(fit.summary()["ess"][names].to_numpy(), kurtosis)
    limits.check(", ".join(names), (np.mean(draws, axis=1), np.std(draws, axis=1)), (mean, sd))
