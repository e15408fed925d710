"""What a map carries for its pictures: names, units, titles of periods, monitors and readings."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesaq as aq
from bayesaq.data.times import TimeAxis
from bayesaq.estimators.periods import Summary
from bayesaq.plots.names import label
from bayesaq.plots.surfaces import monitors, subject, time_titles


@pytest.fixture(scope="module")
def table():
    """One pollutant of an agency's table. Site k reports from day 2k, across a new year."""
    rng = np.random.default_rng(0)
    site, day = np.nonzero(np.arange(14) >= 2 * np.arange(6)[:, None])
    columns = {
        "site": [f"00{k}" for k in site],
        "name": np.array(["Azusa", "Burbank", None, "Downey", "El Monte", "Fontana"])[site],
        "time": pd.date_range("2019-12-25", periods=14)[day],
        "pollutant": "pm25",
        "value": rng.lognormal(2.5, 0.4, len(site)).round(1),
        "unit": "ug/m3",
    }
    places = rng.uniform([-118.5, 33.7], [-117.5, 34.3], (6, 2))[site]
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(*places.T), crs=4326)


@pytest.fixture(scope="module")
def fit(table):
    fixed = {"noise_sd": 0.4, "rw1_sd": 0.1}
    return aq.Model("log(value) ~ rw1(time)", table, priors=fixed).fit()


def readings(surface):
    found = monitors(surface)
    return found.set_index(found["name"].str.extract(r"(\d+)")[0])["reading"].sort_index()


def test_each_time_has_the_monitors_that_ran_then(fit, table, tmp_path):
    days = ["2020-01-03", "2019-12-27", "2020-02-01"]
    surface = fit.map(resolution=20, time=days)
    assert subject(surface) == "PM2.5"
    assert monitors(surface).groupby("time").size().to_dict() == {0: 5, 1: 2}
    assert {"Azusa (000)", "002"} <= set(monitors(surface)["name"])
    aq.write_netcdf(surface, tmp_path / "map.nc")  # It sorts the times.
    fit.write_map(tmp_path / "map.zarr", resolution=20, time=days)
    files = xr.load_dataset(tmp_path / "map.nc"), xr.open_zarr(tmp_path / "map.zarr")
    for day in days:
        expected = table[table["time"] == day].set_index("site")["value"]
        assert readings(surface.sel(time=day)).to_dict() == pytest.approx(expected.to_dict())
        for each in files:  # They say where the monitors were, and not what they read.
            found = monitors(each.sel(time=day))
            assert_allclose(found["x"], monitors(surface.sel(time=day))["x"])
            assert found["reading"].isna().all() and (found["name"] == "").all()


def test_readings_are_on_the_scale_of_the_map(fit, table):
    options = {"resolution": 20, "time": "2020-01-07"}
    logs = fit.map(scale="model", **options)
    assert subject(logs) == "log(PM2.5)"
    assert_allclose(readings(logs), np.log(table["value"][table["time"] == "2020-01-07"]), 1e-6)
    assert readings(fit.map(term="fixed", **options)).isna().all()


@pytest.mark.parametrize(
    ("summary", "taken"), [("mean", "mean"), ("days over 12", lambda x: (x > 12).sum())]
)
def test_a_period_has_each_monitors_own_summary_and_a_true_title(fit, table, summary, taken):
    surface = fit.map(resolution=20, period="year", summary=summary, n=4)
    assert time_titles(surface) == ["25 Dec to 31 Dec 2019", "1 Jan to 7 Jan 2020"]
    for year, rows in table.groupby(table["time"].dt.year):
        expected = rows.groupby("site")["value"].agg(taken).to_dict()
        assert readings(surface.sel(time=year)).to_dict() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("start", "end", "step", "period", "titles"),
    [
        ("2019-01-01", "2020-03-31", "D", "year", ["2019", "1 Jan to 31 Mar 2020"]),
        ("2019-01-01", "2019-12-01", "MS", "year", ["2019"]),
        ("2019-02-01", "2019-12-01", "MS", "year", ["1 Feb to 1 Dec 2019"]),
        ("2019-01-06", "2019-12-29", "7D", "year", ["2019"]),
        ("2019-01-01", "2019-02-01 05:00", "h", "month", ["2019-01", "1 Feb 2019"]),
        ("2019-01-01", "2019-05-31", "D", "season", ["1 Jan to 28 Feb 2019", "2019 MAM"]),
        ("2018-01-01", "2020-12-31", "D", "3 years", ["2018-2020"]),
        ("2018-12-01", "2020-12-31", "D", "3 years", ["1 Dec 2018 to 31 Dec 2020"]),
        ("2018-10-01", "2019-03-31", "D", "all", ["1 Oct 2018 to 31 Mar 2019"]),
    ],
)
def test_a_period_that_is_covered_in_part_is_called_by_its_dates(start, end, step, period, titles):
    times = pd.DataFrame({"date": pd.date_range(start, end, freq=step, tz="Europe/Rome")})
    assert Summary.of("mean", period, times, {"date": TimeAxis.of(times["date"])}).titles == titles


def test_a_period_with_gaps_counts_its_days():
    year = pd.DataFrame({"date": pd.date_range("2019-01-01", "2019-12-31")})
    found = Summary.of("mean", "year", year.iloc[::7], {"date": TimeAxis.of(year["date"])})
    assert found.titles == ["53 days from 1 Jan to 31 Dec 2019"]


@pytest.mark.parametrize(
    ("quantity", "unit", "printed"),
    [
        ("pm25", "ug/m3", "PM2.5 (µg/m³)"),
        ("PM2.5", "Micrograms/cubic meter (LC)", "PM2.5 (µg/m³)"),
        ("NO2conc", None, "NO₂"),
        ("pm2_5", None, "PM2.5"),
        ("log(no2_ppb + 1)", None, "log(NO₂ + 1)"),
        ("p98 pm10_raw", "1", "p98 PM10 raw"),
        ("days with ozone over 70", "days", "days with O₃ over 70"),
        ("co", "ppm", "CO (ppm)"),
        ("days with no over 5", None, "days with NO over 5"),
        ("no_of_cases", None, "no_of_cases"),
        ("lead", "mg/kg", "lead (mg/kg)"),
    ],
)
def test_quantities_and_units_are_spelt_as_in_print(quantity, unit, printed):
    assert label(quantity, unit) == printed


@pytest.mark.parametrize(("last", "titles"), [("2019-12-31", ["2019"]), ("2020-01-07", [])])
def test_a_map_without_times_is_titled_by_the_sole_year_of_its_readings(table, last, titles):
    priors = {"matern_range": 30, "matern_sd": 1, "noise_sd": 1}
    model = aq.Model("value ~ matern()", table[table["time"] <= last], mesh="exact", priors=priors)
    assert time_titles(model.fit().map(resolution=20)) == titles
