import geopandas as gpd
import numpy as np
import oracle
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import bayesaq as aq
from bayesaq.geography.plane import as_xy
from bayesaq.preferential.history import ReportingHistory
from bayesaq.preferential.statistic import extreme_ranks, extremeness, mean_distances
from bayesaq.preferential.testing import PreparedTest

REGION = aq.simulate.region(100)
FIELD = aq.simulate.Field(REGION, 30, seed=2)
KNOWN = {"matern_range": 30, "matern_sd": 1, "noise_sd": 0.1}


def survey(preference=0, clustering=0, sites=40):
    data = aq.simulate.network(
        REGION, sites, clustering, 1, log_intensity=lambda points: preference * FIELD(points)
    )
    data["z"] = FIELD(data) + np.random.default_rng(0).normal(0, 0.1, sites)
    return data


def fitted(data, formula="z ~ matern()", priors=KNOWN):
    return aq.Model(formula, data, region=REGION, mesh="exact", priors=priors).fit()


def districts():
    left, bottom, right, top = REGION.total_bounds
    middle = (left + right) / 2
    halves = [shapely.box(a, bottom, b, top) for a, b in ((left, middle), (middle, right))]
    return gpd.GeoDataFrame({"most": [10, 30], "density": [1.0, 9.0]}, geometry=halves, crs=4326)


@given(st.integers(0, 999), st.integers(6, 40), st.integers(1, 5), st.booleans())
def test_the_statistic_equals_a_plain_one(seed, sites, neighbours, ties):
    rng = np.random.default_rng(seed)
    xy, values = rng.uniform(0, 500, (sites, 2)), rng.normal(size=sites).round(0 if ties else 9)
    expected = oracle.watson(xy, values, neighbours)
    assert abs(aq.neighbour_correlation(xy, values, neighbours) - expected) < 1e-9


def test_networks_that_share_a_tree_do_not_see_each_other():
    networks = np.random.default_rng(0).normal(size=(5, 7, 2)) @ [1, 1j]
    alone = [mean_distances(each[None], [2, 6])[:, 0] for each in networks]
    assert_allclose(mean_distances(networks, [2, 6]), np.swapaxes(alone, 0, 1))


@given(st.integers(0, 999), st.integers(1, 30))
def test_simultaneous_p_values_hold_their_level(seed, columns):
    curves = np.random.default_rng(seed).normal(size=(200, columns)).cumsum(axis=1)
    for tail in ("both", "lower", "upper"):
        assert 0.035 <= (extremeness(extreme_ranks(curves, tail)) <= 0.05).mean() <= 0.05


def test_one_two_sided_p_value_doubles_a_tail():
    values = np.arange(100.0)[:, None] ** 3
    assert extremeness(extreme_ranks(values))[[2, 97]].tolist() == [0.06, 0.06]
    lower, upper = (extremeness(extreme_ranks(values, tail)) for tail in ("lower", "upper"))
    assert lower[2] == upper[97] == 0.03


def test_rho_is_that_of_the_predicted_field(fit, study):
    sites = study.monitors.query("year == 2022").drop_duplicates("site")
    xy = as_xy(fit.model.plane.places(sites.geometry))
    test = aq.preferential_test(fit, time=2022, neighbours=2, simulations=39)
    assert abs(test.rho - oracle.watson(xy, fit.predict(sites, term="matern")["mean"], 2)) < 1e-9
    assert test.table["sites"].item() == len(sites)  # Co-located instruments are one site.


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"null": "clustered"},
        {"null": "uniform"},
        {"null": "uniform", "method": "draws"},
        {"null": "uniform", "method": "procedure"},
    ],
    ids=str,
)
def test_every_null_finds_a_strong_preference_and_its_side(options):
    tests = [
        aq.preferential_test(fitted(survey(each, sites=90)), simulations=199, **options)
        for each in (1.5, -1.5, 0)
    ]
    high, low, neither = tests
    assert max(high.p_high, low.p_low) < 0.05 < neither.p_value
    assert high.rho < 0 < low.rho
    assert "finds no preference" in neither.statement
    assert options.get("null", "copies").removesuffix("ed") in str(high)
    assert high.simulated.shape == (199, 1, 1)


def test_the_default_null_is_that_of_new_fields_at_the_same_sites():
    fit, rng = fitted(survey(clustering=0.8, sites=20)), np.random.default_rng(0)
    xy = as_xy(fit.model.rows.places)
    field = oracle.matern(xy, 30)
    readings = field + 0.1**2 * np.eye(20) + 25 * fit.model.values.var()
    kriged = rng.multivariate_normal(np.zeros(20), readings, 800) @ np.linalg.solve(readings, field)
    plain = [oracle.watson(xy, each, 3) for each in kriged]
    assert (
        stats.ks_2samp(aq.preferential_test(fit, simulations=1000).simulated.ravel(), plain).pvalue
        > 0.01
    )


