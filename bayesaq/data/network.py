"""Where and when a table's readings were taken."""

import unicodedata
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import match_column
from bayesaq.data.times import in_zone, plain_times, time_column
from bayesaq.geography.plane import SAME_SITE, Plane, snap
from bayesaq.geography.points import check_network

SITE_NAMES = ("site", "site_id", "station", "station_id", "station.id")


def site_column(table: pd.DataFrame) -> str | None:
    """The column that names the sites, if there is one."""
    return next(filter(None, (match_column(table, name) for name in SITE_NAMES)), None)


def one_spelling(names: pd.Series, points: gpd.GeoSeries) -> pd.Series:
    """Each site under the first of its names that differ in case, Unicode form or leading zeros.

    Names whose places are over 0.01 degrees apart stay apart. Numbers among text become text.
    """
    if names.dtype.kind != "O":
        return names
    codes, labels = pd.factorize(names)
    text = pd.Series([x if isinstance(x, str) else str(x).removesuffix(".0") for x in labels])
    keys = text.map(lambda x: unicodedata.normalize("NFC", x).casefold().lstrip("0"))
    if keys.is_unique and list(text) == list(labels):
        return names
    firsts = np.unique(codes, return_index=True)[1][-len(labels) :]
    places = points.iloc[firsts].to_crs(4326)
    groups = pd.DataFrame({"x": places.x.array, "y": places.y.array}).groupby(keys)
    apart = (groups.transform("max") - groups.transform("min") > 0.01).any(axis=1)
    text = text.where(apart, text.groupby(keys).transform("first"))
    return pd.Series(text.array.take(codes, allow_fill=True), names.index)


@dataclass(frozen=True)
class Network:
    """The sites and times of some rows."""

    plane: Plane
    places: np.ndarray  #: of the sites
    names: np.ndarray
    sites: np.ndarray  #: each row's site
    times: np.ndarray  #: the distinct times in order, or a single zero
    moments: np.ndarray  #: each row's time
    time_name: str | None

    @classmethod
    def of(cls, data: gpd.GeoDataFrame, time: str | None = None, within: float = SAME_SITE) -> Self:
        """A site is places ``within`` so many km, or within 1 km if they share a name."""
        check_network(data.geometry)
        plane = Plane.centred(data.geometry)
        places = snap(plane.places(data.geometry), within)
        labels = site_column(data)
        if labels is not None:
            codes = pd.factorize(data[labels], use_na_sentinel=False)[0]
            anchors = places[np.unique(codes, return_index=True)[1]][codes]
            spread = pd.Series(np.abs(places - anchors)).groupby(codes).transform("max").to_numpy()
            sources, first = np.unique(places[spread < 1], return_index=True)
            found = pd.Index(sources).get_indexer(places)
            places = np.where(found >= 0, np.append(anchors[spread < 1][first], 0)[found], places)
        sites, distinct = pd.factorize(places)
        firsts = np.unique(sites, return_index=True)[1]
        names = np.arange(1, len(firsts) + 1) if labels is None else data[labels].to_numpy()[firsts]
        column = time_column(data, time)
        if column is not None and column.dtype.kind == "M":
            column = in_zone(column, None)  # Years and seasons go by the local clock.
        times, moments = np.unique(
            np.zeros(len(data)) if column is None else plain_times(column), return_inverse=True
        )
        return cls(
            plane,
            distinct,
            names,
            sites,
            times,
            moments,
            None if column is None else str(column.name),
        )

    @property
    def years(self) -> np.ndarray | None:
        """Each row's calendar year, if the times are dates or look like years."""
        if self.times.dtype.kind == "M":
            return pd.DatetimeIndex(self.times).year.to_numpy()[self.moments]
        return (
            np.floor(self.times)[self.moments]
            if 1800 < self.times[0] <= self.times[-1] < 2200
            else None
        )
