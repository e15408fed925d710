"""Time columns as steps along an axis."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from typing import Self

import numpy as np
import pandas as pd

from bayesaq.data.columns import column, complete, numbers, refuse
from bayesaq.data.dates import looks_like_dates, numbers_as_dates, parse_dates, year_spans
from bayesaq.data.names import named
from bayesaq.errors import InputError, check_between
from bayesaq.runtime.years import are_years

_DAY = pd.Timedelta(days=1)
_EPOCH = pd.Timestamp("1970-01-01")
_MONTH = 365.2425 / 12
#: A time may lie this many steps from the first.
MAX_STEPS = 1e8
TIME_NAMES = ("date", "time", "t", "year", "month", "week", "day", "hour")


def as_times(values: pd.Series) -> pd.Series:
    """A complete column of numbers or timestamps. A winter such as 2007-08 is its first year."""
    values = complete(values)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if values.dtype.kind == "M":
        return values
    if values.dtype.kind == "O":
        codes, distinct = pd.factorize(values)
        text = pd.Series(distinct.astype(str), dtype="string")
        if (years := year_spans(text, str(values.name))) is not None:
            return pd.Series(years.to_numpy(float)[codes], values.index, name=values.name)
        if looks_like_dates(text).any():
            dates = parse_dates(text, str(values.name)).take(codes).set_axis(values.index)
            refuse(values, dates.isna(), "is not a date", "Write dates as 2019-01-30.")
            return dates.rename(values.name)
    return numbers_as_dates(numbers(values), str(values.name))


def in_zone(times: pd.Series, zone: tzinfo | str | None) -> pd.Series:
    """Timestamps in a fit's time zone. Where either side has none, clock times are kept."""
    if times.dt.tz is None or zone is None:
        return times.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return times.dt.tz_convert(zone)


def time_column(table: pd.DataFrame, name: str | None = None) -> pd.Series | None:
    """The named column of times. Without a name: the one with dates, or else named as a time."""
    if name is not None:
        return as_times(column(table, name))
    dated = [each for each, dtype in table.dtypes.items() if dtype.kind == "M"]
    usual = [each for name in TIME_NAMES for each in table.columns if str(each).lower() == name]
    years = [each for each in named(table.columns, "year") if are_years(table[each], "year")]
    dates = [each for each in [*usual, *named(dated, "date")] if each in dated]
    for each in [*dates, *dated, *usual, *years]:
        if table[each].notna().all(axis=None):
            with suppress(InputError):
                return as_times(table[each])
    return None


def plain_times(times: pd.Series) -> np.ndarray:
    """Times as coordinates: in UTC if they have a zone, and as integers if they are whole."""
    if times.dtype.kind == "M":
        return (times.dt.tz_convert(None) if times.dt.tz else times).to_numpy("datetime64[ns]")
    return times.to_numpy(int if (times % 1 == 0).all() else float)


def _infer_step(positions: np.ndarray, dates: bool) -> float:
    """The shortest gap, if the times fill much of its lattice, and otherwise the median gap."""
    gaps = np.diff(np.unique(positions.round(9)))
    if not len(gaps):
        return 1.0
    shortest, median = gaps.min(), np.median(gaps)
    if dates and shortest >= 28:
        months = np.round(gaps / _MONTH)
        if np.abs(gaps - months * _MONTH).max() < 3:
            return float(months.min() * _MONTH)
    multiples = gaps / shortest
    regular = np.abs(multiples - multiples.round()).max() < 1e-3 and median < 10.5 * shortest
    return float(np.ptp(positions) / multiples.round().sum() if regular else median)


