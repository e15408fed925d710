"""When the rows of any network's table were measured, and whether its times end their hours."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesaq.agencies.cells import Sheet, clock, hours_as_span, labels_of, offsets, recode
from bayesaq.agencies.records import Records
from bayesaq.data import durations
from bayesaq.data.columns import refuse
from bayesaq.data.dates import looks_like_dates
from bayesaq.data.names import named, words_for, words_of
from bayesaq.errors import DataWarning, InputError, user_stacklevel
from bayesaq.runtime.wording import quoted
from bayesaq.runtime.years import YEARS

_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
_INTERVAL = r"(\d{1,2}:\d\d) ?\D ?\d{1,2}:\d\d"
_NUMBERED = re.compile(r"(\D*?) ?(\d{1,2})(?: 00){0,2}(?: 0)? ?(\D*)")


def numbered_title(title: str) -> tuple[str, int, str] | None:
    """The number in ``H01``, ``1h``, ``Hour 1``, ``01:00`` or ``D31``, between its words."""
    found = _NUMBERED.fullmatch(words_of(title)[:100])
    return (found[1], int(found[2]), found[3]) if found else None


def time_positions(header: Sequence[str]) -> dict[str, list[int]]:
    """The columns that are named as a date, as a time of day, or as a part of a date."""
    kinds = ("date", "hour", "year", "month", "day")
    found = {kind: [*map(header.index, own)] for kind in kinds if (own := named(header, kind))}
    ends = {_without_end(title): k for k, title in enumerate(header) if _is_end(title)}
    if ends and not any(map(_is_start, header)):
        found = {x: [ends[own[0]]] for x in kinds[:2] if (own := named(ends, x))} | found
    return found


def _whole(sheet: Sheet, position: int, noun: str, first: int, last: int) -> np.ndarray:
    (found,) = sheet.numbers(cells := sheet[position])
    refuse(cells, ~np.isin(found, range(first, last + 1)), f"is no {noun}", "Correct it.")
    return found.astype(int)


def _calendar(sheet: Sheet, found: dict[str, list[int]]) -> np.ndarray:
    """Dates from a column of years, with any of months and of days."""
    years = _whole(sheet, found["year"][0], "year", *YEARS)
    months = _whole(sheet, found["month"][0], "month", 1, 12) if "month" in found else 1
    dates = (12 * (years - 1970) + months - 1).astype("M8[M]")
    if "day" in found:
        cells = sheet[found["day"][0]]
        days = dates + (_whole(sheet, found["day"][0], "day", 1, 31) - 1) * _DAY
        late = (days.astype("M8[M]") != dates) | ("month" not in found)
        refuse(cells, late, "is no day of its month", "Write dates in one column, as 2019-01-30.")
        dates = days
    return dates.astype("M8[s]")


def _times_of_day(cells: pd.Series, dates: np.ndarray) -> tuple[np.ndarray, bool | None]:
    """Spans since midnight, and whether they end their hours, if they tell."""
    text, codes = labels_of(cells)
    if text.str.fullmatch(_INTERVAL).all():
        starts = pd.Series(text.str.extract(_INTERVAL)[0].array[codes], cells.index, "category")
        return clock(starts.rename(cells.name)), False
    if text.str.fullmatch(r"\d{1,2}([.,]0+)?").all():
        spans = hours_as_span(recode(cells, lambda x: float(x.replace(",", "."))))
        refuse(cells, spans > _DAY, "is not an hour of the day", "Write times as 13:00.")
    else:
        spans = clock(cells)
    # A spreadsheet saves 24:00 as 00:00, which then closes a day that opened with 01:00.
    by_date, midnight = pd.Series(spans).groupby(dates), spans == 0 * _HOUR
    closing = (by_date.transform("first") == _HOUR) & (by_date.transform("last") == 0 * _HOUR)
    if midnight.any() and closing[midnight].all():
        spans = np.where(midnight, _DAY, spans)
    return spans, True if (spans == _DAY).any() else None


def _date_column(
    sheet: Sheet, found: dict[str, list[int]], candidates: Sequence[int]
) -> int | None:
    """The column that is named as a time and holds dates, or else the candidate that holds some.

    It is None if years, months and days have a column each.
    """
    header = sheet.table.header

    def holding_dates(positions: Iterable[int]) -> list[int]:
        return [k for k in positions if looks_like_dates(labels_of(sheet[k])[0]).any()]

    titled = holding_dates(k for positions in found.values() for k in positions)
    dated = [k for k in found.get("date", []) if k in titled] or titled or found.get("date", [])
    if not dated and "year" in found:
        return None
    dated = dated or holding_dates(candidates)
    if not dated:
        raise InputError("No column holds dates such as 2019-01-30. Name that column 'date'.")
    if len(dated := [k for k in dated if _is_start(header[k])] or dated) > 1:
        raise InputError(
            f"Columns {quoted(header[k] for k in dated)} all hold dates. Delete all but one."
        )
    return dated[0]


def _is_start(title: str) -> bool:
    return bool(words_for("start") & set(words_of(title).split()))


def _is_end(title: str) -> bool:
    words = words_of(title)
    return not words_for("end").isdisjoint([words, *words.split()]) and not _is_start(title)


def _without_end(title: str) -> str:
    return " ".join(x for x in words_of(title).split() if x not in words_for("end"))


def _first_days(ends: np.ndarray, duration: str, clocked: bool) -> np.ndarray:
    """The days of periods that end at these times. A date without a time of day is included."""
    if duration in ("month", "year"):
        days = pd.DatetimeIndex(ends).normalize()
        return (days - days.is_month_start * _DAY).to_numpy("M8[s]")
    midnights = (ends + (12 if clocked else 24) * _HOUR).astype("M8[D]")
    return midnights - np.timedelta64(durations.seconds(duration), "s")


def _without_drift(times: np.ndarray) -> np.ndarray:
    """Hours that a spreadsheet has added up, row by row, drift by seconds."""
    gaps = np.diff(np.unique(times))
    if len(gaps) and np.median(gaps) < 10 * np.timedelta64(1, "m"):
        return times
    return (times + np.timedelta64(5, "s")).astype("M8[m]").astype("M8[s]")


@dataclass(frozen=True)
class RowTimes:
    """The times of a table's rows, as they are written."""

    times: np.ndarray
    duration: str
    columns: set[int]  #: the positions of those that gave them
    ending: bool | None = False  #: whether they end their periods. None if the table does not tell.
    utc_offset: float = np.nan

    @classmethod
    def of(cls, sheet: Sheet, candidates: Sequence[int]) -> Self:
        """From the columns that are named as times, or else the ``candidates`` that hold dates."""
        found = time_positions(sheet.table.header)
        columns = {k for positions in found.values() for k in positions}
        ending: bool | None = None
        if (dated := _date_column(sheet, found, candidates)) is None:
            times = _calendar(sheet, found)
            if "day" not in found:
                return cls(times, "month" if "month" in found else "year", columns)
            ahead = np.full(len(times), np.nan)
        else:
            columns.add(dated)
            times, ahead = sheet.dates(cells := sheet[dated]), offsets(cells)
            if labels_of(cells)[0].str.contains("[T ]24:00").any():
                ending = True
        clocks = [k for k in found.get("hour", []) if k != dated]
        if clocked := clocks and (times == times.astype("M8[D]")).all():
            spans, ending = _times_of_day(sheet[clocks[0]], times)
            times = times + spans
        times = _without_drift(times)
        used = [*clocks[: bool(clocked)], dated]
        titles = [sheet.table.header[k] for k in used if k is not None]

        duration = "hour" if clocked and not np.ptp(times) else durations.inferred(times)
        if (length := durations.seconds(duration)) >= 86400:
            if dated is not None and _is_end(titles[-1]):
                timed = clocked or labels_of(sheet[dated])[0].str.contains(":").any()
                return cls(_first_days(times, duration, bool(timed)), duration, columns)
            within = times - _HOUR if ending else times
            return cls(within.astype("M8[D]").astype("M8[s]"), duration, columns)
        standard = pd.Series(ahead).min()
        times = times - hours_as_span(ahead - standard)
        if ending is None:
            told = (_is_end(x) for x in titles if _is_end(x) or _is_start(x))
            ending = next(told, _ends_periods(times, length))
        if ending and length > 60:  # An hour may be said to end at 00:59.
            minutes = times.astype("M8[m]")
            times = np.where(
                minutes.astype(int) % 60 == 59, minutes + np.timedelta64(1, "m"), times
            )
        return cls(times, duration, columns, ending, standard)

    def as_starts(self) -> Self:
        """Months or years start on their first day. Dates in the middle of months stay days."""
        if self.duration not in ("month", "year"):
            return self
        days = pd.DatetimeIndex(self.times)
        if not (days.is_month_start | days.is_month_end).all():
            return replace(self, duration="day")
        unit = "M8[M]" if self.duration == "month" else "M8[Y]"
        return replace(self, times=self.times.astype(unit).astype("M8[s]"))


