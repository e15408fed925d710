"""Readings as spans of time, and the steps from hours to days and from days to longer periods.

The daily maximum 8-hour average (MDA8) of hourly means x_h is

    MDA8 = max over t = first_hour, ..., 23 of mean(x_t, ..., x_(t+7)),

over the windows that have six of their hours. A day needs 75% of its windows: 18 of 24 in 40 CFR
Part 50, Appendix P, and 13 of the 17 from 07:00 in Appendix U. A longer period's value is the mean
of its days, in which a sample of several days has their weight.
"""

import math
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesaq.data.columns import run_starts

HOUR, DAY = 3600, 86400
#: The days that a year needs, by the most days between samples: daily, 1 in 3, and 1 in 6.
SCHEDULES = {1.5: 244, 4.5: 61, np.inf: 41}
#: An 8-hour mean needs so many of its hours.
_LEAST_OF_EIGHT = 6
#: Hours become days in batches of about so many, which stay in the processor's cache.
_BATCH = 50_000
#: For each long period: its months, and the month in which one of them starts.
CALENDAR = {"month": (1, 0), "season": (3, 11), "year": (12, 0), "ozone_season": (12, 0)}
_OZONE_MONTHS = range(4, 9)


class Spans(NamedTuple):
    """Each is an instrument's value from a start, in seconds since 1970, for some seconds."""

    owners: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    values: np.ndarray
    counts: np.ndarray  #: of what went into it
    complete: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Spans":
        """Some of the spans."""
        return Spans(*(each[which] for each in self))

    def where(self, kept: np.ndarray) -> "Spans":
        """The spans that are marked."""
        return self if kept.all() else self.take(kept)


class DailyRule(NamedTuple):
    """How hours become a day's value. See `average`."""

    metric: str
    min_hours: int
    first_hour: int
    #: For each owner, the 8-hour mean from which a day counts however few its hours.
    exceedances: np.ndarray

    @property
    def needed(self) -> int:
        """The hours that a day needs, or for "max8" the same share of its 8-hour windows."""
        if self.metric != "max8":
            return self.min_hours
        return math.ceil(self.min_hours * (24 - self.first_hour) / 24)

    @property
    def shortfall(self) -> str:
        """What an incomplete day lacks, in words."""
        unit = "8-hour means" if self.metric == "max8" else "hours"
        return f"days with under {self.needed} {unit}"


