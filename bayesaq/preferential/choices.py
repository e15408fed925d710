"""A network's history as choices: where sites were opened, and which were kept.

The Cox process's likelihood needs the integral of its intensity over the region. That is a sum over
quadrature nodes, at the cells' centres and at the sites (Berman and Turner 1992, *Applied
Statistics* 41):

    integral of intensity = sum over nodes of  intensity(node) * area(cell) / nodes in that cell.

Closures are discrete-time survival data, with a spell for each site and epoch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesaq.algebra.arrays import Array
from bayesaq.geography.plane import as_xy
from bayesaq.prediction.averages import Averages
from bayesaq.preferential.domain import SitingDomain
from bayesaq.preferential.history import ReportingHistory
from bayesaq.preferential.sites import RegionSites
from bayesaq.programs.parameters import Term

#: Cells are this many to a range, within limits on their number in one epoch and in all.
_CELLS_A_RANGE = 5
_LEAST_CELLS, _MOST_CELLS, _ALL_CELLS = 300, 900, 1300
#: In a larger network the centres stand for the sites, to save memory.
_MOST_SITE_NODES = 400
_MOST_EPOCHS = 3
#: An epoch is short enough if its ends correlate so well.
_PERSISTENCE = 0.8
#: How many times stand for an epoch, if each is a period, and if periods have many.
_FEW_TIMES, _MANY_TIMES = 4, 24
#: Along each axis: the basis functions of the siting's own field, and the points of the lattice on
#: which it is worked out. The shortest wave spans five points.
_WAVES, _LATTICE = 24, 48


class QuadratureCells(NamedTuple):
    """The domain, gathered into square cells."""

    log_areas: Array  #: (cells,) from the number of the domain's places in each
    covariates: Array  #: (cells, places, covariates)
    present: Array  #: (cells, places) whether there is such a place
    waves: Array  #: (2, lattice, waves) cosines along x and along y
    on_lattice: Array  #: (cells,) the nearest point, numbered along y first
    frequencies: Array  #: (waves, waves) squared, per km
    width: Array  #: of the region, in km


class Spells(NamedTuple):
    """A spell is one site's time in one epoch."""

    epochs: Array  #: (spells, epochs) which is each one's
    kept: Array  #: how many times the site went on to the next period
    closed: Array  #: whether it then closed


class QuadratureNodes(NamedTuple):
    """Where each epoch's intensity is read: at the cells' centres, and at the sites that opened.

    Those of one cell share its area (Berman and Turner 1992). So a preference within a cell counts.
    """

    epochs: Array  #: (epochs, nodes) which is each one's
    cells: Array
    log_shares: Array
    openings: Array  #: how many sites


class SitingChoices(NamedTuple):
    """The data of the siting model, which reads the field at the nodes and then in the spells."""

    cells: QuadratureCells
    nodes: QuadratureNodes
    covariates: Array  #: summed over the real sites
    spells: Spells


