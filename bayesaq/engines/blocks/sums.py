"""The prior variance of weighted sums of rows, less their kriging from the cells.

A block's covariance is a product of S, over its units, and T, over time. So two sums whose weights
are A and B, each on a grid of units by times, have the covariance ``trace(S' A T B')``. That takes
two matrix products, and no covariance from row to row.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse

from bayesaq.engines.blocks.query import PatchQuery, Reach
from bayesaq.programs.parameters import Term

#: No table or grid has more entries. Scattered readings, each at its own place and time, would.
_MOST_ENTRIES = 20_000_000


class _OnGrid:
    """The sums ``weights @ rows``, as one block sees them.

    Attributes
    ----------
    grid
        Their weights, with a row for each pair of a sum and a unit, and a column for each time.
    units, spans
        The unit of each pair, and the pairs of each sum.
    """

    def __init__(self, reach: Reach, weights: sparse.coo_array) -> None:
        units, times, loadings = (each[weights.col] for each in reach.loads)
        count = int(reach.loads.units.max()) + 1
        pairs, distinct = pd.factorize(weights.row.astype(int) * count + units, sort=True)
        self.reach, (sums, self.units) = reach, np.divmod(distinct, count)
        shape = len(distinct), len(reach.times)
        self.grid = sparse.coo_array((weights.data * loadings, (pairs, times)), shape)
        ends = sums.searchsorted(np.arange(weights.shape[0] + 1))
        self.spans = [slice(*each) for each in pairwise(ends)]
        self.entries = max(prod(shape), count**2, len(reach.times) ** 2)

    def covariances(self, other: "_OnGrid", terms: Sequence[Term]) -> np.ndarray:
        """Of each sum with the same one of the other's."""
        across, along = self.reach.tables(other.reach, terms)
        left, right = self.grid.toarray() @ along, other.grid.toarray()
        return np.array(
            [
                np.vdot(across[self.units[a]][:, other.units[b]], left[a] @ right[b].T)
                for a, b in zip(self.spans, other.spans, strict=True)
            ]
        )


def prior_variances(
    rows: PatchQuery,
    weights: sparse.coo_array,
    cells: PatchQuery,
    kriging: sparse.coo_array,
    terms: Sequence[Term],
) -> np.ndarray | None:
    """Of ``weights @ rows`` less ``kriging @ cells``, or None if the grids would be too large.

    The cells count with their remainder alone, and without their noise.
    """
    low_rank = [_OnGrid(reach, weights) for reach in rows.low_rank.values()]
    ours = {k: _OnGrid(reach, weights) for k, reach in rows.remainder.items()}
    theirs = {k: _OnGrid(reach, kriging) for k, reach in cells.remainder.items()}
    grids = [*low_rank, *ours.values(), *theirs.values()]
    if max(each.entries for each in grids) > _MOST_ENTRIES:
        return None
    variances = np.sum([each.covariances(each, terms) for each in grids], axis=0)
    return variances - 2 * sum(each.covariances(theirs[k], terms) for k, each in ours.items())
