"""The sizes of the block engine, and its cost, from the shape of a problem.

The constants count work, in seconds of one core.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaq.algebra.solvers.system import Cost
from bayesaq.engines.base import Approximations, Offer
from bayesaq.engines.blocks.split import SeparableTerms, TermSplit
from bayesaq.engines.plan import BlockSizes, Simulations, Thresholds
from bayesaq.factors.base import WhiteNoise
from bayesaq.inference.scoring import ScoreSimulations, emulated_points
from bayesaq.inference.thinning import HYPER_POINTS, LEAST_MEMBERS, Thinning
from bayesaq.latent.problem import Problem

#: A climb takes about so many Newton steps, and the emulator about this share of its points.
_STEPS, _FORESEEN = 8, 0.5
#: Woodbury's identity takes so many seconds for the cube of the rank, and a pass about so many for
#: each cell.
_CUBIC, _PASS = 7e-11, 5e-6
_COMPILING = 4.0
#: So many hyperparameters are usual.
_USUAL_DIMENSION = 8
#: More neighbours may double the memory, or take it to so many bytes.
_GENEROUS = 2e9
#: A network is wide if it has so many times as many units as a block has neighbours.
_WIDE = 4
#: The most rows in a block, and the most sweeps of expectation propagation at one step.
_MOST_ROWS, _SWEEPS = 128, 4


@dataclass(frozen=True)
class _Work:
    """What each piece of work costs, for one way of splitting the terms."""

    split: TermSplit
    tabled: int
    dimension: int

    @property
    def cells(self) -> int:
        return len(self.split.problem.cells.rows)

    def _kernels(self, each: SeparableTerms) -> int:
        """How many costly kernels its units have."""
        factors = each.block.factors(self.split.problem.terms)
        return sum(not isinstance(x, WhiteNoise) for _, own in factors for x in own)

    def passing(self, neighbours: int) -> float:
        """One pass through blocks of half as many rows as they have neighbours."""
        rows = max(neighbours // 2, 1)
        entry, size = 3e-9 + 1.5e-9 * len(self.split.low_rank), min(rows + neighbours, self.cells)
        for each in self.split.remainder:
            entry += 2e-9 + 7e-9 * self._kernels(each) * (each.block.size > self.tabled)
            entry += 1.5e-8 * (len(each.times) > self.tabled)
        return self.cells / min(rows, self.cells) * size**2 * (entry + 1e-11 * size)

    @cached_property
    def tables(self) -> float:
        """Working out the covariances at one value of the hyperparameters."""
        total = 1e-3 + 2e-8 * self.cells
        for each in self.split.low_rank + self.split.remainder:
            tabled = self.tabled if each in self.split.remainder else np.inf
            total += (
                (each.block.size <= tabled) * each.block.size**2 * 8e-9 * (1 + self._kernels(each))
            )
            total += (len(each.times) <= tabled) * len(each.times) ** 2 * 1.5e-8
        return total

    @property
    def woodbury(self) -> float:
        rank = self.split.rank + self.split.problem.coefficients
        return _CUBIC * rank**3 + 2e-8 * rank**2

    @cached_property
    def grids(self) -> np.ndarray:
        """The units and the times of each block of the remainder."""
        shapes = [(each.block.size, len(each.times)) for each in self.split.remainder]
        return np.reshape(shapes, (-1, 2)).astype(float)

    @property
    def solving(self) -> float:
        """An exact solve of one column."""
        sides, cells = self.grids.sum(axis=1), self.grids.prod(axis=1)
        product = (cells * (5e-9 + 2.5e-11 * sides) + 1e-10 * sides**2).sum()
        rest = self.cells * (1.2e-7 + 2e-9 * self.split.problem.coefficients)
        # Vecchia's factor is the nearer to exact, the fewer the units.
        iterations = np.clip(self.grids[:, 0].max(initial=1) ** 0.4, 3, 12)
        # Counts are too noisy for a poor factor to show.
        iterations *= self.split.hardness ** (0.3 if self.split.problem.family.discrete else 1)
        return iterations * (5e-5 + product + rest + 1e-9 * self.split.rank**2)

    def step(self, neighbours: int, simulations: int | None) -> float:
        """One score: from so many simulations, or else from Vecchia's likelihood."""
        each = self.passing(neighbours) + self.woodbury
        if simulations is None:
            return (self.dimension + 1) * (each + self.tables)
        roots = 1.5e-11 * (self.grids**3).sum()
        solves = 2 + simulations + self.dimension / 5
        return each + (self.dimension + 1) * self.tables + roots + solves * self.solving

    def memory(self, neighbours: int, exact: bool) -> float:
        """At the peak of a step."""
        tables = (
            np.where(self.grids <= self.tabled, self.grids, 0) ** 2
        ).sum() + self.split.rank**2
        by_row = (12 if exact else 54) * neighbours + 60 * self.split.problem.coefficients + 1200
        grids = 130 * self.grids.prod(axis=1).sum() if exact else 0
        return self.cells * by_row + 8 * (self.dimension + 12) * tables + grids


