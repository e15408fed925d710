"""Exact solves by conjugate gradients, which the Vecchia factor preconditions.

The method is that of Hestenes and Stiefel (1952, *J. Res. Natl. Bur. Stand.* 49, 409-436), and the
preconditioner is studied by Kündig and Sigrist (2025, *JASA* 120, 1267-1280). With r the residual
``y - K x`` and P the approximate inverse of K, ``r' P r`` is about the squared Mahalanobis length
of r. For data from the model it starts at the number of rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.vecchia.covariance import SplitCovariance
from bayesaq.algebra.vecchia.factor import Precision

MOST_ITERATIONS = 1000


class Iterate(NamedTuple):
    """The state of the iterations, with a column for each system."""

    solution: Array
    residual: Array
    direction: Array
    count: Array
    #: For each iteration so far: its step along the direction, and the length ``r' P r`` after it.
    strides: Array
    lengths: Array


def conjugate_gradients(
    covariance: SplitCovariance,
    precision: Precision,
    columns: Array,
    start: Array,
    tolerance: Array,
    patience: Array,
) -> Iterate:
    """Solve ``K x = columns``, until each residual is this share of the length of data.

    A column that is shorter than data, and has no start, sets its own scale. ``patience`` limits
    the iterations.
    """

    def step(state: Iterate) -> Iterate:
        # The first step is along the start, which so gets its best scale.
        solution, residual, direction, count, strides, lengths = state
        image = covariance.times(precision.design, direction)
        stride = (direction * residual).sum(axis=0) / ((direction * image).sum(axis=0) + 1e-300)
        solution, residual = solution + stride * direction, residual - stride * image
        descent = precision(residual)
        length = (residual * descent).sum(axis=0)
        direction = descent + length / (lengths[count - 1] + 1e-300) * direction
        history = strides.at[count].set(stride), lengths.at[count].set(length)
        return Iterate(solution, residual, direction, count + 1, *history)

    def unfinished(state: Iterate) -> Array:
        scales = jnp.where(start.any(axis=0), len(start), jnp.minimum(len(start), state.lengths[0]))
        far = state.lengths[state.count - 1] > tolerance**2 * scales
        return far.any() & (state.count < patience)

    unknown = jnp.full((MOST_ITERATIONS, start.shape[1]), jnp.inf)
    first = Iterate(0 * start, columns, start, jnp.array(0), unknown, unknown)
    return jax.lax.while_loop(unfinished, step, first)


def log_determinant_ratio(strides: np.ndarray, lengths: np.ndarray) -> float:
    """An estimate of ``log det(P K)``, from the solve of one column of data from the model.

    The iterations give the tridiagonal matrix T of Lanczos, whose eigenvalues stand for those of
    ``P K``. The estimate is ``r' P r`` at the start, times the first entry of ``log(T) inv(T)``.
    This is stochastic Lanczos quadrature (Ubaru, Chen and Saad 2017, *SIAM J. Matrix Anal. Appl.*
    38, 1075-1099), for a probe whose covariance is K.
    """
    count = int((np.isfinite(lengths[1:]) & (lengths[:-1] > 1e-18 * lengths[0])).sum())
    steps, ratios = strides[1 : count + 1], lengths[1:count] / lengths[: count - 1]
    diagonal = 1 / steps + np.append(0, ratios / steps[:-1])
    values, vectors = linalg.eigh_tridiagonal(diagonal, np.sqrt(ratios) / steps[:-1])
    return float(lengths[0] * vectors[0] ** 2 @ (np.log(values) / values))
