"""Carrying a plan out, up to the sampler: the mesh, the kernels and the engine."""

from typing import NamedTuple

import numpy as np

from bayesaq.algebra.kernels.spde import BarrierMatern, MeshMatern
from bayesaq.data.columns import column
from bayesaq.engines.base import Engine, NamedEngine, Template
from bayesaq.engines.blocks.engine import BlocksEngine
from bayesaq.engines.exact import ExactEngine
from bayesaq.engines.plan import Plan
from bayesaq.engines.propagation.exact import PropagationEngine
from bayesaq.engines.propagation.iterated import IteratedPropagation
from bayesaq.engines.select import ENGINES
from bayesaq.engines.sparse.engine import SparseEngine
from bayesaq.errors import InputError
from bayesaq.inference.density import Density
from bayesaq.inference.modes import Mode, find_modes
from bayesaq.inference.run import stage
from bayesaq.inference.scoring import mode_from_score
from bayesaq.latent.problem import Kernels
from bayesaq.mesh import sizing
from bayesaq.mesh.mesh import Mesh
from bayesaq.model.planning import FitRequest, make_plan
from bayesaq.model.specification import Specification
from bayesaq.programs.running import replay, replay_each, starts
from bayesaq.runtime.progress import quiet
from bayesaq.runtime.resources import check_memory, one_blas_thread


class PreparedModel(NamedTuple):
    """A model whose mesh is chosen, with its engine."""

    specification: Specification
    plan: Plan
    engine: Engine
    start: np.ndarray | None  #: the position of a mode that was found on the way


def default_mesh(model: Specification, plan: Plan, ranges: np.ndarray | None = None) -> Mesh | None:
    """The default mesh for fields of these ranges, or of those from which the sampler starts.

    None means that the exact kernel is the quicker.
    """
    plane, sites = model.training.encoder.plane, model.training.encoder.sites
    if plan.mesh == "none":
        return None
    if ranges is None:
        ranges = model.mesh_ranges([replay(model.program, starts(model.program))])
    mesh = sizing.mesh_for(plane, sites, model.region, ranges.min(), ranges.max())
    if mesh is None and model.barriers is not None:
        raise InputError("The range is too short for a default mesh. Give the barriers one.")
    return mesh


def _kernels(model: Specification, plan: Plan) -> Kernels:
    problem, mesh = model.problem, model.mesh
    if mesh is None or not model.mesh_fields:
        return problem.kernels()
    if plan.engine == SparseEngine.name:
        return problem.kernels(elements=sizing.elements(mesh))
    encoder, vertices = model.training.encoder, len(mesh.vertices)
    sites, full_to = encoder.sites, plan.thresholds.full_basis_to_vertices
    check_memory(
        32 * vertices * min(vertices, 20 * len(sites)),
        f"A mesh of {vertices:,} vertices under {len(sites):,} sites",
        'Use a coarser mesh, or mesh="exact".',
    )
    with one_blas_thread():
        if model.barriers is None:
            return problem.kernels(
                MeshMatern(sizing.elements(mesh), sites, full_to, model.sizes_mesh)
            )
        elements = sizing.elements(mesh, encoder.plane.km(model.barriers))
        return problem.kernels(BarrierMatern(elements, sites, full_to))


def check_fits_in_memory(model: Specification, plan: Plan) -> None:
    """Refuse a plan that needs more memory than the machine has."""
    remedy = "Use fewer sites or times, or average the readings over longer periods."
    if issubclass(ENGINES[plan.engine], ExactEngine):
        remedy = 'The block engine needs far less: use method="blocks".'
    job = f"A model of {len(model.problem.rows):,} rows at {model.problem.site_count:,} sites"
    check_memory(plan.gigabytes * 1e9, job, remedy)