def _approximations(
    sizes: BlockSizes, counts: ScoreSimulations, thinning: Thinning
) -> Approximations:
    said = (
        f"estimated on {counts.many} simulated data sets"
        if sizes.exact_solves
        else f"that of Vecchia's approximation with {sizes.neighbours} neighbours for each block "
        f"of {sizes.rows} rows, or up to {sizes.most_neighbours} if a check calls for more"
    )
    nearby = "Predictive sds" if sizes.exact_solves else "Predictions"
    mixture = {
        "all": (),
        "mean": ("Coefficients and predictions are given the mean of the hyperparameters.",),
        "spread": (f"At most {thinning.points} values stand for the hyperparameters.",),
    }
    likelihood = "The hyperparameters' likelihood is taken as normal near its mode."
    conditional = (
        f"{nearby} rest on the {5 * sizes.patch_neighbours // 4} nearest readings, and on the "
        "coefficients and the terms of low rank."
    )
    return Approximations(
        (f"{likelihood} Its score is {said}.",), mixture[thinning.rule], (conditional,)
    )


def _arrange(problem: Problem, limits: Thresholds, dimension: int) -> tuple[_Work, BlockSizes]:
    """The split of the terms, the kind of solves, and the sizes of the blocks."""
    cells, rows = len(problem.cells.rows), limits.block_rows
    rank = int(min(max(limits.least_rank, (_PASS * cells / _CUBIC) ** (1 / 3)), limits.most_tabled))
    split = TermSplit.of(problem, rank)
    local = _Work(split, int(min(limits.most_tabled, 10 * cells**0.5)), dimension)
    whole = _Work(split, limits.most_tabled, dimension)
    # Where the solves are hard, it is because the approximation is poor.
    # A model with nothing to sample deserves maps without seams as much as any other.
    rough, true = (
        replace(each, dimension=dimension or _USUAL_DIMENSION) for each in (local, whole)
    )
    slowest = limits.exact_solves_to_slowdown * rough.step(2 * rows, None) + 0.1
    exact = bool(
        whole.grids.max(initial=0) <= limits.most_tabled
        and true.step(2 * rows, 4) < slowest * split.hardness
    )
    work = whole if exact else local
    while rows < _MOST_ROWS and work.passing(4 * rows) < limits.block_pass_seconds:
        rows *= 2

    most = neighbours = 2 * rows
    seconds = max(
        limits.neighbours_to_seconds, limits.neighbours_to_slowdown * work.step(most, None)
    )
    memory = max(_GENEROUS, 2 * work.memory(most, exact))
    while most < min(cells, 4 * _MOST_ROWS) and work.memory(2 * most, exact) <= memory:
        if not exact and most > neighbours and work.step(2 * most, None) > seconds:
            break
        most *= 2
    climbing = neighbours if exact or not problem.is_gaussian else rows
    if exact and not problem.is_gaussian:  # Each sweep factorises anew, only to precondition.
        climbing = min(neighbours, 2 * limits.block_rows * 2 ** (split.hardness > 1))
    if exact and most > neighbours and work.grids[:, 0].max(initial=0) > _WIDE * neighbours:
        rows, neighbours = 2 * rows, 2 * neighbours  # The trend's sd needs them.
    counts = [neighbours, climbing, most] if split.remainder else [0, 0, 0]
    patch = limits.patch_neighbours
    return work, BlockSizes(rows, counts[0], counts[1], counts[2], patch, rank, work.tabled, exact)


