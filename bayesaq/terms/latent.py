"""The parts of a hand-written model, for NumPyro and PyMC alike.

Terms add and multiply. Their parameters are numbers or sampled values, and their columns are names.
A program returns one of the likelihoods at the end of this module::

    def basin():
        trend = terms.rw1("year", numpyro.sample("trend_sd", aq.PCSd(0.5)))
        field = terms.matern(range=30, sd=0.3) * terms.ar1("year", rho=0.9)
        return terms.normal("log(pm10)", trend + field, sd=0.1)
"""

import ast
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.coregional import correlation_root
from bayesaq.errors import InputError
from bayesaq.programs.calls import Step, classes_of
from bayesaq.programs.parts import JointlyObserved, Observed, Product, Terms, WrittenCall, as_terms
from bayesaq.programs.syntax import Expression, quote

__all__ = [
    "Terms",
    "ar1",
    "basis",
    "bernoulli",
    "correlation_matrix",
    "covariate",
    "exponential",
    "factor",
    "gamma",
    "iid",
    "joint",
    "likelihood",
    "matern",
    "negative_binomial",
    "normal",
    "offset",
    "poisson",
    "quantile",
    "rw1",
    "rw2",
    "season",
    "smooth",
    "student_t",
]
Coefficients = Mapping[str, Array] | None


