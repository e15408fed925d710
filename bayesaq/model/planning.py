"""Making the plan of a fit, from the shape of its data. Nothing here solves or compiles."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from bayesaq.adaptation.blocks import NEIGHBOURS
from bayesaq.engines import select
from bayesaq.engines.base import Offer
from bayesaq.engines.blocks.engine import BlocksEngine
from bayesaq.engines.exact import ExactEngine
from bayesaq.engines.panel.engine import PanelEngine
from bayesaq.engines.plan import SAMPLERS, Plan, Thresholds
from bayesaq.engines.propagation.exact import PropagationEngine
from bayesaq.engines.propagation.matching import APPROXIMATION
from bayesaq.engines.select import Selection
from bayesaq.engines.sparse.engine import SparseEngine
from bayesaq.errors import InputError
from bayesaq.factors.base import SpatialField
from bayesaq.inference.density import PRIOR_COST
from bayesaq.inference.independence import ChainLengths
from bayesaq.inference.run import Sampler
from bayesaq.inference.thinning import HYPER_POINTS, LEAST_MEMBERS, Thinning
from bayesaq.model.specification import Specification
from bayesaq.prediction.interpolated import can_interpolate, seconds_a_place
from bayesaq.programs.recommended import Form

METHODS = ("auto", "independence", "blocks", "panel", "nuts", "mode")
THRESHOLDS = Thresholds()
#: What any process holds once it has loaded JAX, in GB.
_BASE_GIGABYTES = 0.5
#: The seconds that a sampler spends on each evaluation, beside the likelihood's own.
_SAMPLER_SECONDS = 5e-5
#: With no hyperparameter to sample, conditioning and predicting still cost so many likelihoods.
_LEAST_EVALUATIONS = 20
#: Building a default mesh, and the basis of its kernel, takes about so many seconds.
_MESH_SECONDS = 1.5
#: Expectation propagation converges in about so many times the sweeps of one evaluation.
_CONVERGING = 5
#: A sample's likelihood gives the hyperparameters in about so many seconds. An exact engine then
#: conditions on a few of their values, and predicts, for the cost of so many likelihoods.
_SAMPLING_SECONDS, _CONDITIONING = 3.0, 60


class FitRequest(NamedTuple):
    """The arguments of `Model.fit` that bear on its plan."""

    method: str = "auto"
    draws: int | None = None
    chains: int = 4
    engine: str | None = None
    #: Whether an exact engine must be the quickest to be chosen, as when a job has many fits.
    quickest: bool = False

    @classmethod
    def of(cls, plan: Plan) -> "FitRequest":
        """The request that leads to a plan's engine and sampler."""
        return cls(plan.method, plan.sampler.draws, plan.sampler.chains, plan.engine)


def _asked_for(model: Specification, request: FitRequest) -> str | None:
    """The name of the engine that the request calls for, if it leaves no choice."""
    name = request.method if request.method in select.ENGINES else request.engine
    needs_likelihood = request.method in SAMPLERS
    only_score = name == PanelEngine.name or (
        name == BlocksEngine.name and not model.problem.is_gaussian
    )
    if request.engine not in (None, name) or (needs_likelihood and only_score):
        raise InputError(f"method={request.method!r} does not go with engine={request.engine!r}.")
    if name == SparseEngine.name and not _suits_vertices(model):
        raise InputError("The sparse engine needs a given mesh, without barriers.")
    return name


def _suits_vertices(model: Specification) -> bool:
    return model.mesh is not None and model.barriers is None and not model.latent


def _choose_mesh(
    model: Specification, selection: Selection, limits: Thresholds
) -> Literal["none", "given", "sized"]:
    if not model.mesh_fields or (model.mesh is None and not model.awaits_mesh):
        return "none"
    if not model.sizes_mesh or selection.engine is SparseEngine:
        return "given"
    if model.barriers is not None or not model.awaits_mesh:
        return "sized"
    few_sites = model.problem.site_count <= limits.mesh_to_sites
    exact = issubclass(selection.engine, ExactEngine) and model.problem.is_gaussian
    return "sized" if few_sites and exact else "none"


def planned_draws(seconds: float, limits: Thresholds) -> int:
    """The draws in all chains, if a likelihood takes so many seconds."""
    return int(np.clip(400 * round((7e-4 / seconds) ** 2), limits.least_draws, limits.most_draws))


def bytes_of_draws(model: Specification, request: FitRequest) -> float:
    """The memory that sampling and summarising the requested draws takes."""
    width = len(model.names) + model.problem.coefficients
    return 200.0 * (request.draws or 0) * request.chains * width


def _sampler(
    model: Specification, request: FitRequest, offer: Offer, limits: Thresholds, scored: bool
) -> Sampler:
    """A likelihood that is known by its score is sampled through a cheap quadratic."""
    seconds, method = offer.cost.seconds, request.method
    if scored:
        usual = "independence" if len(model.names) <= limits.proposals_to_dimension else "nuts"
        seconds, method = PRIOR_COST.seconds, "mode" if method == "mode" else usual
    restarts = 0
    if offer.multimodal and seconds < limits.one_restart_to_seconds:
        restarts = 3 if seconds < limits.three_restarts_to_seconds else 1
    lengths = ChainLengths(planned_draws(seconds, limits), limits.target_ess, limits.target_r_hat)
    return Sampler(method, request.chains, request.draws, restarts, lengths)


