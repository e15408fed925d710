import geopandas as gpd
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesaq as aq
from bayesaq.engines.base import Engine
from bayesaq.engines.separable import surfaces

DATA = oracle.network()
NEW = oracle.new_rows(DATA)


def fixed_fit(study, data=None, formula="log(pm10) ~ rw1(year) + matern():ar1(year)", **options):
    data = study.monitors if data is None else data
    return aq.Model(formula, data, priors=study.parameters, **options).fit()


@pytest.mark.usefixtures("short_chains")
def test_any_crs_gives_the_same_predictions(short_fit, study, places):
    expected = short_fit.predict(places)
    for crs in (32626, 3857, "+proj=utm +zone=26 +units=km", "+proj=utm +zone=26 +units=ft"):
        assert_allclose(
            short_fit.predict(places.to_crs(crs)), expected, rtol=1e-6, err_msg=str(crs)
        )
        other = aq.Model(short_fit.model.formula, study.monitors.to_crs(crs), region=study.region)
        assert_allclose(other.fit(seed=1).predict(places), expected, rtol=1e-3, err_msg=str(crs))


def test_swapped_or_zero_coordinates_are_refused_by_row(fit, study):
    for x, y, message in ((40.1, -30.1, "row 4: .*swapped"), (0, 0, r"row 4: \(0, 0\)")):
        data = study.monitors.copy()
        data.loc[4, "geometry"] = gpd.points_from_xy([x], [y])[0]
        with pytest.raises(aq.InputError, match=message):
            aq.Model("pm10 ~ 1", data)
    swapped = study.monitors.set_geometry(study.monitors.transform(lambda xy: xy[:, ::-1]))
    with pytest.raises(aq.InputError, match=r"region is .* km from the nearest monitor"):
        aq.Model("pm10 ~ 1", swapped, region=study.region)


def test_a_place_off_the_mesh_is_an_error_with_a_count_and_both_boxes(fit):
    points = fit.model.plane.points(np.array([0, 3000, 3000 + 1j]))
    for method in (fit.predict, fit.draws):
        with pytest.raises(aq.InputError, match=r"2 places of 3 outside.*x 3,000.*mesh spans x"):
            method(gpd.GeoDataFrame({"year": [2020] * 3}, geometry=points))


@pytest.fixture(scope="module", params=["default mesh", "own mesh", "exact"])
def any_fit(request, study):
    mesh = {"default mesh": None, "exact": "exact"}.get(request.param, 0)
    if mesh == 0:
        mesh = aq.Mesh.build(study.monitors, study.region, max_edge=6, offset=(5, 150))
    priors = {"matern_range": 60.0}
    model = aq.Model(
        "log(pm10) ~ spacetime(year)", study.monitors, region=study.region, mesh=mesh, priors=priors
    )
    return model.fit(method="mode")


