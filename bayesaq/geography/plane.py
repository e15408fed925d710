"""The flat surface, measured in kilometres, on which models work.

A *place* on it is a complex number, ``x + iy``, so that an array of places is one-dimensional. A
model on the sphere has places too, so distances are always asked of the plane's `Plane.metric`.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from bayesaq.errors import InputError
from bayesaq.geography.antimeridian import (
    at_antimeridian,
    compact_longitudes,
    cut_opposite,
    rejoined,
)
from bayesaq.geography.points import as_points, longitude_latitude, transform
from bayesaq.metrics import EARTH_RADIUS, FLAT, Metric, principal_axes
from bayesaq.runtime.wording import name_rows

#: No flat map keeps distances over more than this many km from its centre.
MAX_RADIUS = 7000
#: Places within this many km of each other are the same point, at which a Gaussian term has one
#: value. A *site*, which folds keep together, is wider: see `bayesaq.data.sites`.
SAME_POINT = 0.001
#: Equal Earth, an equal-area map of the world.
_WORLD = 8857
#: A side of this many km bends by about 10 m from one CRS to another.
_LONGEST_SIDE = 20

#: A coordinate reference system, its EPSG code, or text that pyproj reads as one.
CrsLike: TypeAlias = pyproj.CRS | int | str


def as_crs(crs: CrsLike | None) -> pyproj.CRS:
    """A two-dimensional CRS, from anything that pyproj takes."""
    try:
        found = pyproj.CRS.from_user_input(crs)
        # The subclasses that `CRS.from_cf` returns fail in `to_2d`.
        return (found if type(found) is pyproj.CRS else pyproj.CRS(found.to_wkt())).to_2d()
    except pyproj.exceptions.CRSError:
        raise InputError(
            f"crs {crs!r} is no coordinate reference system. Give an EPSG code, such as 4326."
        ) from None


def as_xy(places: np.ndarray) -> np.ndarray:
    """Places as an array of ``(x, y)``."""
    return FLAT.coordinates(places)


def as_places(xy: np.ndarray) -> np.ndarray:
    """An array of ``(x, y)`` as places."""
    return xy[..., 0] + 1j * xy[..., 1]


def nearest(
    places: np.ndarray, among: np.ndarray, within: float = np.inf, metric: Metric = FLAT
) -> tuple[np.ndarray, np.ndarray]:
    """For each place, the distance to the nearest of ``among``, and which one that is.

    Beyond ``within``, the distance is infinite, and which one means nothing.
    """
    tree = KDTree(metric.coordinates(among))
    distances, which = tree.query(metric.coordinates(places), distance_upper_bound=within)
    return distances, which.clip(max=len(among) - 1)


def neighbour_distances(places: np.ndarray, metric: Metric = FLAT) -> np.ndarray:
    """Each place's distance to the nearest other."""
    points = metric.coordinates(places)
    return KDTree(points).query(points, 2)[0][:, 1]


def compact_order(places: np.ndarray, size: int) -> np.ndarray:
    """An order in which any run of so many places lies close together."""
    if len(places) <= size:
        return np.arange(len(places))
    return KDTree(as_xy(places), size // 8 + 1, compact_nodes=False).indices


def linked(points: np.ndarray, within: float) -> np.ndarray:
    """A label for each row of coordinates, which those within so many km of each other share."""
    tree = KDTree(points)
    near = tree.sparse_distance_matrix(tree, within).tocsr()
    return csgraph.connected_components(near, directed=False)[1]


def snap(places: np.ndarray, within: float = SAME_POINT, metric: Metric = FLAT) -> np.ndarray:
    """Move places that are within so many km of each other onto one of them."""
    distinct, inverse = metric.distinct(places)
    site = linked(metric.coordinates(distinct), within)
    return distinct[np.unique(site, return_index=True)[1]][site][inverse]


def diameter(places: np.ndarray, metric: Metric = FLAT) -> float:
    """The width of the smallest circle around the places. On the sphere, they are seen face on."""
    points = metric.coordinates(places)
    if metric.dimensions > 2:
        points = points @ principal_axes(points)[:2].T
    return 2 * float(shapely.minimum_bounding_radius(shapely.multipoints(points)))


def upward(lonlat: np.ndarray) -> np.ndarray:
    """The unit vector that points straight up at each longitude and latitude, ``(points, 3)``."""
    longitude, latitude = np.radians(lonlat).T
    across = np.cos(latitude)
    return np.column_stack(
        [across * np.cos(longitude), across * np.sin(longitude), np.sin(latitude)]
    )


def km_per_unit(crs: pyproj.CRS) -> float:
    """The length of a CRS's unit. That of a degree is along a meridian."""
    return crs.axis_info[0].unit_conversion_factor * (EARTH_RADIUS if crs.is_geographic else 1e-3)


def _subdivided(shapes: np.ndarray, longest: float) -> np.ndarray:
    """Valid shapes with short sides. A long straight side in one CRS is a curve in another."""
    return shapely.segmentize(shapely.make_valid(shapes, method="structure"), longest)


@lru_cache(256)
def _equal_area(longitude: float, latitude: float) -> pyproj.CRS:
    conversion = pyproj.crs.coordinate_operation.LambertAzimuthalEqualAreaConversion(
        latitude_natural_origin=latitude, longitude_natural_origin=longitude
    )
    name = f"Lambert equal-area at longitude {longitude}, latitude {latitude}"
    projected = pyproj.crs.ProjectedCRS(conversion, name, geodetic_crs=pyproj.CRS(4326))
    return pyproj.CRS(projected.to_wkt())


class Extent(NamedTuple):
    """Where on the globe some points lie, whatever their CRS."""

    directions: np.ndarray  #: the unit vector that points up, at each distinct point
    centre: np.ndarray  #: their mean, as a unit vector
    far: pd.Index  #: the labels of the points that are over `MAX_RADIUS` from it

    @classmethod
    def of(cls, points: gpd.GeoSeries) -> Self:
        rows, distinct = pd.factorize(as_places(shapely.get_coordinates(points.to_numpy())))
        directions = upward(transform(as_xy(distinct), points.crs, 4326))
        once = directions[np.unique(directions.round(6), axis=0, return_index=True)[1]]
        centre = once.mean(axis=0) / (np.linalg.norm(once.mean(axis=0)) + 1e-300)
        far = directions @ centre < np.cos(MAX_RADIUS / EARTH_RADIUS)
        return cls(directions, centre, points.index[far[rows]])

    @property
    def is_wide(self) -> bool:
        """Whether they are too far apart for one plane."""
        return bool(len(self.far))

    def plane(self, remedy: str) -> "Plane":
        """The equal-area plane around their centre. Without one, the error gives the remedy."""
        if self.is_wide:
            raise InputError(
                f"{name_rows(self.far)}: more than {MAX_RADIUS:,} km from the network's centre, "
                f"which is too far for one plane. {remedy}"
            )
        x, y, z = self.centre
        centre = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).round(1)
        return Plane(_equal_area(*centre.tolist()))


