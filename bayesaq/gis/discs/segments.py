"""Points and lines as short straight segments, and how much of them lies around each place.

It is a range search over two trees. A block of places is halved until few segments can cut any of
its circles. The segments that lie inside all of them are summed once for the block, and the others
are measured in one dense array. A line that passes a circle's centre at t, at a distance d, is
inside it from ``t - sqrt(r^2 - d^2)`` to ``t + sqrt(r^2 - d^2)``.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyproj
import shapely
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bayesaq.errors import InputError
from bayesaq.geography.plane import km_per_unit
from bayesaq.geography.points import transform
from bayesaq.gis.earth import (
    DEGREES,
    GroundPoints,
    PointBlock,
    dot,
    earth_centred,
    over_ground,
)
from bayesaq.runtime.resources import check_memory

#: A segment of this many km strays from the ground, and from the line as drawn, by under 2 cm.
_LONGEST = 0.5
#: Pairs of a place and a segment in one dense array, which then stays in the processor's caches.
_DENSE = 100_000
#: A block of places that asks the tree for segments has at most this radius, in km.
_WIDEST = 100
#: A point this many km outside a circle is on it, and so counts.
_ON_CIRCLE = 1e-6


def vertices(shapes: np.ndarray, crs: pyproj.CRS) -> tuple[np.ndarray, np.ndarray]:
    """Earth-centred points along some shapes, and the position of each one's shape."""
    unit = km_per_unit(crs)
    counts, shapes = shapely.length(shapes) * unit / _LONGEST, shapes.copy()
    check_memory(400 * counts.sum(), "This layer", "Check its CRS, or clip it to the region.")
    shapes[counts > 1] = shapely.segmentize(shapes[counts > 1], _LONGEST / unit)
    xy, owner = shapely.get_coordinates(shapes, return_index=True)
    lonlat = transform(xy, crs, DEGREES)
    if not np.isfinite(lonlat).all():
        raise InputError(f"The layer is not on the map of {crs.name}. Check its CRS.")
    return earth_centred(lonlat), owner


