"""A random walk as straight lines between some knots, plus what departs from them.

The departure is zero at the knots, and independent from one interval to the next. For Brownian
motion it is the Brownian bridge, which is independent of the lines too, so the sum is exact. For
its integral, the sum leaves out only that the departures round the lines' corners off.

With s <= t in an interval (0, h), the departure's covariance is ``s (h - t) / h`` for the first,
and for the second that times ``(2 h t - t^2 - s^2) / 6``.
"""

from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.kernels.base import Kernel, Local, Prepared, constant
from bayesaq.algebra.kernels.temporal import Walk
from bayesaq.algebra.keyed import Source


class Intervals(NamedTuple):
    """Where some times lie among sorted knots. One beyond them counts as at the nearer end."""

    numbers: Array
    lengths: Array
    shares: Array  #: of the way along

    @classmethod
    def of(cls, knots: np.ndarray, times: np.ndarray) -> "Intervals":
        numbers = np.clip(np.searchsorted(knots, times, "right") - 1, 0, len(knots) - 2)
        lengths = np.diff(knots)[numbers]
        return cls(numbers, lengths, np.clip((times - knots[numbers]) / lengths, 0, 1))

    def bridge(self, other: "Intervals", is_integrated: Array) -> Array:
        """The departures' covariance, element by element."""
        xp = namespace(self.shares, other.shares)
        s, t = xp.minimum(self.shares, other.shares), xp.maximum(self.shares, other.shares)
        smoothing = xp.where(is_integrated, self.lengths**2 * (2 * t - t**2 - s**2) / 6, 1)
        return (self.numbers == other.numbers) * self.lengths * s * (1 - t) * smoothing

    def take(self, index: object) -> "Intervals":
        return Intervals(*(each[index] for each in self))


def _bridges_among(at: Intervals, is_integrated: Array, index: Array, _parameter: Array) -> Array:
    return at.take(index[:, None]).bridge(at.take(index), is_integrated)


class _PartOfWalk(Kernel):
    def __init__(self, walk: Walk, knots: np.ndarray) -> None:
        self.walk, self.knots = walk, knots

    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        raise NotImplementedError("A walk is drawn whole.")


class Bridges(_PartOfWalk):
    """The departures."""

    is_local = True

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        lefts, rights = Intervals.of(self.knots, left[:, None]), Intervals.of(self.knots, right)
        return Partial(constant, lefts.bridge(rights, self.walk.order > 1))

    def locally(self, points: np.ndarray) -> Local:
        return Partial(_bridges_among, Intervals.of(self.knots, points), self.walk.order > 1)

    def variance(self, points: np.ndarray) -> Prepared:
        at = Intervals.of(self.knots, points)
        return Partial(constant, at.bridge(at, self.walk.order > 1))


class Chords(_PartOfWalk):
    """The straight lines. Beyond the knots, it is the walk itself."""

    def _ends(self, times: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The two times from which each is interpolated, with their weights."""
        numbers, _, shares = Intervals.of(self.knots, times)
        inside = (self.knots[0] <= times) & (times <= self.knots[-1])
        before, after = (np.where(inside, self.knots[numbers + k], times) for k in (0, 1))
        return [(before, 1 - shares), (after, shares)]

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        parts = (
            ours[:, None] * self.walk.between(first, second)(None) * theirs
            for first, ours in self._ends(left)
            for second, theirs in self._ends(right)
        )
        return Partial(constant, sum(parts))

    def variance(self, points: np.ndarray) -> Prepared:
        pieces = np.array_split(points, len(points) // 256 + 1)
        return Partial(constant, np.hstack([self.between(x, x)(None).diagonal() for x in pieces]))
