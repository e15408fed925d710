"""A study's tiled map and its exposures. Each is checked at once, and run on the fit."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import bayesaq as aq
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike
from bayesaq.estimators.maps import Frame, check_size
from bayesaq.estimators.places import Places
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.request import STATISTICS, Request, above_name
from bayesaq.estimators.streaming import check_format
from bayesaq.exposures.areas import ExposureSetting
from bayesaq.runtime.parallel import Scheduler
from bayesaq.runtime.wording import counted
from bayesaq.study import spec
from bayesaq.study.report.areas import area_picture, by_area, first_group_last_period, highest_first
from bayesaq.study.report.chapters import Chapter, Finding
from bayesaq.study.report.numbers import Quantity, percent
from bayesaq.study.report.tables import (
    COUNT,
    ESTIMATES,
    PROBABILITY,
    TOP_ROWS,
    ReportTable,
    TableColumn,
)

#: Keyword arguments of `Fit.map`, `Fit.write_map` or `exposure`.
MapOptions: TypeAlias = dict[str, Any]
_FRAME_KEYS = ("resolution", "time", "covariates", "crs", "period", "summary", "n")
_FILE = "exposure.csv"
#: A larger map is checked at some of its cells.
_MOST_CELLS = 250_000
#: What the weights of an exposure are, by its group, where no column gives them.
_WEIGHTS = {"km2": "Area (km²)", "places": "Places", "population": "People"}
_WEIGHED = {"km2": "the area", "places": "all places", "population": "the population"}


class _Unfitted(NamedTuple):
    """What a `Request` needs of a fit that is still to be made."""

    model: BaseModel
    terms: tuple[str, ...] = ()


def check_request(model: BaseModel, options: MapOptions) -> Request:
    """Refuse a target, a level or thresholds that the model's fit would refuse."""
    target, level = options.get("target", "concentration"), options.get("level", 0.95)
    wanted, limit = options.get("statistics", STATISTICS), options.get("limit")
    thresholds = options.get("thresholds")
    return Request.of(_Unfitted(model), target, level, None, thresholds, None, wanted, limit)


def checked_frame(model: BaseModel, options: MapOptions, *, whole: bool) -> Frame:
    """A map's grid, times and covariates. Making it refuses faulty options before any fit.

    ``whole`` says that the map is to be held in memory.
    """
    given = {key: options[key] for key in _FRAME_KEYS if key in options}
    request, frame = check_request(model, options), Frame(model, **given, whole=whole)
    if whole:
        check_size(request, frame)
    cells = frame.grid.spread(_MOST_CELLS)
    frame.check(Places.of(cells), partly_known=True)
    return frame


def tiles(
    model: BaseModel,
    section: spec.TilesSection,
    options: MapOptions,
    folder: Path,
    scheduler: Scheduler,
) -> Callable[[Predictor], Chapter]:
    """The analysis of ``[tiles]``. ``options`` are its keys, as arguments of `Fit.write_map`."""
    frame = checked_frame(model, options, whole=False)
    path = folder / f"tiles.{section.format}"
    check_format(check_request(model, options), frame, path)

    def run(fit: Predictor) -> Chapter:
        fit.write_map(path, scheduler=scheduler, **options)
        times = counted(len(frame.labels), "period" if frame.is_drawn else "time")
        words = (
            f"The result {path.name} holds about {frame.cell_count:,} cells of "
            f"{frame.grid.resolution:g} km, at {times}."
        )
        return Chapter("The large map", [words])

    return run


def _exposure_finding(result: aq.Exposure, quantity: Quantity) -> Finding:
    """Of everywhere as one, for the first group in the last period."""
    (row, when), group = first_group_last_period(result), result.groups[0]
    overall = result.summary([]).iloc[row]
    text = (
        f"Across all areas, the exposure{when} ({quantity}, {result.weighting[group]}) is "
        f"{quantity.estimate(*overall[['mean', 'lower', 'upper']])}."
    )
    if result.limit is not None:
        who = _WEIGHED.get(group, f"“{group}”")
        text += (
            f" The expected share of {who} above {quantity.with_unit(f'{result.limit:g}')} is "
            f"{percent(result.above([])['share'].iloc[row])}."
        )
    return Finding("Exposure", text)


def _exposure_chapter(result: aq.Exposure, quantity: Quantity) -> Chapter:
    table, overall = result.summary(), result.summary([])
    limits = {} if result.limit is None else {"probability": result.limit}
    limits |= {above_name(each): each for each in result.thresholds}
    weight = _WEIGHTS.get(result.groups[0], "Total weight")
    columns = [*ESTIMATES, TableColumn("weight", weight, COUNT)] + [
        TableColumn(key, f"Probability above {quantity.with_unit(f'{limit:g}')}", PROBABILITY)
        for key, limit in limits.items()
    ]
    ways = [
        f"For “{group}” it is {how}." if len(result.groups) > 1 else f"It is {how}."
        for group, how in result.weighting.items()
    ]
    words = (
        f"The exposure is the {quantity}. {' '.join(ways)} Its intervals come from "
        f"{result.totals.shape[-1]:,} joint draws."
    )
    caption = "The exposure of all areas together."
    chapter = Chapter("Exposure", [words], findings=[_exposure_finding(result, quantity)])
    chapter.blocks.append(ReportTable(caption, by_area(overall), columns, quantity.unit))
    chapter.blocks.append(area_picture("The exposure of each area", result, result.plot))
    if len(table) > len(overall):
        highest = highest_first(table)
        caption = "The exposure of each area, highest first."
        chapter.blocks.append(
            ReportTable(caption, highest, columns, quantity.unit, _FILE, TOP_ROWS)
        )
    if result.limit is not None:
        table = table.join(result.above().add_prefix("above_"))
        caption = f"{weight} where the exposure is above {quantity.with_unit(f'{result.limit:g}')}."
        shares = [*ESTIMATES, TableColumn("share", "Share of all", percent)]
        chapter.blocks.append(ReportTable(caption, by_area(result.above([])), shares))
    chapter.files = {_FILE: table.reset_index(allow_duplicates=True)}
    return chapter


def exposure(
    model: BaseModel,
    section: spec.ExposureSection,
    covariates: CovariatesLike,
    scheduler: Scheduler,
) -> Callable[[Predictor], Chapter]:
    """The analysis of ``[exposure]``. The ``covariates`` are those of the study's map."""
    options: MapOptions = section.arguments("path", "n", "thresholds") | {"covariates": covariates}
    ExposureSetting.of(model, section.path, **options).check(section.n)
    options |= {"thresholds": section.thresholds}

    def run(fit: Predictor) -> Chapter:
        result = aq.exposure(fit, section.path, n=section.n, scheduler=scheduler, **options)
        return _exposure_chapter(result, Quantity.of(model).summarised(section.summary))

    return run
