"""The panel engine, against the exact solvers and sampler."""

import numpy as np
import numpyro
import oracle
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import density_of, engine_of, set_thresholds
from numpy.testing import assert_allclose, assert_array_equal

import bayesaq as aq
from bayesaq import terms as parts
from bayesaq.algebra.solvers.chains import Chain
from bayesaq.algebra.solvers.kronecker import TIGHT, Panel, PanelSystem
from bayesaq.algebra.solvers.system import System
from bayesaq.inference.density import Density
from bayesaq.inference.scoring import _Climber
from bayesaq.model.pointwise import Pointwise
from bayesaq.validation.joint import Hiding, drawn_readings

FIELD = {"matern_range": 60, "matern_sd": 0.2, "noise_sd": 0.08}
SPACETIME = FIELD | {
    "matern_rho": 0.8,
    "rw1_sd": 0.05,
    "static_sd": 0.1,
    "site_sd": 0.05,
    "drift_sd": 0.04,
}
CASES = {
    "x + spacetime(year)": SPACETIME,
    "C(instrument) + matern():ar1(year)": FIELD | {"matern_rho": 0.97},
    "ar1(year, name='day') + iid(site) + matern():iid(year)": FIELD
    | {"day_sd": 0.1, "day_rho": 0.5, "iid_sd": 0.1},
}


@pytest.fixture(scope="module")
def network():
    """It has gaps, a year without readings, replicates with their own covariates, and weights."""
    study = aq.simulate.study(sites=18, years=14, seed=2)
    data, rng = study.monitors.query("year != 2015"), np.random.default_rng(0)
    return study, data.assign(x=rng.normal(size=len(data)), w=rng.uniform(0.5, 2, len(data)))


def places_of(study, data):
    cells = aq.grid(study.region, 30).to_crs(4326).assign(x=0.5, instrument=1, site="new")
    times = 2008, 2012, 2015, 2016.5, 2024, 2027
    return pd.concat(
        [*(cells.assign(year=x) for x in times), data.iloc[::9]], ignore_index=True
    ).fillna({"w": 1})


@given(st.lists(st.integers(1, 9), min_size=2, max_size=8), st.sampled_from([0, 0.3, 0.99]))
def test_a_chain_is_its_covariance(gaps, rho):
    times, wanted = np.cumsum(gaps).astype(float), np.array([-2, 1.5, 4, 7.25, 90])
    chain, covariance = Chain(times, rho), rho ** np.abs(times[:, None] - times)
    identity, cross = np.eye(len(times)), rho ** np.abs(wanted[:, None] - times)
    assert_allclose(chain.correlate(identity), covariance, atol=1e-9)
    assert_allclose(chain.precision @ covariance, identity, atol=1e-9)
    assert_allclose(chain.draw(identity).T @ chain.draw(identity), covariance, atol=1e-9)
    weights = np.linalg.solve(covariance, cross.T)
    assert_allclose(chain.bridge(wanted)(identity), weights, atol=1e-9)
    assert_allclose(chain.bridge(wanted).fresh, 1 - (cross.T * weights).sum(axis=0), atol=1e-9)


@pytest.mark.parametrize("terms", CASES)
def test_predictions_equal_the_exact_solvers(network, terms):
    model = aq.Model(
        f"log(pm10) ~ {terms}", network[1], mesh="exact", priors=CASES[terms], weights="w"
    )
    exact, panel, places = model.fit(), model.fit(method="panel"), places_of(*network)
    assert panel.plan.engine == "panel" != exact.plan.engine
    assert_allclose(panel.summary()[["mean", "sd"]], exact.summary()[["mean", "sd"]], atol=1e-5)
    for term, slack in ((None, 0.025), ("matern", 0.06)):
        ours, theirs = (x.predict(places, scale="model", term=term) for x in (panel, exact))
        assert (abs(ours["mean"] - theirs["mean"]) < 0.002 * theirs["sd"]).all()
        assert_allclose(ours["sd"], theirs["sd"], rtol=slack)
    assert_allclose(panel.predict(places.iloc[[40]]), panel.predict(places).iloc[[40]], rtol=1e-5)


def test_variances_are_the_exact_solvers_where_few_readings_are_missing(network):
    """With equal noise, they come from the missing cells and not from the readings."""
    data = network[1].drop_duplicates(["site", "year"]).sample(frac=0.85, random_state=0)
    model = aq.Model("log(pm10) ~ x + spacetime(year)", data, mesh="exact", priors=SPACETIME)
    fits, places = (model.fit(method="panel"), model.fit()), places_of(*network)
    ours, theirs = (fit.predict(places, scale="model")["sd"] for fit in fits)
    assert_allclose(ours, theirs, rtol=0.025)


