"""Comparisons among land-use regressions: their variables, their held-out scores, their maps."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Unpack

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr

from bayesaq.errors import InputError, check_count
from bayesaq.estimators.request import name_and_unit
from bayesaq.estimators.scores import r_squared
from bayesaq.geography.plane import Plane, as_crs, as_places
from bayesaq.landuse import screening
from bayesaq.landuse.base import Selecting
from bayesaq.landuse.quantiles import PERCENTILES
from bayesaq.plots.names import label as label_of
from bayesaq.runtime import progress
from bayesaq.runtime.display import card
from bayesaq.validation.choosing import as_subject
from bayesaq.validation.run import plan_folds

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target
    from bayesaq.plots.thematic import MapStyle

#: Up to so many sites, the comparison leaves them out one at a time.
_MOST_SINGLE_SITES = 200
_LABELS: dict[object, str] = {
    None: "least squares",
    "best": "best quantile",
    "all": "all percentiles",
}

Transects: TypeAlias = gpd.GeoSeries | gpd.GeoDataFrame | None


def label(quantile: object) -> str:
    """What tables and plots call a kind of regression."""
    return _LABELS.get(quantile, f"quantile {quantile}")


def scores(observed: np.ndarray, predicted: pd.DataFrame) -> pd.DataFrame:
    """A row for each column of predictions. ``r2`` is 1 - MSE / variance, and may be negative."""
    errors = predicted.sub(observed, axis=0)
    r2 = pd.Series([r_squared(observed, each) for _, each in predicted.items()], predicted.columns)
    rmse, mae = np.sqrt((errors**2).mean()), errors.abs().mean()
    return pd.DataFrame({"r2": r2, "rmse": rmse, "mae": mae}, dtype=float)


def single_variables(model: Selecting, kept: list[int]) -> pd.DataFrame:
    """The table of `LandUseRegression.single_variables`, given the columns that are kept."""
    x, y, owners, sites = model.x, model.values, model.candidates.owners, model.site_numbers
    correlations = screening.standardised(y) @ screening.standardised(x)
    best = screening.best_buffers(correlations, owners)
    names = pd.Index(list(model.candidates.variables), name="variable")[owners[best]]
    factors = pd.Series(screening.inflation(screening.standardised(x[:, kept])), kept)
    table = pd.DataFrame({"column": np.array(model.candidates.columns, str)[best]}, names)
    described = pd.DataFrame(x[:, best], columns=names).astype(float)
    table["min"], table["mean"] = described.min(), described.mean()
    table["median"], table["max"] = described.median(), described.max()
    table["sd"] = described.std()
    table["correlation"] = correlations[best]
    table["p_value"] = screening.p_values(correlations[best], sites.max() + 1)
    table["kept"], table["vif"] = np.isin(best, kept), factors.reindex(best).to_numpy()
    for name, owner in zip(names, owners[best], strict=True):
        described[name] = model.response.back(
            screening.leave_one_site_out(x[:, owners == owner], y, sites)
        )
    return table.join(scores(model.response.observed(model.data).to_numpy(), described))


@dataclass(frozen=True, repr=False)
class Comparison:
    """Held-out predictions of least squares and of quantile regression, on the same covariates.

    Attributes
    ----------
    predictions
        The observed readings, and the fitted values of least squares, the median, and the
        percentile that each fold chose from its own training sites.
    chosen
        That percentile, by fold.
    by_quantile
        The scores of every percentile. The best of these flatters, since it is picked on them.
    quantity, unit
        What was predicted, and its unit if the data state one.
    """

    predictions: pd.DataFrame
    chosen: pd.Series
    by_quantile: pd.DataFrame
    quantity: str
    unit: str | None = None

    def __repr__(self) -> str:
        return f"<Comparison for {self.quantity}, {len(self.chosen):,} folds>\n{self.scores}"

    def _repr_html_(self) -> str:
        return card(self, self.scores)

    @property
    def scores(self) -> pd.DataFrame:
        """R², RMSE and MAE, with a row for each regression."""
        observed, others = self.predictions["observed"], self.predictions.drop(columns="observed")
        return scores(observed.to_numpy(), others).rename_axis("regression")

    def plot(self, *, ax: "Target" = None) -> "Drawn":
        """Draw the error at each percentile, and the predictions and residuals.

        Parameters
        ----------
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            With those three panels.
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots.landuse import plot_comparison

        return plot_comparison(
            self.predictions, self.scores, self.by_quantile, label_of(self.quantity, self.unit), ax
        )


def compare(
    model: Selecting,
    predict: Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray],
    best_level: Callable[[np.ndarray, int], float],
    n_folds: int | str | None,
    seed: int,
) -> Comparison:
    """The work of `LandUseRegression.compare`.

    ``predict`` and ``best_level`` are that class's `refit_and_predict` and `best_level`.
    """
    check_count("seed", seed, 0)
    if n_folds is None and model.site_numbers.max() < _MOST_SINGLE_SITES:
        n_folds = "all"
    subject = as_subject(model)
    folds, count = plan_folds(subject, "site", n_folds, None, None, seed)[1], len(model.x)
    ordinary, best, chosen = np.empty(count), np.empty(count), {}
    every = np.empty((count, len(PERCENTILES)))
    with progress.bar("Comparing", len(folds)) as advance:
        for fold in folds:
            train, test = fold.train(count), fold.test
            ordinary[test] = predict(train, test, None)[0]
            every[test] = predict(train, test, PERCENTILES).T
            chosen[fold.label] = best_level(train, seed)
            best[test] = every[test, np.searchsorted(PERCENTILES, chosen[fold.label])]
            advance(1)

    back, levels = model.response.back, pd.Index(PERCENTILES, name="quantile")
    table = pd.DataFrame(back(every), model.data.index, levels)
    predictions = {"observed": subject.readings, label(None): back(ordinary)}
    predictions |= {label(0.5): table[0.5].to_numpy(), label("best"): back(best)}
    return Comparison(
        pd.DataFrame(predictions, model.data.index),
        pd.Series(chosen, name="quantile").rename_axis("fold"),
        scores(subject.readings, table),
        *name_and_unit(model.response, model.data),
    )


