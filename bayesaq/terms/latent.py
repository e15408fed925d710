"""The terms of a hand-written model's predictor."""

import ast
from collections.abc import Sequence

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.coregional import correlation_root
from bayesaq.errors import InputError
from bayesaq.programs.calls import Step, classes_of
from bayesaq.programs.parts import Product, Terms, WrittenCall
from bayesaq.programs.syntax import Expression, as_literal, quote


def _term(
    keyword: str,
    arguments: list[str],
    sd: Array,
    values: dict[str, Array],
    name: str | None,
    **options: object,
) -> Terms:
    texts = {key: as_literal(each) for key, each in options.items() if each is not None}
    given = {key: each for key, each in values.items() if each is not None}
    return Terms((Product((WrittenCall(keyword, arguments, texts, given),), (), (sd,), name),))


def factor(call: str, sd: Array = 1.0, *, name: str | None = None, **values: Array) -> Terms:
    """Any factor that a formula can hold.

    Parameters
    ----------
    call
        As a formula writes it, such as ``"matern(sd_by=elevation)"``.
    sd
        The term's sd.
    name
        The name by which ``predict(term=)`` knows the term.
    **values
        Its hyperparameters by the ends of their names, such as ``range=30, sd_by_elevation=0.2``.

    Returns
    -------
    Terms
        One term, to add to others or multiply by them.
    """
    expression = Expression(call)
    if not (isinstance(expression.tree, ast.Call) and classes_of(expression.function)):
        raise InputError(f'{call!r} is no factor. Write one as in "matern(sd_by=elevation)".')
    arguments = [expression.source(each) for each in expression.tree.args]
    options = {str(each.arg): expression.source(each.value) for each in expression.tree.keywords}
    written = WrittenCall(str(expression.function), arguments, options, values)
    return Terms((Product((written,), (), (sd,), name),))


def matern(
    range: Array,
    sd: Array = 1.0,
    *,
    nu: Array = None,
    anisotropy: Sequence[Array] | None = None,
    name: str | None = None,
) -> Terms:
    """A Gaussian field over space, with the Matérn correlation.

    Parameters
    ----------
    range
        In km: the distance at which the correlation is about 0.14.
    sd
        The term's sd, on the model's scale.
    nu
        The smoothness, between 0.2 and 5. The default is 1.
    anisotropy
        The pair (axial, diagonal). With ``c = axial + i diagonal``, the field is ``exp(|c|)`` times
        as long as it is wide, along the direction ``arg(c) / 2``.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    axial, diagonal = (None, None) if anisotropy is None else (anisotropy[0], anisotropy[1])
    values = {"range": range, "nu": nu, "axial": axial, "diagonal": diagonal}
    shape = {
        "nu": None if nu is None else "free",
        "anisotropic": None if anisotropy is None else True,
    }
    return _term("matern", [], sd, values, name=name, **shape)


def exponential(range: Array, sd: Array = 1.0, *, name: str | None = None) -> Terms:
    """A field with the correlation ``exp(-2 d / range)``.

    Parameters
    ----------
    range
        In km: the distance at which the correlation is about 0.14.
    sd
        The term's sd, on the model's scale.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    return _term("exponential", [], sd, {"range": range}, name=name)


def iid(column: str | None = None, sd: Array = 1.0, *, name: str | None = None) -> Terms:
    """An independent random effect for each label, time or site.

    Parameters
    ----------
    column
        The name of a column of labels or times. Without one, each site has an effect.
    sd
        The term's sd, on the model's scale.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    return _term("iid", [] if column is None else [quote(column)], sd, {}, name=name)


def ar1(
    column: str, rho: Array, sd: Array = 1.0, *, step: Step = None, name: str | None = None
) -> Terms:
    """A first-order autoregression in time, with the correlation ``rho ** steps``.

    Parameters
    ----------
    column
        The name of the time column.
    rho
        The correlation over one step, between 0 and 1.
    sd
        The term's sd, on the model's scale.
    step
        The length of one step: a number, or a duration such as "7D". By default it is inferred.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    return _term("ar1", [quote(column)], sd, {"rho": rho}, step=step, name=name)


