"""Draws of the blocks before any data, at their units and at any other points.

A posterior draw follows by Matheron's rule (Journel and Huijbregts 1978, *Mining Geostatistics*,
chapter 7): with f a draw from the prior and y_f its simulated readings,

    posterior draw = f + kriging of (y - y_f).
"""

from math import prod

import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.base import Kernel, distinct_points, realise_product
from bayesaq.algebra.keyed import combine
from bayesaq.engines.base import DrawBatch, Stream
from bayesaq.engines.separable.prior import BlockPrior
from bayesaq.engines.separable.query import BlockProjection, BlockQuery
from bayesaq.factors.base import Factor, Inputs
from bayesaq.latent.blocks import UnitBlock

#: The remainder is drawn for so many times at once that it takes about so many numbers.
_MOST_NUMBERS = 2_000_000


class PriorSurfaces:
    """A batch of draws from the prior."""

    def __init__(self, prior: BlockPrior, batch: DrawBatch) -> None:
        self.prior, self.model, self.batch = prior, prior.model, batch
        self.count = len(batch.keys)

    def _along(self, block: UnitBlock, times: np.ndarray) -> list[tuple[Kernel, Array, np.ndarray]]:
        """The block's factor on the axis, if it has one, as `realise_product` takes it."""
        if block.terms.along is None:
            return []
        argument = block.terms.argument_along(self.prior.terms)
        return [(self.model.kernels(block.terms.along), argument, times)]

    def state(self, times: np.ndarray) -> np.ndarray:
        """Every block at every unit, ``(times, state, draws)``."""
        state, start = np.zeros((len(times), self.model.layout.size, self.count)), 0
        for index, block in enumerate(self.model.blocks):
            keys = combine(Stream.STATE, index, np.arange(block.size)[:, None], self.batch.keys)
            white = realise_product(self._along(block, times), keys, self.batch.seed)
            state[:, start : start + block.size] = self.prior.roots[index] @ white
            start += self.model.layout.blocks[index].size
        return state

    def readings(self, state: np.ndarray, times: np.ndarray) -> np.ndarray:
        """What the cells read of a state at these times, with noise: ``(cells, draws)``."""
        layout = self.model.layout
        noise = self.batch.white(Stream.READINGS, np.arange(len(layout.times)))
        readings, start = np.sqrt(self.prior.system.noise)[:, None] * noise, 0
        time_index = np.searchsorted(times, layout.times)
        for block in layout.blocks:
            readings += block.loadings[:, None] * state[time_index, start + block.units]
            start += block.size
        return readings

    def at(self, query: BlockQuery, state: np.ndarray) -> np.ndarray:
        """The draws at the rows, ``(rows, draws)``, given the state and coefficients by time."""
        weights = query.weights(self.prior)
        values = query.offset[:, None] + query.carry(weights, state)
        for projection, own in zip(query.projections, weights, strict=True):
            if (projection.units < 0).any():
                self._add_remainder(values, query, projection, own)
        return values

    def _term(self, block: UnitBlock, index: int, points: Inputs, times: np.ndarray) -> np.ndarray:
        """One term, ``(points, times, draws)``."""
        term, parts, positions = self.prior.terms[index], [], []
        for factor in block.terms.across(term):
            found, position = distinct_points(factor.points(points))
            parts.append(
                (self.model.kernels(factor).remainder_kernel, term.argument(factor), found)
            )
            positions.append(position)
        parts += self._along(block, times)
        keys = combine(Stream.REMAINDER, index, self.batch.keys)
        seed = int(combine(self.batch.seed, index)[0])
        values = realise_product(parts, keys, seed)[tuple(positions)]
        return term.sd * values.reshape(len(positions[0]) if positions else 1, -1, self.count)

    def _times_at_once(self, projection: BlockProjection) -> int:
        def width(factors: list[Factor]) -> int:
            return prod(
                max(
                    self.model.kernels(factor).remainder_kernel.width,
                    len(distinct_points(factor.points(projection.points))[0]),
                )
                for factor in factors
            )

        widest = max(width(factors) for _, factors in projection.block.factors(self.prior.terms))
        return max(_MOST_NUMBERS // (widest * self.count), 4)

    def _add_remainder(
        self,
        values: np.ndarray,
        query: BlockQuery,
        projection: BlockProjection,
        weights: np.ndarray,
    ) -> None:
        """Add what the units cannot explain: a surface from the prior, less its own kriging."""
        block = projection.block
        static = block.terms.along is None
        stride = len(query.times) if static else self._times_at_once(projection)
        for first in range(0, len(query.times), stride):
            spans, times = query.spans[first : first + stride], query.times[first : first + stride]
            rows = slice(spans[0].start, spans[-1].stop)
            needed, positions = np.unique(projection.positions[rows], return_inverse=True)
            points = {
                key: np.concatenate([units, projection.points[key][needed]])
                for key, units in block.units.items()
            }
            shape = block.size + len(needed), 1 if static else len(times), self.count
            terms = {
                index: np.broadcast_to(self._term(block, index, points, times), shape)
                for index in block.terms.positions
            }
            at_units = sum(each[: block.size] for each in terms.values())
            remainder = sum(terms[index][block.size :] for index in projection.chosen)
            remainder = remainder - np.tensordot(weights[needed], at_units, axes=1)
            time_index = 0 if static else query.time_index[rows] - first
            values[rows] += projection.loadings[rows, None] * remainder[positions, time_index]
