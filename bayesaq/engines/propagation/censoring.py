"""A correction of expectation propagation (EP) for groups of readings that are nearly all censored.

Readings below a limit bound the effect that they share from above, and say little else. One such
bound and a hundred leave much the same skewed posterior, but EP counts each of them as information,
so its variance is too small.

Each group is therefore given one shared effect z, which is standard normal under EP's posterior:

    f_j = mean_j + a_j z + an independent part.

With t_j a row's likelihood and u_j its pseudo-observation, the corrected posterior of z is

    p(z) ~ N(z | 0, 1) product over j of E[t_j(f_j) / u_j(f_j) | z],

which is the factorised correction of Cseke and Heskes (2011, *JMLR* 12, 417-454). The censored
rows' pseudo-observations are then weakened and moved, until z has the mean and the variance of p.

A group is a site, some neighbouring sites, a label, a time or a category. A row that is in several
takes the correction that widens it most.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from bayesaq.algebra.arrays import Array, jit
from bayesaq.data.columns import combinations
from bayesaq.engines.base import Engine, Part, Siblings
from bayesaq.engines.propagation.matching import PseudoObservations, TrueLikelihood
from bayesaq.geography.plane import compact_order
from bayesaq.latent.rows import Rows
from bayesaq.metrics import Metric
from bayesaq.programs.parameters import Parameters

#: EP is right already for a group with a smaller share of censored readings.
_LEAST_SHARE = 0.75
#: Changes of z's variance by less than this share are not made.
_NEGLIGIBLE = 0.02
#: The groups of each kind share so many solves. Those in one solve lie far apart.
_SOLVES = 16
#: Censored sites make one group if one is among the other's so many nearest.
_NEIGHBOURS = 4
#: The trapezoidal rule for z is in t. It is finest where the limits cut z off.
_STEPS = np.linspace(-3.8, 2.5, 56)
_NODES, _LOG_WIDTHS = 1 + 0.8 * np.sinh(_STEPS), np.log(np.cosh(_STEPS))


class _Members(NamedTuple):
    """The rows of all the groups. A row is listed once for each of its groups."""

    rows: np.ndarray
    groups: np.ndarray
    columns: np.ndarray  #: which solve serves its group

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each member, the sum over its group."""
        return np.bincount(self.groups, values)[self.groups]


def corrected(
    engine: Engine,
    parameters: Parameters,
    truth: TrueLikelihood,
    pseudo: PseudoObservations,
    siblings: Siblings | None,
) -> PseudoObservations:
    """Correct converged pseudo-observations. ``engine`` is the one for normal readings."""
    siblings = siblings or Siblings()
    work = partial(_correct, engine, parameters, truth, pseudo)
    return siblings.cache("corrected", np.inf)(siblings.index, work)


def _correct(
    engine: Engine, parameters: Parameters, truth: TrueLikelihood, pseudo: PseudoObservations
) -> PseudoObservations:
    if truth.readings.censored is None:
        return pseudo
    members = _members(engine.problem.rows, truth.readings.censored, truth.weights > 0)
    if not len(members.rows):
        return pseudo
    precisions, shifts = (each[members.rows] for each in pseudo)
    censored = truth.readings.censored[members.rows]
    weights = censored * precisions / members.total(censored * precisions)
    means, variances, covariances = _posterior(engine, parameters, truth, pseudo, members, weights)
    loadings, own = _one_factor(members, weights, variances, covariances)

    # Without its pseudo-observation, a row's predictor is N(centre + slope z, spread).
    kept = np.maximum(1 - precisions * own, 1e-6)
    # The pseudo-observations cannot say more of z than the posterior knows.
    loadings /= np.sqrt(np.maximum(members.total(precisions * loadings**2 / kept), 1))
    centres, slopes, spreads = (means - shifts * own) / kept, loadings / kept, own / kept
    # As a function of z, a pseudo-observation is exp(pull z - information z^2 / 2).
    informations, pulls = precisions * loadings * slopes, loadings * (shifts - precisions * centres)

    listed = jax.tree.map(lambda each: each[members.rows], truth)
    logs = listed.in_pieces(_at_nodes, parameters, centres, slopes, spreads, most=128)
    logs += np.outer(informations, _NODES**2 / 2) - np.outer(pulls, _NODES)
    sums = sparse.csr_array((np.ones(len(logs)), (members.groups, np.arange(len(logs)))))
    shares = special.softmax(sums @ logs - _NODES**2 / 2 + _LOG_WIDTHS, axis=1)
    mean = (shares @ _NODES)[members.groups]
    variance = (shares @ _NODES**2)[members.groups] - mean**2

    information, pull = members.total(censored * informations), members.total(censored * pulls)
    matters = censored & (variance > 1 + _NEGLIGIBLE) & (information > _NEGLIGIBLE)
    widening = (variance - 1) * loadings**2 / np.maximum(variances, 1e-300)
    order = np.flatnonzero(matters)[np.argsort(-widening[matters], kind="stable")]
    best = order[np.unique(members.rows[order], return_index=True)[1]]

    # Each keeps a share of its information, and all move by one step along z.
    mean, variance, information, pull = mean[best], variance[best], information[best], pull[best]
    share = np.maximum(1 - (1 - 1 / variance) / information, _NEGLIGIBLE)
    step = (mean * (1 - (1 - share) * information) + (1 - share) * pull) / (share * information)
    noise = (spreads[best] + 1 / precisions[best]) / share - spreads[best]
    values = shifts[best] / precisions[best] + step * slopes[best]
    result = np.array(pseudo)
    result[:, members.rows[best]] = 1 / noise, values / noise
    return PseudoObservations(*result)


