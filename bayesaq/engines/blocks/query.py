"""How any rows see the terms at the cells, and which cells are to predict them."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from bayesaq.algebra.kernels.base import Kernel, Prepared
from bayesaq.algebra.vecchia.covariance import Loads
from bayesaq.data.columns import combinations
from bayesaq.engines.base import Part, Query
from bayesaq.engines.blocks.split import SeparableTerms, times_along
from bayesaq.engines.blocks.system import Arrangement
from bayesaq.factors.base import Factor, Inputs
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Term

#: A covariance as a function of the terms' hyperparameters.
_Matrix: TypeAlias = Callable[[Sequence[Term]], np.ndarray]
#: From the positions of some points, and of some others, to their covariance.
_Lookup: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _take(points: Inputs, which: np.ndarray) -> Inputs:
    return {key: values[which] for key, values in points.items()}


def _from_table(table: np.ndarray) -> _Lookup:
    return lambda left, right: table if table.size == 1 else table[left].take(right, axis=1)


class Reach:
    """How some rows see the wanted terms of one block.

    Attributes
    ----------
    chosen
        The positions of those terms.
    points, times
        The rows' distinct units and times, which `loads` numbers.
    """

    def __init__(
        self, arrangement: Arrangement, own: SeparableTerms, rows: Rows, part: Part
    ) -> None:
        self.own, self.block, self.kernels = own, own.block, arrangement.kernels
        factors = self.block.factors(arrangement.split.problem.terms)
        self.chosen = {k: each for k, each in factors if k in part.terms}
        positions, examples = combinations([rows.inputs[x] for x in self.block.units], len(rows))
        self.points = {key: rows.inputs[key][examples] for key in self.block.units}
        self.times, time_index = times_along(self.block, rows)
        self.loads = Loads(positions, time_index, rows.loading(self.block.covariate))
        self._count, self._most_tabled = len(examples), arrangement.sizes.tabled

    def _sum(self, prepare: Callable[[Kernel, Factor], Prepared], *shape: int) -> _Matrix:
        prepared = {k: [prepare(self.kernels(x), x) for x in xs] for k, xs in self.chosen.items()}
        own = self.block.terms  # Through self, a cycle would keep a tile's arrays after their use.
        return lambda terms: np.broadcast_to(own.covariance(terms, prepared), shape)

    def _across(self, points: Inputs, units: Inputs, *shape: int) -> _Matrix:
        return self._sum(lambda k, x: k.between(x.points(points), x.points(units)), *shape)

    def along(self, left: np.ndarray, right: np.ndarray) -> _Matrix:
        """The covariance of the block's factor on the axis, between two sets of times."""
        if (kernel := self.own.kernel_along(self.kernels)) is None:
            return lambda terms: np.ones((1, 1))
        prepared, own = kernel.between(left, right), self.block.terms
        return lambda terms: prepared(own.argument_along(terms))

    @cached_property
    def across_table(self) -> _Matrix:
        """``(points, units)``. Means and variances both need it, so the last one is kept."""
        table = self._across(self.points, self.block.units, self._count, self.block.size)
        kept = lru_cache(1)(table)
        return lambda terms: kept(tuple(terms))

    @cached_property
    def along_table(self) -> _Matrix:
        """``(times, the cells' times)``"""
        return self.along(self.times, self.own.times)

    def variances(self, terms: Sequence[Term]) -> np.ndarray:
        """Each row's prior variance."""
        units, times, loadings = self.loads
        across = self._sum(lambda k, x: k.variance(x.points(self.points)), self._count)(terms)
        in_time = np.ones(1)
        if along := self.own.kernel_along(self.kernels):
            in_time = along.variance(self.times)(self.block.terms.argument_along(terms))
        return loadings**2 * across[units] * in_time[times]

    def with_cells(self, terms: Sequence[Term]) -> Callable[[np.ndarray, Loads], np.ndarray]:
        """A function that gives the prior covariance of some of the rows with some cells."""

        def across(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            points, units = _take(self.points, left), _take(self.block.units, right)
            return self._across(points, units, len(left), len(right))(terms)

        def along(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return self.along(self.times[left], self.own.times[right])(terms)

        kernels = [self.kernels(x).is_local for each in self.chosen.values() for x in each]
        in_space: _Lookup = across
        in_time: _Lookup = along
        if self.block.size <= self._most_tabled or not all(kernels):
            in_space = _from_table(self.across_table(terms))
        if len(self.own.times) <= self._most_tabled:
            in_time = _from_table(self.along_table(terms))

        def covariance(rows: np.ndarray, cells: Loads) -> np.ndarray:
            units, times, loadings = (each[rows] for each in self.loads)
            both = np.outer(loadings, cells.loadings)
            return both * in_space(units, cells.units) * in_time(times, cells.times)

        return covariance

    def tables(self, other: "Reach", terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
        """The prior covariance with other rows' units and times, under the terms that both want."""
        prepared = {
            k: [self.kernels(x).anywhere(x.points(self.points), x.points(other.points)) for x in xs]
            for k, xs in self.chosen.items()
            if k in other.chosen
        }
        across = self.block.terms.covariance(terms, prepared) + np.zeros(
            (self._count, other._count)
        )
        return across, self.along(self.times, other.times)(terms)

    def with_rows(self, other: "Reach", terms: Sequence[Term]) -> np.ndarray:
        """The same from row to row."""
        across, along = self.tables(other, terms)
        return (
            np.outer(self.loads.loadings, other.loads.loadings)
            * _from_table(across)(self.loads.units, other.loads.units)
            * _from_table(along)(self.loads.times, other.loads.times)
        )

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's pair of a unit and a time, by number, and a row with each pair."""
        return combinations(self.loads[:2])

    def with_knots(self, terms: Sequence[Term]) -> np.ndarray:
        """The prior covariance of the distinct pairs with a low-rank block's knots."""
        rows, (units, times) = self.pairs[1], self.own.knot_loads
        across = _from_table(self.across_table(terms))(self.loads.units[rows], units)
        along = _from_table(self.along_table(terms))(self.loads.times[rows], times)
        return np.broadcast_to(across * along, (len(rows), len(units)))


class PatchQuery(Query):
    """Rows with their reach to each block that they need, by its position in its group."""

    def __init__(self, arrangement: Arrangement, rows: Rows, part: Part) -> None:
        super().__init__(rows, part)
        self.arrangement = arrangement
        self.low_rank, self.remainder = (
            {
                index: Reach(arrangement, each, rows, part)
                for index, each in enumerate(group)
                if set(each.block.terms.positions) & set(part.terms)
            }
            for group in (arrangement.split.low_rank, arrangement.split.remainder)
        )
        #: What a conditional has last worked out for these rows, with that conditional.
        self.kept: dict[str, tuple[object, object]] = {}

    @cached_property
    def groups(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The rows in each patch, with the cells that predict them."""
        return self.arrangement.groups(self.arrangement.split.points(self.rows))
