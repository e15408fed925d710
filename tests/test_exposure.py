"""Exposure of areas, populations and cohorts, against plain joint draws and simulated truth."""

import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from internals import set_thresholds, with_thresholds
from numpy.testing import assert_allclose

import bayesaq as aq
from bayesaq.data.times import TimeAxis
from bayesaq.estimators.periods import Summary
from bayesaq.exposures.sums import shares_above

PRIORS = {
    "matern_range": 60,
    "matern_sd": 0.25,
    "matern_rho": 0.93,
    "rw1_sd": 0.05,
    "noise_sd": 0.08,
}
FORMULA = "log(pm10) ~ rw1(year) + matern():ar1(year)"


def fitted(study, formula=FORMULA, data=None, **priors):
    data = study.monitors if data is None else data
    return aq.Model(formula, data, mesh="exact", priors=PRIORS | priors).fit()


@pytest.fixture(scope="module")
def known(study):
    return fitted(study)


@pytest.fixture(scope="module")
def daily(study):
    """The study's eight years as the last days of one year and the first of the next."""
    dates = pd.Timestamp("2019-12-28") + pd.to_timedelta(study.monitors["year"] - 2017, "D")
    return fitted(study, FORMULA.replace("year", "date"), study.monitors.assign(date=dates))


@pytest.fixture(scope="module")
def counties(study):
    return aq.simulate.counties(study.region, 12)


@pytest.fixture(scope="module")
def blocks(study):
    cells, rng = aq.grid(study.region, 6), np.random.default_rng(0)
    cells["side"] = np.where(cells.geometry.x > 0, "east", "west")
    return cells.assign(young=rng.integers(0, 90, len(cells)), old=rng.integers(0, 30, len(cells)))


