"""Where and when rows are, their calendar terms, and ways to group them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesaq.data.columns import (
    column,
    combinations,
    match_column,
)
from bayesaq.data.network import sites_of
from bayesaq.data.repeats import copied_rows
from bayesaq.data.sites import SAME_SITE
from bayesaq.data.times import TimeAxis, as_times, in_zone, time_column
from bayesaq.errors import InputError
from bayesaq.geography.plane import Plane
from bayesaq.geography.sphere import plane_or_sphere
from bayesaq.metrics import FLAT, Metric
from bayesaq.runtime.progress import note
from bayesaq.runtime.wording import counted, listing

SEASON = ("season (sine)", "season (cosine)")
TREND = "time step"
_EAST_AND_NORTH = ("km east", "km north")
_THROUGH_THE_EARTH = ("km along axis 1", "km along axis 2", "km along axis 3")
Table = TypeVar("Table", bound=pd.DataFrame)


def without_copies(table: Table) -> Table:
    """A table less the rows that equal an earlier one in every column, which it lists."""
    copied = copied_rows(table)
    if not copied.any():
        return table
    labels = listing(table.index[copied])
    note(f"Leaving out {counted(int(copied.sum()), 'copied row')}: {labels}")
    return table[~copied]


class Points(NamedTuple):
    """Where and when some rows are."""

    places: np.ndarray
    steps: np.ndarray  #: whole steps since the first training time, or zeros
    months: np.ndarray  #: since January of the year zero, or zeros if there are no dates
    metric: Metric = FLAT  #: of the places

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.places[rows], self.steps[rows], self.months[rows], self.metric)

    def table(self, plane: Plane) -> gpd.GeoDataFrame:
        """As a `Model` takes them, with the time in a column ``step``."""
        return gpd.GeoDataFrame({"step": self.steps}, geometry=plane.points(self.places))


@dataclass(frozen=True)
class Setting:
    """A plane and a time axis, with the cycles that the training times cover."""

    plane: Plane
    axis: TimeAxis | None
    seasonal: bool

    @classmethod
    def of(cls, table: gpd.GeoDataFrame, time: str | None, sphere: bool | None = None) -> Self:
        axis = None if time is None else TimeAxis.of(column(table, time))
        days = (
            axis.step * axis.steps(column(table, axis.column).drop_duplicates()).max()
            if axis
            else 0
        )
        seasonal = bool(axis and axis.dates and days > 180 and axis.step < 180)
        return cls(plane_or_sphere(table.geometry, sphere), axis, seasonal)

    def _times(
        self, table: gpd.GeoDataFrame
    ) -> tuple[np.ndarray, np.ndarray, pd.DatetimeIndex | None]:
        """Which distinct time each row has, and the steps and any dates of those."""
        if self.axis is None:
            return np.zeros(len(table), int), np.zeros(1), None
        times = as_times(column(table, self.axis.column))
        which, firsts = combinations([pd.factorize(times)[0]])
        times = times.iloc[firsts]
        steps = self.axis.whole_steps(times)
        dates = pd.DatetimeIndex(in_zone(times, self.axis.zone)) if self.axis.dates else None
        return which, steps, dates

    def points(self, table: gpd.GeoDataFrame) -> Points:
        """Places are rounded to the metre, so that their CRS moves no split of a tree."""
        which, steps, dates = self._times(table)
        months = 0 * steps if dates is None else np.asarray(12 * dates.year + dates.month - 1)
        places = self.plane.places(table.geometry).round(3)
        return Points(places, steps[which], months.astype(int)[which], self.plane.metric)

    def terms(self, table: gpd.GeoDataFrame, points: Points) -> pd.DataFrame:
        """Coordinates and calendar terms."""
        which, steps, dates = self._times(table)
        terms = {TREND: steps} if self.axis else {}
        if dates is not None and self.axis:
            if self.seasonal:
                turn = np.exp(2j * np.pi * np.asarray(dates.day_of_year) / 365.25)
                terms |= dict(zip(SEASON, (turn.imag, turn.real), strict=True))
            if self.axis.step < 7:
                terms["day of week"] = np.asarray(dates.day_of_week)
            if self.axis.step < 0.9:
                turn = np.exp(2j * np.pi * np.asarray(dates.hour) / 24)
                terms |= {"hour (sine)": turn.imag, "hour (cosine)": turn.real}
        names = _EAST_AND_NORTH if points.metric.has_north else _THROUGH_THE_EARTH
        where = dict(zip(names, points.metric.position(points.places).T, strict=True))
        return pd.DataFrame(where | {name: x[which] for name, x in terms.items()}, dtype=float)


def site_membership(
    places: np.ndarray, sites: np.ndarray, metric: Metric = FLAT
) -> tuple[np.ndarray, np.ndarray]:
    """Each place's nearest site, and the degree, from 0 to 1, to which the place is that site.

    The degree is one within `SAME_SITE` of the site, and falls linearly to zero at twice that
    distance, or where another site is as near. So it is continuous in space.
    """
    distances, which = KDTree(metric.coordinates(sites)).query(metric.coordinates(places), 2)
    first, second = distances.T / SAME_SITE
    return which[:, 0], np.clip(2 - first, 0, 1) * np.clip(second - first, 0, 1)


def time_of(table: gpd.GeoDataFrame, time: str | Literal[False] | None) -> str | None:
    """The time column's name. By default it is found, if most rows' sites have several times."""
    if not (time is None or time is False or isinstance(time, str)):
        raise InputError(f"time is {time!r}; give the name of a column, or False if there is none.")
    if time is None and len(table) and (times := time_column(table)) is not None:
        counts = times.groupby(sites_of(table).numbers).transform("nunique")
        return str(times.name) if (counts > 1).mean() > 0.5 else None
    return time or None


def pieces(count: int, size: int) -> list[slice]:
    """So many rows, ``size`` at a time."""
    return [slice(start, start + size) for start in range(0, count, size)]


def groups(labels: np.ndarray) -> dict[float, np.ndarray]:
    """The positions of each label's rows."""
    return pd.Series(labels).groupby(labels).indices


def by_place(places: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """So many distinct places at a time: those places, their rows, and which one each row is at."""
    codes, distinct = pd.factorize(places)
    for block, rows in groups(codes // size).items():
        yield distinct[block * size :][:size], rows, codes[rows] - block * size


def is_static(standard: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Which standardised columns hardly change at any site."""
    return (pd.DataFrame(standard).groupby(sites).var().fillna(0).mean() < 0.01).to_numpy()


def exceeds_zero(values: np.ndarray, sites: np.ndarray, errors: float = 1) -> bool:
    """Whether a sum over rows is so many standard errors above zero, with sites as replicates."""
    totals = np.bincount(pd.factorize(sites)[0], values)
    return bool(totals.mean() * np.sqrt(len(totals) - 1) > errors * totals.std())


def with_columns(table: Table, columns: Mapping[str, object]) -> Table:
    """A copy with these columns, in place of any whose names differ only in letter case."""
    table = table.copy(deep=False)
    for name, values in columns.items():
        table[match_column(table, name) or name] = values
    return table
