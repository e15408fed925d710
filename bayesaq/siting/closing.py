"""The monitors that could close at the least loss."""

from collections.abc import Mapping
from typing import NamedTuple, Self, Unpack

import geopandas as gpd
import numpy as np
from scipy.spatial import KDTree

from bayesaq.data.network import site_column
from bayesaq.data.sites import SAME_SITE
from bayesaq.errors import InputError
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike, TimesLike
from bayesaq.estimators.places import Places, PlacesLike
from bayesaq.estimators.predictor import Predictor
from bayesaq.exposures.residents import PopulationLike
from bayesaq.geography.plane import nearest
from bayesaq.runtime.progress import silenceable
from bayesaq.siting.covariance import TermCovariance
from bayesaq.siting.places import distinct, in_space
from bayesaq.siting.problem import Aim, SitingProblem, model_of
from bayesaq.siting.readings import MOST_MEANS
from bayesaq.siting.search import SiteSearch


def _needs_own_columns(model: BaseModel, weights: str | None, covariates: CovariatesLike) -> bool:
    """Whether the model's region lacks columns that are needed, so that it cannot be ``over``."""
    given = covariates if isinstance(covariates, list | tuple) else [covariates]
    supplied = model.recipe or any(
        len(x) if isinstance(x, Mapping) else x is not None for x in given
    )
    return bool(weights or (model.covariates and not supplied))


class Closing(NamedTuple):
    """The arguments of `redundant_sites`, checked against a model before any fit is needed."""

    problem: SitingProblem
    n: int
    candidates: gpd.GeoDataFrame | None

    @classmethod
    def of(
        cls,
        model: BaseModel,
        n: int = 1,
        candidates: PlacesLike | None = None,
        over: PlacesLike | None = None,
        **aim: Unpack[Aim],
    ) -> Self:
        """Check and read them."""
        if over is None and _needs_own_columns(model, aim.get("weights"), aim.get("covariates")):
            over = distinct(model.data)
        problem = SitingProblem.of(model, n, over, **aim)
        closing = cls(
            problem, n, None if candidates is None else Places.of(candidates, "candidates").points()
        )
        closing.allowed(problem.running())
        return closing

    def allowed(self, sites: gpd.GeoDataFrame) -> np.ndarray:
        """Which of the period's monitors may close. There must be enough of them."""
        allowed = np.ones(len(sites), bool)
        if self.candidates is not None and len(sites):
            tree = KDTree(in_space(self.candidates.geometry))
            allowed = tree.query(in_space(sites.geometry))[0] < SAME_SITE
        if self.n > min(allowed.sum(), len(sites) - 1):
            raise InputError(
                f"n is {self.n:,}, but {allowed.sum():,} of the {len(sites):,} monitors with a "
                "reading in the period may close, and one must stay."
            )
        return allowed

    def choose(self, fit: Predictor) -> gpd.GeoDataFrame:
        """The result of `redundant_sites`."""
        problem, covariance = self.problem, self.problem.covariance(fit)
        if not isinstance(covariance, TermCovariance):
            raise InputError(
                f"A {type(fit).__name__} cannot forget a site without a new fit. Use a Model's fit."
            )
        means, sites = covariance.means, problem.running()
        if means.merged:
            raise InputError(
                f"The choice of sites to close takes a network of at most {MOST_MEANS:,}, or half "
                "as many if they have readings at other times too."
            )
        places = means.rows.places[means.firsts[means.running]]
        plane = problem.model.plane
        sites = sites.iloc[nearest(places, plane.places(sites.geometry), metric=plane.metric)[1]]
        targets, goal = problem.goal(fit, covariance)
        cross, precisions = covariance.closing(targets)
        goal = goal._replace(worth=None)  # A loss is taken to first order.
        search = SiteSearch(cross, precisions.__getitem__, precisions.diagonal(), goal, sign=-1)
        chosen = search.best(self.n, self.allowed(sites))
        kept = [*filter(None, [site_column(sites)]), sites.geometry.name]
        return problem.labelled(sites.iloc[chosen][kept], "loss", search.gains(chosen), goal)


@silenceable
def redundant_sites(
    fit: Predictor,
    n: int = 1,
    candidates: PlacesLike | None = None,
    *,
    over: PlacesLike | None = None,
    weights: str | None = None,
    population: PopulationLike | None = None,
    goal: str = "variance",
    limit: float | None = None,
    time: TimesLike = None,
    covariates: CovariatesLike = None,
    progress: bool = True,
) -> gpd.GeoDataFrame:
    """The monitors that could close together at the least loss to what is known of a period's mean.

    A monitor loses its readings of that period, and keeps those of other times.

    Parameters
    ----------
    fit
        Of a `Model`. It is not fitted again.
    n
        How many sites to choose.
    over, weights, population, goal, limit, time, covariates
        As in `next_sites`. By default ``over`` is the model's region, or the monitors if only
        they have the weights or the covariates.
    candidates
        Points of the monitors that may close. By default all that ran in the period.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    geopandas.GeoDataFrame
        The sites' names and points, with the least missed first. ``loss`` is the rise in the goal
        that each adds to those before it, and ``share`` is the sum so far as a share of the goal's
        present value.
    """
    aim = Aim(
        weights=weights,
        population=population,
        goal=goal,
        limit=limit,
        time=time,
        covariates=covariates,
    )
    return Closing.of(model_of(fit), n, candidates, over, **aim).choose(fit)
