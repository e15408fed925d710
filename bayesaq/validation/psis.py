"""Leave-one-out densities by Pareto-smoothed importance sampling, for all the rows at once.

This is PSIS-LOO (Vehtari, Gelman and Gabry 2017, *Statistics and Computing* 27, 1413-1432). A
draw's weight is the reciprocal of the row's likelihood, and the largest weights are replaced by the
quantiles of a generalised Pareto distribution that is fitted to them. ArviZ gives the same numbers,
but row by row, and it takes seconds to load.
"""

import math

import numpy as np
from scipy import special

_LEAST_TAIL = 5


def _fit_pareto(excesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the scale, as columns, for each row of ascending values.

    They are the estimates of Zhang and Stephens (2009, *Technometrics* 51, 316-325), who average
    ``theta = -shape / scale`` over a grid. A weak prior then draws the shape toward 1/2.
    """
    count = excesses.shape[1]
    size, quartile = 30 + math.isqrt(count), excesses[:, [int(count / 4 + 0.5) - 1]]
    grid = 1 / excesses[:, -1:] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = np.column_stack([np.log1p(-x[:, None] * excesses).mean(axis=1) for x in grid.T])
    weights = special.softmax(count * (np.log(-grid / shapes) - shapes - 1), axis=1)
    theta = (weights * grid).sum(axis=1, keepdims=True)
    shape = np.log1p(-theta * excesses).mean(axis=1, keepdims=True)
    return (count * shape + 5) / (count + 10), -shape / theta


def psis_loo(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's leave-one-out log density and Pareto k, from ``(draws, rows)``.

    A tail that is too short or too flat to fit is left as it is, and its k is infinite.
    """
    draws, least = len(log_likelihood), log_likelihood.min(axis=0)
    count = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    weights = np.sort(np.exp(np.subtract(least[:, None], log_likelihood.T, order="C")), axis=1)
    body, tail = weights[:, :-count], np.maximum(weights[:, -count:], np.finfo(float).tiny)
    with np.errstate(all="ignore"):
        shape, scale = _fit_pareto(tail - body[:, -1:])
        quantiles = scale / shape * np.expm1(-shape * np.log1p(-(np.arange(count) + 0.5) / count))
    is_fitted = np.isfinite(shape) & (count >= _LEAST_TAIL)
    smoothed = np.where(is_fitted, np.minimum(body[:, -1:] + quantiles, 1), tail)
    # Outside the tail, a weight times its likelihood is the least likelihood.
    weighted = draws - count + (smoothed / tail).sum(axis=1)
    densities = least + np.log(weighted / (body.sum(axis=1) + smoothed.sum(axis=1)))
    return densities, np.where(is_fitted, shape, np.inf)[:, 0]
