"""The `Engine` and `Conditional` seams.

An engine integrates the Gaussian terms of a `Problem` out. It gives a sampler the likelihood of the
hyperparameters, and for any one value of them a conditional: the normal posterior of the terms and
the coefficients. Neither knows models, fits, maps or the names of factors.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from bayesaq.algebra.keyed import combine, table_of_normals
from bayesaq.algebra.regression import Normal
from bayesaq.algebra.solvers.system import Cost
from bayesaq.engines.plan import BlockSizes, Plan, Simulations, Thresholds
from bayesaq.families.base import MeanAndVariance
from bayesaq.inference.modes import Mode
from bayesaq.inference.objectives import MarginalLikelihood, Score
from bayesaq.inference.thinning import Thinning
from bayesaq.latent.observations import Observations
from bayesaq.latent.problem import Kernels, Problem
from bayesaq.latent.rows import Rows
from bayesaq.programs.parameters import Parameters, Program
from bayesaq.runtime.resources import BoundedCache


@dataclass(frozen=True)
class Part:
    """A part of the predictor: some terms and coefficients, with or without the offset."""

    terms: Collection[int]
    coefficients: np.ndarray  #: a mask
    offset: bool

    @classmethod
    def whole(cls, problem: Problem) -> Self:
        return cls(range(len(problem.terms)), np.ones(problem.coefficients, bool), True)


class Query:
    """A part of the predictor at some rows, which are sorted by their time on the axis.

    An engine's own kind holds all that does not depend on the hyperparameters, such as distances,
    so that its conditionals share that work.
    """

    def __init__(self, rows: Rows, part: Part) -> None:
        self.rows, self.part = rows, part
        self.fixed, self.offset = rows.fixed * part.coefficients, rows.offset * part.offset


class RowMoments(NamedTuple):
    """The posterior of each of a query's rows."""

    mean: np.ndarray
    variance: np.ndarray
    #: Its covariance with each coefficient, ``(rows, coefficients)``, if that was asked for.
    with_coefficients: np.ndarray | None = None


class HeldOutGroup(NamedTuple):
    """The predictor at a group of training rows, given all other rows."""

    mean: np.ndarray
    variance: np.ndarray
    #: The log density of the group's readings, up to a constant, if the engine has it at no cost.
    log_density: float = np.nan


class Stream(IntEnum):
    """The independent sources of randomness in a draw."""

    STATE, REMAINDER, READINGS, COEFFICIENTS, AIR, INSTRUMENT = range(6)


@dataclass(frozen=True)
class DrawBatch:
    """The random numbers of some joint draws.

    Each is a hash of the draw's key and of what it belongs to, so a draw is one surface whichever
    rows are asked for.

    Attributes
    ----------
    keys
        One for each draw.
    seed
        Fixes the frequencies of Fourier features, which these draws share.
    width
        Solvers see this many draws, whatever their real number, so that they compile once.
    coefficients
        ``(coefficients, draws)``, if the draws are to have these.
    member, numbers
        Which member of the mixture these draws belong to, and which of all the draws they are.
    """

    keys: np.ndarray
    seed: int
    width: int = 0
    coefficients: np.ndarray | None = None
    member: int = 0
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def white(self, stream: Stream, keys: np.ndarray) -> np.ndarray:
        """Independent standard normals, ``(keys, draws)``."""
        return table_of_normals(combine(stream, keys), self.keys, float)

    def draw_coefficients(self, distribution: Normal) -> np.ndarray:
        """The given coefficients, or else draws of them: ``(coefficients, draws)``."""
        if self.coefficients is not None:
            return self.coefficients
        white = self.white(Stream.COEFFICIENTS, np.arange(distribution.root.shape[1]))
        return distribution.mean[:, None] + distribution.root @ white


@dataclass(frozen=True)
class Siblings:
    """A conditional's place among those that one prediction mixes over. They share their caches."""

    index: int = 0
    count: int = 1
    caches: dict[str, BoundedCache] = field(default_factory=dict)

    def cache(self, name: str, most_bytes: float) -> BoundedCache:
        """The cache of that name, whose keys should hold `index`."""
        return self.caches.setdefault(name, BoundedCache(most_bytes))


OwnQuery = TypeVar("OwnQuery", bound=Query)


