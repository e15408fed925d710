"""Sample paths of Gaussian Markov processes, at any times, by Lévy's midpoint construction.

The path is drawn on a coarse lattice and then at midpoints, each given its two ends. With F and Q
the transition and innovation matrices over half the gap, and the gain ``G = Q F' inv(F Q F' + Q)``,

    middle | left, right  ~  N(F left + G (right - F F left), Q - G F Q).

For Brownian motion this is the Brownian bridge construction (Glasserman 2004, *Monte Carlo Methods
in Financial Engineering*, section 3.1). Each lattice point has its own keyed noise, so a time has
one value whichever other times are asked for, and costs only the logarithm of the record's length.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayesaq.algebra.keyed import Source, combine

#: Times are rounded to this many parts of a step.
_TICKS = 2**12


def _lattices(ticks: np.ndarray, width: int) -> list[np.ndarray]:
    """The coarse lattice, and then the midpoints of each halving that the ticks need."""
    first, last = min(ticks.min() // width, 0), max(ticks.max() // width + 1, 0)
    lattices = [np.arange(first, last + 1) * width]
    while len(ticks := ticks[ticks % width > 0]):
        lattices.append(np.unique(ticks // width) * width + width // 2)
        width //= 2
    return lattices


def _combined(states: np.ndarray, points: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """``sum_k matrices[k] @ states[points[:, k]]``, as one sparse product.

    ``states`` is ``(points, dimension, columns)``.
    """
    (count, terms), (_, dimension, width) = points.shape, states.shape
    columns = (dimension * points[:, :, None] + np.arange(dimension)).repeat(dimension, axis=0)
    entries = np.tile(np.hstack(matrices).ravel(), count), columns.ravel()
    starts = np.arange(count * dimension + 1) * terms * dimension
    matrix = sparse.csr_array((*entries, starts), (count * dimension, len(states) * dimension))
    return (matrix @ states.reshape(matrix.shape[1], width)).reshape(count, dimension, width)


def markov_path(
    times: np.ndarray,
    span: float,
    advance: Callable[[float], tuple[np.ndarray, np.ndarray]],
    source: Source,
    initial_sd: float,
) -> np.ndarray:
    """The first entry of the state at each time, ``(times, ...)``.

    Parameters
    ----------
    span
        The coarse lattice is at least this wide.
    advance
        Gives the transition and innovation matrices for a lag. The state is a value, or a value
        and its slope.
    initial_sd
        Of the state at time zero.
    """
    ticks, width = np.round(times * _TICKS).astype(np.int64), _TICKS << int(span).bit_length()
    coarse, *midpoints = _lattices(ticks, width)
    # Irregular times take a dozen midpoints each, which would be too much to hold at once.
    if (pieces := sum(map(len, midpoints)) // (2 * len(times) + 64)) and len(times) > 1:
        parts = np.array_split(times, min(pieces + 1, len(times)))
        return np.concatenate([markov_path(x, span, advance, source, initial_sd) for x in parts])

    points = np.concatenate([coarse, *midpoints])
    order = np.argsort(points)

    def positions(wanted: np.ndarray) -> np.ndarray:
        return order[np.searchsorted(points, wanted, sorter=order)]

    transition, innovation = advance(width / _TICKS)
    dimension, origin = len(transition), -coarse[0] // width
    noise = source(combine(points[:, None], np.arange(dimension)).ravel())
    # Each point's noise gives way to its state.
    states = np.ascontiguousarray(noise).reshape(len(points), dimension, noise[0].size)
    states[origin] *= initial_sd
    for way, indices in ((1, range(origin + 1, len(coarse))), (-1, range(origin - 1, -1, -1))):
        flip = np.diag(way ** np.arange(dimension))  # Backward in time, a slope changes sign.
        matrices = [flip @ transition @ flip, flip @ np.linalg.cholesky(innovation)]
        for i in indices:
            states[i] = _combined(states, np.array([[i - way, i]]), matrices)[0]

    start = len(coarse)
    for middles in midpoints:
        width //= 2
        transition, innovation = advance(width / _TICKS)
        gain = np.linalg.solve(
            transition @ innovation @ transition.T + innovation, transition @ innovation
        ).T
        spread = np.linalg.cholesky(innovation - gain @ transition @ innovation)
        matrices = [transition - gain @ transition @ transition, gain, spread]
        around = positions(middles[:, None] + [-width, width, 0])
        states[start : start + len(middles)] = _combined(states, around, matrices)
        start += len(middles)
    return states[positions(ticks), 0].reshape(len(ticks), *noise.shape[1:])
