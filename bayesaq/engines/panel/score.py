"""The score and the average information of a panel's likelihood.

With S the covariance of the readings, dS its derivative along a hyperparameter, and
``alpha = inv(S) y``, the score is

    (alpha' dS alpha - trace(inv(S) dS)) / 2.

The trace is the expectation of the first term over data from the model, so it is estimated as a
mean over simulations, as in Hutchinson's estimator. The average information is
``(dS alpha)' inv(S) (dS alpha) / 2`` (Gilmour, Thompson and Cullis 1995, *Biometrics* 51,
1440-1450).
"""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from bayesaq.algebra.solvers.kronecker import Panel, Solution
from bayesaq.algebra.solvers.kronecker_derivatives import (
    Alpha,
    CovarianceDerivative,
    quadratic_forms,
)
from bayesaq.engines.panel.conditional import Adjusted, PanelConditional
from bayesaq.engines.plan import Simulations
from bayesaq.engines.separable.conditional import SeparableEngine
from bayesaq.engines.separable.prior import BlockPrior
from bayesaq.programs.parameters import Parameters


class PanelScore:
    """A `Score`. Each solve starts from its result at the last hyperparameters."""

    _at: PanelConditional
    _derivatives: list[CovarianceDerivative]
    state, slowdown = None, 1.0

    def __init__(
        self, engine: SeparableEngine, panel: Panel, simulations: Simulations, seed: int
    ) -> None:
        self.engine, self.panel, self.simulations, self.seed = engine, panel, simulations, seed
        self._starts: dict[Hashable, np.ndarray] = {}

    def move(
        self, here: Parameters, nearby: Sequence[Parameters], step: float, tolerance: float
    ) -> None:
        engine, start = copy.copy(self.engine), self._starts.get("data")
        if start is not None:  # There may be no room for two.
            del self._at, self._derivatives
        regression, _, _, replicates, _ = engine.observations
        engine.model = replace(engine.model, covariances=engine.model.covariances.memoised())
        self._tolerance = tolerance
        self._at = PanelConditional(
            engine, self.panel, self.simulations, here, None, tolerance, start
        )
        self._starts["data"] = self._at.own.unknowns

        def derivative(there: Parameters) -> CovarianceDerivative:
            system = BlockPrior(engine.model, engine.observations, there).system
            return CovarianceDerivative(self._at.solver, system, step)

        self._derivatives = self._at.in_parallel(derivative, nearby)

        def differences(values: list[np.ndarray]) -> np.ndarray:
            return (np.array(values[1:]) - values[0]) / step

        # How the prior of the orthogonal coefficients and the replicates' likelihood change.
        every, triangle = [here, *nearby], regression.triangle
        self._d_means = differences([triangle @ np.asarray(x.coefficients.mean) for x in every])
        self._d_roots = differences([triangle @ np.asarray(x.coefficients.root) for x in every])
        self._d_replicates = differences([replicates.log_likelihood(x.noise_sds) for x in every])

    def _quadratic_forms(self, adjusted: Adjusted) -> np.ndarray:
        """``alpha' dS alpha`` for each hyperparameter, summed over the columns."""
        alpha = Alpha.of(self._at.solver, adjusted.solution)
        of_terms = quadratic_forms(self._derivatives, alpha)
        of_coefficients = (
            self._d_roots.mT @ adjusted.alpha * (self._at.prior_root.T @ adjusted.alpha)
        )
        return of_terms + 2 * of_coefficients.sum(axis=(1, 2))

    def gradient(self, simulations: int, final: bool = False) -> np.ndarray:
        def work(batch: slice) -> np.ndarray:
            key = batch.start, batch.stop
            found = self._at.simulate_solved(
                batch, self.seed, self._tolerance, self._starts.get(key)
            )
            if not final:
                self._starts[key] = found.unknowns
            return self._quadratic_forms(found.adjusted)

        data = self._at.data
        traces = sum(self._at.in_parallel(work, self._at.batches(simulations))) / simulations
        direct = self._d_means @ data.alpha[:, 0] + self._d_replicates
        return (self._quadratic_forms(data) - traces) / 2 + direct

    def information(self, tolerance: float) -> np.ndarray:
        at, root, observations = self._at, self._at.prior_root, self.engine.observations
        alpha, on_covariates = Alpha.of(at.solver, at.data.solution), at.data.alpha[:, 0]
        moved = self._d_roots @ (root.T @ on_covariates) + self._d_roots.mT @ on_covariates @ root.T

        def solve(some: slice) -> Solution:
            columns = np.hstack([each.applied(alpha) for each in self._derivatives[some]])
            columns += at.regression.columns[:, 1:] @ moved[some].T
            key = "information", some.start
            solution = at.solver.solve(columns, tolerance, self._starts.get(key), may_lag=True)
            self._starts[key] = solution.unknowns
            return solution

        parts = at.in_parallel(solve, self.panel.chunks(len(moved)))
        with_covariates = np.hstack([at.solver.gram(at.covariates, each) for each in parts])
        explained = at.posterior_root.T @ with_covariates
        result = np.block([[at.solver.gram(left, right) for right in parts] for left in parts])
        result = (result - explained.T @ explained) / 2

        # Replicates tell of the noise directly, and so do coefficients that are hyperparameters.
        counts, groups = observations.replicates.counts, observations.instruments.groups
        shares = (counts / np.maximum(np.bincount(groups, minlength=len(counts)), 1))[groups]
        noises = {k: x.noise for k, x in enumerate(self._derivatives) if x.noise is not None}
        d_log_noise = np.reshape([*noises.values()], (-1, len(shares))) / at.prior.system.noise
        result[np.ix_([*noises], [*noises])] += d_log_noise * shares @ d_log_noise.T / 2
        gram = at.gram[1:, 1:]
        gram = gram - gram @ at.posterior_root @ at.posterior_root.T @ gram
        result += self._d_means @ gram @ self._d_means.T
        return (result + result.T) / 2
