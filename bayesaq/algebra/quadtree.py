"""Biquadratic Lagrange interpolation on a quadtree, of a function that is smooth except at sites.

Squares are halved while a site is near them (Finkel and Bentley 1974, *Acta Informatica* 4, 1-9).
In each square, ``f(x, y) = sum_ij l_i(x) l_j(y) f(node_ij)``, where the l are the quadratics that
are one at one of 0, 1/2 and 1, and zero at the others. The squares depend on the sites alone, so a
place's value does not depend on the other places.

The error is estimated from the function's own values. Along a line, Newton's form of the remainder
is ``t (t - 1) (t - 2) / 6`` times a third difference, with t in steps between nodes, so it is at
most 0.064 of that. The fourth node on each line belongs to the neighbouring square with the same
parent. The smallest squares may hold a cusp, whose error is about as large as a second difference.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from bayesaq.metrics import FLAT, Metric

#: A square is halved if a site is within so many sides of its centre.
_NEAR = 1.1
#: In km. Sites on round coordinates must not fall on nodes.
_ORIGIN = np.pi / 7 + 1j * np.e / 7
#: A square's nodes, in sides from its corner.
NODES = (np.arange(3)[:, None] + 1j * np.arange(3)).ravel() / 2
#: Its three rows and three columns of nodes.
_LINES = np.vstack([NODES.reshape(3, 3).T, NODES.reshape(3, 3)])
#: From four values on a line to its error. The third difference counts double, since the third
#: derivative varies within a square.
_SMOOTH, _AT_A_CUSP = 2 * 0.064 * np.array([-1, 3, -3, 1]), np.array([1, -2, 1, 0])


class Stencils(NamedTuple):
    """The nodes at which to evaluate a function, and the weights that interpolate it from them."""

    nodes: np.ndarray  #: complex numbers, in km
    weights: sparse.csr_array  #: (places, nodes)
    levels: np.ndarray  #: how often each place's square was halved
    squares: np.ndarray  #: the number of each place's square
    lines: np.ndarray  #: (squares, 6, 4): the nodes on each line, of which the last lies outside
    at_sites: np.ndarray  #: which squares still have a site near them

    def errors(self, values: np.ndarray) -> np.ndarray:
        """From ``(nodes, columns)`` to an estimate of the largest error, ``(squares, columns)``."""
        differences = np.where(self.at_sites[:, None], _AT_A_CUSP, _SMOOTH)
        by_line = [np.einsum("sk,skc->sc", differences, values[self.lines[:, k]]) for k in range(6)]
        return np.abs(by_line[:3]).max(axis=0) + np.abs(by_line[3:]).max(axis=0)

    def least(self, values: np.ndarray) -> np.ndarray:
        """From ``(nodes, columns)`` to the least value in each square, ``(squares, columns)``."""
        return values[self.lines[:, :3, :3]].min(axis=(1, 2))


def shares(within: np.ndarray) -> np.ndarray:
    """The weights on `NODES` of places in the unit square, ``(places, 9)``."""
    x, y = (
        np.array([(2 * t - 1) * (t - 1), 4 * t * (1 - t), t * (2 * t - 1)])
        for t in (within.real, within.imag)
    )
    return (x[:, None] * y).reshape(9, -1).T


def _lines(corners: np.ndarray) -> np.ndarray:
    """Squares' rows and columns of nodes, each running on for a step into a sibling square."""
    odd = np.column_stack([corners.real % 2, corners.imag % 2]).repeat(3, axis=1) == 1
    own = corners[:, None, None] + np.where(odd[:, :, None], _LINES[:, ::-1], _LINES)
    return np.concatenate([own, 2 * own[:, :, 2:] - own[:, :, 1:2]], axis=2)


def stencils(
    places: np.ndarray,
    sites: np.ndarray,
    side: float,
    halvings: int,
    finer: int = 0,
    metric: Metric = FLAT,
) -> Stencils:
    """Start from squares of this side, and halve them at most so many times.

    ``finer`` halves all squares about so many times more, and the smallest twice as many. On the
    sphere, squares are of longitude and latitude, in which a smooth function stays smooth across
    the date line and over the poles.
    """
    side, halvings = side / 2**finer, halvings + finer
    tree, left = KDTree(metric.coordinates(sites)), np.arange(len(places))
    squares, levels = np.empty((2, len(places)), np.int32)
    within, nodes, lines, at_sites, count = np.empty(len(places), complex), [], [], [], 0
    for level in range(halvings + 1):
        size = side / 2**level
        scaled = (places[left] - _ORIGIN) / size
        x, y = np.floor(scaled.real), np.floor(scaled.imag)
        own, keys = pd.factorize((x.astype(np.int64) << 32) + y.astype(np.int64))
        corners = np.empty(len(keys), complex)
        corners[own] = x + 1j * y
        centres = _ORIGIN + size * (corners + 0.5 + 0.5j)
        distances = tree.query(metric.coordinates(centres))[0]
        final = (distances > _NEAR * 2**finer * size) | (level == halvings)

        done = final[own]
        chosen, own = left[done], own[done]
        squares[chosen], levels[chosen] = count + final.cumsum()[own] - 1, level
        within[chosen] = scaled[done] - corners[own]
        nodes.append((corners[final, None] + NODES) / 2**level)
        lines.append(_lines(corners[final]) / 2**level)
        at_sites.append(distances[final] <= _NEAR * size)
        left, count = left[~done], count + final.sum()

    numbers, distinct = pd.factorize(np.concatenate([*nodes, *lines], axis=None) + 0)
    inside, on_lines = np.split(numbers.astype(np.int32), [9 * count])
    columns = inside.reshape(-1, 9)[squares].ravel()
    starts = np.arange(0, len(columns) + 1, 9, dtype=np.int32)
    weights = sparse.csr_array(
        (shares(within).ravel(), columns, starts), (len(places), len(distinct))
    )
    checks = squares, on_lines.reshape(-1, 6, 4), np.concatenate(at_sites)
    return Stencils(_ORIGIN + side * distinct, weights, levels, *checks)
