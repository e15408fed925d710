"""The NumPyro program that a formula stands for."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
import numpyro
from numpyro import distributions

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.errors import InputError, check_between
from bayesaq.programs.defaults import Default
from bayesaq.programs.priors import PCRange, PCRho, PCSd
from bayesaq.programs.structure import Structure
from bayesaq.programs.terms import Gaussian
from bayesaq.wording import quoted

#: NumPyro keeps one stack of handlers for all threads, so only one may run a program at a time.
RUNNING = threading.RLock()


def bounds(prior: distributions.Distribution) -> tuple[float, float]:
    """The least and greatest values that a prior allows."""
    support = prior.support
    return float(getattr(support, "lower_bound", -np.inf)), float(
        getattr(support, "upper_bound", np.inf)
    )


def is_latent(site: Mapping[str, Any]) -> bool:
    """Whether a site of a NumPyro program is a parameter."""
    return site["type"] == "sample" and not site["is_observed"]


def _label(name: str, index: tuple[int, ...]) -> str:
    return f"{name}{list(index)}" if index else name


def split_sites(values: Mapping[str, Array], batch: int = 0) -> dict[str, Array]:
    """One entry for each number, as ``slopes[0]``. So many leading axes are draws."""
    return {
        _label(name, index): np.asarray(each)[..., *index][()]
        for name, each in values.items()
        for index in np.ndindex(np.shape(each)[batch:])
    }


def gather_sites(like: Mapping[str, Array], values: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse of `split_sites`, for sites that are shaped like those."""
    gathered = {}
    for name, each in like.items():
        own = [values[_label(name, index)] for index in np.ndindex(np.shape(each))]
        gathered[name] = namespace(*own).array(own).reshape(each.shape) if np.ndim(each) else own[0]
    return gathered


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
        low, high = bounds(defaults[name].prior) if usual else (-np.inf, np.inf)
        high = np.inf if usual is PCRange else high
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
        elif bounds(prior)[0] < low or bounds(prior)[1] > high:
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
    low, high = bounds(prior)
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

    structure: Structure
    priors: dict[str, Any]  #: a distribution or a fixed number
    starts: dict[str, Array]
    hyperparameters: tuple[str, ...] = field(metadata={"static": True})

    @classmethod
    def of(
        cls, structure: Structure, priors: Mapping[str, Any], guesses: Mapping[str, float]
    ) -> Self:
        """``priors`` covers each hyperparameter and each stated coefficient."""
        priors = {n: float(p) if isinstance(p, Real) else p for n, p in priors.items()}
        stated = [name for name, _ in structure.stated]
        names = [
            n for n, p in priors.items() if n not in stated or type(p) is not distributions.Normal
        ]
        begin = {
            n: float(_start(priors[n], guesses[n])) for n in names if type(priors[n]) is not float
        }
        return cls(structure, priors, begin, tuple(names))

    def __call__(self) -> Gaussian:
        sampled = {
            name: numpyro.sample(name, self.priors[name])
            for name in self.hyperparameters
            if name in self.starts
        }
        return self.structure(self.priors | sampled)

    def derived(
        self, draws: Mapping[str, np.ndarray], shape: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        """All the hyperparameters at some draws, with the stretch and angle of any anisotropy."""
        values = {
            n: draws[n] if n in draws else np.full(shape, self.priors[n])
            for n in self.hyperparameters
        }
        for axes in {spec.axes for _, _, specs, _ in self.structure.terms for spec in specs} - {()}:
            name, lean = axes[0].removesuffix("_axial"), values[axes[0]] + 1j * values[axes[1]]
            # An angle is unwrapped around its mean, so that its summary makes sense.
            middle = (90 - np.angle(lean.mean(), deg=True) / 2) % 180
            values[f"{name}_stretch"] = np.exp(np.abs(lean))
            values[f"{name}_angle"] = middle - np.angle(lean * np.conj(lean.mean()), deg=True) / 2
        return values
