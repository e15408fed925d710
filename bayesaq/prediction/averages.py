"""A model's field, and the joint posterior of its averages over time at some places.

Averages a are linear in the field, so given the hyperparameters they and the readings y are jointly
normal, and ``Cov(a | y) = Cov(a) - Cov(a, y) inv(Cov(y)) Cov(y, a)``. This is block kriging.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, reduce
from typing import TypeAlias

import numpy as np
import pandas as pd

from bayesaq.algebra.arrays import cholesky
from bayesaq.algebra.kernels.base import Kernel, Prepared
from bayesaq.algebra.regression import Normal
from bayesaq.data.columns import combinations
from bayesaq.engines.base import Conditional, Part, Query
from bayesaq.errors import InputError
from bayesaq.factors.base import PLACE, SpatialField
from bayesaq.latent.problem import Problem
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Term

#: Relative to the prior variance, so that averages which are all but equal have a factor.
_JITTER = 1e-7
_Covariance: TypeAlias = Callable[[Sequence[Term]], np.ndarray]


def field_of(problem: Problem) -> Part:
    """The terms that are smooth in space, and depend on nothing else but time."""
    chosen = [
        index
        for index, term in enumerate(problem.terms)
        if isinstance(term.factors[0], SpatialField)
        and term.factors[0].inputs == (PLACE,)
        and all(factor.input.role != "label" for factor in term.factors)
        # A second-order walk's slope is a time too.
        and (term.is_known_anywhere or str(term.covariate).startswith("*"))
    ]
    if not chosen:
        raise InputError(
            "The model has no field for sites to follow. That takes a matern(), exponential(), "
            "space() or spacetime() which is known everywhere: one with sd_by, or multiplied by a "
            "covariate or by iid(), does not count. Fit one alone or with a time factor such as "
            "ar1(year)."
        )
    return Part(chosen, np.zeros(problem.coefficients, bool), False)


def _distinct(places: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray]:
    """Which of the distinct places each is, and those. A few repeats are not worth a copy."""
    positions, distinct = pd.factorize(places)
    return (positions, distinct) if len(distinct) < 0.8 * len(places) else (slice(None), places)


class Averages:
    """Each is the field at one place, averaged over time with its own weights.

    Parameters
    ----------
    problem
        Its fields are taken to have the exact kernel, and no mesh.
    examples
        The position of one of its cells at each of some times.
    weights
        ``(averages, times)``
    """

    def __init__(
        self,
        problem: Problem,
        field: Part,
        places: np.ndarray,
        examples: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.problem, self.field, self.places = problem, field, places
        self.examples, self.weights = examples, weights
        self._times, self._kernels = problem.cells.rows.take(examples), problem.kernels()

    def rows(self) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The rows that are averaged, with each one's average and weight."""
        owners, time_index = np.nonzero(self.weights)
        rows = self._times.take(time_index).moved(self.places[owners])
        return rows, owners, self.weights[owners, time_index]

    @cached_property
    def _everywhere(self) -> Rows:
        """Each average's place at each time."""
        count = len(self.examples)
        return self._times.take(np.tile(np.arange(count), len(self.places))).moved(
            self.places.repeat(count)
        )

    def _loaded_weights(self, term: Term) -> np.ndarray:
        return self.weights * self._everywhere.loading(term.covariate).reshape(self.weights.shape)

    def _along(self, term: Term, rows: Rows) -> np.ndarray:
        """A term's covariance in time, without the rows' own loadings: ``(rows, averages)``.

        If all the rows are alike, it has one.
        """
        factors = term.factors[1:]
        time_index, firsts = combinations((rows.inputs[x.input] for x in factors), len(rows))
        along = np.full((len(firsts), len(self._times)), term.sd**2)
        for factor in factors:
            times = rows.inputs[factor.input][firsts], self._times.inputs[factor.input]
            along = along * self._kernels(factor).between(*times)(term.argument(factor))
        return (along @ self._loaded_weights(term).T)[time_index if len(firsts) > 1 else [0]]

    def _covariance(
        self, places: np.ndarray, indices: Sequence[int], along: Callable[[Term], np.ndarray]
    ) -> _Covariance:
        """The prior covariance of some terms at some places with the averages."""
        (left, lefts), (right, rights) = _distinct(places), _distinct(self.places)

        @cache
        def prepared(kernel: Kernel) -> Prepared:
            return kernel.between(lefts, rights)

        def covariance(terms: Sequence[Term]) -> np.ndarray:
            arguments, parts = {terms[k].factors[0]: terms[k].arguments[0] for k in indices}, []
            for space, argument in arguments.items():
                across = prepared(self._kernels(space))(argument)[:, right][left]
                in_time = sum(along(terms[i]) for i in indices if terms[i].factors[0] == space)
                parts.append(across * in_time)
            return reduce(np.add, parts) if parts else np.zeros((len(places), len(self.places)))

        return covariance

    def _with(self, rows: Rows, part: Part) -> _Covariance:
        indices = [index for index in self.field.terms if index in part.terms]

        def along(term: Term) -> np.ndarray:
            found = self._along(term, rows)
            return found * rows.loading(term.covariate)[:, None] if term.covariate else found

        return self._covariance(rows.places, indices, along)

    @cached_property
    def prior(self) -> _Covariance:
        """Their covariance before any data, as a function of the terms."""

        def along(term: Term) -> np.ndarray:
            by_time = self._along(term, self._times)
            return self._loaded_weights(term) @ np.broadcast_to(by_time, self.weights.T.shape)

        return self._covariance(self.places, list(self.field.terms), along)

    @cached_property
    def _with_data(self) -> _Covariance:
        return self._with(self.problem.cells.rows, self.field)

    def posterior(self, conditional: Conditional) -> tuple[Normal, float]:
        """Their distribution given the data, and the root of their mean prior variance."""
        terms = conditional.parameters.terms
        prior, (mean, explained) = self.prior(terms), conditional.explain(self._with_data(terms))
        variance = prior.diagonal().mean()
        root = cholesky(prior - explained + _JITTER * variance * np.eye(len(prior)))
        return Normal(mean, root), float(np.sqrt(variance))

    def covariance_with(self, query: Query) -> Callable[[Conditional], np.ndarray]:
        """The posterior covariance of a query's rows with the averages."""
        prior = self._with(query.rows, query.part)

        def covariance(conditional: Conditional) -> np.ndarray:
            terms = conditional.parameters.terms
            result = prior(terms)
            result -= conditional.krige(self._with_data(terms), query)
            return result

        return covariance
