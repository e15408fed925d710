"""A network's readings, each predicted from the other sites.

Many times at few sites can pin down a covariance that suits those very sites and no others. It is
the sites that are the replicates, and leaving each out shows what would hold at a new one.
"""

from functools import partial

import numpy as np
import pandas as pd

from bayesaq.adaptation.blocks import Blocks
from bayesaq.adaptation.sampled_likelihood import SampledLikelihood
from bayesaq.algebra.vecchia.neighbours import Geometry
from bayesaq.latent.problem import Problem
from bayesaq.programs.parameters import Parameters
from bayesaq.runtime import parallel

#: So many readings are predicted for each site, within limits, and so many blocks at a time.
_A_SITE, _LEAST, _MOST, _STRIDE = 40, 6000, 30_000, 2000


class LeftOutSites:
    """A sample of the cells, with the number of each one's site."""

    def __init__(self, problem: Problem, geometry: Geometry, start: Parameters) -> None:
        places, rows = (
            problem.cells.rows.places,
            np.clip(_A_SITE * problem.site_count, _LEAST, _MOST),
        )
        blocks = Blocks.by_site(geometry, places, int(rows))
        prepare = partial(SampledLikelihood, problem, start=start, most_rank=0)
        self._pieces = list(parallel.each(prepare, blocks.pieces(_STRIDE)))
        self._known: list[tuple[Parameters, np.ndarray]] = []
        self._real = blocks.own >= 0
        self.cells = blocks.own[self._real]
        self.sites = pd.factorize(places[self.cells])[0]

    def errors(self, parameters: Parameters) -> np.ndarray:
        """Each cell's error and its sd, ``(2, cells)``. The best form so far is asked for again."""
        for known, errors in self._known:
            if known is parameters:
                return errors
        found = parallel.each(lambda each: each(parameters).from_neighbours, self._pieces)
        errors = np.hstack(list(found))[:, self._real]
        self._known.append((parameters, errors))
        return errors

    def gain(self, simple: Parameters, rich: Parameters) -> float:
        """By how many standard errors among the sites the rich model's log score is the better."""
        before, after = (
            np.log(sds) + (e / sds) ** 2 / 2 for e, sds in map(self.errors, (simple, rich))
        )
        gains = before - after
        return float(
            gains.sum() / (np.linalg.norm(np.bincount(self.sites, gains - gains.mean())) + 1e-300)
        )