def test_years_share_their_sites_and_field_in_the_null(fit):
    for null in ("observed", "uniform"):
        test = aq.preferential_test(fit, time="all", neighbours=[1, 3], null=null, simulations=199)
        assert np.corrcoef(test.simulated[:, 3:5, 1].T)[0, 1] > 0.6, null
        outside = ~test.table["rho"].between(test.table["lower"], test.table["upper"])
        assert outside.any() == (test.p_value <= 0.05)
        assert "one p-value for 8 times from 2017 to 2024" in test.statement
    history = test.history
    assert (history["sites"].diff()[1:] == (history["opened"] - history["closed"])[1:]).all()
    expected = history.corr("spearman")["rho"][["opened", "closed"]]
    assert_allclose(test.turnover(), expected)
    assert list(test.autocorrelation()) == ["acf", "pacf"]
    assert [len(test.plot(kind).axes) for kind in ("null", "neighbours", "time")] == [1, 1, 4]


def networks(model, count=50, **options):
    siting = PreparedTest(model, null="uniform", **options).siting
    return siting.independent(count, np.random.default_rng(0)).places


def in_the_east(model, places):
    points = model.plane.points(places.ravel()).to_crs(4326)
    return points.within(districts().geometry[1]).to_numpy().reshape(places.shape)


def test_null_networks_keep_to_their_rules():
    model = fitted(survey()).model
    assert mean_distances(networks(model, spacing=6), [1]).min() >= 6
    east = in_the_east(model, networks(model, districts=districts(), cap="most")).sum(axis=1)
    assert abs(east - 30).max() <= 2  # A site stands anywhere in its cell, whose centre counts.

    offered = aq.simulate.network(REGION, 5, seed=9)
    allowed = np.append(model.rows.places, model.plane.places(offered.geometry))
    for network in networks(model, candidates=offered):
        assert len(set(network)) == 40
        assert np.isin(network, allowed).all()


def test_a_fitted_intensity_gives_the_real_share_of_sites():
    data = aq.simulate.network(REGION, 60, 0, log_intensity=lambda at: 2.0 * (at.x > 0))
    model = fitted(data.assign(z=FIELD(data))).model
    places = networks(model, 200, intensity="log(density)", layer=districts())
    real = in_the_east(model, model.rows.places).mean()
    assert real > 0.7
    assert abs(in_the_east(model, places).mean() - real) < 0.02


@pytest.mark.parametrize("clustering", [0, 0.9])
def test_clustered_networks_are_as_clustered_as_the_real_one(clustering):
    model = fitted(survey(clustering=clustering)).model
    real = model.rows.places
    places = PreparedTest(model, null="clustered").siting.clustered(
        real, 100, np.random.default_rng(0)
    )[1]
    ours, theirs = (np.log(mean_distances(x, [3])).mean() for x in (places, real[None]))
    assert abs(ours - theirs) < 0.15


def test_sites_outside_the_region_are_left_out_and_counted():
    fit = fitted(survey())
    test = aq.preferential_test(fit, districts()[:1], simulations=39)
    assert test.outside == in_the_east(fit.model, fit.model.rows.places).sum()
    assert test.table["sites"].item() == 40 - test.outside
    assert f"{test.outside} sites outside" in test.statement


def test_instruments_a_few_metres_apart_are_one_site():
    data = survey().to_crs(32626)
    twins = data[:10].assign(site=lambda x: x["site"] + "b", geometry=data[:10].translate(5))
    test = aq.preferential_test(fitted(pd.concat([data, twins])), simulations=39)
    assert test.table["sites"].item() == 40


def test_covariates_and_dates_need_nothing_more(study):
    data = study.monitors.assign(wind=lambda x: np.sin(np.arange(len(x))))
    data["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["year"] - 2017, "D")
    model = aq.Model("log(pm10) ~ wind + iid(site) + exponential():ar1(date)", data)
    fit = model.fit(method="mode")
    tests = [
        aq.preferential_test(fit, time="2020-01-03", simulations=39, seed=seed, null="uniform")
        for seed in (1, 1, 2)
    ]
    assert "at date 2020-01-03" in tests[0].statement
    assert "convex hull" in tests[0].statement
    assert (tests[0].simulated == tests[1].simulated).all()
    assert (tests[0].simulated != tests[2].simulated).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": 1999}, "No site has a reading at year 1999. The data runs from 2017 to 2024"),
        ({"time": []}, "one time, a list"),
        ({"neighbours": 30}, "needs 32 sites"),
        ({"neighbours": [1, 0]}, "neighbours is 0"),
        ({"simulations": 5}, "39 or more"),
        ({"region": aq.simulate.region(centre=(10, 10))}, "holds 0 of the model's 20 sites"),
        ({"null": "observed", "spacing": 3}, "leaves the sites where they are"),
        ({"spacing": 500}, "no room for site 2"),
        ({"candidates": districts()}, "candidates are points"),
        ({"intensity": "density", "layer": pd.concat([districts()] * 2)}, "rows for one polygon"),
        ({"districts": districts().assign(most=-1), "cap": "most"}, "is not a count"),
        ({"cap": 3}, "districts and cap go together"),
        ({"intensity": "density"}, "intensity and layer go together"),
        ({"intensity": "people", "layer": aq.simulate.region(400)}, "no column 'people'"),
        ({"intensity": "density", "layer": districts()[:1]}, "does not cover the region"),
    ],
)
def test_impossible_tests_get_clear_errors(fit, options, message):
    with pytest.raises(aq.InputError, match=message):
        aq.preferential_test(fit, **{"simulations": 39} | options)


