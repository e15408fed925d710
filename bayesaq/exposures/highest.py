"""An area's highest place, draw by draw: the statistic by which standards judge an area.

Among points it is the plain maximum. A polygon has endlessly many places, and the maximum of what
is new at each of them, such as a site effect, would grow without bound as its cells shrank. So a
cell counts by its typical place: the middle of two summaries that have opposite draws of those
terms. The monitors in the polygon count too, as themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.places import Places
from bayesaq.exposures.population import Population
from bayesaq.exposures.sums import WeightedSums


def highest_of(members: sparse.csr_array | sparse.csc_array, values: np.ndarray) -> np.ndarray:
    """For each row of ``members``, the maximum of the values at its positive entries, or -inf."""
    members = (members > 0).tocsr()
    result = np.full((members.shape[0], *values.shape[1:]), -np.inf)
    if len(filled := np.flatnonzero(np.diff(members.indptr))):
        result[filled] = np.maximum.reduceat(values[members.indices], members.indptr[filled])
    return result


def with_monitors(who: Population, model: BaseModel) -> Population:
    """Cells of polygons, and the monitors within those, which are places that weigh nothing."""
    assert who.shapes is not None
    sites = model.site_points
    tree = shapely.STRtree(sites.to_crs(who.shapes.crs).to_numpy())
    holders, held = tree.query(who.shapes.to_numpy(), "intersects")
    units = who.shapes.index.to_numpy()[holders]
    peopled = pd.DataFrame(who.weights).groupby(who.units).sum() > 0
    # A monitor has the columns of one of its area's cells.
    firsts = pd.Series(np.arange(len(who.units))).groupby(who.units).first()
    held, units = (each[np.isin(units, firsts.index)] for each in (held, units))
    xy = shapely.get_coordinates(sites.iloc[held].to_crs(who.places.crs).to_numpy())
    table = who.places.table.iloc[np.append(np.arange(len(who.units)), firsts[units])]
    return who._replace(
        places=Places(np.vstack([who.places.xy, xy]), who.places.crs, table),
        weights=np.vstack([who.weights, np.finfo(float).tiny * peopled.loc[units].to_numpy()]),
        units=np.append(who.units, units),
    )


@dataclass(frozen=True)
class HighestPlaces(WeightedSums):
    """With the maximum over the places that have weight, where a weighted sum would be."""

    def _across(self, weights: sparse.csc_array, halves: Sequence[np.ndarray]) -> np.ndarray:
        first, second, response = halves[0], halves[-1], self.request.response
        if not self._is_continuous:
            return highest_of(weights, (first + second) / 2)
        middle = response.back((response.forward(first) + response.forward(second)) / 2)
        return highest_of(weights, np.where(first == second, first, middle))

    def _nothing(self, shape: tuple[int, ...]) -> np.ndarray:
        sums = np.zeros(shape)
        sums[0] = -np.inf
        return sums

    def _joined(self, sums: np.ndarray, more: np.ndarray) -> np.ndarray:
        return np.concatenate([np.maximum(sums[:1], more[:1]), sums[1:] + more[1:]])
