"""A study's standards and its choice of sites. Each is checked at once, and run on the fit."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import geopandas as gpd
import pandas as pd
import pydantic

import bayesaq as aq
from bayesaq.data.network import site_column
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.predictor import Predictor
from bayesaq.exposures.areas import ExposureSetting
from bayesaq.exposures.attainment import Assessment
from bayesaq.geography.points import longitude_latitude
from bayesaq.plots.names import capitalised
from bayesaq.runtime.parallel import Scheduler
from bayesaq.runtime.wording import counted, short
from bayesaq.siting.closing import Closing
from bayesaq.siting.opening import Opening
from bayesaq.siting.problem import SitingProblem
from bayesaq.study.report.areas import area_picture, highest_first
from bayesaq.study.report.chapters import Block, Chapter, Files, Finding, Picture, Subheading
from bayesaq.study.report.numbers import Quantity, percent
from bayesaq.study.report.tables import ESTIMATES, PROBABILITY, TOP_ROWS, ReportTable, TableColumn
from bayesaq.study.sections import File, PlacesSection, Section, Several, Time


class RuleSection(Section):
    """The arguments of `Standard`."""

    limit: float
    summary: str = "mean"
    years: int = 1
    of: str | None = None
    metric: str | None = None
    rounding: float = 0.0
    pollutant: str | None = None
    unit: str | None = None
    name: str | None = None
    source: str | None = None


class AttainmentSection(PlacesSection):
    """The arguments of `attainment`."""

    standard: Several[str | RuleSection] = []
    limit: float | None = None
    unit: str | None = None


class ClosingSection(Section):
    """The arguments of `redundant_sites`."""

    n: pydantic.PositiveInt = 1
    candidates: File | None = None
    over: File | None = None
    weights: str | None = None
    population: File | None = None
    goal: Literal["variance", "limit"] = "variance"
    limit: float | None = None
    time: Several[Time] | None = None


class OpeningSection(ClosingSection):
    """The arguments of `next_sites`."""

    existing: File | None = None
    spacing: float = 0.0


def _design_values(
    result: aq.Attainment, table: pd.DataFrame, model: BaseModel
) -> tuple[Finding, list[Block]]:
    """The verdict under one standard, and its part of the chapter."""
    quantity = Quantity.of(model).summarised(result.exposure.statistic.statistic.text)
    statement = result.statement.replace(result.exposure.quantity, quantity.name)
    caption = (
        "The areas' design values, highest first. An area's design value is the statistic that "
        "the standard limits, at its highest place."
    )
    highest = highest_first(table)
    columns = [*ESTIMATES, TableColumn("attainment", "Probability of attainment", PROBABILITY)]
    return Finding("Attainment", statement), [
        statement,
        area_picture("The design value of each area", result.exposure, result.plot),
        ReportTable(caption, highest, columns, quantity.unit, "attainment.csv", TOP_ROWS),
    ]


def attainment(
    model: BaseModel, section: AttainmentSection, covariates: Any, scheduler: Scheduler
) -> Callable[[Predictor], Chapter]:
    """The analysis of ``[attainment]``, with the covariates of the study's map."""
    rules = [
        aq.Standard(**x.arguments()) if isinstance(x, RuleSection) else x for x in section.standard
    ]
    if len(rules) > 1 and section.limit is not None:
        raise aq.InputError("In [attainment], limit goes with one standard.")
    where = section.arguments("path", "standard", "limit", "unit", "time", "n")
    where["covariates"] = covariates
    standards: list[str | aq.Standard | None] = [*rules] or [None]
    names = []
    for each in standards:
        rule, time, period, summary, _ = Assessment.of(
            model, each, section.limit, section.unit, section.time
        )
        when: dict[str, Any] = {"time": time, "period": period, "summary": summary}
        ExposureSetting.of(model, section.path, **when | where).check(section.n)
        names.append(rule.name)
    if len(set(names)) < len(names):
        raise aq.InputError("In [attainment], give each standard a name of its own.")

    def run(fit: Predictor) -> Chapter:
        chapter, tables = Chapter("Attainment", []), {}
        options = section.arguments("path", "standard") | where
        for name, each in zip(names, standards, strict=True):
            result = aq.attainment(fit, section.path, standard=each, scheduler=scheduler, **options)
            tables[name] = table = result.summary()
            finding, blocks = _design_values(result, table, model)
            chapter.findings.append(finding)
            chapter.blocks += [Subheading(capitalised(name)), *blocks] if len(names) > 1 else blocks
        flat = {name: each.reset_index(allow_duplicates=True) for name, each in tables.items()}
        whole = pd.concat(flat, names=["standard"]).reset_index(level=0, allow_duplicates=True)
        chapter.files = {"attainment.csv": whole}
        return chapter

    return run


