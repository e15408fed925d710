"""The times and covariates that turn some places into rows to predict."""

import hashlib
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesaq.data.columns import column, complete, match_column
from bayesaq.data.times import as_times, in_zone
from bayesaq.errors import ExtrapolationWarning, InputError
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.places import Places
from bayesaq.estimators.series import TimeCovariates, time_name
from bayesaq.estimators.stations import Stations, is_amount, station_layers
from bayesaq.geography.interpolation import Shepard
from bayesaq.geography.plane import neighbour_distances
from bayesaq.geography.points import check_points
from bayesaq.gis.coverage import refuse_dates_on_hours
from bayesaq.gis.recipe import Recipe
from bayesaq.runtime.resources import BoundedCache
from bayesaq.runtime.wording import quoted

Time: TypeAlias = str | float | date | np.datetime64 | pd.Period
#: One time or several; or, for a model with several time columns, a table of them.
TimesLike: TypeAlias = Time | Iterable[Time] | Mapping[str, object] | pd.DataFrame | None
#: Constants by name; points to interpolate between; a table by time; a recipe; or stations, of
#: which "interpolate" stands for the model's own.
CovariateSource: TypeAlias = Mapping[str, object] | pd.DataFrame | Recipe | Stations | str
CovariatesLike: TypeAlias = CovariateSource | Sequence[CovariateSource | None] | None
Columns: TypeAlias = dict[str, np.ndarray | pd.api.extensions.ExtensionArray]
#: `CovariateSupply.check` tries at most so many places. Recipes are costly to compute.
_CHECKED, _CHECKED_WITH_RECIPES = 200_000, 1000
_YEAR_OR_MONTH = r"\d{4}(-\d\d)?"


def as_list(time: TimesLike) -> list[Time]:
    """One time or several, as a list."""
    if time is None:
        return []
    return [time] if isinstance(time, str) or not isinstance(time, Iterable) else list(time)


def every_time(model: BaseModel) -> pd.DataFrame:
    """The times in the data. Days and hours on which nothing was read are put in."""
    if len(model.axes) != 1:
        return model.times
    ((name, axis),), times = model.axes.items(), model.times.iloc[:, 0]
    if not axis.dates or axis.step >= 7:
        return model.times
    step = pd.Timedelta(days=min(axis.step, 1)).round("s")
    step = "D" if step == pd.Timedelta(days=1) else step  # A calendar day may have 23 hours.
    return pd.DataFrame({name: pd.date_range(times.iloc[0], times.iloc[-1], freq=step)})


def _spelt_out(model: BaseModel, given: list[Time]) -> list[Time]:
    """For dates, a year or a month stands for all of the data's times within it."""
    ((_, axis),) = model.axes.items()
    if not (axis.dates and any(re.fullmatch(_YEAR_OR_MONTH, str(x)) for x in given)):
        return given
    every, found = every_time(model).iloc[:, 0], list[Time]()
    written = in_zone(every, None).dt.strftime("%Y-%m")
    form = _YEAR_OR_MONTH if axis.step < 28 else r"\d{4}"
    for each in given:
        if not re.fullmatch(form, str(each)):
            found.append(each)
        elif len(within := every[written.str.startswith(str(each))]):
            found.extend(within)
        else:
            raise InputError(
                f"The data has no time in {each}; it runs from {written.iloc[0]} to "
                f"{written.iloc[-1]}. To go beyond it, give time=pandas.date_range(start, end)."
            )
    return found


def map_times(model: BaseModel, time: TimesLike) -> pd.DataFrame:
    """A row for each time to map. The first column is the model's finest time column."""
    names = list(model.times.columns)
    if time is None:
        return model.times
    if not names:
        raise InputError("The model has no time factor, so leave out time=.")
    if isinstance(time, slice):
        raise InputError("time takes one time or a list, such as pandas.date_range(start, end).")
    if not isinstance(time, Mapping | pd.DataFrame):
        if len(names) > 1:
            raise InputError(
                f"The model has the time columns {quoted(names)}. Give time= as a dict of them all."
            )
        time = {names[0]: _spelt_out(model, as_list(time))}
    table = pd.DataFrame(
        time, index=None if any(map(pd.api.types.is_list_like, dict(time).values())) else [0]
    )
    if table.empty:
        raise InputError("time is empty. Give at least one.")
    times = pd.DataFrame({name: as_times(column(table, name)) for name in names})
    return times.drop_duplicates(names[0], ignore_index=True)


