"""Points on Earth: making them, changing their CRS, and checking that a table's rows are such."""

import gc
from functools import lru_cache
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from bayesaq.errors import InputError
from bayesaq.runtime.wording import name_rows

#: A network with sites over so many degrees from its middle spans the world.
_WORLDWIDE = 60

#: Points with a CRS.
PointsLike: TypeAlias = gpd.GeoDataFrame | gpd.GeoSeries


def as_points(xy: np.ndarray) -> np.ndarray:
    """Shapely's points at ``(points, 2)``.

    They hold no cycles. Python would look for some as they are made, for ten times their own cost.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return np.asarray(shapely.points(xy))
    finally:
        if was_collecting:
            gc.enable()


@lru_cache(64)
def _transformer(source: pyproj.CRS, target: pyproj.CRS | int) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def transform(xy: np.ndarray, source: pyproj.CRS, target: pyproj.CRS | int) -> np.ndarray:
    """Coordinates, ``(points, 2)``, in another CRS."""
    return np.column_stack(_transformer(source, target).transform(*xy.T.copy()))


def longitude_latitude(points: gpd.GeoSeries) -> np.ndarray:
    """Degrees east and north, ``(points, 2)``."""
    return transform(shapely.get_coordinates(points.to_numpy()), points.crs, 4326)


def _refuse(points: gpd.GeoSeries, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise InputError(f"{name_rows(points.index[bad])}: {problem}")


def check_points(table: object, name: str) -> gpd.GeoDataFrame:
    """The table as a GeoDataFrame, if each row is a point with usable coordinates."""
    if isinstance(table, gpd.GeoSeries):
        table = gpd.GeoDataFrame(geometry=table)
    if not isinstance(table, gpd.GeoDataFrame) or table.active_geometry_name is None:
        raise InputError(
            f"{name} must be a GeoDataFrame of points; its type is {type(table).__name__}. "
            "read_monitors makes one from a file or a DataFrame."
        )
    if table.crs is None:
        raise InputError(f"{name} has no CRS. Set it, as in {name}.set_crs(4326).")
    if table.crs.geodetic_crs is None:
        raise InputError(f"The CRS of {name}, {table.crs.name}, is not tied to the Earth.")

    points, shapes = table.geometry, table.geometry.to_numpy()
    missing = "the geometry column has a missing coordinate. Fill it in or drop the row."
    _refuse(points, shapely.is_missing(shapes) | shapely.is_empty(shapes), missing)
    _refuse(points, shapely.get_type_id(shapes) != 0, "not a point. Use the centroids.")
    x, y = shapely.get_coordinates(shapes).T
    _refuse(points, ~np.isfinite(x + y), missing)
    if table.crs.is_geographic:
        _refuse(
            points,
            (np.abs(y) > 90) & (np.abs(y) <= 360) & (np.abs(x) <= 90),
            "the latitude is beyond 90 degrees. Longitude and latitude seem to be swapped.",
        )
        _refuse(
            points,
            (np.abs(y) > 90) | (np.abs(x) > 360),
            "the coordinates are not degrees. Give the CRS that they are in.",
        )
        _refuse(
            points, (x == 0) & (y == 0), "(0, 0) stands for a missing place. Correct or drop it."
        )
    return table


def check_network(points: gpd.GeoSeries) -> None:
    """Refuse monitors that lie far from the others, at (0, 0) or with x and y swapped."""
    rows, places = pd.factorize(shapely.get_coordinates(points.to_numpy()).view(complex)[:, 0])
    xy = np.column_stack([places.real, places.imag])
    centre = np.median(xy, axis=0)
    distance = np.hypot(*(xy - centre).T)
    remote = distance > 8 * (spread := np.median(distance))
    _refuse(
        points,
        (remote & (places == 0))[rows],
        "(0, 0) is far from the other sites, and stands for a missing place. Correct or drop it.",
    )
    swapped = np.hypot(*(xy[:, ::-1] - centre).T)
    suspect = remote & (swapped < 4 * spread) & (swapped < distance / 4)
    if points.crs.is_geographic:
        # Where many sites are on other continents, one may well lie at the others' mirror image.
        turned = np.hypot((xy[:, 0] - centre[0] + 180) % 360 - 180, xy[:, 1] - centre[1])
        overseas = ~suspect & (turned > _WORLDWIDE)
        suspect &= overseas.sum() <= max(suspect.sum(), len(xy) / 20)
    _refuse(
        points,
        suspect[rows],
        "x and y (longitude and latitude) seem to be swapped: as given, the site is far from the "
        "others, and exchanged it is among them.",
    )
    _refuse(
        points,
        ~np.isfinite(transform(xy, points.crs, 4326)).all(axis=1)[rows],
        f"not a place in {points.crs.name}. Check the coordinates and their CRS.",
    )
