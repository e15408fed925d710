"""What every solver is given, and what it gives back.

The rows of data are ``y_i = sum_b loading_bi * x_b(unit_bi, time_i) + noise_i``. Each block b is a
Gaussian process with covariance ``K_b(unit, unit') * T_b(time, time')``. ``T_b`` is a centred
random walk or ``rho ** lag``, which covers static blocks (rho = 1) and fresh values at each time
(rho = 0). The *state* at a time is every block's value at every one of its units.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.temporal import Walk


@dataclass(frozen=True)
class Block:
    """How the rows load on one block."""

    size: int
    units: np.ndarray
    loadings: np.ndarray
    walk: Walk | None = None
    static: bool = False  #: whether rho is always one


@dataclass(frozen=True)
class Layout:
    """The structure that does not depend on hyperparameters. Blocks with a walk come last."""

    times: np.ndarray
    blocks: Sequence[Block]

    @property
    def size(self) -> int:
        """The length of the state."""
        return sum(block.size for block in self.blocks)


class System(NamedTuple):
    """The numbers that one value of the hyperparameters gives."""

    covariances: Sequence[Array]  #: K of each block
    rhos: Sequence[Array]  #: of each block without a walk
    noise: Array  #: the variance of each row


class Reduced(NamedTuple):
    """What a Gaussian likelihood needs. S is the rows' covariance, and Y is columns of data."""

    log_determinant: Array  #: of S
    gram: Array  #: Y' S^-1 Y


class Inverted(NamedTuple):
    """What each row's leave-one-out distribution needs."""

    reduced: Reduced
    solved: Array  #: S^-1 Y
    diagonal: Array  #: of S^-1


class Smoothed(NamedTuple):
    """The posterior of the state, given each column of data."""

    reduced: Reduced
    means: Array  #: (times, state, columns)
    covariances: Array  #: (times, state, state)


class Cost(NamedTuple):
    """Estimates by which a solver is chosen, and a job that is too large is refused."""

    seconds: float  #: for one likelihood
    memory: float  #: bytes, at the peak of smoothing


class Solver(Protocol):
    """A layout arranged for one algorithm: a pytree of arrays."""

    @classmethod
    def cost(cls, layout: Layout, columns: int) -> Cost: ...

    @classmethod
    def plan(cls, layout: Layout, wanted: np.ndarray | None = None) -> Self:
        """Arrange a layout. ``wanted`` holds the distinct times that `smooth` is to report."""

    def reduce(self, system: System, columns: Array) -> Reduced:
        """What a likelihood needs. JAX can trace and differentiate this."""

    def invert(self, system: System, columns: Array) -> Inverted:
        """`reduce`, with more for each row. JAX can trace and differentiate this too."""

    def means(self, system: System, columns: np.ndarray) -> tuple[Reduced, np.ndarray]:
        """`smooth` without the covariances, which may be much quicker."""

    def smooth(self, system: System, columns: np.ndarray) -> Smoothed:
        """The state at the wanted times, as NumPy arrays."""
