"""The report's tables. Each names the columns that it shows, so that no raw key is printed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bayesaq.plots.names import capitalised
from bayesaq.runtime.wording import short
from bayesaq.study.report.numbers import between, number, percent, to_its_sd

#: So many characters of a table fit across A4, which is narrower than Letter.
_PAGE_CHARACTERS = 100
#: Text wraps, so it needs no more than this, and each column has a gap beside it.
_TEXT_CHARACTERS, _GAP_CHARACTERS = 14, 2
#: A ranking shows so many rows, and its file has the rest.
TOP_ROWS = 15


@dataclass(frozen=True)
class Named:
    """Words for something, and the name that it has in code and in files."""

    words: str
    name: str


class TableColumn(NamedTuple):
    """A heading, and how to write a cell from one or more of a frame's columns."""

    keys: str | tuple[str, ...]
    heading: str
    show: Callable[..., str] = number
    in_unit: bool = False  #: whether it is in the table's unit

    @property
    def sources(self) -> list[str]:
        """The keys. It is shown if the frame has values under the first."""
        return [self.keys] if isinstance(self.keys, str) else list(self.keys)


class Written(NamedTuple):
    """A column as it is printed."""

    heading: str
    unit: str
    cells: list[str | Named]
    is_text: bool

    @property
    def characters(self) -> int:
        """The least number of characters that it needs. Headings and text wrap, and numbers not."""
        heading = max(map(len, [*self.heading.split(), f"({self.unit})"]))
        cells = max((len(str(each)) for each in self.cells), default=0)
        return max(heading, min(cells, _TEXT_CHARACTERS) if self.is_text else cells)


def _beside_the_rmse(value: float, rmse: float) -> str:
    """To the decimals of the RMSE, since more digits of a value near zero would mean nothing."""
    return to_its_sd(value, rmse / 10)


COUNT, PROBABILITY = "{:,.0f}".format, "{:.0%}".format
TWO_DECIMALS, THREE_DECIMALS = "{:z.2f}".format, "{:z.3f}".format
ESTIMATES = [
    TableColumn("mean", "Mean", in_unit=True),
    TableColumn("sd", "SD", in_unit=True),
    TableColumn(("lower", "upper"), "95% interval", between, in_unit=True),
]
SCORES = {
    column.sources[0]: column
    for column in [
        TableColumn("n", "Readings", COUNT),
        TableColumn("rmse", "RMSE", in_unit=True),
        TableColumn("baseline_rmse", "Baseline RMSE", in_unit=True),
        TableColumn("mae", "MAE", in_unit=True),
        TableColumn("spatial_mae", "Spatial MAE", in_unit=True),
        TableColumn("temporal_mae", "Temporal MAE", in_unit=True),
        TableColumn(("bias", "rmse"), "Bias", _beside_the_rmse, in_unit=True),
        TableColumn("r2", "R²", THREE_DECIMALS),
        TableColumn("r2_correlation", "Squared correlation", THREE_DECIMALS),
        TableColumn("spatial_r2", "Spatial R²", THREE_DECIMALS),
        TableColumn("temporal_r2", "Temporal R²", THREE_DECIMALS),
        TableColumn("annual_r2", "R² of annual means", THREE_DECIMALS),
        TableColumn(("intercept", "rmse"), "Intercept", _beside_the_rmse, in_unit=True),
        TableColumn("slope", "Slope", TWO_DECIMALS),
        TableColumn("crps", "CRPS", in_unit=True),
        TableColumn("coverage", "Coverage", percent),
        TableColumn("width", "Interval width", in_unit=True),
        TableColumn("pinball", "Pinball loss", in_unit=True),
        TableColumn("below", "Readings below", percent),
    ]
}


def scores(*keys: str) -> list[TableColumn]:
    """The columns of these validation scores."""
    return [SCORES[key] for key in keys]


def as_named(frame: pd.DataFrame, show: Callable[..., str] = number) -> list[TableColumn]:
    """The columns of a frame whose names are fit to print, such as the user's own."""
    return [
        TableColumn(key, key, show if values.dtype.kind == "f" else short)
        for key, values in frame.items()
    ]


def _label(value: object) -> str | Named:
    return value if isinstance(value, str | Named) else short(value)


@dataclass(frozen=True)
class ReportTable:
    """Some columns of a frame, whose index labels the rows. Absent and empty ones are left out."""

    caption: str
    frame: pd.DataFrame
    columns: Sequence[TableColumn]
    unit: str = ""
    file: str = ""  #: the result that holds all of it
    most_rows: int | None = 60

    @property
    def note(self) -> str:
        """What is left out, and where to find it."""
        cut = self.most_rows is not None and len(self.frame) > self.most_rows
        sentences = [f"These are the first {self.most_rows} of {len(self.frame):,} rows."] * cut
        if self.file:
            sentences.append(f"The whole table is in {self.file}.")
        return " ".join(sentences)

    def _written(self, column: TableColumn, rows: pd.DataFrame) -> Written | None:
        keys = column.sources
        if keys[0] not in rows or rows[keys[0]].isna().all():
            return None
        values = rows.reindex(columns=keys).itertuples(index=False)
        cells: list[str | Named] = ["" if pd.isna(x[0]) else column.show(*x) for x in values]
        is_text = rows[keys[0]].dtype.kind not in "iuf"
        return Written(column.heading, self.unit if column.in_unit else "", cells, is_text)

    def parts(self) -> list[list[Written]]:
        """Its columns, in as many tables as it takes to fit a page. Each has the rows' labels."""
        rows = self.frame.iloc[: self.most_rows]
        labels = [
            Written(
                capitalised(str(name or "")),
                "",
                [*map(_label, rows.index.get_level_values(level))],
                is_text=True,
            )
            for level, name in enumerate(rows.index.names)
        ]
        parts = [[*labels]]
        for column in filter(None, (self._written(each, rows) for each in self.columns)):
            needed = sum(each.characters + _GAP_CHARACTERS for each in [*parts[-1], column])
            if needed > _PAGE_CHARACTERS and len(parts[-1]) > len(labels):
                parts.append([*labels])
            parts[-1].append(column)
        return parts
