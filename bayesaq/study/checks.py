"""Everything that a study does before its fit: reading its inputs, and checking every table."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import geopandas as gpd
import numpy as np

import bayesaq as aq
from bayesaq.averaging.tables import read_and_average
from bayesaq.data.columns import match_column
from bayesaq.data.units import unit_column
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.statistic import Statistic
from bayesaq.exposures.histories import read_history
from bayesaq.geography.points import check_points
from bayesaq.gis.covariate import Covariate
from bayesaq.model.joint.model import JointModel
from bayesaq.model.joint.responses import is_joint, read_responses, response_named
from bayesaq.model.preparing import check_fits_in_memory
from bayesaq.priors.text import decode_prior
from bayesaq.runtime.files import PathLike
from bayesaq.runtime.parallel import Scheduler
from bayesaq.runtime.progress import quiet
from bayesaq.study import analyses, decisions, health, large, spec
from bayesaq.study.analyses import Analysis
from bayesaq.study.folder import check_folder, unfinished_in
from bayesaq.study.headline import holds_out_sites, validate_by_site
from bayesaq.study.mistakes import Mistakes
from bayesaq.study.published import check_published
from bayesaq.study.sections import Method
from bayesaq.study.sensors import sensor_chapter
from bayesaq.study.summaries import wanted_summaries
from bayesaq.validation.choosing import as_subject
from bayesaq.validation.results import row_labels
from bayesaq.validation.run import plan_folds
from bayesaq.validation.subjects import ModelSubject

#: These tables take their covariates from ``[map]``.
_WITH_THE_MAP = (
    "exposure", "attainment", "next_sites", "redundant_sites", "health", "burden", "correction",
)  # fmt: skip


class CheckedStudy(NamedTuple):
    """A study that is ready to be fitted."""

    study: spec.StudyFile
    whole: Any  #: the model that is fitted
    model: Any  #: the one that the analyses are of, which for a joint model is one response's
    name: str | None  #: of that response
    mapping: large.MapOptions | None
    others: dict[str, large.MapOptions | None]  #: the maps of a joint model's other responses
    places: gpd.GeoDataFrame | None  #: of ``[predict]``
    analyses: list[Analysis]
    inputs: list[Path]  #: the files that it reads


def _read(table: spec.Table, like: spec.Table) -> gpd.GeoDataFrame:
    """Read a table. One that gives no options of its own is taken to be written like the data."""
    own, inherited = (
        {key: value for key, value in given.items() if key in spec.Table.model_fields}
        for given in (table.arguments("path"), like.arguments("path", "sheet"))
    )
    return aq.read_monitors(table.path, raw=True, **(own or inherited))


def _monitors(study: spec.StudyFile) -> gpd.GeoDataFrame:
    averaging = study.average.arguments() if study.average else None
    monitors = read_and_average(study.data.path, study.data.arguments("path"), averaging)
    if monitors.geometry.isna().any():
        raise aq.InputError("Some sites have no place. Give a table of them as sites in [data].")
    return monitors


def _recipe(study: spec.StudyFile, mistakes: Mistakes) -> aq.Recipe | None:
    """That of the ``[covariates]`` tables, or None if it has a mistake."""

    def covariate(name: str, study: spec.StudyFile) -> Covariate:
        return study.covariates[name].covariate()

    found = {
        x: mistakes.check(study, f"covariates.{x}", partial(covariate, x)) for x in study.covariates
    }
    sound = {name: each for name, each in found.items() if each}
    if len(sound) < len(found):
        return None
    return mistakes.check(study, "covariates", lambda _: aq.Recipe(**sound))


def _mesh(
    section: spec.MeshSection,
    monitors: gpd.GeoDataFrame,
    region: gpd.GeoDataFrame | None,
    inputs: list[Path],
) -> aq.Mesh | Literal["exact"] | None:
    """The model's argument ``mesh``. A recipe's file is added to the ``inputs``."""
    if section.exact:
        return "exact"
    if section.file:
        return aq.Mesh.load(section.file)
    recipe = (
        spec.read_toml(section.recipe, spec.MeshRecipe, inputs).arguments()
        if section.recipe
        else {}
    )
    recipe |= section.arguments("recipe", "exact")
    return aq.Mesh.build(monitors, region, **recipe) if recipe else None


def _with_unit(monitors: gpd.GeoDataFrame, study: spec.StudyFile) -> gpd.GeoDataFrame:
    """Readings that state no unit are in that of ``[map]``, in every table and figure."""
    unit, section = study.map.unit, study.model
    if not unit or Statistic.of(study.map.summary or "mean").kind == "count":
        return monitors
    if not (section and is_joint(section.formula, section.responses)):
        return monitors if unit_column(monitors, None) else monitors.assign(unit=unit)
    responses = read_responses(section.formula, monitors, section.responses)
    mapped = responses[response_named(section.response or next(iter(responses)), [*responses])]
    if unit_column(monitors, name := mapped.formula.response.column):
        return monitors
    units = np.full(len(monitors), None)
    units[mapped.rows] = unit
    return monitors.assign(**{f"{name}_unit": units})


def _model(
    monitors: gpd.GeoDataFrame, recipe: aq.Recipe, inputs: list[Path], study: spec.StudyFile
) -> Any:
    """A `Model`, or the land-use model or ensemble that stands in its place."""
    section = study.model or study.methods[0]
    region = section.region and aq.read_region(section.region)
    monitors, layers = _with_unit(monitors, study), recipe if study.covariates else None
    if isinstance(section, Method):
        return section.build(monitors, region, layers)
    if section.history:
        if match_column(monitors, "history"):
            raise aq.InputError("The data has a column 'history' already. Rename it.")
        if not isinstance(section.formula, str) or section.responses:
            raise aq.InputError("history is that of one response's network. Give one formula.")
        response = section.formula.partition("~")[0].strip()
        monitors = monitors.assign(history=aq.site_history(monitors, response))
    return aq.Model(
        section.formula,
        monitors,
        region=region,
        mesh=_mesh(study.mesh, monitors, region, inputs),
        likelihood=section.likelihood,
        weights=section.weights,
        barriers=section.barriers,
        covariates=layers,
        sphere=section.sphere,
        responses=section.responses,
        priors={name: decode_prior(prior) for name, prior in section.priors.items()},
    )


def _in_focus(whole: Any, study: spec.StudyFile) -> tuple[Any, str | None]:
    """The model that the analyses are of: of a joint one, a response's own, with its name."""
    asked = study.model and study.model.response
    if not isinstance(whole, JointModel):
        if asked:
            raise aq.InputError("response picks one of a joint model's, and this has one formula.")
        return whole, None
    if study.comparison:
        raise aq.InputError("[comparison] takes one response. Compare joint models with compare().")
    name = response_named(asked or whole.responses[0], whole.responses)
    return whole.parts[name], name


