"""A fitted model."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, Unpack

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr
from numpyro.distributions import Distribution

from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.maps import default_region
from bayesaq.geography.plane import Drawing
from bayesaq.geography.points import check_points
from bayesaq.inference.marginal_priors import marginal_priors
from bayesaq.inference.summary import Sampled
from bayesaq.mesh import sizing
from bayesaq.mesh.mesh import Mesh
from bayesaq.model.adaptive.findings import findings
from bayesaq.model.idata import arviz_groups
from bayesaq.model.posterior import ModelPosterior
from bayesaq.model.predictor import ModelPredictor
from bayesaq.model.saving import to_groups
from bayesaq.prediction.predictive import Predictive
from bayesaq.programs.aliasing import dropped_note
from bayesaq.programs.parameters import SD_BY_PLACE_AND_SEASON
from bayesaq.programs.program import FormulaProgram

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target
    from bayesaq.plots.thematic import MapStyle

FittedModel = TypeVar("FittedModel", bound=BaseModel)


class Estimates(Sampled):
    """The parameters of a fitted model, of one response or of several."""

    model: BaseModel
    #: The tag by which `load` knows this kind of fit.
    kind: ClassVar[str] = "fit"

    def __init__(self, model: BaseModel, inference: ModelPosterior) -> None:
        self.model, self.inference = model, inference
        self.specification, self.plan = inference.specification, inference.plan
        self.posterior, self.sample_stats = inference.draws, inference.statistics
        self.method, self.seed = inference.method, inference.seed
        self.sampler_problems = list(inference.problems)

        program, sampled = self.specification.program, self.specification.names
        covariates, names = self.specification.training.coefficients, [*map(str, self.posterior)]
        self._fixed = [name for name in names if name not in sampled]
        partial = [name for name in names if "_partial[" in name and name not in covariates.names]
        self._hidden, self._coefficients = [*covariates.penalised, *partial], covariates.names
        if self.method == "mode":
            priors = program.priors if isinstance(program, FormulaProgram) else {}
            varied = [name for name in names if name in sampled or name not in covariates.names]
            self._at_mode = [name for name in varied if not isinstance(priors.get(name), Real)]

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        title = f"<Fit of {self.model.formula} by method {self.method}{state}>"
        dropped = [dropped_note(self.model.dropped_columns)] if self.model.dropped_columns else []
        return "\n".join([title, *self.findings, *dropped, str(self._table(0.95))])

    @property
    def findings(self) -> list[str]:
        """What ``spacetime()`` or ``space()`` found in the data, in sentences that give medians."""
        values = {str(name): float(np.median(each)) for name, each in self.posterior.items()}
        return findings(self.specification, values)

    @property
    def statement(self) -> str:
        """Those sentences as one paragraph."""
        return " ".join(self.findings)

    def _table(self, level: float) -> pd.DataFrame:
        table = super()._table(level)
        table.attrs["findings"] = self.findings
        return table

    def _priors(self) -> Mapping[str, Distribution]:
        model = self.specification
        return marginal_priors(model.program, model.training.coefficients.names)

    @property
    def mesh(self) -> Mesh | None:
        """The mesh of the Matérn fields, if they have one."""
        return self.specification.mesh

    @property
    def mesh_accuracy(self) -> list[sizing.Accuracy]:
        """How well the mesh reproduces the Matérn field, at the median of each range."""
        return self.inference.mesh_accuracy

    @property
    def mesh_problems(self) -> list[str]:
        """How the mesh is too coarse or too narrow. Empty if it is neither."""
        return self.inference.mesh_problems

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """The draws of the sampled hyperparameters, chain after chain."""
        return self.inference.hyperparameters


class Fit(Estimates, ModelPredictor, Generic[FittedModel]):
    """The posterior of a `Model`. Get one from `Model.fit` or `load`.

    Attributes
    ----------
    model
        The model that was fitted, with the mesh that the fit chose.
    plan
        The `Plan` that was followed.
    posterior
        Draws of the coefficients and hyperparameters, by chain and draw.
    sample_stats
        The sampler's own statistics.
    method
        "independence", "blocks", "panel", "nuts", "mode", or "exact" if no hyperparameter is free.
    inference
        The same draws with the engine that conditions on them, from which predictions come.
    """

    model: FittedModel

    def __init__(self, model: FittedModel, inference: ModelPosterior) -> None:
        super().__init__(model, inference)
        #: The positions of its readings among the rows that the engine has.
        self.own_rows = range(len(model.data))

    @property
    def sd_varies(self) -> bool:
        """Whether the sd was found to vary with place or season."""
        return self.specification.problem.rows.sd_surface is not None

    def sd_factors(self, places: gpd.GeoDataFrame) -> pd.Series:
        """How many times its usual size the sd is at some places and times.

        Parameters
        ----------
        places
            Points, as for `predict`.

        Returns
        -------
        pandas.Series
            It is one throughout unless `sd_varies`.
        """
        rows = self.specification.encode(self.model.completed(check_points(places, "places")))
        factors = rows.loading(SD_BY_PLACE_AND_SEASON if self.sd_varies else None)
        return pd.Series(np.array(factors), places.index, name="sd_factor")

    def plot_sd(self, ax: "Target" = None, **style: "Unpack[MapStyle]") -> "Drawn":
        """Map where the sd is larger, apart from the season.

        Parameters
        ----------
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.
        **style
            For a map: its colours, breaks, title, overlays and so on, as in `plot_map`.

        Returns
        -------
        matplotlib.figure.Figure
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots.sds import plot_sd_factors

        model, surface = self.model, self.specification.problem.rows.sd_surface

        sites, polygons, flat = model.plane.drawn(model.sites, model.region)

        def factors(drawn: np.ndarray) -> np.ndarray:
            places = model.plane.places(flat.points(drawn))
            return surface(places, 0 * places.real)[0] if surface else np.ones(len(places))

        if polygons is None and flat.central_meridian is not None:
            polygons = flat.shapes(default_region(model))
        return plot_sd_factors(factors, Drawing(sites, polygons, flat), ax, style)

    @property
    def predictive(self) -> Predictive:
        return self.inference.thinned_predictive

    @property
    def drawing_predictive(self) -> Predictive:
        return self.inference.drawing_predictive

    @property
    def idata(self) -> Any:
        """The fit for ArviZ: see the manual's page on fitting for what it holds."""
        from bayesaq.inference.arviz_data import inference_data

        trends = {name: (self.terms[name], rows) for name, rows in self.trend_rows().items()}
        own = self.posterior, self.model.response.column, self.own_rows
        return self.inference.cache(
            ("idata", self.own_rows),
            lambda: inference_data(**arviz_groups(self.inference, trends, *own)),
        )

    def to_groups(self) -> dict[str, xr.Dataset]:
        """The fit, with its data and mesh, as the groups of a file."""
        return to_groups(self.model, self.inference)
