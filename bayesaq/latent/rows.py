"""Tables as the arrays that terms read, by rules that are frozen at the training rows."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.algebra.keyed import keys_of
from bayesaq.data.columns import column, complete, label_keys, match_column, numbers, refuse
from bayesaq.data.times import TimeAxis
from bayesaq.errors import InputError
from bayesaq.factors.base import PLACE, RESPONSE, Input
from bayesaq.geography.plane import SAME_POINT, Plane, nearest, snap
from bayesaq.latent.sd_surface import SdSurface
from bayesaq.metrics import Metric
from bayesaq.programs.covariates import Covariates, Learning
from bayesaq.programs.formula import Formula
from bayesaq.programs.likelihoods import Observation
from bayesaq.programs.parameters import SD_BY_PLACE, SD_BY_PLACE_AND_SEASON, RowNoise
from bayesaq.runtime.wording import name_rows

#: A covariate with at most so many values may be what tells a place's instruments apart.
_MOST_CATEGORIES = 20
#: Names that no column of a formula can have.
_SITE, _ROW = "`site", "`row"


def check_weights(values: pd.Series) -> np.ndarray:
    """Weights as an array, if all are positive."""
    weights = complete(numbers(values))
    refuse(values, weights <= 0, "is not positive", "Drop rows that should have no weight.")
    return weights.to_numpy()


@dataclass(frozen=True)
class Rows:
    """Everything that a model reads from a table, except the response."""

    inputs: dict[Input, np.ndarray]  #: what factors read
    fixed: np.ndarray  #: the design matrix of the coefficients, (rows, coefficients)
    offset: np.ndarray
    loadings: dict[str, np.ndarray]  #: the covariates that multiply terms, by name
    weights: np.ndarray
    instruments: RowNoise
    metric: Metric  #: how far apart the places are
    sd_surface: SdSurface | None = None  #: what some of the loadings, and the weights, follow

    def __len__(self) -> int:
        return len(self.offset)

    def take(self, which: np.ndarray) -> Self:
        """Some of the rows."""
        return type(self)(
            {key: values[which] for key, values in self.inputs.items()},
            self.fixed[which],
            self.offset[which],
            {key: values[which] for key, values in self.loadings.items()},
            self.weights[which],
            RowNoise(*(each[which] for each in self.instruments)),
            self.metric,
            self.sd_surface,
        )

    @property
    def places(self) -> np.ndarray:
        return self.inputs[PLACE]

    @property
    def occasions(self) -> list[np.ndarray]:
        """Each row's place, and then its times."""
        return [values for key, values in self.inputs.items() if key.role in ("place", "time")]

    @property
    def response(self) -> int | None:
        """The number of the response that all the rows are of, if they are a joint model's."""
        numbers = self.inputs.get(RESPONSE, np.zeros(0))
        return int(numbers[0]) if len(numbers) and not np.ptp(numbers) else None

    @property
    def by_response(self) -> list[np.ndarray]:
        """The positions of each response's rows."""
        numbers = self.inputs.get(RESPONSE, np.zeros(len(self), int))
        return [np.flatnonzero(numbers == each) for each in range(numbers.max() + 1)]

    def moved(self, places: np.ndarray) -> Self:
        """The same rows at other places."""
        return replace(self, inputs=self.inputs | {PLACE: places}).varying(self.sd_surface)

    def varying(self, surface: SdSurface | None) -> Self:
        """With the loadings and the weights by which an sd follows a surface."""
        if surface is None:
            return self
        steps = self.inputs[surface.time] if surface.time else np.zeros(len(self))
        loadings = zip(
            (SD_BY_PLACE, SD_BY_PLACE_AND_SEASON), surface(self.places, steps), strict=True
        )
        rows = replace(self, loadings=self.loadings | dict(loadings), sd_surface=surface)
        return replace(rows, weights=self.weights * (self.noise_factors / rows.noise_factors) ** 2)

    @property
    def noise_factors(self) -> np.ndarray:
        """How many times its usual sd each row's noise has, for its place and season."""
        scaled = self.sd_surface and self.sd_surface.scales_noise
        return self.loading(SD_BY_PLACE_AND_SEASON if scaled else None)

    def loading(self, covariate: str | None) -> np.ndarray:
        """What multiplies a term in each row."""
        return np.broadcast_to(1.0, len(self)) if covariate is None else self.loadings[covariate]


