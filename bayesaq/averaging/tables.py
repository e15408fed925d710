"""Averaging a table of readings."""

from collections import Counter
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.agencies.cells import clock, hours_as_span
from bayesaq.agencies.reading import read_monitors
from bayesaq.averaging.spans import CALENDAR, DAY, HOUR, Spans, merge, to_days, to_periods
from bayesaq.data import audit, durations
from bayesaq.data.columns import (
    column,
    combinations,
    complete,
    match_column,
    numbers,
    refuse,
    refuse_codes,
)
from bayesaq.data.network import site_column
from bayesaq.data.times import TIME_NAMES, as_times, time_column
from bayesaq.data.units import POLLUTANT_NAMES, mixed_up
from bayesaq.errors import InputError, check_choice, check_count
from bayesaq.wording import listing, name_rows, quoted

_INSTRUMENT = ("poc", "instrument", "parameter")
_REPLACED = ("count", "complete", "duration")
#: A table with all these columns is from an agency's file.
_AGENCY = {"site", "poc", "time", "pollutant", "duration", "metric"}


def _codes(values: pd.Series) -> np.ndarray:
    categories = isinstance(values.dtype, pd.CategoricalDtype)
    return values.array.codes if categories else pd.factorize(values)[0].astype(np.int32)


def _owners(table: pd.DataFrame) -> tuple[list[np.ndarray], list[str]]:
    """The codes that tell sites and pollutants apart, and the columns that tell instruments."""
    site = site_column(table)
    if site is not None:
        codes = [_codes(table[site])]
    elif isinstance(table, gpd.GeoDataFrame):
        codes = [pd.factorize(table.geometry.x + 1j * table.geometry.y)[0]]
    else:
        raise InputError("The table has neither points nor a column 'site'.")
    found = {x: name for x in (*POLLUTANT_NAMES, *_INSTRUMENT) if (name := match_column(table, x))}
    # Beside a pollutant, a parameter is AQS's code, which tells instruments apart.
    long = [x for x in POLLUTANT_NAMES if x != "parameter" or "pollutant" not in found]
    codes += [_codes(table[found.pop(x)]) for x in long if x in found]
    return codes, list(found.values())


def _dates(table: pd.DataFrame, name: str | None) -> pd.Series:
    times = time_column(table, name)
    if times is not None and times.dtype.kind == "M":
        return times
    if name is None and (usual := [x for each in TIME_NAMES if (x := match_column(table, each))]):
        times = as_times(table[usual[0]])  # This names a blank or impossible date.
    remedy = "Name it with time=."
    if times is not None and times.between(1800, 2200).all():
        remedy = f"{times.name!r} holds years, and annual values cannot be averaged further."
    raise InputError(f"Averaging needs a column of dates or times. {remedy}")


def _repeated(owners: np.ndarray, times: pd.Series) -> np.ndarray:
    """The positions of the rows that share their owner and time with another."""
    moments = times.array.asi8
    later = (owners[1:] == owners[:-1]) & (moments[1:] > moments[:-1])
    if (later | (owners[1:] > owners[:-1])).all():
        return np.empty(0, int)
    return np.flatnonzero(pd.DataFrame({0: owners, 1: moments}).duplicated(keep=False))


def _with_clock(table: pd.DataFrame, dates: pd.Series, stamps: str) -> pd.Series:
    """Dates with their times of day, if those have a column of their own."""
    names = [x for each in ("time", "hour") if (x := match_column(table, each)) and x != dates.name]
    if not names or (dates != dates.dt.normalize()).any():
        return dates
    cells = complete(table[names[0]])
    if cells.dtype.kind == "M":
        return cells
    if cells.dtype.kind in "iuf":
        refuse(cells, ~cells.between(0, 24), "is not an hour of the day", "Write times as 13:00.")
        spans = hours_as_span(cells.to_numpy(float))
    else:
        spans = cells.to_numpy() if cells.dtype.kind == "m" else clock(cells.astype("category"))
    if stamps == "start" and spans.max() == np.timedelta64(1, "D"):
        raise InputError(
            f'Column {cells.name!r} runs to 24:00, so its times end their hours. Pass stamps="end".'
        )
    return dates + spans


