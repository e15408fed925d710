"""Sampling the joint model, by split Hamiltonian Monte Carlo within Gibbs.

HMC (Neal 2011, *Handbook of Markov Chain Monte Carlo*, chapter 5) moves the siting's parameters and
z, where the field is ``mean + root @ z``: a non-centred parametrisation. A few dozen sites leave
most of the thousand entries of z near their standard normal prior. Under that prior alone the
dynamics are a rotation, which split HMC follows exactly (Shahbaba, Lan, Johnson and Neal 2014,
*Statistics and Computing* 24). So only the rest of the energy limits its step, while the number of
dimensions would limit a leapfrog's.

Each value of the hyperparameters costs a Cholesky factor of the field, so they move among a few
dozen weighted points, whose factors are worked out once. That is an independence Metropolis step.
It proposes a point by its weight, and accepts it with probability

    min(1, exp(energy(z | current point) - energy(z | proposed point))).
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import log_density

from bayesaq.algebra.arrays import Array, jit
from bayesaq.preferential.choices import SitingChoices
from bayesaq.preferential.program import FieldPosterior, siting
from bayesaq.programs.running import RUNNING, is_latent
from bayesaq.runtime.progress import Advance
from bayesaq.runtime.resources import threaded, workers_for

#: Arrays by name, with draws along the first axis, or chains and then draws along the first two.
Samples: TypeAlias = dict[str, np.ndarray]
#: Positions or momenta, by the name of the program's variable.
_Variables: TypeAlias = dict[str, Array]
_Phase: TypeAlias = tuple[_Variables, _Variables]

WARM_UP = 150
CHUNK = 50
MOST_DRAWS = 15_000
_PROPOSALS = 2
#: The bounds of a trajectory's random length. NUTS would often miss the U-turn of so many
#: directions that share one period, and run eight times as long.
_LENGTHS, _MOST_STEPS = (1.2, 4.5), 100
#: The bounds of a random factor on the step size (Neal 2011). The posterior is stiffer where the
#: siting's own field is strong, and a step that was adapted elsewhere would stick there.
_STEP_FACTORS = 0.4, 1.2
#: The step is adapted to this acceptance rate. A longer one than this may suit the warm-up, but
#: would diverge in such stiff parts.
_ACCEPTANCE, _LONGEST_STEP = 0.8, 0.35
#: A trajectory that gains so much energy has diverged.
_DIVERGENCE = 1000
#: The variables whose prior is standard normal.
_WHITE = ("field", "waves")
#: The inverse masses of the others, which are narrow given the fields.
_INVERSE_MASS = {
    "preference": 0.05,
    "clustering_sd": 0.05,
    "log_clustering_range": 0.3,
    "effects": 0.05,
    "retention": 0.2,
    "staying": 0.2,
}


class HyperPoints(NamedTuple):
    """The field given the readings, under each value of the hyperparameters."""

    weights: np.ndarray
    #: They are not stacked, since compiled code would copy a factor to take it from a stack.
    fields: Sequence[FieldPosterior]


@jit
def _prior_means(field: FieldPosterior, choices: SitingChoices) -> _Variables:
    with RUNNING:
        centred = handlers.substitute(
            siting, substitute_fn=lambda site: site["fn"].mean if is_latent(site) else None
        )
        trace = handlers.trace(centred).get_trace(field, choices)
    return {name: site["value"] for name, site in trace.items() if is_latent(site)}


@jax.jit  # So that the program is traced once for all its uses.
def _energy(position: _Variables, field: FieldPosterior, choices: SitingChoices) -> Array:
    """The negative log density, without the white variables' prior."""
    with RUNNING:
        rest = handlers.block(handlers.substitute(siting, position), hide=_WHITE)
        return -log_density(rest, (field, choices), {}, {})[0]


def _speed(name: str) -> float:
    """How fast a variable moves for a unit of standard normal momentum."""
    return 1.0 if name in _WHITE else math.sqrt(_INVERSE_MASS[name])


def _flow(position: _Variables, momentum: _Variables, time: Array) -> _Phase:
    """The exact dynamics without `_energy`: white variables rotate, and the others drift."""
    position, momentum, cos, sin = dict(position), dict(momentum), jnp.cos(time), jnp.sin(time)
    for name, x in position.items():
        p = momentum[name]
        if name in _WHITE:
            position[name], momentum[name] = cos * x + sin * p, cos * p - sin * x
        else:
            position[name] = x + time * _speed(name) * p
    return position, momentum


def _conserved(position: _Variables, momentum: _Variables) -> Array:
    """The part of the Hamiltonian that `_flow` conserves."""
    white = [x for name, x in position.items() if name in _WHITE]
    return sum((x**2).sum() for x in [*white, *momentum.values()]) / 2