@given(st.integers(4, 400), st.integers(0, 99))
def test_summaries_follow_their_definitions(days, seed):
    times = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=days)})
    values = np.random.default_rng(seed).gamma(3, 5, days)
    highest = np.sort(values)[::-1]
    expected = {"Mean": values.mean(), "max": highest[0], "4th-highest": highest[3]}
    # EPA's table: the highest of 1 to 50 days, the second of 51 to 100, and so on.
    expected |= {"p98": highest[(days - 1) // 50], "days over 12.5": (values > 12.5).sum()}
    for text, value in expected.items():
        assert_allclose(Summary.of(text, "all", times)(values), [value])


def test_people_are_averaged_draw_by_draw(known, blocks):
    result = aq.exposure(known, blocks, "side", ["young", "old"], time=[2020, 2024], limit=28, n=40)
    air = known.draws(blocks.assign(year=2024), 40).data
    east, means = (blocks["side"] == "east").to_numpy(), {}
    for group in ("young", "old"):
        weights = blocks[group] * east
        assert_allclose(
            result.draws().loc["east", group, 2024], air @ weights / weights.sum(), rtol=1e-6
        )
        assert_allclose(
            result.above().loc[("east", group, 2024), "mean"], ((air > 28) @ weights).mean()
        )
        means[group] = air @ blocks[group] / blocks[group].sum()
    gap = result.gap("young", "old").loc["all", 2024]
    assert_allclose(gap["mean"], (means["young"] - means["old"]).mean(), atol=1e-5)
    sides = result.draws().xs("old", level="group").xs(2020, level="period")
    assert_allclose(
        result.gap("east", "west").loc[("old", 2020), "sd"],
        (sides.loc["east"] - sides.loc["west"]).std(),
    )
    assert result.plot().axes


def test_periods_follow_the_calendar(daily, blocks):
    home, dates = blocks.head(1), pd.date_range("2019-12-28", "2020-01-04")
    air = daily.draws(pd.concat([home.assign(date=x) for x in dates]), 5).data
    years = aq.exposure(daily, home, summary="2nd highest", n=5).draws().loc["all"]
    assert_allclose(years.loc[2020], np.sort(air[:, 4:])[:, -2], rtol=1e-6)
    assert_allclose(
        aq.exposure(daily, home, period="season", n=5).draws(), [air.mean(axis=1)], rtol=1e-6
    )
    assert list(aq.exposure(daily, home, period="month", n=5).summary().loc["all"].index) == [
        "2019-12",
        "2020-01",
    ]


@pytest.mark.parametrize("long", [20, 0])
def test_counties_add_up_to_states_whatever_the_tile(study, counties, monkeypatch, long):
    set_thresholds(monkeypatch, interpolate_from_seconds=long)
    fit = fitted(study, "log(pm10) ~ spacetime(year)", static_sd=0.1, site_sd=0.1, drift_sd=0.1)
    options = {"time": [2020, 2021], "period": "all", "n": 8, "resolution": 1.3, "limit": 28}
    result = aq.exposure(fit, counties, ["state", "county"], "population", **options)
    people = counties.set_index(["state", "county"])["population"]
    summed = result.draws().mul(people, axis=0).groupby("state").sum()
    assert_allclose(summed.div(people.groupby("state").sum(), axis=0), result.draws("state"))
    other = aq.exposure(fit, counties, "state", "population", tile=700, **options)
    assert_allclose(other.draws(), result.draws("state"), rtol=1e-6)
    assert len(result.plot("state").axes) == 6


def test_interpolated_draws_have_the_exact_marginals(study, monkeypatch):
    data = study.monitors.assign(x=np.random.default_rng(0).normal(size=len(study.monitors)))
    fit = fitted(
        study, "log(pm10) ~ x + spacetime(year)", data, static_sd=0.1, site_sd=0.1, drift_sd=0.1
    )
    places = aq.grid(study.region, 1.3).pipe(lambda x: x.assign(home=np.arange(len(x)), x=2.0))
    exact = fit.predict(places.assign(year=2020))
    fit = with_thresholds(fit, interpolate_from_seconds=0)
    table = aq.exposure(fit, places, "home", time=2020, n=320).summary()
    assert abs(((table["mean"] - exact["mean"]) / exact["sd"]).mean()) < 0.06
    assert abs((table["sd"] / exact["sd"]).mean() - 1) < 0.04


def test_noise_at_single_places_cancels_in_an_areas_mean(study):
    fit = fitted(study, "log(pm10) ~ spacetime(year)", static_sd=0.1, site_sd=0.3, drift_sd=0.1)
    site = study.monitors.to_crs(fit.model.plane.crs).geometry.head(1).translate(300, 0)
    coarse, fine = (
        aq.exposure(fit, site.buffer(2000), time=2020, resolution=x).summary() for x in (50, 0.3)
    )
    assert_allclose(coarse["mean"], fine["mean"], rtol=0.02)
    assert_allclose(coarse["sd"], fine["sd"], rtol=0.2)
    assert (
        coarse["sd"].item()
        < 0.6 * fit.predict(gpd.GeoDataFrame({"year": [2020]}, geometry=site.array))["sd"].item()
    )


def test_one_cell_gives_the_share_above_a_limit_that_many_homes_do(study):
    fit = fitted(study, "log(pm10) ~ spacetime(year)", static_sd=0.1, site_sd=0.3, drift_sd=0.1)
    site = study.monitors.to_crs(fit.model.plane.crs).geometry.head(1).translate(300, 0)
    square = site.buffer(100, cap_style="square")
    homes = square.sample_points(500, rng=0).explode(ignore_index=True)
    limit = 1.2 * aq.exposure(fit, square, time=2020, resolution=50).summary()["mean"].item()
    cell = aq.exposure(fit, square, time=2020, resolution=50, limit=limit).above().iloc[0]
    counted = aq.exposure(fit, homes, time=2020, limit=limit).above().iloc[0]
    assert_allclose(cell["share"], counted["share"], atol=0.04)
    assert_allclose(cell["sd"] / cell["mean"], counted["sd"] / counted["mean"], rtol=0.2)


@given(st.integers(1, 9), st.integers(0, 99))
def test_shares_above_count_every_deviation_both_ways(draws, seed):
    margins, deviations = np.random.default_rng(seed).normal(size=(2, 3, draws))
    deviations[0] = 0
    homes = margins[:, :, None] + np.hstack([deviations, -deviations])[:, None]
    assert_allclose(shares_above(margins, deviations), (homes > 0).mean(axis=2))


def test_points_take_labels_from_polygons(known, blocks, counties):
    joined = blocks.sjoin(counties[["county", "geometry"]].to_crs(blocks.crs))
    ours, theirs = (
        aq.exposure(known, x, "county", "young", areas=areas, time=2020, n=4).draws()
        for x, areas in ((joined[["young", "geometry"]], counties), (joined, None))
    )
    assert_allclose(ours, theirs)
    with pytest.raises(aq.InputError, match="in none of the areas"):
        aq.exposure(known, blocks, "county", areas=counties.head(2), time=2020)


def test_a_simultaneous_set_is_smaller_than_the_marginal_one(known, blocks):
    cells = blocks.assign(cell=range(len(blocks)))
    result = aq.exposure(known, cells, "cell", time=2020, limit=22, n=200)
    chosen, draws = result.exceeding(0.9), result.draws()
    assert (draws[chosen] > 22).all().mean() >= 0.9
    assert 0 < chosen.sum() < (result.summary()["probability"] >= 0.9).sum()


def test_a_cohort_follows_its_moves(daily, known, blocks):
    homes = blocks.iloc[[0, 50, 90]].assign(
        person=["007", "007", "8"],
        start=[None, "2019-12-31", "2020-01-03"],
        end=["2019-12-31", None, None],
    )
    windows = pd.DataFrame({"Person": [7, 8], "start": "2019-12-30", "end": "2020-01-03"})
    with pytest.warns(aq.DataWarning, match=r"1 window \(8\)"):
        table = aq.cohort_exposure(daily, homes, windows, n=6)
    dates = pd.date_range("2019-12-30", "2020-01-03")
    old, new = (
        daily.draws(pd.concat([homes.iloc[[k]].assign(date=x) for x in dates]), 6).data
        for k in (0, 1)
    )
    assert_allclose(table.loc[7], (old @ [1, 0.5, 0, 0, 0] + new @ [0, 0.5, 1, 1, 1]) / 5)
    assert table.loc[8].isna().all()
    assert list(aq.cohort_exposure(daily, homes, n=2).dropna().index) == ["007", "8"]

    # An annual model weighs each year by the window's share of it.
    window = pd.DataFrame({"person": ["8"], "start": "2021-10-01", "end": "2022-01-31"})
    years = known.draws(pd.concat([homes.tail(1).assign(year=x) for x in (2021, 2022)]), 6).data
    assert_allclose(
        aq.cohort_exposure(known, homes, window, n=6).loc["8"], years @ [92, 31] / 123, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"summary": "median-ish"}, "write it like"),
        ({"summary": "4th highest"}, "no 4th highest among the 1 times"),
        ({"summary": "p98"}, "each period has one time"),
        ({"summary": "max"}, "each period has one time"),
        ({"summary": "max", "time": 2020, "period": "all"}, "each period has one time"),
        ({"summary": "1st highest"}, "each period has one time"),
        ({"summary": "times over 30"}, "each period has one time"),
        ({"summary": "p98", "period": "all"}, "one value a year"),
        ({"summary": "days over 35"}, "step is 1 year"),
        ({"period": "season"}, "needs times that are dates"),
        ({"by": "tract"}, "no column 'tract'"),
        ({"weights": "county"}, "not a number"),
        ({"resolution": 1e-5}, "too fine"),
    ],
)
def test_bad_input_is_named(known, counties, options, message):
    with pytest.raises(aq.InputError, match=message):
        aq.exposure(known, counties, **options)


