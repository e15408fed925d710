"""The order of a report's chapters, and of the findings that it opens with."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import xarray as xr

import bayesaq as aq
from bayesaq.estimators.predictor import Predictor
from bayesaq.inference.summary import Sampled
from bayesaq.model.joint.fit import JointFit
from bayesaq.plots.names import capitalised
from bayesaq.runtime.progress import note
from bayesaq.study.report import fit as about_fit
from bayesaq.study.report.chapters import Alert, Chapter, Finding
from bayesaq.study.report.data import data_chapter, what_was_fitted
from bayesaq.study.report.maps import maps_chapter
from bayesaq.study.report.page import FrontMatter, write_page
from bayesaq.study.report.published import published_chapter
from bayesaq.study.report.validation import Scored, validation_chapter

SITING = "Siting"
_UNTESTED = (
    "Whether the monitors favour places with high or low concentrations was not tested. A "
    "[preferential] table in the study file asks for that."
)


class Outcome(NamedTuple):
    """What a study asked for, and what it made."""

    title: str
    description: str
    files: Sequence[Path]  #: of its data
    published: Mapping[str, object]
    method: str  #: such as "A land-use regression"
    whole: Predictor | Sampled  #: the fit, of all the responses if there are several
    fit: Predictor  #: that of the response which the report is of
    fitted: pd.DataFrame  #: its fitted values
    trends: pd.DataFrame
    surface: xr.Dataset | None
    validation: aq.Validation | None
    breakdowns: Mapping[str, pd.DataFrame]
    analyses: Sequence[Chapter]


def _validation(outcome: Outcome) -> Chapter:
    """The score at held-out sites comes first, and the study's own scheme after it."""
    by_site = next((each.headline for each in outcome.analyses if each.headline), "")
    scored = [] if isinstance(by_site, str) else [Scored(by_site, {}, "site_scores.csv")]
    if outcome.validation:
        scored.append(Scored(outcome.validation, outcome.breakdowns, "scores.csv"))
    reason = by_site if isinstance(by_site, str) else ""
    return validation_chapter(outcome.fit.model, scored, reason, outcome.whole.converged)


def _published(outcome: Outcome) -> Chapter:
    fit, validation = outcome.fit, outcome.validation
    ours: dict[str, object] = {"validation": dict(validation.scores) if validation else {}}
    coefficients = fit.model.covariates
    if isinstance(fit, aq.Fit):
        ours["model"] = dict(fit.summary()["mean"])
        coefficients = fit.model.encoder.covariates.names
    ours |= {key: x for each in outcome.analyses for key, x in each.figures.items()}
    return published_chapter(outcome.published, ours, coefficients)


def _flag_problems(chapter: Chapter) -> None:
    """Say of each fit that has not converged that it has not, in the chapter and its findings."""
    for problem in chapter.problems:
        text = (
            f"{capitalised(problem)} has not converged, so do not rely on the results under "
            f"“{chapter.title}”."
        )
        chapter.findings.insert(0, Finding("Convergence", text, warns=True))
        chapter.blocks.insert(0, Alert(text))


def write_report(path: Path, outcome: Outcome) -> None:
    """Write the findings, the contents, the maps, the validation, the analyses and the fit."""
    fit, validation = outcome.fit, _validation(outcome)
    for finding in validation.findings:
        note(finding.text)
    chapters = [maps_chapter(fit, outcome.surface), validation]
    if outcome.published:
        chapters.append(_published(outcome))
    chapters += [each for each in outcome.analyses if not each.headline]
    chapters.append(data_chapter(fit.model, outcome.files))
    diagnostics = None
    if isinstance(fit, aq.Fit):
        diagnostics = about_fit.diagnostics_chapter(fit, outcome.fitted)
        chapters.insert(1, about_fit.adaptation_chapter(fit))
        chapters += [
            about_fit.posterior_chapter(fit, outcome.trends),
            about_fit.plan_chapter(fit),
            diagnostics,
            about_fit.mesh_chapter(fit),
        ]
    chapters = [each for each in chapters if each.blocks]
    for chapter in chapters:
        _flag_problems(chapter)

    numbers = {chapter: number for number, chapter in enumerate(chapters, 1)}
    findings = [
        (about_fit.convergence(outcome.whole), numbers[diagnostics] if diagnostics else None)
    ]
    for chapter in dict.fromkeys([validation, *chapters]):
        findings += [(finding, numbers[chapter]) for finding in chapter.findings]
    if isinstance(fit, aq.Fit) and not any(x.topic.startswith(SITING) for x, _ in findings):
        findings.append((Finding(SITING, _UNTESTED), None))

    whole, others, formula = outcome.whole, [], ""
    if isinstance(whole, JointFit):
        others = [each for each in whole.parts.values() if each is not fit.model]
    if isinstance(whole, aq.Fit | JointFit):
        formula = whole.model.formula
    fitted = what_was_fitted(outcome.method, fit.model, others)
    front = FrontMatter(outcome.title, outcome.description, fitted, formula, findings)
    write_page(path, front, chapters)
