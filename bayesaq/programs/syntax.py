"""The Python that a formula may hold.

Formulaic evaluates its factors as Python, and formulas arrive in saved fits and study files. So
every factor's syntax tree is checked against an allow-list first.
"""

import ast
import re

import numpy as np
from formulaic.transforms import TRANSFORMS

from bayesaq.errors import InputError
from bayesaq.factors import FACTORS
from bayesaq.runtime.wording import listing

_NUMPY = ["log", "log10", "log2", "log1p", "exp", "sqrt", "abs", "floor", "minimum", "maximum"]
_NUMPY += ["sin", "cos", "tanh"]
_BASES = ["poly", "bs", "cr", "cs", "cc"]
_FORMULAIC = ["C", "I", "center", "scale", "standardize", *_BASES, "is_sensor"]
_CONTRASTS = [f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly")]
_FUNCTIONS = {*_NUMPY, *(f"np.{name}" for name in _NUMPY), *_FORMULAIC, *_CONTRASTS}
_CONSTANTS = {"np.pi", *_CONTRASTS}
_CALENDAR = {"year", "quarter", "month", "day", "day_of_week", "day_of_year", "hour"}
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr)
_MAX_DEGREE = 500

#: What formulaic may use beside its own transforms.
CONTEXT = {name: getattr(np, name) for name in _NUMPY if name not in TRANSFORMS}


def quote(column: str) -> str:
    """A column's name, as a formula writes it."""
    if not isinstance(column, str):
        raise InputError(f"A term takes the name of a column first, not a {type(column).__name__}.")
    return column if column.isidentifier() else f"`{column}`"


class Expression:
    """One factor of a formula, parsed. Backticks quote a column whose name is no identifier."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._quoted = re.findall(r"`([^`]*)`", text)
        code = re.sub(r"`([^`]*)`", lambda found: f"_quoted_{self._quoted.index(found[1])}", text)
        try:
            self.tree = ast.parse(code.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            raise self.error("is not valid. Put backticks around an unusual column name") from None

    def error(self, problem: str) -> InputError:
        """An error about this factor."""
        return InputError(f"In the formula, {self.text} {problem}.")

    @property
    def function(self) -> str | None:
        """The name of the outermost call."""
        return ast.unparse(self.tree.func) if isinstance(self.tree, ast.Call) else None

    def options(self, allowed: list[str]) -> dict[str, ast.expr]:
        """The keyword arguments of the outermost call, if all are allowed."""
        assert isinstance(self.tree, ast.Call)
        options = {str(keyword.arg): keyword.value for keyword in self.tree.keywords}
        if unknown := set(options) - set(allowed):
            raise self.error(f"has the option {unknown.pop()}; it takes {', '.join(allowed)}")
        name = self.literal(options["name"]) if "name" in options else None
        if name is not None and not (isinstance(name, str) and name.isidentifier()):
            raise self.error("needs a name of letters, digits and underscores")
        return options

    def name(self, node: ast.expr) -> str:
        """The column that a node names."""
        if not isinstance(node, ast.Name):
            raise self.error(f"has {ast.unparse(node)} where the name of a column is needed")
        quoted = re.fullmatch(r"_quoted_(\d+)", node.id)
        return (
            self._quoted[int(quoted[1])]
            if quoted and int(quoted[1]) < len(self._quoted)
            else node.id
        )

    def source(self, node: ast.expr) -> str:
        """A part of the factor, as text."""
        return re.sub(
            r"_quoted_(\d+)", lambda x: f"`{self.name(ast.Name(x[0]))}`", ast.unparse(node)
        )

    def literal(self, node: ast.expr) -> object:
        """The number, text or list that a node spells out."""
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise self.error(
                f"has {ast.unparse(node)} where a number or quoted text is needed"
            ) from None

    def dated_columns(self) -> list[str]:
        """The columns of which it takes a part of the date, as in ``date.dt.month``."""
        parts = (x for x in ast.walk(self.tree) if isinstance(x, ast.Attribute) and x.attr == "dt")
        return [self.name(each.value) for each in parts if isinstance(each.value, ast.Name)]

    def columns(self, node: ast.expr | None = None) -> list[str]:
        """The columns that the expression reads. Anything off the allow-list is refused."""
        node = node or self.tree
        match node:
            case ast.Name():
                return [self.name(node)]
            case ast.Constant():
                return []
            case ast.Attribute() if ast.unparse(node) in _CONSTANTS:
                return []
            case ast.Attribute(ast.Attribute(ast.Name() as dates, "dt"), part) if part in _CALENDAR:
                return [self.name(dates)]
            case ast.Call(function, arguments, keywords) if ast.unparse(function) in _FUNCTIONS:
                inner = [*arguments, *(keyword.value for keyword in keywords)]
                sizes = [
                    n.value
                    for n in inner
                    if isinstance(n, ast.Constant) and isinstance(n.value, int)
                ]
                if ast.unparse(function) in _BASES and max(sizes, default=0) > _MAX_DEGREE:
                    raise self.error(f"asks for more than {_MAX_DEGREE} columns")
            case ast.Call(function):
                factors = ", ".join(dict.fromkeys(each.keyword for each in FACTORS))
                raise self.error(
                    f"calls {ast.unparse(function)}, which is not allowed there. Terms are "
                    f"{factors}, spacetime, space, smooth, season, basis, sensors, downscaler "
                    "and offset; "
                    f"covariates may use {listing([*_NUMPY, *_FORMULAIC], 30)}. Compute anything "
                    "else as a column, or, if it is a factor of your own, append its class to "
                    "FACTORS first"
                )
            case ast.BinOp(left, ast.Pow(), right) if self.columns(left) or self.columns(right):
                inner = [left, right]
            case ast.BinOp(left, operator, right) if isinstance(operator, _OPERATORS):
                inner = [left, right]
                for each in inner:
                    if isinstance(each, ast.List | ast.Tuple) or (
                        isinstance(each, ast.Constant) and isinstance(each.value, str | bytes)
                    ):
                        raise self.error("does arithmetic on text or a list")
            case ast.UnaryOp(_, operand):
                inner = [operand]
            case ast.Compare(left, _, others):
                inner = [left, *others]
            case ast.List(items) | ast.Tuple(items):
                inner = list(items)
            case _:
                raise self.error(
                    f"holds {ast.unparse(node)}, which is not allowed. Compute it as a column"
                )
        return [name for each in inner for name in self.columns(each)]


def as_literal(value: object) -> str:
    """An option as a formula writes it. The text of NumPy's numbers would name their class."""
    return repr(value.item() if isinstance(value, np.generic) else value)
