"""Who or what is exposed: places to predict at, each with its weights and its labels."""

import warnings
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from bayesaq.data.columns import column, combinations, complete, match_column
from bayesaq.data.layers import as_layer
from bayesaq.errors import DataWarning, InputError, user_stacklevel
from bayesaq.estimators.places import Places, PlacesLike, read_places
from bayesaq.exposures.residents import COUNTS, PopulationLike, head_counts, residents
from bayesaq.geography.grids import Grid
from bayesaq.geography.plane import Plane, as_xy
from bayesaq.geography.points import as_points
from bayesaq.geography.regions import ShapesLike, as_region
from bayesaq.runtime.wording import name_rows

_STRIDE = 500_000
#: By default, polygons get about so many cells in all, and at least so many each on average...
_CELLS, _CELLS_EACH = 5000, 25
#: ...unless that makes more rows than this, over all the times.
_MOST_ROWS = 1_000_000
#: In km. Two sources never draw one coast alike, so a point may lie this far outside its area.
_SHORE = 2.0
#: Two areas that hold the same point may share this much of the smaller.
_SLIVER = 0.05


class Population(NamedTuple):
    """Places with their weights and labels. A *unit* is one combination of the labels."""

    places: Places
    weights: np.ndarray  #: (places, groups)
    weighting: dict[str, str]  #: each group's name, and how its means are weighted
    units: np.ndarray  #: each place's
    labels: pd.DataFrame  #: a row for each unit
    #: Whether each place stands for all the ground around it, and not for its own spot.
    spread: bool
    #: The polygons, indexed by their units, if there are any.
    shapes: gpd.GeoSeries | None

    @property
    def groups(self) -> list[str]:
        """The names of the columns of weights."""
        return list(self.weighting)


