"""Simulation-based calibration (Talts et al. 2018): the truth's rank among the draws is uniform."""

import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from numpyro import distributions
from posteriors import ERRORS
from scipy import special

import bayesaq as aq

TRIALS = 100


@pytest.mark.calibration
@pytest.mark.usefixtures("short_chains")
@pytest.mark.filterwarnings("ignore::bayesaq.ConvergenceWarning")  # Chains are kept short.
def test_parameters_and_predictions_are_calibrated():
    rng = np.random.default_rng(0)
    rows = oracle.network(sites=13, times=(0, 1, 2, 3, 5, 6))
    held = (rows["site"] == "s0").to_numpy()
    priors = {
        "Intercept": distributions.Normal(3.0, 1.0),
        "u": distributions.Normal(0.0, 0.5),
        "rw1_sd": aq.PCSd(0.5, 0.05),
        "matern_range": aq.PCRange(10, 0.05, longest=400),
        "matern_rho": aq.PCRho(0.5, 0.8),
        "matern_sd": aq.PCSd(1.5, 0.05),
        "noise_sd": aq.PCSd(0.7, 0.05),
    }
    keys = jax.random.split(jax.random.key(0), len(priors))
    truths = pd.DataFrame(
        {n: p.sample(k, (TRIALS,)) for (n, p), k in zip(priors.items(), keys, strict=True)}
    )
    xy, times = rows[["x", "y"]].to_numpy(), rows["t"].to_numpy(float)

    ranks = []
    for trial, true in truths.iterrows():
        covariance = (
            true["rw1_sd"] ** 2 * oracle.walk(times, times[~held], 1)
            + true["matern_sd"] ** 2
            * oracle.matern(xy, true["matern_range"])
            * oracle.ar1(times, true["matern_rho"])
            + true["noise_sd"] ** 2 * np.eye(len(rows))
        )
        rows["z"] = rng.multivariate_normal(true["Intercept"] + true["u"] * rows["u"], covariance)
        model = aq.Model(
            "z ~ u + rw1(t) + matern():ar1(t)", rows[~held], mesh="exact", priors=priors
        )
        fit, new = model.fit(seed=trial, draws=500), rows[held].iloc[:1]
        above = fit.predict(new, target="measurement", thresholds=new["z"].item()).iloc[0, -1]
        ranks.append(
            {n: float((fit.posterior[n] < true[n]).mean()) for n in priors}
            | {"new site": 1 - above}
        )

    scores = special.ndtri(pd.DataFrame(ranks).clip(0.001, 0.999))
    print(
        "FIG",
        scores.mean().round(2).tolist(),
        (scores**2).mean().round(2).tolist(),
        (scores**2).mean(axis=1).agg(["mean", "sem"]).tolist(),
    )
    assert (scores.mean().abs() < ERRORS / np.sqrt(TRIALS)).all(), scores.mean()
    assert (abs(scores.std() - 1) < ERRORS / np.sqrt(2 * TRIALS)).all(), scores.std()
    squares = (scores**2).mean(axis=1)  # Together they show a smaller error that they share.
    assert abs(squares.mean() - 1) < ERRORS * squares.sem()
