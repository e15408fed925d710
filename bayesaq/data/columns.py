"""Values from a table's columns, with errors that name the column and the rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesaq.errors import InputError
from bayesaq.runtime.wording import name_rows, quoted

_CODES = (99, 99.9, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999)


def match_column(table: pd.DataFrame, name: str) -> str | None:
    """The column of that name, or else the only one that differs from it in letter case."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if str(column).lower() == name.lower()]
    return alike[0] if len(alike) == 1 else None


def column(table: pd.DataFrame, name: str) -> pd.Series:
    """A column that must exist, under the name asked for."""
    found = match_column(table, name)
    if found is None:
        raise InputError(
            f"There is no column {name!r}. The columns are {quoted(table.columns, 30)}."
        )
    if isinstance(table[found], pd.DataFrame):
        raise InputError(f"Several columns are named {name!r}. Rename them.")
    return table[found].rename(name)


def in_row_order(values: ArrayLike, index: pd.Index) -> np.ndarray:
    """A Series that has all of a table's labels goes by label; anything else goes by position."""
    if isinstance(values, pd.Series) and values.index.is_unique and index.isin(values.index).all():
        values = values.loc[index]
    return np.asarray(values)


def refuse(values: pd.Series, bad: np.ndarray | pd.Series, problem: str, remedy: str) -> None:
    """Raise if any of a column's values is bad."""
    bad = np.asarray(bad)
    if bad.any():
        examples = values[bad].dropna().unique()
        shown = f" ({quoted(examples[:3])})" if len(examples) else ""
        raise InputError(
            f"Column {values.name!r} {problem}{shown} in {name_rows(values.index[bad])}. {remedy}"
        )


def complete(values: pd.Series) -> pd.Series:
    """The values, if none is missing."""
    refuse(values, values.isna(), "is missing", "Fill it in, or drop those rows.")
    return values


def numbers(values: pd.Series) -> pd.Series:
    """The values as floats, each finite or missing."""
    if values.dtype.kind in "mM":
        raise InputError(f"Column {values.name!r} holds dates, where numbers are needed.")
    converted = (
        values if values.dtype == float else pd.to_numeric(values, errors="coerce").astype(float)
    )
    if not (finite := np.isfinite(converted.to_numpy())).all():
        refuse(values, ~finite & values.notna().to_numpy(), "is not a number", "Correct it.")
    return converted


def refuse_codes(values: pd.Series, span: tuple[float, float] | None = None) -> None:
    """Refuse values such as -999 that lie far beyond the others, or beyond a known span."""
    floats = values.to_numpy(float, na_value=np.nan)
    suspect = (floats <= -99) | (floats >= 999)  # A reading of 99 is likelier than the code.
    suspect[suspect] = np.isin(np.abs(floats[suspect]), _CODES)
    if suspect.any():
        low, high = span or (values[~suspect].min(), values[~suspect].max())
        coded = suspect & ((values < 0) & (values / 3 < low) | (values > 0) & (values / 3 > high))
        refuse(
            values, coded.fillna(False), "has a code for a missing value", "Replace it with NaN."
        )


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """The positions of the rows that differ from the row before, in any of the columns."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for each in columns:
        changes[1:] |= each[1:] != each[:-1]
    return np.flatnonzero(changes)


def combinations(
    values: Iterable[np.ndarray], count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some columns, in the order of their first appearance.

    Tables repeat themselves from row to row, so only the rows that change are looked up.

    Parameters
    ----------
    values
        The columns.
    count
        The number of rows, if there may be no column. All rows are then the same.

    Returns
    -------
    numbers, firsts
        Each row's number, and the position of the first row with each.
    """
    columns = list(values) or [np.zeros(count or 0, bool)]
    count, starts = len(columns[0]), run_starts(*columns)
    if repeats := 2 * len(starts) < count:
        columns = [each[starts] for each in columns]
    numbers = pd.factorize(columns[0], use_na_sentinel=False)[0]
    firsts = run_starts(np.maximum.accumulate(numbers))  # It rises where a number first appears.
    for each in columns[1:]:
        if (each[firsts][numbers] != each).any():  # Else it tells no more rows apart.
            more, levels = pd.factorize(each, use_na_sentinel=False)
            numbers = pd.factorize(numbers * len(levels) + more)[0]
            firsts = run_starts(np.maximum.accumulate(numbers))
    if repeats:
        return numbers.astype(np.int32).repeat(np.diff(starts, append=count)), starts[firsts]
    return numbers.astype(np.int32), firsts


def group_names(values: pd.Series) -> pd.Series:
    """Each row's group as text, in which 7 and 7.0 are the same."""
    return complete(values).astype(str).str.removesuffix(".0")


def label_keys(values: pd.Series) -> np.ndarray:
    """A stable hash of each label. These are all the same: 7, 7.0, '7' and '007'."""
    codes, labels = pd.factorize(complete(values))
    text = [str(int(x)) if isinstance(x, float) and x.is_integer() else str(x) for x in labels]
    text = [each.lstrip("0") or "0" if each.isdigit() else each for each in text]
    return pd.util.hash_array(np.array(text, object))[codes]
