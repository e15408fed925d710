"""Preparing a likelihood that is not normal: its sites at the mode, and a quantile's scale."""

import numpy as np
from scipy import stats

from bayesaq.posterior import inference
from bayesaq.posterior.density import Density, replay, starts
from bayesaq.posterior.design import Design
from bayesaq.posterior.modes import Mode, find_modes
from bayesaq.programs.terms import Gaussian, Program
from bayesaq.resources import blas_threads

_ROUNDS = 2


def tune(program: Program, design: Design) -> tuple[Design, Mode, Gaussian]:
    """Settle the sites and climb to the mode, in turn. Returns the program's run there too."""
    run, position, rng = replay(program, starts(program)), None, np.random.default_rng(0)
    with blas_threads(design.layout.size):
        for _ in range(_ROUNDS):
            density = Density(program, design := design.warmed(run))
            with inference.stage(density, "Preparing the likelihood", None, True):
                mode = find_modes(density, rng, position, 0.3, restarts=False)[0]
            position, values = mode.position, density.points(mode.position[None]).values[0]
            run = replay(program, dict(zip(density.names, values, strict=True)))
        return design.warmed(run), mode, run


def quantile_scale(residuals: np.ndarray, level: float) -> float:
    """The asymmetric Laplace scale at which posterior variances equal sandwich ones.

    That is ``p (1 - p)`` over the residuals' density at their quantile p. The density is a
    difference quotient, with Hall and Sheather's bandwidth.
    """
    z = stats.norm.ppf(level)
    width = (5.76 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1) / len(residuals)) ** (1 / 3)
    low, high = max(level - width, 0), min(level + width, 1)
    slope = np.ptp(np.quantile(residuals, [low, high])) / (high - low)
    return float(level * (1 - level) * max(slope, 0.05 * residuals.std()))
