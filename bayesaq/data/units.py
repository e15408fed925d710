"""Pollutants' names, and the units of their concentrations."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bayesaq.data.columns import column, match_column, numbers
from bayesaq.errors import InputError, check_between
from bayesaq.wording import quoted

CRITERIA = ("pm25", "pm10", "o3", "no2", "so2", "co")
#: The columns that may say what a long table's values are of.
POLLUTANT_NAMES = ("pollutant", "parameter", "species")
_SPELLINGS = {
    "ozone": "o3",
    "nitrogendioxide": "no2",
    "sulfurdioxide": "so2",
    "sulphurdioxide": "so2",
    "carbonmonoxide": "co",
    "nitricoxide": "no",
    "nitrogenoxides": "nox",
    "ammonia": "nh3",
}
#: In grams a mole. Nitrogen oxides count as NO2.
_MOLAR_MASSES = {
    "o3": 47.997,
    "no2": 46.0055,
    "nox": 46.0055,
    "no": 30.006,
    "so2": 64.066,
    "co": 28.010,
    "nh3": 17.031,
}
#: In µg/m³, and in ppb.
_MASSES = {"ng/m³": 0.001, "µg/m³": 1.0, "mg/m³": 1000.0}
_RATIOS = {"ppb": 1.0, "pphm": 10.0, "ppm": 1000.0}
_UNITS = {
    "ng/m³": r"ngm3|nanogram",
    "mg/m³": r"mgm3|milligram",
    "µg/m³": r"(i|a|aa)?u?gm3|microgram",  # A micro sign that was read in the wrong encoding, too.
    "ppb": r"ppbv?$|partsperbillion$",
    "pphm": r"pphm$",
    "ppm": r"ppmv?$|partspermillion$",
}
_LITRES_A_MOLE_KELVIN = 0.082057366  # at one atmosphere


@lru_cache(100_000, typed=True)
def squeeze(text: object) -> str:
    """Letters and digits alone, in lower case, by which names are compared."""
    plain = unicodedata.normalize("NFKD", re.sub(r"<.*?>|Â", "", str(text))).lower()
    return re.sub(r"[\W_]+", "", plain.replace("\N{GREEK SMALL LETTER MU}", "u"))


@lru_cache(10_000, typed=True)
def pollutant_name(text: object) -> str:
    """``'pm25'`` for ``'PM2.5 - Principal'``, ``'no2'`` for ``'Nitrogen dioxide'``, and so on."""
    name = squeeze(text)
    if found := re.match(r"(pm25|pm10)(particulate|principal|$)", name):
        return found[1]
    return next((short for long, short in _SPELLINGS.items() if name.startswith(long)), name)


def unit_name(text: object) -> str:
    """The usual spelling of a unit of concentration. Any other text stays as it is."""
    name = squeeze(text)
    return next((unit for unit, pattern in _UNITS.items() if re.match(pattern, name)), str(text))


def factor(source: str, target: str, pollutant: str | None, temperature: float = 25) -> float:
    """What turns a concentration from one unit into another, at one atmosphere."""
    sizes, source, target = _MASSES | _RATIOS, unit_name(source), unit_name(target)
    if source == target:
        return 1.0
    if unknown := {source, target} - set(sizes):
        raise InputError(f"The unit {quoted(unknown)} is none of {quoted(sizes, 9)}.")
    ratio = sizes[source] / sizes[target]
    if (source in _MASSES) == (target in _MASSES):
        return ratio
    if pollutant not in _MOLAR_MASSES:
        raise InputError(
            f"{source} becomes {target} only for the gases {quoted(_MOLAR_MASSES, 9)}, and the "
            f"pollutant is {pollutant!r}."
        )
    density = _MOLAR_MASSES[pollutant] / (_LITRES_A_MOLE_KELVIN * (273.15 + temperature))
    return ratio / density if source in _MASSES else ratio * density


def mixed_up(table: pd.DataFrame, value: str | None) -> str | None:
    """In words, how a column mixes several pollutants or units. None if it does not."""
    if str(value).lower() == "value":
        for name in filter(None, (match_column(table, x) for x in POLLUTANT_NAMES)):
            if len(found := table[name].dropna().unique()) > 1:
                return f"the pollutants {quoted(found, 9)}. Keep one, as with pollutant="
            break
    for name in filter(None, (match_column(table, x) for x in ("unit", "units"))):
        units = {unit_name(x) for x in table[name].dropna().unique()} & {*_MASSES, *_RATIOS}
        if len(units) > 1:
            return f"the units {quoted(sorted(units))}. Make them one, as with convert_units"
    return None


def convert_units(
    table: Any,
    unit: str,
    *,
    value: str = "value",
    pollutant: str | None = None,
    temperature: float = 25,
) -> Any:
    """A copy of a table, with its values in another unit.

    Parameters
    ----------
    table
        With the columns ``unit`` and ``value``, and ``pollutant`` unless that is given.
    unit : {"µg/m³", "mg/m³", "ng/m³", "ppb", "pphm", "ppm"}
        "ug/m3" and other spellings work too.
    temperature
        In °C, for gases between mass and volume. The US and India use 25, and Europe 20.
    """
    check_between("temperature", temperature, -90, 60)
    values, units = numbers(column(table, value)), column(table, "unit")
    named = match_column(table, "pollutant")
    gases = table[named] if named and not pollutant else np.full(len(table), pollutant or value)
    groups = pd.Series(0, range(len(table))).groupby(
        [units.array, pd.array(gases)], dropna=False, observed=True
    )
    factors = np.ones(len(table))
    for (source, gas), rows in groups.indices.items():
        if values.iloc[rows].notna().any():
            factors[rows] = factor(source, unit, pollutant_name(gas), temperature)
    names = match_column(table, value), match_column(table, "unit")
    return table.assign(
        **dict(zip(map(str, names), (values * factors, unit_name(unit)), strict=True))
    )
