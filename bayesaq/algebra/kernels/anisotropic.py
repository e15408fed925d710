"""The Matérn kernel of any smoothness, with geometric anisotropy.

    C(d) = 2^(1 - nu) / Gamma(nu) * x^nu * K_nu(x),    x = sqrt(8 nu) |d| / range

(Stein 1999, *Interpolation of Spatial Data*), where the gap d is first stretched along one
direction and shrunk across it. The kernel's parameter is ``(range, nu, axial, diagonal)``. With
``c = axial + i diagonal``, the field is ``exp(|c|)`` times as long as it is wide, along the
direction ``arg(c) / 2``, and ``range`` is the geometric mean of the two.
"""

from functools import cache, partial

import numpy as np
from jax.scipy.special import gammaln as traced_gammaln
from jax.tree_util import Partial
from scipy.special import gammaln

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.kernels.base import (
    ExactMatern,
    Kernel,
    Local,
    Prepared,
    fourier_features,
    gaps_among,
    matern_frequencies,
)
from bayesaq.algebra.keyed import Source

LEAST_NU, MOST_NU = 0.2, 5.0
_TABLE = np.linspace(np.log(1e-6), np.log(80.0), 769)
_STEP = _TABLE[1] - _TABLE[0]
_LOG_SCALES = np.arange(-34, 4.5, 0.3)
#: A share of the variance that is white noise, so that a very smooth field has a Cholesky factor.
_JITTER = 1e-6


@cache
def _gaussians() -> np.ndarray:
    """``exp(-x^2 / 4s)`` and its slope in steps of the table, ``(2, table, scales)``."""
    exponents = np.exp(2 * _TABLE[:, None] - _LOG_SCALES) / 4
    return np.exp(-exponents) * np.array([np.ones_like(exponents), -2 * _STEP * exponents])


def _correlation(squares: Array, along: Array, across: Array, parameter: Array) -> Array:
    """The correlation, from each gap's ``|d|^2``, and the real and imaginary parts of ``d^2``.

    The kernel is a scale mixture of Gaussian ones, whose scales s are Gamma(nu). That gives a table
    in ``log x``, which a cubic Hermite spline interpolates.
    """
    xp, (range_, nu, axial, diagonal) = namespace(squares, *parameter), parameter
    constant = np.log(0.3) - (gammaln if xp is np else traced_gammaln)(nu)
    values, slopes = _gaussians() @ xp.exp(nu * _LOG_SCALES - np.exp(_LOG_SCALES) + constant)

    size = xp.sqrt(axial**2 + diagonal**2 + 1e-16)
    stretched = xp.cosh(size) * squares - xp.sinh(size) / size * (axial * along + diagonal * across)
    log_x = xp.log(stretched * (8 * nu / range_**2) + 1e-300) / 2
    position = xp.clip((log_x - _TABLE[0]) / _STEP, 0, len(_TABLE) - 1.001)
    piece = position.astype(int)
    t, rise = position - piece, xp.diff(values)[piece]
    first, last = slopes[piece], slopes[piece + 1]
    curve = values[piece] + t * (rise + (1 - t) * ((1 - t) * (first - rise) - t * (last - rise)))
    return xp.where(squares > 0, (1 - _JITTER) * curve, 1.0)


def _correlation_among(places: Array, index: Array, parameter: Array) -> Array:
    east, north = gaps_among(places, index)
    return _correlation(east**2 + north**2, east**2 - north**2, 2 * east * north, parameter)


class AnisotropicMatern(Kernel):
    """The Matérn kernel whose parameter is ``(range, nu, axial, diagonal)``."""

    width, is_local = ExactMatern.width, True

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        squared = (left[:, None] - right) ** 2
        return Partial(_correlation, np.abs(squared), squared.real.copy(), squared.imag.copy())

    def locally(self, points: np.ndarray) -> Local:
        return Partial(_correlation_among, points)

    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        range_, nu, axial, diagonal = parameter
        size, turn = np.hypot(axial, diagonal), np.exp(1j * np.arctan2(diagonal, axial))
        even = np.cosh(size / 2) * points - np.sinh(size / 2) * turn * points.conj()
        return fourier_features(partial(matern_frequencies, nu), range_, even, source, key)
