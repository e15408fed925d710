"""Each likelihood's whole posterior, against the exact one.

The model has an effect for each site, which the oracle integrates out on a grid.
"""

from functools import cache

import numpy as np
import oracle
import pandas as pd
import posteriors
import pytest
from numpy.testing import assert_allclose
from posteriors import APPROXIMATE, Limits
from scipy import special, stats
from test_likelihoods import CASES, DF, SD, log_likelihood

import bayesaq as aq

pytestmark = pytest.mark.calibration
SITES, READINGS, SHOWN = 30, 8, 6
GRID = np.linspace(-4.5, 4.5, 37)[:, None]


def sites(count, readings, rng):
    """Each site has the same number of rows, half with a ``u`` of zero and half of one."""
    site, xy = np.arange(count).repeat(readings), oracle.ORIGIN + rng.uniform(0, 100, (count, 2))
    table = pd.DataFrame({"site": site, "x": xy[site, 0], "y": xy[site, 1]})
    table["u"], table["effect"] = np.arange(len(site)) % 2, rng.normal(0, 0.5, count)[site]
    return oracle.points(table.assign(f=0.8 + 0.3 * table["u"] + table["effect"], limit=0.6))


@cache
def simulated(case):
    """The model, three thresholds, and the exact posterior.

    Its others are, for the first sites, the mean and variance of the effect, and the probabilities
    that a new reading is above each threshold.
    """
    rng = np.random.default_rng(2)
    data = sites(SITES, READINGS, rng)
    data["z"] = CASES[case](data["f"]).rvs(random_state=rng)
    thresholds = np.unique(data["z"].quantile([0.1, 0.5, 0.9], interpolation="lower"))
    noise = {} if case in ("poisson", "bernoulli") else {"noise_sd": SD}
    noise |= {"noise_df": DF} if case == "student_t" else {}
    truth, u = {"Intercept": 0.8, "u": 0.3, "iid_sd": 0.5} | noise, data["u"].to_numpy()

    def likelihood(p):
        effects, shape = p["iid_sd"] * GRID, [p[name] for name in noise]
        logs = log_likelihood(case, p["Intercept"] + p["u"] * u + effects, data, *shape)
        logs = logs.reshape(-1, SITES, READINGS).sum(axis=2) - GRID**2 / 2
        above = CASES[case](p["Intercept"] + effects, *shape).sf(thresholds)
        weights = special.softmax(logs[:, :SHOWN], axis=0)
        first, second, *shares = np.hstack([effects, effects**2, above]).T @ weights
        return special.logsumexp(logs, axis=0).sum(), [first, second - first**2, *shares]

    model = aq.Model("z ~ u + iid(site)", data, likelihood=case, priors=posteriors.priors(*truth))
    return model, thresholds, posteriors.exact(likelihood, truth)


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:scipy")
@pytest.mark.parametrize(
    ("case", "engine"),
    [(case, "dense") for case in CASES]
    + [(case, "blocks") for case in ("student_t", "censored(limit)", "negative_binomial")],
)
def test_a_likelihood_has_the_exact_posterior(case, engine):
    """Expectation propagation is approximate, most of all for an effect that outliers bear on."""
    model, thresholds, exact = simulated(case)
    fit = model.fit(seed=1, engine=engine, draws=1000)
    posteriors.check_parameters(
        fit, exact, Limits(0.05, 0.04) if engine == "dense" else APPROXIMATE
    )

    new = model.data[::READINGS][:SHOWN]
    new = new.set_geometry(new.translate(10, 0))  # At a reading's own place, predictions follow it.
    table = fit.predict(new, term="iid", scale="model")
    expected = exact.moments(exact.others[:, 0], exact.others[:, 1])
    Limits(0.1, 0.09).check("site effects", (table["mean"], table["sd"]), expected)
    if not model.quantile:
        above = fit.predict(new, target="measurement", thresholds=thresholds).filter(like="above")
        assert_allclose(above.T, exact.average(exact.others[:, 2:]), atol=0.01)


def test_a_quantile_has_the_sd_of_the_samples_own():
    """By default its scale is calibrated, so it has no exact posterior to compare with.

    The noise is skewed. Its density is estimated from 1,500 residuals, to about 2.5%.
    """
    rng, level, count, noise = np.random.default_rng(0), 0.8, 400, stats.gamma(3, scale=0.2)
    data = sites(50, count, rng)
    data["z"] = data["f"] + noise.rvs(len(data), rng) - noise.ppf(level)
    fit = aq.Model("z ~ u + iid(site)", data, likelihood=f"quantile({level})").fit(seed=1)
    table, truth = fit.predict(data[::count]), data["f"][::count]
    sd = np.sqrt(level * (1 - level) / count) / noise.pdf(noise.ppf(level))
    assert abs(table["sd"].mean() / sd - 1) < posteriors.ERRORS * 0.03
    assert abs((table["mean"] - truth).mean()) < posteriors.ERRORS * sd / np.sqrt(len(truth) / 2)
