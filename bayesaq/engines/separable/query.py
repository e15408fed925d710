"""From the blocks' units to any rows, by simple kriging.

A block's covariance is a product of one over units and one over time. So its value at a new point s
is the kriging of its units u at the same time, plus a remainder that is independent of all data:

    x(s, t) = K(s, u) inv(K(u, u)) x(u, t) + remainder.

A solver gives the *state*, which is every block at every unit, and a query carries it to the rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from bayesaq.algebra import lapack
from bayesaq.algebra.kernels.base import Kernel, Prepared
from bayesaq.engines.base import Part, Query
from bayesaq.engines.separable.grid import LEAST_TIMES, PlacesByTimes
from bayesaq.engines.separable.prior import BlockPrior, SeparableModel
from bayesaq.factors.base import Factor
from bayesaq.latent.rows import Rows

#: A sum of some terms' covariances, as a function of the hyperparameters.
_Sum: TypeAlias = Callable[[BlockPrior], np.ndarray]


class BlockProjection:
    """How some rows see one block.

    Attributes
    ----------
    entries
        The block's place in the state.
    points, positions
        The distinct points of the rows, and which of them each row has.
    units
        Which unit each point is, or -1 if it has to be kriged.
    chosen
        The positions of the block's terms that are wanted.
    """

    def __init__(self, model: SeparableModel, index: int, rows: Rows, part: Part) -> None:
        self.model, self.index, self.block = model, index, model.blocks[index]
        start = sum(block.size for block in model.layout.blocks[:index])
        self.entries = slice(start, start + self.block.size)
        self.positions, self.points, self.units = self.block.locate(rows)
        self.loadings = rows.loading(self.block.covariate)
        self.chosen = [k for k in self.block.terms.positions if k in part.terms]
        if len(self.chosen) < len(self.block.terms.positions):
            self.units = np.full_like(self.units, -1)  # The state holds only the terms' sum.

        self._factors = dict(self.block.factors(model.problem.terms))
        kernels = [model.kernels(x) for factors in self._factors.values() for x in factors]
        self._has_remainder_kernel = any(
            kernel.remainder_kernel is not kernel for kernel in kernels
        )
        new, old = self.points, self.block.units
        self._cross = self._sum(self.chosen, lambda k, x: k.between(x.points(new), x.points(old)))
        self._scales = self.loadings**2  # Of the variance at each row.
        if (walk := model.layout.blocks[index].walk) is not None:
            times, time_index = np.unique(model.problem.times_of(rows), return_inverse=True)
            self._scales = self._scales * walk.variance(times)(None)[time_index]

    def _sum(self, terms: Iterable[int], prepare: Callable[[Kernel, Factor], Prepared]) -> _Sum:
        prepared = {k: [prepare(self.model.kernels(x), x) for x in self._factors[k]] for k in terms}
        own = self.block.terms  # Through self, a cycle would keep a tile's arrays after their use.
        return lambda prior: own.covariance(prior.terms, prepared)

    @cached_property
    def _variance(self) -> _Sum:
        return self._sum(
            self.chosen, lambda k, x: k.remainder_kernel.variance(x.points(self.points))
        )

    @cached_property
    def _remainder_cross(self) -> _Sum:
        new, old = self.points, self.block.units
        return self._sum(
            self.chosen, lambda k, x: k.remainder_kernel.between(x.points(new), x.points(old))
        )

    @cached_property
    def _remainder_among(self) -> _Sum:
        old = self.block.units
        return self._sum(
            self._factors, lambda k, x: k.remainder_kernel.between(x.points(old), x.points(old))
        )

    def with_units(self, prior: BlockPrior) -> np.ndarray:
        """The prior covariance of the points with the units."""
        return np.broadcast_to(self._cross(prior), (len(self.units), self.block.size))

    def weights(self, prior: BlockPrior, cross: np.ndarray | None = None) -> np.ndarray:
        """The kriging weights, ``(points, units)``. ``cross`` is `with_units`, if that is known."""
        inverse = prior.inverse_roots[self.index]
        cross = self.with_units(prior) if cross is None else cross
        white = lapack.times_lower(inverse, cross.T)
        weights = lapack.times_lower(inverse, white, transposed=True).T
        known = np.flatnonzero(self.units >= 0)
        weights[known] = 0
        weights[known, self.units[known]] = 1
        return weights

    def krige(self, prior: BlockPrior) -> tuple[np.ndarray, np.ndarray]:
        """The weights, and the variance of each row's remainder."""
        cross = self.with_units(prior)
        weights = self.weights(prior, cross)
        if (self.units >= 0).all():  # A mesh's variances take a sparse inversion.
            return weights, np.zeros(len(self.positions))
        if self._has_remainder_kernel:  # These weights are not the best for that kernel.
            cross = 2 * self._remainder_cross(prior) - weights @ self._remainder_among(prior)
        remainder = self._variance(prior) - np.einsum("ij,ij->i", weights, cross)
        remainder = np.maximum(remainder, 0) * (self.units < 0)
        return weights, remainder.take(self.positions) * self._scales

    def with_points(self, other: "BlockProjection", prior: BlockPrior) -> np.ndarray:
        """The prior covariance of its points with another's, as kriging and remainder give it."""
        left, right = self.points, other.points
        shared = [k for k in self.chosen if k in other.chosen]
        whole = self._sum(
            shared, lambda k, x: k.remainder_kernel.anywhere(x.points(left), x.points(right))
        )
        result = whole(prior) + np.zeros((len(self.units), len(other.units)))
        if self._has_remainder_kernel:
            own, theirs = self.weights(prior), other.weights(prior)
            result += own @ (other.with_units(prior) - other._remainder_cross(prior)).T
            result += (own @ self._remainder_among(prior) - self._remainder_cross(prior)) @ theirs.T
        return result