def _literal(value: object) -> str:
    """An option as a formula writes it. The text of NumPy's numbers would name their class."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def _term(
    keyword: str,
    arguments: list[str],
    sd: Array,
    values: dict[str, Array],
    name: str | None,
    **options: object,
) -> Terms:
    texts = {key: _literal(each) for key, each in options.items() if each is not None}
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
    return covariate(f"basis({quote(column)}, k={_literal(k)})")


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


def likelihood(
    text: str,
    response: str,
    predictor: Terms | Array,
    *,
    coefficients: Coefficients = None,
    **noise: Array,
) -> Observed:
    """Any likelihood that `Model` takes.

    Parameters
    ----------
    text
        As ``likelihood=`` takes it, such as ``"beta"``.
    response, predictor, coefficients
        As in `normal`.
    **noise
        Its hyperparameters by the ends of their names: ``sd`` is ``noise_sd``.

    Returns
    -------
    Observed
        What a program returns.
    """
    if not isinstance(response, str):
        raise InputError('A likelihood takes the response as text first, such as "log(pm10)".')
    for name in noise:
        if name.startswith("noise_"):
            raise InputError(f"Give a likelihood's {name} as {name.removeprefix('noise_')}=.")
    return Observed(response, as_terms(predictor), text, noise, dict(coefficients or {}))


def _model(
    name: str, response: str, predictor: Terms | Array, rest: Coefficients, **given: Array
) -> Observed:
    noise = {key: given.pop(key) for key in ("sd", "df") if key in given}
    keys = {"known_sd": "sd"}
    options = [f"{keys.get(k, k)}={_literal(x)}" for k, x in given.items() if x is not None]
    text = f"{name}({', '.join(options)})" if options else name
    return likelihood(text, response, predictor, coefficients=rest, **noise)


def normal(
    response: str,
    predictor: Terms | Array,
    sd: Array,
    *,
    by: str | None = None,
    known_sd: str | None = None,
    limit: str | None = None,
    coefficients: Coefficients = None,
) -> Observed:
    """Readings with normal noise.

    Parameters
    ----------
    response
        As in a formula, such as ``"log(pm10)"``.
    predictor
        A sum of terms. A value in the sum is the intercept, which by default has a vague prior.
    sd
        Of the noise. With ``by``: a mapping from the groups, or a vector in their sorted order.
    by
        A column of groups, such as kinds of instrument, each with its own ``sd``.
    known_sd, limit
        Columns of sds that add to the noise, and of detection limits.
    coefficients
        By name: values, or NumPyro ``Normal`` distributions, which are integrated out.

    Returns
    -------
    Observed
        What a program returns.
    """
    return _model(
        "normal", response, predictor, coefficients, sd=sd, by=by, known_sd=known_sd, limit=limit
    )


def student_t(
    response: str,
    predictor: Terms | Array,
    sd: Array,
    df: Array,
    *,
    by: str | None = None,
    known_sd: str | None = None,
    limit: str | None = None,
    coefficients: Coefficients = None,
) -> Observed:
    """Readings with heavy-tailed noise, from Student's t distribution.

    Parameters
    ----------
    response, predictor, by, known_sd, limit, coefficients
        As in `normal`.
    sd
        The scale of the noise.
    df
        Its degrees of freedom.

    Returns
    -------
    Observed
        What a program returns.
    """
    options = {"by": by, "known_sd": known_sd, "limit": limit}
    return _model("student_t", response, predictor, coefficients, sd=sd, df=df, **options)


def quantile(
    response: str,
    predictor: Terms | Array,
    sd: Array,
    *,
    level: float,
    coefficients: Coefficients = None,
) -> Observed:
    """Readings whose ``level`` quantile is the predictor: asymmetric Laplace, of scale ``sd``.

    Parameters
    ----------
    response, predictor, coefficients
        As in `normal`.
    sd
        The scale of the noise.
    level
        Between 0 and 1, such as 0.5 for the median.

    Returns
    -------
    Observed
        What a program returns.
    """
    return _model("quantile", response, predictor, coefficients, sd=sd, level=level)


def gamma(
    response: str,
    predictor: Terms | Array,
    sd: Array,
    *,
    by: str | None = None,
    coefficients: Coefficients = None,
) -> Observed:
    """Positive readings, of mean ``exp(predictor)`` and coefficient of variation ``sd``.

    Parameters
    ----------
    response, predictor, by, coefficients
        As in `normal`.
    sd
        The sd of a reading over its mean.

    Returns
    -------
    Observed
        What a program returns.
    """
    return _model("gamma", response, predictor, coefficients, sd=sd, by=by)


def poisson(
    response: str, predictor: Terms | Array, *, coefficients: Coefficients = None
) -> Observed:
    """Counts with the mean ``exp(predictor)``.

    Parameters
    ----------
    response, predictor, coefficients
        As in `normal`.

    Returns
    -------
    Observed
        What a program returns.
    """
    return _model("poisson", response, predictor, coefficients)


def negative_binomial(
    response: str,
    predictor: Terms | Array,
    sd: Array,
    *,
    by: str | None = None,
    coefficients: Coefficients = None,
) -> Observed:
    """Counts with the mean ``m = exp(predictor)`` and the variance ``m + (sd * m) ** 2``.

    Parameters
    ----------
    response, predictor, by, coefficients
        As in `normal`.
    sd
        The overdispersion: the coefficient of variation of the Poisson rate.

    Returns
    -------
    Observed
        What a program returns.
    """
    return _model("negative_binomial", response, predictor, coefficients, sd=sd, by=by)


def bernoulli(
    response: str, predictor: Terms | Array, *, coefficients: Coefficients = None
) -> Observed:
    """Zeros and ones, whose log odds are the predictor.

    Parameters
    ----------
    response, predictor, coefficients
        As in `normal`.

    Returns
    -------
    Observed
        What a program returns.
    """
    return _model("bernoulli", response, predictor, coefficients)


def joint(
    responses: Sequence[Observed] | Mapping[str, Observed],
    *,
    nugget_sd: Mapping[str, Array] | None = None,
    **correlations: Array,
) -> JointlyObserved:
    """Several responses. Their terms of one name share a range and a memory, and are correlated.

    Parameters
    ----------
    responses
        Each one's likelihood. For a long table, a dictionary by the values of ``responses=``.
    nugget_sd
        By response, the sd of the correlated noise, where replicates or the likelihood tell that
        from the instruments' own.
    **correlations
        By the name of a term, or ``noise``: one number for every pair of the responses that have
        it, or a `correlation_matrix`. The default is zero.

    Returns
    -------
    JointlyObserved
        What a program returns.
    """
    named = isinstance(responses, Mapping)
    parts = responses.values() if isinstance(responses, Mapping) else responses
    if not (isinstance(parts, Collection) and parts and all(type(x) is Observed for x in parts)):
        raise InputError("terms.joint() takes a list of likelihoods, such as terms.normal(...).")
    names = tuple(map(str, responses)) if named else ()
    return JointlyObserved(tuple(parts), names, correlations, dict(nugget_sd or {}))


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