class Segments:
    """Straight segments, each of the shape ``owner``. A point's segment starts where it ends."""

    def __init__(self, start: np.ndarray, end: np.ndarray, owner: np.ndarray) -> None:
        self.start, self.end, self.owner = start, end, owner
        self.middle, self.half = (start + end) / 2, np.linalg.norm(end - start, axis=1) / 2
        self.direction = (end - start) / np.maximum(2 * self.half, 1e-300)[:, None]
        self._tree = KDTree(self.middle, leafsize=64, balanced_tree=False)
        self._margin = self.half.max(initial=0) + 2 * _ON_CIRCLE

    @classmethod
    def of(cls, shapes: np.ndarray, crs: pyproj.CRS) -> Self:
        """The segments of single points, lines and rings."""
        points, owner = vertices(shapes, crs)
        alone = shapely.get_type_id(shapes)[owner] == 0
        followed = np.append((np.diff(owner) == 0) & np.diff(points, axis=0).any(axis=1), False)
        first = np.flatnonzero(alone | followed[: len(owner)])
        return cls(points[first], points[first + ~alone[first]], owner[first])

    def reverse(self, which: np.ndarray) -> None:
        """Turn some of the segments round."""
        self.start[which], self.end[which] = self.end[which], self.start[which]
        self.direction[which] *= -1

    def _within(self, centre: np.ndarray, radius: float) -> np.ndarray:
        return np.array(self._tree.query_ball_point(centre, radius, return_sorted=True), np.intp)

    def _apart(self, block: PointBlock, near: np.ndarray) -> np.ndarray:
        return cdist(block.centre[None], self.middle.take(near, axis=0))[0]

    def _descend(
        self, block: PointBlock, near: np.ndarray, radius: float
    ) -> Iterator[tuple[PointBlock, np.ndarray, bool]]:
        beyond = self._apart(block, near) - radius
        slack = self.half.take(near) + (block.spread + 2 * _ON_CIRCLE)
        whole, near = near[beyond < -slack], near[np.abs(beyond) <= slack]
        if len(whole):
            yield block, whole, True
        if len(block.rows) > 1 and len(block.rows) * len(near) > _DENSE:
            for half in block.halves:
                yield from self._descend(half, near, radius)
        elif len(near):
            yield block, near, False

    def meetings(
        self, places: GroundPoints, radii: Sequence[float]
    ) -> Iterator[tuple[int, PointBlock, np.ndarray, bool]]:
        """Yield a radius's position, a block, segments, and whether its discs hold them whole."""
        reach = max(radii) + self._margin
        for block in places.block.parts(lambda each: each.spread < _WIDEST):
            near = self._within(block.centre, block.spread + reach)
            gaps = np.zeros(len(near))
            if block.spread > reach:  # Many segments may lie between the discs.
                apart = KDTree(block.points).query(self.middle[near], distance_upper_bound=reach)[0]
                gaps = apart - self.half[near] - 2 * _ON_CIRCLE
            for position, radius in enumerate(radii):
                if len(reached := near[gaps <= radius]):
                    for found in self._descend(block, reached, radius):
                        yield position, *found

    def _products(
        self, block: PointBlock, near: np.ndarray, radius: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """From each segment's middle to each place: the km along it, and radius² - distance²."""
        middle, direction = self.middle.take(near, axis=0) - block.centre, self.direction[near]
        ours, theirs = np.ones((len(block.rows), 5)), np.ones((5, len(near)))
        ours[:, :3], ours[:, 4] = block.offsets, -dot(block.offsets, block.offsets)
        theirs[:3], theirs[3] = direction.T, -dot(middle, direction)
        along = ours[:, :4] @ theirs[:4]
        theirs[:3], theirs[3] = 2 * middle.T, radius**2 - dot(middle, middle)
        return along, ours @ theirs

    def chords(
        self, block: PointBlock, near: np.ndarray, radius: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where each segment enters and leaves each disc, in km from its middle.

        Both are ``(places, near)``. A segment that misses a disc leaves no later than it enters.
        """
        along, reach = self._products(block, near, radius)
        enters, half = np.square(along), self.half.take(near)
        reach += enters
        np.sqrt(np.maximum(reach, 0, out=reach), out=reach)
        np.maximum(np.subtract(along, reach, out=enters), -half, out=enters)
        along += reach
        return enters, np.minimum(along, half, out=along)

    def lengths(
        self, places: GroundPoints, radii: Sequence[float], weights: np.ndarray
    ) -> np.ndarray:
        """The km of line in each disc, times its shape's weight: ``(radii, places)``."""
        sums = np.zeros((len(radii), len(places)))
        for position, block, near, whole in self.meetings(places, radii):
            if whole:
                inside = 2 * self.half.take(near)
            else:
                enters, inside = self.chords(block, near, radii[position])
                inside -= enters
                np.maximum(inside, 0, out=inside)
            sums[position, block.rows] += inside @ weights[self.owner[near]]
        return sums

    def counts(
        self, places: GroundPoints, radii: Sequence[float], weights: np.ndarray
    ) -> np.ndarray:
        """The summed weights of the points in each disc: ``(radii, places)``."""
        sums = np.zeros((len(radii), len(places)))
        for position, block, near, whole in self.meetings(places, radii):
            found, limit = weights[self.owner[near]], (radii[position] + _ON_CIRCLE) ** 2
            sums[position, block.rows] += (
                found.sum()
                if whole
                else (cdist(block.points, self.middle[near], "sqeuclidean") <= limit) @ found
            )
        return sums

    def _closest(
        self, block: PointBlock, near: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        apart = self._apart(block, near)
        near = near[apart - self.half[near] <= apart.min() + 2 * (block.spread + _ON_CIRCLE)]
        if len(block.rows) > 1 and len(block.rows) * len(near) > _DENSE:
            for half in block.halves:
                yield from self._closest(half, near)
            return
        along, closeness = self._products(block, near, 0)
        foot = np.clip(along, -self.half[near], self.half[near])
        closeness += foot * (2 * along - foot)
        # Two roads that meet are equally near their junction. The first wins, in any batch.
        best = closeness.max(axis=1, keepdims=True)
        yield block.rows, near[(closeness >= best * (1 + 1e-12) - 1e-10).argmax(axis=1)]

    def nearest(self, places: GroundPoints) -> tuple[np.ndarray, np.ndarray]:
        """The km from each place to the nearest segment, and the position of its shape."""
        best = np.zeros(len(places), np.intp)
        for block in places.block.parts(lambda each: each.spread < _WIDEST):
            reach = self._tree.query(block.centre)[0] + 2 * block.spread + self._margin
            for rows, found in self._closest(block, self._within(block.centre, reach)):
                best[rows] = found
        offsets, direction = places.points - self.middle[best], self.direction[best]
        foot = np.clip(dot(offsets, direction), -self.half[best], self.half[best])
        chord = np.linalg.norm(offsets - foot[:, None] * direction, axis=1)
        return over_ground(chord), self.owner[best]
