"""A log likelihood that is emulated from its scores at a few dozen points.

Few sites leave a posterior skewed, or bent along a ridge. What a `Quadratic` misses of that is
taken as a Gaussian process with the kernel ``exp(-|x - y|^2 / 2)``, and kriged from its
gradients (Morris, Mitchell and Ylvisaker 1993, *Technometrics* 35, 243-255). Beyond the outermost
point it stays level, so that the quadratic bounds the tails.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import linalg

from bayesaq.inference.quadratic import Quadratic

#: The length, in units of the points' spread, and the scores' noise, as a share of their variance,
#: are the likeliest of these.
_LENGTHS, _NOISES = (1.5, 3.0, 6.0), (1e-6, 1e-4, 1e-2)
#: A direction in which the points spread less has a length that is longer, in their own units, by
#: one of these powers of the ratio.
_POWERS = (0.0, 0.25, 0.5)
#: The kriged part levels off at this multiple of the outermost point's distance.
_REACH = 1.25
#: It rises at most so far above its highest value at the points.
_HEADROOM = 2.0
#: A point where the quadratic is further out than this, for one sd, lies on a cliff, which would
#: throw the kriging out. Only the direction of its score counts.
_STEEPEST = 8.0


@dataclass(frozen=True)
class Emulator:
    """A quadratic, plus the kriging of what it misses.

    Attributes
    ----------
    middle, scaling
        They centre moves on the quadratic's own scales, and put them in units of the kernel's
        lengths.
    weights
        Those of the kriging, for each point and direction.
    """

    quadratic: Quadratic
    middle: np.ndarray
    scaling: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    ceiling: float = np.inf

    @classmethod
    def of(cls, quadratic: Quadratic, positions: np.ndarray, slopes: np.ndarray) -> "Emulator":
        """From the gradients of the log likelihood at some positions, on the quadratic's scales."""
        moves = quadratic.moves(positions)
        middle, missed = (
            moves.mean(axis=0),
            slopes - quadratic.score + moves @ quadratic.information,
        )
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(moves.T)))
        sds = np.sqrt(np.maximum(variances, 1e-12 * variances.max() + 1e-300))
        missed = missed @ axes * sds
        steepness = np.linalg.norm(missed, axis=1, keepdims=True)
        standardised = (missed / np.maximum(steepness / _STEEPEST, 1)).ravel()

        def fitted(power: float, length: float, noise: float) -> tuple[float, Emulator]:
            """The deviance with the best amplitude."""
            stretches = (sds / sds.max()) ** power / length
            scaling = axes * stretches / sds
            points = (moves - middle) @ scaling
            gaps = points[:, None] - points
            pairs = np.eye(len(sds)) - gaps[..., None] * gaps[..., None, :]
            pairs *= np.exp(-(gaps**2).sum(axis=2) / 2)[..., None, None] * np.outer(
                stretches, stretches
            )
            among = pairs.transpose(0, 2, 1, 3).reshape(len(standardised), -1)
            factor = linalg.cho_factor(among + noise / length**2 * np.eye(len(among)))
            weights = linalg.cho_solve(factor, standardised)
            deviance = len(among) * np.log(standardised @ weights + 1e-300)
            deviance += 2 * np.log(np.diag(factor[0])).sum()
            weights = weights.reshape(points.shape) * stretches
            return deviance, cls(quadratic, middle, scaling, points, weights)

        choices = (fitted(*each) for each in product(_POWERS, _LENGTHS, _NOISES))
        best = min(choices, key=lambda each: each[0])[1]
        return replace(best, ceiling=best._kriged(positions).max() + _HEADROOM)

    def _kriged(self, positions: np.ndarray) -> np.ndarray:
        moves = self.quadratic.moves(positions) - self.middle
        scaled, reach = moves @ self.scaling, _REACH * np.linalg.norm(self.points, axis=1).max()
        scaled /= np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True) / reach, 1)
        gaps = scaled[:, None] - self.points
        kernel = np.exp(-(gaps**2).sum(axis=2) / 2)
        return np.einsum("ij,ijk,jk->i", kernel, gaps, self.weights)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        return self.quadratic(positions) + np.minimum(self._kriged(positions), self.ceiling)
