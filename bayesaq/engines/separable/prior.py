"""A model's separable blocks, before any data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaq.algebra import lapack
from bayesaq.algebra.solvers.system import Layout
from bayesaq.algebra.vecchia.covariance import root_of
from bayesaq.latent.blocks import BlockCovariances, UnitBlock
from bayesaq.latent.observations import Observations
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.programs.parameters import Parameters


@dataclass(frozen=True)
class SeparableModel:
    """The blocks with their kernels. The layout may hold spare units and cells."""

    problem: Problem
    kernels: Kernels
    blocks: Sequence[UnitBlock]
    layout: Layout
    covariances: BlockCovariances


class BlockPrior:
    """The blocks at one value of the hyperparameters."""

    def __init__(
        self, model: SeparableModel, observations: Observations, parameters: Parameters
    ) -> None:
        self.model, self.parameters, self.terms = model, parameters, parameters.terms
        self.regression = observations.regression
        self.system = model.covariances.system(self.terms, observations.noise(parameters))

    @cached_property
    def roots(self) -> list[np.ndarray]:
        """The Cholesky factor of each block's covariance among its units."""
        return list(self._roots())

    def _roots(self) -> Iterator[np.ndarray]:
        for block, padded in zip(self.model.blocks, self.system.covariances, strict=False):
            yield root_of(padded[: block.size, : block.size])

    @cached_property
    def inverse_roots(self) -> list[np.ndarray]:
        """Only draws need the factors themselves, so those are not kept for this."""
        return [lapack.invert_lower(root) for root in self._roots()]

    def in_time(self, block: UnitBlock, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """A block's covariance between two sets of times on the axis."""
        if block.terms.along is None:
            return np.ones((len(left), len(right)))
        kernel = self.model.kernels(block.terms.along)
        return kernel.between(left, right)(block.terms.argument_along(self.terms))
