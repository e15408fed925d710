"""Weighted sums over places of each period's summary, draw by draw and tile by tile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product, starmap
from math import ceil
from typing import NamedTuple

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
JOB_BYTES, _PIECE = 8e8, 1_500_000


class SumsJob(NamedTuple):
    """One tile of places, and one batch of draws."""

    places: Places
    weights: sparse.csc_array  #: (sums, places)
    numbers: np.ndarray


def shares_above(margins: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """For each margin, the share of ``margin ± d`` above zero, over the deviations d of its row."""
    count = deviations.shape[1]
    order = np.abs(np.hstack([deviations, margins])).argsort(axis=1, kind="stable")
    larger = np.empty(order.shape, np.int32)
    np.put_along_axis(larger, order, count - np.cumsum(order < count, axis=1), axis=1)
    crossing = larger[:, count:] / (2 * count)
    return np.where(margins > 0, 1 - crossing, crossing)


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
        """How many `_layers` there are."""
        return 1 if self.limit is None else 2

    def _layers(self, weights: sparse.csc_array, halves: Sequence[np.ndarray]) -> np.ndarray:
        """From each half's summaries of one period to ``(layers, sums, draws)``."""
        layers = [self._across(weights, halves)]
        if self.limit is not None:
            layers.append(weights @ self._shares_above(halves, self.limit))
        return np.array(layers)

    def _across(self, weights: sparse.csc_array, halves: Sequence[np.ndarray]) -> np.ndarray:
        """The first layer."""
        # The product takes a copy in double precision, so it takes a few draws at a time.
        parts = (np.array_split(half, half.size // _PIECE + 1, axis=1) for half in halves)
        return np.mean([np.hstack([weights @ x for x in own]) for own in parts], axis=0)

    @property
    def _is_continuous(self) -> bool:
        """Whether a summary moves with the air, by about as much on the model's scale."""
        return self.statistic.statistic.kind not in ("count", "function")

    def _shares_above(self, halves: Sequence[np.ndarray], limit: float) -> np.ndarray:
        """The share of each place's people who are above the limit, ``(places, draws)``.

        A cell's homes lie around the middle of its two halves, as the halves of all its draws do.
        """
        if len(halves) == 1 or not self._is_continuous:
            return np.mean([half > limit for half in halves], axis=0)
        first, second, level = map(self.request.response.forward, (*halves, np.array(limit)))
        return shares_above((first + second) / 2 - level, (first - second) / 2)

    def _summed(self, job: SumsJob, controlled: bool) -> np.ndarray:
        """One job's share of `draws`."""
        request = sampling.on_model_scale(self.fit, self.request) if controlled else self.request
        halves = self._drawn(request, job)
        values = map(self.request.response.back, halves) if controlled else halves
        by_period = zip(*map(self.statistic, values), strict=True)
        layers = np.stack([self._layers(job.weights, x) for x in by_period], 2)
        if not controlled:
            return layers
        by_period = zip(*map(self.statistic.means, halves), strict=True)
        return np.vstack([layers, [np.stack([self._across(job.weights, x) for x in by_period], 1)]])

    def _nothing(self, shape: tuple[int, ...]) -> np.ndarray:
        """The sums over no place."""
        return np.zeros(shape)

    def _joined(self, sums: np.ndarray, more: np.ndarray) -> np.ndarray:
        """The sums over two sets of places."""
        return sums + more

    def _usual_tile(self, places: int) -> int:
        most = min(places, drawing.places_at_once(len(self.supply.times)))
        return min(max(ceil(places / _TILES), _FEWEST_PLACES), most)

    def _tiles(self, places: Places) -> list[np.ndarray]:
        return places.tiles(min(self.tile or len(places), self._usual_tile(len(places))))

    def draws(
        self,
        places: Places,
        weights: sparse.csc_array,
        numbers: range,
        scheduler: parallel.Scheduler = None,
        controlled: bool = False,
    ) -> np.ndarray:
        """The sums in the draws with these numbers: ``(layers, sums, periods, draws)``.

        A second layer holds the weights above any limit. If ``controlled``, a last one holds the
        *controls*: the sums of each period's mean on the model's scale.
        """
        tiles = self._tiles(places)
        # A job's draws stand for its cells' homes, so they must not depend on the size of a tile.
        rows = self._usual_tile(len(places)) * len(self.supply.times)
        pairs = list(product(drawing.batches(len(numbers), rows), tiles))

        def touched(tile: np.ndarray) -> np.ndarray:
            return np.unique(weights[:, tile].indices)

        def job(batch: np.ndarray, tile: np.ndarray) -> SumsJob:
            return SumsJob(
                places.take(tile), weights[:, tile][touched(tile)], numbers.start + batch
            )

        work, kinds = partial(self._summed, controlled=controlled), self.layer_count + controlled
        sums = self._nothing((kinds, weights.shape[0], len(self.statistic.periods), len(numbers)))
        with progress.bar("Drawing exposures", len(pairs)) as advance:
            results = parallel.each(work, starmap(job, pairs), scheduler, JOB_BYTES)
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
