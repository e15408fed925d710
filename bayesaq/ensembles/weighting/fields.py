"""Low-rank Matérn fields on knots, and the keyed noise from which an ensemble's draws are made.

This is the modified predictive process, also known as the Nyström or inducing-point approximation
with a diagonal correction. With K the correlations among the knots, and k(s) those with a place,

    field(s) = k(s)' K^(-1/2) a + independent noise of variance 1 - k(s)' K^(-1) k(s).

References
----------
Finley, A. O., Sang, H., Banerjee, S. and Gelfand, A. E. (2009). Improving the performance of
predictive process modeling for large datasets. Computational Statistics and Data Analysis, 53,
2873-2884.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from bayesaq.algebra.arrays import cholesky, solve_lower
from bayesaq.algebra.kernels.anisotropic import AnisotropicMatern
from bayesaq.algebra.kernels.base import ExactMatern, Independent, realise_product
from bayesaq.algebra.kernels.temporal import Autoregression
from bayesaq.algebra.keyed import combine
from bayesaq.algebra.knots import farthest_points
from bayesaq.ensembles.inputs import Points, by_place, groups, pieces
from bayesaq.metrics import FLAT, Metric

_JITTER = 1e-6
_CELLS = 2_000_000


def choose_knots(places: np.ndarray, count: int, metric: Metric) -> np.ndarray:
    """All the places, or so many, each as far as can be from the earlier ones."""
    if len(places) <= count:
        return places
    points = metric.coordinates(places)
    central = int(np.linalg.norm(points - points.mean(axis=0), axis=1).argmin())
    return places[farthest_points(points, count, central)]


class Basis:
    """A Matérn field at some places, as weights on independent normals at the knots.

    What the weights leave of its unit variance is nothing at a knot, and all of it far from them.
    """

    def __init__(
        self, knots: np.ndarray, places: np.ndarray, shaped: bool = False, metric: Metric = FLAT
    ) -> None:
        kernel = (AnisotropicMatern() if shaped else ExactMatern(1.0)).on(metric)
        self._among, self._between = kernel.between(knots, knots), kernel.between(places, knots)
        self._known: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}

    def __call__(self, parameter: Hashable) -> tuple[np.ndarray, np.ndarray]:
        """The weights, ``(places, knots)``, and the variance that they leave."""
        if parameter not in self._known:
            among = self._among(parameter)
            root = cholesky(among + _JITTER * np.eye(len(among)))
            weights = solve_lower(root, self._between(parameter).T).T
            self._known = dict(list(self._known.items())[-4:])  # A search returns to its point.
            self._known[parameter] = weights, np.maximum(1 - (weights**2).sum(axis=1), 0)
        return self._known[parameter]


@dataclass(frozen=True)
class KeyedNoise:
    """Standard normals for some draws. Each depends only on its draw, place and time."""

    keys: np.ndarray  #: one for each draw
    spacing: float  #: of the monitors, in km
    span: float  #: of the training times, in steps
    sign: float = 1  #: multiplies what is new at every place

    def branch(self, number: int) -> "KeyedNoise":
        """Independent noise."""
        return replace(self, keys=combine(self.keys, number))

    def paths(self, count: int, steps: np.ndarray, rho: float) -> np.ndarray:
        """So many independent autoregressions: ``(steps, count, draws)``."""
        keys = combine(self.keys, np.arange(count)[:, None])
        return realise_product([(Autoregression(self.span), rho, steps)], keys, 0)

    def local(self, points: Points, rho: float | None = None) -> np.ndarray:
        """What no monitor sees, ``(draws, rows)``: static, or an autoregression in time.

        Monitors cannot tell how it is correlated over less than their spacing. Half its variance
        is a field of that range, and half is each place's own, so that neither an area's mean nor
        a contrast within it is too sure of itself.
        """
        result = np.empty((len(self.keys), len(points.places)))
        steps = np.zeros_like(points.steps) if rho is None else points.steps
        kernels = [ExactMatern(1.0).on(points.metric), Independent()]
        for spell in groups(steps // 16).values():
            for places, rows, which in by_place(points.places[spell], 4096):
                times, when = np.unique(steps[spell[rows]], return_inverse=True)
                clock = [] if rho is None else [(Autoregression(self.span), rho, times)]
                size = _CELLS // (len(times) * max(len(places), ExactMatern.width))
                for some in pieces(len(self.keys), size):
                    field, own = (
                        realise_product(
                            [(kernel, self.spacing, places), *clock], combine(self.keys[some], k), 0
                        )
                        for k, kernel in enumerate(kernels)
                    )
                    grid = np.reshape(field + self.sign * own, (len(places), len(times), -1))
                    result[some, spell[rows]] = grid[which, when].T / np.sqrt(2)
        return result
