"""Predictions, joint draws and maps, on any scale, from a posterior-predictive layer."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesaq import progress
from bayesaq.data.columns import column
from bayesaq.data.times import as_times, plain_times
from bayesaq.errors import check_count
from bayesaq.geography.points import check_points
from bayesaq.posterior import maps
from bayesaq.posterior.conditional import Part
from bayesaq.posterior.predictive import Predictive
from bayesaq.posterior.request import Request, statistics
from bayesaq.posterior.rows import Rows
from bayesaq.resources import check_memory

if TYPE_CHECKING:
    from bayesaq.posterior.model import Model


class Predictor:
    """What every posterior of a `Model` can predict."""

    model: "Model"
    seed: int

    @property
    def predictive(self) -> Predictive:
        """The layer from which all predictions come."""
        raise NotImplementedError

    @property
    def terms(self) -> dict[str, Part]:
        """The parts that add up to the predictor, by name. "fixed" is covariates and offset."""
        owners, terms = np.array(self.model.encoder.covariates.owners, str), self.predictive.terms
        return {
            name: Part(
                [i for i, term in enumerate(terms) if term.name == name],
                owners == name,
                name == "fixed",
            )
            for name in dict.fromkeys(["fixed", *(term.name for term in terms), *owners.tolist()])
        }

    def summarise(self, rows: Rows, request: Request, advance: Callable[[int], None]) -> np.ndarray:
        """A request's statistics, ``(statistics, rows)``."""
        result = np.empty((len(request.names), len(rows)))
        for which, mixture in self.predictive.marginals(rows, request.part, request.noise, advance):
            result[:, which] = statistics(
                mixture, request.response, request.level, request.thresholds
            )
        return result

    def predict(
        self,
        places: Any = None,
        *,
        target: str = "concentration",
        level: float = 0.95,
        scale: str | None = None,
        thresholds: float | Sequence[float] = (),
        term: str | None = None,
    ) -> pd.DataFrame:
        """The mean, sd, median and central interval at each row.

        Parameters
        ----------
        places
            Points in any CRS, with the model's time columns and covariates. By default, the data.
        target : {"concentration", "measurement"}
            The air itself, or a reading of it, which adds instrument noise.
        scale : {"data", "model"}
            "model" is that of the transformed response. The default is "data".
        thresholds
            Each adds a column such as ``above_50``: the probability of exceeding it.
        term
            One of `terms`, for its own contribution, which is on the model's scale.
        """
        request = Request.of(self, target, level, scale, thresholds, term)
        places = self.model.data if places is None else check_points(places, "places")
        table = np.empty((len(request.names), 0))
        if len(places):
            with progress.bar("Predicting", len(self.predictive.support) * len(places)) as advance:
                table = self.summarise(self.model.encode(places), request, advance)
        result = pd.DataFrame(table.T, places.index, request.names, copy=False)
        result.attrs = request.attributes
        return result

    def draws(
        self,
        places: Any = None,
        n: int = 500,
        *,
        target: str = "concentration",
        scale: str | None = None,
        term: str | None = None,
        seed: int | None = None,
    ) -> xr.DataArray:
        """Joint draws, ``(draw, row)``, for quantities that combine places or times.

        Draw k is one surface, whichever rows or how many draws are asked for. ``seed`` is the
        fit's unless given. The other arguments are those of `predict`.
        """
        request = Request.of(self, target, 0.95, scale, (), term)
        places = self.model.data if places is None else check_points(places, "places")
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
            with progress.bar("Drawing", n * len(places)) as advance:
                members = np.arange(n) % len(self.predictive.support)
                rows, wanted = self.model.encode(places), [(request.part, request.noise)]
                values = self.predictive.draws(rows, wanted, members, seed, advance)[0]
        coordinates = {"draw": np.arange(n), "row": places.index.to_flat_index().to_numpy()}
        attributes = {key: x for key, x in request.attributes.items() if key != "level"}
        return xr.DataArray(
            request.response.back(values),
            coordinates,
            ("draw", "row"),
            self.model.response.column,
            attributes,
        )

    def map(
        self,
        region: Any = None,
        resolution: float | None = None,
        time: Any = None,
        thresholds: float | Sequence[float] = (),
        *,
        covariates: Any = None,
        target: str = "concentration",
        level: float = 0.95,
        scale: str | None = None,
        term: str | None = None,
        unit: str | None = None,
        crs: Any = None,
    ) -> xr.Dataset:
        """Predict on a grid: mean, sd, median, lower and upper by ``(time, y, x)``, and exceedance.

        Parameters
        ----------
        region
            Polygons to clip to. By default the model's region, or else the sites' convex hull.
        resolution
            The side of a cell, in km.
        time
            One time or several, past or future. By default, every time in the data.
        covariates
            Their values on the grid: a mapping from columns to constants, a GeoDataFrame of points
            from which each cell takes the nearest at its time, or a list of both.
        unit
            Such as "µg/m³", for plots and files. By default, that of the data's ``unit`` column.
        crs
            The grid's projected CRS. By default the data's, if that keeps distances.

        The other arguments are those of `predict`.
        """
        request = Request.of(self, target, level, scale, thresholds, term)
        frame = maps.Frame(self.model, region, resolution, time, covariates, crs)
        return maps.make(self, request, frame, unit)

    def trend_rows(self) -> dict[str, pd.Series]:
        """For each term that varies in time alone: the position of a row at each time, by time."""
        found = {}
        for term in self.model.parsed.terms:
            first, *others = term.factors
            if first.input.role == "time" and not others and not term.covariates:
                which = np.unique(self.model.rows.inputs[first.input], return_index=True)[1]
                times = as_times(column(self.model.data, first.input.column)).iloc[which]
                found[term.name] = pd.Series(which, pd.Index(plain_times(times), name=times.name))
        return found

    def trends(self, level: float = 0.95) -> pd.DataFrame:
        """The terms that vary in time alone, such as ``rw1(year)``, on the model's scale."""
        tables = []
        for name, which in self.trend_rows().items():
            rows, times = self.model.rows.take(which.to_numpy()), which.index
            request = Request.of(self, "concentration", level, None, (), name)
            table = pd.DataFrame(
                self.summarise(rows, request, lambda _: None).T, columns=request.names
            )
            tables.append(table.assign(term=name, time=times).set_index(["term", "time"]))
        return pd.concat(tables) if tables else pd.DataFrame()
