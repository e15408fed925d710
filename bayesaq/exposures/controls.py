"""The exact distribution of an exposure's *controls*, which are its means on the model's scale."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from bayesaq.estimators.measured import rows_at_sites
from bayesaq.estimators.periods import Summary
from bayesaq.estimators.places import Places
from bayesaq.exposures.sums import JOB_BYTES, WeightedSums
from bayesaq.geography.plane import as_places, compact_order
from bayesaq.runtime import parallel, progress

#: From so many times in a period, working a control's variance out is quicker than drawing it.
_MANY_TIMES = 20
#: That is done for about so many rows at once, and for one sum of up to so many times as many.
_ROWS_AT_ONCE, _LARGEST = 60_000, 8


def is_mean_of_many_times(summary: Summary) -> bool:
    """Whether an exposure follows its controls closely, and is slow to draw."""
    return summary.statistic.kind == "mean" and summary.longest >= _MANY_TIMES


def _groups(sums: WeightedSums, places: Places, weights: sparse.csr_array) -> list[np.ndarray]:
    """The rows of some weights, in groups whose places are few and near each other.

    Rows with a monitor's own place keep apart, since a reading there may leave only draws to tell.
    """
    firsts = as_places(places.xy[weights.indices[weights.indptr[:-1]]])
    order, most = compact_order(firsts, 8), _ROWS_AT_ONCE // sums.statistic.longest
    sizes = np.diff(weights.indptr)
    order = order[sizes[order] <= _LARGEST * most]
    if not len(order):
        return []
    used = np.unique(weights[order].indices)
    monitors = used[rows_at_sites(sums.fit.model, places.take(used).points())]
    has_monitor = np.diff(weights[order][:, monitors].indptr) > 0
    return [
        group
        for kind in (order[has_monitor], order[~has_monitor])
        for group in np.split(kind, np.flatnonzero(np.diff(np.cumsum(sizes[kind]) // most)) + 1)
        if len(group)
    ]


def control_quantiles(
    sums: WeightedSums,
    places: Places,
    weights: sparse.csr_array,
    wanted: np.ndarray,
    levels: list[float],
) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
    """The quantiles of the controls that are wanted, as far as the fit can tell.

    ``wanted`` is ``(sums, periods)``. Yields some sums, a period, and ``(sums, levels)``.
    """

    def work(group: np.ndarray) -> list[tuple[np.ndarray, int, np.ndarray]]:
        used, found = np.unique(weights[group].indices), []
        table = sums.supply.table(places.take(used).points())
        for period in np.flatnonzero(wanted[group].any(axis=0)).tolist():
            own = group[wanted[group, period]]
            in_time = sparse.csr_array(sums.statistic.shares(period)[None])
            both = sparse.kron(in_time, weights[own][:, used], "csr")
            rows = np.unique(both.indices)
            if (known := sums.fit.sums(table.take(rows), sums.request, both[:, rows])) is None:
                break
            found.append((own, period, known.quantiles(levels).T))
        return found

    groups = _groups(sums, places, weights)
    with progress.bar("Working out probabilities", len(groups)) as advance:
        for found in parallel.each(work, groups, None, JOB_BYTES):
            yield from found
            advance(1)
