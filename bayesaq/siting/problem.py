"""What the choice of sites is to improve: whose air, over which times, and in what sense."""

from typing import NamedTuple, Self, TypedDict

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from bayesaq.algebra.mixtures import Mixture
from bayesaq.data.columns import column, match_column
from bayesaq.data.times import in_zone
from bayesaq.errors import InputError, check_between, check_choice, check_count
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import (
    CovariatesLike,
    CovariateSupply,
    TimesLike,
    every_time,
    map_times,
)
from bayesaq.estimators.maps import default_region
from bayesaq.estimators.places import Places, PlacesLike
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.request import Request, name_and_unit
from bayesaq.exposures.residents import PopulationLike
from bayesaq.geography.points import longitude_latitude
from bayesaq.model.fit import Fit
from bayesaq.runtime import progress
from bayesaq.runtime.wording import how_to_get_a_fit
from bayesaq.siting.covariance import (
    DrawnCovariance,
    MeansCovariance,
    PlaceMeans,
    TermCovariance,
)
from bayesaq.siting.places import Targets, distinct
from bayesaq.siting.search import Goal, limit_goal, variance_goal

#: Covariates, and sds that follow the season, are taken at so many of the period's times.
_SAMPLED_TIMES = 12
#: Predictive sds are taken at so many.
_SD_TIMES = 4
#: At most so many sites are chosen in one call.
MOST_SITES = 500


def _latest_period(model: BaseModel) -> pd.DataFrame:
    """The last twelve months of dates, or else the last time."""
    times = every_time(model)
    if not len(times.columns) or times.dtypes.iloc[0].kind != "M":
        return times.tail(1)
    dates = in_zone(times.iloc[:, 0], None)
    return times[dates > dates.iloc[-1] - pd.DateOffset(years=1)]


