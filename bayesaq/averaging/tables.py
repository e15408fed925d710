"""Averaging a table of readings."""

from collections import Counter
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.agencies.options import Sources
from bayesaq.agencies.reading import read_monitors
from bayesaq.averaging.instruments import (
    InstrumentIndex,
    codes_of,
    is_generic,
    metric_column,
)
from bayesaq.averaging.spans import (
    CALENDAR,
    DAY,
    HOUR,
    DailyRule,
    Spans,
    merge,
    to_days,
    to_periods,
)
from bayesaq.averaging.timing import in_order, reading_times, starts_and_lengths, with_clock
from bayesaq.data import audit, durations
from bayesaq.data.columns import (
    column,
    combinations,
    match_column,
    numbers,
    refuse_codes,
    run_starts,
)
from bayesaq.data.repeats import copied_rows
from bayesaq.data.units import (
    REFERENCE_TEMPERATURE,
    USUAL_CELSIUS,
    factor,
    mixed_up,
    named_pollutant,
    pollutant_name,
    unit_column,
    unit_name,
)
from bayesaq.errors import InputError, check_choice, check_count
from bayesaq.runtime.wording import listing, name_rows, quoted

_REPLACED = ("count", "complete", "duration")
#: A table with all these columns is from an agency's file.
_AGENCY = {"site", "poc", "time", "pollutant", "duration", "metric"}
#: Longer readings than five weeks, as long as a diffusion tube is exposed, are not averaged.
_LONGEST = 35 * DAY
#: EPA's ozone standard of 2015: its first window's hour, and the least mean over its level of
#: 0.070 ppm, given that means are cut off at three decimals.
_EPA_FIRST_HOUR, _EPA_EXCEEDANCE_PPM = 7, 0.071


def _refuse_mixtures(rows: pd.DataFrame, slots: list[np.ndarray], value: str) -> None:
    """Refuse differing values in one slot, if a column says that they are of different things."""

    def varies(values: pd.Series) -> np.ndarray:
        groups = pd.Series(codes_of(values)).groupby(slots)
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


def _check_units(table: pd.DataFrame, value: str, who: InstrumentIndex) -> None:
    if (name := unit_column(table, value)) and len(run_starts(codes := codes_of(table[name]))) > 1:
        groups = who.groups.take(who.owners)
        firsts = combinations([groups, codes])[1]
        doubled = firsts[pd.Series(groups[firsts]).duplicated(keep=False)]
        for _, units in table[name].iloc[doubled].groupby(groups[doubled]):
            if mixed := mixed_up(units.to_frame("unit"), None):
                raise InputError(f"A site's readings mix {mixed}.")


def _maximum(
    table: pd.DataFrame, asked: str | None, period: str, lengths: np.ndarray
) -> str | None:
    """Which daily maximum is to be taken of the readings, if any and if they are short enough."""
    longest = {"hour": HOUR, "day": DAY}.get(period, _LONGEST)
    if lengths.max(initial=0) > longest:
        raise InputError(
            f"Readings of a {durations.name_of(lengths.max())} are too long to average by {period}."
        )
    held = set(table[name].unique()) if (name := metric_column(table)) else {"mean"}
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


def _exceedances(table: pd.DataFrame, rows: np.ndarray, value: str, first_hour: int) -> np.ndarray:
    """For some rows, the least 8-hour mean that exceeds EPA's ozone standard, in their unit.

    It is infinite unless the windows are that standard's, and the values are of ozone.
    """
    levels = np.full(len(rows), np.inf)
    if first_hour != _EPA_FIRST_HOUR or (units := unit_column(table, value)) is None:
        return levels
    for k, (_, row) in enumerate(table.iloc[rows].iterrows()):
        gas = named_pollutant(value) or pollutant_name(row.get("pollutant", "o3"))
        if gas == "o3" and unit_name(row[units]) in ("ppm", "pphm", "ppb", "µg/m³"):
            celsius = row.get(REFERENCE_TEMPERATURE, np.nan)
            scale = factor("ppm", row[units], gas, USUAL_CELSIUS if pd.isna(celsius) else celsius)
            levels[k] = _EPA_EXCEEDANCE_PPM * scale * (1 - 1e-9)
    return levels


