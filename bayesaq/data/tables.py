"""Tables in text files and workbooks: finding the header, and giving columns their types."""

import csv
import gzip
import io
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from python_calamine import CalamineError

from bayesaq.data.dates import looks_like_dates, numbers_as_dates, parse_dates
from bayesaq.data.numbers import choose_readings, is_missing, readings
from bayesaq.errors import InputError
from bayesaq.files import decode
from bayesaq.wording import name_rows, quoted

#: The largest file, in bytes once unpacked.
MAX_BYTES = 2_000_000_000
_HEADER_WITHIN = 100

#: Tells whether a row of cells is the header.
IsHeader: TypeAlias = Callable[[Sequence[str]], bool]


class NoHeader(InputError):
    """No row is the header. ``likeliest`` is the first of the widest rows."""

    def __init__(self, rows: Iterable[Sequence[str]]) -> None:
        filled = ([cell for cell in row if cell.strip()] for row in rows)
        self.likeliest = max(filled, key=len, default=[])


def _tidy(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").split())


def _header_position(rows: Iterable[Sequence[str]], is_header: IsHeader) -> int | None:
    return next((i for i, row in enumerate(rows) if is_header([*map(_tidy, row)])), None)


def read_text(path: Path, is_header: IsHeader) -> pd.DataFrame:
    """The cells of a delimited file, as text, indexed by line."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            raw = b"".join(islice(iter(lambda: file.read(10**6), b""), MAX_BYTES // 10**6 + 1))
    except (OSError, EOFError) as error:
        raise InputError(f"It cannot be read: {error}.") from None
    check_size(len(raw))
    text = io.StringIO(decode(raw), newline=None)
    top = [line[:100_000] for line in islice(text, _HEADER_WITHIN)]

    seen: list[list[str]] = []
    for separator in ",;\t| ":
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top
        ]
        start = _header_position(rows, is_header)
        if start is not None and (
            separator != " " or {len(row) for row in rows[start:] if row} == {len(rows[start])}
        ):
            break
        seen += rows if separator != " " else []
    else:
        raise NoHeader(seen)

    text.seek(sum(map(len, top[:start])))
    try:
        cells = pd.read_csv(
            text,
            sep=separator,
            names=range(max(map(len, rows[start:]))),
            dtype="string",
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise InputError(f"Its rows do not match its header: {error}".strip()) from None
    cells.index = pd.RangeIndex(start + 1, start + 1 + len(cells), name="line")
    surplus = (cells.iloc[:, len(rows[start]) :].fillna("") != "").any(axis=1)
    if surplus.any():
        raise InputError(
            f"{name_rows(cells.index[surplus])}: more cells than the header has. Put quotes "
            f"around values that hold {separator!r}."
        )
    return _under_header(cells)


def read_workbook(path: Path, is_header: IsHeader, sheet: str | None) -> pd.DataFrame:
    """The cells of the one sheet that holds the table, as text, indexed by line."""
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise InputError(f"It cannot be read as a workbook: {error}.") from None
    if sheet is not None and sheet not in sheets:
        raise InputError(f"It has no sheet {sheet!r}, only {quoted(sheets, 20)}.")
    sheets = {
        name: cells.astype("string") for name, cells in sheets.items() if sheet in (None, name)
    }
    tops = {
        name: cells.head(_HEADER_WITHIN).fillna("").to_numpy().tolist()
        for name, cells in sheets.items()
    }
    starts = {name: _header_position(top, is_header) for name, top in tops.items()}
    found = {name: start for name, start in starts.items() if start is not None}
    if not found:
        raise NoHeader(row for top in tops.values() for row in top)
    if len(found) > 1:
        raise InputError(f"Sheets {quoted(found)} all hold monitors. Choose one with sheet=.")
    ((name, start),) = found.items()
    cells = sheets[name].set_axis(pd.RangeIndex(1, 1 + len(sheets[name]), name="line"))
    return _under_header(cells.iloc[start:])


def check_size(size: int) -> None:
    """Refuse a file that is past the limit."""
    if size > MAX_BYTES:
        raise InputError(f"It is larger than {MAX_BYTES / 1e9:g} GB. Split it, or use Parquet.")


def _under_header(cells: pd.DataFrame) -> pd.DataFrame:
    """Name the columns. Drop empty rows and columns, repeated headers and notes."""
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    header, body = cells.iloc[0], cells.iloc[1:]
    filled = (body != "").sum(axis=1)
    remark = (filled == 1) & body.iloc[:, 0].str.contains(r"^#|\w:? +\S")
    body = body[(filled > 0) & ~remark & (body != header).any(axis=1)]

    body = body.loc[:, (header != "") | (body != "").any()]
    names = [_tidy(header[column]) or f"column_{column + 1}" for column in body.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns are named {quoted(repeated)}. Rename them.")
    return body.set_axis(names, axis=1)


def give_types(table: pd.DataFrame, decimal: str | None, dayfirst: bool | None) -> pd.DataFrame:
    """Turn columns of text into numbers, dates or truth values, where all their cells fit."""
    codes, distinct, numeric = {}, {}, {}
    for name in table.columns:
        if pd.api.types.infer_dtype(table[name]) == "string":
            codes[name], values = pd.factorize(table[name], use_na_sentinel=False)
            text = pd.Series(values, dtype="string")
            present = text[~is_missing(text)]
            if found := readings(text):
                numeric[name] = found
            elif present.str.lower().isin(["true", "false"]).all() and len(present) == len(text):
                distinct[name] = (text.str.lower() == "true").astype(bool)
            elif looks_like_dates(present).all() and (
                (dates := parse_dates(text, name, dayfirst)).count() == len(present)
            ):
                distinct[name] = dates
            else:
                distinct[name] = pd.Series(values.to_numpy(object, na_value=None)).replace(
                    {"": None}
                )
    for name, numbers in choose_readings(numeric, decimal).items():
        distinct[name] = numbers_as_dates(numbers, name)

    typed = table.copy()
    for name, values in distinct.items():
        typed[name] = values.take(codes[name]).set_axis(table.index)
    return typed
