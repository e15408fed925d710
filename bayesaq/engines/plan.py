"""The plan of a fit: its engine, its cost, and every choice that changes a result.

All choices follow from the shape of the data, and none from the clock or the machine. The "seconds"
that they are made by are a count of work, in units that one core of a desktop takes a second for.
"""

import json
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple, Self

from bayesaq.inference.independence import ChainLengths
from bayesaq.inference.run import Sampler
from bayesaq.inference.scoring import ScoreSimulations
from bayesaq.inference.thinning import HYPER_POINTS, Thinning
from bayesaq.runtime import progress
from bayesaq.runtime.display import card

#: The methods that evaluate the likelihood itself, and not only its score.
SAMPLERS = ("independence", "nuts")


@dataclass(frozen=True)
class Thresholds:
    """The sizes at which a fit changes its method."""

    #: An exact engine is taken if its fit takes under so many seconds, or no other is quicker.
    exact_to_seconds: float = 30.0
    #: A sampler that was asked for has an exact engine under so many sites. From so many, a lone
    #: Matérn field on a given mesh is held on its vertices.
    many_sites: int = 1500

    #: The block engine's exact terms may have this rank, or more if that costs no more than a pass
    #: through the blocks.
    least_rank: int = 1200
    #: A block has so many rows, and twice as many neighbours. It grows while a pass is this quick.
    block_rows: int = 32
    block_pass_seconds: float = 0.04
    #: Predictions are made from so many rows around each patch, which has a quarter as many.
    patch_neighbours: int = 256
    #: No table of covariances has more units or times than this.
    most_tabled: int = 4000
    #: Solves are exact if that makes a step of the climb at most so many times as long.
    exact_solves_to_slowdown: float = 3.0
    #: Otherwise the neighbours are doubled until the mode moves by under so many sds, or a score
    #: takes over so many seconds and so many times as long.
    neighbours_to_sds: float = 0.15
    neighbours_to_seconds: float = 2.0
    neighbours_to_slowdown: float = 6.0
    #: The seconds for the posterior's shape, where the score is Vecchia's.
    local_shape_seconds: float = 6.0
    #: Predictions mix over as many hyper-points as so many seconds pay for.
    block_mixing_seconds: float = 6.0

    #: The panel engine needs so many sites, and to be so many times as quick as the block engine.
    panel_from_sites: int = 20
    panel_from_speedup: float = 2.0
    #: It mixes over so many hyper-points, up to so many sites and so many seconds for them all.
    panel_points: int = 8
    panel_mixes_to_sites: int = 120
    panel_mixes_to_seconds: float = 8.0
    #: Each of its joint draws takes a solve. Beyond so many seconds, the block engine draws.
    panel_draws_to_seconds: float = 0.1
    #: The seconds for an engine's simulations: at each step of a rough climb and of a careful one,
    #: at the mode, for the posterior's shape, and for the panel's predictive variances.
    rough_step_seconds: float = 0.15
    step_seconds: float = 0.4
    mode_seconds: float = 5.0
    shape_seconds: float = 20.0
    panel_variance_seconds: float = 2.5
    #: Its simulations share a random stream in batches of about so many cells.
    panel_batch_cells: int = 150_000

    #: The recommended terms take their form from so many rows. With several scales, or in blocks,
    #: their hyperparameters come from those rows too, if the fit would take over so many seconds.
    sampled_rows: int = 20_000
    sampled_from_seconds: float = 10.0

    #: The sparse engine mixes over so many hyper-points.
    sparse_points: int = 2
    #: With more sites, the exact kernel is quicker than a default mesh that is fine enough.
    mesh_to_sites: int = 150
    #: A mesh of more vertices is projected on a Krylov space.
    full_basis_to_vertices: int = 1200

    #: From so many sites, predictions of a field mix over 8 hyper-points, and over 4.
    eight_points_from_sites: int = 250
    four_points_from_sites: int = 600
    #: With so many sites and so many cells, the block engine's predictions are given their mean.
    one_point_from_sites: int = 120
    one_point_from_cells: int = 10_000
    #: A job is interpolated if it would take more seconds than this for each time.
    interpolate_from_seconds: float = 6.0

    #: The search for modes has 3 more pairs of starts, or 1, under these seconds for a likelihood.
    three_restarts_to_seconds: float = 2e-4
    one_restart_to_seconds: float = 0.05
    #: With more hyperparameters no proposal fits, so NUTS samples a likelihood that a score gave.
    proposals_to_dimension: int = 16
    #: Small models have the longest tails, and can afford the most draws.
    least_draws: int = 1200
    most_draws: int = 40_000
    #: Chains are lengthened until they reach these, and are otherwise left to NUTS.
    target_ess: float = 500
    target_r_hat: float = 1.009

    #: All noise is the instruments' if so many replicates do not scatter less, at this level.
    least_replicates: int = 5
    replicates_level: float = 0.01

    #: Validation holds rows out in closed form, up to so many rows.
    closed_form_to_rows: int = 6000
    #: A fold may reweight the fit's hyper-points, if this share of them stays effective.
    reweight_from_share: float = 0.33
    #: It may shift them, if this share does; or more, where the likelihood is cheap.
    shift_from_share: float = 0.65
    cheap_shift_from_share: float = 0.85
    #: Otherwise it takes a new importance sample of this effective size, or else is refitted.
    importance_sample_size: float = 50