class Encoder:
    """Turns tables into `Rows`.

    ``weights`` is a column's name. ``network`` has all the training places and times, if a joint
    model has more than those of these rows.
    """

    sd_surface: SdSurface | None = None

    def __init__(
        self,
        formula: Formula,
        training: gpd.GeoDataFrame,
        plane: Plane,
        axes: dict[str, TimeAxis],
        weights: str | None,
        observation: Observation,
        learning: Learning | None,
        network: gpd.GeoDataFrame | None = None,
    ) -> None:
        self.plane, self.axes, self.weights, self._observation = plane, axes, weights, observation
        network = training if network is None else network
        places = np.unique(plane.places(network.geometry))
        self._known = places, snap(places, metric=plane.metric)
        self.sites = np.unique(self._known[1])

        self.times = {name: np.unique(steps) for name, steps in self._steps(network).items()}
        middles = {name: float(steps.mean()) for name, steps in self.times.items()}
        self.sensors = formula.sensors and formula.sensors.frozen(training)
        training = self.sensors.filled(training) if self.sensors else training
        self.covariates = Covariates(formula, training, middles, learning)
        self.usual_weight = (
            float(np.median(check_weights(column(training, weights)))) if weights else 1.0
        )

        inputs = [factor.input for term in formula.terms for factor in term.factors]
        self.labels = list(dict.fromkeys(each.column for each in inputs if each.role == "label"))
        self._categories = [
            name
            for name in filter(None, [*self.covariates.inputs, observation.by])
            if column(training, name).nunique() <= _MOST_CATEGORIES and name not in axes
        ]
        if self.labels:
            self._known_rows = self._identify(training, self._places(training))

    def varying(self, surface: SdSurface | None) -> Self:
        """One whose rows follow a surface."""
        other = copy.copy(self)
        other.sd_surface = surface
        return other

    def _identify(self, table: pd.DataFrame, places: np.ndarray) -> pd.DataFrame:
        """What tells a place's labels apart: the other labels, categories and times of a table."""
        given = [name for name in self.labels + self._categories if match_column(table, name)]
        keys = {name: label_keys(column(table, name)) for name in given}
        return pd.DataFrame({_SITE: keys_of(places)} | keys | self._steps(table))

    def _places(self, table: gpd.GeoDataFrame) -> np.ndarray:
        codes, places = pd.factorize(self.plane.places(table.geometry))
        distance, which = nearest(places, self._known[0], 2 * SAME_POINT, self.plane.metric)
        return np.where(distance <= SAME_POINT, self._known[1][which], places)[codes]

    def _steps(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        return {name: axis.steps(column(table, name)) for name, axis in self.axes.items()}

    def _labels(self, table: pd.DataFrame, name: str, places: np.ndarray) -> np.ndarray:
        """Without the column, a site keeps its own label and any other place has a new one.

        At a site with several labels, the row's other columns, and then its time, must tell which.
        """
        if match_column(table, name) is not None:
            return label_keys(column(table, name))
        labels, known = keys_of(places), self._known_rows
        open_rows = np.flatnonzero(pd.Index(labels).isin(known[_SITE]))
        asked = self._identify(table.iloc[open_rows], places[open_rows]).set_axis(open_rows)
        timeless = [key for key in asked if key not in self.axes]
        for keys in ([_SITE], timeless, list(asked)):
            sole = known[[*keys, name]].drop_duplicates().drop_duplicates(keys, keep=False)
            found = asked[keys].reset_index(names=_ROW).merge(sole, on=keys)
            labels[found[_ROW]] = found[name]
            asked = asked.drop(found[_ROW])
            if asked.empty:
                return labels
        raise InputError(
            f"The fit has several values of {name!r} at the place of "
            f"{name_rows(table.index[asked.index])}, and nothing says which is meant. Give the "
            f"column {name!r}: one of the place's own values, or a new one for a new {name}."
        )

    def __call__(self, table: gpd.GeoDataFrame) -> Rows:
        table = self.sensors.filled(table) if self.sensors else table
        places, times = self._places(table), self._steps(table)
        inputs = {PLACE: places} | {Input("time", name): steps for name, steps in times.items()}
        inputs |= {Input("label", name): self._labels(table, name, places) for name in self.labels}
        if self.weights and match_column(table, self.weights) is not None:
            weights = check_weights(column(table, self.weights))
        else:
            weights = np.full(len(table), self.usual_weight)
        fixed, offset, loadings, read = self.covariates(table, times)
        instruments = self._observation.instruments(table)
        rows = Rows(inputs | read, fixed, offset, loadings, weights, instruments, self.plane.metric)
        return rows.varying(self.sd_surface)
