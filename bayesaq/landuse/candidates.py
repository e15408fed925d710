"""The covariates that a model may choose among, and their values in a table."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import column, complete, match_column, numbers, refuse_codes
from bayesaq.data.names import Names, as_list, as_names
from bayesaq.errors import InputError
from bayesaq.geography.points import check_points
from bayesaq.gis.recipe import Recipe

_BUFFER = re.compile(r"(.*?[^\d._ -].*?)[_ .-]?(\d+(?:\.\d+)?)_?(k?m)?", re.IGNORECASE)
#: Such values, 999 to 999,999, may be codes for a missing one.
_NINES = 10.0 ** np.arange(3, 7) - 1

_Part: TypeAlias = Names | Mapping[str, Names] | Recipe
#: Columns, a dict of them, a recipe, or a list of any of those.
CandidatesLike: TypeAlias = "_Part | Sequence[_Part] | Candidates"


def by_stem(names: Sequence[str]) -> dict[str, list[str]]:
    """Group columns such as ``roads_100`` and ``roads_500`` as the buffers of one variable.

    Every ending must look like a radius: it has a unit, or is a multiple of 5 from 10 up. So
    ``x1`` and ``x2`` stay apart, and so do the months of ``temperature_1`` to ``temperature_12``.
    ``pm10`` and ``pm25`` are two pollutants.
    """
    stems: dict[str, dict[str, bool]] = {}
    for name in names:
        found = _BUFFER.fullmatch(name)
        radius = found and (found[3] or (float(found[2]) >= 10 and float(found[2]) % 5 == 0))
        stems.setdefault(found[1] if found else name, {})[name] = bool(radius)
    groups: dict[str, list[str]] = {}
    for stem, own in stems.items():
        together = len(own) > 1 and all(own.values()) and not stem.lower().endswith("pm")
        groups |= {stem: list(own)} if together else {name: [name] for name in own}
    return groups


@dataclass(frozen=True)
class Candidates:
    """Columns, under the variables whose buffers they are."""

    variables: dict[str, list[str]]
    categories: dict[str, str]  #: of the columns that have one
    recipe: Recipe | None = None

    @classmethod
    def of(cls, covariates: CandidatesLike) -> Self:
        """From columns, a dict of them, a recipe, or a list of a recipe and either of those."""
        if isinstance(covariates, cls):
            return covariates
        whole = isinstance(covariates, Mapping | pd.DataFrame | Set)
        parts = [covariates] if whole else as_list(covariates)
        recipes = [part for part in parts if isinstance(part, Recipe)]
        if len(recipes) > 1:
            raise InputError("covariates has several recipes. Make one of them all.")
        groups, categories, plain = list[tuple[str, list[str]]](), dict[str, str](), []
        for part in parts:
            if isinstance(part, Recipe):
                groups += part.variables.items()
                categories |= part.categories
            elif isinstance(part, Mapping):
                own = {str(name): as_names(each, "covariates") for name, each in part.items()}
                groups += own.items()
                categories |= {name: key for key, names in own.items() for name in names}
            else:
                plain += as_names(part, "covariates")
        variables = _once_each([*groups, *by_stem(plain).items()])
        return cls(variables, categories, next(iter(recipes), None))

    def completed(self, data: gpd.GeoDataFrame, check: bool = True) -> gpd.GeoDataFrame:
        """Add the recipe's columns that some points lack, and check those that they have."""
        data = check_points(data, "data")
        if self.recipe and check:
            self.recipe.refuse_namesakes(data)
        return self.recipe(data) if self.recipe else data

    @property
    def columns(self) -> list[str]:
        """Every column, variable by variable."""
        return [name for own in self.variables.values() for name in own]

    @property
    def owners(self) -> np.ndarray:
        """The number of each column's variable."""
        return np.repeat(np.arange(len(self.variables)), [*map(len, self.variables.values())])

    def without(self, columns: Collection[str]) -> Self:
        """The same candidates, less some columns."""
        left = {key: [x for x in own if x not in columns] for key, own in self.variables.items()}
        return replace(self, variables=_once_each(left.items()))

    def recipe_for(self, kept: Iterable[str]) -> Recipe | None:
        """The part of the recipe that some columns need, if they need any."""
        part = self.recipe.only(kept) if self.recipe else None
        return part if part and part.columns else None


def _once_each(groups: Iterable[tuple[str, list[str]]]) -> dict[str, list[str]]:
    """Groups of one name are joined. A column that is named twice stays where it is first."""
    seen, result = set(), dict[str, list[str]]()
    for variable, own in groups:
        for name in own:
            if name not in seen:
                result.setdefault(variable, []).append(name)
            seen.add(name)
    return result


def matrix(
    table: pd.DataFrame, names: Sequence[str], spans: np.ndarray | None = None
) -> np.ndarray:
    """Some columns as an array, if all their values are finite numbers.

    ``spans`` are the columns' least and greatest values at the monitors, ``(2, columns)``.
    """
    found = [match_column(table, name) for name in names]
    frame = table[[name for name in found if name is not None]]
    if frame.shape[1] == len(names) and None not in found and len(table):
        plain = np.array([kind.kind in "biuf" for kind in frame.dtypes], bool)
    else:
        plain = np.zeros(len(names), bool)
    values = np.full((len(table), len(names)), np.nan)
    if plain.any():
        values[:, plain] = frame.loc[:, plain].to_numpy(float, na_value=np.nan)
    # Checking hundreds of columns one by one would cost more than a fit.
    ends = np.abs([values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)])
    suspect = (~np.isfinite(ends) | np.isin(np.floor(ends), _NINES)).any(axis=0)
    for k in np.flatnonzero(suspect).tolist():
        checked = complete(numbers(column(table, names[k])))
        refuse_codes(checked, None if spans is None else tuple(spans[:, k]))
        values[:, k] = checked
    return values
