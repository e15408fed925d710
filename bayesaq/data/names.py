"""The names of columns: as arguments, and as the major languages have them (vocabulary.toml)."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Set
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from bayesaq.errors import InputError

#: One column's name, or several.
Names: TypeAlias = str | Iterable[str]
_Title = TypeVar("_Title")

#: The words that may stand around a name without changing its meaning.
_AROUND = {
    "longitude": ("around_coordinates", "site", "east", "west"),
    "latitude": ("around_coordinates", "site", "north", "south"),
    **dict.fromkeys(("easting", "northing"), ("around_coordinates", "site")),
    **dict.fromkeys(("date", "hour"), ("around_times", "start")),
    **dict.fromkeys(("site", "pollutant"), ("around_site",)),
}
_LONGEST_NAME = 60


@lru_cache(100_000, typed=True)
def words_of(title: object) -> str:
    """A title's words, in lower case and without accents. Of ``Date//Fecha``, the first half."""
    # An º that stands for a degree sign is not the letter that it is in Nº.
    text = re.sub(r"(?<![^\W\d])º", " ", str(title).split("//")[0])
    letters = unicodedata.normalize("NFKD", text.casefold())
    bare = "".join(x for x in letters if not unicodedata.category(x).startswith("M"))
    return " ".join(re.findall(r"[^\W_]+", bare))


@cache
def _vocabulary() -> dict[str, dict[str, list[str]]]:
    table = tomllib.loads(files("bayesaq.data").joinpath("vocabulary.toml").read_text("utf-8"))
    return {
        meaning: {language: [*map(words_of, text.split(","))] for language, text in own.items()}
        for meaning, own in table.items()
    }


@cache
def words_for(meaning: str, language: str | None = None) -> frozenset[str]:
    """The words that have a meaning, in one language or in all."""
    lists = (words for own, words in _vocabulary()[meaning].items() if language in (None, own))
    return frozenset(word for words in lists for word in words)


def languages(title: object, meaning: str) -> set[str]:
    """The languages in which a word of a title has a meaning."""
    own = set(words_of(title).split())
    return {language for language, words in _vocabulary()[meaning].items() if own & set(words)}


@cache
def _pattern(meaning: str, language: str | None) -> re.Pattern[str]:
    """A name among other words. Of those after it, only a single Latin letter needs a space."""
    around = sorted(word for each in _AROUND.get(meaning, ()) for word in words_for(each))
    before = "|".join(f"{word} ?" for word in around)
    after = "|".join(f" {x}" if len(x) == 1 and x.isascii() else f" ?{x}" for x in around)
    return re.compile(f"({before})*({'|'.join(words_for(meaning, language))})({after})*")


def has_meaning(title: object, meaning: str, language: str | None = None) -> bool:
    """Whether a title is a word such as ``latitude``, alone or as in ``Site Lat (deg)``."""
    words = words_of(title)
    return 0 < len(words) <= _LONGEST_NAME and bool(_pattern(meaning, language).fullmatch(words))


def named(titles: Iterable[_Title], meaning: str) -> list[_Title]:
    """The titles that have a meaning: the English ones if there are any, and the barest of those.

    Beside ``lon``, the Spanish ``longitud`` or the German ``Länge`` is more likely a length.
    """
    found = [title for title in titles if has_meaning(title, meaning)]
    found = [title for title in found if has_meaning(title, meaning, "en")] or found
    return [title for title in found if words_of(title) in words_for(meaning)] or found


def as_list(values: object) -> list[Any]:
    """One value or several, as a list. A text is one value."""
    if isinstance(values, Iterable) and pd.api.types.is_list_like(values):
        return list(values)
    return [values]


def as_names(names: object, argument: str) -> list[str]:
    """One column's name or several, as a list. ``argument`` is what an error calls them."""
    listed = as_list(names)
    if isinstance(names, pd.DataFrame) or not all(isinstance(name, str) for name in listed):
        raise InputError(
            f"{argument} takes the names of columns, such as ['roads_100', 'altitude']."
        )
    # A set's order changes from one process to the next, and the order settles ties.
    return sorted(map(str, listed)) if isinstance(names, Set) else list(map(str, listed))


def unique_names(names: Names | None, argument: str) -> list[str]:
    """None, one column's name or several, as a list without repeats in any letter case."""
    listed = [] if names is None else as_names(names, argument)
    return list({name.lower(): name for name in listed}.values())