def _refuse_mixtures(rows: pd.DataFrame, slots: list[np.ndarray], value: str) -> None:
    """Refuse differing values in one slot, if a column says that they are of different things."""

    def varies(values: pd.Series) -> np.ndarray:
        groups = pd.Series(_codes(values)).groupby(slots)
        return (groups.transform("min") != groups.transform("max")).to_numpy()

    differ = varies(rows[value])
    labels = [
        name
        for name, x in rows.items()
        if name not in (value, getattr(rows, "active_geometry_name", None))
        and (x.dtype.kind != "f" or 2 * x.nunique() <= len(x))  # It is no other measurement.
        and (varies(x) & differ).any()
    ]
    if labels:
        raise InputError(
            f"{name_rows(rows.index[differ])}: one site has several values at one time, which "
            f"differ in {quoted(labels)}. Keep one kind, rename that column to 'pollutant' or "
            "'instrument', or, if it holds the times, name it with time=."
        )


def _clock_times(table: pd.DataFrame, times: pd.Series, zone: str | None) -> np.ndarray:
    """Seconds since 1970, by the clock of ``zone`` if that is given, or else by their own."""
    if zone is not None:
        if times.dt.tz is None:
            offsets = table.get("utc_offset")
            if offsets is None or offsets.isna().any():
                raise InputError(
                    "zone needs times that say what clock they are by. Give them their own zone "
                    "first, as in table['time'].dt.tz_localize('UTC')."
                )
            times = (times - pd.to_timedelta(offsets.astype(float), "h")).dt.tz_localize("UTC")
        try:
            times = times.dt.tz_convert(zone)
        except (KeyError, ValueError, TypeError):
            raise InputError(f"zone is {zone!r}; give one such as 'Asia/Kolkata'.") from None
    return times.dt.tz_localize(None).to_numpy("M8[s]").view(np.int64)


