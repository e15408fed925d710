"""The block engine's posterior at one value of the hyperparameters.

The low-rank part has a normal posterior, from Woodbury's identity. Given that part, the remainder
at a new row is kriged from the cells N around its patch. With the kriging weights w, and with h the
row's own weights on the knots, the error of the prediction is

    (h - F_N' w)' (the knots' error) + (the error of kriging the remainder),

and the two are taken as independent. A variance is right to second order in what the far cells
would add. Where solves are exact, the mean is the exact one, ``k' inv(K) y``. A draw is the mean
plus the error that the same weights make on a surface from the prior, which is Matheron's rule
(Journel and Huijbregts 1978, *Mining Geostatistics*, chapter 7).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import NamedTuple, TypeVar, cast

import jax
import numpy as np
from scipy import sparse

from bayesaq.algebra import lapack
from bayesaq.algebra.arrays import Array, batched, cholesky, jit, solve_lower
from bayesaq.algebra.kernels.base import distinct_points
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.vecchia.covariance import (
    BlockDiagonal,
    Design,
    Loads,
    SplitCovariance,
    kronecker_at_rows,
)
from bayesaq.algebra.vecchia.factor import knots_of
from bayesaq.engines.base import (
    Conditional,
    DrawBatch,
    Engine,
    HeldOutGroup,
    Part,
    RowMoments,
    Siblings,
    Stream,
)
from bayesaq.engines.blocks.query import PatchQuery
from bayesaq.engines.blocks.split import WalkLines
from bayesaq.engines.blocks.sums import prior_variances
from bayesaq.engines.blocks.surfaces import TermSurfaces
from bayesaq.engines.blocks.system import PRECISE, Arrangement, BlockSystem, Solved, batch_size
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime.resources import Result, after_the_first, workers_for

Kept = TypeVar("Kept")
#: The conditionals' factors and their low-rank draws are kept, up to so many bytes.
_FACTOR_BYTES, _DRAW_BYTES = 300e6, 120e6
#: The rows of a patch are predicted so many at a time.
_ROWS = 512


@jit
def _roots(design: Design, covariance: SplitCovariance, cells: Array) -> Array:
    return batched(lambda own: cholesky(covariance.remainder_among(design, own)))(cells)


class _Weights(NamedTuple):
    """Those of kriging some rows from some cells."""

    rows: np.ndarray
    cells: np.ndarray
    weights: np.ndarray  #: (rows, cells)


class _Kriged(NamedTuple):
    """Some rows of one patch."""

    rows: np.ndarray
    cells: np.ndarray
    root: np.ndarray  #: the Cholesky factor of the remainder among the cells
    white: np.ndarray  #: its inverse times their covariance with the rows, (cells, rows)

    def weights(self) -> _Weights:
        solved = lapack.solve_lower(self.root, self.white, transposed=True)
        return _Weights(self.rows, self.cells, solved.T)

    def of(self, columns: np.ndarray) -> np.ndarray:
        """The weights times ``(cells, columns)``. Whichever side is narrower is solved."""
        if len(self.rows) < columns.shape[1]:
            return self.weights().weights @ columns
        return self.white.T @ solve_lower(self.root, columns)


class PatchConditional(Conditional[PatchQuery]):
    """It keeps the solution for the data, and makes the large factor again if that is needed."""

    def __init__(
        self, engine: Engine, arrangement: Arrangement, parameters: Parameters, siblings: Siblings
    ) -> None:
        super().__init__(engine, parameters)
        self.arrangement, self.design, self.siblings = arrangement, arrangement.design, siblings
        system = self._system()
        self.covariances, self.data = system.covariance, system.data
        self.solved = system.solve_data()
        self.root = BlockDiagonal(jax.device_get(system.low_rank.root.blocks))
        #: S and J: ``S' S`` is the posterior covariance of the white values, and ``J = L S'``.
        self.inverse, self.spread = system.posterior_roots
        self._coefficients = system.coefficients(self.solved)
        ends = np.cumsum([0, *(each.shape[1] for each in self.root.blocks)])
        *self.spans, self.last = map(slice, ends, ends[1:])

    def _system(self) -> BlockSystem:
        make = partial(BlockSystem, self.arrangement, self.parameters)
        key = self.siblings.index, id(self.arrangement)
        return self.siblings.cache("factors", _FACTOR_BYTES)(key, make)

    def _keep(self, query: PatchQuery, name: str, make: Callable[[], Kept]) -> Kept:
        """Batches of draws come one after another, and share all that is not random."""
        if query.kept.get(name, (None,))[0] is not self:
            query.kept[name] = self, make()
        return cast("Kept", query.kept[name][1])

    def coefficients(self) -> Normal:
        return self._coefficients

    def _features(self, query: PatchQuery) -> dict[int, np.ndarray]:
        """For each low-rank block, how its distinct pairs load on its white values."""

        def find() -> dict[int, np.ndarray]:
            return {
                k: solve_lower(self.root.blocks[k], each.with_knots(self.parameters.terms).T).T
                for k, each in query.low_rank.items()
            }

        return self._keep(query, "features", find)

    def _low_rank_at(self, query: PatchQuery, white: np.ndarray) -> np.ndarray:
        """What white values, ``(values, columns)``, give the rows through the low-rank terms."""
        total = np.zeros((len(query.rows), white.shape[1]))
        for k, features in self._features(query).items():
            reach = query.low_rank[k]
            total += (
                reach.loads.loadings[:, None] * (features @ white[self.spans[k]])[reach.pairs[0]]
            )
        return total

    def _kriged(self, query: PatchQuery, use: Callable[[_Kriged], Result]) -> list[Result]:
        """Use each patch, on any core. Rows that want nothing of the remainder need no cells."""
        if not query.remainder:
            count = len(query.rows)
            return [
                use(_Kriged(rows, rows[:0], np.zeros((0, 0)), np.zeros((0, len(rows)))))
                for rows in np.array_split(np.arange(count), count // 2048 + 1)
            ]
        blocks = [
            (each.with_cells(self.parameters.terms), self.design.separable[k])
            for k, each in query.remainder.items()
        ]
        count = min(4 * batch_size(len(query.groups[0][1])), 64)

        def work(first: int) -> list[Result]:
            batch, results = query.groups[first : first + count], []
            index = np.array([cells for _, cells in batch], np.int32)
            index = np.resize(index, (count, index.shape[1]))
            roots = _roots(self.arrangement.on_device[0], self.covariances, index)
            for (rows, cells), root in zip(batch, np.asarray(roots), strict=False):
                seen = [(x, Loads(*(each[cells] for each in loads))) for x, loads in blocks]
                for some in np.array_split(rows, -(-len(rows) // _ROWS)):
                    cross = reduce(np.add, (covariance(some, loads) for covariance, loads in seen))
                    results.append(use(_Kriged(some, cells, root, solve_lower(root, cross.T))))
            return results

        batches = after_the_first(work, range(0, len(query.groups), count), workers_for(1e8))
        return [result for each in batches for result in each]

    def _weights(self, query: PatchQuery) -> tuple[np.ndarray, list[_Weights]]:
        """The cells that predict any of the rows, and the patches, with their cells among those."""

        def find() -> tuple[np.ndarray, list[_Weights]]:
            found = self._kriged(query, _Kriged.weights)
            cells = np.unique([each.cells for each in found])
            cells = cells[cells < len(self.data) - 1]  # The spare cell comes after them.
            return cells, [x._replace(cells=cells.searchsorted(x.cells)) for x in found]

        return self._keep(query, "weights", find)

    def _weighted(self, query: PatchQuery, values: np.ndarray) -> np.ndarray:
        """The kriging of columns of values at the cells of `_weights`."""
        result = np.empty((len(query.rows), values.shape[1]))
        values = np.pad(values, ((0, 1), (0, 0)))
        for rows, cells, weights in self._weights(query)[1]:
            result[rows] = weights @ values.take(cells, axis=0)
        return result

    def _residuals(self, columns: np.ndarray, solved: Solved) -> np.ndarray:
        """Columns of data less the fit of their low-rank part."""
        padded = np.pad(columns, ((0, len(self.data) - len(columns)), (0, 0)))
        return padded - self.design.spread(self.root @ solved.white)

    def _without_patches(self, query: PatchQuery, solved: Solved) -> np.ndarray:
        """What solved data move the rows by, but for any part that the patches have to give."""
        effects = self.parameters.coefficients.root @ solved.white[self.last]
        total = self._low_rank_at(query, solved.white) + query.fixed @ effects
        for k, reach in query.remainder.items() if self.arrangement.sizes.exact_solves else ():
            units, times, loadings = self.design.separable[k]
            tables = (
                reach.across_table(self.parameters.terms),
                reach.along_table(self.parameters.terms),
            )
            shape = tables[0].shape[1], tables[1].shape[1]
            to_grid = sparse.csr_array(
                (loadings, (units * shape[1] + times, np.arange(len(units)))),
                (shape[0] * shape[1], len(units)),
            )
            grid = (to_grid @ solved.alpha).reshape(*shape, -1)
            total += _kronecker_at_scattered_rows(*tables, grid, reach.loads)
        return total

    def _moved(self, query: PatchQuery, columns: np.ndarray, solved: Solved) -> np.ndarray:
        total = self._without_patches(query, solved)
        if query.remainder and not self.arrangement.sizes.exact_solves:
            cells = self._weights(query)[0]
            total += self._weighted(query, self._residuals(columns, solved)[cells])
        return total

    def _prior_means(self, query: PatchQuery) -> np.ndarray:
        return query.offset + query.fixed @ self.parameters.coefficients.mean

    def means(self, query: PatchQuery) -> np.ndarray:
        return self._prior_means(query) + self._moved(query, self.data, self.solved)[:, 0]

    def moments(self, query: PatchQuery, with_coefficients: bool = False) -> RowMoments:
        terms = self.parameters.terms
        mean = self._prior_means(query) + self._without_patches(query, self.solved)[:, 0]
        variance = np.zeros(len(mean))
        for reach in (*query.low_rank.values(), *query.remainder.values()):
            variance += reach.variances(terms)
        # Each row's error is these tables' rows times independent standard normals.
        tables = {}
        for k, features in self._features(query).items():
            reach = query.low_rank[k]
            variance -= reach.loads.loadings**2 * (features**2).sum(axis=1)[reach.pairs[0]]
            tables[k] = features @ self.inverse[:, self.spans[k]].T
        of_coefficients = self._coefficients.root
        crossed = np.empty(query.fixed.shape) if with_coefficients else None
        exact = self.arrangement.sizes.exact_solves
        residuals = None if exact else self._residuals(self.data, self.solved)

        def add_patch(kriged: _Kriged) -> None:
            rows, cells, _, white = kriged
            errors = np.zeros((len(rows), len(self.inverse)))
            if len(cells):
                knots = knots_of(self.design, cells[None])[0]
                knots = knots[knots < len(self.spread)]
                entries = np.append(knots, np.arange(-self.design.columns.shape[1], 0))
                errors = -kriged.of(self.design.among(cells, knots)) @ self.spread[entries]
            errors[:, self.last] += query.fixed[rows] @ of_coefficients
            for k, table in tables.items():
                reach = query.low_rank[k]
                errors += reach.loads.loadings[rows, None] * table[reach.pairs[0][rows]]
            variance[rows] += np.einsum("ij,ij->i", errors, errors) - np.vecdot(white.T, white.T)
            if residuals is not None:
                mean[rows] += kriged.of(residuals[cells])[:, 0]
            if crossed is not None:
                crossed[rows] = errors[:, self.last] @ of_coefficients.T

        self._kriged(query, add_patch)
        return RowMoments(mean, np.maximum(variance, 0), crossed)

    def _weights_of_sums(self, query: PatchQuery, weights: sparse.csr_array) -> sparse.csr_array:
        """The kriging weights of ``weights @ rows``: ``(sums, cells)``."""
        by_row = weights.T.tocsr()

        def summed(kriged: _Kriged) -> _Weights:
            own = by_row[kriged.rows]
            sums = np.unique(own.indices)
            return kriged._replace(rows=sums, white=kriged.white @ own[:, sums].toarray()).weights()

        # A product adds the patches' shares up without sorting them.
        patches = self._kriged(query, summed)
        sums = np.concatenate([each.rows for each in patches])
        cells = np.concatenate([np.tile(each.cells, len(each.rows)) for each in patches])
        values = np.concatenate([each.weights.ravel() for each in patches])
        starts = np.arange(len(sums) + 1) * len(patches[0].cells)
        shares = sparse.csr_array((values, cells, starts), (len(sums), len(self.data)))
        adding = sparse.eye_array(weights.shape[0], format="csc")[:, sums].tocsr()
        return (adding @ shares)[:, :-1]

    def variances_of_sums(self, query: PatchQuery, weights: sparse.csr_array) -> np.ndarray | None:
        """As `moments` finds them for single rows, with the sum of those rows' kriging weights."""
        if not query.remainder:  # Draws then need no cells, and are quick.
            return None
        problem, kriging = self.arrangement.split.problem, self._weights_of_sums(query, weights)
        near = np.flatnonzero(np.bincount(kriging.indices))
        cells = PatchQuery(self.arrangement, problem.cells.rows.take(near), Part.whole(problem))
        kriging = kriging[:, near].tocoo()
        variances = prior_variances(query, weights.tocoo(), cells, kriging, self.parameters.terms)
        if variances is None:
            return None
        noise = np.asarray(self.covariances.noise)[near][kriging.col]
        variances += np.bincount(kriging.row, noise * kriging.data**2, len(variances))

        # The rest of each sum's error is its row of this times independent standard normals.
        errors = -(kriging @ self.design.take(near).matrix(len(self.spread))) @ self.spread
        errors[:, self.last] += weights @ query.fixed @ self._coefficients.root
        for k, features in self._features(query).items():
            reach, rows = query.low_rank[k], np.arange(len(query.rows))
            on_pairs = sparse.csr_array((reach.loads.loadings, (rows, reach.pairs[0])))
            summed = weights @ on_pairs @ features
            variances -= np.vecdot(summed, summed)
            errors += summed @ self.inverse[:, self.spans[k]].T
        return np.maximum(variances + np.vecdot(errors, errors), 0)

    def _noise(self, batch: DrawBatch, cells: np.ndarray) -> np.ndarray:
        sds = np.sqrt(np.asarray(self.covariances.noise)[cells])
        return sds[:, None] * batch.white(Stream.READINGS, cells)

    def _low_rank_errors(self, batch: DrawBatch) -> tuple[np.ndarray, np.ndarray]:
        """Draws of the white values and of the coefficients, less their means."""
        posterior = self.coefficients()
        errors = batch.draw_coefficients(posterior) - posterior.mean[:, None]
        independent = batch.white(Stream.STATE, np.arange(len(self.inverse)))
        scales = np.linalg.norm(posterior.root, axis=1, keepdims=True)
        scales[scales == 0] = np.inf
        independent[self.last] = np.linalg.pinv(posterior.root / scales) @ (errors / scales)
        return self.inverse.T @ independent, errors

    def _held_out_sites(self, query: PatchQuery) -> np.ndarray | None:
        """All the sites, if cells are hidden and the rows are at sites, as in a validation."""
        if not self.arrangement.hides:
            return None
        sites = distinct_points(self.arrangement.split.problem.cells.rows.places)[0]
        return sites if np.isin(query.rows.places, sites).all() else None

    def _low_rank_draws(
        self, surfaces: TermSurfaces, wanted: frozenset[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The errors of the wanted blocks' white values, at the knots, and of the coefficients."""
        split, (white, coefficients) = self.arrangement.split, self._low_rank_errors(surfaces.batch)
        values, cells = self.root @ white, split.problem.cells.rows
        values[len(values) - len(self.root.blocks[-1]) :] = 0
        # A low-rank term is a surface from the prior, moved to agree with the draw at the knots.
        for k, own in enumerate(split.low_rank):
            # A walk's bridges are the surface less its lines.
            is_drawn_whole = isinstance(own, WalkLines)
            if is_drawn_whole or k in wanted:
                at_knots = surfaces.at(own.block.terms.positions, own.knot_rows(cells), False)
                white[self.spans[k]] -= solve_lower(self.root.blocks[k], at_knots)
                values[self.spans[k]] -= at_knots * is_drawn_whole
        return white, values, coefficients

    def draws(self, queries: Sequence[PatchQuery], batch: DrawBatch) -> list[np.ndarray]:
        split, cells = self.arrangement.split, self.arrangement.split.problem.cells.rows
        sites = self._keep(queries[0], "sites", partial(self._held_out_sites, queries[0]))
        surfaces = TermSurfaces(self.arrangement.kernels, self.parameters, batch, sites)
        wanted = frozenset(k for query in queries for k in query.low_rank)
        draw = partial(self._low_rank_draws, surfaces, wanted)
        if batch.coefficients is None and not self.arrangement.hides:  # Tiles of a map share them.
            key = self.siblings.index, batch.keys.tobytes(), batch.seed, wanted
            draw = partial(self.siblings.cache("low rank", _DRAW_BYTES), key, draw)
        white, values, coefficients = draw()
        results, remainder = [], [k for x in split.remainder for k in x.block.terms.positions]
        for query in queries:
            total = self._low_rank_at(query, white) + query.fixed @ coefficients
            if query.remainder:
                near = self._weights(query)[0]
                rows = cells.take(near)
                own, readings = surfaces.at_both(query.part.terms, query.rows, remainder, rows)
                readings += self.design.take(near).spread(values) + rows.fixed @ coefficients
                readings += self._noise(batch, near)
                total += own
                total -= self._weighted(query, readings)
            else:
                total += surfaces.at(query.part.terms, query.rows)
            results.append(self._keep(query, "means", partial(self.means, query))[:, None] + total)
        return results

    def simulate(self, batch: DrawBatch) -> np.ndarray:
        rows, root = self.arrangement.split.problem.cells.rows, self.parameters.coefficients.root
        surfaces = TermSurfaces(self.arrangement.kernels, self.parameters, batch)
        fixed = rows.fixed @ batch.draw_coefficients(Normal(np.zeros(len(root)), root))
        terms = surfaces.at(range(len(self.parameters.terms)), rows)
        return fixed + terms + self._noise(batch, np.arange(len(rows)))

    def krige(self, columns: np.ndarray, query: PatchQuery) -> np.ndarray:
        return self._moved(query, columns, self._system().solve(columns))

    def explain(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        alpha = self._system().solve(columns).alpha[: len(columns)]
        fall = columns.T @ alpha
        return self.data[: len(columns), 0] @ alpha, (fall + fall.T) / 2

    def held_out(self, groups: Sequence[np.ndarray]) -> Iterator[HeldOutGroup]:
        """A group that is one whole cell needs no solve of its own."""
        problem = self.arrangement.split.problem
        cells, cavities = problem.cells.of_rows, cache(lambda: self._system().cavities(self.solved))
        sizes = np.bincount(cells)
        for rows in groups:
            own = cells[rows]
            if np.ptp(own) or len(own) < sizes[own[0]]:
                yield from super().held_out([rows])
            else:
                yield HeldOutGroup(
                    problem.rows.offset[rows] + cavities()[0][own], cavities()[1][own]
                )

    def held_out_means(self, groups: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        cells = self.arrangement.split.problem.cells.of_rows
        if not any(np.ptp(cells[rows]) for rows in groups):
            return super().held_out_means(groups)
        return (own.means(query)[positions] for own, query, positions in map(self._without, groups))

    def covariance(self, left: PatchQuery, right: PatchQuery) -> np.ndarray:
        """The prior covariance, less the kriging of the right rows' covariance with the cells."""
        terms, root = self.parameters.terms, self.parameters.coefficients.root
        with_coefficients = root @ (right.fixed @ root).T
        between = left.fixed @ with_coefficients
        with_cells = self.arrangement.split.problem.cells.rows.fixed @ with_coefficients
        white = np.zeros((len(self.inverse), len(right.rows)))
        for k, features in self._features(right).items():
            reach = right.low_rank[k]
            white[self.spans[k]] = features[reach.pairs[0]].T * reach.loads.loadings
        with_cells += self.design.spread(self.root @ white)[:-1]
        for reach in right.remainder.values():
            with_cells += reach.with_cells(terms)(np.arange(len(right.rows)), reach.own.loads).T
        for ours, theirs in ((left.low_rank, right.low_rank), (left.remainder, right.remainder)):
            between += sum(ours[k].with_rows(theirs[k], terms) for k in ours.keys() & theirs.keys())
        # It is a small difference of large numbers, and so needs a tighter solve than a mean.
        solved = self._system().solve(with_cells, PRECISE / 100)
        return between - self._moved(left, with_cells, solved)


def _kronecker_at_scattered_rows(
    across: np.ndarray, along: np.ndarray, grid: np.ndarray, loads: Loads
) -> np.ndarray:
    """`kronecker_at_rows`, without the grid of points by times if the rows fill little of it."""
    if len(across) * len(along) <= 30 * len(loads.units):
        return kronecker_at_rows(across, along, grid, loads)
    by_time, result = np.tensordot(along, grid, (1, 1)), np.empty((len(loads.units), grid.shape[2]))
    order = np.argsort(loads.times, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(loads.times[order])) + 1):
        result[rows] = across[loads.units[rows]] @ by_time[loads.times[rows[0]]]
    return loads.loadings[:, None] * result