@pytest.mark.long
def test_a_row_does_not_depend_on_other_rows_their_order_or_the_tiles(any_fit, places, monkeypatch):
    places = pd.concat([places, any_fit.model.data.iloc[:3].to_crs(places.crs)], ignore_index=True)

    def both(rows, n=40):
        draws = any_fit.draws(rows, n, target="measurement").to_numpy()[:40]
        return np.column_stack([any_fit.predict(rows, thresholds=30), draws.T])

    whole = both(places)
    shuffled = np.random.default_rng(0).permutation(len(places))
    assert_allclose(both(places.iloc[shuffled], 70), whole[shuffled], rtol=1e-7, atol=1e-12)
    for row in (0, 7, len(places) - 1):
        assert_allclose(both(places.iloc[[row]])[0], whole[row], rtol=1e-7, atol=1e-12)
    monkeypatch.setattr(Engine, "tile_rows", lambda *_: 13)
    monkeypatch.setattr(surfaces, "_MOST_NUMBERS", 1)
    assert_allclose(both(places), whole, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("target", ["concentration", "measurement"])
def test_draws_agree_with_the_exact_marginals(fit, places, target):
    exact, draws = (
        fit.predict(places, target=target, thresholds=30),
        fit.draws(places, 3000, target=target),
    )
    assert draws.dims == ("draw", "row")
    assert np.abs((draws.mean("draw") - exact["mean"]) / exact["sd"].to_numpy()).max() < 0.08
    assert_allclose(draws.std("draw"), exact["sd"], rtol=0.08)
    assert_allclose((draws > 30).mean("draw"), exact["above_30"], atol=0.035)
    assert_allclose((draws < exact["upper"].to_numpy()).mean("draw"), 0.975, atol=0.013)


def test_mean_and_median_are_separate_and_results_name_their_target(fit, places):
    air, logs = fit.predict(places), fit.predict(places, scale="model")
    reading = fit.predict(places, target="measurement")
    assert list(air.columns) == ["mean", "sd", "median", "lower", "upper"]
    assert (air["mean"] > air["median"]).all()
    assert_allclose(air[["median", "lower", "upper"]], np.exp(logs[["median", "lower", "upper"]]))
    assert (reading["sd"] > air["sd"]).all()
    assert (air.attrs["target"], reading.attrs["target"]) == ("concentration", "measurement")
    assert (fit.predict(places, level=0.5)["upper"] < air["upper"]).all()


@pytest.mark.parametrize(
    ("replicates", "stated", "share"),
    [("none", False, 0), ("none", True, 1), ("copies", False, 0), ("real", False, 1)],
)
def test_noise_counts_as_air_unless_something_shows_it_is_the_instruments(
    study, places, replicates, stated, share
):
    single = study.monitors.drop_duplicates(["site", "year"])
    data = {"none": single, "copies": pd.concat([single, single.iloc[:9]]), "real": study.monitors}[
        replicates
    ]
    priors = {"noise_sd": 0.08} if stated else {}
    fit = aq.Model(
        "log(pm10) ~ rw1(year) + matern():ar1(year)", data, mesh="exact", priors=priors
    ).fit(method="mode")
    air, reading = (
        fit.predict(places, target=t, scale="model")["sd"] ** 2
        for t in ("concentration", "measurement")
    )
    assert_allclose(reading - air, share * fit.summary()["mean"]["noise_sd"] ** 2, atol=1e-12)


@pytest.mark.usefixtures("short_chains")
def test_a_square_root_draw_stops_at_zero():
    fit = aq.Model("sqrt(z) ~ 1", DATA.assign(z=DATA["u"].clip(-0.3) * 2)).fit()
    assert fit.draws(NEW, 200, target="measurement").min() == 0
    assert (fit.predict(NEW, target="measurement")["lower"] == 0).all()


def test_transforms_and_levels_are_frozen_at_the_fit():
    formula = "z ~ scale(u) + bs(base, df=4) + kind + poly(w, 2) + scale(w):iid(site)"
    fit = aq.Model(formula, DATA).fit(method="mode")
    whole = fit.predict(DATA)
    for rows in (DATA.iloc[[4]], DATA[DATA["kind"] == "yard"].astype({"kind": "category"})):
        assert_allclose(fit.predict(rows), whole.loc[rows.index], rtol=1e-9)
    with pytest.raises(aq.InputError, match=r"'kind'.*'roof'"):
        fit.predict(DATA.assign(kind="roof"))
    with pytest.raises(aq.InputError, match="no column 'u'"):
        fit.predict(DATA.drop(columns="u"))


def test_a_new_site_draws_from_the_population():
    fit = aq.Model("z ~ iid(site)", DATA, priors={"iid_sd": 0.7, "noise_sd": 1.0}).fit()
    effects = fit.predict(NEW, term="iid")
    assert_allclose(effects.loc[:7, ["mean", "sd"]], [[0, 0.7]] * 8, atol=1e-9)
    assert (effects.loc[8:, "sd"] < 0.5).all()
    assert_allclose(fit.predict(NEW.drop(columns="site"), term="iid"), effects, atol=1e-9)


def test_gaps_need_no_dummy_rows_and_forecasts_widen_at_the_right_rate(study, places):
    gap = study.monitors["year"].isin([2019, 2020])
    dummies = study.monitors.assign(pm10=study.monitors["pm10"].mask(gap))
    fit, other = (fixed_fit(study, data, mesh="exact") for data in (study.monitors[~gap], dummies))
    assert_allclose(fit.predict(places), other.predict(places))
    far, farther = (fit.predict(places.assign(year=year), scale="model") for year in (2500, 2600))
    assert_allclose(farther["sd"] ** 2 - far["sd"] ** 2, 100 * study.parameters["rw1_sd"] ** 2)


def test_dates_in_any_form_are_the_same_times(study, places):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(study.monitors["year"] - 2020, unit="D")
    fit = fixed_fit(study, study.monitors.assign(year=days), mesh="exact")
    expected = fixed_fit(study, mesh="exact").predict(places.assign(year=2022))
    for day in ("2020-01-03", pd.Timestamp("2020-01-03"), pd.Timestamp("2020-01-03").date()):
        assert_allclose(fit.predict(places.assign(year=day)), expected)
    with pytest.raises(aq.InputError, match="held dates"):
        fit.predict(places)


def test_held_out_pit_values_are_uniform_on_simulated_data():
    rows, rng = oracle.network(sites=30, times=(0, 1, 2, 4)), np.random.default_rng(0)
    held, times = rows["site"] > "s26", rows["t"].to_numpy(float)
    field = oracle.matern(rows[["x", "y"]], 12) * oracle.ar1(times, 0.6)
    values = []
    for _ in range(20):
        logs = rng.multivariate_normal(0 * times + 3, 0.09 * field + 0.01 * np.eye(len(rows)))
        rows["z"] = np.exp(logs)
        fit = aq.Model("log(z) ~ matern():ar1(t)", rows[~held], mesh="exact").fit(method="mode")
        test = rows[held].groupby("site").sample(1, random_state=rng)
        above = fit.predict(test, target="measurement", thresholds=list(test["z"]))
        values.extend(np.diag(above.filter(like="above")))
    assert stats.kstest(values, "uniform").pvalue > 0.01


def test_results_keep_the_tables_index(fit, places):
    labelled = places.set_axis([f"cell {k // 2}" for k in range(len(places))])
    assert fit.predict(labelled).index.equals(labelled.index)
    assert list(fit.draws(labelled, 2)["row"]) == list(labelled.index)
    assert fit.predict(places.iloc[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "air"}, "'concentration', 'measurement'"),
        ({"level": 95}, "between 0 and 1"),
        ({"scale": "log"}, "'data', 'model'"),
        ({"term": "trend"}, "'fixed', 'rw1', 'matern'"),
        ({"term": "rw1", "scale": "data"}, "model's scale"),
        ({"thresholds": "high"}, "give numbers"),
    ],
)
def test_faulty_requests_are_explained(fit, places, options, message):
    with pytest.raises(aq.InputError, match=message):
        fit.predict(places, **options)


@pytest.mark.parametrize("term", [None, "fixed", "matern"])
def test_many_times_at_once_are_the_same_as_a_few_at_a_time(short_fit, study, term):
    cells = aq.grid(study.region, 30)
    rows = pd.concat([cells.assign(year=x) for x in range(2010, 2030)], ignore_index=True)
    apart = pd.concat(short_fit.predict(x, term=term) for _, x in rows.groupby(rows["year"] < 2020))
    assert_allclose(short_fit.predict(rows, term=term), apart.sort_index(), rtol=1e-7, atol=1e-9)