def _spans(
    table: pd.DataFrame, times: pd.Series, owners: np.ndarray, zone: str | None, stamps: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's start and length."""
    starts = _clock_times(table, times, zone)
    if named := match_column(table, "duration"):
        codes, names = pd.factorize(table[named], use_na_sentinel=False)
    else:
        by_owner = pd.Series(starts.view("M8[s]")).groupby(owners)
        codes, names = owners, [durations.inferred(each.to_numpy()) for _, each in by_owner]
    lengths = np.array([durations.seconds(each) for each in names], np.int32)[codes]
    if stamps == "end":
        starts = starts - np.where(lengths < DAY, lengths, 0)
    if (monthly := lengths == durations.seconds("month")).any():
        months = starts[monthly].astype("M8[s]").astype("M8[M]")
        starts, ends = (
            starts.copy(),
            (months + np.timedelta64(1, "M")).astype("M8[s]").view(np.int64),
        )
        starts[monthly] = months.astype("M8[s]").view(np.int64)
        lengths[monthly] = ends - starts[monthly]
    return starts, lengths


def _check_units(table: pd.DataFrame, sites: np.ndarray) -> None:
    if name := match_column(table, "unit") or match_column(table, "units"):
        firsts = combinations([sites, _codes(table[name])])[1]
        doubled = firsts[pd.Series(sites[firsts]).duplicated(keep=False)]
        for _, rows in table.iloc[doubled].groupby(sites[doubled]):
            if mixed := mixed_up(rows, None):
                raise InputError(f"A site's readings mix {mixed}.")


def _maximum(
    table: pd.DataFrame, asked: str | None, period: str, lengths: np.ndarray
) -> str | None:
    """Which daily maximum is to be taken of the readings, if any and if they are short enough."""
    longest = {"hour": HOUR, "day": DAY}.get(period, 31 * DAY)
    if lengths.max(initial=0) > longest:
        raise InputError(
            f"Readings of a {durations.name_of(lengths.max())} are too long to average by {period}."
        )
    held = set(table["metric"].unique()) if "metric" in table else {"mean"}
    if asked is None:
        asked = "max8" if period == "ozone_season" and held == {"mean"} else None
    else:
        check_choice("metric", asked, ("mean", "max8", "max1"))
    if asked is None or held == {asked}:
        return None
    if held != {"mean"} or lengths.max(initial=0) > HOUR or period == "hour":
        raise InputError(
            f"The metric {asked!r} is a day's, and needs hourly means. These readings are the "
            f"{quoted(held)} of a {durations.name_of(lengths.max())}."
        )
    return asked


def _days(spans: Spans, metric: str, min_hours: int, first_hour: int) -> Spans:
    """Each instrument's days, or longer samples, in order."""
    short = spans.lengths < DAY
    if short.all() and len(short):
        return to_days(spans, metric, min_hours, first_hour)
    long = spans.take(~short)
    long = merge(long._replace(starts=long.starts // DAY * DAY), long.owners)
    if not short.any():
        return long
    days = to_days(spans.take(short), metric, min_hours, first_hour)
    both = Spans(*map(np.append, long, days))
    both = both.take(np.lexsort((both.starts, both.owners)))
    # A sample of the whole day stands for the hours of that day.
    return both.take(
        (np.diff(both.starts, prepend=0) != 0) | (np.diff(both.owners, prepend=-1) > 0)
    )


def _kept(spans: Spans, reason: str, dropped: Counter[str]) -> Spans:
    dropped[reason] += int((~spans.complete).sum())
    return spans.take(spans.complete)


def _constant(table: pd.DataFrame, owners: np.ndarray, firsts: np.ndarray) -> list[str]:
    """The columns that describe an owner: they have one value in all its rows."""

    def constant(values: pd.Series) -> bool:
        plain = values.to_numpy() if values.dtype.kind in "iub" else _codes(values)
        return bool((plain[firsts][owners] == plain).all())

    shape = getattr(table, "active_geometry_name", None)
    return [name for name in table if name == shape or constant(table[name])]


def average(
    readings: Any,
    period: str = "year",
    *,
    metric: str | None = None,
    instruments: str = "keep",
    incomplete: str = "drop",
    min_hours: int = 18,
    min_days: int | None = None,
    max_gap: int = 45,
    first_hour: int = 0,
    zone: str | None = None,
    stamps: str = "start",
    value: str = "value",
    time: str | None = None,
) -> Any:
    """Average each instrument's readings by hour, day, month, season or year.

    Longer periods are means of complete days. The result has the columns that describe an
    instrument, with ``count``, the hours or days behind a value, and ``complete``.

    Parameters
    ----------
    period : {"hour", "day", "month", "season", "ozone_season", "year"}
        Seasons start in December, March, June and September. The ozone season is May to September.
    metric : {"mean", "max8", "max1"}
        A day's mean, or its greatest mean over 8 hours or 1. The default is "max8" for the ozone
        season, and else "mean".
    instruments : {"keep", "average"}
        Whether a site's instruments stay apart, or are averaged day by day.
    incomplete : {"drop", "keep"}
        What becomes of a period that fails the next three rules.
    min_hours
        That a day needs.
    min_days
        That a longer period needs. By default its share of 244 a year, or of 61 or 41 for an
        instrument that samples one day in three or in six.
    max_gap
        The most days in a row without a value, counting a period's ends.
    first_hour
        At which a day's first 8-hour window begins. EPA's ozone standard of 2015 has 7.
    zone
        The time zone by whose clock days begin. By default that of the times.
    stamps : {"start", "end"}
        Whether the time of a reading of under a day starts it or ends it.
    value, time
        The columns, in a table of your own.
    """
    check_choice("period", period, ("hour", "day", *CALENDAR))
    check_choice("instruments", instruments, ("keep", "average"))
    check_choice("incomplete", incomplete, ("drop", "keep"))
    check_choice("stamps", stamps, ("start", "end"))
    for name, count in {
        "min_hours": min_hours,
        "min_days": min_days or 0,
        "max_gap": max_gap,
    }.items():
        check_count(name, count, 0)
    if first_hour not in range(24):
        raise InputError(f"first_hour is {first_hour!r}; it must be a whole number from 0 to 23.")
    if not isinstance(readings, pd.DataFrame):
        raise InputError("average takes a table, such as read_monitors returns.")
    if stamps == "end" and set(readings) >= _AGENCY:
        raise InputError("The times of an agency's table start their periods. Leave out stamps=.")
    values, times = numbers(column(readings, value)), _dates(readings, time)
    refuse_codes(values)

    keys, marks = _owners(readings)
    owners, firsts = combinations([*keys, *(_codes(readings[name]) for name in marks)])
    sites, site_firsts = combinations(each[firsts] for each in keys)
    _check_units(readings, sites[owners])
    if len(twice := _repeated(owners, times)):
        times = _with_clock(readings, times, stamps)
        twice = _repeated(owners, times)
    starts, lengths = _spans(readings, times, owners, zone, stamps)
    maximum = _maximum(readings, metric, period, lengths)

    present = values.notna().to_numpy()
    if len(twice := twice[present[twice]]):
        slots = [each[twice] for each in (owners, times.array.asi8, lengths)]
        _refuse_mixtures(readings.iloc[twice], slots, match_column(readings, value) or value)
    dropped = Counter({"readings without a value": int((~present).sum())})
    ones = np.broadcast_to(True, len(present))
    spans = Spans(owners, starts, lengths, values.to_numpy(), ones, ones)
    spans = spans if present.all() else spans.take(present)
    if period == "hour":
        spans = merge(spans, spans.owners, HOUR)
    else:
        spans = _days(spans, maximum or "mean", min_hours, first_hour)
        if period != "day" or incomplete == "drop":
            spans = _kept(spans, f"days with under {min_hours} hours", dropped)
    if instruments == "average":
        spans = merge(spans, sites[spans.owners])
        owners, firsts = sites[owners], firsts[site_firsts]
    if period in CALENDAR:
        spans = to_periods(spans, period, min_days, max_gap, dropped)
        spans = spans.take(spans.complete | (incomplete == "keep"))
    if not len(spans.owners):
        reasons = listing([f"{n:,} {x.replace('s ', ' ', n == 1)}" for x, n in (+dropped).items()])
        raise InputError(
            f"No {period} is complete: the table has {reasons or 'no readings'}. Loosen min_hours, "
            'min_days or max_gap, or pass incomplete="keep".'
        )

    replaced = {
        x for name in (value, str(times.name), *_REPLACED) if (x := match_column(readings, name))
    }
    described = readings.drop(columns=[*replaced, *marks * (instruments == "average")])
    result = described.iloc[firsts][_constant(described, owners, firsts)].take(spans.owners)
    when = pd.DatetimeIndex(spans.starts.astype("M8[s]"))
    made_columns = {
        times.name: when.year.astype(int) if period in ("year", "ozone_season") else when,
        match_column(readings, value): spans.values,
        "duration": period.replace("ozone_season", "May to September"),
        "count": spans.counts,
        "complete": spans.complete,
    }
    result = result.reset_index(drop=True).assign(**made_columns)
    if maximum:
        result["metric"] = maximum
    if zone is not None:
        result = result.drop(columns="utc_offset", errors="ignore")
    result = result[
        [*(x for x in readings if x in result), *(x for x in result if x not in readings)]
    ]
    faults = {f"{period}: {reason}": n for reason, n in (+dropped).items()}
    faults |= {f"{period}: values": len(result)}
    result.attrs = {audit.KEY: readings.attrs.get(audit.KEY, {"read": len(readings)}) | faults}
    return result


def read_and_average(source: Any, reading: dict[str, Any], averaging: dict[str, Any] | None) -> Any:
    """`read_monitors` and then, if it has any arguments, `average`, each with its keywords.

    Where both steps take a keyword, one that is given for reading goes to the step that can use it.
    """
    if not averaging:
        return read_monitors(source, **reading)
    both = {name: reading[name] for name in ("metric", "incomplete") if name in reading}
    table = read_monitors(source, **{name: x for name, x in reading.items() if name not in both})
    if both and "count" in table and "metric" in table:  # These are summaries already.
        table = read_monitors(source, **reading)
    return average(table, **both | averaging)
