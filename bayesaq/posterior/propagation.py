"""Expectation propagation, for likelihoods that are not normal.

Each reading is replaced by a normal *site*, chosen so that its predictor's posterior keeps the mean
and variance that the real likelihood would give. The solvers then apply unchanged. Every row's
posterior moments come from one gradient of their marginal likelihood.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesaq.algebra.arrays import Array, jit, namespace
from bayesaq.algebra.families import Family, Readings
from bayesaq.algebra.regression import Normal
from bayesaq.programs.terms import Gaussian, Instruments

if TYPE_CHECKING:
    from bayesaq.posterior.likelihood import Likelihood

#: The usual and the most sweeps in one evaluation of the density. They start from the sites at
#: the mode, and stop once the log likelihood moves so little. If it stays wild, it counts as zero.
SWEEPS, _PATIENCE = 3, 14
_STILL, _WILD = 0.1, 1.0
_DAMPING = 0.8
#: An outlier would want a negative precision. It gets this share of its cavity's.
_LEAST_PRECISION = 1e-4
_MOST_SWEEPS, _TOLERANCE = 60, 1e-3


class Sites(NamedTuple):
    """Each is ``exp(shift f - precision f^2 / 2)``, where f is the predictor less the offset."""

    precisions: Array
    shifts: Array


class Sweep(NamedTuple):
    """What some sites give."""

    log_likelihood: Array
    coefficients: Normal
    log_densities: Array  #: of each reading given the others
    better: Sites
    change: Array


class _Progress(NamedTuple):
    sites: Sites
    value: Array
    coefficients: Normal
    moved: Array


class Propagated(NamedTuple):
    """A marginal likelihood, as a pytree. Its arrays are by row."""

    plain: "Likelihood"
    family: Family
    readings: Readings
    offsets: Array
    weights: Array  #: zero for a row that is to say nothing
    instruments: Instruments
    cells: Array
    sites: Sites

    def pooled(self, sites: Sites) -> tuple[Array, Array]:
        """Each cell's value and noise variance. A silent cell has zero and one."""
        count, used = len(self.plain.weights), self.weights > 0
        xp = namespace(*sites)
        totals = (
            partial(jnp.bincount, length=count)
            if xp is jnp
            else partial(np.bincount, minlength=count)
        )
        precisions, shifts = (totals(self.cells, each * used) for each in sites)
        variances = 1 / xp.where(precisions > 0, precisions, 1)
        return shifts * variances, variances

    def sweep(self, gaussian: Gaussian, sites: Sites) -> Sweep:
        """Update all the sites at once."""
        used, (values, variances) = self.weights > 0, self.pooled(sites)

        def marginal(values: Array, variances: Array) -> tuple[Array, Normal]:
            return self.plain.seeing(values, variances).of_cells(gaussian)

        (total, coefficients), (pulls, slopes) = jax.value_and_grad(marginal, (0, 1), True)(
            values, variances
        )
        mean = (values + variances * pulls)[self.cells]
        variance = (variances - variances**2 * (pulls**2 - 2 * slopes))[self.cells]
        # A predictor that is known already, as with all its covariates zero, keeps its site.
        free = used & (variance > 1e-10 * variances[self.cells])
        variance = jnp.where(used, jnp.maximum(variance, 1e-12 * variances[self.cells]), 1)
        precisions, shifts = (each * used for each in sites)
        spread = variance / jnp.maximum(1 - precisions * variance, 1e-9)
        centre = spread * (mean / variance - shifts)

        noise = gaussian.noise(self.weights + ~used, self.instruments)

        def fit(centre: Array, spread: Array) -> tuple[Array, Array]:
            near = mean + self.offsets, variance
            each = self.family.log_average(
                self.readings, centre + self.offsets, spread, noise, near
            )
            return jnp.where(used, each, 0).sum(), each

        (real, each), (slope, widening) = jax.value_and_grad(fit, (0, 1), True)(centre, spread)
        bend = jnp.minimum((slope**2 - 2 * widening) * spread, 1 - 1e-9)
        precision = jnp.maximum(bend / (1 - bend), _LEAST_PRECISION) / spread
        wanted = precision, precision * centre + slope * (1 + precision * spread)
        better = Sites(*(x + _DAMPING * free * (y - x) for x, y in zip(sites, wanted, strict=True)))

        imitated = (jnp.log(variance / spread) + mean**2 / variance - centre**2 / spread) / 2
        total += (jnp.log(2 * np.pi * variances) + values**2 / variances).sum() / 2
        total += real - jnp.where(used, imitated, 0).sum()
        change = jnp.abs(centre + slope * spread - mean) / jnp.sqrt(variance)
        change = jnp.maximum(change, jnp.abs(precision - precisions) * variance)
        return Sweep(
            total,
            coefficients,
            each,
            better,
            jnp.where(free, change, 0).max(),
        )

    def __call__(self, gaussian: Gaussian) -> tuple[Array, Normal]:
        """The log marginal likelihood, and the posterior of the coefficients."""

        def step(state: _Progress) -> _Progress:
            found = self.sweep(gaussian, state.sites)
            better, value = jax.lax.stop_gradient(found.better), found.log_likelihood
            return _Progress(better, value, found.coefficients, jnp.abs(value - state.value))

        def go_on(state: _Progress, _: None) -> tuple[_Progress, None]:
            return jax.lax.cond(state.moved > _STILL, step, lambda same: same, state), None

        first = _Progress(self.sites, np.float64(1e300), gaussian.coefficients, np.float64(np.inf))
        last = jax.lax.scan(go_on, jax.tree.map(jnp.asarray, first), length=_PATIENCE)[0]
        return jnp.where(last.moved < _WILD, last.value, -np.inf), last.coefficients

    def settled(self, gaussian: Gaussian) -> Sweep:
        """Sweep until the sites stand still."""
        sites = self.sites
        for _ in range(_MOST_SWEEPS):
            found = jax.device_get(_sweep(self, gaussian, sites))
            if not found.change > _TOLERANCE:
                break
            sites = found.better
        return found


@jit
def _sweep(propagated: Propagated, gaussian: Gaussian, sites: Sites) -> Sweep:
    return propagated.sweep(gaussian, sites)
