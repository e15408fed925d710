"""The chapter that sets a study file's published figures beside this run's."""

from collections.abc import Collection, Iterator, Mapping

import pandas as pd

from bayesaq.plots.parameters import parameter_in_words
from bayesaq.runtime.wording import short
from bayesaq.study.report.chapters import Chapter
from bayesaq.study.report.numbers import number
from bayesaq.study.report.tables import SCORES, Named, ReportTable, TableColumn

_SUBJECTS = {
    "site_validation": "Validation at held-out sites",
    "preferential": "Test of the siting",
    "correction": "Correction for the siting",
    "exploration": "Trend",
    "parsimony": "R² by folds and number of variables",
    "health": "Health effect",
}
#: Under these, the figures that are no scores are parameters.
_FITS = ("model", "comparison", "correction", "health")
_FIGURES = {key: column.heading for key, column in SCORES.items()} | {
    "p_value": "p-value",
    "rho": "rank correlation",
    "opened": "correlation with openings",
    "closed": "correlation with closures",
    "dic": "DIC",
    "waic": "WAIC",
    "elpd_loo": "leave-one-out density",
}


def leaves(tree: Mapping[str, object]) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from (((str(key), *path), leaf) for path, leaf in leaves(value))
        else:
            yield (str(key),), value


def _label(path: tuple[str, ...], coefficients: Collection[str]) -> Named:
    subject, *parts = path
    if parts and parts[-1] in _FIGURES:
        parts[-1] = _FIGURES[parts[-1]]
    elif parts and subject in _FITS:
        parts[-1] = parameter_in_words(parts[-1], coefficients)
    words = ", ".join([_SUBJECTS.get(subject, subject.capitalize()), *parts])
    return Named(words, ".".join(path))


def published_chapter(
    published: Mapping[str, object], ours: Mapping[str, object], coefficients: Collection[str]
) -> Chapter:
    """Both are trees of figures, as in ``{"model": {"matern_range": 60}}``."""
    theirs, found = dict(leaves(published)), dict(leaves(ours))
    here = [found.get(path) for path in theirs]
    frame = pd.DataFrame(
        {"here": here, "published": theirs.values()},
        pd.Index([_label(path, coefficients) for path in theirs], name="figure"),
        dtype=object,
    ).fillna({"here": "not computed"})
    columns = [
        TableColumn(
            "here", "This study", lambda x: number(x) if isinstance(x, float) else short(x)
        ),
        TableColumn("published", "Published", short),
    ]
    caption = "The figures that the study file gives under [published], beside this run's."
    return Chapter(
        "Beside the published figures", [ReportTable(caption, frame, columns, most_rows=None)]
    )
