"""The exposure of areas and of the people in them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow
from scipy import sparse

from bayesaq.data.names import unique_names
from bayesaq.errors import InputError, check_between, check_choice, check_count
from bayesaq.estimators import drawing
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike, CovariateSupply, TimesLike, map_times
from bayesaq.estimators.periods import Summary, chosen_times
from bayesaq.estimators.places import PlacesLike
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.request import checked_thresholds
from bayesaq.estimators.statistic import SummaryLike
from bayesaq.exposures import sampling
from bayesaq.exposures.controls import is_mean_of_many_times
from bayesaq.exposures.highest import HighestPlaces, with_monitors
from bayesaq.exposures.population import Population, exposed
from bayesaq.exposures.probabilities import FurtherDraws
from bayesaq.exposures.residents import PopulationLike
from bayesaq.exposures.results import Exposure
from bayesaq.exposures.sums import WeightedSums
from bayesaq.geography.regions import ShapesLike
from bayesaq.runtime import parallel
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.resources import check_memory


class ExposureSetting(NamedTuple):
    """The arguments of `exposure`, checked against a model before any fit is needed."""

    who: Population
    supply: CovariateSupply
    statistic: Summary

    @classmethod
    def of(
        cls,
        model: BaseModel,
        places: PlacesLike,
        by: str | Sequence[str] | None = None,
        weights: str | Sequence[str] | None = None,
        areas: ShapesLike | None = None,
        population: PopulationLike | None = None,
        time: TimesLike = None,
        period: str | None = None,
        summary: SummaryLike = "mean",
        across: str = "mean",
        limit: float | None = None,
        resolution: float | None = None,
        covariates: CovariatesLike = None,
    ) -> Self:
        """Check and read them."""
        check_choice("across", across, ("mean", "max"))
        if limit is not None:
            check_between("limit", limit, -np.inf)
        time = chosen_times(model, time)
        times = map_times(model, time)
        statistic = Summary.of(summary, period, times, model.axes)
        statistic.check(model)
        who = exposed(
            places,
            areas,
            population,
            unique_names(by, "by"),
            unique_names(weights, "weights"),
            model.plane,
            resolution,
            len(times),
        )
        for name, values in who.places.keeping(model.axes).table.items():
            if values.nunique() > 1 or not map_times(model, values.iloc[0]).equals(times):
                raise InputError(
                    f"places has a column {name!r}, but time= says when. Keep one row a place, "
                    "and drop that column."
                )
        if across == "max":
            who = with_monitors(who, model) if who.spread else who
            where = {
                x: f" with {x}" if weights or population is not None else "" for x in who.groups
            }
            who = who._replace(weighting={k: f"at the highest place{x}" for k, x in where.items()})
        return cls(
            who, CovariateSupply(model, time, covariates, who.places.table.columns), statistic
        )

    def check(self, draws: int | None = None) -> None:
        """Refuse places at which the model could not predict, and draws too many to keep."""
        self.supply.check(self.who.places)
        checked_shape(1, self.who, self.statistic, draws or drawing.DRAWS)

    def placeholder(self) -> Exposure:
        """An exposure of zero, whose tables have the rows that the real one's will."""
        who, people = self.who, np.ones((len(self.who.labels), len(self.who.groups)))
        totals = np.zeros(checked_shape(1, who, self.statistic, 1))
        return Exposure(
            who.labels, who.weighting, self.statistic, people, totals, None, "", None, None
        )


def weight_matrix(who: Population) -> sparse.csc_array:
    """Each place's weight in the sum of each unit and group: ``(units * groups, places)``."""
    groups = len(who.groups)
    sums = who.units[:, None] * groups + np.arange(groups, dtype=np.int32)
    starts = np.arange(0, sums.size + 1, groups, dtype=np.int32)
    shape = len(who.labels) * groups, len(who.units)
    return sparse.csc_array((who.weights.ravel(), sums.ravel(), starts), shape, dtype=float)


def checked_shape(layers: int, who: Population, statistic: Summary, draws: int) -> tuple[int, ...]:
    """That of a result's totals, if they fit in memory."""
    periods = len(statistic.periods)
    shape = layers, len(who.labels), len(who.groups), periods, draws
    check_memory(
        16.0 * np.prod(shape, dtype=float),
        f"Keeping {draws:,} draws for {len(who.labels):,} areas and {periods:,} periods",
        "Ask for fewer of any.",
    )
    return shape


