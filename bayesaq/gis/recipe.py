"""One set of covariates for monitors, map cells and homes alike."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from bayesaq.data.columns import column, match_column, numbers
from bayesaq.data.times import as_times
from bayesaq.errors import InputError
from bayesaq.geography.plane import as_places, as_xy
from bayesaq.geography.points import PointsLike, check_points, longitude_latitude
from bayesaq.gis import storage
from bayesaq.gis.covariate import Covariate, Variable
from bayesaq.gis.coverage import check_ground, check_times
from bayesaq.gis.earth import GroundPoints
from bayesaq.runtime.progress import bar, silenceable
from bayesaq.runtime.resources import check_memory, threaded, workers_for
from bayesaq.runtime.wording import counted, name_rows, quoted

#: The most places in one job.
_JOB = 16_384
#: A table's own columns are compared with the recipe's at so many rows.
_SAMPLE = 50


def _stem(name: str, variable: Variable) -> str:
    return f"{name}_{variable.label}" if variable.label else name


def _columns(name: str, variable: Variable) -> list[str]:
    stem = _stem(name, variable)
    return [f"{stem}_{round(1000 * radius)}" for radius in variable.radii] or [stem]


class Recipe:
    """Named covariates, which are computed for any places and saved with a fit.

    Parameters
    ----------
    **covariates
        Each takes one of `bayesaq.gis`'s covariates. Its columns are named
        ``{keyword}_{class}_{radius in m}``.
    """

    def __init__(self, /, **covariates: Covariate) -> None:
        for name, each in covariates.items():
            if not isinstance(each, Covariate):
                raise InputError(
                    f"{name} is a {type(each).__name__}. Say what to measure of it, as in "
                    f"{name}=gis.length(layer, radii=[0.1, 0.5])."
                )
        self.covariates = covariates
        stems = [_stem(name, variable) for name, variable in self._variables()]
        for names in (stems, self.columns):
            if twice := [x for x, count in Counter(map(str.lower, names)).items() if count > 1]:
                raise InputError(
                    f"Two covariates or classes are named {quoted(twice)}. Rename one."
                )
        if len(times := {each.time.lower() for each in covariates.values() if each.time}) > 1:
            raise InputError(f"The covariates name the times {quoted(sorted(times))}. Use one.")

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}={each.kind}" for name, each in self.covariates.items())
        return f"<Recipe of {counted(len(self.columns), 'column')}: {parts}>"

    def _variables(self) -> Iterator[tuple[str, Variable]]:
        return ((name, x) for name, each in self.covariates.items() for x in each.variables)

    @property
    def variables(self) -> dict[str, list[str]]:
        """Each variable's columns, one for each radius."""
        return {_stem(*each): _columns(*each) for each in self._variables()}

    @property
    def columns(self) -> list[str]:
        """The names of all the columns."""
        return [name for each in self._variables() for name in _columns(*each)]

    @property
    def categories(self) -> dict[str, str]:
        """Each column's category."""
        return {
            each: self.covariates[name].category or name
            for name, variable in self._variables()
            for each in _columns(name, variable)
        }

    @property
    def time(self) -> str | None:
        """The column of times that the places need, if any."""
        return next((each.time for each in self.covariates.values() if each.time), None)

    def only(self, columns: Iterable[str]) -> Self:
        """The recipe of just some columns.

        Parameters
        ----------
        columns
            Their names. Those that are not this recipe's are passed over.

        Returns
        -------
        Recipe
            One that shares this one's layers.
        """
        wanted = {
            str(each).lower() for each in ([columns] if isinstance(columns, str) else columns)
        }
        kept: dict[str, list[Variable]] = {}
        for name, variable in self._variables():
            used = [each.lower() in wanted for each in _columns(name, variable)]
            if any(used):
                radii = tuple(compress(variable.radii, used))
                kept.setdefault(name, []).append(replace(variable, radii=radii))
        return type(self)(
            **{name: replace(self.covariates[name], variables=tuple(x)) for name, x in kept.items()}
        )

    def _steps(self, places: gpd.GeoDataFrame) -> np.ndarray:
        """Which of each layer's times holds each place's, ``(places, covariates)``."""
        steps = np.zeros((len(places), len(self.covariates)), np.int32)
        times = as_times(column(places, self.time)) if self.time and len(places) else None
        for position, each in enumerate(self.covariates.values()):
            if times is not None and each.layer.steps is not None:
                steps[:, position] = each.layer.steps.of(times)
        return steps

    @silenceable
    def measure(
        self, places: PointsLike, *, progress: bool = False
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The results of `compute` and `coverage` at once.

        Parameters
        ----------
        places
            Points in any CRS, with the column `time` if the recipe has one.
        progress
            Whether to show a bar for a long job.

        Returns
        -------
        values, covered : DataFrame
            A row for each place, and the recipe's columns.
        """
        places, names = check_points(places, "places"), self.columns
        check_memory(
            24.0 * len(places) * len(names),
            f"A table of {len(names):,} covariates at {len(places):,} places",
            "Give fewer places at a time, or keep some columns with recipe.only(columns).",
        )
        lonlat, steps = longitude_latitude(places.geometry), self._steps(places)
        if (lost := ~np.isfinite(lonlat).all(axis=1)).any():
            raise InputError(
                f"{name_rows(places.index[lost])}: not a place in {places.crs.name}. Check the "
                "coordinates and their CRS."
            )
        values = np.empty((len(names), len(places)))
        covered = np.empty(values.shape, np.float32)

        def work(rows: np.ndarray) -> int:
            site, distinct = pd.factorize(as_places(lonlat[rows]))
            sites, first = GroundPoints(as_xy(distinct)), 0
            for each, step in zip(self.covariates.values(), steps[rows].T, strict=True):
                # Without times, a place that fills many rows is measured once.
                where, spread = (
                    (GroundPoints(lonlat[rows]), slice(None)) if each.time else (sites, site)
                )
                found, shares = each.measure(where, step[: len(where)])
                columns = slice(first, first := first + len(found))
                values[columns, rows], covered[columns, rows] = found[:, spread], shares[:, spread]
            return len(rows)

        if values.size:
            blocks = GroundPoints(lonlat).block.parts(lambda block: len(block.rows) <= _JOB)
            jobs = [block.rows for block in blocks]
            with bar("Covariates", len(places)) as advance:
                for done in threaded(work, jobs, min(workers_for(5e8), len(jobs))):
                    advance(done)
        frame = partial(pd.DataFrame, index=places.index, columns=names, copy=False)
        return frame(values.T), frame(covered.T)

    @silenceable
    def compute(self, places: PointsLike, *, progress: bool = False) -> pd.DataFrame:
        """All the columns, without a check of coverage.

        Parameters
        ----------
        places
            Points in any CRS, with the column `time` if the recipe has one.
        progress
            Whether to show a bar for a long job.

        Returns
        -------
        DataFrame
            A row for each place. It is NaN where a buffer has no data at all.
        """
        return self.measure(places, progress=progress)[0]

    @silenceable
    def coverage(self, places: PointsLike, *, progress: bool = True) -> pd.DataFrame:
        """The share of each place's buffer that its layer covers.

        Parameters
        ----------
        places
            Points in any CRS, with the column `time` if the recipe has one.
        progress
            Whether to show a bar for a long job.

        Returns
        -------
        DataFrame
            A row for each place, and the recipe's columns, from 0 to 1.
        """
        return self.measure(places, progress=progress)[1].astype(float).round(6)

    @silenceable
    def __call__(self, places: PointsLike, *, progress: bool = True) -> gpd.GeoDataFrame:
        """Add the columns to some places.

        A layer that misses every place is an error, and one that misses some is a `DataWarning`.

        Parameters
        ----------
        places
            Points in any CRS, with the column `time` if the recipe has one.
        progress
            Whether to show a bar for a long job.

        Returns
        -------
        GeoDataFrame
            A copy of the places. Columns that they had already are kept as they were.
        """
        places = check_points(places, "places")
        needed = self.only(x for x in self.columns if match_column(places, x) is None)
        values, covered = needed.measure(places, progress=progress)
        for name, each in needed.covariates.items() if len(places) else ():
            names = [x for variable in each.variables for x in _columns(name, variable)]
            check_times(name, each, places)
            check_ground(name, each, places, values[names], covered[names])
        added = pd.concat([places.reset_index(drop=True), values.reset_index(drop=True)], axis=1)
        added.index, added.attrs = places.index, dict(places.attrs)
        return added

    def refuse_namesakes(self, monitors: gpd.GeoDataFrame) -> None:
        """Refuse columns that have the recipe's names and other values.

        A model would learn from those, and then predict from the recipe's.

        Parameters
        ----------
        monitors
            A model's data, of which some rows are compared.
        """
        own = self.only(x for x in self.columns if match_column(monitors, x))
        if not own.columns:
            return
        some = monitors.iloc[:: len(monitors) // _SAMPLE + 1]
        for name, computed in own.compute(some).items():
            given = numbers(column(some, str(name))).to_numpy()
            # Missing values never differ, and a file may have rounded the others.
            differs = np.abs(given - computed.to_numpy()) > 0.02 * computed.abs().max()
            if differs.any():
                k = differs.argmax()
                raise InputError(
                    f"The data has its own column {name!r}, which is {given[k]:g} in "
                    f"{name_rows(some.index[[k]])}, where the recipe gives {computed.iloc[k]:g}. "
                    "Drop or rename that column, or give the covariate another name."
                )

    def to_groups(self) -> dict[str, xr.Dataset]:
        """The recipe with its layers, for a saved fit.

        Returns
        -------
        dict
            A dataset for each group of the file.
        """
        return storage.groups_of(self.covariates)

    @classmethod
    def from_groups(cls, groups: Mapping[str, xr.Dataset]) -> Self | None:
        """The inverse of `to_groups`.

        Parameters
        ----------
        groups
            Those of a saved fit.

        Returns
        -------
        Recipe or None
            None if they hold no recipe.
        """
        return cls(**storage.restore(groups)) if "recipe" in groups else None
