"""The update of expectation propagation (EP).

Each reading's likelihood is replaced by a normal *pseudo-observation* (Minka 2001, *UAI* 17,
362-369; Rasmussen and Williams 2006, *Gaussian Processes for Machine Learning*, section 3.6). An
engine for normal readings then applies unchanged. A sweep updates all rows in parallel:

1. The *cavity* is the posterior of the row's predictor, with its pseudo-observation divided out.
2. The *tilted* distribution is the cavity times the true likelihood. Its moments follow from the
   derivatives of its normalising constant in the cavity's mean and variance.
3. The new pseudo-observation is the normal with those moments, divided by the cavity.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesaq.algebra.arrays import Array, Outputs, namespace
from bayesaq.algebra.regression import Normal
from bayesaq.families.base import Family, MeanAndVariance, Readings
from bayesaq.latent.problem import Problem
from bayesaq.programs.parameters import Parameters, RowNoise

APPROXIMATION = "The likelihood is approximated by expectation propagation."
_DAMPING = 0.8
#: An outlier would want a negative precision. It gets this share of its cavity's.
_LEAST_PRECISION = 1e-4


class PseudoObservations(NamedTuple):
    """Each row's is ``exp(shift f - precision f^2 / 2)``, with f less the offset."""

    precisions: Array
    shifts: Array

    @classmethod
    def rough(cls, problem: Problem, parameters: Parameters) -> Self:
        """From the readings alone."""
        rows = problem.rows
        noise = parameters.noise(rows.weights, rows.instruments)
        means, variances = problem.family.start(problem.readings.values, noise)
        return cls(1 / variances, (means - rows.offset) / variances)


class Matched(NamedTuple):
    """One update. Its arrays are by row, and a hidden row's are zero or have no meaning."""

    updated: PseudoObservations
    log_densities: Array  #: of each reading under its cavity, which is to say given the others
    stand_ins: Array  #: the same for its pseudo-observation
    changes: Array  #: how far its posterior would move, in sds
    cavity: MeanAndVariance
    d_variance: Array  #: the slope of its log density in its cavity's variance
    lost: Array  #: the negative precision that it could not be given, as a positive number


class TrueLikelihood(NamedTuple):
    """The readings and their family, as a pytree. Its arrays are by row."""

    family: Family
    readings: Readings
    offsets: Array
    weights: Array  #: zero for a hidden row
    instruments: RowNoise
    cells: Array

    @classmethod
    def of(cls, problem: Problem) -> Self:
        rows, cells = problem.rows, problem.cells.of_rows
        return cls(
            problem.family, problem.readings, rows.offset, problem.weights, rows.instruments, cells
        )

    def by_cell(self, pseudo: PseudoObservations, count: int) -> tuple[Array, Array]:
        """The value and noise variance of each of so many cells. A hidden one has zero and one."""
        xp = namespace(*pseudo)
        sums = (
            partial(jnp.bincount, length=count)
            if xp is jnp
            else partial(np.bincount, minlength=count)
        )
        precisions, shifts = (sums(self.cells, each * (self.weights > 0)) for each in pseudo)
        variances = 1 / xp.where(precisions > 0, precisions, 1)
        return shifts * variances, variances

    def in_pieces(
        self,
        function: Callable[..., Outputs],
        parameters: Parameters,
        *rows: object,
        most: int = 4096,
    ) -> Outputs:
        """Call a compiled function of these rows in pieces, which fit the processor's cache.

        The pieces come in few sizes, so that the function is seldom compiled again.
        """
        count, parts = len(self.cells), []
        stride = min(most, 1024) if count <= 2048 else most
        # The rest of the parameters would have it compiled for each model.
        bare = parameters._replace(terms=[], coefficients=Normal(0, 0))
        noise = jax.tree.map(partial(np.asarray, dtype=float), bare)
        for first in range(0, count, stride):
            some = np.minimum(first + np.arange(stride), count - 1)
            own, *others = jax.tree.map(lambda each: each[some], (self, *rows))  # noqa: B023
            parts.append(function(own, noise, *others))
        return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)

    def log_densities(
        self, parameters: Parameters, cavity: MeanAndVariance, posterior: MeanAndVariance
    ) -> Array:
        """Of each reading under its cavity."""
        noise = parameters.noise(self.weights + (self.weights == 0), self.instruments)
        near = posterior[0] + self.offsets, posterior[1]
        return self.family.log_average(
            self.readings, cavity[0] + self.offsets, cavity[1], noise, near
        )

    def match(
        self,
        parameters: Parameters,
        pseudo: PseudoObservations,
        posterior: MeanAndVariance,
        noise: Array,
    ) -> Matched:
        """Update every row, given the posterior and the noise variance of its cell."""
        used, (mean, variance) = self.weights > 0, posterior
        # A predictor that is known already, as with all its covariates zero, is not updated.
        free = used & (variance > 1e-10 * noise)
        variance = jnp.where(used, jnp.maximum(variance, 1e-12 * noise), 1)
        precisions, shifts = (each * used for each in pseudo)
        cavity_variance = variance / jnp.maximum(1 - precisions * variance, 1e-9)
        cavity_mean = cavity_variance * (mean / variance - shifts)

        def log_tilted(cavity: MeanAndVariance) -> tuple[Array, Array]:
            each = self.log_densities(parameters, cavity, (mean, variance))
            return jnp.where(used, each, 0).sum(), each

        cavity = cavity_mean, cavity_variance
        (d_mean, d_variance), log_densities = jax.grad(log_tilted, has_aux=True)(cavity)
        # The share of the cavity's variance that the reading takes away.
        shrinkage = jnp.minimum((d_mean**2 - 2 * d_variance) * cavity_variance, 1 - 1e-9)
        precision = jnp.maximum(shrinkage / (1 - shrinkage), _LEAST_PRECISION) / cavity_variance
        shift = precision * cavity_mean + d_mean * (1 + precision * cavity_variance)
        updated = PseudoObservations(
            pseudo.precisions + _DAMPING * free * (precision - pseudo.precisions),
            pseudo.shifts + _DAMPING * free * (shift - pseudo.shifts),
        )

        log_ratio = jnp.log(variance / cavity_variance)
        stand_ins = (log_ratio + mean**2 / variance - cavity_mean**2 / cavity_variance) / 2
        change = jnp.abs(cavity_mean + d_mean * cavity_variance - mean) / jnp.sqrt(variance)
        change = jnp.maximum(change, jnp.abs(precision - precisions) * variance)
        lost = jnp.maximum(-shrinkage, 0) / cavity_variance
        stand_ins, change, lost = (
            jnp.where(mask, each, 0)
            for mask, each in ((used, stand_ins), (free, change), (free, lost))
        )
        return Matched(updated, log_densities, stand_ins, change, cavity, d_variance, lost)

    def log_ratio(self, matched: Matched, values: Array, variances: Array) -> tuple[Array, Array]:
        """What turns the log likelihood of the cells' pseudo-observations into the readings'.

        The true normalising constants replace theirs. The size of the parts is given too.
        """
        xp = namespace(*matched[1:3], values)
        constants = (xp.log(2 * np.pi * variances) + values**2 / variances).sum() / 2
        tilted = xp.where(self.weights > 0, matched.log_densities, 0).sum()
        return constants + (tilted - matched.stand_ins.sum()), abs(constants) + abs(tilted)