def _spaced(times: pd.DataFrame, most: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A few evenly spaced times, and for each of all the times, the one that stands for it."""
    count = min(len(times), most)
    middles = ((np.arange(count) + 0.5) * len(times) / count).astype(int)
    return times.iloc[middles], np.arange(len(times)) * count // len(times)


class Aim(TypedDict, total=False):
    """The options that opening and closing sites share."""

    weights: str | None
    population: PopulationLike | None
    goal: str
    limit: float | None
    time: TimesLike
    covariates: CovariatesLike


class SitingProblem(NamedTuple):
    """What both functions are asked, checked against a model before any fit is needed."""

    model: BaseModel
    targets: Targets
    times: pd.DataFrame
    covariates: CovariatesLike
    limit: float | None

    @classmethod
    def of(
        cls,
        model: BaseModel,
        n: int,
        over: PlacesLike | None = None,
        weights: str | None = None,
        population: PopulationLike | None = None,
        goal: str = "variance",
        limit: float | None = None,
        time: TimesLike = None,
        covariates: CovariatesLike = None,
    ) -> Self:
        """Check and read the arguments."""
        check_count("n", n)
        if n > MOST_SITES:
            raise InputError(f"n is {n:,}; at most {MOST_SITES} sites are chosen at once.")
        check_choice("goal", goal, ("variance", "limit"))
        if (goal == "limit") != (limit is not None):
            raise InputError('goal="limit" and limit= go together. Give both, or neither.')
        if limit is not None:
            check_between("limit", limit, -np.inf)
        if not isinstance(weights, str | None):
            raise InputError("weights names one column of people.")
        if over is None and weights is not None:
            raise InputError(f"weights is {weights!r}. Give the places that have it as over=.")
        times = _latest_period(model) if time is None else map_times(model, time)
        times = times.sort_values(times.columns[0]) if model.axes else times
        over = default_region(model) if over is None else over
        problem = cls(model, Targets.of(model, over, weights, population), times, covariates, limit)
        problem.table(problem.targets.points.head(1), times)
        return problem

    @property
    def sampled(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The few times at which covariates are taken, as `_spaced` gives them."""
        return _spaced(self.times, _SAMPLED_TIMES)

    def table(self, points: gpd.GeoDataFrame, times: pd.DataFrame) -> gpd.GeoDataFrame:
        """The points at the first of some times, then at the next, with their covariates."""
        points = points.drop(columns=[*filter(None, (match_column(points, x) for x in times))])
        when = times if self.model.axes else None
        supply = CovariateSupply(self.model, when, self.covariates, points.columns)
        return supply.table(Places.of(points).keeping(supply.usable).points())

    def means(self, covariance: MeansCovariance, points: gpd.GeoDataFrame) -> PlaceMeans:
        """The period's means at some points."""
        return covariance.at(self.table(points, self.sampled[0]))

    def running(self) -> gpd.GeoDataFrame:
        """A row for each point with a reading in the period."""
        data = self.model.data
        for name in self.times.columns[:1]:
            steps = self.model.axes[name].steps
            data = data[np.isin(steps(column(data, name)), steps(self.times[name]))]
        return distinct(data)

    def covariance(self, fit: Predictor) -> MeansCovariance:
        """From the terms of a `Model`, and otherwise from draws."""
        fit, (times, sampled) = getattr(fit, "naive", fit), self.sampled
        if not isinstance(fit, Fit):
            return DrawnCovariance(fit, len(times))
        place = self.targets.beside_any_site(self.model).head(1)
        return TermCovariance(fit, self.table(place, self.times), sampled)

    def _centres(
        self, fit: Predictor, covariance: MeansCovariance, points: gpd.GeoDataFrame
    ) -> np.ndarray:
        """The targets' predicted means over the period, on the model's scale.

        They are averaged on the data's scale. That takes each time's sd too, which costs far more
        than its mean and changes slowly, so a few times' sds stand for all.
        """
        times, response = self.sampled[0] if self.limit is None else self.times, self.model.response
        means = covariance.centres(self.table(points, times)).reshape(len(times), -1)
        if len(times) == 1 or not response.transform:
            return means.mean(axis=0)
        few, stands_for = _spaced(times, _SD_TIMES)
        request = Request.of(fit, "concentration", 0.95, "model", (), None, "sd")
        with progress.bar("Predicting", len(points) * len(few)) as advance:
            sds = fit.summarise(self.table(points, few), request, advance)["sd"]
        sds = sds.reshape(len(few), -1)[stands_for] + 1e-30
        air = response.moments(Mixture(means.reshape(1, -1), sds.reshape(1, -1)))[0]
        return response.forward(air.reshape(means.shape).mean(axis=0))

    def goal(self, fit: Predictor, covariance: MeansCovariance) -> tuple[PlaceMeans, Goal]:
        """The targets' means, and what it is worth to know them better."""
        points, response = self.targets.beside_any_site(self.model), self.model.response
        means, shares = self.means(covariance, points), self.targets.shares
        if self.limit is not None:
            limit = response.forward(np.array(self.limit))
            margins = self._centres(fit, covariance, points) - limit
            if (goal := limit_goal(shares, means.variances, margins)).total < 1e-12:
                raise InputError(
                    f"No place is in doubt about a limit of {self.limit:g}. Check its unit, or "
                    'use goal="variance".'
                )
            return means, goal
        if response.transform:  # The delta method takes variances to the data's scale.
            shares = shares * response.slope(self._centres(fit, covariance, points)) ** 2
        return means, variance_goal(shares, means.variances)

    def labelled(
        self, sites: gpd.GeoDataFrame, name: str, values: np.ndarray, goal: Goal
    ) -> gpd.GeoDataFrame:
        """With their gains or losses, and the share of today's uncertainty that these add up to."""
        found = sites.assign(**{name: values, "share": values.cumsum() / goal.total})
        quantity, _ = name_and_unit(self.model.response, self.model.data)
        found.attrs = {
            "criterion": f"mean variance of {quantity}"
            if self.limit is None
            else f"mean doubt, p (1 - p), that {quantity} is above {self.limit:g}",
            "before": goal.total,
            # The monitors of the period, for `plot_sites`. As text, they are cheap to copy.
            "running": shapely.multipoints(longitude_latitude(self.running().geometry)).wkt,
        }
        return found


def model_of(fit: Predictor) -> BaseModel:
    """The model of what must be a fit."""
    if not isinstance(fit, Predictor):
        raise InputError(
            f"Choosing sites needs the fit of one response, not a {type(fit).__name__}. "
            f"{how_to_get_a_fit(fit)}"
        )
    return fit.model
