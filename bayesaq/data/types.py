"""Giving columns of text their types."""

import pandas as pd

from bayesaq.data.dates import looks_like_dates, months_in_full, numbers_as_dates, parse_dates
from bayesaq.data.numbers import choose_readings, is_missing, readings


def _is_text(values: pd.Series) -> bool:
    labels = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values
    return pd.api.types.infer_dtype(labels) == "string"


def give_types(table: pd.DataFrame, decimal: str | None, dayfirst: bool | None) -> pd.DataFrame:
    """Turn columns of text into numbers, dates or truth values, where all their cells fit."""
    codes, distinct, numeric = {}, {}, {}
    for name in table.columns:
        if _is_text(table[name]):
            codes[name], values = pd.factorize(table[name], use_na_sentinel=False)
            text = months_in_full(pd.Series(values, dtype="string"), str(name))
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
