"""Joint draws of the readings that a fold holds out, for scores of their summaries."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesaq.latent.rows import Rows
from bayesaq.model.posterior import ModelPosterior
from bayesaq.prediction.predictive import Predictive
from bayesaq.programs.response import Response
from bayesaq.runtime import parallel, progress
from bayesaq.runtime.resources import check_memory

#: With so many draws, the 5th lowest and the 5th highest bound an interval of exactly 95%.
DRAWS = 199
#: A fold's draws take about so many bytes for each reading of the validation.
_ROW_BYTES = 4000


class Hiding(NamedTuple):
    """A fit with some rows hidden. It holds no matrices, so a validation can keep every fold's.

    Attributes
    ----------
    values
        The hyperparameters of each member of the mixture, which have forgotten those rows.
    thinned
        Whether the plan thins them further.
    state
        Where the engine's iterations came to without the rows, if that is known.
    """

    posterior: ModelPosterior
    values: np.ndarray
    hidden: np.ndarray
    thinned: bool = False
    state: np.ndarray | None = None

    def predictive(self) -> Predictive:
        """The predictive distribution given the other rows."""
        engine = self.posterior.engine.without(self.hidden)
        engine = engine if self.state is None else engine.resumed(self.state)
        return self.posterior.predictive_at(self.values, engine, self.thinned)


def drawn_readings(predictive: Predictive, rows: Rows, seed: int) -> np.ndarray:
    """Joint draws of new readings on the model's scale, noise and all: ``(draws, rows)``."""
    members, wanted = np.arange(DRAWS) % len(predictive.members), (predictive.whole, "measurement")
    return predictive.draws(rows, [wanted], members, seed)[0].astype(np.float32)


class JointForecast(NamedTuple):
    """Some held-out readings, with their draws or with what makes them when they are wanted.

    A refitted fold has its draws, since its fit would be too much to keep.
    """

    test: np.ndarray  #: the readings' positions in the data
    source: np.ndarray | tuple[Hiding, Rows]

    def draws(self, seed: int) -> np.ndarray:
        """On the model's scale, ``(draws, readings)``."""
        if isinstance(self.source, np.ndarray):
            return self.source
        hiding, rows = self.source
        return drawn_readings(hiding.predictive(), rows, seed)


@dataclass(frozen=True, eq=False)
class HeldOutDraws:
    """The draws of all of a validation's folds, which are made once, on first use.

    Attributes
    ----------
    scale
        That of the validation, "data" or "model".
    floors
        Each reading's detection limit, if there are any. Draws are raised to it, as readings are.
    """

    forecasts: list[JointForecast]
    response: Response
    scale: str
    floors: np.ndarray | None
    seed: int

    def _drawn(self, forecast: JointForecast) -> np.ndarray:
        """On the validation's scale, ``(readings, draws)``."""
        draws = forecast.draws(self.seed).T.astype(float)
        if self.floors is not None:
            draws = np.fmax(draws, self.response.forward(self.floors[forecast.test])[:, None])
        if self.scale == "data":
            draws = self.response.back(draws).clip(max=np.finfo(np.float32).max)
        return draws.astype(np.float32)

    @cached_property
    def readings(self) -> tuple[pd.Index, np.ndarray]:
        """The positions in the data of those that have draws, and ``(readings, draws)``."""
        rows = np.concatenate([np.zeros(0, int), *(each.test for each in self.forecasts)])
        what = f"Keeping {DRAWS} draws of {len(rows):,} held-out readings"
        check_memory(4.0 * DRAWS * len(rows), what, "Validate on fewer.")
        values, start = np.empty((len(rows), DRAWS), np.float32), 0
        memory = 1e8 + _ROW_BYTES * len(rows)
        with progress.bar("Drawing held-out readings", len(rows)) as advance:
            for draws in parallel.each(self._drawn, self.forecasts, memory=memory):
                values[start : start + len(draws)] = draws
                start += len(draws)
                advance(len(draws))
        return pd.Index(rows), values
