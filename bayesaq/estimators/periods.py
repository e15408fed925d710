"""From a value at each time to a summary of each period, draw by draw."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesaq.data.times import TimeAxis, in_zone, plain_times
from bayesaq.errors import InputError, check_choice
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import TimesLike, every_time
from bayesaq.estimators.statistic import Statistic, SummaryLike
from bayesaq.runtime.wording import counted, short
from bayesaq.runtime.years import are_years

PERIODS = ("time", "month", "quarter", "season", "year", "3 years", "all")
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])


def chosen_times(model: BaseModel, time: TimesLike) -> TimesLike:
    """The times to summarise, which by default are `every_time`."""
    return every_time(model) if time is None and model.axes else time


def _labels(times: pd.DataFrame, period: str | None) -> np.ndarray:
    if not len(times.columns) or period == "all":
        return np.full(len(times), "all")
    values = times.iloc[:, 0]
    dated = values.dtype.kind == "M"
    if period == "time" or (period is None and (not dated or len(times) == 1)):
        return plain_times(values)
    if not dated:
        if period == "year" and are_years(values, values.name):
            return np.floor(values.to_numpy(float)).astype(int)
        raise InputError(f'period={period!r} needs times that are dates. Use "time" or "all".')
    dates = in_zone(values, None).dt
    if period == "season":  # December opens the next year's winter.
        years = (dates.year + dates.month // 12).astype(str)
        return (years + " " + _SEASONS[dates.month % 12 // 3]).to_numpy()
    if period == "quarter":
        return (dates.year.astype(str) + " Q" + dates.quarter.astype(str)).to_numpy()
    return (dates.strftime("%Y-%m") if period == "month" else dates.year).to_numpy()


def _grouped(labels: np.ndarray) -> tuple[pd.Index, list[np.ndarray]]:
    """The distinct labels in their order, and the positions of each."""
    codes, distinct = pd.factorize(labels)
    return pd.Index(distinct), list(pd.Series(codes).groupby(codes).indices.values())


def _runs_of_years(times: pd.DataFrame, count: int) -> tuple[pd.Index, list[list[np.ndarray]]]:
    """Each run of so many calendar years in a row, with the positions of each of its years."""
    years = dict(zip(*_grouped(_labels(times, "year")), strict=True)) if len(times.columns) else {}
    firsts = [x for x in sorted(years) if all(x + k in years for k in range(count))]
    if not firsts:
        held = ", ".join(map(str, sorted(years))) or "no year"
        raise InputError(
            f"period needs {count} calendar years in a row, and the times hold {held}."
        )
    labels = pd.Index([f"{x}-{x + count - 1}" for x in firsts])
    return labels, [[years[x + k] for k in range(count)] for x in firsts]


def _span(dates: pd.Series) -> str:
    """Such as "1 Oct to 31 Dec 2005"."""
    first, last = dates.min(), dates.max()
    end = f"{last.day} {last:%b %Y}"
    if first.date() == last.date():
        return end
    return f"{first.day} {first:{'%b' if first.year == last.year else '%b %Y'}} to {end}"


def _step_in_days(axis: TimeAxis) -> float:
    return 1 if axis.is_of("days") else axis.step  # `every_time` fills in such days.


def calendar_step(axis: TimeAxis) -> pd.DateOffset | pd.Timedelta:
    """From one date of an axis to the next. A step of four weeks or more is in whole months."""
    days = _step_in_days(axis)
    if days >= 28:
        return pd.DateOffset(months=round(days / 30.4))
    return pd.Timedelta(days=days).round("s")


def _title(label: object, period: str | None, times: pd.Series, axis: TimeAxis) -> str:
    """A period's name if these times fill it, and otherwise what they cover."""
    if not axis.dates:
        ends = dict.fromkeys(map(short, (times.min(), times.max())))
        return " to ".join(ends) if label == "all" else short(label)
    dates = in_zone(times, None).sort_values()
    days, step = _step_in_days(axis), calendar_step(axis)
    has_gaps = times.sort_values().diff().max() > pd.Timedelta(days=1.5 * days)
    if has_gaps:
        noun = "day" if days == 1 else "hour" if axis.is_of("hours") else "time"
        return f"{counted(len(dates), noun)} from {_span(dates)}"
    if label == "all":
        return _span(dates)
    first, last = dates.iloc[0], dates.iloc[-1]
    around = pd.DataFrame({"time": [first - step, first, last, last + step]})
    names = _labels(around, period if period in PERIODS[1:4] else "year")
    return short(label) if names[0] != names[1] and names[2] != names[3] else _span(dates)


