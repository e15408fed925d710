"""Terms gathered into separable blocks: the state-space form of a model.

One time column is the *axis* along which solvers work. A term's factor on it is Markov, or an
integrated walk. Every other factor acts on the term's *units*: the distinct combinations of places,
labels and other inputs in the training rows. Terms with the same factor on the axis, the same
covariate and nested units share a block, whose covariance is ``K(unit, unit') T(time, time')``.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.base import Prepared
from bayesaq.algebra.kernels.temporal import Walk
from bayesaq.algebra.solvers.system import Block, Layout, System
from bayesaq.data.columns import combinations
from bayesaq.factors.base import Factor, Input, Inputs, Integrated, Markov
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Term


def runs_along(factor: Factor, axis: Input | None) -> bool:
    """Whether a solver can follow the factor from one time on the axis to the next."""
    return factor.input == axis and isinstance(factor, Markov | Integrated)


@jax.tree_util.register_static
@dataclass(frozen=True)
class BlockTerms:
    """Which terms make up a block, by position, so that it holds at any hyperparameters."""

    positions: tuple[int, ...]
    along: Factor | None  #: their factor on the axis

    def across(self, term: Term) -> list[Factor]:
        """A term's factors that act on units."""
        return [factor for factor in term.factors if factor != self.along]

    def argument_along(self, terms: Sequence[Term]) -> Array:
        """What the kernel of the factor on the axis takes."""
        return terms[self.positions[0]].argument(self.along) if self.along else None

    def rho(self, terms: Sequence[Term]) -> Array:
        """The block's correlation after one step, or None for a random walk."""
        if self.along is None:
            return 1.0
        return (
            self.along.rho(self.argument_along(terms)) if isinstance(self.along, Markov) else None
        )

    def covariance(
        self, terms: Sequence[Term] | Mapping[int, Term], kernels: Mapping[int, Sequence[Prepared]]
    ) -> Array:
        """Sum over the terms whose kernels are given: ``sd^2`` times the product of those."""
        total = 0
        for position, prepared in kernels.items():
            term = terms[position]
            pairs = zip(prepared, self.across(term), strict=True)
            total += term.sd**2 * prod(kernel(term.argument(factor)) for kernel, factor in pairs)
        return total


@dataclass(frozen=True)
class UnitBlock:
    """A block's terms, with its units."""

    terms: BlockTerms
    covariate: str | None
    units: Inputs = field(repr=False)
    size: int

    def locate(self, rows: Rows) -> tuple[np.ndarray, Inputs, np.ndarray]:
        """Each row's point, the distinct points, and which unit each point is (or -1)."""
        both = [np.concatenate([values, rows.inputs[key]]) for key, values in self.units.items()]
        codes = combinations(both, self.size + len(rows))[0][self.size :]
        found, example, positions = np.unique(codes, return_index=True, return_inverse=True)
        points = {key: rows.inputs[key][example] for key in self.units}
        return positions, points, np.where(found < self.size, found, -1)

    def factors(self, terms: Sequence[Term]) -> Iterator[tuple[int, list[Factor]]]:
        """Each term's position, with its factors that act on units."""
        return ((k, self.terms.across(terms[k])) for k in self.terms.positions)

    def kernels_among(self, terms: Sequence[Term], kernels: Kernels) -> dict[int, list[Prepared]]:
        """Those factors' kernels among the units, by the position of their term."""
        return {
            position: [kernels(factor).among(factor.points(self.units)) for factor in factors]
            for position, factors in self.factors(terms)
        }


def _gather(terms: Sequence[Term], rows: Rows, axis: Input | None) -> list[UnitBlock]:
    """The blocks, with the walks last."""

    def block(positions: tuple[int, ...]) -> UnitBlock:
        first = terms[positions[0]]
        own = BlockTerms(positions, next((x for x in first.factors if runs_along(x, axis)), None))
        factors = [factor for k in positions for factor in own.across(terms[k])]
        inputs = dict.fromkeys(key for factor in factors for key in factor.inputs)
        examples = combinations((rows.inputs[key] for key in inputs), len(rows))[1]
        units = {key: rows.inputs[key][examples] for key in inputs}
        return UnitBlock(own, first.covariate, units, len(examples))

    blocks: list[UnitBlock] = []
    for position in range(len(terms)):
        new = block((position,))
        for index, old in enumerate(blocks):
            if old.terms.along == new.terms.along and old.covariate == new.covariate:
                merged = block((*old.terms.positions, position))
                if merged.size == max(old.size, new.size):
                    blocks[index] = merged
                    break
        else:
            blocks.append(new)
    return sorted(blocks, key=lambda each: isinstance(each.terms.along, Integrated))


class BlockCovariances(NamedTuple):
    """For each block, its terms and their kernels among its units. It is a pytree."""

    blocks: list[tuple[BlockTerms, dict[int, list[Prepared]]]]

    def system(self, terms: Sequence[Term], noise: Array) -> System:
        """A solver's numbers at one value of the hyperparameters."""
        if not self.blocks:
            return System([np.zeros((1, 1))], [1.0], noise)
        covariances = [own.covariance(terms, x) * np.ones((1, 1)) for own, x in self.blocks]
        rhos = [own.rho(terms) for own, _ in self.blocks]
        return System(covariances, [rho for rho in rhos if rho is not None], noise)

    def memoised(self) -> "BlockCovariances":
        """With kernels that keep their last two matrices, for finite differences in NumPy."""

        def memoise(kernel: Prepared) -> Callable[[Array], Array]:
            kept = lru_cache(2)(kernel)
            return lambda argument: kept(jax.tree.map(float, argument))

        return BlockCovariances(
            [
                (own, {position: [*map(memoise, each)] for position, each in kernels.items()})
                for own, kernels in self.blocks
            ]
        )


class StateSpace(NamedTuple):
    """A problem's blocks, and how its cells load on them. It costs little more than its rows."""

    blocks: list[UnitBlock]
    layout: Layout

    @classmethod
    def of(cls, problem: Problem) -> "StateSpace":
        """It is worked out once for each problem."""
        if problem not in _STATE_SPACES:
            _STATE_SPACES[problem] = cls._arrange(problem)
        return _STATE_SPACES[problem]

    @classmethod
    def _arrange(cls, problem: Problem) -> "StateSpace":
        rows, kernels = problem.cells.rows, problem.kernels()
        blocks, loadings = _gather(problem.terms, rows, problem.axis), []
        for block in blocks:
            along = block.terms.along
            kernel = kernels(along) if along else None
            walk = kernel if isinstance(kernel, Walk) else None
            units = block.locate(rows)[0].astype(np.int32)
            loadings.append(
                Block(block.size, units, rows.loading(block.covariate), walk, not along)
            )
        nothing = Block(1, np.zeros(len(rows), int), np.zeros(len(rows)))
        return cls(blocks, Layout(problem.times_of(rows), loadings or [nothing]))

    def covariances(self, terms: Sequence[Term], kernels: Kernels) -> BlockCovariances:
        """Prepare the kernels among each block's units."""
        return BlockCovariances([(x.terms, x.kernels_among(terms, kernels)) for x in self.blocks])


_STATE_SPACES = WeakKeyDictionary[Problem, StateSpace]()
