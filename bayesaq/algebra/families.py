"""Distributions of a reading given the predictor f.

A continuous one is ``f + noise`` on the model's scale. Counts have the mean ``exp(f)``, and a
Bernoulli reading has the log odds f. Each family knows its likelihood averaged over a normal f,
which is all that expectation propagation needs.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special as traced
from scipy import special, stats

from bayesaq.algebra.arrays import Array

#: Noise is a mixture of normals, one at each of these normal scores.
SCORES = np.linspace(-5.25, 5.25, 15)
SHARES = special.softmax(-(SCORES**2) / 2)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_ANGLES = np.linspace(-3.6, 2.1, 32)


class Noise(NamedTuple):
    """The parameters of each row's distribution."""

    sd: Array
    df: Array = None


class Readings(NamedTuple):
    """Where a reading is censored, its value is the limit that it lies under."""

    values: Array
    censored: Array = None


def _normal(gap: Array, variance: Array, censored: Array) -> Array:
    density = -(gap**2 / variance + jnp.log(2 * np.pi * variance)) / 2
    if censored is None:
        return density
    return jnp.where(censored, traced.log_ndtr(gap / jnp.sqrt(variance)), density)


@dataclass(frozen=True)
class Family:
    """The normal distribution, and the base of the others."""

    link: ClassVar[str | None] = None  #: the transform that it imposes on the response
    discrete: ClassVar[bool] = False
    noisy: ClassVar[bool] = True  #: whether it has a ``noise_sd``
    #: Whether that noise may be the air's own variation, and no part of the instrument's.
    nugget: ClassVar[bool] = True

    def log_average(
        self, readings: Readings, mean: Array, variance: Array, noise: Noise, near: Any = None
    ) -> Array:
        """The log likelihood, averaged over f. ``near`` is roughly f's mean and variance after."""
        return _normal(readings.values - mean, variance + noise.sd**2, readings.censored)

    def start(self, values: np.ndarray, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        """Each reading as roughly normal in f: its mean and variance."""
        return values, noise.sd**2 + 0 * values

    def components(self, scores: np.ndarray, noise: Noise) -> tuple[Array, Array]:
        """The mean and variance of normal noise, given a standard normal score that mixes them."""
        return 0 * scores, noise.sd**2 + 0 * scores

    def draw(
        self, f: np.ndarray, noise: Noise, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        """Readings, from two sets of standard normals."""
        shifts, variances = self.components(second, noise)
        return f + shifts + np.sqrt(variances) * first


@dataclass(frozen=True)
class StudentT(Family):
    """Normal noise whose precision is Gamma(df / 2, df / 2)."""

    def log_average(
        self, readings: Readings, mean: Array, variance: Array, noise: Noise, near: Any = None
    ) -> Array:
        logs = (0.8 * np.sinh(_ANGLES)).reshape(-1, *[1] * jnp.ndim(mean))
        steps = np.log(np.cosh(_ANGLES)).reshape(logs.shape)
        shares = jax.nn.log_softmax(noise.df / 2 * (logs - np.exp(logs)) + steps, axis=0)
        spread = variance + noise.sd**2 * np.exp(-logs)
        return traced.logsumexp(
            shares + _normal(readings.values - mean, spread, readings.censored), 0
        )

    def components(self, scores: np.ndarray, noise: Noise) -> tuple[Array, Array]:
        precision = special.gammaincinv(noise.df / 2, special.ndtr(scores)) / (noise.df / 2)
        return 0 * scores, noise.sd**2 / np.maximum(precision, 1e-12)


@dataclass(frozen=True)
class AsymmetricLaplace(Family):
    """Its ``level`` quantile is f, and its scale is ``noise_sd``."""

    level: float = 0.5
    nugget = False

    def log_average(
        self, readings: Readings, mean: Array, variance: Array, noise: Noise, near: Any = None
    ) -> Array:
        gap, sd = (readings.values - mean) / noise.sd, jnp.sqrt(variance) / noise.sd
        sides = [
            rate * (rate * sd**2 / 2 - side) + traced.log_ndtr(side / sd - rate * sd)
            for rate, side in ((self.level, gap), (1 - self.level, -gap))
        ]
        return jnp.logaddexp(*sides) + jnp.log(self.level * (1 - self.level) / noise.sd)

    def start(self, values: np.ndarray, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        return values, noise.sd**2 / (self.level * (1 - self.level)) + 0 * values

    def components(self, scores: np.ndarray, noise: Noise) -> tuple[Array, Array]:
        stretch = -special.log_ndtr(-scores) * noise.sd / (self.level * (1 - self.level))
        return (1 - 2 * self.level) * stretch, 2 * noise.sd * stretch


@dataclass(frozen=True)
class _ByQuadrature(Family):
    """A family whose log likelihood is smooth and concave in f."""

    link = "log"
    nugget = False

    def log_likelihood(self, values: Array, f: Array, noise: Noise) -> Array:
        raise NotImplementedError

    def log_average(
        self, readings: Readings, mean: Array, variance: Array, noise: Noise, near: Any = None
    ) -> Array:
        centre, spread = jax.lax.stop_gradient(near or (mean, variance))
        nodes, weights = (x.reshape(-1, *[1] * jnp.ndim(mean)) for x in (_NODES, _WEIGHTS))
        f = centre + jnp.sqrt(1.2 * spread) * nodes
        ratio = _normal(f - mean, variance, None) - _normal(f - centre, 1.2 * spread, None)
        each = self.log_likelihood(readings.values, f, noise) + ratio
        return traced.logsumexp(each + np.log(weights / weights.sum()), axis=0)


@dataclass(frozen=True)
class Gamma(_ByQuadrature):
    """Readings have the mean ``exp(f)``, and ``noise_sd`` is their coefficient of variation."""

    def log_likelihood(self, values: Array, f: Array, noise: Noise) -> Array:
        shape = noise.sd**-2
        return shape * (values - f - jnp.exp(values - f) + jnp.log(shape)) - traced.gammaln(shape)

    def components(self, scores: np.ndarray, noise: Noise) -> tuple[Array, Array]:
        # The noise is a smooth function of a normal, which is a mixture of narrower normals.
        low, high = (
            np.log(stats.gamma.ppf(special.ndtr(0.9165 * scores + step), noise.sd**-2) + 1e-300)
            for step in (-0.4, 0.4)
        )
        return (low + high) / 2 + np.log(noise.sd**2), ((high - low) / 2) ** 2


@dataclass(frozen=True)
class Poisson(_ByQuadrature):
    discrete, noisy = True, False

    def log_likelihood(self, values: Array, f: Array, noise: Noise) -> Array:
        return values * f - jnp.exp(f) - traced.gammaln(values + 1)

    def start(self, values: np.ndarray, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        return np.log(values + 0.5), 1 / (values + 0.5) + noise.sd**2 * self.noisy

    def given(self, f: np.ndarray, noise: Noise) -> Any:
        """SciPy's distribution of a reading."""
        return stats.poisson(np.exp(np.minimum(f, 35)))

    def draw(
        self, f: np.ndarray, noise: Noise, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        return self.given(f, noise).ppf(special.ndtr(first))


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Poisson counts whose rate is gamma, with ``noise_sd`` as its coefficient of variation."""

    noisy = True

    def log_likelihood(self, values: Array, f: Array, noise: Noise) -> Array:
        size = noise.sd**-2
        odds = f - jnp.log(size)
        ways = traced.gammaln(values + size) - traced.gammaln(size) - traced.gammaln(values + 1)
        return ways + values * odds - (values + size) * jax.nn.softplus(odds)

    def given(self, f: np.ndarray, noise: Noise) -> Any:
        return stats.nbinom(noise.sd**-2, special.expit(-np.minimum(f, 35) - 2 * np.log(noise.sd)))


@dataclass(frozen=True)
class Bernoulli(Poisson):
    link = "logit"

    def log_likelihood(self, values: Array, f: Array, noise: Noise) -> Array:
        return values * f - jax.nn.softplus(f)

    def start(self, values: np.ndarray, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
        return 2 * values - 1, 4 + 0 * values

    def given(self, f: np.ndarray, noise: Noise) -> Any:
        return stats.bernoulli(special.expit(f))


for _kind in (Family, StudentT, AsymmetricLaplace, Gamma, Poisson, NegativeBinomial, Bernoulli):
    jax.tree_util.register_static(_kind)
