"""Cross-validation and comparison of Gaussian models."""

import copy

import arviz
import numpy as np
import pandas as pd
import pytest
import scoringrules
from internals import set_thresholds
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import Normal
from scipy import integrate, stats
from sklearn.model_selection import ShuffleSplit
from test_engine_contract import CASES, DATA, build

import bayesaq as aq
from bayesaq.algebra.kernels import spde
from bayesaq.algebra.mixtures import Mixture
from bayesaq.engines.plan import Thresholds
from bayesaq.inference import density
from bayesaq.programs.response import Response
from bayesaq.validation import scores
from bayesaq.validation.psis import psis_loo
from bayesaq.validation.results import PLOTS

STATISTICS = ["mean", "sd", "median", "lower", "upper"]


@pytest.fixture(scope="module")
def cv(fit):
    return aq.cross_validate(fit, n_folds=5, seed=1)


@pytest.mark.usefixtures("short_chains")
@pytest.mark.long
def test_a_refitted_fold_equals_a_manual_fit_and_compiles_nothing_new(study):
    rng = np.random.default_rng(0)
    data = study.monitors.assign(
        **dict(zip("uwb", rng.uniform(1, 2, (3, len(study.monitors))), strict=True))
    )
    formula = "log(pm10) ~ scale(u) + offset(b / 50) + rw1(year) + matern():ar1(year)"
    options = {"region": study.region, "weights": "w", "priors": {"rw1_sd": aq.PCSd(0.2)}}
    before = len(density._evaluate_batch._seen)
    cv = aq.cross_validate(aq.Model(formula, data, **options), "cluster", 3, seed=2, refit=True)
    assert len(density._evaluate_batch._seen) - before <= 2  # The pilot, and the mesh.
    held = cv.predictions["fold"] == 1
    manual = (
        aq.Model(formula, data[~held], **options)
        .fit(seed=2)
        .predict(data[held], target="measurement")
    )
    assert_allclose(cv.predictions.loc[held, STATISTICS], manual, rtol=1e-4)


@pytest.mark.usefixtures("short_chains")
def test_changing_held_out_readings_changes_no_refitted_prediction(study):
    data, folds = study.monitors, study.monitors["site"] > "SIM-010"
    first, second = (
        aq.cross_validate(
            aq.Model("log(pm10) ~ matern() + rw1(year)", table), folds, refit=True
        ).predictions[[*STATISTICS, "baseline"]]
        for table in (data, data.assign(pm10=data["pm10"].mask(folds, 3 * data["pm10"])))
    )
    assert_allclose(first[folds], second[folds], rtol=1e-9)
    assert (first["mean"] < second["mean"])[~folds].all()


# The covariates of sd_by are standardised over the training rows, so a subset with the same fixed
# values is another model. The contract of the engines checks their held-out groups.
@pytest.mark.parametrize("terms", [each for each in CASES if "sd_by" not in each])
@pytest.mark.long
def test_every_shortcut_is_exact_given_the_hyperparameters(terms, monkeypatch):
    model, _ = build(terms, fixed=True)
    limits = 10**9, 0
    for folds, options in (("site", {"n_folds": 3}), ("buffer", {"radius": 8}), ("loo", {})):
        for most_rows in limits[: 1 if folds == "loo" else 2]:
            set_thresholds(monkeypatch, closed_form_to_rows=most_rows)
            fit = model.like().fit()
            cv = aq.cross_validate(fit, folds, **options)
            assert set(cv.folds["method"]) == {"reweighted" if most_rows else "moved"}
            test = DATA[cv.predictions["fold"] == 1]
            near = DATA.distance(test.union_all()) <= 1000 * options.get("radius", -1)
            train = np.flatnonzero(~near & ~DATA.index.isin(test.index))
            if "rw" in terms and DATA["t"].iloc[train].nunique() < DATA["t"].nunique():
                continue
            manual = model.subset(train).fit().predict(test, target="measurement")
            assert_allclose(cv.predictions.loc[test.index, STATISTICS], manual, atol=1e-6)