@dataclass(frozen=True)
class Summary:
    """A statistic of each period's times.

    A period may have several *parts*, such as the years of a design value. The statistic is then
    taken in each, and those are averaged.
    """

    statistic: Statistic
    periods: pd.Index
    parts: list[list[np.ndarray]]  #: by period and part, the positions of the times
    times: int  #: how many there are
    #: What figures call each period. One that the times cover only in part is called by its dates.
    titles: list[str]

    @classmethod
    def of(
        cls,
        summary: SummaryLike,
        period: str | None,
        times: pd.DataFrame,
        axes: Mapping[str, TimeAxis] | None = None,
    ) -> Self:
        """Read the ``summary`` and ``period`` of `exposure`, for these times on a model's axes."""
        statistic = Statistic.of(summary)
        if years := re.fullmatch(r"([2-9]|[1-9]\d)[ -]years?", str(period)):
            labels, parts = _runs_of_years(times, int(years[1]))
        else:
            if period is not None:
                check_choice("period", period, PERIODS)
            labels, members = _grouped(_labels(times, period))
            parts = [[each] for each in members]
        if statistic.text == "mean of quarters":
            if not len(times.columns) or times.dtypes.iloc[0].kind != "M":
                raise InputError('A mean of quarters needs times that are dates. Use "mean".')
            quarters = _labels(times, "quarter")
            parts = [[x[k] for x in own for k in _grouped(quarters[x])[1]] for own in parts]
        titles = [short(label) for label in labels]
        if axes and labels.dtype.kind != "M":
            values = times.iloc[:, 0]
            titles = [
                _title(label, period, values.iloc[np.concatenate(own)], axes[values.name])
                for label, own in zip(labels, parts, strict=True)
            ]
        elif not len(times.columns):
            titles = [""]
        return cls(statistic, labels.rename("period"), parts, len(times), titles)

    @property
    def longest(self) -> int:
        """The most times of which the statistic is taken."""
        return max(len(part) for own in self.parts for part in own)

    def check(self, model: BaseModel) -> None:
        """Refuse a summary that the model's times cannot give, or that means nothing for them."""
        for label, own in zip(self.periods, self.parts, strict=True):
            if not self.statistic.exists_for(fewest := min(map(len, own))):
                raise InputError(
                    f"There is no {self.statistic.text} among the {fewest} times of period "
                    f"{short(label)}. Give more times, or a longer period."
                )
        self.statistic.check(next((model.axes[x] for x in model.times), None), self.longest)

    def take(self, periods: slice) -> tuple[slice, Self]:
        """The times of some periods, and their own summary. The times must be in order."""
        parts = self.parts[periods]
        start, stop = int(parts[0][0][0]), int(parts[-1][-1][-1]) + 1
        own = [[part - start for part in each] for each in parts]
        taken = replace(self, periods=self.periods[periods], parts=own, times=stop - start)
        return slice(start, stop), replace(taken, titles=self.titles[periods])

    def over(self, take: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        """With any statistic in place of its own: ``(times, ...)`` to ``(periods, ...)``."""

        def of(part: np.ndarray) -> np.ndarray:
            return take(values if len(part) == len(values) else values[part])

        return np.array([sum(map(of, own)) / len(own) for own in self.parts])

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each period's mean, whatever the statistic is."""
        return replace(self, statistic=Statistic.of("mean"))(values)

    def shares(self, period: int) -> np.ndarray:
        """The weight of each time in one period's mean."""
        weights, parts = np.zeros(self.times), self.parts[period]
        for part in parts:
            weights[part] += 1 / len(part) / len(parts)
        return weights

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From ``(times, ...)`` to ``(periods, ...)``."""
        if self.statistic.kind == "mean" and len(self.parts) == len(values):
            return values
        return self.over(self.statistic, values)
