"""The sizes of the block engine, and its cost, from the shape of a problem.

The constants count work, in seconds of one core.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaq.algebra.solvers.system import Cost
from bayesaq.engines.base import Offer
from bayesaq.engines.blocks.split import SeparableTerms, Split
from bayesaq.engines.plan import BlockSizes, Simulations, Thresholds
from bayesaq.factors.base import Integrated, WhiteNoise
from bayesaq.inference.scoring import ScoreSimulations, emulated_points
from bayesaq.inference.thinning import HYPER_POINTS, LEAST_MEMBERS, Thinning
from bayesaq.latent.problem import Problem

#: A climb takes about so many Newton steps.
_STEPS = 8
#: Woodbury's identity takes so many seconds for the cube of the rank.
_CUBIC = 7e-11
_COMPILING = 4.0
#: More neighbours may double the memory, or take it to so many bytes.
_GENEROUS = 2e9
_MOST_ROWS, _SWEEPS = 128, 4


@dataclass(frozen=True)
class _Work:
    """What each piece of work costs, for one way of splitting the terms."""

    split: Split
    tabled: int
    dimension: int

    @property
    def cells(self) -> int:
        return len(self.split.problem.cells.rows)

    def _kernels(self, each: SeparableTerms) -> int:
        """How many costly kernels its units have."""
        factors = each.block.factors(self.split.problem.terms)
        return sum(not isinstance(x, WhiteNoise) for _, own in factors for x in own)

    def passing(self, rows: int, neighbours: int) -> float:
        """One pass through the blocks."""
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
    def hardness(self) -> float:
        """How much poorer the factor is for random walks, whose memory outlasts any neighbours."""
        alongs = [each.block.terms.along for each in self.split.remainder]
        return 3.0 ** max((x.order for x in alongs if isinstance(x, Integrated)), default=0)

    @property
    def solving(self) -> float:
        """An exact solve of one column."""
        sides, cells = self.grids.sum(axis=1), self.grids.prod(axis=1)
        product = (cells * (5e-9 + 2.5e-11 * sides) + 1e-10 * sides**2).sum()
        rest = self.cells * (1.2e-7 + 2e-9 * self.split.problem.coefficients)
        # Vecchia's factor is the nearer to exact, the fewer the units.
        iterations = np.clip(self.grids[:, 0].max(initial=1) ** 0.4, 3, 12)
        iterations *= self.hardness
        return iterations * (5e-5 + product + rest + 1e-9 * self.split.rank**2)

    def step(self, sizes: tuple[int, int], simulations: int | None) -> float:
        """One score: from so many simulations, or else from Vecchia's likelihood."""
        each = self.passing(*sizes) + self.woodbury
        if simulations is None:
            return (self.dimension + 1) * (each + self.tables)
        roots = 1.5e-11 * (self.grids**3).sum()
        solves = 2 + simulations + self.dimension / 5
        return each + (self.dimension + 1) * self.tables + roots + solves * self.solving

    def memory(self, rows: int, neighbours: int, exact: bool) -> float:
        """At the peak of a step."""
        tables = (
            np.where(self.grids <= self.tabled, self.grids, 0) ** 2
        ).sum() + self.split.rank**2
        by_row = 24 * (rows + neighbours) + 60 * self.split.problem.coefficients + 700
        grids = 130 * self.grids.prod(axis=1).sum() if exact else 0
        return self.cells * by_row + 8 * (self.dimension + 12) * tables + grids


def _approximations(sizes: BlockSizes, counts: ScoreSimulations, thinning: Thinning) -> list[str]:
    said = (
        f"estimated on {counts.many} simulated data sets"
        if sizes.exact_solves
        else f"that of Vecchia's approximation with {sizes.neighbours} neighbours for each block "
        f"of {sizes.rows} rows, or up to {sizes.most_neighbours} if a check calls for more"
    )
    nearby = "Predictive sds" if sizes.exact_solves else "Predictions"
    mixing = {
        "mean": ["Coefficients and predictions are given the mean of the hyperparameters."],
        "spread": [f"At most {thinning.points} values stand for the hyperparameters."],
    }
    return [
        f"The hyperparameters' likelihood is taken as normal near its mode. Its score is {said}.",
        *mixing.get(thinning.rule, []),
        f"{nearby} rest on the {5 * sizes.patch_neighbours // 4} nearest readings, and on the "
        "coefficients and the terms of low rank.",
    ]


