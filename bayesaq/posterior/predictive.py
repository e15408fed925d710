"""The posterior-predictive layer: marginals and joint draws at any rows, on the model's scale."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaq.algebra.keyed import combine, keys_of
from bayesaq.algebra.mixtures import Mixture
from bayesaq.algebra.system import Solver
from bayesaq.posterior.conditional import Conditional, Part, Query, State
from bayesaq.posterior.design import Design
from bayesaq.posterior.rows import Rows
from bayesaq.posterior.surfaces import Stream, Surfaces
from bayesaq.programs.terms import Gaussian
from bayesaq.resources import blas_threads

#: A tile has at most this many kriging weights.
_TILE_WEIGHTS = 6_000_000
#: What is worked out for all hyperparameters is kept if it takes fewer bytes than this.
_KEPT_BYTES = 200e6
#: The mean and variance of some rows, given the hyperparameters.
Moments = Callable[[Conditional], tuple[np.ndarray, np.ndarray]]


class Predictive:
    """Mixes over a few values of the hyperparameters.

    Parameters
    ----------
    support
        Runs of the program, with equal weights. The same object may stand several times.
    instrument_known
        Whether the user stated the noise to be the instruments'.
    """

    #: Rows are taken in tiles of at most this many.
    tile_rows = 70_000

    def __init__(
        self,
        design: Design,
        support: Sequence[Gaussian],
        usual_weight: float,
        instrument_known: bool,
    ) -> None:
        self.design, self.support, self.terms = design, support, support[0].terms
        self.usual_weight, self.instrument_known = usual_weight, instrument_known
        #: For each member of the support, which of the distinct runs it is.
        self.members = pd.factorize(np.array([id(each) for each in support]))[0]
        self._distinct = list({id(each): each for each in support}.values())
        self._conditionals: dict[int, Conditional] = {}
        self._states: tuple[np.ndarray, dict[int, State]] = np.empty(0), {}
        self.whole = Part(range(len(self.terms)), np.ones(design.rows.fixed.shape[1], bool), True)

    def _given(self, gaussian: Gaussian) -> Conditional:
        given = self._conditionals.get(id(gaussian)) or Conditional(self.design, gaussian)
        if 24 * self.design.layout.size**2 * len(self._distinct) < _KEPT_BYTES:
            self._conditionals[id(gaussian)] = given
        return given

    @cached_property
    def _announce(self) -> None:
        """Tell each kernel, once, all the values of its parameter."""
        for position, term in enumerate(self.terms):
            for index, factor in enumerate(term.factors):
                runs = [each.terms[position].factors[index] for each in self._distinct]
                self.design.kernels(factor).ideal.expect([each.parameter for each in runs])

    def _noise(
        self, gaussian: Gaussian, rows: Rows, target: str | None
    ) -> tuple[float, np.ndarray]:
        """The variance of the air's fine-scale variation, and of each row's instrument."""
        total = float(gaussian.noise_sd) ** 2
        replicates = self.design.likelihood.replicates
        instrument = total if self.instrument_known else replicates.instrument_variance(total)
        air = (total - instrument) / self.usual_weight * (target is not None)
        return air, np.maximum(total / rows.weights - air, 0) * (target == "measurement")

    def tile_size(self, times: int = 1) -> int:
        """How many places a tile holds, when each has this many rows."""
        return max(min(self.tile_rows // times, _TILE_WEIGHTS // self.design.layout.size), 1)

    def _tiles(self, rows: Rows) -> Iterator[tuple[np.ndarray, Rows]]:
        """Tiles that keep a place's rows together, since its kriging weights serve all times."""
        places, times = pd.factorize(rows.places)[0], self.design.times(rows)
        order, start = np.argsort(places, kind="stable"), 0
        sorted_places = places[order]
        while start < len(order):
            last = sorted_places[start] + self.tile_size()
            stop = min(start + self.tile_rows, int(np.searchsorted(sorted_places, last)))
            if stop < len(order) and sorted_places[stop] > sorted_places[start]:
                stop = int(np.searchsorted(sorted_places, sorted_places[stop]))
            which = order[start:stop][np.argsort(times[order[start:stop]], kind="stable")]
            yield which, rows.take(which)
            start = stop

    def _queries(self, rows: Rows, part: Part) -> Iterator[tuple[np.ndarray, Query, Solver]]:
        """Tile by tile: which rows they are, their query, and a solver for their times."""
        with blas_threads(self.design.layout.size):
            for which, tile in self._tiles(rows):
                query = Query(self.design, self.terms, tile, part)
                yield which, query, self.design.solver.plan(self.design.layout, query.times)

    def _state(self, given: Conditional, query: Query, solver: Solver) -> State:
        if not np.array_equal(self._states[0], query.times):
            self._states = query.times, {}
        kept = self._states[1]
        state = kept.get(id(given.gaussian)) or given.state(solver)
        if state.covariances.nbytes * len(self._distinct) < _KEPT_BYTES:
            kept[id(given.gaussian)] = state
        return state

    def _moments(self, query: Query, solver: Solver) -> Moments:
        return lambda given: given.moments(query, self._state(given, query, solver))

    def marginals(
        self, rows: Rows, part: Part, target: str | None, advance: Callable[[int], None]
    ) -> Iterator[tuple[np.ndarray, Mixture]]:
        """Tile by tile, which rows they are and their distribution, which the next overwrites.

        A target of None has no noise.
        """
        with blas_threads(self.design.layout.size):
            self._announce  # noqa: B018
        buffer = np.empty((2, len(self._distinct), min(len(rows), self.tile_rows)))
        for which, query, solver in self._queries(rows, part):
            (means, sds), moments = buffer[:, :, : len(which)], self._moments(query, solver)
            for index, gaussian in enumerate(self._distinct):
                means[index], variance = moments(self._given(gaussian))
                noise = sum(self._noise(gaussian, query.rows, target))
                sds[index] = np.sqrt(variance + noise + 1e-30)
                advance(len(which) * len(self.support) // len(self._distinct))
            evenly = np.ptp(np.bincount(self.members)) == 0
            yield which, Mixture(*(x if evenly else x[self.members] for x in (means, sds)))

    def means(self, rows: Rows, part: Part) -> np.ndarray:
        """The means alone, which are much quicker than `marginals`."""
        result, shares = rows.offset * part.offset, np.bincount(self.members) / len(self.members)
        for which, query, solver in self._queries(rows, part):
            for gaussian, share in zip(self._distinct, shares, strict=True):
                given = self._given(gaussian)
                means = self._state(given, query, solver).means[:, :, None]
                result[which] += share * query.carry(query.weights(given), means)[:, 0]
        return result

    def refits(
        self, rows: Rows, part: Part, count: int, seed: int, advance: Callable[[int], None]
    ) -> np.ndarray:
        """What `means` would give a part without coefficients, for data drawn from the prior.

        The members of the support take turns to draw the data and fit it. Returns
        ``(count, rows)``.
        """
        result = np.empty((count, len(rows)))
        owners = np.resize(self.members, count)
        width = np.bincount(owners).max()  # Members share a compiled smoother.
        for which, query, solver in self._queries(rows, part):
            for owner in np.unique(owners):
                given, batch = self._given(self._distinct[owner]), np.flatnonzero(owners == owner)
                data = Surfaces(given, combine(seed, batch), seed).prior_data()
                states = given.krige(solver, np.pad(data, ((0, 0), (0, width - len(batch)))))[0]
                values = query.carry(query.weights(given), states[:, :, : len(batch)])
                result[np.ix_(batch, which)] = values.T
                advance(len(batch) * len(which))
        return result

    def mixture(self, rows: Rows, target: str | None, advance: Callable[[int], None]) -> Mixture:
        """All the rows' distributions at once, with a component for each member of the support."""
        result = np.empty((2, len(self.support), len(rows)))
        for which, tile in self.marginals(rows, self.whole, target, advance):
            result[:, :, which] = np.array(tile)[
                :, self.members if len(tile.means) < len(self.support) else slice(None)
            ]
        return Mixture(*result)

    def draws(
        self,
        rows: Rows,
        wanted: Sequence[tuple[Part, str | None]],
        members: np.ndarray,
        seed: int,
        advance: Callable[[int], None],
        coefficients: np.ndarray | None = None,
    ) -> np.ndarray:
        """Joint draws of some parts, each with its target: ``(parts, draws, rows)``.

        Draw k uses the hyperparameters ``support[members[k]]``, and ``coefficients[k]`` if given.
        """
        result = np.empty((len(wanted), len(members), len(rows)))
        identities = _identities(rows)
        # Draws are corrected a fixed number at a time, so that they share a compiled smoother.
        width = 16 if len(members) < 1000 or len(rows) > 20_000 else 64
        batches = [
            (member, batch)
            for member in np.unique(members)
            for own in [np.flatnonzero(members == member)]
            for batch in np.split(own, range(width, len(own), width))
        ]
        with blas_threads(self.design.layout.size):
            for which, tile in self._tiles(rows):
                queries = [Query(self.design, self.terms, tile, part) for part, _ in wanted]
                solver = self.design.solver.plan(self.design.layout, queries[0].times)
                for member, batch in batches:
                    given = self._given(self.support[member])
                    surfaces = Surfaces(given, combine(seed, batch), int(combine(member, seed)[0]))
                    known = None if coefficients is None else coefficients[batch].T
                    state = surfaces.posterior_state(solver, queries[0].times, width, known)
                    for output, query, (_, target) in zip(result, queries, wanted, strict=True):
                        values = surfaces.at(query, state)
                        variances: Sequence[Any] = self._noise(given.gaussian, tile, target)
                        for variance, (stream, keys) in zip(variances, identities, strict=True):
                            if np.any(variance):
                                values += (
                                    np.sqrt(variance) * surfaces.white(stream, keys[which]).T
                                ).T
                        output[np.ix_(batch, which)] = values.T
                    advance(len(batch) * len(tile))
        return result


def _identities(rows: Rows) -> list[tuple[Stream, np.ndarray]]:
    """Keys for each row's place and time, and for its instrument: repeated rows are several."""
    cells = combine(0, *(keys_of(x) for key, x in rows.inputs.items() if key.role != "label"))
    labelled = combine(cells, *(x for key, x in rows.inputs.items() if key.role == "label"))
    instruments = combine(labelled, pd.Series(labelled).groupby(labelled).cumcount())
    return [(Stream.AIR, cells), (Stream.INSTRUMENT, instruments)]


def prior_draws(design: Design, runs: Sequence[Gaussian], rows: Rows, seed: int) -> np.ndarray:
    """One simulated set of readings for each run of the program, ``(runs, rows)``."""
    order = np.argsort(design.times(rows), kind="stable")
    whole = Part(range(len(runs[0].terms)), np.ones(rows.fixed.shape[1], bool), True)
    query = Query(design, runs[0].terms, rows.take(order), whole)
    result = np.empty((len(runs), len(rows)))
    with blas_threads(design.layout.size):
        for index, gaussian in enumerate(runs):
            surfaces = Surfaces(Conditional(design, gaussian), combine(seed, [index]), seed)
            mean, root = gaussian.coefficients
            coefficients = mean[:, None] + root @ surfaces.white(
                Stream.COEFFICIENTS, np.arange(len(mean))
            )
            state = [np.vstack([each, coefficients]) for each in surfaces.prior_state(query.times)]
            noise = surfaces.white(Stream.INSTRUMENT, np.arange(len(rows)))[:, 0]
            result[index, order] = surfaces.at(query, np.array(state))[:, 0]
            result[index] += gaussian.noise_sd / np.sqrt(rows.weights) * noise
    return result
