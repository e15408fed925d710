"""Finite mixtures of normal distributions, one mixture for each row.

The distribution function is ``F(x) = sum_k w_k Phi((x - mean_k) / sd_k)``. Its quantiles start from
the Cornish-Fisher expansion in the skewness g and the excess kurtosis k,

    mean + sd (z + g (z^2 - 1) / 6 + k (z^3 - 3 z) / 24 - g^2 (2 z^3 - 5 z) / 36)

(Abramowitz and Stegun 1964, *Handbook of Mathematical Functions*, section 26.2). Where the mixture
is far from normal, Halley's method then solves ``F(x) = p``.
"""

from typing import NamedTuple

import numpy as np
from scipy import special


def scale_factors(tails: float) -> np.ndarray:
    """Eight equally likely factors of mean square one, whose logs have about this sd."""
    factors = np.exp(tails * special.ndtri((np.arange(8) + 0.5) / 8))
    return factors / np.sqrt(np.mean(factors**2))


def _mean_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right) / len(left)


def _normal_cdf(z: np.ndarray, bell: np.ndarray) -> np.ndarray:
    """To 1e-7, from ``exp(-z^2 / 2)`` (Abramowitz and Stegun, 26.2.17). SciPy's is far slower."""
    t = 1 / (1 + 0.2316419 * np.abs(z))
    tail = 1.330274429 * t
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.31938153):
        tail += coefficient
        tail *= t
    return 0.5 + np.copysign(0.5 - tail * bell / np.sqrt(2 * np.pi), z)


class Mixture(NamedTuple):
    """Components run down the first axis, and rows along the second."""

    means: np.ndarray
    sds: np.ndarray
    weights: np.ndarray | None = None  #: of the components, if they are not equal

    def average(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean of some values over the components."""
        return values.mean(axis=0) if self.weights is None else self.weights @ values

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean and sd."""
        mean = self.average(self.means)
        return mean, np.sqrt(self.average(self.sds**2 + (self.means - mean) ** 2))

    def span(self) -> tuple[np.ndarray, np.ndarray]:
        """The limits between which lies all but a negligible part of each row's probability."""
        if self.weights is not None:  # Rare components are far wider than the rest.
            low, high = self.quantiles([2e-4, 1 - 2e-4])
            return low, high
        return (self.means - 5.5 * self.sds).min(0), (self.means + 5.5 * self.sds).max(0)

    def take(self, rows: slice | np.ndarray) -> "Mixture":
        """Some of the rows."""
        means, sds = (np.ascontiguousarray(each[:, rows]) for each in self[:2])
        return Mixture(means, sds, self.weights)

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """The log density of each component, at each row's value."""
        return -(((values - self.means) / self.sds) ** 2 + np.log(2 * np.pi)) / 2 - np.log(self.sds)

    def above(self, threshold: float | np.ndarray) -> np.ndarray:
        """The probability of a value above the threshold."""
        return self.average(special.ndtr((self.means - threshold) / self.sds))

    def quantiles(self, probabilities: list[float]) -> np.ndarray:
        """Quantiles, ``(probabilities, rows)``, to about 1e-3 sd.

        Cornish and Fisher's expansion is that good for a nearly normal mixture. For any other it
        starts a search.
        """
        mean = self.average(self.means)
        if self.weights is not None:
            sd = np.exp(self.average(np.log(self.sds)))
            return np.array(
                [self._halley_search(mean + sd * special.ndtri(p), p) for p in probabilities]
            )
        offsets, variances = self.means - mean, self.sds**2
        squares = offsets**2
        between, within = squares.mean(axis=0), variances.mean(axis=0)
        variance, of_variances = between + within, _mean_product(variances, variances)
        third = _mean_product(offsets, squares) + 3 * _mean_product(offsets, variances)
        fourth = _mean_product(squares, squares) + 6 * _mean_product(squares, variances)
        skew = third / variance / np.sqrt(variance)
        kurtosis = (fourth + 3 * of_variances) / variance**2 - 3
        # Skew and kurtosis can cancel, so the test of normality is the scatter of the components.
        scatter = (of_variances - within**2 + between**2) / variance**2
        result = []
        for probability, z in zip(probabilities, special.ndtri(probabilities), strict=True):
            shift = (
                skew * (z**2 - 1) / 6
                + kurtosis * (z**3 - 3 * z) / 24
                - skew**2 * (2 * z**3 - 5 * z) / 36
            )
            guess = mean + np.sqrt(variance) * (z + shift)
            not_normal = scatter * max(z**2 / 4, 0.5) ** 2 > 0.03
            if not_normal.any():
                guess[not_normal] = self.take(not_normal)._halley_search(
                    guess[not_normal], probability
                )
            result.append(guess)
        return np.array(result)

    def _halley_search(self, guess: np.ndarray, probability: float) -> np.ndarray:
        """Halley's method inside a shrinking bracket. Most rows need a single step."""
        each = self.means + special.ndtri(probability) * self.sds
        low, high = each.min(axis=0), each.max(axis=0)
        result = np.clip(guess, low, high)
        tolerance = 0.03 * self.sds.min(axis=0)
        means, inverse, active = self.means, 1 / self.sds, np.arange(len(result))
        for _ in range(100):
            z = (result[active] - means) * inverse
            bell = np.exp(-0.5 * z * z)
            excess, density = self.average(_normal_cdf(z, bell)) - probability, bell * inverse
            slope = self.average(density) / np.sqrt(2 * np.pi) + 1e-100
            curvature = -self.average(density * z * inverse) / np.sqrt(2 * np.pi) / slope
            step = excess / slope / np.clip(1 - excess / slope * curvature / 2, 0.5, 2)

            low = np.where(excess < 0, result[active], low)
            high = np.where(excess < 0, high, result[active])
            moved = result[active] - step
            far = np.abs(step) > tolerance
            result[active] = np.where(
                far & ((moved < low) | (moved > high)), (low + high) / 2, moved
            )
            if not far.any():
                break
            means, inverse = means[:, far], inverse[:, far]
            active, low, high, tolerance = active[far], low[far], high[far], tolerance[far]
        return result