class Simulations(NamedTuple):
    """How many data sets an engine simulates, in place of traces that it cannot afford."""

    score: ScoreSimulations
    variances: int  #: for the predictive variances
    batch: int  #: so many share one random stream


class BlockSizes(NamedTuple):
    """How the block engine arranges a problem."""

    rows: int  #: in each block
    neighbours: int  #: the earlier rows on which each block is conditioned
    climbing_neighbours: int  #: fewer do for a rough score, whose bias is measured
    most_neighbours: int  #: if a check shows that those are too few
    patch_neighbours: int  #: the rows around each patch, from which predictions inside it are made
    rank: int  #: of the terms that stay exact, at most
    tabled: int  #: up to so many units or times, a covariance is worked out as a whole table
    #: Whether conjugate gradients remove the approximation from means and scores.
    exact_solves: bool
    sweeps: int = 0  #: of expectation propagation, at each step of the climb


@dataclass(frozen=True, repr=False)
class Plan:
    """How a model is fitted. Get one from `Model.plan`, or as ``fit.plan``.

    Attributes
    ----------
    engine
        What integrates the Gaussian terms out: "dense", "kalman", "blocks", "panel" or "sparse".
    seconds
        The expected time of the fit, on one core. It is right to a factor of about three.
    gigabytes
        The expected peak of memory.
    approximations
        A sentence for each way in which the results are not those of the exact posterior.
    method
        The method that was asked for.
    propagates
        Whether expectation propagation stands in for a likelihood that is not normal.
    mesh
        Whether Matérn fields have no mesh, the given one, or one that a quick fit sizes.
    sampler
        How the hyperparameters are sampled.
    thinning
        How the engine thins the fit's hyper-points.
    matrix_size
        That of the engine's dense matrices, which decides how predictions are tiled.
    prediction_points
        Predictions, draws and maps mix over at most so many of them.
    simulations
        Those of an engine that simulates.
    blocks
        The sizes of the block engine.
    sampled_rows
        If not zero, the hyperparameters come from Vecchia's likelihood of at most so many rows,
        and the engine only predicts.
    draws_in_blocks
        Whether the block engine makes the joint draws, in place of the fit's own.
    thresholds
        The limits by which all this was chosen.
    """

    engine: str
    seconds: float
    gigabytes: float
    approximations: tuple[str, ...]
    method: str
    propagates: bool
    mesh: Literal["none", "given", "sized"]
    sampler: Sampler
    thinning: Thinning
    matrix_size: int
    prediction_points: int = HYPER_POINTS
    simulations: Simulations | None = None
    blocks: BlockSizes | None = None
    sampled_rows: int = 0
    draws_in_blocks: bool = False
    thresholds: Thresholds = Thresholds()

    @property
    def is_scored(self) -> bool:
        """Whether the likelihood is too dear, or of too many parameters, to evaluate at will."""
        return bool(self.simulations or self.sampled_rows)

    @property
    def climbs(self) -> bool:
        """Whether the hyperparameters' likelihood is approximated from its score."""
        return self.is_scored and self.method not in SAMPLERS

    @property
    def headline(self) -> str:
        """The engine, the time and the memory, in a sentence."""
        return (
            f"This fit will take roughly {progress.duration(max(self.seconds, 2))} and "
            f"{self.gigabytes:,.1f} GB, by the {self.engine} engine."
        )

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(f"- {each}" for each in self.approximations)])

    def _repr_html_(self) -> str:
        return card(self, *self.approximations)

    def to_json(self) -> str:
        """As text, for a saved fit."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """The inverse of `to_json`.

        Parameters
        ----------
        text
            As `to_json` wrote it.

        Returns
        -------
        Plan
        """
        fields = json.loads(text)
        method, chains, draws, restarts, lengths = fields["sampler"]
        fields["sampler"] = Sampler(method, chains, draws, restarts, ChainLengths(*lengths))
        if fields["simulations"]:
            score, variances, batch = fields["simulations"]
            fields["simulations"] = Simulations(ScoreSimulations(*score), variances, batch)
        if fields["blocks"]:
            fields["blocks"] = BlockSizes(*fields["blocks"])
        fields["approximations"] = tuple(fields["approximations"])
        fields["thinning"] = Thinning(*fields["thinning"])
        fields["thresholds"] = Thresholds(**fields["thresholds"])
        return cls(**fields)
