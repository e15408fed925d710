"""Where and when a table's readings were taken."""

import unicodedata
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import match_column
from bayesaq.data.names import named
from bayesaq.data.sites import SAME_SITE, Sites, find_sites
from bayesaq.data.times import in_zone, plain_times, time_column
from bayesaq.geography.plane import Plane
from bayesaq.geography.points import check_network
from bayesaq.geography.sphere import plane_or_sphere
from bayesaq.runtime.years import are_years

_SITE_NAMES = ("site", "site_id", "station", "station_id", "station.id")


def site_column(table: pd.DataFrame) -> str | None:
    """The column that names the sites, in any language, if there is one."""
    usual = [*filter(None, (match_column(table, name) for name in _SITE_NAMES))]
    return next(iter(usual or named(table.columns, "site")), None)


def _spelling_rank(name: str) -> tuple[bool, int, bool, str]:
    """Least for the spelling to prefer: composed Unicode, with its zeros, and in mixed case."""
    decomposed = not unicodedata.is_normalized("NFC", name)
    return decomposed, -len(name), name.isupper() or name.islower(), name


def one_spelling(names: pd.Series, points: gpd.GeoSeries) -> pd.Series:
    """Each site under one of its names that differ in case, Unicode form or leading zeros.

    Names that were never within 0.01 degrees of each other stay apart. Numbers among text become
    text.
    """
    if names.dtype.kind != "O":
        return names
    codes, labels = pd.factorize(names)
    text = pd.Series([x if isinstance(x, str) else str(x).removesuffix(".0") for x in labels])
    keys = text.map(lambda x: unicodedata.normalize("NFC", x).casefold().lstrip("0"))
    if keys.is_unique and list(text) == list(labels):
        return names
    has_name = codes >= 0
    degrees = points[has_name].to_crs(4326)
    by_name = pd.DataFrame({"x": degrees.x.array, "y": degrees.y.array}).groupby(codes[has_name])
    low, high = by_name.min(), by_name.max()
    gaps = low.groupby(keys).transform("max") - high.groupby(keys).transform("min")
    preferred = text.groupby(keys).transform(lambda alike: min(alike, key=_spelling_rank))
    text = text.where((gaps > 0.01).any(axis=1), preferred)
    return pd.Series(text.array.take(codes, allow_fill=True), names.index)


def sites_of(table: gpd.GeoDataFrame, reach: float = SAME_SITE) -> Sites:
    """The sites of a table's rows, from their points and any column of names."""
    names = site_column(table)
    return find_sites(table.geometry, None if names is None else table[names], reach)


def _first_rows(groups: np.ndarray, times: np.ndarray, names: pd.Series) -> np.ndarray:
    """For each of the groups 0, 1, ...: its earliest row, and of several the first by name."""
    earliest = np.flatnonzero(times == pd.Series(times).groupby(groups).transform("min"))
    chosen = names.iloc[earliest]
    earliest = earliest[np.lexsort((np.array(chosen.tolist(), str), chosen.isna()))]
    return earliest[np.unique(groups[earliest], return_index=True)[1]]


def _distinct_names(names: np.ndarray, times: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Number the sites that share a name, in order of time: 'roof (place 1)', 'roof (place 2)'."""
    ordered = pd.Series(names).take(np.lexsort((places, times)))
    number = ordered.groupby(ordered, dropna=False).cumcount().sort_index() + 1
    if number.max() == 1:
        return names
    text = pd.Series([str(each) for each in names])
    numbered = text + " (place " + number.astype(str) + ")"
    return text.mask(text.duplicated(keep=False), numbered).to_numpy(object)


@dataclass(frozen=True)
class MonitorNetwork:
    """The sites and times of some rows."""

    plane: Plane
    places: np.ndarray  #: of the sites
    names: np.ndarray
    sites: np.ndarray  #: each row's site
    times: np.ndarray  #: the distinct times in order, or a single zero
    moments: np.ndarray  #: each row's time
    time_name: str | None

    @classmethod
    def of(cls, data: gpd.GeoDataFrame, time: str | None = None, reach: float = SAME_SITE) -> Self:
        """The network of some rows, whose sites are those of `sites_of`.

        A name that has moved by over ``reach`` km is several sites, whose names are numbered.
        """
        check_network(data.geometry)
        sites, central_rows = sites_of(data, reach)
        plane = plane_or_sphere(data.geometry)
        column = time_column(data, time)
        if column is not None and column.dtype.kind == "M":
            column = in_zone(column, None)  # Years and seasons go by the local clock.
        times, moments = np.unique(
            np.zeros(len(data)) if column is None else plain_times(column), return_inverse=True
        )
        places, labels = plane.places(data.geometry.iloc[central_rows]), site_column(data)
        if labels is None:
            names = np.arange(1, len(places) + 1)
        else:
            firsts = _first_rows(sites, moments, data[labels])
            names = _distinct_names(data[labels].iloc[firsts].to_numpy(), moments[firsts], places)
        time_name = None if column is None else str(column.name)
        return cls(plane, places, names, sites, times, moments, time_name)

    @property
    def coordinates(self) -> np.ndarray:
        """The sites', in km: two on a plane, and three on the sphere."""
        return self.plane.metric.coordinates(self.places)

    @property
    def years(self) -> np.ndarray | None:
        """Each row's calendar year, if the times are dates or look like years."""
        if self.times.dtype.kind == "M":
            return pd.DatetimeIndex(self.times).year.to_numpy()[self.moments]
        return np.floor(self.times)[self.moments] if are_years(self.times, self.time_name) else None
