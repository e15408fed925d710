"""The panel solver: Kronecker algebra and preconditioned conjugate gradients.

Were every site read at every time with equal noise, the readings' covariance would be a sum of
Kronecker products,

    A (x) T + B (x) 11' + base I,

where A is the dynamic block's covariance among the sites, T its correlation in time, and B the
static block's covariance. In the eigenvectors that A and B share, that is one Markov chain for
each eigenvector, so its inverse P costs two matrix products and a tridiagonal solve (compare
Saatçi 2011, *Scalable Inference for Structured Gaussian Process Models*, PhD thesis, Cambridge).

A real panel has missing cells, noise beyond the base, and a trend. With y the cells' mean readings,
S their covariance, and Q the precision of the trend m,

    y' inv(S) y = min over u and m of  (y + u - m)' P (y + u - m) + u' D u + m' Q m,

where the diagonal D is one over each cell's variance beyond the base, and zero where it is missing.
Preconditioned conjugate gradients (Hestenes and Stiefel 1952, *J. Res. Natl. Bur. Stand.* 49,
409-436) find the minimum, at which ``alpha = P (y + u - m)`` is ``inv(S) y``: see
`kronecker_preconditioner`. They give no determinant, so a fit follows the score: see
`kronecker_derivatives`.

Arrays on the panel are ``(sites, columns, times)``, in float32.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from bayesaq.algebra import lapack
from bayesaq.algebra.solvers.chains import Chain, ChainBands, Tridiagonal, across
from bayesaq.algebra.solvers.kronecker_preconditioner import CellPreconditioner
from bayesaq.algebra.solvers.system import Cost, Layout, System

#: Tolerances: the relative error in ``y' inv(S) y`` at which conjugate gradients stop.
FAIR, TIGHT = 1e-5, 1e-8
#: A warm start's error must shrink by at least this factor.
_WARM_START_REDUCTION = 1e-3
#: A variance of this share of the noise's is negligible, even if it lasts through all the times.
_NEGLIGIBLE = 0.01
_MOST_ITERATIONS = 2000
_USUAL_ITERATIONS = 25
#: So many cells at a time stay in the processor's cache.
_CHUNK = 150_000


@dataclass(frozen=True)
class Panel:
    """One block of sites that varies in time, at most one static one, and a trend."""

    times: np.ndarray
    sites: int
    slots: np.ndarray  #: each row's place in ``(sites, times)``, flattened
    #: The positions of those blocks.
    dynamic: int
    static: int | None
    trend: int | None

    @classmethod
    def suits(cls, layout: Layout) -> bool:
        """Whether the blocks are of those kinds. Their covariances must commute as well."""
        wide = [block for block in layout.blocks if block.size > 1]
        narrow = [block for block in layout.blocks if block.size == 1]
        return (
            sorted(block.static for block in wide) in ([False], [False, True])
            and all(not x.walk and np.array_equal(x.units, wide[0].units) for x in wide)
            and len(narrow) <= 1
            and all(not x.static and (not x.walk or x.walk.order == 1) for x in narrow)
            and all((block.loadings == 1).all() for block in layout.blocks)
            and len(np.unique(layout.times)) > 1
        )

    @classmethod
    def plan(cls, layout: Layout) -> Self:
        """Find the blocks of a layout that `suits`, and each row's cell."""
        kinds = {(block.size > 1, block.static): k for k, block in enumerate(layout.blocks)}
        dynamic = kinds[True, False]
        times, time_index = np.unique(layout.times, return_inverse=True)
        sites, slots = layout.blocks[dynamic].size, layout.blocks[dynamic].units * len(times)
        others = kinds.get((True, True)), kinds.get((False, False))
        return cls(times, sites, (slots + time_index).astype(np.int32), dynamic, *others)

    @property
    def size(self) -> int:
        """The number of cells: sites by times."""
        return self.sites * len(self.times)

    @cached_property
    def shared(self) -> np.ndarray:
        """The rows that have others in their cell."""
        return np.flatnonzero(np.bincount(self.slots)[self.slots] > 1)

    def cost(self, columns: int) -> Cost:
        """The seconds that one column's solve takes, and the memory of a fit."""
        seconds = _USUAL_ITERATIONS * self.size * (2.5e-8 + 4.5e-11 * self.sites)
        return Cost(seconds, self.size * (400 + 20 * columns) + 150 * self.sites**2)

    def chunks(self, count: int) -> list[slice]:
        """Groups of columns to solve together."""
        step = max(_CHUNK // self.size, 1)
        return [slice(start, min(start + step, count)) for start in range(0, count, step)]

    def at_rows(self, values: np.ndarray) -> np.ndarray:
        """From the panel to ``(rows, columns)``."""
        return values.transpose(0, 2, 1).reshape(self.size, -1)[self.slots]


class Solution(NamedTuple):
    """The solve for some columns of data. Every array has the columns on its second axis."""

    #: u: what is added to each cell to complete the panel, and then a last row for the trend.
    unknowns: np.ndarray
    residuals: np.ndarray  #: that complete panel, less the trend
    alpha: np.ndarray  #: P times the residuals, which is inv(S) y summed by cell
    contrasts: np.ndarray  #: each row that shares a cell, less the mean of the rows in it

    @classmethod
    def join(cls, parts: Iterable["Solution"]) -> "Solution":
        return cls(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))

    def mix(self, weights: np.ndarray) -> "Solution":
        """The solution for ``columns @ weights``."""
        *panels, contrasts = self
        mixed = [np.matmul(weights.T.astype(np.float32), each) for each in panels]
        return Solution(mixed[0], mixed[1], mixed[2], contrasts @ weights)


def dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inner product of each column of one panel with the same column of the other."""
    return np.einsum("ict,ict->ic", left, right).sum(axis=0, dtype=float)


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.matmul(left, right.mT).sum(axis=0, dtype=float)


def _spectra(
    dynamic: np.ndarray, static: np.ndarray, negligible: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The eigenvectors that two covariances share, and the eigenvalues of each.

    Float32 takes half the time. It serves where its error in an eigenvalue is negligible.
    """
    both, scale = dynamic, 1.0
    if static.any():
        both = dynamic + static * (scale := dynamic.trace() / static.trace())
    error = np.finfo(np.float32).eps * np.linalg.norm(both) * max(1, 1 / scale)
    both = both.astype(np.float32 if error < negligible else float)
    sums, basis = lapack.eigh(both)
    if not static.any():
        return basis, sums.astype(float), np.zeros(len(sums))
    variances = np.einsum("ij,ij->j", basis, dynamic.astype(basis.dtype) @ basis, dtype=float)
    return basis, variances, (sums - variances) / scale


class PanelSystem:
    """A panel at one value of the hyperparameters.

    Kriging weights magnify errors in the least eigenvalues. One that will not predict is ``rough``.
    """

    def __init__(self, panel: Panel, system: System, rough: bool = False) -> None:
        self.panel, self.system, count = panel, system, len(panel.times)
        self.chain, self.trend = chains(panel, system)
        #: The trend's variance. Without a trend, it is too small to matter.
        self.trend_variance = trend_variance(panel, system)
        basis, dynamic, static = _spectra(
            *covariances(panel, system), rough * _NEGLIGIBLE * system.noise.min() / count
        )
        #: The two blocks' variances along each vector of the basis.
        self.dynamic, self.static = np.maximum(dynamic, 1e-300), np.maximum(static, 0)
        self.basis = np.ascontiguousarray(basis, np.float32)

        precisions = np.bincount(panel.slots, 1 / system.noise, panel.size)
        #: Each row's weight in the mean of its cell.
        self.shares = 1 / system.noise / precisions[panel.slots]
        starts = np.arange(len(panel.slots) + 1, dtype=np.int32)
        self._mean = sparse.csc_array(
            (self.shares, panel.slots, starts), (panel.size, len(panel.slots))
        )
        #: The precision of each cell's mean reading, and the least of their variances.
        self.precisions, self.base = precisions.reshape(-1, count), 1 / precisions.max()
        slack = 1 - self.base * self.precisions
        # D is one over each cell's noise variance beyond the base. Where there is none, u is zero.
        excess = self.precisions / np.maximum(slack, 1e-6)
        self._excess_precision = excess.astype(np.float32)[:, None]
        self._free = (slack > 1e-6).astype(np.float32)[:, None]

        factors, precision = self._eigenvector_factors(), self.chain.precision
        self._factors, self._precision = (
            ChainBands(x, self.chain.dtype) for x in (factors, precision)
        )
        level = precision @ factors.solve(np.ones_like(self.precisions))
        #: By eigenvector: P 1 without the static block, and that block's posterior variance.
        self.level = level.astype(np.float32)
        self.static_posterior = self.static / (1 + self.static * level.sum(axis=1))

        self._cell_preconditioner = CellPreconditioner(
            self.chain, basis, self.dynamic, self.static, self.precisions, slack * (slack > 1e-6)
        )
        # The trend's block treats the mean over the sites as one more Markov chain.
        sums, prior = basis.sum(axis=0) ** 2, self.trend.precision
        scale = sums @ (1 / (self.dynamic + self.base * precision.diagonal.mean()))
        bands = zip(precision, prior, strict=True)
        trend_block = Tridiagonal(
            *(scale * own + theirs / self.trend_variance for own, theirs in bands)
        )
        trend_block.diagonal[0] *= 1 + 1e-9  # A walk's singular prior may be all that there is.
        self._trend_preconditioner = trend_block.factored()
        self.iterations = 0

    def _eigenvector_factors(self) -> Tridiagonal:
        diagonal, off = (self.base * each for each in self.chain.precision)
        return Tridiagonal(
            self.dynamic[:, None] + diagonal, np.tile(off, (self.panel.sites, 1))
        ).factored()

    @cached_property
    def inverse_bands(self) -> Tridiagonal:
        """Times the base and `dynamic`, the covariance of the dynamic block given all else."""
        return self._eigenvector_factors().inverse()

    @cached_property
    def diagonal(self) -> np.ndarray:
        """That of P, in the basis."""
        (diagonal, off), bands = self.chain.precision, self.inverse_bands
        between = off * bands.off
        own = diagonal * bands.diagonal + between + np.roll(between, 1, axis=1)
        return (own - self.static_posterior[:, None] * self.level**2).astype(np.float32)

    def decompose(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In the basis: a full panel's dynamic block over its variance, static block, and P y."""
        rotated = across(self.basis.T, values)
        static = (rotated @ self.level[:, :, None])[:, :, 0]
        static *= self.static_posterior[:, None]
        rotated -= static[:, :, None]
        dynamic = self._factors.solve(rotated)
        alpha = np.asarray(self._precision @ dynamic, np.float32)
        return np.asarray(dynamic, np.float32), static, alpha

    def times_inverse(self, values: np.ndarray) -> np.ndarray:
        """Multiply a complete panel by P."""
        return across(self.basis, self.decompose(values)[2])

    def times_trend_precision(self, trend: np.ndarray) -> np.ndarray:
        """Multiply by the trend's precision."""
        return self.trend.precision @ trend / self.trend_variance

    def on_panel(self, columns: np.ndarray) -> np.ndarray:
        """Each cell's mean reading, and zero where it has none."""
        return self._as_panel(self._mean @ columns)

    def _as_panel(self, cells: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(cells.reshape(*self.precisions.shape, -1).mT, np.float32)

    def _gradient(self, unknowns: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Half the gradient, in the unknowns, of the quadratic that is minimised."""
        alpha, result = self.times_inverse(residuals), np.empty_like(unknowns)
        np.multiply(self._excess_precision, unknowns[:-1], out=result[:-1])
        result[:-1] += alpha
        result[-1] = self.trend.centre(self.times_trend_precision(unknowns[-1]) - alpha.sum(axis=0))
        return result

    def _precondition(self, gradient: np.ndarray) -> np.ndarray:
        result = np.empty_like(gradient)
        self._cell_preconditioner(gradient[:-1], out=result[:-1])
        result[-1] = self.trend.centre(self._trend_preconditioner.solve(gradient[-1].astype(float)))
        return result

    def _guess(self, data: np.ndarray) -> np.ndarray:
        """A start for the unknowns: each missing cell is its site's mean plus its time's effect."""
        seen = (self.precisions > 0)[:, None]
        by_site = data.sum(axis=2, keepdims=True) / seen.sum(axis=2, keepdims=True)
        by_time = ((data - by_site) * seen).sum(axis=0) / seen.sum(axis=0)
        return np.concatenate([(by_site + by_time) * ~seen, 0 * data[:1]], dtype=np.float32)

    def solve(
        self,
        columns: np.ndarray,
        tolerance: float,
        start: np.ndarray | None = None,
        may_lag: bool = False,
    ) -> Solution:
        """Solve for ``(rows, columns)`` of data. ``start`` is a nearby solution's unknowns.

        Unless it ``may_lag``, the solution goes most of the way from there, even if the start was
        within the tolerance. Otherwise it would not show the change.
        """
        means, shared = self._mean @ columns, self.panel.shared
        data, contrasts = self._as_panel(means), columns[shared] - means[self.panel.slots[shared]]
        del means
        unknowns = self._guess(data) if start is None else start.copy()
        unknowns[:-1] *= self._free
        gradient = self._gradient(unknowns, data + unknowns[:-1] - unknowns[-1])

        def alpha() -> np.ndarray:
            return gradient[:-1] - self._excess_precision * unknowns[:-1]

        quadratic_form = np.abs(dots(alpha(), data) + dots(gradient, unknowns)) + 1e-20
        direction, enough = self._precondition(gradient), tolerance * quadratic_form
        if start is not None and not may_lag:
            reduced = _WARM_START_REDUCTION * dots(gradient, direction)
            enough = np.clip(reduced, TIGHT * quadratic_form / 10, enough)

        def enough_after(fall: np.ndarray) -> np.ndarray:
            np.maximum(quadratic_form - fall, 1e-3 * quadratic_form, out=quadratic_form)
            return np.minimum(enough, tolerance * quadratic_form)

        self._descend(unknowns, gradient, direction, enough_after)
        residuals = data + unknowns[:-1] - unknowns[-1]
        # The gradient has gathered rounding errors, which only a tight solve would notice.
        precise = self.times_inverse(residuals) if tolerance < FAIR else alpha()
        return Solution(unknowns, residuals, precise, contrasts)

    def times_trend_covariance(self, vectors: np.ndarray, tolerance: float) -> np.ndarray:
        """Multiply ``(vectors, times)`` by the trend's posterior covariance, given coefficients.

        That is the trend's block of the inverse Hessian of the quadratic that is minimised.
        """
        unknowns, gradient = np.zeros((2, self.panel.sites + 1, *vectors.shape), np.float32)
        gradient[-1] = -self.trend.centre(vectors)
        direction = self._precondition(gradient)
        enough = tolerance * dots(gradient, direction)
        self._descend(unknowns, gradient, direction, lambda _: enough)
        return unknowns[-1].astype(float)

    def _descend(
        self,
        unknowns: np.ndarray,
        gradient: np.ndarray,
        direction: np.ndarray,
        enough_after: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Conjugate gradients, which move the unknowns and their gradient in place.

        ``enough_after`` goes from each step's fall in the quadratic to the error that will do.
        """
        error = dots(gradient, direction)
        enough = enough_after(0 * error)
        for _ in range(_MOST_ITERATIONS):
            if not (unfinished := error > enough).any():
                return
            self.iterations += unfinished.sum()
            change = self._gradient(direction, direction[:-1] - direction[-1])
            curvature = np.maximum(dots(direction, change), 1e-300)
            step = (np.where(unfinished, error, 0) / curvature).astype(np.float32)
            unknowns -= step[:, None] * direction
            gradient -= np.multiply(change, step[:, None], out=change)
            enough = enough_after(step * error)
            preconditioned, before = self._precondition(gradient), error
            error = dots(gradient, preconditioned)
            ratio = np.where(unfinished, error, 0) / np.maximum(before, 1e-300)
            direction *= ratio.astype(np.float32)[:, None]
            direction += preconditioned
        raise np.linalg.LinAlgError("the conjugate gradients do not converge")

    def gram(self, left: Solution, right: Solution) -> np.ndarray:
        """The columns' products under the inverse covariance, with an error of second order."""
        return (
            _products(left.residuals, right.alpha)
            + _products(left.unknowns[:-1], self._excess_precision * right.unknowns[:-1])
            + left.unknowns[-1] @ self.times_trend_precision(right.unknowns[-1]).T
            + left.contrasts.T @ (right.contrasts / self.system.noise[self.panel.shared, None])
        )

    def simulate(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, ...]:
        """Data from the prior, ``(rows, count)``, with its complete panel and its trend.

        The same random numbers give data that moves smoothly with the hyperparameters.
        """
        sites, times = self.precisions.shape
        white = rng.standard_normal((sites, count, times + 1), np.float32)
        rotated = across(self.basis.T, white)
        latent = self.chain.draw(rotated[:, :, 1:])
        latent *= np.sqrt(self.dynamic)[:, None, None]
        latent += np.sqrt(self.static)[:, None, None] * rotated[:, :, :1]
        latent = across(self.basis, latent.astype(np.float32))
        del white, rotated
        trend = np.sqrt(self.trend_variance) * self.trend.draw(rng.standard_normal((count, times)))
        noise = rng.standard_normal((len(self.shares), count), np.float32)
        # A hidden reading says nothing either way, and its real noise would overflow float32.
        variances = np.where(self.system.noise > 1e7 * self.base, self.base, self.system.noise)
        noise = np.sqrt(variances)[:, None] * noise
        share = (self.base * self.precisions)[:, None].clip(max=1)
        rest = np.sqrt(self.base * (1 - share)) * rng.standard_normal(latent.shape, np.float32)
        complete = (latent + share * self.on_panel(noise) + rest).astype(np.float32)
        return self.panel.at_rows(latent + trend) + noise, complete, trend


def chains(panel: Panel, system: System) -> tuple[Chain, Chain]:
    """The processes in time of the dynamic block and of the trend."""
    rhos: dict[int | None, float] = {k: float(rho) for k, rho in enumerate(system.rhos)}
    rhos[None] = 0.0
    return Chain(panel.times, rhos[panel.dynamic]), Chain(panel.times, rhos.get(panel.trend))


def covariances(panel: Panel, system: System) -> tuple[np.ndarray, np.ndarray]:
    """The covariances among the sites of the dynamic block and of the static one."""
    dynamic = np.asarray(system.covariances[panel.dynamic])
    static = 0 * dynamic if panel.static is None else np.asarray(system.covariances[panel.static])
    return dynamic, static


def trend_variance(panel: Panel, system: System) -> float:
    """The trend's variance, which is tiny and not zero if the model has no trend."""
    least = 1e-14 * float(system.covariances[panel.dynamic][0, 0])
    return least if panel.trend is None else least + float(system.covariances[panel.trend][0, 0])
