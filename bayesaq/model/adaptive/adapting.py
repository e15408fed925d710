"""Giving the recommended terms the form that the training rows support."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesaq.adaptation.result import Adaptation
from bayesaq.engines.panel.engine import PanelEngine
from bayesaq.model.adaptive.form_search import FormSearch
from bayesaq.model.planning import FitRequest
from bayesaq.model.specification import Specification
from bayesaq.programs.recommended import MOST_SCALES, Form, Recommended
from bayesaq.runtime import progress

#: Fewer cells than this keep the plain terms, unless the formula asks for more.
_LEAST_CELLS = 100
#: The search has at most so many stages.
_STAGES = 7


def _open_choices(model: Specification, terms: Recommended, by_panel: bool) -> set[str]:
    """What the data may decide."""
    family, choices = model.problem.family, set[str]()
    has_data = len(model.problem.cells.rows) >= _LEAST_CELLS
    # Counts stand in too roughly for the predictor, and a given mesh carries one plain field.
    has_own_mesh = model.barriers is not None or (model.mesh is not None and not model.sizes_mesh)
    if terms.scales is None and has_data and not (family.discrete or has_own_mesh):
        choices |= {"smoothness", "anisotropy", "scales"}
        if not model.problem.rows.metric.has_north:
            choices.remove("anisotropy")
        further = terms.components(Form(MOST_SCALES))[len(terms.components(Form())) :]
        if {each.sd for each in further} & set(model.training.hyperparameters()):
            choices.remove("scales")  # Another term of the formula has taken their names.
    if terms.varying or (terms.varying is None and has_data and not family.link):
        choices |= {"varying", "tails"} if family.gaussian else {"varying"}
    return choices & {"smoothness", "tails"} if by_panel and not terms.varying else choices


def _adaptation(search: FormSearch, tried: Collection[str]) -> Adaptation:
    form, values, innovations = search.forward(tried)
    surface, tails = None, 0.0
    if "varying" in tried or "tails" in tried:
        surface, tails = search.variation(innovations.parameters, tried)
    if surface:
        form = form._replace(varying=True, common=search.common_scales(form, values))
        if surface.scales_noise and len(search.model.problem.rows.by_response) > 1:
            # Left-out sites say nothing of how the responses differ at one site, so all rows do.
            options = (replace(surface, scales_noise=each) for each in (True, False))
            surface = max(options, key=lambda each: search.likelihood_with(each, form, values))
    if form == Form():
        return Adaptation(form, tails=tails)
    training = search.model.training
    # Few sites say little of the further static fields, so those are sampled with the plain terms.
    statics = (f"{search.terms.named('static', k + 1)}_sd" for k in range(form.scales))
    sampled = {*training.in_form(Form()).hyperparameters(), *statics}
    # So are the responses' sds and correlations at every scale.
    sampled |= {name for name in values if name.endswith("]")}
    fixed = {name: value for name, value in values.items() if name not in sampled}
    return Adaptation(form, fixed, values, surface, tails)


def adapt(model: Specification, request: FitRequest) -> Specification:
    """The model in the form that its rows support. It is kept for the model's next fit."""
    terms = model.training.formula.recommended
    if not (terms and model.adapts):
        return model
    by_panel = PanelEngine.name in (request.method, request.engine)

    def choose() -> Adaptation:
        tried = _open_choices(model, terms, by_panel)
        if not tried and terms.first_form == Form():
            return Adaptation(Form())
        normal = model.with_normal_noise if model.uses_gaussian_hyperparameters else model
        with progress.bar("Adapting to the data", _STAGES) as advance:
            try:
                return replace(_adaptation(FormSearch(normal, advance), tried), tried=sorted(tried))
            except np.linalg.LinAlgError:  # Readings without noise have no best form.
                return Adaptation(terms.first_form)

    return model.cache(("adapted", by_panel), lambda: model.adapted(choose()))