def _prediction_points(model: Specification, offer: Offer, limits: Thresholds) -> int:
    """Hundreds of sites leave the hyperparameters little room, and make each value costly."""
    if model.latent or not any(
        isinstance(x, SpatialField) for x in model.program.structure.factors
    ):
        return HYPER_POINTS
    large = len(model.problem.cells.rows) >= limits.one_point_from_cells
    if offer.blocks and large and model.problem.site_count >= limits.one_point_from_sites:
        return 1
    if model.problem.site_count >= limits.four_points_from_sites:
        return 4
    return 8 if model.problem.site_count >= limits.eight_points_from_sites else HYPER_POINTS


def _seconds(
    model: Specification, offer: Offer, sampler: Sampler, mesh: str, scored: bool
) -> float:
    dimension = len(model.names)
    each = _SAMPLER_SECONDS + (0 if scored else offer.cost.seconds)
    seconds = offer.setup_seconds + each * max(sampler.evaluations(dimension), _LEAST_EVALUATIONS)
    if mesh == "sized" and model.awaits_mesh:  # A search for the mode under the exact kernel.
        seconds += offer.setup_seconds + each * sampler.mode_evaluations(dimension) + _MESH_SECONDS
    return float(seconds)


def _approximations(model: Specification, plan: Plan, offer: Offer) -> list[str]:
    likelihood, mixture, conditional = offer.approximations
    said = [*likelihood, *mixture, *conditional] if model.names else [*conditional]
    sites = model.problem.site_count
    if model.adapts:
        said.append(
            "The terms first take their form from the data. With more scales or a varying sd, the "
            "fit may have another engine, and take up to three times as long."
        )
    elif (adaptation := model.training.adaptation) and not adaptation.is_plain:
        said.append(
            "What the terms took from the data, beyond the plain ones, is fixed at its mode."
        )
    if plan.mesh == "sized":
        said.append(
            "Matérn fields are on a mesh that a quick fit sizes. If the posterior's range shows "
            "that it is too coarse, it is sized again and the fit repeated."
        )
    elif plan.mesh == "given":
        said.append("Matérn fields are the finite-element ones of the given mesh.")
    points = min(plan.prediction_points, plan.thinning.points)
    if plan.method == "mode" or plan.thinning.rule == "mean" or not model.names:
        points = 1
    if plan.method == "mode" and model.names:
        said.append("The hyperparameters are fixed at their mode, so intervals are too narrow.")
    elif plan.prediction_points == 1 and plan.thinning.rule != "mean" and model.names:
        said.append("Predictions are given the mean of the hyperparameters.")
    elif plan.thinning.rule == "all" and model.names:
        said.append(f"Predictions mix over {points} values that stand for the hyperparameters.")
    if plan.draws_in_blocks:
        said.append("Joint draws have exact means, and errors that rest on the nearest readings.")
    smooth = plan.mesh in ("none", "sized") and model.barriers is None
    seamless = plan.blocks is None or plan.blocks.exact_solves
    if smooth and seamless and can_interpolate(model.problem):
        places = plan.thresholds.interpolate_from_seconds / seconds_a_place(sites, points)
        said.append(
            f"Predictions at over {float(f'{places:.2g}'):,.0f} places a time, and exposures over "
            "a tenth as many, may be interpolated, to about 0.02 sd."
        )
    return said


def _draws_in_blocks(model: Specification, request: FitRequest, selection: Selection) -> bool:
    """Whether a panel's draws are slow, and the block engine has the same means to draw around."""
    engine, offer = selection
    if engine is not PanelEngine or request.method == engine.name or offer.thinning.rule != "mean":
        return False
    sizes = BlocksEngine.offer(model.problem, THRESHOLDS, len(model.names)).blocks
    is_slow = offer.cost.seconds > THRESHOLDS.panel_draws_to_seconds
    return is_slow and sizes is not None and sizes.exact_solves


def _plan(model: Specification, request: FitRequest, selection: Selection) -> Plan:
    limits, (engine, offer) = THRESHOLDS, selection
    propagates = not model.problem.is_gaussian and not model.latent
    scored = bool(offer.simulations) and request.method not in SAMPLERS
    if propagates and scored:
        offer = offer._replace(approximations=offer.approximations.adding(APPROXIMATION))
    elif propagates:
        offer = PropagationEngine.offer(offer, model.problem, len(model.names))
    mesh = _choose_mesh(model, selection, limits)
    sampler = _sampler(model, request, offer, limits, scored)
    plan = Plan(
        engine=engine.name,
        seconds=_seconds(model, offer, sampler, mesh, scored),
        gigabytes=_BASE_GIGABYTES
        + (float(offer.cost.memory) + bytes_of_draws(model, request)) / 1e9,
        approximations=(),
        method=request.method,
        propagates=propagates,
        mesh=mesh,
        sampler=sampler,
        thinning=offer.thinning,
        matrix_size=offer.matrix_size,
        prediction_points=_prediction_points(model, offer, limits),
        simulations=offer.simulations,
        blocks=offer.blocks,
        draws_in_blocks=mesh == "none" and _draws_in_blocks(model, request, selection),
        thresholds=limits,
    )
    return replace(plan, approximations=tuple(_approximations(model, plan, offer)))


