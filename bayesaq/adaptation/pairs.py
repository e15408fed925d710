"""The covariance matrices of many small blocks of cells.

Many pairs of cells are equally far apart in space and in time, and so are of one *kind*. Kernels
are worked out for the distinct gaps alone, terms for the kinds, and the matrices are looked up.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod

import numpy as np
import pandas as pd

from bayesaq.algebra.kernels.base import Prepared
from bayesaq.data.columns import combinations
from bayesaq.factors.base import PLACE, RESPONSE, Factor, Input
from bayesaq.latent.problem import Kernels
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Term

#: Gaps in km or in steps are equal if they agree to so many decimals.
_DECIMALS = 6
#: So many gaps' correlations stay in the processor's cache.
_STRIDE = 32_768
#: So many factors' correlations are kept, since a step changes few of them.
_KEPT = 32


def _distinct_gaps(
    key: Input, cells: Rows, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For pairs of cells, which of an input's distinct gaps each has, and those.

    Labels' gaps are 0 or 1, places' are rows of coordinates, and two responses' is the pair itself.
    """
    values = cells.inputs[key]
    distinct, numbers = np.unique(values, return_inverse=True)
    first, second = numbers[left], numbers[right]
    if key.role == "label":
        return (first != second).astype(int), np.arange(2)
    codes, pairs = pd.factorize(
        np.maximum(first, second) * len(distinct) + np.minimum(first, second)
    )
    later, earlier = np.divmod(pairs, len(distinct))
    if key == RESPONSE:
        return codes, distinct[np.column_stack([later, earlier])]
    points = cells.metric.coordinates(distinct) if key == PLACE else distinct
    gaps = (points[later] - points[earlier]).round(_DECIMALS) + 0
    merged, examples = combinations(np.atleast_2d(gaps.T))
    return merged[codes], gaps[examples]


def _correlations(
    kernels: Kernels, gaps: dict[Input, tuple[np.ndarray, np.ndarray]]
) -> Callable[[Factor, object], np.ndarray]:
    """From a factor and its argument to its correlation for each kind, whose gaps are given."""

    @cache
    def prepared(factor: Factor) -> list[Prepared]:
        values = gaps[factor.input][1]
        pieces = np.split(values, range(_STRIDE, len(values), _STRIDE))
        return [*map(kernels(factor).of_gaps, pieces)]

    @lru_cache(_KEPT)
    def correlations(factor: Factor, argument: object) -> np.ndarray:
        values = np.concatenate([each(argument)[:, 0] for each in prepared(factor)])
        return values.take(gaps[factor.input][0])

    return correlations


class Pairs:
    """For any terms that read what the given ones do.

    Parameters
    ----------
    index, real
        The positions of each block's cells, and which of them are not padding.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        cells: Rows,
        kernels: Kernels,
        index: np.ndarray,
        real: np.ndarray,
    ) -> None:
        lower = np.tril_indices(index.shape[1])
        both = (real[:, lower[0]] & real[:, lower[1]]).ravel()
        left, right = (index[:, each].ravel()[both] for each in lower)
        inputs = dict.fromkeys(factor.input for term in terms for factor in term.factors)
        gaps = {key: _distinct_gaps(key, cells, left, right) for key in inputs}
        names = dict.fromkeys(term.covariate for term in terms if term.covariate)
        loadings = {
            name: cells.loadings[name][left] * cells.loadings[name][right] for name in names
        }
        kinds, examples = combinations(
            [*(x for x, _ in gaps.values()), *loadings.values()], len(left)
        )

        self.count = len(examples)
        by_kind = {key: (codes[examples], values) for key, (codes, values) in gaps.items()}
        self._loadings = {name: each[examples] for name, each in loadings.items()}
        triangles = np.full(len(both), self.count, np.int32)
        triangles[both] = kinds
        #: For each entry of each block, its kind. Padding has a last one of its own.
        self._kinds = np.empty((*index.shape, index.shape[1]), np.int32)
        self._kinds[:, *lower] = self._kinds[:, *lower[::-1]] = triangles.reshape(len(index), -1)
        self._correlations = _correlations(kernels, by_kind)

    def covariances(self, term: Term) -> np.ndarray:
        """One term's, for each kind."""
        scale = term.sd**2 * (self._loadings[term.covariate] if term.covariate else 1.0)
        return prod(map(self._correlations, term.factors, term.arguments), start=scale)

    def matrices(self, by_kind: np.ndarray, blocks: slice = slice(None)) -> np.ndarray:
        """From ``(kinds + 1, ...)``, with the padding last, to ``(blocks, cells, cells, ...)``."""
        return by_kind.take(self._kinds[blocks], axis=0, mode="clip")
