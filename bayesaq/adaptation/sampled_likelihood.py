"""Vecchia's likelihood on a sample of blocks, with its score and information.

It is the product, over some blocks of rows B, of their densities given their nearest earlier rows N
(Stein, Chi and Welty 2004, *JRSS B* 66, 275-296). Each factor is a true conditional density, so the
score of any sample of them is unbiased. Nothing here compiles, and the cost does not grow with the
data beyond the sample.

With R the last rows of the inverse Cholesky factor of a block's covariance K, its innovations are
``e = R y``. With ``a = inv(K_N) y_N`` and ``b = R' e``, the score along a change dK is

    (b' dK (b + 2 a) - trace(R dK R')) / 2,

and the average information is ``m' m + v' v / 2``, with ``m = R dK a`` and ``v = R dK b``. Here y
is the data less its part of `LowRank`, over whose posterior the score is averaged.
"""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayesaq.adaptation.blocks import NEIGHBOURS, Blocks
from bayesaq.adaptation.low_rank import FewValues, LowRank
from bayesaq.adaptation.pairs import Pairs
from bayesaq.algebra.keyed import normals
from bayesaq.engines.propagation.matching import PseudoObservations
from bayesaq.latent.observations import Replicates
from bayesaq.latent.problem import Problem
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime import parallel

#: The score is averaged over so many directions of the low-rank part, or over all if it has fewer.
_PROBES = 48
#: The derivatives of so many entries stay in the processor's cache.
_CACHED = 400_000


