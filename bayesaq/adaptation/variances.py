"""An `SdSurface` from a model's standardised errors z, shrunk toward a constant.

The squares follow a Gamma regression, ``E z^2 = g^2`` (Smyth 1989, *JRSS B* 51, 47-60), whose
coefficients have normal priors with an sd for each of three groups: place, season, and the way in
which the season differs from place to place. Each sd, and the width of the basis functions, has the
most evidence (MacKay 1992, *Neural Computation* 4, 415-447). A group that adds little is left out.

What is peculiar to a site says nothing of the places around it. So a site has random effects on
the level and on the season, and however many readings it has, it tells no more than those allow.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse

from bayesaq.algebra.knots import farthest_points
from bayesaq.factors.base import Input
from bayesaq.geography.plane import neighbour_distances
from bayesaq.latent.sd_surface import SdSurface
from bayesaq.metrics import Metric

#: There is a knot for so many places, up to so many. A width is one of these times their gap.
_PLACES_A_KNOT, _MOST_KNOTS, _WIDTHS = 5, 60, (0.8, 1.6)
#: An error counts for at most so many sds, so that a lone outlier makes no hill.
_MOST_SDS = 4.0
#: A group of coefficients must add this much log evidence.
_WORTHWHILE = 4.0
_ITERATIONS, _MONTHS = 4, 12


def _surfaces(
    places: np.ndarray, time: Input | None, year: float, scales_noise: bool, metric: Metric
) -> list[SdSurface]:
    """One for each width, with no variation yet."""
    sites = metric.distinct(places)[0]
    count = int(np.clip(len(sites) // _PLACES_A_KNOT, 2, _MOST_KNOTS))
    knots = sites[farthest_points(metric.coordinates(sites), count)]
    gap = np.median(neighbour_distances(knots, metric))
    flat = np.zeros((1 + count, 3 if year else 1))
    return [
        SdSurface(knots, each * gap, time if year else None, year, flat, scales_noise, metric)
        for each in _WIDTHS
    ]


def _scatter(
    excess: np.ndarray, harmonics: np.ndarray, sites: np.ndarray, spells: np.ndarray
) -> tuple[np.ndarray, float]:
    """By moments: the variance of the sites' own effect on each harmonic, and that of each row.

    Errors within one spell of time at a site are alike, so the latter comes from spells' sums.
    """
    counts, means = np.bincount(sites), pd.Series(excess).groupby(sites).mean().to_numpy()
    sums = np.bincount(spells, excess - means[sites])
    if len(sums) < 2 * len(counts):  # Places are seldom seen again.
        return np.zeros(harmonics.shape[1]), float(np.sum((counts * means) ** 2) / len(excess))
    within = sums @ sums / len(excess) * len(sums) / (len(sums) - len(counts))
    scores = np.array([np.bincount(sites, each * excess) for each in harmonics.T])
    sizes = np.array([np.bincount(sites, each**2) for each in harmonics.T])
    return np.maximum((scores**2 - within * sizes).sum(axis=1) / (sizes**2).sum(axis=1), 0), within


def _evidence(gram: np.ndarray, score: np.ndarray, sds: np.ndarray) -> tuple[float, np.ndarray]:
    """A linear model's log evidence, up to a constant, and its coefficients' posterior mean."""
    factor = linalg.cho_factor(np.eye(len(sds)) + sds[:, None] * gram * sds)
    white = linalg.cho_solve(factor, sds * score)
    return (sds * score) @ white / 2 - np.log(np.diag(factor[0])).sum(), sds * white


def _shrunk(
    gram: np.ndarray, score: np.ndarray, shape: tuple[int, ...], forced: bool
) -> tuple[float, np.ndarray]:
    """`_evidence` under the best sds of the groups that are worthwhile."""
    groups = ((np.indices(shape) > 0) * [[[1]], [[2]]]).sum(axis=0).ravel()
    sds = np.array([1.0, 0, 0, 0])
    for group in np.unique(groups)[1:]:

        def loss(log_sd: float, group: int = group) -> float:
            return -_evidence(gram, score, np.where(groups == group, np.exp(log_sd), sds[groups]))[
                0
            ]

        best = optimize.minimize_scalar(loss, bounds=(-5, 0), options={"xatol": 0.1})
        if forced or loss(-np.inf) - best.fun > _WORTHWHILE:
            sds[group] = np.exp(best.x)
    return _evidence(gram, score, sds[groups])


def fit_sd_surface(
    errors: np.ndarray,
    places: np.ndarray,
    steps: np.ndarray,
    time: Input | None,
    year: float,
    scales_noise: bool,
    forced: bool,
    metric: Metric,
) -> SdSurface | None:
    """None if the sd is as good as constant, unless a surface is ``forced``."""
    sites, distinct = pd.factorize(places)
    periods = np.floor(steps / (year or np.ptp(steps) + 1) * _MONTHS)
    spells = pd.factorize(sites + len(distinct) * periods)[0]
    by_site = sparse.csr_array((np.ones(len(sites)), (sites, np.arange(len(sites)))))
    surfaces = _surfaces(places, time, year, scales_noise, metric)
    surface, harmonics = surfaces[0], surfaces[0].harmonics(steps)
    pairs = (harmonics[:, :, None] * harmonics[:, None]).reshape(len(steps), -1)
    products = (by_site @ pairs).reshape(-1, *harmonics.shape[1:] * 2)
    for _ in range(_ITERATIONS):
        sds = surface(places, steps)[1]
        excess = (np.minimum((errors / sds) ** 2, _MOST_SDS**2) - 1) / 2
        between, within = _scatter(excess - excess.mean(), harmonics, sites, spells)
        # Each site's sums, with its own effects integrated out.
        discount = np.linalg.inv(within * np.eye(len(between)) + products * between)
        working = np.matvec(discount, by_site @ (harmonics * (np.log(sds) + excess)[:, None]))
        weights = discount @ products
        found = []
        for each in surfaces:
            bases, shape = each.bases(distinct), each.coefficients.shape
            gram = np.empty(shape * 2)
            for k, m in product(range(shape[1]), repeat=2):
                gram[:, k, :, m] = bases.T * weights[:, k, m] @ bases
            score = (bases.T @ working).ravel()
            evidence, mean = _shrunk(gram.reshape(len(score), -1), score, shape, forced)
            found.append((evidence, replace(each, coefficients=mean.reshape(shape))))
        surface = max(found, key=lambda each: each[0])[1]
    if not surface.coefficients.ravel()[1:].any():
        return None
    # The terms' own sds are then those of a usual row.
    surface.coefficients[0, 0] -= np.log(surface(places, steps)[1]).mean()
    return surface
