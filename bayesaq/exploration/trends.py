"""Trends in the network's median, and the autocorrelation that each leaves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import linalg, stats

from bayesaq.data.times import TimeAxis
from bayesaq.errors import InputError
from bayesaq.exploration.readings import Readings
from bayesaq.posterior.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    """

    series: pd.DataFrame
    summary: pd.DataFrame
    acf: pd.DataFrame
    pacf: pd.DataFrame
    quantity: str

    def plot(self) -> "Figure":
        """Draw each trend beside the ACF and PACF of its residuals."""
        from bayesaq.plots.exploration import plot_time_trends

        return plot_time_trends(self.series, self.acf, self.pacf, self.quantity)


def autocorrelations(steps: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ACF and PACF from lag 1, of values at whole steps. A gap adds nothing to the sums."""
    series = pd.Series(values - values.mean()).groupby(np.round(steps)).mean()
    lags = range(min(len(series) // 2, _MOST_LAGS) + 1)
    acf = np.array(
        [series @ series.reindex(series.index + lag, fill_value=0).to_numpy() for lag in lags]
    )
    if acf[0] < 1e-20:
        return np.nan * acf[1:], np.nan * acf[1:]
    pacf = [linalg.solve_toeplitz(acf[:lag], acf[1 : lag + 1])[-1] for lag in lags[1:]]
    return acf[1:] / acf[0], np.array(pacf)


def time_trends(data: Any, response: str, *, time: str | None = None) -> Trends:
    """Fit linear, quadratic and random-walk trends to the median reading at each time.

    ``response`` is a column, or its ``log()`` or ``sqrt()``. ``time`` is the time column, if
    neither its name nor its type tells.
    """
    readings = Readings.of(data, response, time, least_times=5)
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
        series[name] = (
            Model(f"z ~ {name}(t)", table).fit(method="mode").predict()["mean"].to_numpy()
        )

    residuals = series.drop(columns="median").rsub(medians, axis=0)
    summary = pd.DataFrame(
        {"r2": 1 - (residuals**2).mean() / medians.var(), "residual_sd": residuals.std()}
    )
    both = {name: autocorrelations(steps, each.to_numpy()) for name, each in residuals.items()}
    acf, pacf = (
        pd.DataFrame({n: x[k] for n, x in both.items()}).rename(lambda i: i + 1).rename_axis("lag")
        for k in (0, 1)
    )
    return Trends(series, summary.join(pd.DataFrame(details).T), acf, pacf, readings.quantity)