def units_of(columns: dict[str, pd.Series], count: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's combination of some columns of labels, and a table of the combinations."""
    units, examples = combinations((pd.factorize(complete(x))[0] for x in columns.values()), count)
    labels = {name: each.array.take(examples) for name, each in columns.items()}
    return units, pd.DataFrame(labels, range(len(examples)))


def _polygons(source: ShapesLike, name: str) -> gpd.GeoDataFrame:
    """A layer without the stray lines and points that clipping leaves beside a polygon."""
    source = gpd.GeoDataFrame(geometry=source) if isinstance(source, gpd.GeoSeries) else source
    if isinstance(source, gpd.GeoDataFrame):
        mixed = (source.geom_type == "GeometryCollection").to_numpy()
        source = source.copy()
        source.loc[mixed, source.geometry.name] = shapely.buffer(source.geometry.array[mixed], 0)
    layer = as_layer(source, name)
    if not layer.geom_type.str.endswith("Polygon").all():
        raise InputError(f"{name} must be polygons.")
    return layer


def _refuse_overlaps(shapes: np.ndarray, pairs: np.ndarray, index: pd.Index) -> None:
    """``pairs`` of polygons share a point. Borders and slivers pass."""
    both = shapely.make_valid(shapes[pairs])
    shares = shapely.area(shapely.intersection(*both)) / shapely.area(both).min(axis=0)
    if len(rows := np.unique(pairs[:, shares > _SLIVER])):
        raise InputError(
            f"{name_rows(index[rows])} of the areas overlap, and a point counts in one area only. "
            "Give each level in a call of its own, or label the points by a spatial join."
        )


def _holders(areas: gpd.GeoDataFrame, places: Places, plane: Plane) -> np.ndarray:
    """For each point, the position of its polygon."""
    plane = plane.flat(areas.geometry)
    shapes, found = plane.km(areas.geometry), np.full(len(places), -1)
    shapely.prepare(shapes)
    for start in range(0, len(places), _STRIDE):
        xy = plane.project(places.xy[start : start + _STRIDE], places.crs)
        own, points = found[start : start + _STRIDE], as_points(xy)
        holders, held = shapely.STRtree(points).query(shapes, "intersects")
        own[held[::-1]] = holders[::-1]
        overlapping = np.stack([own[held], holders])[:, own[held] != holders]
        _refuse_overlaps(shapes, np.unique(overlapping, axis=1), areas.index)
        if len(stray := np.flatnonzero(own < 0)):
            near = shapely.STRtree(shapes).query_nearest(points[stray], _SHORE, all_matches=False)
            own[stray[near[0]]] = near[1]
    if (found < 0).any():
        raise InputError(
            f"{name_rows(places.table.index[found < 0])} of the places: in none of the areas. "
            "Check both CRSs, or drop those rows."
        )
    return found


def _of_points(
    places: Places, areas: gpd.GeoDataFrame | None, by: list[str], weights: list[str], plane: Plane
) -> Population:
    shapes, own = None, [name for name in by if areas is None or match_column(places.table, name)]
    columns = {name: column(places.table, name) for name in own}
    if areas is not None:
        holders = _holders(areas, places, plane)
        theirs = {name: column(areas, name) for name in by if name not in own}
        for name, values in (theirs or {"area": areas.index.to_flat_index().to_series()}).items():
            columns[name] = complete(values.rename(name)).astype("category").iloc[holders]
        columns = {name: columns[name] for name in dict.fromkeys([*by, *columns])}
    units, labels = units_of(columns, len(places))
    if areas is not None:
        pairs = combinations((units, holders), len(units))[1]
        shapes = areas.geometry.iloc[holders[pairs]].set_axis(units[pairs])
    people = head_counts(places.table, weights) if weights else np.ones((len(places), 1))
    weighting = {name: f"weighted by {name}" for name in weights} or {
        "places": "averaged over places"
    }
    return Population(places, people, weighting, units, labels, False, shapes)


def _cell_centres(grid: Grid, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres of the cells in each shape, or else one point inside it, and their shapes."""
    centres, owners = grid.within(shapes)
    bare = np.flatnonzero(np.bincount(owners, minlength=len(shapes)) == 0)
    inside = shapely.get_coordinates(shapely.point_on_surface(shapes[bare]))
    return np.vstack([as_xy(centres), inside]), np.append(owners, bare)


class _PolygonPlaces(NamedTuple):
    """The places that stand for some polygons."""

    xy: np.ndarray  #: in km
    owners: np.ndarray  #: the position of each one's polygon
    weights: np.ndarray  #: (places, groups)
    weighting: dict[str, str]


def _by_area(
    areas: gpd.GeoDataFrame, shapes: np.ndarray, grid: Grid, weights: list[str]
) -> _PolygonPlaces:
    """Each polygon's people, or its km², spread evenly over it."""
    xy, owners = _cell_centres(grid, shapes)
    totals = head_counts(areas, weights) if weights else shapely.area(shapes)[:, None]
    weighting = {x: f"averaged over area within polygons, and by {x} between them" for x in weights}
    shared = totals[owners] / np.bincount(owners)[owners, None]
    return _PolygonPlaces(xy, owners, shared, weighting or {"km2": "averaged over area"})


def _by_residents(
    areas: gpd.GeoDataFrame,
    shapes: np.ndarray,
    grid: Grid,
    weights: list[str],
    population: PopulationLike,
) -> _PolygonPlaces:
    """Each polygon's people, shared out as those of ``population`` are."""
    groups = weights or [COUNTS]
    found = residents(population, shapes, areas.index, groups, grid.plane, grid.resolution)
    counted = np.column_stack([np.bincount(found.owners, x, len(areas)) for x in found.counts.T])
    totals = counted.copy()
    for position, name in enumerate(weights):
        if match_column(areas, name) or name not in found.own_columns:
            totals[:, position] = head_counts(areas, [name])[:, 0]
    xy, owners = found.xy, found.owners
    shared = found.counts * (totals / np.where(counted > 0, counted, np.inf))[owners]
    weighting = {name: f"weighted by {name} within and between polygons" for name in groups}

    unplaced = np.where(counted > 0, 0, totals)
    if len(rows := np.flatnonzero(unplaced.any(axis=1))):
        warnings.warn(
            f"{name_rows(areas.index[rows])} of the places: the weights have people there, and "
            "population= has none. They are spread evenly over those polygons.",
            DataWarning,
            stacklevel=user_stacklevel(),
        )
        centres, holders = _cell_centres(grid, shapes[rows])
        evenly = unplaced[rows[holders]] / np.bincount(holders)[holders, None]
        xy, owners = np.vstack([xy, centres]), np.append(owners, rows[holders])
        shared = np.vstack([shared, evenly])
        for name, count in zip(groups, np.count_nonzero(unplaced, axis=0), strict=True):
            if count:
                weighting[name] += f" (by area within {count:,} of them)"
    return _PolygonPlaces(xy, owners, shared, weighting)


def _of_polygons(
    areas: gpd.GeoDataFrame,
    population: PopulationLike | None,
    by: list[str],
    weights: list[str],
    plane: Plane,
    resolution: float | None,
    times: int,
) -> Population:
    """A place in each cell of a grid stands for a polygon's ground or people there."""
    plane = plane.flat(areas.geometry)
    shapes = shapely.make_valid(plane.km(areas.geometry))
    if resolution is None:
        cells = min(max(_CELLS, _CELLS_EACH * len(areas)), max(_MOST_ROWS / times, 200))
        resolution = float(f"{np.sqrt(shapely.area(shapes).sum() / cells):.2g}")
    grid = Grid.around(as_region(areas), resolution, plane)
    named = {name: column(areas, name) for name in by}
    units, labels = units_of(named or {"area": areas.index.to_flat_index().to_series()}, len(areas))
    if population is None:
        spread = _by_area(areas, shapes, grid, weights)
    else:
        spread = _by_residents(areas, shapes, grid, weights, population)
    table = pd.DataFrame(areas.drop(columns=areas.geometry.name)).iloc[spread.owners]
    return Population(
        places=Places(spread.xy / plane.unit, plane.crs, table),
        weights=spread.weights,
        weighting=spread.weighting,
        units=units[spread.owners],
        labels=labels,
        spread=True,
        shapes=areas.geometry.set_axis(units),
    )


def has_polygons(places: "pd.DataFrame | gpd.GeoSeries | Places") -> bool:
    """Whether what `read_places` gave stands for areas, and not for points."""
    if not isinstance(places, gpd.GeoDataFrame | gpd.GeoSeries):
        return False
    return bool((shapely.get_dimensions(places.geometry.to_numpy()) == 2).any())


def exposed(
    source: PlacesLike,
    areas: ShapesLike | None,
    population: PopulationLike | None,
    by: list[str],
    weights: list[str],
    plane: Plane,
    resolution: float | None,
    times: int,
) -> Population:
    """The places and weights that the arguments of `exposure` ask for, at so many times."""
    places = read_places(source)
    if has_polygons(places):
        if areas is not None:
            raise InputError("areas goes with points. Label polygons by their own columns.")
        polygons = _polygons(places, "places")
        return _of_polygons(polygons, population, by, weights, plane, resolution, times)
    points = Places.of(places)
    if resolution is not None:
        raise InputError("resolution goes with polygons. Points are predicted where they are.")
    if population is not None:
        raise InputError("population goes with polygons. Give the points' people with weights=.")
    labelled = None if areas is None else _polygons(read_places(areas), "areas")
    return _of_points(points, labelled, by, weights, plane)