def rw1(column: str, sd: Array = 1.0, *, step: Step = None, name: str | None = None) -> Terms:
    """A first-order random walk, centred over the training times.

    Parameters
    ----------
    column
        The name of the time column.
    sd
        Of the change over one step.
    step
        The length of one step: a number, or a duration such as "7D". By default it is inferred.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    return _term("rw1", [quote(column)], sd, {}, step=step, name=name)


def rw2(
    column: str,
    sd: Array = 1.0,
    *,
    slope_sd: Array = None,
    step: Step = None,
    name: str | None = None,
) -> Terms:
    """A second-order random walk: a smooth trend, whose slope is a random walk.

    Parameters
    ----------
    column
        The name of the time column.
    sd
        Of the change in slope over one step.
    slope_sd
        The sd of the slopes, which is needed if the walk multiplies a field or labels.
    step
        The length of one step: a number, or a duration such as "7D". By default it is inferred.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    return _term("rw2", [quote(column)], sd, {"slope_sd": slope_sd}, step=step, name=name)


def smooth(
    *covariates: str, sd: Array = 1.0, k: int | None = None, name: str | None = None
) -> Terms:
    """A line in one or two covariates, plus a curve whose root mean square is about ``sd``.

    Parameters
    ----------
    *covariates
        As a formula writes them.
    sd
        On the model's scale.
    k
        The number of knots of the thin-plate spline: by default 12, or 30 for two covariates.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    return _term("smooth", list(covariates), sd, {}, k=k, name=name)


def season(
    column: str,
    sd: Array = 1.0,
    *,
    period: float | None = None,
    k: int | None = None,
    name: str | None = None,
) -> Terms:
    """A curve that repeats each year, or each ``period``.

    Parameters
    ----------
    column
        The name of the time column.
    sd
        The term's sd, on the model's scale.
    period
        In days for dates, and else in the column's own unit. Numbers need it.
    k
        The number of harmonics. The default is 4.
    name
        The name by which ``predict(term=)`` knows the term.

    Returns
    -------
    Terms
    """
    return _term("season", [quote(column)], sd, {}, period=period, k=k, name=name)


def basis(column: str, k: int = 2) -> Terms:
    """Smooth functions of time, which are learnt from the sites' series. They act as covariates.

    Parameters
    ----------
    column
        The name of the time column.
    k
        How many functions.

    Returns
    -------
    Terms
    """
    return covariate(f"basis({quote(column)}, k={as_literal(k)})")


def covariate(text: str) -> Terms:
    """A covariate as a formula writes it, such as ``"log(traffic)"`` or ``"C(kind)"``.

    Alone, its coefficients have the vague prior. Times a value, that is its coefficient, or a
    vector of them. Times a term, it is a coefficient that varies.

    Parameters
    ----------
    text
        A column's name, or an expression of columns.

    Returns
    -------
    Terms
    """
    return Terms((Product((), (text,), (), None),))


def offset(text: str) -> Terms:
    """A known part of the predictor, such as ``"log(cmaq)"``.

    Parameters
    ----------
    text
        A column's name, or an expression of columns, on the model's scale.

    Returns
    -------
    Terms
    """
    return covariate(f"offset({text})")


def correlation_matrix(partials: Array) -> Array:
    """A correlation matrix that is positive definite whatever its parameters.

    Parameters
    ----------
    partials
        Between -1 and 1: for the pairs (1, 2), (1, 3), ..., (2, 3), ... of the responses, their
        correlation given all those before the pair's first.

    Returns
    -------
    array
    """
    count = round((1 + (1 + 8 * len(partials)) ** 0.5) / 2)
    if count * (count - 1) != 2 * len(partials):
        raise InputError(f"{len(partials)} correlations are not one for each pair of responses.")
    root = correlation_root(list(partials), count)
    return root @ root.T
