"""The two ways in which an engine can tell what the data say of the hyperparameters."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.system import Cost
from bayesaq.programs.parameters import Parameters


class TracedLikelihood(Protocol):
    """A pytree that JAX can trace and differentiate."""

    def __call__(self, parameters: Parameters) -> tuple[Array, Normal]:
        """The log marginal likelihood, and the posterior of the coefficients."""


class MarginalLikelihood(NamedTuple):
    """The likelihood with the Gaussian terms integrated out, and what a sampler should know."""

    function: TracedLikelihood
    coefficients: int
    cost: Cost
    #: Whether the search for the mode may take long steps within a box, as it can where the
    #: likelihood is as cheap and as sound far from the mode as near it.
    use_box_bounds: bool


class Score(Protocol):
    """A likelihood that is known by its gradient (the score) and its information, not its value."""

    @property
    def state(self) -> np.ndarray | None:
        """Where the engine's own iterations have come to, as `Engine.resumed` takes it."""

    @property
    def slowdown(self) -> float:
        """How many times as long as planned a rough score has come to take."""

    def move(
        self, here: Parameters, nearby: Sequence[Parameters], step: float, tolerance: float
    ) -> None:
        """Go to some hyperparameters. ``nearby`` are one step further along each of them."""

    def gradient(self, simulations: int, final: bool = False) -> np.ndarray:
        """The score, from so many simulations if it takes any.

        A ``final`` one is as exact as the engine can afford, and no later call starts from it.
        """

    def information(self, tolerance: float) -> np.ndarray:
        """The average of the observed and the expected information."""
