"""The cases that are attributable to pollution, with the uncertainty of the air and of the risk.

A place with B baseline cases at the concentration c has ``B (1 - 1 / RR(c))`` attributable ones. A
scenario that changes c to c' averts ``B (1 - RR(c') / RR(c))``. These are summed over each area's
places in each joint draw of the air, at the risk's lower, central and upper curve.

The true curve is one for everywhere. It is given a standard normal score z, which is -1.96 and 1.96
at the bounds. The log of the cases that remain, ``log sum_i B_i / RR_i``, is linear in z at one
concentration and nearly so over many, so it is interpolated on each side of the central curve. Each
draw of the air is then paired with several scores, which together are evenly spaced quantiles.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple, Self, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import sparse, special

from bayesaq.data.columns import column, complete, match_column, numbers, refuse
from bayesaq.data.names import unique_names
from bayesaq.errors import DataWarning, InputError, check_between, check_count, user_stacklevel
from bayesaq.estimators import drawing
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike, TimesLike
from bayesaq.estimators.periods import Summary
from bayesaq.estimators.places import PlacesLike, read_places
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.statistic import SummaryLike
from bayesaq.exposures import sampling
from bayesaq.exposures.areas import ExposureSetting, checked_shape, weight_matrix
from bayesaq.exposures.population import units_of
from bayesaq.exposures.residents import PopulationLike, head_counts
from bayesaq.exposures.results import Exposure
from bayesaq.exposures.sums import WeightedSums
from bayesaq.geography.regions import ShapesLike
from bayesaq.health.cases import PER, Burden
from bayesaq.health.risks import Risk, RiskLike, as_risk
from bayesaq.health.scenarios import Scenario, ScenarioLike
from bayesaq.runtime import parallel
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.wording import quoted

#: A number or a column, or one of either for each column of weights.
RateLike: TypeAlias = float | str | Sequence[float | str] | Mapping[str, float | str]
#: A result holds so many joint draws of the air and the risk, if they make at most so many values.
_DRAWS, _MOST_VALUES = 2000, 20_000_000
#: The risk is applied to so many values at a time, which stay in the processor's cache.
_IN_CACHE = 16_000
_BOUND = special.ndtri(0.975)


@dataclass(frozen=True)
class Attribution:
    """From concentrations to the shares of the baseline cases that are attributable and averted."""

    risk: Risk
    scenario: Scenario | None

    @classmethod
    def of(cls, risk: RiskLike, scenario: ScenarioLike | None) -> Self:
        """From the arguments of `burden`."""
        return cls(as_risk(risk), None if scenario is None else Scenario.of(scenario))

    @property
    def count(self) -> int:
        """The number of shares: three curves, for the air as it is and for any scenario."""
        return 3 if self.scenario is None else 6

    def __call__(self, concentrations: np.ndarray, precision: type = float) -> np.ndarray:
        """Each share is ``1 - exp(-x)``, for a log risk or for its fall in the scenario."""
        concentrations = concentrations.astype(float)
        logs = self.risk.log_risks(concentrations)
        if self.scenario is not None:
            falls = logs - self.risk.log_risks(self.scenario(concentrations))
            logs = np.concatenate([logs, falls])
        logs = logs.astype(precision)
        # This keeps small shares' digits as expm1 does, and NumPy vectorises it.
        return np.tanh(logs / 2) * (1 + np.exp(-logs))


@dataclass(frozen=True)
class CaseSums(WeightedSums):
    """Draws of ``sum_i cases_i * share_i``, with a layer for each share of an `Attribution`."""

    attribution: Attribution = field(kw_only=True)

    @property
    def layer_count(self) -> int:
        return self.attribution.count

    def _layers(self, weights: sparse.csc_array, halves: Sequence[np.ndarray]) -> np.ndarray:
        shares = np.zeros((self.layer_count, *halves[0].shape), np.float32)
        stride = _IN_CACHE // shares.shape[2] + 1
        for half, start in product(halves, range(0, shares.shape[1], stride)):
            shares[:, start : start + stride] += self.attribution(
                half[start : start + stride], np.float32
            )
        return np.array([weights @ each for each in shares]) / len(halves)


def _rates(rate: RateLike, groups: list[str], table: pd.DataFrame) -> np.ndarray:
    """Each row's baseline rate in each group, checked: ``(rows, groups)``."""
    if isinstance(rate, Mapping):
        each_group = [rate[name] for name in groups] if set(rate) == set(groups) else []
    elif isinstance(rate, Sequence) and not isinstance(rate, str):
        each_group = list(rate)
    else:
        each_group = [rate] * len(groups)
    if len(each_group) != len(groups):
        raise InputError(f"rate is {rate!r}; give one, or one for each of {quoted(groups)}.")
    rates = np.empty((len(table), len(groups)))
    for position, each in enumerate(each_group):
        if isinstance(each, str):
            values = column(table, each)
            # A polygon's row is there for each of its cells, and an error should name it once.
            for own in (values[~values.index.duplicated()], values):
                own = complete(numbers(own))
                refuse(own, own < 0, "is negative", "Correct it.")
            rates[:, position] = own
        elif np.ndim(each):
            raise InputError("rate must be a number, or the name of a column of the places.")
        else:
            check_between("rate", each, 0)
            rates[:, position] = each
    if rates.max() > 1:
        warnings.warn(
            f"rate is up to {rates.max():g} cases for each person. If it is per 100,000 people, "
            "divide it by that.",
            DataWarning,
            stacklevel=user_stacklevel(),
        )
    return rates


