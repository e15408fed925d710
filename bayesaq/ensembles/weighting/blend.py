"""Stacked generalisation with spatially varying coefficients.

The readings are regressed on the learners' out-of-fold predictions p_k,

    y_i = sum_k w_k(s_i, z_i) p_ik + b(s_i, z_i) + noise_i,

where the weights w and the bias b may vary with the place s and with modifiers z. `forms` states
the terms, and `bayesaq.algebra.solvers.weight_space` integrates them out.

References
----------
Wolpert, D. H. (1992). Stacked generalization. Neural Networks, 5, 241-259.
Gelfand, A. E., Kim, H.-J., Sirmans, C. F. and Banerjee, S. (2003). Spatial modeling with spatially
varying coefficient processes. Journal of the American Statistical Association, 98, 387-396.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpyro.distributions import Distribution

from bayesaq.algebra.keyed import combine, normals
from bayesaq.algebra.solvers.weight_space import Fields, Local, Posterior, Sums, WeightedRows
from bayesaq.ensembles.inputs import Points, by_place, pieces, site_membership
from bayesaq.ensembles.weighting.fields import Basis, KeyedNoise, choose_knots
from bayesaq.ensembles.weighting.forms import BlendDesign, BlendInputs, Stack
from bayesaq.ensembles.weighting.hyperparameters import Values, infer
from bayesaq.factors.base import SpatialField
from bayesaq.factors.matern import GeneralMatern
from bayesaq.geography.plane import diameter
from bayesaq.metrics import FLAT, Metric
from bayesaq.programs.parameters import Parameters
from bayesaq.programs.program import FormulaProgram
from bayesaq.runtime.resources import check_memory

_ROWS, _PLACES = 4096, 256
#: The most basis functions in all the fields together: to predict, and to find hyperparameters.
_BASIS, _ROUGH_BASIS = 1400, 256
#: With more sites, the hyperparameters are so well known that predictions take their mode.
_MIXED_SITES = 150


class BlendRows(NamedTuple):
    """Rows with readings, whose noise has a variance in proportion to ``1 / weights``."""

    evidence: BlendInputs
    values: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "BlendRows":
        return BlendRows(self.evidence.take(rows), self.values[rows], self.weights[rows])


class KnotBasis:
    """The Gaussian terms' basis functions on the knots, evaluated at some places."""

    def __init__(self, knots: np.ndarray, places: np.ndarray, metric: Metric) -> None:
        self._knots, self._places, self._bases = knots, places, dict[str, Basis]()
        self._metric = metric

    def __call__(self, parameters: Parameters) -> Fields:
        width = 1 + max((int(term.covariate or 0) for term in parameters.terms), default=0)
        spatial = any(isinstance(term.factors[0], SpatialField) for term in parameters.terms)
        bases = np.zeros((len(self._places), width, len(self._knots) if spatial else 0))
        variances = np.zeros(bases.shape[:2])
        for term in parameters.terms:
            (factor,), loading, rest = term.factors, int(term.covariate or 0), 1.0
            if isinstance(factor, SpatialField):
                if term.name not in self._bases:
                    shaped = isinstance(factor, GeneralMatern)
                    self._bases[term.name] = Basis(self._knots, self._places, shaped, self._metric)
                weights, rest = self._bases[term.name](term.argument(factor))  # type: ignore[assignment]
                np.multiply(weights, term.sd, out=bases[:, loading])
            variances[:, loading] += term.sd**2 * rest
        return Fields(bases, variances)


def _design(form: Stack, evidence: BlendInputs) -> BlendDesign:
    return form.design(evidence, evidence.predictions.mean(axis=1))


def _slope(learner: int, form: Stack, evidence: BlendInputs) -> BlendDesign:
    """The design's derivative in one learner's prediction, at a given concentration."""
    level, step = evidence.predictions.mean(axis=1), 1e-3 * form.error
    nudged = evidence.predictions + step * np.eye(form.learners)[learner]
    after, before = (
        form.design(x, level) for x in (evidence._replace(predictions=nudged), evidence)
    )
    return BlendDesign(*((x - y) / step for x, y in zip(after, before, strict=True)))


