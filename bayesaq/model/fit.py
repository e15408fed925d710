"""A fitted model."""

from numbers import Real
from typing import Any, Generic, TypeVar

import pandas as pd
import xarray as xr

from bayesaq.estimators.base import BaseModel
from bayesaq.inference.summary import Sampled
from bayesaq.mesh import sizing
from bayesaq.mesh.mesh import Mesh
from bayesaq.model.idata import arviz_groups
from bayesaq.model.posterior import ModelPosterior
from bayesaq.model.predictor import ModelPredictor
from bayesaq.model.saving import to_groups
from bayesaq.prediction.predictive import Predictive
from bayesaq.programs.program import FormulaProgram

FittedModel = TypeVar("FittedModel", bound=BaseModel)


class Fit(Sampled, ModelPredictor, Generic[FittedModel]):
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
    kind = "fit"

    def __init__(self, model: FittedModel, inference: ModelPosterior) -> None:
        self.model, self.inference = model, inference
        self.specification, self.plan = inference.specification, inference.plan
        self.posterior, self.sample_stats = inference.draws, inference.statistics
        self.method, self.seed = inference.method, inference.seed
        self.sampler_problems = list(inference.problems)

        program, sampled = self.specification.program, self.specification.names
        covariates, names = (
            self.specification.training.encoder.covariates,
            [*map(str, self.posterior)],
        )
        self._fixed = [name for name in names if name not in sampled]
        self._hidden = list(covariates.penalised)
        if self.method == "mode":
            priors = program.priors if isinstance(program, FormulaProgram) else {}
            varied = [name for name in names if name in sampled or name not in covariates.names]
            self._at_mode = [name for name in varied if not isinstance(priors.get(name), Real)]

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        return f"<Fit of {self.model.formula} by method {self.method}{state}>\n{self._table(0.95)}"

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

    @property
    def predictive(self) -> Predictive:
        return self.inference.thinned_predictive

    @property
    def idata(self) -> Any:
        """The fit for ArviZ: see the manual's page on fitting for what it holds."""
        from bayesaq.inference.arviz_data import inference_data

        trends = {name: (self.terms[name], rows) for name, rows in self.trend_rows().items()}
        return self.inference.cache(
            "idata", lambda: inference_data(**arviz_groups(self.inference, trends))
        )

    def to_groups(self) -> dict[str, xr.Dataset]:
        """The fit, with its data and mesh, as the groups of a file."""
        return to_groups(self.model, self.inference)
