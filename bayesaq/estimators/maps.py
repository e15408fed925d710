"""Predictions on a grid, as a dataset that follows the CF conventions."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr

from bayesaq import __version__
from bayesaq.data.times import plain_times
from bayesaq.errors import check_count
from bayesaq.estimators import drawing, map_context
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike, CovariateSupply, TimesLike, map_times
from bayesaq.estimators.period_maps import Summariser, summarise_periods
from bayesaq.estimators.periods import Summary, chosen_times
from bayesaq.estimators.request import FLAG, Request
from bayesaq.estimators.statistic import SummaryLike
from bayesaq.geography.grids import Grid
from bayesaq.geography.plane import CrsLike, Plane, as_crs, as_xy, diameter
from bayesaq.geography.regions import ShapesLike, as_region
from bayesaq.runtime import parallel, progress
from bayesaq.runtime.resources import check_memory
from bayesaq.runtime.wording import counted, short

_TILE_ROWS, _TILE_TIMES = 262_144, 64
#: A tile of summaries holds the periods of about so many times, and takes about so many bytes.
_SUMMARISED_TIMES, _SUMMARY_BYTES = 400, 8e8


def default_region(model: BaseModel) -> gpd.GeoSeries:
    """The model's region, or else the sites' convex hull with a margin, or else the world."""
    if model.region is not None:
        return model.region
    sites, _, plane = model.plane.drawn(model.sites)
    if model.sphere and plane.central_meridian is not None:
        return gpd.GeoSeries([shapely.box(-180, -90, 180, 90)], crs=4326)
    hull = shapely.multipoints(as_xy(sites)).convex_hull.buffer(max(diameter(sites) / 20, 0.1))
    return gpd.GeoSeries([shapely.transform(hull, lambda xy: xy / plane.unit)], crs=plane.crs)


def map_plane(model: BaseModel, region: gpd.GeoSeries, crs: CrsLike | None) -> Plane:
    """That of a map's grid. By default it suits the data, or on the sphere, the region."""
    if crs is not None:
        return Plane(as_crs(crs))
    return model.plane.flat(region) if model.sphere else Plane.native(model.data.geometry)


def _label(surface: xr.Dataset, request: Request, unit: str | None) -> None:
    quantity, share = surface.attrs["quantity"], f"{100 * request.level:g}%"
    titles = {
        "mean": f"posterior mean of {quantity}",
        "sd": f"posterior standard deviation of {quantity}",
        "median": f"posterior median of {quantity}",
        "lower": f"lower limit of the central {share} interval of {quantity}",
        "upper": f"upper limit of the central {share} interval of {quantity}",
        FLAG: "whether a covariate is outside the monitors' range, or only partly known",
        "exceedance": f"probability that {quantity} exceeds the threshold",
    }
    units = {"units": unit} if unit and request.attributes["scale"] == "data" else {}
    for name, layer in surface.data_vars.items():
        own = {"units": "1"} if name in ("exceedance", FLAG) else units
        layer.attrs = {"long_name": titles[str(name)], "grid_mapping": "crs"} | own
    if "threshold" in surface.coords:
        surface["threshold"].attrs = {"long_name": f"threshold of {quantity}"} | units


class Tile(NamedTuple):
    """A block of a map."""

    times: slice
    rows: slice
    columns: slice


