"""Out-of-fold predictions: learners are tuned and trained without each group of sites in turn.

The model of fold k is ``ridge_k(x) + learner_k(x)``. It predicts the sites of fold k for the blend,
and a new place gets the mean of all the folds' models.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from bayesaq.ensembles.inputs import Points
from bayesaq.ensembles.learning.learners import Tabular
from bayesaq.ensembles.learning.neighbours import Nearby, Neighbours
from bayesaq.ensembles.learning.trees import Function, softened
from bayesaq.errors import InputError
from bayesaq.runtime.resources import threaded, workers_for

#: Settings are compared on so many of the folds.
_TRIALS = 2
_PENALTIES = (1.0, 10.0, 100.0, 1000.0)


class Inputs(NamedTuple):
    """The places, times and preprocessed covariates of some rows."""

    points: Points
    predictors: np.ndarray  #: standardised, with the gaps filled
    summaries: np.ndarray  #: the covariates, or their leading components if they are many
    context: np.ndarray  #: the same, with any that learners are not shown

    def take(self, rows: np.ndarray | slice) -> "Inputs":
        return Inputs(self.points.take(rows), *(each[rows] for each in self[1:]))


class TrainingRows(NamedTuple):
    """The training rows: their inputs, readings, weights, sites and inner folds."""

    inputs: Inputs
    values: np.ndarray
    weights: np.ndarray  #: one, or less for an imputed reading
    measured: np.ndarray
    sites: np.ndarray
    folds: np.ndarray

    def neighbours(self) -> Neighbours:
        return Neighbours.of(self.inputs.points, self.values, self.weights, self.inputs.summaries)


@dataclass(frozen=True)
class Features:
    """The table that learners see: neighbours, contrasts with their covariates, and predictors."""

    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, nearby: Nearby) -> Self:
        return cls(nearby.features.mean(axis=0), nearby.features.std(axis=0) + 1e-12)

    def __call__(self, inputs: Inputs, nearby: Nearby) -> np.ndarray:
        contrasts = np.nan_to_num(inputs.summaries - nearby.covariates)
        own = (nearby.features - self.centre) / self.scale
        return np.hstack([own, contrasts, inputs.predictors])


class Split(NamedTuple):
    """One fold. The training rows' features come from the training sites alone."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    sites: np.ndarray
    steps: np.ndarray
    held: np.ndarray  #: the positions of the other rows


def ridges(split: Split) -> np.ndarray:
    """A regression for each penalty, with the intercept last: ``(penalties, features + 1)``.

    What is the same at all of a site's times has only as many observations as there are sites, so
    its penalty grows with the rows for each site. The first feature, "nearby", has none.
    """
    x, root = np.column_stack([split.x, np.ones(len(split.y))]), np.sqrt(split.weights)
    sites = np.unique(split.sites, return_inverse=True)[1]
    counts = np.bincount(sites)
    means = np.array([np.bincount(sites, each) / counts for each in split.x.T])
    between = (means - split.x.mean(axis=0)[:, None]) ** 2 @ counts / len(counts)
    penalty = np.concatenate([[1e-6], 1 + between[1:] / 4, [1e-9]])
    gram, right_side = (x.T * root) @ (x.T * root).T, x.T @ (split.weights * split.y)
    return np.array(
        [
            linalg.solve(gram + np.diag(each * penalty), right_side, assume_a="pos")
            for each in _PENALTIES
        ]
    )


@dataclass(frozen=True)
class Trained:
    """A learner at its best settings, with a model for each fold."""

    name: str
    settings: str
    models: list[Function]
    lines: np.ndarray  #: the ridge regression that each model adds to

    def __call__(self, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """A row of fold -1 gets the models' mean, and any other the model that never saw it."""
        result = np.zeros(len(x))
        for fold, (model, line) in enumerate(zip(self.models, self.lines, strict=True)):
            share = np.where(folds < 0, 1 / len(self.models), folds == fold)
            if len(some := x[share > 0]):
                result[share > 0] += share[share > 0] * (model(some) + some @ line[:-1] + line[-1])
        if not np.isfinite(result).all():
            raise InputError(f"The learner {self.name!r} predicts values that are not finite.")
        return result


class Trainer:
    """The folds of some readings, on which any learner can be tuned and trained."""

    def __init__(self, readings: TrainingRows, neighbours: Neighbours, seed: int) -> None:
        self.readings, self.seed = readings, seed
        self.nearby = neighbours(readings.inputs.points)
        self.features = Features.of(self.nearby)
        #: Every row's features as a new place would have them: from all the other sites.
        self.x = self.features(readings.inputs, self.nearby)
        self.splits = [self._split(neighbours, fold) for fold in range(readings.folds.max() + 1)]
        lines = np.array([ridges(split) for split in self.splits])
        errors = [
            sum(
                self._error(split, self.x[split.held] @ line[:-1] + line[-1])
                for split, line in zip(self.splits, each, strict=True)
            )
            for each in lines.swapaxes(0, 1)
        ]
        self.lines = lines[:, np.argmin(errors)]

    def _split(self, neighbours: Neighbours, fold: int) -> Split:
        inputs, values, weights, _, sites, folds = self.readings
        seen, held = inputs.take(folds != fold), np.flatnonzero(folds == fold)
        x = self.features(seen, neighbours.without(inputs.points.places[held])(seen.points))
        kept = folds != fold
        return Split(x, values[kept], weights[kept], sites[kept], seen.points.steps, held)

    def _error(self, split: Split, predicted: np.ndarray) -> float:
        """The sum of squares over the readings that were measured."""
        errors = self.readings.values[split.held] - predicted
        return float(errors**2 @ self.readings.measured[split.held])

    def _models(self, jobs: Sequence[tuple[Tabular, int]]) -> Iterator[tuple[Function, float]]:
        def one(job: tuple[Tabular, int]) -> tuple[Function, float]:
            (learner, fold), split = job, self.splits[job[1]]
            line, held = self.lines[fold] * learner.after_ridge, self.x[split.held]
            rest = split.y - split.x @ line[:-1] - line[-1]
            model = learner.train(split.x, rest, split.weights, (self.seed + fold) % 2**32)
            model = softened(model, split.x, split.steps)
            return model, self._error(split, model(held) + held @ line[:-1] + line[-1])

        return threaded(one, jobs, workers_for(3 * self.x.nbytes))

    def __call__(self, learner: Tabular) -> Trained:
        """Compare the learner's settings on held-out sites, and train the best on every fold."""
        candidates, count = learner.candidates(), len(self.splits)
        trials = list(self._models([(x, fold) for x in candidates for fold in range(_TRIALS)]))
        best = int(np.reshape([error for _, error in trials], (-1, _TRIALS)).sum(axis=1).argmin())
        rest = self._models([(candidates[best], fold) for fold in range(_TRIALS, count)])
        models = [model for model, _ in [*trials[best * _TRIALS :][:_TRIALS], *rest]]
        return Trained(
            learner.name, candidates[best].settings, models, self.lines * learner.after_ridge
        )
