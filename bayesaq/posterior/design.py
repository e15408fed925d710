"""Training rows arranged for a solver, and the marginal likelihood that they give."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self, cast

import jax
import numpy as np
from scipy import special

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.dense import Dense
from bayesaq.algebra.kalman import Kalman
from bayesaq.algebra.kernels import Prepared
from bayesaq.algebra.regression import Normal, Regression
from bayesaq.algebra.system import Block, Layout, Reduced, Solver, System
from bayesaq.algebra.temporal import Walk
from bayesaq.posterior.groups import Group, Kernels, Members, gather
from bayesaq.posterior.rows import Rows, distinct
from bayesaq.programs.terms import Gaussian, Term
from bayesaq.resources import check_memory

SOLVERS: Sequence[type[Solver]] = (Dense, Kalman)


class Replicates(NamedTuple):
    """What is left of rows that differ only in their readings, once they are averaged."""

    count: Array  #: rows less averages
    squares: Array  #: weighted, about the averages
    log_weights: Array  #: of the rows, less those of the averages

    def log_likelihood(self, noise_sd: Array) -> Array:
        log_variance = namespace(noise_sd).log(2 * np.pi * noise_sd**2)
        return -(self.count * log_variance + self.squares / noise_sd**2 - self.log_weights) / 2

    def instrument_variance(self, noise_variance: float) -> float:
        """How much of the noise is the instruments', by the evidence of replicates.

        All of it, if five or more replicates do not scatter significantly less than that; else
        what they show, which is none without replicates.
        """
        if self.count >= 5 and special.chdtr(self.count, self.squares / noise_variance) > 0.01:
            return noise_variance
        return min(self.squares / max(self.count, 1), noise_variance)


class Likelihood(NamedTuple):
    """All that the marginal likelihood needs, as a pytree for compiled code to take."""

    solver: Solver
    regression: Regression
    weights: Array  #: zero for a row that is to say nothing
    replicates: Replicates
    blocks: list[tuple[Members, dict[int, list[Prepared]]]]

    def system(self, gaussian: Gaussian) -> System:
        """The solver's numbers for one run of the program."""
        terms, silent = gaussian.terms, self.weights == 0
        noise = gaussian.noise_sd**2 * ~silent / (self.weights + silent) + silent
        if not self.blocks:
            return System([np.zeros((1, 1))], [1.0], noise)
        covariances = [m.evaluate(terms, prepared) * np.ones((1, 1)) for m, prepared in self.blocks]
        rhos = [members.rho(terms) for members, _ in self.blocks]
        return System(covariances, [rho for rho in rhos if rho is not None], noise)

    def __call__(self, gaussian: Gaussian) -> tuple[Array, Normal]:
        """The log marginal likelihood, and the posterior of the coefficients."""
        reduced = self.solver.reduce(self.system(gaussian), self.regression.columns)
        value, posterior = self.regression.integrate(reduced, gaussian.coefficients)
        return value + self.replicates.log_likelihood(gaussian.noise_sd), posterior

    def restricted(self, gaussian: Gaussian) -> float:
        """The log marginal likelihood when the coefficients have a flat density of one."""
        reduced = _reduce(self.solver, self.system(gaussian), self.regression.columns)
        return self.regression.integrate_flat(reduced) + float(
            self.replicates.log_likelihood(gaussian.noise_sd)
        )


@jax.jit
def _reduce(solver: Solver, system: System, columns: Array) -> Reduced:
    return solver.reduce(system, columns)


class Room(NamedTuple):
    """A larger design whose shapes another should take, so that they share compiled code."""

    template: "Design"
    spare_times: np.ndarray  #: of the template's rows that the other lacks


