"""The posterior density of a program's hyperparameters, compiled.

A *position* is a vector of hyperparameters made unconstrained, with the program's starting values
at the origin.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to

from bayesaq.algebra.arrays import Array, jit
from bayesaq.posterior.design import Design, Likelihood
from bayesaq.programs.terms import Gaussian, Program
from bayesaq.resources import threaded, workers_for

_BATCH = 32
#: Beyond this, float64 cannot tell a correlation from one.
_REACH = 30.0


def _sample_sites(program: Program) -> dict[str, Any]:
    """The program's sample sites, at their starting values."""
    started = handlers.substitute(
        program, substitute_fn=lambda site: site.get("infer", {}).get("start")
    )
    return {
        n: site
        for n, site in handlers.trace(started).get_trace().items()
        if site["type"] == "sample"
    }


def starts(program: Program) -> dict[str, float]:
    """The sampled hyperparameters, in order, with their starting values."""
    return {name: site["value"] for name, site in _sample_sites(program).items()}


def replay(program: Program, values: Mapping[str, float]) -> Gaussian:
    """Run a program with given hyperparameters."""
    return handlers.substitute(program, data=dict(values))()


class Point(NamedTuple):
    """What one evaluation gives. `Density` stacks these."""

    log_density: Array
    values: Array  #: the hyperparameters, constrained
    coefficients: Array  #: a draw given the hyperparameters


def evaluate(program: Program, likelihood: Likelihood, position: Array, noise: Array) -> Point:
    """The log posterior density. ``noise`` is standard normal, for the coefficients' draw."""
    values: list[Array] = []
    log_priors: list[Array] = []

    def constrain(site: dict[str, Any]) -> Array:
        if site["type"] != "sample":
            return None
        transform = biject_to(site["fn"].support)
        free = position[len(values)] + transform.inv(site["infer"]["start"])
        values.append(transform(free))
        jacobian = transform.log_abs_det_jacobian(free, values[-1])
        log_priors.append(site["fn"].log_prob(values[-1]) + jacobian)
        return values[-1]

    log_likelihood, posterior = likelihood(handlers.substitute(program, substitute_fn=constrain)())
    return Point(
        log_likelihood + sum(log_priors), jnp.array(values), posterior.mean + posterior.root @ noise
    )


@jit
def _evaluate_batch(
    program: Program, likelihood: Likelihood, positions: Array, noise: Array, count: Array
) -> Array:
    def one(index: Array, results: Array) -> Array:
        point = evaluate(program, likelihood, positions[index], noise[index])
        return results.at[index].set(jnp.hstack(point))

    width = 1 + positions.shape[1] + noise.shape[1]
    return jax.lax.fori_loop(0, count, one, jnp.zeros((len(positions), width)))


@jit
def positions_of(program: Program, values: Array) -> Array:
    """The positions of hyperparameter values, ``(n, dimension)``."""
    sites = _sample_sites(program).values()
    inverses = [(biject_to(site["fn"].support).inv, site["value"]) for site in sites]
    return jnp.array(
        [free(x) - free(start) for (free, start), x in zip(inverses, values.T, strict=True)]
    ).T


class Density:
    """Evaluates many positions with one compiled program, whatever their number."""

    def __init__(self, program: Program, design: Design) -> None:
        self.names = list(starts(program))
        self.dimension = len(self.names)
        self.coefficients = design.rows.fixed.shape[1]
        self.seconds = design.cost.seconds  #: estimated, so that choices depend on the seed alone
        self.arguments = jax.device_put((program, design.likelihood))
        self._workers = workers_for(design.layout.size, design.cost.memory)
        self.advance: Callable[[int], None] = lambda count: None

    def points(self, positions: np.ndarray, noise: np.ndarray | None = None) -> Point:
        """Evaluate at ``(n, dimension)`` positions. Where that fails, the density is zero."""
        noise = np.zeros((len(positions), self.coefficients)) if noise is None else noise
        workers = self._workers if len(positions) * self.seconds > 0.01 else 1
        size = int(np.clip(min(0.3 / self.seconds, -(-len(positions) // workers)), 1, _BATCH))

        def batch(start: int) -> np.ndarray:
            count = min(size, len(positions) - start)
            chosen = np.minimum(start + np.arange(_BATCH), len(positions) - 1)
            values = _evaluate_batch(*self.arguments, positions[chosen], noise[chosen], count)
            return np.asarray(values)[:count]

        results = []
        for values in threaded(batch, range(0, len(positions), size), workers):
            results.append(values)
            self.advance(len(values))
        table = np.concatenate(results)
        usable = np.isfinite(table).all(axis=1) & (np.abs(positions) < _REACH).all(axis=1)
        return Point(
            np.where(usable, table[:, 0], -np.inf), *np.hsplit(table[:, 1:], [self.dimension])
        )

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        return self.points(positions).log_density