def test_a_model_without_a_field_cannot_be_tested():
    with pytest.raises(aq.InputError, match="no field"):
        aq.preferential_test(fitted(survey(), "z ~ 1", {"noise_sd": 1}))


def test_site_history():
    sites = aq.simulate.network(REGION, 4)
    years = [[1, 2, 5], [3, 5], [1, 2], [2, 4]]
    data = sites.assign(year=years).explode("year").astype({"year": int})
    history = aq.site_history(data).groupby(data["site"]).first()
    assert list(history) == ["continuous", "added", "removed", "temporary"]

    days = pd.date_range("2020-01-01", "2020-12-31")
    daily = sites.assign(date=[days, days[4::6], days[150:], days[:90]]).explode("date")
    history = aq.site_history(daily.astype({"date": "M8[s]"})).groupby(daily["site"]).first()
    assert list(history) == ["continuous", "continuous", "added", "removed"]


def test_a_missed_day_is_no_closure():
    reporting = np.ones((2, 12), bool)
    reporting[0, 4:7] = reporting[1, 6:] = False
    changes = ReportingHistory(reporting, np.arange(12) // 2).changes(np.arange(12))
    assert changes["opened"].sum() == 0
    assert list(np.flatnonzero(changes["closed"] > 0)) == [6]
    assert changes.loc[0, ["opened", "closed"]].isna().all()  # Nothing came before.


def test_few_candidates_are_tested_with_a_remark_and_not_fitted():
    fit, offered = fitted(survey()), aq.simulate.network(REGION, 2, seed=9)
    test = aq.preferential_test(fit, candidates=offered, simulations=39)
    assert "little power" in test.statement
    with pytest.raises(aq.InputError, match="took most of the 42 candidate places"):
        aq.preferential_fit(fit, candidates=offered)


def test_the_statistic_projects_points_itself():
    data = survey(2)
    plain = aq.neighbour_correlation(as_xy(fitted(data).model.rows.places), data["z"])
    assert aq.neighbour_correlation(data, data["z"]) == pytest.approx(plain)


def test_history_is_a_model_term(study):
    data = study.monitors.assign(history=aq.site_history(study.monitors, "pm10"))
    summary = aq.Model("log(pm10) ~ history", data).fit(method="mode").summary()
    assert "history[T.added]" in summary.index


def test_default_p_values_have_a_monte_carlo_error_under_two_hundredths():
    fit = fitted(survey(sites=15))
    tests = [aq.preferential_test(fit, seed=seed, progress=False) for seed in range(20)]
    median = np.median(tests[0].simulated)  # Here a two-sided p-value is least certain.
    assert np.std([2 * (each.simulated < median).mean() for each in tests]) < 0.02


def test_copying_or_reordering_rows_changes_no_statistic():
    data = survey(1)
    copied = pd.concat([data, data[:7]]).sample(frac=1, random_state=0)
    assert aq.neighbour_correlation(copied, copied["z"]) == aq.neighbour_correlation(
        data, data["z"]
    )
    once, again = (aq.preferential_test(fitted(x), null="uniform") for x in (data, copied))
    pd.testing.assert_frame_equal(again.table, once.table)


def test_a_sensor_that_moved_is_tested_where_it_stood():
    before = survey(clustering=1).to_crs(32626).assign(year=2020)
    shifts = np.random.default_rng(0).uniform(-650, 650, (40, 2))
    moved = gpd.points_from_xy(*(before.get_coordinates().to_numpy() + shifts).T, crs=32626)
    after = before.assign(year=2021).set_geometry(moved)
    model = fitted(pd.concat([before, after], ignore_index=True)).model
    sites = PreparedTest(model, time=2021).sites
    errors = np.abs(sites.places[sites.site_of_row] - model.rows.places)
    assert errors.max() < 0.2
    assert len(sites.places) > 75


def test_statistics_that_mean_nothing_are_left_out_or_refused():
    assert list(aq.preferential_test(fitted(survey()), simulations=39).history) == ["sites", "rho"]
    with pytest.raises(aq.InputError, match="Every value is 3"):
        aq.neighbour_correlation(survey(), np.full(40, 3))
    lattice = aq.grid(REGION, 12).assign(z=FIELD)
    with pytest.raises(aq.InputError, match="as on a lattice"):
        aq.preferential_test(fitted(lattice), neighbours=1)
