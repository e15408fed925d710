"""The parts of a hand-written model, for NumPyro and PyMC alike.

Terms add and multiply. Their parameters are numbers or sampled values, and their columns are names.
A program returns a likelihood, such as `normal`::

    def basin():
        trend = terms.rw1("year", numpyro.sample("trend_sd", aq.PCSd(0.5)))
        field = terms.matern(range=30, sd=0.3) * terms.ar1("year", rho=0.9)
        return terms.normal("log(pm10)", trend + field, sd=0.1)
"""

from bayesaq.programs.parts import Terms
from bayesaq.terms.latent import (
    ar1,
    basis,
    correlation_matrix,
    covariate,
    exponential,
    factor,
    iid,
    matern,
    offset,
    rw1,
    rw2,
    season,
    smooth,
)
from bayesaq.terms.likelihoods import (
    bernoulli,
    gamma,
    joint,
    likelihood,
    negative_binomial,
    normal,
    poisson,
    quantile,
    student_t,
)

__all__ = [
    "Terms",
    "ar1",
    "basis",
    "bernoulli",
    "correlation_matrix",
    "covariate",
    "exponential",
    "factor",
    "gamma",
    "iid",
    "joint",
    "likelihood",
    "matern",
    "negative_binomial",
    "normal",
    "offset",
    "poisson",
    "quantile",
    "rw1",
    "rw2",
    "season",
    "smooth",
    "student_t",
]