@pytest.mark.parametrize("folds", ["site", "future"])
@pytest.mark.usefixtures("short_chains")
@pytest.mark.long
def test_shortcuts_agree_with_refits(study, folds):
    model = aq.Model("log(pm10) ~ rw1(year) + matern():ar1(year)", study.monitors, mesh="exact")
    quick, slow = (aq.cross_validate(model, folds, 4, seed=1, refit=each) for each in (False, True))
    assert "refitted" not in set(quick.folds["method"])
    assert abs(quick.scores["rmse"] / slow.scores["rmse"] - 1) < 0.02
    assert np.abs(quick.predictions["pit"] - slow.predictions["pit"]).mean() < 0.01


@pytest.mark.parametrize("enough", [Thresholds.importance_sample_size, np.inf])
@pytest.mark.usefixtures("short_chains")
def test_a_site_that_sways_the_hyperparameters_does_not_keep_its_say(study, monkeypatch, enough):
    wild = (study.monitors["site"] == "SIM-002").to_numpy()
    noise = np.random.default_rng(0).lognormal(0, 1.5, len(wild))
    data = study.monitors.assign(pm10=study.monitors["pm10"] * np.where(wild, noise, 1))
    model = aq.Model("log(pm10) ~ rw1(year) + matern()", data, mesh="exact")
    set_thresholds(monkeypatch, importance_sample_size=enough)
    cv = aq.cross_validate(model, n_folds="all", scale="model")
    manual = (
        model.subset(np.flatnonzero(~wild))
        .fit()
        .predict(data[wild], target="measurement", scale="model")
    )
    method = cv.folds["method"][cv.predictions["fold"][wild].iloc[0]]
    assert method == ("moved" if enough < np.inf else "refitted")
    assert_allclose(cv.predictions["sd"][wild], manual["sd"], rtol=0.06)


@pytest.mark.usefixtures("short_chains")
def test_a_level_that_only_one_fold_has_is_explained():
    data = DATA.assign(kind=DATA["kind"].mask(DATA["site"] == "s1", "roof"))
    with pytest.raises(aq.InputError, match=r"In fold \d.*'roof'"):
        aq.cross_validate(aq.Model("z ~ kind", data))


@pytest.mark.usefixtures("short_chains")
def test_an_unconverged_fit_says_so_in_its_validation(fit):
    with pytest.warns(aq.ConvergenceWarning):
        short = fit.model.fit(draws=50)
    with pytest.warns(aq.ConvergenceWarning, match="folds 0"):
        assert aq.cross_validate(short, n_folds=2).folds["problems"].any()


def test_the_result_has_a_held_out_row_for_each_reading(cv, fit):
    assert list(cv.predictions.columns[:7]) == ["observed", *STATISTICS, "fold"]
    assert_array_equal(cv.predictions["observed"], fit.model.data["pm10"])
    assert cv.scores["rmse"] > 1.5 * np.std(fit.fitted()["mean"] - fit.model.data["pm10"])
    assert 0.88 < cv.scores["coverage"] <= 1
    assert list(cv.scores_by("year").index) == list(range(2017, 2025))
    logs = aq.cross_validate(fit, n_folds=5, seed=1, scale="model").predictions
    assert_allclose(np.exp(logs[["observed", "upper"]]), cv.predictions[["observed", "upper"]])
    assert_allclose(logs["log_score"] + logs["observed"], cv.predictions["log_score"])


def test_scores_equal_scoringrules(cv):
    rng = np.random.default_rng(0)
    means, sds = rng.normal(1, 0.3, (8, 50)), rng.uniform(0.3, 0.6, (8, 50))
    observed = np.append(rng.lognormal(0.5, 0.6, 48), [1e-3, 60])
    plain = scores.score_rows(Mixture(means, sds), Response("y"), observed)
    assert_allclose(plain["crps"], scoringrules.crps_mixnorm(observed, means.T, sds.T), rtol=1e-5)
    assert_allclose(
        plain["log_score"][:49], scoringrules.logs_mixnorm(observed, means.T, sds.T)[:49]
    )
    logged = scores.score_rows(Mixture(means[:1], sds[:1]), Response("y", "log"), observed)
    assert_allclose(
        logged["crps"], scoringrules.crps_lognormal(observed, means[0], sds[0]), rtol=1e-5
    )
    assert_allclose(logged["log_score"], scoringrules.logs_lognormal(observed, means[0], sds[0]))
    assert_allclose(
        logged["pit"], stats.lognorm(sds[0], scale=np.exp(means[0])).cdf(observed), atol=1e-12
    )
    table = (cv.predictions[name].to_numpy() for name in ("observed", "lower", "upper"))
    assert_allclose(cv.scores["interval_score"], scoringrules.interval_score(*table, 0.05).mean())