class BurdenSetting(NamedTuple):
    """The arguments of `burden`, checked against a model before any fit is needed."""

    exposed: ExposureSetting
    cases: np.ndarray  #: the baseline cases, (places, groups)

    @classmethod
    def of(
        cls,
        model: BaseModel,
        places: PlacesLike,
        rate: RateLike,
        by: str | Sequence[str] | None = None,
        areas: ShapesLike | None = None,
        **options: Any,
    ) -> Self:
        """Check and read them. The ``options`` are others of `exposure`."""
        given = rate.values() if isinstance(rate, Mapping) else np.array(rate, object).ravel()
        by, by_area = unique_names(by, "by"), []
        if areas is not None and isinstance(areas := read_places(areas), pd.DataFrame):
            # Points take a rate from their area as they take a label.
            by_area = [x for x in given if isinstance(x, str) and match_column(areas, x)]
            if by_area and not by:
                areas, by = areas.assign(area=areas.index.to_flat_index()), ["area"]
        setting = ExposureSetting.of(model, places, [*by, *by_area], areas=areas, **options)
        who = setting.who
        if who.spread and not (options.get("weights") or options.get("population") is not None):
            raise InputError(
                "A burden needs people. Give weights, the polygons' column of them, or population=."
            )
        labelled = {name: who.labels[name].to_numpy()[who.units] for name in by_area}
        rates = _rates(rate, who.groups, who.places.table.assign(**labelled))
        labels = who.labels.drop(columns=[name for name in by_area if name not in by])
        return cls(setting._replace(who=who._replace(labels=labels)), who.weights * rates)


def _scores(draws: int, repeats: int, seed: int) -> np.ndarray:
    """The risk's normal scores, ``(repeats, draws)``. Each draw of the air gets one per stratum."""
    count = draws * repeats
    scores = special.ndtri(np.arange(1, count + 1) / (count + 1)).reshape(repeats, draws)
    return np.random.default_rng(seed).permuted(scores, axis=1)


