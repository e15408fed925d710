"""Training rows arranged for a solver, and the marginal likelihood that they give."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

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
    weights: Array
    replicates: Replicates
    blocks: list[tuple[Members, dict[int, list[Prepared]]]]

    def system(self, gaussian: Gaussian) -> System:
        """The solver's numbers for one run of the program."""
        terms, noise = gaussian.terms, gaussian.noise_sd**2 / self.weights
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


def _average(rows: Rows, response: np.ndarray) -> tuple[Rows, np.ndarray, Replicates]:
    """Average the rows that a model cannot tell apart. The likelihood stays exactly the same."""
    cell, examples = distinct(
        [*rows.inputs.values(), *rows.loadings.values(), *rows.fixed.T], len(rows)
    )
    weights = np.bincount(cell, rows.weights)
    means = np.bincount(cell, rows.weights * response) / weights
    replicates = Replicates(
        float(len(rows) - len(examples)),
        rows.weights @ (response - means[cell]) ** 2,
        np.log(rows.weights).sum() - np.log(weights).sum(),
    )
    return replace(rows.take(examples), weights=weights), means, replicates


class Design:
    """Rows, and a response on the model's scale, under the terms of one run of a program."""

    def __init__(
        self, terms: Sequence[Term], rows: Rows, response: np.ndarray, kernels: Kernels
    ) -> None:
        self.kernels = kernels
        self.rows, response, replicates = _average(rows, response - rows.offset)
        self.axis, self.groups = gather(terms, self.rows)
        count = len(self.rows)
        blocks = [self._block(group, terms) for group in self.groups]
        nothing = Block(1, np.zeros(count, int), np.zeros(count))
        self.layout = Layout(self.times(self.rows), blocks or [nothing])

        costs = {solver: solver.cost(self.layout, 1 + rows.fixed.shape[1]) for solver in SOLVERS}
        self.solver = min(costs, key=lambda solver: costs[solver].seconds)
        self.cost = costs[self.solver]
        check_memory(
            self.cost.memory,
            f"A model of {count:,} rows with {self.layout.size:,} effects at each time",
            "Use fewer sites or times, or average the readings over longer periods.",
        )
        prepared = [
            {
                index: [kernels(factor).among(group.units[factor.input]) for factor in factors]
                for index, factors in group.factors(terms)
            }
            for group in self.groups
        ]
        self.likelihood = Likelihood(
            self.solver.plan(self.layout),
            Regression.of(response, self.rows.fixed),
            self.rows.weights,
            replicates,
            [(group.members, each) for group, each in zip(self.groups, prepared, strict=True)],
        )

    def times(self, rows: Rows) -> np.ndarray:
        """Where rows lie on the axis."""
        return np.zeros(len(rows)) if self.axis is None else rows.inputs[self.axis]

    def _block(self, group: Group, terms: Sequence[Term]) -> Block:
        factor = group.members.along(terms)
        walking = factor is not None and group.members.rho(terms) is None
        walk = cast(Walk, self.kernels(factor)) if factor and walking else None
        return Block(
            group.size, group.locate(self.rows)[0], self.rows.loading(group.covariate), walk
        )
