"""Choosing PLS kriging's covariates and scores by cross-validation inside the training rows.

This is the inner loop of nested cross-validation (Stone 1974; Varma and Simon 2006). Each option's
error is the sum of squares of its held-out kriging errors, with selection and PLS redone by fold.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from bayesaq.landuse import pls
from bayesaq.landuse.base import inner_folds
from bayesaq.landuse.covariance import KrigingResult, Lattice, held_out
from bayesaq.metrics import FLAT, Metric
from bayesaq.runtime.progress import Advance
from bayesaq.runtime.resources import check_memory

#: The numbers of variables that are tried, beside all of them.
SIZES = (0, 3, 5, 7, 10, 13, 16, 20, 25, 30, 60, 90, 120)
#: Inner cross-validation takes at most so many rows together.
_REGION = 500


class KrigingOptions(TypedDict):
    """The checked arguments of `PLSKriging`."""

    n_variables: int | str | None
    components: int | None
    compress: bool | None
    selection: str
    min_distinct: int
    bayesian: bool


class Option(NamedTuple):
    """One way to make the scores."""

    without: str  #: a category that is left out, or ""
    compressed: bool
    size: int
    components: int


def _least(errors: np.ndarray) -> int:
    """The position of the least error. The first option, which is the simplest, wins a tie."""
    return int(np.argmax(errors <= errors.min() * (1 + 1e-9)))


class Search:
    """Every option's scores, likelihood and inner cross-validated error.

    Parameters
    ----------
    places, x, y
        The training rows' places, candidate covariates and readings.
    options
        Those of `PLSKriging`.
    sizes
        The numbers of variables to try.
    omissions
        For each category to leave out in turn, its columns. "" stands for none.
    seed
        Sets the inner folds, and a random selection.
    metric
        That of the places.
    """

    def __init__(
        self,
        places: np.ndarray,
        x: np.ndarray,
        y: np.ndarray,
        options: KrigingOptions,
        sizes: Sequence[int],
        omissions: Mapping[str, Sequence[int]],
        seed: int,
        metric: Metric = FLAT,
    ) -> None:
        self.level, self.selection, self.seed = y.mean(), options["selection"], seed
        self.y, self.varied = y - self.level, np.flatnonzero(pls.varied(x, options["min_distinct"]))
        self.allowed = {name: np.setdiff1d(self.varied, own) for name, own in omissions.items()}
        self.sizes = sorted({min(size, len(self.varied)) for size in sizes})
        self.components = [2, 3] if options["components"] is None else [options["components"]]
        self.knees = {False: np.zeros(x.shape[1]), True: pls.knees(x)}
        if options["compress"] is not None or not self.knees[True][self.varied].any():
            del self.knees[not options["compress"]]
        self.x = {key: pls.compressed(x, knees) for key, knees in self.knees.items()}
        self.options = [
            Option(without, compressed, *rest)
            for compressed, without, *rest in product(
                self.x, self.allowed, self.sizes, self.components
            )
        ]
        self.projections, self.designs = self._designs(np.ones(len(y), bool))
        self.places, self.metric = places, metric

    def _designs(self, train: np.ndarray) -> tuple[list[pls.Projection], np.ndarray]:
        """Learn from some rows, and give all rows ones, scores and y: ``(rows, options, ...)``."""
        most = min(max(self.components), train.sum() - 4)
        projections, scores = list[pls.Projection](), []
        for x in self.x.values():
            moments, start = pls.Moments.of(x[train], self.y[train]), len(projections)
            for allowed in self.allowed.values():
                for columns in pls.select(moments, self.sizes, self.selection, allowed, self.seed):
                    whole = pls.project(moments, columns, most)
                    projections += [
                        whole._replace(weights=whole.weights[:, :count])
                        for count in self.components
                    ]
            weights = np.zeros((x.shape[1], len(projections) - start, most + 2))
            for k, (columns, _, own) in enumerate(projections[start:]):
                weights[columns, k, 1 : 1 + own.shape[1]] = own
            scores.append(np.tensordot(x - moments.means, weights, 1))
        designs = np.concatenate(scores, axis=1)
        designs[..., 0], designs[..., -1] = 1, self.y[:, None]
        return projections, designs

    def validate(self, sites: np.ndarray, advance: Advance = lambda _: None) -> None:
        """Sum each fold's squared `errors` with the selection and PLS redone, and `naive` without.

        Each option's range and nugget stay at its nearest node, and a large network is cut into
        regions. Neither moves an error much. ``advance`` counts to one.
        """
        lattice = Lattice(self.places, self.designs, _REGION, self.metric)
        folds = inner_folds(sites, self.seed)
        self.nodes, self.site_count = [], len(np.unique(sites))
        for k in range(len(self.options)):
            self.nodes.append(lattice.best_node(k))
            advance(0.5 / len(self.options))
        inner = [self._designs(~test)[1] for test in folds]
        self.errors, self.naive = np.zeros((len(folds), len(self.nodes))), np.zeros(len(self.nodes))
        for node in set(self.nodes):
            own, precisions = [each == node for each in self.nodes], lattice.precisions(node)
            fixed = held_out(precisions, self.designs[:, own])
            for errors, test, designs in zip(self.errors, folds, inner, strict=True):
                errors[own] = (held_out(precisions, designs[:, own])(test) ** 2).sum(axis=1)
                self.naive[own] += (fixed(test) ** 2).sum(axis=1)
            advance(0.5 * np.mean(own))

    def best(self, without: str = "", size: int | None = None) -> tuple[int, float]:
        """The option of least error, at one size or any, and what its sds are to be widened by."""
        size = None if size is None else min(size, len(self.varied))
        among = [
            k for k, x in enumerate(self.options) if x.without == without and size in (None, x.size)
        ]
        errors = self.errors[:, among]
        totals, count, floor = errors.sum(axis=0), self.site_count, 1e-10 * self.y @ self.y
        option = among[_least(totals)]
        # The least of many errors flatters, so each fold scores the option that the others prefer.
        nested = sum(own[_least(totals - own)] for own in errors)
        ratio = max((nested + floor) / (self.naive[option] + floor), 1)
        # Maximum likelihood spends no degrees of freedom on the coefficients or the covariance.
        ratio *= count / max(count - self.projections[option].weights.shape[1] - 4, 1)
        return option, float(np.sqrt(ratio))

    def krige(
        self, options: Sequence[int], places: np.ndarray, x: np.ndarray, polish: bool = False
    ) -> Iterator[KrigingResult]:
        """Maximise some options' exact likelihoods, and predict readings whose candidates are x."""
        lattice = Lattice(self.places, self.designs[:, options], metric=self.metric)
        for k, option in enumerate(options):
            knees = self.knees[self.options[option].compressed]
            scores = self.projections[option](pls.compressed(x, knees))
            design = np.zeros((len(places), self.designs.shape[2] - 1))
            design[:, 0], design[:, 1 : 1 + scores.shape[1]] = 1, scores
            top = lattice.maximum(k, self.nodes[option])
            top = lattice.polished(k, top) if polish else top
            kriged = lattice.krige(k, tuple(top), places, design)
            yield kriged._replace(means=kriged.means + self.level)

    def table(self) -> pd.DataFrame:
        """Each option's inner RMSE, on the model's scale."""
        table = pd.DataFrame(self.options).rename(columns={"size": "n_variables"})
        return table.drop(columns="without").assign(
            rmse=np.sqrt(self.errors.sum(axis=0) / len(self.y))
        )


def memory_needed(rows: int, columns: int, omissions: int = 1) -> float:
    """The bytes that a search takes, if the machine has them."""
    needed = 8.0 * (6 * rows**2 + 4 * columns**2 + 5 * rows * columns + 4000 * rows * omissions)
    check_memory(
        needed,
        f"Kriging {rows:,} readings on {columns:,} covariates",
        "Average each site's readings, offer fewer covariates, or fit one region at a time.",
    )
    return needed
