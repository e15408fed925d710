"""Expectation propagation under the block engine, where a sweep is too costly to repeat at will.

Sweeps take turns with the Newton steps of the climb. At a fixed point, the score is that of the
pseudo-observations, plus the slope of each reading's own log density under its cavity (Seeger 2005,
"Expectation propagation for exponential families").

That slope is split in two. One part is what white noise in the predictor would give, and joins the
normal score and its average information, so that the noise is weighed against the terms that
resemble it. The rest is nearly independent from row to row, and its outer product is its
information.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bayesaq.algebra.arrays import jit
from bayesaq.engines.base import Conditional, EngineWrapper, Siblings
from bayesaq.engines.blocks.engine import BlocksEngine
from bayesaq.engines.blocks.score import BlockScore
from bayesaq.engines.propagation.censoring import corrected
from bayesaq.engines.propagation.matching import Matched, PseudoObservations, TrueLikelihood
from bayesaq.errors import InputError
from bayesaq.families.base import MeanAndVariance
from bayesaq.inference.objectives import MarginalLikelihood
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime.resources import BoundedCache

#: Sweeps stop once the rows' posteriors move by this many sds on average. Among so many rows, a few
#: neighbours that contradict each other never settle.
_SETTLED, _MOST_SWEEPS = 3e-3, 40
#: The coefficients must have moved by under so many sds too.
_DRIFT = 0.02
#: The tolerance of the solves in such sweeps.
_TOLERANCE = 1e-4
_match, _log_densities = jit(TrueLikelihood.match), jit(TrueLikelihood.log_densities)


class _Swept(NamedTuple):
    """Pseudo-observations, with the posterior that they give each row."""

    pseudo: PseudoObservations
    posterior: MeanAndVariance
    noise: np.ndarray  #: the variance of each row's cell

    def matched(self, truth: TrueLikelihood, parameters: Parameters) -> Matched:
        return truth.in_pieces(_match, parameters, *self)


class IteratedPropagation(EngineWrapper):
    """The block engine under EP. ``start`` gives rough values of the hyperparameters."""

    def __init__(self, inner: BlocksEngine, start: Parameters) -> None:
        super().__init__(inner)
        self.truth = TrueLikelihood.of(inner.problem)
        self.pseudo = PseudoObservations.rough(inner.problem, start)

    def given(self, pseudo: PseudoObservations) -> BlocksEngine:
        """The engine of some pseudo-observations."""
        assert isinstance(self.inner, BlocksEngine)
        return self.inner.observing(*self.truth.by_cell(pseudo, len(self.observations.weights)))

    def sweep(
        self,
        solver: BlockScore,
        parameters: Parameters,
        pseudo: PseudoObservations,
        tolerance: float,
    ) -> _Swept:
        """Solve some pseudo-observations."""
        engine, cells = self.given(pseudo), self.truth.cells
        solver.settle(engine.arrangement, parameters, tolerance)
        mean, variance = solver.system.cell_moments(solver.solved)
        return _Swept(pseudo, (mean[cells], variance[cells]), engine.observations.variances[cells])

    def _converged(
        self, parameters: Parameters, siblings: Siblings | None = None
    ) -> tuple[PseudoObservations, Matched]:
        """The last pseudo-observations that were solved, and their update."""

        def converge() -> tuple[PseudoObservations, Matched]:
            solver, updated = self.given(self.pseudo).score(0), self.pseudo
            before = np.inf
            for _ in range(_MOST_SWEEPS):
                swept = self.sweep(solver, parameters, updated, _TOLERANCE)
                updated = (matched := swept.matched(self.truth, parameters)).updated
                # Slight moves of many rows, all one way, add up in the coefficients.
                mean, root = solver.coefficients()
                drift, before = (
                    np.abs(mean - before) / (np.linalg.norm(root, axis=1) + 1e-300),
                    mean,
                )
                drifts = np.isfinite(drift).all() and drift.max(initial=0) > _DRIFT
                if not (matched.changes.mean() > _SETTLED or drifts):
                    break
            return swept.pseudo, matched

        cache = siblings.cache("sweeps", np.inf) if siblings else BoundedCache(0)
        return cache(siblings and siblings.index, converge)

    def likelihood(self) -> MarginalLikelihood:
        raise InputError(
            "Readings that are not normal have only a score under the block engine. For this, fit "
            'the model with method="independence", which takes an exact engine.'
        )

    def log_likelihood(self, parameters: Parameters) -> float:
        pseudo, matched = self._converged(parameters)
        values, variances = self.truth.by_cell(pseudo, len(self.problem.cells.rows))
        ratio = self.truth.log_ratio(matched, values, variances)[0]
        return self.given(pseudo).log_likelihood(parameters) + float(ratio)

    def restricted(self, parameters: Parameters) -> float:
        raise InputError("Only normal readings have a restricted likelihood.")

    def score(self, seed: int) -> "PropagatedScore":
        return PropagatedScore(self, self.given(self.pseudo).score(seed))

    def state_at(self, parameters: Parameters) -> np.ndarray:
        return np.array(self._converged(parameters)[1].updated)

    def resumed(self, state: np.ndarray | None) -> Self:
        return self if state is None else self._with(pseudo=PseudoObservations(*state))

    def condition(self, parameters: Parameters, siblings: Siblings | None = None) -> Conditional:
        pseudo = self._converged(parameters, siblings)[1].updated
        engine = self.given(corrected(self.inner, parameters, self.truth, pseudo, siblings))
        conditional = engine.condition(parameters, siblings)
        conditional.origin = self
        return conditional

    def cavity_log_densities(self, parameters: Parameters, siblings: Siblings | None) -> np.ndarray:
        return self._converged(parameters, siblings)[1].log_densities

    def cavities(self, parameters: Parameters, siblings: Siblings | None) -> MeanAndVariance:
        return self._converged(parameters, siblings)[1].cavity

    def without(self, rows: np.ndarray) -> Self:
        weights = self._weights_without(rows)
        return super().without(rows)._with(truth=self.truth._replace(weights=weights))


class PropagatedScore:
    """A `Score`, which sweeps as it moves."""

    def __init__(self, engine: IteratedPropagation, normal: BlockScore) -> None:
        self.engine, self.normal = engine, normal
        self._swept: _Swept | None = None
        self.state = np.array(engine.pseudo)

    @property
    def slowdown(self) -> float:
        return self.normal.slowdown

    def move(
        self, here: Parameters, nearby: Sequence[Parameters], step: float, tolerance: float
    ) -> None:
        engine, truth, swept = self.engine, self.engine.truth, self._swept
        # The last posterior gives a first update at the new noise, for the price of no solve.
        pseudo = swept.matched(truth, here).updated if swept else engine.pseudo
        for _ in range(self.normal.arrangement.sizes.sweeps):
            swept = engine.sweep(self.normal, here, pseudo, tolerance)
            pseudo = (matched := swept.matched(truth, here)).updated
            if np.mean(matched.changes**2) * len(truth.cells) < 0.01:
                break
        assert swept
        self._swept, self.state = swept, np.array(pseudo)

        used, count = truth.weights > 0, len(engine.observations.weights)
        slopes, shares = np.zeros((2, len(nearby), len(used)))
        weights = truth.weights + ~used
        variances = here.variances(weights, truth.instruments)
        alone = used & (np.bincount(truth.cells, used)[truth.cells] == 1)
        for k, other in enumerate(nearby):
            moved = other.variances(weights, truth.instruments) - variances
            if moved.any() or other.noise_shape != here.noise_shape:
                found = truth.in_pieces(_log_densities, other, matched.cavity, swept.posterior)
                slopes[k] = np.where(used, found - matched.log_densities, 0)
                shape = alone * (moved if moved.any() else variances)
                white = shape * matched.d_variance
                shares[k] = shape * (white @ slopes[k]) / (white @ white + 1e-300)
        self._rest = (slopes - shares * matched.d_variance) / step
        changes = np.array([np.bincount(truth.cells, each, count) for each in shares])

        lost = np.sqrt(np.bincount(truth.cells, matched.lost * swept.noise**2, count))
        self.normal.aim(nearby, step, changes, lost if lost.any() else None)

    def gradient(self, simulations: int, final: bool = False) -> np.ndarray:
        return self.normal.gradient(simulations, final) + self._rest.sum(axis=1)

    def information(self, tolerance: float) -> np.ndarray:
        return self.normal.information(tolerance) + self._rest @ self._rest.T
