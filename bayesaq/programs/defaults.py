"""Default priors, scaled to the data so that units do not matter."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpyro import distributions
from numpyro.distributions import Distribution
from scipy import linalg

from bayesaq.algebra.families import Noise, StudentT
from bayesaq.algebra.shaped import LEAST_NU, MOST_NU
from bayesaq.errors import InputError
from bayesaq.programs.bases import BasisSpec
from bayesaq.programs.formula import TermSpec
from bayesaq.programs.likelihoods import Observation
from bayesaq.programs.priors import PCRange, PCRho, PCSd
from bayesaq.wording import quoted

#: The prior sd of each direction of the covariates' effect, in sds of the response.
_VAGUENESS = 5.0
NO_NOISE = Noise(0.0)


class Scales(NamedTuple):
    """The sizes of things in the training data."""

    response: float  #: the sd of the transformed response, less the offset
    noise: float  #: the same for a row of weight one
    extent: float  #: of the network, in km
    spans: Mapping[str, float]  #: of each time column, in steps
    loadings: Mapping[str, float]  #: root mean squares


class Default(NamedTuple):
    """A hyperparameter's prior, and a plausible value from which to seek the mode."""

    prior: Distribution
    start: float


def hyperparameter_defaults(
    terms: Sequence[tuple[TermSpec, Sequence[Any]]],
    bases: Sequence[BasisSpec],
    observation: Observation,
    scales: Scales,
) -> dict[str, Default]:
    """Defaults by name, given each term with the names of its loadings."""
    defaults = {}
    share = 1 / np.sqrt(len(terms) + 1)
    for spec, loadings in terms:
        sd = scales.response / np.sqrt(sum(scales.loadings.get(key, 1) ** 2 for key in loadings))
        start = share * sd
        for factor in spec.factors:
            if factor.kind in ("rw1", "rw2"):
                start /= max(scales.spans[factor.input.column], 1) ** (
                    0.25 if factor.kind == "rw1" else 1
                )
            elif factor.kind == "ar1":
                defaults[str(factor.parameter)] = Default(PCRho(0.5, 0.8), 0.8)
            elif factor.parameter:
                prior = PCRange(scales.extent / 25, 0.05, longest=10 * scales.extent)
                defaults[factor.parameter] = Default(prior, scales.extent / 3)
            if isinstance(factor.nu, str):
                defaults[factor.nu] = Default(distributions.LogUniform(LEAST_NU, MOST_NU), 1.0)
            defaults |= dict.fromkeys(factor.axes, Default(distributions.Normal(0.0, 0.7), 0.0))
        defaults[spec.sd] = Default(PCSd(3 * sd, 0.01), start)
    for basis in bases:
        defaults[basis.sd] = Default(PCSd(3 * scales.response, 0.01), share * scales.response / 2)
    noise = Default(PCSd(3 * scales.noise, 0.01), share * scales.noise / 2)
    defaults |= dict.fromkeys(observation.sds, noise)
    if isinstance(observation.family, StudentT):
        defaults["noise_df"] = Default(distributions.Gamma(2.0, 0.1), 6.0)
    return defaults


class CoefficientPrior(NamedTuple):
    """``coefficients = centre + carry @ stated + root @ z``, for standard normal z.

    ``stated`` are the coefficients that have a prior of their own.
    """

    centre: np.ndarray
    carry: np.ndarray
    root: np.ndarray


def coefficient_prior(
    names: Sequence[str], stated: Sequence[str], covariates: np.ndarray, response: np.ndarray
) -> CoefficientPrior:
    """A vague prior that does not depend on how the covariates are scaled, shifted or mixed.

    It is Zellner's g-prior on the centred covariates, with the intercept's prior on the level at
    their means.
    """
    count, intercept = len(names), names.index("Intercept") if "Intercept" in names else None
    free = [i for i, name in enumerate(names) if name not in stated and i != intercept]
    means = covariates.mean(axis=0) * (intercept is not None)
    level = response.mean() * (intercept is not None)
    spread = _VAGUENESS * np.sqrt(np.mean((response - level) ** 2))

    centred = (covariates - means)[:, free] / np.sqrt(len(response))
    if len(free) >= len(response):
        raise InputError(
            f"The formula has {count} coefficients for {len(response)} rows. Use fewer covariates, "
            "or give them priors."
        )
    triangle = np.linalg.qr(centred, mode="r")
    sizes = np.sqrt(np.mean(covariates[:, free] ** 2, axis=0))
    if (redundant := np.abs(np.diag(triangle)) <= 1e-10 * sizes).any():
        raise InputError(
            f"The covariates {quoted([names[i] for i in np.compress(redundant, free)])} are "
            "constant, or a combination of earlier ones. Drop them, or give them priors."
        )

    centre, root = np.zeros(count), np.zeros((count, count))
    carry = np.eye(count)[:, [names.index(name) for name in stated]]
    root[np.ix_(free, free)] = spread * linalg.inv(triangle)
    if intercept is not None and "Intercept" not in stated:
        carry[intercept], root[intercept] = -means @ carry, -means @ root
        centre[intercept], root[intercept, intercept] = level, spread
    return CoefficientPrior(
        centre, carry, np.delete(root, [names.index(n) for n in stated], axis=1)
    )