def _over_time(periods: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """From weights on the periods to weights on a few times, which stand at their quantiles."""
    count = _FEW_TIMES if len(periods) == len(shares) else _MANY_TIMES
    totals = shares[periods].cumsum()
    chosen = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
    return np.bincount(chosen, minlength=len(periods)) / count


def _averages(sites: RegionSites, places: np.ndarray, weights: np.ndarray) -> Averages:
    problem, used = sites.model.specification.problem, np.flatnonzero(weights.any(axis=0))
    return Averages(
        problem,
        sites.field,
        places,
        problem.cells.of_rows[sites.example_rows[used]],
        weights[:, used],
    )


def _epochs(sites: RegionSites, terms: Sequence[Term]) -> np.ndarray:
    """Each period's epoch: a stretch of periods in which the field changes little."""
    periods = sites.history.periods
    every = np.arange(periods[-1] + 1)
    ends = np.array([_over_time(periods, every == end) for end in every[[0, -1]]])
    covariance = _averages(sites, np.zeros(2, complex), ends).prior(terms)
    correlation = covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
    wanted = np.ceil(np.log(max(correlation, 0.01)) / np.log(_PERSISTENCE))
    return every * int(np.clip(wanted, 1, min(_MOST_EPOCHS, len(every)))) // len(every)


def _gather(domain: SitingDomain, range_: float, epochs: int) -> np.ndarray:
    """Gather the domain's places into square cells, and say which each is in."""
    offsets = as_xy(domain.places) - as_xy(domain.places).min(axis=0)
    most = min(_MOST_CELLS, _ALL_CELLS // epochs)

    def gathered(side: float) -> np.ndarray:
        # Each cell is named by one complex number, of its column and its row.
        return pd.factorize(np.floor(offsets / side + 1e-6) @ [1, 1j])[0]

    side = offsets.max() / 4
    while True:
        finer = gathered(side / 1.15)
        enough = side < range_ / _CELLS_A_RANGE and finer.max() >= _LEAST_CELLS
        if enough or finer.max() >= most or side < offsets.max() / 1000:
            return gathered(side)
        side /= 1.15


def _cells(
    domain: SitingDomain, owners: np.ndarray, centres: np.ndarray, waves: int
) -> QuadratureCells:
    sizes, values = np.bincount(owners), domain.covariates.to_numpy()
    slots = pd.Series(owners).groupby(owners).cumcount().to_numpy()
    if not values.size:  # Without covariates, a cell's places need not be told apart.
        slots = np.zeros_like(slots)
    table = np.zeros((len(centres), slots.max() + 1, values.shape[1]))
    table[owners, slots] = values

    # The waves are the first eigenfunctions of the Laplacian, on a box around the cells.
    xy = as_xy(centres).T
    sides = np.ptp(xy, axis=1, keepdims=True)
    width, steps = sides.max(), np.maximum(sides, 1e-9) / (_LATTICE - 1)
    rates = np.pi * np.arange(waves) / (sides + width / 5)
    along = steps * np.arange(_LATTICE) + width / 10
    norms = np.where(rates[:, None] > 0, np.sqrt(2), 1)
    cosines = (np.cos(along[:, :, None] * rates[:, None]) * norms).astype(np.float32)
    column, row = np.rint((xy - xy.min(axis=1, keepdims=True)) / steps).astype(int)
    present = np.arange(table.shape[1]) < sizes[:, None]
    frequencies = np.add.outer(*rates**2)
    return QuadratureCells(
        np.log(sizes), table, present, cosines, column * _LATTICE + row, frequencies, width
    )


def _nodes(
    opening: np.ndarray, homes: np.ndarray, cells: int
) -> tuple[QuadratureNodes, np.ndarray]:
    """From each site's epoch and cell. Also returns the sites that are nodes."""
    slots, count = opening * cells + homes, (opening.max() + 1) * cells
    own = np.arange(len(slots) if len(slots) <= _MOST_SITE_NODES else 0)
    every = np.append(np.arange(count), slots[own])
    openings = np.append(np.bincount(np.delete(slots, own), minlength=count), np.ones(len(own)))
    epochs = every // cells == np.arange(opening.max() + 1)[:, None]
    return QuadratureNodes(epochs, every % cells, -np.log(np.bincount(every)[every]), openings), own


def _spells(
    history: ReportingHistory, epochs: np.ndarray
) -> tuple[Spells, np.ndarray, list[np.ndarray]]:
    """With each one's site and its weights on the times. There are none if no site closed."""
    every, belongs = np.arange(len(epochs)), np.eye(epochs[-1] + 1)[epochs]
    first, last = history.first[:, None], history.last[:, None]
    going_on, closing = (first <= every) & (every < last), (every == last) & (last < last.max())
    kept, closed = going_on @ belongs, closing @ belongs
    site, epoch = np.nonzero((kept + closed > 0) & closing.any())
    at_risk = (going_on | closing)[site] & (epochs == epoch[:, None])
    spells = Spells(np.eye(epochs[-1] + 1)[epoch], kept[site, epoch], closed[site, epoch])
    return spells, site, [_over_time(history.periods, each) for each in at_risk]


def arrange(
    sites: RegionSites, domain: SitingDomain, terms: Sequence[Term], clustering: bool
) -> tuple[SitingChoices, Averages]:
    """The choices, and the averages of the field that they follow. ``terms`` are typical ones."""
    history, epochs = sites.history, _epochs(sites, terms)
    busy, opening = np.unique(epochs[history.first], return_inverse=True)
    range_ = min(np.ravel(terms[index].arguments[0])[0] for index in sites.field.terms)
    owners = _gather(domain, range_, len(busy))
    centres = pd.Series(domain.places).groupby(owners).mean().to_numpy()
    nodes, at_sites = _nodes(opening, owners[domain.homes], len(centres))

    opened = np.bincount(history.first, minlength=len(epochs))
    by_epoch = [_over_time(history.periods, np.where(epochs == each, opened, 0)) for each in busy]
    spells, spell_sites, by_spell = _spells(history, epochs)
    places = np.hstack([*[centres] * len(busy), sites.places[at_sites], sites.places[spell_sites]])
    weights = np.vstack([nodes.epochs.T @ np.array(by_epoch), *by_spell])

    cells = _cells(domain, owners, centres, _WAVES if clustering else 0)
    chosen = domain.covariates.to_numpy()[domain.homes].sum(axis=0)
    return SitingChoices(cells, nodes, chosen, spells), _averages(sites, places, weights)