class BlockQuery(Query):
    """Rows with their projection on each block that they need.

    Attributes
    ----------
    times, time_index, spans
        The distinct times, which of them each row has, and the rows of each.
    repeats
        For each time, whether its rows see the state as the previous time's do, as on a grid.
    """

    def __init__(self, model: SeparableModel, rows: Rows, part: Part) -> None:
        super().__init__(rows, part)
        times = model.problem.times_of(rows)
        self.times, firsts, self.time_index = np.unique(times, True, True)
        self.spans = [slice(*ends) for ends in zip(firsts, [*firsts[1:], len(rows)], strict=True)]
        self.projections = [
            BlockProjection(model, index, rows, part)
            for index, block in enumerate(model.blocks)
            if set(block.terms.positions) & set(part.terms)
        ]
        self._size = model.layout.size
        self._last_weights: tuple[BlockPrior | None, list[np.ndarray]] = None, []
        seen = [np.ones(len(rows))]
        seen += [x for each in self.projections for x in (each.positions, each.loadings)]
        self.repeats = [
            k > 0 and all(np.array_equal(each[span], each[self.spans[k - 1]]) for each in seen)
            for k, span in enumerate(self.spans)
        ]

    @cached_property
    def grid(self) -> PlacesByTimes | None:
        """The rows by time and place, if they are the same places at many times."""
        if len(self.times) < LEAST_TIMES or not all(self.repeats[1:]):
            return None
        return PlacesByTimes(
            self.fixed.reshape(len(self.times), self.spans[0].stop, self.fixed.shape[1])
        )

    def weights(self, prior: BlockPrior) -> list[np.ndarray]:
        """Each projection's kriging weights."""
        if self._last_weights[0] is not prior:
            self._last_weights = prior, [each.weights(prior) for each in self.projections]
        return self._last_weights[1]

    def by_time(self, weights: Sequence[np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
        """Each time's rows, with their loadings on the state and coefficients, ``(both, rows)``."""
        for span, repeats in zip(self.spans, self.repeats, strict=True):
            if not repeats:
                loadings = np.zeros((self._size + self.fixed.shape[1], span.stop - span.start))
                for each, own in zip(self.projections, weights, strict=True):
                    loadings[each.entries] = own[each.positions[span]].T * each.loadings[span]
            loadings[self._size :] = self.fixed[span].T
            yield span, loadings

    def carry(self, weights: Sequence[np.ndarray], states: np.ndarray) -> np.ndarray:
        """From ``(times, state and coefficients, columns)`` to ``(rows, columns)``."""
        result = np.empty((len(self.rows), states.shape[2]))
        if states.shape[2] > 4 * states.shape[1]:  # The loadings are smaller than the result.
            for (span, loadings), state in zip(self.by_time(weights), states, strict=True):
                np.matmul(loadings.T, state, out=result[span])
            return result
        for span, state in zip(self.spans, states, strict=True):
            result[span] = self.fixed[span] @ state[self._size :]
        for each, own in zip(self.projections, weights, strict=True):
            block = states[:, each.entries]
            if len(own) * len(states) <= 4 * len(result):  # Most points are at most times.
                found = np.tensordot(own, block, (1, 1))[each.positions, self.time_index]
            else:
                by_time = zip(self.spans, block, strict=True)
                found = np.concatenate([own[each.positions[span]] @ x for span, x in by_time])
            result += each.loadings[:, None] * found
        return result


def append_coefficients(states: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Put the same coefficients under the states at each time: ``(times, both, columns)``."""
    repeated = np.broadcast_to(coefficients, (len(states), *coefficients.shape))
    return np.concatenate([states, repeated], axis=1)
