"""A formula model as the text of a hand-written program."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from formulaic.parser.types import Factor, Term
from numpyro import distributions

from bayesaq.errors import InputError
from bayesaq.programs.formula import FactorSpec, Formula
from bayesaq.programs.likelihoods import FAMILIES, Observation
from bayesaq.programs.parts import quote
from bayesaq.programs.prior_text import encode_prior

_IMPORTS = """\
import numpyro
import numpyro.distributions as dist

import bayesaq as aq
from bayesaq import terms
"""


def _code(data: Any) -> str:
    """From a prior as plain data."""
    if isinstance(data, dict):
        ((name, arguments),) = data.items()
        home = (
            "aq"
            if name.startswith("PC")
            else "dist.transforms"
            if "Transform" in name[-9:]
            else "dist"
        )
        given = (f"{k}={_code(x)}" for k, x in arguments.items() if x != float("inf"))
        return f"{home}.{name}({', '.join(given)})"
    return f"[{', '.join(map(_code, data))}]" if isinstance(data, list) else f"{data:.9g}"


def _variable(name: str) -> str:
    return re.sub(r"\W+|^(?=\d)", "_", name).rstrip("_")


def _covariate(factors: Any) -> str:
    lookup = Factor.EvalMethod.LOOKUP
    return ":".join(quote(x.expr) if x.eval_method is lookup else x.expr for x in factors)


def _factor(spec: FactorSpec, steps: Mapping[str, Any], more: str = "") -> str:
    given = [repr(spec.input.column)] * bool(spec.input.column)
    given += [_variable(spec.parameter)] if spec.parameter else []
    if spec.kind == "matern" and spec.nu != 1:
        given.append(f"nu={_variable(spec.nu) if isinstance(spec.nu, str) else spec.nu}")
    if spec.axes:
        given.append(f"anisotropy=({', '.join(map(_variable, spec.axes))})")
    if spec.kind != "iid" and steps.get(spec.input.column) is not None:
        given.append(f"step={steps[spec.input.column]!r}")
    return f"terms.{spec.kind}({', '.join(filter(None, [*given, more]))})"


def _predictor(formula: Formula) -> tuple[list[str], list[str]]:
    """The lines that define factors which several terms share, and the sum's parts."""
    specs = [spec for spec in formula.terms if not spec.slope]
    sloped = {spec.name: f"slope_sd={_variable(spec.sd)}" for spec in formula.terms if spec.slope}
    used = [factor for spec in specs for factor in spec.factors if factor.parameter]
    shared = {x: _variable(f"{x.parameter}_term") for x in used if used.count(x) > 1}
    lines = [f"{name} = {_factor(spec, formula.times)}" for spec, name in shared.items()]

    fixed: list[Term] = [term for term in formula.fixed if str(term) != "1"]
    parts = ["0.0"] * (len(fixed) == len(formula.fixed))
    parts += [f"terms.covariate({_covariate(term.factors)!r})" for term in fixed]
    parts += [f"terms.offset({term.factors[0].expr[2:-1]!r})" for term in formula.offsets]
    for basis in formula.bases:
        inner = [repr(term.factors[0].expr[2:-1]) for term in basis.arguments] or [repr(basis.time)]
        inner += [f"sd={_variable(basis.sd)}", f"k={basis.size}", f"name={basis.name!r}"]
        inner += [f"period={basis.period!r}"] * bool(basis.period)
        parts.append(f"terms.{'season' if basis.time else 'smooth'}({', '.join(inner)})")
    for spec in specs:
        factors = [
            shared.get(x)
            or _factor(x, formula.times, sloped.get(spec.name, "") * (x.kind == "rw2"))
            for x in spec.factors
        ]
        factors = [f"terms.covariate({_covariate(spec.covariates)!r})"] * bool(
            spec.covariates
        ) + factors
        plain = not spec.covariates and spec.name == spec.factors[0].kind
        product = " * ".join([_variable(spec.sd), *factors])
        parts.append(product if plain else f"({product}).named({spec.name!r})")
    return lines, parts


def program_text(
    formula: Formula, observation: Observation, priors: Mapping[str, Any], coefficients: list[str]
) -> str:
    """A module that defines ``program``, which has the model's density."""
    lines, stated = [], dict[str, str]()
    for name, prior in priors.items():
        data = encode_prior(prior)
        if isinstance(data, dict) and "Unsaved" in data:
            raise InputError(f"The prior of {name!r} is of a class that cannot be written as text.")
        integrated = name in coefficients and type(prior) is distributions.Normal
        sampled = not (integrated or isinstance(prior, Real))
        value = f"numpyro.sample({name!r}, {_code(data)})" if sampled else _code(data)
        lines.append(f"{_variable(name)} = {value}")
        stated |= {name: _variable(name)} if name in coefficients else {}
    shared, parts = _predictor(formula)
    lines += [
        *shared,
        "predictor = (",
        *(f"    {'+ ' * (k > 0)}{x}" for k, x in enumerate(parts or ["terms.covariate('1')"])),
        ")",
    ]

    def mapping(pairs: Mapping[str, str]) -> str:
        return "{" + ", ".join(f"{key!r}: {value}" for key, value in pairs.items()) + "}"

    family, sds = observation.family, [*map(_variable, observation.sds)]
    given = [repr(formula.response.text), "predictor"]
    given += [mapping(dict(zip(observation.levels, sds, strict=True)))] if observation.by else sds
    given += ["noise_df"] * ("noise_df" in priors)
    options = {"by": observation.by, "known_sd": observation.sd, "limit": observation.limit}
    options |= {"level": getattr(family, "level", None)}
    given += [f"{key}={value!r}" for key, value in options.items() if value is not None]
    given += [f"coefficients={mapping(stated)}"] * bool(stated)
    name = next(name for name, (kind, _) in FAMILIES.items() if kind is type(family))
    lines.append(f"return terms.{name}({', '.join(given)})")
    return f"{_IMPORTS}\n\ndef program():\n" + "".join(f"    {line}\n" for line in lines)