class _PointCovariates:
    """Covariates at points, from which each cell interpolates those of its time.

    Labels, and numbers that are codes or flags, are those of the nearest point. Unless the points
    are ``sparse``, they must cover the cells.
    """

    def __init__(
        self, points: gpd.GeoDataFrame, model: BaseModel, names: list[str], sparse: bool = False
    ) -> None:
        points, self._model, self._sparse = check_points(points, "covariates"), model, sparse
        self.values = {name: column(points, name) for name in names if match_column(points, name)}
        #: The covariates that are interpolated.
        self._numbers = {
            name: values.to_numpy(float, na_value=np.nan)
            for name, values in self.values.items()
            if is_amount(values, model)
        }
        self.places, self._trees = model.plane.places(points.geometry), BoundedCache(np.inf)
        self.time = time_name(points, model)
        self.steps = self._steps(points)
        #: The rows of each time, by its step.
        self.groups = pd.Series(self.steps).groupby(self.steps).indices
        #: For each step: the first of those that were asked for whose points have the same places.
        self._alike, self._by_places = dict[float, float](), dict[bytes, float]()

    @property
    def contents(self) -> list[object]:
        """All that it supplies."""
        return [self.places, self.steps, *self.values.values()]

    def _steps(self, table: pd.DataFrame) -> np.ndarray:
        if self.time is None:
            return np.zeros(len(table))
        return self._model.axes[self.time].steps(column(table, self.time))

    def checked_steps(self, times: pd.DataFrame) -> np.ndarray:
        """The step of each of some times, if it has points then, and only one at each place."""
        steps = self._steps(times)
        for step, first in zip(*np.unique(steps, return_index=True), strict=True):
            if step in self._alike:
                continue
            when = f" at {self.time} {column(times, self.time).iloc[first]}" if self.time else ""
            if step not in self.groups:
                if self._sparse:
                    raise InputError(f"No station has {quoted(self.values)}{when}. Fill it in.")
                raise InputError(f"covariates has no row{when}.")
            own = self.places[self.groups[step]]
            key = hashlib.sha256(own).digest()
            if key not in self._by_places and pd.Index(own).has_duplicates:
                raise InputError(
                    f"covariates has several rows for one place{when}. Keep one, or have them "
                    "averaged, with Stations(points)."
                )
            self._alike[step] = self._by_places.setdefault(key, step)
        return steps

    def _around(self, places: np.ndarray, step: float) -> Shepard:
        metric = self._model.plane.metric

        def index() -> tuple[KDTree, float]:
            own = self.places[self.groups[step]]
            reach = 3 * np.quantile(neighbour_distances(own, metric), 0.9) if len(own) > 1 else 0
            return KDTree(metric.coordinates(own)), reach

        tree, reach = self._trees(step, index)
        around = Shepard.of(tree, metric.coordinates(places))
        if (farthest := around.distances.max()) > reach and not self._sparse:
            raise InputError(
                f"covariates does not cover the map: some cells lie {farthest:,.1f} "
                "km from its nearest point. Map a smaller region, or, to interpolate a few "
                "stations' values however far, give Stations(points)."
            )
        return around

    def __call__(self, places: np.ndarray, steps: np.ndarray) -> Columns:
        """The covariates of some places, at the first of the `checked_steps`, then the next."""
        around = {step: self._around(places, step) for step in {self._alike[x] for x in steps}}
        pairs = [(self.groups[step], around[self._alike[step]]) for step in steps]
        chosen = np.concatenate([rows[each.nearest] for rows, each in pairs])
        for name, values in self.values.items():
            if name not in self._model.gappy:
                complete(values.iloc[np.unique(chosen)])
        return {
            name: np.concatenate([each(self._numbers[name][rows]) for rows, each in pairs])
            if name in self._numbers
            else values.array.take(chosen)
            for name, values in self.values.items()
        }

    def at_own_times(self, places: np.ndarray, steps: np.ndarray) -> Columns:
        """The covariates of rows that each have a place and one of the `checked_steps`."""
        groups = list(pd.Series(steps).groupby(steps).indices.values())
        parts = [pd.DataFrame(self(places[rows], steps[rows[:1]]), rows) for rows in groups]
        return {str(name): each.array for name, each in pd.concat(parts).sort_index().items()}


