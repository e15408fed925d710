"""Folds that keep a site's rows together, for validation and for the choices within a fit.

They are drawn from the sites' numbers (see `bayesaq.data.sites`), so the order of the rows does not
matter. Both kinds are block cross-validation (Roberts and others, 2017, Ecography, 40, 913-929).
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesaq.geography.plane import nearest, snap
from bayesaq.metrics import Metric

#: Sampled sites share a fold for as long as their buffers hide no more than this share of the rows.
_MOST_HIDDEN = 0.1


class Fold(NamedTuple):
    """Positions of rows. The model sees none of ``hidden``, which includes ``test``."""

    label: Hashable
    test: np.ndarray
    hidden: np.ndarray

    def train(self, count: int) -> np.ndarray:
        """The positions of the rows that the model sees, out of so many."""
        return np.delete(np.arange(count), self.hidden)


def site_folds(sites: np.ndarray, count: int, seed: int | np.random.Generator) -> np.ndarray:
    """Each row's fold, out of so many at most, from the number of its site."""
    codes, distinct = pd.factorize(sites, sort=True)
    return np.random.default_rng(seed).permutation(len(distinct))[codes] % count


def buffer_fold(
    label: Hashable, tested: np.ndarray, xy: np.ndarray, sites: np.ndarray, radius: float
) -> Fold:
    """Test some sites, and hide every site within ``radius`` km of any of them.

    ``tested`` holds sites' numbers, ``xy`` the sites' coordinates, and ``sites`` each row's site.
    """
    near = KDTree(xy[tested]).query(xy)[0] <= radius
    return Fold(label, np.flatnonzero(np.isin(sites, tested)), np.flatnonzero(near[sites]))


def sampled_buffer_folds(
    xy: np.ndarray, sites: np.ndarray, radius: float, sample: int, seed: int
) -> list[Fold]:
    """The `buffer_fold` of so many random sites, joined into as few folds as hide little."""
    folds: list[Fold] = []
    for site in np.random.default_rng(seed).permutation(len(xy))[:sample]:
        own = buffer_fold(len(folds), np.array([site]), xy, sites, radius)
        for k, fold in enumerate(folds):
            if len(hidden := np.union1d(fold.hidden, own.hidden)) <= _MOST_HIDDEN * len(sites):
                folds[k] = Fold(k, np.union1d(fold.test, own.test), hidden)
                break
        else:
            folds.append(own)
    return folds


def companions(
    places: np.ndarray, times: np.ndarray, others: np.ndarray, then: np.ndarray, metric: Metric
) -> np.ndarray:
    """For other places at other times, the position of the nearest row: in space, then in time."""
    sites = np.unique(snap(places, metric=metric))
    own, theirs = (pd.Series(nearest(x, sites, metric=metric)[1]) for x in (places, others))
    at_site, found = own.groupby(own).indices, np.empty(len(others), int)
    for site, rows in theirs.groupby(theirs).indices.items():
        ordered = at_site[site][np.argsort(times[at_site[site]], kind="stable")]
        middles = (times[ordered][1:] + times[ordered][:-1]) / 2
        found[rows] = ordered[np.searchsorted(middles, then[rows])]
    return found
