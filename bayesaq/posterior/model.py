"""A formula bound to monitor data."""

import copy
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from numpyro import infer

from bayesaq.algebra.kernels import ExactMatern, Kernel
from bayesaq.algebra.spde import MeshMatern
from bayesaq.data.columns import column, in_row_order
from bayesaq.data.times import TimeAxis, as_times
from bayesaq.errors import InputError, MeshWarning, check_between, check_choice, check_count
from bayesaq.geography.plane import Plane, as_crs, diameter
from bayesaq.geography.points import check_network, check_points
from bayesaq.geography.regions import as_region
from bayesaq.mesh import sizing
from bayesaq.mesh.mesh import Mesh
from bayesaq.posterior import inference
from bayesaq.posterior.density import Density, replay, starts
from bayesaq.posterior.design import Design, Room
from bayesaq.posterior.fit import Fit
from bayesaq.posterior.groups import Kernels
from bayesaq.posterior.identification import check_identified
from bayesaq.posterior.modes import Mode, find_modes
from bayesaq.posterior.predictive import Predictive, prior_draws
from bayesaq.posterior.rows import Encoder, Rows
from bayesaq.programs import defaults
from bayesaq.programs.formula import parse
from bayesaq.programs.program import FormulaProgram, check_priors
from bayesaq.programs.terms import Gaussian
from bayesaq.resources import blas_threads, check_memory
from bayesaq.wording import counted, quoted

#: With more sites, the exact kernel is quicker than a mesh that is fine enough.
_MAX_MESHED_SITES = 150
_WEIGHT_COLUMN = "_weight"


class Frozen(NamedTuple):
    """Choices that a model makes from its data, which a saved fit keeps."""

    plane: Plane
    axes: dict[str, TimeAxis]
    coefficient_prior: defaults.CoefficientPrior
    mesh: Mesh | None
    default_priors: Mapping[str, Any]


