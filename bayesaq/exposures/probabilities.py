"""Probabilities about exposures, to within 0.02, by two-level Monte Carlo.

An exposure's own 200 draws leave a probability with a standard error of up to 0.035, and drawing
every place thousands of times would be slow. So further draws are made only of the rows that those
leave in doubt, and only at a stratified sample of their places. If Y is a row's exposure and P that
of its sample, the regression ``Y = a + b P + e`` on the first draws turns each further draw of P
into one of Y, with a residual e that is used again. The sample is enlarged until e is small. See
Giles, Multilevel Monte Carlo methods, Acta Numerica 24, 2015, for the idea.

A mean over many times needs no further draws, if the fit knows the distribution of its *control* C:
the same mean on the model's scale. The first draws give a quadratic ``Y = g(C) + e``, and the
probability is the mean over their residuals e of ``P(g(C) + e > limit)``. This is conditional Monte
Carlo (Asmussen and Glynn, Stochastic Simulation, 2007).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from scipy import sparse

from bayesaq.estimators.places import Places
from bayesaq.exposures.controls import control_quantiles
from bayesaq.exposures.quantiles import (
    CONTROLLED_DRAWS,
    COUNTED_DRAWS,
    control_correlation,
    smoothed_quantiles,
)
from bayesaq.exposures.sums import WeightedSums
from bayesaq.geography.plane import as_places, compact_order

#: A row is in no doubt if all its draws are on one side of the limit, by so many sds on average.
_DECISIVE = 3.0
#: A row this many sds above the limit is above it in all of the further draws.
CERTAIN = 4.5
#: The size of the first sample of a row's places. Each next one is four times as large.
_FIRST_SAMPLE = 2
#: The sd of e may be this share of Y's, which adds a standard error of 0.002 to a probability of a
#: half. In the tails, where the density is lower, it may be larger, up to the second share.
_RESIDUAL, _RESIDUAL_IN_TAILS = 0.08, 0.3
#: The same for the residual from a control, whose standard error of 0.005 is then the only one.
_RESIDUAL_FROM_CONTROL = 0.19
#: Rows are drawn in groups of about so many sums over all their periods.
_SUMS_AT_ONCE = 2000
_LEVELS = 1000
#: Draws in single precision may have this many ties by chance.
_CHANCE_TIES = 2
#: A margin of under this many sds is zero.
_ROUNDING = 1e-6


def standard_scores(margins: np.ndarray) -> np.ndarray:
    """By how many sds each row's mean is above zero. It is minus infinity for a row of NaN."""
    scores = margins.mean(axis=-1) / (margins.std(axis=-1) + 1e-300)
    return np.where(np.isnan(scores), -np.inf, scores)


def _sampled(weights: sparse.csr_array, sizes: np.ndarray) -> sparse.csr_array:
    """Each row's places in so many strata of equal weight, each given to its middle place.

    The columns are in an order that keeps neighbours together. A row that a sample would not halve
    stays whole.
    """
    result = weights.copy()
    for row in np.flatnonzero(np.diff(weights.indptr) > 2 * sizes):
        own = result.data[weights.indptr[row] : weights.indptr[row + 1]]
        running = np.cumsum(np.abs(own))
        running *= sizes[row] / running[-1]
        middles = running.searchsorted(np.arange(sizes[row]) + 0.5)
        strata = (running - np.diff(running, prepend=0) / 2).astype(int).clip(max=sizes[row] - 1)
        own[:] = np.bincount(middles[strata], own, len(own))
    result.eliminate_zeros()
    return result


