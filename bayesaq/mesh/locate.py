"""Point location: the triangle that holds each place, and its barycentric coordinates there.

The weight of a corner is the area of the triangle that the place makes with the other two corners,
as a share of the whole.
"""

import numpy as np
import shapely
from scipy.spatial import KDTree

from bayesaq.geography.plane import as_xy
from bayesaq.geography.points import as_points

#: A place this close to a triangle, in km, is in it. Reprojection moves a place by less.
_TOLERANCE = 1e-5


def _barycentric(corners: np.ndarray, places: np.ndarray) -> np.ndarray:
    arms = corners - places[:, None]
    areas = (np.roll(arms, -1, axis=1).conj() * np.roll(arms, -2, axis=1)).imag
    return areas / areas.sum(axis=1, keepdims=True)


class Locator:
    """A search index over triangles, given their corners as places, ``(triangles, 3)``."""

    def __init__(self, corners: np.ndarray) -> None:
        self.corners = corners
        self._centres = KDTree(as_xy(corners.mean(axis=1)))
        self._shapes: shapely.STRtree | None = None

    def __call__(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each place's triangle, or -1 off the mesh, and its weights on the three corners."""
        triangles = np.full(len(places), -1)
        pending = np.arange(len(places))
        for rank in range(1, min(6, len(self.corners)) + 1):
            guess = self._centres.query(as_xy(places[pending]), [rank])[1][:, 0]
            hit = _barycentric(self.corners[guess], places[pending]).min(axis=1) >= -1e-12
            triangles[pending[hit]] = guess[hit]
            pending = pending[~hit]
        if len(pending):
            if self._shapes is None:
                self._shapes = shapely.STRtree(shapely.polygons(as_xy(self.corners)))
            points = as_points(as_xy(places[pending]))
            which, found = self._shapes.query_nearest(points, _TOLERANCE, all_matches=False)
            triangles[pending[which]] = found
        return triangles, _barycentric(self.corners[triangles], places)
