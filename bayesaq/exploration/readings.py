"""The readings that an exploration looks at."""

from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np

from bayesaq.data.network import Network
from bayesaq.errors import InputError
from bayesaq.geography.points import check_points
from bayesaq.programs.formula import parse_response


class Readings(NamedTuple):
    """The rows that have a response, with its transformed values."""

    data: gpd.GeoDataFrame
    values: np.ndarray
    quantity: str
    network: Network

    @classmethod
    def of(
        cls, data: Any, response: str | None, time: str | None, least_times: int = 1
    ) -> "Readings":
        """Without a response, every row counts."""
        data, values, quantity = check_points(data, "data"), np.zeros(len(data)), ""
        if response is not None:
            parsed = parse_response(response, data)
            observed = parsed.observed(data).to_numpy()
            data, quantity = data[~np.isnan(observed)], str(parsed)
            values = parsed.forward(observed[~np.isnan(observed)])
        if not len(data):
            raise InputError("The data has no readings.")
        network = Network.of(data, time)
        if len(network.times) < least_times:
            hint = " Name the time column with time=." * (network.time_name is None)
            raise InputError(
                f"This needs at least {least_times} times, and the data has "
                f"{len(network.times)}.{hint}"
            )
        if network.time_name is None and np.median(np.bincount(network.sites)) > 2:
            raise InputError(
                "Most sites have several readings, but no time column was found. Name it with "
                "time=, or add a constant one if all are of one time."
            )
        return cls(data, values, quantity, network)
