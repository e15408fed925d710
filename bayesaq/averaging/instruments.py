"""Which rows of a table are one instrument's, and so may be averaged together."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesaq.data.columns import combinations, match_column, run_starts
from bayesaq.data.names import words_for, words_of
from bayesaq.data.network import site_column
from bayesaq.data.sites import locations, row_degrees
from bayesaq.data.units import METRICS, POLLUTANT_NAMES, named_pollutant, squeeze
from bayesaq.errors import InputError
from bayesaq.runtime.wording import quoted

_INSTRUMENT_NAMES = ("poc", "instrument", "parameter")
#: In the name of a column whose values may be of anything, as those of a long table are.
_GENERIC = r"val|conc|meas|result|reading|mean|av(era)?g|max|level|obs"


def clock_columns(table: pd.DataFrame) -> list[str]:
    """The columns that may hold the times of day that go with a column of dates."""
    found = [title for title in table if words_of(title) in words_for("hour")]
    return sorted(found, key=lambda title: words_of(title) != "time")


def codes_of(values: pd.Series) -> np.ndarray:
    """A number for each row, which is equal for equal values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.codes
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iub":
        return values.to_numpy()
    return pd.factorize(values)[0].astype(np.int32)


def _names_its_quantity(value: str) -> bool:
    return bool(named_pollutant(value)) or "aqi" in squeeze(value)


def is_generic(value: str) -> bool:
    """Whether a column's name, such as ``value``, leaves it to other columns to say of what."""
    return bool(re.search(_GENERIC, squeeze(value))) and not _names_its_quantity(value)


def metric_column(table: pd.DataFrame) -> str | None:
    """The column ``metric``, if it does name statistics such as "mean" and "max8"."""
    name = match_column(table, "metric")
    return name if name and set(table[name].unique()) & set(METRICS) else None


def _sites(names: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group some points into sites. ``names`` are codes, which are negative where there is none.

    Returns
    -------
    sites, located, central
        For each point: a number for its name and location; that location; and the position of a
        point that is at the location itself.
    """
    # Each point without a name is a site of its own.
    located = locations(np.where(names < 0, -1 - combinations([degrees])[0], names), degrees)
    sites = combinations([names, located])[0]
    order = np.lexsort((located != degrees, sites))
    return sites, located, order[run_starts(sites[order])][sites]


def _describes(
    table: pd.DataFrame, label: str, value: str, sites: np.ndarray, times: pd.Series
) -> bool:
    """Whether a column such as ``pollutant`` says what the values are of.

    It does in a long table. In a wide one it may name something else, such as the pollutant that
    set each hour's air quality index. Several labels at one site and time prove a long table.
    """
    labels = codes_of(table[label])
    kinds = pd.DataFrame({"site": sites, "time": times.array.asi8, "label": labels})
    if not kinds.drop_duplicates(["site", "label"])["site"].duplicated().any():
        return True  # It is constant at each site, and so divides nothing.
    for clock in clock_columns(table):
        kinds[f"clock {clock}"] = codes_of(table[clock])
    if kinds.drop_duplicates().drop(columns="label").duplicated().any():
        return True
    wide = {named_pollutant(x) for x in table} & {*map(named_pollutant, table[label].unique())}
    if _names_its_quantity(value) or wide - {None}:
        return False
    raise InputError(
        f"Column {label!r} changes over time ({quoted(table[label].dropna().unique())}), and may "
        f"or may not say what {value!r} measures. If it does, rename {value!r} to 'value'; if "
        f"not, drop {label!r}."
    )


@dataclass(frozen=True)
class InstrumentIndex:
    """The instruments of a table's rows.

    A *group* is one quantity at one site and location. Its instruments may be averaged together.
    Both are numbered in the order of their labels, whatever the order of the rows.
    """

    owners: np.ndarray  #: each row's instrument
    groups: np.ndarray  #: each instrument's group
    rows: np.ndarray  #: for each instrument, a row of its own
    point_rows: np.ndarray  #: for each instrument, a row whose point stands for all of its own
    central_rows: np.ndarray  #: for each instrument, a row at the centre of its location
    marks: list[str]  #: the columns that tell a group's instruments apart

    @classmethod
    def of(cls, table: pd.DataFrame, value: str, times: pd.Series) -> Self:
        """The instruments that took the readings in the column ``value``."""
        site, where = site_column(table), row_degrees(table)
        if where is None and site is None:
            raise InputError("The table has neither points nor a column 'site'.")
        points, degrees = where or (np.zeros(len(table), np.int8), np.zeros(1, complex))
        found = {x: match_column(table, x) for x in (*POLLUTANT_NAMES, *_INSTRUMENT_NAMES)}
        # Beside a pollutant, a parameter is AQS's code, which tells instruments apart.
        titles = [x for x in POLLUTANT_NAMES if x != "parameter" or not found["pollutant"]]
        labels = [name for x in titles if (name := found.pop(x))]
        marks, metric = [name for name in found.values() if name], metric_column(table)

        # All that follows is worked out for one example of each kind of row.
        columns = {x: table[x] for x in (site, *labels, metric, *marks) if x is not None}
        kinds, examples = combinations([points, *map(codes_of, columns.values())])
        ranks = {name: _ranks(each.iloc[examples]) for name, each in columns.items()}
        names = np.full(len(examples), -1) if site is None else ranks[site]
        degrees = degrees[points[examples]]
        sites, located, central = _sites(names, degrees)
        if not is_generic(value):
            labels = [x for x in labels if _describes(table, x, value, sites[kinds], times)]
        by_label = [ranks[x] for x in (*labels, metric) if x is not None]
        by_mark = [ranks[x] for x in marks]

        owners, firsts = combinations([sites, *by_label, *by_mark])
        keys = [*by_label, names, located.real, located.imag, *by_mark]
        order = np.lexsort([each[firsts] for each in reversed(keys)])
        owners, firsts = order.argsort().astype(np.int32)[owners], firsts[order]
        groups = combinations(each[firsts] for each in (sites, *by_label))[0]

        # An instrument keeps its own point, unless that wobbles around its location.
        wobbles = np.bincount(owners[combinations([owners, degrees])[1]]) > 1
        rows, central_rows = examples[firsts], examples[central[firsts]]
        point_rows = np.where(wobbles, central_rows, rows)
        return cls(owners.take(kinds), groups, rows, point_rows, central_rows, marks)

    def merged(self) -> Self:
        """With each group as one instrument."""
        firsts = np.unique(self.groups, return_index=True)[1]
        owners, central = self.groups[self.owners], self.central_rows[firsts]
        groups = np.arange(len(firsts))
        return type(self)(owners, groups, self.rows[firsts], central, central, self.marks)


def _ranks(labels: pd.Series) -> np.ndarray:
    """The place of each label in order: numbers by their value, all else as text, and none -1."""
    return pd.factorize(labels if labels.dtype.kind in "iuf" else labels.astype(str), sort=True)[0]