def _check_fit(whole: Any, study: spec.StudyFile) -> None:
    if study.model:
        check_fits_in_memory(whole.specification, whole.plan(**study.fit.arguments("seed")))
    for method in study.methods:
        method.check(whole, study.fit.seed)


def _grid_options(
    section: spec.MapSection, study: spec.StudyFile, model: BaseModel
) -> large.MapOptions:
    """The keys of ``[map]`` or ``[tiles]``, with their covariates read."""
    sources = [
        section.constants,
        section.covariates and _read(section.covariates, study.data),
        section.series and read_history(section.series, list(model.times.columns[:1])),
        section.stations and aq.Stations(_read(section.stations, study.data)),
        "interpolate" if section.interpolate else None,
    ]
    options = section.arguments("constants", "series", "stations", "interpolate", "format")
    return options | {"covariates": sources}


def _map_options(model: BaseModel, study: spec.StudyFile) -> large.MapOptions | None:
    """The checked arguments of `Fit.map`. By default: the last time, if no covariate is needed.

    A map of periods has all the times.
    """
    if "map" not in study.model_fields_set and model.covariates and not model.recipe:
        return None
    last_only = len(model.times.columns) and not (study.map.period or study.map.summary)
    options = {"time": model.times.tail(1)} if last_only else {}
    options |= _grid_options(study.map, study, model)
    large.checked_frame(model, options, whole=True)
    return options


def _places(model: BaseModel, study: spec.StudyFile) -> gpd.GeoDataFrame:
    """Those of ``[predict]``."""
    assert study.predict is not None
    large.check_request(model, study.predict.arguments())
    places = _read(study.predict, study.data)
    with warnings.catch_warnings(action="ignore", category=aq.ExtrapolationWarning):
        model.check_rows(model.completed(check_points(places, "path")))
    return places


