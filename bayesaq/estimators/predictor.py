"""Predictions, joint draws and maps, on any scale, for any kind of fit."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bayesaq.algebra.mixtures import Mixture
from bayesaq.errors import check_count
from bayesaq.estimators import maps
from bayesaq.estimators.base import EDGE, BaseModel
from bayesaq.estimators.covariates import CovariatesLike, CovariateSupply, TimesLike
from bayesaq.estimators.measured import Measured, NoiseVariances
from bayesaq.estimators.places import PlacesLike
from bayesaq.estimators.request import FLAG, STATISTICS, Marginal, Request
from bayesaq.estimators.saving import StorableFit
from bayesaq.estimators.statistic import SummaryLike
from bayesaq.geography.plane import CrsLike
from bayesaq.geography.points import PointsLike, check_points
from bayesaq.geography.regions import ShapesLike
from bayesaq.runtime.files import PathLike
from bayesaq.runtime.parallel import Scheduler
from bayesaq.runtime.progress import Advance, bar, silenceable
from bayesaq.runtime.resources import check_memory


class Predictor(StorableFit, ABC):
    """The base of every fit: predictions, joint draws and maps, on any scale.

    A subclass gives `marginals` and `realisations`, on the model's scale. This class checks the
    arguments, honours the readings at measured places, transforms back, and labels the results.

    Attributes
    ----------
    model
        What was fitted.
    seed
        The default seed of draws.
    """

    model: BaseModel
    seed: int

    @property
    def terms(self) -> Mapping[str, object]:
        """The parts that can be predicted alone, by name."""
        return {}

    @property
    def problems(self) -> list[str]:
        """Why the fit has not converged. Empty if it has."""
        return []

    @property
    def converged(self) -> bool:
        """Whether the fit has no `problems`."""
        return not self.problems

    @abstractmethod
    def marginals(
        self, table: gpd.GeoDataFrame, request: Request, advance: Advance
    ) -> Iterator[tuple[np.ndarray, Marginal]]:
        """The predictive distribution of each row alone, piece by piece.

        Parameters
        ----------
        table
            Points, with the model's time columns and covariates.
        request
            The term or the target that is wanted, and its scale.
        advance
            Called with the number of rows just finished, for a progress bar.

        Yields
        ------
        rows : numpy.ndarray
            Positions in the table. Each comes once.
        marginal : Mixture or Counts
            Their distribution on the model's scale. The next piece may overwrite it. Only new
            readings of counts are `Counts`.
        """

    @abstractmethod
    def realisations(
        self,
        table: gpd.GeoDataFrame,
        request: Request,
        numbers: np.ndarray,
        seed: int,
        advance: Advance,
    ) -> np.ndarray:
        """Joint draws from the predictive distribution, on the model's scale.

        Parameters
        ----------
        table
            Points, with the model's time columns and covariates.
        request
            The term or the target that is wanted, and its scale.
        numbers
            Which draws. A number and a seed give one surface, whatever rows are asked for.
        seed
            Of the draws.
        advance
            Called with the number of values just finished, for a progress bar.

        Returns
        -------
        numpy.ndarray
            ``(draws, rows)``
        """

    def sums(
        self, table: gpd.GeoDataFrame, request: Request, weights: sparse.csr_array
    ) -> Mixture | None:
        """The distribution of weighted sums of an exposure's draws, on the model's scale.

        Parameters
        ----------
        table, request
            As in `marginals`.
        weights
            ``(sums, rows)``

        Returns
        -------
        Mixture or None
            Of each sum, or None if only draws can tell.
        """
        return None

    def extrapolated(self, table: gpd.GeoDataFrame) -> np.ndarray | None:
        """Which rows have a covariate outside the monitors' range.

        Parameters
        ----------
        table
            Points, with the model's time columns and covariates.

        Returns
        -------
        numpy.ndarray or None
            A truth value for each row, or None if this kind of fit does not tell.
        """
        return None

    @property
    def interpolates(self) -> bool:
        """Whether the air at a measured place and time follows the reading there."""
        return self.model.quantile is None

    def noise_variances(self, table: gpd.GeoDataFrame) -> NoiseVariances:
        """The variance of the air that a reading at each row would reveal, and of its error.

        By default the first is all of a prediction's own variance.

        Parameters
        ----------
        table
            Points, with the model's time columns and covariates.

        Returns
        -------
        NoiseVariances
            Both for each row, on the model's scale.
        """
        air, reading = (
            self.distribution(table, Request.of(self, target, 0.95, None, (), None)).moments()[1]
            for target in ("concentration", "measurement")
        )
        return NoiseVariances(air**2, np.maximum(reading**2 - air**2, 0))

    def normal_marginals(
        self, table: gpd.GeoDataFrame, request: Request, advance: Advance
    ) -> Iterator[tuple[np.ndarray, Mixture]]:
        """`marginals`, for a caller that can take only mixtures of normals.

        Parameters
        ----------
        table, request, advance
            As in `marginals`.

        Yields
        ------
        rows : numpy.ndarray
        mixture : Mixture
        """
        for which, piece in self.marginals(table, request, advance):
            if not isinstance(piece, Mixture):
                raise TypeError("New readings of counts are not a mixture of normals.")
            yield which, piece

    def distribution(self, table: gpd.GeoDataFrame, request: Request) -> Mixture:
        """All the pieces of `marginals` as one.

        Parameters
        ----------
        table, request
            As in `marginals`.

        Returns
        -------
        Mixture
            Of every row, on the model's scale.
        """
        whole = None
        for which, piece in self.normal_marginals(table, request, lambda _: None):
            if whole is None:
                means, sds = np.empty((2, len(piece.means), len(table)))
                whole = Mixture(means, sds, piece.weights)
            whole.means[:, which], whole.sds[:, which] = piece.means, piece.sds
        assert whole is not None
        return whole

    def _as_asked(self, table: gpd.GeoDataFrame, request: Request) -> gpd.GeoDataFrame:
        """A concentration is the air's, even in a sensor's row. Its fitted value has its bias."""
        sensors, of_air = self.model.sensors, request.noise == "concentration"
        is_corrected = sensors and of_air and request.honours_readings
        return sensors.as_reference(table) if sensors and is_corrected else table

    def _measured(self, table: gpd.GeoDataFrame, request: Request) -> Measured | None:
        if not (request.honours_readings and request.noise and self.interpolates and len(table)):
            return None
        measurement = request.noise == "measurement"
        return Measured.find(self.model, table, self.noise_variances, measurement)

    def summarise(
        self, table: gpd.GeoDataFrame, request: Request, advance: Advance
    ) -> dict[str, np.ndarray]:
        """A request's statistics by name, and the flags of `extrapolated`.

        Parameters
        ----------
        table, request, advance
            As in `marginals`.

        Returns
        -------
        dict
            An array for each of the request's names, with a value for each row.
        """
        table = self._as_asked(table, request)
        values = np.empty((len(request.names), len(table)))
        measured, others = self._measured(table, request), np.arange(len(table))
        if measured:
            others = np.delete(others, measured.rows)
            fresh = _FreshAirOfFit(self, request, self.seed)
            for which, mixture in measured.marginals(self.model, table, fresh):
                values[:, which] = request.summarise(mixture)
            exact = measured.take(measured.exact)
            request.settle(values, exact.rows, exact.readings(self.model, request.transformed))
            advance(len(measured.rows))
        if len(others):
            rest = table.iloc[others] if measured else table
            for which, marginal in self.marginals(rest, request, advance):
                values[:, others[which]] = request.summarise(marginal)
        flags = self.extrapolated(table)
        if self.model.recipe is not None or EDGE in table:
            edges = table[EDGE].to_numpy() if EDGE in table else np.zeros(len(table), bool)
            flags = edges if flags is None else edges | flags
        result = dict(zip(request.names, values, strict=True))
        if flags is not None:
            result[FLAG] = flags
        return result

    def simulate(
        self,
        table: gpd.GeoDataFrame,
        request: Request,
        numbers: np.ndarray,
        seed: int,
        advance: Advance = lambda _: None,
    ) -> np.ndarray:
        """`realisations` that honour the readings, on the request's scale.

        Parameters
        ----------
        table, request, numbers, seed, advance
            As in `realisations`.

        Returns
        -------
        numpy.ndarray
            ``(draws, rows)``
        """
        table = self._as_asked(table, request)
        values = self.realisations(table, request, numbers, seed, advance)
        if not (measured := self._measured(table, request)):
            return request.response.back(values)
        values, fresh = values.astype(float), _FreshAirOfFit(self, request, seed)
        values[:, measured.rows] = measured.draws(self.model, table, fresh, numbers, seed)
        values, exact = request.response.back(values), measured.take(measured.exact)
        values[:, exact.rows] = exact.readings(self.model, request.transformed)
        return values

    def _places(
        self, places: PointsLike | None, covariates: CovariatesLike = None
    ) -> gpd.GeoDataFrame:
        model = self.model
        table = model.data if places is None else check_points(places, "places")
        if covariates is None or table.empty:
            return model.completed(table)
        supply = CovariateSupply(model, None, covariates, table.columns, own_times=True)
        return supply.table(table).set_axis(table.index)

    @silenceable
    def predict(
        self,
        places: PointsLike | None = None,
        *,
        covariates: CovariatesLike = None,
        target: str = "concentration",
        level: float = 0.95,
        scale: str | None = None,
        thresholds: float | Sequence[float] = (),
        limit: float | None = None,
        term: str | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """The mean, sd, median and central interval at each row.

        Parameters
        ----------
        places
            Points in any CRS, with the model's time columns and covariates. By default, the data.
        covariates
            As in `map`, for those that the places lack.
        target : {"concentration", "measurement"}
            The air itself, or a reading of it, which adds instrument noise.
        level
            The probability of the central interval.
        scale : {"data", "model"}
            "model" is that of the transformed response. The default is "data".
        thresholds
            Each adds a column such as ``above_50``: the probability of exceeding it.
        limit
            One such threshold, by the name that it has in `exposure` and `next_sites`.
        term
            One of `terms`, for its own contribution, which is on the model's scale.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        pandas.DataFrame
            With the index of the places: ``mean``, ``sd``, ``median``, ``lower`` and ``upper``, and
            the thresholds' columns. Some fits add ``extrapolated``.
        """
        request = Request.of(self, target, level, scale, thresholds, term, limit=limit)
        return self._summary_table(self._places(places, covariates), request)

    @silenceable
    def fitted(
        self,
        *,
        target: str = "concentration",
        level: float = 0.95,
        scale: str | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """The fitted values, from which residuals are taken.

        These are the smooth fit at the rows of the data, with fine-scale variation drawn afresh.

        Parameters
        ----------
        target, level, scale
            As in `predict`.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        pandas.DataFrame
            The columns of `predict`, for each row of ``model.data``.
        """
        request = Request.of(self, target, level, scale, (), None)
        return self._summary_table(self.model.data, replace(request, honours_readings=False))

    def _summary_table(self, places: gpd.GeoDataFrame, request: Request) -> pd.DataFrame:
        with bar("Predicting", len(places)) as advance:
            result = pd.DataFrame(self.summarise(places, request, advance), places.index)
        result.attrs.update(request.attributes.items())
        return result

    @silenceable
    def draws(
        self,
        places: PointsLike | None = None,
        n: int = 640,
        *,
        covariates: CovariatesLike = None,
        target: str = "concentration",
        scale: str | None = None,
        term: str | None = None,
        seed: int | None = None,
        progress: bool = True,
    ) -> xr.DataArray:
        """Joint draws, for quantities that combine places or times.

        Draw k is one surface, whichever rows or how many draws are asked for.

        Parameters
        ----------
        places
            Points in any CRS, with the model's time columns and covariates. By default, the data.
        n
            The number of draws. The default gives any probability a standard error under 0.02.
        covariates, target, scale, term
            As in `predict`.
        seed
            By default, the fit's.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        xarray.DataArray
            By ``(draw, row)``.
        """
        request = Request.of(self, target, 0.95, scale, (), term)
        places = self._places(places, covariates)
        seed = self.seed if seed is None else seed
        check_count("n", n)
        check_count("seed", seed, 0)
        check_memory(
            24.0 * n * len(places),
            f"{n:,} draws of {len(places):,} rows",
            "Ask for fewer rows at a time; the draws stay the same.",
        )
        values = np.empty((n, 0))
        if len(places):
            with bar("Drawing", n * len(places)) as advance:
                values = self.simulate(places, request, np.arange(n), seed, advance)
        coordinates = {"draw": np.arange(n), "row": places.index.to_flat_index().to_numpy()}
        attributes = {key: x for key, x in request.attributes.items() if key != "level"}
        return xr.DataArray(
            values,
            coordinates,
            ("draw", "row"),
            self.model.response.column,
            attributes,
        )

    @silenceable
    def map(
        self,
        region: ShapesLike | None = None,
        resolution: float | None = None,
        time: TimesLike = None,
        thresholds: float | Sequence[float] = (),
        *,
        limit: float | None = None,
        period: str | None = None,
        summary: SummaryLike | None = None,
        n: int | None = None,
        covariates: CovariatesLike = None,
        target: str = "concentration",
        level: float = 0.95,
        scale: str | None = None,
        term: str | None = None,
        unit: str | None = None,
        crs: CrsLike | None = None,
        progress: bool = True,
    ) -> xr.Dataset:
        """Predict on a grid: mean, sd, median, lower and upper by ``(time, y, x)``, and exceedance.

        Parameters
        ----------
        region
            Polygons to clip to. By default the model's region, or else the sites' convex hull.
        resolution
            The side of a cell, in km.
        time
            One time or several, past or future. For dates, a year or a month is all its times. By
            default, every time in the data.
        period, summary
            As in `exposure`, such as "year" and "days over 25". With either, the map is of each
            period's summary, and its ``time`` names the periods.
        n
            The number of joint draws behind a summary. By default 200, or 640 with thresholds.
        covariates
            Their values on the grid: a mapping from columns to constants, a GeoDataFrame of points
            between which those of each time are interpolated, a plain table with a row for each
            time, a `Recipe`, `Stations`, "interpolate" for the monitors' own, or a list of those.
        unit
            Such as "µg/m³", for plots and files. By default, what the data state, in a column
            such as ``no2_unit`` or ``unit``.
        crs
            The grid's projected CRS. By default the data's, if that keeps distances.
        thresholds, limit, target, level, scale, term
            As in `predict`.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        xarray.Dataset
            It follows the CF conventions. Cells outside the region are NaN.
        """
        request = Request.of(self, target, level, scale, thresholds, term, limit=limit)
        frame = maps.Frame(
            self.model, region, resolution, time, covariates, crs, True, period, summary, n
        )
        return maps.make(self, request, frame, unit)

    @silenceable
    def write_map(
        self,
        path: PathLike,
        region: ShapesLike | None = None,
        resolution: float | None = None,
        time: TimesLike = None,
        thresholds: float | Sequence[float] = (),
        *,
        limit: float | None = None,
        period: str | None = None,
        summary: SummaryLike | None = None,
        n: int | None = None,
        statistics: Sequence[str] = STATISTICS,
        covariates: CovariatesLike = None,
        target: str = "concentration",
        level: float = 0.95,
        scale: str | None = None,
        term: str | None = None,
        unit: str | None = None,
        crs: CrsLike | None = None,
        tile: int | None = None,
        scheduler: Scheduler = None,
        progress: bool = True,
    ) -> None:
        """Write a `map` of any size, tile by tile. Called again, it resumes a run that was killed.

        Parameters
        ----------
        path
            Its suffix gives the format: ``.zarr``, ``.nc``, ``.tif`` (a COG) or ``.parquet``.
        region, resolution, time, thresholds, limit, period, summary, n, covariates
            As in `map`.
        target, level, scale, term, unit, crs
            As in `map`.
        statistics
            Those to write, of "mean", "sd", "median", "lower" and "upper".
        tile
            A tile's side, in cells.
        scheduler
            The address or the client of a Dask cluster. By default, this machine's cores.
        progress
            Whether to show progress bars and notes.
        """
        from bayesaq.estimators import streaming  # Its file formats are slow to load.

        request = Request.of(self, target, level, scale, thresholds, term, statistics, limit)
        frame = maps.Frame(
            self.model, region, resolution, time, covariates, crs, False, period, summary, n
        )
        streaming.write_map(self, request, frame, path, unit, tile, scheduler)

    @silenceable
    def write_predictions(
        self,
        path: PathLike,
        places: PlacesLike,
        time: TimesLike = None,
        thresholds: float | Sequence[float] = (),
        *,
        limit: float | None = None,
        statistics: Sequence[str] = STATISTICS,
        covariates: CovariatesLike = None,
        target: str = "concentration",
        level: float = 0.95,
        scale: str | None = None,
        scheduler: Scheduler = None,
        progress: bool = True,
    ) -> None:
        """Write predictions at millions of points to Parquet, beside their columns. It resumes.

        Parameters
        ----------
        path
            It ends in ``.parquet``.
        places
            Points, a table with longitudes and latitudes, or a file of either.
        time
            As in `map`, unless the places have the time column.
        covariates
            As in `map`, for those that the places lack.
        thresholds, limit, target, level, scale
            As in `predict`.
        statistics, scheduler
            As in `write_map`.
        progress
            Whether to show progress bars and notes.
        """
        from bayesaq.estimators import streaming

        request = Request.of(self, target, level, scale, thresholds, None, statistics, limit)
        streaming.write_predictions(self, request, places, time, covariates, path, scheduler)


@dataclass(frozen=True)
class _FreshAirOfFit:
    """A fit's concentrations with the nugget drawn afresh, and never interpolated."""

    fit: Predictor
    request: Request
    seed: int

    def _plain(self, job: int) -> Request:
        return replace(self.request, noise="concentration", job=job, mirrored=False)

    def distribution(self, table: gpd.GeoDataFrame) -> Mixture:
        return self.fit.distribution(table, self._plain(job=1))

    def draws(self, table: gpd.GeoDataFrame, numbers: np.ndarray) -> np.ndarray:
        return self.fit.realisations(table, self._plain(job=0), numbers, self.seed, lambda _: None)
