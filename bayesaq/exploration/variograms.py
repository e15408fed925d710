"""Empirical variograms, with fitted Matérn curves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from bayesaq.algebra.kernels import matern_correlation
from bayesaq.data.columns import column, complete
from bayesaq.errors import InputError, check_between, check_count
from bayesaq.exploration.readings import Readings
from bayesaq.geography.plane import diameter
from bayesaq.resources import check_memory

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def matern_variogram(
    distance: np.ndarray, range_: float, sd: float, nugget_sd: float
) -> np.ndarray:
    """Half the variance of the difference between two readings this far apart."""
    return nugget_sd**2 + sd**2 * (1 - matern_correlation(distance, range_))


@dataclass(frozen=True)
class Variogram:
    """Both tables are indexed by group and direction.

    Attributes
    ----------
    bins
        The mean distance in km, the semivariance and the number of pairs.
    curves
        The range, sd and nugget_sd of the Matérn curve, where there are three bins to fit it to.
    """

    bins: pd.DataFrame
    curves: pd.DataFrame
    quantity: str

    def plot(self) -> "Figure":
        """Draw a panel for each group, with a colour for each direction."""
        from bayesaq.plots.exploration import plot_variograms

        distance = np.linspace(0, self.bins["distance"].max(), 100)
        lines = {
            key: pd.Series(matern_variogram(distance, *row), distance)
            for key, row in self.curves.dropna().iterrows()
        }
        return plot_variograms(self.bins, lines, self.quantity)


def _fit(bins: pd.DataFrame, reach: float) -> pd.Series:
    """Weighted least squares, with weights of the number of pairs over the distance."""
    distance, weights = (
        bins["distance"].to_numpy(),
        np.sqrt(bins["pairs"] / bins["distance"]).to_numpy(),
    )
    fits = []
    for range_ in np.geomspace(distance.min() / 2, 4 * reach, 200) if len(bins) >= 3 else ():
        basis = np.column_stack([matern_variogram(distance, range_, 1, 0), np.ones(len(bins))])
        variances, misfit = optimize.nnls(weights[:, None] * basis, weights * bins["semivariance"])
        fits.append((misfit, range_, *np.sqrt(variances)))
    return pd.Series(min(fits)[1:] if fits else np.nan, ["range", "sd", "nugget_sd"])


def _pairs(readings: Readings, rows: np.ndarray) -> pd.DataFrame:
    """For each pair of sites: how often both reported, and the sum of their squared differences."""
    network, values = readings.network, readings.values[rows]
    where = network.sites[rows], network.moments[rows]
    shape = len(network.places), len(network.times)
    counts = sparse.csr_array((np.ones(len(rows)), where), shape)
    once = 1 / counts[where]  # A site's instruments share one vote.
    centred = values - values.mean()
    present, first, second = (sparse.csr_array((once * centred**k, where), shape) for k in range(3))
    together = sparse.triu(present @ present.T, 1, "coo")
    squares = sparse.csr_array(second @ present.T + present @ second.T - 2 * first @ first.T)
    i, j = together.coords
    gaps = network.places[j] - network.places[i]
    totals = np.maximum(squares[i, j], 0) if len(i) else np.empty(0)
    return pd.DataFrame(
        {
            "distance": np.abs(gaps),
            "bearing": 90 - np.degrees(np.angle(gaps)),
            "pairs": together.data.round(),
            "squares": totals,
        }
    )


def variogram(
    data: Any,
    response: str,
    *,
    by: str | None = None,
    directions: int = 1,
    bins: int = 12,
    max_distance: float | None = None,
    time: str | None = None,
) -> Variogram:
    """How readings at the same time differ with the distance between their sites.

    Parameters
    ----------
    response
        A column, or its ``log()`` or ``sqrt()``.
    by
        A column, such as "year", with a variogram for each of its values. By default all times are
        pooled.
    directions
        How many sectors to split pairs into, named in degrees clockwise from north.
    max_distance
        In km. By default half the network's diameter.
    time
        The time column, if neither its name nor its type tells.
    """
    check_count("directions", directions)
    check_count("bins", bins)
    readings = Readings.of(data, response, time)
    sites = len(readings.network.places)
    check_memory(80.0 * sites**2, f"A variogram of {sites:,} sites", "Take a sample of them.")
    if sites < 3:
        raise InputError(f"A variogram needs at least 3 sites, and the data has {sites}.")
    extent = diameter(readings.network.places)
    reach = extent / 2 if max_distance is None else max_distance
    check_between("max_distance, in km,", reach, 0, 10 * extent)
    labels = (
        np.full(len(readings.data), "all")
        if by is None
        else complete(column(readings.data, by)).to_numpy()
    )

    tables = {}
    for label, rows in pd.Series(labels).groupby(labels).indices.items():
        pairs = _pairs(readings, rows).query("distance <= @reach")
        sector = np.round(pairs["bearing"] * directions / 180) % directions * 180 / directions
        keys = [sector.rename("direction"), np.ceil(pairs["distance"] * bins / reach).rename("bin")]
        totals = pairs.assign(distance=pairs["distance"] * pairs["pairs"]).groupby(keys).sum()
        tables[label] = pd.DataFrame(
            {
                "distance": totals["distance"] / totals["pairs"],
                "semivariance": totals["squares"] / totals["pairs"] / 2,
                "pairs": totals["pairs"].astype(int),
            }
        ).droplevel("bin")
    table = pd.concat(tables, names=[by or "group"])
    if table.empty:
        raise InputError(
            f"No two sites within {reach:.3g} km report at the same time. Check "
            "max_distance and time."
        )
    return Variogram(table, table.groupby(level=[0, 1]).apply(_fit, reach), readings.quantity)
