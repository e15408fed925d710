"""``spacetime()`` and ``space()`` predict new sites nearly as well as if they knew the truth.

Given the true covariance and the readings, a new reading has a known normal distribution. So the
expected scores of a prediction are computed, and the new readings add no sampling error.
"""

import numpy as np
import oracle
import pandas as pd
import pytest
from posteriors import ERRORS
from scipy import linalg
from test_adaptation import network

import bayesaq as aq

pytestmark = [pytest.mark.calibration, pytest.mark.usefixtures("short_chains")]


def in_time(fields, **varying):
    """Readings of `network`, the mask of the new sites, and the true covariance."""
    data = network(0, 100, 26, fields, **varying)
    xy, sds = data[["x", "y"]].to_numpy()[::26], np.outer(data["true_sd"], data["true_sd"])
    first, *others = (
        sd**2 * np.kron(oracle.matern(xy, range_), oracle.ar1(np.arange(26), rho))
        for sd, range_, rho in fields
    )
    covariance = first + sds * (sum(others) + 0.15**2 * np.eye(len(data)))
    return data, data["site"] >= 60, covariance + 0.1**2 * oracle.same(data["site"])


def in_space(*shape, sites=350):
    """The same of a survey, whose field has this range, smoothness, stretch and angle."""
    rng = np.random.default_rng(0)
    xy = oracle.ORIGIN + rng.uniform(0, 100, (sites + 300, 2))
    covariance = oracle.shaped(xy, *shape) + 0.1**2 * np.eye(len(xy))
    z = 3 + linalg.cholesky(covariance, lower=True) @ rng.normal(size=len(xy))
    data = oracle.points(pd.DataFrame(xy, columns=["x", "y"]).assign(z=z))
    return data, data.index >= sites, covariance


BROAD, FINE = (0.8, 300, 0.9), (0.4, 25, 0.1)
TRUTHS = {
    "one scale": lambda: in_time([(0.6, 90, 0.7)]),
    "two scales": lambda: in_time([BROAD, FINE]),
    "a varying sd": lambda: in_time([BROAD, FINE], east=1.4, season=0.35),
    "a long field": lambda: in_space(35, 1, 4, 45),
    "a smooth field": lambda: in_space(20, 3, 1, 0),
}


@pytest.mark.parametrize("truth", TRUTHS)
def test_predictions_are_nearly_the_best_and_their_sds_are_honest(truth):
    """The limits leave room for the error of estimates, which is largest for a varying sd.

    The regret is the loss of log score. An sd that is 15% too small has one of 0.03, and a constant
    sd in place of the varying one has about 0.2.
    """
    data, new, covariance = TRUTHS[truth]()
    known = np.full(len(data), 3.0), covariance, np.zeros((~new).sum()), data["z"][~new]
    _, mean, spread = oracle.condition(*known)
    fit = aq.Model(f"z ~ {'spacetime(date)' if 'date' in data else 'space()'}", data[~new]).fit(1)
    ours, variances = fit.predict(data[new], target="measurement"), np.diag(spread)
    squares = (variances + (ours["mean"] - mean) ** 2) / ours["sd"] ** 2
    regret = (np.log(ours["sd"] ** 2 / variances) + squares - 1).mean() / 2
    most_regret, of_sds = (0.08, 0.15) if truth == "a varying sd" else (0.03, 0.1)
    assert regret < most_regret, fit.statement
    assert abs(squares.mean() ** 0.5 - 1) < of_sds, fit.statement


def test_narrow_and_wide_intervals_hold_under_heavy_tails():
    """The noise is most of each error, so the new readings are nearly independent."""
    data = network(0, 230, 20, [(0.3, 150, 0.8)], df=3)
    seen, new = data[data["site"] < 30], data[data["site"] >= 30]
    fit = aq.Model("z ~ spacetime(date)", seen, mesh="exact").fit(1, method="mode")
    for level in (0.5, 0.95):
        found = fit.predict(new, target="measurement", level=level)
        error = np.sqrt(level * (1 - level) * (1 / len(new) + 1 / len(seen)))
        assert abs(new["z"].between(found["lower"], found["upper"]).mean() - level) < ERRORS * error
