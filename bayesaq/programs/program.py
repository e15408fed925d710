"""The NumPyro program that a formula stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
import numpyro
from numpyro import distributions

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.regression import Normal
from bayesaq.errors import InputError, check_between
from bayesaq.programs.defaults import CoefficientPrior, Default
from bayesaq.programs.formula import FactorSpec
from bayesaq.programs.priors import PCRange, PCRho, PCSd
from bayesaq.programs.terms import Factor, Gaussian, Term
from bayesaq.wording import quoted


def _limits(prior: distributions.Distribution) -> tuple[float, float]:
    support = prior.support
    return float(getattr(support, "lower_bound", -np.inf)), float(
        getattr(support, "upper_bound", np.inf)
    )


def check_priors(
    priors: Mapping[str, Any], defaults: Mapping[str, Default], coefficients: Sequence[str]
) -> None:
    """Refuse a prior for no parameter, or one that allows what its parameter cannot be."""
    if clash := set(defaults) & set(coefficients):
        raise InputError(f"The covariate {quoted(clash)} has the name of a parameter. Rename it.")
    for name, prior in priors.items():
        if name not in defaults and name not in coefficients:
            known = quoted([*coefficients, *defaults], 40)
            raise InputError(f"There is a prior for {name!r}, but the parameters are {known}.")
        usual = type(defaults[name].prior) if name in defaults else None
        low, high = (0, 1 if usual is PCRho else np.inf) if usual else (-np.inf, np.inf)
        _check_kilometres(name, prior, defaults[name].prior if usual else None)
        if isinstance(prior, Real):
            check_between(f"The fixed value of {name}", prior, low, high)
        elif (
            not isinstance(prior, distributions.Distribution) or prior.shape() or prior.is_discrete
        ):
            raise InputError(
                f"The prior for {name!r} must be a continuous NumPyro distribution of one number, "
                f"or a number at which to fix it; it is {prior!r}."
            )
        elif usual and isinstance(prior, PCRange | PCRho | PCSd) and type(prior) is not usual:
            raise InputError(
                f"{name!r} takes a {usual.__name__} prior, not a {type(prior).__name__}."
            )
        elif _limits(prior)[0] < low or _limits(prior)[1] > high:
            raise InputError(
                f"The prior for {name!r} allows values outside {low:g} to {high:g}. Use one that "
                f"does not, such as {usual.__name__ if usual else ''}."
            )


def _check_kilometres(name: str, prior: Any, usual: Any) -> None:
    """Refuse a range so long that it was probably given in metres."""
    stated = prior.value if isinstance(prior, PCRange) else prior
    if (
        isinstance(usual, PCRange)
        and isinstance(stated, Real)
        and float(stated) > 3 * usual.longest
    ):
        raise InputError(
            f"The prior puts {name} at {stated:g} km or more, over 30 times the width of the "
            "network. Ranges are in km."
        )


def _start(prior: distributions.Distribution, guess: float) -> float:
    """A value inside the prior's support: the guess, if it is."""
    low, high = _limits(prior)
    if low < guess < high:
        return guess
    if np.isfinite(high - low):
        return (low + high) / 2
    return low + (abs(low) or 1) if np.isfinite(low) else high - (abs(high) or 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FormulaProgram:
    """Samples the hyperparameters and returns the terms.

    Coefficients with a normal prior are integrated out like the terms. Any other prior makes a
    coefficient a hyperparameter.
    """

    priors: dict[str, Any]  #: a distribution or a fixed number
    starts: dict[str, Array]
    coefficient_prior: CoefficientPrior
    #: Each term's name, the name of its sd, its factors and its loading.
    terms: tuple[tuple[str, str, tuple[FactorSpec, ...], str | None], ...] = field(
        metadata={"static": True}
    )
    hyperparameters: tuple[str, ...] = field(metadata={"static": True})
    stated: tuple[str, ...] = field(metadata={"static": True})  #: coefficients with their own prior

    @classmethod
    def of(
        cls,
        terms: Sequence[tuple[Any, Sequence[Any]]],
        priors: Mapping[str, Any],
        guesses: Mapping[str, float],
        coefficient_prior: CoefficientPrior,
        stated: Sequence[str],
    ) -> Self:
        """Assemble a program. ``priors`` covers each hyperparameter and each stated coefficient."""
        priors = {n: float(p) if isinstance(p, Real) else p for n, p in priors.items()}
        integrated = [name for name in stated if type(priors[name]) is distributions.Normal]
        return cls(
            priors=priors,
            starts={
                name: float(_start(prior, guesses[name]))
                for name, prior in priors.items()
                if name not in integrated and not isinstance(prior, float)
            },
            coefficient_prior=coefficient_prior,
            terms=tuple((s.name, s.sd, s.factors, key) for s, keys in terms for key in keys),
            hyperparameters=tuple(name for name in priors if name not in integrated),
            stated=tuple(stated),
        )

    def __call__(self) -> Gaussian:
        values = {
            name: numpyro.sample(name, self.priors[name], infer={"start": self.starts[name]})
            if name in self.starts
            else numpyro.deterministic(name, self.priors[name])
            for name in self.hyperparameters
        }
        factors = {
            spec: Factor(spec.kind, spec.input, values.get(spec.parameter or ""))
            for _, _, specs, _ in self.terms
            for spec in specs
        }
        terms = [
            Term(name, values[sd], tuple(factors[spec] for spec in specs), loading)
            for name, sd, specs, loading in self.terms
        ]
        return Gaussian(terms, self._coefficients(values), values["noise_sd"])

    def _coefficients(self, values: Mapping[str, Array]) -> Normal:
        centre, carry, root = self.coefficient_prior
        if not self.stated:
            return Normal(centre, root)
        moments = [
            (values[name], 0.0)
            if name in values
            else (self.priors[name].loc, self.priors[name].scale)
            for name in self.stated
        ]
        xp = namespace(centre, *values.values())
        means, sds = xp.asarray(moments, dtype=float).T
        return Normal(centre + carry @ means, xp.hstack([root, carry * sds]))
