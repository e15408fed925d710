"""A few draws of the hyperparameters that stand for them all."""

import numpy as np
from scipy.spatial.distance import cdist

#: Predictions are mixed over this many.
SIZE = 32
_CANDIDATES = 1000


def choose_support(positions: np.ndarray, size: int = SIZE) -> tuple[np.ndarray, np.ndarray]:
    """Pick ``size`` of the draws ``(n, dimension)``, and say which of those is nearest each draw.

    They minimise a discrepancy from the whole sample: the energy distance, plus errors in the first
    two moments. Predictions are nearly quadratic in the hyperparameters, so their averages over
    these points are far closer than over as many random draws.
    """
    centred = positions - positions.mean(axis=0)
    if not np.ptp(positions, axis=0).any():
        return np.zeros(size, int), np.arange(len(positions)) % size
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    white = centred @ axes / np.sqrt(np.maximum(variances, 1e-12 * variances.max()))
    candidates = np.unique(np.linspace(0, len(white) - 1, _CANDIDATES).astype(int))
    points = white[candidates]

    inner, distance = points @ points.T, cdist(points, points)
    kernel = 3 * inner + 0.2 * inner**2 - distance
    target = 0.2 * (points**2).sum(axis=1) - distance.mean(axis=1)
    chosen = list(np.linspace(0, len(points) - 1, size).astype(int))
    for _ in range(8 * size):
        chosen.pop(0)
        cost = 2 * kernel[chosen].sum(axis=0) + np.diag(kernel) - 2 * size * target
        chosen.append(int(np.argmin(cost)))
    return candidates[chosen], cdist(white, points[chosen]).argmin(axis=1)
