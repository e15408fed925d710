"""Draws of the terms before any data, at any rows."""

from collections.abc import Collection, Iterable
from math import prod

import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.base import (
    Kernel,
    Prepared,
    Stationary,
    distinct_points,
    realise_product,
)
from bayesaq.algebra.keyed import Source, combine
from bayesaq.algebra.vecchia.covariance import root_of
from bayesaq.engines.base import DrawBatch, Stream
from bayesaq.factors.base import PLACE, Factor
from bayesaq.latent.problem import Kernels
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters

#: A term is drawn on the grid of its factors' distinct points, which may hold so many numbers.
_MOST_NUMBERS = 4_000_000
_LEAST_ROWS = 64


class _AtSites(Kernel):
    """A field that is wanted at a few sorted sites alone, and is drawn by its Cholesky factor."""

    def __init__(self, kernel: Kernel, sites: np.ndarray) -> None:
        self.kernel, self.sites, self.width = kernel, sites, len(sites)

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        return self.kernel.between(left, right)

    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        root = root_of(self.between(self.sites, self.sites)(parameter))
        return np.tensordot(root[self.sites.searchsorted(points)], source(np.arange(self.width)), 1)


class TermSurfaces:
    """A batch of draws from the prior. A point's value does not depend on the other points.

    ``sites`` are the only places that will be asked for, in order, if those are known.
    """

    def __init__(
        self,
        kernels: Kernels,
        parameters: Parameters,
        batch: DrawBatch,
        sites: np.ndarray | None = None,
    ) -> None:
        self.kernels, self.terms, self.batch, self.sites = kernels, parameters.terms, batch, sites

    def _kernel(self, factor: Factor) -> Kernel:
        """A few sites take fewer random numbers than Fourier features do."""
        kernel, sites = self.kernels(factor), self.sites
        if sites is None or factor.inputs != (PLACE,) or not isinstance(kernel, Stationary):
            return kernel
        return _AtSites(kernel, sites) if len(sites) < kernel.width else kernel

    def _product(self, index: int, points: list[np.ndarray]) -> np.ndarray:
        """A term's factors at some rows. Too large a grid is halved along its last factor."""
        term, count = self.terms[index], len(points[0])
        kernels, found = [*map(self._kernel, term.factors)], [*map(distinct_points, points)]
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

    def _term(self, index: int, *sets: Rows, loaded: bool = True) -> np.ndarray:
        """One term at some sets of rows in turn."""
        term = self.terms[index]
        points = [np.concatenate([x.points(rows.inputs) for rows in sets]) for x in term.factors]
        loadings = [rows.loading(term.covariate if loaded else None) for rows in sets]
        values = self._product(index, points)
        values *= float(term.sd) * np.concatenate(loadings)[:, None]
        return values

    def at(self, positions: Iterable[int], rows: Rows, loaded: bool = True) -> np.ndarray:
        """The sum of some terms, ``(rows, draws)``, with or without the covariates on them."""
        total = np.zeros((len(rows), len(self.batch.keys)))
        for index in positions:
            total += self._term(index, rows, loaded=loaded)
        return total

    def at_both(
        self, positions: Collection[int], rows: Rows, others: Collection[int], near: Rows
    ) -> tuple[np.ndarray, np.ndarray]:
        """`at` for some rows, and for other terms at the cells near them.

        If the rows have most of those cells' times, one set of paths in time serves both.
        """
        times = (
            [len(distinct_points(x)[0]) for x in (own, theirs)]
            for own, theirs in zip(rows.occasions[1:], near.occasions[1:], strict=True)
        )
        shared = {*positions} & {*others} if all(2 * a > b for a, b in times) else set()
        at_rows = self.at([k for k in positions if k not in shared], rows)
        at_near = self.at([k for k in others if k not in shared], near)
        for index in sorted(shared):
            values = self._term(index, rows, near)
            at_rows += values[: len(rows)]
            at_near += values[len(rows) :]
        return at_rows, at_near
