"""Held-out predictions of a fit that has only a score, by one Newton step for each fold.

With V the posterior covariance of the hyperparameters, and s their score, a fold that hides the
share h of the rows moves them by

    V (s(other rows) - s(all rows)) / (1 - h).

That is the one-step approximation of cross-validation (Beirami, Razaviyayn, Shahrampour and Tarokh
2017, *NIPS* 30). The block engine then predicts the hidden rows from the others, at the moved
values.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from bayesaq.estimators.folds import Fold
from bayesaq.inference.density import Density, positions_of
from bayesaq.inference.scoring import FAR, move
from bayesaq.inference.thinning import Thinning
from bayesaq.latent.rows import Rows
from bayesaq.metrics import FLAT, Metric
from bayesaq.model.posterior import ModelPosterior
from bayesaq.runtime import parallel
from bayesaq.validation.joint import Hiding, JointForecast
from bayesaq.validation.subjects import Forecast, ModelSubject

#: A fold that hides more than this share of the rows is too far for one step.
_MOST_HIDDEN = 0.25
#: No step moves a position further than this.
_LONGEST = 0.5
#: Small folds are hidden together, up to this share of the rows, if none of them hides any of so
#: many sites that are nearest to those of another.
_POOLED, _NEAREST = 0.05, 12
#: Sets of rows share one step, which sees none of them, up to about the first share of the rows; or
#: the second, from so many rows.
_SHARED, _MANY_ROWS = (0.1, 0.34), 20_000


def is_small(fold: Fold, testable: np.ndarray) -> bool:
    """Whether it hides few enough of the rows that may be tested."""
    return bool(testable[fold.hidden].sum() <= _MOST_HIDDEN * testable.sum())


def pooled(folds: Sequence[Fold], places: np.ndarray, metric: Metric = FLAT) -> list[list[int]]:
    """The positions of folds that are so far apart that they can be hidden at once.

    Nearer sites screen a site from the far ones, so its prediction hardly changes.
    """
    distinct, sites = np.unique(places, return_inverse=True)
    count = min(_NEAREST + 1, len(distinct))
    points = metric.coordinates(distinct)
    nearest = KDTree(points).query(points, [*range(1, count + 1)])[1]
    pools: list[list[int]] = []
    hidden, guarded = np.zeros((2, round(1 / _POOLED), len(distinct)), bool)
    sizes = np.zeros(len(hidden))
    for number, fold in enumerate(folds):
        own = np.unique(sites[fold.hidden])
        near = np.unique(nearest[own])
        free = ~guarded[:, own].any(axis=1) & ~hidden[:, near].any(axis=1)
        free &= (sizes == 0) | (sizes + len(fold.hidden) <= _POOLED * len(sites))
        if not free.any():  # Room for as many pools again.
            hidden, guarded = (np.vstack([each, 0 * each > 0]) for each in (hidden, guarded))
            sizes, free = np.append(sizes, 0 * sizes), np.append(free, ~free)
        chosen = int(free.argmax())
        hidden[chosen, own], guarded[chosen, near] = True, True
        sizes[chosen] += len(fold.hidden)
        pools += [[]] * (chosen == len(pools))
        pools[chosen].append(number)
    return pools


class Pools(NamedTuple):
    """Folds by their numbers, in groups that are hidden at once, with the rows that each hides."""

    folds: list[dict[int, Fold]]
    hidden: list[np.ndarray]

    @classmethod
    def of(cls, folds: Mapping[int, Fold], rows: Rows, testable: np.ndarray) -> Self:
        """Only the testable rows count, for a fold's size and as its neighbours."""
        numbers, positions = list(folds), testable.cumsum() - 1
        own = [x._replace(hidden=positions[x.hidden[testable[x.hidden]]]) for x in folds.values()]
        groups = [
            {numbers[k]: folds[numbers[k]] for k in x}
            for x in pooled(own, rows.places[testable], rows.metric)
        ]
        return cls(
            groups, [np.unique(np.concatenate([x.hidden for x in y.values()])) for y in groups]
        )

    def forecasts(
        self,
        subject: ModelSubject,
        hidings: Iterable[Hiding],
        seed: int,
        level: float,
        problems: tuple[str, ...],
    ) -> Iterator[dict[int, Forecast]]:
        """Pool by pool, from the fit with its rows hidden."""

        def of_pool(job: tuple[dict[int, Fold], Hiding]) -> dict[int, Forecast]:
            (pool, hiding), predictive = job, job[1].predictive()
            test = np.concatenate([each.test for each in pool.values()])
            rows = predictive.problem.rows.take(test)
            whole = subject.forecast(predictive, rows, test, seed, level, problems)
            whole.joint = JointForecast(test, (hiding, rows))
            ends = np.cumsum([0, *(len(each.test) for each in pool.values())])
            return dict(zip(pool, map(whole.take, map(slice, ends, ends[1:])), strict=True))

        jobs = zip(self.folds, hidings, strict=True)
        return parallel.each(of_pool, jobs, memory=1e9 * subject.plan.gigabytes)


def batched(hidden: Sequence[np.ndarray], testable: np.ndarray) -> list[list[int]]:
    """The positions of sets of rows that can share what is learnt without any of them."""
    count = int(testable.sum())
    sizes = np.array([testable[rows].sum() for rows in hidden]) / count
    batches = (sizes.cumsum() - sizes / 2) // _SHARED[count >= _MANY_ROWS]
    return [np.flatnonzero(batches == each).tolist() for each in np.unique(batches)]


def stepped(
    posterior: ModelPosterior, hidden: Sequence[np.ndarray], testable: np.ndarray
) -> Iterator[Hiding]:
    """For each set of rows, the fit without them."""
    model, general = posterior.specification, posterior.under_blocks
    values = Thinning("mean", 1)(posterior.hyperparameters.to_numpy(), model.are_sds)
    if not model.names:
        yield from (Hiding(general, values, x) for x in hidden)
        return

    program, simulations = model.program, general.plan.simulations
    centre, priors = np.asarray(positions_of(program, values))[0], Density.of_priors(program)

    def score(rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        assert simulations
        engine = general.engine if rows is None else general.engine.without(rows)
        own = engine.score(posterior.seed)
        move(own, program, priors, centre, FAR)
        return own.gradient(simulations.batch), own.state

    batches = [[hidden[k] for k in batch] for batch in batched(hidden, testable)]
    unions = [np.unique(np.concatenate(sets)) for sets in batches]
    (whole, _), *scores = parallel.each(score, [None, *unions], memory=1e9 * general.plan.gigabytes)
    covariance = np.atleast_2d(np.cov(posterior.positions.T))
    for sets, together, (own, state) in zip(batches, unions, scores, strict=True):
        step = covariance @ (own - whole) / (1 - testable[together].sum() / testable.sum())
        moved = priors.points(centre + np.clip(step, -_LONGEST, _LONGEST)[None]).values
        for rows in sets:
            yield Hiding(general, moved, rows, state=state if len(sets) == 1 else None)
