"""The preconditioner of the panel's conjugate gradients, with the names of `kronecker`.

The Hessian in u is ``P + D``. With W the cells' precisions, the *slack* ``s = 1 - base W``, and x
the sum of the dynamic and the static block, its inverse is

    base s + s Cov(x | y) s.

That covariance is approximated on two levels, as in an additive Schwarz method. On the fine one the
sites are independent, and each has the variance that the others leave it. That misses a district
whose sites are all silent at once, so on the coarse one each of the leading eigenvectors is an
independent chain. The trend has a block of its own.
"""

import numpy as np

from bayesaq.algebra.solvers.chains import Chain, ChainBands, Tridiagonal, across

#: The coarse level has one eigenvector in so many. It counts for a share, since the levels overlap.
_COARSENING, _COARSE_SHARE = 8, 0.5
#: No variance is taken to be under this share of the noise's.
_LEAST = 1e-6


def _left_by_others(squares: np.ndarray, variances: np.ndarray, noise: float) -> np.ndarray:
    """Each site's variance, given the other sites through this noise."""
    return np.maximum(1 / (squares @ (1 / (variances + noise))) - noise, _LEAST * noise)


def _posterior(chain: Chain, variances: np.ndarray, precisions: np.ndarray) -> Tridiagonal:
    """The factors of the precision of independent chains, given readings with these precisions."""
    diagonal, off = (each / variances[:, None] for each in chain.precision)
    return Tridiagonal(diagonal + precisions, off).factored()


class CellPreconditioner:
    """Multiplies a panel by about ``inv(P + D)``.

    Parameters
    ----------
    basis, dynamic, static
        The blocks' eigenvectors, and their eigenvalues.
    precisions, slack
        W and s, ``(sites, times)``.
    """

    def __init__(
        self,
        chain: Chain,
        basis: np.ndarray,
        dynamic: np.ndarray,
        static: np.ndarray,
        precisions: np.ndarray,
        slack: np.ndarray,
    ) -> None:
        squares, base = basis**2, 1 / precisions.max()
        self._base, self._slack = np.float32(base), slack.astype(np.float32)[:, None]
        fine = _posterior(chain, _left_by_others(squares, dynamic, base), precisions)
        self._fine = ChainBands(fine, chain.dtype)
        # A site's static level adds a part of rank one.
        unexplained = 1 - fine.solve(precisions)
        prior = _left_by_others(squares, static, base / len(chain.times))
        sds = (1 / prior + np.vecdot(precisions, unexplained)) ** -0.5
        self._level = (sds[:, None] * unexplained).astype(np.float32)[:, None]

        leading = np.argsort(-dynamic)[: len(basis) // _COARSENING + 1]
        variances = np.maximum(dynamic[leading], _LEAST * base)
        coarse = _posterior(chain, variances, squares[:, leading].T @ precisions)
        self._coarse = ChainBands(coarse, chain.dtype)
        self._leading = (_COARSE_SHARE**0.5 * basis[:, leading]).astype(np.float32)

    def __call__(self, gradient: np.ndarray, out: np.ndarray) -> None:
        loads = self._slack * gradient
        np.multiply(self._base, gradient, out=out)
        out += self._fine.solve(loads)
        out += (loads @ self._level.mT) * self._level
        coarse = self._coarse.solve(across(self._leading.T, loads))
        out += across(self._leading, np.asarray(coarse, np.float32))
        out *= self._slack