@pytest.mark.parametrize("summary", ["max", "p98", "days over 35"])
@pytest.mark.parametrize("when", [{"time": "2020-01-02"}, {"period": "time"}])
def test_one_day_has_no_summary(daily, blocks, summary, when):
    with pytest.raises(aq.InputError, match="each period has one time"):
        aq.exposure(daily, blocks, summary=summary, **when)


def test_a_missing_population_is_named(known, counties):
    with pytest.raises(aq.InputError, match="'population' is missing in row 3"):
        aq.exposure(
            known, counties.assign(population=counties["population"].drop(3)), weights="population"
        )


def test_a_year_or_a_month_stands_for_its_days(daily, blocks):
    home, days = blocks.head(1), pd.date_range("2020-01-01", "2020-01-04")
    expected = aq.exposure(daily, home, time=days, n=3).draws()
    for time in (2020, "2020-01", ["2020"]):
        assert_allclose(aq.exposure(daily, home, time=time, n=3).draws(), expected)
    with pytest.raises(aq.InputError, match="no time in 2020-02"):
        aq.exposure(daily, home, time="2020-02")


def test_overlapping_areas_do_not_steal_points(known, blocks, counties):
    areas = counties.to_crs(blocks.crs)
    areas.loc[0, "geometry"] = areas.union_all()
    with pytest.raises(aq.InputError, match="of the areas overlap"):
        aq.exposure(known, blocks, "county", areas=areas, time=2020)