class Frame(CovariateSupply):
    """A map's grid, with its times and covariates. The arguments are those of `Fit.map`.

    ``whole`` says that all of it is to be held in memory.

    Attributes
    ----------
    summary
        What is taken of each period's times, or None if the map is of the times themselves.
    labels
        The map's coordinate of time: the times, or the periods.
    """

    def __init__(
        self,
        model: BaseModel,
        region: ShapesLike | None = None,
        resolution: float | None = None,
        time: TimesLike = None,
        covariates: CovariatesLike = None,
        crs: CrsLike | None = None,
        whole: bool = True,
        period: str | None = None,
        summary: SummaryLike | None = None,
        n: int | None = None,
    ) -> None:
        self.region = default_region(model) if region is None else as_region(region)
        plane = map_plane(model, self.region, crs)
        self.grid = (Grid.over if whole else Grid.around)(self.region, resolution, plane)
        self.summary, self.draws = None, n
        if n is not None:
            check_count("n", n, 2)
        if period is not None or summary is not None:
            times = map_times(model, chosen_times(model, time))
            time = times.sort_values(times.columns[0]) if model.axes else None
            self.summary = Summary.of(
                summary or "mean", period, times if time is None else time, model.axes
            )
            self.summary.check(model)
        super().__init__(model, time, covariates)
        if self.summary:
            periods = self.summary.periods
            self.labels = np.asarray(periods, str if periods.dtype.kind == "O" else None)
        else:
            self.labels = plain_times(self.times.iloc[:, 0]) if model.axes else np.zeros(1)

    @property
    def is_drawn(self) -> bool:
        """Whether some period has several times, so that the map takes joint draws."""
        return len(self.labels) < len(self.times)

    @property
    def summary_contents(self) -> list[object]:
        """For a checkpoint's fingerprint. A function is known by what it makes of some numbers."""
        if self.summary is None:
            return []
        values = self.model.response.back(self.model.values)
        probe = np.random.default_rng(0).choice(values, (self.summary.times, 64))
        return [self.summary.statistic.text, self.labels, self.draws, self.summary(probe)]

    @property
    def job_bytes(self) -> float:
        """The memory that one tile takes."""
        return _SUMMARY_BYTES if self.is_drawn else 3e8

    @property
    def cell_count(self) -> int:
        """About how many cells are in the region."""
        return int(shapely.area(self.grid.polygons).sum() / self.grid.resolution**2) + 1

    def tiles(self, side: int | None = None) -> list[Tile]:
        """The map's tiles, with this many cells a side.

        They are long in time, since a place's kriging weights serve all of a tile's times.
        """
        count, height, width = len(self.labels), len(self.grid.y), len(self.grid.x)
        each = max(sum(map(len, own)) for own in self.summary.parts) if self.summary else 1
        span = ceil(count / ceil(count / min(max(_SUMMARISED_TIMES // each, 1), _TILE_TIMES)))
        # A cell holds its draws of each period, which may be more than its rows.
        cells = _TILE_ROWS / span / (max(each, 16) if each > 1 else 1)
        side = side or (max(int(np.sqrt(cells)), 1) if each > 1 else 16 * int(np.sqrt(cells) / 16))
        blocks = (
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in ((count, span), (height, side), (width, side))
        )
        return [Tile(*each) for each in product(*blocks)]


def summarise(
    fit: Summariser,
    request: Request,
    supply: CovariateSupply,
    table: gpd.GeoDataFrame,
    advance: progress.Advance,
) -> dict[str, np.ndarray]:
    """Like `Predictor.summarise`, with NaN beyond the layers of a recipe."""
    if (known := supply.known(table)).all():
        return fit.summarise(table, request, advance)
    found = fit.summarise(table[known], request, advance)
    return {name: _scatter(each, known) for name, each in found.items()}


def _scatter(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    result = np.full(where.shape, np.nan)
    result[where] = values
    return result


def tile_values(
    fit: Summariser,
    request: Request,
    frame: Frame,
    tile: Tile,
    advance: progress.Advance = lambda _: None,
) -> dict[str, np.ndarray]:
    """Each statistic, ``(times, y, x)``, with NaN outside the region. Empty if all of it is."""
    grid = frame.grid.window(tile.rows, tile.columns)
    if not grid.inside.any():
        return {}
    times, summary = frame.summary.take(tile.times) if frame.summary else (tile.times, None)
    table, request = frame.table(grid.cells(), times), replace(request, job=frame.cell_count)
    inside = np.broadcast_to(grid.inside, (len(frame.labels[tile.times]), *grid.inside.shape))
    if summary is None or not frame.is_drawn:
        found = summarise(fit, request, frame, table, advance)
    else:
        known = frame.known(table).reshape(summary.times, -1).all(axis=0)
        if not known.any():
            return {}
        usual = drawing.DRAWS_FOR_PROBABILITIES if request.thresholds else drawing.DRAWS
        table = table[np.tile(known, summary.times)]
        found = summarise_periods(fit, request, table, summary, frame.draws or usual, advance)
        found = {k: _scatter(x, np.tile(known, len(inside))) for k, x in found.items()}
    return {name: _scatter(each, inside) for name, each in found.items()}


def dataset(
    request: Request,
    frame: Frame,
    values: Mapping[str, np.ndarray],
    unit: str | None,
    degrees: bool = True,
) -> xr.Dataset:
    """Label some statistics, which are ``(time, y, x)``."""
    model, times, surface = frame.model, frame.times, frame.grid.dataset(degrees)
    for name, layer in values.items():
        surface[name] = ("threshold", "time", "y", "x")[-layer.ndim :], layer
    if request.thresholds:
        surface.coords["threshold"] = list(request.thresholds)
    if len(times.columns):
        labels = {"long_name": "period" if frame.is_drawn else times.columns[0]}
        surface.coords["time"] = "time", frame.labels, labels
    else:
        surface = surface.squeeze("time")
    statistic = frame.summary.statistic if frame.summary and frame.is_drawn else None
    if unit is None or (statistic and statistic.kind == "count"):
        unit = request.unit(model, statistic)
    surface.attrs |= request.attributes | map_context.outline(frame.region, frame.grid)
    surface.attrs |= map_context.monitors(
        model, request, frame.grid, times, frame.labels, frame.summary
    )
    if frame.summary:
        titles = zip(map(short, frame.labels), frame.summary.titles, strict=True)
        surface.attrs["time_titles"] = json.dumps({k: x for k, x in titles if k != x})
        surface.attrs |= map_context.time_spans(model, times, frame.summary)
    if statistic:
        surface.attrs["quantity"] = statistic.name(surface.attrs["quantity"])
    _label(surface, request, unit)
    surface.attrs |= {"formula": model.formula, "source": f"bayesaq {__version__}"}
    return surface


def variables(request: Request, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Statistics as a map holds them: the thresholds' probabilities are stacked."""
    above = request.names[len(request.statistics) :]
    found = {name: each for name, each in values.items() if name not in above}
    if above:
        found["exceedance"] = np.array([values[name] for name in above])
    return found


def check_size(request: Request, frame: Frame) -> None:
    """Refuse a map that is too large to hold in memory."""
    inside, count = frame.grid.inside, len(frame.labels)
    check_memory(
        10.0 * len(request.names) * count * inside.size,
        f"A map of {inside.size:,} cells at {counted(count, 'time')}",
        "Use write_map, a coarser resolution, or fewer times.",
    )


def make(fit: Summariser, request: Request, frame: Frame, unit: str | None) -> xr.Dataset:
    """The whole map of `Fit.map`, in memory."""
    inside, count, tiles = frame.grid.inside, len(frame.labels), frame.tiles()
    check_size(request, frame)
    if inside.size < _TILE_ROWS:
        frame.model.check_places(frame.model.plane.places(frame.grid.cells().geometry))
    if len(tiles) > 1:  # One cell goes first, so that what all tiles share is found on every core.
        cell = np.unravel_index(inside.argmax(), inside.shape)
        tile_values(fit, request, frame, Tile(tiles[0].times, *(slice(x, x + 1) for x in cell)))
    values: dict[str, np.ndarray] = {}
    steps = sum(len(x) for own in frame.summary.parts for x in own) if frame.summary else count
    with progress.bar("Mapping", int(inside.sum()) * steps) as advance:
        work = partial(tile_values, fit, request, frame, advance=advance)
        for tile, found in zip(
            tiles, parallel.each(work, tiles, None, frame.job_bytes), strict=True
        ):
            if not found:
                continue
            for name, each in variables(request, found).items():
                if name not in values:
                    values[name] = np.full((*each.shape[:-3], count, *inside.shape), np.nan)
                values[name][..., *tile] = each
    return dataset(request, frame, values, unit)
