"""Random models from the whole grammar, with simulated data that is past the exact engines."""

import numpy as np
import oracle
import pandas as pd
from scipy import special

import bayesaq as aq

FIELDS = ["matern(", "exponential(", "matern(nu=1.5, ", "matern(nu='free', "]
FIELDS += ["matern(anisotropic=True, ", "matern(sd_by=height, "]
LABELS = ["iid(site, ", "iid(kind, ", "iid(batch, "]
TIMES = ["ar1(day, ", "rw1(day, ", "rw2(day, ", "iid(day, "]
FIXED = ["u", "u + kind", "smooth(u)", "u + season(day, period=30)", "u + offset(0.1 * height)"]
LIKELIHOODS = {
    "normal": lambda f, rng: f + rng.normal(0, 0.2, len(f)),
    "normal(by=kind)": lambda f, rng: f + rng.normal(0, 0.2, len(f)),
    "normal(sd=error)": lambda f, rng: f + rng.normal(0, 0.25, len(f)),
    "student_t": lambda f, rng: f + 0.15 * rng.standard_t(4, len(f)),
    "censored(limit)": lambda f, rng: np.maximum(f + rng.normal(0, 0.2, len(f)), 0.4),
    "quantile(0.8)": lambda f, rng: f + rng.normal(0, 0.2, len(f)),
    "gamma": lambda f, rng: rng.gamma(25, np.exp(f) / 25),
    "beta": lambda f, rng: rng.beta(50 * special.expit(f), 50 * special.expit(-f)),
    "poisson": lambda f, rng: rng.poisson(np.exp(f)),
    "negative_binomial": lambda f, rng: rng.poisson(rng.gamma(8, np.exp(f) / 8)),
    "bernoulli": lambda f, rng: 1 * (rng.random(len(f)) < special.expit(f)),
}
#: Sites, days, and the share of their pairs that has a reading. The last is a mobile survey.
LAYOUTS = [(250, 60, 0.8), (2500, 4, 0.7), (60, 250, 0.9), (9000, 50, 0.02)]


def table(sites, days, share, rng):
    """Readings of a field that moves, with the predictor as ``f``."""
    site, day = np.nonzero(rng.random((sites, days)) < share)
    xy = rng.uniform(0, 200, (sites, 2))
    waves = np.sin(xy @ rng.normal(0, 0.04, (2, 60)) + rng.uniform(0, 7, 60)) / 30**0.5
    weights = rng.normal(size=(days, 60))
    for k in range(1, days):
        weights[k] = 0.8 * weights[k - 1] + 0.6 * weights[k]
    weights = 0.3 * (weights + rng.normal(size=60))
    data = pd.DataFrame(oracle.ORIGIN + xy[site], columns=["x", "y"]).assign(site=site, day=day)
    data = data.assign(u=rng.normal(size=len(data)), height=rng.normal(size=sites)[site])
    data["kind"] = rng.choice(["urban", "rural"], sites)[site]
    data["batch"] = rng.integers(len(data) // 5, size=len(data)).astype(str)
    data["f"] = 1 + 0.2 * data["u"] + (waves[site] * weights[day]).sum(axis=1)
    data["f"] += rng.normal(0, 0.1, sites)[site]
    return oracle.points(data.assign(error=0.15, limit=0.4))


def term(rng, name, across, times):
    """A product of a covariate, a factor over places or labels, and one over time."""
    factors = [rng.choice(each) for each in (across, times) if each]
    calls = [f"{factors[0]}name='{name}')", *(each[:-2] + ")" for each in factors[1:])]
    return ":".join([rng.choice(["", "", "", "u:", "kind:"]) + calls[0], *calls[1:]])


def random_model(seed):
    """The model, and some rows that it has not seen."""
    rng = np.random.default_rng(seed)
    likelihood = list(LIKELIHOODS)[seed % len(LIKELIHOODS)]
    data = table(*LAYOUTS[seed % len(LAYOUTS)], rng)
    data["z"] = LIKELIHOODS[likelihood](data["f"].to_numpy(), rng)
    kinds = [(FIELDS, []), (FIELDS, TIMES), (LABELS, []), (LABELS[:2], TIMES), ([], TIMES)]
    first = "spacetime(day)" if rng.random() < 0.3 else term(rng, "a", FIELDS, TIMES)
    others = [term(rng, name, *kinds[rng.integers(5)]) for name in "bc"[: rng.integers(3)]]
    formula = " + ".join([f"z ~ {rng.choice(FIXED)}", first, *others])
    held = rng.random(len(data)) < 0.03
    return aq.Model(formula, data[~held], likelihood=likelihood), data[held]