def _ends_periods(times: np.ndarray, length: int) -> bool | None:
    """Times that start their hours open a record at 00:00. Others run from 01:00 to 00:00."""
    first, last = ((x - x.astype("M8[D]")).astype(int) for x in (times.min(), times.max()))
    if first == 0 and last != 0:
        return False
    return True if (first, last) == (length, 0) else None


def _refuse_unnamed_overlaps(records: Records, unnamed: pd.Series) -> None:
    """Files that do not name their pollutants may be of several, so none may revise another."""
    rows = records.rows.assign(slot=records.slots(["site", "instrument"]))
    rows = rows[records.spread(unnamed)].dropna(subset="value")
    rows = rows[rows.duplicated("slot", keep=False)]
    by_slot = rows.assign(file=records.series["file"].to_numpy()[rows["series"]]).groupby("slot")
    differing = (by_slot[["file", "value"]].transform("nunique") > 1).all(axis=1)
    if differing.any():
        sites = records.series["site"][rows["series"][differing].unique()].unique()
        raise InputError(
            f"The files do not name their pollutants, and have different readings at "
            f"{quoted(sites, 3)} for one time. Read each on its own, with its pollutant=."
        )


def settle(parts: Sequence[Records], ending: bool | None) -> Records:
    """Make the times of pivoted tables start their periods.

    Unless the user says whether they are ``ending``, a file that does not tell follows the others.
    """
    records = Records.stack(parts)
    lengths, told = records.series["duration"].map(durations.seconds), records.series.pop("ending")
    short = lengths < 86400
    if ending is None and (untold := short & told.isna()).any():
        if told[short].nunique() == 1:
            usual = told[short].dropna().iloc[0]
        else:
            times = records["time"][records.spread(untold)]
            spans = times - times.astype("M8[D]")
            usual = len(spans) > 0 and spans.min() == _HOUR
            warnings.warn(
                "The times do not show whether they start or end their hours, and are taken to "
                f"{'end' if usual else 'start'} them. Pass hour_ending=True or hour_ending=False.",
                DataWarning,
                stacklevel=user_stacklevel(),
            )
        told = told.mask(untold, usual)
    if (ends := short & (told.astype(bool) if ending is None else ending)).any():
        records.rows["time"] -= records.spread(lengths.where(ends, 0).to_numpy().astype("m8[s]"))
    if (unnamed := records.series.pop("unnamed")).any() and len(parts) > 1:
        _refuse_unnamed_overlaps(records, unnamed)
    return records
