"""Cross-validation of any model."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesaq.algebra.mixtures import Mixture
from bayesaq.data.columns import column, numbers
from bayesaq.data.names import Names
from bayesaq.data.network import MonitorNetwork
from bayesaq.data.sites import SAME_NEIGHBOURHOOD
from bayesaq.errors import (
    ConvergenceWarning,
    InputError,
    check_between,
    check_choice,
    check_count,
    user_stacklevel,
)
from bayesaq.estimators.folds import Fold
from bayesaq.estimators.request import STATISTICS, name_and_unit, statistics
from bayesaq.programs.response import Response
from bayesaq.runtime import parallel
from bayesaq.runtime.progress import Advance, bar, silenceable
from bayesaq.runtime.resources import after_the_first, workers_for
from bayesaq.runtime.wording import listing
from bayesaq.validation.baseline import inverse_distance
from bayesaq.validation.choosing import as_subject
from bayesaq.validation.folds import make_folds
from bayesaq.validation.joint import HeldOutDraws
from bayesaq.validation.only import folds_among, rows_with
from bayesaq.validation.readapting import readapted
from bayesaq.validation.responses import ResponseSubject
from bayesaq.validation.results import Validation
from bayesaq.validation.scores import score_rows
from bayesaq.validation.shortcuts import Shortcuts
from bayesaq.validation.stepping import Pools, is_small, stepped
from bayesaq.validation.subjects import (
    Forecast,
    ModelSubject,
    RegressorSubject,
    StagedSubject,
    Subject,
)

_STEPS = 1000


def _refit(subject: Subject, seed: int, level: float, fold: Fold) -> Forecast:
    try:
        return subject.refit(fold.train(len(subject.data)), fold.test, seed, level)
    except InputError as error:
        raise InputError(f"In fold {fold.label}: {error}") from None


def _without_refits(
    subject: ModelSubject, folds: Sequence[Fold], seed: int, level: float, advance: Advance
) -> dict[int, tuple[Forecast, str, float]]:
    """The folds that the whole fit can stand for, each with its method and its effective share."""
    fit = subject.fitted(seed)
    posterior, problems, rows = fit.inference, tuple(fit.problems), fit.specification.problem.rows
    shortcuts, found = Shortcuts(posterior), {}
    if not posterior.plan.is_scored or shortcuts.are_single_rows(folds):
        for k, each in enumerate(shortcuts(folds, lambda share: advance(share * _STEPS))):
            if each:
                forecast = Forecast(each.mixture, problems=problems, joint=each.joint)
                found[k] = forecast, each.method, each.share
        if not posterior.plan.is_scored:
            return found
    left = [
        k
        for k, fold in enumerate(folds)
        if k not in found and is_small(fold, subject.testable) and shortcuts.can_hide(fold.hidden)
    ]
    pools = Pools.of({k: folds[k] for k in left}, rows, subject.testable)
    hidings = stepped(posterior, pools.hidden, subject.testable) if left else ()
    for forecasts in pools.forecasts(subject, hidings, seed, level, problems):
        found |= {k: (each, "stepped", np.nan) for k, each in forecasts.items()}
        advance(_STEPS / len(pools.hidden))
    return found


def _forecasts(
    subject: Subject, folds: Sequence[Fold], refit: bool, seed: int, level: float, scheduler: Any
) -> tuple[list[Forecast], pd.DataFrame]:
    """Each fold's predictions, and a table of how they were made."""
    forecasts: dict[int, Forecast] = {}
    made = dict.fromkeys(range(len(folds)), ("refitted", np.nan))
    memory = 1.0
    if isinstance(subject, ModelSubject):
        memory = 1e9 * subject.plan.gigabytes
        # One fold costs less than the whole fit.
        if not refit and subject.has_shortcuts and (len(folds) > 1 or subject.fit):
            found: dict[int, tuple[Forecast, str, float]] = {}
            plain = list(range(len(folds)))
            if subject.model.unfitted.adapts:
                found, plain = readapted(subject, folds, seed, level)
            if plain:
                subject.fitted(seed)
                with bar("Validating", _STEPS) as advance:
                    shortcuts = _without_refits(
                        subject, [folds[k] for k in plain], seed, level, advance
                    )
                found |= {plain[k]: each for k, each in shortcuts.items()}
            for k, (forecast, method, share) in found.items():
                forecasts[k], made[k] = forecast, (method, share)

    rest = [k for k in range(len(folds)) if k not in forecasts]
    work, chosen = partial(_refit, subject, seed, level), [folds[k] for k in rest]
    with bar("Refitting folds", len(rest)) as advance:
        results = (
            after_the_first(work, chosen, workers_for(memory))
            if scheduler is None
            else parallel.each(work, chosen, scheduler)
        )
        for k, forecast in zip(rest, results, strict=True):
            forecasts[k] = forecast
            advance(1)

    ordered = [forecasts[k] for k in range(len(folds))]
    table = pd.DataFrame(
        made.values(),
        pd.Index([f.label for f in folds], name="fold"),
        ["method", "effective_share"],
    )
    table.insert(0, "tested", [len(fold.test) for fold in folds])
    table.insert(1, "trained", [len(subject.data) - len(fold.hidden) for fold in folds])
    table["problems"] = ["; ".join(each.problems) for each in ordered]
    return ordered, table


