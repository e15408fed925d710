"""Expectation propagation under an exact engine, as one JAX program.

With S the covariance of the pseudo-observations y and D that of their noise, the predictor has the
posterior mean ``y - D inv(S) y`` and the variances ``diag(D - D inv(S) D)``.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesaq.algebra.arrays import Array, jit
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.system import Cost
from bayesaq.engines.base import Conditional, EngineWrapper, Offer, Siblings
from bayesaq.engines.exact import ExactEngine, ExactLikelihood
from bayesaq.engines.propagation.censoring import corrected
from bayesaq.engines.propagation.matching import APPROXIMATION, PseudoObservations, TrueLikelihood
from bayesaq.errors import InputError
from bayesaq.families.base import MeanAndVariance
from bayesaq.inference.density import Density
from bayesaq.inference.modes import Mode, find_modes
from bayesaq.inference.objectives import MarginalLikelihood
from bayesaq.inference.run import stage
from bayesaq.latent.problem import Problem
from bayesaq.programs.parameters import Parameters, Program
from bayesaq.programs.running import replay, replay_each, starts
from bayesaq.runtime.resources import BoundedCache

#: The usual and the most sweeps in one evaluation of the density. They start from the
#: pseudo-observations at the mode.
_USUAL_SWEEPS, _PATIENCE = 3, 14
#: They stop once the log likelihood moves by less than the first. If it still moves by more than
#: the second at the end, the likelihood counts as zero.
_CONVERGED, _DIVERGED = 0.1, 1.0
#: Sweeps that blow up can stand still, at a sum of terms so large that it is only rounding error.
_BLOWN_UP = 1e14
#: For predictions, sweeps go on until no row's posterior moves by this many sds.
_MOST_SWEEPS, _TOLERANCE = 60, 1e-3
#: Before sampling, EP and the search for the mode take turns so many times.
_TUNING_ROUNDS = 2


class Sweep(NamedTuple):
    """One parallel update."""

    log_likelihood: Array  #: EP's approximation of the log marginal likelihood, before the update
    coefficients: Normal
    log_densities: Array  #: of each reading under its cavity, which is to say given the others
    updated: PseudoObservations
    change: Array  #: the largest move of a row's posterior, in its sds
    cavity: MeanAndVariance


class _Iteration(NamedTuple):
    pseudo: PseudoObservations
    value: Array
    coefficients: Normal
    moved: Array


class PropagatedLikelihood(NamedTuple):
    """EP's marginal likelihood, as a pytree."""

    exact: ExactLikelihood
    truth: TrueLikelihood
    pseudo: PseudoObservations  #: from which sweeps start

    def by_cell(self, pseudo: PseudoObservations) -> tuple[Array, Array]:
        """Each cell's value and noise variance."""
        return self.truth.by_cell(pseudo, len(self.exact.observations.weights))

    def sweep(self, parameters: Parameters, pseudo: PseudoObservations) -> Sweep:
        """Update all the pseudo-observations at once."""
        (values, variances), cells = self.by_cell(pseudo), self.truth.cells
        exact = self.exact.observing(values, variances)
        total, coefficients, residuals, variance = exact.with_moments(parameters)
        mean, variance = (values - residuals)[cells], variance[cells]
        found = self.truth.match(parameters, pseudo, (mean, variance), variances[cells])
        log_ratio, size = self.truth.log_ratio(found, values, variances)
        total = jnp.where(size < _BLOWN_UP, total + log_ratio, jnp.nan)
        change = found.changes.max()
        return Sweep(total, coefficients, found.log_densities, found.updated, change, found.cavity)

    def __call__(self, parameters: Parameters) -> tuple[Array, Normal]:
        """The log marginal likelihood, and the posterior of the coefficients."""

        def step(state: _Iteration) -> _Iteration:
            found = self.sweep(parameters, state.pseudo)
            updated, value = jax.lax.stop_gradient(found.updated), found.log_likelihood
            return _Iteration(updated, value, found.coefficients, jnp.abs(value - state.value))

        def step_if_moving(state: _Iteration, _: None) -> tuple[_Iteration, None]:
            return jax.lax.cond(state.moved > _CONVERGED, step, lambda same: same, state), None

        first = _Iteration(
            self.pseudo, np.float64(1e300), parameters.coefficients, np.float64(np.inf)
        )
        last = jax.lax.scan(step_if_moving, jax.tree.map(jnp.asarray, first), length=_PATIENCE)[0]
        return jnp.where(last.moved < _DIVERGED, last.value, -np.inf), last.coefficients

    def converge(self, parameters: Parameters) -> Sweep:
        """Sweep until the pseudo-observations stand still."""
        # Python's floats and NumPy's would each have the sweep compiled.
        pseudo, parameters = self.pseudo, jax.tree.map(np.asarray, parameters)
        for _ in range(_MOST_SWEEPS):
            found = jax.device_get(_sweep(self, parameters, pseudo))
            if not found.change > _TOLERANCE:
                break
            pseudo = found.updated
        return found


