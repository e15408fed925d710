"""The spatial correlation of a regression's residuals, and the prediction errors that follow.

The model of the residual at a place s, for a variance of one, is a field and a nugget::

    e(s) = sqrt(share) f(s) + sqrt(1 - share) w(s),    cov(f(s), f(t)) = exp(-2 |s - t| / range)

The posterior of the range and the share is worked out on a grid, from the restricted likelihood
(REML: Patterson and Thompson 1971; Harville 1974) of the sites' mean residuals. The share's
prior is Beta(3/2, 1/2), and the root of the range is uniform. Both lean toward correlation, since
twenty sites can neither show it nor rule it out, and an interval that is too narrow does more harm.

The regression does not krige, so its error at s is ``e(s) - x(s)' inv(X'X) X' e(sites)``. That is
simulated with a range and a share from their posterior. The second term matters: the monitors have
already averaged the field over the whole network, so a large district is surer than a small one.
The field is a sum of cosines (the spectral method of Shinozuka and Jan 1972), which gives a place
one value whichever other places are asked for.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, special

from bayesaq.algebra.kernels.base import exponential_correlation, spread_directions, waves_at
from bayesaq.algebra.keyed import combine, keys_of, normals, table_of_normals
from bayesaq.geography.plane import diameter, neighbour_distances
from bayesaq.landuse.covariance import compact_regions
from bayesaq.landuse.repeats import Repeats, site_means
from bayesaq.metrics import FLAT, Metric

#: The field's shares of the variance among sites. They are dense near zero and one, where hundreds
#: of sites can tell close values apart.
SHARES = np.sin(np.pi / 2 * (np.arange(40) + 0.5) / 40) ** 2
#: Neighbouring ranges differ by at most this factor.
_RANGE_STEP = 1.6
#: The likelihood takes at most so many sites together, which makes its cost linear in the sites.
_REGION = 300
_FREQUENCIES = 256
#: So many places' cosines stay in the processor's cache.
_BLOCK = 256
_GOLDEN = (np.sqrt(5) - 1) / 2


def candidate_ranges(places: np.ndarray, metric: Metric) -> np.ndarray:
    """Ranges in km, evenly spaced on a logarithmic scale up to the network's width.

    A range far below the spacing of the sites looks like a nugget. The shortest candidate stands
    for all of those, which errs toward wide intervals for an area's mean.
    """
    longest = diameter(places, metric)
    shortest = max(np.median(neighbour_distances(places, metric)) / 2, longest / 2000)
    count = 1 + int(np.ceil(np.log(longest / shortest) / np.log(_RANGE_STEP)))
    return np.geomspace(shortest, longest, count)


def restricted_log_likelihood(
    places: np.ndarray,
    design: np.ndarray,
    y: np.ndarray,
    range_: float,
    shares: np.ndarray,
    metric: Metric = FLAT,
) -> np.ndarray:
    """Of each share at one range, less a constant, with the coefficients and variance integrated.

    It is ``-(log |V| + log |X' inv(V) X| + (n - p) log RSS) / 2``, for ``V = I + share (C - I)``.
    One eigendecomposition of the correlations C serves every share.
    """
    columns = np.column_stack([linalg.orth(design, rcond=1e-8), y])
    eigenvalues, rotated = np.empty(len(y)), np.empty(columns.shape)
    for rows in compact_regions(metric.coordinates(places), np.arange(len(y)), _REGION):
        correlations = exponential_correlation(metric.distances(places[rows], places[rows]), range_)
        eigenvalues[rows], vectors = np.linalg.eigh(correlations)
        rotated[rows] = vectors.T @ columns[rows]
    variances = 1 + np.outer(shares, eigenvalues - 1)
    # The triangle's diagonal holds the roots of the determinant's factors, and then of the RSS.
    triangles = np.linalg.qr(rotated / np.sqrt(variances)[..., None], mode="r")
    logs = np.log(np.abs(np.diagonal(triangles, axis1=1, axis2=2)) + 1e-300)
    width = columns.shape[1] - 1
    fitted, left = logs[:, :width].sum(axis=1), logs[:, width:].sum(axis=1)
    return -np.log(variances).sum(axis=1) / 2 - fitted - (len(y) - width) * left


def spectrum(ranges: np.ndarray, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies that serve every range, and their shares of each one's variance.

    They are ``(dimensions, frequencies)``, in cycles a km, and ``(frequencies, ranges)``. With w in
    radians a km, an exponential field's ``1 / (1 + (w range / 2)^2)`` is Beta(1/2, dimensions / 2).
    """
    radii = np.geomspace(0.3 / ranges.max(), 60 / ranges.min(), _FREQUENCIES)
    edges = np.concatenate([[0], np.sqrt(radii[1:] * radii[:-1]), [np.inf]])
    above = special.betainc(0.5, dimensions / 2, 1 / (1 + np.outer(edges, ranges / 2) ** 2))
    directions = spread_directions(_FREQUENCIES, [0.0] * (dimensions - 1))
    return radii * directions / (2 * np.pi), -np.diff(above, axis=0)


def stratified(key: np.ndarray, numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each draw's number, an index with these weights. Any run of draws is evenly spread."""
    uniform = (special.ndtr(normals(key)) + _GOLDEN * numbers) % 1
    return np.searchsorted(np.cumsum(weights)[:-1] / weights.sum(), uniform)


class ResidualField:
    """The posterior of a regression's residual correlation.

    Parameters
    ----------
    design, y
        The design matrix, with its intercept, and the readings.
    sites, places
        Each row's site number, and its place.
    metric
        That of the places.

    Attributes
    ----------
    ranges
        The candidates, in km.
    posterior
        The probability of each range and share, ``(ranges, shares)``.
    """

    def __init__(
        self,
        design: np.ndarray,
        y: np.ndarray,
        sites: np.ndarray,
        places: np.ndarray,
        metric: Metric = FLAT,
    ) -> None:
        self._metric = metric
        self._repeats, self._rows = Repeats.of(design, y, sites), len(y)
        basis, self._triangle = np.linalg.qr(design)
        self._projection = y @ basis
        residuals = y - basis @ self._projection
        self._sd = max(residuals.std(), 1e-9 * y.std())
        places = places[np.unique(sites, return_index=True)[1]]
        mean_basis, mean_residuals = site_means(basis, sites), site_means(residuals, sites)
        #: The share of a reading's variance that is its site mean's. Only that can be a field.
        self._between = min(np.mean((mean_residuals[sites] / self._sd) ** 2), 1)

        self.ranges = candidate_ranges(places, metric)
        logs = [
            restricted_log_likelihood(places, mean_basis, mean_residuals, each, SHARES, metric)
            for each in self.ranges
        ]
        prior = np.outer(np.sqrt(self.ranges), SHARES)  # Over the density of the grid's nodes.
        self.posterior = special.softmax(logs + np.log(prior))

        self._cycles, masses = spectrum(self.ranges, metric.dimensions)
        self._masses = np.vstack([masses, masses])  # Of the cosines, and of the sines.
        sums = mean_basis * np.bincount(sites)[:, None]
        #: What each cosine and sine adds to the coefficients of the orthonormal basis.
        self._absorbed = np.zeros((design.shape[1], 2 * _FREQUENCIES))
        for block, waves in self._waves(places):
            self._absorbed += sums[block].T @ waves
        #: For each range, the covariance of what the field adds to those coefficients.
        self._field_covariances = (self._absorbed * self._masses.T[:, None]) @ self._absorbed.T

    def _waves(self, places: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Block by block, the cosines and sines at some places."""
        points = self._metric.coordinates(places)
        for start in range(0, len(places), _BLOCK):
            block = slice(start, start + _BLOCK)
            yield block, waves_at(points[block], self._cycles)

    def repeats(self) -> Repeats:
        """The rows' `Repeats`, with the correlation between sites added to that within them.

        Its covariance is the posterior mean, for each unit of the variance that the residuals
        show. A field of long range has more than that, since the coefficients absorb a part.
        """
        root, shares = self._repeats.root, SHARES[:, None, None]
        plain = root @ root.T
        spatial = self._between * self._field_covariances + (1 - self._between) * np.eye(len(root))
        covariances = (1 - shares) * plain + shares * spatial[:, None]
        left = np.maximum(self._rows - np.trace(covariances, axis1=2, axis2=3), 1)
        weights = self.posterior * max(self._rows - np.trace(plain), 1) / left
        return self._repeats._replace(root=np.linalg.cholesky(np.tensordot(weights, covariances)))

    def errors(
        self,
        design: np.ndarray,
        places: np.ndarray,
        line: np.ndarray | None,
        numbers: np.ndarray,
        key: np.ndarray,
        mirrored: bool = False,
        precision: type[np.floating] = np.float64,
    ) -> np.ndarray:
        """Joint draws of the prediction errors, each over its own sd, so standard normal.

        Parameters
        ----------
        design, places
            Of the rows to predict.
        line
            The coefficients that predict, if they are not those of least squares. What they differ
            by counts as an error that all places share.
        numbers, key
            Each draw's number, and the key of all the draws.
        mirrored
            Whether to give the rows a second time, with the opposite nugget (antithetic variates).
        precision
            Single precision is twice as quick, and changes a draw by about a millionth.

        Returns
        -------
        numpy.ndarray
            ``(rows, draws)``, with twice the rows if they are mirrored.
        """
        keys, width, root = combine(key, numbers), design.shape[1], self._repeats.root
        cells = stratified(key, numbers, self.posterior.ravel())
        which_range, which_share = np.unravel_index(cells, self.posterior.shape)
        share = SHARES[which_share]
        field, within = share * self._between, share * (1 - self._between)

        def white(stream: int, count: int) -> np.ndarray:
            return table_of_normals(combine(stream, np.arange(count)), keys)

        bias = np.zeros(width) if line is None else self._triangle @ line - self._projection
        bias /= self._sd
        signs = np.sign(self._triangle.diagonal())[:, None]  # QR's depend on the rows' order.
        amplitudes = np.sqrt(field * self._masses[:, which_range]) * white(0, 2 * _FREQUENCIES)
        coefficients = self._absorbed @ amplitudes + bias[:, None] * white(1, 1)
        coefficients += np.sqrt(1 - share) * (root @ (signs * white(2, width)))
        coefficients += np.sqrt(within) * signs * white(3, width)
        # Each draw's variance is linear in a few terms of the place, with these weights.
        of_range = field * (which_range == np.arange(len(self.ranges))[:, None])
        weights = np.vstack([of_range, 1 - share, within, np.ones(len(numbers))])

        bases = linalg.solve_triangular(self._triangle, design.T, trans="T").T
        amplitudes, coefficients = amplitudes.astype(precision), coefficients.astype(precision)
        absorbed, masses = self._absorbed.astype(precision), self._masses.astype(precision)
        weights, nugget_sds = weights.astype(precision), np.sqrt(1 - field).astype(precision)
        result, place_keys = np.empty((1 + mirrored, len(places), len(numbers))), keys_of(places)
        for block, waves in self._waves(places):
            basis, waves = bases[block].astype(precision), waves.astype(precision, copy=False)
            with_sites = (waves * (basis @ absorbed)) @ masses
            of_sites = ((basis @ self._field_covariances) * basis).sum(axis=2).T
            others = ((basis @ root) ** 2).sum(axis=1), (basis**2).sum(axis=1)
            terms = np.column_stack([of_sites - 2 * with_sites, *others, 1 + (basis @ bias) ** 2])
            sds = np.sqrt(terms.astype(precision) @ weights)
            shared = waves @ amplitudes - basis @ coefficients
            nugget = nugget_sds * table_of_normals(place_keys[block], keys)
            result[0, block] = (shared + nugget) / sds
            if mirrored:
                result[1, block] = (shared - nugget) / sds
        return result.reshape(-1, len(numbers))
