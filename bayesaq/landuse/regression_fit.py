"""A fitted land-use regression: its coefficients, its percentiles and its joint draws."""

from functools import cached_property
from typing import TYPE_CHECKING

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import special

from bayesaq.algebra.keyed import combine, normals
from bayesaq.estimators.request import Request
from bayesaq.landuse.base import SelectedFit, Selecting
from bayesaq.landuse.linear import LinearFit, Lines, with_intercept
from bayesaq.landuse.quantiles import PERCENTILES, quantile_regression
from bayesaq.landuse.repeats import Repeats
from bayesaq.landuse.residuals import ResidualField
from bayesaq.runtime.progress import Advance
from bayesaq.runtime.resources import one_blas_thread

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target


class LandUseFit(SelectedFit):
    """A fitted `LandUseRegression`.

    Attributes
    ----------
    quantile
        The level that was given or chosen, "all", or None for least squares.
    """

    kind = "land-use fit"

    def __init__(
        self, model: Selecting, widening: float, seed: int, quantile: float | str | None
    ) -> None:
        super().__init__(model, widening, seed)
        self.quantile = quantile

    def __repr__(self) -> str:
        how = f"quantile {self.quantile}" if self.quantile else "mean"
        return f"<Land-use regression of {self.model.response}, {how}>\n{self.summary()}"

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Summarise the parameters, taking the selection as given.

        For "all" they are the percentiles' average line, with the errors of least squares.

        Parameters
        ----------
        level
            The probability of the central intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each parameter, with its ``mean``, ``sd``, ``lower`` and ``upper``. A Bayesian
            fit adds ``ess`` and ``r_hat``.
        """
        if self.model.options["quantile"] == "best":
            return self.paths(level).loc[self.quantile]
        return super().summary(level)

    def description(self) -> dict[str, object]:
        return super().description() | {"quantile": self.quantile}

    @cached_property
    def _design(self) -> np.ndarray:
        """The design matrix of the monitors."""
        return with_intercept(self.x)

    @cached_property
    def residual_field(self) -> ResidualField:
        """The posterior of the residuals' spatial correlation."""
        model = self.model
        with one_blas_thread():
            return ResidualField(
                self._design, model.values, model.site_numbers, model.places, model.plane.metric
            )

    @cached_property
    def _correlated_rows(self) -> Repeats:
        """The correlation of the residuals, both within and between sites."""
        return self.residual_field.repeats()

    def _reading_lines(self, levels: np.ndarray | None) -> Lines:
        """Least squares, or some quantiles, as predictions of a reading."""
        y = self.model.values
        repeats = Repeats.of(self._design, y, self.model.site_numbers)
        return Lines.of(self._design, y, repeats, levels)

    def _quantile_line(self, level: float, line: np.ndarray) -> Lines:
        """A fitted quantile, with its sandwich covariance."""
        return Lines.at_level(self._design, self.model.values, self._correlated_rows, level, line)

    def realisations(
        self,
        table: gpd.GeoDataFrame,
        request: Request,
        numbers: np.ndarray,
        seed: int,
        advance: Advance,
    ) -> np.ndarray:
        """The `marginals`, joined by the Gaussian copula of the regression's errors.

        A field has its own joint draws, and a term or a quantile has no residual.
        """
        if self.model.options["field"] or self.model.quantile or request.term is not None:
            return super().realisations(table, request, numbers, seed, advance)
        own = table.iloc[: len(table) // 2] if request.mirrored else table
        rows = with_intercept(self.x_at(own)), self.model.plane.places(own.geometry)
        line = None
        if self.quantile and isinstance(self.inner, LinearFit):
            line = self.inner.lines.coefficients.mean(axis=0)
        precision = np.float32 if request.job else np.float64  # An exposure averages many places.

        def errors(stream: int) -> np.ndarray:
            key, field = combine(seed, stream), self.residual_field
            return field.errors(*rows, line, numbers, key, request.mirrored, precision)

        draws = errors(0)
        ranks = errors(1) if self.quantile == "all" else None
        uniform = special.ndtr(normals(combine(seed, 2, numbers)))
        for which, (means, sds, weights) in self.marginals(table, request, lambda _: None):
            if ranks is None:  # All places share a draw's component, such as its scale.
                weights = np.full(len(means), 1 / len(means)) if weights is None else weights
                picks = np.searchsorted(np.cumsum(weights)[:-1], uniform)
                draws[which] = means.T[:, picks] + sds.T[:, picks] * draws[which]
            else:  # Each place has its own percentile, and neighbours have similar ones.
                picks = (len(means) * special.ndtr(ranks[which])).astype(int)
                ordered = np.sort(means.T)
                picked = np.take_along_axis(ordered, picks.clip(max=len(means) - 1), axis=1)
                draws[which] = picked + sds[0][:, None] * draws[which]
            advance(len(numbers) * len(which))
        return draws.T

    @cached_property
    def _percentiles(self) -> np.ndarray:
        """The coefficients of each percentile."""
        return quantile_regression(self._design, self.model.values, PERCENTILES)

    def lines(self) -> Lines:
        """Fit the kept covariates, without sampling."""
        if self.quantile is None:
            return self._reading_lines(None)
        if self.quantile == "all":
            return self._reading_lines(PERCENTILES)
        lines = self._reading_lines(np.array([self.quantile]))
        if self.model.quantile:
            return self._quantile_line(self.model.quantile, lines.coefficients[0])
        return lines

    def percentiles(self, places: gpd.GeoDataFrame | None = None) -> pd.DataFrame:
        """Predict the 99 percentiles, sorted at each place so that none cross.

        The sorting is the rearrangement of Chernozhukov, Fernández-Val and Galichon (2010).

        Parameters
        ----------
        places
            Points with the kept covariates. By default, the data.

        Returns
        -------
        pandas.DataFrame
            A row for each place and a column for each percentile, on the data's scale.
        """
        places = self._places(places)
        lines = with_intercept(self.x_at(places)) @ self._percentiles.T
        levels = pd.Index(PERCENTILES, name="quantile")
        return pd.DataFrame(self.model.response.back(np.sort(lines)), places.index, levels)

    def paths(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient at each percentile, with Powell's standard error.

        Parameters
        ----------
        level
            The probability of the central intervals.

        Returns
        -------
        pandas.DataFrame
            ``mean``, ``sd``, ``lower`` and ``upper``, by quantile and parameter.
        """
        tables = {
            each: self._quantile_line(each, line).table(self.covariates, level)
            for each, line in zip(PERCENTILES.tolist(), self._percentiles, strict=True)
        }
        return pd.concat(tables, names=["quantile"])

    def plot(self, level: float = 0.95, *, ax: "Target" = None) -> "Drawn":
        """Draw the coefficients' paths across the quantiles, beside those of least squares.

        Parameters
        ----------
        level
            The probability of the central intervals.
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            With a panel for each coefficient.
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots.landuse import plot_paths

        ordinary = self._reading_lines(None).table(self.covariates, level)
        return plot_paths(self.paths(level), ordinary, ax)
