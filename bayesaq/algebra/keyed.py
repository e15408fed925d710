"""Counter-based random numbers, which are addressed by key and not by order.

A draw must be the same surface whichever rows are asked for. So each random number is a hash of
what it belongs to: the seed, term, draw, and a time, label, place or mesh vertex (Salmon, Moraes,
Dror and Shaw 2011, "Parallel random numbers: as easy as 1, 2, 3", SC11). The hash is SplitMix64
(Steele, Lea and Flood 2014, OOPSLA). Its two halves are uniforms u and v, and the normal is
``sqrt(-2 log u) cos(2 pi v)`` (Box and Muller 1958, *Ann. Math. Statist.* 29, 610-611).
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

#: Maps K keys to K independent standard normal arrays, stacked on the first axis.
Source: TypeAlias = Callable[[np.ndarray], np.ndarray]
#: So many keys at a time stay in the processor's cache, which is much faster.
_IN_CACHE = 16_000


def _split_mix(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(multiplier)
    keys ^= keys >> np.uint64(31)
    return keys


def combine(first: ArrayLike, *others: ArrayLike) -> np.ndarray:
    """One key from several integers, broadcast against each other. Their order matters."""
    keys = np.atleast_1d(first).astype(np.uint64, copy=False)
    for other in others:
        keys = _split_mix(keys) ^ np.asarray(other).astype(np.uint64, copy=False)
    return keys


def keys_of(points: np.ndarray) -> np.ndarray:
    """Keys for places (complex km, to the metre), times (floats) or labels (already keys)."""
    if np.iscomplexobj(points):
        metres = np.round(1000 * points)
        return combine(metres.real.astype(np.int64), metres.imag.astype(np.int64))
    return (points + 0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.


def _box_muller(keys: np.ndarray) -> np.ndarray:
    """In float32, in which NumPy's log and cos are vectorised and several times faster."""
    bits = _split_mix(keys)
    angle = bits.astype(np.uint32).astype(np.float32)
    bits >>= np.uint64(32)
    radius = bits.astype(np.uint32).astype(np.float32)
    radius += 0.5
    radius *= 2.0**-32
    np.log(radius, out=radius)
    radius *= -2
    angle *= 2 * np.pi * 2.0**-32
    return np.multiply(np.sqrt(radius, out=radius), np.cos(angle, out=angle), out=radius)


def normals(keys: np.ndarray) -> np.ndarray:
    """A standard normal for each key."""
    return _box_muller(keys).astype(np.float64)


def table_of_normals(rows: np.ndarray, columns: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """`normals` of `combine` of every pair of keys, ``(rows, columns)``."""
    result: np.ndarray = np.empty((len(rows), len(columns)), dtype)
    hashed, columns = combine(rows, 0), combine(columns)
    stride = _IN_CACHE // max(len(columns), 1) + 1
    for start in range(0, len(rows), stride):
        some = slice(start, start + stride)
        for first in range(0, len(columns), 2 * _IN_CACHE):
            few = slice(first, first + 2 * _IN_CACHE)
            result[some, few] = _box_muller(hashed[some, None] ^ columns[few])
    return result
