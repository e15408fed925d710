"""How far apart places are: on a plane, or on the sphere.

A *place* is a complex number, so that an array of places is one-dimensional, and can be sorted and
looked up. A metric gives it Cartesian coordinates in km, two on a plane and three on the sphere.
Kernels, trees and clusters work with those, in any number of dimensions.

So the distance on the sphere is the chord, ``2 R sin(angle / 2)``. It is 0.1% short of the great
circle at 1,000 km, and 2.5% at 5,000 km. Any correlation that is positive definite in three
dimensions is then so on the sphere, whereas a Matérn correlation of the great-circle distance is
only valid up to a smoothness of 1/2 (Gneiting 2013, *Bernoulli* 19, 1327-1349).
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.spatial.distance import cdist

#: In km.
EARTH_RADIUS = 6371.0


@dataclass(frozen=True)
class Metric:
    """That of a plane, on which a place is ``x + iy`` in km."""

    dimensions: ClassVar[int] = 2

    @property
    def has_north(self) -> bool:
        """Whether the first two coordinates run east and north, all over the network."""
        return True

    def coordinates(self, places: np.ndarray) -> np.ndarray:
        """In km, along a new last axis."""
        return np.stack([places.real, places.imag], axis=-1)

    def position(self, places: np.ndarray) -> np.ndarray:
        """As few of the coordinates as tell the network's places apart, to serve as covariates."""
        return self.coordinates(places)[..., : 2 if self.has_north else 3]

    def toward(self, places: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Each place, moved some share of the way to its target."""
        return shares * targets + (1 - shares) * places

    def offsets(self, places: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """How far east and north each place is of its origin, as ``east + i north`` in km."""
        return places - origins

    def distances(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """In km, ``(left, right)``."""
        return cdist(self.coordinates(left), self.coordinates(right))

    def distinct(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct places in the order of their coordinates, and which of them each is."""
        found, which = np.unique(places, return_inverse=True)
        order = np.argsort(self.coordinates(found)[:, 0], kind="stable")
        return found[order], order.argsort()[which]


def directions(places: np.ndarray) -> np.ndarray:
    """The unit vector that points straight up at each place on the sphere."""
    longitude, latitude = places.real / EARTH_RADIUS, places.imag / EARTH_RADIUS
    across = np.cos(latitude)
    return np.stack([across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)], -1)


def principal_axes(points: np.ndarray) -> np.ndarray:
    """Unit vectors as rows, from the widest spread to the least. Each is toward the longer tail."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1].T[::-1]
    return axes * np.where(((centred @ axes.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]


@dataclass(frozen=True)
class Chordal(Metric):
    """That of the sphere, on which a place is ``R (longitude + i latitude)``, in radians.

    Attributes
    ----------
    axes
        The unit vectors along which coordinates are measured. They change no distance, but trees
        cut along them. So they follow the network, and no approximation depends on where on the
        globe that lies.
    is_local
        Whether they point east, north and up at the network's centre.
    """

    axes: tuple[tuple[float, ...], ...]
    is_local: bool

    dimensions = 3

    @classmethod
    def along(cls, axes: np.ndarray, is_local: bool = False) -> Self:
        """From the axes as the rows of an array."""
        return cls(tuple(map(tuple, np.asarray(axes).tolist())), is_local)

    @classmethod
    def at(cls, centre: np.ndarray) -> Self:
        """For a network around a centre, which is a unit vector."""
        longitude = np.arctan2(centre[1], centre[0])
        east = np.array([-np.sin(longitude), np.cos(longitude), 0])
        return cls.along(np.array([east, np.cross(centre, east), centre]), True)

    @property
    def has_north(self) -> bool:
        return self.is_local

    def coordinates(self, places: np.ndarray) -> np.ndarray:
        # Unlike a matrix product, this gives a place the same bits in a batch of any size.
        up, axes = directions(places), EARTH_RADIUS * np.array(self.axes).T
        return up[..., :1] * axes[0] + up[..., 1:2] * axes[1] + up[..., 2:] * axes[2]

    def toward(self, places: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> np.ndarray:
        x, y, z = super().toward(directions(places).T, directions(targets).T, shares)
        moved = EARTH_RADIUS * (np.arctan2(y, x) + 1j * np.arctan2(z, np.hypot(x, y)))
        return np.select([shares == 0, shares == 1], [places, targets], moved)

    def offsets(self, places: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """The length is the chord's, and the direction is the great circle's at its middle."""
        ends, starts = directions(places), directions(origins)
        chords, middles = EARTH_RADIUS * (ends - starts), ends + starts
        # Both are times the middle's distance from the Earth's axis, which leaves their angle.
        east = middles[..., 0] * chords[..., 1] - middles[..., 1] * chords[..., 0]
        north = np.linalg.norm(middles, axis=-1) * chords[..., 2]
        return np.linalg.norm(chords, axis=-1) * np.exp(1j * np.arctan2(north, east))


FLAT = Metric()


def metric_from(axes: np.ndarray | None = None, is_local: bool = False) -> Metric:
    """The inverse of `dataclasses.asdict`, for a saved metric."""
    return FLAT if axes is None else Chordal.along(axes, is_local)
