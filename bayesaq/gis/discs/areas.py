"""The exact area of polygons in discs.

By Green's theorem, a ring's area in a disc of radius r is that of the triangles from the centre to
the parts of its edges in the disc, plus that of the sectors whose arcs lie in the ring:

    area = sum over parts (a x b) / 2 + r^2 / 2 * sum over arcs (angle),

where a part runs from a to b, as seen from the centre (the shoelace formula). The arcs follow from
the angles at which edges cross the circle, so nothing is singular at a place on an edge or a
vertex.
"""

from collections.abc import Sequence
from functools import cache, partial
from threading import Lock

import numpy as np
import pyproj
import shapely
from scipy.spatial.distance import cdist

from bayesaq.geography.points import as_points, transform
from bayesaq.gis.discs.segments import Segments
from bayesaq.gis.earth import DEGREES, MEAN_RADIUS, GroundPoints, PointBlock, dot, normals

#: A ring that reaches this many km from its first vertex is not flat, and is in no buffer.
_VAST = 2000
#: An arc of less than this share of a turn is a touch, and no crossing.
_TOUCH = 1e-8


class Outlines:
    """Polygons in their own CRS, which say which places they hold."""

    def __init__(self, polygons: np.ndarray, crs: pyproj.CRS) -> None:
        self._polygons, self._crs = shapely.force_2d(polygons), crs  # Copies, ours to prepare.
        self._west = shapely.total_bounds(polygons)[0] if len(polygons) else 0
        self._tree = shapely.STRtree(self._polygons)
        self._lock = Lock()  # A prepared shape builds its index on first use.
        shapely.prepare(self._polygons)

    def holding(self, places: GroundPoints) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a place and a polygon that holds it, as positions."""
        xy = places.coordinates(self._crs, self._west)
        mapped = np.flatnonzero(~np.isnan(xy).any(axis=1))
        with self._lock:
            rows, found = self._tree.query(as_points(xy[mapped]))
            rows = mapped[rows]
            held = shapely.intersects_xy(self._polygons[found], *xy[rows].T)
        return rows[held], found[held]


class Areas:
    """Valid single polygons, as rings that all run anticlockwise. A hole counts negatively."""

    def __init__(self, polygons: np.ndarray, crs: pyproj.CRS) -> None:
        rings, self._polygon = shapely.get_rings(polygons, return_index=True)
        self._sign = np.where(np.diff(self._polygon, prepend=-1) > 0, 1.0, -1.0)
        self._outlines = Outlines(shapely.polygons(rings) if len(rings) else rings, crs)

        drawn = Segments.of(rings, crs)
        start, end, ring = drawn.start, drawn.end, drawn.owner
        origin = start[np.searchsorted(ring, ring)]
        swept = dot(np.cross(start - origin, end - start), normals(start)) / 2
        signed = np.bincount(ring, swept, len(rings))
        vast = np.bincount(ring, np.linalg.norm(start - origin, axis=1) > _VAST, len(rings)) > 0
        backward = np.where(vast, ~shapely.is_ccw(rings), signed < 0)[ring]
        drawn.reverse(backward)
        self._edges, self._size = drawn, np.abs(signed).astype(float)
        self._size[vast] = [_vast_area(each, crs) for each in rings[vast]]
        #: Each polygon's km².
        self.sizes = np.bincount(self._polygon, self._sign * self._size, len(polygons))

    def _moments(self, block: PointBlock, near: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``(near, 6)``, whose product with `_levers` is twice a triangle's area per km of edge."""
        direction = self._edges.direction[near]
        moments = np.hstack([_cross(self._edges.middle[near] - block.centre, direction), direction])
        return moments * weights[:, None]

    def _arcs(
        self,
        places: GroundPoints,
        block: PointBlock,
        near: np.ndarray,
        radius: float,
        chords: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of a place and a ring that crosses its circle, with the share of it in the ring."""
        edges, (enters, leaves, inside) = self._edges, chords
        # A vertex is judged by the same arithmetic for both of its edges, so crossings pair up.
        starts_out, ends_out = (
            cdist(block.points, ends[near], "sqeuclidean") > radius**2
            for ends in (edges.start, edges.end)
        )
        meets = (inside > 0) | (starts_out != ends_out)
        rings, ring = np.unique(edges.owner[near], return_inverse=True)
        bearings = [
            (axis @ (edges.middle[near] - block.centre).T, axis @ edges.direction[near].T, axis)
            for axis in (places.compass[0][block.rows], places.compass[1][block.rows])
        ]
        turns = np.zeros(len(block.rows) * len(rings))
        for sign, outside, along in ((1, starts_out, enters), (-1, ends_out, leaves)):
            pairs = np.flatnonzero(outside & meets)
            row, km = pairs // len(near), along.take(pairs)
            x, y = (
                middle.take(pairs) + km * direction.take(pairs) - dot(axis, block.offsets).take(row)
                for middle, direction, axis in bearings
            )
            keys = row * len(rings) + ring.take(pairs - row * len(near))
            turns += np.bincount(keys, np.arctan2(y, x), len(turns)) * (sign / (2 * np.pi))
        crossed = np.flatnonzero(np.abs(turns - turns.round()) > _TOUCH)
        row, arcs = crossed // len(rings), turns[crossed]
        return block.rows[row], rings[crossed - row * len(rings)], arcs - np.floor(arcs)

    def shares(
        self, places: GroundPoints, radii: Sequence[float], weights: np.ndarray
    ) -> np.ndarray:
        """Each polygon's share of each disc, weighted and summed: ``(radii, places)``."""
        edges, weights = self._edges, self._sign * weights[self._polygon]
        # Unless it crosses the circle, a ring around the place holds the disc if it is the larger.
        rows, rings = self._outlines.holding(places)
        held = np.append(np.sort(rows * len(weights) + rings), np.iinfo(np.intp).max)
        larger = [self._size[rings] > np.pi * radius**2 for radius in radii]
        sums = np.array([np.bincount(rows, weights[rings] * x, len(places)) for x in larger], float)

        levers = cache(partial(_levers, places))
        for position, block, near, whole in edges.meetings(places, radii):
            radius, total = radii[position], sums[position]
            moments = self._moments(block, near, weights[edges.owner[near]])
            if whole:
                inside = 2 * edges.half[near]
            else:
                enters, leaves = edges.chords(block, near, radius)
                inside = np.maximum(leaves - enters, 0)
                rows, rings, arcs = self._arcs(
                    places, block, near, radius, (enters, leaves, inside)
                )
                keys = rows * len(weights) + rings
                arcs -= (held[held.searchsorted(keys)] == keys) & (
                    self._size[rings] > np.pi * radius**2
                )
                np.add.at(total, rows, weights[rings] * arcs)
            seen_from_above = np.pi * radius**2 * (1 - (radius / (2 * MEAN_RADIUS)) ** 2)
            doubled = np.einsum("...i,...i", levers(block), inside @ moments)
            total[block.rows] += doubled / (2 * seen_from_above)
        return sums


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`numpy.cross` of rows, without its overhead on small arrays."""
    after, before = [1, 2, 0], [2, 0, 1]
    return first[:, after] * second[:, before] - first[:, before] * second[:, after]


def _levers(places: GroundPoints, block: PointBlock) -> np.ndarray:
    up = places.compass[2][block.rows]
    return np.hstack([up, _cross(block.offsets, up)])


def _vast_area(ring: shapely.LinearRing, crs: pyproj.CRS) -> float:
    """The km² in a ring, on a cylindrical equal-area map."""
    dense = shapely.get_coordinates(ring.segmentize(ring.length / 10_000))
    lonlat = dense if crs.is_geographic else transform(dense, crs, DEGREES)
    longitude, latitude = np.radians(lonlat).T
    return MEAN_RADIUS**2 * abs(float(np.trapezoid(np.sin(latitude), np.unwrap(longitude))))
