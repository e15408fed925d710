"""What a user may choose in reading agencies' files."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import TypeAlias, TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.names import as_list
from bayesaq.data.units import METRICS
from bayesaq.errors import InputError, check_choice
from bayesaq.runtime.files import PathLike

#: A file, a pattern of files, or a table.
Source: TypeAlias = PathLike | pd.DataFrame
Sources: TypeAlias = Source | Iterable[Source]
#: One or several names or codes, of pollutants, methods or flags.
Codes: TypeAlias = str | int | Iterable[str | int]
#: A year, or a date such as "2019-06" or "2019-06-30".
Date: TypeAlias = int | str | date
Polygons: TypeAlias = PathLike | gpd.GeoDataFrame | gpd.GeoSeries

_Item = TypeVar("_Item")


def several(value: Iterable[_Item] | _Item | None) -> list[_Item] | None:
    """One value or a list of them, as a list."""
    return None if value is None else as_list(value)


def _period(name: str, value: Date) -> pd.Period:
    """A year, a month or a day, or any moment."""
    try:
        text = str(value).removesuffix(" 00:00:00")
        if not text[:4].isdigit():
            raise ValueError
        return pd.Period(text)
    except ValueError:
        raise InputError(f"{name} is {value!r}; give a year, or a date as 2019-01-30.") from None


@dataclass(frozen=True)
class Options:
    """See `read_aqs` and `read_monitors`."""

    pollutant: Codes | None = None
    region: Polygons | None = None
    start: Date | None = None
    end: Date | None = None
    sites: Sources | None = None
    to_unit: str | None = None
    metric: str | None = None
    events: str = "included"
    fallback: bool = True
    duration: str | None = None
    standard: str | int | None = None
    method: Codes | None = None
    incomplete: str = "years"
    hour_ending: bool | None = None
    valid: Codes | None = None

    def __post_init__(self) -> None:
        check_choice("events", self.events, ("included", "excluded", "concurred"))
        check_choice("incomplete", self.incomplete, ("years", "keep", "drop"))
        if self.hour_ending not in (None, True, False):
            raise InputError(f"hour_ending is {self.hour_ending!r}; it must be True or False.")
        if self.metric is not None:
            check_choice("metric", self.metric, METRICS)
        if (span := self.span)[0] > span[1]:
            raise InputError(f"start, {self.start}, is after end, {self.end}.")

    @property
    def pollutants(self) -> list[str | int] | None:
        """The pollutants to keep, or None for the criteria pollutants."""
        return several(self.pollutant)

    @property
    def methods(self) -> list[str | int] | None:
        """The methods to keep, or None for all."""
        return several(self.method)

    @property
    def valid_flags(self) -> list[str | int] | None:
        """The flags of valid readings, or None for the usual ones."""
        return several(self.valid)

    @property
    def span(self) -> tuple[np.datetime64, np.datetime64]:
        """The first and last moments."""
        first = _period("start", 1700 if self.start is None else self.start).start_time
        last = _period("end", 2200 if self.end is None else self.end).end_time
        return np.datetime64(first, "s"), np.datetime64(last, "s")
