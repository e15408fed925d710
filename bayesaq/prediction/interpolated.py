"""Predictions at millions of places: exact at the nodes of a quadtree, and interpolated between.

Away from the monitors themselves, only the fields vary from place to place, and their predictions
are smooth. So means, variances and draws are biquadratic interpolants of those at the nodes.
Covariates, and terms that are new at every place, are added exactly: with d a row's covariates less
those of the nodes, and b the coefficients,

    Var(f + d' b) = Var(f) + 2 d' Cov(b, f) + d' Var(b) d.

The values at the nodes also tell how large the error of a mean or an sd may be in each square, at
each time. Where that is too large, as beside an outlier, the square's places are tried again in
smaller squares, and in the end are predicted exactly.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesaq.algebra import quadtree
from bayesaq.algebra.kernels.base import Kernel
from bayesaq.algebra.kernels.spde import MeshMatern
from bayesaq.algebra.keyed import combine, keys_of, table_of_normals
from bayesaq.algebra.mixtures import Mixture
from bayesaq.engines.base import Part, Stream
from bayesaq.factors.base import Markov, SpatialField, WhiteNoise
from bayesaq.geography.plane import compact_order, diameter
from bayesaq.latent.problem import Problem
from bayesaq.latent.rows import Rows
from bayesaq.prediction.predictive import Predictive, TileMoments
from bayesaq.programs.parameters import Parameters, Term

#: Draws take at least so many times as long as means and sds.
DRAWING = 10
#: The largest squares' side is at most the longest range over this, and at most any other range. A
#: short field moves predictions only near the sites, where squares are smaller.
_SQUARES_A_RANGE = 6
#: Near a site, squares are halved until the variance that interpolation loses is at most this share
#: of a reading's own, which is its noise and the white terms.
_LOST_SHARE = 0.003
_LEAST_HALVINGS, _MOST_HALVINGS = 4, 12
#: The largest estimated error in a mean or an sd, as a share of the sd. True ones stay under 0.02.
_TOLERANCE = 0.016
#: A place is tried in so many sizes of square.
_TRIES = 3
_TILE_ROWS = 250_000


class Squares(NamedTuple):
    """The quadtree that suits a fit's fields."""

    sites: np.ndarray
    side: float
    halvings: int


def seconds_a_place(sites: int, points: int) -> float:
    """A low estimate of an exact prediction's cost, at one time."""
    return points * sites * (1.5e-8 + 8e-11 * sites)


def can_interpolate(problem: Problem) -> bool:
    """Whether there is a field, and all that varies in space is stationary fields and noise."""
    for term in (each.alone(0) for each in problem.terms):
        across = [each for each in term.factors if each.input != problem.axis]
        if (
            not term.is_known_anywhere
            or len(across) > 1
            or any(x.input.role == "time" for x in across)
        ):
            return False
    fields = [x for term in problem.terms for x in term.factors if isinstance(x, SpatialField)]
    return bool(fields) and all(each.stationary for each in fields)


def _has_kinks(kernel: Kernel) -> bool:
    """The user's own mesh has kinks, and barriers have steps."""
    return isinstance(kernel.remainder_kernel, MeshMatern)


def squares_for(exact: Predictive, places: float, least_seconds: float) -> Squares | None:
    """None if the model has to be predicted exactly, or if so many places are quickly done so."""
    problem = exact.problem
    if places * seconds_a_place(problem.site_count, len(exact.points)) < least_seconds:
        return None
    # Every tile of a job asks.
    return exact.siblings(0).cache("squares", np.inf)(places, partial(_squares, exact, places))


def _squares(exact: Predictive, places: float) -> Squares | None:
    problem = exact.problem
    if not (exact.engine.interpolable and can_interpolate(problem)):
        return None
    fields = [
        (factor, factor.range(term.argument(factor)))
        for point in exact.points
        for term in point.terms
        for factor in term.factors
        if isinstance(factor, SpatialField)
    ]
    if any(_has_kinks(exact.engine.kernels(factor)) for factor, _ in fields):
        return None
    sites, ranges = np.unique(problem.rows.places), dict[SpatialField, float]()
    for factor, range_ in fields:
        ranges[factor] = min(range_, ranges.get(factor, np.inf))
    widest = min(max(ranges.values()) / _SQUARES_A_RANGE, *ranges.values())
    side = 2.0 ** np.floor(np.log2(widest))
    halvings = _halvings(exact, side)
    nodes = 2 * (diameter(sites, problem.rows.metric) / side) ** 2 + 25 * halvings * len(sites)
    return Squares(sites, side, halvings) if nodes < places else None