@jit
def _iterate(
    start: _Phase,
    given: np.ndarray,
    field: FieldPosterior,
    others: Sequence[FieldPosterior],
    choices: SitingChoices,
) -> tuple[_Variables, Array]:
    """Follow one trajectory, whose steps are half a flow, a kick by `_energy`, and half a flow.

    ``given`` holds the step size, the number of steps, the energy at the start, and the greatest
    error in the Hamiltonian that is accepted. Returns the new position, and in one array that error
    and the position's energies under the ``field`` and the ``others``.
    """
    step, steps, energy, slack = given

    def take_step(_: Array, phase: _Phase) -> _Phase:
        position, momentum = _flow(*phase, step / 2)
        slopes = jax.grad(_energy)(position, field, choices)
        momentum = {name: p - step * _speed(name) * slopes[name] for name, p in momentum.items()}
        return _flow(position, momentum, step / 2)

    end = jax.lax.fori_loop(0, steps.astype(int), take_step, start)
    proposed = _energy(end[0], field, choices)
    error = jnp.nan_to_num(proposed - energy + _conserved(*end) - _conserved(*start), nan=jnp.inf)
    position, energy = jax.lax.cond(
        error < slack, lambda: (end[0], proposed), lambda: (start[0], energy)
    )
    return position, jnp.array([error, energy, *(_energy(position, x, choices) for x in others)])


def _draws(points: HyperPoints, choices: SitingChoices, rng: np.random.Generator) -> Iterator[dict]:
    """An endless chain, whose first `WARM_UP` draws adapt its step by Robbins-Monro updates."""
    fields, usual_step = points.fields, _LONGEST_STEP / 2
    centres = jax.device_get(_prior_means(fields[0], choices))
    position = jax.device_put({k: rng.normal(x, _speed(k), x.shape) for k, x in centres.items()})
    point, energy = rng.choice(len(fields), p=points.weights), np.inf
    for number in itertools.count():
        step = usual_step * (1 if number < WARM_UP else rng.uniform(*_STEP_FACTORS))
        # The first trajectory has no steps, and only finds the energy.
        steps = min(math.ceil(rng.uniform(*_LENGTHS) / step), _MOST_STEPS) if number else 0
        momentum = {name: rng.standard_normal(x.shape) for name, x in centres.items()}
        others = rng.choice(len(fields), _PROPOSALS, p=points.weights)
        given = np.array([step, steps, energy, rng.exponential()])
        position, found = _iterate(
            (position, momentum), given, fields[point], [fields[k] for k in others], choices
        )
        error, energy, *energies = np.asarray(found)
        for other, proposed in zip(others, energies, strict=True):
            if proposed - energy < rng.exponential():
                point, energy = other, proposed
        if number < WARM_UP:
            change = 2 * (math.exp(-max(error, 0)) - _ACCEPTANCE) / (number + 5) ** 0.75
            usual_step = min(usual_step * math.exp(change), _LONGEST_STEP)
        yield {
            **{name: x for name, x in position.items() if name != "waves"},
            "field": np.asarray(position["field"], np.float32),
            "point": point,
            "diverging": error > _DIVERGENCE,
            "n_steps": steps,
        }


def chain(
    points: HyperPoints, choices: SitingChoices, rng: np.random.Generator
) -> Iterator[Samples]:
    """An endless chain, `CHUNK` draws at a time."""
    draws = _draws(points, choices, rng)
    while True:
        chunk = list(itertools.islice(draws, CHUNK))
        yield {name: np.array([np.asarray(each[name]) for each in chunk]) for name in chunk[0]}


def _concatenate(rounds: list[list[Samples]], without: str = "") -> Samples:
    """Join rounds, each of which has a chunk from every chain."""
    return {
        name: np.concatenate([[chunk[name] for chunk in each] for each in rounds], axis=1)
        for name in rounds[0][0]
        if name != without
    }


def run_chains(
    points: HyperPoints,
    choices: SitingChoices,
    generators: Sequence[np.random.Generator],
    draws: int | None,
    enough: Callable[[Samples], bool],
    advance: Advance,
) -> Samples:
    """Run a chain for each generator, for so many draws, or else until they are ``enough``."""
    chains = [chain(points, choices, rng) for rng in generators]
    rounds, skipped = [], WARM_UP // CHUNK
    for number in range(skipped + math.ceil((draws or MOST_DRAWS) / CHUNK)):
        rounds.append(list(threaded(next, chains, workers_for(1))))
        advance(CHUNK)
        due = draws is None and number > skipped + 4 and number % 2 == 1
        if due and enough(_concatenate(rounds[skipped:], without="field")):
            break
    return {name: x[:, :draws] for name, x in _concatenate(rounds[skipped:]).items()}
