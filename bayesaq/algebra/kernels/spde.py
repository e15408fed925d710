"""The Matérn kernel of smoothness 1 on a mesh, by the SPDE method.

The field solves the stochastic partial differential equation ``(kappa^2 - Laplacian) x = noise``,
which finite elements turn into a GMRF (Lindgren, Rue and Lindström 2011, *JRSS B* 73, 423-498).
With lumped mass C, stiffness G and ``kappa^2 = 8 / range^2``, the field on the vertices has
covariance ``4 pi kappa^2 K^-1 C K^-1``, where ``K = kappa^2 C + G``. If the columns of V solve
``G v = lambda C v`` and ``V' C V = I``, that is ``V diag(4 pi kappa^2 / (kappa^2 + lambda)^2) V'``,
so a new range costs little.

A small mesh keeps all of V. A large one keeps its Rayleigh-Ritz projection on a rational Krylov
space that starts from the sites. That gives every covariance that involves a site, at a cost that
does not depend on the mesh.
"""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU, splu

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.base import ExactMatern, Kernel, Prepared
from bayesaq.algebra.keyed import Source
from bayesaq.algebra.selected_inverse import selected_inverse

_SHIFTS = 10
#: Threads that want the same variances wait for the first to work them out.
_INVERTING = Lock()


def symmetric_factor(matrix: sparse.sparray, ordering: str = "NATURAL") -> SuperLU:
    """The factors of a positive definite matrix, with no pivoting."""
    symmetric = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), ordering, 0, relax=8, panel_size=8, options=symmetric)


class Elements(NamedTuple):
    """A mesh's finite elements."""

    mass: np.ndarray  #: lumped, (vertices,)
    stiffness: sparse.csr_array
    edges: np.ndarray  #: (2, edges)
    projector: Callable[[np.ndarray], sparse.csr_array]  #: from places to (places, vertices)

    def factor(self, kappa2: float) -> SuperLU:
        """The sparse factors of ``K = kappa^2 C + G``."""
        matrix = self.stiffness + sparse.diags_array(kappa2 * self.mass)
        return symmetric_factor(matrix, "MMD_AT_PLUS_A")

    def covariance(self, range_: float, projector: sparse.csr_array) -> np.ndarray:
        """The covariance among a few places, given their projector, by sparse solves."""
        kappa2 = 8 / range_**2
        solved = self.factor(kappa2).solve(projector.T.toarray())
        return 4 * np.pi * kappa2 * (solved.T * self.mass) @ solved


def _spectrum(eigenvalues: Array, range_: Array) -> Array:
    kappa2 = 8 / range_**2
    return 4 * np.pi * kappa2 / (kappa2 + eigenvalues) ** 2


def _among(features: Array, eigenvalues: Array, range_: Array) -> Array:
    scaled = features * _spectrum(eigenvalues, range_) ** 0.5
    return scaled @ scaled.T  # NumPy works out only half of such a product.


