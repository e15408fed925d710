"""Predictions once something beyond the readings has told of some averages of the field.

Given the readings and the hyperparameters, the averages are ``m + R z``, with z standard normal.
Other information, such as where the monitors were put, changes the distribution of z. Given z,
everything else is as the readings left it: normal, and moved by its regression on z,

    E(f | z) = E(f) + B z,    Var(f | z) = Var(f) - B B',    B = Cov(f, z).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesaq.algebra import lapack
from bayesaq.algebra.regression import Normal
from bayesaq.engines.base import (
    Conditional,
    DrawBatch,
    Engine,
    EngineWrapper,
    Part,
    Query,
    RowMoments,
    Siblings,
)
from bayesaq.latent.rows import Rows
from bayesaq.prediction.averages import Averages
from bayesaq.prediction.predictive import Predictive
from bayesaq.programs.parameters import Parameters

#: A tile has at most this many covariances with the averages.
_TILE_NUMBERS = 8_000_000


class _AveragesQuery(Query):
    """Another query, which remembers its last covariance with the averages."""

    def __init__(self, inner: Query, averages: Averages) -> None:
        super().__init__(inner.rows, inner.part)
        self.inner, self._covariance = inner, averages.covariance_with(inner)
        self._last: tuple[Parameters, np.ndarray] | None = None

    def with_averages(self, conditional: Conditional) -> np.ndarray:
        if self._last is None or self._last[0] is not conditional.parameters:
            self._last = conditional.parameters, self._covariance(conditional)
        return self._last[1]


class _AveragesEngine(EngineWrapper):
    def __init__(
        self, inner: Engine, averages: Averages, white: np.ndarray, members: np.ndarray
    ) -> None:
        super().__init__(inner)
        self.averages, self.white, self.members = averages, white, members
        self.interpolable = False

    @cached_property
    def averaged(self) -> tuple[Query, sparse.csr_array]:
        """A query of the rows that are averaged, and the matrix that averages them."""
        rows, owners, weights = self.averages.rows()
        order = np.argsort(self.problem.times_of(rows), kind="stable")
        matrix = sparse.csr_array((weights[order], (owners[order], np.arange(len(order)))))
        return self.inner.query(rows.take(order), self.averages.field), matrix

    def query(self, rows: Rows, part: Part) -> _AveragesQuery:
        return _AveragesQuery(self.inner.query(rows, part), self.averages)

    def condition(
        self, parameters: Parameters, siblings: Siblings | None = None
    ) -> "_AveragesConditional":
        siblings = siblings or Siblings()
        return _AveragesConditional(self, self.inner.condition(parameters, siblings), siblings)

    def tile_rows(self, conditionals: int) -> int:
        return _TILE_NUMBERS // len(self.averages.places)


class _AveragesConditional(Conditional[_AveragesQuery]):
    """Its moments are those of the draws of z. What concerns the readings alone stays as it was."""

    def __init__(self, engine: _AveragesEngine, plain: Conditional, siblings: Siblings) -> None:
        super().__init__(engine, plain.parameters)
        self.engine, self.plain, self.siblings = engine, plain, siblings
        self.z = np.concatenate(engine.white[engine.members == siblings.index])
        cache = siblings.cache("averages", np.inf)
        self.mean, self.inverse_root = cache(siblings.index, self._whitening)

    def _whitening(self) -> tuple[np.ndarray, np.ndarray]:
        mean, root = self.engine.averages.posterior(self.plain)[0]
        return mean, lapack.invert_lower(root).astype(np.float32)

    def _slopes(self, query: _AveragesQuery) -> np.ndarray:
        """B', which is ``(averages, rows)``."""
        covariance = query.with_averages(self.plain).astype(np.float32)
        return lapack.times_lower(self.inverse_root, covariance.T)

    def means(self, query: _AveragesQuery) -> np.ndarray:
        return self.plain.means(query.inner) + self.z.mean(axis=0) @ self._slopes(query)

    def moments(self, query: _AveragesQuery, with_coefficients: bool = False) -> RowMoments:
        (mean, variance, _), slopes = self.plain.moments(query.inner), self._slopes(query)
        shifts = self.z @ slopes
        unexplained = np.maximum(variance - np.einsum("ij,ij->j", slopes, slopes), 0)
        return RowMoments(mean + shifts.mean(axis=0), unexplained + shifts.var(axis=0))

    def covariance(self, left: _AveragesQuery, right: _AveragesQuery) -> np.ndarray:
        change = np.cov(self.z.T, bias=True) - np.eye(self.z.shape[1])
        plain = self.plain.covariance(left.inner, right.inner)
        return plain + self._slopes(left).T @ change @ self._slopes(right)

    def draws(self, queries: Sequence[_AveragesQuery], batch: DrawBatch) -> list[np.ndarray]:
        """Each plain draw, moved by the gap between its own averages and a given draw of them."""

        def gaps() -> np.ndarray:
            (query, matrix), white = self.engine.averaged, self.engine.white
            own = (matrix @ self.plain.draws([query], batch)[0]).T
            turns = batch.numbers // len(self.engine.members) % white.shape[1]
            gap = white[batch.member, turns] - (own - self.mean) @ self.inverse_root.T
            return gap @ self.inverse_root

        weights = self.siblings.cache("gaps", 2e8)((batch.member, batch.keys.tobytes()), gaps)
        plain = self.plain.draws([query.inner for query in queries], batch)
        pairs = zip(plain, queries, strict=True)
        return [values + query.with_averages(self.plain) @ weights.T for values, query in pairs]

    def coefficients(self) -> Normal:
        return self.plain.coefficients()

    def krige(self, columns: np.ndarray, query: _AveragesQuery) -> np.ndarray:
        return self.plain.krige(columns, query.inner)

    def explain(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.plain.explain(columns)

    def simulate(self, batch: DrawBatch) -> np.ndarray:
        return self.plain.simulate(batch)


def conditioned_on_averages(plain: Predictive, averages: Averages, white: np.ndarray) -> Predictive:
    """The predictive distribution in which the averages have a given distribution.

    Parameters
    ----------
    white
        Draws of z for each member of the mixture, ``(members, draws, averages)``.
    """
    engine = _AveragesEngine(plain.engine, averages, white, plain.members)
    return Predictive(engine, plain.points, plain.members, plain.noise)