def _describe(
    forecasts: Sequence[Forecast], response: Response, observed: np.ndarray, level: float
) -> pd.DataFrame:
    """Each tested row's statistics and scores, under a response that sets their scale."""
    mixtures = [each.mixture for each in forecasts if each.mixture]
    if mixtures:
        mixture = mixtures[0]._replace(
            means=np.hstack([x.means for x in mixtures]), sds=np.hstack([x.sds for x in mixtures])
        )
        table = pd.DataFrame(statistics(mixture, response, level).T, columns=STATISTICS)
    else:  # Of a distribution that is known by its mean and sd alone, assume that it is normal.
        table = pd.concat([each.table for each in forecasts], ignore_index=True).reindex(
            columns=STATISTICS
        )
        mean, sd, response = (
            table["mean"],
            table["sd"].clip(lower=1e-150),
            Response(response.column),
        )
        reach = special.ndtri((1 + level) / 2) * sd
        table = table.fillna({"median": mean, "lower": mean - reach, "upper": mean + reach})
        mixture = Mixture(mean.to_numpy(float)[None], sd.to_numpy(float)[None])
    # A negative reading is as low as a square root's prediction can go.
    reachable = (
        response.back(response.forward(observed)) if response.transform == "sqrt" else observed
    )
    covered = (table["lower"] <= reachable) & (reachable <= table["upper"])
    with np.errstate(invalid="ignore"):
        scores = score_rows(mixture, response, observed)
    if not mixtures and all(each.scored for each in forecasts):
        scores = dict(pd.concat([each.table for each in forecasts], ignore_index=True)[[*scores]])
    return table.assign(**scores, covered=covered.astype(float).where(table["lower"].notna()))


def _describe_all(
    forecasts: Sequence[Forecast], response: Response, observed: np.ndarray, level: float
) -> pd.DataFrame:
    """`_describe`, for each run of folds whose mixtures have equally many components."""
    tables: list[pd.DataFrame] = []
    for _, run in groupby(forecasts, lambda each: each.mixture and len(each.mixture.means)):
        alike, start = list(run), sum(map(len, tables))
        own = observed[start : start + sum(map(len, alike))]
        tables.append(_describe(alike, response, own, level))
    return pd.concat(tables, ignore_index=True)


def _censor(table: pd.DataFrame, censored: np.ndarray, limits: np.ndarray, seed: int) -> None:
    """Score a reading under its limit by what is known of it: any prediction as low is right."""
    below = table["pit"][censored]
    table.loc[censored, "log_score"] = -np.log(below + 1e-300)
    table.loc[censored, "pit"] = below * np.random.default_rng(seed).random(len(below))
    table.loc[censored, "crps"] = np.nan
    table.loc[censored, "covered"] = (table["lower"] <= limits)[censored].astype(float)
    for name in ("mean", "median", "lower", "upper"):
        table.loc[censored, name] = np.maximum(table[name], limits)[censored]


def plan_folds(
    subject: Subject,
    folds: Any,
    n_folds: Any,
    radius: float | None,
    time: str | None,
    seed: int,
    only: Mapping[str, object] | None = None,
) -> tuple[MonitorNetwork, list[Fold]]:
    """The subject's sites and times, and its folds. ``only`` sets which rows it may test."""
    if only is not None:
        subject.testable = rows_with(subject.data, only)
    network = MonitorNetwork.of(subject.data, time or subject.time, SAME_NEIGHBOURHOOD)
    rng = np.random.default_rng(seed)
    if not subject.testable.all():
        return network, folds_among(subject, network, folds, n_folds, radius, rng)
    rows = subject.data, subject.readings, subject.observed
    return network, make_folds(folds, n_folds, radius, network, *rows, rng)


