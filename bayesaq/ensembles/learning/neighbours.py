"""Inverse-distance weighting of other monitors' readings, as features for the learners.

    nearby(s, t) = sum_j y_j(t) / d_j^2  /  sum_j 1 / d_j^2,

over all the sites j that report at time t, at the distances d_j. No site sees its own readings.

References
----------
Shepard, D. (1968). A two-dimensional interpolation function for irregularly-spaced data.
Proceedings of the 23rd ACM National Conference, 517-524.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import column, numbers
from bayesaq.data.sites import SAME_SITE
from bayesaq.ensembles.inputs import Points, Setting, by_place, time_of, without_copies
from bayesaq.geography.points import check_points
from bayesaq.metrics import FLAT, Metric
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.resources import check_memory

LAGS = (1, 3)
#: The correlation from one step to the next. Estimating it would show a site its own readings.
_MEMORY = 0.6
_PLACES = 512
SPREAD, DISTANCE = "nearby, spread", "log km to monitors"
_NAMES = ("nearby", "regional", "nearby, usual", SPREAD, DISTANCE)
_LAGGED = tuple(f"nearby, lag {lag}" for lag in LAGS)


class Nearby(NamedTuple):
    """The inverse-distance averages of the other monitors, at some rows."""

    features: np.ndarray  #: see `Neighbours.names`
    covariates: np.ndarray  #: averaged like "nearby", and NaN where no other monitor reports
    #: The variance of "nearby" where it had to be guessed from other times, and else zero.
    unseen: np.ndarray


@dataclass(frozen=True)
class Neighbours:
    """The readings of a network, by time and site."""

    places: np.ndarray
    times: np.ndarray
    #: ``(2 + covariates, times, sites)``: a cell's weight, its mean reading, and its covariates.
    panel: np.ndarray
    metric: Metric = FLAT  #: of the places

    @classmethod
    def of(
        cls, points: Points, values: np.ndarray, weights: np.ndarray, covariates: np.ndarray
    ) -> Self:
        """A reading's weight is one, or less if it was imputed."""
        places, sites = np.unique(points.places, return_inverse=True)
        times, moments = np.unique(points.steps, return_inverse=True)
        size, cells = len(times) * len(places), moments * len(places) + sites
        check_memory(
            32.0 * size * (3 + covariates.shape[1]),
            f"Averaging over {len(places):,} sites at {len(times):,} times",
            "Average the readings over longer periods, or fit fewer times at once.",
        )
        total = np.bincount(cells, weights, size)
        means = [
            np.bincount(cells, weights * each, size) / np.maximum(total, 1e-300)
            for each in (values, *covariates.T)
        ]
        panel = np.array([np.minimum(total, 1), *means])
        return cls(places, times, panel.reshape(-1, len(times), len(places)), points.metric)

    @property
    def names(self) -> list[str]:
        """The features' names. "nearby" has weights of 1 / d², and "regional" of 1 / d."""
        return [*_NAMES, *_LAGGED] if len(self.times) > 1 else [*_NAMES[:2], *_NAMES[3:]]

    def without(self, places: np.ndarray) -> Self:
        """The network less some of its sites."""
        kept = ~np.isin(self.places, places)
        return replace(self, places=self.places[kept], panel=self.panel[:, :, kept])

    @cached_property
    def _sums(self) -> np.ndarray:
        """What is averaged: one, the reading, its square and the covariates, times the weight."""
        weight, value, *covariates = self.panel
        return weight * np.array([np.ones_like(value), value, value**2, *covariates])

    @cached_property
    def _variance(self) -> float:
        """Of readings about their sites' means."""
        weight, total = self._sums[:2]
        anomalies = total - weight * total.sum(axis=0) / weight.sum(axis=0)
        return (anomalies**2).sum() / (weight**2).sum()

    def _weighed(self, weights: np.ndarray, sites: np.ndarray) -> Callable[..., np.ndarray]:
        """A function that sums the first few quantities at each row's time. -1 is no time."""

        def at(moments: np.ndarray, count: int | None = None) -> np.ndarray:
            needed, which = np.unique(moments, return_inverse=True)
            sums = [(each[needed] @ weights.T)[which, sites] for each in self._sums[:count]]
            return np.array(sums) * (moments >= 0)

        return at

    def _piece(
        self, places: np.ndarray, sites: np.ndarray, steps: np.ndarray, excluded: float
    ) -> Nearby:
        distances = self.metric.distances(places, self.places)
        inverse = (distances > excluded) / np.maximum(distances, SAME_SITE)
        near, wide = self._weighed(inverse**2, sites), self._weighed(inverse, sites)
        reach, total = (self._sums[:2].sum(axis=1) @ inverse.T**2)[:, sites]
        index, usual = pd.Index(self.times), _ratio(total, reach, np.nan)

        now = near(index.get_indexer(steps))
        guess, trust, lone = usual.copy(), np.zeros(len(steps)), now[0] == 0
        if lone.any():  # The times on either side stand in, as far as they are correlated.
            around, pooled = self._weighed(inverse**2, sites[lone]), np.zeros((2, lone.sum()))
            for side, shift in (("left", -1), ("right", 0)):
                other = self.times.searchsorted(steps[lone], side) + shift  # type: ignore[call-overload]
                other[other == len(self.times)] = -1
                sums = around(other, 2)
                share = _MEMORY ** np.abs(self.times[other] - steps[lone]) * (sums[0] > 0)
                pooled += share * sums
                trust[lone] = np.maximum(trust[lone], share)
            guess[lone] += trust[lone] * (_ratio(pooled[1], pooled[0], usual[lone]) - usual[lone])

        nearby = _ratio(now[1], now[0], guess)
        weight, total = wide(index.get_indexer(steps), 2)
        regional = _ratio(total, weight, nearby)
        squares = _ratio(now[2], now[0], 0) - nearby**2
        spread = np.sqrt(squares * (squares > 1e-12 * nearby**2))  # Less is rounding error.
        distance = -np.log(np.where(lone, reach / len(self.times), now[0]) + 1e-10) / 2
        earlier = (near(index.get_indexer(steps - lag), 2) for lag in LAGS)
        lags = [_ratio(total, weight, nearby) for weight, total in earlier]
        features = dict(
            zip(_NAMES + _LAGGED, [nearby, regional, usual, spread, distance, *lags], strict=True)
        )
        return Nearby(
            np.column_stack([features[name] for name in self.names]),
            _ratio(now[3:], now[0], np.nan).T,
            lone * (1 - trust**2) * self._variance,
        )

    def __call__(self, points: Points, at_sites: bool = True) -> Nearby:
        """Rows ``at_sites`` do not see co-located monitors. Others see all, with no cut-off."""
        excluded = SAME_SITE if at_sites else -np.inf
        widths = (len(self.names),), (len(self.panel) - 2,), ()
        result = Nearby(*(np.empty((len(points.places), *width)) for width in widths))
        for places, rows, which in by_place(points.places, _PLACES):
            piece = self._piece(places, which, points.steps[rows], excluded)
            for whole, part in zip(result, piece, strict=True):
                whole[rows] = part
        return result


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