def _patches(places: np.ndarray, is_low: np.ndarray, metric: Metric) -> np.ndarray:
    """A number for each place, which low ones share with their low neighbours."""
    count, xy = len(places), metric.coordinates(places)
    near = KDTree(xy).query(xy, range(1, min(_NEIGHBOURS + 1, count) + 1))[1]
    own, rank = np.nonzero(is_low[:, None] & is_low[near])
    links = sparse.coo_array((np.ones(len(own)), (own, near[own, rank])), (count, count))
    return csgraph.connected_components(links, directed=False)[1]


def _partitions(rows: Rows, censored: np.ndarray, used: np.ndarray) -> Iterator[np.ndarray]:
    """Each way to group the rows, as a number for each row. Near numbers are near groups."""
    sites, places = pd.factorize(rows.places)
    is_low = np.bincount(sites, censored & used) >= _LEAST_SHARE * np.bincount(sites, used)
    labels = [values for key, values in rows.inputs.items() if key.role == "label"]
    order = np.argsort(compact_order(places, _SOLVES).argsort()[sites], kind="stable")
    for each in (sites, _patches(places, is_low, rows.metric)[sites], *labels):
        numbers = np.empty(len(rows), int)
        numbers[order] = pd.factorize(each[order])[0]
        yield numbers
    yield from (values for key, values in rows.inputs.items() if key.role == "time")
    indicators = [each for each in rows.fixed.T if np.isin(each, [0, 1]).all()]
    yield from indicators
    yield combinations(indicators, len(rows))[0]


def _members(rows: Rows, censored: np.ndarray, used: np.ndarray) -> _Members:
    """The distinct groups that have several censored readings, and few others."""
    found, seen, columns = [np.zeros((3, 0), int)], set[bytes](), 0
    for partition in _partitions(rows, censored, used):
        codes = np.unique(partition, return_inverse=True)[1]
        counts, sizes = np.bincount(codes, censored & used), np.bincount(codes, used)
        chosen = np.flatnonzero(used & (counts >= np.maximum(_LEAST_SHARE * sizes, 2))[codes])
        before = len(seen)
        for _, positions in sorted(pd.Series(chosen).groupby(codes[chosen]).indices.items()):
            if (own := chosen[positions]).tobytes() not in seen:
                column = columns + (len(seen) - before) % _SOLVES
                found.append(np.array(np.broadcast_arrays(own, len(seen), column)))
                seen.add(own.tobytes())
        columns += min(len(seen) - before, _SOLVES)
    return _Members(*np.hstack(found))


def _posterior(
    engine: Engine,
    parameters: Parameters,
    truth: TrueLikelihood,
    pseudo: PseudoObservations,
    members: _Members,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each member's mean less the offset, variance, and covariance with its group's weighted mean.

    Kriging a column of data gives the posterior covariance times that column over the noise.
    """
    problem = engine.problem
    values, noise = truth.by_cell(pseudo, len(engine.observations.weights))
    conditional = engine.observing(values, noise).condition(parameters)
    examples, positions = np.unique(truth.cells[members.rows], return_inverse=True)
    rows = problem.cells.rows.take(examples)
    order = np.argsort(problem.times_of(rows), kind="stable")
    query = engine.query(rows.take(order), Part.whole(problem))
    positions = order.argsort()[positions]
    means, variances, _ = conditional.moments(query)

    # With random signs, what the other groups in a solve add tends to cancel.
    signs = np.random.default_rng(0).choice([-1, 1], members.groups.max() + 1)[members.groups]
    covariances, cells = np.empty(len(weights)), truth.cells[members.rows]
    for first in range(0, members.columns.max() + 1, _SOLVES):
        some = (first <= members.columns) & (members.columns < first + _SOLVES)
        columns, at = np.zeros((len(problem.cells.rows), _SOLVES)), members.columns[some] - first
        np.add.at(columns, (cells[some], at), (signs * weights * noise[cells])[some])
        covariances[some] = signs[some] * conditional.krige(columns, query)[positions[some], at]
    return (means - query.offset)[positions], variances[positions], covariances


def _one_factor(
    members: _Members, weights: np.ndarray, variances: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The loadings a and independent variances d of a factor analysis, by repeated substitution.

    They reproduce each row's variance, ``a^2 + d``, and its covariance with the weighted mean,
    ``a sum(w a) + w d``.
    """
    own, sds = np.zeros(len(weights)), np.sqrt(variances)
    for _ in range(20):
        shared = covariances - weights * own
        scale = np.sqrt(np.maximum(members.total(weights * shared), 0))
        loadings = np.divide(shared, scale, out=np.zeros(len(own)), where=scale > 0).clip(-sds, sds)
        own = np.maximum(variances - loadings**2, 0)
    return loadings, own


@jit
def _at_nodes(
    truth: TrueLikelihood, parameters: Parameters, centres: Array, slopes: Array, spreads: Array
) -> Array:
    given = centres + slopes * _NODES[:, None], spreads
    return truth.log_densities(parameters, given, given).T
