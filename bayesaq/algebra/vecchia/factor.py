"""The block Vecchia factor of the remainder, and Woodbury's identity for the part of low rank.

The rows are cut into ordered blocks, and each block B is conditioned on some earlier rows N, in
place of all of them (Vecchia 1988, *JRSS B* 50, 297-312; Stein, Chi and Welty 2004, *JRSS B* 66,
275-296). With the Cholesky factor of R among N and then B, the last rows of its inverse turn those
rows into B's standardised innovations. Stacked, they make a sparse matrix W, and

    inv(R) ~ W' W,    log det R ~ 2 sum(log of the innovations' sds).

The low-rank part stays exact, as in the full-scale approximation of Gyger, Furrer and Sigrist
(2025, arXiv:2507.05064). With ``C = L L'`` and ``A = I + L' F' W' W F L``,

    inv(K) ~ W' (I - W F L inv(A) L' F' W') W,    log det K ~ log det R + log det A.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular
from scipy import sparse

from bayesaq.algebra import lapack
from bayesaq.algebra.arrays import Array, Outputs, batched, cholesky, solve_lower
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.system import Reduced
from bayesaq.algebra.vecchia.covariance import BlockDiagonal, Design, SplitCovariance

#: A number that no knot has, which pads a list of them.
_NO_KNOT = np.iinfo(np.int32).max


def knots_of(design: Design, rows: np.ndarray) -> np.ndarray:
    """For each list of rows, the distinct knots that they load on, padded to one width."""
    loaded = np.where(design.knot_loadings[rows] != 0, design.knots[rows], _NO_KNOT)
    knots = np.sort(loaded.reshape(len(rows), -1), axis=1)
    knots[:, 1:][knots[:, 1:] == knots[:, :-1]] = _NO_KNOT
    knots.sort(axis=1)
    return knots[:, : -(-(knots < _NO_KNOT).sum(axis=1).max() // 8) * 8]


class RowBlocks(NamedTuple):
    """Blocks of rows, each with its neighbours. The first two axes are batches and blocks."""

    neighbours: Array
    own: Array
    knots: Array  #: those that a block and its neighbours load on

    @classmethod
    def of(cls, design: Design, neighbours: np.ndarray, own: np.ndarray, batch: int) -> "RowBlocks":
        """Arrange ``(blocks, rows)`` in batches of about so many."""
        batches = -(-len(own) // batch)
        padding, spare = ((0, -len(own) % batches), (0, 0)), len(design.columns) - 1
        neighbours, own = (np.pad(x, padding, constant_values=spare) for x in (neighbours, own))
        arrays = neighbours, own, knots_of(design, np.hstack([neighbours, own]))
        shape = batches, len(own) // batches
        return cls(*(each.reshape(*shape, each.shape[1]).astype(np.int32) for each in arrays))

    @property
    def rows(self) -> Array:
        return jnp.concatenate([self.neighbours, self.own], axis=-1)

    def each(self, function: Callable[["RowBlocks"], Outputs]) -> Outputs:
        """Apply a function to every block."""
        return jax.lax.map(batched(function), self)

    def entries(self, design: Design, size: int) -> Array:
        """The columns of F that one block sees."""
        return jnp.append(self.knots, jnp.arange(size - design.columns.shape[1], size))

    def root(self, design: Design, covariance: SplitCovariance) -> Array:
        """For one block, the Cholesky factor of R among its rows."""
        return cholesky(covariance.remainder_among(design, self.rows))


def _last_of_inverse(root: Array, first: int) -> Array:
    """A block's rows of W: those of the root's inverse, from this one on."""
    return solve_triangular(root, np.eye(len(root))[:, first:], lower=True, trans="T").T


class Whitening(NamedTuple):
    """The remainder's factor. Arrays by block begin with the batches and the blocks."""

    log_determinant: Array  #: of R
    gram: Array  #: F' W' W F
    log_sds: Array  #: of the innovations, by block
    #: By block: its rows of W, or else those of ``W F`` at its `RowBlocks.entries`.
    rows: Array


def whitening_of(
    design: Design, blocks: RowBlocks, covariance: SplitCovariance, weights: type | None
) -> Whitening:
    """One pass through the blocks.

    It keeps W itself if ``weights`` names a floating-point type for that. Otherwise it keeps
    ``W F``, which takes less work.
    """

    def one(block: RowBlocks) -> tuple[Array, Array, Array, Array]:
        root, first = block.root(design, covariance), len(block.neighbours)
        among = design.among(block.rows, block.knots)
        if weights is None:
            rows = white = solve_lower(root, among)[first:]
        else:
            rows = _last_of_inverse(root, first)
            rows, white = rows.astype(weights), rows @ among
        log_sds = jnp.log(root.diagonal()[first:])
        return log_sds, rows, white.T @ white, block.entries(design, covariance.size)

    @jax.checkpoint
    def step(gram: Array, batch: RowBlocks) -> tuple[Array, tuple[Array, Array]]:
        log_sds, rows, grams, entries = batched(one)(batch)
        gram = gram.at[entries[:, :, None], entries[:, None]].add(grams, mode="drop")
        return gram, (log_sds, rows)

    gram, (log_sds, rows) = jax.lax.scan(step, jnp.zeros((covariance.size,) * 2), blocks)
    return Whitening(2 * log_sds.sum(), gram, log_sds, rows)


