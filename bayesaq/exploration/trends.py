"""Trends in the network's median, and the autocorrelation that each leaves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import linalg, stats

from bayesaq.data.times import TimeAxis
from bayesaq.errors import InputError
from bayesaq.estimators.scores import r_squared
from bayesaq.exploration.readings import ExploredReadings
from bayesaq.model.model import Model
from bayesaq.plots.names import label
from bayesaq.runtime.progress import silenceable

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target

#: Fewer times are no series.
LEAST_TIMES = 5
_MOST_LAGS = 30


@dataclass(frozen=True)
class Trends:
    """Four trends: linear, quadratic, rw1 and rw2.

    Attributes
    ----------
    series
        By time: the median of the readings, and each trend.
    summary
        By trend: its R2 and residual sd. For the first two, the slope per step at the middle time,
        and the p-value of the highest power.
    acf, pacf
        By lag, in steps: the autocorrelations of each trend's residuals.
    quantity, unit
        The response, as in a formula, and its unit if the data state one.
    copies
        How many rows were left out as equal to an earlier one in every column.
    """

    series: pd.DataFrame
    summary: pd.DataFrame
    acf: pd.DataFrame
    pacf: pd.DataFrame
    quantity: str
    copies: int
    unit: str | None = None

    def plot(self, *, ax: "Target" = None) -> "Drawn":
        """Draw each trend beside the ACF and PACF of its residuals.

        Parameters
        ----------
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots.exploration import plot_time_trends

        return plot_time_trends(
            self.series, self.acf, self.pacf, label(self.quantity, self.unit), ax
        )


def autocorrelations(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sample autocorrelation and partial autocorrelation functions, from lag 1.

    The autocovariance at lag h is the sum of ``x[t] * x[t + h]`` over the centred values at whole
    steps t, so a gap adds nothing. The PACF solves the Yule-Walker equations (Brockwell and Davis
    1991, *Time Series: Theory and Methods*). Both are NaN for a constant series.
    """
    series = pd.Series(values - values.mean()).groupby(np.round(steps)).mean()
    lags = range(min(len(series) // 2, _MOST_LAGS) + 1)
    acf = np.array(
        [series @ series.reindex(series.index + lag, fill_value=0).to_numpy() for lag in lags]
    )
    if acf[0] < 1e-20:
        return np.nan * acf[1:], np.nan * acf[1:]
    pacf = [linalg.solve_toeplitz(acf[:lag], acf[1 : lag + 1])[-1] for lag in lags[1:]]
    return acf[1:] / acf[0], np.array(pacf)


@silenceable
def time_trends(
    data: gpd.GeoDataFrame, response: str, *, time: str | None = None, progress: bool = True
) -> Trends:
    """Fit linear, quadratic and random-walk trends to the median reading at each time.

    Parameters
    ----------
    data
        The monitors' readings, as points, at five times or more.
    response
        A column, or its ``log()`` or ``sqrt()``.
    time
        The time column, if neither its name nor its type tells.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    Trends
        The polynomials by least squares, and the walks at their hyperparameters' posterior mode.
    """
    readings = ExploredReadings.of(data, response, time, least_times=LEAST_TIMES)
    times = pd.Series(readings.network.times, name=readings.network.time_name)
    medians = pd.Series(readings.values).groupby(readings.network.moments).median().to_numpy()
    if np.ptp(medians) == 0:
        raise InputError(f"The median of {readings.quantity} never changes, so it has no trend.")
    steps = TimeAxis.of(times).steps(times)
    series, details = pd.DataFrame({"median": medians}, pd.Index(times)), {}

    for name, degree in (("linear", 1), ("quadratic", 2)):
        powers = np.vander(steps - steps.mean(), degree + 1, increasing=True)
        inverse, freedom = np.linalg.pinv(powers), len(steps) - degree - 1
        coefficients = inverse @ medians
        series[name] = powers @ coefficients
        error = (
            np.linalg.norm(medians - series[name]) / np.sqrt(freedom) * np.linalg.norm(inverse[-1])
        )
        p_value = 2 * stats.t.sf(abs(coefficients[-1]) / max(error, 1e-300), freedom)
        details[name] = {"slope": coefficients[1], "p_value": p_value}
    anywhere = readings.data.geometry.array.take(np.zeros(len(steps), int))
    table = gpd.GeoDataFrame({"z": medians, "t": steps}, geometry=anywhere)
    for name in ("rw1", "rw2"):
        walk = Model(f"z ~ {name}(t)", table).fit(method="mode")
        series[name] = walk.fitted()["mean"].to_numpy()

    residuals = series.drop(columns="median").rsub(medians, axis=0)
    r2 = {trend: r_squared(medians, series[trend]) for trend in residuals}
    summary = pd.DataFrame({"r2": pd.Series(r2), "residual_sd": residuals.std()})
    acfs, pacfs = {}, {}
    for trend, values in residuals.items():
        acfs[trend], pacfs[trend] = autocorrelations(steps, values.to_numpy())
    lags = pd.RangeIndex(1, len(acfs["linear"]) + 1, name="lag")
    return Trends(
        series,
        summary.join(pd.DataFrame(details).T),
        pd.DataFrame(acfs, lags),
        pd.DataFrame(pacfs, lags),
        readings.quantity,
        readings.copies,
        readings.unit,
    )