@silenceable
def exposure(
    fit: Predictor,
    places: PlacesLike,
    by: str | Sequence[str] | None = None,
    weights: str | Sequence[str] | None = None,
    *,
    areas: ShapesLike | None = None,
    population: PopulationLike | None = None,
    time: TimesLike = None,
    period: str | None = None,
    summary: SummaryLike = "mean",
    across: str = "mean",
    limit: float | None = None,
    thresholds: float | Sequence[float] = (),
    resolution: float | None = None,
    covariates: CovariatesLike = None,
    n: int | None = None,
    seed: int | None = None,
    tile: int | None = None,
    scheduler: parallel.Scheduler = None,
    progress: bool = True,
) -> Exposure:
    """Mean concentrations over areas or people, with intervals that keep all correlation.

    Each draw is summarised over time at each place, and then averaged over the places.

    Parameters
    ----------
    fit
        Of any kind of model.
    places
        Polygons; or points, such as census blocks; or a file of either. A table with longitudes and
        latitudes serves as points, and takes far less memory.
    by
        Columns of labels, such as ``["state", "county"]``. The result gives any of them. By
        default each polygon is its own area, and points are one.
    weights
        The column of people, or several for subgroups. Without it, polygons count by their area or
        by the people of ``population``, and points equally.
    areas
        Polygons that label the points, if those lack the columns of ``by``.
    population
        Where in the polygons people live: a raster of the people in each cell, points with a column
        ``population`` or those of ``weights``, or a file of either. Without it, each polygon gets
        the mean over its area.
    time
        One time or several; for dates, also years or months. By default the span of the data.
    period : {"time", "month", "quarter", "season", "year", "3 years", "all"}
        What one summary covers. By default a year for dates, and else each time. "3 years" is each
        year's summary, averaged over every run of three years.
    summary
        "mean", "max", or the like of "p98", "4th highest" and "days over 35"; or a function from
        one place's values to a number. All but the mean need several times in a period.
    across : {"mean", "max"}
        What is taken over an area's places: their weighted mean, or the highest of them.
    limit
        A value of the summary. The result has each area's probability of being above it, and
        counts the people above it.
    thresholds
        As in `Fit.predict`: each adds a column such as ``above_35`` to the result's summary.
    resolution
        The side of the cells that stand for polygons, in km.
    covariates
        As in `Fit.map`, for those that the places lack.
    n
        The number of draws, from which everything is then counted. By default there are 200, and
        the result draws as many more as keep the error of a probability within 0.02. The
        highest place takes 640.
    seed
        Of the draws. By default the fit's.
    tile
        The most places in one job.
    scheduler
        The address or the client of a Dask cluster. By default, this machine's cores.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    Exposure
        Joint draws of each area's exposure, with methods that summarise, compare and plot them.
    """
    highest, levels = across == "max", checked_thresholds(thresholds)
    usual = drawing.DRAWS_FOR_PROBABILITIES if highest else drawing.DRAWS
    count = usual if n is None else n
    request, seed = sampling.plan(fit, count, seed)
    if tile is not None:
        check_count("tile", tile)
    who, supply, statistic = ExposureSetting.of(
        fit.model,
        places,
        by,
        weights,
        areas,
        population,
        time,
        period,
        summary,
        across,
        limit,
        resolution,
        covariates,
    )
    shape = checked_shape(1 if limit is None else 2, who, statistic, count)
    who = who._replace(places=who.places.keeping(supply.usable))  # It frees the other columns.
    pyarrow.default_memory_pool().release_unused()  # It would hold on to a Parquet file's memory.
    request = replace(request, job=len(who.places), mirrored=who.spread, pooled=not highest)
    sums = (HighestPlaces if highest else WeightedSums)(
        fit, request, supply, statistic, seed, tile, limit
    )
    matrix, is_refined = weight_matrix(who), n is None and not highest
    controlled = is_refined and is_mean_of_many_times(statistic)
    totals = sums.draws(who.places, matrix, range(count), scheduler, controlled)
    controls = totals[-1] if controlled else None
    further = FurtherDraws(replace(sums, limit=None), who.places, matrix, controls)
    return Exposure(
        labels=who.labels,
        weighting=who.weighting,
        statistic=statistic,
        people=matrix.sum(axis=1).reshape(len(who.labels), -1),
        totals=totals[: sums.layer_count].reshape(shape),
        limit=limit,
        quantity=statistic.statistic.name(str(request.attributes["quantity"])),
        unit=request.unit(fit.model, statistic.statistic),
        shapes=who.shapes,
        further=further if is_refined else None,
        across=across,
        thresholds=levels,
    )
