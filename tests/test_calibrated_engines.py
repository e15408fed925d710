"""Each engine's whole posterior, hyperparameters and all, against the exact one.

A fit that has the exact posterior is calibrated, and one comparison shows an error that it would
take hundreds of simulated truths to show.
"""

from functools import cache

import numpy as np
import oracle
import pandas as pd
import posteriors
import pytest
from internals import thresholds
from posteriors import APPROXIMATE, EXACT, Limits
from scipy import linalg
from test_blocks import LOCAL, SMALL

import bayesaq as aq

pytestmark = pytest.mark.calibration
FIELD = {"matern_range": 50, "matern_sd": 0.5, "noise_sd": 0.2}
NEW = 24


def simulated(formula, table, covariance, truth, **options):
    """The model of all but the last rows, those rows, and the exact posterior.

    Its others are the means and variances of the coefficients, the new rows and their average.
    """
    rng, n = np.random.default_rng(1), len(table) - NEW
    table = table.assign(u=rng.normal(size=len(table)))
    design = np.column_stack([np.ones(len(table)), table["u"]])
    spread = np.array([posteriors.PRIORS[name][1].var() for name in ("Intercept", "u")])
    noisy = covariance(truth) + truth["noise_sd"] ** 2 * np.eye(len(table))
    table["z"] = design @ [1, 0.3] + linalg.cholesky(noisy, lower=True) @ rng.normal(
        size=len(table)
    )
    readings, fixed = table["z"].to_numpy()[:n], design * spread @ design.T
    wanted = np.column_stack([np.eye(NEW), np.full(NEW, 1 / NEW)])

    def likelihood(p):
        whole = covariance(p) + fixed + p["noise_sd"] ** 2 * np.eye(len(table))
        root = linalg.cholesky(whole[:n, :n], lower=True)
        columns = np.column_stack([readings, design[:n] * spread, whole[:n, n:] @ wanted])
        white, *across = linalg.solve_triangular(root, columns, lower=True).T
        before = np.append(spread, np.diag(wanted.T @ whole[n:, n:] @ wanted))
        moments = across @ white, before - np.square(across).sum(axis=1)
        return -white @ white / 2 - np.log(np.diag(root)).sum(), moments

    table, priors = oracle.points(table), posteriors.priors("Intercept", "u", *truth)
    model = aq.Model(formula, table[:n], priors=priors, **options)
    return model, table[n:], posteriors.exact(likelihood, truth)


@cache
def network():
    """Thirty sites at sixteen times, with gaps. The new rows are at six other sites."""
    rng = np.random.default_rng(0)
    xy, times = oracle.ORIGIN + rng.uniform(0, 100, (36, 2)), np.arange(17.0)
    site, t = np.nonzero(rng.random((30, 16)) < 0.85)
    site, t = np.append(site, np.arange(30, 36).repeat(4)), np.append(t, [2, 7, 15, 16] * 6)
    trend = oracle.walk(times, times[:16], 1)[t][:, t]

    def covariance(p):
        in_space, in_time = oracle.matern(xy, p["matern_range"]), oracle.ar1(times, p["matern_rho"])
        field = in_space[site][:, site] * in_time[t][:, t]
        return p["rw1_sd"] ** 2 * trend + p["matern_sd"] ** 2 * field

    table = pd.DataFrame({"x": xy[site, 0], "y": xy[site, 1], "t": t})
    truth = FIELD | {"matern_rho": 0.7, "rw1_sd": 0.25}
    return simulated("z ~ u + rw1(t) + matern():ar1(t)", table, covariance, truth, mesh="exact")


@cache
def survey():
    """A hundred sites, under a field that is defined on a mesh."""
    xy = oracle.ORIGIN + np.random.default_rng(0).uniform(0, 100, (100 + NEW, 2))
    table = pd.DataFrame(xy, columns=["x", "y"])
    mesh = aq.Mesh.build(oracle.points(table), max_edge=15, offset=(10, 60))
    eigenvalues, vectors = linalg.eigh(mesh.stiffness.toarray(), np.diag(mesh.lumped_mass))
    vectors = mesh.projector(xy) @ vectors

    def covariance(p):
        """That of `oracle.on_mesh`, in a basis that serves every range."""
        kappa2 = 8 / p["matern_range"] ** 2
        root = vectors * p["matern_sd"] * np.sqrt(4 * np.pi * kappa2) / (kappa2 + eigenvalues)
        return root @ root.T

    return simulated("z ~ u + matern()", table, covariance, FIELD, mesh=mesh)


#: With no table of the sites, nothing corrects Vecchia's approximation.
UNCORRECTED = LOCAL | {"most_tabled": 20}
DRAWS = 1600


@pytest.mark.filterwarnings("ignore::bayesaq.MeshWarning")
@pytest.mark.parametrize(
    ("make", "engine", "sizes", "limits"),
    [
        pytest.param(survey, "dense", {}, EXACT, id="dense"),
        pytest.param(survey, "sparse", {}, APPROXIMATE, id="sparse"),
        pytest.param(network, "kalman", {}, EXACT, id="kalman"),
        pytest.param(network, "panel", {}, APPROXIMATE, id="panel"),
        pytest.param(network, "blocks", SMALL, APPROXIMATE, id="blocks"),
        pytest.param(network, "blocks", UNCORRECTED, Limits(0.3, 0.08), id="local blocks"),
    ],
)
def test_an_engine_has_the_exact_posterior(make, engine, sizes, limits):
    model, new, exact = make()
    with thresholds(**sizes):
        fit = model.fit(seed=1, engine=engine, draws=1000)
    posteriors.check_parameters(fit, exact, limits)

    means, sds = exact.moments(exact.others[:, 0], exact.others[:, 1])
    table = fit.summary().loc[["Intercept", "u"]]
    found = table["mean"], table["sd"]
    limits.sampled(table["ess"].to_numpy()).check("coefficients", found, (means[:2], sds[:2]))
    table = fit.predict(new, target="measurement")
    limits.check("predictions", (table["mean"], table["sd"]), (means[2:-1], sds[2:-1]))
    average = fit.draws(new, DRAWS, target="measurement").to_numpy().mean(axis=1)
    found = average.mean(), average.std()
    limits.sampled(DRAWS).check("the average of joint draws", found, (means[-1], sds[-1]))
