"""The outline, monitors and readings that a map carries for its pictures.

They are attributes, and not variables, so that a map's dimensions stay those of its grid.
`bayesaq.plots.surfaces` reads them.
"""

import json
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from bayesaq.data.columns import column, match_column
from bayesaq.data.network import site_column, sites_of
from bayesaq.data.times import in_zone, time_column
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.periods import Summary, calendar_step
from bayesaq.estimators.request import Request
from bayesaq.geography.grids import Grid
from bayesaq.geography.plane import as_places
from bayesaq.runtime.wording import short
from bayesaq.runtime.years import are_years, year_dates

Attributes: TypeAlias = dict[str, np.ndarray | str]

_OUTLINE_POINTS = 20_000


def _coordinates(name: str, places: np.ndarray, grid: Grid) -> Attributes:
    return {f"{name}_x": places.real / grid.plane.unit, f"{name}_y": places.imag / grid.plane.unit}


def outline(region: gpd.GeoSeries, grid: Grid) -> Attributes:
    """The region's rings, in the grid's units. NaN ends each ring."""
    polygons, tolerance = grid.plane.shapes(region), grid.resolution / 8
    while True:
        rings = shapely.get_rings(
            shapely.get_parts(shapely.simplify(polygons, tolerance, preserve_topology=False))
        )
        if shapely.get_num_coordinates(rings).sum() < _OUTLINE_POINTS:
            break
        tolerance *= 2
    gap = complex(np.nan, np.nan)
    closed = [np.append(as_places(shapely.get_coordinates(ring)), gap) for ring in rings]
    return _coordinates("outline", np.concatenate([[np.nan], *closed]), grid)


def _site_names(rows: pd.DataFrame) -> list[str]:
    """From the columns ``name`` and ``site``, as in "Azusa (060370002)", or from either."""
    names = filter(None, [match_column(rows, "name"), site_column(rows)])
    texts = [rows[name].convert_dtypes().astype("string").fillna("") for name in names]
    distinct = (list(filter(None, dict.fromkeys(each))) for each in zip(*texts, strict=True))
    return ["{} ({})".format(*x) if len(x) == 2 else "".join(x) for x in distinct]


def sites(data: gpd.GeoDataFrame, grid: Grid) -> tuple[Attributes, np.ndarray]:
    """The sites of some rows, in the grid's units, and each row's site. Off the map that is -1."""
    numbers, central_rows = sites_of(data)
    rows = data.iloc[central_rows]
    places = as_places(grid.plane.project(rows.get_coordinates().to_numpy(), data.crs))
    seen = np.isfinite(places)  # The other side of the globe may be off the map.
    attributes = _coordinates("sites", places[seen], grid)
    if names := _site_names(rows[seen]):
        attributes["sites_name"] = json.dumps(names)
    return attributes, np.where(seen, seen.cumsum() - 1, -1)[numbers]


def time_spans(model: BaseModel, times: pd.DataFrame, summary: Summary) -> Attributes:
    """The dates from which and up to which each period runs, for the bounds in a netCDF file."""
    if not len(times.columns) or summary.periods.dtype.kind == "M":
        return {}
    values, axis = times.iloc[:, 0], model.axes[times.columns[0]]
    if axis.dates:
        starts = in_zone(values, None)
        edges = np.array([starts, starts + calendar_step(axis)])
    elif are_years(values.to_numpy(), axis.column):
        edges = year_dates(np.array([values, values + min(axis.step, 1)]))
    else:
        return {}
    edges, members = edges.astype("datetime64[s]"), map(np.concatenate, summary.parts)
    spans = [[str(edges[0, own].min()), str(edges[1, own].max())] for own in members]
    return {"time_spans": json.dumps(dict(zip(map(short, summary.periods), spans, strict=True)))}


def _time_of_each_reading(model: BaseModel, times: pd.DataFrame) -> np.ndarray:
    """The position of the nearest time, or -1 if that is half a step or more away."""
    if not len(times.columns):
        return np.zeros(len(model.data), int)
    name = times.columns[0]
    mapped, read = (model.axes[name].steps(column(x, name)) for x in (times, model.data))
    order = np.argsort(mapped)
    nearest = order[np.searchsorted((mapped[order][1:] + mapped[order][:-1]) / 2, read)]
    return np.where(np.abs(mapped[nearest] - read) < 0.5, nearest, -1)


def _sole_year(data: pd.DataFrame) -> Attributes:
    """The year of a map that has no times, if all the readings are of one."""
    times = time_column(data)
    if times is None or not (times.dtype.kind == "M" or are_years(times, times.name)):
        return {}
    years = np.unique(times.dt.year if times.dtype.kind == "M" else times.astype(int))
    return {"readings_year": str(years[0])} if len(years) == 1 else {}


def _summarised(readings: pd.Series, summary: Summary) -> pd.Series:
    """From readings by time and site to each site's statistic of them, by period and site."""
    parts = pd.DataFrame(
        [(k, j, part) for k, own in enumerate(summary.parts) for j, part in enumerate(own)],
        columns=["period", "part", "time"],
    )
    rows = parts.explode("time").astype(int).merge(readings.reset_index(), on="time")
    by_part, statistic = rows.groupby(["period", "site", "part"])["value"], summary.statistic

    def taken(values: pd.Series) -> float:
        # A user's function is written for whole periods, which a monitor may not have.
        exists = statistic.exists_for(len(values)) and not statistic.function
        return float(statistic(values.to_numpy())) if exists and values.notna().all() else np.nan

    found = by_part.mean() if statistic.kind == "mean" else by_part.agg(taken)
    return found.groupby(["period", "site"]).mean()


def monitors(
    model: BaseModel,
    request: Request,
    grid: Grid,
    times: pd.DataFrame,
    labels: np.ndarray,
    summary: Summary | None,
) -> Attributes:
    """The sites, and a reading for each one that ran at a time, or in a period, of a map.

    Reading ``k`` is ``readings_value[k]``, at the site numbered ``readings_site[k]``, and at the
    time ``readings_times[readings_time[k]]``. Instruments at one site and time are averaged.
    """
    attributes, site = sites(model.data, grid)
    if not len(times.columns):
        attributes |= _sole_year(model.data)
    values = model.values if request.transformed else model.response.observed(model.data)
    if request.term or (request.transformed and model.response.counts):
        values = np.full(len(site), np.nan)
    rows = pd.DataFrame(
        {"time": _time_of_each_reading(model, times), "site": site, "value": np.asarray(values)}
    )
    readings = rows[(rows["time"] >= 0) & (site >= 0)].groupby(["time", "site"])["value"].mean()
    if summary:
        readings = _summarised(readings, summary)
    attributes["readings_times"] = json.dumps([short(each) for each in labels])
    if len(readings):  # netCDF has no empty attributes.
        attributes["readings_time"] = readings.index.get_level_values(0).to_numpy(np.int32)
        attributes["readings_site"] = readings.index.get_level_values(1).to_numpy(np.int32)
        attributes["readings_value"] = readings.to_numpy(np.float32)
    return attributes