def _regression(full: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope b, and ``a + e`` for each draw. The draws are along the last axis."""
    centred = sample - sample.mean(axis=-1, keepdims=True)
    squares = np.square(centred).sum(axis=-1, keepdims=True)
    slope = (centred * full).sum(axis=-1, keepdims=True) / np.where(squares > 0, squares, np.inf)
    return slope, full - slope * sample


def _allowed(margins: np.ndarray, share: float) -> np.ndarray:
    """The largest sd of a residual. It is this share of the margin's at a probability of a half."""
    scores = np.abs(standard_scores(margins)).clip(max=CERTAIN)
    return np.minimum(share * np.exp(scores**2 / 2), _RESIDUAL_IN_TAILS) * margins.std(axis=-1)


@dataclass(frozen=True)
class FurtherDraws:
    """What draws more of an exposure.

    The methods take ``contrasts``, whose rows combine the exposure's sums into means or differences
    of means, and ``margins``, their first draws less the limit, ``(rows, periods, draws)``.
    """

    sums: WeightedSums
    places: Places
    weights: sparse.csc_array  #: (sums, places)
    #: Those of the first draws, ``(sums, periods, draws)``, for a mean of many times.
    controls: np.ndarray | None = None

    def _draws(self, places: Places, weights: sparse.csr_array, numbers: range) -> np.ndarray:
        used = np.unique(weights.indices)
        return self.sums.draws(places.take(used), weights[:, used].tocsc(), numbers)[0]

    def _sample(
        self, contrasts: sparse.csr_array, margins: np.ndarray
    ) -> tuple[Places, sparse.csr_array]:
        """Some places, and weights for them that nearly give each row."""
        weights = (contrasts @ self.weights).tocsr()
        used = np.unique(weights.indices)
        used = used[compact_order(as_places(self.places.xy[used]), 8)]
        places, weights = self.places.take(used), weights[:, used].sorted_indices()

        # A sample cannot tell a count that is exactly at the limit from one that is just above.
        sizes = np.where((margins == 0).any(axis=(1, 2)), len(places), _FIRST_SAMPLE)
        allowed, pending = _allowed(margins, _RESIDUAL), np.arange(len(margins))
        while len(pending := pending[np.diff(weights.indptr)[pending] > 2 * sizes[pending]]):
            tried = _sampled(weights[pending], sizes[pending])
            drawn = self._draws(places, tried, range(margins.shape[-1]))
            residuals = _regression(margins[pending], drawn)[1]
            too_rough = residuals.std(axis=-1) > allowed[pending]
            pending = pending[too_rough.any(axis=1)]
            sizes[pending] *= 4
        weights = _sampled(weights, sizes)
        used = np.unique(weights.indices)
        return places.take(used), weights[:, used]

    def _groups(self, wanted: np.ndarray) -> Iterator[np.ndarray]:
        """The rows of which any period is wanted, a few at a time."""
        rows, size = np.flatnonzero(wanted.any(axis=1)), max(_SUMS_AT_ONCE // wanted.shape[1], 1)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    @staticmethod
    def _extended(margins: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """Margins for every draw of the sample. The first of them are the given ones."""
        slope, rest = _regression(margins, sample[:, : margins.shape[1]])
        return slope * sample + rest[:, np.arange(sample.shape[1]) % margins.shape[1]]

    def margins(
        self, contrasts: sparse.csr_array, margins: np.ndarray, wanted: np.ndarray, count: int
    ) -> np.ndarray:
        """So many joint draws of the rows and periods that are wanted: ``(wanted, count)``."""
        found = [np.empty((0, count), np.float32)]
        for rows in self._groups(wanted):
            sample = self._draws(*self._sample(contrasts[rows], margins[rows]), range(count))
            extended = self._extended(margins[rows][wanted[rows]], sample[wanted[rows]])
            found.append(extended.astype(np.float32))
        return np.concatenate(found)

    def _counted(
        self, contrasts: sparse.csr_array, margins: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """The probabilities that are wanted, as shares of very many draws."""
        further = self.margins(contrasts, margins, wanted, COUNTED_DRAWS)
        return (further > _ROUNDING * further.std(axis=1, keepdims=True)).mean(axis=1)

    def _smoothed(
        self, contrasts: sparse.csr_array, margins: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """The probabilities that are wanted, from smoothed quantiles and a control variate."""
        places, sampled = self._sample(contrasts, margins)
        weights = sampled.tocsc()

        def draw(start: int, stop: int) -> np.ndarray:
            return self.sums.draws(places, weights, range(start, stop), controlled=True)[:, wanted]

        drawn = draw(0, CONTROLLED_DRAWS)
        # What the control variate does not explain, as of a maximum, takes more draws.
        unexplained = 1 - np.square(control_correlation(*drawn)).min()
        if blocks := round(unexplained * (COUNTED_DRAWS / CONTROLLED_DRAWS - 1)):
            more = draw(CONTROLLED_DRAWS, (1 + blocks) * CONTROLLED_DRAWS)
            drawn = np.concatenate([drawn, more], axis=-1)
        sample, controls = drawn
        controls -= self.sums.expected_controls(places, weights)[wanted][:, None]
        quantiles = smoothed_quantiles(self._extended(margins[wanted], sample), controls, _LEVELS)
        return (quantiles > 0).mean(axis=1)

    def _conditioned(
        self, contrasts: sparse.csr_array, margins: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """The probabilities that the controls can give, ``(rows, periods)``, and else NaN."""
        found, curves = np.full(wanted.shape, np.nan), {}
        if self.controls is None:
            return found
        by_sum = self.controls.reshape(contrasts.shape[1], -1)
        controls = (contrasts @ by_sum).reshape(margins.shape)
        close = wanted & (np.ptp(controls, axis=-1) > 0)
        for own in zip(*np.nonzero(close), strict=True):
            curve = Polynomial.fit(controls[own], margins[own], 2)
            residuals = margins[own] - curve(controls[own])
            close[own] = residuals.std() <= _allowed(margins[own], _RESIDUAL_FROM_CONTROL)
            curves[own] = curve, residuals

        rows, levels = np.flatnonzero(close.any(axis=1)), (np.arange(_LEVELS) + 0.5) / _LEVELS
        if not len(rows):
            return found
        weights = (contrasts[rows] @ self.weights).tocsr()
        known = control_quantiles(self.sums, self.places, weights, close[rows], levels.tolist())
        for some, period, quantiles in known:
            for row, values in zip(rows[some], quantiles, strict=True):
                curve, residuals = curves[row, period]
                below = np.sort(curve(values)).searchsorted(-residuals, "right")
                found[row, period] = 1 - below.mean() / _LEVELS
        return found

    def probabilities(self, contrasts: sparse.csr_array, margins: np.ndarray) -> np.ndarray:
        """The probability that each margin is above zero: ``(rows, periods)``."""
        found, scores = (margins > 0).mean(axis=-1), np.abs(standard_scores(margins))
        in_doubt = ((found > 0) & (found < 1)) | (scores < _DECISIVE)
        in_doubt &= np.ptp(margins, axis=-1) > 0
        # Counts, and maxima that a reading may set, have no smooth quantiles.
        ties = (np.diff(np.sort(margins, axis=-1), axis=-1) == 0).sum(axis=-1)
        discrete = (ties > _CHANCE_TIES) | (self.sums.statistic.statistic.kind == "count")
        conditioned = self._conditioned(contrasts, margins, in_doubt & ~discrete)
        in_doubt &= np.isnan(conditioned)
        found = np.where(np.isnan(conditioned), found, conditioned)
        for wanted, estimate in (
            (in_doubt & discrete, self._counted),
            (in_doubt & ~discrete, self._smoothed),
        ):
            for rows in self._groups(wanted):
                own, periods = np.nonzero(wanted[rows])
                found[rows[own], periods] = estimate(contrasts[rows], margins[rows], wanted[rows])
        return found
