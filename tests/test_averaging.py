import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesaq as aq


def readings(times, values=None, **columns):
    values = np.arange(len(times), dtype=float) if values is None else values
    return pd.DataFrame({"site": "a", "time": times, "value": values} | columns)


def hours(seed, missing, days=12):
    rng = np.random.default_rng(seed)
    times = pd.date_range("2020-02-25", periods=24 * days, freq="h")
    table = readings(times, rng.normal(30, 10, len(times)))
    return table[rng.random(len(table)) > missing].sample(frac=1, random_state=seed)


@given(st.integers(0, 999), st.floats(0, 0.25), st.sampled_from(["mean", "max1", "max8"]))
def test_days_equal_those_of_pandas(seed, missing, metric):
    table = hours(seed, missing)
    series = table.set_index("time")["value"].sort_index().asfreq("h")
    series = series.reindex(pd.date_range("2020-02-25", periods=24 * 12, freq="h"))
    windows = series[::-1].rolling(8, min_periods=6).mean()[::-1] if metric == "max8" else series
    days = windows.resample("D").agg("mean" if metric == "mean" else "max")
    expected = days[series.resample("D").count() >= 18].dropna()

    two = pd.concat([table, table.assign(site="b", value=0)])
    found = aq.average(two, "day", metric=metric).query("site == 'a'")
    assert list(found["time"]) == list(expected.index)
    assert_allclose(found["value"], expected)


def test_hour_ending_and_hour_beginning_stamps_give_the_same_days():
    table = hours(1, 0.1)
    ending = table.assign(time=table["time"] + pd.Timedelta("1h"))
    pd.testing.assert_frame_equal(aq.average(ending, "day", stamps="end"), aq.average(table, "day"))


def test_days_begin_by_the_clock_of_a_zone():
    table = hours(1, 0)
    local = aq.average(table.assign(time=table["time"] + pd.Timedelta("9h")), "day")
    for utc in (table.assign(time=table["time"].dt.tz_localize("UTC")), table.assign(utc_offset=0)):
        pd.testing.assert_frame_equal(aq.average(utc, "day", zone="Asia/Tokyo"), local)


YEAR = pd.date_range("2019-01-01", "2019-12-31")


@pytest.mark.parametrize(
    ("days", "complete"),
    [
        (YEAR[np.arange(365) % 100 < 64], True),
        (YEAR[np.arange(365) % 100 < 60], False),
        (YEAR[np.arange(365) % 4 < 3][:244], True),
        (YEAR[np.arange(365) % 4 < 3][:243], False),
        (YEAR[::3][np.arange(122) % 8 < 4][:61], True),
        (YEAR[::3][np.arange(122) % 8 < 4][:60], False),
        (YEAR[::6][np.arange(61) % 7 < 5][:41], True),
        (YEAR[::6][np.arange(61) % 7 < 5][:40], False),
        (YEAR.delete(range(100, 145)), True),
        (YEAR.delete(range(100, 146)), False),
        (YEAR[45:], True),
        (YEAR[46:], False),
        (YEAR[:-46], False),
    ],
)
def test_a_year_needs_the_days_of_its_schedule_and_no_long_gap(days, complete):
    row = aq.average(readings(days), incomplete="keep").iloc[0]
    assert (row["time"], row["count"], row["complete"]) == (2019, len(days), complete)
    assert row["value"] == (len(days) - 1) / 2


def test_a_sparse_hourly_monitor_is_not_taken_for_a_sampler():
    times = YEAR[::3].repeat(24) + pd.to_timedelta(np.tile(range(24), 122), "h")
    with pytest.raises(aq.InputError, match="1 period with too few days"):
        aq.average(readings(times))


def test_months_seasons_and_the_ozone_season():
    days = pd.date_range("2018-12-01", "2019-12-31")
    table = readings(days, days.month.astype(float))
    months = aq.average(table, "month")
    assert list(months["value"]) == [12, *range(1, 13)]
    assert aq.average(months)["value"].item() == pytest.approx(np.mean(YEAR.month))
    seasons = aq.average(table, "season")
    assert list(seasons["time"].dt.month) == [12, 3, 6, 9]
    assert seasons["value"][0] == pytest.approx((12 * 31 + 31 + 2 * 28) / 90)

    times = pd.date_range("2019-01-01", periods=8760, freq="h")
    ozone = readings(times, times.month + 8.0 * (times.hour == 12))
    for metric, extra in {None: 1, "max1": 8, "mean": 1 / 3}.items():
        summer = aq.average(ozone, "ozone_season", metric=metric)
        assert summer["count"].item() == 153
        assert summer["value"].item() == pytest.approx(
            np.mean(YEAR.month[120:273]) + extra, abs=0.01
        )


