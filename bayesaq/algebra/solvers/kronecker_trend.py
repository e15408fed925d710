"""The posterior variance of a panel's trend at every time, from a few solves, by probing.

One solve multiplies a vector by the trend's posterior covariance V. A *comb* has ones, of
alternating sign, at times so far apart that they are nearly uncorrelated. Its product with V then
holds the variance at each of them (Bekas, Kokiopoulou and Saad 2007, *Appl. Numer. Math.* 57,
1214-1229).

Far apart, correlations level off but do not vanish, since a walk is centred and any trend shares
its level with the static terms. There ``V(s, t) = f(s) + f(t)``, which is exact for a centred
process of short memory. The columns of V at the first and the last time give f, which is taken out.

If the trend's memory is longer than the combs can span, they skip times. The variance is then
mostly smooth, and is interpolated, with more knots where it is not. With few times, each has a comb
to itself and the result is exact.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy.interpolate import PchipInterpolator

from bayesaq.algebra.solvers.chains import Chain

#: Teeth are far enough apart if doubling their distance moves no variance by more than this share.
_CROSS_TALK = 0.01
#: The skipped times beside a knot are probed if its log variance is so far from a straight line.
_KINK = 0.04
#: That stops once it has taken so many times the solves of the first round.
_MOST_ROUNDS = 10

#: Multiplies ``(vectors, times)`` by V.
Product: TypeAlias = Callable[[np.ndarray], np.ndarray]


class TrendCovariance(NamedTuple):
    """At each of the panel's times: the trend's variance, and its correlation with the next."""

    variances: np.ndarray
    correlations: np.ndarray

    @classmethod
    def probed(cls, product: Product, chain: Chain, variance: float, combs: int) -> Self:
        """Of a chain with this prior variance, from so many products, or more if it is rough."""
        count, (period, far) = len(chain.times), _spacing(product, len(chain.times), combs)
        stride = -(-period // combs) if count > 2 * combs else 1
        # Uneven steps cannot keep time with a schedule, such as readings on every other day.
        pending = np.arange(0, count, stride)
        pending += np.random.default_rng(0).integers(0, stride, len(pending))
        pending, found = np.union1d(pending[pending < count], [0, count - 1]), np.zeros((2, count))
        left = _MOST_ROUNDS * combs
        while len(pending) and left:
            teeth = _as_combs(pending, period)[:left]
            found[:, np.concatenate(teeth)] = _probe(product, teeth, far)
            knots, left = np.flatnonzero(found[0] > 0), left - len(teeth)
            own, onward = found[:, knots]
            variances = np.exp(PchipInterpolator(knots, np.log(own))(np.arange(count)))
            # Where one step of the trend rivals its variance, that may jump, as across a gap.
            jumps = np.flatnonzero(variance * chain.innovations > variances[1:] / 2)
            wanted = np.concatenate([jumps, jumps + 1, _beside_kinks(knots, np.log(own))])
            pending = np.setdiff1d(wanted, knots)

        # A time that was skipped takes the rate at which correlation decays at the knot before it.
        following = variances[np.minimum(knots + 1, count - 1)]
        measured = np.clip(onward / np.sqrt(own) / np.sqrt(following), -1, 1)
        lags = np.append(np.diff(chain.times), 1)
        before = np.searchsorted(knots, np.arange(count), "right") - 1
        sizes = np.abs(measured[before]) ** (lags / lags[knots[before]])
        return cls(variances, np.sign(measured[before]) * sizes)

    def at(self, chain: Chain, variance: float, wanted: np.ndarray) -> np.ndarray:
        """The variance at any times, of a trend that is this chain with this prior variance."""
        left, right, on_left, on_right, fresh = chain.bridge(wanted)
        a, b = on_left * np.sqrt(self.variances[left]), on_right * np.sqrt(self.variances[right])
        return a**2 + b**2 + 2 * a * b * self.correlations[left] + variance * fresh


def _spacing(product: Product, count: int, combs: int) -> tuple[int, np.ndarray]:
    """The least distance between the teeth of a comb, and f."""
    if count <= 2 * combs:
        return count, np.zeros(count)
    ends = np.zeros((2, count))
    ends[0, 0] = ends[1, -1] = 1
    (first, last), middle = product(ends), count // 2
    at_first = (first[-1] + first[middle] - last[middle]) / 2
    far = np.append(last[:middle] - (first[-1] - at_first), first[middle:] - at_first)

    period = combs
    while len(teeth := np.arange(period // 2, count, period)) > 1:
        close, apart = np.split(_probe(product, [teeth, teeth[::2]], far)[0], [len(teeth)])
        if (np.abs(close[::2] - apart) <= _CROSS_TALK * apart).all():
            return period, far
        period *= 2
    return count, far


def _as_combs(wanted: np.ndarray, period: int) -> list[np.ndarray]:
    """Deal sorted times out to as few combs as keep their teeth so far apart."""
    count = (np.searchsorted(wanted, wanted + period) - np.arange(len(wanted))).max()
    return [wanted[first::count] for first in range(count)]


def _beside_kinks(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The times halfway from each knot that lies off the line between its neighbours to those."""
    shares = np.diff(knots)[:-1] / (knots[2:] - knots[:-2])
    line = values[:-2] + shares * (values[2:] - values[:-2])
    kinks = 1 + np.flatnonzero(np.abs(values[1:-1] - line) > _KINK)
    return (knots[kinks] + knots[[kinks - 1, kinks + 1]]).ravel() // 2


def _probe(product: Product, teeth: Sequence[np.ndarray], far: np.ndarray) -> np.ndarray:
    """At each comb's teeth in turn: the variance, and the covariance with the next time."""
    combs = np.zeros((len(teeth), len(far)))
    for comb, own in zip(combs, teeth, strict=True):
        comb[own] = (-1) ** np.arange(len(own))
    found = []
    for comb, own, response in zip(combs, teeth, product(combs), strict=True):
        signs, at = comb[own], np.array([own, np.minimum(own + 1, len(far) - 1)])
        from_others = far[at] * (comb.sum() - signs) + comb @ far - signs * far[own]
        found.append(signs * (response[at] - from_others))
    return np.hstack(found)
