"""Regression imputation of missing covariates, by random forests of the complete ones.

A gap in covariate j gets ``forest_j(complete covariates, place, calendar)``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import column
from bayesaq.data.names import Names, unique_names
from bayesaq.data.network import sites_of
from bayesaq.ensembles.encoding import Predictors
from bayesaq.ensembles.inputs import Points, with_columns, without_copies
from bayesaq.ensembles.learning.learners import Forest
from bayesaq.ensembles.learning.trees import Function, softened
from bayesaq.estimators.folds import site_folds
from bayesaq.estimators.scores import r_squared
from bayesaq.geography.points import check_points
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.resources import threaded, workers_for

_FOREST = Forest(trees=12, leaves=63, share=0.25)
_LEAST_ROWS, _MOST_ROWS = 10, 20_000


def with_gaps(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those of the columns that have missing values."""
    return [name for name in names if column(table, name).isna().any()]


def _forests(
    x: np.ndarray, gappy: np.ndarray, steps: np.ndarray, seed: int
) -> list[Function | None]:
    """One for each gappy column, unless it has too few values. Its mean then serves."""
    order = np.random.default_rng(seed).permutation(len(x))

    def grow(values: np.ndarray) -> Function | None:
        rows = order[~np.isnan(values[order])][:_MOST_ROWS]
        if len(rows) < _LEAST_ROWS:
            return None
        complete = x[rows][:, ~gappy]
        forest = _FOREST.train(complete, values[rows], np.ones(len(rows)), seed)
        return softened(forest, complete, steps[rows])

    return list(threaded(grow, x.T[gappy], workers_for(3 * x.nbytes + 1)))


@dataclass(frozen=True)
class GapFiller:
    """Call it on a table for a copy without gaps in the covariates that it learned to fill."""

    predictors: Predictors
    gappy: np.ndarray  #: which of their columns
    forests: list[Function | None]
    seed: int

    @classmethod
    def of(cls, table: gpd.GeoDataFrame, predictors: Predictors, seed: int) -> Self:
        names = predictors.covariates.gappy
        gappy = np.array([name in names for name in predictors.owners])
        if not names:
            return cls(predictors, gappy, [], seed)
        points = predictors.setting.points(table)
        forests = _forests(predictors(table, points), gappy, points.steps, seed)
        return cls(predictors, gappy, forests, seed)

    def standardised(self, table: gpd.GeoDataFrame, points: Points | None = None) -> np.ndarray:
        """The predictors, with the gaps filled."""
        x = self.predictors(table, points)
        for index, forest in zip(np.flatnonzero(self.gappy), self.forests, strict=True):
            if (gaps := np.isnan(x[:, index])).any():
                x[gaps, index] = forest(x[gaps][:, ~self.gappy]) if forest else 0
        return x

    def __call__(self, table: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        """Fill the gaps.

        Parameters
        ----------
        table
            A GeoDataFrame of points, with the columns that it was fitted on.

        Returns
        -------
        geopandas.GeoDataFrame
            A copy. A missing label gets its most likely level.
        """
        table, encoding, filled = check_points(table, "places"), self.predictors.covariates, {}
        sds, owners = np.nan_to_num(encoding.scale.sd, posinf=0), np.array(encoding.owners)
        values = self.standardised(table)[:, : len(owners)] * sds + encoding.scale.centre
        for name in encoding.gappy:
            own = values[:, owners == name]
            levels = encoding.levels[name]
            given = column(table, name)
            if levels:
                given = given.astype(object).map(str, na_action="ignore")
            guesses = np.array(levels, object)[own.argmax(axis=1)] if levels else own[:, 0]
            filled[name] = np.where(given.isna(), guesses, given)
        return with_columns(table, filled)

    @silenceable
    def scores(self, data: gpd.GeoDataFrame, *, progress: bool = True) -> pd.DataFrame:
        """The share of each covariate that is missing, and its R² at a fifth of the sites.

        Parameters
        ----------
        data
            A GeoDataFrame of points. Rows that are equal in every column count once.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        pandas.DataFrame
            The columns ``missing`` and ``r2``, by covariate.
        """
        data = without_copies(data)
        x, held = self.predictors(data), site_folds(sites_of(data).numbers, 5, self.seed) == 0
        steps = self.predictors.setting.points(data).steps
        scores, forests = [], _forests(x[~held], self.gappy, steps[~held], self.seed)
        for values, forest in zip(x.T[self.gappy], forests, strict=True):
            rows = held & ~np.isnan(values)
            guesses = forest(x[rows][:, ~self.gappy]) if forest and rows.any() else np.nan
            scores.append([np.isnan(values).mean(), r_squared(values[rows], guesses)])
        names = pd.Index(np.compress(self.gappy, self.predictors.names), name="covariate")
        return pd.DataFrame(scores, names, ["missing", "r2"])


@silenceable
def gap_filler(
    data: gpd.GeoDataFrame,
    covariates: Names,
    time: str | None = None,
    seed: int = 0,
    *,
    progress: bool = True,
) -> GapFiller:
    """Learn each covariate that has gaps from the others, the coordinates and the calendar.

    Parameters
    ----------
    data
        A GeoDataFrame of points. Rows that are equal in every column count once.
    covariates
        Columns of numbers or labels, of which some have gaps.
    time
        The time column, or None if there is none.
    seed
        The same seed gives the same result.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    GapFiller
        Call it on a table to fill that table's gaps.
    """
    data, names = without_copies(check_points(data, "data")), unique_names(covariates, "covariates")
    return GapFiller.of(data, Predictors.of(data, names, time, with_gaps(data, names)), seed)
