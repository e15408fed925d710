"""The places that a network is to tell of, and those at which a monitor could stand."""

import heapq
from typing import NamedTuple, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj

from bayesaq.data.columns import column, match_column
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.places import PlacesLike
from bayesaq.exposures.population import exposed
from bayesaq.exposures.residents import PopulationLike
from bayesaq.geography.plane import SAME_POINT, as_places
from bayesaq.geography.points import longitude_latitude
from bayesaq.metrics import Metric

#: More targets than this are gathered into so many.
MOST_TARGETS = 3000


def merged(
    places: np.ndarray, weights: np.ndarray, count: int, metric: Metric
) -> tuple[np.ndarray, np.ndarray]:
    """At most so many groups of neighbours: each one's central member, and each place's group.

    The group with the largest weighted scatter is halved, again and again. So groups are small
    where the weight is dense.
    """
    points = metric.coordinates(places)

    def entry(members: np.ndarray) -> tuple[float, int, np.ndarray, np.ndarray]:
        offsets = points[members] - np.average(points[members], 0, weights[members])
        squares = np.vecdot(offsets, offsets)
        scatter = weights[members] @ squares if np.any(offsets != offsets[0]) else 0
        return -float(scatter), int(members[0]), members, offsets

    heap = [entry(np.arange(len(places)))]
    while len(heap) < count and heap[0][0] < 0:
        *_, members, offsets = heapq.heappop(heap)
        along = max(offsets.T, key=np.ptp)
        low = along < np.clip(0, np.nextafter(along.min(), np.inf), along.max())
        for half in (members[low], members[~low]):
            heapq.heappush(heap, entry(half))
    groups, centres = np.empty(len(places), int), []
    for number, (*_, members, offsets) in enumerate(sorted(heap, key=lambda each: each[1])):
        groups[members] = number
        centres.append(members[np.vecdot(offsets, offsets).argmin()])
    return np.array(centres), groups


def in_space(points: gpd.GeoSeries) -> np.ndarray:
    """Coordinates in km from the Earth's centre. No distance is shorter than in these."""
    to_space = pyproj.Transformer.from_crs(4979, 4978, always_xy=True)
    longitudes, latitudes = longitude_latitude(points).T
    return np.transpose(to_space.transform(longitudes, latitudes, 0 * latitudes)) / 1000


def distinct(points: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """The first row at each point."""
    return points[~points.get_coordinates().duplicated().to_numpy()]


class Targets(NamedTuple):
    """Places whose air is to be known, and how much each matters."""

    points: gpd.GeoDataFrame
    shares: np.ndarray

    @classmethod
    def of(
        cls,
        model: BaseModel,
        over: PlacesLike,
        weights: str | None = None,
        population: PopulationLike | None = None,
    ) -> Self:
        """From points or polygons, as `exposure` reads them."""
        who = exposed(
            over, None, population, [], [weights] if weights else [], model.plane, None, 1
        )
        peopled = np.flatnonzero(who.weights[:, 0] > 0)
        places, people = who.places.take(peopled), who.weights[peopled, 0]
        spots = as_places(model.plane.project(places.xy, places.crs))
        centres, groups = merged(spots, people, MOST_TARGETS, model.plane.metric)
        return cls(places.take(centres).points(), np.bincount(groups, people) / people.sum())

    def beside_any_site(self, model: BaseModel) -> gpd.GeoDataFrame:
        """The points, a few metres away and without the labels of sites.

        A target stands for its neighbourhood, so it shares no site effect with a monitor on it.
        """
        spots = model.plane.places(model.data.geometry)
        own = [
            match_column(self.points, name)
            for name in model.labels
            if match_column(model.data, name)
            and pd.Series(spots).groupby(column(model.data, name).to_numpy()).nunique().median() < 2
        ]
        # Toward the equator, since a step to the east goes nowhere at a pole.
        places = model.plane.places(self.points.geometry)
        moved = model.plane.points(places - 1j * np.copysign(3 * SAME_POINT, places.imag))
        table = pd.DataFrame(
            self.points.drop(columns=[self.points.geometry.name, *filter(None, own)])
        )
        return gpd.GeoDataFrame(table.reset_index(drop=True), geometry=moved)
