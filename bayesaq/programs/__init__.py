"""Models as NumPyro programs: terms, priors, responses, and the formulas that compile to them."""

import bayesaq.algebra  # noqa: F401 (priors must be built with float64 on)
