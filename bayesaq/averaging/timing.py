"""When each of a table's readings starts, and how long it lasts."""

from itertools import pairwise

import numpy as np
import pandas as pd

from bayesaq.agencies.cells import clock, hours_as_span
from bayesaq.averaging.instruments import clock_columns, codes_of
from bayesaq.averaging.spans import DAY
from bayesaq.data import durations
from bayesaq.data.columns import combinations, complete, match_column, numbers, refuse, run_starts
from bayesaq.data.dates import written_offsets
from bayesaq.data.times import TIME_NAMES, as_times, time_column
from bayesaq.errors import InputError
from bayesaq.runtime.years import are_years

_END_NAMES = ("end", "end_date", "date_end", "end_time", "time_end")


def reading_times(table: pd.DataFrame, name: str | None) -> pd.Series:
    """The column of dates or times: the one named, or else the likeliest that is no end."""
    ends = [x for each in _END_NAMES if (x := match_column(table, each))]
    times = None if name or not ends else time_column(table.drop(columns=ends))
    if times is None or times.dtype.kind != "M":
        times = time_column(table, name)
    if times is not None and times.dtype.kind == "M":
        return times
    if name is None and (usual := [x for each in TIME_NAMES if (x := match_column(table, each))]):
        times = as_times(table[usual[0]])  # This names a blank or impossible date.
    remedy = "Name it with time=."
    if times is not None and are_years(times, times.name):
        remedy = f"{times.name!r} holds years, and annual values cannot be averaged further."
    raise InputError(f"Averaging needs a column of dates or times. {remedy}")


def with_clock(table: pd.DataFrame, dates: pd.Series, stamps: str) -> pd.Series:
    """Dates with their times of day, if those have a column of their own."""
    names = [name for name in clock_columns(table) if name != dates.name]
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


def _utc_offsets(table: pd.DataFrame, times: pd.Series) -> np.ndarray | None:
    """For times in UTC, the hours by which each row's own clock is ahead, if the table tells."""
    written = table[match_column(table, str(times.name))]
    if written.dtype.kind == "O":
        codes, distinct = pd.factorize(written)
        return written_offsets(pd.Series(distinct.astype(str), dtype="string")).to_numpy()[codes]
    return numbers(table["utc_offset"]).to_numpy() if "utc_offset" in table else None


def _seconds(times: pd.Series) -> np.ndarray:
    """Seconds since 1970, by the times' own clock."""
    clock = times.array if times.array.tz is None else times.array.tz_localize(None)
    return clock.asi8 // int(np.timedelta64(1, "s") / np.timedelta64(1, clock.unit))


def _clock_times(table: pd.DataFrame, times: pd.Series, zone: str | None) -> np.ndarray:
    """Seconds since 1970, by the clock of ``zone`` if that is given, or else by their own."""
    if zone is not None:
        if times.dt.tz is None:
            offsets = table.get("utc_offset")
            if offsets is None or offsets.isna().any():
                raise InputError(
                    "zone needs times that say what clock they are by. Give them their own zone "
                    "first, as in table['time'].dt.tz_localize('UTC'). Dates need no zone."
                )
            times = (times - pd.to_timedelta(offsets.astype(float), "h")).dt.tz_localize("UTC")
        try:
            times = times.dt.tz_convert(zone)
        except (KeyError, ValueError, TypeError):
            raise InputError(f"zone is {zone!r}; give one such as 'Asia/Kolkata'.") from None
    elif str(times.dt.tz) == "UTC" and (ahead := _utc_offsets(table, times)) is not None:
        times = times + hours_as_span(ahead)
    return _seconds(times)


