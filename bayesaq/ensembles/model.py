"""Machine learners and a space-time model, blended with weights that vary over space."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from bayesaq.data.columns import column, complete, match_column
from bayesaq.data.names import Names, as_list, as_names, unique_names
from bayesaq.data.network import sites_of
from bayesaq.data.repeats import copied_rows
from bayesaq.data.sites import SAME_SITE
from bayesaq.ensembles.aod import Aod
from bayesaq.ensembles.calibration import calibrate
from bayesaq.ensembles.configuration import Configuration
from bayesaq.ensembles.encoding import Encoding, levels_of
from bayesaq.ensembles.fit import EnsembleFit
from bayesaq.ensembles.gaps import with_gaps
from bayesaq.ensembles.inputs import time_of, with_columns
from bayesaq.ensembles.learning.learners import (
    Boosting,
    Column,
    Estimator,
    Forest,
    Learner,
    Network,
    Regressor,
    XGBoost,
)
from bayesaq.ensembles.learning.spacetime import SpaceTime
from bayesaq.ensembles.stages import Stages
from bayesaq.ensembles.weighting.blend import BlendRows
from bayesaq.ensembles.weighting.blending import Blending
from bayesaq.ensembles.weighting.forms import FORMS
from bayesaq.ensembles.weighting.spread import WIDTHS
from bayesaq.errors import (
    ConvergenceWarning,
    InputError,
    check_choice,
    check_count,
    user_stacklevel,
)
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.folds import companions
from bayesaq.geography.plane import diameter
from bayesaq.geography.points import check_points
from bayesaq.geography.regions import ShapesLike
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.resources import check_memory
from bayesaq.runtime.wording import counted, quoted

if TYPE_CHECKING:
    from bayesaq.gis.recipe import Recipe

LEARNERS = {each.name: each for each in (Network, Forest, Boosting, XGBoost, SpaceTime)}
DEFAULT = ("network", "forest", "boosting", "spacetime")
#: A learner, its name, the name of a column of predictions, or a scikit-learn regressor.
LearnerLike: TypeAlias = Learner | str | Estimator
_LEAST_SITES, _MOST_LEARNERS = 5, 20


def _learner(given: LearnerLike, table: pd.DataFrame) -> Learner:
    if isinstance(given, Learner):
        return given
    if not isinstance(given, str):
        return Regressor(name=type(given).__name__, estimator=given)
    if given.lower() in LEARNERS:
        return LEARNERS[given.lower()]()
    if match_column(table, given) is None:
        raise InputError(
            f"The learner {given!r} is none of {quoted(LEARNERS)}, nor a column of predictions."
        )
    return Column(name=given)


def as_learners(given: LearnerLike | Sequence[LearnerLike], table: pd.DataFrame) -> list[Learner]:
    """Names, learners and regressors, as learners with distinct names."""
    several = isinstance(given, Sequence | pd.Index | np.ndarray) and not isinstance(given, str)
    listed: Any = given if several else [given]
    learners = [_learner(each, table) for each in listed]
    if not 0 < len(learners) <= _MOST_LEARNERS:
        raise InputError(f"An ensemble takes 1 to {_MOST_LEARNERS} learners, not {len(learners)}.")
    names = pd.Index([each.name.lower() for each in learners])
    if names.has_duplicates:
        raise InputError(
            f"Two learners are named {quoted(names[names.duplicated()])}. Name one otherwise, as "
            "in aq.ensembles.Regressor(name=..., estimator=...)."
        )
    return learners


def _without_unused_levels(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A category that no row has is not one that can be predicted."""
    given = {name: column(table, name) for name in names}
    labels = {k: x for k, x in given.items() if isinstance(x.dtype, pd.CategoricalDtype)}
    return with_columns(table, {k: x.array.remove_unused_categories() for k, x in labels.items()})