def test_what_clipping_leaves_beside_a_polygon_is_ignored(known, counties):
    clipped = counties.copy()
    first = clipped.geometry[0]
    clipped.loc[[0], "geometry"] = [shapely.GeometryCollection([first, first.centroid])]
    ours, plain = (
        aq.exposure(known, x, time=2020, resolution=9, n=2).draws() for x in (clipped, counties)
    )
    assert_allclose(ours, plain)


@pytest.mark.parametrize(
    ("starts", "ends"),
    [
        (["01/12/2019", "01/01/2020"], ["31/12/2019", "present"]),
        (["12/1/2019", "1/1/2020"], ["12/31/2019", "12/31/9999"]),
        (["2019", "2020"], ["2019-12-31", "9999-12-31"]),
        (["", "2020"], ["2019", ""]),
        (["2019-12", "Jan 2020"], ["2019-12", "Current"]),
        (["12/2019", "1/2020"], ["12/2019", "NA"]),
        ([20191201, 20200101], [20191231, 99991231]),
        ([43800, 43831], [43830, None]),
    ],
)
def test_dates_are_read_as_people_write_them(daily, blocks, tmp_path, starts, ends):
    points = blocks.iloc[[0, 50]].to_crs(4326).geometry
    homes = pd.DataFrame({"person": "007", "lon": points.x, "lat": points.y})
    plain = homes.assign(start=[None, "2020-01-01"], end=["2019-12-31", None])
    expected = aq.cohort_exposure(daily, plain, n=2)
    typed = homes.assign(start=starts, end=ends)
    assert_allclose(aq.cohort_exposure(daily, typed, n=2), expected)
    typed.to_csv(tmp_path / "homes.csv", index=False, sep=";")
    (tmp_path / "windows.csv").write_text("Person,Start,End\n007,28 Dec 2019,4 Jan 2020\n")
    from_files = aq.cohort_exposure(daily, tmp_path / "homes.csv", tmp_path / "windows.csv", n=2)
    assert_allclose(from_files.loc[["007"]], expected, rtol=1e-6)


def test_dates_that_could_be_misread_are_refused(daily, study, blocks):
    homes = blocks.head(2).assign(person="A", start=[None, "02/01/2020"], end=["01/01/2020", None])
    with pytest.raises(aq.InputError, match="dayfirst"):
        aq.cohort_exposure(daily, homes)
    assert aq.cohort_exposure(daily, homes, dayfirst=True, n=2).notna().all(axis=None)
    with pytest.raises(aq.InputError, match="'end' is open"):
        aq.cohort_exposure(daily, homes, homes.tail(1).assign(end="present"), dayfirst=True)
    timeless = aq.Model("log(pm10) ~ 1", study.monitors, priors={"noise_sd": 0.2}).fit()
    with pytest.raises(aq.InputError, match="open-ended"):
        aq.cohort_exposure(timeless, homes, dayfirst=True)
    assert len(aq.cohort_exposure(timeless, homes.head(1), n=2).dropna()) == 1


