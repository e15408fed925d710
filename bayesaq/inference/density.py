"""The posterior density of a program's hyperparameters.

A *position* is a vector of hyperparameters made unconstrained, with the program's starting values
at the origin. Its log density is

    log p(readings | theta) + log p(theta) + log |d theta / d position|.

The priors are always compiled. The likelihood is compiled with them, or else evaluated in NumPy.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to

from bayesaq.algebra.arrays import Array, jit, on_accelerator
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.system import Cost
from bayesaq.inference.objectives import MarginalLikelihood, TracedLikelihood
from bayesaq.programs.parameters import Parameters, Program
from bayesaq.programs.program import FormulaProgram
from bayesaq.programs.running import RUNNING, SampleSite, is_latent, sample_sites, starts
from bayesaq.programs.stacked import StackedPriors
from bayesaq.runtime.resources import threaded, workers_for

_BATCH = 128
#: An accelerator takes at most so many positions at once, in at most so much memory.
_ACCELERATOR_BATCH, _ACCELERATOR_BYTES = 128, 2e9
#: Beyond this, float64 cannot tell a correlation from one.
_FARTHEST = 30.0
#: A log likelihood in NumPy, from positions and their hyperparameters, each ``(n, dimension)``.
HostLikelihood: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
#: What one evaluation of the priors alone costs.
PRIOR_COST = Cost(3e-4, 1e6)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Flat:
    def __call__(self, parameters: Parameters) -> tuple[float, Normal]:
        return 0.0, Normal(np.zeros(0), np.zeros((0, 0)))


class Evaluation(NamedTuple):
    """What one evaluation gives. `Density` stacks these."""

    log_density: Array
    values: Array  #: the hyperparameters, constrained
    coefficients: Array  #: a draw given the hyperparameters


def evaluate(
    program: Program | StackedPriors, likelihood: TracedLikelihood, position: Array, noise: Array
) -> Evaluation:
    """The log posterior density. ``noise`` is standard normal, for the coefficients' draw."""
    if isinstance(program, StackedPriors):
        return Evaluation(*program(position), noise)
    values, jacobians = [jnp.zeros(0)], [0.0]

    def constrain(site: SampleSite) -> Array:
        if not is_latent(site):
            return None
        transform, start = biject_to(site["fn"].support), program.starts[site["name"]]
        own = position[sum(map(len, values)) :][: jnp.size(start)].reshape(jnp.shape(start))
        # Bounds that follow other parameters may have passed the start. Their middle then serves.
        free = own + jnp.nan_to_num(transform.inv(start), nan=0.0)
        values.append(jnp.ravel(value := transform(free)))
        jacobians.append(transform.log_abs_det_jacobian(free, value).sum())
        return value

    with RUNNING, handlers.trace() as trace, handlers.substitute(substitute_fn=constrain):
        parameters = program()
    sites = [site for site in trace.values() if site["type"] == "sample"]
    log_prior = sum(jnp.sum(x["fn"].log_prob(x["value"]) * (x["scale"] or 1)) for x in sites)
    log_likelihood, posterior = likelihood(parameters)
    log_density = log_likelihood + log_prior + sum(jacobians)
    return Evaluation(log_density, jnp.concatenate(values), posterior.mean + posterior.root @ noise)


@jit
def _evaluate_batch(
    program: Program, likelihood: TracedLikelihood, positions: Array, noise: Array, count: Array
) -> Array:
    def one(index: Array, results: Array) -> Array:
        point = evaluate(program, likelihood, positions[index], noise[index])
        return results.at[index].set(jnp.hstack(point))

    width = 1 + positions.shape[1] + noise.shape[1]
    return jax.lax.fori_loop(0, count, one, jnp.zeros((len(positions), width)))


@jit
def _evaluate_at_once(
    program: Program, likelihood: TracedLikelihood, positions: Array, noise: Array, count: Array
) -> Array:
    """The same as one ``vmap``, which fills an accelerator. A processor gains nothing by it."""
    return jax.vmap(lambda *each: jnp.hstack(evaluate(program, likelihood, *each)))(
        positions, noise
    )


