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
    expected = days[windows.resample("D").count() >= 18].dropna()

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


def ozone_day(missing, peak=60):
    times = pd.date_range("2023-07-01", periods=72, freq="h")
    table = readings(times, np.where(times.hour.isin(range(10, 18)), peak, 30.0), unit="ppb")
    return table[~((times.day == 2) & times.hour.isin(missing))]


@pytest.mark.parametrize(
    ("table", "windows", "complete"),
    [
        (ozone_day([]), 17, True),
        (ozone_day(range(7)), 17, True),  # Only 17 hours, but no window lacks any.
        (ozone_day(range(7, 13)), 13, True),
        (ozone_day(range(7, 14)), 12, False),
        (ozone_day(range(12, 18)), 8, False),
        (ozone_day(range(18, 24), peak=70.9), 8, False),
        (ozone_day(range(18, 24), peak=71), 8, True),
        (ozone_day(range(18, 24), peak=71).assign(pollutant="no2"), 8, False),
        (ozone_day([*range(10), *range(15, 24)], peak=120), 6, True),  # Four at 5 x 120 / 8.
    ],
)
def test_an_8_hour_maximum_needs_13_of_17_windows_or_an_exceedance(table, windows, complete):
    day = aq.average(table, "day", metric="max8", first_hour=7, incomplete="keep").iloc[1]
    assert (day["count"], day["complete"]) == (windows, complete)


@pytest.mark.parametrize("moved", [0.1, 0.003])
@pytest.mark.parametrize("prepare", [aq.read_monitors, lambda x: aq.read_monitors(x).to_crs(25832)])
def test_a_moved_sensor_takes_its_means_along(prepare, moved):
    wobble = np.random.default_rng(0).normal(0, 3e-5, 96)
    times, north = pd.date_range("2022-05-01", periods=96, freq="h"), np.repeat([0, moved], 48)
    table = readings(times, np.repeat([5.0, 30.0], 48), lon=8.0, lat=50 + north + wobble)
    days = aq.average(prepare(table), "day")
    assert list(days["value"]) == [5, 5, 30, 30]
    assert_allclose(days.to_crs(4326).geometry.y, 50 + north[::24], atol=2e-5)
    assert days.geometry.nunique() == 2
    months = aq.average(table, "month", incomplete="keep", instruments="average")
    assert list(months["value"]) == [5, 30]


def test_a_sensor_on_the_move_has_no_day_at_one_place():
    times = pd.date_range("2022-05-01", periods=48, freq="h")
    table = aq.read_monitors(readings(times, lon=8.0, lat=50 + np.arange(48) / 2000))
    with pytest.raises(aq.InputError, match="48 days with under 18 hours"):
        aq.average(table, "day")


def test_a_column_of_the_leading_pollutant_divides_nothing():
    times = pd.date_range("2022-05-01", periods=48, freq="h")
    leading = np.where(times.hour < 19, "o3", "pm25")
    wide = pd.DataFrame({"site": "a", "pollutant": leading, "pm25": times.hour, "wind": 1.0})
    for table in (wide.assign(time=times), wide.assign(date=times.normalize(), hour=times.hour)):
        assert list(aq.average(table, "day", value="pm25")["pm25"]) == [11.5, 11.5]
        assert list(aq.average(table, "day", value="wind")["count"]) == [24, 24]
    with pytest.raises(aq.InputError, match="may or may not say what 'wind' measures"):
        aq.average(wide.assign(time=times).drop(columns="pm25"), "day", value="wind")


def test_labels_count_only_where_they_describe_the_values():
    table = hours(1, 0).assign(metric="concentration", unit="ppb", wind=2.0)
    assert set(aq.average(table, "day", metric="max8")["metric"]) == {"max8"}
    assert "unit" not in aq.average(table, "day", value="wind")
    with pytest.raises(aq.InputError, match="duration 'day', but the time between them is 'hour'"):
        aq.average(table.assign(duration="day"), "day")
    two = readings(YEAR.repeat(2), [1.0, 5.0] * 365, metric=["mean", "max1"] * 365)
    assert aq.average(two)[["metric", "value"]].to_numpy().tolist() == [["max1", 5], ["mean", 1]]


def test_the_gases_of_a_wide_table_convert_one_by_one():
    wide = pd.DataFrame({"no2": [10.0], "o3": 10.0, "unit": "ppb", "pollutant": "so2"})
    for gas in ("no2", "o3"):
        wide = aq.convert_units(wide, "ug/m3", value=gas, temperature=20)
    assert_allclose(wide[["no2", "o3"]], [[19.125, 19.957]], atol=0.005)  # Defra's factors.


@pytest.mark.parametrize("included", [0, 1])
def test_a_column_of_ends_gives_the_length_of_each_sample(included):
    starts = pd.to_datetime(["2019-01-01", "2019-01-08", "2019-02-01"])
    table = readings(starts[:2], [10.0, 41.0]).assign(end=starts[1:] - pd.Timedelta(days=included))
    month = aq.average(table, "month").iloc[0]
    assert (month["value"], month["count"]) == (pytest.approx((7 * 10 + 24 * 41) / 31), 31)


def test_days_go_by_the_offsets_that_are_written():
    times = pd.date_range("2023-03-24", "2023-03-28 23:00", freq="h", tz="Europe/Paris")
    table = readings([x.isoformat() for x in times], times.day.astype(float), lon=2.3, lat=48.8)
    for each in (table, aq.read_monitors(table)):
        days = aq.average(each, "day")
        assert list(days["value"]) == list(days["time"].dt.day) == [24, 25, 26, 27, 28]
    assert list(aq.read_monitors(table)["time"]) == list(times)


@given(st.integers(0, 999), st.sampled_from(["day", "month"]))
def test_neither_the_order_of_rows_nor_shared_points_matter(seed, period):
    sites = [hours(seed + k, 0.1, 3).assign(site=k, lon=k + 5.0, lat=50.0) for k in range(3)]
    table = aq.read_monitors(pd.concat(sites).sort_values(["site", "time"], ignore_index=True))
    expected = aq.average(table, period, incomplete="keep")
    own_points = table.set_geometry(table.translate())
    for other in (table.sort_values("time"), table.sample(frac=1, random_state=seed), own_points):
        pd.testing.assert_frame_equal(aq.average(other, period, incomplete="keep"), expected)


def test_nullable_columns_with_gaps_still_describe_their_instruments():
    table = readings(YEAR, lon=5.0, lat=50.0)
    table = pd.concat([table.assign(site=1), table.assign(site=None, lon=6.0)])
    found = aq.average(table.astype({"site": "Int64"}))
    assert found["site"].tolist() == [pd.NA, 1]


def test_days_of_daily_readings_are_a_table_of_their_own():
    table = readings(YEAR)
    found = aq.average(table, "day")
    found.loc[0, ["value", "complete"]] = 5.0, False
    table.loc[1, "value"] = 7.0
    assert list(found["value"][:2]) == [5, 1]
    assert list(table["value"][:2]) == [0, 7]
