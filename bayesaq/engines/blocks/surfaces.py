"""Draws of the terms before any data, at any rows."""

from collections.abc import Iterable
from math import prod

import numpy as np

from bayesaq.algebra.kernels.base import distinct_points, realise_product
from bayesaq.algebra.keyed import combine
from bayesaq.engines.base import DrawBatch, Stream
from bayesaq.latent.problem import Kernels
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters

#: A term is drawn on the grid of its factors' distinct points, which may hold so many numbers.
_MOST_NUMBERS = 4_000_000
_LEAST_ROWS = 64


class TermSurfaces:
    """A batch of draws from the prior. A point's value does not depend on the other points."""

    def __init__(self, kernels: Kernels, parameters: Parameters, batch: DrawBatch) -> None:
        self.kernels, self.terms, self.batch = kernels, parameters.terms, batch

    def _product(self, index: int, points: list[np.ndarray]) -> np.ndarray:
        """A term's factors at some rows. Too large a grid is halved along its last factor."""
        term, count = self.terms[index], len(points[0])
        kernels, found = [*map(self.kernels, term.factors)], [*map(distinct_points, points)]
        sizes = (max(k.width, len(each[0])) for k, each in zip(kernels, found, strict=True))
        if prod(sizes) * len(self.batch.keys) > _MOST_NUMBERS and count > _LEAST_ROWS:
            result = np.empty((count, len(self.batch.keys)))
            for half in np.array_split(np.argsort(found[-1][1], kind="stable"), 2):
                result[half] = self._product(index, [each[half] for each in points])
            return result
        distinct, positions = zip(*found, strict=True)
        keys = combine(Stream.REMAINDER, index, self.batch.keys)
        parts = list(zip(kernels, term.arguments, distinct, strict=True))
        return realise_product(parts, keys, int(combine(self.batch.seed, index)[0]))[positions]

    def at(self, positions: Iterable[int], rows: Rows, loaded: bool = True) -> np.ndarray:
        """The sum of some terms, ``(rows, draws)``, with or without the covariates on them."""
        total = np.zeros((len(rows), len(self.batch.keys)))
        for index in positions:
            term = self.terms[index]
            values = term.sd * self._product(index, [x.points(rows.inputs) for x in term.factors])
            total += values * rows.loading(term.covariate)[:, None] if loaded else values
        return total