@silenceable
def cross_validate(
    model: Any,
    folds: Any = "site",
    n_folds: int | str | None = None,
    seed: int = 0,
    *,
    radius: float | None = None,
    only: Mapping[str, object] | None = None,
    refit: bool = False,
    level: float = 0.95,
    scale: str = "data",
    time: str | None = None,
    data: Any = None,
    response: str | None = None,
    covariates: Sequence[str] | None = None,
    keep: Names = (),
    scheduler: Any = None,
    progress: bool = True,
) -> Validation:
    """Predict readings that a model has not seen, and score it beside inverse-distance weighting.

    Parameters
    ----------
    model
        A `Model`; its `Fit`, which saves fitting again; any object with ``data``, ``response``,
        ``subset(rows)`` and ``fit().predict(places)``; or a scikit-learn regressor.
    folds
        "site", "row", "loo", "cluster", "buffer", "future" or "availability"; a label for each
        row, or the name of a column of them; or a scikit-learn splitter.
    n_folds
        By default 10; 5 for "future" and "availability"; every site for "buffer". "all" leaves out
        one site, row or time at a time.
    seed
        Of the folds, and of the fits.
    radius
        For "buffer": sites within this many km of those tested are hidden too.
    only
        Columns with the values, or lists of them, of the instruments to test, such as
        ``{"kind": "reference"}``. The others' rows stay in training, and the baseline does without
        them. The default is a model's reference monitors if it has sensors, and else every row.
    refit
        Fit every fold anew. By default a Gaussian model is fitted once, and a fold only if needed.
    level
        The probability of the central intervals whose coverage is scored.
    scale : {"data", "model"}
        Of the predictions and scores.
    time
        The time column, if neither the model nor the column's name or type tells.
    data, response, covariates
        For a scikit-learn regressor: points, the column to predict, and the columns to use. For a
        joint model, ``response`` is the one to score.
    keep
        What held-out sites still measure: other responses of a joint model, or an ensemble's
        ``pm10``. By default they lose everything.
    scheduler
        The address or the client of a Dask cluster, for the folds that are refitted.
    progress
        Whether to show progress bars and notes.
    """
    check_count("seed", seed, 0)
    check_between("level", level, 0, 1)
    check_choice("scale", scale, ("data", "model"))
    subject = as_subject(model, data, response, covariates).keeping(keep)
    unused = [data, covariates, None if isinstance(subject, ResponseSubject) else response]
    if not isinstance(subject, RegressorSubject) and any(each is not None for each in unused):
        raise InputError(
            "data, response and covariates are for scikit-learn regressors. This model has its "
            "own. To score other readings, predict them with target='measurement'."
        )
    if (
        scale == "model"
        and subject.response.transform
        and not isinstance(subject, ModelSubject | StagedSubject | ResponseSubject)
    ):
        raise InputError('Only a Model can be scored with scale="model".')
    network, splits = plan_folds(subject, folds, n_folds, radius, time, seed, only)
    fitted, hidden, first = subject, splits, 0
    if isinstance(subject, ResponseSubject):
        fitted, hidden = subject.stacked, subject.hiding(splits, network, folds, radius)
        first = subject.own.start
    forecasts, made = _forecasts(fitted, hidden, refit, seed, level, scheduler)
    if len(faulty := made.index[made["problems"] != ""]):
        reason = made["problems"][faulty[0]]
        message = f"The fits behind folds {listing(faulty)} have not converged: {reason}."
        warnings.warn(message, ConvergenceWarning, stacklevel=user_stacklevel())

    shown = subject.response if scale == "data" else Response(str(subject.response))
    values = subject.readings if scale == "data" else subject.response.forward(subject.readings)
    rows = np.concatenate([fold.test for fold in splits])
    table = _describe_all(forecasts, shown, values[rows], level)
    if subject.response.limit:
        _censor(table, subject.response.censored(subject.data)[rows], values[rows], seed)
    if isinstance(subject, ModelSubject | StagedSubject) and (share := subject.model.quantile):
        gaps = values[rows] - table["median"]
        table[["pit", "crps", "log_score", "covered"]] = np.nan
        table["pinball"], table["below"] = gaps * (share - (gaps < 0)), 1.0 * (gaps < 0)
    table.insert(0, "observed", values[rows])
    table.insert(1 + len(STATISTICS), "fold", made.index.repeat(made["tested"]))
    baseline = zip(*inverse_distance(network, values, splits, subject.testable), strict=True)
    table["baseline"], table["distance"] = map(np.concatenate, baseline)
    if forecasts[0].parts is not None and scale == "data":
        parts = pd.concat([each.parts for each in forecasts], ignore_index=True)
        table = table.join(parts.rename(columns="learner[{}]".format))
    order = np.argsort(rows, kind="stable")
    table = table.iloc[order].set_axis(subject.data.index[rows[order]])
    kind = (
        folds
        if isinstance(folds, str)
        else "given labels"
        if np.ndim(folds)
        else type(folds).__name__
    )
    region = getattr(subject.model, "region", None)
    distinct = {id(each.joint): each.joint for each in forecasts if each.joint}.values()
    joint = [each._replace(test=each.test - first) for each in distinct]
    floors = numbers(column(subject.data, x)).to_numpy() if (x := subject.response.limit) else None
    draws = HeldOutDraws(joint, subject.response, scale, floors, seed)
    quantity, unit = name_and_unit(subject.response, subject.data, scale == "model")
    labels = quantity, level, kind, region, draws, subject.kept, unit
    return Validation(table, made, subject.data, rows[order], network, *labels)