class Conditional(ABC, Generic[OwnQuery]):
    """The posterior of the terms and the coefficients, at one value of the hyperparameters.

    "Cells" are those of the problem, and "columns" are ``(cells, columns)``.
    """

    def __init__(self, engine: "Engine", parameters: Parameters) -> None:
        #: The engine that can hide rows from it.
        self.origin, self.parameters = engine, parameters

    @abstractmethod
    def coefficients(self) -> Normal:
        """Their posterior."""

    def coefficient_covariance(self) -> np.ndarray:
        """Their covariance as `moments` counts it, which differs if that is simulated."""
        root = self.coefficients().root
        return root @ root.T

    @abstractmethod
    def means(self, query: OwnQuery) -> np.ndarray:
        """The mean of each row, which is much quicker than its variance."""

    @abstractmethod
    def moments(self, query: OwnQuery, with_coefficients: bool = False) -> RowMoments:
        """The mean and variance of each row."""

    @abstractmethod
    def covariance(self, left: OwnQuery, right: OwnQuery) -> np.ndarray:
        """The covariance of one query's rows with another's."""

    def variances_of_sums(self, query: OwnQuery, weights: sparse.csr_array) -> np.ndarray | None:
        """Those of ``weights @ rows``, if they are quicker to work out than to draw."""
        return None

    @abstractmethod
    def draws(self, queries: Sequence[OwnQuery], batch: DrawBatch) -> list[np.ndarray]:
        """Joint draws of several parts at the same rows: ``(rows, draws)`` for each."""

    @abstractmethod
    def krige(self, columns: np.ndarray, query: OwnQuery) -> np.ndarray:
        """How far each column would move the rows' means, were it the data less its prior mean."""

    @abstractmethod
    def explain(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the data tell of quantities that have these prior covariances with the cells.

        With S the cells' covariance, C the columns and r the data less its prior mean, this gives
        the shift of their mean, ``C' inv(S) r``, and the fall of their covariance, ``C' inv(S) C``.
        """

    @abstractmethod
    def simulate(self, batch: DrawBatch) -> np.ndarray:
        """Data from the prior, less its mean: ``(cells, draws)``."""

    def _without(self, rows: np.ndarray) -> tuple["Conditional", Query, np.ndarray]:
        """The posterior without some rows, their query, and each row's position in that."""
        problem, engine = self.origin.problem, self.origin.without(rows)
        order = np.argsort(problem.times_of(problem.rows)[rows], kind="stable")
        query = engine.query(problem.rows.take(rows[order]), Part.whole(problem))
        return engine.condition(self.parameters), query, order.argsort()

    def held_out(self, groups: Sequence[np.ndarray]) -> Iterator[HeldOutGroup]:
        """Leave-group-out: each group of training rows, given all the others."""
        for conditional, query, positions in map(self._without, groups):
            mean, variance, _ = conditional.moments(query)
            yield HeldOutGroup(mean[positions], variance[positions])

    def held_out_means(self, groups: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The means of `held_out`, which may be quicker."""
        return (each.mean for each in self.held_out(groups))


class Engine(ABC):
    """One problem, arranged for one algorithm. It never changes.

    Attributes
    ----------
    cost
        Of one evaluation of the likelihood.
    matrix_size
        That of its dense matrices, which decides how predictions are tiled.
    """

    #: Whether its predictions are smooth enough in space to be interpolated from a few places.
    interpolable = True
    #: The bytes that a conditional holds, if it is quick to make again and so may be dropped.
    conditional_bytes = 0.0

    def __init__(
        self,
        problem: Problem,
        kernels: Kernels,
        observations: Observations,
        cost: Cost,
        matrix_size: int,
    ) -> None:
        self.problem, self.kernels, self.observations = problem, kernels, observations
        self.cost, self.matrix_size = cost, matrix_size

    @abstractmethod
    def likelihood(self) -> MarginalLikelihood:
        """The likelihood of the hyperparameters, for evidence and for other samplers."""

    def score(self, seed: int) -> Score:
        """What a fit works from in place of `likelihood`, if the engine's offer has simulations."""
        raise NotImplementedError

    def log_likelihood(self, parameters: Parameters) -> float:
        """The likelihood's value at one point, for the evidence of a fit that had only a score."""
        raise NotImplementedError

    def state_at(self, parameters: Parameters) -> np.ndarray | None:
        """What its iterations settle on at some hyperparameters, if that is worth keeping."""
        return None

    def resumed(self, state: np.ndarray | None) -> Self:
        """With iterations that start from such a state."""
        return self

    @abstractmethod
    def restricted(self, parameters: Parameters) -> float:
        """The restricted (REML) log likelihood, in which the coefficients' prior is flat."""

    def tuned(self, program: Program) -> tuple["Engine", Mode | None]:
        """Ready for sampling, with any mode that was found on the way."""
        return self, None

    @abstractmethod
    def query(self, rows: Rows, part: Part) -> Query:
        """Prepare to predict a part of the predictor at rows that are sorted by time."""

    @abstractmethod
    def condition(self, parameters: Parameters, siblings: Siblings | None = None) -> Conditional:
        """The posterior at one value of the hyperparameters."""

    @abstractmethod
    def draw_prior(self, parameters: Parameters, query: Query, batch: DrawBatch) -> np.ndarray:
        """The predictor before any data, ``(rows, draws)``."""

    @abstractmethod
    def without(self, rows: np.ndarray) -> Self:
        """With some training rows hidden. Shapes stay, and the likelihood is off by a constant."""

    def observing(self, values: np.ndarray, variances: np.ndarray) -> Self:
        """With normal pseudo-observations of the predictor, less the offset, in each cell."""
        return self._with(observations=self.observations.observing(values, variances))

    def _with(self, **attributes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def _weights_without(self, rows: np.ndarray, share: float = 0.0) -> np.ndarray:
        weights = self.problem.weights.copy()
        weights[rows] *= share
        return weights

    def cavity_log_densities(
        self, parameters: Parameters, siblings: Siblings | None
    ) -> np.ndarray | None:
        """The log density of each reading given the others, if readings are not normal."""
        return None

    def cavities(self, parameters: Parameters, siblings: Siblings | None) -> MeanAndVariance | None:
        """The same for each row's predictor, less the offset: its mean and variance."""
        return None

    def closed_form_seconds(self, groups: Sequence[np.ndarray]) -> float:
        """The cost of `Conditional.held_out` with log densities. It is infinite without them."""
        return np.inf

    def tile_rows(self, conditionals: int) -> int:
        """How many rows a query should have at most, if so many conditionals share it."""
        return 70_000


class Unsuitable(NamedTuple):
    """Why an engine cannot take a problem."""

    reason: str


class Approximations(NamedTuple):
    """A sentence for each way in which an engine is not exact."""

    #: In the hyperparameters' likelihood, and in the mixture over them. Neither holds without any.
    likelihood: tuple[str, ...] = ()
    mixture: tuple[str, ...] = ()
    #: Given the hyperparameters.
    conditional: tuple[str, ...] = ()

    def adding(self, sentence: str) -> "Approximations":
        """With one more that holds given the hyperparameters."""
        return self._replace(conditional=(*self.conditional, sentence))


class Offer(NamedTuple):
    """What an engine would cost, and what it would approximate."""

    cost: Cost  #: of one evaluation of the objective
    setup_seconds: float  #: all else: compiling, and any work before the sampler starts
    matrix_size: int
    thinning: Thinning = Thinning()
    approximations: Approximations = Approximations()
    simulations: Simulations | None = None
    #: Whether it is worth looking for more modes than one. Much data leaves only one.
    multimodal: bool = True
    blocks: BlockSizes | None = None


class Template(NamedTuple):
    """The engine of a larger problem, whose shapes another may take, to share its compiled code."""

    engine: Engine
    spare_times: np.ndarray  #: those of its cells that the other lacks


class NamedEngine(Engine):
    """An engine that a plan can choose. It takes normal readings."""

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def offer(cls, problem: Problem, thresholds: Thresholds, dimension: int) -> Offer | Unsuitable:
        """Cost a problem with so many hyperparameters, in about the time that reading it takes."""

    @classmethod
    @abstractmethod
    def build(
        cls, problem: Problem, kernels: Kernels, plan: Plan, template: Template | None = None
    ) -> "NamedEngine":
        """Arrange a problem for which it made an offer."""


class EngineWrapper(Engine):
    """An engine that changes a part of what another does."""

    def __init__(self, inner: Engine) -> None:
        super().__init__(
            inner.problem, inner.kernels, inner.observations, inner.cost, inner.matrix_size
        )
        self.inner = inner
        self.interpolable, self.conditional_bytes = inner.interpolable, inner.conditional_bytes

    def likelihood(self) -> MarginalLikelihood:
        return self.inner.likelihood()

    def restricted(self, parameters: Parameters) -> float:
        return self.inner.restricted(parameters)

    def query(self, rows: Rows, part: Part) -> Query:
        return self.inner.query(rows, part)

    def draw_prior(self, parameters: Parameters, query: Query, batch: DrawBatch) -> np.ndarray:
        return self.inner.draw_prior(parameters, query, batch)

    def without(self, rows: np.ndarray) -> Self:
        inner = self.inner.without(rows)
        return self._with(inner=inner, observations=inner.observations)

    def tile_rows(self, conditionals: int) -> int:
        return self.inner.tile_rows(conditionals)