class Ensemble(BaseModel):
    """An ensemble of learners, each trained so that every site is predicted from the others.

    Parameters
    ----------
    response
        A column, perhaps in ``log()`` or ``sqrt()``.
    data
        A GeoDataFrame of points, with a row for each reading.
    covariates
        Columns of numbers or labels, a `Recipe`, or a list of both. Gaps in them are filled.
    time
        The time column. By default it is found by its name or type, if most rows are at sites
        with several times. False means that there is none.
    region
        The polygons that maps cover by default.
    learners
        Any of "network", "forest", "boosting", "xgboost" and "spacetime"; their classes in
        `bayesaq.ensembles`, with other settings; scikit-learn regressors; or columns of
        predictions that never saw the readings of their site.
    blend : {"gp", "splines", "stack"}
        Gaussian-process weights, splines of location by prediction, or one weight for each.
    width : {"gamma", "smooth", "constant"}
        The model of the residuals' sd.
    priors
        Of the blend's hyperparameters, as in `Model`.
    pm10
        A column from which the response is imputed where it is missing.
    aod
        An `Aod`, or the name of a column of retrievals to screen and fill.
    fill
        Covariates that are complete here, but may have gaps where predictions are wanted.
    land_use, clusters
        Columns on which to cluster sites for regression calibration, and how many clusters.
    inner_folds
        How many groups of sites the learners are trained without, in turn.
    sphere
        Whether to measure distances on the sphere. By default, if the data is too wide for a plane.
    """

    def __init__(
        self,
        response: str,
        data: gpd.GeoDataFrame,
        covariates: "Sequence[str | Recipe] | Recipe" = (),
        time: str | Literal[False] | None = None,
        *,
        region: ShapesLike | None = None,
        learners: LearnerLike | Sequence[LearnerLike] = DEFAULT,
        blend: str = "gp",
        width: str = "gamma",
        priors: Mapping[str, Distribution | float] | None = None,
        pm10: str | None = None,
        aod: Aod | str | None = None,
        fill: Sequence[str] = (),
        land_use: Sequence[str] = (),
        clusters: int | None = None,
        inner_folds: int = 5,
        sphere: bool | None = None,
        _checked: bool = False,
    ) -> None:
        check_choice("blend", blend, FORMS)
        check_choice("width", width, WIDTHS)
        check_count("inner_folds", inner_folds, 2)
        self.land_use = unique_names(land_use, "land_use")
        if clusters is not None:
            check_count("clusters", clusters)
            if not self.land_use:
                raise InputError("clusters goes with land_use, the columns to cluster sites on.")
        for name, value, kind in (("pm10", pm10, str), ("aod", aod, str | Aod)):
            if not (value is None or isinstance(value, kind)):
                raise InputError(f"{name} is {value!r}; give the name of a column.")
        data, names = self._computed(check_points(data, "data"), covariates, _checked)
        if not _checked:  # A fold keeps the levels of the whole data.
            data = _without_unused_levels(data, names + self.land_use)
        time = time_of(data, time)
        super().__init__(response, data, region, time, sphere=sphere)
        self.time, self.blend, self.width, self.pm10 = time, blend, width, pm10
        self.priors, self.clusters, self.inner_folds = dict(priors or {}), clusters, inner_folds
        self.learners = as_learners(learners, self.table)
        self.aod = Aod(aod) if isinstance(aod, str) else aod
        satellite = [self.aod.column, *unique_names(self.aod.reanalysis, "")] if self.aod else []
        #: The covariates that the learners see, and those whose gaps are filled.
        self.predictors = unique_names(names + satellite, "covariates")
        self.filled = self._gaps(unique_names(fill, "fill"))
        flags = self.aod.quality if self.aod else []
        self.gappy = self.filled + flags  # Where there is no retrieval, there is often no flag.
        columns = [each.name for each in self.learners if isinstance(each, Column)]
        needed = self.predictors + columns + self.land_use + flags
        self.covariates = [x for x in unique_names(needed, "") if x.lower() != str(time).lower()]
        labels = [x for x in self.predictors + self.land_use if levels_of(column(self.table, x))]
        # Interpolating retrievals would spread those that their flags are to screen.
        self.categorical = labels + flags + ([self.aod.column] if self.aod else [])
        self._check(columns)

    def _computed(
        self, data: gpd.GeoDataFrame, covariates: Any, checked: bool
    ) -> tuple[gpd.GeoDataFrame, list[str]]:
        """The data with any recipe's columns, and the names of all the covariates."""
        given = [] if covariates is None else as_list(covariates)
        recipes = [each for each in given if hasattr(each, "only")]
        names = unique_names([each for each in given if not hasattr(each, "only")], "covariates")
        if len(recipes) > 1:
            raise InputError("covariates takes one Recipe. Put all the layers in it.")
        self.recipe = recipes[0] if recipes else None
        if self.recipe and not checked:
            self.recipe.refuse_namesakes(data)
        return (recipes[0](data), names + recipes[0].columns) if recipes else (data, names)

    @property
    def configuration(self) -> Configuration:
        """Its checked choices, as the plain values that its stages read."""
        return Configuration(
            **{each.name: getattr(self, each.name) for each in fields(Configuration)}
        )

    @property
    def coarse(self) -> gpd.GeoDataFrame:
        """The rows whose response is to be imputed from PM10."""
        if self.pm10 is None:
            return self.table.iloc[:0]
        lacking = self.response.observed(self.table).isna()
        rows = self.table[(lacking & column(self.table, self.pm10).notna()).to_numpy()]
        return rows[~copied_rows(rows)]

    @property
    def keepable(self) -> list[str]:
        """What a held-out site may still measure."""
        return [self.pm10] if self.pm10 else []

    def check_rows(self, table: gpd.GeoDataFrame) -> None:
        super().check_rows(table)
        columns = [each.name for each in self.learners if isinstance(each, Column)]
        Encoding.of(self.table, self.predictors + columns, self.gappy).raw(table)

    def _gaps(self, fill: list[str]) -> list[str]:
        allowed = {*map(str.lower, fill + with_gaps(self.table, self.predictors))}
        if unknown := allowed - set(map(str.lower, self.predictors)):
            raise InputError(f"fill names {quoted(sorted(unknown))}, which is no covariate.")
        allowed |= {self.aod.column.lower()} if self.aod else set()
        return [name for name in self.predictors if name.lower() in allowed]

    def _check(self, columns: list[str]) -> None:
        own = {self.response.column.lower(), (self.pm10 or self.response.column).lower()}
        if leaks := [name for name in self.covariates if name.lower() in own]:
            raise InputError(
                f"{quoted(leaks)} holds the readings, which no other place has. It cannot be a "
                "covariate or a learner too."
            )
        width = diameter(self.sites, self.plane.metric)
        FORMS[self.blend].check(self.priors, len(self.learners), width)
        for name in self.covariates:
            values = column(self.data, name)
            if name in columns or name in self.land_use:
                complete(values)
        sites = len(sites_of(self.data).central_rows)
        if sites < _LEAST_SITES or width <= SAME_SITE:
            raise InputError(
                f"An ensemble needs readings at {_LEAST_SITES} sites that are over 100 m apart. "
                "Use aq.Model for fewer."
            )
        if not np.ptp(self.values):
            raise InputError(f"Every reading of {self.response.column!r} is the same.")
        copies = 4 + 2 * self.inner_folds if self.configuration.trains else 4
        check_memory(
            8.0 * len(self.table) * (len(self.predictors) + 30) * copies,
            f"An ensemble of {len(self.table):,} rows and {len(self.predictors):,} covariates",
            "Use fewer covariates or inner folds, or fit one year at a time.",
        )

    def __repr__(self) -> str:
        sizes = [counted(len(self.data), "reading"), counted(len(self.sites), "site")]
        if self.pm10:
            sizes.append(f"{counted(len(self.coarse), 'row')} to impute")
        sizes += self.omissions
        names = ", ".join(each.name for each in self.learners)
        return f"<Ensemble of {self.formula} from {names}: {', '.join(sizes)}>"

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that it stands for, but the data."""
        covariates = [*self.predictors, *([self.recipe] if self.recipe else [])]
        given = {"response": self.formula, "covariates": covariates, "region": self.region}
        return self.configuration.arguments() | given | {"sphere": self._given_sphere}

    def like(self, **changes: Any) -> "Ensemble":
        """A new ensemble, with some of this one's arguments replaced.

        Parameters
        ----------
        **changes
            Arguments of `Ensemble`, by name.

        Returns
        -------
        Ensemble
            It is checked anew.
        """
        return Ensemble(**self.options | {"data": self.table} | changes)

    def _companions(self) -> np.ndarray:
        """For each row of `coarse`, the position of the nearest reading: in space, then in time."""
        tables = self.data, self.coarse
        own, other = (self.plane.places(each.geometry) for each in tables)
        when, then = (
            self.axes[self.time].steps(column(x, self.time)) if self.time else np.zeros(len(x))
            for x in tables
        )
        return companions(own, when, other, then, self.plane.metric)

    def subset(self, rows: ArrayLike, keep: Names = ()) -> "Ensemble":
        """The same ensemble of some rows of `data`, given by position.

        A row with only PM10 stays if its nearest reading does. A held-out site's PM10 would
        otherwise give its PM2.5 away.

        Parameters
        ----------
        rows
            Positions in `data`.
        keep
            The column of ``pm10``, if every row is to keep that, and lose only its response.

        Returns
        -------
        Ensemble
            It knows all the levels of this one's categories.
        """
        table = self.data.iloc[rows]
        if as_names(keep, "keep"):
            others = self.data.iloc[np.delete(np.arange(len(self.data)), np.asarray(rows))]
            blanked = with_columns(others, {self.response.column: np.full(len(others), np.nan)})
            table = pd.concat([table, self.coarse, blanked])
        elif len(self.coarse):
            kept = np.isin(self._companions(), np.arange(len(self.data))[np.asarray(rows)])
            table = pd.concat([table, self.coarse[kept]])
        labelled = {}  # A level that only the other rows have must be known too.
        for name in self.predictors + self.land_use:
            if levels := levels_of(column(self.table, name)):
                labels = column(table, name).astype(object).map(str, na_action="ignore")
                labelled[name] = pd.Categorical(labels, levels)
        return self.like(
            data=with_columns(table, labelled),
            sphere=self.sphere or self._given_sphere,
            _checked=True,
        )

    @silenceable
    def fit(self, seed: int = 0, *, progress: bool = True) -> EnsembleFit:
        """Run every stage.

        Parameters
        ----------
        seed
            The same seed gives the same fit.
        progress
            Whether to show progress bars.

        Returns
        -------
        EnsembleFit
            It predicts, draws, maps and saves like any other fit.
        """
        check_count("seed", seed, 0)
        seed, configuration = int(seed), self.configuration
        stages, evidence = Stages.fit(self, configuration, seed)
        training = BlendRows(evidence, stages.readings.values, stages.readings.weights)
        folds, options = stages.readings.folds, (self.blend, self.width, self.priors)
        blending = Blending.fit(training, folds, stages.plane, *options, seed)
        calibration = None
        if self.land_use:
            dated = any(axis.dates and axis.step < 180 for axis in self.axes.values())
            observed = self.response.observed(self.data).to_numpy()
            held = blending.held_out(evidence, folds, self.response)[: len(observed)]
            time = self.time if dated else None
            calibration = calibrate(
                self.data, observed, held, self.land_use, time, self.clusters, seed
            )
        fit = EnsembleFit(self, configuration, seed, stages, evidence, blending, calibration)
        for problem in fit.problems:
            message = f"The ensemble has not converged: {problem}. Give those firmer priors."
            warnings.warn(message, ConvergenceWarning, stacklevel=user_stacklevel())
        return fit
