"""The terms that take few values, and the coefficients, integrated out of a sample of blocks.

Block after block sees the same levels of the sites, or the same trend, which must count as evidence
only once. So, as in the block engine, the cells are ``F u`` plus a remainder, with ``u ~ N(0, C)``.
Given the remainder's whitening W, and with ``G = F' W' W F``, u has the posterior covariance
``S = inv(inv(C) + G)`` and the mean ``m = S F' W' W y``. The score along a change dC is

    (a' dC a - trace((G - G S G) dC)) / 2,    a = F' W' W (y - F m).
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg, sparse

from bayesaq.algebra.kernels.base import Prepared
from bayesaq.algebra.vecchia.covariance import BlockDiagonal, root_of
from bayesaq.data.columns import combinations
from bayesaq.factors.base import Factor, Input
from bayesaq.latent.problem import Kernels
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters, Term

#: Terms that read the same inputs, and have the same loading, share their values.
_Group: TypeAlias = tuple[tuple[Input, ...], str | None]


def _group(term: Term) -> _Group:
    return tuple(key for factor in term.factors for key in factor.inputs), term.covariate


class FewValues(NamedTuple):
    """The posterior of u."""

    mean: np.ndarray
    root: np.ndarray  #: of S
    white_design: sparse.csr_array  #: W F
    gram: np.ndarray
    #: What integrating u out adds to the log density of the data less ``F m``.
    log_factor: float


def _among_knots(
    kernels: Kernels, knots: dict[_Group, Rows], factor: Factor, group: _Group
) -> Prepared:
    points = factor.points(knots[group].inputs)
    return kernels(factor).between(points, points)


class LowRank:
    """The groups of terms with the fewest values among some cells, up to a rank in all.

    Attributes
    ----------
    design
        F, whose last columns are the covariates.
    """

    def __init__(
        self, terms: Sequence[Term], cells: Rows, kernels: Kernels, most_rank: int
    ) -> None:
        self._knots, parts = dict[_Group, Rows](), []
        numbered = {
            group: combinations(cells.inputs[key] for key in group[0])
            for group in dict.fromkeys(map(_group, terms))
        }
        for group, (numbers, examples) in sorted(numbered.items(), key=lambda x: len(x[1][1])):
            if len(examples) <= min(most_rank, len(cells) // 3):
                self._knots[group], most_rank = cells.take(examples), most_rank - len(examples)
                entries = np.array(cells.loading(group[1])), numbers, np.arange(len(cells) + 1)
                parts.append(sparse.csr_array(entries))
        self.design = sparse.hstack([*parts, sparse.csr_array(cells.fixed)], format="csr")
        ends = np.cumsum([0, *(each.shape[1] for each in parts)])
        self._spans = dict(zip(self._knots, map(slice, ends, ends[1:]), strict=True))
        self._coefficients = slice(ends[-1], None)
        self._prepared = cache(partial(_among_knots, kernels, self._knots))

    def holds(self, term: Term) -> bool:
        """Whether the term is one of them."""
        return _group(term) in self._knots

    def _covariance(self, term: Term) -> np.ndarray:
        each = (self._prepared(x, _group(term))(term.argument(x)) for x in term.factors)
        return prod(each, start=term.sd**2)

    def posterior(
        self, parameters: Parameters, whitening: sparse.csr_array, data: np.ndarray
    ) -> FewValues:
        """Given data, less the coefficients' prior mean."""
        priors = (
            sum(self._covariance(x) for x in parameters.terms if _group(x) == group)
            for group in self._knots
        )
        root = BlockDiagonal([*map(root_of, priors), parameters.coefficients.root])
        white_design = whitening @ self.design
        gram = (white_design.T @ white_design).toarray()
        inner = root.transposed() @ (root.transposed() @ gram).T
        factor = linalg.cholesky(np.eye(len(inner)) + inner, lower=True, check_finite=False)
        inverse = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True).T
        spread = root @ inverse
        explained = spread.T @ (white_design.T @ (whitening @ data))
        log_factor = -np.sum((inverse @ explained) ** 2) / 2 - np.log(factor.diagonal()).sum()
        return FewValues(spread @ explained, spread, white_design, gram, float(log_factor))

    def _changes(self, here: Parameters, other: Parameters) -> Iterator[tuple[slice, np.ndarray]]:
        """How C changes, block by block."""
        for old, new in zip(here.terms, other.terms, strict=True):
            if self.holds(old) and old.differs_from(new):
                yield self._spans[_group(old)], self._covariance(new) - self._covariance(old)
        before, after = here.coefficients.root, other.coefficients.root
        if not np.array_equal(before, after):
            yield self._coefficients, after @ after.T - before @ before.T

    def derivatives(
        self, found: FewValues, errors: np.ndarray, here: Parameters, nearby: Sequence[Parameters]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For the step to each of ``nearby``: the change in the log likelihood, and ``W F dC a``.

        ``errors`` are ``W (y - F m)``.
        """
        slopes, half = found.white_design.T @ errors, found.gram @ found.root
        precision = found.gram - half @ half.T
        changes, moves = np.zeros(len(nearby)), np.zeros((len(slopes), len(nearby)))
        for k, other in enumerate(nearby):
            for span, change in self._changes(here, other):
                moves[span, k] += change @ slopes[span]
                changes[k] -= np.vdot(precision[span, span], change) / 2
        return changes + slopes @ moves / 2, found.white_design @ moves
