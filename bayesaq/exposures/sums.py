"""Weighted sums over places of each period's summary, draw by draw and tile by tile."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import ceil
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from bayesaq.estimators import drawing
from bayesaq.estimators.covariates import CovariateSupply
from bayesaq.estimators.periods import Summary
from bayesaq.estimators.places import Places
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.request import Request
from bayesaq.exposures import sampling
from bayesaq.runtime import parallel, progress

#: So many tiles keep the cores busy, and let progress show, if each has so many places.
_TILES, _FEWEST_PLACES = 16, 6000
_JOB_BYTES = 8e8
#: From ``(times, places, draws)`` to what is summed over the places, by period and then by layer.
_Layers: TypeAlias = Callable[[np.ndarray], Iterable[Sequence[np.ndarray]]]


class SumsJob(NamedTuple):
    """One tile of places, and one batch of draws."""

    places: Places
    weights: sparse.csr_array  #: (sums, places)
    numbers: np.ndarray


def _tile_size(places: int, times: int) -> int:
    return min(max(ceil(places / _TILES), _FEWEST_PLACES), drawing.places_at_once(times))


@dataclass(frozen=True)
class WeightedSums:
    """Draws of ``sum_i weight_i * summary_i``, for each period and each row of some weights."""

    fit: Predictor
    request: Request
    supply: CovariateSupply
    statistic: Summary
    seed: int
    tile: int | None
    #: With a limit, the weights of the places that are above it are summed too.
    limit: float | None = None

    def _drawn(self, request: Request, job: SumsJob) -> np.ndarray:
        """``(halves, times, places, draws)``, where a mirrored request has two halves."""
        table = self.supply.table(job.places.points())
        if request.mirrored:
            table = table.take(np.tile(np.arange(len(table)), 2))
        values = sampling.drawn(self.fit, request, table, job.numbers, self.seed)
        return values.reshape(-1, len(self.supply.times), len(job.places), len(job.numbers))

    @property
    def layer_count(self) -> int:
        """How many `layers` there are."""
        return 1 if self.limit is None else 2

    def layers(self, summaries: np.ndarray) -> list[np.ndarray]:
        """What is summed over the places, from their summaries of one period."""
        return [summaries] if self.limit is None else [summaries, summaries > self.limit]

    def _summed(self, job: SumsJob, halves: np.ndarray, layers: _Layers) -> np.ndarray:
        """The halves' mean of the weighted sums of each layer: ``(layers, sums, periods, draws)``."""
        sums = [[[job.weights @ x for x in each] for each in layers(half)] for half in halves]
        return np.mean(sums, axis=0).transpose(1, 2, 0, 3)

    def _with_exceedances(self, job: SumsJob) -> np.ndarray:
        halves = self._drawn(self.request, job)
        return self._summed(job, halves, lambda half: map(self.layers, self.statistic(half)))

    def _with_controls(self, job: SumsJob) -> np.ndarray:
        def layers(half: np.ndarray) -> Iterable[Sequence[np.ndarray]]:
            summaries = self.statistic(self.request.response.back(half))
            return zip(summaries, self.statistic.means(half), strict=True)

        halves = self._drawn(sampling.on_model_scale(self.fit, self.request), job)
        return self._summed(job, halves, layers)

    def _nothing(self, shape: tuple[int, ...]) -> np.ndarray:
        """The sums over no place."""
        return np.zeros(shape)

    def _joined(self, sums: np.ndarray, more: np.ndarray) -> np.ndarray:
        """The sums over two sets of places."""
        return sums + more

    def _tiles(self, places: Places) -> list[np.ndarray]:
        return places.tiles(self.tile or _tile_size(len(places), len(self.supply.times)))

    def draws(
        self,
        places: Places,
        weights: sparse.csc_array,
        numbers: range,
        scheduler: parallel.Scheduler = None,
        controlled: bool = False,
    ) -> np.ndarray:
        """The sums in the draws with these numbers: ``(layers, sums, periods, draws)``.

        The second layer holds the weights above the limit. If ``controlled``, it holds the sums of
        each period's mean on the model's scale, whose exact means `expected_controls` gives.
        """
        tiles = self._tiles(places)
        rows = len(tiles[0]) * len(self.supply.times)
        pairs = list(product(drawing.batches(len(numbers), rows), tiles))

        def touched(tile: np.ndarray) -> np.ndarray:
            return np.unique(weights[:, tile].indices)

        jobs: Iterator[SumsJob] = (
            SumsJob(
                places.take(tile), weights[:, tile].tocsr()[touched(tile)], numbers.start + batch
            )
            for batch, tile in pairs
        )
        work = self._with_controls if controlled else self._with_exceedances
        kinds = 2 if controlled else self.layer_count
        sums = self._nothing((kinds, weights.shape[0], len(self.statistic.periods), len(numbers)))
        with progress.bar("Drawing exposures", len(pairs)) as advance:
            results = parallel.each(work, jobs, scheduler, _JOB_BYTES)
            for (batch, tile), found in zip(pairs, results, strict=True):
                own = np.ix_(np.arange(kinds), touched(tile), np.arange(sums.shape[2]), batch)
                sums[own] = self._joined(sums[own], found)
                advance(1)
        return sums

    def expected_controls(self, places: Places, weights: sparse.csc_array) -> np.ndarray:
        """The posterior means of the controls of `draws`: ``(sums, periods)``."""
        sums = np.zeros((weights.shape[0], len(self.statistic.periods)))
        for tile in self._tiles(places):
            table = self.supply.table(places.take(tile).points())
            means = sampling.expected(self.fit, self.request, table)
            sums += weights[:, tile] @ self.statistic.means(means.reshape(-1, len(tile))).T
        return sums
