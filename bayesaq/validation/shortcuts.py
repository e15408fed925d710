"""Held-out predictions of a `Model`, from one fit to all the rows.

Given the hyperparameters, leaving a group g of rows out is exact algebra. But the fit's
hyperparameters have seen those rows, so they are given the importance weights
``1 / p(y_g | other rows, theta)`` (Gelfand, Dey and Chang 1992, *Bayesian Statistics* 4, 147-167).
Where that leaves too few effective draws, they are first shifted to where the fold's own posterior
is, as in moment matching (Paananen, Piironen, Bürkner and Vehtari 2021, *Statistics and Computing*
31, 16). A fold for which that fails too has no shortcut, and is refitted.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayesaq.algebra.mixtures import Mixture
from bayesaq.engines.base import HeldOutGroup
from bayesaq.estimators.folds import Fold
from bayesaq.factors.base import Integrated
from bayesaq.inference.density import Density
from bayesaq.inference.independence import importance_sample
from bayesaq.inference.modes import find_modes
from bayesaq.inference.proposal import effective_size
from bayesaq.inference.thinning import HYPER_POINTS, thin
from bayesaq.model.pointwise import Pointwise
from bayesaq.model.posterior import ModelPosterior
from bayesaq.model.specification import Specification
from bayesaq.runtime.progress import Advance
from bayesaq.runtime.resources import after_the_first, threaded, workers_for
from bayesaq.validation.joint import Hiding, JointForecast

_MOST_SHIFTS = 3


class Shortcut(NamedTuple):
    """A fold's held-out distribution, and how it was reached."""

    mixture: Mixture
    method: str
    share: float  #: of the hyperparameter values that stayed effective
    joint: JointForecast | None = None


def _effective_share(log_weights: np.ndarray) -> float:
    return effective_size(log_weights) / len(log_weights)


def _resample(log_weights: np.ndarray, fold: Fold, size: int = HYPER_POINTS) -> np.ndarray:
    """Systematic resampling: positions, each repeated in proportion to its weight.

    The rounding differs from fold to fold. Were it the same, slight reweightings would all be lost.
    """
    offset = (1 + fold.test[0]) * (np.sqrt(5) - 1) / 2 % 1
    return np.searchsorted(
        np.cumsum(special.softmax(log_weights)), (np.arange(size) + offset) / size
    )


def _reweighted(mixture: Mixture, log_weights: np.ndarray, fold: Fold) -> Shortcut:
    members = _resample(log_weights, fold, len(log_weights))
    chosen = Mixture(mixture.means[members], mixture.sds[members])
    return Shortcut(chosen, "reweighted", _effective_share(log_weights))


def can_hide(model: Specification) -> Callable[[np.ndarray], bool]:
    """A test of whether hiding some rows leaves the model that would be built without them.

    It does not if a coefficient loses all its rows, or a walk that no intercept can absorb would be
    centred over other times.
    """
    training, fixed = model.training, model.problem.rows.fixed
    basis = linalg.orth(fixed / (np.abs(fixed).max(axis=0) + 1e-300)) if fixed.size else fixed
    stated = dict(model.program.structure.stated)
    has_level = "Intercept" in training.coefficients.names and "Intercept" not in stated

    def test(hidden: np.ndarray) -> bool:
        if basis.size and np.linalg.norm(basis[hidden], 2) > 1 - 1e-9:
            return False
        for term in training.formula.terms:
            last, absorbed = term.factors[-1], len(term.factors) == 1 and not term.covariates
            if isinstance(last, Integrated) and not (absorbed and has_level):
                times = training.rows.inputs[last.input]
                if not np.isin(times[hidden], np.delete(times, hidden)).all():
                    return False
        return True

    return test


