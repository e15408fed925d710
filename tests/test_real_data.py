"""Against sdmTMB and the papers. These need BAYESAQ_DATA."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pytest
import workloads
from numpy.testing import assert_allclose

import bayesaq as aq

MODELS = Path(__file__).parents[1] / "models"
NAMES = "matern_range", "matern_sd", "matern_rho", "noise_sd", "rw1_sd"
SDMTMB = {
    "basin": ((152.136517, 0.70484165, 0.99683006, 0.11263678, 0.07373359), 450.893940),
    "piemonte": ((275.829847, 1.13509090, 0.96032542, 0.18056119), -402.255392),
    "national": ((676.065014, 0.28990216, 0.89706385, 0.11817420, 0.05439157), 6261.248846),
}


@pytest.mark.parametrize("name", SDMTMB)
def test_the_log_likelihood_equals_sdmtmbs(reference, name):
    work, (values, expected) = workloads.load(reference, name), SDMTMB[name]
    model = aq.Model(work.formula, work.data, mesh=work.mesh)
    assert abs(model.log_likelihood(**dict(zip(NAMES, values, strict=False))) - expected) < 1e-5


@pytest.mark.filterwarnings("ignore::bayesaq.MeshWarning")
@pytest.mark.parametrize("name", ["basin", "piemonte"])
def test_fitted_values_equal_sdmtmbs(reference, name):
    work, priors = workloads.load(reference, name), dict(zip(NAMES, SDMTMB[name][0], strict=False))
    fit = aq.Model(work.formula, work.data, mesh=work.mesh, priors=priors).fit()
    assert_allclose(
        fit.fitted()["mean"], pd.read_csv(reference / name / "sdmtmb_fitted.csv")["est"], atol=1e-3
    )


@pytest.fixture(scope="module")
def basin(real_data):
    monitors = aq.read_monitors(real_data / "socab_pm10/socab_inside_polygon.csv")
    region = real_data / "socab_pm10/socab_boundary.geojson"
    return aq.Model("log(pm10) ~ rw1(year) + matern():ar1(year)", monitors, region=region).fit(
        seed=1
    )


def test_the_basins_intervals_hold_the_published_values(basin):
    fit, summary = basin, basin.summary()
    assert fit.converged
    assert fit.mesh_accuracy[0].error < 0.1
    for name, value in {"matern_range": 23.9, "matern_sd": 0.273, "matern_rho": 0.992}.items():
        assert summary["lower"][name] < value < summary["upper"][name]


@pytest.mark.filterwarnings("ignore::bayesaq.MeshWarning")
def test_piemonte_agrees_with_the_published_posterior(real_data, reference):
    work = workloads.load(reference, "piemonte")
    fit = aq.Model(work.formula, work.data, mesh=work.mesh).fit(seed=1)
    assert fit.converged
    draws = fit.posterior.rename(matern_range="range_km", matern_rho="ar1")
    draws = draws.assign(sigma2_eps=draws["noise_sd"] ** 2, sigma2_omega=draws["matern_sd"] ** 2)
    for name, row in pd.read_csv(
        real_data / "piemonte_pm10/published_posterior.csv", index_col=0
    ).iterrows():
        rounding = 0.005 if name in work.covariates else 0
        assert abs(draws[name].mean() - row["mean"]) < 0.3 * row["sd"] + rounding, name
        assert abs(draws[name].std() - row["sd"]) < 0.25 * row["sd"] + rounding, name


@pytest.mark.slow
def test_piemontes_validation_stations(real_data):
    results = runpy.run_path(str(MODELS / "piemonte/model.py"))
    assert results["fit"].converged
    assert results["rmse"] <= 0.340
    assert 0.93 <= results["coverage"] <= 0.97


@pytest.mark.slow
@pytest.mark.parametrize("case", ["galicia", "bradford", "19 sites"])
def test_small_posteriors_match_quadrature(real_data, case):
    if case == "galicia":
        data = aq.read_monitors(real_data / "galicia_lead/galicia.csv", crs=32629).query(
            "survey == 1997"
        )
        model = aq.Model("log(lead) ~ matern()", data)
    else:
        data = aq.read_monitors(real_data / "bradford_lur/sites.csv", crs=27700)
        model = aq.Model("log(NO2conc) ~ matern()", data.head(19 if case == "19 sites" else None))
    mean, variance = model.values.mean(), 25 * model.values.var()
    oracle.check_moments(
        model.fit(seed=1), oracle.survey_posterior(model, oracle.matern, mean, variance)
    )


@pytest.mark.parametrize("folds", ["row", "site"])
def test_the_basins_held_out_intervals_cover(basin, folds):
    assert 0.93 <= aq.cross_validate(basin, folds, seed=1).scores["coverage"] <= 0.97


@pytest.mark.parametrize(
    ("case", "published"),
    [
        ("basin_2019", {1: -0.597590, 2: -0.772932, 3: -0.845113}),
        ("galicia_1997", {1: 0.425072, 2: 0.408602, 3: 0.405914}),
        ("galicia_2000", {3: 0.147}),
    ],
)
def test_the_statistic_equals_pstestrs(reference, case, published):
    sites = pd.read_csv(reference / f"pstestr/{case}_sites.csv")
    xy = sites[["x", "y"]].to_numpy()
    for k, value in published.items():
        rho = aq.neighbour_correlation(xy, sites["latent"], k)
        assert round(rho, len(str(abs(value))) - 2) == value
        assert abs(rho - oracle.watson(xy, sites["latent"], k)) < 1e-9


def test_the_basins_sites_favour_high_pm10(basin):
    for null in ("uniform", "observed"):
        test = aq.preferential_test(basin, time=2019, null=null, seed=1)
        assert abs(test.rho + 0.82) < 0.05
        assert test.p_value < 0.02


def galicia(real_data, year):
    data = aq.read_monitors(real_data / "galicia_lead/galicia.csv", crs=32629)
    region = real_data / "galicia_lead/galicia_boundary.geojson"
    return aq.Model(
        "log(lead) ~ matern()", data[data["survey"] == year], region=region, mesh="exact"
    )


def test_galicias_survey_leans_toward_low_lead_and_its_lattice_does_not(real_data):
    survey, lattice = (
        aq.preferential_test(galicia(real_data, year).fit(method="mode"), null="uniform")
        for year in (1997, 2000)
    )
    assert abs(survey.rho - 0.4) < 0.06
    assert survey.p_low < 0.1
    assert lattice.p_value > 0.2
    assert (survey.outside, lattice.outside) == (1, 18)


@pytest.mark.slow
def test_galicias_clusters_leave_next_to_no_correction(real_data):
    """From seed to seed the correction has an sd of 0.7%, so its sign means nothing."""
    joint = aq.preferential_fit(galicia(real_data, 1997), seed=1)
    assert joint.summary()["mean"]["preference"] < 0
    means = joint.means()["mean"]["area"]
    assert means["naive"] > 1.05 * means["monitors"]
    assert abs(means["corrected"] / means["naive"] - 1) < 0.025


@pytest.mark.slow
@pytest.mark.parametrize("folds", ["row", "site"])
def test_shortcuts_agree_with_refits_on_the_basin(basin, folds):
    quick, slow = (aq.cross_validate(basin, folds, seed=1, refit=x).scores for x in (False, True))
    assert abs(quick["rmse"] / slow["rmse"] - 1) < 0.02
    assert abs(quick["coverage"] - slow["coverage"]) < 0.01


@pytest.mark.slow
def test_the_ar1_structures_are_ahead(real_data):
    table = runpy.run_path(str(MODELS / "basin/structures.py"))["table"]
    for best in (
        table["dic"].nsmallest(2),
        table["waic"].nsmallest(2),
        table["elpd_loo"].nlargest(2),
    ):
        assert best.index.str.contains("ar1").all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "options", "formula", "baseline"),
    [
        (
            "ny_ozone_2006/NYdata.csv",
            {},
            "sqrt(o8hrmax) ~ cMAXTMP + WDSP + RH + spacetime(date)",
            6.47,
        ),
        (
            "atlanta_pm25_daily/cmaq_aqs_matched.csv",
            {"crs": 5070, "unit": "km"},
            "sqrt(pm25) ~ ctm + spacetime(date)",
            4.03,
        ),
    ],
)
def test_leaving_out_each_site_beats_the_baseline(real_data, file, options, formula, baseline):
    model = aq.Model(formula, aq.read_monitors(real_data / file, **options))
    scores = aq.cross_validate(model, n_folds="all", seed=1).scores
    assert scores["rmse"] < scores["baseline_rmse"]
    assert abs(scores["baseline_rmse"] - baseline) < 0.02
    assert 0.93 <= scores["coverage"] <= 0.97


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesaq.ExtrapolationWarning")
@pytest.mark.parametrize("name", ["basin", "piemonte"])
def test_the_published_studies_run(real_data, tmp_path, name):
    fit, surface, report, _, problems = aq.run_study(MODELS / name / "study.toml", tmp_path)
    assert not problems
    assert "not computed" not in report.read_text(encoding="utf-8")
    assert not fit.mesh_problems
    assert np.nanmin(surface["sd"]) > 0
    assert "The fit converged" in report.read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_basin_is_one_model_written_three_ways(real_data):
    import pymc as pm

    from bayesaq import pymc as aqpm
    from bayesaq import terms

    study = runpy.run_path(str(MODELS / "basin/model.py"))
    data, priors = study["monitors"], aq.Model(study["basin"], study["monitors"]).priors
    with pm.Model():
        p = {name: aqpm.prior(name, prior) for name, prior in priors.items()}
        field = terms.matern(p["matern_range"], p["matern_sd"]) * terms.ar1("year", p["matern_rho"])
        readings = terms.normal("log(pm10)", terms.rw1("year", p["rw1_sd"]) + field, p["noise_sd"])
        model = aqpm.observe(readings, data, mesh="exact")
        trace = pm.sample(1000, tune=300, chains=1, nuts_sampler="numpyro", random_seed=1)
    with warnings.catch_warnings(action="ignore", category=aq.ConvergenceWarning):
        fits = [aqpm.to_fit(model, trace)]
    fits += [aq.Model(study["basin"], data, mesh="exact").fit(seed=1)]
    ours = aq.Model(model.formula, data, priors=priors, mesh="exact").fit(seed=2).summary()
    for fit in fits:
        gaps = (fit.summary()["mean"] - ours["mean"]).abs() / ours["sd"]
        assert gaps.max() < 0.2


@pytest.mark.slow
def test_heavy_tails_predict_the_basin_better(basin):
    fits = basin, basin.model.like(likelihood="student_t").fit(seed=1)
    normal, heavy = (aq.cross_validate(fit, "row", seed=1).scores for fit in fits)
    assert heavy["log_score"] < normal["log_score"] - 0.05
    assert 0.93 < heavy["coverage"] < 0.97


def test_the_panel_engine_agrees_with_sdmtmb(reference):
    work = workloads.load(reference, "national")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", aq.MeshWarning)  # The reference mesh is coarse.
        fit = aq.Model(work.formula, work.data, mesh=work.mesh).fit(seed=1)
    theirs = pd.Series(SDMTMB["national"][0], NAMES)
    ours = fit.summary().loc[theirs.index]
    assert fit.method == "panel"
    assert ((ours["mean"] - theirs).abs() < 0.5 * ours["sd"]).all()
