"""The posterior predictive distribution: marginals and joint draws at any rows.

Given the hyperparameters theta, the predictor is normal. So with a few values of them (the
*members*) that stand for their posterior, the predictive distribution is the mixture

    p(f | readings) = mean over members of N(f | mean(theta), variance(theta)),

as in INLA's numerical integration (Rue, Martino and Chopin 2009, *JRSS B* 71, 319-392). Each joint
draw comes from one member. Where errors have heavy tails, each member has its own factor on the
errors of concentrations and measurements.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self, final

import numpy as np
import pandas as pd
from scipy import sparse

from bayesaq.algebra.keyed import combine, keys_of, normals
from bayesaq.algebra.mixtures import Mixture, scale_factors
from bayesaq.data.columns import combinations
from bayesaq.engines.base import Conditional, DrawBatch, Engine, Part, Query, Siblings, Stream
from bayesaq.factors.base import RESPONSE
from bayesaq.families.base import SHARES
from bayesaq.families.counts import Counts, DiscreteFamily
from bayesaq.latent.rows import Rows
from bayesaq.prediction.noise import NoiseSplit
from bayesaq.programs.parameters import Parameters, Program
from bayesaq.programs.running import replay_each
from bayesaq.runtime.progress import Advance
from bayesaq.runtime.resources import BoundedCache, one_blas_thread, threaded, workers_for

#: A tile has at most this many kriging weights, and takes about so many bytes.
_TILE_WEIGHTS, _TILE_BYTES = 6_000_000, 3e8
#: The conditionals are kept if they take fewer bytes than this in all.
_KEPT_BYTES = 200e6
#: Readings that are not normal have many components, and are taken so many rows at a time.
_STRIDE = 1024


def quietly(amount: float) -> None:
    """Report no progress."""


class TileMoments(NamedTuple):
    """The predictor at some of the rows that were asked for."""

    which: np.ndarray  #: their positions
    rows: Rows
    #: From the index of a distinct hyper-point to the rows' means and variances there.
    at: Callable[[int], tuple[np.ndarray, np.ndarray]]


@final
class Predictive:
    """A mixture of an engine's conditionals, with equal weights. It is on the model's scale.

    Parameters
    ----------
    points
        The distinct values of the hyperparameters.
    members
        For each member of the mixture, which of those it has.
    latents
        For each point, the predictor at the training rows, if another sampler drew that.
    """

    def __init__(
        self,
        engine: Engine,
        points: Sequence[Parameters],
        members: np.ndarray,
        noise: NoiseSplit,
        latents: np.ndarray | None = None,
    ) -> None:
        self.engine, self.points, self.members, self.noise = engine, points, members, noise
        self.problem, self.latents = engine.problem, latents
        self.whole = Part.whole(self.problem)
        self._caches: dict[str, BoundedCache] = {}
        self._kept = BoundedCache(np.inf)

    @classmethod
    def at(
        cls,
        engine: Engine,
        program: Program,
        values: np.ndarray,
        noise: NoiseSplit,
        latents: np.ndarray | None = None,
    ) -> Self:
        """With a member for each row of ``(members, hyperparameters)``. Equal ones share work."""
        members = examples = np.arange(len(values))
        if latents is None:
            members, examples = combinations(values.T, len(values))
        return cls(engine, replay_each(program, values[examples]), members, noise, latents)

    @property
    def by_member(self) -> list[Parameters]:
        """Each member's hyperparameters."""
        return [self.points[index] for index in self.members]

    def stretches(self, target: str | None) -> np.ndarray | None:
        """Each member's factor on a target's errors, if they are not all one."""
        if target is None or not self.noise.tails:
            return None
        return np.resize(scale_factors(self.noise.tails), len(self.members))

    @property
    def with_normal_errors(self) -> "Predictive":
        """Without heavy tails. It shares the conditionals."""
        other = copy.copy(self)
        other.noise = replace(self.noise, tails=0.0)
        return other

    def siblings(self, index: int) -> Siblings:
        """A point's place among the others."""
        return Siblings(index, len(self.points), self._caches)

    def conditional(self, index: int) -> Conditional:
        """The posterior at one of `points`."""

        def make() -> Conditional:
            engine = self.engine
            if self.latents is not None:  # The predictor is as good as observed.
                firsts = np.unique(self.problem.cells.of_rows, return_index=True)[1]
                values = (self.latents[index] - self.problem.rows.offset)[firsts]
                engine = engine.observing(values, np.full(len(values), 1e-6 * values.var()))
            with one_blas_thread():
                return engine.condition(self.points[index], self.siblings(index))

        if self.engine.conditional_bytes * len(self.points) < _KEPT_BYTES:
            return self._kept(index, make)
        return make()

    def _tiles(self, rows: Rows) -> Iterator[tuple[np.ndarray, Rows]]:
        """Tiles that keep a place's rows together, since its kriging weights serve all times."""
        most_rows = self.engine.tile_rows(len(self.points))
        most_places = max(min(most_rows, _TILE_WEIGHTS // self.engine.matrix_size), 1)
        # Sorted places make strips, each of which needs few of the block engine's patches.
        places = pd.factorize(rows.places, sort=len(rows) > most_places)[0]
        times = self.problem.times_of(rows)
        order, start = np.argsort(places, kind="stable"), 0
        sorted_places = places[order]
        while start < len(order):
            last = sorted_places[start] + most_places
            stop = min(start + most_rows, int(np.searchsorted(sorted_places, last)))
            if stop < len(order) and sorted_places[stop] > sorted_places[start]:
                stop = int(np.searchsorted(sorted_places, sorted_places[stop]))
            which = order[start:stop][np.argsort(times[order[start:stop]], kind="stable")]
            yield which, rows.take(which)
            start = stop

    def queries(self, rows: Rows, part: Part) -> Iterator[tuple[np.ndarray, Query]]:
        """Tile by tile: the positions of the rows, and their query."""
        for which, tile in self._tiles(rows):
            yield which, self.engine.query(tile, part)

    def _announce(self) -> None:
        """Tell each kernel all the values that its variances will be wanted at."""
        for position, term in enumerate(self.problem.terms):
            for factor in term.factors:
                arguments = [each.terms[position].argument(factor) for each in self.points]
                self.engine.kernels(factor).remainder_kernel.expect(arguments)

    def tile_moments(self, rows: Rows, part: Part) -> Iterator[TileMoments]:
        """The predictor's moments, tile by tile."""
        self._kept("announced", self._announce)
        for which, query in self.queries(rows, part):

            def at(index: int, query: Query = query) -> tuple[np.ndarray, np.ndarray]:
                return self.conditional(index).moments(query)[:2]

            yield TileMoments(which, query.rows, at)

    def mix(
        self, tiles: Iterable[TileMoments], target: str | None, advance: Advance = quietly
    ) -> Iterator[tuple[np.ndarray, Mixture | Counts]]:
        """Add a target's noise to the predictor, piece by piece. A target of None has none.

        ``advance`` counts rows.
        """
        stretches = self.stretches(target)
        evenly = np.ptp(np.bincount(self.members)) == 0 and stretches is None
        owners = np.arange(len(self.points)) if evenly else self.members
        count, workers = len(self.points), workers_for(_TILE_BYTES)

        def mixed(numbered: tuple[int, TileMoments]) -> tuple[np.ndarray, Rows, Mixture]:
            number, (which, rows, at) = numbered
            (means, sds), noise = np.empty((2, count, len(rows))), self.noise.of(rows)
            # Threads start at different points, or each would wait for the same conditional.
            for index in np.roll(range(count), number % workers * count // workers).tolist():
                means[index], variance = at(index)
                air, instrument = noise.variances(self.points[index], rows, target)
                np.add(variance, air + instrument + 1e-30, out=sds[index])
                np.sqrt(sds[index], out=sds[index])
                advance(len(rows) / count)
            predictor = Mixture(means, sds) if evenly else Mixture(means[owners], sds[owners])
            if stretches is not None:
                predictor.sds[:] *= stretches[:, None]
            return which, rows, predictor  # Not `at`, which holds the tile's large tables.

        for which, rows, predictor in threaded(mixed, enumerate(tiles), workers, ahead=1):
            if target == "measurement" and not self.noise.of(rows).family.gaussian:
                for some in np.array_split(np.arange(len(rows)), len(rows) // _STRIDE + 1):
                    yield which[some], self._readings(predictor.take(some), rows.take(some), owners)
            else:
                yield which, predictor

    def _readings(self, predictor: Mixture, rows: Rows, owners: np.ndarray) -> Mixture | Counts:
        """From the predictor under some of the points to new readings that are not normal."""
        split = self.noise.of(rows)
        family, noise = split.family, split.of_readings([self.points[k] for k in owners], rows)
        if isinstance(family, DiscreteFamily):
            return Counts(family, predictor, noise)
        if not np.ptp(noise.sd, axis=1).any():
            noise = noise._replace(sd=noise.sd[:, :1])
        means, sds = family.predict(predictor.means, predictor.sds, noise)
        weights = SHARES.repeat(len(owners)) / len(owners)
        return Mixture(means.reshape(len(weights), -1), sds.reshape(len(weights), -1), weights)

    def mixture(self, rows: Rows, target: str | None, advance: Advance = quietly) -> Mixture:
        """All the rows at once, with a component for each member, and only normal noise."""
        means, sds = np.empty((2, len(self.members), len(rows)))
        for which, tile in self.mix(self.tile_moments(rows, self.whole), target, advance):
            assert isinstance(tile, Mixture)
            members = self.members if len(tile.means) < len(self.members) else slice(None)
            means[:, which], sds[:, which] = tile.means[members], tile.sds[members]
        return Mixture(means, sds)

    def measurements(self, rows: Rows) -> Mixture | Counts:
        """New readings at all the rows at once, with the same components whatever the points."""
        if self.noise.of(rows).family.gaussian:
            return self.mixture(rows, "measurement")
        return self._readings(self.mixture(rows, None), rows, self.members)

    def means(self, rows: Rows, part: Part) -> np.ndarray:
        """The predictor's means alone, which are much quicker than its variances."""
        result, shares = np.zeros(len(rows)), np.bincount(self.members) / len(self.members)
        for which, query in self.queries(rows, part):
            for index, share in enumerate(shares):
                result[which] += share * self.conditional(index).means(query)
        return result

    def sums(
        self, rows: Rows, part: Part, target: str | None, weights: sparse.csr_array
    ) -> Mixture | None:
        """The distribution of ``weights @ rows`` without heavy tails, if the engine can tell."""
        order = np.argsort(self.problem.times_of(rows), kind="stable")
        query, weights = self.engine.query(rows.take(order), part), weights[:, order]
        occasions = np.arange(len(rows)), pd.factorize(_noise_keys(query.rows)[0])[0]
        means, sds = np.empty((2, len(self.points), weights.shape[0]))
        for index, point in enumerate(self.points):
            conditional = self.conditional(index)
            if (variances := conditional.variances_of_sums(query, weights)) is None:
                return None
            air = self.noise.of(rows).variances(point, query.rows, target)[0]
            nuggets = sparse.csr_array((np.broadcast_to(np.sqrt(air), len(rows)), occasions))
            means[index] = weights @ conditional.means(query)
            sds[index] = np.sqrt(variances + (weights @ nuggets).power(2).sum(axis=1) + 1e-30)
        return Mixture(means[self.members], sds[self.members])

    def refits(
        self, rows: Rows, part: Part, count: int, seed: int, advance: Advance = quietly
    ) -> np.ndarray:
        """What `means` would give a part without coefficients, for data drawn from the prior.

        The members take turns to draw the data and fit it. Returns ``(count, rows)``.
        """
        result, owners = np.empty((count, len(rows))), np.resize(self.members, count)
        width = np.bincount(owners).max()  # With equal widths, they share a compiled smoother.
        for which, query in self.queries(rows, part):
            for owner in np.unique(owners):
                conditional, own = self.conditional(owner), np.flatnonzero(owners == owner)
                data = conditional.simulate(DrawBatch(combine(seed, own), seed))
                values = conditional.krige(np.pad(data, ((0, 0), (0, width - len(own)))), query)
                result[np.ix_(own, which)] = values[:, : len(own)].T
                advance(len(own) * len(which))
        return result

    def draws(
        self,
        rows: Rows,
        wanted: Sequence[tuple[Part, str | None]],
        members: np.ndarray,
        seed: int,
        advance: Advance = quietly,
        coefficients: np.ndarray | None = None,
        numbers: np.ndarray | None = None,
        of_air: bool = False,
    ) -> np.ndarray:
        """Joint draws of some parts, each with its target: ``(parts, draws, rows)``.

        Draw k is of the member ``members[k]``, and has ``coefficients[k]`` if those are given.
        ``numbers`` says which surfaces they are; by default, the first. ``advance`` counts values.
        With ``of_air``, a part without a target has the tails of the air, which it is to go into.
        """
        numbers = np.arange(len(members)) if numbers is None else numbers
        result = np.empty((len(wanted), len(members), len(rows)))
        occasions, instruments = _noise_keys(rows)
        most = np.bincount(members).max(initial=0)
        width = 16 if most <= 16 else 32 if most <= 32 or len(rows) > 20_000 else 64
        batches = []
        for member in np.unique(members):
            own = np.flatnonzero(members == member)
            frequencies = int(combine(member, seed)[0])
            for some in np.split(own, range(width, len(own), width)):
                known = None if coefficients is None else coefficients[some].T
                keys = combine(seed, numbers[some])
                batches.append(
                    (some, DrawBatch(keys, frequencies, width, known, member, numbers[some]))
                )
        with one_blas_thread():
            for which, tile in self._tiles(rows):
                queries = [self.engine.query(tile, part) for part, _ in wanted]
                noise_keys = occasions[which], instruments[which]
                means = cache(lambda point, query: self.conditional(point).means(query))
                for some, batch in batches:
                    point = self.members[batch.member]
                    drawn = self.conditional(point).draws(queries, batch)
                    for k, (query, (_, target)) in enumerate(zip(queries, wanted, strict=True)):
                        noisy = self._add_noise(drawn[k].T, tile, target, batch, *noise_keys)
                        stretches = self.stretches("concentration" if of_air else target)
                        if stretches is not None and coefficients is None:
                            noisy += (stretches[batch.member] - 1) * (noisy - means(point, query))
                        result[k][np.ix_(some, which)] = noisy
                    advance(len(some) * len(tile))
        return result

    def _add_noise(
        self,
        values: np.ndarray,
        rows: Rows,
        target: str | None,
        batch: DrawBatch,
        occasions: np.ndarray,
        instruments: np.ndarray,
    ) -> np.ndarray:
        """To draws of the predictor, ``(draws, rows)``."""
        parameters, noise = self.points[self.members[batch.member]], self.noise.of(rows)
        if target == "measurement" and not noise.family.gaussian:
            white = (batch.white(each, instruments).T for each in (Stream.INSTRUMENT, Stream.AIR))
            return noise.family.draw(values, noise.of_readings([parameters], rows), *white)
        air, instrument = noise.variances(parameters, rows, target)
        if air.any():
            values += np.sqrt(air) * batch.white(Stream.AIR, occasions).T
        if instrument.any():
            values += np.sqrt(instrument) * batch.white(Stream.INSTRUMENT, instruments).T
        return values


def _noise_keys(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Keys for each row's place and time, and for its instrument: repeated rows are several."""
    occasions = combine(rows.inputs.get(RESPONSE, 0), *map(keys_of, rows.occasions))
    labelled = combine(occasions, *(x for key, x in rows.inputs.items() if key.role == "label"))
    return occasions, combine(labelled, pd.Series(labelled).groupby(labelled).cumcount())


def prior_readings(engine: Engine, points: Sequence[Parameters], seed: int) -> np.ndarray:
    """The prior predictive: readings of the training rows at each point, ``(points, rows)``."""
    problem, rows = engine.problem, engine.problem.rows
    order = np.argsort(problem.times_of(rows), kind="stable")
    query, result = engine.query(rows.take(order), Part.whole(problem)), []
    for index, parameters in enumerate(points):
        key = combine(seed, [index])
        predictor = engine.draw_prior(parameters, query, DrawBatch(key, seed))[order.argsort(), 0]
        first, second = (
            normals(combine(stream, np.arange(len(rows)), key))
            for stream in (Stream.INSTRUMENT, Stream.AIR)
        )
        noise = parameters.noise(rows.weights, rows.instruments)
        result.append(problem.family.draw(predictor, noise, first, second))
    return np.array(result)