def _pad(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Add zeros, up to the other array's shape."""
    return np.pad(
        values, [(0, max(b - a, 0)) for a, b in zip(values.shape, like.shape, strict=True)]
    )


class Design:
    """Rows, and a response on the model's scale, under the terms of one run of a program.

    Rows that the model cannot tell apart are averaged into one *cell*, which leaves the likelihood
    exactly the same.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        rows: Rows,
        response: np.ndarray,
        kernels: Kernels,
        room: Room | None = None,
    ) -> None:
        self.kernels, self._weights, self._response = kernels, rows.weights, response - rows.offset
        features = [*rows.inputs.values(), *rows.loadings.values(), *rows.fixed.T]
        self.cells, examples = distinct(features, len(rows))
        self.rows = rows.take(examples)
        self.axis, self.groups = gather(terms, self.rows)
        count, width = len(examples), 1 + rows.fixed.shape[1]
        blocks = [self._block(group, terms) for group in self.groups]
        nothing = Block(1, np.zeros(count, int), np.zeros(count))
        self.layout = Layout(self.times(self.rows), blocks or [nothing])

        costs = {solver: solver.cost(self.layout, width) for solver in SOLVERS}
        self.solver = min(costs, key=lambda solver: costs[solver].seconds)
        self.cost = costs[self.solver]
        check_memory(
            self.cost.memory,
            f"A model of {count:,} rows with {self.layout.size:,} effects at each time",
            "Use fewer sites or times, or average the readings over longer periods.",
        )
        self._prepared = [
            (
                group.members,
                {
                    index: [kernels(factor).among(group.units[factor.input]) for factor in factors]
                    for index, factors in group.factors(terms)
                },
            )
            for group in self.groups
        ]
        if room:
            self._fill(room)
        self.likelihood = self._likelihood(rows.weights)

    def _fill(self, room: Room) -> None:
        """Add units that no row sees, and rows that say nothing."""
        template, spare = room.template, (0, len(room.spare_times))
        pairs = list(zip(self.layout.blocks, template.layout.blocks, strict=False))
        alike = len({jax.tree.structure(each._prepared) for each in (self, template)}) == 1
        if alike and all(own.size <= other.size for own, other in pairs):
            self.solver = template.solver
            self._prepared = jax.tree.map(_pad, self._prepared, template._prepared)
            blocks = [
                replace(
                    own,
                    size=other.size,
                    units=np.pad(own.units, spare),
                    loadings=np.pad(own.loadings, spare),
                )
                for own, other in pairs
            ]
            self.layout = Layout(np.append(self.layout.times, room.spare_times), blocks)

    def _likelihood(self, row_weights: np.ndarray) -> Likelihood:
        count = len(self.layout.times)
        weights = np.bincount(self.cells, row_weights, count)
        heard, used = weights > 0, row_weights > 0
        means = np.bincount(self.cells, row_weights * self._response, count) / (weights + ~heard)
        replicates = Replicates(
            float(used.sum() - heard.sum()),
            row_weights @ (self._response - means[self.cells]) ** 2,
            np.log(row_weights[used]).sum() - np.log(weights[heard]).sum(),
        )
        fixed = np.pad(self.rows.fixed, ((0, count - len(self.rows)), (0, 0))) * heard[:, None]
        regression = Regression.of(means, fixed)
        return Likelihood(
            self.solver.plan(self.layout), regression, weights, replicates, self._prepared
        )

    def without(self, rows: np.ndarray) -> Self:
        """With some rows silenced. Shapes stay, and the likelihood is off by a constant."""
        weights, other = self._weights.copy(), copy.copy(self)
        weights[rows] = 0
        heard = np.bincount(self.cells, weights, len(self.layout.times)) > 0
        blocks = [replace(block, loadings=block.loadings * heard) for block in self.layout.blocks]
        other.layout = Layout(self.layout.times, blocks)
        other.likelihood = other._likelihood(weights)
        return other

    def times(self, rows: Rows) -> np.ndarray:
        """Where rows lie on the axis."""
        return np.zeros(len(rows)) if self.axis is None else rows.inputs[self.axis]

    def _block(self, group: Group, terms: Sequence[Term]) -> Block:
        factor = group.members.along(terms)
        walking = factor is not None and group.members.rho(terms) is None
        walk = cast(Walk, self.kernels(factor)) if factor and walking else None
        return Block(
            group.size,
            group.locate(self.rows)[0],
            self.rows.loading(group.covariate),
            walk,
            factor is None,
        )
