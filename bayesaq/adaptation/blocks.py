"""Samples of small blocks of cells, each with the neighbours that are to predict it."""

from hashlib import sha256
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesaq.algebra.vecchia import neighbours
from bayesaq.algebra.vecchia.neighbours import Geometry
from bayesaq.engines.blocks.split import TermSplit, separable_terms
from bayesaq.latent.problem import Problem
from bayesaq.runtime.resources import BoundedCache

NEIGHBOURS = 48
#: A block has so many cells of its own, or so many if they are one site's.
_ROWS, _SITE_ROWS = 24, 3
#: The fit that follows a search takes the same blocks, so a few samples are kept.
_SAMPLES = BoundedCache(2e6)


def geometry_of(problem: Problem) -> Geometry:
    """The cells in the scaled space and time of the terms that take the most values."""
    finest = max(separable_terms(problem), key=lambda each: each.rank)
    return TermSplit(problem, [], [finest]).geometry


class Blocks(NamedTuple):
    """Each row of ``cells`` is a block's neighbours and then its own cells, padded with -1."""

    cells: np.ndarray

    @classmethod
    def ordered(cls, geometry: Geometry, most_rows: int) -> Self:
        """With earlier neighbours, as in Vecchia's likelihood. Coarse levels are mostly kept."""

        def sample() -> np.ndarray:
            own = neighbours.ordered_blocks(geometry, min(_ROWS, len(geometry.points)))
            ranks = neighbours.shuffled(len(own)) + 1.0
            ranks *= np.arange(1, len(own) + 1) if geometry.in_levels else 1
            kept = np.sort(np.argsort(ranks, kind="stable")[: most_rows // _ROWS])
            earlier = neighbours.earlier_neighbours(geometry, own, NEIGHBOURS, kept)
            return np.hstack([earlier, own[kept]])

        digest = sha256(np.hstack([geometry.points, *geometry.views]).tobytes()).digest()
        return cls(_SAMPLES((digest, geometry.in_levels, most_rows), sample))

    @classmethod
    def by_site(cls, geometry: Geometry, places: np.ndarray, most_rows: int) -> Self:
        """A few times in a row at one site, with neighbours from the other sites alone."""
        sites = geometry.scaling.metric.distinct(places)[1]
        order = np.lexsort([geometry.points[:, -1], sites])
        runs, slots = np.divmod(pd.Series(order).groupby(sites[order]).cumcount(), _SITE_ROWS)
        numbers = pd.factorize(runs * len(places) + sites[order])[0]
        own = np.full((numbers.max() + 1, _SITE_ROWS), -1)
        own[numbers, slots] = order
        own = own[np.sort(neighbours.shuffled(len(own))[: most_rows // _SITE_ROWS])]
        return cls(np.hstack([neighbours.other_neighbours(geometry, own, sites, NEIGHBOURS), own]))

    @property
    def own(self) -> np.ndarray:
        return self.cells[:, NEIGHBOURS:]

    def pieces(self, most: int) -> list["Blocks"]:
        """In parts of at most so many blocks."""
        return [Blocks(each) for each in np.array_split(self.cells, -(-len(self.cells) // most))]
