"""Predictions of a `Model`, and of its terms, from the posterior-predictive layer."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import sparse

from bayesaq.algebra.mixtures import Mixture
from bayesaq.data.columns import column
from bayesaq.data.times import as_times, plain_times
from bayesaq.engines.base import Part
from bayesaq.engines.plan import Plan
from bayesaq.estimators.measured import NoiseVariances
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.request import Marginal, Request
from bayesaq.model.specification import Specification
from bayesaq.prediction.interpolated import DRAWING, Interpolated, squares_for
from bayesaq.prediction.predictive import Predictive
from bayesaq.runtime.progress import Advance, silenceable


def parts_named(names: Iterable[str], terms: Sequence[str], owners: np.ndarray) -> dict[str, Part]:
    """For each name, the terms that have it and the coefficients that it owns."""

    def part(name: str) -> Part:
        positions = [k for k, term in enumerate(terms) if term == name]
        return Part(positions, owners == name, offset=name == "fixed")

    return {name: part(name) for name in names}


class ModelPredictor(Predictor):
    """Any posterior of a `Model`."""

    specification: Specification
    plan: Plan

    @property
    @abstractmethod
    def predictive(self) -> Predictive:
        """The mixture that `predict`, `draws` and `map` use."""

    @property
    def drawing_predictive(self) -> Predictive:
        """The same mixture, under the engine that makes joint draws."""
        return self.predictive

    @property
    def terms(self) -> dict[str, Part]:
        """The parts that add up to the predictor, by name. "fixed" is covariates and offset."""
        owners = np.array(self.specification.training.encoder.covariates.owners, str)
        terms = self.specification.problem.terms
        names = dict.fromkeys(["fixed", *(term.name for term in terms), *owners.tolist()])
        return parts_named(names, [term.name for term in terms], owners)

    @property
    def interpolates(self) -> bool:
        return self.specification.air_has_nugget and not self.specification.latent

    def noise_variances(self, table: gpd.GeoDataFrame) -> NoiseVariances:
        """The predictor has seen the readings already, so only the nugget is left to reveal.

        Parameters
        ----------
        table
            Points, with the model's time columns and covariates.

        Returns
        -------
        NoiseVariances
            The nugget and the instrument's variance at each row, on the model's scale.
        """
        rows, points = self.specification.encode(table), self.predictive.by_member
        split = self.predictive.noise.of(rows)
        air = np.mean([split.air(each) for each in points]) * rows.noise_factors**2
        noise = np.mean([each.variances(rows.weights, rows.instruments) for each in points], axis=0)
        return NoiseVariances(air, np.maximum(noise - air, 0))

    def _part(self, request: Request) -> Part:
        return self.predictive.whole if request.term is None else self.terms[request.term]

    def _for_job(self, places: float, drawn: bool) -> Interpolated:
        """The predictive layer for so many places at each time."""
        seconds = self.plan.thresholds.interpolate_from_seconds / (DRAWING if drawn else 1)
        exact = self.drawing_predictive if drawn else self.predictive
        return Interpolated(exact, squares_for(exact, places, seconds))

    def marginals(
        self, table: gpd.GeoDataFrame, request: Request, advance: Advance
    ) -> Iterator[tuple[np.ndarray, Marginal]]:
        rows = self.specification.encode(table)
        places = request.job or len(rows) / len(
            pd.unique(self.specification.problem.times_of(rows))
        )
        tiles = self._for_job(places, drawn=False).tile_moments(rows, self._part(request))
        return self.predictive.mix(tiles, request.noise, advance)

    def realisations(
        self,
        table: gpd.GeoDataFrame,
        request: Request,
        numbers: np.ndarray,
        seed: int,
        advance: Advance,
    ) -> np.ndarray:
        if request.job:  # An exposure, which has the same places at every time.
            rows = self.specification.encode(
                table.iloc[: len(table) // (2 if request.mirrored else 1)]
            )
            layer = self._for_job(request.job, drawn=True)
            if request.pooled:
                layer = Interpolated(layer.exact.with_normal_errors, layer.squares)
            return layer.areal_draws(rows, numbers, seed, request.mirrored)
        rows, wanted = self.specification.encode(table), [(self._part(request), request.noise)]
        members = numbers % len(self.predictive.members)
        drawing = self.drawing_predictive
        return drawing.draws(rows, wanted, members, seed, advance, numbers=numbers)[0]

    def sums(
        self, table: gpd.GeoDataFrame, request: Request, weights: sparse.csr_array
    ) -> Mixture | None:
        table = self._as_asked(table, request)
        if self._measured(table, request):
            return None
        layer = Interpolated(self.drawing_predictive, None)
        return layer.areal_sums(self.specification.encode(table), weights, request.mirrored)

    def trend_rows(self) -> dict[str, pd.Series]:
        """For each term that varies in time alone: the position of a row at each time, by time."""
        found, training = {}, self.specification.training
        for term in training.formula.terms:
            first, *others = term.factors
            if first.input.role == "time" and not others and not term.covariates:
                which = np.unique(training.rows.inputs[first.input], return_index=True)[1]
                times = as_times(column(training.data, first.input.column)).iloc[which]
                found[term.name] = pd.Series(which, pd.Index(plain_times(times), name=times.name))
        return found

    @silenceable
    def trends(self, level: float = 0.95, *, progress: bool = True) -> pd.DataFrame:
        """The terms that vary in time alone, such as ``rw1(year)``, on the model's scale.

        Parameters
        ----------
        level
            The probability of the central interval.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        pandas.DataFrame
            The columns of `predict`, by term and time.
        """
        tables = [
            self.predict(self.model.data.iloc[which.to_numpy()], level=level, term=name)
            .assign(term=name, time=which.index)
            .set_index(["term", "time"])
            for name, which in self.trend_rows().items()
        ]
        return pd.concat(tables) if tables else pd.DataFrame()
