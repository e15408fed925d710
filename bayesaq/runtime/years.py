"""Times that are written as numbers of years, such as 2019 or 2019.5."""

import re

import numpy as np
from numpy.typing import ArrayLike

#: The first and the last number that is taken for a year.
YEARS = 1800, 2200


def are_years(times: ArrayLike, column: object) -> bool:
    """Whether some times are calendar years, and not days, say, that are counted in ``column``."""
    times, name = np.asarray(times), str(column).lower()
    if times.dtype.kind not in "iuf" or re.match("(?!.*year).*(hour|day|week|month)", name):
        return False
    return bool(((times >= YEARS[0]) & (times <= YEARS[1])).all())


def year_dates(years: np.ndarray) -> np.ndarray:
    """The instants of years, which may have fractions."""
    whole = (np.floor(years).astype(int) - 1970).astype("datetime64[Y]")
    start, end = np.array([whole, whole + np.timedelta64(1, "Y")], "datetime64[s]")
    return start + (end - start) * (years % 1)
