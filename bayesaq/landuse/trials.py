"""One network's part of a parsimony study: each fold's predictions, and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from bayesaq.algebra.mixtures import Mixture
from bayesaq.errors import InputError
from bayesaq.estimators.folds import Fold
from bayesaq.estimators.request import statistics
from bayesaq.estimators.scores import r_squared
from bayesaq.landuse.search import KrigingOptions, Search
from bayesaq.metrics import Metric
from bayesaq.programs.response import Response
from bayesaq.runtime.resuming import fingerprint

CHOSEN = "chosen"


@dataclass(frozen=True)
class ParsimonyTrial:
    """All that a fold's predictions depend on."""

    places: np.ndarray
    sites: np.ndarray
    x: np.ndarray
    y: np.ndarray
    options: KrigingOptions
    sizes: Mapping[str, int]  #: by label
    omissions: Mapping[str, Sequence[int]]
    seed: int
    metric: Metric

    def keys(self, folds: Sequence[Fold]) -> list[str]:
        """The folds' names in a checkpoint. They change if the data, options or folds do."""
        settings = self.options, self.sizes, self.omissions, self.seed
        trial = fingerprint(
            settings, self.places.round(6), self.sites, self.x, self.x.shape, self.y
        )
        return [fingerprint(trial, len(fold.test), fold.test, fold.hidden) for fold in folds]

    def __call__(self, fold: Fold) -> dict[str, np.ndarray]:
        """For each omission and size, each tested row's prediction on the model's scale."""
        train, test, tables = fold.train(len(self.y)), fold.test, []
        if np.ptp(self.y[train]) == 0:
            raise InputError(f"Fold {fold.label} leaves readings that are all the same.")
        known, sizes = (self.places[train], self.x[train], self.y[train]), self.sizes.values()
        search = Search(*known, self.options, list(sizes), self.omissions, self.seed, self.metric)
        search.validate(self.sites[train])
        chosen = {
            (without, label): search.best(without, self.sizes.get(label))
            for without, label in product(self.omissions, [*self.sizes, CHOSEN])
        }
        options = sorted({option for option, _ in chosen.values()})
        found = list(search.krige(options, self.places[test], self.x[test]))
        for (without, label), (option, widening) in chosen.items():
            (range_, sill, between, within), means, variances, trend = found[options.index(option)]
            columns: dict[str, object] = {"without": without, "n_variables": label, "row": test}
            columns |= {"mean": means, "sd": widening * np.sqrt(variances), "pls": trend}
            columns |= {"range": range_, "sill": sill, "nugget": between + within}
            tables.append(pd.DataFrame(columns | {"kept": len(search.projections[option].columns)}))
        table = pd.concat(tables, ignore_index=True)
        return {str(name): np.array(values.tolist()) for name, values in table.items()}


def score(table: pd.DataFrame, response: Response, readings: np.ndarray) -> pd.Series:
    """The scores of one omission and size, over all its folds."""
    means, observed = table["mean"].to_numpy(), readings[table["row"]]
    mixture = Mixture(means[None], table["sd"].to_numpy()[None])
    predicted, _, _, lower, upper = statistics(mixture, response, 0.95)
    mse, centred = np.mean((predicted - observed) ** 2), means - means.mean()
    reachable = response.back(response.forward(observed))
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = {
            "n": len(observed),
            "rmse": np.sqrt(mse),
            "standardised_rmse": np.sqrt(mse) / observed.mean(),
            "r2": r_squared(observed, predicted),
            "coverage": np.mean((lower <= reachable) & (reachable <= upper)),
            "pls_share": table["pls"].to_numpy() @ centred / (centred @ centred),
        }
    return pd.Series(scores | dict(table[["kept", "range", "sill", "nugget"]].median()))