@dataclass(frozen=True, repr=False)
class RegressionMaps:
    """Maps of several land-use regressions, with their differences and transects.

    Attributes
    ----------
    maps
        On one grid, by the regression's name. That of least squares comes first.
    """

    maps: dict[str, xr.Dataset]

    def __repr__(self) -> str:
        return f"<Maps of {', '.join(self.maps)}>"

    @property
    def _first(self) -> xr.Dataset:
        return next(iter(self.maps.values()))

    @property
    def fitted(self) -> xr.DataArray:
        """Each regression's fitted values, ``(regression, y, x)``."""
        names = pd.Index(list(self.maps), object, name="regression")
        return xr.concat([each["median"] for each in self.maps.values()], names)

    @property
    def differences(self) -> xr.DataArray:
        """Each quantile's fitted values less those of least squares."""
        fitted = self.fitted
        return (fitted[1:] - fitted[0].drop_vars("regression")).assign_attrs(fitted.attrs)

    def _lines(self, lines: Transects) -> dict[Hashable, shapely.Geometry]:
        """The transects in the grid's CRS. By default, a cross through the highest cell."""
        first = self._first
        if lines is None:
            x, y = first["x"].data, first["y"].data
            sure = first["median"] - 1e9 * first["extrapolated"]
            row, column = np.unravel_index(np.nanargmax(sure), sure.shape)
            across, up = (
                [(x.min(), y[row]), (x.max(), y[row])],
                [(x[column], y.min()), (x[column], y.max())],
            )
            return {
                "west to east": shapely.linestrings(across),
                "south to north": shapely.linestrings(up),
            }
        shapes = getattr(lines, "geometry", None)
        if not isinstance(shapes, gpd.GeoSeries) or set(shapes.geom_type) != {"LineString"}:
            raise InputError("Transects are a GeoSeries or GeoDataFrame of LineStrings.")
        if shapes.crs is None or not shapes.index.is_unique:
            raise InputError("Transects need a CRS, and each a name of its own as its index.")
        return dict(shapes.to_crs(first["crs"].attrs["crs_wkt"]).items())

    def transects(self, lines: Transects = None) -> pd.DataFrame:
        """The fitted values of the cells under some lines, by transect and km along it.

        Parameters
        ----------
        lines
            LineStrings with a CRS, named by their index. By default they run west to east and
            south to north through the highest cell that is not extrapolated.

        Returns
        -------
        pandas.DataFrame
            A column for each regression, and the coordinates ``x`` and ``y``.
        """
        grid, fitted, tables = self._first["crs"].attrs, self.fitted, {}
        size, unit = grid["cell_size"], Plane(as_crs(grid["crs_wkt"])).unit
        for name, line in self._lines(lines).items():
            along = np.linspace(0, line.length, min(round(line.length / size) + 1, 100_000))
            places = as_places(shapely.get_coordinates(line.interpolate(along)))
            x, y = (xr.DataArray(each, dims="km") for each in (places.real, places.imag))
            cells = fitted.sel(x=x, y=y, method="nearest")
            cells = cells.where(np.maximum(abs(cells.x - x), abs(cells.y - y)) <= 0.501 * size)
            if cells.isnull().all():
                raise InputError(f"The transect {name!r} misses the map. Check its CRS.")
            table = pd.DataFrame(cells.data.T, pd.Index(along * unit, name="km"), list(self.maps))
            tables[name] = table.assign(x=places.real, y=places.imag)
        return pd.concat(tables, names=["transect"])

    def plot(
        self, lines: Transects = None, ax: "Target" = None, **style: "Unpack[MapStyle]"
    ) -> "Drawn":
        """Draw the least squares map and each difference from it, with the transects' lines.

        Parameters
        ----------
        lines
            LineStrings with a CRS, named by their index. By default they run west to east and
            south to north through the highest cell that is not extrapolated.
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.
        **style
            For a map: its colours, breaks, title, overlays and so on, as in `plot_map`.

        Returns
        -------
        matplotlib.figure.Figure
            With a panel for each map.
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots.landuse import plot_differences

        return plot_differences(self._first, self.differences, self.transects(lines), ax, style)

    def plot_transects(self, lines: Transects = None, *, ax: "Target" = None) -> "Drawn":
        """Draw the fitted values along the transects, and their distribution over the map.

        Parameters
        ----------
        lines
            LineStrings with a CRS, named by their index. By default they run west to east and
            south to north through the highest cell that is not extrapolated.
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            With a panel for each transect, and one for the distribution.
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots.landuse import plot_transects

        quantity = label_of(self._first.attrs["quantity"], self._first["median"].attrs.get("units"))
        return plot_transects(self.transects(lines), self.fitted, quantity, ax)