def _stated_lengths(table: pd.DataFrame, times: pd.Series, owners: np.ndarray) -> np.ndarray | None:
    """The seconds from each time to that in a column such as ``end``, if there is one."""
    names = [x for each in _END_NAMES if (x := match_column(table, each)) and x != times.name]
    try:
        ends = as_times(table[names[0]]) if names else None
    except InputError:
        return None
    if ends is None or ends.dtype.kind != "M":
        return None
    starts, stops = _seconds(times), _seconds(ends)
    # An end that is the same in all of an instrument's rows is when that was taken away.
    rows = pd.DataFrame({"owner": owners, "start": starts, "stop": stops}).drop_duplicates()
    if (stops < starts).any() or rows.duplicated(["owner", "stop"]).any():
        return None
    lengths = stops - starts
    if not (starts % DAY).any() and not (stops % DAY).any():
        # A last date is included, unless the next sample starts on it.
        opened = pd.MultiIndex.from_arrays([owners, starts])
        handed_over = pd.MultiIndex.from_arrays([owners, stops]).isin(opened) & (lengths > 0)
        if not handed_over.any() and (lengths != DAY).any():
            lengths = lengths + DAY
    lengths = -(-lengths // 60) * 60  # An hour may end at 00:59:59.
    return lengths if lengths.all() else None


def _inferred_lengths(starts: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """From each instrument's stamps. One that has a single stamp goes by those of the table."""
    stamps, edges = starts.view("M8[s]"), np.append(run_starts(owners), len(owners))
    lengths = np.zeros(len(edges) - 1, np.int32)
    for owner, (first, last) in enumerate(pairwise(edges)):
        if (starts[first:last] != starts[first]).any():
            lengths[owner] = durations.seconds(durations.inferred(stamps[first:last]))
    if not lengths.all():
        lengths[lengths == 0] = durations.seconds(durations.inferred(stamps))
    return lengths.repeat(np.diff(edges))


def _refuse_overlaps(
    name: str, owners: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> None:
    """Refuse a duration of a day or more, where the readings follow each other far sooner."""
    long = np.flatnonzero(lengths >= DAY)
    long = long[np.lexsort((starts[long], lengths[long], owners[long]))]
    gaps = np.diff(starts[long])
    following = (np.diff(owners[long]) == 0) & (np.diff(lengths[long]) == 0) & (gaps > 0)
    crowded = following & (2 * gaps < lengths[long][1:])
    if 2 * crowded.sum() > following.sum():
        first = crowded.argmax()
        stated, gap = (durations.name_of(x[first]) for x in (lengths[long], gaps))
        raise InputError(
            f"Column {name!r} gives readings the duration {stated!r}, but the time between them is "
            f"{gap!r}. Correct that column, or drop it."
        )


def in_order(owners: np.ndarray, times: pd.Series) -> tuple[np.ndarray | slice, np.ndarray]:
    """What sorts the rows by owner and time, and the positions of those that share both."""
    order: np.ndarray | slice = slice(None)
    # NumPy sorts small integers by radix. Each owner's rows are mostly in order of time already.
    owners, moments = owners.astype(np.min_scalar_type(owners.max(initial=0))), times.array.asi8
    if (owners[1:] < owners[:-1]).any():
        order = owners.argsort(kind="stable")
    same, own = np.diff(owners[order]) == 0, moments[order]
    if (same & (own[1:] < own[:-1])).any():
        by_time = moments.argsort()
        order = by_time[owners[by_time].argsort(kind="stable")]
        own = moments[order]
    tied = np.flatnonzero(same & (own[1:] == own[:-1]))
    tied = np.union1d(tied, tied + 1)
    return order, tied if isinstance(order, slice) else np.sort(order[tied])


def starts_and_lengths(
    table: pd.DataFrame,
    times: pd.Series,
    owners: np.ndarray,
    order: np.ndarray | slice,
    zone: str | None,
    stamps: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's start and length, in the ``order`` of owner and time."""
    starts = _clock_times(table, times, zone)[order]
    if named := match_column(table, "duration"):
        codes, firsts = combinations([codes_of(table[named])])
        lengths = np.array([*map(durations.seconds, table[named].iloc[firsts])], np.int32)
        lengths = lengths.take(codes[order])
        _refuse_overlaps(named, owners[order], starts, lengths)
    elif (stated := _stated_lengths(table, times, owners)) is not None:
        return starts, stated[order]
    else:
        lengths = _inferred_lengths(starts, owners[order])
    if stamps == "end":
        starts = starts - np.where(lengths < DAY, lengths, 0)
    if (monthly := lengths == durations.seconds("month")).any():
        months = starts[monthly].astype("M8[s]").astype("M8[M]")
        ends = (months + np.timedelta64(1, "M")).astype("M8[s]").view(np.int64)
        starts[monthly] = months.astype("M8[s]").view(np.int64)
        lengths[monthly] = ends - starts[monthly]
    return starts, lengths