def test_instruments_are_kept_or_averaged_and_the_audit_goes_on():
    both = pd.concat([readings(YEAR, 1.0, poc=1), readings(YEAR[:100], 3.0, poc=2)])
    table = aq.read_monitors(both.assign(lon=9, lat=45, name="Park", wind=np.arange(465)))
    kept = aq.average(table)
    assert kept[["poc", "value", "name"]].to_numpy().tolist() == [[1, 1, "Park"]]
    assert "wind" not in kept
    assert kept.crs == 4326
    assert aq.audit(kept)["year: periods with too few days"] == 1
    averaged = aq.average(table, instruments="average")
    assert averaged["value"].item() == pytest.approx((200 + 265) / 365)
    assert "poc" not in averaged


def test_quarter_hours_and_hours():
    table = readings(pd.date_range("2020-01-01", periods=96, freq="15min"))
    assert list(aq.average(table, "hour")["value"][:2]) == [1.5, 5.5]
    assert aq.average(table, "day")[["value", "count"]].to_numpy().tolist() == [[47.5, 24]]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (readings(YEAR), {"period": "hour"}, "too long to average by hour"),
        (readings(YEAR), {"metric": "max8"}, "needs hourly means"),
        (readings(YEAR), {"zone": "Asia/Tokyo"}, "what clock"),
        (readings(YEAR, unit=["ppb", "ppm"] * 182 + ["ppb"]), {}, "mix the units"),
        (readings([2019, 2020]), {}, "column of dates"),
        (readings([2019, 2020]), {"instruments": "average"}, "'time' holds years"),
        (readings(pd.to_datetime(["2019-01-01", None])), {}, "'time' is missing in row 1"),
        (readings(["2019-01-01", "2019-02-30"]), {}, "not a date .'2019-02-30'"),
        (readings(YEAR.repeat(2), inlet=["low", "high"] * 365), {}, "differ in 'inlet'"),
        (readings(YEAR.repeat(2), height=[2.5, 10] * 365), {}, "differ in 'height'"),
        (
            readings(YEAR, poc=1, pollutant="o3", duration="hour", metric="mean"),
            {"stamps": "end"},
            "Leave out stamps",
        ),
        (readings(YEAR), {"value": "pm10"}, "no column 'pm10'"),
        (readings(YEAR, np.nan), {}, "365 readings without a value"),
    ],
)
def test_impossible_averages_are_named(table, options, message):
    with pytest.raises(aq.InputError, match=message):
        aq.average(table, **options)


@pytest.mark.parametrize(
    "clock",
    [
        lambda times: {"time": times.dt.strftime("%H:%M")},
        lambda times: {"time": times.dt.time},
        lambda times: {"Hour": times.dt.hour},
    ],
)
def test_a_date_and_a_time_of_day_are_joined(clock):
    table = hours(1, 0.25)
    times = table["time"]
    split = table.drop(columns="time").assign(date=times.dt.normalize(), **clock(times))
    found = aq.average(split, "day", metric="max8").rename(columns={"date": "time"})
    pd.testing.assert_frame_equal(found, aq.average(table, "day", metric="max8"), check_like=True)


def test_hours_up_to_24_end_their_periods():
    table = readings(YEAR[:1].repeat(24), hour=range(1, 25))
    with pytest.raises(aq.InputError, match='stamps="end"'):
        aq.average(table, "day")
    assert aq.average(table, "day", stamps="end")["count"].item() == 24


@pytest.mark.parametrize("name", ["pollutant", "parameter", "Species"])
def test_pollutants_stay_apart(name):
    table = readings(YEAR.repeat(2), [1.0, 5.0] * 365, **{name: ["no2", "o3"] * 365})
    found = aq.average(table, instruments="average")
    assert found[[name, "value"]].to_numpy().tolist() == [["no2", 1], ["o3", 5]]


def test_replicates_are_averaged():
    table = readings(YEAR.repeat(2), [1.0, 5.0] * 365, wind=np.arange(730) / 7)
    assert aq.average(table)["value"].item() == 3


def test_the_command_averages_any_column(command, tmp_path):
    table = pd.DataFrame({"lon": 9, "lat": 45, "date": YEAR[0], "taken": YEAR, "pm10": 4})
    table.to_csv(tmp_path / "a.csv", index=False)
    options = "--value", "pm10", "--time", "taken"
    status, printed, _ = command("read", "a.csv", "--average", "month", *options)
    assert (status, len(printed.splitlines())) == (0, 13)
    assert "needs --average" in command("read", "a.csv", *options)[2]
