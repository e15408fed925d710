"""A fitted ensemble."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import geopandas as gpd
import numpy as np
import pandas as pd
import xarray as xr

from bayesaq.algebra.mixtures import Mixture
from bayesaq.ensembles import saving
from bayesaq.ensembles.calibration import Calibration
from bayesaq.ensembles.configuration import Configuration
from bayesaq.ensembles.inputs import pieces
from bayesaq.ensembles.learning.training import Trained
from bayesaq.ensembles.stages import Stages
from bayesaq.ensembles.weighting.blend import BlendRows, program_of
from bayesaq.ensembles.weighting.blending import Blending
from bayesaq.ensembles.weighting.forms import FORMS, BlendInputs
from bayesaq.ensembles.weighting.weight_maps import typical_inputs, weights_on_grid
from bayesaq.errors import (
    InputError,
    check_between,
    check_choice,
)
from bayesaq.estimators import map_context, maps
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.request import Request, name_and_unit
from bayesaq.estimators.scores import r_squared
from bayesaq.geography.grids import Grid
from bayesaq.geography.plane import CrsLike
from bayesaq.geography.regions import ShapesLike, as_region
from bayesaq.plots.names import label
from bayesaq.programs.program import FormulaProgram
from bayesaq.runtime.display import card
from bayesaq.runtime.progress import Advance, silenceable
from bayesaq.runtime.wording import quoted

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target
    from bayesaq.plots.thematic import MapStyle


_ROWS = 70_000
PLOTS = ("weights", "importance", "errors", "curves")


def _scores(observed: np.ndarray, predictions: list[np.ndarray], index: pd.Index) -> pd.DataFrame:
    rows = [[r_squared(observed, x), np.sqrt(np.mean((observed - x) ** 2))] for x in predictions]
    return pd.DataFrame(rows, index, ["r2", "rmse"])


class EnsembleFit(Predictor):
    """The fit of an `Ensemble`. Get one from `Ensemble.fit` or `load`.

    Attributes
    ----------
    calibration
        The regression calibration that its predictions have, if ``land_use`` was given.
    model, configuration
        The readings, and the options with which they were fitted.
    seed
        Of the fit, and the default for its draws.
    stages
        The trained learners, with what prepares their features.
    evidence
        The learners' out-of-fold predictions, to which the blend was fitted.
    blending
        The learners' weights, and the spread of the errors.
    """

    kind = "ensemble fit"

    def __init__(
        self,
        model: BaseModel,
        configuration: Configuration,
        seed: int,
        stages: Stages,
        evidence: BlendInputs,
        blending: Blending,
        calibration: Calibration | None = None,
    ) -> None:
        self.model, self.seed, self.stages, self.evidence = model, seed, stages, evidence
        self.configuration, self.blending, self.calibration = configuration, blending, calibration

    @property
    def problems(self) -> list[str]:
        """Why the fit has not converged. Empty if it has."""
        if not self.blending.rising:
            return []
        return [f"the blend's density still rises along {quoted(self.blending.rising)}"]

    def __repr__(self) -> str:
        return f"<Fit of {str(self.model)[1:]}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return card(self, self.summary())

    def _correction(self, table: gpd.GeoDataFrame, evidence: BlendInputs) -> np.ndarray | float:
        """What calibration adds on the model's scale, to move the mean on the data's."""
        if self.calibration is None:
            return 0.0
        response = self.model.response
        before = response.moments(self.blending.mixture(evidence, True))[0]
        after = self.calibration(table, before).to_numpy()
        if response.transform:
            after = np.maximum(after, (before + response.shift) / 10 - response.shift)
        return response.forward(after) - response.forward(before)

    def marginals(
        self, table: gpd.GeoDataFrame, request: Request, advance: Advance
    ) -> Iterator[tuple[np.ndarray, Mixture]]:
        for rows, evidence in self._evidence(table):
            mixture = self.blending.mixture(evidence, request.noise == "measurement")
            means = mixture.means + self._correction(table.iloc[rows], evidence)
            yield rows.start + np.arange(means.shape[1]), mixture._replace(means=means)
            advance(means.shape[1])

    def realisations(
        self,
        table: gpd.GeoDataFrame,
        request: Request,
        numbers: np.ndarray,
        seed: int,
        advance: Advance,
    ) -> np.ndarray:
        signs = (1, -1) if request.mirrored else (1,)
        table = table.iloc[: len(table) // len(signs)]  # The learners see a mirrored row once.
        result = np.empty((len(numbers), len(signs), len(table)))
        measurement, span = request.noise == "measurement", self.evidence.points.steps.max()
        for rows, evidence in self._evidence(table):
            correction = self._correction(table.iloc[rows], evidence)
            for half, sign in enumerate(signs):
                drawn = self.blending.draws(evidence, measurement, numbers, seed, span, sign)
                result[:, half, rows] = drawn + correction
                advance(drawn.size)
        return result.reshape(len(numbers), len(signs) * len(table))

    def extrapolated(self, table: gpd.GeoDataFrame) -> np.ndarray | None:
        """Which rows have a covariate outside the training range.

        Parameters
        ----------
        table
            Points, with the covariates.

        Returns
        -------
        numpy.ndarray or None
            A truth value for each row, or None without covariates.
        """
        encoding, aod = self.stages.filler.predictors.covariates, self.stages.aod
        return encoding.outside(aod(table) if aod else table) if encoding.levels else None

    def to_groups(self) -> dict[str, xr.Dataset]:
        """The fit, with its data and recipe, as the groups of a file."""
        blending = replace(self.blending, residual=self.blending.residual.settled)
        parts = [self.seed, self.stages, self.evidence, blending, self.calibration]
        return saving.to_groups(self.model, self.configuration, parts)

    @property
    def names(self) -> list[str]:
        """The learners' names."""
        return list(self.stages.learners)

    @property
    def program(self) -> FormulaProgram:
        """The blend's NumPyro program."""
        return program_of(
            self.blending.blend.form,
            self.stages.sites,
            self.configuration.priors,
            self.stages.plane.metric,
        )

    def _evidence(self, table: gpd.GeoDataFrame) -> Iterator[tuple[slice, BlendInputs]]:
        return ((x, self.stages.evidence(table.iloc[x])) for x in pieces(len(table), _ROWS))

    def learners(self, places: gpd.GeoDataFrame | None = None) -> pd.DataFrame:
        """Each learner's predictions, on the data's scale.

        Parameters
        ----------
        places
            A GeoDataFrame of points, with the time and the covariates. By default, the data.
            Those are predicted by models that never saw a row's site.

        Returns
        -------
        pandas.DataFrame
            A column for each learner, under the places' index.
        """
        table = self._places(places)
        if places is None:
            found = [self.evidence.predictions[: len(table)]]
        else:
            found = [np.empty((0, len(self.names)))]
            found += [each.predictions for _, each in self._evidence(table)]
        return pd.DataFrame(self.model.response.back(np.vstack(found)), table.index, self.names)

    def _blended(self, blending: Blending) -> np.ndarray:
        """The mean of each reading, from a blend that never saw its site."""
        means = blending.held_out(self.evidence, self.stages.readings.folds, self.model.response)
        return means[: len(self.model.data)]

    @cached_property
    def out_of_site(self) -> pd.DataFrame:
        """The readings, beside what each learner and their blend make of them from other sites."""
        observed = self.model.response.observed(self.model.data).to_numpy()
        table = self.learners()
        table.insert(0, "observed", observed, allow_duplicates=True)
        table.insert(
            table.shape[1], "ensemble", self._blended(self.blending), allow_duplicates=True
        )
        return table

    @property
    def imputed(self) -> gpd.GeoDataFrame:
        """The rows whose response came from PM10, with that value and the weight that it had."""
        table, ratio, readings = self.configuration.coarse, self.stages.ratio, self.stages.readings
        return ratio(table).assign(imputed_weight=readings.weights.min()) if ratio else table

    def filling_scores(self) -> pd.DataFrame:
        """For each column with gaps: the share that was filled, and its R² at held-out sites.

        Returns
        -------
        pandas.DataFrame
            The columns ``missing`` and ``r2``.
        """
        model, aod, ratio = self.model, self.stages.aod, self.stages.ratio
        scores = self.stages.filler.scores(aod(model.data) if aod else model.data)
        if aod:
            scores.loc[aod.aod.column] = aod.aod.screened(model.data).isna().mean(), aod.r2
        if ratio:
            scores.loc[ratio.pm25] = 1 - self.stages.readings.measured.mean(), ratio.scores["r2"]
        return scores

    @property
    def unused(self) -> list[str]:
        """The covariates that the learners were not shown: constant, or static and of no help."""
        return [name for name in self.configuration.predictors if name not in self.stages.seen]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The learners' overall weights, the safeguard's choices and the blend's hyperparameters.

        Parameters
        ----------
        level
            The probability of the credible intervals.

        Returns
        -------
        pandas.DataFrame
            The posterior ``mean``, ``sd``, ``lower`` and ``upper`` of each parameter.
        """
        check_between("level", level, 0, 1)
        typical = typical_inputs(self.evidence, self.stages.sites)
        return self.blending.summary(typical, self.names, level)

    def learner_scores(self) -> pd.DataFrame:
        """The out-of-site R² and RMSE of each learner and of the blend, and the tuned settings.

        Settings and hyperparameters were chosen on these rows. `cross_validate` has no such bias.

        Returns
        -------
        pandas.DataFrame
            The columns ``r2``, ``rmse`` and ``settings``, by learner.
        """
        table = self.out_of_site
        observed, *columns = table.to_numpy().T
        scores = _scores(observed, columns, pd.Index(table.columns[1:], name="learner"))
        tuned = [
            x.settings if isinstance(x, Trained) else "" for x in self.stages.learners.values()
        ]
        return scores.assign(settings=[*tuned, ""])

    @silenceable
    def compare_blends(self, *, progress: bool = True) -> pd.DataFrame:
        """The out-of-site R² and RMSE of each kind of blend, and of the learners' plain average.

        Parameters
        ----------
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        pandas.DataFrame
            The columns ``r2`` and ``rmse``, by blend.
        """
        readings, table = self.stages.readings, self.out_of_site.to_numpy()
        training = BlendRows(self.evidence, readings.values, readings.weights)
        found = {"average": table[:, 1:-1].mean(axis=1)}
        for kind in FORMS:
            if kind == self.configuration.blend:
                found[kind] = table[:, -1]
            else:
                options = self.stages.plane, kind, self.configuration.width, None, self.seed
                found[kind] = self._blended(Blending.fit(training, readings.folds, *options))
        return _scores(table[:, 0], list(found.values()), pd.Index(found, name="blend"))

    def importance(self) -> pd.DataFrame:
        """Permutation importance: the relative rise in out-of-site MSE if a feature is shuffled.

        Returns
        -------
        pandas.DataFrame
            A row for each feature, and a column for each learner that works on features.
        """
        return self.stages.importance(np.random.default_rng(self.seed))

    def width_effects(self) -> pd.DataFrame:
        """The factor on the monthly residual sd of a covariate 1 sd below or above its mean.

        Returns
        -------
        pandas.DataFrame
            The factors ``low`` and ``high``, by covariate.
        """
        return self.blending.spread.monthly.effects(self.stages.modifiers)

    def weights(self, places: gpd.GeoDataFrame | None = None) -> pd.DataFrame:
        """Each learner's weight, at each row's place, time and concentration.

        Parameters
        ----------
        places
            A GeoDataFrame of points, with the time and the covariates. By default, the data.

        Returns
        -------
        pandas.DataFrame
            Its columns are ``mean`` and ``sd``, each by learner.
        """
        table = self._places(places)
        found = [np.hstack(self.blending.weights(x)) for _, x in self._evidence(table)]
        columns = pd.MultiIndex.from_product([["mean", "sd"], self.names])
        return pd.DataFrame(np.vstack([np.empty((0, len(columns))), *found]), table.index, columns)

    def weight_map(
        self,
        region: ShapesLike | None = None,
        resolution: float | None = None,
        crs: CrsLike | None = None,
    ) -> xr.Dataset:
        """Map the weights at the usual concentration, season and covariates.

        Parameters
        ----------
        region, resolution, crs
            As in `map`. No covariate is needed.

        Returns
        -------
        xarray.Dataset
            The weights' ``mean`` and ``sd`` by ``(learner, y, x)``.
        """
        model = self.model
        region = maps.default_region(model) if region is None else as_region(region)
        plane = maps.map_plane(model, region, crs)
        grid = Grid.over(region, resolution, plane)
        surface = weights_on_grid(self.blending, self.evidence, self.names, grid, self.stages.plane)
        context = map_context.outline(region, grid) | map_context.sites(model.data, grid)[0]
        return surface.assign_attrs(context, quantity="Weights of the learners")

    def plot(
        self, kind: str = "weights", *, ax: "Target" = None, **style: "Unpack[MapStyle]"
    ) -> "Drawn":
        """Draw the fit.

        Parameters
        ----------
        kind
            "weights" (maps of them and their sd), "importance", "errors" (their densities) or
            "curves" (the predictions against the readings).
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.
        **style
            For a map: its colours, breaks, title, overlays and so on, as in `plot_map`.

        Returns
        -------
        matplotlib.figure.Figure
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots import ensembles as plots
        from bayesaq.plots.thematic import refuse_style

        check_choice("kind", kind, PLOTS)
        if kind == "weights":
            return plots.plot_weights(self.weight_map(), ax, style)
        refuse_style(style)
        if kind == "importance":
            if (importance := self.importance()).empty:
                raise InputError("No learner of this ensemble works on features.")
            return plots.plot_importance(importance, ax)
        draw = plots.plot_errors if kind == "errors" else plots.plot_curves
        return draw(
            self.out_of_site, label(*name_and_unit(self.model.response, self.model.data)), ax
        )
