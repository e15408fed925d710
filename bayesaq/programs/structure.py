"""What a model is made of, apart from its numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
from numpyro import distributions

from bayesaq.algebra.arrays import Array, namespace
from bayesaq.algebra.regression import Normal
from bayesaq.programs.defaults import CoefficientPrior
from bayesaq.programs.formula import FactorSpec
from bayesaq.programs.terms import Factor, Gaussian, Term


def _static() -> Any:
    return field(metadata={"static": True})


def _stack(values: Sequence[Array]) -> Array:
    return namespace(*values).asarray(values, dtype=float)


def _factor(spec: FactorSpec, values: Mapping[str, Array]) -> Factor:
    parameter = values.get(spec.parameter or "")
    if not spec.shaped:
        return Factor(spec.kind, spec.input, parameter)
    nu = values[spec.nu] if isinstance(spec.nu, str) else spec.nu
    axial, diagonal = (values[name] for name in spec.axes) if spec.axes else (0.0, 0.0)
    return Factor("shaped", spec.input, (parameter, nu, axial, diagonal))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Structure:
    """Turns the parameters' values, by the names that a formula gives them, into a model.

    A coefficient's value may be a NumPyro ``Normal``, which is integrated out like the terms.
    """

    coefficient_prior: CoefficientPrior
    #: Each term's name, the name of its sd, its factors and its loading.
    terms: tuple[tuple[str, str, tuple[FactorSpec, ...], str | None], ...] = _static()
    #: The coefficients that lack the vague prior, each with the name of its sd if it is penalised.
    stated: tuple[tuple[str, str | None], ...] = _static()
    noise: tuple[str, ...] = _static()

    def __call__(self, values: Mapping[str, Any]) -> Gaussian:
        factors = {spec: _factor(spec, values) for _, _, specs, _ in self.terms for spec in specs}
        terms = [
            Term(name, values[sd], tuple(factors[spec] for spec in specs), loading)
            for name, sd, specs, loading in self.terms
        ]
        sds = _stack([values[name] for name in self.noise] or [1.0])
        return Gaussian(terms, self._coefficients(values), sds, values.get("noise_df"))

    def _coefficients(self, values: Mapping[str, Any]) -> Normal:
        centre, carry, root = self.coefficient_prior
        if not self.stated:
            return Normal(centre, root)

        def moments(name: str, sd: str | None) -> tuple[Array, Array]:
            if sd:
                return 0.0, values[sd]
            value = values[name]
            return (value.loc, value.scale) if type(value) is distributions.Normal else (value, 0.0)

        means, sds = map(_stack, zip(*(moments(*each) for each in self.stated), strict=True))
        return Normal(centre + carry @ means, namespace(centre, sds).hstack([root, carry * sds]))