class Model:
    """A spatio-temporal model of monitor readings.

    Parameters
    ----------
    formula
        Such as ``"log(pm10) ~ temperature + spacetime(date)"``.
    data
        A GeoDataFrame of points, with a row for each reading. Rows without a response are left
        out, and listed in `left_out`.
    region
        Polygons over which predictions will be wanted, so that the mesh covers them.
    mesh
        The mesh for ``matern()``. By default one is sized from the data; "exact" uses none.
    likelihood
        "normal".
    priors
        By parameter name: a NumPyro distribution, or a number at which to fix the parameter.
    weights
        A column's name or an array. A row's noise variance is ``noise_sd ** 2 / weight``.

    Attributes
    ----------
    table
        The data as given.
    data
        The rows that are fitted.
    left_out
        The index labels of the others.
    priors
        The prior of every hyperparameter, and of the coefficients that were given one.
    program
        The NumPyro program that the formula compiles to.
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        region: Any = None,
        mesh: Mesh | Literal["exact"] | None = None,
        likelihood: str = "normal",
        priors: Mapping[str, Any] | None = None,
        weights: str | ArrayLike | None = None,
        _frozen: Frozen | None = None,
    ) -> None:
        check_choice("likelihood", likelihood, ["normal"])
        if not (
            mesh is None or isinstance(mesh, Mesh) or (isinstance(mesh, str) and mesh == "exact")
        ):
            raise InputError(
                f'mesh is {mesh!r}; give a Mesh, "exact", or nothing to have one built.'
            )
        data = check_points(data, "data")
        if not (weights is None or isinstance(weights, str)):
            if np.shape(weights) != (len(data),):
                raise InputError(
                    f"weights has shape {np.shape(weights)}, for {counted(len(data), 'row')}."
                )
            data = data.assign(**{_WEIGHT_COLUMN: in_row_order(weights, data.index)})
            weights = _WEIGHT_COLUMN
        self.formula, self.likelihood, self.weights = formula, likelihood, weights
        self.parsed = parse(formula, data)
        self.response = self.parsed.response
        self.region = None if region is None else as_region(region)

        observed = self.response.observed(data)
        self.table = data.copy()
        self.data = self.table[observed.notna().to_numpy()]
        self.left_out = data.index[observed.isna()]
        if len(self.data) < 3:
            raise InputError(
                f"A model needs 3 readings, and {self.response.column!r} has {len(self.data)}."
            )
        check_network(self.data.geometry)
        self._given_mesh, self.given_priors = mesh, dict(priors or {})
        self._whole: tuple[Model, np.ndarray] | None = None
        if _frozen:
            self.plane, axes, _, self.mesh, _ = _frozen
        else:
            self.plane = (
                Plane(mesh.crs or as_crs(data.crs))
                if isinstance(mesh, Mesh)
                else Plane.centred(self.data.geometry)
            )
            axes = {
                name: TimeAxis.of(column(self.data, name), step)
                for name, step in self.parsed.times.items()
            }
        self.encoder = Encoder(self.parsed, self.data, self.plane, axes, self.weights)
        self.rows = self.encoder(self.data)
        self.values = self.response.forward(self.response.observed(self.data).to_numpy())
        check_identified(self)
        if not self.sizes_mesh:
            self.check_places(self.rows.places)
        self._compile(_frozen)

    def _compile(self, frozen: Frozen | None) -> None:
        """Make the program, with default priors that are scaled to the rows."""
        covariates, response = self.encoder.covariates, self.values - self.rows.offset
        terms = [(spec, covariates.loadings(spec)) for spec in self.parsed.terms]
        scales = defaults.Scales(
            response=response.std(),
            noise=response.std() * np.sqrt(self.encoder.usual_weight),
            extent=round(diameter(self.encoder.sites), 4),
            spans={name: steps[-1] for name, steps in self.encoder.times.items()},
            loadings={key: np.sqrt(np.mean(each**2)) for key, each in self.rows.loadings.items()},
        )
        usual = defaults.hyperparameter_defaults(terms, scales)
        priors = {**(frozen.default_priors if frozen else {}), **self.given_priors}
        check_priors(priors, usual, covariates.names)
        self.priors = {name: default.prior for name, default in usual.items()} | dict(priors)
        stated = [name for name in covariates.names if name in priors]
        guesses = dict.fromkeys(stated, 0.0) | {name: each.start for name, each in usual.items()}
        coefficients = (
            frozen.coefficient_prior
            if frozen
            else defaults.coefficient_prior(covariates.names, stated, self.rows.fixed, response)
        )
        self.program = FormulaProgram.of(terms, self.priors, guesses, coefficients, stated)

    def __repr__(self) -> str:
        sizes = [counted(len(self.data), "reading"), counted(len(self.encoder.sites), "site")]
        sizes += [
            f"{counted(len(steps), 'value')} of {name}"
            for name, steps in self.encoder.times.items()
        ]
        if len(self.left_out):
            sizes.append(f"{counted(len(self.left_out), 'row')} without a response left out")
        return f"<Model {self.formula}: {', '.join(sizes)}>"

    @property
    def ranges(self) -> list[str]:
        """The names of the Matérn ranges."""
        factors = [factor for term in self.parsed.terms for factor in term.factors]
        return list(dict.fromkeys(str(each.parameter) for each in factors if each.kind == "matern"))

    @property
    def covariates(self) -> list[str]:
        """The columns that a prediction needs, beside places and times."""
        return [name for name in self.encoder.covariates.inputs if name not in self.encoder.times]

    @cached_property
    def times(self) -> pd.DataFrame:
        """The times in the data, in order. The time column with most values comes first."""
        names = sorted(self.encoder.times, key=lambda name: -len(self.encoder.times[name]))
        if not names:
            return pd.DataFrame(index=[0])
        table = pd.DataFrame({name: as_times(column(self.data, name)).array for name in names})
        return table.drop_duplicates(names[0]).sort_values(names[0], ignore_index=True)

    def _design(self, matern: Kernel, like: Callable[["Model"], Design]) -> Design:
        """``like`` picks the design whose shapes to take, if this model is a part of another."""
        terms, room = replay(self.program, starts(self.program)).terms, None
        if self._whole:
            whole, kept = self._whole
            template = like(whole)
            cells, examples = np.unique(template.cells, return_index=True)
            lacking = whole.data.iloc[examples[~np.isin(cells, template.cells[kept])]]
            times = np.zeros(len(lacking))
            if template.axis and len(lacking):
                name = template.axis.column
                times = self.encoder.axes[name].steps(column(lacking, name))
            room = Room(template, times)
        return Design(terms, self.rows, self.values, Kernels(self.encoder.times, matern), room)

    @cached_property
    def _exact_design(self) -> Design:
        return self._design(ExactMatern(1.0), lambda whole: whole._exact_design)

    def subset(self, rows: ArrayLike, **changes: Any) -> "Model":
        """The same model of some rows of `data`, given by position, as if built from them alone.

        Default priors, scalings and the default mesh come from those rows. It shares this model's
        compiled code. Keywords replace those that the model was given.
        """
        options: dict[str, Any] = {
            "region": self.region,
            "mesh": self._given_mesh,
            "priors": self.given_priors,
        }
        part = Model(
            self.formula,
            self.data.iloc[rows],
            likelihood=self.likelihood,
            weights=self.weights,
            **options | changes,
        )
        part._whole = self, np.asarray(rows)
        return part

    def predictive(self, support: np.ndarray, design: Design | None = None) -> Predictive:
        """Predictions that mix over the rows of ``support``: values of the hyperparameters."""
        names, members = starts(self.program), [tuple(each) for each in support.tolist()]
        runs = {x: replay(self.program, dict(zip(names, x, strict=True))) for x in set(members)}
        stated = isinstance(self.priors["noise_sd"], Real)
        return Predictive(
            design or self.design, [runs[x] for x in members], self.encoder.usual_weight, stated
        )

    def moved(self, places: np.ndarray, run: Gaussian) -> Predictive:
        """Predictions for one run of the program, had the rows been at other places."""
        kernels = Kernels(self.encoder.times, ExactMatern(1.0))
        design = Design(run.terms, self.rows.moved(places), self.values, kernels)
        return Predictive(design, [run], self.encoder.usual_weight, False)

    @cached_property
    def _pilot(self) -> tuple[Mode, np.ndarray]:
        """The mode under the exact kernel, and the Matérn ranges 1.5 sd to either side of it."""
        design = self._exact_design
        density = Density(self.program, design)
        with (
            blas_threads(design.layout.size),
            inference.stage(density, "Sizing the mesh", None, True),
        ):
            mode = find_modes(density, np.random.default_rng(0), tolerance=0.05)[0]
        moves = np.outer([0, 1.5], np.sqrt(np.diag(mode.covariance)))
        values = dict(
            zip(density.names, density.points(mode.position + moves).values.T, strict=True)
        )
        return mode, np.array(
            [values.get(n, np.full(2, self.priors[n], object)) for n in self.ranges], float
        )

    @property
    def sizes_mesh(self) -> bool:
        """Whether the mesh is the model's own choice."""
        return self._given_mesh is None

    @cached_property
    def mesh(self) -> Mesh | None:
        """The mesh of the Matérn fields, or None if they use the exact kernel or there are none.

        Unless one was given, the first use runs a quick fit with the exact kernel to learn the
        range. The exact kernel stays where a fine enough mesh would be the slower of the two.
        """
        if not self.sizes_mesh:
            return self._given_mesh if isinstance(self._given_mesh, Mesh) else None
        if not self.ranges or len(self.encoder.sites) > _MAX_MESHED_SITES:
            return None
        return self._mesh_for(self._pilot[1])

    def _mesh_for(self, ranges: np.ndarray) -> Mesh | None:
        sites = self.encoder.sites
        return sizing.mesh_for(self.plane, sites, self.region, ranges.min(), ranges.max())

    @cached_property
    def design(self) -> Design:
        """The rows, arranged for the solver that suits them."""
        if self.mesh is None or not self.ranges:
            return self._exact_design
        sites, vertices = self.encoder.sites, len(self.mesh.vertices)
        check_memory(
            32 * vertices * min(vertices, 20 * len(sites)),
            f"A mesh of {vertices:,} vertices under {len(sites):,} sites",
            'Use a coarser mesh, or mesh="exact".',
        )
        with blas_threads(len(sites) * 10):
            matern = MeshMatern(sizing.elements(self.mesh), sites, faithful=self.sizes_mesh)
            return self._design(matern, lambda whole: whole.design)

    def check_places(self, places: np.ndarray) -> None:
        """Refuse places that are off the mesh."""
        if self.ranges and self.mesh is not None:
            self.mesh.check_covers(places)

    def encode(self, places: Any) -> Rows:
        """The rows of a table of points, if the model can predict at them."""
        rows = self.encoder(places)
        self.check_places(rows.places)
        return rows

    def fit(
        self,
        seed: int = 0,
        *,
        method: str = "auto",
        draws: int | None = None,
        chains: int = 4,
        progress: bool = True,
    ) -> Fit:
        """Draw from the posterior.

        Parameters
        ----------
        seed
            The same seed gives the same fit.
        method : {"auto", "nuts", "mode"}
            "auto" runs independence Metropolis chains, and NUTS if those do poorly. "mode" fixes
            the hyperparameters at their posterior mode, and so understates uncertainty.
        draws
            For each chain. By default, as many as convergence takes.
        """
        check_count("seed", seed, 0)
        check_choice("method", method, inference.METHODS)
        check_count("chains", chains)
        if draws is not None:
            check_count("draws", draws, 4)
            check_memory(
                200.0 * draws * chains * (len(self.priors) + self.rows.fixed.shape[1]),
                f"Keeping {draws:,} draws a chain",
                "Ask for fewer.",
            )

        fit = self.sample(seed, method, draws, chains, progress)
        for problem in fit.mesh_problems:
            warnings.warn(problem, MeshWarning, stacklevel=2)
        fit.warn_unless_converged()
        return fit

    def sample(self, seed: int, method: str, draws: int | None, chains: int, progress: bool) -> Fit:
        """The work of `fit`, without its checks and warnings."""

        def run(model: Model) -> Fit:
            density = Density(model.program, model.design)
            if progress:
                inference.announce(density, method, chains, draws)
            start = model._pilot[0].position if "_pilot" in vars(model) else None
            with blas_threads(model.design.layout.size):
                rng = np.random.default_rng(seed)
                samples = inference.infer(density, method, chains, draws, start, rng, progress)
            return Fit.of(model, samples, density.names, seed)

        fit = run(self)
        if not (self.sizes_mesh and fit.mesh_problems):
            return fit
        # The posterior's ranges are not the pilot's.
        ranges = fit.posterior[self.ranges].quantile([0.25, 0.9]).to_dataarray().to_numpy()
        remeshed = copy.copy(self)
        remeshed.mesh = self._mesh_for(ranges)
        del remeshed.design
        return run(remeshed)

    def log_likelihood(self, **parameters: float) -> float:
        """The log marginal likelihood of the transformed response, at the given hyperparameters.

        The Gaussian terms are integrated out, and so are the coefficients, against a flat density
        of one. This is the restricted likelihood that sdmTMB and nlme report.
        """
        names = [name for name in starts(self.program) if name not in self.encoder.covariates.names]
        if set(parameters) != set(names):
            raise InputError(
                f"log_likelihood takes {quoted(names, 30)}, not {quoted(parameters, 30)}."
            )
        for name, value in parameters.items():
            check_between(name, value, 0, 1 if name.endswith("_rho") else np.inf)
        gaussian = replay(
            self.program, starts(self.program) | {n: float(x) for n, x in parameters.items()}
        )
        return self.design.likelihood.restricted(gaussian)

    def prior_draws(self, n: int = 100, *, seed: int = 0, scale: str = "data") -> xr.DataArray:
        """Readings simulated from the prior, at the rows of `data`: ``(draw, row)``.

        The hyperparameters behind each draw are its coordinates.
        """
        check_count("n", n)
        check_count("seed", seed, 0)
        check_choice("scale", scale, ("data", "model"))
        check_memory(
            16.0 * n * len(self.rows), f"{n:,} draws of {len(self.rows):,} rows", "Ask for fewer."
        )
        drawn = jax.device_get(infer.Predictive(self.program, num_samples=n)(jax.random.key(seed)))
        values = {name: drawn[name] for name in starts(self.program)}
        runs = [
            replay(self.program, {name: each[k] for name, each in values.items()}) for k in range(n)
        ]
        readings = prior_draws(self.design, runs, self.rows, seed)
        return xr.DataArray(
            self.response.back(readings) if scale == "data" else readings,
            {"row": self.data.index.to_flat_index().to_numpy()}
            | {k: ("draw", x) for k, x in values.items()},
            ("draw", "row"),
            name=self.response.column,
        )