@silenceable
def neighbour_features(
    data: gpd.GeoDataFrame,
    response: str,
    time: str | Literal[False] | None = None,
    places: gpd.GeoDataFrame | None = None,
    *,
    progress: bool = True,
) -> pd.DataFrame:
    """Inverse-distance averages of the other monitors' readings, and their lags.

    Monitors within 100 m of a place are left out of its averages. To validate with these features,
    leave the tested sites out of ``data``.

    Parameters
    ----------
    data
        A GeoDataFrame of points. Rows that are equal in every column count once.
    response
        The column of readings.
    time
        The time column. By default it is found as for an `Ensemble`, and False means none.
    places
        Points and times at which the features are wanted. By default, the rows of ``data``.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    pandas.DataFrame
        A column for each feature, under the places' index.
    """
    data = check_points(data, "data")
    places = data if places is None else check_points(places, "places")
    data = without_copies(data)
    values = numbers(column(data, response)).to_numpy()
    known, values = data[~np.isnan(values)], values[~np.isnan(values)]
    setting = Setting.of(known, time_of(known, time))
    ones, none = np.ones(len(values)), np.empty((len(values), 0))
    network = Neighbours.of(setting.points(known), values, ones, none)
    return pd.DataFrame(network(setting.points(places)).features, places.index, network.names)
