"""Reading a formula into its response, covariates, offsets and Gaussian terms.

The notation is that of Wilkinson and Rogers (1973, *Applied Statistics* 22, 392-399), as in R.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import formulaic
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor as Atom  # One operand of a product, such as log(x).
from formulaic.parser.types import Term

from bayesaq.data.columns import column, match_column
from bayesaq.data.times import TIME_NAMES
from bayesaq.errors import InputError, check_between, check_count
from bayesaq.factors.base import PLACE, Factor, Input, Integrated
from bayesaq.programs.bases import CURVES, BasisSpec
from bayesaq.programs.calls import RECOMMENDED, Call, Step, is_factor
from bayesaq.programs.fusion.sensors import Sensors
from bayesaq.programs.fusion.shorthands import expand
from bayesaq.programs.recommended import Form, Recommended
from bayesaq.programs.response import Response
from bayesaq.programs.syntax import Expression

_MOST_KNOTS = 200
_MAX_LENGTH = 20_000
#: Each ``*`` or ``**`` can double the number of terms.
_MAX_CROSSINGS = 10


@dataclass(frozen=True)
class TermSpec:
    """A Gaussian term, with the name of its sd."""

    name: str
    sd: str
    factors: tuple[Factor, ...]
    covariates: tuple[Atom, ...] = ()
    slope: str | None = None  #: a time column by which the term is multiplied, once centred
    sd_loading: str | None = None  #: the name of the loading by which its sd varies


@dataclass
class Formula:
    """The parts of a formula."""

    text: str
    response: Response
    fixed: list[Term] = field(default_factory=list)
    offsets: list[Term] = field(default_factory=list)
    terms: list[TermSpec] = field(default_factory=list)
    bases: list[BasisSpec] = field(default_factory=list)
    #: Coefficients that second-order walks bring, with their time columns.
    slopes: dict[str, TermSpec] = field(default_factory=dict)
    #: Each time column, with the step that was asked for.
    times: dict[str, Step] = field(default_factory=dict)
    #: The call of ``spacetime()`` or ``space()`` that the data may give another form.
    recommended: Recommended | None = None
    sensors: Sensors | None = None

    @property
    def learns_from_readings(self) -> bool:
        """Whether it has a ``basis()``."""
        curves = [*self.bases, *(curve_in(each.covariates) for each in self.terms)]
        return any(each and each.is_learnt for each in curves)

    def in_form(self, form: Form) -> "Formula":
        """With the recommended terms in another form, in the place that they had."""
        assert self.recommended
        own = _recommended_terms(self.recommended, form)
        names = [each.name for each in self.terms]
        others = [each for each in self.terms if each.name not in {x.name for x in own}]
        first = names.index(own[0].name)
        return replace(self, terms=[*others[:first], *own, *others[first:]])


def _recommended_terms(
    recommended: Recommended, form: Form, covariates: tuple[Atom, ...] = ()
) -> list[TermSpec]:
    return [
        TermSpec(name, sd, factors, covariates, sd_loading=loading)
        for name, sd, factors, loading in recommended.components(form)
    ]


def factor_columns(factor: Atom) -> list[str]:
    """The columns that a covariate reads."""
    if factor.eval_method is Atom.EvalMethod.PYTHON:
        return Expression(factor.expr).columns()
    return [factor.expr] if factor.eval_method is Atom.EvalMethod.LOOKUP else []


def _function(factor: Atom) -> str | None:
    python = factor.eval_method is Atom.EvalMethod.PYTHON
    return Expression(factor.expr).function if python else None


def _split(text: str, names: Iterable[object]) -> tuple[Atom, list[Term]]:
    """The response and the terms, as formulaic reads them."""
    if not isinstance(text, str) or "~" not in text:
        raise InputError(f"The formula is {text!r}; write it as 'response ~ term + term'.")
    if len(text) > _MAX_LENGTH:
        raise InputError(f"The formula has over {_MAX_LENGTH:,} characters.")
    outside = text
    while outside != (shorter := re.sub(r"\w\([^()]*\)|\{[^{}]*\}|`[^`]*`", "a", outside)):
        outside = shorter
    for part in re.split(r"[+~](?![^()]*\))", outside):
        powers = re.findall(r"(?:\*\*|\^)\W*(\d+)", part)
        if part.count("*") > _MAX_CROSSINGS or any(int(power) > 4 for power in powers):
            raise InputError("The formula crosses too many terms with * or **.")
    for dotted in [name for name in map(str, names) if re.fullmatch(r"[A-Za-z_]\w*\.[\w.]*", name)]:
        text = re.sub(rf"(?i)(?<![\w.`'\"]){re.escape(dotted)}(?![\w.`(])", f"`{dotted}`", text)
    try:
        parsed = cast(formulaic.StructuredFormula, formulaic.Formula(text, _ordering="none"))
        (response,), terms = parsed.lhs, list(parsed.rhs)
        (factor,) = response.factors
    except (FormulaicError, SyntaxError, RecursionError) as error:
        reason = re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()[0]
        hint = " Write a random effect as iid(column)." if "|" in text else ""
        if "Missing operator" in reason or "a comma" in reason:
            hint += " Put backticks around a name with spaces."
        if "__formulaic" in reason:
            reason = "Name each covariate, in place of '.'."
        raise InputError(f"The formula {text!r} cannot be read: {reason}{hint}") from None
    except (ValueError, AttributeError, TypeError, KeyError, IndexError, StopIteration):
        factor, terms = None, []
    if factor is None or not all(isinstance(term, Term) for term in terms) or "|" in outside:
        raise InputError(
            f"The formula {text!r} needs one response, one '~' and a sum of terms. Write a random "
            "effect as iid(column)."
        )
    return factor, terms


def _response(factor: Atom) -> Response:
    if factor.eval_method is Atom.EvalMethod.LOOKUP:
        return Response(factor.expr)
    expression = Expression(factor.expr)
    transform = (expression.function or "").removeprefix("np.")
    match expression.tree:
        case ast.Call(_, [ast.Name() as name], []) if transform in ("log", "sqrt"):
            return Response(expression.name(name), transform)
        case ast.Call(
            _, [ast.BinOp(name, ast.Add(), ast.Constant(int() | float() as shift))], []
        ) if transform in ("log", "sqrt"):
            return Response(expression.name(name), transform, float(shift))
    raise expression.error(
        "is no response. Use a column, log(column), log(column + 1) or sqrt(column)"
    )


def parse_response(text: str, data: pd.DataFrame) -> Response:
    """Read a response on its own, such as ``log(pm10)``."""
    return (
        Response(text)
        if text in data.columns
        else _response(_split(f"{text} ~ 1", data.columns)[0])
    )


def curve_in(atoms: Sequence[Atom]) -> BasisSpec | None:
    """The curve in a product, if it has one, with the covariates that multiply it."""
    curves = [atom for atom in atoms if _function(atom) in CURVES]
    if len(curves) > 1:
        product = ":".join(atom.expr for atom in atoms)
        raise InputError(f"In the formula, {product} multiplies two curves. Use one.")
    if not curves:
        return None
    by, curve = tuple(atom for atom in atoms if atom is not curves[0]), _curve(curves[0])
    named = "name" in Expression(curve.text).options(["name", "k", "period"])
    return replace(curve, name=curve.name if named else _prefix(by) + curve.name, by=by)


def _curve(atom: Atom) -> BasisSpec:
    expression = Expression(atom.expr)
    arguments, kind = cast(ast.Call, expression.tree).args, str(expression.function)
    timed = kind != "smooth"
    if len(arguments) not in ((1,) if timed else (1, 2)):
        raise expression.error("needs one time column" if timed else "needs one or two covariates")
    nodes = expression.options(["name", "k", "period"] if kind == "season" else ["name", "k"])
    options: dict[str, Any] = {key: expression.literal(node) for key, node in nodes.items()}
    size = options.get("k", {"season": 4, "basis": 2}.get(kind, {1: 12, 2: 30}[len(arguments)]))
    check_count("k", size, 1 if timed else len(arguments) + 3)
    check_between("k", size, 0, _MOST_KNOTS + 1)
    if timed:
        if (period := options.get("period")) is not None:
            check_between("period", period, 0)
        time, name = expression.name(arguments[0]), options.get("name", kind)
        return BasisSpec(name, expression.text, (), time, size, period, kind == "basis")
    texts = [expression.source(each) for each in arguments]
    name = options.get("name") or re.sub(r"\W+", "_", " ".join(["smooth", *texts])).strip("_")
    inner = tuple(Term([Atom(f"I({each})", eval_method="python")]) for each in texts)
    return BasisSpec(name, expression.text, inner, None, size)


def _time_columns(products: list[list[Call]], data: pd.DataFrame) -> dict[str, Step]:
    """The columns that hold times, each with its step. ``iid`` of one is a time factor."""
    times: dict[str, Step] = {}
    calls = [call for calls in products for call in calls]
    for call in calls:
        if call.varies_over == "time":
            if times.get(call.column) not in (None, call.step) and call.step is not None:
                raise InputError(f"The formula gives {call.column!r} two different steps.")
            times[call.column] = times.get(call.column) if call.step is None else call.step
    for call in calls:
        if call.varies_over == "labels" and call.column:
            kind = column(data, call.column).dtype.kind
            if kind == "M" or (kind in "iuf" and not times and call.column.lower() in TIME_NAMES):
                times.setdefault(call.column, None)
    return times


def _calls(term: Term) -> list[Call]:
    return [Call(atom.expr) for atom in term.factors if is_factor(_function(atom))]


def _calendar_columns(terms: Sequence[Term], data: pd.DataFrame) -> list[str]:
    """The times that covariates read, as in ``season(date)`` or ``C(date.dt.month)``.

    Other numbers have periods too, such as the direction of the wind.
    """
    found = []
    for atom in (atom for term in terms for atom in term.factors):
        if _function(atom) in CURVES and (curve := _curve(atom)).time:
            is_number = column(data, curve.time).dtype.kind in "iuf"
            if curve.is_learnt or not is_number or curve.time.lower() in TIME_NAMES:
                found.append(curve.time)
        elif atom.eval_method is Atom.EvalMethod.PYTHON:
            found += Expression(atom.expr).dated_columns()
    return found


def _product(term: Term, calls: list[Call], formula: Formula) -> list[TermSpec]:
    """The Gaussian terms that one product of factors stands for."""
    covariates = tuple(atom for atom in term.factors if not is_factor(_function(atom)))
    prefix, times = _prefix(covariates), formula.times
    given = next((call.name for call in calls if call.name), None)
    if several := next((call for call in calls if call.keyword in RECOMMENDED), None):
        if len(calls) > 1:
            raise InputError(
                f"In the formula, {term}: {several.keyword}() multiplies covariates only."
            )
        recommended = Recommended.of(several, f"{given}_" if given else prefix)
        if not covariates and not formula.recommended:
            if formula.sensors:  # The search takes readings as normal, so faults would steer it.
                scales, varying = recommended.scales or 1, bool(recommended.varying)
                recommended = replace(recommended, scales=scales, varying=varying)
            formula.recommended = recommended
        elif recommended.varying:
            raise several.error("cannot vary: only the first that multiplies no covariate does")
        return _recommended_terms(recommended, recommended.first_form, covariates)

    def input_of(call: Call) -> Input:
        if not call.column:
            return PLACE
        return Input("time" if call.column in times else "label", call.column)

    calls = sorted(calls, key=lambda call: ["place", "label", "time"].index(input_of(call).role))
    roles = Counter(input_of(call).role for call in calls)
    if roles["place"] > 1 or roles["time"] > 1:
        raise InputError(
            f"In the formula, {term} multiplies two fields or two time factors. Use one."
        )
    name = given or prefix + calls[0].keyword
    factors = tuple(call.factor(input_of(call), name) for call in calls)
    return [TermSpec(name, f"{name}_sd", factors, covariates)]


def _prefix(covariates: tuple[Atom, ...]) -> str:
    if curve := curve_in(covariates):
        return f"{curve.name}_"
    return "".join(re.sub(r"\W+", "_", factor.expr).strip("_") + "_" for factor in covariates)


def _offset(term: Term) -> Term:
    expression = Expression(term.factors[0].expr)
    call = cast(ast.Call, expression.tree)
    if len(term.factors) > 1 or len(call.args) != 1 or call.keywords:
        raise InputError(f"In the formula, {term} must stand alone, as in offset(log(cmaq)).")
    return Term([Atom("I" + expression.text.strip().removeprefix("offset"), eval_method="python")])


def parse(text: str, data: pd.DataFrame) -> Formula:
    """Read a formula, and check that it holds nothing but what is allowed."""
    response, terms = _split(text, data.columns)
    formula = Formula(text, _response(response))
    times = _time_columns([*map(_calls, terms)], data)
    finest = max(times, key=lambda name: column(data, name).nunique(), default=None)
    response_column = match_column(data, formula.response.column)  # An intensity has none.
    readings = data[data[response_column].notna()] if response_column else data
    terms, formula.sensors = expand(terms, readings, finest)
    products = []
    for term in terms:
        functions = [_function(factor) for factor in term.factors]
        if "offset" in functions:
            formula.offsets.append(_offset(term))
        elif any(map(is_factor, functions)):
            products.append((term, _calls(term)))
        elif curve := curve_in(term.factors):
            formula.bases.append(curve)
        else:
            formula.fixed.append(term)

    formula.times = _time_columns([calls for _, calls in products], data)
    specs = [spec for term, calls in products for spec in _product(term, calls, formula)]
    formula.times = formula.times or dict.fromkeys(_calendar_columns(terms, data))
    for sd, count in Counter(
        ["noise_sd", *(x.sd for x in specs), *(x.sd for x in formula.bases)]
    ).items():
        if count > 1:
            name = sd.removesuffix("_sd")
            raise InputError(
                f"Two terms of the formula would be named {name!r}. Name one with name=, as in "
                "matern(name='static') or iid(site, name='site')."
            )
    for spec in specs:
        formula.terms.append(spec)
        *others, last = spec.factors
        if isinstance(last, Integrated) and last.order == 2:
            # Centring takes the line out of the walk, and this puts it back.
            slope = replace(
                spec, sd=f"{spec.name}_slope_sd", factors=tuple(others), slope=last.input.column
            )
            if others:
                formula.terms.append(slope)
            else:
                formula.slopes[f"{spec.name}_slope"] = slope
    return formula