def _has_points(source: object) -> bool:
    return isinstance(source, gpd.GeoDataFrame) and source.active_geometry_name in source


def _sources(covariates: CovariatesLike, model: BaseModel) -> list[CovariateSource]:
    found: list[CovariateSource] = []
    for each in covariates if isinstance(covariates, list | tuple) else [covariates]:
        if isinstance(each, str) and each == "interpolate":
            found.append(Stations(model.table))
        elif isinstance(each, Mapping | pd.DataFrame | Recipe | Stations):
            found.append(each)
        elif each is not None:
            given = repr(each) if isinstance(each, str) else f"a {type(each).__name__}"
            raise InputError(
                f"covariates has {given}. It takes a GeoDataFrame of points, a table by time, a "
                'dict of constants, a Recipe, Stations, "interpolate", or a list of those.'
            )
    return found


class CovariateSupply:
    """Times and covariates, checked against a model before any fit is needed.

    ``time`` and ``covariates`` are as in `Fit.map`. ``own`` are the columns that the places have,
    and ``own_times`` says that each place will come with its time.
    """

    def __init__(
        self,
        model: BaseModel,
        time: TimesLike,
        covariates: CovariatesLike,
        own: Iterable[str] = (),
        own_times: bool = False,
    ) -> None:
        sources = _sources(covariates, model)
        constants = {
            str(k).lower(): x
            for each in sources
            if isinstance(each, Mapping)
            for k, x in each.items()
        }
        says_when = model.axes and all(name.lower() in constants for name in model.axes)
        if says_when and time is None and not own_times:
            time = {name: constants.pop(name.lower()) for name in model.axes}
        self.model, self._own_times = model, own_times
        self.times = pd.DataFrame(index=[0]) if own_times else map_times(model, time)
        for name in self.times.columns:
            model.axes[name].steps(self.times[name])

        self._recipes = [x.only(model.covariates) for x in sources if isinstance(x, Recipe)]
        for name, each in (item for x in self._recipes for item in x.covariates.items()):
            if each.time and match_column(model.times, each.time):
                refuse_dates_on_hours(name, each, column(model.times, each.time))
        recipes = filter(None, [model.recipe, *self._recipes])
        computed = [*map(str, own), *(name for recipe in recipes for name in recipe.columns)]
        timed = [model.recipe.time] if model.recipe and model.recipe.time else []
        needed = [*model.covariates, *(name for name in timed if name not in model.axes)]
        self.usable = usable = [*needed, *model.optional]
        if unknown := set(constants) - set(map(str.lower, usable)):
            raise InputError(
                f"The model has no covariate {quoted(unknown)}. "
                f"It uses {quoted(usable, 20) or 'none'}."
            )
        self._constants = {
            name: constants[name.lower()] for name in usable if name.lower() in constants
        }
        usable = [name for name in usable if name not in self._constants]
        tables = [each for each in sources if isinstance(each, pd.DataFrame)]
        self._series = [TimeCovariates(x, model, usable) for x in tables if not _has_points(x)]
        self._layers = [_PointCovariates(x, model, usable) for x in tables if _has_points(x)]

        def missing() -> list[str]:
            supplied = (name for each in self._tables for name in each.values)
            given = {name.lower() for name in (*computed, *self._constants, *supplied)}
            return [name for name in needed if name.lower() not in given]

        for stations in (each for each in sources if isinstance(each, Stations)):
            names = missing()
            layers = station_layers(stations, model, names)
            self._layers += [_PointCovariates(x, model, names, sparse=True) for x in layers]
        if missing():
            raise InputError(
                f"The map needs the covariates {quoted(missing(), 20)}. Give them as points that "
                "cover the region, as a Recipe, as a table by time, or as a dict of constants. "
                'covariates="interpolate" takes them from the monitors.'
            )
        if not own_times:
            for layer in self._layers:
                layer.checked_steps(self.times)
            for series in self._series:
                series(self.times)
        if not all(map(pd.api.types.is_scalar, self._constants.values())):
            raise InputError("A dict of covariates holds one value for each. Give points instead.")

    @property
    def _tables(self) -> list[_PointCovariates | TimeCovariates]:
        return [*self._layers, *self._series]

    @property
    def contents(self) -> list[object]:
        """Everything that it supplies, from which a checkpoint's fingerprint is made."""
        recipes = [each.to_groups() for each in filter(None, [self.model.recipe, *self._recipes])]
        layers = [each.contents for each in self._tables]
        return [self.times, self._constants, layers, recipes]

    def table(
        self,
        cells: gpd.GeoDataFrame | gpd.GeoSeries,
        time_indices: slice = slice(None),
    ) -> gpd.GeoDataFrame:
        """Some points, with their own columns, at the first time, then the next, and so on."""
        cells = gpd.GeoDataFrame(geometry=cells) if isinstance(cells, gpd.GeoSeries) else cells
        times = self.times.iloc[time_indices]
        table = cells.take(np.tile(np.arange(len(cells)), len(times))) if len(times) > 1 else cells
        columns = {name: x.array.repeat(len(cells)) for name, x in times.items()}
        places = self.model.plane.places(cells.geometry) if self._layers else np.zeros(0, complex)
        for layer in self._layers:
            if self._own_times:
                columns |= layer.at_own_times(places, layer.checked_steps(cells))
            else:
                columns |= layer(places, layer.checked_steps(times))
        for series in self._series:
            found = series(cells if self._own_times else times)
            columns |= {k: x.repeat(1 if self._own_times else len(cells)) for k, x in found.items()}
        table = table.reset_index(drop=True).assign(**columns | self._constants)
        for recipe in self._recipes:
            table = self.model.completed(table, recipe)
        return self.model.completed(table)

    def check(self, places: Places, partly_known: bool = False) -> None:
        """Refuse places or times at which the model could not predict, before any fit.

        It tries the first time at many of the places, and every time at two. ``partly_known``
        allows some places beyond the layers of a recipe, as a map does.
        """
        most = _CHECKED_WITH_RECIPES if self.model.recipe or self._recipes else _CHECKED
        points = places.keeping(
            [*self.usable, *self.model.axes] if self._own_times else self.usable
        )
        points = points.take(slice(None, None, len(places) // most + 1)).points()
        table = self.table(points, slice(1))
        known = self.known(table) if partly_known else np.ones(len(table), bool)
        over_time = self.table(points.iloc[[known.argmax(), len(points) // 2]])
        if partly_known:
            table, over_time = table[known], over_time[self.known(over_time)]
            if table.empty and over_time.empty:
                raise InputError(
                    "The covariates' layers have no data at these places and times. Check the "
                    "times, and the layers' CRSs."
                )
        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            for each in (x for x in (table, over_time) if len(x)):
                self.model.check_rows(each)

    def known(self, table: gpd.GeoDataFrame) -> np.ndarray:
        """Which rows lie within the layers of the recipes."""
        recipes = filter(None, [self.model.recipe, *self._recipes])
        names = [x for each in recipes for x in each.columns if x not in self.model.gappy]
        return table[[match_column(table, x) for x in names]].notna().all(axis=1).to_numpy()
