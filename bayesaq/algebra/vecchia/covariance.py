"""A covariance that is split into a part of low rank and a remainder.

The rows of data have the covariance

    K = F C F' + R.

F is the design of the *knots*, which are the few values that the low-rank terms take, and of the
covariates. C is their prior covariance. The remainder R is the noise plus separable terms, each
``loading * across(unit, unit') * along(time, time') * loading'``.

The last row is a spare one. Nothing loads on it and its noise is one, so it pads any list of rows.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bayesaq.algebra.arrays import Array, cholesky, namespace

#: Relative to each variance, so that a singular covariance has a Cholesky factor.
_JITTER = 1e-11


class Tabled(NamedTuple):
    """A side whose whole covariance matrix is known."""

    matrix: Array

    def __call__(self, index: Array) -> Array:
        if len(self.matrix) == 1:
            return self.matrix
        return self.matrix[index[:, None], index]


#: From the positions of some units or times to their covariance. It is a pytree.
Side: TypeAlias = Tabled | Callable[[Array], Array]


def root_of(matrix: Array) -> Array:
    """The Cholesky factor of a covariance that may be singular, and may mix units of any size."""
    xp, variances = namespace(matrix), matrix.diagonal()
    jitter = _JITTER * xp.where(variances > 0, variances, variances.max()) + 1e-200
    return cholesky(matrix + xp.diag(jitter))


def root_in_time(matrix: Array) -> Array:
    """The same in one unit, where a variance may be zero but for rounding, as a bridge's is."""
    return root_of(matrix + _JITTER * matrix.diagonal().max() * namespace(matrix).eye(len(matrix)))


class Loads(NamedTuple):
    """How each row loads on one separable term."""

    units: Array
    times: Array
    loadings: Array


class Design(NamedTuple):
    """All that does not depend on the hyperparameters."""

    separable: list[Loads]
    knots: Array  #: (rows, low-rank terms), numbered through all those terms
    knot_loadings: Array
    columns: Array  #: the response, and then the covariates

    def take(self, rows: np.ndarray) -> "Design":
        """Some of the rows."""
        return jax.tree.map(lambda each: each[rows], self)

    def spread(self, values: Array) -> Array:
        """``F values``. The values are those of the knots, and then those of the columns."""
        at_knots = (self.knot_loadings[:, :, None] * values[self.knots]).sum(axis=1)
        return at_knots + self.columns @ values[-self.columns.shape[1] :]

    def gather(self, rows: Array, size: int) -> Array:
        """``F' rows``, which has so many values."""
        sums = jnp.zeros((size - self.columns.shape[1], rows.shape[1]))
        for knots, loadings in zip(self.knots.T, self.knot_loadings.T, strict=True):
            sums = sums.at[knots].add(loadings[:, None] * rows)
        return jnp.vstack([sums, self.columns.T @ rows])

    def matrix(self, size: int) -> sparse.csr_array:
        """F, which has so many columns."""
        rows = np.arange(len(self.knots)).repeat(self.knots.shape[1])
        entries = self.knot_loadings.ravel(), (rows, self.knots.ravel())
        at_knots = sparse.coo_array(entries, (len(self.knots), size - self.columns.shape[1]))
        return sparse.hstack([at_knots, self.columns], "csr")

    def among(self, index: Array, knots: Array) -> Array:
        """Some rows of F, at some knots that include theirs and at the columns."""
        hits = self.knots[index][:, :, None] == knots
        at_knots = (self.knot_loadings[index][:, :, None] * hits).sum(axis=1)
        return namespace(at_knots).hstack([at_knots, self.columns[index]])


class BlockDiagonal(NamedTuple):
    """A matrix that is zero outside some blocks, which need not be square."""

    blocks: list[Array]

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(x) for x in self.blocks), sum(x.shape[1] for x in self.blocks)

    def transposed(self) -> "BlockDiagonal":
        return BlockDiagonal([each.T for each in self.blocks])

    def __matmul__(self, right: Array) -> Array:
        xp, ends = namespace(right, *self.blocks), np.cumsum([x.shape[1] for x in self.blocks])
        parts = zip(self.blocks, xp.split(right, ends[:-1]), strict=True)
        return xp.concatenate([block @ part for block, part in parts])


class SplitCovariance(NamedTuple):
    """The numbers that one value of the hyperparameters gives."""

    sides: list[tuple[Side, Side]]  #: across and along, for each separable term
    noise: Array
    low_rank: list[Array]  #: each low-rank term's covariance among its knots
    spread: Array  #: a root of the prior covariance of the columns' coefficients
    mix: Array  #: the weights on the columns that give the data less its prior mean

    @property
    def size(self) -> int:
        """How many columns F has."""
        return sum(map(len, self.low_rank)) + len(self.spread)

    def prior(self) -> BlockDiagonal:
        """C, the prior covariance of F's values."""
        return BlockDiagonal([*self.low_rank, self.spread @ self.spread.T])

    def root(self) -> BlockDiagonal:
        """L, with ``L L' = C``."""
        return BlockDiagonal([*map(root_of, self.low_rank), self.spread])

    def remainder_among(self, design: Design, index: Array) -> Array:
        """R at some rows."""
        total = jnp.diag(self.noise[index])
        for (across, along), loads in zip(self.sides, design.separable, strict=True):
            units, times, loadings = (each[index] for each in loads)
            total += loadings[:, None] * loadings * across(units) * along(times)
        return total

    def tables(self) -> list[tuple[Array, Array]]:
        """The sides' matrices, which must all be known."""
        found = [side.matrix for pair in self.sides for side in pair if isinstance(side, Tabled)]
        assert len(found) == 2 * len(self.sides)
        return list(zip(found[::2], found[1::2], strict=True))

    def times(self, design: Design, columns: Array) -> Array:
        """``K columns``, exactly. On the grid of units by times, a term is two matrix products."""
        total = self.noise[:, None] * columns
        total += design.spread(self.prior() @ design.gather(columns, self.size))
        for (across, along), loads in zip(self.tables(), design.separable, strict=True):
            grid = jnp.zeros((len(across), len(along), columns.shape[1]))
            grid = grid.at[loads.units, loads.times].add(loads.loadings[:, None] * columns)
            total += kronecker_at_rows(across, along, grid, loads)
        return total


def kronecker_at_rows(across: Array, along: Array, grid: Array, loads: Loads) -> Array:
    """Multiply ``(units, times, columns)`` along its first two axes, and read it at the rows."""
    xp = namespace(across, along, grid)
    product = xp.tensordot(along, xp.tensordot(across, grid, (1, 0)), (1, 1))
    return loads.loadings[:, None] * product[loads.times, loads.units]
