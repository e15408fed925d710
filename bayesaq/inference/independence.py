"""The default sampler: independence Metropolis-Hastings (Tierney 1994, *Ann. Stat.* 22, 1701-1728).

A proposal x' from q replaces the state x with the probability ``min(1, w(x') / w(x))``, where
``w = posterior / q``. Proposals do not depend on the state, so all are evaluated in batches, and no
step needs a gradient. First q is fitted, by adaptive multiple importance sampling (Cornuet, Marin,
Mira and Robert 2012, *Scand. J. Stat.* 39, 798-812). It is then held fixed, so the chains are exact
MCMC.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesaq.inference import diagnostics
from bayesaq.inference.density import Density, Evaluation
from bayesaq.inference.modes import Mode
from bayesaq.inference.proposal import Proposal, effective_size
from bayesaq.inference.samples import Samples

_ROUNDS = 6
#: How many times its planned length a chain may grow, in each attempt.
_GROWTH = (3, 4, 12)


class ChainLengths(NamedTuple):
    """How long the chains run."""

    planned: int  #: draws in all chains, before any lengthening
    #: Chains go on until every parameter has this bulk ESS and R-hat.
    target_ess: float
    target_r_hat: float

    def suffice(self, draws: np.ndarray) -> bool:
        """Whether ``(chains, draws, parameters)`` reach the targets."""
        enough = diagnostics.ess(draws).min() >= self.target_ess
        return bool(enough and diagnostics.r_hat(draws).max() <= self.target_r_hat)

    def round_size(self, dimension: int) -> int:
        """The draws in one round of fitting the proposal."""
        return max(60 * dimension, self.planned // 8)

    def evaluations(self, dimension: int, chains: int, draws: int | None) -> int:
        """About how many evaluations of the density `sample` takes."""
        difficulty = max(dimension / 4, 1)
        length = chains * draws if draws else difficulty * self.planned
        return int(2 * difficulty * self.round_size(dimension) + length)


class _Pool:
    """Every evaluated point, weighted as one sample from the mixture of all proposals so far."""

    def __init__(self) -> None:
        self.rounds: list[tuple[Proposal, np.ndarray, np.ndarray]] = []

    def points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions, with their log densities under the posterior and under the mixture."""
        proposals, points, log_densities = zip(*self.rounds, strict=True)
        positions, target = np.concatenate(points), np.concatenate(log_densities)
        each = [
            proposal.log_density(positions) + np.log(len(own) / len(positions))
            for proposal, own in zip(proposals, points, strict=True)
        ]
        return positions, target, np.logaddexp.reduce(each)

    def draw(
        self, density: Density, proposal: Proposal, count: int, rng: np.random.Generator
    ) -> None:
        """Add a round."""
        positions = proposal.sample(count, rng)
        self.rounds.append((proposal, positions, density(positions)))

    def refit(self, rng: np.random.Generator) -> tuple[Proposal, float]:
        """A new proposal, and the share of its draws that should be effective."""
        positions, target, mixture = self.points()
        proposal = Proposal.fit(positions, target, mixture, rng)
        log_mass = special.logsumexp(target - mixture)
        squares = special.logsumexp(2 * target - mixture - proposal.log_density(positions))
        return proposal, float(np.exp(2 * log_mass - squares) / len(positions))

    def effective_size(self) -> float:
        return sum(effective_size(d - proposal.log_density(x)) for proposal, x, d in self.rounds)


def _walk(log_weights: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Which proposal one chain holds after each step."""
    held, current, path = 0, -np.inf, []
    for step, (weight, threshold) in enumerate(
        zip(log_weights.tolist(), thresholds.tolist(), strict=True)
    ):
        if weight > current + threshold:
            held, current = step, weight
        path.append(held)
    return np.array(path)


def _chains(
    density: Density,
    proposal: Proposal,
    pool: _Pool,
    chains: int,
    draws: int,
    growth: int,
    lengths: ChainLengths,
    rng: np.random.Generator,
) -> tuple[Samples, bool]:
    """The chains, lengthened while that promises convergence, and whether they converged."""
    burn, parts = 10, []
    for more in [draws + burn] + [draws // 4] * (4 * (growth - 1)):
        positions = proposal.sample(more * chains, rng)
        points = density.points(
            positions, rng.standard_normal((len(positions), density.coefficients))
        )
        pool.rounds.append((proposal, positions, points.log_density))
        log_weights = points.log_density - proposal.log_density(positions)
        parts.append((*points, positions, log_weights, np.log(rng.random(len(positions)))))

        *fields, positions, log_weights, thresholds = map(np.concatenate, zip(*parts, strict=True))
        held = np.array(
            [
                c + chains * _walk(log_weights[c::chains], thresholds[c::chains])
                for c in range(chains)
            ]
        )
        accepted, held = np.diff(held)[:, burn - 1 :] > 0, held[:, burn:]
        kept = Evaluation(*(field[held] for field in fields))
        statistics = {"lp": kept.log_density, "accepted": accepted}
        samples = Samples(
            "independence", positions[held], kept.values, kept.coefficients, statistics
        )

        varied = np.concatenate([kept.values, kept.coefficients], axis=2)
        varied = varied[:, :, (np.ptp(varied, axis=(0, 1)) > 0) | (not accepted.any())]
        ess = diagnostics.ess(varied).min()
        if (
            ess >= max(lengths.target_ess, held.size / 20)
            and diagnostics.r_hat(varied).max() <= lengths.target_r_hat
        ):
            return samples, True
        if ess * growth * draws / held.shape[1] < lengths.target_ess:
            break
    return samples, False


def importance_sample(
    density: Density, modes: Sequence[Mode], size: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and log weights, with this effective size if a few rounds can give it."""
    pool, proposal = _Pool(), Proposal.around(modes)
    for _ in range(_ROUNDS):
        pool.draw(density, proposal, 25 * density.dimension, rng)
        positions, target, mixture = pool.points()
        if effective_size(target - mixture) >= size:
            break
        proposal = pool.refit(rng)[0]
    return positions, target - mixture


def sample(
    density: Density,
    modes: Sequence[Mode],
    chains: int,
    draws: int | None,
    lengths: ChainLengths,
    rng: np.random.Generator,
) -> tuple[Samples, bool]:
    """Draw from the posterior, and say whether that went well.

    With ``draws`` given, each chain has just that many. Otherwise chains that fall short are
    lengthened, and then run again with a proposal that has learnt from them.
    """
    pool, proposal = _Pool(), Proposal.around(modes)
    for _ in range(_ROUNDS):
        pool.draw(density, proposal, lengths.round_size(density.dimension), rng)
        proposal, efficiency = pool.refit(rng)
        if efficiency > 0.6 and pool.effective_size() > lengths.planned / 8:
            break

    if draws is not None:
        return _chains(density, proposal, pool, chains, draws, 1, lengths, rng)
    for growth in _GROWTH:
        length = max(lengths.planned // chains, 100)
        samples, good = _chains(density, proposal, pool, chains, length, growth, lengths, rng)
        if good:
            break
        proposal = pool.refit(rng)[0]
    return samples, good
