"""The likelihood of one Matérn field under very many sites, by sparse Cholesky factors.

The field is the finite-element solution of its SPDE on a mesh (Lindgren, Rue and Lindström 2011,
*JRSS B* 73, 423-498). With Q its precision and P that given the readings, the covariance S of the
readings has ``log det S = log det P - log det Q - sum(log W)``.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.regression import Normal, Regression
from bayesaq.algebra.solvers.gmrf import MeshField, interpolated
from bayesaq.algebra.solvers.system import Cost, Reduced
from bayesaq.engines.base import (
    Approximations,
    DrawBatch,
    NamedEngine,
    Offer,
    Part,
    Query,
    Siblings,
    Template,
    Unsuitable,
)
from bayesaq.engines.plan import Plan, Thresholds
from bayesaq.engines.sparse.conditional import (
    SparseConditional,
    VertexQuery,
    cell_precisions,
    draw_vertices,
)
from bayesaq.factors.base import SparsePrecision
from bayesaq.inference.objectives import MarginalLikelihood
from bayesaq.inference.thinning import Thinning
from bayesaq.latent.observations import Observations, Replicates
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime.resources import check_memory, threaded, workers_for

_DIFFERENCE = 1e-5
#: From the logs of the range, the sd and the noise sds to a `Reduced`, flattened.
_Flat: TypeAlias = Callable[[np.ndarray], np.ndarray]
#: A fit evaluates about so many nodes of the lattice.
_NODES = 90


def _on_host(function: _Flat, shape: tuple[int, ...], logs: Array) -> Array:
    return jax.pure_callback(
        lambda x: function(np.asarray(x)),
        jax.ShapeDtypeStruct(shape, float),
        logs,
        vmap_method="sequential",
    )


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _reduce(function: _Flat, size: int, logs: Array) -> Array:
    return _on_host(function, (size,), logs)


@_reduce.defjvp
def _reduce_slopes(
    function: _Flat, size: int, at: tuple[Array], moves: tuple[Array]
) -> tuple[Array, Array]:
    def slopes(logs: np.ndarray) -> np.ndarray:
        steps = _DIFFERENCE * np.eye(len(logs))
        return np.array([function(logs + x) - function(logs - x) for x in steps]) / 2 / _DIFFERENCE

    found = _on_host(slopes, (len(at[0]), size), at[0])
    return _reduce(function, size, at[0]), moves[0] @ found


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseLikelihood:
    """Compiled code calls out for the sparse algebra, which JAX lacks."""

    regression: Regression
    replicates: Replicates
    flat: _Flat = field(metadata={"static": True})

    def reduced(self, parameters: Parameters) -> Reduced:
        (term,), width = parameters.terms, self.regression.columns.shape[1]
        logs = jnp.log(jnp.hstack([term.arguments[0], term.sd, parameters.noise_sds]))
        flat = _reduce(self.flat, 1 + width**2, logs)
        return Reduced(flat[0], flat[1:].reshape(width, width))

    def __call__(self, parameters: Parameters) -> tuple[Array, Normal]:
        value, posterior = self.regression.integrate(
            self.reduced(parameters), parameters.coefficients
        )
        return value + self.replicates.log_likelihood(parameters.noise_sds), posterior


def _has_one_noise(problem: Problem) -> bool:
    return problem.noise_groups == 1 and not problem.rows.instruments.known.any()


def _cost(problem: Problem, vertices: int) -> Cost:
    """With one noise sd, most evaluations only interpolate."""
    return Cost(2e-3 if _has_one_noise(problem) else 1e-7 * vertices**1.5, 500 * vertices**1.5)


def _reducer(mesh: MeshField, observations: Observations, one_noise: bool) -> _Flat:
    """With one noise sd, its scale comes out, and what is left is smooth in two numbers.

    Those are the range, and the field's roughness against the noise. So the costly part is
    interpolated on a lattice in their logs.
    """
    columns, seen = observations.regression.columns, np.count_nonzero(observations.weights)

    def exactly(logs: np.ndarray) -> np.ndarray:
        range_, sd, *noise_sds = np.exp(logs)
        precisions = cell_precisions(observations, np.array(noise_sds))
        return np.append(*mesh.reduce(range_, sd, precisions, columns)[0])

    at_unit_noise = interpolated(
        lambda x, y: exactly(np.array([x, x + y, 0])),
        lambda work, nodes: threaded(work, nodes, workers_for(5e8)),
    )

    def flat(logs: np.ndarray) -> np.ndarray:
        if not (np.abs(logs) < 50).all():
            return np.full(1 + columns.shape[1] ** 2, np.nan)
        if not one_noise:
            return exactly(logs)
        log_range, log_sd, log_noise = logs
        unit = at_unit_noise(log_range, log_sd - log_range - log_noise)
        return np.append(unit[0] + 2 * seen * log_noise, unit[1:] * np.exp(-2 * log_noise))

    return flat


class SparseEngine(NamedEngine):
    """Its cost grows as the mesh's vertices to the power 1.5."""

    name = "sparse"
    interpolable = False

    def __init__(self, problem: Problem, kernels: Kernels, mesh: MeshField) -> None:
        observations = problem.observations(problem.weights)
        super().__init__(problem, kernels, observations, _cost(problem, mesh.size), 1)
        self.mesh, self._flat = mesh, _reducer(mesh, observations, _has_one_noise(problem))

    @classmethod
    def offer(cls, problem: Problem, thresholds: Thresholds, dimension: int) -> Offer | Unsuitable:
        factors = [(factor, term.covariate) for term in problem.terms for factor in term.factors]
        lone = (
            len(factors) == 1 and isinstance(factors[0][0], SparsePrecision) and not factors[0][1]
        )
        if not (lone and problem.is_gaussian):
            return Unsuitable("It takes normal readings with covariates, and one plain matern().")
        vertices = 3000 + int(1.5 * min(problem.site_count, 10_000))  # Those of a default mesh.
        seconds, likelihood = 1 + 1e-4 * vertices, []
        if _has_one_noise(problem):
            likelihood.append("The likelihood is interpolated, to about 0.05 in its log.")
            seconds += _NODES * 5e-8 * vertices**1.5
        mixture = f"Predictions mix over {thresholds.sparse_points} values of the hyperparameters."
        conditional = (
            "The field is linear within each triangle of a mesh. What varies inside one counts as "
            "noise."
        )
        said = Approximations(tuple(likelihood), (mixture,), (conditional,))
        thinning = Thinning("ranks", thresholds.sparse_points)
        return Offer(_cost(problem, vertices), seconds, 1, thinning, said, None, False)

    @classmethod
    def build(
        cls, problem: Problem, kernels: Kernels, plan: Plan, template: Template | None = None
    ) -> Self:
        elements = kernels.context.elements
        assert elements is not None
        size = len(elements.mass)
        check_memory(
            _cost(problem, size).memory, f"A mesh of {size:,} vertices", "Use a coarser one."
        )
        return cls(problem, kernels, MeshField(elements, problem.cells.rows.places))

    def _traced(self) -> SparseLikelihood:
        return SparseLikelihood(
            self.observations.regression, self.observations.replicates, self._flat
        )

    def likelihood(self) -> MarginalLikelihood:
        return MarginalLikelihood(
            self._traced(), self.problem.coefficients, self.cost, use_box_bounds=False
        )

    def restricted(self, parameters: Parameters) -> float:
        regression, _, _, replicates, _ = self.observations
        value = regression.integrate_flat(self._traced().reduced(parameters))
        return value + float(replicates.log_likelihood(parameters.noise_sds))

    def query(self, rows: Rows, part: Part) -> VertexQuery:
        return VertexQuery(self.mesh, rows, part)

    def condition(
        self, parameters: Parameters, siblings: Siblings | None = None
    ) -> SparseConditional:
        return SparseConditional(self, self.mesh, parameters)

    def draw_prior(self, parameters: Parameters, query: Query, batch: DrawBatch) -> np.ndarray:
        assert isinstance(query, VertexQuery)
        vertices = draw_vertices(self.mesh, parameters, batch)
        return query.at(vertices, batch.draw_coefficients(parameters.coefficients))

    def without(self, rows: np.ndarray) -> Self:
        observations = self.problem.observations(self._weights_without(rows))
        flat = _reducer(self.mesh, observations, _has_one_noise(self.problem))
        return self._with(observations=observations, _flat=flat)