def _mixed(means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of a mixture with equal weights over the hyperparameter values."""
    return means.mean(axis=0), np.sqrt(np.maximum(variances, 0).mean(axis=0) + means.var(axis=0))


def _sums(form: Stack, training: BlendRows, sites: np.ndarray) -> Sums:
    def rows(some: BlendRows) -> WeightedRows:
        offset, loadings, columns = _design(form, some.evidence)
        own = np.searchsorted(sites, some.evidence.points.places)
        return WeightedRows(
            own, loadings, np.column_stack([columns, some.values - offset]), some.weights
        )

    return Sums.of(
        (rows(training.take(x)) for x in pieces(len(training.values), _ROWS)), len(sites)
    )


def _solve(sums: Sums, ground: KnotBasis, parameters: Parameters) -> Posterior:
    sds = np.linalg.norm(parameters.coefficients.root, axis=1)
    return Posterior(sums, ground(parameters), sds, parameters.noise_sds[0])


def program_of(
    form: Stack, sites: np.ndarray, priors: Mapping[str, Distribution | float], metric: Metric
) -> FormulaProgram:
    """The NumPyro program, which samples the hyperparameters and returns the terms."""
    defaults = form.defaults(form.learners, form.error, round(diameter(sites, metric), 3))
    chosen = {name: each.prior for name, each in defaults.items()} | dict(priors)
    return FormulaProgram.of(form.structure(), chosen, {k: x.start for k, x in defaults.items()})


@dataclass(frozen=True)
class Blend:
    """The posterior of the weights, for each of a few values of the hyperparameters."""

    form: Stack
    sites: np.ndarray
    knots: np.ndarray
    sums: Sums
    members: list[Values]
    metric: Metric = FLAT  #: of the sites and the knots

    @classmethod
    def given(
        cls, form: Stack, training: BlendRows, members: list[Values], rough: bool = False
    ) -> Self:
        """Condition on some rows. A ``rough`` blend has fewer knots."""
        sites = np.unique(training.evidence.points.places)
        count = min((_ROUGH_BASIS if rough else _BASIS) // form.learners, 150 if rough else 400)
        check_memory(
            24.0 * len(sites) * count * form.learners,
            f"A blend at {len(sites):,} sites",
            "Average the readings of nearby places first.",
        )
        metric = training.evidence.points.metric
        knots = choose_knots(sites, count, metric)
        return cls(form, sites, knots, _sums(form, training, sites), members, metric)

    def tuned(
        self, program: FormulaProgram, rng: np.random.Generator, advance: Callable[[float], None]
    ) -> tuple[Self, Mapping[str, np.ndarray], list[str]]:
        """With its hyperparameters inferred, draws of those, and any that did not settle."""
        ground = KnotBasis(self.knots, self.sites, self.metric)

        def likelihood(values: Values) -> float:
            advance(1)
            return _solve(self.sums, ground, program.structure(values)).log_likelihood

        members, draws, rising = infer(program, likelihood, len(self.sites) <= _MIXED_SITES, rng)
        return replace(self, members=members), draws, rising

    @cached_property
    def _posteriors(self) -> list[tuple[Parameters, Posterior]]:
        ground = KnotBasis(self.knots, self.sites, self.metric)
        runs = map(self.form.structure(), self.members)
        return [(each, _solve(self.sums, ground, each)) for each in runs]

    def _locals(
        self, places: np.ndarray, as_new: bool, root: bool = True
    ) -> Iterator[tuple[Posterior, Local]]:
        """Each member's posterior at some places. A site's own effects fade out around it."""
        sites, degree = site_membership(places, self.sites, self.metric)
        near = np.flatnonzero(degree > 0) if not as_new else np.zeros(0, int)
        both = np.append(places, self.sites[sites[near]])
        ground, labels = (
            KnotBasis(self.knots, both, self.metric),
            np.append(np.full(len(places), -1), sites[near]),
        )
        for run, posterior in self._posteriors:
            parts = posterior.at(ground(run), labels, root)
            for part in parts:
                part[near] += ((part[len(places) :] - part[near]).T * degree[near]).T
            yield posterior, Local(*(part[: len(places)] for part in parts))

    def _moments(
        self, evidence: BlendInputs, designs: Sequence[Callable[..., BlendDesign]], as_new: bool
    ) -> np.ndarray:
        """Means and variances, ``(2, members, rows, designs)``."""
        result = np.empty((2, len(self.members), len(evidence.unseen), len(designs)))
        for places, rows, which in by_place(evidence.points.places, _PLACES):
            known = [(x, x.spreads(local)) for x, local in self._locals(places, as_new)]
            for some, (k, design) in product(pieces(len(rows), _ROWS), enumerate(designs)):
                offset, *parts = design(self.form, evidence.take(rows[some]))
                for member, (posterior, spreads) in enumerate(known):
                    mean, variance = posterior.moments(spreads, which[some], *parts)
                    result[:, member, rows[some], k] = offset + mean, np.maximum(variance, 0)
        return result

    def moments(self, evidence: BlendInputs) -> np.ndarray:
        """The blend's mean and variance, without noise: ``(2, members, rows)``.

        At a training site they include its own effects.
        """
        return self._moments(evidence, [_design], False)[..., 0]

    def means(self, evidence: BlendInputs) -> np.ndarray:
        """The posterior mean alone, which is much quicker."""
        result = np.empty(len(evidence.unseen))
        beta = np.mean([each.coefficients[0] for _, each in self._posteriors], axis=0)
        for places, rows, which in by_place(evidence.points.places, _ROWS):
            theta = np.mean([local.mean for _, local in self._locals(places, False, False)], 0)
            for some in pieces(len(rows), _ROWS):
                offset, loadings, columns = _design(self.form, evidence.take(rows[some]))
                local = np.vecdot(loadings, theta[which[some]])
                result[rows[some]] = offset + columns @ beta + local
        return result

    def weights(self, evidence: BlendInputs) -> tuple[np.ndarray, np.ndarray]:
        """How far the blend follows each learner: the mean and sd, ``(rows, learners)``.

        They leave out what is peculiar to single sites.
        """
        learners = range(self.form.learners)
        found = self._moments(evidence, [partial(_slope, k) for k in learners], True)
        own = np.array([each.get("site_weights_sd", 0) ** 2 for each in self.members])
        return _mixed(found[0], found[1] - own[:, None, None] * (1 - 1 / len(learners)))

    def overall_weights(self, evidence: BlendInputs) -> tuple[np.ndarray, np.ndarray]:
        """The weights far from any site, averaged over some rows: their mean and sd."""
        slopes = [_slope(k, self.form, evidence) for k in range(self.form.learners)]
        offsets, _, columns = (np.mean(each, axis=1) for each in zip(*slopes, strict=True))
        parts = [posterior.coefficients for _, posterior in self._posteriors]
        means = np.array([offsets + columns @ mean for mean, _ in parts])
        return _mixed(means, np.array([((columns @ root) ** 2).sum(axis=1) for _, root in parts]))

    def draws(self, evidence: BlendInputs, numbers: np.ndarray, noise: KeyedNoise) -> np.ndarray:
        """Joint draws, ``(draws, rows)``."""
        result = np.empty((len(numbers), len(evidence.unseen)))
        members = numbers % len(self.members)
        unknowns = self._posteriors[0][1].coefficients[1].shape[1]
        shared = normals(combine(noise.keys, np.arange(unknowns)[:, None]))
        for places, rows, which in by_place(evidence.points.places, _PLACES):
            offset, loadings, columns = _design(self.form, evidence.take(rows))
            static = Points(places, *np.zeros((2, len(places))))._replace(metric=self.metric)
            own = np.array(
                [noise.branch(2**32 + p).local(static).T for p in range(loadings.shape[1])]
            )
            for member, (posterior, local) in enumerate(self._locals(places, False)):
                chosen, (mean, root) = np.flatnonzero(members == member), posterior.coefficients
                spread = np.linalg.cholesky(local.own + 1e-30 * np.eye(len(own)))
                theta = local.mean[:, :, None] + local.root @ shared[:, chosen]
                theta += spread @ own[:, :, chosen].swapaxes(0, 1)
                values = offset[:, None] + columns @ (mean[:, None] + root @ shared[:, chosen])
                values += np.einsum("ip,ipk->ik", loadings, theta[which])
                result[np.ix_(chosen, rows)] = values.T
        return result