def white_design(blocks: RowBlocks, whitening: Whitening) -> sparse.csr_array:
    """``W F``, from a whitening that has kept it."""
    values, size = np.asarray(whitening.rows), len(whitening.gram)
    knots = np.minimum(np.asarray(blocks.knots), size - 1)  # Nothing loads on the padding.
    entries, count = np.empty(values.shape, np.int32), knots.shape[-1]
    entries[..., :count] = knots[:, :, None]
    entries[..., count:] = np.arange(size)[count - values.shape[-1] :]
    starts = np.arange(0, values.size + 1, values.shape[-1])
    return sparse.csr_array((values.ravel(), entries.ravel(), starts), (len(starts) - 1, size))


class Woodbury(NamedTuple):
    """The part of low rank, given the data. Its *white* values are those that L multiplies."""

    root: BlockDiagonal  #: L
    factor: Array  #: the Cholesky factor of A, which is the posterior precision of white values
    reduced: Reduced  #: of the design's columns
    explained: Array  #: ``inv(factor) L' F' W' W`` times those columns

    def log_likelihood(self, mix: Array, rows: int) -> Array:
        """Of so many rows, which are this mix of the columns."""
        log_determinant, gram = self.reduced
        return -(rows * np.log(2 * np.pi) + log_determinant + mix @ gram @ mix) / 2

    def white_means(self, mix: np.ndarray) -> np.ndarray:
        """The posterior mean of the white values, given this mix of the columns. In NumPy."""
        return lapack.solve_lower(self.factor, self.explained @ mix, transposed=True)

    def coefficients(self, mix: Array, prior: Normal) -> Normal:
        """Their posterior. They come last, so the factor's last block is their own."""
        first = len(self.factor) - prior.root.shape[1]
        root = solve_lower(self.factor[first:, first:], prior.root.T).T
        return Normal(prior.mean + root @ (self.explained[first:] @ mix), root)


def woodbury_of(covariance: SplitCovariance, log_determinant: Array, gram: Array) -> Woodbury:
    """From a whitening's sums."""
    root, width = covariance.root(), len(covariance.mix)
    half = root.transposed() @ gram
    factor = cholesky(jnp.eye(len(half)) + root.transposed() @ half.T)
    explained = solve_lower(factor, half[:, -width:])
    log_determinant += 2 * jnp.log(factor.diagonal()).sum()
    reduced = Reduced(log_determinant, gram[-width:, -width:] - explained.T @ explained)
    return Woodbury(root, factor, reduced, explained)


class Precision(NamedTuple):
    """The approximate inverse of K, which multiplies columns of data."""

    design: Design
    blocks: RowBlocks
    weights: Array
    low_rank: Woodbury

    def whiten(self, columns: Array) -> Array:
        """``W columns``, by block, in the weights' own floating-point type."""
        return self.weights @ columns.astype(self.weights.dtype)[self.blocks.rows]

    def colour(self, white: Array) -> Array:
        """``W' white``"""
        sums = jnp.zeros((len(self.design.columns), white.shape[-1]), white.dtype)
        return (
            sums.at[self.blocks.rows].add((white.mT @ self.weights).mT).at[-1].set(0).astype(float)
        )

    def fit(self, white: Array) -> Array:
        """The posterior mean of the low-rank part's white values, given whitened data."""
        root, factor = self.low_rank[:2]
        sums = self.design.gather(self.colour(white), root.shape[0])
        return cho_solve((factor, True), root.transposed() @ sums)

    def residuals(self, white: Array) -> Array:
        """Whitened data, less their fit."""
        return white - self.whiten(self.design.spread(self.low_rank.root @ self.fit(white)))

    def __call__(self, columns: Array) -> Array:
        return self.colour(self.residuals(self.whiten(columns)))


def leave_one_out(
    design: Design, patches: RowBlocks, covariance: SplitCovariance, spread: Array, residuals: Array
) -> tuple[Array, Array]:
    """The diagonal of ``inv(K)`` and ``inv(K) y``, from each row's neighbours on all sides.

    ``spread`` is the posterior covariance of F's values, and the residuals are the data less their
    mean. The factor's own diagonal would not do: it is right only to first order, and a row with
    little weight needs the small difference between its inverse and the row's noise.
    """

    def one(patch: RowBlocks) -> Array:
        first = len(patch.neighbours)
        weights = _last_of_inverse(patch.root(design, covariance), first)
        inverse = weights[:, first:].T @ weights
        seen, entries = inverse @ design.among(patch.rows, patch.knots), patch.entries(design, size)
        among = spread.at[entries[:, None], entries].get(mode="fill", fill_value=0)
        diagonal = inverse[:, first:].diagonal() - (seen @ among * seen).sum(axis=1)
        return jnp.column_stack([diagonal, inverse @ residuals[patch.rows]])

    size = covariance.size
    found = jnp.zeros((len(residuals), 2)).at[patches.own].set(patches.each(one))
    return found[:, 0], found[:, 1]