@jit
def _sweep(
    likelihood: PropagatedLikelihood, parameters: Parameters, pseudo: PseudoObservations
) -> Sweep:
    return likelihood.sweep(parameters, pseudo)


def _cost(exact: Cost, problem: Problem) -> Cost:
    """A sweep costs about two likelihoods, and a quadrature for each row."""
    return exact._replace(seconds=_USUAL_SWEEPS * (2 * exact.seconds + 5e-7 * len(problem.rows)))


class PropagationEngine(EngineWrapper):
    """An exact engine under EP. ``start`` gives rough values of the hyperparameters."""

    def __init__(self, inner: ExactEngine, start: Parameters) -> None:
        super().__init__(inner)
        truth, pseudo = (
            TrueLikelihood.of(self.problem),
            PseudoObservations.rough(self.problem, start),
        )
        self.cost = _cost(inner.cost, self.problem)
        self._traced = PropagatedLikelihood(inner.traced(), truth, pseudo)

    @staticmethod
    def offer(exact: Offer, problem: Problem, dimension: int) -> Offer:
        """What an exact engine's offer becomes."""
        cost = _cost(exact.cost, problem)
        tuning = _TUNING_ROUNDS * (30 * dimension + 5) * cost.seconds
        return exact._replace(
            cost=cost,
            setup_seconds=4 * exact.setup_seconds + tuning,
            approximations=exact.approximations.adding(APPROXIMATION),
        )

    def likelihood(self) -> MarginalLikelihood:
        return MarginalLikelihood(
            self._traced, self.problem.coefficients, self.cost, use_box_bounds=False
        )

    def restricted(self, parameters: Parameters) -> float:
        raise InputError("Only normal readings have a restricted likelihood.")

    def _starting_at(self, parameters: Parameters) -> Self:
        pseudo = self._traced.converge(parameters).updated
        return self._with(_traced=self._traced._replace(pseudo=pseudo))

    def tuned(self, program: Program) -> tuple[Self, Mode]:
        """With sweeps that start from the pseudo-observations at the mode."""
        engine, parameters, position = self, replay(program, starts(program)), None
        for _ in range(_TUNING_ROUNDS):
            engine = engine._starting_at(parameters)
            density = Density(program, engine.likelihood())
            with stage(density, "Preparing the likelihood", None):
                mode = find_modes(density, np.random.default_rng(0), position, 0.3)[0]
            position = mode.position
            (parameters,) = replay_each(program, density.points(position[None]).values)
        return engine._starting_at(parameters), mode

    def _converged(self, parameters: Parameters, siblings: Siblings | None) -> Sweep:
        cache = siblings.cache("sweeps", np.inf) if siblings else BoundedCache(0)
        return cache(siblings and siblings.index, lambda: self._traced.converge(parameters))

    def condition(self, parameters: Parameters, siblings: Siblings | None = None) -> Conditional:
        pseudo = self._converged(parameters, siblings).updated
        pseudo = corrected(self.inner, parameters, self._traced.truth, pseudo, siblings)
        values, variances = self._traced.by_cell(pseudo)
        conditional = self.inner.observing(values, variances).condition(parameters, siblings)
        conditional.origin = self
        return conditional

    def cavity_log_densities(self, parameters: Parameters, siblings: Siblings | None) -> np.ndarray:
        return self._converged(parameters, siblings).log_densities

    def cavities(self, parameters: Parameters, siblings: Siblings | None) -> MeanAndVariance:
        return self._converged(parameters, siblings).cavity

    def without(self, rows: np.ndarray) -> Self:
        other = super().without(rows)
        assert isinstance(other.inner, ExactEngine)
        truth = self._traced.truth._replace(weights=other.inner.row_weights)
        traced = self._traced._replace(exact=other.inner.traced(), truth=truth)
        return other._with(_traced=traced)
