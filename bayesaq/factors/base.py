"""The `Factor` seam: one covariance function, which describes itself.

A Gaussian term is ``sd * covariate * factor * factor ...``, and its covariance is the product of
its factors' kernels. A factor says what it reads from each row, which hyperparameters it has, and
which kernel it stands for. Engines never ask for its name. They ask for abilities, which are the
subclasses below.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import jax
import numpy as np

from bayesaq.algebra.arrays import Array
from bayesaq.algebra.kernels.base import Isotropic, Kernel
from bayesaq.algebra.kernels.spde import Elements
from bayesaq.errors import InputError
from bayesaq.metrics import FLAT, Metric
from bayesaq.priors.hyperparameter import DataScales, Hyperparameter


class Input(NamedTuple):
    """What a factor reads from each row: its place, or a column of labels, times or numbers.

    Places are complex numbers, labels are integer keys, times are in steps, and a covariate is
    standardised by its mean and sd in the training rows. A row of a joint model also has the
    number of its response.
    """

    role: Literal["place", "label", "time", "covariate", "response"]
    column: str = ""


PLACE, RESPONSE = Input("place"), Input("response")
#: Some rows, as the values of each input.
Inputs: TypeAlias = Mapping[Input, np.ndarray]


class FactorCall(Protocol):
    """A factor as a formula writes it, such as ``matern(nu=2.5)``."""

    def literal(self, option: str, default: object = None) -> object:
        """The number, text or truth value that an option spells out."""

    def covariates(self, option: str) -> tuple[str, ...]:
        """The covariates that an option lists, as in ``a``, ``a + log(b)`` or ``[a, b]``."""

    def error(self, problem: str) -> InputError:
        """An error that quotes the call, followed by the problem."""


class KernelContext(NamedTuple):
    """What a model's data and mesh contribute to its kernels."""

    times: Mapping[str, np.ndarray]  #: the distinct training times of each time column, in steps
    matern: Kernel  #: the Matérn kernel of smoothness 1: exact, or on the model's mesh
    elements: Elements | None = None  #: that mesh, where the field is held on its vertices
    metric: Metric = FLAT  #: of the places


@dataclass(frozen=True)
class Factor(ABC):
    """A Gaussian process of unit scale. Terms that hold equal factors share their hyperparameters.

    Attributes
    ----------
    input
        What it varies over.
    prefix
        The start of its hyperparameters' names: ``"matern"`` gives ``matern_range``.
    """

    input: Input
    prefix: str = ""

    #: Its name in formulas.
    keyword: ClassVar[str]
    #: The options of that call, beside ``name`` and a time factor's ``step``.
    options: ClassVar[tuple[str, ...]] = ()
    #: "place" takes no column, "time" takes one, and "labels" takes a column or else the sites.
    varies_over: ClassVar[Literal["place", "labels", "time"]]
    #: How many distinct values of its input the data must have.
    least_values: ClassVar[int] = 2

    @classmethod
    def from_call(cls, call: FactorCall, input: Input, prefix: str) -> "Factor":
        """The factor that a call in a formula stands for."""
        return cls(input, prefix) if cls(input).suffixes else cls(input)

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The ends of its hyperparameters' names."""
        return ()

    @property
    def names(self) -> list[str]:
        """Its hyperparameters' full names."""
        return [f"{self.prefix}_{suffix}" for suffix in self.suffixes]

    @property
    def inputs(self) -> tuple[Input, ...]:
        """All that it reads from a row."""
        return (self.input,)

    @property
    def option_texts(self) -> list[str]:
        """Its options as a formula writes them, such as ``["nu=2.5"]``."""
        return []

    def hyperparameters(self, scales: DataScales) -> list[Hyperparameter]:
        """One for each of `suffixes`."""
        return []

    def parameter(self, values: Mapping[str, Array]) -> Array:
        """What its kernel takes, from values by name: nothing, one number, or a tuple of them."""
        own = tuple(values[name] for name in self.names)
        if len(own) > 1:
            return own
        return own[0] if own else None

    def sds(self, parameter: Array) -> tuple[Array, ...]:
        """Any sds among what `parameter` gave."""
        return ()

    def points(self, inputs: Inputs) -> np.ndarray:
        """What its kernel takes for some rows: a value for each, or a row of values."""
        if len(self.inputs) == 1:
            return inputs[self.input]
        return np.column_stack([inputs[each] for each in self.inputs])

    @abstractmethod
    def kernel(self, context: KernelContext) -> Kernel:
        """Its covariance function."""

    def typical_size(self, scales: DataScales) -> float:
        """Roughly its sd over the training rows, by which the start of a term's sd is divided."""
        return 1.0

    def derived(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """More quantities for the summary, from draws of the hyperparameters by name."""
        return {}


@dataclass(frozen=True)
class SpatialField(Factor):
    """A process that is continuous in space, and has a range.

    A stationary, isotropic one needs only a `keyword` and a `correlation`.
    """

    varies_over = "place"
    #: Whether its covariance depends on the gap between two places alone, with a variance of one.
    #: Only then are large maps interpolated.
    stationary: ClassVar[bool] = True

    @staticmethod
    def correlation(distance: Array, range_: Array) -> Array:
        """The correlation at some distances in km, which is about 0.14 at the range."""
        raise NotImplementedError

    @property
    def suffixes(self) -> tuple[str, ...]:
        return ("range",)

    @property
    def uses_mesh(self) -> bool:
        """Whether its kernel comes from the model's mesh, if that has one."""
        return False

    def hyperparameters(self, scales: DataScales) -> list[Hyperparameter]:
        return [Hyperparameter.range(scales.extent)]

    def kernel(self, context: KernelContext) -> Kernel:
        if not np.isclose(at_zero := self.correlation(np.zeros(1), 1.0)[0], 1):
            raise InputError(f"The correlation of {self.keyword}() is {at_zero:g} at 0 km, not 1.")
        try:
            jax.eval_shape(self.correlation, np.ones(1), 1.0)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"JAX cannot trace the correlation of {self.keyword}(). Take its functions from "
                "bayesaq.algebra.arrays.namespace(distance, range_), and branch only with where()."
            ) from error
        return Isotropic(self.correlation)

    def range(self, parameter: Array) -> float:
        """The range in km, from what `parameter` gave."""
        return float(np.ravel(parameter)[0])


class SparsePrecision:
    """The ability of a field to be a Gaussian Markov random field on the mesh's vertices."""


class Markov(ABC):
    """The ability of a time factor to be a first-order autoregression."""

    @abstractmethod
    def rho(self, parameter: Array) -> Array:
        """Its correlation after one step."""


class WhiteNoise(Markov):
    """The ability to have unrelated values at distinct points."""

    def rho(self, parameter: Array) -> Array:
        return 0.0


class Integrated:
    """The ability of a time factor to be white noise, summed ``order`` times, and then centred."""

    order: ClassVar[int]
