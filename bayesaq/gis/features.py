"""A set of points, lines or polygons with a number each, measured from places."""

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import pyproj
import shapely

from bayesaq.gis.discs.areas import Areas, Outlines
from bayesaq.gis.discs.segments import Segments
from bayesaq.gis.earth import GroundPoints

Value = TypeVar("Value")
#: Two sources never draw one coast alike, so a place this many km from a polygon has its value.
_SHORE = 1.0


class LazyIndexes:
    """Spatial indexes and the like: built on first use, shared by threads, and never pickled."""

    def __init__(self) -> None:
        self._lock, self._made = RLock(), dict[object, Any]()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return LazyIndexes, ()

    def get(self, key: object, make: Callable[[], Value]) -> Value:
        """The thing under this key, made now if it is not there."""
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]


def single_parts(shapes: np.ndarray, dimension: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The single parts of shapes, perhaps of one dimension only, and each one's shape."""
    owner = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) > 3).any():
        shapes, whole = shapely.get_parts(shapes, return_index=True)
        owner = owner[whole]
    kept = ~shapely.is_empty(shapes)
    if dimension is not None:
        kept &= shapely.get_dimensions(shapes) == dimension
    return shapes[kept], owner[kept]


def repaired(shapes: np.ndarray) -> np.ndarray:
    """The shapes, with polygons that cross themselves made valid."""
    shapes, polygons = shapes.copy(), np.flatnonzero(shapely.get_dimensions(shapes) == 2)
    bad = polygons[~shapely.is_valid(shapes[polygons])]
    shapes[bad] = shapely.make_valid(shapes[bad], method="structure", keep_collapsed=False)
    return shapes


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The quotient, or NaN where there is next to nothing below."""
    return above / np.where(below > 1e-9, below, np.nan)


class FeatureSet:
    """Valid shapes and their numbers. In a buffer, only what lies within ``limit`` counts."""

    def __init__(
        self,
        shapes: np.ndarray,
        crs: pyproj.CRS,
        numbers: np.ndarray,
        limit: shapely.Geometry | None = None,
    ) -> None:
        self.shapes, self.crs, self.numbers, self._limit = shapes, crs, numbers, limit
        self.dimension = int(shapely.get_dimensions(shapes).max(initial=0))
        self._indexes = LazyIndexes()

    def _clipped(self) -> tuple[np.ndarray, np.ndarray]:
        shapes = self.shapes.copy()
        if self._limit is not None:
            cut = np.ones(len(shapes), bool)
            cut[shapely.STRtree(shapes).query(self._limit, "covers")] = False
            shapes[cut] = shapely.intersection(shapes[cut], self._limit)
        return single_parts(shapes, self.dimension)

    def _index(self) -> tuple[Areas | Segments, np.ndarray]:
        parts, owner = self._clipped()
        if self.dimension == 2:
            return Areas(parts, self.crs), owner
        return Segments.of(parts, self.crs), owner

    def _sums(
        self, places: GroundPoints, radii: Sequence[float], weights: np.ndarray
    ) -> np.ndarray:
        """Each shape's weight times its count, its km or its share of the disc, summed."""
        index, owner = self._indexes.get("index", self._index)
        if isinstance(index, Areas):
            return index.shares(places, radii, weights[owner])
        if self.dimension == 1:
            return index.lengths(places, radii, weights[owner])
        return index.counts(places, radii, weights[owner])

    def _per_square_km(self) -> np.ndarray:
        areas, owner = self._indexes.get("index", self._index)
        if self._limit is not None:
            parts, owner = single_parts(self.shapes, 2)
            areas = Areas(parts, self.crs)
        assert isinstance(areas, Areas)
        sizes = np.bincount(owner, areas.sizes, len(self.shapes))
        return self.numbers / np.where(sizes > 0, sizes, np.inf)

    def total(self, places: GroundPoints, radii: Sequence[float]) -> np.ndarray:
        """The numbers in each disc: a line's for each km of it, and a polygon's by area."""
        if self.dimension < 2:
            return self._sums(places, radii, self.numbers)
        densities = self._indexes.get("densities", self._per_square_km)
        sums = self._sums(places, radii, densities)
        # Where rings cancel, as in a hole, rounding leaves a trace of the densest polygon.
        sums[np.abs(sums) < 1e-13 * np.abs(densities).max()] = 0
        return sums * np.pi * np.square(radii)[:, None]

    def mean(self, places: GroundPoints, radii: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """The mean number by count, length or area, and the count, km or share that it is over."""
        amount = self._sums(places, radii, np.ones(len(self.shapes)))
        return ratio(self._sums(places, radii, self.numbers), amount), amount

    def _dissolved(self) -> Areas:
        union = shapely.disjoint_subset_union_all(self._clipped()[0])
        return Areas(single_parts(np.array([union]), 2)[0], self.crs)

    def share(self, places: GroundPoints, radii: Sequence[float]) -> np.ndarray:
        """The share of each disc that lies in any of the polygons."""
        areas = self._indexes.get("union", self._dissolved)
        return areas.shares(places, radii, np.ones(len(areas.sizes))).round(11).clip(0, 1) + 0.0

    def _edges(self) -> tuple[Segments, np.ndarray]:
        parts, owner = single_parts(self.shapes)
        filled = shapely.get_dimensions(parts) == 2
        parts[filled] = shapely.boundary(parts[filled])
        parts, whole = single_parts(parts)
        return Segments.of(parts, self.crs), owner[whole]

    def _outlines(self) -> tuple[Outlines, np.ndarray]:
        parts, owner = single_parts(self.shapes, 2)
        return Outlines(parts, self.crs), owner

    def nearest(self, places: GroundPoints) -> tuple[np.ndarray, np.ndarray]:
        """The km to the nearest shape, which is zero inside a polygon, and that shape's number."""
        if not len(self.shapes):
            return np.full(len(places), np.nan), np.full(len(places), np.nan)
        km, found = np.zeros(len(places)), np.full(len(places), len(self.shapes))
        if self.dimension == 2:
            outlines, owner = self._indexes.get("outlines", self._outlines)
            rows, parts = outlines.holding(places)
            np.minimum.at(found, rows, owner[parts])
        if (outside := found == len(self.shapes)).any():
            edges, owner = self._indexes.get("edges", self._edges)
            km[outside], parts = edges.nearest(GroundPoints(places.lonlat[outside]))
            found[outside] = owner[parts]
        return km, self.numbers[found]

    def value(self, places: GroundPoints) -> np.ndarray:
        """The number of the polygon that holds each place, or of the nearest point or line."""
        km, numbers = self.nearest(places)
        return np.where((km <= _SHORE) | (self.dimension < 2), numbers, np.nan)
