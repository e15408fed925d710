"""Where in each polygon its people live, from a raster or points (dasymetric weighting)."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from bayesaq.data.columns import column, combinations, complete, match_column, numbers, refuse
from bayesaq.errors import InputError
from bayesaq.estimators.places import Places, PlacesLike
from bayesaq.geography.plane import Plane
from bayesaq.geography.points import as_points
from bayesaq.gis.rasters import Raster
from bayesaq.gis.reading import is_raster, read_layer
from bayesaq.gis.zones import zonal_counts
from bayesaq.runtime.wording import name_rows

#: A raster of counts, points with a column of counts, or a file of either.
PopulationLike: TypeAlias = PlacesLike | xr.DataArray | xr.Dataset

#: The column of counts, unless the points have one that is named in ``weights``.
COUNTS = "population"
#: Two sources never draw one coast alike, so this share of a polygon may be off the raster.
_OFF_THE_RASTER = 0.02
_STRIDE = 500_000


class Residents(NamedTuple):
    """People in polygons, gathered at their centre of mass in each cell of a grid."""

    xy: np.ndarray  #: in km
    owners: np.ndarray  #: the position of each one's polygon
    counts: np.ndarray  #: (places, groups)
    own_columns: list[str]  #: the groups that had a column of their own


def head_counts(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Some columns of people, checked: ``(rows, names)``."""
    found = [complete(numbers(column(table, name))) for name in names]
    for each in found:
        refuse(each, each < 0, "is negative", "Correct it.")
        if not each.any():
            raise InputError(f"Column {each.name!r} is zero in every row, so nobody is exposed.")
    return np.column_stack(found)


def _of_raster(
    raster: Raster, shapes: np.ndarray, index: pd.Index, plane: Plane, resolution: float
) -> Residents:
    zonal = zonal_counts(raster, shapes, plane, resolution / 2)
    if (off := zonal.beyond > _OFF_THE_RASTER).any():
        raise InputError(
            f"{name_rows(index[off])} of the places: up to {zonal.beyond.max():.0%} lies beyond "
            "the population raster. Check both CRSs, give a raster that covers them, or drop those "
            "rows."
        )
    return Residents(zonal.xy, zonal.owners, zonal.counts[:, None], [])


def _of_points(points: Places, shapes: np.ndarray, groups: list[str], plane: Plane) -> Residents:
    own = [name for name in groups if match_column(points.table, name)]
    if len(own) < len(groups) and not match_column(points.table, COUNTS):
        raise InputError(
            f"The points of population= need a column {COUNTS!r}, or those named in weights=, with "
            "the people at each. If each is one person or home, add one that holds 1."
        )
    counts = head_counts(points.table, [name if name in own else COUNTS for name in groups])
    xy, pairs = plane.project(points.xy, points.crs), []
    for start in range(0, len(xy), _STRIDE):
        tree = shapely.STRtree(as_points(xy[start : start + _STRIDE]))
        pairs.append(tree.query(shapes, "intersects") + np.array([[0], [start]]))
    owners, rows = np.hstack(pairs)
    # A point on a border is shared between the polygons that meet there, and is not counted twice.
    shared = np.flatnonzero(np.bincount(rows, minlength=len(xy))[rows] > 1)
    on_border = shared[~shapely.contains_xy(shapes[owners[shared]], *xy[rows[shared]].T)]
    sharers = np.ones(len(rows))
    sharers[on_border] = np.bincount(rows[on_border])[rows[on_border]]
    return Residents(xy[rows], owners, counts[rows] / sharers[:, None], own)


def residents(
    source: PopulationLike,
    shapes: np.ndarray,
    index: pd.Index,
    groups: list[str],
    plane: Plane,
    resolution: float,
) -> Residents:
    """The people of a raster or of points in each of some shapes, by cells of ``resolution`` km.

    ``shapes`` are valid and in km, and ``index`` names them in errors.
    """
    if isinstance(source, str) and not Path(source).suffix and not Path(source).exists():
        raise InputError(
            f"population is {source!r}, which is no file. It takes a raster or points that say "
            f"where people live. For a column of the polygons, use weights={source!r}."
        )
    raster_file = isinstance(source, str | os.PathLike) and is_raster(Path(source))
    if raster_file or isinstance(source, xr.DataArray | xr.Dataset):
        raster = read_layer(source, None, None, timed=False)
        found = _of_raster(raster, shapes, index, plane, resolution)
    else:
        found = _of_points(Places.of(source, "population"), shapes, groups, plane)
    inhabited = found.counts.any(axis=1)
    if not inhabited.any():
        raise InputError("population has nobody in the polygons. Check its CRS and its counts.")
    xy, owners = found.xy[inhabited], found.owners[inhabited]
    counts = np.broadcast_to(found.counts[inhabited], (len(xy), len(groups)))

    cells, examples = combinations((owners, *np.floor(xy / resolution).T), len(xy))
    everyone = counts.sum(axis=1)
    centres = np.column_stack([np.bincount(cells, everyone * each) for each in xy.T])
    gathered = np.column_stack([np.bincount(cells, each) for each in counts.T])
    centres = centres / gathered.sum(axis=1, keepdims=True)
    return Residents(centres, owners[examples], gathered, found.own_columns)
