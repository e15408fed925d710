"""Counts whose predictor is uncertain: one mixture of discrete distributions for each row."""

from typing import Any

import numpy as np

from bayesaq.algebra.families import Noise
from bayesaq.algebra.mixtures import Mixture

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


class Counts:
    """``noise`` holds values by component of ``predictor``, and by row."""

    def __init__(self, family: Any, predictor: Mixture, noise: Noise) -> None:
        self._given = family.given(predictor.means + predictor.sds * _NODES[:, None, None], noise)

    def _average(self, values: np.ndarray) -> np.ndarray:
        return _WEIGHTS @ values.mean(axis=1) / _WEIGHTS.sum()

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd."""
        means, variances = self._given.stats()
        mean = self._average(means)
        return mean, np.sqrt(self._average(variances + (means - mean) ** 2))

    def above(self, threshold: float | np.ndarray) -> np.ndarray:
        """The probability of a count above the threshold."""
        return self._average(self._given.sf(threshold))

    def quantile(self, probability: float) -> np.ndarray:
        """The least count that has so much probability at or under it, by bisection."""
        mean, sd = self.moments()
        # By Cantelli's inequality, the quantile is no further above the mean than this.
        low, high = -np.ones_like(mean), np.ceil(mean + sd / np.sqrt(1 / probability - 1))
        while (wide := high - low > np.maximum(1, 1e-6 * high)).any():
            middle = np.floor((low + high) / 2)
            enough = 1 - self.above(middle) >= probability
            low, high = np.where(wide & ~enough, middle, low), np.where(wide & enough, middle, high)
        return high