def group(owners: np.ndarray, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the pairs in order. Returns each one's number, and the owner and period of each."""
    first, width = (periods.min(), np.ptp(periods) + 1) if len(periods) else (0, 1)
    keys = owners * np.int64(width) + (periods - first)
    if (keys[1:] < keys[:-1]).any():
        numbers, keys = pd.factorize(keys, sort=True)
    else:
        starts = run_starts(keys)
        numbers = np.arange(len(starts)).repeat(np.diff(starts, append=len(keys)))
        keys = keys[starts]
    return numbers, keys // width, keys % width + first


def _each_once_in_order(owners: np.ndarray, starts: np.ndarray) -> bool:
    later = (owners[1:] == owners[:-1]) & (starts[1:] > starts[:-1])
    return bool((later | (owners[1:] > owners[:-1])).all())


def merge(spans: Spans, owners: np.ndarray, size: int | None = None) -> Spans:
    """The mean of each owner's spans that start together, or within one period of ``size``."""
    if size is None and _each_once_in_order(owners, spans.starts):
        return spans._replace(owners=owners, counts=spans.counts.astype(int))
    numbers, owners, periods = group(owners, spans.starts // (size or 1))
    lengths = np.full(len(owners), size or 0)
    counts = np.bincount(numbers, spans.counts).astype(int)
    if size is None:
        lengths[numbers], counts[:] = spans.lengths, 0
        np.maximum.at(counts, numbers, spans.counts)
    # Incomplete values count only where there is no complete one.
    complete = np.bincount(numbers, spans.complete) > 0
    used = spans.complete | ~complete[numbers]
    values = np.bincount(numbers, np.where(used, spans.values, 0)) / np.bincount(numbers, used)
    return Spans(owners, periods * (size or 1), lengths, values, counts, complete)


def to_days(spans: Spans, rule: DailyRule) -> Spans:
    """From spans of under a day, in order of owner. An hour counts if it has a reading."""
    firsts = run_starts(spans.owners)
    edges = [*firsts[run_starts(firsts // _BATCH)], len(spans.owners)]
    parts = [_to_days(spans.take(slice(*each)), rule) for each in pairwise(edges)]
    return Spans(*map(np.concatenate, zip(*parts, strict=True)))


def _to_days(spans: Spans, rule: DailyRule) -> Spans:
    owners, hours, values = spans.owners, spans.starts // HOUR, spans.values
    if spans.lengths.max() >= 2 * HOUR:
        covered = np.maximum(spans.lengths // HOUR, 1)
        later = np.arange(covered.sum()) - (covered.cumsum() - covered).repeat(covered)
        owners, values = owners.repeat(covered), values.repeat(covered)
        hours = hours.repeat(covered) + later
    cells, owners, days = group(owners, dates := hours // 24)
    cells = (cells - dates) * 24 + hours
    readings = np.bincount(cells, minlength=24 * len(days)).reshape(-1, 24)
    table = np.bincount(cells, values, readings.size).reshape(-1, 24) / np.maximum(readings, 1)
    seen = readings > 0
    counts = seen.sum(axis=1)

    exceeds = np.zeros(len(days), bool)
    if rule.metric == "mean":
        values = table.sum(axis=1) / counts
    elif rule.metric == "max1":
        values = np.where(seen, table, -np.inf).max(axis=1)
    else:  # A window belongs to the day on which it begins.
        goes_on = np.append((np.diff(owners) == 0) & (np.diff(days) == 1), False)[:, None]
        totals, present = (_windows(each, goes_on)[:, rule.first_hour :] for each in (table, seen))
        level = rule.exceedances[owners]
        enough = present >= _LEAST_OF_EIGHT
        means = totals / np.where(enough, present, 8)  # A short window's missing hours are zero.
        valid = enough | (means >= level[:, None])
        values, counts = np.where(valid, means, -np.inf).max(axis=1), valid.sum(axis=1)
        exceeds = values >= level
    values[np.isinf(values)] = np.nan
    complete = ((counts >= rule.needed) | exceeds) & ~np.isnan(values)
    return Spans(owners, days * DAY, np.full(len(days), DAY), values, counts, complete)


def _windows(table: np.ndarray, goes_on: np.ndarray) -> np.ndarray:
    """The sums over 8 hours from each hour of each day, into the next where it ``goes_on``."""
    next_morning = np.where(goes_on, np.roll(table[:, :7], -1, 0), 0)
    running = np.hstack([np.zeros((len(table), 1), int), table, next_morning]).cumsum(1)
    return running[:, 8:] - running[:, :-8]


def _days_of(months: np.ndarray) -> np.ndarray:
    return months.astype("M8[M]").astype("M8[D]").astype(int)


def _months_of(days: np.ndarray) -> np.ndarray:
    """Months since 1970. The calendar is slow, so it is asked once for each day of the range."""
    first, last = (days.min(), days.max()) if len(days) else (0, 0)
    return np.arange(first, last + 1).astype("M8[D]").astype("M8[M]").astype(int)[days - first]


def to_periods(
    spans: Spans, period: str, min_days: int | None, max_gap: int, dropped: Counter[str]
) -> Spans:
    """From spans of a day or more, in order of owner and start, with no two of one start."""
    months = _months_of(spans.starts // DAY)
    length, phase = CALENDAR[period]
    ends = 0, length
    if period == "ozone_season":
        ends = _OZONE_MONTHS.start, _OZONE_MONTHS.stop
        inside = np.isin(months % 12, _OZONE_MONTHS)
        dropped["days outside May to September"] += int((~inside).sum())
        spans, months = spans.take(inside), months[inside]
    periods = (months - phase) // length
    opens = run_starts(spans.owners, periods)
    owners, sizes = spans.owners[opens], np.diff(opens, append=len(periods))
    first, last = (_days_of(periods[opens] * length + phase + each) for each in ends)

    starts, days = spans.starts // DAY, spans.lengths // DAY
    counts, stops = np.add.reduceat(days, opens, dtype=int), starts + days
    gaps = starts - np.roll(stops, 1)
    gaps[opens] = starts[opens] - first
    longest = np.maximum(np.maximum.reduceat(gaps, opens), last - stops[opens + sizes - 1])

    # An instrument's schedule shows in its usual gap. Hourly ones and longer samples run daily.
    daily = np.logical_or.reduceat((spans.counts > 1) | (days > 1), opens)
    daily |= 2 * np.add.reduceat(gaps == 0, opens, dtype=int) > sizes + 1  # The median is 0.
    steps = np.where(daily, 1, np.inf)
    between = (~daily).repeat(sizes)
    between[opens] = False
    numbers = np.arange(len(opens))[~daily].repeat(sizes[~daily] - 1)
    usual = pd.Series(gaps[between] + 1).groupby(numbers).median()
    steps[usual.index] = usual
    yearly = np.array(list(SCHEDULES.values()))[np.searchsorted(list(SCHEDULES), steps)]
    needed = np.ceil(yearly * (last - first) / 366) if min_days is None else min_days
    dropped["periods with too few days"] += int((counts < needed).sum())
    dropped["periods with too long a gap"] += int(((counts >= needed) & (longest > max_gap)).sum())
    values = np.add.reduceat(spans.values * days, opens) / counts
    complete = (counts >= needed) & (longest <= max_gap)
    return Spans(owners, first * DAY, (last - first) * DAY, values, counts, complete)
