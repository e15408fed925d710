"""PM2.5 from PM10, through gradient boosting of their ratio.

    pm25 = pm10 * ratio(pm10, covariates, place, calendar),    0 <= ratio <= 1

Its trees keep their hard splits, since they impute readings at monitors and draw no map.
"""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import column
from bayesaq.data.names import Names, unique_names
from bayesaq.data.network import sites_of
from bayesaq.ensembles.encoding import Predictors
from bayesaq.ensembles.gaps import with_gaps
from bayesaq.ensembles.inputs import with_columns, without_copies
from bayesaq.ensembles.learning.learners import Boosting
from bayesaq.ensembles.learning.trees import Function
from bayesaq.errors import InputError
from bayesaq.estimators.folds import site_folds
from bayesaq.estimators.scores import r_squared
from bayesaq.geography.points import check_points
from bayesaq.programs.response import Response
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.resources import threaded, workers_for

_BOOSTING = Boosting(trees=200, leaves=31, rate=0.06, leaf_rows=30)
_LEAST_PAIRS = 20


@dataclass(frozen=True)
class RatioModel:
    """Call it on a table for a copy with PM2.5 wherever there is PM10, and those rows marked."""

    pm25: str
    pm10: str
    predictors: Predictors
    models: list[Function]
    #: The measured PM2.5 and its imputation from other sites, for each row with both fractions.
    pairs: np.ndarray

    @property
    def scores(self) -> pd.Series:
        """The number of pairs, and the R², RMSE and bias of PM2.5 at held-out sites."""
        errors = self.pairs[1] - self.pairs[0]
        rmse, r2 = np.sqrt(np.mean(errors**2)), r_squared(*self.pairs)
        return pd.Series({"n": len(errors), "r2": r2, "rmse": rmse, "bias": errors.mean()})

    def predict(self, table: gpd.GeoDataFrame) -> np.ndarray:
        """PM2.5 at each row, or NaN where there is no PM10.

        Parameters
        ----------
        table
            A GeoDataFrame of points, with the columns that it was fitted on.

        Returns
        -------
        numpy.ndarray
            In the unit of PM10.
        """
        table = check_points(table, "places")
        values = Response(self.pm10).observed(table).to_numpy(copy=True)
        if (known := ~np.isnan(values)).any():
            x = np.column_stack([values[known], self.predictors(table[known])])
            values[known] *= np.clip(np.mean([model(x) for model in self.models], axis=0), 0, 1)
        return values

    def __call__(self, table: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        """Impute PM2.5 where only PM10 was measured.

        Parameters
        ----------
        table
            A GeoDataFrame of points, with the columns that it was fitted on.

        Returns
        -------
        geopandas.GeoDataFrame
            A copy, in which ``<pm25>_imputed`` marks those rows.
        """
        values = Response(self.pm25).observed(table).to_numpy(copy=True)
        gaps = np.isnan(values) & column(table, self.pm10).notna().to_numpy()
        values[gaps] = self.predict(table[gaps])
        return with_columns(table, {self.pm25: values, f"{self.pm25}_imputed": gaps})


@silenceable
def ratio_model(
    data: gpd.GeoDataFrame,
    pm25: str,
    pm10: str,
    covariates: Names = (),
    time: str | None = None,
    seed: int = 0,
    *,
    progress: bool = True,
) -> RatioModel:
    """Learn PM2.5 / PM10 from PM10, covariates, place and calendar, where both were measured.

    Parameters
    ----------
    data
        A GeoDataFrame of points. Rows that are equal in every column count once.
    pm25, pm10
        The columns of the two fractions, in the same unit.
    covariates
        Other columns to learn from, which may have gaps.
    time
        The time column, or None if there is none.
    seed
        The same seed gives the same result.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    RatioModel
        Call it on a table to impute PM2.5. ``scores`` has its skill at held-out sites.
    """
    data, names = without_copies(check_points(data, "data")), unique_names(covariates, "covariates")
    if pm25.lower() in map(str.lower, [*names, pm10]):
        raise InputError(f"{pm25!r} is what is imputed, so it cannot be a predictor too.")
    fine, coarse = (Response(name).observed(data).to_numpy() for name in (pm25, pm10))
    both = ~np.isnan(fine + coarse)
    sites = sites_of(data).numbers[both]
    if (coarse[both] > 0).sum() < _LEAST_PAIRS or len(set(sites[coarse[both] > 0])) < 2:
        raise InputError(
            f"Imputing {pm25!r} needs {_LEAST_PAIRS} rows that have {pm10!r} too, at 2 sites or "
            f"more, and there are {both.sum():,} at {len(set(sites))}. Put both in one row."
        )
    fine, coarse = fine[both], coarse[both]
    if np.median(fine) > 1.2 * np.median(coarse):
        raise InputError(f"{pm25!r} is mostly above {pm10!r}. Check which is which, and the units.")
    predictors = Predictors.of(data, names, time, with_gaps(data, names))
    x, folds = np.column_stack([coarse, predictors(data[both])]), site_folds(sites, 5, seed)
    # An error in the ratio counts as far as it moves PM2.5, up to a point.
    weights = np.clip(coarse / np.mean(coarse), 0, 2) ** 2
    ratios = np.clip(fine / np.where(coarse > 0, coarse, np.inf), 0, 1.5)

    def train(fold: int) -> Function:
        return _BOOSTING.train(
            x[folds != fold], ratios[folds != fold], weights[folds != fold], seed
        )

    models = list(threaded(train, range(folds.max() + 1), workers_for(3 * x.nbytes)))
    held = 0 * fine
    for fold, model in enumerate(models):
        held[folds == fold] = np.clip(model(x[folds == fold]), 0, 1)
    return RatioModel(pm25, pm10, predictors, models, np.array([fine, held * coarse]))