@pytest.mark.parametrize("observed", [-0.3, 0.0, 2.0])
def test_scores_under_a_square_root_count_its_mass_at_zero(observed):
    ours = scores.score_rows(
        Mixture(np.array([[0.5]]), np.array([[0.8]])), Response("y", "sqrt"), np.array([observed])
    )

    def below(x):
        return stats.norm.cdf(np.sqrt(x), 0.5, 0.8) if x >= 0 else 0

    pieces = integrate.quad(
        lambda x: (below(x) - (x >= observed)) ** 2, -1, 60, points=[0, observed]
    )
    assert_allclose(ours["crps"], pieces[0], rtol=1e-5)
    mass = below(0) if observed <= 0 else (below(2 + 1e-6) - below(2 - 1e-6)) / 2e-6
    assert_allclose(ours["log_score"], -np.log(mass), rtol=1e-5)


@pytest.mark.parametrize("kind", PLOTS)
def test_plots(cv, fit, kind):
    for each in (cv, aq.cross_validate(fit, "row", 3)):
        assert each.plot(kind).axes[0].has_data()


def test_arvizs_loo_agrees_with_leaving_each_row_out(short_fit):
    exact = -aq.cross_validate(short_fit, "loo", scale="model").predictions["log_score"]
    result = arviz.loo(short_fit.idata, pointwise=True)
    pointwise = result["loo_i"] if arviz.__version__.startswith("0.") else result.elpd_i
    assert np.abs(pointwise - exact.to_numpy()).mean() < 0.03  # Both carry Monte Carlo error.
    assert abs(pointwise.sum() - exact.sum()) < 0.5


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_pareto_smoothing_equals_arvizs(short_fit):
    # The tail has 3 sqrt(n) draws, which ArviZ 0 rounds up and ArviZ 1 down. So n is a square.
    draws, rng = copy.deepcopy(short_fit.idata.isel(draw=slice(100))), np.random.default_rng(0)
    (likelihood,) = draws.log_likelihood.data_vars.values()
    spreads = np.geomspace(0.01, 2, likelihood.shape[2])
    likelihood[:] = -((spreads * rng.standard_normal(likelihood.shape)) ** 2) / 4
    theirs = arviz.loo(draws, pointwise=True, reff=1.0)
    densities, shapes = psis_loo(likelihood.data.reshape(-1, len(spreads)))
    assert_allclose(densities, theirs["loo_i"] if "loo_i" in dir(theirs) else theirs.elpd_i, 1e-5)
    assert_allclose(shapes, theirs.pareto_k, atol=1e-4)
    assert_allclose(psis_loo(np.full((100, 1), -3.0)), [[-3], [np.inf]])


def test_arviz_draws_posterior_predictive_plots(short_fit):
    if arviz.__version__.startswith("0."):
        assert arviz.plot_ppc(short_fit.idata, num_pp_samples=5).has_data()
    else:
        assert arviz.plot_ppc_dist(short_fit.idata, num_samples=5) is not None
    replicated = short_fit.idata.posterior_predictive["pm10"]
    exact = short_fit.predict(target="measurement", scale="model")
    assert_allclose(replicated.std(["chain", "draw"]), exact["sd"], rtol=0.1)


