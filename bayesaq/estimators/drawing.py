"""How many joint draws a result takes, how they are split into jobs, and what they come to."""

from math import ceil

import numpy as np

from bayesaq.inference.thinning import HYPER_POINTS, LEAST_MEMBERS

#: One job draws at most so many values.
MOST_VALUES = 10_000_000
#: A result holds so many draws, unless the user says otherwise.
DRAWS = 200
#: So many give a probability that is counted from them a standard error under 0.02.
DRAWS_FOR_PROBABILITIES = 640


def places_at_once(times: int) -> int:
    """How many places a job should have, at so many times each.

    A job works out its rows' kriging weights once for all its draws, and a draw's paths in time
    once for all its places. So it takes all the usual draws, unless that leaves too few places.
    """
    return max(MOST_VALUES // (times * DRAWS), ceil((MOST_VALUES / times / 2) ** 0.5))


def batches(n: int, rows: int) -> list[np.ndarray]:
    """The numbers of the draws, in groups. Those that share hyperparameters go together."""
    numbers = np.arange(n)
    order = numbers[np.lexsort((numbers % HYPER_POINTS, numbers % LEAST_MEMBERS))]
    return np.array_split(order, ceil(n / max(MOST_VALUES // rows, 1)))


def statistics_of(draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """The mean, sd, median and central interval of draws that run along the last axis."""
    shares = [0.5, (1 - level) / 2, (1 + level) / 2]
    median, lower, upper = np.quantile(draws, shares, axis=-1, method="weibull")
    moments = {"mean": draws.mean(axis=-1), "sd": draws.std(axis=-1, ddof=1)}
    return moments | {"median": median, "lower": lower, "upper": upper}
