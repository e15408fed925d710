"""Running a study file: everything that can be checked is checked first, and then it is fitted."""

from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import pandas as pd
import xarray as xr

import bayesaq as aq
from bayesaq.data.export import write_csv
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.predictor import Predictor
from bayesaq.runtime.files import PathLike
from bayesaq.runtime.parallel import Scheduler, connected
from bayesaq.runtime.progress import note, silenceable
from bayesaq.study import spec
from bayesaq.study.checks import check_study
from bayesaq.study.folder import new_results
from bayesaq.study.report.chapters import Chapter
from bayesaq.study.report.contents import Outcome, write_report
from bayesaq.study.responses import response_chapters
from bayesaq.study.sections import Context
from bayesaq.study.summaries import held_out_summaries


class Results(NamedTuple):
    """What a study gave.

    Attributes
    ----------
    fit
        The fit of the study's model, of whichever kind that is.
    surface
        Its map, or None if it has none.
    report
        The path of ``report.html``.
    validation
        The cross-validation that ``[validation]`` asks for, or None.
    problems
        Which of its fits have not converged. Empty if all have.
    """

    fit: Any
    surface: xr.Dataset | None
    report: Path
    validation: aq.Validation | None
    problems: list[str]


def _beside(table: gpd.GeoDataFrame, predictions: pd.DataFrame) -> gpd.GeoDataFrame:
    """The table's columns, then its predictions, which give way where names clash."""
    columns = {
        f"predicted_{name}" if name in table else name: values.to_numpy()
        for name, values in predictions.items()
    }
    return table.assign(**columns)


@silenceable
def run_study(
    path: PathLike, out: PathLike, scheduler: Scheduler = None, *, progress: bool = True
) -> Results:
    """Run a study file, and write its fit, tables, maps and report.

    Parameters
    ----------
    path
        The study file, in TOML.
    out
        The folder for the results. They replace those of an earlier run once all are written.
    scheduler
        The address or the client of a Dask cluster, for folds and tiles. By default, this
        machine's cores.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    Results
        The ``fit``, the map as ``surface``, the path of the ``report``, the ``validation``, and
        any ``problems`` of convergence.

    Raises
    ------
    InputError
        If the study file or its data are faulty, or another run is writing to the folder. It lists
        the mistakes by their keys, and comes before any fit.
    OSError
        If a result cannot be written. The earlier results then stay.
    """
    with connected(scheduler) as client:
        return _run(path, out, client)


def _validate(
    subject: BaseModel | Predictor, section: spec.ValidationSection, seed: int, scheduler: Scheduler
) -> tuple[aq.Validation, dict[str, pd.DataFrame]]:
    """The cross-validation of a model or a fit, and each breakdown of its scores."""
    note("Validating")
    options = section.arguments("by")
    validation = aq.cross_validate(subject, seed=seed, scheduler=scheduler, **options)
    return validation, {by: validation.scores_by(by).rename(str) for by in section.by}


def _score_table(validation: aq.Validation, breakdowns: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for the overall scores, and one for each group of each breakdown."""
    overall = validation.scores.to_frame("all").T
    return pd.concat({"all": overall, **breakdowns}, names=["by", "group"]).reset_index()


def _write_files(chapter: Chapter, folder: Path) -> None:
    for name, content in chapter.files.items():
        if isinstance(content, pd.DataFrame):
            write_csv(content, folder / name)
        elif isinstance(content, xr.Dataset):
            (aq.write_netcdf if name.endswith(".nc") else aq.write_geotiff)(content, folder / name)
        else:
            content.save(folder / name)


def _unconverged(
    fit: Predictor, validation: aq.Validation | None, chapters: list[Chapter]
) -> list[str]:
    """Which of a study's fits have not converged."""
    problems = []
    if not fit.converged:
        problems.append("the model")
    if validation is not None and validation.folds["problems"].any():
        problems.append("a fold")
    for chapter in chapters:
        problems += chapter.problems
    return problems


def _run(path: PathLike, out: PathLike, scheduler: Scheduler) -> Results:
    folder = Path(out).expanduser()
    checked = check_study(path, folder, scheduler)
    study, whole, model, name, map_options, others, places, analyses, inputs = checked

    with new_results(folder, inputs, list(others)) as staging:
        note(f"Fitting {str(whole).strip('<>').removeprefix('Joint').removeprefix('Model ')}")
        fitted = whole.fit(**study.fit.arguments())
        fitted.save(staging / "fit.nc")
        write_csv(fitted.summary().reset_index(), staging / "summary.csv")
        fit = fitted[name] if name else fitted
        trends = fit.trends() if study.model else pd.DataFrame()
        if len(trends):
            write_csv(trends.reset_index(), staging / "trends.csv")
        fitted_values = fit.fitted()
        write_csv(_beside(model.data, fitted_values), staging / "fitted.csv")
        if study.predict:
            options = study.predict.arguments(*spec.Table.model_fields)
            write_csv(_beside(places, fit.predict(places, **options)), staging / "predictions.csv")

        validation = None
        breakdowns: dict[str, pd.DataFrame] = {}
        if study.validation:
            subject = fit if study.model else model
            validation, breakdowns = _validate(subject, study.validation, study.fit.seed, scheduler)
            tested = model.data.iloc[validation.rows]
            write_csv(_beside(tested, validation.predictions), staging / "validation.csv")
            write_csv(_score_table(validation, breakdowns), staging / "scores.csv")

        note("Writing the maps and the report")
        surface = None if map_options is None else fit.map(**map_options)
        context = Context(
            model, validation, map_options, surface, study.fit.seed, folder, scheduler
        )
        chapters = [each for method in study.methods for each in method.chapters(fit, context)]
        chapters += [analysis(fit) for analysis in analyses]
        at_sites = next((each.headline for each in chapters if each.headline), validation)
        if isinstance(at_sites, aq.Validation):
            chapters[:0] = filter(None, [held_out_summaries(study, at_sites, model)])
        if name:
            chapters[:0] = response_chapters(fitted, name, others, study, scheduler)
        for chapter in chapters:
            _write_files(chapter, staging)

        if surface is not None:
            aq.write_netcdf(surface, staging / "map.nc")
            aq.write_geotiff(surface, staging / "map.tif")
        outcome = Outcome(
            title=study.title,
            description=study.description,
            files=study.data.path,
            published=study.published,
            method=study.methods[0].in_words if study.methods else "A Bayesian model",
            whole=fitted,
            fit=fit,
            fitted=fitted_values,
            trends=trends,
            surface=surface,
            validation=validation,
            breakdowns=breakdowns,
            analyses=chapters,
        )
        write_report(staging / "report.html", outcome)
    problems = _unconverged(fitted, validation, chapters)
    return Results(fitted, surface, folder / "report.html", validation, problems)
