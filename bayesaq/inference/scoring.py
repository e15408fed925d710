"""Inference from a likelihood that is known by its score and information, but not by its value.

The climb to the mode is Monte Carlo AI-REML (Matilainen, Mäntysaari, Lidauer, Strandén and Thompson
2013, *PLoS ONE* 8, e80821): Newton steps ``inv(information) score``, with the average-information
matrix, and a score whose trace term is a mean over simulated data. The steps have Anderson
acceleration (Walker and Ni 2011, *SIAM J. Numer. Anal.* 49, 1715-1735). The likelihood is then
replaced by a `Quadratic`, or by an `Emulator` where more scores can be afforded, and the usual
sampler draws from its product with the priors.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from bayesaq.inference.density import Density
from bayesaq.inference.emulator import Emulator
from bayesaq.inference.independence import importance_sample
from bayesaq.inference.modes import Mode, find_modes
from bayesaq.inference.objectives import Score
from bayesaq.inference.quadratic import Quadratic, posterior_mode, quadratic_at
from bayesaq.inference.run import Sampler, infer
from bayesaq.inference.samples import Samples
from bayesaq.inference.thinning import thin
from bayesaq.programs.parameters import Program
from bayesaq.programs.running import replay_each, which_are_sds
from bayesaq.runtime import progress

#: A log likelihood of ``(n, dimension)`` positions.
_Surrogate: TypeAlias = Callable[[np.ndarray], np.ndarray]
_MOST_STEPS, _MOST_ROUNDS = 40, 4
#: Models of one response seldom have more hyperparameters.
_USUAL_DIMENSION = 10
#: No step moves a position further than this.
_LONGEST = 1.2
#: An emulator's points come in rounds, each from this power of the posterior so far.
_FLATTENED = 0.6
#: They stop once a round's scores were foreseen to within this change of the log density for one
#: sd.
_FORESEEN = 0.5
#: The step of finite differences, in positions.
_DIFFERENCE = 1e-5
#: The relative errors at which iterative solves stop: for the information, and for the score far
#: from the mode and near it.
_ROUGH, FAR, _FAIR = 1e-3, 1e-4, 1e-5


class ScoreSimulations(NamedTuple):
    """How many simulated data sets estimate the score. One that is not simulated has none."""

    rough: int  #: at each step of a climb that needs only to come near the mode
    few: int  #: at each step of any other
    many: int  #: at the mode
    #: At so many points around the mode it is taken again, for the posterior's shape.
    points: int


def emulated_points(dimension: int, affordable: float) -> int:
    """At how many points to take the score, if so many can be afforded. Too few tell nothing."""
    least = 2 * dimension + 6
    enough = dimension > 0 and affordable >= least
    return int(min(affordable, max(1.5 * dimension**2, least))) if enough else 0


def _with_steps(position: np.ndarray) -> np.ndarray:
    """A position, and then one small step from it along each axis."""
    return position + _DIFFERENCE * np.eye(len(position) + 1, len(position), -1)


def move(
    score: Score, program: Program, priors: Density, position: np.ndarray, tolerance: float
) -> None:
    """Take a score to a position."""
    here, *nearby = replay_each(program, priors.points(_with_steps(position)).values)
    score.move(here, nearby, _DIFFERENCE, tolerance)


def _times_priors(priors: Density, likelihood: _Surrogate, power: float = 1) -> Density:
    return priors.times(lambda positions, values: power * likelihood(positions))


def _nearness(position: np.ndarray) -> float:
    """A distance that is as near for each of many hyperparameters as one sd is for a few."""
    return float(max(len(position) / _USUAL_DIMENSION, 1) ** 0.5)


def _score_sds(information: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(np.diag(information), 1e-9))


def _anderson_step(
    step: np.ndarray, last_step: np.ndarray, last_taken: np.ndarray, mode: Mode, boldest: float
) -> np.ndarray:
    """Newton's step, corrected by how it has changed since the last one.

    That helps where the likelihood bends less or more than its information says. The correction
    goes at most ``boldest`` times as far again.
    """
    change = step - last_step
    weighted = np.linalg.solve(mode.covariance, change)
    share = step @ weighted / (change @ weighted + 1e-300)
    share = -boldest if share > 1 else np.clip(share, -boldest, 0.5)
    longer = step - share * (last_taken + change)
    return longer / max(np.abs(longer).max() / _LONGEST, 1)


def _next_points(
    density: Density, quadratic: Quadratic, known: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Positions at which to take the score, each near the last, and the covariance of moves.

    Half stand for the density. The others are those of its draws that are farthest from all known
    positions. They lie along the widest directions, where a quadratic is least to be trusted.
    """
    modes = find_modes(density, rng, quadratic.centre)
    positions, log_weights = importance_sample(density, modes, 200, rng)
    positions = rng.choice(positions, 500, p=special.softmax(log_weights))
    chosen, moves = [*thin(positions, count // 2)[0]], quadratic.moves(positions)
    gaps = cdist(moves, np.vstack([quadratic.moves(known), moves[chosen]])).min(axis=1)
    while len(chosen) < count:
        chosen.append(gaps.argmax())
        gaps = np.minimum(gaps, cdist(moves, moves[chosen[-1:]])[:, 0])
    path, scales = [known[-1]], positions.std(axis=0) + 1e-12
    while chosen:
        nearest = np.linalg.norm((positions[chosen] - path[-1]) / scales, axis=1).argmin()
        path.append(positions[chosen.pop(nearest)])
    return np.array(path[1:]), np.atleast_2d(np.cov(moves.T))


class _Climber:
    """A score as a function of positions, with the program's priors."""

    def __init__(self, program: Program, score: Score, advance: progress.Advance) -> None:
        self.program, self.score, self.advance = program, score, advance
        self.priors, self.are_sds = Density.of_priors(program), which_are_sds(program)
        #: The score's, at the top of the climb.
        self.state: np.ndarray | None = None

    def move(self, position: np.ndarray, tolerance: float) -> None:
        move(self.score, self.program, self.priors, position, tolerance)
        self.advance(1)

    def climb(
        self, position: np.ndarray, simulations: int, near: float, bias: np.ndarray
    ) -> tuple[Quadratic, bool]:
        """Newton's method on the score less its ``bias``. Says whether it came within ``near`` sds.

        The bias is in the score's own sds, so that it fades with a variance that nears zero.
        """
        near *= _nearness(position)
        history, far, longest, before = None, True, _LONGEST, 0 * position
        for _ in range(_MOST_STEPS):
            self.move(position, FAR if far else _FAIR)
            score = self.score.gradient(simulations)
            if far:
                information = self.score.information(_ROUGH)
                self.advance(1)
            score -= bias * _score_sds(information)
            last, damping = quadratic_at(position, score, information, self.are_sds), 0.0
            mode = posterior_mode(self.priors, last)
            while np.abs(mode.position - position).max() > longest:
                damping = 4 * damping + 0.5
                mode = posterior_mode(self.priors, last, damping)
            newton = mode.position - position
            # A score with iterations of its own lags behind the steps, so none is lengthened.
            step, boldest = newton, 2 if self.score.state is None else 0
            if history and not damping:
                step = _anderson_step(newton, *history, mode, boldest)
            if max(map(mode.distance, (position, mode.position + step))) < near and not damping:
                return last, True
            position, far = position + step, np.abs(step).max() > 0.15
            # A long step that undoes the last one has overshot.
            swings = far and step @ before < -0.7 * np.linalg.norm(step) * np.linalg.norm(before)
            longest, before = np.abs(step).max() / 2 if swings else min(2 * longest, _LONGEST), step
            history = (newton, step) if mode.distance(last.centre) < 5 else None
            information = information * np.outer(last.jacobian(position), last.jacobian(position))
        return last, False

    def emulate(
        self, quadratic: Quadratic, counts: ScoreSimulations, bias: np.ndarray
    ) -> _Surrogate:
        """Take the score, less its bias, wherever the posterior so far has any mass."""
        rng, positions, slopes = np.random.default_rng(0), [quadratic.centre], [quadratic.score]
        found: _Surrogate = quadratic
        rounds = max(counts.points // (len(bias) + 2), 4)
        for size in map(len, np.array_split(range(counts.points), rounds)):
            flattened = _times_priors(self.priors, found, _FLATTENED)
            new, spread = _next_points(flattened, quadratic, np.array(positions), size, rng)
            errors = []
            for position in new:
                try:
                    self.move(position, _FAIR)
                    score, jacobian = self.score.gradient(counts.few), quadratic.jacobian(position)
                except np.linalg.LinAlgError:  # So far out, it is not worth a fit.
                    return found
                positions.append(position)
                slopes.append(score / jacobian - bias)
                here, *ahead = found(_with_steps(position))
                errors.append(slopes[-1] - (ahead - here) / _DIFFERENCE / jacobian)
            if len(positions) > len(bias) + 1:
                found = Emulator.of(quadratic, np.array(positions), np.array(slopes))
            if np.sqrt(np.mean(errors @ spread * errors) * len(bias)) < _FORESEEN:
                break
        return found

    def approximate(
        self, start: np.ndarray, counts: ScoreSimulations
    ) -> tuple[_Surrogate, np.ndarray, bool]:
        """The likelihood near the posterior's mode, roughly that mode, and whether it was reached.

        Each round climbs with a quick score, and then corrects its bias with a final one.
        """
        bias = np.zeros(len(start))
        # Few simulations leave the top about so many sds from where many would.
        expected = _nearness(start) + 1.5 * np.sqrt(len(start) / (counts.few or np.inf))
        for _ in range(_MOST_ROUNDS):
            rough, reached = self.climb(start, counts.few, 1, bias)
            score = self.score.gradient(counts.many, final=True)
            information = self.score.information(0.1 * _ROUGH)
            result = quadratic_at(rough.centre, score, information, self.are_sds)
            sds, mode = _score_sds(rough.information), posterior_mode(self.priors, result)
            leaps = np.abs(mode.position - rough.centre) * np.sqrt(np.diag(rough.information))
            settled = max(mode.distance(rough.centre), *leaps) < expected
            if counts.points or not settled:
                bias = (self.score.gradient(counts.few) - score) / sds
            if settled:
                break
            start = rough.centre + np.clip(mode.position - rough.centre, -_LONGEST, _LONGEST)
        self.state = self.score.state
        points = emulated_points(len(start), counts.points / self.score.slowdown)
        counts = counts._replace(points=points)
        # The simulations' own error adds to the posterior's variance.
        shrink = counts.many / (counts.many + 1) or 1.0
        reached = reached and mode.distance(rough.centre) < 2 * expected
        if not counts.points:
            wider = replace(result, score=shrink * score, information=shrink * result.information)
            return wider, mode.position, reached
        shaped = self.emulate(result, counts, bias * sds)
        return lambda positions: shrink * shaped(positions), mode.position, reached


def mode_from_score(
    program: Program, score: Score, counts: ScoreSimulations
) -> tuple[Mode, Density]:
    """Roughly the posterior's mode, with the density of the priors."""
    with progress.bar("Climbing to the mode", 20) as advance:
        climber = _Climber(program, score, advance)
        origin = np.zeros(climber.priors.dimension)
        quadratic = climber.climb(origin, counts.rough, 4, origin)[0]
    return posterior_mode(climber.priors, quadratic), climber.priors


def infer_from_score(
    program: Program,
    score: Score,
    counts: ScoreSimulations,
    sampler: Sampler,
    warm_start: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[Samples, np.ndarray | None]:
    """Draws of the hyperparameters, without coefficients, and the score's state near their mode.

    From a warm start the mode is found only roughly.
    """
    with progress.bar("Climbing to the mode", 20 + counts.points) as advance:
        climber = _Climber(program, score, advance)
        priors, origin = climber.priors, np.zeros(climber.priors.dimension)
        if warm_start is not None or sampler.method in ("mode", "nuts"):
            counts = counts._replace(points=0)
        if warm_start is None:
            likelihood, start, reached = climber.approximate(origin, counts)
        else:
            likelihood, reached = climber.climb(warm_start, counts.rough, 4, origin)
            start = posterior_mode(priors, likelihood).position
    density = _times_priors(priors, likelihood)
    quadratic = likelihood if isinstance(likelihood, Quadratic) else None
    samples = infer(density, sampler, start, rng, quadratic)
    if not reached:
        problems = *samples.problems, "Newton's method did not reach the mode"
        samples = samples._replace(problems=problems)
    return samples, climber.state
