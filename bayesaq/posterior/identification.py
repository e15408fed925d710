"""Refusing a model that its data cannot inform."""

from typing import TYPE_CHECKING

import numpy as np
import shapely

from bayesaq.errors import InputError
from bayesaq.geography.plane import as_xy, diameter
from bayesaq.posterior.rows import distinct
from bayesaq.programs.terms import PLACE
from bayesaq.wording import quoted

if TYPE_CHECKING:
    from bayesaq.posterior.specification import Specification


def _check_distinct(model: "Specification") -> None:
    """Two terms with the same factors, or one that is new in every row, are one quantity."""
    seen: dict[object, str] = {}
    for term in model.parsed.terms:
        plain = not term.covariates and not term.slope
        if all(factor.parameter is None for factor in term.factors):
            key = frozenset(term.factors), term.covariates, term.slope
            if seen.setdefault(key, term.name) != term.name:
                raise InputError(
                    f"The terms {seen[key]!r} and {term.name!r} cannot be told apart. Drop one."
                )
        if plain and term.name != "site" and {factor.kind for factor in term.factors} == {"iid"}:
            cells = distinct((model.rows.inputs[x.input] for x in term.factors), len(model.rows))[1]
            told = model.given_priors.keys() & {term.sd, "noise_sd"}
            alike = model.observation.exact and not (model.weights or model.observation.by)
            if len(cells) == len(model.rows) and alike and not told:
                raise InputError(
                    f"The term {term.name!r} has a new value in every row, so it cannot be told "
                    "from the noise. Drop it."
                )


def check_identified(model: "Specification") -> None:
    """Raise if the response, a term or the region makes no sense for these rows."""
    if np.ptp(model.values - model.rows.offset) <= 1e-12 * np.abs(model.values).max():
        raise InputError(
            f"{model.response} is the same in every row, so there is nothing to model."
        )
    if model.response.column.lower() in map(str.lower, model.covariates):
        raise InputError(f"The response {model.response.column!r} is among the covariates.")
    for term in model.parsed.terms:
        for factor in term.factors:
            least = {"iid": 1, "rw2": 3}.get(factor.kind, 2)
            count = len(np.unique(model.rows.inputs[factor.input]))
            if count < least:
                what = "sites" if factor.input == PLACE else f"values of {factor.input.column!r}"
                raise InputError(
                    f"The term {term.name!r} needs at least {least} different {what}, and the "
                    f"data has {count}. Drop {factor.kind}() from the formula, or add data."
                )
    _check_distinct(model)
    if zero := [key for key, each in model.rows.loadings.items() if not each.any()]:
        raise InputError(f"The covariate {quoted(zero)} is zero in every row. Drop its term.")
    if model.region is not None:
        polygons, sites = model.plane.shapes(model.region), model.encoder.sites
        gap = shapely.distance(shapely.envelope(polygons), shapely.multipoints(as_xy(sites))).min()
        if gap > max(diameter(sites), 50):
            raise InputError(
                f"The region is {gap:,.0f} km from the nearest monitor. Check both CRSs, and "
                "that longitude and latitude are not swapped."
            )