@pytest.mark.parametrize("seed", range(3))
def test_a_silent_district_and_a_brief_site_take_few_iterations(seed):
    rng, sites, days = np.random.default_rng(seed), 48, 30
    xy = rng.normal(size=(sites, 2)) * 15 + 200 * (np.arange(sites)[:, None] // 12)
    field, (site, day) = oracle.matern(xy, 300), np.divmod(np.arange(sites * days), days)
    is_read = ((site >= 12) | (day > 20)) & ((site != 30) | (day < 2)) & (day % (1 + site % 3) == 0)
    rows = np.flatnonzero(is_read).repeat(1 + (rng.random(is_read.sum()) < 0.1))
    dynamic, static = field + 0.03 * np.eye(sites), 0.2 * field + 0.05 * np.eye(sites)
    noise, in_time = np.full(len(rows), 0.08), 0.8 ** np.abs(day[:days, None] - day[:days])
    panel = Panel(np.arange(days, dtype=float), sites, rows, 0, 1, None)
    solver = PanelSystem(panel, System([dynamic, static], [0.8, 1.0], noise))
    whole = np.kron(dynamic, in_time) + np.kron(static, np.ones((days, days)))
    covariance = whole[np.ix_(rows, rows)] + np.diag(noise)
    white = rng.normal(size=(len(rows), 1))
    solved = solver.solve(np.linalg.cholesky(covariance) @ white, TIGHT)
    assert_allclose(solver.gram(solved, solved), white.T @ white, rtol=1e-5)
    assert solver.iterations < 50


@pytest.mark.parametrize(
    ("trend", "priors", "days"),
    [
        ("rw1", {"day_sd": 0.05}, 30),
        ("rw1", {"day_sd": 0.05}, 400),
        ("rw1", {"day_sd": 0.003}, 400),
        ("ar1", {"day_sd": 0.2, "day_rho": 0.8}, 400),
        ("iid", {"day_sd": 0.2, "matern_rho": 0.95}, 400),
    ],
)
def test_a_trends_sd_is_the_exact_solvers_with_the_fewest_simulations(
    monkeypatch, trend, priors, days
):
    """Sites open one by one, most are read on every other day, and all stop for a while."""
    set_thresholds(monkeypatch, panel_variance_seconds=0)
    site, day = np.tile(range(12), days), np.arange(days).repeat(12)
    data = aq.simulate.network(aq.simulate.region(200), 12).iloc[site]
    data = data.assign(site=site, day=day, season=np.sin(day / 58))
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    is_read = (site <= 2 + 20 * day / days) & ((site < 3) | (day % 2 == 0))
    data = data[is_read & (abs(day / days - 0.7) > 0.04)]
    formula = f"y ~ season + {trend}(day, name='day') + iid(site) + matern():ar1(day)"
    priors = FIELD | {"matern_rho": 0.7, "iid_sd": 0.2} | priors
    model = aq.Model(formula, data, mesh="exact", priors=priors)
    wanted = data.iloc[[0] * (days + 10)].assign(day=np.arange(-5, days + 5))
    fits = model.fit(method="panel"), model.fit(method="independence")
    ours, theirs = (fit.predict(wanted, term="day")["sd"] for fit in fits)
    assert_allclose(ours, theirs, rtol=0.03 if days > 40 else 0.002)


def test_draws_equal_the_exact_solvers_whatever_their_number(network):
    model = aq.Model("log(pm10) ~ x + spacetime(year)", network[1], mesh="exact", priors=SPACETIME)
    exact, panel, places = model.fit(), model.fit(method="panel"), places_of(*network)
    draws = panel.draws(places, 12, scale="model")
    assert_allclose(draws[:8], exact.draws(places, 8, scale="model"), atol=0.01)
    assert_allclose(panel.draws(places.iloc[5:9], 3, scale="model"), draws[:3, 5:9], atol=1e-5)


def test_the_score_is_the_exact_likelihoods_slope(network):
    formula = "log(pm10) ~ smooth(x, k=5) + spacetime(year)"
    model = aq.Model(formula, network[1], mesh="exact", likelihood="normal(by=instrument)")
    prior, exact = Density.of_priors(model.program), density_of(model)
    steps, score = 1e-4 * np.eye(prior.dimension), engine_of(model, "panel").score(seed=0)
    slope = (exact(steps) - exact(-steps) - prior(steps) + prior(-steps)) / 2e-4
    _Climber(model.program, score, lambda _: None).move(0 * slope, 1e-7)
    errors = (score.gradient(4000) - slope) / np.sqrt(np.diag(score.information(1e-6)))
    assert np.abs(errors).max() < 0.12


@pytest.mark.usefixtures("short_chains")
@pytest.mark.slow
def test_the_posterior_is_close_to_the_exact_samplers_and_survives_saving(tmp_path):
    data = aq.simulate.study(sites=40, years=16, seed=2).monitors
    model = aq.Model("log(pm10) ~ rw1(year) + matern():ar1(year)", data, mesh="exact")
    exact, fit = model.fit(1, draws=1000).summary(), model.fit(1, method="panel")
    assert fit.method == "panel"
    assert (abs(fit.summary()["mean"] - exact["mean"]) < 0.25 * exact["sd"]).all()
    assert_allclose(fit.summary()["sd"], exact["sd"], rtol=0.15)
    assert np.isfinite(Pointwise.of(fit.inference).log_likelihood()).all()
    fit.save(tmp_path / "fit.nc")
    later = data.assign(year=2026)
    assert_array_equal(aq.load(tmp_path / "fit.nc").predict(later), fit.predict(later))

    quick, refitted = (
        aq.cross_validate(fit, n_folds=2, refit=x).predictions for x in (False, True)
    )
    assert (abs(quick["mean"] - refitted["mean"]) / refitted["sd"]).mean() < 0.1


def test_the_engine_is_chosen_by_cost_and_by_model(network, monkeypatch):
    def chosen(terms, **options):
        return aq.Model(f"pm10 ~ {terms}", big, **options).plan().engine == "panel"

    big = aq.simulate.study(sites=160, years=30).monitors
    assert chosen("spacetime(year)")
    assert not chosen("matern(name='own') + matern():ar1(year)")
    assert not chosen("rw2(year) + matern():ar1(year)")
    assert aq.Model("pm10 ~ spacetime(year)", network[1]).plan().engine != "panel"
    for terms, likelihood in (
        ("rw2(year) + matern():ar1(year)", "normal"),
        ("spacetime(year)", "student_t"),
    ):
        with pytest.raises(aq.InputError, match="panel engine cannot"):
            aq.Model(f"pm10 ~ {terms}", big, likelihood=likelihood).fit(method="panel")
    monkeypatch.setattr("bayesaq.runtime.resources.memory_limit", lambda: 7e8)
    assert chosen("spacetime(year)")
    with pytest.raises(aq.InputError, match=r"needs about .* block engine needs far less"):
        aq.Model("pm10 ~ rw2(year) + matern():ar1(year)", big).fit(method="independence")


def test_a_field_that_hardly_moves_keeps_its_precision(network):
    priors = SPACETIME | {"matern_rho": 1 - 1e-8}
    model = aq.Model("log(pm10) ~ spacetime(year)", network[1], mesh="exact", priors=priors)
    ours, theirs = (model.fit(method=x).predict(places_of(*network)) for x in ("panel", "auto"))
    assert (abs(ours["median"] - theirs["median"]) < 0.005 * theirs["sd"]).all()


@pytest.mark.slow
def test_each_rows_likelihood_is_near_the_exact_one(network):
    priors = {k: x for k, x in SPACETIME.items() if k != "matern_sd"}
    model = aq.Model("log(pm10) ~ spacetime(year)", network[1], mesh="exact", priors=priors)
    fit = model.fit(1, method="panel", draws=300)
    exact = model.like(priors=priors | {"matern_sd": fit.summary()["mean"]["matern_sd"]}).fit()
    assert_allclose(
        fit.idata["log_likelihood"]["pm10"].mean(["chain", "draw"]),
        Pointwise.of(exact.inference).left_out_densities[0],
        rtol=0.1,
        atol=0.15,
    )


def test_a_coefficient_that_a_program_samples_keeps_its_spread(network):
    def program():
        slope = numpyro.sample("slope", numpyro.distributions.Normal(0, 1)) * parts.covariate("x")
        field = parts.matern(60, sd=0.2) * parts.ar1("year", rho=0.8)
        return parts.normal("log(pm10)", slope + field, 0.08)

    fit = aq.Model(program, network[1], mesh="exact").fit(1, method="panel", draws=300)
    assert_allclose(fit.posterior["x"], fit.posterior["slope"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesaq.errors.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_white_noise_is_not_taken_for_a_field(seed):
    """Without a spatial signal, several variances near zero and stand in for each other."""
    data, rng = aq.simulate.study(sites=150, years=30).monitors, np.random.default_rng(seed)
    data["pm10"] = rng.normal(3, 0.1, len(data))
    fit = aq.Model("pm10 ~ spacetime(year)", data).fit(seed, method="panel")
    elsewhere = data.head(5).set_geometry(data.head(5).translate(0.01, 0.01))
    assert_allclose(fit.predict(elsewhere, target="measurement")["sd"], 0.1, rtol=0.06)
    assert fit.summary()["mean"]["matern_sd"] < 0.05


def test_iterations_that_fail_give_a_clear_error(network, monkeypatch):
    monkeypatch.setattr("bayesaq.algebra.solvers.kronecker._MOST_ITERATIONS", 1)
    with pytest.raises(aq.InputError, match="cannot solve"):
        aq.Model("log(pm10) ~ spacetime(year)", network[1]).fit(method="panel")


def test_draws_of_hidden_sites_have_the_exact_solvers_spread(network):
    model = aq.Model("log(pm10) ~ spacetime(year)", network[1], mesh="exact", priors=SPACETIME)
    hidden = np.flatnonzero(model.data["site"].isin(model.data["site"].unique()[:2]))
    panel, exact = (
        Hiding(model.fit(method=x).inference, np.empty((8, 0)), hidden).predictive()
        for x in ("panel", "auto")
    )
    rows = model.rows.take(hidden)
    draws, (mean, sd) = drawn_readings(panel, rows, 0), exact.measurements(rows).moments()
    assert abs(np.mean(((draws - mean) / sd) ** 2) - 1) < 0.12
