"""Universal kriging by penalised maximum likelihood, for many designs that share factorisations.

The covariance of the sites' means is ``sill * (exp(-2 d / range) + ratio * I)``. The coefficients
and the sill have closed forms, which leaves a profile likelihood of the range and the ratio (Mardia
and Marshall 1984). That is worked out at the nodes of a lattice as they are met, for all the
designs at once.

Among few sites the likelihood often peaks at a nugget of zero, at a sill of zero, or at a range too
short for any site to see. So it takes a boundary-avoiding penalty (Chung et al. 2013)::

    log(u) + log(1 - u) - spacing / range,    u = ratio / (1 + ratio)

Here u is the nugget's share of the variance, and the spacing is the median distance from a site to
its nearest neighbour. Hundreds of sites outweigh the penalty.

Where sites have several readings, their scatter about the site's mean has a variance of its own,
and the rest of the nugget is an effect of the site that all its readings share.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.linalg import lapack

from bayesaq.algebra.kernels.base import exponential_correlation
from bayesaq.geography.plane import diameter, neighbour_distances, snap
from bayesaq.landuse.repeats import site_means
from bayesaq.metrics import FLAT, Metric

#: The lattice's steps in log(range) and log(ratio * range). Readings fix that product far better
#: than either factor, so along these axes the likelihood has no slanting ridge.
_STEP = 0.6
#: Its first and last nodes. The range is from 1e-4 to 11 times the network's extent.
_LIMITS = np.array([[-15, -22], [4, 12]])
_STARTS = list(product((-8, -4, -1), (-10, -6, -2)))
_STENCIL = np.array([(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1)])
#: These interpolate from four nodes to a fine grid between them.
_AROUND = np.arange(4)
_FINE = np.linspace(0, 3, 151)
_CUBIC = np.vander(_FINE, 4) @ np.linalg.inv(np.vander(_AROUND))
#: The scatter within sites accounts for at most this share of the nugget of their means.
_MOST_WITHIN = 0.99

Node: TypeAlias = tuple[float, float]
#: Some rows, and the inverse of their covariance for a sill of one.
Precision: TypeAlias = tuple[np.ndarray, np.ndarray]


class Shape(NamedTuple):
    """The range in km, and the ratio of the nugget to the partial sill."""

    range: float
    ratio: float


class Covariance(NamedTuple):
    """The range in km, and the variances of the field, of a site's own effect and of a repeat."""

    range: float
    sill: float
    between: float
    within: float  #: zero if no site has several readings


class KrigingResult(NamedTuple):
    """A design's estimate of the covariance, and its predictions of new readings."""

    covariance: Covariance
    means: np.ndarray
    variances: np.ndarray
    trend: np.ndarray  #: the part of the means that the columns after the first give


def _coefficients(gram: np.ndarray) -> np.ndarray:
    """Regress the last column on the others, from their Gram matrix. Zeros get no coefficient."""
    among = gram[..., :-1, :-1]
    ridge = (1e-12 * among + 1e-200) * np.eye(among.shape[-1])
    return np.linalg.solve(among + ridge, gram[..., :-1, -1:])


def _residual_squares(gram: np.ndarray) -> np.ndarray:
    """For each design, the residual sum of squares of its last column on the others."""
    return gram[:, -1, -1] - (gram[:, -1:, :-1] @ _coefficients(gram))[:, 0, 0]


def _cholesky(matrix: np.ndarray, diagonal: float) -> np.ndarray:
    """The lower factor of ``matrix + diagonal * I``. It overwrites the matrix."""
    matrix[np.diag_indices(len(matrix))] += diagonal
    return linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """``left' right`` for each design."""
    return left.transpose(1, 2, 0) @ right.transpose(1, 0, 2)


