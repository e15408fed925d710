"""The siting of monitors, as a NumPyro program that shares its field with their readings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Laplace, LogNormal, Normal

from bayesaq.algebra.arrays import Array
from bayesaq.preferential.choices import Cells, Choices, Spells
from bayesaq.preferential.ground import EFFECT_SD

#: The prior sds of the effect of one sd of the field: on the log intensity, where nothing else
#: makes clusters and where much does, and on the log odds of staying.
_PREFERENCE_SD, _DOUBTFUL_SD, _RETENTION_SD = 2.0, 0.25, 1.0
#: The siting's own field has an sd over 2 with probability 0.05. A prior with a spike at zero
#: corrects a little more, but splits some posteriors into modes that chains cannot cross.
_CLUSTERING_SCALE = 2 / -np.log(0.05)


class Field(NamedTuple):
    """The normal distribution of the field's averages, in units of its prior sd."""

    mean: Array
    root: Array
    sd: Array  #: as a share of its usual value, so that priors hold in the data's units


def _white(name: str, *shape: int) -> Array:
    return numpyro.sample(name, Normal().expand(shape).to_event()).astype(jnp.float32)


def _clustering(cells: Cells) -> tuple[Array, Array]:
    """A Matérn field of the siting's own, for clusters unrelated to pollution, with its sd."""
    # The sd has a sign, so that chains pass through zero and need not explore a logarithm's tail.
    sd = numpyro.sample("clustering_sd", Laplace(0, _CLUSTERING_SCALE))
    range_ = numpyro.sample("clustering_range", LogNormal(jnp.log(cells.width / 4), 0.7))
    amplitudes = (1 / (8 / range_**2 + cells.frequencies)).at[0, 0].set(0)
    amplitudes = (sd * amplitudes / jnp.linalg.norm(amplitudes)).astype(jnp.float32)
    along_x, along_y = cells.waves
    return ((along_x @ (amplitudes * _white("waves", *amplitudes.shape))) * along_y).sum(axis=1), sd


def _openings(field: Array, sd: Array, choices: Choices) -> None:
    """A log-Gaussian Cox process in each epoch, given how many sites opened in it."""
    cells, nodes, log_areas = choices.cells, choices.nodes, choices.cells.log_areas
    clusters, own_sd = _clustering(cells) if cells.waves.size else (0 * log_areas, 0)
    # Clusters of the siting's own overlap the field by chance, so they call for more doubt.
    credence = _DOUBTFUL_SD + (_PREFERENCE_SD - _DOUBTFUL_SD) / (1 + 5 * own_sd**2)
    preference = numpyro.sample("preference", Normal(0, credence * sd))
    log_intensity = preference * field + clusters[nodes.cells]
    if len(choices.covariates):
        effects = numpyro.sample("effects", Normal(0, EFFECT_SD).expand(choices.covariates.shape))
        log_areas = jax.nn.logsumexp(cells.covariates @ effects, 1, where=cells.present)
        numpyro.factor("covariates", choices.covariates @ effects)
    log_masses = log_intensity + log_areas[nodes.cells] + nodes.log_shares
    totals = jax.nn.logsumexp(jnp.where(nodes.epochs, log_masses, -jnp.inf), axis=1)
    numpyro.factor("openings", nodes.openings @ (log_intensity - totals @ nodes.epochs))


def _closures(field: Array, sd: Array, spells: Spells) -> None:
    """From one period to the next, a site stays with odds that follow its field, less the usual."""
    exposure = spells.epochs * (spells.kept + spells.closed)[:, None]
    usual = spells.epochs @ (field @ exposure / jnp.maximum(exposure.sum(axis=0), 1))
    retention = numpyro.sample("retention", Normal(0, _RETENTION_SD * sd))
    log_odds = numpyro.sample("staying", Normal(2, 2.5)) + retention * (field - usual)
    stays, closes = jax.nn.log_sigmoid(log_odds), jax.nn.log_sigmoid(-log_odds)
    numpyro.factor("closures", spells.kept @ stays + spells.closed @ closes)


def siting(given_readings: Field, choices: Choices) -> None:
    """Where sites opened and which stayed, given the field.

    The joint model is ``p(field) p(readings | field) p(sites | field)``. Its first two factors are
    the field's distribution given the readings, which is normal, and this program adds the third.
    """
    mean, root, sd = given_readings
    field = mean + root @ _white("field", len(mean))
    nodes = len(choices.nodes.cells)
    _openings(field[:nodes], sd, choices)
    if len(choices.spells.kept):
        _closures(field[nodes:], sd, choices.spells)
