"""The report's chapter on the other responses of a joint model."""

import pandas as pd

import bayesaq as aq
from bayesaq.estimators.base import BaseModel
from bayesaq.model.joint.fit import JointFit
from bayesaq.plots.names import capitalised, printed_name
from bayesaq.plots.parameters import term_in_words
from bayesaq.runtime.parallel import Scheduler
from bayesaq.study.folder import response_file
from bayesaq.study.headline import validate_by_site
from bayesaq.study.large import MapOptions
from bayesaq.study.report.chapters import Block, Chapter, Files, Finding
from bayesaq.study.report.maps import still_maps, what_is_mapped
from bayesaq.study.report.numbers import Quantity
from bayesaq.study.report.parameters import ESTIMATES_TO_THEIR_SD
from bayesaq.study.report.tables import ReportTable
from bayesaq.study.report.validation import coverage_finding, error_finding
from bayesaq.study.spec import StudyFile

#: These keys of ``[map]`` hold for one pollutant alone.
_OF_THE_FIRST = ("thresholds", "limit", "unit", "summary")
_WORDS = (
    "The model has several responses. Unless a chapter names another, this report is of {first}, "
    "given the readings of all. A term's correlation says how far two responses move together at "
    "its scale. That of the noise is what one reading tells of another at the same place and time."
)


def _correlations(fit: JointFit, first: str) -> Chapter:
    table = fit.correlations()
    labels = [
        (capitalised(term_in_words(term)), f"{printed_name(one)} and {printed_name(other)}")
        for term, one, other in table.index
    ]
    shown = table.set_axis(pd.MultiIndex.from_tuples(labels, names=["term", "responses"]))
    caption = "The correlation of each pair of responses, in each term."
    blocks: list[Block] = [
        _WORDS.format(first=Quantity.of(fit[first].model)),
        ReportTable(caption, shown, ESTIMATES_TO_THEIR_SD, file="correlations.csv"),
    ]
    files: Files = {"correlations.csv": table.reset_index()}
    return Chapter("The responses together", blocks, files=files)


def _error(found: aq.Validation | str, model: BaseModel) -> Finding:
    """One response's error and coverage at held-out sites, or why it has none."""
    topic = f"Error of {Quantity.of(model)} at new sites"
    if isinstance(found, str):
        return Finding(topic, f"There is no score at held-out sites. {found}", warns=True)
    parts = [error_finding(found, model), coverage_finding(found)]
    return Finding(topic, " ".join(x.text for x in parts), any(x.warns for x in parts))


def response_chapters(
    fit: JointFit,
    first: str,
    maps: dict[str, MapOptions | None],
    study: StudyFile,
    scheduler: Scheduler,
) -> list[Chapter]:
    """The correlations, and then the score and the map of each response in ``maps``."""
    chapters = [_correlations(fit, first)]
    for name, options in maps.items():
        if section := study.validation:
            kept = [each for each in section.keep if each.lower() != name.lower()]
            section = section.model_copy(update={"keep": kept})
        scored = validate_by_site(section, study.fit.seed, scheduler, fit[name])
        assert scored.headline
        error = _error(scored.headline, fit[name].model)
        quantity = Quantity.of(fit[name].model)
        chapter = Chapter(f"The response {quantity}", [error.text], findings=[error])
        chapter.problems += scored.problems
        chapter.files |= {response_file(name, file): each for file, each in scored.files.items()}
        if options is not None:
            own = {key: x for key, x in options.items() if key not in _OF_THE_FIRST}
            surface = fit[name].map(**own)
            chapter.blocks += [what_is_mapped(fit[name], surface), still_maps(surface, quantity)]
            chapter.files |= {response_file(name, x): surface for x in ("map.nc", "map.tif")}
        chapters.append(chapter)
    return chapters
