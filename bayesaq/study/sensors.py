"""The report's chapter on low-cost sensors."""

import pandas as pd

import bayesaq as aq
from bayesaq.runtime.wording import counted
from bayesaq.study.report.chapters import Chapter, Finding
from bayesaq.study.report.numbers import Quantity
from bayesaq.study.report.tables import COUNT, TOP_ROWS, ReportTable, TableColumn

_TITLE = "Sensors"
_FILE = "faulty_sensors.csv"
_COLUMNS = [
    TableColumn("fault", "Fault", str),
    TableColumn("score", "Score"),
    TableColumn("readings", "Readings", COUNT),
    TableColumn("median", "Median reading", in_unit=True),
    TableColumn("expected", "Expected of a sound sensor", in_unit=True),
]


def sensor_chapter(fit: aq.Fit) -> Chapter:
    """The sensors that look faulty."""
    try:
        faulty = aq.faulty_sensors(fit)
    except aq.InputError as error:
        return Chapter(_TITLE, [str(error)])
    words = "Maps and exposures are of what a reference monitor would read."
    chapter = Chapter(_TITLE, [words], files={_FILE: faulty.reset_index()})
    if faulty.empty:
        chapter.findings.append(Finding(_TITLE, f"No sensor looks faulty. {words}"))
        chapter.blocks.append("No sensor looks faulty.")
        return chapter
    verdict = (
        f"The readings of {counted(len(faulty), 'sensor')} look faulty, and the fit has discounted "
        "them."
    )
    chapter.findings.append(Finding(_TITLE, f"{verdict} {words}"))
    caption = (
        "The sensors that look faulty, worst first. The score says by how many robust SDs each "
        "stands out. One beside a source of its own looks the same as a faulty one."
    )
    shown = pd.DataFrame(faulty).rename_axis("sensor")
    unit = Quantity.of(fit.model).unit
    chapter.blocks.append(ReportTable(caption, shown, _COLUMNS, unit, _FILE, TOP_ROWS))
    return chapter
