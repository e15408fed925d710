"""A fitted model: its posterior, and everything that is predicted from it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesaq import progress
from bayesaq.data.columns import column
from bayesaq.data.times import as_times, plain_times
from bayesaq.errors import ConvergenceWarning, check_between, check_count
from bayesaq.files import PathLike
from bayesaq.geography.points import check_points
from bayesaq.mesh import sizing
from bayesaq.posterior import diagnostics, maps
from bayesaq.posterior.conditional import Part
from bayesaq.posterior.density import positions_of, starts
from bayesaq.posterior.pointwise import Pointwise
from bayesaq.posterior.predictive import Predictive
from bayesaq.posterior.request import Request, statistics
from bayesaq.posterior.rows import Rows
from bayesaq.posterior.samples import Samples
from bayesaq.posterior.support import SIZE, choose_support
from bayesaq.resources import check_memory
from bayesaq.wording import quoted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayesaq.mesh.mesh import Mesh
    from bayesaq.posterior.model import Model


class Fit:
    """The posterior of a `Model`. Get one from `Model.fit` or `load`.

    Attributes
    ----------
    posterior
        Draws of the coefficients and hyperparameters, by chain and draw.
    sample_stats
        The sampler's own statistics.
    method
        "independence", "nuts", "mode", or "exact" when no hyperparameter is left to sample.
    """

    def __init__(
        self,
        model: "Model",
        posterior: xr.Dataset,
        sample_stats: xr.Dataset,
        support: np.ndarray,
        method: str,
        seed: int,
        sampler_problems: Sequence[str],
    ) -> None:
        self.model, self.posterior, self.sample_stats = model, posterior, sample_stats
        self.support, self.method, self.seed = support, method, seed
        self.sampler_problems = list(sampler_problems)

    @classmethod
    def of(cls, model: "Model", samples: Samples, names: Sequence[str], seed: int) -> Self:
        """Label a sampler's draws. ``names`` are those of the sampled hyperparameters."""
        chains, draws, _ = samples.positions.shape
        coefficients = model.encoder.covariates.names
        values = dict(zip(coefficients, np.moveaxis(samples.coefficients, 2, 0), strict=True))
        sampled = dict(zip(names, np.moveaxis(samples.values, 2, 0), strict=True))
        for name in model.program.hyperparameters:
            values[name] = (
                sampled[name]
                if name in sampled
                else np.full((chains, draws), model.priors[name], float)
            )
        support, nearest = choose_support(samples.positions.reshape(chains * draws, len(names)))

        def dataset(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
            variables = {name: (("chain", "draw"), np.array(x)) for name, x in arrays.items()}
            return xr.Dataset(variables, {"chain": np.arange(chains), "draw": np.arange(draws)})

        sampler = samples.statistics | {"support": nearest.reshape(chains, draws)}
        return cls(
            model,
            dataset(values),
            dataset(sampler),
            support,
            samples.method,
            seed,
            samples.problems,
        )

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        return f"<Fit of {self.model.formula} by method {self.method}{state}>\n{self._table(0.95)}"

    @property
    def mesh(self) -> "Mesh | None":
        """The mesh of the Matérn fields, if they have one."""
        return self.model.mesh

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        table = pd.DataFrame(np.nan, list(self.posterior), ["ess", "r_hat"])
        varied = [name for name in table.index if not isinstance(self.model.priors.get(name), Real)]
        if self.method != "mode" and varied:
            chains = np.stack([self.posterior[name] for name in varied], axis=2)
            table.loc[varied] = np.column_stack(
                [diagnostics.ess(chains), diagnostics.r_hat(chains)]
            )
        return table

    @property
    def _faults(self) -> pd.Series:
        """For each parameter, what is wrong with its draws."""
        table = self._diagnostics
        few = np.where(
            table["ess"] < diagnostics.LEAST_ESS, f"ess under {diagnostics.LEAST_ESS} ", ""
        )
        apart = np.where(
            table["r_hat"] > diagnostics.MOST_R_HAT, f"r_hat over {diagnostics.MOST_R_HAT}", ""
        )
        return (
            pd.Series(np.char.add(few, apart), table.index)
            .str.strip()
            .str.replace(" r_", " and r_")
        )

    @property
    def problems(self) -> list[str]:
        """Why the fit has not converged. Empty if it has."""
        faults = self._faults[self._faults != ""]
        found = [
            f"{fault} for {quoted(names)}" for fault, names in faults.groupby(faults).groups.items()
        ]
        return self.sampler_problems + found

    @property
    def converged(self) -> bool:
        """Whether every parameter has an ESS of 400 or more and an R-hat of 1.01 or less."""
        return not self.problems

    def warn_unless_converged(self) -> None:
        """Give a `ConvergenceWarning` that names the parameters at fault."""
        if not self.converged:
            warnings.warn(
                f"The fit has not converged: {'; '.join(self.problems)}. Fit with more draws, or "
                "give those parameters firmer priors, or drop their terms.",
                ConvergenceWarning,
                stacklevel=3,
            )

    @cached_property
    def mesh_accuracy(self) -> list[sizing.Accuracy]:
        """How well the mesh reproduces the Matérn field, at the median of each range."""
        model = self.model
        if model.mesh is None:
            return []
        polygons = None if model.region is None else model.plane.shapes(model.region)
        ranges = [float(self.posterior[name].median()) for name in model.ranges]
        return [sizing.measure(model.mesh, each, model.encoder.sites, polygons) for each in ranges]

    @property
    def mesh_problems(self) -> list[str]:
        """How the mesh is too coarse or too narrow. Empty if it is neither."""
        return [complaint for each in self.mesh_accuracy if (complaint := each.complaint())]

    def _table(self, level: float) -> pd.DataFrame:
        check_between("level", level, 0, 1)
        draws = pd.DataFrame({name: x.to_numpy().ravel() for name, x in self.posterior.items()})
        lower, upper = draws.quantile([(1 - level) / 2, (1 + level) / 2]).to_numpy()
        table = pd.DataFrame(
            {"mean": draws.mean(), "sd": draws.std(), "lower": lower, "upper": upper}
        )
        if self.method == "mode":
            table.loc[list(starts(self.model.program)), ["sd", "lower", "upper"]] = np.nan
        table = table.join(self._diagnostics).rename_axis("parameter")
        if not self.converged:
            faults = (
                self._faults
                if not self.sampler_problems
                else pd.Series("; ".join(self.problems), table.index)
            )
            table["warning"] = ("not converged: " + faults).where(faults != "", "")
        table.attrs = {"converged": self.converged, "method": self.method, "level": level}
        return table

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each parameter: mean, sd, a central interval, bulk ESS and R-hat.

        A fit that has not converged has a ``warning`` column too.
        """
        self.warn_unless_converged()
        return self._table(level)

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """The draws of the sampled hyperparameters, chain after chain."""
        names, count = starts(self.model.program), self.sample_stats["lp"].size
        return pd.DataFrame(
            {name: self.posterior[name].data.ravel() for name in names}, range(count)
        )

    @cached_property
    def positions(self) -> np.ndarray:
        """The same draws, unconstrained as the sampler sees them."""
        return np.asarray(positions_of(self.model.program, self.hyperparameters.to_numpy()))

    @cached_property
    def predictive(self) -> Predictive:
        """The layer from which all predictions come."""
        return self.model.predictive(self.hyperparameters.to_numpy()[self.support])

    @cached_property
    def pointwise(self) -> Pointwise:
        """Each training row's distribution, from which leave-one-out quantities come."""
        return Pointwise.of(self)

    @property
    def terms(self) -> dict[str, Part]:
        """The parts that add up to the predictor, by name. "fixed" is covariates and offset."""
        covariates, terms = self.model.encoder.covariates, self.predictive.terms
        slopes = [spec.name for spec in covariates.slopes.values()]
        owners = np.array(["fixed"] * (len(covariates.names) - len(slopes)) + slopes, str)
        return {
            name: Part(
                [i for i, term in enumerate(terms) if term.name == name],
                owners == name,
                name == "fixed",
            )
            for name in dict.fromkeys(["fixed", *(term.name for term in terms)])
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
            with progress.bar("Predicting", SIZE * len(places)) as advance:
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
                members = np.arange(n) % SIZE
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

    @cached_property
    def idata(self) -> Any:
        """The fit for ArviZ: see the manual's page on fitting for what it holds."""
        from bayesaq.posterior.idata import everything

        return everything(self)

    def plot(self) -> "Figure":
        """Draw the posterior of each parameter, chain by chain."""
        from bayesaq.plots.posterior import plot_posterior

        return plot_posterior({str(name): x.to_numpy() for name, x in self.posterior.items()})

    def save(self, path: PathLike) -> None:
        """Write the fit, with its data and mesh, to one netCDF file that `load` reads."""
        from bayesaq.posterior.storage import save

        save(self, path)