@jit
def positions_of(program: Program, values: Array) -> Array:
    """The positions of hyperparameter values, ``(n, dimension)``."""
    begin = {name: program.starts[name] for name in sample_sites(program)}
    ends = np.cumsum([jnp.size(each) for each in begin.values()])[:-1]

    def one(numbers: Array) -> Array:
        given = {
            n: x.reshape(jnp.shape(begin[n]))
            for n, x in zip(begin, jnp.split(numbers, ends), strict=True)
        }
        with RUNNING:
            trace = handlers.trace(handlers.substitute(program, data=given)).get_trace()
        inverses = {name: biject_to(trace[name]["fn"].support).inv for name in begin}
        moves = [
            free(given[n]) - jnp.nan_to_num(free(begin[n]), nan=0.0) for n, free in inverses.items()
        ]
        return jnp.concatenate([jnp.ravel(each) for each in moves])

    return jax.vmap(one)(values)


class Density:
    """Evaluates many positions with one compiled program, whatever their number."""

    def __init__(self, program: Program, likelihood: MarginalLikelihood) -> None:
        self.names = list(starts(program))
        self.dimension, self.coefficients = len(self.names), likelihood.coefficients
        #: Estimated and not measured, so that results depend on the seed alone.
        self.seconds, self.memory = likelihood.cost
        self.use_box_bounds = likelihood.use_box_bounds
        self.arguments = jax.device_put((program, likelihood.function))
        self._workers = workers_for(self.memory)
        self._on_host: HostLikelihood | None = None
        #: Counts evaluations, for a progress bar.
        self.advance: Callable[[int], None] = lambda count: None

    @classmethod
    def of_priors(cls, program: Program, use_box_bounds: bool = True) -> Self:
        """The density before any data."""
        priors = cls(program, MarginalLikelihood(_Flat(), 0, PRIOR_COST, use_box_bounds))
        if isinstance(program, FormulaProgram):
            priors.arguments = jax.device_put((StackedPriors.of(program), _Flat()))
        return priors

    def times(self, likelihood: HostLikelihood) -> Self:
        """This density times a likelihood that NumPy evaluates. It shares the compiled code."""
        other = copy.copy(self)
        other._on_host = likelihood
        return other

    def points(self, positions: np.ndarray, noise: np.ndarray | None = None) -> Evaluation:
        """Evaluate at ``(n, dimension)`` positions. Where that fails, the density is zero."""
        noise = np.zeros((len(positions), self.coefficients)) if noise is None else noise
        workers = self._workers if len(positions) * self.seconds > 0.01 else 1
        size = int(np.clip(min(0.3 / self.seconds, -(-len(positions) // workers)), 1, _BATCH))
        width, function = _BATCH, _evaluate_batch
        if on_accelerator():
            size = width = int(np.clip(_ACCELERATOR_BYTES / self.memory, 1, _ACCELERATOR_BATCH))
            workers, function = 1, _evaluate_at_once

        def batch(start: int) -> np.ndarray:
            count = min(size, len(positions) - start)
            chosen = np.minimum(start + np.arange(width), len(positions) - 1)
            values = function(*self.arguments, positions[chosen], noise[chosen], count)
            return np.asarray(values)[:count]

        results = []
        for values in threaded(batch, range(0, len(positions), size), workers):
            results.append(values)
            self.advance(len(values))
        table = np.concatenate(results)
        usable = np.isfinite(table).all(axis=1) & (np.abs(positions) < _FARTHEST).all(axis=1)
        values, coefficients = np.hsplit(table[:, 1:], [self.dimension])
        log_densities = np.where(usable, table[:, 0], -np.inf)
        if self._on_host:
            log_densities[usable] += self._on_host(positions[usable], values[usable])
            log_densities[np.isnan(log_densities)] = -np.inf
        return Evaluation(log_densities, values, coefficients)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """The log density at ``(n, dimension)`` positions."""
        return self.points(positions).log_density
