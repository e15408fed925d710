"""Which terms are kept exact by their low rank, and which are left to Vecchia's approximation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.base import Kernel, Local, Prepared
from bayesaq.algebra.kernels.bridges import Bridges, Chords, Intervals
from bayesaq.algebra.kernels.temporal import Walk
from bayesaq.algebra.vecchia.covariance import Design, Loads, Side, SplitCovariance, Tabled
from bayesaq.algebra.vecchia.neighbours import Geometry, Scaling
from bayesaq.data.columns import combinations
from bayesaq.factors.base import PLACE, RESPONSE, Input, Integrated
from bayesaq.latent.blocks import BlockTerms, StateSpace, UnitBlock
from bayesaq.latent.observations import Observations
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters, Term
from bayesaq.runtime.resources import workers_for

#: A walk with more times than the rank allows is exact at no fewer of them than this.
_LEAST_KNOTS = 300
#: Neighbours span about so many times.
_REMEMBERED = 10


@dataclass(frozen=True, eq=False)
class SeparableTerms:
    """A block of terms, with its distinct times and the way in which the cells load on it."""

    block: UnitBlock
    times: np.ndarray
    loads: Loads

    @cached_property
    def knots(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's pair of a unit and a time, by number, and a cell with each pair."""
        return combinations([self.loads.units, self.loads.times])

    @property
    def knot_loads(self) -> tuple[np.ndarray, np.ndarray]:
        """Each knot's unit and time."""
        return self.loads.units[self.knots[1]], self.loads.times[self.knots[1]]

    def knot_rows(self, cells: Rows) -> Rows:
        """A row at each knot, as far as these terms can tell."""
        rows, units = cells.take(self.knots[1]), self.knot_loads[0]
        own = {key: values[units] for key, values in self.block.units.items()}
        return replace(rows, inputs=rows.inputs | own)

    @property
    def rank(self) -> int:
        return len(self.knots[1])

    @property
    def is_trend(self) -> bool:
        """Whether it varies in time alone, for each response."""
        return self.block.size == 1 or set(self.block.units) == {RESPONSE}

    @property
    def on_knots(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The knots that each cell loads on, with its loadings."""
        return [(self.knots[0], self.loads.loadings)]

    @property
    def inputs(self) -> frozenset[Input]:
        along = self.block.terms.along
        return frozenset([*self.block.units, *(along.inputs if along else ())])

    @property
    def walk_order(self) -> int:
        """That of its random walk, or zero."""
        along = self.block.terms.along
        return along.order if isinstance(along, Integrated) else 0

    def kernel_along(self, kernels: Kernels) -> Kernel | None:
        """That of its factor on the axis."""
        along = self.block.terms.along
        return None if along is None else kernels(along)


@dataclass(frozen=True, eq=False)
class WalkLines(SeparableTerms):
    """A long trend's straight lines between some of its times. Cells have the knot before them."""

    shares: np.ndarray  #: of each cell's way to the next knot
    examples: np.ndarray  #: a cell at each of the times

    @property
    def knots(self) -> tuple[np.ndarray, np.ndarray]:
        numbers = self.loads.units * len(self.times) + self.loads.times
        return numbers, np.tile(self.examples, self.block.size)

    @property
    def knot_loads(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.arange(self.rank), len(self.times))

    @property
    def on_knots(self) -> list[tuple[np.ndarray, np.ndarray]]:
        (_, times, loadings), before = self.loads, self.knots[0]
        after = before + (times + 1 < len(self.times))
        return [(before, loadings * (1 - self.shares)), (after, loadings * self.shares)]

    def kernel_along(self, kernels: Kernels) -> Kernel:
        walk = super().kernel_along(kernels)
        assert isinstance(walk, Walk)
        return Chords(walk, self.times)


@dataclass(frozen=True, eq=False)
class WalkBridges(SeparableTerms):
    """What departs from those lines. It has no long range."""

    lines: WalkLines

    @property
    def walk_order(self) -> int:
        return 0

    def kernel_along(self, kernels: Kernels) -> Kernel:
        walk = super().kernel_along(kernels)
        assert isinstance(walk, Walk)
        return Bridges(walk, self.lines.times)


def _in_two(trend: SeparableTerms, count: int) -> WalkBridges:
    """A walk with so many knots in all, evenly spread among its times."""
    count = max(count // trend.block.size, 2)
    chosen = np.linspace(0, len(trend.times) - 1, count).round().astype(int)
    knots, (units, times, loadings) = trend.times[chosen], trend.loads
    numbers, _, shares = Intervals.of(knots, trend.times[times])
    examples, last = np.unique(times, return_index=True)[1][chosen], shares == 1
    lines = WalkLines(
        trend.block, knots, Loads(units, numbers + last, loadings), shares * ~last, examples
    )
    return WalkBridges(trend.block, trend.times, trend.loads, lines)


def times_along(block: UnitBlock, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times that a block sees in some rows, and which of them each row has."""
    if block.terms.along is None:
        return np.zeros(1), np.zeros(len(rows), int)
    return np.unique(rows.inputs[block.terms.along.input], return_inverse=True)


def separable_terms(problem: Problem) -> list[SeparableTerms]:
    """A problem's blocks. They are worked out once."""
    if problem not in _SEPARABLE:
        (blocks, layout), found = StateSpace.of(problem), []
        for block, own in zip(blocks, layout.blocks, strict=False):
            times, index = times_along(block, problem.cells.rows)
            found.append(SeparableTerms(block, times, Loads(own.units, index, own.loadings)))
        _SEPARABLE[problem] = found
    return _SEPARABLE[problem]


_SEPARABLE = WeakKeyDictionary[Problem, list[SeparableTerms]]()


def _across(
    own: BlockTerms, kernels: dict[int, list[Local]], terms: Mapping[int, Term], index: Array
) -> Array:
    at_index = {k: [partial(kernel, index) for kernel in each] for k, each in kernels.items()}
    return own.covariance(terms, at_index)


def _along(kernel: Local, argument: Array, index: Array) -> Array:
    return kernel(index, argument)


class _Sides(NamedTuple):
    """One block's kernels, as a pytree. Each side is for a table, or else local."""

    terms: BlockTerms
    among_units: dict[int, list[Prepared]] | None
    near_units: dict[int, list[Local]] | None
    among_times: Prepared | None
    near_times: Local | None

    def sides(self, terms: Sequence[Term]) -> tuple[Side, Side]:
        argument, one = self.terms.argument_along(terms), jnp.ones((1, 1))
        own = {k: terms[k] for k in self.terms.positions}  # Other terms' steps leave it unchanged.
        across: Side = Partial(_across, self.terms, self.near_units, own)
        if self.among_units is not None:
            across = Tabled(self.terms.covariance(terms, self.among_units) * one)
        if self.near_times is not None:
            return across, Partial(_along, self.near_times, argument)
        return across, Tabled(self.among_times(argument) * one if self.among_times else one)


class SplitKernels(NamedTuple):
    """All the kernels, as a pytree."""

    remainder: list[_Sides]
    #: Each with its knots' units and times.
    low_rank: list[tuple[_Sides, Array, Array]]

    def __call__(self, observations: Observations, parameters: Parameters) -> SplitCovariance:
        """The covariance at one value of the hyperparameters."""
        terms, (mean, root) = parameters.terms, parameters.coefficients
        regression, low_rank = observations.regression, []
        for kernels, units, times in self.low_rank:
            across, along = kernels.sides(terms)
            low_rank.append(across(units) * along(times))
        return SplitCovariance(
            [each.sides(terms) for each in self.remainder],
            observations.noise(parameters),
            low_rank,
            jnp.pad(regression.triangle @ root, ((1, 0), (0, 0))),
            regression.residual(mean[:, None])[:, 0],
        )


@dataclass(frozen=True)
class TermSplit:
    """A problem's blocks of terms, in two groups."""

    problem: Problem
    low_rank: list[SeparableTerms]
    remainder: list[SeparableTerms]

    @classmethod
    def of(cls, problem: Problem, most_rank: int) -> "TermSplit":
        """The blocks of least rank are exact, up to this in all.

        One that varies in space must have a few rows for each knot, or its neighbours do as well. A
        trend that walks has a range that no neighbours span, so some of its times always are.
        """
        low_rank: list[SeparableTerms] = []
        remainder: list[SeparableTerms] = []
        cells = len(problem.cells.rows)
        for each in sorted(separable_terms(problem), key=lambda each: each.rank):
            left, is_trend = most_rank - sum(x.rank for x in low_rank), each.is_trend
            left = max(left, _LEAST_KNOTS) if is_trend else left
            if each.rank <= left and (is_trend or 3 * each.rank <= cells):
                low_rank.append(each)
            elif is_trend and each.walk_order:
                remainder.append(bridges := _in_two(each, max(left // 2, _LEAST_KNOTS)))
                low_rank.append(bridges.lines)
            else:
                remainder.append(each)
        return cls(problem, low_rank, remainder)

    @property
    def rank(self) -> int:
        return sum(each.rank for each in self.low_rank)

    @property
    def hardness(self) -> float:
        """How much poorer the factor is for random walks, whose memory outlasts any neighbours."""
        orders = (x.walk_order for x in self.remainder if len(x.times) > _REMEMBERED)
        return 3.0 ** max(orders, default=0)

    def design(self, observations: Observations) -> Design:
        """With a spare row. Nothing loads on a hidden cell."""
        seen = observations.weights > 0

        def padded(loads: Loads) -> Loads:
            units, times = (np.append(each, 0).astype(np.int32) for each in loads[:2])
            return Loads(units, times, np.append(loads.loadings, 0) * seen)

        firsts = np.cumsum([0, *(each.rank for each in self.low_rank)])
        pairs = [
            (first + numbers, loadings)
            for first, each in zip(firsts, self.low_rank, strict=False)
            for numbers, loadings in each.on_knots
        ]
        knots, loadings = (
            np.zeros((len(seen), len(pairs)), np.int32),
            np.zeros((len(seen), len(pairs))),
        )
        for k, pair in enumerate(pairs):
            knots[:-1, k], loadings[:-1, k] = pair
        loadings *= seen[:, None]
        separable = [padded(each.loads) for each in self.remainder]
        return Design(separable, knots, loadings, observations.regression.columns * seen[:, None])

    def kernels(self, kernels: Kernels, most_tabled: int) -> SplitKernels:
        """A side of the remainder with more units or times than this has no table, if it can."""

        def prepare(each: SeparableTerms, most: float) -> _Sides:
            block, along = each.block, each.kernel_along(kernels)
            factors = dict(block.factors(self.problem.terms))
            among_units = near_units = among_times = near_times = None
            if block.size > most and all(
                kernels(x).is_local for xs in factors.values() for x in xs
            ):
                near_units = {
                    k: [kernels(x).locally(x.points(block.units)) for x in own]
                    for k, own in factors.items()
                }
            else:
                among_units = block.kernels_among(self.problem.terms, kernels)
            if along and len(each.times) > most and along.is_local:
                near_times = along.locally(each.times)
            elif along:
                among_times = along.among(each.times)
            return _Sides(block.terms, among_units, near_units, among_times, near_times)

        low_rank = [(prepare(x, np.inf), *x.knot_loads) for x in self.low_rank]
        return SplitKernels([prepare(each, most_tabled) for each in self.remainder], low_rank)

    @cached_property
    def _time_inputs(self) -> list[Input]:
        return sorted({key for each in self.remainder for key in each.inputs if key.role == "time"})

    def points(self, rows: Rows) -> np.ndarray:
        """Any rows' scaled coordinates."""
        return self.geometry.scaling(rows.places, [rows.inputs[key] for key in self._time_inputs])

    @cached_property
    def geometry(self) -> Geometry:
        """In the places and times that the remainder varies over. A label stands for its places."""
        rows = self.problem.cells.rows
        times = [rows.inputs[key] for key in self._time_inputs]
        spatial = [
            any(key.role not in ("time", "response") for key in x.inputs) for x in self.remainder
        ]
        scaling = Scaling(rows.places if any(spatial) or not times else None, times, rows.metric)
        points = scaling(rows.places, times)
        views: dict[bytes | Input, np.ndarray] = {}
        for each, in_space in zip(self.remainder, spatial, strict=True):
            axes = np.array(
                [in_space] * rows.metric.dimensions
                + [key in each.inputs for key in self._time_inputs]
            )
            if np.ptp(points[:, ~axes], axis=0).any():
                # What it ignores still breaks ties.
                views[axes.tobytes()] = points * np.where(axes, 1, 1e-4)
            for key in each.inputs:
                if key.role == "label" and PLACE not in each.inputs:
                    labels, examples = combinations([rows.inputs[key]])
                    if (rows.places != rows.places[examples][labels]).any():
                        views[key] = np.column_stack([labels * np.ptp(points), points * axes])
        # A trend has long ranges too.
        trends = [x for x in self.remainder if x.is_trend and not isinstance(x, WalkBridges)]
        in_levels = bool(trends) or not scaling.is_network
        return Geometry(scaling, points, list(views.values()), in_levels, workers_for(1e6))
