"""The likelihoods that a hand-written model may return."""

from collections.abc import Collection, Mapping, Sequence

from bayesaq.algebra.arrays import Array
from bayesaq.errors import InputError
from bayesaq.programs.parts import JointlyObserved, Observed, Terms, as_terms
from bayesaq.programs.syntax import as_literal

Coefficients = Mapping[str, Array] | None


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
    options = [f"{keys.get(k, k)}={as_literal(x)}" for k, x in given.items() if x is not None]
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
