"""A problem in blocks, and its linear system at one value of the hyperparameters."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple, Self

import jax
import numpy as np

from bayesaq.algebra.arrays import Array, jit, on_accelerator, solve_lower
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.vecchia import factor, neighbours
from bayesaq.algebra.vecchia.conjugate import MOST_ITERATIONS, conjugate_gradients
from bayesaq.algebra.vecchia.covariance import BlockDiagonal, Design, SplitCovariance
from bayesaq.algebra.vecchia.factor import Precision, RowBlocks
from bayesaq.engines.blocks.split import SplitKernels, TermSplit
from bayesaq.engines.plan import BlockSizes
from bayesaq.families.base import MeanAndVariance
from bayesaq.latent.observations import Observations
from bayesaq.latent.problem import Kernels
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime.resources import BoundedCache

#: One batch has matrices of about so many entries in all: what fits a processor's cache,
#: or else what fills an accelerator.
_BATCH_ENTRIES, _ACCELERATOR_ENTRIES = 80_000, 40_000_000
#: A patch serves while this share of its cells is not hidden.
_LEAST_SEEN = 0.7
#: From so many cells, folds make do with fewer neighbours.
_MANY_CELLS = 20_000
#: A solve that takes so many iterations calls for more neighbours.
_PATIENCE = 300
#: The root mean square of a solve's standardised residuals, if predictions are to rest on it.
PRECISE = 2e-5

covariance_of = jit(SplitKernels.__call__)
whitening_of, _woodbury_of = jit(factor.whitening_of), jit(factor.woodbury_of)
_leave_one_out = jit(factor.leave_one_out)


def low_rank_of(covariance: SplitCovariance, whitening: factor.Whitening) -> factor.Woodbury:
    """Raises `numpy.linalg.LinAlgError` if the covariance is not positive definite."""
    low_rank = _woodbury_of(covariance, whitening.log_determinant, whitening.gram)
    if not np.isfinite(low_rank.reduced.log_determinant):
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    return low_rank


def batch_size(rows: int) -> int:
    """How many matrices of so many rows to factorise at once."""
    entries = _ACCELERATOR_ENTRIES if on_accelerator() else _BATCH_ENTRIES
    return max(entries // rows**2, 1)


@dataclass(frozen=True, eq=False)
class Arrangement:
    """The cells in blocks and in patches, with their observations.

    Attributes
    ----------
    width
        Solves take so many columns at a time.
    shared, own
        What has been worked out for any observations of the cells, and for those of the same cells.
    """

    split: TermSplit
    kernels: Kernels
    sizes: BlockSizes
    width: int
    observations: Observations
    shared: BoundedCache = field(default_factory=lambda: BoundedCache(np.inf))
    own: BoundedCache = field(default_factory=lambda: BoundedCache(np.inf))

    def observing(self, observations: Observations) -> Self:
        """With other observations, perhaps of other cells."""
        same = observations.weights is self.observations.weights
        return replace(
            self, observations=observations, own=self.own if same else BoundedCache(np.inf)
        )

    @property
    def hides(self) -> bool:
        """Whether any cell is hidden."""
        return not self.observations.weights[:-1].all()

    @property
    def is_fold(self) -> bool:
        """Whether neighbours serve only for hidden cells' variances, so that fewer will do."""
        return self.hides and self.sizes.exact_solves and len(self.design.columns) > _MANY_CELLS

    @cached_property
    def design(self) -> Design:
        return self.split.design(self.observations)

    @cached_property
    def on_device(self) -> tuple[Design, Observations]:
        return jax.device_put((self.design, self.observations))

    @property
    def split_kernels(self) -> SplitKernels:
        return self.shared(
            "kernels", lambda: jax.device_put(self.split.kernels(self.kernels, self.sizes.tabled))
        )

    def covariance(self, parameters: Parameters) -> SplitCovariance:
        # Python's floats and NumPy's would each have the function compiled.
        numbers = jax.tree.map(lambda each: np.asarray(each, float), parameters)
        return covariance_of(self.split_kernels, self.on_device[1], numbers)

    def _batched(self, others: np.ndarray, own: np.ndarray) -> RowBlocks:
        design = self.design
        if self.hides:  # Blocks serve whatever is hidden.
            design = self.split.design(
                self.split.problem.observations(self.split.problem.weights, 1)
            )
        others, own = (each % len(design.columns) for each in (others, own))
        batch = batch_size(others.shape[1] + own.shape[1])
        return jax.device_put(RowBlocks.of(design, others, own, batch))

    def blocks(self, count: int | None = None) -> RowBlocks:
        """The blocks with so many neighbours, by default those of the plan. They grow alike."""
        wanted = self.sizes.neighbours if count is None else count

        def arrange() -> RowBlocks:
            geometry = self.split.geometry
            rows = self.sizes.rows * max(wanted, 1) // max(self.sizes.neighbours, 1)
            own = neighbours.ordered_blocks(geometry, min(rows, len(geometry.points)))
            earlier = min(wanted, own.size - own.shape[1])
            return self._batched(neighbours.earlier_neighbours(geometry, own, earlier), own)

        return self.shared(("blocks", wanted), arrange)

    def _patches(self, cells: np.ndarray, rows: int) -> neighbours.Patches:
        return neighbours.Patches(self.split.geometry, cells, min(rows, len(cells)))

    def groups(self, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The positions of some points in each patch, with the cells that predict them.

        A patch that has lost too many cells to hiding gives way to patches of the others alone.
        """
        seen, everything = self.observations.weights > 0, np.arange(len(self.split.geometry.points))
        reach = self.sizes.patch_neighbours // (2 if self.is_fold else 1)
        size, others = reach // 4, min(reach, max(len(everything) - reach // 4, 0))
        left = np.arange(len(points))
        groups: list[tuple[np.ndarray, np.ndarray]] = []
        for cache, cells in ((self.shared, everything), (self.own, np.flatnonzero(seen))):
            patches = cache(("patches", size), partial(self._patches, cells, size))
            leaves = patches.tree.locate(points[left])
            order = np.argsort(leaves, kind="stable")
            touched, firsts = np.unique(leaves[order], return_index=True)
            near = patches.predictors(touched, others)
            near = np.pad(
                near, ((0, 0), (0, min(size, len(everything)) - patches.size)), constant_values=-1
            )
            sound = seen[near].sum(axis=1) >= _LEAST_SEEN * (near >= 0).sum(axis=1)
            found = zip(np.split(left[order], firsts[1:]), near % len(seen), strict=True)
            groups += compress(found, sound)
            if not len(left := left[np.isin(leaves, touched[~sound])]):
                break
        return groups

    @property
    def surrounded(self) -> RowBlocks:
        """Blocks with neighbours on all sides."""

        def arrange() -> RowBlocks:
            cells = np.arange(len(self.split.geometry.points))
            wanted = 3 * self.sizes.climbing_neighbours // 2
            patches = self._patches(cells, wanted // 2 or self.sizes.rows)
            own = patches.tree.leaves
            count = min(wanted, own.size - own.shape[1])
            return self._batched(patches.around_rows(count), own)

        return self.shared("surrounded", arrange)


class Solved(NamedTuple):
    """Columns of data y, solved. `BlockSystem.solve_data` may give only ``white``."""

    alpha: Array  #: inv(K) y
    white: Array  #: the posterior mean of the low-rank part's white values
    fitted: Array  #: that of the terms and the coefficients' effect, at the cells
    #: The steps and the residuals' lengths of any conjugate gradients.
    strides: Array
    lengths: Array


@jit
def _solve_exactly(
    covariance: SplitCovariance,
    precision: Precision,
    columns: Array,
    start: Array,
    tolerance: Array,
    patience: Array,
) -> tuple[Solved, Array]:
    found = conjugate_gradients(covariance, precision, columns, start, tolerance, patience)
    alpha, residual, _, count, strides, lengths = found
    # A vague prior hides a coefficient's error from the iterations, so the residual is fitted too.
    design, root = precision.design, precision.low_rank.root
    missed = precision.fit(precision.whiten(residual))
    white = root.transposed() @ design.gather(alpha, covariance.size) + missed
    fitted = columns - residual - covariance.noise[:, None] * alpha + design.spread(root @ missed)
    return Solved(alpha, white, fitted, strides, lengths), count


@jit
def _solve_roughly(noise: Array, precision: Precision, columns: Array) -> Solved:
    alpha, none = precision(columns), columns[:0]
    fitted = columns - noise[:, None] * alpha
    return Solved(alpha, precision.fit(precision.whiten(columns)), fitted, none, none)


@jit
def _posterior_roots(root: BlockDiagonal, cholesky_factor: Array) -> tuple[Array, Array]:
    inverse = solve_lower(cholesky_factor, jax.numpy.eye(len(cholesky_factor)))
    return inverse, root @ inverse.T


class BlockSystem:
    """The cells' covariance K at one value of the hyperparameters, and its approximate inverse.

    Attributes
    ----------
    neighbours
        Those of each block. They are doubled if a solve shows that the approximation is poor.
    iterations
        The most that a solve has taken with those.
    """

    def __init__(
        self,
        arrangement: Arrangement,
        parameters: Parameters,
        neighbours: int | None = None,
        covariance: SplitCovariance | None = None,
    ) -> None:
        self.arrangement, self.parameters = arrangement, parameters
        self.covariance = covariance or arrangement.covariance(parameters)
        sizes = arrangement.sizes
        usual = sizes.climbing_neighbours if arrangement.is_fold else sizes.neighbours
        self._factorise(neighbours or usual)

    def _whitening(self, weights: type | None) -> factor.Whitening:
        design, blocks = self.arrangement.on_device[0], self.arrangement.blocks(self.neighbours)
        return whitening_of(design, blocks, self.covariance, weights=weights)

    def _factorise(self, neighbours: int) -> None:
        self.neighbours, self.iterations, exact = neighbours, 0, self.arrangement.sizes.exact_solves
        vars(self).pop("posterior_roots", None)
        # A preconditioner needs few digits. Otherwise W is seldom needed at all.
        whitening = self._whitening(np.float32 if exact else None)
        self.low_rank = low_rank_of(self.covariance, whitening)
        self._weights = whitening.rows if exact else None

    @property
    def precision(self) -> Precision:
        if self._weights is None:
            self._weights = self._whitening(np.float64).rows
        design, blocks = self.arrangement.on_device[0], self.arrangement.blocks(self.neighbours)
        return Precision(design, blocks, self._weights, self.low_rank)

    @property
    def nbytes(self) -> int:
        """About what it holds, once it has W."""
        entry = 4 if self.arrangement.sizes.exact_solves else 8
        return entry * len(self.data) * 3 * self.neighbours // 2

    @cached_property
    def data(self) -> np.ndarray:
        """The observations less their prior mean, as one column."""
        return self.arrangement.design.columns @ np.asarray(self.covariance.mix)[:, None]

    def _iterate(self, columns: np.ndarray, start: np.ndarray, tolerance: float) -> Solved:
        last = self.neighbours >= self.arrangement.sizes.most_neighbours
        patience, system = MOST_ITERATIONS if last else _PATIENCE, (self.covariance, self.precision)
        solved, steps = _solve_exactly(*system, columns, start, tolerance, patience)
        if steps < patience and np.isfinite(solved.white).all():
            self.iterations = max(self.iterations, int(steps))
            return solved
        if last:
            raise np.linalg.LinAlgError("Conjugate gradients did not converge.")
        self._factorise(2 * self.neighbours)
        return self._iterate(columns, start, tolerance)

    def solve(
        self,
        columns: np.ndarray,
        tolerance: float | None = PRECISE,
        start: np.ndarray | None = None,
    ) -> Solved:
        """Solve ``(cells, columns)``. Without a tolerance, the approximate inverse does it."""
        count, parts = columns.shape[1], []
        width = 1 if count == 1 else self.arrangement.width
        padding = (0, len(self.data) - len(columns)), (0, -count % width)
        seen = self.arrangement.observations.weights[:, None] > 0
        columns = np.pad(columns, padding) * seen
        start = (
            np.zeros_like(columns) if start is None else np.pad(start, ((0, 0), padding[1])) * seen
        )
        for some in (slice(first, first + width) for first in range(0, count, width)):
            if tolerance is None or not self.arrangement.sizes.exact_solves:
                parts.append(
                    _solve_roughly(self.covariance.noise, self.precision, columns[:, some])
                )
                continue
            parts.append(self._iterate(columns[:, some], start[:, some], tolerance))
        return Solved(*(np.hstack(each)[:, :count] for each in zip(*parts, strict=True)))

    def solve_data(self, tolerance: float = PRECISE, start: np.ndarray | None = None) -> Solved:
        """Unless solves are exact, this finds only the white values, which need no W."""
        if self.arrangement.sizes.exact_solves:
            return self.solve(self.data, tolerance, start)
        white = jax.device_get(self.low_rank).white_means(np.asarray(self.covariance.mix))
        return Solved(None, white[:, None], None, None, None)

    @cached_property
    def posterior_roots(self) -> tuple[np.ndarray, np.ndarray]:
        """S and J: ``S' S`` is the covariance of the white values, and ``J J'`` that of F's."""
        return jax.device_get(_posterior_roots(*self.low_rank[:2]))

    def coefficients(self, solved: Solved) -> Normal:
        """Their posterior, given the solved data. Their white values come last."""
        (mean, root), inverse = self.parameters.coefficients, self.posterior_roots[0]
        last = slice(len(inverse) - root.shape[1], None)
        return Normal(mean + root @ solved.white[last, 0], root @ inverse[last, last].T)

    @property
    def values(self) -> np.ndarray:
        """The cells' observations, less the offset."""
        regression = self.arrangement.observations.regression
        return regression.columns @ np.append(1, regression.shift)

    def cavities(self, solved: Solved) -> MeanAndVariance:
        """Each cell's predictor, less the offset, given the other cells."""
        arrangement, root = self.arrangement, self.posterior_roots[1]
        low = BlockDiagonal(jax.device_get(self.low_rank.root.blocks)) @ solved.white
        residuals = (self.data - arrangement.design.spread(low))[:, 0]
        patches = arrangement.on_device[0], arrangement.surrounded, self.covariance
        diagonal, alpha = jax.device_get(_leave_one_out(*patches, root @ root.T, residuals))
        noise, data = np.asarray(self.covariance.noise), self.data[:, 0]
        fitted = data - noise * alpha
        if arrangement.sizes.exact_solves:
            alpha, fitted = solved.alpha[:, 0], solved.fitted[:, 0]
        variances = noise * (1 / np.clip(noise * diagonal, 1e-9, 1 - 1e-12) - 1)
        return self.values - data + fitted - variances * alpha, variances

    def cell_moments(self, solved: Solved) -> MeanAndVariance:
        """The same given all the cells. Dividing its observation out again loses no digits."""
        (means, variances), noise = self.cavities(solved), np.asarray(self.covariance.noise)
        gains = variances / (variances + noise)
        return means + gains * (self.values - means), gains * noise