def test_criteria_match_a_regression_worked_out_by_hand():
    priors = {"Intercept": Normal(3.0, 2.0), "u": Normal(0.0, 1.0), "noise_sd": aq.PCSd(3)}
    fit = aq.Model("z ~ u", DATA, priors=priors).fit()
    row = aq.compare(fit, folds=None).iloc[0]
    z, u = DATA["z"].to_numpy(), DATA["u"].to_numpy()

    def joint(sd):
        covariance = 4 + np.outer(u, u) + sd**2 * np.eye(len(z))
        return stats.multivariate_normal(np.full(len(z), 3), covariance).logpdf(z) + stats.expon(
            0, 3 / np.log(100)
        ).logpdf(sd)

    evidence = joint(1) + np.log(integrate.quad(lambda sd: np.exp(joint(sd) - joint(1)), 0.3, 3)[0])
    draws = {name: x.to_numpy().reshape(-1, 1) for name, x in fit.posterior.items()}
    means = draws["Intercept"] + draws["u"] * u
    each = stats.norm(means, draws["noise_sd"]).logpdf(z)
    waic = -2 * (np.log(np.exp(each).mean(axis=0)) - each.var(axis=0)).sum()
    dic = (
        -2
        * (
            2 * each.mean(axis=0)
            - stats.norm(means.mean(axis=0), draws["noise_sd"].mean()).logpdf(z)
        ).sum()
    )
    assert_allclose(row["log_marginal_likelihood"], evidence, atol=0.06)
    assert_allclose(row[["waic", "dic"]], [waic, dic], atol=0.4)
    assert_allclose(row["elpd_loo"], -waic / 2, atol=0.3)


@pytest.mark.usefixtures("short_chains")
def test_compare_puts_the_true_model_first_with_paired_errors(fit, study):
    others = [
        aq.Model(formula, study.monitors) for formula in ("log(pm10) ~ 1", "pm10 ~ rw1(year)")
    ]
    table = aq.compare(*others, fit, n_folds=5, seed=1)
    assert table.index[0] == fit.model.formula
    assert (
        table["elpd_loo"].idxmax()
        == table["dic"].idxmin()
        == table["log_marginal_likelihood"].idxmax()
        == table.index[0]
    )
    assert (table[["crps_diff", "crps_diff_se", "elpd_loo_diff"]].iloc[0] == 0).all()
    assert (table["crps_diff_se"].iloc[1:] > 0).all()
    assert np.ptp(table["elpd_loo"].iloc[1:]) < 30  # The two scales have been made comparable.

    errors = (
        aq.cross_validate(fit, n_folds=5, seed=1)
        .predictions["crps"]
        .groupby(study.monitors["site"])
    )
    sums, counts, picks = (
        errors.sum().to_numpy(),
        errors.size().to_numpy(),
        np.random.default_rng(0).integers(20, size=(4000, 20)),
    )
    assert_allclose(
        table["crps_se"].iloc[0], (sums[picks].sum(1) / counts[picks].sum(1)).std(), rtol=0.1
    )


@pytest.mark.usefixtures("short_chains")
def test_compare_uses_the_same_folds_and_readings():
    fit = aq.Model("z ~ u", DATA).fit()
    table = aq.compare({"a": fit, "b": fit}, folds=ShuffleSplit(2, test_size=0.3))
    assert pd.unique(table["rmse"]).size == 1
    with pytest.raises(aq.InputError, match="same readings"):
        aq.compare(fit, aq.Model("z ~ u", DATA.iloc[1:]))


@pytest.mark.filterwarnings("ignore::bayesaq.MeshWarning")
def test_folds_at_the_sites_need_no_variances_between_them(monkeypatch):
    data = aq.simulate.network(aq.simulate.region(100), 12, 0)
    data["z"] = np.random.default_rng(0).normal(size=len(data))
    mesh, priors = aq.Mesh.build(data, max_edge=25), {"matern_range": 150, "matern_sd": 1}
    fit = aq.Model("z ~ matern()", data, mesh=mesh, priors=priors | {"noise_sd": 1}).fit()
    monkeypatch.delattr(spde.MeshMatern, "_neighbours")
    assert np.isfinite(aq.cross_validate(fit, "site", 3).scores["rmse"])
    assert np.isfinite(fit.predict(data)["sd"]).all()