def _is_white(term: Term) -> bool:
    """Whether it is new at every new place, with at most a memory in time."""
    first, *others = term.alone(0).factors
    in_space = isinstance(first, WhiteNoise) and first.input.role != "time"
    in_time = all(x.input.role == "time" and isinstance(x, Markov) for x in others)
    return in_space and in_time and term.is_known_anywhere


def _smoothed_away(exact: Predictive, term: Term, side: float, halvings: int) -> np.ndarray:
    """By level of the quadtree: the share of a field's variance that interpolation loses."""
    field = term.factors[0]
    if not isinstance(field, SpatialField):
        return np.zeros(halvings + 1)
    kernel, spots = exact.engine.kernels(field).remainder_kernel, (np.arange(6) + 0.5) / 6
    weights = quadtree.shares((spots[:, None] + 1j * spots).ravel())
    nodes = [side / 2**level * quadtree.NODES for level in range(halvings + 1)]
    among = np.array([kernel.between(each, each)(term.argument(field)) for each in nodes])
    kept = np.einsum("pi,lij,pj->l", weights, among, weights) / len(weights)
    return np.maximum(1 - kept, 0)


def _halvings(exact: Predictive, side: float) -> int:
    """The more precise the readings and the rougher the fields, the sharper the cusps at sites."""
    point, cells, counts = exact.points[0], exact.problem.cells.rows, []
    for response, positions in enumerate(cells.by_response):
        some = cells.take(positions[:: len(positions) // 1000 + 1])
        terms = [term.alone(response) for term in point.terms]
        own = np.median(exact.noise.of_readings([point], some).sd) ** 2
        own += sum(float(term.sd) ** 2 for term in terms if _is_white(term))
        lost = sum(x.sd**2 * _smoothed_away(exact, x, side, _MOST_HALVINGS) for x in terms)
        counts.append(np.sum(lost > _LOST_SHARE * own))
    return int(np.clip(max(counts), _LEAST_HALVINGS, _MOST_HALVINGS))


class _Stencil:
    """Some rows, and the nodes around them at each of their times.

    Attributes
    ----------
    nodes
        Rows for the nodes, which have the training rows' mean covariates.
    shifts
        How each row's covariates differ from those.
    levels
        How often each row's square was halved.
    """

    def __init__(
        self, rows: Rows, squares: Squares, problem: Problem, part: Part, finer: int = 0
    ) -> None:
        self.positions, places = pd.factorize(rows.places)
        self.tree = quadtree.stencils(places, *squares, finer, rows.metric)
        nodes, self.levels = self.tree.nodes, self.tree.levels[self.positions]
        self.time_index, self.times = pd.factorize(problem.times_of(rows))
        examples = np.empty(len(self.times), int)
        examples[self.time_index] = np.arange(len(rows))
        at = rows.take(np.tile(examples, len(nodes))).moved(nodes.repeat(len(examples)))
        labels = {key: keys_of(at.places) for key in at.inputs if key.role == "label"}
        cells = problem.cells.rows
        usual = cells.fixed[cells.by_response[rows.response or 0]].mean(axis=0)
        fixed = np.broadcast_to(usual, at.fixed.shape)
        self.nodes = replace(at, inputs=at.inputs | labels, fixed=fixed, offset=0 * at.offset)
        self.shifts = (rows.fixed - usual) * part.coefficients
        self.offset = rows.offset * part.offset

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """From ``(nodes' rows, columns)`` to ``(rows, columns)``."""
        weights = self.tree.weights.astype(values.dtype, copy=False)
        found = weights @ values.reshape(weights.shape[1], -1)
        if len(found) == len(self.positions) and len(self.times) == 1:
            return found
        return found.reshape(len(found), len(self.times), -1)[self.positions, self.time_index]

    def are_accurate(self, at_nodes: np.ndarray) -> np.ndarray:
        """Which rows can be interpolated, given ``(points, nodes' rows, mean and variance)``."""
        tree, accurate = self.tree, np.ones((len(self.tree.lines), len(self.times)), bool)
        for means, variances in at_nodes.mT.reshape(len(at_nodes), 2, len(tree.nodes), -1):
            least = np.maximum(tree.least(variances), 0)
            accurate &= tree.errors(means) <= _TOLERANCE * np.sqrt(least)
            accurate &= tree.errors(variances) <= 2 * _TOLERANCE * least
        return accurate[tree.squares[self.positions], self.time_index]


class Interpolated:
    """A predictive distribution at very many places. Without ``squares``, it is exact."""

    def __init__(self, exact: Predictive, squares: Squares | None) -> None:
        self.exact, self.squares, self.problem = exact, squares, exact.problem

    def _are_new(self, rows: Rows) -> np.ndarray:
        """Which rows share neither a place nor a label with any other."""
        new = ~pd.Index(rows.places).isin(self.problem.cells.rows.places)
        for key, labels in rows.inputs.items():
            if key.role == "label":
                new &= labels == keys_of(rows.places)
        return new

    def tile_moments(self, rows: Rows, part: Part) -> Iterator[TileMoments]:
        """As `Predictive.tile_moments`. The monitors' own places stay exact."""
        if self.squares is None:
            yield from self.exact.tile_moments(rows, part)
            return
        new, left = self._are_new(rows), np.ones(len(rows), bool)
        for finer in range(_TRIES):
            if not len(chosen := np.flatnonzero(new & left)):
                break
            order = chosen[compact_order(rows.places[chosen], _TILE_ROWS)]
            for which in np.split(order, range(_TILE_ROWS, len(order), _TILE_ROWS)):
                some = rows.take(which)
                stencil = _Stencil(some, self.squares, self.problem, part, finer)
                tile = self._interpolated(which, some, stencil, part)
                left[tile.which] = False
                if len(tile.which):
                    yield tile
        if left.any():
            chosen = np.flatnonzero(left)
            for tile in self.exact.tile_moments(rows.take(chosen), part):
                yield tile._replace(which=chosen[tile.which])

    def _interpolated(
        self, which: np.ndarray, rows: Rows, stencil: _Stencil, part: Part
    ) -> TileMoments:
        """The moments of those rows that can be interpolated accurately."""
        exact, shifts, shifted = self.exact, stencil.shifts, bool(stencil.shifts.any())
        width = 2 + shifts.shape[1] if shifted else 2
        at_nodes = np.empty((len(exact.points), len(stencil.nodes), width))
        for some, query in exact.queries(stencil.nodes, part):
            for index, output in enumerate(at_nodes):
                found = exact.conditional(index).moments(query, shifted)
                output[some] = np.column_stack([each for each in found if each is not None])
        kept = np.flatnonzero(stencil.are_accurate(at_nodes[:, :, :2]))

        def at(index: int) -> tuple[np.ndarray, np.ndarray]:
            found = stencil.interpolate(at_nodes[index])
            mean, variance = found[:, 0] + stencil.offset, found[:, 1]
            if shifted:
                conditional = exact.conditional(index)
                mean += shifts @ conditional.coefficients().mean
                spread = shifts @ conditional.coefficient_covariance()
                variance += (shifts * (2 * found[:, 2:] + spread)).sum(axis=1)
            return mean[kept], np.maximum(variance[kept], 0)

        return TileMoments(which[kept], rows.take(kept), at)

    def _white(
        self, parameters: Parameters, rows: Rows, levels: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        """What is new at every place, ``(rows, draws)``. Every place has the same times.

        It is the nugget, the white terms, and what interpolation loses. Those with the same
        correlation in time are drawn as one autoregression, unless other responses share them.
        """
        times = self.problem.times_of(rows).reshape(-1, len(levels))[:, 0]
        by_time, response = (len(times), len(levels)), rows.response
        air = self.exact.noise.of(rows).air(parameters) * rows.noise_factors.reshape(by_time) ** 2
        by_rho, shared = {0.0: air}, []
        for term in parameters.terms:
            if _is_white(term):
                shares = np.ones(len(levels))
            elif self.squares:
                shares = _smoothed_away(self.exact, term, *self.squares[1:])[levels]
            else:
                continue
            in_time = term.alone(0).factors[1:]
            rhos = (x.rho(term.argument(x)) if isinstance(x, Markov) else 0 for x in in_time)
            rho = float(prod(rhos)) if len(times) > 1 else 0.0
            sds = np.sqrt(shares) * rows.loading(term.covariate).reshape(by_time)
            if response is None:
                by_rho[rho] = by_rho.get(rho, 0) + (float(term.sd) * sds) ** 2
            else:
                shared += [(rho, weight * sds) for weight in term.mixing(response)]
        own = [(rho, np.sqrt(variances)) for rho, variances in by_rho.items()]
        numbered = [*enumerate(shared), *enumerate(own, len(shared) + (response or 0))]

        places = keys_of(rows.places[: len(levels)])
        shape, total = (len(times), len(places), len(keys)), None
        for index, (rho, sizes) in numbered:
            if not (sds := sizes.astype(np.float32)[:, :, None]).any():
                continue
            fresh = combine(Stream.AIR, index, keys_of(times)[:, None], places)
            states = table_of_normals(fresh.ravel(), keys).reshape(shape)
            for step, kept in enumerate((rho ** np.abs(np.diff(times))).tolist() if rho else (), 1):
                states[step] *= (1 - kept**2) ** 0.5
                states[step] += kept * states[step - 1]
            states *= sds
            total = states if total is None else np.add(total, states, out=total)
        return (np.zeros(shape, np.float32) if total is None else total).reshape(len(rows), -1)

    def _draws(
        self, rows: Rows, part: Part, target: str | None, numbers: np.ndarray, seed: int
    ) -> np.ndarray:
        """Exact draws, ``(rows, draws)``."""
        members = numbers % len(self.exact.members)
        return self.exact.draws(
            rows, [(part, target)], members, seed, numbers=numbers, of_air=True
        )[0].T

    def _white_draws(
        self, rows: Rows, levels: np.ndarray, numbers: np.ndarray, seed: int
    ) -> np.ndarray:
        """`_white` under each draw's hyperparameters, and with its factor if tails are heavy."""
        exact, keys = self.exact, combine(seed, numbers)
        owners = exact.members[numbers % len(exact.members)]
        runs = np.split(np.arange(len(keys)), np.flatnonzero(np.diff(owners)) + 1)
        parts = [self._white(exact.points[owners[x[0]]], rows, levels, keys[x]) for x in runs]
        white = np.hstack(parts) if len(parts) > 1 else parts[0]
        if (stretches := exact.stretches("concentration")) is not None:
            white *= stretches[numbers % len(stretches)]
        return white

    @property
    def _smooth(self) -> Part:
        """All but the white terms."""
        fields = [k for k, term in enumerate(self.problem.terms) if not _is_white(term)]
        return replace(self.exact.whole, terms=fields)

    def areal_sums(self, rows: Rows, weights: sparse.csr_array, mirrored: bool) -> Mixture | None:
        """The distribution of weighted sums of `areal_draws`, if the engine can tell."""
        if not mirrored:
            return self.exact.sums(rows, self.exact.whole, "concentration", weights)
        is_white_gone = self._are_new(rows).all()
        return self.exact.sums(rows, self._smooth, None, weights) if is_white_gone else None

    def _smooth_draws(
        self, rows: Rows, numbers: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws of all but the white terms, ``(rows, draws)``, and each place's level."""
        part, places = self._smooth, len(rows) // len(np.unique(self.problem.times_of(rows)))
        if not self.squares:
            return self._draws(rows, part, None, numbers, seed), np.zeros(places, int)
        stencil = _Stencil(rows, self.squares, self.problem, part)
        at_nodes = self._draws(stencil.nodes, part, None, numbers, seed)
        values = stencil.interpolate(at_nodes.astype(np.float32))
        if stencil.offset.any():
            values += stencil.offset[:, None]
        if stencil.shifts.any():
            width = stencil.shifts.shape[1]
            unit_rows = replace(rows.take(np.zeros(width, int)), fixed=np.eye(width))
            coefficients = replace(part, terms=[], offset=False)
            values += stencil.shifts @ self._draws(unit_rows, coefficients, None, numbers, seed)
        return values, stencil.levels[:places]

    def areal_draws(self, rows: Rows, numbers: np.ndarray, seed: int, mirrored: bool) -> np.ndarray:
        """Draws of the air at the same places at each time in turn, ``(draws, rows)``.

        ``mirrored`` repeats the rows with the opposite of all that is new at every place. Those
        antithetic variates cancel in an area's mean, as the noise of all its other places would.
        """
        if (new := self._are_new(rows)).all():
            values, levels = self._smooth_draws(rows, numbers, seed)
            white = self._white_draws(rows, levels, numbers, seed)
            halves = np.empty((1 + mirrored, *white.shape), white.dtype)
            for half, join in zip(halves, (np.add, np.subtract), strict=False):
                join(values, white, out=half)
            return halves.reshape(-1, len(numbers)).T
        result = np.empty((1 + mirrored, len(rows), len(numbers)), np.float32)
        known, others = (rows.take(np.flatnonzero(each)) for each in (~new, new))
        result[:, ~new] = self._draws(known, self.exact.whole, "concentration", numbers, seed)
        if len(others):
            found = self.areal_draws(others, numbers, seed, mirrored)
            result[:, new] = found.T.reshape(len(result), len(others), -1)
        return result.reshape(-1, len(numbers)).T