def _simulations(work: _Work, sizes: BlockSizes, limits: Thresholds) -> Simulations:
    width = 4 if work.solving > 0.02 else 16

    def affordable(seconds: float, least: int, most: int) -> int:
        count = int(np.clip(seconds / work.solving, least, most))
        return width * -(-count // width) * sizes.exact_solves

    few, many = affordable(limits.step_seconds, 2, 16), affordable(limits.mode_seconds, 16, 512)
    return Simulations(ScoreSimulations(width, few, many, 0), 0, width)


def _thinning(seconds: float, limits: Thresholds) -> Thinning:
    """If each hyper-point takes so many seconds."""
    if HYPER_POINTS * seconds <= limits.block_mixing_seconds:
        return Thinning()
    mixes = LEAST_MEMBERS * seconds <= limits.block_mixing_seconds
    return Thinning("spread" if mixes else "mean", LEAST_MEMBERS)


def offer(problem: Problem, limits: Thresholds, dimension: int) -> Offer:
    """The sizes that a problem gets, with what they cost."""
    work, sizes = _arrange(problem, limits, dimension)
    simulations, exact = _simulations(work, sizes, limits), sizes.exact_solves
    counts, passing = simulations.score, work.passing(sizes.neighbours)
    step = work.step(sizes.climbing_neighbours, counts.few if exact else None)
    final = (
        work.step(sizes.climbing_neighbours, counts.many)
        if exact
        else 2 * work.step(sizes.most_neighbours, None)
    )
    conditioning = passing + 2 * work.woodbury + work.tables + 3 * work.solving * exact

    sweep, sweeps = 0.0, 0
    if not problem.is_gaussian:
        sweep = (
            conditioning + 1.5 * work.passing(sizes.climbing_neighbours) + 2e-6 * len(problem.rows)
        )
        sweeps = int(np.clip(limits.step_seconds / sweep, 1, _SWEEPS))
    # Away from the mode, pseudo-observations need several sweeps.
    for_shape = limits.shape_seconds if exact else limits.local_shape_seconds
    points = emulated_points(dimension, for_shape / (step + _SWEEPS * sweep))
    sizes = sizes._replace(sweeps=_SWEEPS if points and sweeps else sweeps)
    counts = counts._replace(points=points)
    conditioning += 2 * sweep
    thinning = _thinning(conditioning + passing, limits)

    seconds = _COMPILING * (1.5 if sweeps else 1) + 1.2e-5 * work.cells
    seconds += conditioning * (1 if thinning.rule == "mean" else thinning.points)
    if dimension:
        steps = _STEPS * work.split.hardness ** (0.25 * exact)
        seconds += (steps + _FORESEEN * points) * (step + sizes.sweeps * sweep) + 0.7 * final
    tabled = [size for size in work.grids[:, 0] if size <= work.tabled]
    return Offer(
        Cost(passing + work.woodbury + work.tables, work.memory(sizes.neighbours, exact)),
        seconds,
        int(max([work.split.rank + problem.coefficients, 3 * sizes.rows, *tabled])),
        thinning,
        _approximations(sizes, counts, thinning),
        simulations._replace(score=counts),
        multimodal=False,
        blocks=sizes,
    )
