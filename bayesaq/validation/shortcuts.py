"""Held-out predictions of a Gaussian model, from one fit to all the rows.

Given the hyperparameters, leaving rows out is exact algebra. But the fit's hyperparameters have
seen those rows, so they are reweighted by one over the rows' likelihood. Where that leaves too few
effective draws, they are first moved to where the fold's own posterior is. A fold for which that
fails too has no shortcut, and is refitted.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from bayesaq.algebra.dense import Dense
from bayesaq.algebra.mixtures import Mixture
from bayesaq.posterior.density import Density
from bayesaq.posterior.fit import Fit
from bayesaq.posterior.independence import importance_sample
from bayesaq.posterior.modes import find_modes
from bayesaq.posterior.proposal import effective_size
from bayesaq.posterior.support import SIZE, choose_support
from bayesaq.resources import after_the_first, threaded, workers_for
from bayesaq.validation.folds import Fold

#: The least effective share of the support that a fold's weights must keep.
LEAST_SHARE = 0.33
#: The effective size of a new importance sample.
_ENOUGH = 50
_MOVES = 3
_MOST_DENSE_ROWS = 6000


class Shortcut(NamedTuple):
    """A fold's held-out distribution, and how it was reached."""

    mixture: Mixture
    method: str
    share: float  #: of the hyperparameter values that stayed effective


def _share(log_weights: np.ndarray) -> float:
    return effective_size(log_weights) / len(log_weights)


def _resample(log_weights: np.ndarray, fold: Fold, size: int = SIZE) -> np.ndarray:
    """Members, each repeated in proportion to its weight.

    The rounding differs from fold to fold. Were it the same, slight reweightings would all be lost.
    """
    offset = (1 + fold.test[0]) * (np.sqrt(5) - 1) / 2 % 1
    return np.searchsorted(
        np.cumsum(special.softmax(log_weights)), (np.arange(size) + offset) / size
    )


def _reweighted(mixture: Mixture, log_weights: np.ndarray, fold: Fold) -> Shortcut:
    members = _resample(log_weights, fold)
    chosen = Mixture(mixture.means[members], mixture.sds[members])
    return Shortcut(chosen, "reweighted", _share(log_weights))


