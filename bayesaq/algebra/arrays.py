"""Helpers for code that serves both JAX traces and plain NumPy."""

from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

#: A number, a NumPy array, a JAX array or a tracer.
Array: TypeAlias = Any


def namespace(*values: Array) -> ModuleType:
    """``jax.numpy`` if any value belongs to JAX, else ``numpy``.

    Predictions come in ever-changing shapes, and NumPy evaluates them without compiling.
    """
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def padded_length(length: int) -> int:
    """Round up by at most a quarter, so that similar lengths share one compiled program."""
    grain = 1 << max(length.bit_length() - 3, 0)
    return -(-length // grain) * grain
