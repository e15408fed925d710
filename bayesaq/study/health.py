"""A study's health effect and its burden. Each is checked at once, and run on the fit."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pydantic

import bayesaq as aq
from bayesaq.data.columns import column
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike
from bayesaq.estimators.predictor import Predictor
from bayesaq.exposures.areas import ExposureSetting
from bayesaq.exposures.cohorts import CohortSetting
from bayesaq.exposures.histories import read_history
from bayesaq.health.attribution import Attribution, BurdenSetting
from bayesaq.health.design import EXPOSURE, HealthFormula
from bayesaq.health.matching import matched
from bayesaq.runtime.parallel import Scheduler
from bayesaq.runtime.wording import counted
from bayesaq.study.report.areas import area_picture, by_area, first_group_last_period, highest_first
from bayesaq.study.report.chapters import Chapter, Finding, Picture
from bayesaq.study.report.numbers import Quantity, between, percent
from bayesaq.study.report.tables import COUNT, ESTIMATES, TOP_ROWS, ReportTable, TableColumn
from bayesaq.study.sections import AreasSection, File, Positive, Section

_EFFECTS = [
    TableColumn("mean", "Estimate"),
    TableColumn("sd", "Standard error"),
    TableColumn(("lower", "upper"), "95% interval", between),
    TableColumn("naive", "Naive estimate"),
    TableColumn(("naive_lower", "naive_upper"), "Naive 95% interval", between),
]
_CASES = [
    *ESTIMATES,
    TableColumn("fraction", "Share of all cases", percent),
    TableColumn("per_100k", "Cases per 100,000 people"),
    TableColumn("baseline", "All cases"),
    TableColumn("people", "People", COUNT),
]


class LogLinearSection(Section):
    """The arguments of `LogLinear`."""

    ratio: Positive
    interval: tuple[Positive, Positive] | None = None
    per: Positive = 10
    above: float = 0


class BurdenSection(AreasSection):
    """The arguments of `burden`. The risk is log-linear, or else a file of points."""

    risk: LogLinearSection | None = None
    risk_table: File | None = None
    rate: float | str | list[float | str] | dict[str, float | str]
    scenario: float | str | None = None

    @pydantic.model_validator(mode="after")
    def _one_risk(self) -> Self:
        if (self.risk is None) == (self.risk_table is None):
            raise ValueError("give one of risk and risk_table")
        return self


class CohortSection(Section):
    """The arguments of `cohort_exposure`. ``path`` is of the addresses."""

    path: File
    windows: File | None = None
    person: str = "person"
    start: str = "start"
    end: str = "end"
    dayfirst: bool | None = None
    coverage: float = pydantic.Field(0.9, ge=0, le=1)
    n: int | None = pydantic.Field(None, ge=2)


class HealthSection(Section):
    """The arguments of `health_effect`. ``path`` is of the outcomes, by person or by area."""

    path: File
    formula: str
    family: str = "normal"
    joint: bool = True
    cohort: CohortSection | None = None
    areas: AreasSection | None = None

    @pydantic.model_validator(mode="after")
    def _one_exposure(self) -> Self:
        if (self.cohort is None) == (self.areas is None):
            raise ValueError("give one of [health.cohort] and [health.areas]")
        if self.areas and not self.areas.by:
            raise ValueError("[health.areas] needs by: the columns that match outcomes to areas")
        return self


def _table(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """A file that must have these columns."""
    table = pd.DataFrame(read_history(path, names))
    for name in names:
        column(table, name)
    return table


def _effect_in_words(effect: aq.HealthEffect, quantity: Quantity, step: float) -> str:
    """The effect of a step in the exposure, if one coefficient tells it."""
    if [name for name in effect.names if EXPOSURE in name] != [EXPOSURE]:
        return (
            f"The effect of {quantity} is no single number, since the formula transforms the "
            "exposure or lets it interact. The chapter has each coefficient."
        )
    values = step * effect.summary().loc[EXPOSURE, ["mean", "lower", "upper"]].to_numpy()
    what = "the outcome changes by"
    if effect.family != "normal":
        with np.errstate(over="ignore"):
            what, values = f"the {effect.scale.removeprefix('log ')} is", np.exp(values)
    return (
        f"For each rise of {quantity.with_unit(f'{step:g}')} in {quantity}, {what} "
        f"{Quantity('').estimate(*values)}. That interval allows for the exposure's error."
    )


def health_effect(
    model: BaseModel, section: HealthSection, covariates: CovariatesLike, scheduler: Scheduler
) -> Callable[[Predictor], Chapter]:
    """The analysis of ``[health]``. The ``covariates`` are those of the study's map."""
    exposure_of: Callable[..., aq.Exposure | pd.DataFrame]
    source: CohortSection | AreasSection
    placeholder: aq.Exposure | pd.Series
    if cohort := section.cohort:
        keys, given = [cohort.person], cohort.arguments("path", "n")
        homes = CohortSetting.of(model, cohort.path, covariates=covariates, **given)
        homes.check()
        placeholder = pd.Series(0.0, homes.windows)
        exposure_of, source = aq.cohort_exposure, cohort
    else:
        assert section.areas is not None
        keys, areas = section.areas.by, section.areas
        given = areas.arguments("path", "n")
        setting = ExposureSetting.of(model, areas.path, covariates=covariates, **given)
        setting.check(areas.n)
        placeholder = setting.placeholder()
        exposure_of, source = aq.exposure, areas
    people = _table(section.path, keys)
    HealthFormula(section.formula, people, section.family).check(people)
    matched(people, placeholder)
    quantity = Quantity.of(model).summarised(section.areas.summary if section.areas else "mean")
    # A round step of about the readings' sd: 10 µg/m³ of PM10, but 0.01 ppm of ozone.
    spread = model.response.observed(model.data).std()
    step = 10.0 ** round(np.log10(spread or 1)) if quantity.unit == Quantity.of(model).unit else 1.0

    def run(fit: Predictor) -> Chapter:
        options = source.arguments("path")
        draws = exposure_of(fit, source.path, covariates=covariates, scheduler=scheduler, **options)
        effect = aq.health_effect(
            section.formula, people, draws, section.family, joint=section.joint, seed=fit.seed
        )
        table = effect.summary()
        words = (
            f"The regression {effect.formula} was fitted to {counted(effect.rows, 'row')}, with "
            f"{quantity} as the exposure{f', in {quantity.unit}' if quantity.unit else ''}."
        )
        caption = (
            f"Each coefficient is a {effect.scale}, for a rise of one in its covariate. Quote the "
            "first estimate and interval, which allow for the exposure's error. The naive ones "
            "take the mean exposure as exact."
        )
        return Chapter(
            "Health effect",
            [
                words,
                *effect.notes,
                ReportTable(caption, table, _EFFECTS, file="health.csv"),
                Picture("The exposure's effect by each method, with 95% intervals.", effect.plot),
            ],
            {"health": dict(table["mean"])},
            {"health.csv": table.reset_index()},
            findings=[Finding("Health effect", _effect_in_words(effect, quantity, step))],
        )

    return run


