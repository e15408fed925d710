"""What a program returns: Gaussian terms, coefficients and noise.

Terms only describe. They name columns and hold parameters, and the posterior layer evaluates them
at any rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.regression import Normal

Kind: TypeAlias = Literal["matern", "exponential", "iid", "ar1", "rw1", "rw2"]


class Input(NamedTuple):
    """What a factor reads from each row: its place, or a column of labels or times."""

    role: Literal["place", "label", "time"]
    column: str = ""


PLACE = Input("place")


@dataclass(frozen=True, eq=False)
class Factor:
    """A unit-scale Gaussian process. Terms that hold the same object share its parameter."""

    kind: Kind
    input: Input
    parameter: Array = None  #: a range or a rho


@dataclass(frozen=True, eq=False)
class Term:
    """``sd * covariate * factor * factor ...``. Terms of one name are reported as their sum."""

    name: str
    sd: Array
    factors: tuple[Factor, ...]
    covariate: str | None = None


class Gaussian(NamedTuple):
    """The transformed response is offset + covariates @ coefficients + terms + normal noise."""

    terms: list[Term]
    coefficients: Normal
    noise_sd: Array


#: A NumPyro program that samples its hyperparameters and returns the model that they give. It is
#: a pytree, so that its numbers reach compiled code as arguments. A sample site may carry
#: ``infer={"start": value}``, from which the search for the mode begins.
Program: TypeAlias = Callable[[], Gaussian]