def _with_the_risks_error(sums: np.ndarray, baseline: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Joint draws, from the cases at the three curves: ``(3, units, groups, periods, draws)``."""
    baseline = baseline[..., None, None]
    shares = sums / np.where(baseline > 0, baseline, np.inf)
    lower, central, upper = np.log1p(-shares.clip(max=1 - 1e-15))[..., None, :]
    remaining = np.where(scores < 0, central - lower, upper - central)
    remaining *= scores / _BOUND
    remaining += central
    return 0 - baseline * np.expm1(remaining, out=remaining).reshape(*sums.shape[1:-1], -1)


def _result(
    areas: Exposure, baseline: np.ndarray, attribution: Attribution, draws: int, seed: int
) -> Burden:
    """``areas`` has the people, and as its totals the cases at each of the attribution's shares."""
    sums, scenario = areas.totals, attribution.scenario
    affordable = _MOST_VALUES // (prod(sums.shape[1:-1]) * draws)
    scores = _scores(draws, max(min(ceil(_DRAWS / draws), affordable), 1), seed)

    def rates(cases: np.ndarray, quantity: str, how: str) -> Exposure:
        return replace(
            areas,
            people=areas.people / PER,
            totals=_with_the_risks_error(cases, baseline, scores)[None],
            quantity=quantity,
            unit=None,
            weighting={x: how + (f", among {x}" * (len(areas.groups) > 1)) for x in areas.groups},
        )

    averted = None
    if scenario is not None:
        averted = rates(
            sums[3:], "cases averted per 100,000", f"with {areas.quantity} {scenario.text}"
        )
    return Burden(
        rates=rates(sums[:3], "cases per 100,000", f"attributable to {areas.quantity}"),
        averted_rates=averted,
        baseline=baseline,
        quantity=areas.quantity,
        risk=str(attribution.risk),
        scenario=None if scenario is None else scenario.text,
    )


def _of_known_air(
    concentration: float | str,
    places: PlacesLike,
    by: list[str],
    weights: list[str],
    rate: RateLike,
    attribution: Attribution,
) -> Burden:
    """The burden of a table's rows, each at an exact concentration."""
    table = read_places(places)
    if not isinstance(table, pd.DataFrame) or not len(table) or not weights:
        raise InputError("A known concentration needs a table, and weights: its column of people.")
    if isinstance(concentration, str):
        air, quantity = complete(numbers(column(table, concentration))).to_numpy(), concentration
    else:
        check_between("The concentration", concentration, -np.inf)
        air, quantity = np.full(len(table), concentration), f"a concentration of {concentration:g}"
    named = {name: column(table, name) for name in by}
    units, labels = units_of(named or {"area": table.index.to_flat_index().to_series()}, len(table))
    gather = sparse.csr_array((np.ones(len(table)), (units, np.arange(len(table)))))
    people = head_counts(table, weights)
    cases = people * _rates(rate, weights, table)
    sums = np.array([gather @ (cases * share[:, None]) for share in attribution(air)])
    polygons = isinstance(table, gpd.GeoDataFrame) and table.geom_type.str.endswith("Polygon").all()
    areas = Exposure(
        labels=labels,
        weighting=dict.fromkeys(weights, ""),
        statistic=Summary.of("mean", None, pd.DataFrame(index=[0])),
        people=gather @ people,
        totals=sums[..., None, None],
        limit=None,
        quantity=quantity,
        shapes=table.geometry.set_axis(units) if polygons else None,
        further=None,
    )
    return _result(areas, gather @ cases, attribution, drawing.DRAWS, 0)


@silenceable
def burden(
    fit: Predictor | float | str,
    places: PlacesLike,
    by: str | Sequence[str] | None = None,
    weights: str | Sequence[str] | None = None,
    *,
    risk: RiskLike,
    rate: RateLike,
    scenario: ScenarioLike | None = None,
    areas: ShapesLike | None = None,
    population: PopulationLike | None = None,
    time: TimesLike = None,
    period: str | None = None,
    summary: SummaryLike = "mean",
    resolution: float | None = None,
    covariates: CovariatesLike = None,
    n: int | None = None,
    seed: int | None = None,
    tile: int | None = None,
    scheduler: parallel.Scheduler = None,
    progress: bool = True,
) -> Burden:
    """The cases that pollution causes in each area, and those that a scenario would avert.

    The risk is applied at each place and in each joint draw of the air. Its own uncertainty is one
    for everywhere, so it does not average out over areas, while that of the air partly does.

    Parameters
    ----------
    fit
        Of any kind of model. Or a concentration that is known exactly, as a number or as a column
        of ``places``, which may then be any table.
    places, by
        As in `exposure`.
    weights
        The column of people, or several for subgroups. Polygons need it or ``population``. Without
        it, each point is one person.
    risk
        A `LogLinear`, a `RiskTable` or its table, or a `RiskFunction` or its function. It is in the
        unit of the fit's data.
    rate
        The baseline cases for each person in one period, with those that today's air causes: a
        number or a column. Subgroups may have a list of those, or a mapping from their names.
    scenario
        Other concentrations: the like of "at most 9", "20% lower" or "2 lower", or a function of
        an array of them. A number means "at most".
    areas, population, time, period, summary, resolution, covariates, seed, tile, scheduler
        As in `exposure`. The risk is applied to each place's summary of each period.
    n
        The number of draws of the air. By default 200.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    Burden
        Joint draws of each area's cases, with methods that summarise and plot them.
    """
    attribution = Attribution.of(risk, scenario)
    if isinstance(fit, str | float | int | np.number):
        unused = [areas, population, time, period, resolution, covariates, n]
        if summary != "mean" or any(each is not None for each in unused):
            raise InputError(
                "A known concentration takes only places, by, weights, risk, rate and scenario."
            )
        names = unique_names(by, "by"), unique_names(weights, "weights")
        return _of_known_air(fit, places, *names, rate, attribution)

    count = drawing.DRAWS if n is None else n
    request, seed = sampling.plan(fit, count, seed)
    if tile is not None:
        check_count("tile", tile)
    (who, supply, statistic), cases = BurdenSetting.of(
        fit.model,
        places,
        rate,
        by,
        areas,
        weights=weights,
        population=population,
        time=time,
        period=period,
        summary=summary,
        resolution=resolution,
        covariates=covariates,
    )
    units, shape = len(who.labels), checked_shape(attribution.count, who, statistic, count)
    who = who._replace(places=who.places.keeping(supply.usable))
    request = replace(request, job=len(who.places), mirrored=who.spread, pooled=True)
    sums = CaseSums(fit, request, supply, statistic, seed, tile, attribution=attribution)
    matrix = weight_matrix(who._replace(weights=cases))
    found = Exposure(
        labels=who.labels,
        weighting=who.weighting,
        statistic=statistic,
        people=weight_matrix(who).sum(axis=1).reshape(units, -1),
        totals=sums.draws(who.places, matrix, range(count), scheduler).reshape(shape),
        limit=None,
        quantity=statistic.statistic.name(str(request.attributes["quantity"])),
        shapes=who.shapes,
        further=None,
    )
    return _result(found, matrix.sum(axis=1).reshape(units, -1), attribution, count, seed)
