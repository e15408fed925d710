"""What a program returns: Gaussian terms, coefficients and noise.

Terms only describe. They name columns and hold parameters, and the posterior layer evaluates them
at any rows.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

import jax

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.families import Noise
from bayesaq.algebra.regression import Normal

Kind: TypeAlias = Literal["matern", "exponential", "shaped", "iid", "ar1", "rw1", "rw2"]
SPATIAL = ("matern", "exponential", "shaped")
_STATIC = {"static": True}


class Input(NamedTuple):
    """What a factor reads from each row: its place, or a column of labels or times."""

    role: Literal["place", "label", "time"]
    column: str = ""


PLACE = Input("place")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Factor:
    """A unit-scale Gaussian process. Terms that hold the same object share its parameter."""

    kind: Kind = field(metadata=_STATIC)
    input: Input = field(metadata=_STATIC)
    parameter: Array = None  #: a range, a rho, or what `ShapedMatern` takes


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Term:
    """``sd * covariate * factor * factor ...``. Terms of one name are reported as their sum."""

    name: str = field(metadata=_STATIC)
    sd: Array
    factors: tuple[Factor, ...]
    covariate: str | None = field(default=None, metadata=_STATIC)


class Instruments(NamedTuple):
    """What tells of each row's noise. A group of -1 is unknown."""

    groups: Array
    known: Array  #: a variance that is added


class Gaussian(NamedTuple):
    """The predictor, which is offset + covariates @ coefficients + terms, and the noise."""

    terms: list[Term]
    coefficients: Normal
    noise_sds: Array  #: of each group of instruments
    noise_df: Array = None

    def variances(self, weights: Array, instruments: Instruments) -> Array:
        """Of some rows' noise."""
        sds = namespace(self.noise_sds, instruments.groups).asarray(self.noise_sds)
        return sds[instruments.groups if len(sds) > 1 else 0] ** 2 / weights + instruments.known

    def noise(self, weights: Array, instruments: Instruments) -> Noise:
        return Noise(self.variances(weights, instruments) ** 0.5, self.noise_df)


class Program(Protocol):
    """A NumPyro program that samples its hyperparameters and returns the model that they give.

    It is a pytree, so that its numbers reach compiled code as arguments.
    """

    @property
    def starts(self) -> dict[str, Array]:
        """For each sample site, the value from which the search for the mode begins."""

    def __call__(self) -> Gaussian: ...
