"""PLS kriging and its parsimony study, against other libraries and plain refits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pykrige.uk import UniversalKriging
from scipy import optimize, stats
from selecting import network
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import lars_path
from statsmodels.api import GLS

import bayesaq as aq
from bayesaq.estimators.folds import sampled_buffer_folds
from bayesaq.landuse import pls, trials
from bayesaq.landuse.covariance import Lattice, held_out

COLUMNS = [f"x{k}" for k in range(12)]
DATA = network(120, 12, field=3)
TRAIN, TEST = DATA[:100], DATA[100:]
PLACES = (TRAIN.geometry.x + 1j * TRAIN.geometry.y).to_numpy() / 1000


def correlated(seed, rows, columns):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, columns)) + rng.normal(
        size=(rows, columns)
    )
    return x * 10.0 ** rng.integers(-3, 6, columns), x[:, :3].sum(axis=1) + rng.normal(size=rows)


@pytest.fixture(scope="module")
def fit():
    return aq.PLSKriging("sqrt(y)", TRAIN, COLUMNS, n_variables=7, components=3).fit()


def test_scores_match_scikit_learn(fit):
    oracle = PLSRegression(3).fit(TRAIN[fit.covariates], np.sqrt(TRAIN["y"]))
    found, wanted = fit.scores(TEST).to_numpy(), oracle.transform(TEST[fit.covariates])
    assert_allclose(found * np.sign(found[0] * wanted[0]), wanted, atol=1e-9)
    assert_allclose(abs(fit.weights), abs(oracle.x_rotations_), atol=1e-9)


def test_kriging_matches_pykrige(fit):
    range_, sd, noise = fit.summary()["mean"].iloc[-3:]
    known, wanted = (fit.model.plane.places(each.geometry) for each in (TRAIN, TEST))
    means, variances = UniversalKriging(
        known.real,
        known.imag,
        np.sqrt(TRAIN["y"]),
        "exponential",
        {"psill": sd**2, "range": 1.5 * range_, "nugget": noise**2},  # It has exp(-3 d / range).
        drift_terms=["specified"],
        specified_drift=list(fit.scores().to_numpy().T),
    ).execute(
        "points", wanted.real, wanted.imag, specified_drift_arrays=[*fit.scores(TEST).T.values]
    )
    found = fit.predict(TEST, scale="model")
    assert_allclose(found["mean"], means, atol=2e-4)
    assert_allclose(found["sd"] / fit.widening, np.sqrt(variances), rtol=2e-4)


def test_the_estimates_maximise_the_penalised_likelihood(fit):
    places, y = fit.model.plane.places(TRAIN.geometry), np.sqrt(TRAIN["y"])
    x, distances = np.c_[np.ones(len(y)), fit.scores()], abs(places[:, None] - places)

    def loss(logs):
        range_, sd, noise = np.exp(logs)
        covariance = sd**2 * np.exp(-2 * distances / range_) + noise**2 * np.eye(len(y))
        weighted = np.linalg.solve(covariance, x).T
        mean = x @ np.linalg.solve(weighted @ x, weighted @ y)
        share, spacing = noise**2 / (noise**2 + sd**2), np.median(np.sort(distances)[:, 1])
        penalty = np.log(share * (1 - share)) - spacing / range_
        return -stats.multivariate_normal.logpdf(y, mean, covariance) - penalty

    found = np.log(fit.summary()["mean"].iloc[-3:])
    assert loss(found) - optimize.minimize(loss, np.log([20, 0.5, 0.2])).fun < 1e-3


@given(st.integers(0, 999), st.integers(8, 30), st.integers(5, 40))
def test_forward_selection_takes_the_best_next_column(seed, rows, columns):
    x, y = correlated(seed, rows, columns)
    order = pls.forward(pls.Moments.of(np.c_[x, 2 * x, np.full(rows, 0.1)], y), 4)
    x = stats.zscore(x)
    for step in range(4):
        designs = [np.c_[np.ones(rows), x[:, [*order[:step], k]]] for k in range(columns)]
        errors = [np.linalg.norm(y - each @ np.linalg.lstsq(each, y)[0]) for each in designs]
        assert order[step] == np.argmin(errors)


def test_the_lasso_keeps_its_active_set():
    x, y = correlated(1, 40, 60)
    path = lars_path(stats.zscore(x), stats.zscore(y), method="lasso")[2].T != 0
    found = pls.select(pls.Moments.of(x, y), [3, 20], "lasso", np.arange(60), 0)
    for size, columns in zip([3, 20], found, strict=True):
        assert set(columns) == set(np.flatnonzero(next(x for x in path if x.sum() == size)))


@pytest.mark.parametrize("most", [100, 30])
def test_closed_form_folds_are_refits(most):
    places, test = PLACES, np.arange(100) % 7 == 0
    designs = np.random.default_rng(0).normal(size=(100, 2, 4))
    lattice = Lattice(places, designs, most)
    (range_, ratio), covariance = lattice.shape((-2, -4)), np.zeros((100, 100))
    for rows in lattice.regions:
        assert len(rows) <= most
        covariance[np.ix_(rows, rows)] = np.exp(
            -2 * abs(places[rows, None] - places[rows]) / range_
        )
    x, y, known = designs[:, 1, :-1], designs[:, 1, -1], covariance[~test][:, ~test]
    known += ratio * np.eye(len(known))
    residuals = y - x @ GLS(y[~test], x[~test], known).fit().params
    wanted = residuals[test] - covariance[test][:, ~test] @ np.linalg.solve(known, residuals[~test])
    assert_allclose(held_out(lattice.precisions((-2, -4)), designs)(test)[1], wanted)


def test_the_screen_and_the_compression():
    data = TRAIN.assign(
        rare=np.arange(100) < 5, flag=np.arange(100) % 2, x0=np.exp(2 * TRAIN["x0"])
    )
    model = aq.PLSKriging("y", data, ["x0", "x1", "rare", "flag"], n_variables="all")
    fit = model.fit()
    assert fit.covariates == ["x0", "x1", "flag"]
    assert list(fit.knees > 0) == [True, False, False]
    plain = model.like(min_distinct=3, compress=False).fit()
    assert (plain.covariates, plain.knees.any()) == (["x0", "x1"], False)


def test_noise_covariates_add_no_skill():
    data = network(150, 352, field=5)
    noise = aq.PLSKriging("y", data, [f"x{k}" for k in range(2, 352)])
    scores = aq.parsimony(noise, sizes=[0, 5, 30, "all"], folds="site", n_folds=5)
    r2 = scores.table()["site"]
    assert r2["0"] > 0
    assert r2.max() < r2["0"] + 0.02
    assert r2["chosen"] > r2["0"] - 0.03
    assert scores.table("coverage")["site"].min() > 0.87


def test_too_many_rows_are_refused():
    rows = TRAIN[["x0", "y", "geometry"]].iloc[np.arange(80_000) % 100]
    with pytest.raises(aq.InputError, match="GB of memory"):
        aq.PLSKriging("y", rows.assign(day=np.arange(80_000)), "x0")


def test_the_study_scores_what_cross_validation_does():
    model = aq.PLSKriging("sqrt(y)", TRAIN, {"first": "x0", "rest": COLUMNS[1:]})
    study = aq.parsimony(model, folds="cluster", n_folds=3, seed=4)
    scores, names = study.scores.set_index("n_variables"), ["rmse", "r2", "coverage"]
    assert list(scores.index) == ["0", "3", "5", "7", "10", "all", "chosen"]
    less = study.omissions.set_index(["without", "n_variables"]).loc["first", "3"]
    for row, changes in [
        (scores.loc["chosen"], {}),
        (scores.loc["5"], {"n_variables": 5}),
        (less, {"n_variables": 3, "covariates": COLUMNS[1:]}),
    ]:
        wanted = aq.cross_validate(model.like(**changes), "cluster", 3, seed=4).scores
        # A fit polishes the maximum that the study interpolates.
        assert_allclose(row[names].astype(float), wanted[names], rtol=3e-3, atol=0.01)
    assert less["r2_change"] < -0.2
    assert scores["pls_share"]["0"] == 0 < 0.5 < scores["pls_share"]["3"]
    assert study.categories["3"].to_dict() == {"first": 1, "rest": 2}


@given(st.floats(1, 60), st.integers(2, 100))
def test_buffer_folds_hide_every_site_within_the_radius(radius, sample):
    folds = sampled_buffer_folds(np.c_[PLACES.real, PLACES.imag], np.arange(100), radius, sample, 0)
    assert len({row for fold in folds for row in fold.test}) == sample
    for fold in folds:
        near = abs(PLACES[:, None] - PLACES[fold.test]).min(axis=1) <= radius
        assert list(fold.hidden) == list(np.flatnonzero(near))
        assert len(fold.test) == 1 or len(fold.hidden) <= 10


def test_a_study_of_several_years_resumes_and_knows_changed_data(tmp_path, monkeypatch):
    data = DATA.assign(year=np.repeat([2000, 2001], 60))
    data.loc[:59, "x1"] = np.nan
    options = {"sizes": [0, 3], "folds": ["site", "buffer"], "n_folds": 2, "buffer_sites": 3}
    options |= {"by": "Year", "selection": ["forward", "random"], "checkpoint": tmp_path}
    first = aq.parsimony("y", data, COLUMNS, **options)
    kept = first.selected.query("selection == 'forward'").groupby("Year")["covariate"].agg(set)
    assert "x1" in kept[2001] - kept[2000]

    runs, run, entries = [], trials.ParsimonyTrial.__call__, sorted(tmp_path.iterdir())
    monkeypatch.setattr(trials.ParsimonyTrial, "__call__", lambda *x: runs.append(x) or run(*x))
    entries[0].unlink()
    entries[1].write_bytes(b"damaged")
    pd.testing.assert_frame_equal(aq.parsimony("y", data, COLUMNS, **options).scores, first.scores)
    assert len(runs) == 2
    data.loc[0, "y"] += 1
    aq.parsimony("y", data, COLUMNS, **options)
    assert len(runs) == 2 + len(entries) / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radii": 500}, "buffer 500 km folds leave fewer"),
        ({"by": "x0"}, "For x0 -"),
        ({"by": "category"}, "have their own 'category'"),
        ({"sizes": [3, -1]}, "whole number"),
        ({"folds": "row"}, "'site', 'cluster', 'buffer'"),
        ({"bayesian": True}, "takes no 'bayesian'"),
    ],
)
def test_a_bad_study_is_refused(options, message):
    with pytest.raises(aq.InputError, match=message):
        aq.parsimony("y", TRAIN, COLUMNS, **options)


@pytest.mark.calibration
def test_the_posterior_surrounds_the_estimates(fit, tmp_path):
    sampled = fit.model.like(bayesian=True).fit(seed=1)
    summary = sampled.summary()
    assert sampled.converged
    assert fit.summary()["mean"].between(summary["lower"], summary["upper"]).all()
    sampled.save(tmp_path / "fit.nc")
    found, wanted = aq.load(tmp_path / "fit.nc").predict(TEST), fit.predict(TEST)
    assert (abs(found["mean"] - wanted["mean"]) < 0.3 * wanted["sd"]).all()
    assert_allclose(found["sd"], wanted["sd"], rtol=0.15)


def test_a_study_takes_a_fit_and_no_other_kind_of_model():
    model, options = aq.PLSKriging("y", TRAIN[:30], COLUMNS), {"folds": "site", "n_folds": 2}
    found, wanted = (aq.parsimony(x, sizes=[3], **options).scores for x in (model.fit(), model))
    assert found.equals(wanted)
    with pytest.raises(aq.InputError, match="studies PLSKriging"):
        aq.parsimony(aq.LandUseRegression("y", TRAIN, COLUMNS))


def test_several_years_at_a_site_are_not_taken_for_instruments(study, tmp_path):
    aq.PLSKriging("sqrt(pm10)", study.monitors, "instrument").fit().save(tmp_path / "fit.nc")
    fit = aq.load(tmp_path / "fit.nc")
    assert_allclose(fit.fitted()["sd"], fit.fitted(target="measurement")["sd"])
