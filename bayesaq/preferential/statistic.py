"""Watson's statistic, and Monte Carlo p-values for many of them at once.

With D_i the mean distance from site i to its k nearest neighbours, and S_i the field there,

    rho = Spearman's correlation of D_i with S_i

(Watson 2021, *Spatial Statistics* 43). Several times or values of k make a curve, tested by
a global rank envelope (Myllymäki et al. 2017, *Journal of the Royal Statistical Society B* 79).
"""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.spatial import KDTree

from bayesaq.errors import InputError, check_count
from bayesaq.geography.plane import Plane, as_places, as_xy
from bayesaq.geography.points import check_points
from bayesaq.runtime.wording import counted

#: About this many sites, of several networks, share a tree.
_TREE_SIZE = 20_000
#: Distances within this share of each other may differ by the map projection alone.
_TIED = 0.005


def mean_distances(networks: np.ndarray, neighbours: Sequence[int]) -> np.ndarray:
    """Each site's mean distance to its k nearest, ``(k, networks, sites)``."""
    results, most = [], max(neighbours)
    for some in np.array_split(networks, min(networks.size // _TREE_SIZE + 1, len(networks))):
        # Networks share a tree, each at its own height, too far from the next to hold a neighbour.
        heights = np.broadcast_to(
            4 * np.abs(some).max() * np.arange(len(some))[:, None], some.shape
        )
        points = np.stack([some.real, some.imag, heights], axis=-1).reshape(-1, 3)
        tree = KDTree(points, balanced_tree=False)
        results.append(tree.query(points, range(2, most + 2))[0].reshape(*some.shape, most))
    totals = np.concatenate(results).cumsum(axis=2)
    return np.array([totals[:, :, k - 1] / k for k in neighbours])


def check_uneven(places: np.ndarray, neighbours: int) -> None:
    """Refuse sites whose distances are all tied, since only rounding errors would rank them."""
    distances = mean_distances(places[None], [neighbours])
    if np.ptp(distances) <= _TIED * distances.mean():
        raise InputError(
            f"Every site is equally far from its {counted(neighbours, 'nearest neighbour')}, as on "
            "a lattice, so there is no correlation. Such a design favours no place."
        )


def unit_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks along the last axis, such that the product of two sets is Spearman's correlation."""
    ranks = stats.rankdata(values, axis=-1) - (values.shape[-1] + 1) / 2
    return ranks / np.maximum(np.linalg.norm(ranks, axis=-1, keepdims=True), 1e-9)


def correlations(distances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Spearman's correlation along the last axis. The others broadcast."""
    return (unit_ranks(distances) * unit_ranks(values)).sum(axis=-1)


def neighbour_correlation(xy: ArrayLike, values: ArrayLike, neighbours: int = 3) -> float:
    """Spearman's correlation between sites' values and their mean distance to their neighbours.

    Parameters
    ----------
    xy
        Points with a CRS, or projected coordinates, ``(sites, 2)``.
    values
        One for each site. A site that is given twice with the same value counts once.
    neighbours
        How many of the nearest sites each distance is averaged over.

    Returns
    -------
    float
        Negative if sites lie closer together where the values are high.
    """
    if isinstance(xy, gpd.GeoSeries | gpd.GeoDataFrame):
        points = check_points(gpd.GeoDataFrame(geometry=xy.geometry), "xy").geometry
        xy = as_xy(Plane.centred(points).places(points))
    xy, values = np.asarray(xy, float), np.asarray(values, float)
    check_count("neighbours", neighbours)
    if xy.shape != (values.size, 2) or not np.isfinite(xy.T + values).all():
        raise InputError("xy needs a row of two coordinates for each value, with none missing.")
    distinct = np.unique(np.column_stack([xy, values]), axis=0)
    xy, values = distinct[:, :2], distinct[:, 2]
    if len(values) <= neighbours:
        raise InputError(f"{len(values)} sites do not have {neighbours} neighbours each.")
    if np.ptp(values) == 0:
        raise InputError(f"Every value is {values[0]:g}, so there is no correlation.")
    check_uneven(as_places(xy), neighbours)
    return correlations(mean_distances(as_places(xy)[None], [neighbours]), values).item()


def extreme_ranks(curves: np.ndarray, tail: str = "both") -> np.ndarray:
    """In each column, every row's rank from the "lower" end, the "upper", or the nearer one."""
    signs = {"lower": [1], "upper": [-1], "both": [1, -1]}[tail]
    return np.min([stats.rankdata(sign * curves.round(12), "max", axis=0) for sign in signs], 0)


def extremeness(ranks: np.ndarray) -> np.ndarray:
    """For each row of `extreme_ranks`, the share of rows that are at least as extreme: its p-value.

    Rows are ordered by their most extreme rank in any column, then by their next, and so on: the
    extreme rank length of Myllymäki et al. (2017). With one column, "both" doubles a tail.
    """
    _, order, counts = np.unique(np.sort(ranks), axis=0, return_inverse=True, return_counts=True)
    return counts.cumsum()[order] / len(ranks)