class Innovations(NamedTuple):
    """The likelihood at one value of the hyperparameters. Its arrays are by block."""

    parameters: Parameters
    inverses: np.ndarray  #: of the Cholesky factors
    white: np.ndarray  #: those times the data, less the low-rank part's mean
    low_rank: FewValues
    log_likelihood: float  #: up to a constant

    @property
    def own(self) -> np.ndarray:
        """The standardised error of predicting each of the blocks' own cells."""
        return self.white[:, NEIGHBOURS:]

    @property
    def from_neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The errors of predicting those cells from the neighbours alone, and their sds."""
        roots = np.linalg.inv(self.inverses[:, NEIGHBOURS:, NEIGHBOURS:])
        return np.matvec(roots, self.own), np.linalg.norm(roots, axis=2)


class SampledLikelihood:
    """For any terms that read what the problem's do. Those of up to ``most_rank`` values are exact.

    Readings that are not normal stand as rough normal ones, as at the start of their fit.
    """

    def __init__(self, problem: Problem, blocks: Blocks, start: Parameters, most_rank: int) -> None:
        self.rows, self._real = int((blocks.own >= 0).sum()), blocks.cells >= 0
        used, self._index = np.unique(blocks.cells.clip(min=0), return_inverse=True)
        self._cells, kernels = problem.cells.rows.take(used), problem.kernels()
        self._low_rank = LowRank(problem.terms, self._cells, kernels, most_rank)
        local = [each for each in problem.terms if not self._low_rank.holds(each)]
        self._pairs = Pairs(local, self._cells, kernels, self._index, self._real)

        pseudo, of_rows = PseudoObservations.rough(problem, start), problem.cells.of_rows
        precisions, shifts = (np.bincount(of_rows, x * (problem.weights > 0))[used] for x in pseudo)
        self._values = shifts / precisions
        self._weights = precisions * start.variances(self._cells.weights, self._cells.instruments)
        # Replicates count in the same share as the cells.
        share, scatter = self.rows / len(problem.cells.rows), problem.replicates
        self._replicates = Replicates(*(share * problem.is_gaussian * each for each in scatter))

    def _noise(self, parameters: Parameters) -> np.ndarray:
        variances = parameters.variances(self._cells.weights, self._cells.instruments)
        return np.where(self._real, (variances / self._weights)[self._index], 1)

    def _whitening(self, inverses: np.ndarray) -> sparse.csr_array:
        """From the cells to the innovations."""
        weights = inverses[:, NEIGHBOURS:] * self._real[:, None]
        columns = np.broadcast_to(self._index[:, None], weights.shape).ravel()
        starts = np.arange(0, weights.size + 1, weights.shape[2])
        shape = len(starts) - 1, len(self._values)
        return sparse.csr_array((weights.ravel(), columns, starts), shape)

    def _whiten(self, inverses: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return inverses @ (columns[self._index] * self._real[:, :, None])

    def __call__(self, parameters: Parameters) -> Innovations:
        """Raises `numpy.linalg.LinAlgError` if the covariance is not positive definite."""
        by_kind = np.zeros(self._pairs.count + 1)
        for term in filterfalse(self._low_rank.holds, parameters.terms):
            by_kind[:-1] += self._pairs.covariances(term)
        matrices = self._pairs.matrices(by_kind)
        np.einsum("bii->bi", matrices)[:] += self._noise(parameters)
        for matrix in matrices.mT:  # LAPACK turns each into its inverse factor, in place.
            if lapack.dpotrf(matrix, overwrite_a=True)[1]:
                raise np.linalg.LinAlgError("The covariance is not positive definite.")
            lapack.dtrtri(matrix, overwrite_c=True)
        data = self._values - self._cells.fixed @ parameters.coefficients.mean
        low_rank = self._low_rank.posterior(parameters, self._whitening(matrices), data)
        residuals = data - self._low_rank.design @ low_rank.mean
        white = self._whiten(matrices, residuals[:, None])[:, :, 0]
        each = np.log(matrices.diagonal(0, 1, 2)) - white**2 / 2
        value = each[:, NEIGHBOURS:].sum() + low_rank.log_factor
        value += self._replicates.log_likelihood(parameters.noise_sds)
        return Innovations(parameters, matrices, white, low_rank, value)

    def _changes(self, here: Parameters, nearby: Sequence[Parameters]) -> np.ndarray:
        """Of the local terms' covariance, ``(kinds + 1, hyperparameters)``."""
        changes = np.zeros((len(nearby), self._pairs.count + 1))
        for k, old in enumerate(here.terms):
            if not self._low_rank.holds(old):
                before = self._pairs.covariances(old)
                for change, other in zip(changes, nearby, strict=True):
                    if old.differs_from(other.terms[k]):
                        change[:-1] += self._pairs.covariances(other.terms[k]) - before
        return np.ascontiguousarray(changes.T)

    def _probes(self, at: Innovations) -> np.ndarray:
        """Whitened columns that scatter about as the low-rank part's posterior does."""
        root = at.low_rank.root
        if (size := root.shape[1]) > _PROBES:
            signs = np.sign(normals(np.arange(size * _PROBES, dtype=np.uint64)))
            root = root @ signs.reshape(size, _PROBES) / np.sqrt(_PROBES)
        return self._whiten(at.inverses, self._low_rank.design @ root)

    def derivatives(
        self, at: Innovations, nearby: Sequence[Parameters], step: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The score and the information. ``nearby`` are one step along each hyperparameter."""
        here = at.parameters
        changes, noise = self._changes(here, nearby), self._noise(here)
        noises = np.stack([self._noise(each) - noise for each in nearby], axis=2)
        white = np.concatenate([at.white[:, :, None], self._probes(at)], axis=2)

        def of_blocks(some: slice) -> tuple[np.ndarray, np.ndarray]:
            """Their score, and their m and v."""
            earlier, own = np.split(at.inverses[some], [NEIGHBOURS], axis=1)
            a, b = earlier.mT @ white[some, :NEIGHBOURS], own.mT @ white[some, NEIGHBOURS:]
            slopes = (b @ (b + 2 * a).mT - own.mT @ own) / 2
            moves = self._pairs.matrices(changes, some)  # dK
            np.einsum("biik->bik", moves)[:] += noises[some]
            both = np.stack([a[:, :, 0], b[:, :, 0]], axis=1) @ moves.reshape(*a.shape[:2], -1)
            moved = own[:, None] @ both.reshape(len(a), 2, -1, len(nearby))
            return slopes.ravel() @ moves.reshape(-1, len(nearby)), moved

        count = max(_CACHED // (at.inverses[0].size * len(nearby)), 1)
        parts = (slice(first, first + count) for first in range(0, len(white), count))
        scores, moved = zip(*parallel.each(of_blocks, parts, memory=1e7), strict=True)
        of_mean, of_spread = np.concatenate(moved).swapaxes(0, 1).reshape(2, -1, len(nearby))
        of_few, shifts = self._low_rank.derivatives(at.low_rank, at.own.ravel(), here, nearby)
        of_mean += shifts / np.sqrt(2)
        absorbed = at.low_rank.root.T @ (at.low_rank.white_design.T @ of_mean)
        information = of_mean.T @ of_mean - absorbed.T @ absorbed + of_spread.T @ of_spread / 2
        sds = [each.noise_sds for each in nearby]
        more_score, more_information = self._replicates.derivatives(here.noise_sds, sds, step)
        return (sum(scores) + of_few) / step + more_score, information / step**2 + more_information
