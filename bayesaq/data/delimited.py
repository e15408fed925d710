"""Delimited text as cells, a piece at a time, so that a file of gigabytes takes little memory.

Cells are categorical columns of text, numbered from zero and indexed by line. A column of millions
has few distinct values, and all later work is done on those.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from pyarrow import compute

from bayesaq.runtime.files import decode
from bayesaq.runtime.resources import check_memory, threaded, workers_for

#: A piece of so many bytes stays in the processor's cache.
_PIECE = 2_000_000
_THREADS = 4
_LINES_A_CELL = 50
_WHOLE = 10**9
_TEXT = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())


def pieces(stream: IO[bytes], encoding: str | None = None) -> Iterator[bytes]:
    """Whole rows, in UTF-8."""
    while piece := stream.read(_PIECE):
        # Only UTF-16 has zeros, and its lines do not end on a byte.
        piece += stream.read(_WHOLE) if b"\0" in piece[:100] else stream.readline(_WHOLE)
        quotes, more = np.count_nonzero(np.frombuffer(piece, np.uint8) == ord('"')), list[bytes]()
        while quotes % 2 and len(more) < _LINES_A_CELL:
            more.append(stream.readline(_PIECE))
            quotes += more[-1].count(b'"')
        piece += b"".join(more)
        plain = piece.isascii() and b"\0" not in piece[:100]
        yield piece if plain else decode(piece, encoding).encode()


def split(line: str, separator: str) -> list[str]:
    """One row's cells."""
    rows = csv.reader(io.StringIO(line[:100_000], None), delimiter=separator, skipinitialspace=True)
    return next(rows, [])


def _tidied(labels: pyarrow.Array) -> tuple[np.ndarray, pd.Index]:
    """Without the spaces and quotes around them: each label's new code, and the distinct ones."""
    bare = compute.replace_substring_regex(labels, r'^ +"(.*)"\s*$', r"\1")
    found = compute.utf8_trim_whitespace(bare).dictionary_encode()
    codes = found.indices.to_numpy().astype(np.min_scalar_type(-len(found.dictionary) - 1))
    return codes, pd.Index(pd.arrays.ArrowStringArray(found.dictionary.cast("large_string")))


def as_cells(table: pd.DataFrame) -> pd.DataFrame:
    """A table of values of any type, as cells."""
    cells = {}
    for k in range(table.shape[1]):
        values = table.iloc[:, k]
        # Only the distinct values of a typed column are written out.
        values = values.astype("string") if values.dtype == object else values
        rows, labels = pd.factorize(values, use_na_sentinel=False)
        labels = pd.Series(labels).astype("string").fillna("").to_numpy(object)
        codes, distinct = _tidied(pyarrow.array(labels, pyarrow.string()))
        cells[k] = pd.Categorical.from_codes(codes[rows], distinct)
    return pd.DataFrame(cells, table.index)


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
            check_utf8=False,
            include_columns=names,
            include_missing_columns=True,
        ),
    )
    return table, odd


class _ColumnOfText:
    """A column's labels and codes, piece by piece."""

    def __init__(self) -> None:
        self.labels: list[pyarrow.Array] = [pyarrow.array([""])]
        self.codes: list[np.ndarray] = [np.empty(0, np.uint8)]

    def add(self, usual: pyarrow.ChunkedArray, odd: dict[int, str]) -> None:
        found = usual.chunk(0) if usual.num_chunks == 1 else usual.combine_chunks()
        if found.null_count:  # The header is wider than its rows.
            found = pyarrow.repeat("", len(found)).dictionary_encode()
        labels, codes = found.dictionary, found.indices.to_numpy()
        if odd:
            added = np.arange(len(odd))
            codes = np.insert(codes, np.array(list(odd)) - added, len(labels) + added)
            labels = pyarrow.concat_arrays([labels, pyarrow.array(odd.values())])
        self.labels.append(labels)
        self.codes.append(codes.astype(np.min_scalar_type(len(labels))))

    def finish(self) -> pd.Categorical:
        merged = pyarrow.concat_arrays(self.labels).dictionary_encode()
        codes, distinct = _tidied(merged.dictionary)
        by_piece = np.split(codes[merged.indices.to_numpy()], np.cumsum([*map(len, self.labels)]))
        rows = np.concatenate(
            [new.take(old) for new, old in zip(by_piece, self.codes, strict=False)]
        )
        self.labels, self.codes = [], []
        return pd.Categorical.from_codes(rows, distinct, validate=False)


def read_cells(
    text: Iterable[bytes], separator: str, top: list[list[str]], columns: Sequence[int], line: int
) -> tuple[pd.DataFrame, list[int]]:
    """Some columns of the rows under a header, and the lines that have more cells than it.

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
    found, count = {k: _ColumnOfText() for k in [*columns, *range(named, width)]}, 0
    surplus: list[int] = []
    parse = partial(_parse, separator=separator, width=width, columns=list(found))
    parsed = threaded(parse, filter(None, text), min(workers_for(20 * _PIECE), _THREADS))
    for number, (table, odd) in enumerate(parsed):
        for (k, each), usual in zip(found.items(), table.columns, strict=True):
            each.add(usual, {n: "".join(x[k : k + 1]) for n, x in odd.items()})
        surplus += [line + count + n for n, row in odd.items() if "".join(row[named:]).strip()]
        count += len(table) + len(odd)
        if number % 100 == 99:
            needed = count * (150.0 + 4 * len(found))
            check_memory(needed, f"A table of {count:,} rows or more", "Split it.")

    index = pd.RangeIndex(line, line + count, name="line")
    cells = pd.DataFrame({k: each.finish() for k, each in found.items()}, index)
    for k in range(named, width):
        surplus += list(index[cells.pop(k) != ""])
    return cells, sorted(set(surplus))
