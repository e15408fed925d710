"""The factor by which an sd varies with place and season.

    log g(s, t) = sum over j and k of  c[j, k] b_j(s) h_k(t),

where b is one and then Gaussian radial basis functions, and h is one and then the cosine and the
sine of the time of year. Far from every knot, only the season is left.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesaq.factors.base import Input
from bayesaq.metrics import FLAT, Metric

#: So many places' basis functions stay in the processor's cache.
_STRIDE = 2048


@dataclass(frozen=True, eq=False)
class SdSurface:
    """g, by its coefficients.

    Attributes
    ----------
    knots, width
        The centres of the basis functions, as places, and their sd, in km.
    time, year
        The time column and the length of a year in its steps, if the season has a part.
    coefficients
        ``(1 + knots, 1 or 3)``
    scales_noise
        Whether g multiplies the noise as well as the terms.
    metric
        That of the places.
    """

    knots: np.ndarray
    width: float
    time: Input | None
    year: float
    coefficients: np.ndarray
    scales_noise: bool
    metric: Metric = FLAT

    def bases(self, places: np.ndarray) -> np.ndarray:
        """b, ``(places, 1 + knots)``."""
        gaps = self.metric.distances(places, self.knots) / self.width
        return np.column_stack([np.ones(len(places)), np.exp(-(gaps**2) / 2)])

    def harmonics(self, steps: np.ndarray) -> np.ndarray:
        """h, ``(times, 1 or 3)``."""
        if not self.time:
            return np.ones((len(steps), 1))
        angles = 2 * np.pi * steps / self.year
        return np.column_stack([np.ones(len(steps)), np.cos(angles), np.sin(angles)])

    def __call__(self, places: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """g at each row: without its seasonal part, and with it."""
        codes, distinct = pd.factorize(places)
        pieces = np.split(distinct, range(_STRIDE, len(distinct), _STRIDE))
        logs = np.vstack([self.bases(each) @ self.coefficients for each in pieces])[codes]
        return np.exp(logs[:, 0]), np.exp(np.vecdot(logs, self.harmonics(steps)))
