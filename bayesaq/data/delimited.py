"""Delimited text as cells, a piece at a time, so that a file of gigabytes takes little memory.

Cells are categorical columns of text, numbered from zero and indexed by line. A column of millions
has few distinct values, and all later work is done on those.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from bayesaq.errors import InputError
from bayesaq.files import decode
from bayesaq.resources import check_memory
from bayesaq.wording import name_rows

_PIECE = 8_000_000
_LINES_A_CELL = 50
_TEXT = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())


def pieces(stream: IO[bytes]) -> Iterator[bytes]:
    """Whole rows, in UTF-8."""
    while piece := stream.read(_PIECE):
        # Only UTF-16 has zeros, and its lines do not end on a byte.
        piece += stream.read(100 * _PIECE) if b"\0" in piece[:100] else stream.readline(_PIECE)
        quotes, more = piece.count(b'"'), list[bytes]()
        while quotes % 2 and len(more) < _LINES_A_CELL:
            more.append(stream.readline(_PIECE))
            quotes += more[-1].count(b'"')
        piece += b"".join(more)
        yield piece if piece.isascii() and b"\0" not in piece[:100] else decode(piece).encode()


def split(line: str, separator: str) -> list[str]:
    """One row's cells."""
    rows = csv.reader(io.StringIO(line[:100_000], None), delimiter=separator, skipinitialspace=True)
    return next(rows, [])


def text_column(codes: np.ndarray, labels: Iterable[str]) -> pd.Categorical:
    """Labels by position, without the spaces and quotes around them. A code of -1 is empty."""
    text = pd.Series([*labels, ""], dtype="string").str.replace(r'^ +"(.*)"\s*$', r"\1", regex=True)
    merged, distinct = pd.factorize(text.str.strip())
    narrow = merged.astype(np.min_scalar_type(-len(distinct) - 1))
    return pd.Categorical.from_codes(narrow[codes], distinct, validate=False)


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Any values as cells."""
    columns = (pd.factorize(table.iloc[:, k].astype("string")) for k in range(table.shape[1]))
    return pd.DataFrame({k: text_column(*x) for k, x in enumerate(columns)}, table.index)


def _parse(
    piece: bytes, separator: str, width: int, columns: Sequence[int]
) -> tuple[pyarrow.Table, dict[int, list[str]]]:
    """The rows of the usual width, and the others by their number."""
    odd: dict[int, list[str]] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = split(row.text, separator)
        return "skip"

    names = [str(k) for k in columns]
    table = pyarrow.csv.read_csv(
        pyarrow.BufferReader(piece),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(piece) + 1, column_names=[*map(str, range(width))]
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, _TEXT),
            include_columns=names,
            include_missing_columns=True,
        ),
    )
    return table, odd


class _Column:
    """A column's codes, piece by piece, in one growing list of labels."""

    def __init__(self) -> None:
        self.labels: dict[str, int] = {}
        self.codes: list[np.ndarray] = []

    def add(self, usual: pyarrow.DictionaryArray, odd: dict[int, str]) -> None:
        labels = [*usual.dictionary.to_pylist(), *odd.values(), ""]
        known = np.array([self.labels.setdefault(each, len(self.labels)) for each in labels])
        codes = usual.indices.fill_null(-1).to_numpy()
        if odd:
            before = np.array(list(odd)) - np.arange(len(odd))
            codes = np.insert(codes, before, len(usual.dictionary) + np.arange(len(odd)))
        self.codes.append(known.astype(np.min_scalar_type(len(self.labels)))[codes])

    def finish(self) -> pd.Categorical:
        codes, self.codes = np.concatenate([np.empty(0, np.uint8), *self.codes]), []
        return text_column(codes, self.labels)


def read_cells(
    text: Iterable[bytes], separator: str, top: list[list[str]], columns: Sequence[int], line: int
) -> pd.DataFrame:
    """Some columns of the rows under a header.

    Parameters
    ----------
    top
        The header, and the next few rows.
    line
        The first row's number in its file.
    """
    named = len(top[0])
    width = Counter(len(row) for row in top if len(row) > 1).most_common(1)[0][0]
    # A cell under no header means that a separator has split a value.
    found, count = {k: _Column() for k in [*columns, *range(named, width)]}, 0
    surplus: list[int] = []
    for piece in filter(None, text):
        try:
            table, odd = _parse(piece, separator, width, list(found))
        except (pyarrow.ArrowException, csv.Error) as error:
            raise InputError(f"It cannot be read past line {line + count}: {error}") from None
        for (k, each), usual in zip(found.items(), table.columns, strict=True):
            each.add(usual.combine_chunks(), {n: "".join(x[k : k + 1]) for n, x in odd.items()})
        surplus += [line + count + n for n, row in odd.items() if "".join(row[named:]).strip()]
        count += len(table) + len(odd)
        check_memory(
            count * (150.0 + 4 * len(found)), f"A table of {count:,} rows or more", "Split it."
        )

    index = pd.RangeIndex(line, line + count, name="line")
    cells = pd.DataFrame({k: each.finish() for k, each in found.items()}, index)
    for k in range(named, width):
        surplus += list(index[cells.pop(k) != ""])
    if surplus:
        raise InputError(
            f"{name_rows(pd.Index(sorted(set(surplus)), name='line'))}: more cells than the header "
            f"has. Put quotes around values that hold {separator!r}."
        )
    return cells
