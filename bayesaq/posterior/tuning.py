"""Preparing a likelihood that is not normal: its sites at the mode."""

import numpy as np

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