def _with_units(text: str, quantity: Quantity) -> str:
    """The words for a risk or a scenario, with the unit after each concentration in them."""
    concentration = r"(?:per|above|at most) \d+(?:\.\d+)?|\d(?= lower| higher)"
    return re.sub(concentration, lambda found: quantity.with_unit(found[0]), text)


def _burden_chapter(result: aq.Burden, quantity: Quantity) -> Chapter:
    table, overall = result.summary(), result.summary([])
    statement = _with_units(result.statement.replace(result.quantity, quantity.name), quantity)
    words = (
        "The intervals join the uncertainty of the air to any of the risk, and take the people "
        "and their baseline rates as exact."
    )
    caption = "The attributable cases in all areas together."
    chapter = Chapter("Burden", [statement, words], findings=[Finding("Burden", statement)])
    chapter.blocks += [
        ReportTable(caption, by_area(overall), _CASES, "cases"),
        area_picture("Attributable cases per 100,000 people", result.rates, result.plot),
    ]
    if len(table) > len(overall):
        most = highest_first(table)
        caption = "The attributable cases in each area, most first."
        chapter.blocks.append(ReportTable(caption, most, _CASES, "cases", "burden.csv", TOP_ROWS))
    last, _ = first_group_last_period(result.rates)
    figures = {"cases": overall["mean"].iloc[last]}
    if result.scenario is not None:
        own = ["baseline", "people"]
        table = table.join(result.averted().drop(columns=own).add_prefix("averted_"))
        averted = result.averted([]).drop(columns=own)
        figures["averted"] = averted["mean"].iloc[last]
        caption = (
            f"The cases that concentrations {_with_units(result.scenario, quantity)} would avert."
        )
        chapter.blocks += [
            ReportTable(caption, by_area(averted), _CASES, "cases"),
            area_picture(
                "Averted cases per 100,000 people", result.rates, partial(result.plot, averted=True)
            ),
        ]
    chapter.figures = {"burden": figures}
    chapter.files = {"burden.csv": table.reset_index(allow_duplicates=True)}
    return chapter


def burden(
    model: BaseModel, section: BurdenSection, covariates: CovariatesLike, scheduler: Scheduler
) -> Callable[[Predictor], Chapter]:
    """The analysis of ``[burden]``. The ``covariates`` are those of the study's map."""
    risk: aq.LogLinear | aq.RiskTable
    if section.risk:
        risk = aq.LogLinear(**section.risk.arguments())
    else:
        assert section.risk_table is not None
        risk = aq.RiskTable(_table(section.risk_table, ["concentration", "risk"]))
    Attribution.of(risk, section.scenario)
    options = section.arguments("path", "n", "risk", "risk_table", "scenario")
    BurdenSetting.of(model, section.path, covariates=covariates, **options).exposed.check(section.n)
    options |= {"n": section.n, "scenario": section.scenario}

    def run(fit: Predictor) -> Chapter:
        result = aq.burden(
            fit, section.path, risk=risk, covariates=covariates, scheduler=scheduler, **options
        )
        return _burden_chapter(result, Quantity.of(model).summarised(section.summary))

    return run
