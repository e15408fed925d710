"""Coefficients that vary over space, solved in the space of their basis weights.

Row i, at site s, is

    y_i = x_i . beta + sum_p u_ip theta_p(s) + noise_i,     theta_p(s) = phi_p(s) . a_p + own_ps

with standard normal a, independent normal beta, and each site's own normal effects. Nothing but
the loadings x and u changes from row to row, so one pass collapses the rows to sums by site. The
own effects are then integrated out site by site. They are why a site's many rows count as one
observation of the fields. What is left costs ``sites * (loadings * basis)^2``, whatever the rows.

This is the weight-space view of a Gaussian process (Rasmussen and Williams, 2006, Gaussian
Processes for Machine Learning, section 2.1), with the sites' effects removed by a Schur complement.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesaq.algebra import lapack
from bayesaq.algebra.arrays import cholesky


class WeightedRows(NamedTuple):
    """Some rows. The variance of their noise is ``noise_sd ** 2 / weights``."""

    sites: np.ndarray
    loadings: np.ndarray  #: u, (rows, loadings)
    columns: np.ndarray  #: x, and last y
    weights: np.ndarray


class Sums(NamedTuple):
    """All that the likelihood needs of the rows. Z is the columns, and W the weights."""

    own: np.ndarray  #: U' W U of each site
    cross: np.ndarray  #: U' W Z of each site
    gram: np.ndarray  #: Z' W Z
    rows: int
    log_weights: float

    @classmethod
    def of(cls, pieces: Iterable[WeightedRows], sites: int) -> Self:
        """One pass over the rows, which may come in pieces."""
        products, gram, count, log_weights = 0.0, 0.0, 0, 0.0
        for labels, loadings, columns, weights in pieces:
            rows, width = loadings.shape
            slots = width * labels[:, None] + np.arange(width)
            by_site = sparse.csc_array(
                ((weights[:, None] * loadings).ravel(), slots.ravel(), width * np.arange(rows + 1)),
                (sites * width, rows),
            )
            products = products + np.hstack([by_site @ loadings, by_site @ columns])
            scaled = columns * np.sqrt(weights)[:, None]
            gram, count = gram + scaled.T @ scaled, count + rows
            log_weights += np.log(weights).sum()
        stacked = np.reshape(products, (sites, width, width + columns.shape[1]))
        return cls(stacked[..., :width], stacked[..., width:], np.asarray(gram), count, log_weights)


class Fields(NamedTuple):
    """The prior of theta at some places."""

    bases: np.ndarray  #: phi, (places, loadings, basis)
    variances: np.ndarray  #: of the own effects, (places, loadings)


class Local(NamedTuple):
    """The posterior of theta at some places: ``mean + root @ z``, plus independent own effects.

    The standard normal z is the one of `Posterior.coefficients`.
    """

    mean: np.ndarray  #: (places, loadings)
    root: np.ndarray  #: (places, loadings, unknowns)
    own: np.ndarray  #: (places, loadings, loadings), a covariance


class Spreads(NamedTuple):
    """The mean of theta at some places, and its covariances with itself and with beta."""

    mean: np.ndarray
    among: np.ndarray
    with_beta: np.ndarray


class Posterior:
    """The posterior of a, beta and the sites' own effects. Beta's prior is ``N(0, sds^2)``."""

    def __init__(self, sums: Sums, fields: Fields, sds: np.ndarray, noise_sd: float) -> None:
        own, cross, gram = (each / noise_sd**2 for each in sums[:3])
        (count, width, size), spread = fields.bases.shape, np.sqrt(fields.variances)
        inner = np.eye(width) + spread[:, :, None] * own * spread[:, None]
        #: Given the rest, own effects have this covariance, and follow residuals by these gains.
        self._own = spread[:, :, None] * np.linalg.inv(inner) * spread[:, None]
        self._kept, self._gain = np.eye(width) - self._own @ own, self._own @ cross
        flat = (count * width, len(gram))
        gram = gram - cross.reshape(flat).T @ self._gain.reshape(flat)
        own, cross, scales = own @ self._kept, self._kept.mT @ cross, np.append(sds, 1)

        # The precision of (a, beta / sds), bordered by y: its factor ends in the quadratic form.
        self._size, self._sds, split = size, sds, width * size
        precision = np.zeros((split + len(gram),) * 2)
        precision[split:, split:] = gram * np.outer(scales, scales)
        for p in range(width if size else 0):
            block = slice(p * size, (p + 1) * size)
            weighed = (own[:, p:, p, None] * fields.bases[:, p:]).reshape(count, -1)
            precision[p * size : split, block] = weighed.T @ fields.bases[:, p]
            precision[split:, block] = (cross[:, p] * scales).T @ fields.bases[:, p]
        precision.flat[:: len(precision) + 1] += 1
        self._factor = cholesky(precision)
        diagonal = np.diag(self._factor)
        deviance = (
            sums.rows * np.log(2 * np.pi * noise_sd**2)
            - sums.log_weights
            + np.linalg.slogdet(inner)[1].sum()
            + 2 * np.log(diagonal[:-1]).sum()
            + (diagonal[-1] ** 2 - 1)
        )
        #: Marginal over every coefficient and effect.
        self.log_likelihood = float(-deviance / 2)

    @cached_property
    def _unknowns(self) -> np.ndarray:
        """A root of the covariance of (a, beta), and their mean in a last column."""
        root = lapack.invert_lower(self._factor[:-1, :-1]).T
        root[len(root) - len(self._sds) :] *= self._sds[:, None]
        return np.column_stack([root, root @ self._factor[-1, :-1]])

    @property
    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """Beta is ``mean + root @ z``."""
        rows = self._unknowns[len(self._unknowns) - len(self._sds) :]
        return rows[:, -1], rows[:, :-1]

    def at(self, fields: Fields, sites: np.ndarray, root: bool = True) -> Local:
        """Theta at some places. ``sites`` says which site each one is, with -1 for a new place."""
        width, unknowns = fields.variances.shape[1], self._unknowns[:, 0 if root else -1 :]
        blocks = unknowns[: width * self._size].reshape(width, self._size, unknowns.shape[1])
        theta = (fields.bases.swapaxes(0, 1) @ blocks).swapaxes(0, 1)
        own, known = fields.variances[:, :, None] * np.eye(width), sites >= 0
        gain, beta = self._gain[sites[known]], unknowns[width * self._size :]
        theta[known] = self._kept[sites[known]] @ theta[known] - gain[:, :, :-1] @ beta
        theta[known, :, -1] += gain[:, :, -1]
        own[known] = self._own[sites[known]]
        return Local(theta[:, :, -1], theta[:, :, :-1], own)

    def spreads(self, local: Local) -> Spreads:
        """The means and covariances at some places, as `moments` takes them."""
        root = self.coefficients[1][:, -len(self._sds) :]  # It is triangular, and else zero.
        with_beta = local.root[:, :, -len(self._sds) :] @ root.T
        return Spreads(local.mean, local.root @ local.root.mT + local.own, with_beta)

    def moments(
        self, spreads: Spreads, places: np.ndarray, loadings: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of ``x . beta + u . theta``, for rows at some of those places."""
        (mean, root), dot = self.coefficients, np.vecdot
        white = columns @ root[:, -len(mean) :]
        variance = dot(white, white)
        for p, each in enumerate(loadings.T):
            variance += each * dot(spreads.among[places, p], loadings)
            variance += 2 * each * dot(spreads.with_beta[places, p], columns)
        return columns @ mean + dot(spreads.mean[places], loadings), variance
