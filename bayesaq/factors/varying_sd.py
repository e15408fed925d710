"""A Matérn field whose sd follows covariates, which is ``matern(sd_by=elevation)`` in formulas.

With z the standardised covariates of a row, the field is ``exp(gamma' z) u(s)``, where u is a
stationary Matérn field. So its log sd is linear in the covariates, and its covariance is

    exp(gamma' z) exp(gamma' z') matern(s, s').

This is the non-stationary variance of Ingebrigtsen, Lindgren and Steinsland (2014, *Spatial
Statistics* 8, 20-38), with a constant range.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from jax.tree_util import Partial
from numpyro import distributions

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.kernels.base import Kernel, Local, Prepared
from bayesaq.algebra.keyed import Source
from bayesaq.factors.base import Factor, FactorCall, Input, KernelContext, SpatialField
from bayesaq.factors.matern import GeneralMatern
from bayesaq.metrics import Metric
from bayesaq.priors.hyperparameter import DataScales, Hyperparameter


def _sds(covariates: Array, slopes: Sequence[Array]) -> Array:
    xp = namespace(covariates, *slopes)
    return xp.exp(covariates @ xp.asarray(slopes))


def _scaled(covariance: Prepared, left: Array, right: Array, parameter: Array) -> Array:
    own, slopes = parameter
    return _sds(left, slopes)[:, None] * covariance(own) * _sds(right, slopes)


def _scaled_among(covariance: Local, covariates: Array, index: Array, parameter: Array) -> Array:
    return _scaled(partial(covariance, index), covariates[index], covariates[index], parameter)


class ScaledKernel(Kernel):
    """A spatial kernel, times an sd for each point.

    A point is a row: its place, and then its covariates. The parameter is a pair: that of the
    spatial kernel, and the slopes of the log sd.
    """

    def __init__(self, spatial: Kernel) -> None:
        self.spatial, self.width, self.is_local = spatial, spatial.width, spatial.is_local

    @property
    def remainder_kernel(self) -> Kernel:
        spatial = self.spatial.remainder_kernel
        return self if spatial is self.spatial else ScaledKernel(spatial)

    def on(self, metric: Metric) -> Kernel:
        return ScaledKernel(self.spatial.on(metric))

    def among(self, points: np.ndarray) -> Prepared:
        covariates = points[:, 1:].real
        return Partial(_scaled, self.spatial.among(points[:, 0]), covariates, covariates)

    def locally(self, points: np.ndarray) -> Local:
        return Partial(_scaled_among, self.spatial.locally(points[:, 0]), points[:, 1:].real)

    def between(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        covariance = self.spatial.between(left[:, 0], right[:, 0])
        return Partial(_scaled, covariance, left[:, 1:].real, right[:, 1:].real)

    def anywhere(self, left: np.ndarray, right: np.ndarray) -> Prepared:
        covariance = self.spatial.anywhere(left[:, 0], right[:, 0])
        return Partial(_scaled, covariance, left[:, 1:].real, right[:, 1:].real)

    def of_gaps(self, gaps: np.ndarray) -> Prepared:
        covariance = self.spatial.of_gaps(gaps)
        return lambda parameter: covariance(parameter[0])

    def variance(self, points: np.ndarray) -> Prepared:
        variance, covariates = self.spatial.variance(points[:, 0]), points[:, 1:].real
        return lambda parameter: variance(parameter[0]) * _sds(covariates, parameter[1]) ** 2

    def expect(self, parameters: Sequence[Array]) -> None:
        self.spatial.expect([own for own, _ in parameters])

    def realise(self, parameter: Array, points: np.ndarray, source: Source, key: int) -> np.ndarray:
        own, slopes = parameter
        values = self.spatial.realise(own, points[:, 0], source, key)
        return (values.T * _sds(points[:, 1:].real, slopes)).T


@dataclass(frozen=True)
class VaryingSd(SpatialField):
    """A Matérn field with a slope of its log sd for each covariate, by the covariate's own sd."""

    base: SpatialField = field(kw_only=True)
    covariates: tuple[str, ...] = field(kw_only=True)

    keyword = "matern"
    options = (*GeneralMatern.options, "sd_by")
    stationary = False

    @classmethod
    def from_call(cls, call: FactorCall, input: Input, prefix: str) -> Factor:
        base = GeneralMatern.from_call(call, input, prefix)
        assert isinstance(base, SpatialField)
        return cls(input, prefix, base=base, covariates=call.covariates("sd_by"))

    @property
    def suffixes(self) -> tuple[str, ...]:
        words = (re.sub(r"\W+", "_", each).strip("_") for each in self.covariates)
        return (*self.base.suffixes, *(f"sd_by_{each}" for each in words))

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.input, *(Input("covariate", each) for each in self.covariates))

    @property
    def option_texts(self) -> list[str]:
        return [*self.base.option_texts, f"sd_by=[{', '.join(self.covariates)}]"]

    @property
    def uses_mesh(self) -> bool:
        return self.base.uses_mesh

    def hyperparameters(self, scales: DataScales) -> list[Hyperparameter]:
        # One sd of a covariate seldom multiplies or divides the field's sd by more than e.
        slope = Hyperparameter("shape", distributions.Normal(0.0, 0.5), 0.0)
        return self.base.hyperparameters(scales) + [slope] * len(self.covariates)

    def parameter(self, values: Mapping[str, Array]) -> Array:
        slopes = tuple(values[name] for name in self.names[len(self.base.names) :])
        return self.base.parameter(values), slopes

    def kernel(self, context: KernelContext) -> Kernel:
        return ScaledKernel(self.base.kernel(context))

    def range(self, parameter: Array) -> float:
        return self.base.range(parameter[0])

    def derived(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self.base.derived(draws)