def _chapter(
    fit: Predictor, sites: gpd.GeoDataFrame, limit: float | None, verb: str, file: str
) -> Chapter:
    score, change = ("gain", "lower") if verb == "open" else ("loss", "raise")
    quantity, title = Quantity.of(fit.model), f"Monitors to {verb}"
    if limit is None:
        criterion, unit = f"variance of {quantity}", quantity.unit and f"{quantity.unit}, squared"
        meaning = "The variance is that of the predictions"
    else:
        criterion = f"doubt whether {quantity} is above {quantity.with_unit(f'{limit:g}')}"
        meaning, unit = "The doubt is p (1 - p), where p is the probability of being above", ""
    verdict = (
        f"To {verb} the {counted(len(sites), 'chosen monitor')} would {change} the mean "
        f"{criterion} by {percent(sites['share'].iloc[-1])}."
    )
    table = pd.DataFrame(sites.drop(columns=sites.geometry.name)).reset_index(drop=True)
    table[["longitude", "latitude"]] = longitude_latitude(sites.geometry)
    table = table.drop(columns="rank", errors="ignore").set_axis(
        pd.RangeIndex(1, len(table) + 1, name="rank")
    )
    columns = [
        TableColumn(site_column(table) or "site", "Site", short),
        TableColumn("longitude", "Longitude", "{:.4f}".format),
        TableColumn("latitude", "Latitude", "{:.4f}".format),
        TableColumn(score, score.capitalize(), in_unit=True),
        TableColumn("share", "Change so far", percent),
    ]
    caption = f"The monitors in the order of choice. Each {score} comes on top of those before it."
    blocks: list[Block] = [
        f"{verdict} {meaning}.",
        Picture(
            f"Where to {verb} monitors, and the change that they add up to.",
            partial(aq.plot_sites, sites, fit),
        ),
        ReportTable(caption, table, columns, unit, file, TOP_ROWS),
    ]
    files: Files = {file: table.reset_index()}
    return Chapter(title, blocks, files=files, findings=[Finding(title, verdict)])


def _check_places(problem: SitingProblem, *others: gpd.GeoDataFrame) -> None:
    for points in (problem.targets.points, *others):
        problem.model.check_rows(problem.table(points, problem.times.head(1)))


def next_sites(
    model: BaseModel, section: OpeningSection, covariates: Any
) -> Callable[[Predictor], Chapter]:
    """The analysis of ``[next_sites]``."""
    opening = Opening.of(model, **section.arguments(), covariates=covariates)
    _check_places(opening.problem, opening.candidates)
    return lambda fit: _chapter(fit, opening.choose(fit), section.limit, "open", "next_sites.csv")


def redundant_sites(
    model: BaseModel, section: ClosingSection, covariates: Any
) -> Callable[[Predictor], Chapter]:
    """The analysis of ``[redundant_sites]``."""
    if not isinstance(model, aq.Model):
        raise aq.InputError("[redundant_sites] can go only with [model].")
    closing = Closing.of(model, **section.arguments(), covariates=covariates)
    _check_places(closing.problem)
    return lambda fit: _chapter(
        fit, closing.choose(fit), section.limit, "close", "redundant_sites.csv"
    )