def _plan_quantile(model: Specification, request: FitRequest) -> Plan:
    """Nearly all the work is that of the normal fit. The quantile's own is at its hyper-points."""
    normal = make_plan(model.with_normal_noise, request)
    shape = model.problem, THRESHOLDS, 0
    selection = select.quickest_exact(*shape)
    exact = selection.offer
    sweeps = _CONVERGING * PropagationEngine.offer(exact, model.problem, 0).cost.seconds
    seconds = float(3 * exact.setup_seconds + HYPER_POINTS * sweeps)
    name = _asked_for(model.with_normal_noise, request)
    stays_exact = normal.simulations is None and (name or request.method in SAMPLERS)
    if name == BlocksEngine.name or (seconds > THRESHOLDS.exact_to_seconds and not stays_exact):
        blocks = select.named(BlocksEngine.name, *shape)
        if name == BlocksEngine.name or blocks.offer.setup_seconds < seconds:
            selection, seconds = blocks, blocks.offer.setup_seconds
    own = _plan(model, request, selection)
    words = (
        "The ranges and sds are those of the same model with normal noise. The quantile's scale is "
        "set so that its intervals have the width of the sandwich estimator."
    )
    return replace(
        own,
        seconds=normal.seconds + seconds,
        gigabytes=max(own.gigabytes, normal.gigabytes),
        approximations=(words, *own.approximations),
    )


def _plan_sampled(model: Specification, request: FitRequest) -> Plan:
    """The hyperparameters come from a sample of the rows, and the engine only conditions."""
    limits, problem = THRESHOLDS, model.problem
    selection = select.quickest_exact(problem, limits, 0)
    seconds = selection.offer.setup_seconds + _CONDITIONING * selection.offer.cost.seconds
    blocks = select.named(BlocksEngine.name, problem, limits, 0)
    if blocks.offer.setup_seconds < seconds:
        selection, seconds = blocks, blocks.offer.setup_seconds
    rows = min(limits.sampled_rows, len(problem.cells.rows))
    words = (
        f"The hyperparameters' likelihood is Vecchia's, with {NEIGHBOURS} neighbours, of {rows:,} "
        "readings. It is taken as normal near its mode."
    )
    offer = selection.offer
    offer = offer._replace(approximations=offer.approximations._replace(likelihood=(words,)))
    if offer.thinning.rule == "all":
        offer = offer._replace(thinning=Thinning("spread", LEAST_MEMBERS))
    return replace(
        _plan(model, request, selection._replace(offer=offer)),
        seconds=seconds + _SAMPLING_SECONDS,
        sampler=_sampler(model, request, offer._replace(multimodal=False), limits, True),
        sampled_rows=limits.sampled_rows,
    )


def make_plan(model: Specification, request: FitRequest) -> Plan:
    """The plan that a fit would follow. Terms that have yet to adapt count as they stand."""
    if model.uses_gaussian_hyperparameters:
        return _plan_quantile(model, request)
    plan, adaptation = _plan_whole(model, request), model.training.adaptation
    form = adaptation.form if adaptation else Form()
    has_many = len(model.names) > THRESHOLDS.proposals_to_dimension
    if form == Form() and not has_many:
        return plan
    is_free = request.method in ("auto", "mode") and not request.engine and plan.mesh == "none"
    is_costly = has_many or form.scales > 1 or plan.engine == BlocksEngine.name
    is_costly &= plan.seconds > THRESHOLDS.sampled_from_seconds
    # The sample has no score for a coefficient that is a hyperparameter.
    has_score = bool(model.names) and set(model.names) <= set(model.training.hyperparameters())
    if is_free and is_costly and has_score and model.problem.is_gaussian:
        return _plan_sampled(model, request)
    return plan


def _plan_whole(model: Specification, request: FitRequest) -> Plan:
    problem, limits = model.problem, THRESHOLDS
    shape, many_sites = (problem, limits, len(model.names)), problem.site_count >= limits.many_sites
    if name := _asked_for(model, request):
        return _plan(model, request, select.named(name, *shape))
    if many_sites and _suits_vertices(model) and isinstance(SparseEngine.offer(*shape), Offer):
        return _plan(model, request, select.named(SparseEngine.name, *shape))
    exact = _plan(model, request, select.quickest_exact(*shape))
    if model.latent or (exact.seconds <= limits.exact_to_seconds and not request.quickest):
        return exact
    if request.method not in SAMPLERS:
        other = select.approximate(*shape)
    elif many_sites and problem.is_gaussian:
        other = select.named(BlocksEngine.name, *shape)
    else:
        return exact
    return min(exact, _plan(model, request, other), key=lambda plan: plan.seconds)