class Shortcuts:
    """The folds of one fit."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.model, self.design = fit, fit.model, fit.model.design
        self._fixed = not fit.hyperparameters.shape[1]
        # The share that moved points must keep. Predictions from little data, whose likelihood is
        # cheap, depend more on the hyperparameters.
        self._good_share = 0.85 if self.design.cost.seconds < 1e-3 else 0.65
        self._workers = workers_for(self.design.layout.size, self.design.cost.memory)

    def applies(self, fold: Fold) -> bool:
        """Whether hiding the rows leaves the model that would be built without them.

        It does not if a coefficient loses all its rows, or a walk that no intercept can absorb
        would be centred over other times.
        """
        rows, walks = self.model.rows, ("rw1", "rw2")
        orthogonal = self._orthogonal[fold.hidden]
        if orthogonal.size and np.linalg.norm(orthogonal, 2) > 1 - 1e-9:
            return False
        stated = dict(self.model.program.structure.stated)
        level = "Intercept" in self.model.encoder.covariates.names and "Intercept" not in stated
        for term in self.model.parsed.terms:
            last = term.factors[-1]
            if last.kind in walks and (len(term.factors) > 1 or term.covariates or not level):
                times = rows.inputs[last.input]
                if not np.isin(times[fold.hidden], np.delete(times, fold.hidden)).all():
                    return False
        return True

    @cached_property
    def _orthogonal(self) -> np.ndarray:
        fixed = self.model.rows.fixed
        return linalg.orth(fixed / (np.abs(fixed).max(axis=0) + 1e-300)) if fixed.size else fixed

    def _single_rows(self, folds: Sequence[Fold]) -> list[Shortcut]:
        mixture = self.fit.pointwise.left_out()
        log_weights = -mixture.log_densities(self.model.values)
        return [_reweighted(mixture.take(f.test), log_weights[:, f.test[0]], f) for f in folds]

    def _closed_form(
        self, folds: Sequence[Fold], advance: Callable[[float], None]
    ) -> list[Shortcut]:
        """With P the precision of all rows, a group has residuals ``inv(P_gg) (P y)_g``."""
        model, design, predictive = self.model, self.design, self.fit.predictive
        solver, cells, fixed = Dense.plan(design.layout), design.cells, model.rows.fixed

        def given(member: int) -> list[tuple[np.ndarray, np.ndarray, float]]:
            run = predictive.support[member]
            spread = fixed @ run.coefficients.root
            covariance = solver.covariance(design.likelihood.system(run))[np.ix_(cells, cells)]
            covariance += spread @ spread.T
            covariance.flat[:: len(cells) + 1] += run.variances(
                model.rows.weights, model.rows.instruments
            )
            inverse = linalg.lapack.dtrtri(linalg.cholesky(covariance, lower=True), lower=True)[0]
            pulls = inverse.T @ (
                inverse @ (model.values - model.rows.offset - fixed @ run.coefficients.mean)
            )
            results = []
            for fold in folds:
                part = inverse[:, fold.hidden]
                root = np.linalg.inv(np.linalg.cholesky(part.T @ part))
                white, tested = root @ pulls[fold.hidden], np.searchsorted(fold.hidden, fold.test)
                means = model.values[fold.test] - white @ root[:, tested]
                sds = np.linalg.norm(root[:, tested], axis=0)
                results.append((means, sds, white @ white / 2 + np.log(np.diag(root)).sum()))
            return results

        firsts, each = np.unique(predictive.members, return_index=True)[1], []
        for result in threaded(given, firsts, self._workers):
            each.append(result)
            advance(1 / len(firsts))
        by_fold = zip(*(each[member] for member in predictive.members), strict=True)
        return [
            _reweighted(Mixture(means, sds), log_weights, fold)
            for fold, results in zip(folds, by_fold, strict=True)
            for means, sds, log_weights in [map(np.array, zip(*results, strict=True))]
        ]

    @cached_property
    def _anchors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A few positions that stand for the posterior, their log densities, and its covariance."""
        positions = self.fit.positions
        size = SIZE if self.design.cost.seconds < 2e-4 else max(8, 2 * positions.shape[1])
        chosen = choose_support(positions, size)[0]
        log_densities = self.fit.sample_stats["lp"].data.ravel()[chosen]
        return positions[chosen], log_densities, np.atleast_2d(np.cov(positions.T))

    def _shifted(self, density: Density) -> tuple[np.ndarray, np.ndarray]:
        """The anchors, moved toward a fold's posterior, and their log weights."""
        anchors, before, covariance = self._anchors
        slopes, positions = np.linalg.pinv(anchors - anchors.mean(axis=0)), anchors
        log_weights = density(positions) - before
        for _ in range(_MOVES):
            if not np.isfinite(log_weights).all() or _share(log_weights) > self._good_share:
                break
            positions = positions + covariance @ slopes @ log_weights  # Newton's step.
            log_weights = density(positions) - before
        return positions, log_weights

    def _moved(self, fold: Fold) -> Shortcut | None:
        """Predict with the fold's rows silenced, from hyperparameters that suit what is left."""
        design = self.design.without(fold.hidden)
        support, share = np.empty((SIZE, 0)), 1.0
        if not self._fixed:
            density = Density(self.model.program, design)
            positions, log_weights = self._shifted(density)
            share = _share(log_weights) if np.isfinite(log_weights).all() else 0
            if share > self._good_share:
                positions = positions[_resample(log_weights, fold)]
            else:  # The posterior has changed its shape, so it takes a new importance sample.
                rng, size = np.random.default_rng(self.fit.seed), len(positions)
                modes = find_modes(density, rng, self._anchors[0].mean(axis=0), 0.2, restarts=False)
                positions, log_weights = importance_sample(density, modes, _ENOUGH, rng)
                if effective_size(log_weights) < _ENOUGH:
                    return None
                share, positions = _share(log_weights), positions[_resample(log_weights, fold, 200)]
                positions = positions[choose_support(positions, size)[0]][
                    _resample(np.zeros(size), fold)
                ]
            distinct, repeats = np.unique(positions, axis=0, return_inverse=True)
            support = density.points(distinct).values[repeats]
        rows = self.model.rows.take(fold.test)
        mixture = self.model.predictive(support, design).mixture(
            rows, "measurement", lambda _: None
        )
        return Shortcut(mixture, "moved", share)

    def __call__(
        self, folds: Sequence[Fold], advance: Callable[[float], None]
    ) -> list[Shortcut | None]:
        """Each fold's shortcut, or None. ``advance`` is given shares of the work."""
        results: list[Shortcut | None] = [None] * len(folds)
        usable = [k for k, fold in enumerate(folds) if self.applies(fold)]
        rows, hidden = len(self.model.rows), np.array([len(folds[k].hidden) for k in usable], float)
        # Seconds, roughly.
        closed = SIZE * (3e-8 * rows**2 + 3e-11 * rows**3 + (1e-4 + 1e-10 * rows * hidden**2).sum())
        moved = len(usable) * (0.04 + 100 * self.design.cost.seconds)
        first: list[Shortcut] = []
        exact = bool(usable) and self.model.observation.exact
        if exact and hidden.max() == 1:
            first = self._single_rows([folds[k] for k in usable])
        elif exact and self.design.in_site_space and rows <= _MOST_DENSE_ROWS and closed < moved:
            first = self._closed_form([folds[k] for k in usable], lambda share: advance(share / 2))
        for k, shortcut in zip(usable, first, strict=False):
            results[k] = shortcut if shortcut.share >= LEAST_SHARE else None

        rest = [k for k in usable if results[k] is None]
        for k, found in zip(
            rest, after_the_first(lambda k: self._moved(folds[k]), rest, self._workers), strict=True
        ):
            results[k] = found
            advance((0.5 if first else 1) / len(rest))
        return results