@dataclass(frozen=True)
class TimeAxis:
    """Where a time column starts, and the length of the step that ``rho`` and walks refer to."""

    column: str
    origin: float
    step: float  #: in the column's own unit, or in days
    dates: bool
    zone: str | None = None

    @classmethod
    def of(cls, values: pd.Series, step: float | str | None = None) -> Self:
        """The axis of training times. ``step`` is a number or, for dates, text such as '7D'."""
        times = as_times(values)
        dates = times.dtype.kind == "M"
        zone = str(times.dt.tz) if dates and times.dt.tz else None
        positions = cls(str(values.name), 0, 1, dates, zone)._positions(times)
        if isinstance(step, str) and dates:
            try:
                step = pd.Timedelta(step) / _DAY
            except ValueError:
                raise InputError(
                    f"step is {step!r}; give days, or text such as '7D' or '1h'."
                ) from None
        length = _infer_step(positions, dates) if step is None else step
        check_between("step", length, 0)
        return cls(str(values.name), float(positions.min()), float(length), dates, zone)

    def _positions(self, times: pd.Series) -> np.ndarray:
        if (times.dtype.kind == "M") != self.dates:
            fitted, given = ("dates", "numbers") if self.dates else ("numbers", "dates")
            raise InputError(
                f"{self.column!r} held {fitted} in the fit, but these times are {given}."
            )
        if not self.dates:
            return times.to_numpy(float)
        times = self._by_own_clock(times)
        if self.zone:
            times = times.dt.tz_convert(None)
        return ((times - _EPOCH) / _DAY).to_numpy(float)

    def _by_own_clock(self, times: pd.Series) -> pd.Series:
        """Timestamps in the axis's zone. On an axis of dates, a midnight anywhere is its date."""
        converted = in_zone(times, self.zone)
        if self.zone is None or times.dt.tz is None or str(times.dt.tz) in (self.zone, "UTC"):
            return converted
        if self.step < 1 or self._first != self._first.normalize():
            return converted
        clock = in_zone(times, None)
        return converted.mask(clock == clock.dt.normalize(), in_zone(clock, self.zone))

    def steps(self, values: pd.Series) -> np.ndarray:
        """Each time, in steps since the origin."""
        steps = (self._positions(as_times(values)) - self.origin) / self.step
        remote = np.abs(steps) > MAX_STEPS
        refuse(values, remote, f"is over {MAX_STEPS:g} steps from the start", "Correct it.")
        return steps.round(6)

    @property
    def years(self) -> bool:
        """Whether the times are numbers that look like years, to judge by the first."""
        return not self.dates and are_years(self.origin, self.column)

    @property
    def is_annual(self) -> bool:
        """Whether there is one time a year, as a number or as a date."""
        return self.years or (self.dates and self.step > 360)

    def is_of(self, unit: str) -> bool:
        """Whether the times are "days" or "hours". Those of every third or sixth day are days."""
        fits = 0.9 < self.step < 7 if unit == "days" else abs(24 * self.step - 1) < 0.01
        return self.dates and fits

    def _step_in(self, days: float) -> int:
        """How many such units a step of dates holds, or 0 if that is no whole number."""
        count = self.step / days
        return round(count) if self.dates and abs(count - round(count)) < 1e-6 else 0

    @property
    def _first(self) -> pd.Timestamp:
        """The origin, by the data's clock."""
        first = _EPOCH + (self.origin * _DAY).round("s")
        return first.tz_localize("UTC").tz_convert(self.zone).tz_localize(None)

    def edges(self, times: pd.Series, last: bool) -> np.ndarray:
        """In steps: where each time starts, or where its whole day or step ends.

        An axis of years takes dates. Steps of days and months are the calendar's, wherever in them
        the data's times lie. Several months that are stamped with a month's last day end there.
        """
        if times.dtype.kind != "M":
            return self.steps(times) + (min(1 / self.step, 1) if last else 0.0)
        clock = in_zone(self._by_own_clock(times), None)
        if last:
            midnight = clock == clock.dt.normalize()
            if self.dates and self.step < 1 and not midnight.all():
                return self.steps(times) + 1
            clock = clock.mask(midnight, clock + _DAY)
        date = clock.dt
        if self.years:
            return self.steps(date.year + (date.day_of_year - 1) / (365 + date.is_leap_year))
        if months := self._step_in(_MONTH):
            first, within = self._first, (date.day - 1) / date.days_in_month
            whole = 12 * (date.year - first.year) + date.month - first.month
            if first.is_month_end:
                whole += months - 1
            return (whole + within).to_numpy() / months
        if days := self._step_in(1):
            return ((clock - self._first.normalize()) / _DAY).to_numpy() / days
        return self.steps(clock)

    def whole_steps(self, times: pd.Series) -> np.ndarray:
        """The step that each time belongs to: its calendar day or months, or else the nearest."""
        steps = self.steps(times)
        if self._step_in(1) == 1 or self._step_in(_MONTH):
            return np.floor(self.edges(times, False))
        return steps.round()

    def times(self, steps: np.ndarray) -> pd.Series:
        """The times of whole steps. Those of days and months land on the calendar's."""
        if not self.dates:
            return pd.Series(self.origin + self.step * steps)
        first = self._first
        if months := self._step_in(_MONTH):
            codes, distinct = pd.factorize(steps.astype(int) * months)
            day = 31 if first.is_month_end else first.day
            moved = [first + pd.DateOffset(months=int(each), day=day) for each in distinct]
            return in_zone(pd.Series(pd.DatetimeIndex(moved)[codes]), self.zone)
        passed = pd.Series(pd.to_timedelta(self.step * steps, "D").round("s"))
        if self._step_in(1):
            return in_zone(first + passed, self.zone)
        return in_zone(pd.Series([first]), self.zone).iloc[0] + passed

    def describe_step(self) -> str:
        """The step in words."""
        if not self.dates:
            return f"{self.step:g}"
        if self.step > 1.001:
            return f"{self.step:g} days"
        return "1 day" if self.step > 0.999 else f"{24 * self.step:g} h"