def _basis(
    elements: Elements, sites: sparse.csr_array, full_basis_to: int
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and V: all of them, or their projection on a rational Krylov space."""
    count, root = len(elements.mass), np.sqrt(elements.mass)[:, None]
    if count <= max(full_basis_to, 2 * _SHIFTS * sites.shape[0]):
        eigenvalues, vectors = linalg.eigh(
            elements.stiffness.toarray() / root / root.T, driver="evd", overwrite_a=True
        )
        return np.maximum(eigenvalues, 0), vectors / root

    finest = np.median(elements.stiffness.diagonal() / elements.mass)
    shifts = np.geomspace(2 / elements.mass.sum(), finest, _SHIFTS)
    loads = sites.T.toarray()
    span = np.hstack([root, *(root * elements.factor(shift).solve(loads) for shift in shifts)])
    span = linalg.qr(span, mode="economic", overwrite_a=True, check_finite=False)[0] / root
    eigenvalues, vectors = linalg.eigh(span.T @ (elements.stiffness @ span), driver="evd")
    return np.maximum(eigenvalues, 0), span @ vectors


class MeshMatern(Kernel):
    """The finite-element Matérn kernel. In `between`, the right-hand places are among ``sites``.

    Parameters
    ----------
    full_basis_to
        A mesh of up to so many vertices keeps its whole basis.
    matches_exact
        Whether the mesh is known to reproduce the exact kernel, which is then its
        `remainder_kernel`.
    """

    def __init__(
        self, elements: Elements, sites: np.ndarray, full_basis_to: int, matches_exact: bool = False
    ) -> None:
        self.elements = elements
        self.eigenvalues, self.vectors = _basis(elements, elements.projector(sites), full_basis_to)
        self.width, self._matches_exact = len(elements.mass), matches_exact
        vertices = np.arange(len(elements.mass))
        self._pairs = np.hstack([[vertices, vertices], elements.edges])
        #: For each range, those with which it was announced.
        self._groups: dict[float, tuple[float, ...]] = {}
        self._by_range: dict[float, np.ndarray] = {}
        self._factor: tuple[float, SuperLU] | None = None

    @property
    def remainder_kernel(self) -> Kernel:
        return ExactMatern(1.0) if self._matches_exact else self

    def among(self, points: np.ndarray) -> Prepared:
        return Partial(_among, self.elements.projector(points) @ self.vectors, self.eigenvalues)

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        features = self.elements.projector(right) @ self.vectors
        projector = self.elements.projector(left)
        touched = np.unique(projector.indices)
        projector, vectors = projector[:, touched], self.vectors[touched]
        return lambda range_: (
            projector @ (vectors @ (features * _spectrum(self.eigenvalues, range_)).T)
        )

    def anywhere(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        projector = self.elements.projector(np.concatenate([left, right]))
        return lambda range_: self.elements.covariance(range_, projector)[: len(left), len(left) :]

    def variance(self, points: np.ndarray) -> Prepared:
        projector = sparse.csc_array(self.elements.projector(points))
        first, second = self._pairs
        weights = projector[:, first] * projector[:, second] * np.where(first == second, 1, 2)

        def at(range_: float) -> np.ndarray:
            self.expect([range_])
            with _INVERTING:
                if float(range_) not in self._by_range:
                    group = self._groups[float(range_)]
                    self._by_range.update(zip(group, self._neighbours(group), strict=True))
            return weights @ self._by_range[float(range_)]

        return at

    def expect(self, parameters: Sequence[float]) -> None:
        group = tuple(sorted({float(x) for x in parameters if float(x) not in self._groups}))
        self._groups.update(dict.fromkeys(group, group))

    def _neighbours(self, group: Sequence[float]) -> np.ndarray:
        """The covariances of neighbouring vertices, for several rising ranges at once.

        What the basis leaves out takes a sparse inversion. It is zero at the sites and smooth in
        the range, so it is computed at a few ranges and interpolated.
        """
        ranges = np.array(group)
        covariances = self._in_basis(ranges)
        if len(self.eigenvalues) < len(self.vectors):
            low, high = np.log(ranges[[0, -1]])
            count = 3 + int(high - low)
            knots = np.exp(
                (low + high + (high - low) * np.polynomial.chebyshev.chebpts1(count)) / 2
            )
            knots = ranges if len(ranges) <= count else knots
            rest = np.array([self._in_full(knot) for knot in knots]) - self._in_basis(knots)
            at_knots, at_ranges = (
                np.vander(np.log(each) - (low + high) / 2, len(knots)) for each in (knots, ranges)
            )
            blend = at_ranges @ np.linalg.inv(at_knots) * knots
            covariances += blend @ rest / ranges[:, None]
        return covariances

    def _in_basis(self, ranges: np.ndarray) -> np.ndarray:
        spectra = _spectrum(self.eigenvalues, ranges[:, None])
        parts = np.array_split(self._pairs, self._pairs.shape[1] // 500 + 1, axis=1)
        return np.hstack([spectra @ (self.vectors[i] * self.vectors[j]).T for i, j in parts])

    def _in_full(self, range_: float) -> np.ndarray:
        """``K^-1 C K^-1`` is minus the derivative of ``K^-1`` in kappa^2: take a complex step."""
        kappa2, step = 8 / range_**2, 1e-8
        shift = sparse.diags_array(kappa2 * (1 + 1j * step) * self.elements.mass)
        inverse = selected_inverse(sparse.csr_array(self.elements.stiffness + shift), *self._pairs)
        return -4 * np.pi * inverse.imag / step

    def realise(self, parameter: float, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        kappa2, mass = 8 / parameter**2, self.elements.mass
        if (factor := self._factor) is None or factor[0] != kappa2:
            factor = self._factor = kappa2, self.elements.factor(kappa2)
        white = source(np.arange(len(mass)))
        loads = np.sqrt(4 * np.pi * kappa2 * mass)[:, None] * white.reshape(len(mass), -1)
        values = self.elements.projector(points) @ factor[1].solve(loads)
        return values.reshape(len(points), *white.shape[1:])


def _standardised(covariance: Prepared, range_: Array) -> Array:
    matrix = covariance(range_)
    sds = (matrix.diagonal() + 1e-300) ** 0.5
    return matrix / sds / sds[:, None]


class BarrierMatern(MeshMatern):
    """The barrier model of Bakka et al. (2019, *Spatial Statistics* 29, 268-288).

    The range is short in the elements of a barrier, such as a ridge. That distorts the variance, so
    the kernel is rescaled to a correlation.
    """

    def among(self, points: np.ndarray) -> Prepared:
        return Partial(_standardised, super().among(points))

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        return self._correlation(super().between(left, right), left, right)

    def anywhere(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        return self._correlation(super().anywhere(left, right), left, right)

    def _correlation(self, raw: Prepared, left: np.ndarray, right: np.ndarray) -> Prepared:
        lefts, rights = self._raw(left), self._raw(right)
        return lambda range_: raw(range_) / np.sqrt(np.outer(lefts(range_), rights(range_)))

    def _raw(self, points: np.ndarray) -> Prepared:
        return super().variance(points)

    def variance(self, points: np.ndarray) -> Prepared:
        return Kernel.variance(self, points)

    def realise(self, parameter: float, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        values = super().realise(parameter, points, source, key)
        return (values.T / np.sqrt(self._raw(points)(parameter))).T
