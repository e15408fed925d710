"""A formula model as the text of a hand-written program."""

import keyword
import re
from collections.abc import Iterable, Mapping
from numbers import Real

from formulaic.parser.types import Factor as Atom
from numpyro import distributions

from bayesaq.errors import InputError
from bayesaq.factors.ar1 import Ar1
from bayesaq.factors.base import Factor, Integrated
from bayesaq.factors.exponential import Exponential
from bayesaq.factors.iid import Iid
from bayesaq.factors.matern import GeneralMatern, Matern
from bayesaq.factors.walks import Rw1, Rw2
from bayesaq.priors.hyperparameter import Prior
from bayesaq.priors.text import encode_prior
from bayesaq.programs.calls import Step
from bayesaq.programs.formula import Formula
from bayesaq.programs.likelihoods import Observation
from bayesaq.programs.syntax import quote

_IMPORTS = """\
import numpyro
import numpyro.distributions as dist

import bayesaq as aq
from bayesaq import terms
"""
#: The program's own names, which no parameter's variable may hide.
_TAKEN = ("aq", "dist", "numpyro", "predictor", "terms", *keyword.kwlist)
#: These have a function of their own in `bayesaq.terms`. Others go through the general ones.
_OWN_FACTORS = (Matern, GeneralMatern, Exponential, Iid, Ar1, Rw1, Rw2)
_OWN_FAMILIES = (
    "normal",
    "student_t",
    "quantile",
    "gamma",
    "poisson",
    "negative_binomial",
    "bernoulli",
)


def _code(data: object) -> str:
    """The Python expression for a prior that is given as plain data."""
    if isinstance(data, dict):
        ((name, arguments),) = data.items()
        if name.startswith("PC"):
            home = "aq"
        elif name.endswith("Transform"):
            home = "dist.transforms"
        else:
            home = "dist"
        given = (f"{k}={_code(x)}" for k, x in arguments.items() if x != float("inf"))
        return f"{home}.{name}({', '.join(given)})"
    return f"[{', '.join(map(_code, data))}]" if isinstance(data, list) else f"{data:.9g}"


def _variable(name: str) -> str:
    variable = re.sub(r"\W+|^(?=\d)", "_", name).rstrip("_")
    return f"{variable}_" if variable in _TAKEN else variable


def _covariate(atoms: Iterable[Atom]) -> str:
    lookup = Atom.EvalMethod.LOOKUP
    text = ":".join(quote(x.expr) if x.eval_method is lookup else x.expr for x in atoms)
    return f"terms.covariate({text!r})"


def _factor(factor: Factor, steps: Mapping[str, Step], slope_sd: str | None = None) -> str:
    column = [factor.input.column] if factor.input.column else []
    values = dict(zip(factor.suffixes, map(_variable, factor.names), strict=True))
    step = steps.get(factor.input.column) if factor.varies_over == "time" else None
    options = [] if step is None else [f"step={step!r}"]
    if type(factor) not in _OWN_FACTORS:
        inner = ", ".join([*map(quote, column), *factor.option_texts, *options])
        given = [repr(f"{factor.keyword}({inner})"), *(f"{k}={x}" for k, x in values.items())]
        return f"terms.factor({', '.join(given)})"
    if isinstance(factor, GeneralMatern):
        if factor.nu != 1:
            options.append(f"nu={values.pop('nu', factor.nu)}")
        if factor.anisotropic:
            options.append(f"anisotropy=({values.pop('axial')}, {values.pop('diagonal')})")
    if slope_sd and isinstance(factor, Integrated):
        options.append(f"slope_sd={_variable(slope_sd)}")
    return f"terms.{factor.keyword}({', '.join([*map(repr, column), *values.values(), *options])})"


def _predictor(formula: Formula) -> tuple[list[str], list[str]]:
    """The lines that define factors which several terms share, and the parts of the sum."""
    specs = [spec for spec in formula.terms if not spec.slope]
    slope_sds = {spec.name: spec.sd for spec in formula.terms if spec.slope}
    used = [factor for spec in specs for factor in spec.factors if factor.names]
    shared = {x: _variable(f"{x.names[0]}_term") for x in used if used.count(x) > 1}
    lines = [f"{name} = {_factor(factor, formula.times)}" for factor, name in shared.items()]

    fixed = [term for term in formula.fixed if str(term) != "1"]
    has_intercept = len(fixed) < len(formula.fixed)
    parts = [] if has_intercept else ["0.0"]
    parts += [_covariate(term.factors) for term in fixed]
    parts += [f"terms.offset({term.factors[0].expr[2:-1]!r})" for term in formula.offsets]
    for basis in formula.bases:
        by = f"{_covariate(basis.by)} * " if basis.by else ""
        if basis.is_learnt:
            parts.append(f"{by}terms.covariate({basis.text!r})")
            continue
        inner = [repr(term.factors[0].expr[2:-1]) for term in basis.arguments] or [repr(basis.time)]
        inner += [f"sd={_variable(basis.sd)}", f"k={basis.size}", f"name={basis.name!r}"]
        if basis.period:
            inner.append(f"period={basis.period!r}")
        parts.append(f"{by}terms.{'season' if basis.time else 'smooth'}({', '.join(inner)})")
    for spec in specs:
        operands = [_variable(spec.sd)]
        if spec.covariates:
            operands.append(_covariate(spec.covariates))
        for factor in spec.factors:
            own = _factor(factor, formula.times, slope_sds.get(spec.name))
            operands.append(shared.get(factor, own))
        product = " * ".join(operands)
        name = spec.sd.removesuffix("_sd")
        has_usual_name = not spec.covariates and name == spec.factors[0].keyword
        parts.append(product if has_usual_name else f"({product}).named({name!r})")
    return lines, parts


def _mapping(pairs: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key!r}: {value}" for key, value in pairs.items()) + "}"


def _likelihood(response: str, observation: Observation, stated: Mapping[str, str]) -> str:
    """The call that the program returns."""
    family, sds = observation.family, [*map(_variable, observation.sds)]
    noise = {"sd": sds[0]} if sds else {}
    if observation.by:
        noise["sd"] = _mapping(dict(zip(observation.levels, sds, strict=True)))
    noise |= {suffix: f"noise_{suffix}" for suffix in family.shape_parameters()}
    options = {"by": observation.by, "sd": observation.sd, "limit": observation.limit}
    given = {key: x for key, x in (options | {"level": family.quantile}).items() if x is not None}
    coefficients = [f"coefficients={_mapping(stated)}"] if stated else []
    if family.keyword in _OWN_FAMILIES:
        keywords = [f"{'known_sd' if key == 'sd' else key}={x!r}" for key, x in given.items()]
        arguments = [repr(response), "predictor", *noise.values(), *keywords, *coefficients]
        return f"terms.{family.keyword}({', '.join(arguments)})"
    text = f"{family.keyword}({', '.join(f'{key}={x!r}' for key, x in given.items())})"
    arguments = [repr(text), repr(response), "predictor"]
    arguments += [f"{key}={each}" for key, each in noise.items()]
    return f"terms.likelihood({', '.join([*arguments, *coefficients])})"


def program_text(
    formula: Formula, observation: Observation, priors: Mapping[str, Prior], coefficients: list[str]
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
    first, *others = parts or ["terms.covariate('1')"]
    lines += [*shared, "predictor = (", f"    {first}", *(f"    + {each}" for each in others), ")"]
    lines.append(f"return {_likelihood(formula.response.text, observation, stated)}")
    return f"{_IMPORTS}\n\ndef program():\n" + "".join(f"    {line}\n" for line in lines)
