"""The lengths of the periods that readings stand for, by name."""

import re
from functools import lru_cache

import numpy as np

from bayesaq.errors import InputError

#: In seconds. A month, and what is longer, is as long as the calendar makes it.
_NAMED = {
    "hour": 3600,
    "day": 86400,
    "month": 30 * 86400,
    "season": 91 * 86400,
    "quarter": 91 * 86400,
    "year": 365 * 86400,
}
_SYNONYMS = {
    "hourly": "hour",
    "daily": "day",
    "monthly": "month",
    "annual": "year",
    "yearly": "year",
}


def name_of(length: float) -> str:
    """``'hour'``, ``'day'``, ``'15 minutes'`` or ``'8 hours'``, from seconds."""
    for name, usual in _NAMED.items():
        tolerance = 0.07 * usual if usual > 86400 else 0  # Months differ in length.
        if abs(length - usual) <= tolerance:
            return name
    for unit, size in {"days": 86400, "hours": 3600, "minutes": 60}.items():
        if length % size == 0:
            return f"{length / size:g} {unit}"
    return f"{length:g} seconds"


@lru_cache(1000, typed=True)
def seconds(text: str) -> int:
    """The length of ``'1 HOUR'``, ``'24-HR BLK AVG'``, ``'15Min'``, ``'monthly'`` and the like."""
    word = str(text).strip().lower()
    if (name := _SYNONYMS.get(word, word)) in _NAMED:
        return _NAMED[name]
    if not (found := re.match(r"(\d+)[- ]?(s|mi|h|d|w|mo)", word)) or not int(found[1]):
        raise InputError(f"The duration {text!r} is unknown. Write it as '1 hour' or '15 minutes'.")
    sizes = {"s": 1, "mi": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "mo": _NAMED["month"]}
    return int(found[1]) * sizes[found[2]]


def duration_name(text: str) -> str:
    """The usual name of a duration."""
    return name_of(seconds(text))


def inferred(times: np.ndarray) -> str:
    """The duration of readings that do not state one.

    Samples are often taken some days or hours apart, so a wide gap does not mean a long sample.
    """
    stamps: np.ndarray = times.astype("M8[s]", copy=False).view(np.int64)
    gaps = stamps[1:] - stamps[:-1]
    if gaps.min(initial=1) <= 0:
        gaps = np.diff(np.sort(stamps))
        gaps = gaps[gaps > 0]
    if not len(gaps):
        return "hour" if (stamps % 86400).any() else "day"
    if (least := gaps.min()) >= 86400 and not (gaps % 86400).any():
        return "day" if least < 28 * 86400 else "month" if least < 365 * 86400 else "year"
    tenth = (len(gaps) - 1) // 10
    return name_of(3600 if least >= 3600 else min(np.partition(gaps, tenth)[tenth], 3600))