def offer(problem: Problem, limits: Thresholds, dimension: int) -> Offer:
    """The sizes that a problem gets, with what they cost."""
    cells, rows = len(problem.cells.rows), limits.block_rows
    rank = int(max(limits.least_rank, (5e-6 * cells / _CUBIC) ** (1 / 3)))
    split = Split.of(problem, min(rank, limits.most_tabled))
    rough = _Work(split, int(min(limits.most_tabled, 10 * cells**0.5)), dimension)
    exact = _Work(split, limits.most_tabled, dimension)
    exact_solves = exact.grids.max(initial=0) <= limits.most_tabled and (
        exact.step((rows, 2 * rows), 4) / exact.hardness
        < limits.exact_solves_to_slowdown * rough.step((rows, 2 * rows), None) + 0.1
    )
    work = exact if exact_solves else rough
    while rows < _MOST_ROWS and work.passing(2 * rows, 4 * rows) < limits.block_pass_seconds:
        rows *= 2
    base = rows, 2 * rows if split.remainder else 0
    most, slowest = base[1], limits.neighbours_to_slowdown * work.step(base, None)
    affordable_step = max(limits.neighbours_to_seconds, slowest)
    while 0 < most < min(cells, 4 * _MOST_ROWS):
        if (
            not exact_solves
            and most > base[1]
            and work.step((most, 2 * most), None) > affordable_step
        ):
            break
        if work.memory(most, 2 * most, exact_solves) > max(
            _GENEROUS, 2 * work.memory(*base, exact_solves)
        ):
            break
        most *= 2

    width = 4 if work.solving > 0.02 else 16

    def affordable(seconds: float, least: int, greatest: int) -> int:
        return width * -(-int(np.clip(seconds / work.solving, least, greatest)) // width)

    few, many = affordable(limits.step_seconds, 2, 16), affordable(limits.mode_seconds, 16, 512)
    climbing = base if exact_solves or not problem.is_gaussian else (rows // 2, base[1] // 2)
    step = work.step(climbing, few if exact_solves else None)
    final = (
        work.step(base, many) if exact_solves else 1.5 * work.step((most // 2 or rows, most), None)
    )
    conditioning = work.passing(*base) + 2 * work.woodbury + work.tables
    conditioning += 3 * work.solving * exact_solves
    sweeps, sweep = 0, 0.0
    if not problem.is_gaussian:
        sweep = (
            conditioning + work.passing(3 * rows // 2, 3 * base[1] // 2) + 3e-6 * len(problem.rows)
        )
        sweeps = int(np.clip(limits.step_seconds / sweep, 1, 5))
        step, conditioning = step + sweeps * sweep, conditioning + 2 * sweep
    # Away from the mode, pseudo-observations need several sweeps.
    around = step + max(_SWEEPS - sweeps, 0) * sweep
    if points := emulated_points(dimension, limits.shape_seconds / around) * (dimension > 0):
        sweeps, step = sweeps and max(sweeps, _SWEEPS), around
    counts = ScoreSimulations(width, few, many, points)
    if not exact_solves:
        counts = counts._replace(few=0, many=0)
    sizes = BlockSizes(
        *base, climbing[1], most, limits.patch_neighbours, min(rank, limits.most_tabled),
        work.tabled, bool(exact_solves), sweeps
    )  # fmt: skip

    # A prediction at every cell takes about as long as so many passes.
    affordable_points = limits.block_mixing_seconds / (conditioning + work.passing(rows, 2 * rows))
    thinning = Thinning("spread", LEAST_MEMBERS) if affordable_points < HYPER_POINTS else Thinning()
    if affordable_points < LEAST_MEMBERS:
        thinning = Thinning("mean", LEAST_MEMBERS)
    mixed = 1 if thinning.rule == "mean" else thinning.points
    seconds = _COMPILING * (1 + 0.5 * (sweeps > 0)) + 1.2e-5 * cells + mixed * conditioning
    if dimension:
        seconds += (_STEPS + counts.points) * step + 1.5 * final
    cost = Cost(work.passing(*base) + work.woodbury + work.tables, work.memory(*base, exact_solves))
    tabled = [size for size in work.grids[:, 0] if size <= work.tabled]
    return Offer(
        cost,
        seconds,
        int(max([split.rank + problem.coefficients, 3 * rows, *tabled])),
        thinning,
        tuple(_approximations(sizes, counts, thinning)),
        Simulations(counts, 0, width),
        multimodal=False,
        blocks=sizes,
    )