class Shortcuts:
    """The folds of one fit."""

    def __init__(self, posterior: ModelPosterior) -> None:
        self.posterior, self.engine = posterior, posterior.engine
        self.model, self.problem = posterior.specification, posterior.specification.problem
        self.limits = limits = posterior.plan.thresholds
        # With little data, the likelihood is cheap and the hyperparameters matter more.
        cheap = self.engine.cost.seconds < 1e-3
        self._good_share = limits.cheap_shift_from_share if cheap else limits.shift_from_share
        self._workers = workers_for(self.engine.cost.memory)
        self.can_hide = can_hide(self.model)

    def are_single_rows(self, folds: Sequence[Fold]) -> bool:
        """Whether each fold hides one normal reading, which the fitted values suffice for."""
        return self.problem.is_gaussian and all(len(fold.hidden) == 1 for fold in folds)

    def _joint(self, fold: Fold, values: np.ndarray, thinned: bool) -> JointForecast:
        hiding = Hiding(self.posterior, values, fold.hidden, thinned)
        return JointForecast(fold.test, (hiding, self.problem.rows.take(fold.test)))

    def _single_rows(self, folds: Sequence[Fold]) -> list[Shortcut]:
        mixture = Pointwise.of(self.posterior).left_out()
        log_weights = -mixture.log_densities(self.problem.values)
        return [_reweighted(mixture.take(x.test), log_weights[:, x.test[0]], x) for x in folds]

    def _closed_form(self, folds: Sequence[Fold], advance: Advance) -> list[Shortcut]:
        predictive, by_point = self.posterior.predictive, []

        def held_out(index: int) -> list[HeldOutGroup]:
            return list(predictive.conditional(index).held_out([fold.hidden for fold in folds]))

        for groups in threaded(held_out, range(len(predictive.points)), self._workers):
            by_point.append(groups)
            advance(1 / len(predictive.points))
        noise = predictive.noise.of_readings(predictive.by_member, self.problem.rows).sd
        shortcuts, values = [], self.posterior.hyperparameters.to_numpy()
        values = self.posterior.plan.thinning(
            values[self.posterior.hyper_points], self.model.are_sds
        )
        for number, fold in enumerate(folds):
            groups = [by_point[index][number] for index in predictive.members]
            means, variances, log_densities = map(np.array, zip(*groups, strict=True))
            tested = np.searchsorted(fold.hidden, fold.test)
            sds = np.sqrt(variances[:, tested] + noise[:, fold.test] ** 2)
            shortcut = _reweighted(Mixture(means[:, tested], sds), -log_densities, fold)
            members = _resample(-log_densities, fold, len(log_densities))
            shortcuts.append(shortcut._replace(joint=self._joint(fold, values[members], False)))
        return shortcuts

    @cached_property
    def _anchors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A few positions that stand for the posterior, their log densities, and its covariance."""
        positions, cheap = self.posterior.positions, self.engine.cost.seconds < 2e-4
        chosen = thin(positions, HYPER_POINTS if cheap else max(8, 2 * positions.shape[1]))[0]
        log_densities = self.posterior.statistics["lp"].data.ravel()[chosen]
        return positions[chosen], log_densities, np.atleast_2d(np.cov(positions.T))

    def _shifted(self, density: Density) -> tuple[np.ndarray, np.ndarray]:
        """The anchors after Newton steps toward a fold's posterior, and their log weights."""
        anchors, before, covariance = self._anchors
        regression, positions = np.linalg.pinv(anchors - anchors.mean(axis=0)), anchors
        log_weights = density(positions) - before
        for _ in range(_MOST_SHIFTS):
            if (
                not np.isfinite(log_weights).all()
                or _effective_share(log_weights) > self._good_share
            ):
                break
            positions = positions + covariance @ regression @ log_weights
            log_weights = density(positions) - before
        return positions, log_weights

    def _fold_positions(self, density: Density, fold: Fold) -> tuple[np.ndarray, float] | None:
        """Positions that stand for a fold's own posterior, and their effective share."""
        positions, log_weights = self._shifted(density)
        share = _effective_share(log_weights) if np.isfinite(log_weights).all() else 0
        if share > self._good_share:
            return positions[_resample(log_weights, fold)], share
        # The posterior has changed its shape, so it takes a new importance sample.
        rng, size = np.random.default_rng(self.posterior.seed), len(positions)
        modes = find_modes(density, rng, self._anchors[0].mean(axis=0), 0.2)
        enough = self.limits.importance_sample_size
        positions, log_weights = importance_sample(density, modes, enough, rng)
        if effective_size(log_weights) < enough:
            return None
        positions = positions[_resample(log_weights, fold, 200)]
        positions = positions[thin(positions, size)[0]]
        return positions[_resample(np.zeros(size), fold)], _effective_share(log_weights)

    def _moved(self, fold: Fold) -> Shortcut | None:
        """Predict with the fold's rows hidden, from hyperparameters that suit what is left."""
        engine, values, share = self.engine.without(fold.hidden), np.empty((HYPER_POINTS, 0)), 1.0
        if self.model.names:
            density = self.posterior.density(engine)
            if (found := self._fold_positions(density, fold)) is None:
                return None
            distinct, repeats = np.unique(found[0], axis=0, return_inverse=True)
            values, share = density.points(distinct).values[repeats], found[1]
        predictive = self.posterior.predictive_at(values, engine)
        mixture = predictive.measurements(self.problem.rows.take(fold.test))
        assert isinstance(mixture, Mixture)
        return Shortcut(mixture, "moved", share, self._joint(fold, values, True))

    def _reweighting(self, folds: Sequence[Fold], advance: Advance) -> list[Shortcut]:
        """Each fold by reweighting alone, or none if that is impossible or the slower way."""
        if not folds or not self.problem.is_gaussian:
            return []
        if self.are_single_rows(folds):
            return self._single_rows(folds)
        closed = HYPER_POINTS * self.engine.closed_form_seconds([fold.hidden for fold in folds])
        moved = len(folds) * (0.04 + 100 * self.engine.cost.seconds)
        return self._closed_form(folds, advance) if closed < moved else []

    def __call__(self, folds: Sequence[Fold], advance: Advance) -> list[Shortcut | None]:
        """Each fold's shortcut, or None. ``advance`` is given shares of the work."""
        results: list[Shortcut | None] = [None] * len(folds)
        usable = [k for k, fold in enumerate(folds) if self.can_hide(fold.hidden)]
        first = self._reweighting([folds[k] for k in usable], lambda share: advance(share / 2))
        for k, shortcut in zip(usable, first, strict=False):
            if shortcut.share >= self.limits.reweight_from_share:
                results[k] = shortcut

        rest = [k for k in usable if results[k] is None and not self.posterior.plan.is_scored]
        moved = after_the_first(lambda k: self._moved(folds[k]), rest, self._workers)
        for k, found in zip(rest, moved, strict=True):
            results[k] = found
            advance((0.5 if first else 1) / len(rest))
        return results
