"""The siting of monitors, as a NumPyro program that shares its field with their readings.

This is the shared latent process model of Diggle, Menezes and Su (2010, *Applied Statistics* 59).
Given their number, sites open by a log-Gaussian Cox process with

    log intensity(s) = preference * S(s) + x(s)' effects + U(s),

where S is the field of the readings, and U is a Matérn field of the siting's own, as in Pati, Reich
and Dunson (2011, *Biometrika* 98). Closures follow a logistic regression on S. The preference and
the sd of U have their sampling prior here, and `shrinkage` reweights the draws to their real one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from numpyro.distributions import Laplace, Normal, StudentT

from bayesaq.algebra.arrays import Array
from bayesaq.preferential import shrinkage
from bayesaq.preferential.choices import QuadratureCells, SitingChoices, Spells
from bayesaq.preferential.domain import EFFECT_SD

#: The prior sds of the effect of one sd of the field: on the log intensity where the siting has no
#: field of its own, and on the log odds of staying.
_PREFERENCE_SD, _RETENTION_SD = 2.0, 1.0


class FieldPosterior(NamedTuple):
    """The normal distribution of the field's averages given the readings, in prior sds."""

    mean: Array
    root: Array  #: the Cholesky factor of the covariance
    sd: Array  #: as a share of its usual value, so that priors hold in the data's units


def _standard_normal(name: str, *shape: int) -> Array:
    return numpyro.sample(name, Normal().expand(shape).to_event()).astype(jnp.float32)


def _clustering_field(cells: QuadratureCells) -> Array:
    """A Matérn field of unit variance at the cells.

    It is the Hilbert-space approximation of Solin and Särkkä (2020): a sum of cosines, weighted by
    the root of the spectral density. On a lattice the sum is two small matrix products.
    """
    range_ = jnp.exp(numpyro.sample("log_clustering_range", Normal(jnp.log(cells.width / 4), 0.7)))
    amplitudes = (1 / (8 / range_**2 + cells.frequencies)).at[0, 0].set(0)
    amplitudes = (amplitudes / jnp.linalg.norm(amplitudes)).astype(jnp.float32)
    along_x, along_y = cells.waves
    coefficients = amplitudes * _standard_normal("waves", *amplitudes.shape)
    return (along_x @ coefficients @ along_y.T).ravel()[cells.on_lattice]


def _log_intensity(field: Array, sd: Array, choices: SitingChoices) -> Array:
    """What the two fields add to the log intensity at the nodes."""
    if not choices.cells.waves.size:
        return numpyro.sample("preference", Normal(0, _PREFERENCE_SD * sd)) * field
    scale = shrinkage.SAMPLING_PREFERENCE_SCALE * sd
    preference = numpyro.sample("preference", StudentT(shrinkage.SAMPLING_DF, 0, scale))
    # The sd has a sign, so that chains pass through zero and need not explore a logarithm's tail.
    own_sd = numpyro.sample("clustering_sd", Laplace(0, shrinkage.SAMPLING_CLUSTERING_SCALE))
    return preference * field + own_sd * _clustering_field(choices.cells)[choices.nodes.cells]


def _openings(field: Array, sd: Array, choices: SitingChoices) -> None:
    """A log-Gaussian Cox process in each epoch, given how many sites opened in it."""
    cells, nodes, log_areas = choices.cells, choices.nodes, choices.cells.log_areas
    log_intensity = _log_intensity(field, sd, choices)
    if len(choices.covariates):
        effects = numpyro.sample("effects", Normal(0, EFFECT_SD).expand(choices.covariates.shape))
        log_areas = jax.nn.logsumexp(cells.covariates @ effects, 1, where=cells.present)
        numpyro.factor("covariates", choices.covariates @ effects)
    log_masses = log_intensity + log_areas[nodes.cells] + nodes.log_shares
    totals = jax.nn.logsumexp(jnp.where(nodes.epochs, log_masses, -jnp.inf), axis=1)
    numpyro.factor("openings", nodes.openings @ (log_intensity - totals @ nodes.epochs))


def _closures(field: Array, sd: Array, spells: Spells) -> None:
    """From one period to the next, a site stays with odds that follow its field, less the usual."""
    at_risk = spells.epochs * (spells.kept + spells.closed)[:, None]
    usual = spells.epochs @ (field @ at_risk / jnp.maximum(at_risk.sum(axis=0), 1))
    retention = numpyro.sample("retention", Normal(0, _RETENTION_SD * sd))
    log_odds = numpyro.sample("staying", Normal(2, 2.5)) + retention * (field - usual)
    stays, closes = jax.nn.log_sigmoid(log_odds), jax.nn.log_sigmoid(-log_odds)
    numpyro.factor("closures", spells.kept @ stays + spells.closed @ closes)


def siting(given_readings: FieldPosterior, choices: SitingChoices) -> None:
    """Where sites opened and which stayed, given the field.

    The joint model is ``p(field) p(readings | field) p(sites | field)``. Its first two factors are
    the field's distribution given the readings, which is normal, and this program adds the third.
    """
    mean, root, sd = given_readings
    field = mean + root @ _standard_normal("field", len(mean))
    nodes = len(choices.nodes.cells)
    _openings(field[:nodes], sd, choices)
    if len(choices.spells.kept):
        _closures(field[nodes:], sd, choices.spells)
