"""Each training row on its own: given all the data, and given all the other rows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesaq import progress
from bayesaq.algebra.mixtures import Mixture
from bayesaq.posterior.support import SIZE

if TYPE_CHECKING:
    from bayesaq.posterior.fit import Fit


class Pointwise(NamedTuple):
    """Arrays by member of the fit's support, then by row, on the model's scale."""

    values: np.ndarray  #: the readings
    signal: Mixture  #: without noise, given all the data
    noise: np.ndarray  #: variances

    @classmethod
    def of(cls, fit: "Fit") -> "Pointwise":
        rows = fit.model.rows
        with progress.bar("Fitted values", SIZE * len(rows)) as advance:
            signal = fit.predictive.mixture(rows, None, advance)
        sds = np.array([run.noise_sd for run in fit.predictive.support], float)
        return cls(fit.model.values, signal, sds[:, None] ** 2 / rows.weights)

    def left_out(self) -> Mixture:
        """Each reading given the others and the hyperparameters: its likelihood divided out."""
        share = np.maximum(1 - self.signal.sds**2 / self.noise, 1e-12)
        return Mixture(
            self.values - (self.values - self.signal.means) / share, np.sqrt(self.noise / share)
        )

    def log_likelihood(self, fit: "Fit") -> np.ndarray:
        """The log density of each reading given the others, at every draw: ``(draws, rows)``.

        It is exact at the support. A draw takes the value at its nearest member, plus the change
        that a linear fit over the support gives.
        """
        moments, members = self.left_out(), fit.sample_stats["support"].data.ravel()
        means, log_sds = moments.means[members], np.log(moments.sds)[members]
        if fit.hyperparameters.shape[1] and fit.method != "mode":
            positions, support = fit.positions, fit.positions[fit.support]
            moves = (positions - support[members]) @ np.linalg.pinv(support - support.mean(axis=0))
            means += moves @ moments.means
            log_sds += moves @ np.log(moments.sds)
        return Mixture(means, np.exp(log_sds)).log_densities(self.values)