@pytest.mark.parametrize(
    ("first", "step", "zone", "window"),
    [
        ("2021-01-31", "ME", None, ("2021-02-01", "2021-02-28")),
        ("2021-02-28", "ME", None, ("2021-03-01", "2021-03-31")),
        ("2021-01-01", "MS", "Asia/Tokyo", ("2021-02-01", "2021-02-28")),
        ("2020-12-31", "YE", None, ("2021-01-01", "2021-12-31")),
        ("2021-01-01 12:00", "D", None, ("2021-01-02", "2021-01-02")),
        ("2021-03-28", "D", "Europe/Rome", ("2021-03-29", "2021-03-29")),
        ("2021-01-01", "7D", None, ("2021-01-08", "2021-01-14")),
    ],
)
def test_steps_are_the_calendars_wherever_they_are_stamped(first, step, zone, window):
    times = pd.Series(pd.date_range(first, periods=30, freq=step, tz=zone), name="date")
    axis, (start, end) = TimeAxis.of(times), (pd.Series([pd.Timestamp(x)]) for x in window)
    assert_allclose([axis.edges(start, False), axis.edges(end, True)], [[1], [2]])
    assert_allclose(axis.edges(times, False) // 1, np.arange(30))
    assert list(axis.times(np.arange(30.0))) == list(times)


@pytest.mark.slow
def test_the_manual_goes_from_epas_file_to_county_exposure(real_data, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/index.md").read_text()
    code = page.partition("to county exposure")[2].split("```")[1].removeprefix("py\n")
    assert len(code.splitlines()) < 15
    for name in ("conus.geojson", "counties.geojson"):
        shutil.copy(real_data / "us_boundaries" / name, tmp_path)
    file, scores, names = real_data / "raw_epa/annual_conc_by_monitor_2020.zip", [], {}
    monkeypatch.setattr(aq, "fetch", lambda *_: [file])
    monkeypatch.chdir(tmp_path)
    exec(code, {"print": lambda validation: scores.append(validation.scores)}, names)

    assert scores[0]["rmse"] < scores[0]["baseline_rmse"] and 0.92 < scores[0]["coverage"] < 0.97
    assert (tmp_path / "pm25.html").exists()
    table = pd.read_csv("counties.csv", dtype={"fips": str}).set_index("fips")
    assert len(table) == 3109 and (table["lower"] < table["upper"]).all()
    read = names["monitors"].groupby(lambda x: names["monitors"]["site"][x][:6].replace("-", ""))
    assert table["mean"].corr(read["value"].mean()) > 0.8


@pytest.mark.slow
@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("method", ["auto", "panel"])
def test_intervals_cover_simulated_truth(method):
    covered = {"counties": [], "states": [], "the worst year": [], "people above": []}
    for seed in range(100, 140):
        study = aq.simulate.study(sites=30, years=8, seed=seed)
        areas, years = aq.simulate.counties(study.region, 12, seed), range(2021, 2025)
        fit = aq.Model(FORMULA, study.monitors, mesh="exact").fit(seed, method=method)
        ground = aq.grid(study.region, 2).to_crs(4326).sjoin(areas)
        ground["people"] = ground["population"] / ground.groupby("county")["state"].transform(
            "size"
        )
        air = np.array([study.truth(ground, year) for year in years])

        def check(name, table, values, by, ground=ground):
            truth = (values * ground["people"]).groupby(by).sum()
            truth = truth if name == "people above" else truth / ground["people"].groupby(by).sum()
            covered[name] += list(
                truth.between(table["lower"][truth.index], table["upper"][truth.index])
            )

        options = {"by": ["state", "county"], "weights": "population", "resolution": 5}
        last = aq.exposure(fit, areas, time=2024, limit=28, **options)
        worst = aq.exposure(fit, areas, time=years, period="all", summary="max", **options)
        check("counties", last.summary("county"), air[-1], ground["county"])
        check("states", last.summary("state"), air[-1], ground["state"])
        check("people above", last.above("state"), air[-1] > 28, ground["state"])
        check("the worst year", worst.summary("county"), air.max(axis=0), ground["county"])
    print(shares := {name: np.mean(each) for name, each in covered.items()})
    assert all(0.89 < share < 0.995 for share in shares.values())
