"""The next monitors to open."""

from typing import NamedTuple, Self, Unpack

import geopandas as gpd
import numpy as np
from scipy.spatial import KDTree

from bayesaq.data.sites import SAME_SITE
from bayesaq.errors import InputError, check_between
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike, TimesLike
from bayesaq.estimators.places import Places, PlacesLike, read_places
from bayesaq.estimators.predictor import Predictor
from bayesaq.exposures.population import has_polygons
from bayesaq.exposures.residents import PopulationLike
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.resources import check_memory
from bayesaq.siting.places import Targets, distinct, in_space
from bayesaq.siting.problem import Aim, SitingProblem, model_of
from bayesaq.siting.readings import MOST_MEANS
from bayesaq.siting.search import SiteSearch


def _spots(model: BaseModel, source: PlacesLike, name: str) -> gpd.GeoDataFrame:
    """Distinct points, or points that cover some polygons."""
    found = read_places(source)
    if has_polygons(found):
        return Targets.of(model, found).points.reset_index(drop=True)
    return distinct(Places.of(found, name).points())


def _apart(points: gpd.GeoDataFrame, others: gpd.GeoDataFrame, spacing: float) -> np.ndarray:
    """Which points are so many km or more from all the others."""
    if others.empty or points.empty:
        return np.ones(len(points), bool)
    return KDTree(in_space(others.geometry)).query(in_space(points.geometry))[0] >= spacing


class Opening(NamedTuple):
    """The arguments of `next_sites`, checked against a model before any fit is needed."""

    problem: SitingProblem
    n: int
    candidates: gpd.GeoDataFrame  #: those that are far enough from every monitor
    planned: gpd.GeoDataFrame  #: the monitors that have no reading in the period
    spacing: float

    @classmethod
    def of(
        cls,
        model: BaseModel,
        n: int = 1,
        candidates: PlacesLike | None = None,
        over: PlacesLike | None = None,
        existing: PlacesLike | None = None,
        spacing: float = 0.0,
        **aim: Unpack[Aim],
    ) -> Self:
        """Check and read them."""
        check_between("spacing", spacing, -1e-300)
        over = candidates if over is None else over
        problem = SitingProblem.of(model, n, over, **aim)
        running, spacing = problem.running(), max(spacing, SAME_SITE)
        planned = running[:0] if existing is None else _spots(model, existing, "existing")
        planned = planned[_apart(planned, running, SAME_SITE)]
        if running.empty and planned.empty:
            raise InputError(
                "No monitor has a reading at those times. Give those that will as existing=."
            )
        given = (
            problem.targets.points.reset_index(drop=True).to_crs(model.data.crs)
            if candidates is None
            else _spots(model, candidates, "candidates")
        )
        points = given[_apart(given, running, spacing) & _apart(given, planned, spacing)]
        if len(points) < n:
            raise InputError(
                f"n is {n:,}, and {len(points):,} of the {len(given):,} candidates are {spacing:g} "
                "km or more from every monitor. Give more candidates, or lower n or spacing."
            )
        for each in (points, planned):
            if len(each):
                problem.table(each.head(1), problem.sampled[0])
        columns = len(problem.targets.shares) + min(2 * len(model.sites), MOST_MEANS)
        job = f"Choosing among {len(points):,} candidates"
        check_memory(16.0 * len(points) * columns, job, "Give fewer, or give polygons.")
        return cls(problem, n, points, planned, spacing)

    def choose(self, fit: Predictor) -> gpd.GeoDataFrame:
        """The result of `next_sites`."""
        problem, spots = self.problem, in_space(self.candidates.geometry)
        covariance = problem.covariance(fit)
        targets, goal = problem.goal(fit, covariance)
        means = problem.means(covariance, self.candidates)
        cross, diagonal = covariance.between(means, targets), means.readings
        known = np.zeros((len(spots), 0))
        if len(self.planned):  # Their readings are conditioned on, as those of the data were.
            others = problem.means(covariance, self.planned)
            among = covariance.between(others, others)
            np.fill_diagonal(among, others.readings)
            root = np.linalg.cholesky(among)
            known, told = (
                np.linalg.solve(root, covariance.between(others, x)).T for x in (means, targets)
            )
            cross -= known @ told.T
            diagonal, goal = diagonal - (known**2).sum(axis=1), goal.after((told**2).sum(axis=1))

        def with_site(site: int) -> np.ndarray:
            found = covariance.between(means.take(slice(site, site + 1)), means)[0]
            found -= known @ known[site]
            found[site] = diagonal[site]
            return found

        def clashes(site: int) -> np.ndarray:
            return np.linalg.norm(spots - spots[site], axis=1) < self.spacing

        search = SiteSearch(cross, with_site, diagonal, goal, clashes)
        chosen = search.best(self.n, np.ones(len(spots), bool))
        return problem.labelled(self.candidates.iloc[chosen], "gain", search.gains(chosen), goal)


@silenceable
def next_sites(
    fit: Predictor,
    n: int = 1,
    candidates: PlacesLike | None = None,
    *,
    over: PlacesLike | None = None,
    weights: str | None = None,
    population: PopulationLike | None = None,
    goal: str = "variance",
    limit: float | None = None,
    existing: PlacesLike | None = None,
    spacing: float = 0.0,
    time: TimesLike = None,
    covariates: CovariatesLike = None,
    progress: bool = True,
) -> gpd.GeoDataFrame:
    """The places at which new monitors would tell most about the mean of a period.

    Parameters
    ----------
    fit
        Of any kind of model. It is not fitted again.
    n
        How many sites to choose.
    candidates
        Points at which a monitor could stand, or polygons within which it could; or a file of
        either. By default, the places of ``over``.
    over, weights, population
        Whose air is to be known, as the ``places``, ``weights`` and ``population`` of `exposure`.
        By default the candidates, or without them the model's region.
    goal : {"variance", "limit"}
        What is lowered, as a weighted mean over those places: the posterior variance, or the doubt
        ``p (1 - p)``, where p is the probability of being above the limit.
    limit
        For that goal, on the data's scale.
    existing
        Points of monitors that the fit has not seen, such as those already planned.
    spacing
        The least distance in km from a new site to any other monitor, old or new.
    time
        The times whose mean matters. By default the last twelve months, or the last time.
    covariates
        As in `Fit.map`, for those that the places lack.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    geopandas.GeoDataFrame
        Rows of the candidates, best first. ``gain`` is the expected fall in the goal that each adds
        to those before it, and ``share`` is the sum so far as a share of the goal's present value.
    """
    aim = Aim(
        weights=weights,
        population=population,
        goal=goal,
        limit=limit,
        time=time,
        covariates=covariates,
    )
    return Opening.of(model_of(fit), n, candidates, over, existing, spacing, **aim).choose(fit)
