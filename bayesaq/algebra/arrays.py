"""Helpers for code that serves both JAX traces and plain NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from bayesaq.algebra import lapack
from bayesaq.algebra.compilation import Jitted

#: A number, a NumPy array, a JAX array or a tracer.
Array: TypeAlias = Any
# Arrays, or pytrees of them.
Carry = TypeVar("Carry")
Inputs = TypeVar("Inputs")
Outputs = TypeVar("Outputs")

#: Compiles a function. Use it in place of ``jax.jit``.
jit = Jitted


def namespace(*values: Array) -> ModuleType:
    """``jax.numpy`` if any value belongs to JAX, else ``numpy``.

    Predictions come in ever-changing shapes, and NumPy evaluates them without compiling.
    """
    for value in values:
        if type(value) is not np.ndarray and isinstance(value, jax.Array):  # The second is slow.
            return jnp
    return np


def on_accelerator() -> bool:
    """Whether JAX runs on a GPU or the like, which wants much work at once."""
    return jax.default_backend() != "cpu"


def batched(function: Callable[[Inputs], Outputs]) -> Callable[[Inputs], Outputs]:
    """``jax.vmap`` for a function that factorises or solves. A processor takes one at a time.

    There JAX 0.10 shares a batch of LAPACK calls among its threads, and has one of them wait for
    the rest. If as many programs as there are cores do that at once, all wait for ever.
    """
    return jax.vmap(function) if on_accelerator() else partial(jax.lax.map, function)


def padded_length(length: int) -> int:
    """Round up by at most a quarter, so that similar lengths share one compiled program."""
    grain = 1 << max(length.bit_length() - 3, 0)
    return -(-length // grain) * grain


def cholesky(matrix: Array) -> Array:
    """The lower Cholesky factor, from the lower triangle. NaN unless it is positive definite."""
    if namespace(matrix) is jnp:
        return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lapack.cholesky(matrix)


def solve_lower(root: Array, right: Array) -> Array:
    """``inv(root) @ right``, for a lower triangular matrix."""
    if namespace(root, right) is jnp:
        return solve_triangular(root, right, lower=True)
    return lapack.solve_lower(root, right)


def scan(
    step: Callable[[Carry, Inputs], tuple[Carry, Outputs]],
    carry: Carry,
    inputs: Inputs,
    reverse: bool = False,
) -> tuple[Carry, Outputs]:
    """``jax.lax.scan``, or the same as a Python loop if the inputs are NumPy's.

    ``step`` takes the carry and one slice of the inputs along their first axis. It gives the next
    carry, and outputs that are stacked along a new first axis.
    """
    leaves, structure = jax.tree.flatten(inputs)
    if namespace(*leaves) is jnp:
        return jax.lax.scan(step, carry, inputs, reverse=reverse)
    order, outputs = slice(None, None, -1 if reverse else 1), []
    for each in zip(*(leaf[order] for leaf in leaves), strict=True):
        carry, output = step(carry, jax.tree.unflatten(structure, each))
        outputs.append(output)
    return carry, jax.tree.map(lambda *each: np.array(each[order]), *outputs)


def block_diagonal(blocks: Sequence[Array], xp: ModuleType, batch: tuple[int, ...] = ()) -> Array:
    """Square blocks along the diagonal of the last two axes."""
    ends = np.cumsum([0, *(block.shape[-1] for block in blocks)])
    strips = [
        xp.pad(block, [(0, 0)] * (len(batch) + 1) + [(start, ends[-1] - stop)])
        for block, (start, stop) in zip(blocks, pairwise(ends), strict=True)
    ]
    return xp.concatenate([xp.zeros((*batch, 0, ends[-1])), *strips], axis=-2)
