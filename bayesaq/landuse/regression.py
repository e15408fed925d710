"""Land-use regression, by least squares or by quantiles.

The model is ``y = x' b + e``, where x holds covariates such as the length of road within a buffer
(Briggs et al. 1997; Hoek et al. 2008). Selection is redone inside every cross-validation fold.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.names import as_list
from bayesaq.errors import InputError, check_between, check_choice, check_count
from bayesaq.geography.regions import ShapesLike
from bayesaq.landuse import comparison, screening
from bayesaq.landuse.adjustment import adjust_posterior
from bayesaq.landuse.base import Selecting, inner_folds
from bayesaq.landuse.candidates import Candidates, CandidatesLike
from bayesaq.landuse.comparison import Comparison, RegressionMaps
from bayesaq.landuse.linear import LinearFit, regress, with_intercept
from bayesaq.landuse.quantiles import PERCENTILES
from bayesaq.landuse.regression_fit import LandUseFit
from bayesaq.runtime.progress import Advance, bar, silenceable
from bayesaq.runtime.wording import counted, quoted


class RegressionOptions(TypedDict):
    """The checked arguments of `LandUseRegression`."""

    quantile: float | str | None
    significance: float
    max_vif: float
    select: bool
    bayesian: bool
    field: bool


class LandUseRegression(Selecting):
    """A regression on each variable's best buffer, after screens for significance and collinearity.

    Parameters
    ----------
    response
        A column, perhaps in ``log()`` or ``sqrt()``.
    data
        Points, with a row for each reading. Rows without a response are left out.
    covariates
        Columns, a dict from each variable to its buffers' columns, or a `Recipe`.
    quantile
        None for least squares, a level such as 0.5, "all" for every percentile, or "best" for the
        percentile that predicts the readings best in inner cross-validation.
    select
        If false, every covariate is kept.
    significance, max_vif
        The screens' limits on a correlation's p-value and on any variance inflation factor.
    bayesian
        Sample a posterior. It takes no quantile or one level.
    field
        Add a Matérn field, which makes the model Bayesian.
    region
        Polygons to map.
    sphere
        Whether to measure distances on the sphere. By default, if the data is too wide for a plane.
    """

    least_sites = 5
    options: RegressionOptions

    def __init__(
        self,
        response: str,
        data: gpd.GeoDataFrame,
        covariates: CandidatesLike = (),
        quantile: float | str | None = None,
        *,
        select: bool = True,
        significance: float = 0.05,
        max_vif: float = 4.0,
        bayesian: bool = False,
        field: bool = False,
        region: ShapesLike | None = None,
        sphere: bool | None = None,
    ) -> None:
        if isinstance(quantile, str):
            check_choice("quantile", quantile, ("all", "best"))
            if bayesian or field:
                raise InputError("A Bayesian fit takes one quantile, such as 0.5, or none.")
        elif quantile is not None:
            check_between("quantile", quantile, 0, 1)
            quantile = self.quantile = float(quantile)
        if significance != 1:
            check_between("significance", significance, 0, 1)
        check_between("max_vif", max_vif, 1)
        self.options = RegressionOptions(
            quantile=quantile,
            significance=significance,
            max_vif=max_vif,
            select=bool(select),
            bayesian=bool(bayesian or field),
            field=bool(field),
        )
        super().__init__(response, data, covariates, region, sphere)
        # A fold's columns are `Candidates` already, and it drops those that it cannot use.
        strict = not select and not isinstance(covariates, Candidates)
        if strict and len(usable := screening.independent(self.x)) < self.x.shape[1]:
            raise InputError(
                f"The covariates {quoted(np.delete(self.covariates, usable))} are constant, a "
                f"combination of earlier ones, or too many for {counted(len(self.x), 'reading')}. "
                "Drop them, or leave out select=False."
            )

    def chosen(self, rows: np.ndarray) -> list[int]:
        """The columns of `x` that are kept, when only some rows are seen."""
        if not self.options["select"]:
            return screening.independent(self.x[rows])
        limits = self.options["significance"], self.options["max_vif"]
        sites, owners = len(np.unique(self.site_numbers[rows])), self.candidates.owners
        return screening.screen(self.x[rows], self.values[rows], owners, sites, *limits)

    def refit_and_predict(
        self,
        train: np.ndarray,
        test: np.ndarray,
        levels: np.ndarray | None,
        columns: np.ndarray | None = None,
    ) -> np.ndarray:
        """Select and fit on some rows, and predict others.

        Parameters
        ----------
        train, test
            Positions in the model's data.
        levels
            Of quantile regressions, or None for least squares.
        columns
            The positions of covariates to use in place of a selection.

        Returns
        -------
        numpy.ndarray
            ``(levels or 1, test)``, on the model's scale.
        """
        design = with_intercept(self.x[:, self.chosen(train) if columns is None else columns])
        return regress(design[train], self.values[train], levels) @ design[test].T

    def best_level(self, rows: np.ndarray, seed: int, advance: Advance = lambda _: None) -> float:
        """The percentile with the least squared error, in cross-validation among some rows.

        Parameters
        ----------
        rows
            Positions in the model's data.
        seed
            Of the folds.
        advance
            Called with the share of the work just finished, for a progress bar.

        Returns
        -------
        float
            The level, between 0 and 1.
        """
        errors, folds = np.zeros(len(PERCENTILES)), inner_folds(self.site_numbers[rows], seed)
        for test in folds:
            predicted = self.refit_and_predict(rows[~test], rows[test], PERCENTILES)
            errors += ((predicted - self.values[rows[test]]) ** 2).sum(axis=1)
            advance(1 / len(folds))
        # Among few sites, neighbouring percentiles give the same lines.
        tied = PERCENTILES[errors <= errors.min() * (1 + 1e-6)]
        return float(tied[len(tied) // 2])

    def _widening(self, kept: list[int], seed: int) -> float:
        """The held-out RMSE with the selection redone in each fold, over that with it fixed."""
        rows, errors = np.arange(len(self.x)), np.full(2, 1e-10 * self.values.var())
        for test in inner_folds(self.site_numbers, seed):
            train, fixed = rows[~test], np.array(kept, int)
            fixed = fixed[screening.independent(self.x[train][:, fixed])]
            predicted = [
                self.refit_and_predict(train, rows[test], None, each)[0] for each in (None, fixed)
            ]
            errors += ((predicted - self.values[test]) ** 2).sum(axis=1)
        return float(np.sqrt(max(errors[0] / errors[1], 1)))

    @silenceable
    def fit(self, seed: int = 0, *, progress: bool = True) -> LandUseFit:
        """Select the covariates, and fit them.

        Parameters
        ----------
        seed
            Sets the inner folds and any sampling.
        progress
            Whether to show a bar for slow steps.

        Returns
        -------
        LandUseFit
            It predicts, draws, maps and saves as any fit does.
        """
        check_count("seed", seed, 0)
        self.check_sites()
        rows, level = np.arange(len(self.x)), self.options["quantile"]
        with bar("Choosing the quantile", 1) as advance:
            kept = self.chosen(rows)
            model = self.keeping([self.candidates.columns[k] for k in kept])
            level = self.best_level(rows, seed, advance) if level == "best" else level
            fit = LandUseFit(model, self._widening(kept, seed), seed, level)
            if not self.options["bayesian"]:
                fit.inner = LinearFit(model, fit.lines())
                return fit

        terms = [name if name.isidentifier() else f"`{name}`" for name in fit.covariates]
        if self.options["field"]:
            terms.append("matern()")
        # A site effect makes a quantile that of one place's readings, as a field does already.
        marginal_quantile = level is not None and not self.options["field"]
        if self.has_repeats and not marginal_quantile:
            terms.append("iid()")
        likelihood = "normal" if level is None else f"quantile({level})"
        sampled = fit.sample(terms, mesh="exact", likelihood=likelihood)
        if marginal_quantile:
            fit.sampled, lines = adjust_posterior(sampled, fit.lines())
            fit.inner = LinearFit(model, lines)
        return fit

    def single_variables(self) -> pd.DataFrame:
        """Describe each variable at its best buffer, and score it on its own.

        Returns
        -------
        pandas.DataFrame
            A row for each variable, the most correlated first: its best ``column`` and that
            column's statistics, its ``correlation`` and ``p_value``, whether it is ``kept``, its
            ``vif``, and its leave-one-site-out ``r2``, ``rmse`` and ``mae``.
        """
        self.check_sites()
        return comparison.single_variables(self, self.chosen(np.arange(len(self.x))))

    @silenceable
    def compare(
        self, n_folds: int | str | None = None, seed: int = 0, *, progress: bool = True
    ) -> Comparison:
        """Cross-validate least squares against quantile regression, with all choices in the folds.

        Parameters
        ----------
        n_folds
            A number, or "all" for a fold for each site. The default is "all", or 10 if the sites
            are over 200.
        seed
            Sets the folds, both outer and inner.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        Comparison
            The held-out predictions and their scores.
        """
        return comparison.compare(self, self.refit_and_predict, self.best_level, n_folds, seed)

    @silenceable
    def compare_maps(
        self,
        quantiles: Sequence[float | str] = (0.5, "best"),
        seed: int = 0,
        *,
        progress: bool = True,
        **options: Any,
    ) -> RegressionMaps:
        """Map least squares beside some quantiles.

        Parameters
        ----------
        quantiles
            Levels, "best" or "all". Each is fitted without sampling.
        seed
            Sets the inner folds.
        progress
            Whether to show progress bars and notes.
        **options
            Those of a fit's ``map``.

        Returns
        -------
        RegressionMaps
            The maps, with their differences and transects.
        """
        levels = as_list(quantiles)
        if not any(levels):
            raise InputError("quantiles is empty. Give some, such as [0.5, 'best'].")
        models = {
            comparison.label(each): self.like(quantile=each, bayesian=False, field=False)
            for each in [None, *levels]
        }
        maps = {name: model.fit(seed).map(**options) for name, model in models.items()}
        return RegressionMaps(maps)