def _days(spans: Spans, rule: DailyRule) -> Spans:
    """Each instrument's days, or longer samples, in order."""
    short = spans.lengths < DAY
    if short.all() and len(short):
        return to_days(spans, rule)
    long = spans.where(~short)
    long = merge(long._replace(starts=long.starts // DAY * DAY), long.owners)
    if not short.any():
        return long
    days = to_days(spans.where(short), rule)
    both = Spans(*map(np.append, long, days))
    both = both.take(np.lexsort((both.starts, both.owners)))
    # A sample of the whole day stands for the hours of that day.
    return both.take(
        (np.diff(both.starts, prepend=0) != 0) | (np.diff(both.owners, prepend=-1) > 0)
    )


def _count_of(reason: str, count: int) -> str:
    """``'2 days with ...'`` or ``'1 day with ...'``, from a reason that starts with a plural."""
    if count == 1:
        noun, rest = reason.split(" ", 1)
        reason = f"{noun.replace('ies', 'y').removesuffix('s')} {rest}"
    return f"{count:,} {reason}"


def _kept(spans: Spans, reason: str, dropped: Counter[str]) -> Spans:
    dropped[reason] += int((~spans.complete).sum())
    return spans.where(spans.complete)


def _descriptions(
    table: pd.DataFrame, who: InstrumentIndex, replaced: set[str], owners: np.ndarray
) -> dict[str, pd.Series]:
    """Some owners' values in the columns that have one value in all of each owner's rows."""

    def constant(values: pd.Series) -> bool:
        plain = values.to_numpy() if values.dtype == float else codes_of(values)
        first = plain[who.rows].take(who.owners)
        return (first == plain).all() or np.array_equal(first, plain, equal_nan=True)

    shape, found = getattr(table, "active_geometry_name", None), {}
    for name, values in table.items():
        if name == shape or (name not in replaced and constant(values)):
            rows = who.point_rows if name == shape else who.rows
            found[name] = pd.Series(values.array[rows][owners], dtype=values.dtype, copy=False)
    return found


def average(
    readings: pd.DataFrame,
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
) -> pd.DataFrame:
    """Average each instrument's readings by hour, day, month, season or year.

    Longer periods are means of complete days. A sensor that moved is averaged at each of its
    locations separately, and rows that are equal in every column count once.

    Parameters
    ----------
    readings
        A table such as `read_monitors` returns.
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
        The hours that a day needs. For "max8" it needs the same share of its 8-hour means.
    min_days
        The days that a longer period needs. By default its share of 244 a year, or of 61 or 41 for
        an instrument that samples one day in three or in six.
    max_gap
        The most days in a row without a value, counting a period's ends.
    first_hour
        The hour at which a day's first 8-hour window begins. 7 gives EPA's ozone standard of 2015,
        under which a day needs 13 of its 17 windows, or else a value above the standard.
    zone
        The time zone by whose clock days begin. By default that of the times.
    stamps : {"start", "end"}
        Whether the time of a reading of under a day starts it or ends it.
    value, time
        The columns, in a table of your own.

    Returns
    -------
    DataFrame
        Of the same class, with a row for each instrument and period. It has the columns that
        describe an instrument; ``count``, the hours, windows or days behind a value; and
        ``complete``. `audit` says what was left out.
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
    values, times = numbers(column(readings, value)), reading_times(readings, time)
    refuse_codes(values)
    value, rows_read = match_column(readings, value) or value, len(readings)

    who = InstrumentIndex.of(readings, value, times)
    order, twice = in_order(who.owners, times)
    dropped: Counter[str] = Counter()
    if len(twice) and len(copies := twice[copied_rows(readings.iloc[twice])]):
        dropped["copies of other rows"] = len(copies)
        kept = np.delete(np.arange(len(readings)), copies)
        readings, values, times = (each.iloc[kept] for each in (readings, values, times))
        who = InstrumentIndex.of(readings, value, times)
        order, twice = in_order(who.owners, times)
    owners = who.owners
    _check_units(readings, value, who)
    if len(twice):
        times = with_clock(readings, times, stamps)
        order, twice = in_order(owners, times)
    starts, lengths = starts_and_lengths(readings, times, owners, order, zone, stamps)
    maximum = _maximum(readings, metric, period, lengths)

    present = ~np.isnan(values.to_numpy())
    if len(twice := twice[present[twice]]):
        by_row = np.empty_like(lengths)
        by_row[order] = lengths
        slots = [each[twice] for each in (owners, times.array.asi8, by_row)]
        _refuse_mixtures(readings.iloc[twice], slots, value)
    dropped["readings without a value"] = int(np.count_nonzero(~present))
    ones = np.broadcast_to(True, len(present))
    spans = Spans(owners[order], starts, lengths, values.to_numpy()[order], ones, ones)
    spans = spans.where(present[order])
    if period == "hour":
        spans = merge(spans, spans.owners, HOUR)
    else:
        levels = _exceedances(readings, who.rows, value, first_hour)
        rule = DailyRule(maximum or "mean", min_hours, first_hour, levels)
        spans = _days(spans, rule)
        if period != "day" or incomplete == "drop":
            spans = _kept(spans, rule.shortfall, dropped)
    if instruments == "average":
        spans = merge(spans, who.groups[spans.owners])
        who = who.merged()
    if period in CALENDAR:
        spans = to_periods(spans, period, min_days, max_gap, dropped)
        spans = spans.where(spans.complete | (incomplete == "keep"))
    if not len(spans.owners):
        reasons = listing([_count_of(reason, count) for reason, count in (+dropped).items()])
        raise InputError(
            f"No {period} is complete: the table has {reasons or 'no readings'}. Loosen min_hours, "
            'min_days or max_gap, or pass incomplete="keep".'
        )

    replaced = {
        x for name in (value, str(times.name), *_REPLACED) if (x := match_column(readings, name))
    }
    if instruments == "average":
        replaced |= set(who.marks)
    if not is_generic(value) and (other := match_column(readings, "value")):
        replaced |= {other, *({"unit", "units"} & set(readings))}  # That unit is the other's.
    if zone is not None:
        replaced.add("utc_offset")
    columns = _descriptions(readings, who, replaced, spans.owners)
    when = pd.DatetimeIndex(spans.starts.astype("M8[s]"))
    columns |= {
        times.name: when.year.astype(int) if period in ("year", "ozone_season") else when,
        value: spans.values,
        "duration": period.replace("ozone_season", "May to September"),
        "count": spans.counts,
        "complete": spans.complete,
    }
    if maximum:
        columns["metric"] = maximum
    result = pd.DataFrame({x: columns[x] for x in readings if x in columns} | columns)
    if shape := getattr(readings, "active_geometry_name", None):
        result = gpd.GeoDataFrame(result, geometry=shape)
    faults = {f"{period}: {reason}": n for reason, n in (+dropped).items()}
    faults |= {f"{period}: values": len(result)}
    result.attrs = {audit.KEY: readings.attrs.get(audit.KEY, {"read": rows_read}) | faults}
    return result


def read_and_average(
    source: Sources, reading: dict[str, Any], averaging: dict[str, Any] | None
) -> pd.DataFrame:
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