def _whiten(factor: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """``inv(factor) @ columns``, for a lower triangular factor and columns of any shape."""
    flat = columns.reshape(len(factor), -1)
    white = linalg.solve_triangular(factor, flat, lower=True, check_finite=False)
    return white.reshape(columns.shape)


def compact_regions(xy: np.ndarray, rows: np.ndarray, most: float) -> list[np.ndarray]:
    """Halve some rows across their longer side, until no part has more than so many."""
    if len(rows) <= most:
        return [rows]
    along = max(xy[rows].T, key=np.std)
    halves = np.array_split(rows[np.argsort(along, kind="stable")], 2)
    return [part for half in halves for part in compact_regions(xy, half, most)]


class Lattice:
    """The penalised likelihoods of several designs, on a lattice of ranges and nugget ratios.

    Parameters
    ----------
    places
        Of the rows.
    designs
        ``(rows, designs, columns)``, whose last column is the response.
    most
        A network of more rows is cut into regions that count as independent, which makes the cost
        linear in the rows. By default it stays whole, and all is exact.
    metric
        That of the places.
    """

    def __init__(
        self, places: np.ndarray, designs: np.ndarray, most: float = np.inf, metric: Metric = FLAT
    ) -> None:
        self.places, self.designs, self.metric = places, designs, metric
        self.extent = diameter(places, metric)
        self._sites, distinct = pd.factorize(snap(places, metric=metric))
        self._spacing = np.median(neighbour_distances(distinct, metric))
        #: The site numbers of each region.
        self.regions = compact_regions(
            metric.coordinates(distinct),
            np.arange(len(distinct)),
            max(most * len(distinct) / len(places), 1),
        )
        distances = [metric.distances(distinct[own], distinct[own]) for own in self.regions]
        self._correlations = lru_cache(1)(
            lambda range_: [exponential_correlation(each, range_) for each in distances]
        )
        self._profiles: dict[Node, tuple[np.ndarray, np.ndarray]] = {}

        self._means = site_means(designs, self._sites)
        self._repeats = len(places) - len(distinct)
        #: How much of the variance within sites is left in a site's mean, on average.
        self._left_in_mean = np.mean(1 / np.bincount(self._sites))
        if self._repeats:
            # Coefficients fitted to a few departures alone would leave nothing of them.
            coefficients = _coefficients(_products(designs, designs))[..., 0]
            departures = designs - self._means[self._sites]
            residuals = departures[..., -1] - (departures[..., :-1] * coefficients).sum(axis=2)
            floor = 1e-6 * self._repeats * designs[..., -1].var(axis=0)
            self._within_squares = (residuals**2).sum(axis=0) + floor

    def shape(self, node: ArrayLike) -> Shape:
        """The range and the ratio at a node, or between nodes."""
        first, second = _STEP * np.array(node)
        return Shape(self.extent * np.exp(first), np.clip(np.exp(second - first), 1e-7, 1e7))

    def _log_penalty(self, node: Node) -> float:
        range_, ratio = self.shape(node)
        return np.log(ratio / (1 + ratio) ** 2) - self._spacing / range_

    def _profile(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Each design's penalised profile log likelihood, and variance within sites over sill."""
        if node in self._profiles:
            return self._profiles[node]
        (range_, ratio), gram, half_log_determinant = self.shape(node), np.zeros(1), 0.0
        for own, correlation in zip(self.regions, self._correlations(range_), strict=True):
            factor = _cholesky(correlation.copy().T, ratio)
            white = _whiten(factor, self._means[own])
            gram = gram + _products(white, white)
            half_log_determinant += np.log(factor.diagonal()).sum()
        squares = np.maximum(_residual_squares(gram), 1e-10 * gram[:, -1, -1])
        values, within = self._log_penalty(node) - half_log_determinant, np.zeros(len(squares))
        if self._repeats:
            within = self._within_squares / self._repeats / (squares / len(self._means))
            within = np.minimum(within, _MOST_WITHIN * ratio / self._left_in_mean)
            squares = squares + self._within_squares / within
            values = values - self._repeats / 2 * np.log(within)
        self._profiles[node] = values - len(self.places) / 2 * np.log(squares), within
        return self._profiles[node]

    def _log_likelihood(self, node: Node) -> np.ndarray:
        """The first part of `_profile`."""
        return self._profile(node)[0]

    def _nuggets(self, node: Node, design: int | slice) -> tuple[float, float]:
        """The nugget's parts between sites and within them, over the sill."""
        within = float(np.median(self._profile(node)[1][design])) if self._repeats else 0.0
        return self.shape(node).ratio - self._left_in_mean * within, within

    def _factors(self, node: Node, design: int | slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each region's rows, and the Cholesky factor of their covariance for a sill of one."""
        between, within = self._nuggets(node, design)
        correlations = self._correlations(self.shape(node).range)
        for own, correlation in zip(self.regions, correlations, strict=True):
            rows, matrix = own, correlation.copy().T
            matrix[np.diag_indices(len(own))] += between
            if self._repeats:
                positions = pd.Index(own).get_indexer(self._sites)
                rows = np.flatnonzero(positions >= 0)
                matrix = matrix[np.ix_(positions[rows], positions[rows])]
            yield rows, _cholesky(matrix, within)

    def best_node(self, design: int, starts: Sequence[Node] = _STARTS) -> Node:
        """The node at which hill climbing on a design's likelihood ends, from the best start."""
        here = max(starts, key=lambda node: self._log_likelihood(node)[design])
        while True:
            near = np.clip(here + _STENCIL[:5], *_LIMITS)
            nodes = map(tuple, near.tolist())
            best = max(nodes, key=lambda node: self._log_likelihood(node)[design])
            if best == here:
                return here
            here = best

    def maximum(self, design: int, start: Node) -> np.ndarray:
        """The maximum of a bicubic interpolant of the sixteen nodes around a design's best one."""
        best, tried = np.array(self.best_node(design, [start])), set()
        neighbours = [tuple(best + step) for step in _STENCIL[1:5]]
        up, down, right, left = (self._log_likelihood(node)[design] for node in neighbours)
        corner = best - 1 - [left > right, down > up]
        while (key := tuple(np.clip(corner, _LIMITS[0], _LIMITS[1] - 3))) not in tried:
            tried.add(key)
            nodes = product(key[0] + _AROUND, key[1] + _AROUND)
            values = np.reshape([self._log_likelihood(node)[design] for node in nodes], (4, 4))
            fine = _CUBIC @ values @ _CUBIC.T
            top = key + _FINE[list(np.unravel_index(fine.argmax(), fine.shape))]
            corner = np.where(abs(top - key - 1.5) > 1, np.floor(top).astype(int) - 1, key)
        return top

    def polished(self, design: int, start: np.ndarray) -> np.ndarray:
        """A `maximum`, after a Newton step on the likelihood itself."""
        x, y = (stencil := 0.05 * _STENCIL).T
        values = [self._log_likelihood(tuple(start + each))[design] for each in stencil]
        quadratic = np.column_stack([np.ones(len(x)), x, y, x * x, x * y, y * y])
        _, *gradient, xx, xy, yy = np.linalg.solve(quadratic, values)
        move = -np.linalg.pinv([[2 * xx, xy], [xy, 2 * yy]]) @ gradient
        end = np.clip(start + move.clip(-0.5, 0.5), *_LIMITS)
        return end if self._log_likelihood(tuple(end))[design] > values[0] else start

    def precisions(self, node: Node) -> list[Precision]:
        """The inverse covariance of each region's rows, for a sill of one."""
        factors = self._factors(node, slice(None))
        halves = [(rows, lapack.dpotri(factor, lower=True)[0]) for rows, factor in factors]
        return [(rows, lower + np.tril(lower, -1).T) for rows, lower in halves]

    def krige(self, design: int, node: Node, places: np.ndarray, x: np.ndarray) -> KrigingResult:
        """Predict from a whole network at new places, whose rows of the design are x."""
        [(_, factor)], range_ = self._factors(node, design), self.shape(node).range
        between, within = self._nuggets(node, design)
        white = _whiten(factor, self.designs[:, design])
        cross = exponential_correlation(self.metric.distances(self.places, places), range_)
        cross, known = _whiten(factor, cross), white[:, :-1]
        coefficients = _coefficients(white.T @ white)[:, 0]
        residuals, unknown = white[:, -1] - known @ coefficients, x - cross.T @ known
        sill = max(np.mean(residuals**2), 1e-10 * np.mean(white[:, -1] ** 2))
        variances = 1 + between + within - (cross**2).sum(axis=0)
        variances += ((unknown @ np.linalg.pinv(known.T @ known)) * unknown).sum(axis=1)
        means = x @ coefficients + residuals @ cross
        estimates = Covariance(range_, sill, sill * between, sill * within)
        return KrigingResult(estimates, means, sill * variances, x[:, 1:] @ coefficients[1:])


def held_out(
    precisions: Sequence[Precision], designs: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Closed-form leave-group-out kriging (Dubrule 1983): from a mask of rows to their errors.

    With the precision P, a column's errors at the rows g are ``inv(P_gg) (P z)_g``. Taking those
    from ``Z' P Z`` leaves the other rows' normal equations. The errors are ``(designs, rows)``.
    """
    weighted = np.empty(designs.shape)
    for rows, precision in precisions:
        weighted[rows] = np.tensordot(precision, designs[rows], 1)
    whole = _products(weighted, designs)

    def errors(test: np.ndarray) -> np.ndarray:
        own, positions = weighted[test], np.cumsum(test) - 1
        simple = np.empty(own.shape)
        for rows, precision in precisions:
            among, some = precision[test[rows]][:, test[rows]], positions[rows[test[rows]]]
            simple[some] = np.tensordot(np.linalg.inv(among), own[some], 1)
        coefficients = _coefficients(whole - _products(own, simple))[..., 0]
        return (simple[..., -1] - (simple[..., :-1] * coefficients).sum(axis=2)).T

    return errors
