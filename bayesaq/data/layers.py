"""Layers of points or polygons, such as districts or a census, read at places."""

import os

import geopandas as gpd
import numpy as np
import shapely

from bayesaq.data.columns import column, complete, numbers, refuse
from bayesaq.errors import InputError
from bayesaq.geography.antimeridian import cut_at_antimeridian
from bayesaq.geography.grids import Grid
from bayesaq.geography.plane import Plane, as_places, as_xy, diameter, nearest, neighbour_distances
from bayesaq.geography.points import as_points, check_points
from bayesaq.geography.regions import ShapesLike, as_region, read_gis


def as_layer(layer: ShapesLike, name: str) -> gpd.GeoDataFrame:
    """A GeoDataFrame or GIS file whose rows are all points, or all polygons."""
    layer = read_gis(layer) if isinstance(layer, str | os.PathLike) else layer
    layer = gpd.GeoDataFrame(geometry=layer) if isinstance(layer, gpd.GeoSeries) else layer
    if not isinstance(layer, gpd.GeoDataFrame) or not len(layer):
        raise InputError(f"{name} must be a GeoDataFrame or a GIS file of points or polygons.")
    kinds = layer.geom_type.fillna("missing").rename("geometry")
    if layer.crs is None or not kinds.str.endswith("Polygon").any():
        return check_points(layer, name)
    kinds = kinds.mask(layer.is_empty, "empty")
    refuse(kinds, ~kinds.str.endswith("Polygon"), f"of {name} is not a polygon", "Drop those rows.")
    if layer.geometry.to_wkb().duplicated().any():
        raise InputError(f"{name} has several rows for one polygon. Keep one, such as one year's.")
    as_region(layer)
    return layer.set_geometry(cut_at_antimeridian(layer.geometry))


def _containing(shapes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Pairs of a shape and a place in it, ``(2, pairs)``."""
    return shapely.STRtree(as_points(as_xy(places))).query(shapes, "intersects")


def rows_at(layer: gpd.GeoDataFrame, plane: Plane, places: np.ndarray, name: str) -> np.ndarray:
    """For each place, the position of the polygon that holds it, or of the nearest point."""
    shapes = plane.km(layer.geometry)
    if shapely.get_type_id(shapes[0]) == 0:
        own = as_places(shapely.get_coordinates(shapes))
        distinct = np.unique(own)
        if len(distinct) < len(own):
            raise InputError(f"{name} has several rows for one place. Keep one.")
        distances, rows = nearest(places, own)
        reach = 3 * np.quantile(neighbour_distances(own), 0.9) if len(own) > 1 else 0
    else:
        rows = np.full(len(places), -1)
        holders, held = _containing(shapes, places)
        rows[held[::-1]] = holders[::-1]
        # Two sources never draw one coast alike, so a place may lie a little outside.
        stray = as_points(as_xy(places[rows < 0]))
        found, distances = shapely.STRtree(shapes).query_nearest(
            stray, return_distance=True, all_matches=False
        )
        rows[rows < 0], reach = found[1], diameter(places) / 30
    if distances.max(initial=0) > reach:
        raise InputError(
            f"{name} does not cover the region: some places lie {distances.max():,.1f} km from "
            "it. Give a layer that does, or a smaller region."
        )
    return rows


def people_in(layer: ShapesLike, grid: Grid) -> np.ndarray:
    """How many people live in each cell of the region, from the column ``population``.

    A polygon's people are spread evenly over it. A point or a small polygon counts in one cell.
    """
    layer = as_layer(layer, "population")
    counts = complete(numbers(column(layer, "population")))
    refuse(counts, counts < 0, "is negative", "Correct it.")
    shapes, people = grid.plane.km(layer.geometry), counts.to_numpy()
    cells, spans = grid.centres[grid.inside], shapely.area(shapes) / grid.resolution**2

    large = spans > 4
    holders, held = _containing(shapes[large], cells)
    result = np.bincount(held, (people[large] / spans[large])[holders], len(cells))
    centres = as_places(shapely.get_coordinates(shapely.centroid(shapes[~large])))
    distances, homes = nearest(centres, cells)
    in_region = np.where(distances < grid.resolution, people[~large], 0)
    result = result + np.bincount(homes, in_region, len(cells))
    if not result.any():
        raise InputError("population has nobody in the region. Check its CRS and its counts.")
    return result