def _check_validation(whole: Any, model: Any, name: str | None, study: spec.StudyFile) -> None:
    """Refuse impossible folds, and unknown breakdowns and summaries."""
    section, subject = study.validation, as_subject(model)
    assert section
    as_subject(whole, response=name).keeping(section.keep)
    options = section.folds, section.n_folds, section.radius, section.time, study.fit.seed
    network, folds = plan_folds(subject, *options, section.only)
    for by in (x for x in section.by if x not in ("fold", "distance")):
        row_labels(model.data, network, by)
    wanted_summaries(study, network)
    if isinstance(subject, ModelSubject) and subject.has_shortcuts and not section.refit:
        return
    # A fold that is fitted anew may have too few sites, or lack a level that it must predict.
    with quiet(), warnings.catch_warnings(action="ignore"):
        for fold in folds:
            try:
                model.subset(fold.train(len(model.data))).check_rows(model.data.iloc[fold.test])
            except aq.InputError as error:
                raise aq.InputError(f"In fold {fold.label}: {error}") from None


def _analyses(
    model: Any, mapping: large.MapOptions | None, folder: Path, scheduler: Scheduler
) -> dict[str, Callable[[Any], Analysis]]:
    """By its table's name, what checks an analysis in a study file, and returns it."""
    covariates = mapping["covariates"] if mapping else None
    return {
        "exposure": lambda x: large.exposure(model, x.exposure, covariates, scheduler),
        "attainment": lambda x: decisions.attainment(model, x.attainment, covariates, scheduler),
        "next_sites": lambda x: decisions.next_sites(model, x.next_sites, covariates),
        "redundant_sites": lambda x: decisions.redundant_sites(
            model, x.redundant_sites, covariates
        ),
        "health": lambda x: health.health_effect(model, x.health, covariates, scheduler),
        "burden": lambda x: health.burden(model, x.burden, covariates, scheduler),
        "preferential": lambda x: analyses.tests(model, x.preferential, x.fit.seed),
        "correction": lambda x: analyses.correction(model, x.correction, mapping, x.fit.seed),
        "comparison": lambda x: analyses.comparison(model, x.comparison, x.fit.seed),
        "explore": lambda x: analyses.exploration(model),
        "tiles": lambda x: large.tiles(
            model, x.tiles, _grid_options(x.tiles, x, model), unfinished_in(folder), scheduler
        ),
    }


def _checked_model(study: spec.StudyFile, inputs: list[Path], mistakes: Mistakes) -> Any:
    """The model to fit, or None if it or what it rests on has a mistake."""
    monitors = mistakes.check(study, ["data", "average"], _monitors, repeatable=False)
    recipe = _recipe(study, mistakes)
    if monitors is None or recipe is None:
        return None
    tables = [study.model_table, "mesh", "covariates"]
    return mistakes.check(study, tables, partial(_model, monitors, recipe, inputs))


def _unasked(study: spec.StudyFile, model: BaseModel, scheduler: Scheduler) -> list[Analysis]:
    """The analyses that a report has without a table of their own."""
    found: list[Analysis] = []
    if not holds_out_sites(model, study.validation, study.fit.seed):
        found.append(partial(validate_by_site, study.validation, study.fit.seed, scheduler))
    if model.sensors:
        found.append(sensor_chapter)
    return found


def check_study(path: PathLike, folder: Path, scheduler: Scheduler) -> CheckedStudy:
    """Read a study file, or raise one InputError with all the mistakes that can be told.

    The tables that rest on the data, the model or the map's covariates wait until those are right.
    """
    inputs, mistakes = list[Path](), Mistakes(path)
    study, faulty = spec.read_study(path, inputs, mistakes)
    check = partial(mistakes.check, study)
    whole = _checked_model(study, inputs, mistakes)
    focus = None if whole is None else check("model", partial(_in_focus, whole))
    model, name = focus or (None, None)
    responses = [each for each in whole.parts if each != name] if name else []
    check("out", lambda _: check_folder(folder, inputs, responses))
    if model is None:
        raise mistakes.error()

    check("fit" if study.model else study.model_table, partial(_check_fit, whole))
    places = check("predict", partial(_places, model)) if study.predict else None
    if study.validation:
        check("validation", partial(_check_validation, whole, model, name))
    mapping = check("map", partial(_map_options, model))
    others = {x: check("map", partial(_map_options, whole.parts[x])) for x in responses}
    if mapping is None and mistakes:
        try:  # The map's covariates may be sound, whatever else is wrong with it.
            mapping = _grid_options(study.map, study, model)
        except aq.InputError:
            faulty.add("map")
    waiting = _WITH_THE_MAP if "map" in faulty and model.covariates else ()
    asked = [
        check(table, prepare)
        for table, prepare in _analyses(model, mapping, folder, scheduler).items()
        if getattr(study, table) and table not in waiting
    ]
    check_published(study, whole, name, mistakes)
    if mistakes:
        raise mistakes.error()
    ready = [*_unasked(study, model, scheduler), *filter(None, asked)]
    return CheckedStudy(study, whole, model, name, mapping, others, places, ready, inputs)