class Drawing(NamedTuple):
    """Places and polygons, in km on a plane."""

    places: np.ndarray
    polygons: np.ndarray | None
    plane: "Plane"


def _outline(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """Points that have the extent of some shapes: themselves, or a few thousand on their hulls."""
    found = shapes.to_numpy()
    if not shapely.get_dimensions(found).any():
        return shapes
    hulls = shapely.convex_hull(shapely.get_parts(found))
    step = np.ptp(shapely.total_bounds(hulls).reshape(2, 2), axis=0).max() / 200 + 1e-9
    xy = shapely.get_coordinates(shapely.segmentize(hulls, step))
    xy = xy[np.unique(as_places((xy / step).round()), return_index=True)[1]]
    return gpd.GeoSeries.from_xy(*xy.T, crs=shapes.crs)


@dataclass(frozen=True)
class Plane:
    """A projected CRS, read in kilometres whatever its own unit, and how far apart places are."""

    crs: pyproj.CRS
    metric: Metric = field(default=FLAT, kw_only=True)

    def __post_init__(self) -> None:
        if not self.crs.is_projected:
            raise InputError(
                f"{self.crs.name} is not a projected CRS. Give one in metres, feet or kilometres."
            )

    @property
    def unit(self) -> float:
        """The CRS's unit, in km."""
        return self.crs.axis_info[0].unit_conversion_factor / 1000

    @property
    def is_sphere(self) -> bool:
        """Whether distances are not those of the map itself."""
        return self.metric != FLAT

    @cached_property
    def central_meridian(self) -> float | None:
        """Of a map of the whole world, whose two edges are the opposite meridian. Else None."""
        operation = self.crs.coordinate_operation
        given = {each.name: each.value for each in operation.params} if operation else {}
        middle = float(given.get("Longitude of natural origin", 0))
        equator = np.array([[middle - 179, 0], [middle, 0], [middle + 179, 0]])
        (west, *_, east), heights = self.project(equator, as_crs(4326)).T
        is_level = np.isfinite(heights).all() and np.ptp(heights) < 1
        return middle if is_level and east - west > 28_000 else None

    @classmethod
    def centred(cls, points: gpd.GeoSeries) -> "Plane":
        """An equal-area plane centred on the points: the same one whatever their CRS."""
        return Extent.of(points).plane("Correct their coordinates, or take one region at a time.")

    @classmethod
    def showing(cls, shapes: gpd.GeoSeries) -> "Plane":
        """An equal-area map of any points or polygons: centred on them, or else of the world."""
        extent = Extent.of(_outline(shapes))
        return Plane(as_crs(_WORLD)) if extent.is_wide else extent.plane("")

    @classmethod
    def native(cls, shapes: gpd.GeoSeries) -> "Plane":
        """The shapes' own CRS if its distances are true to 2% there, else one `showing` them."""
        crs, outline = as_crs(shapes.crs), _outline(shapes)
        points = shapes if outline is shapes else shapes.representative_point()
        if crs.is_projected:
            factors = pyproj.Proj(crs).get_factors(*longitude_latitude(points).T)
            scales = np.array([factors.tissot_semimajor, factors.tissot_semiminor])
            if np.abs(scales - 1).max() < 0.02:
                return Plane(crs)
        is_wide = outline is not shapes and Extent.of(outline).is_wide
        return cls.showing(outline if is_wide else points)

    def flat(self, shapes: gpd.GeoSeries) -> "Plane":
        """The plane on which to draw some shapes, and to measure their areas."""
        return self

    def drawn(self, places: np.ndarray, region: gpd.GeoSeries | None = None) -> "Drawing":
        """Some places and any region, on a `flat` plane that suits both."""
        flat = self
        if self.is_sphere:
            points = self.points(places)
            shown = (
                points if region is None else pd.concat([points, _outline(region).to_crs(self.crs)])
            )
            places = (flat := self.flat(shown)).places(points)
        return Drawing(places, None if region is None else flat.shapes(region), flat)

    def to_description(self) -> str | dict[str, Any]:
        """As plain values, for a saved fit."""
        return self.crs.to_wkt()

    def project(self, xy: np.ndarray, crs: pyproj.CRS) -> np.ndarray:
        """Coordinates in any CRS, ``(n, 2)``, as km on this plane."""
        return transform(xy, crs, self.crs) * self.unit

    def places(self, points: gpd.GeoSeries) -> np.ndarray:
        """Points in any CRS, as places."""
        xy = shapely.get_coordinates(points.to_numpy())
        if points.crs == self.crs and self.crs.is_projected:
            return as_places(xy * self.unit)
        inverse, distinct = pd.factorize(as_places(xy))
        projected = self.project(as_xy(distinct), points.crs)
        lost = ~np.isfinite(projected).all(axis=1)[inverse]
        if lost.any():
            raise InputError(
                f"{name_rows(points.index[lost])}: not on the map of {self.crs.name}. "
                "Check their coordinates and CRS."
            )
        return as_places(projected)[inverse]

    def shapes(self, shapes: gpd.GeoSeries) -> np.ndarray:
        """A region's polygons in any CRS, as single shapely polygons in km."""
        if self.central_meridian is not None:
            moved = shapely.get_parts(self.km(shapes))
            return moved[shapely.area(moved) > 0]
        corners = shapely.bounds(shapes.to_numpy()).reshape(-1, 2)
        polygons = shapes.to_numpy().copy()
        if shapes.crs.is_geographic:
            corners = compact_longitudes(corners)
            starts, ends = at_antimeridian(polygons)
            if starts.any() and ends.any():
                seamless = rejoined(shapely.geometrycollections(polygons[starts | ends]))
                polygons = np.append(polygons[~(starts | ends)], seamless)
        coarse = shapely.get_num_coordinates(polygons) < 200
        polygons[coarse] = _subdivided(polygons[coarse], max(*np.ptp(corners, axis=0), 1e-9) / 100)
        moved = self._vertices_in_km(polygons, shapes.crs)
        if not np.isfinite(shapely.total_bounds(moved)).all():
            raise InputError(f"The region is not on the map of {self.crs.name}. Check its CRS.")
        moved = shapely.get_parts(moved)
        return moved[shapely.area(moved) > 0]

    def km(self, shapes: gpd.GeoSeries) -> np.ndarray:
        """Points, lines or polygons in any CRS, one for one, as shapely shapes in km.

        Long sides keep their course, and a polygon that was cut at the antimeridian is whole again.
        On a map of the world, shapes are cut at its edge instead.
        """
        found, crs = shapes.to_numpy().copy(), shapes.crs
        if crs.is_geographic and self.central_meridian != 0:
            cut = np.logical_and(*at_antimeridian(found)) & (shapely.get_dimensions(found) == 2)
            found[cut] = [rejoined(each) for each in found[cut]]
        if crs != self.crs:
            longest = _LONGEST_SIDE / km_per_unit(crs)
            xy, owner = shapely.get_coordinates(found, return_index=True)
            long = (np.abs(np.diff(as_places(xy))) > longest) & (np.diff(owner) == 0)
            coarse = np.unique(owner[1:][long])
            found[coarse] = _subdivided(found[coarse], longest)
        if self.central_meridian is not None and (crs != self.crs or crs.is_geographic):
            degrees = gpd.GeoSeries(found, crs=crs).to_crs(4326).to_numpy()
            found = cut_opposite(degrees, self.central_meridian)
            found, crs = shapely.segmentize(found, 1.0), as_crs(4326)
        return self._vertices_in_km(found, crs)

    def _vertices_in_km(self, shapes: np.ndarray, crs: pyproj.CRS) -> np.ndarray:
        projected = gpd.GeoSeries(shapes, crs=crs).to_crs(self.crs).to_numpy()
        return shapely.transform(projected, lambda xy: xy * self.unit)

    def points(self, places: np.ndarray) -> gpd.GeoSeries:
        """Places as points in this plane's CRS."""
        return gpd.GeoSeries(as_points(as_xy(places) / self.unit), crs=self.crs)