def _template(model: Specification, plan: Plan) -> Template | None:
    """The engine of the model that this is a subset of, if both are exact."""
    if model.whole is None or not issubclass(ENGINES[plan.engine], ExactEngine):
        return None
    whole, kept = model.whole
    request = FitRequest(plan.method)
    if not issubclass(ENGINES[make_plan(whole, request).engine], ExactEngine):
        return None
    if model.mesh is None:
        whole = whole.without_mesh
    elif whole.awaits_mesh:
        with quiet():
            whole = with_chosen_mesh(whole, make_plan(whole, request))[0]
    engine = _named_engine(whole, make_plan(whole, request))
    cells, examples = np.unique(whole.problem.cells.of_rows, return_index=True)
    lacking = whole.training.data.iloc[examples[~np.isin(cells, whole.problem.cells.of_rows[kept])]]
    times = np.zeros(len(lacking))
    if (axis := whole.problem.axis) and len(lacking):
        times = model.training.encoder.axes[axis.column].steps(column(lacking, axis.column))
    return Template(engine, times)


def _named_engine(model: Specification, plan: Plan) -> NamedEngine:
    def build() -> NamedEngine:
        check_fits_in_memory(model, plan)
        kernels = model.cache(
            ("kernels", plan.engine == SparseEngine.name), lambda: _kernels(model, plan)
        )
        return ENGINES[plan.engine].build(model.problem, kernels, plan, _template(model, plan))

    return model.cache(("engine", plan.engine, plan.simulations, plan.blocks), build)


def engine_of(model: Specification, plan: Plan) -> Engine:
    """The engine of a model whose mesh is chosen, before any tuning."""
    engine = _named_engine(model, plan)
    if not plan.propagates:
        return engine
    start = replay(model.program, starts(model.program))
    if isinstance(engine, BlocksEngine):
        return IteratedPropagation(engine, start)
    assert isinstance(engine, ExactEngine)
    return PropagationEngine(engine, start)


def _tuned(model: Specification, plan: Plan) -> tuple[Engine, Mode | None]:
    def tune() -> tuple[Engine, Mode | None]:
        engine = engine_of(model, plan)
        if model.uses_gaussian_hyperparameters:  # It is never sampled.
            return engine, None
        return engine.tuned(model.program)

    return model.cache(("tuned", plan.engine, plan.simulations, plan.blocks), tune)


def _pilot(model: Specification, climbs: bool) -> tuple[Mode, np.ndarray]:
    """The mode under the exact kernel, and the Matérn ranges there and 1.5 sd above."""
    if model.uses_gaussian_hyperparameters:
        model = model.with_normal_noise
    model = model.without_mesh
    plan = make_plan(model, FitRequest("auto" if climbs else "independence"))
    engine, mode = _tuned(model, plan)
    if plan.simulations and plan.climbs:
        mode, density = mode_from_score(model.program, engine.score(0), plan.simulations.score)
    else:
        density = Density(model.program, engine.likelihood())
    if mode is None:
        with stage(density, "Sizing the mesh", None):
            rng = np.random.default_rng(0)
            mode = find_modes(density, rng, None, 0.05, plan.sampler.restarts)[0]
    positions = mode.position + np.outer([0, 1.5], np.sqrt(np.diag(mode.covariance)))
    return mode, model.mesh_ranges(replay_each(model.program, density.points(positions).values))


def with_chosen_mesh(model: Specification, plan: Plan) -> tuple[Specification, Mode | None]:
    """The model with the mesh that the plan calls for, and the mode of any fit that sized it."""

    def choose() -> tuple[Specification, Mode | None]:
        mode, ranges = _pilot(model, plan.climbs) if plan.mesh == "sized" else (None, None)
        mesh = default_mesh(model, plan, ranges)
        return model.without_mesh if mesh is None else model.with_mesh(mesh), mode

    return model.cache(("mesh", plan.mesh), choose) if model.awaits_mesh else (model, None)


def prepare(model: Specification, plan: Plan) -> PreparedModel:
    """Choose the mesh, and build and tune the engine. A model keeps these for its next fit."""
    model, pilot = with_chosen_mesh(model, plan)
    engine, mode = _tuned(model, plan)
    if plan.mesh == "sized" and model.mesh is None:  # A fine enough mesh would have been slower.
        plan = make_plan(model, FitRequest.of(plan))
    start = mode or pilot
    return PreparedModel(model, plan, engine, start.position if start else None)
