"""Predictions at a measured place and time, which honour the reading there.

A fit predicts the air as a smooth predictor plus fine-scale variation (the nugget), which it draws
afresh at every place and time. Where there is a reading y, that variation has been seen, but for
the instrument's error e. With A the variance of the nugget and E that of the error, the fresh
prediction X becomes, by Matheron's rule,

    air = X + gain * (y - e - X),    gain = A / (A + E).

Without instrument error the gain is one and the air is the reading: kriging is then an exact
interpolator (Cressie 1993, *Statistics for Spatial Data*, section 3.2.1). A row whose covariates
are not those of the reading, as in a scenario, is moved by as much as the reading's own row is. A
censored reading is drawn from the prediction, truncated at its limit.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import special

from bayesaq.algebra.keyed import combine, table_of_normals
from bayesaq.algebra.mixtures import Mixture
from bayesaq.data.columns import column, label_keys, match_column, numbers
from bayesaq.data.times import TIME_NAMES, TimeAxis, time_column
from bayesaq.estimators.base import BaseModel
from bayesaq.geography.plane import SAME_POINT, nearest, snap

#: The sd of an exact reading, as a share of the readings' sd, since a normal needs one.
_EXACT_SD = 1e-7
#: A censored reading is a mixture of so many narrow normals.
_STRATA = 64
#: One that has uncensored replicates is imputed from them, by so many steps of the EM algorithm.
_IMPUTATIONS = 20
#: So many joint draws give the variance of the difference between a scenario and its reading.
_CONTRAST_DRAWS = 200
#: The keys of the errors of the fitted readings, and of new ones.
_OLD_ERROR, _NEW_ERROR = 101, 102


class NoiseVariances(NamedTuple):
    """How the noise at some rows divides, on the model's scale."""

    air: np.ndarray
    instrument: np.ndarray


class FreshAir(Protocol):
    """A fit's predictions of the air at any table, with the nugget drawn afresh."""

    def distribution(self, table: gpd.GeoDataFrame) -> Mixture: ...

    def draws(self, table: gpd.GeoDataFrame, numbers: np.ndarray) -> np.ndarray:
        """``(draws, rows)``"""


def rows_at_sites(model: BaseModel, table: gpd.GeoDataFrame) -> np.ndarray:
    """The rows that are at a site. Northings sift them first, which spares projecting them all."""
    northings = np.unique(model.site_points.to_crs(table.crs).y)
    margin = 1e-4 if table.crs.is_geographic else 10.0
    wanted = shapely.get_y(table.geometry.array)
    after = np.searchsorted(northings, wanted - margin).clip(max=len(northings) - 1)
    if not len(rows := np.flatnonzero(np.abs(northings[after] - wanted) <= margin)):
        return rows
    places, sites = map(model.plane.places, (table.geometry.iloc[rows], model.site_points))
    return rows[np.isfinite(nearest(places, sites, 2 * SAME_POINT, model.plane.metric)[0])]


def _is_category(values: pd.Series) -> bool:
    """Whether rows that differ in this covariate are other occasions, and no scenario of one."""
    if values.dtype.kind not in "iuf" or str(values.name).lower() in TIME_NAMES:
        return True
    return bool(values.dropna().isin([0, 1]).all())


def _numbered(keys: list[np.ndarray]) -> np.ndarray:
    frame = pd.DataFrame(dict(enumerate(keys)))
    return frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()


def _occasions(model: BaseModel, table: gpd.GeoDataFrame) -> tuple[np.ndarray, np.ndarray] | None:
    """Number the fitted rows and then the table's: by occasion, and by covariates as well.

    An occasion is a place, a time, and the labels and categories that the model reads. None means
    that the table lacks a covariate, or does not say which of a site's times it is of.
    """
    data = model.data

    def both(name: str, encode: Callable[[pd.Series], np.ndarray]) -> np.ndarray:
        return np.concatenate([encode(column(each, name)) for each in (data, table)])

    known = model.plane.places(data.geometry)
    sites, places = snap(known, metric=model.plane.metric), model.plane.places(table.geometry)
    distances, which = nearest(places, known, 2 * SAME_POINT, model.plane.metric)
    keys = [np.append(sites, np.where(distances <= SAME_POINT, sites[which], places))]
    keys = [pd.factorize(keys[0])[0]]

    axes = dict(model.axes)
    if not axes and (times := time_column(data)) is not None:  # The model pools the times.
        name = str(times.name)
        if match_column(table, name) and column(table, name).notna().all():
            axes[name] = TimeAxis.of(times, None)
        elif times.groupby(keys[0][: len(data)]).nunique().max() > 1:
            return None
    keys += [both(name, axis.steps).round(6) for name, axis in axes.items()]
    if model.sensors:  # A sensor's noise is not the air's, so its reading matches no row.
        own = ~model.sensors.are_reference(data)
        keys.append(np.append(own, 2 * ~model.sensors.are_reference(table)))

    amounts = []
    for name in [*model.labels, *model.covariates]:
        if not (match_column(table, name) and match_column(data, name)):
            if name in model.labels or name in model.gappy:
                continue
            return None
        if name in model.labels or _is_category(column(data, name)):
            keys.append(both(name, lambda x: label_keys(x.astype(object).fillna(""))))
        else:  # A covariate that went through a file may have kept only single precision.
            amounts.append(both(name, lambda x: numbers(x).to_numpy(np.float32)))
    occasions = _numbered(keys)
    return occasions, _numbered([occasions, *amounts])


def _mean_under(limit: pd.Series, mean: pd.Series, sd: np.ndarray) -> pd.Series:
    """The mean of a normal, given that it is under the limit: by the inverse Mills ratio."""
    z = (limit - mean) / sd
    return mean - sd * np.exp(-(z**2) / 2 - special.log_ndtr(z)) / np.sqrt(2 * np.pi)


def _truncated(log_shares: np.ndarray, limit: np.ndarray, around: Mixture) -> np.ndarray:
    """Quantiles of a normal with the mixture's moments, given that it is under the limit."""
    mean, sd = around.moments()
    return mean + sd * special.ndtri_exp(log_shares + special.log_ndtr((limit - mean) / sd))


class _Match(NamedTuple):
    """Rows and readings, numbered by cell. The readings of one cell are replicates."""

    rows: np.ndarray  #: the positions in the table of the rows whose cell has a reading
    of_rows: np.ndarray  #: the cell of each of those rows
    scenario: np.ndarray  #: whether each one's covariates differ from the reading's
    of_readings: np.ndarray  #: the cell of each fitted reading


def _match(model: BaseModel, table: gpd.GeoDataFrame) -> _Match | None:
    """The rows of a table that are at a measured place and time. None if there are none."""
    rows, count = rows_at_sites(model, table), len(model.data)
    numbered = _occasions(model, table.iloc[rows]) if len(rows) else None
    if numbered is None:
        return None
    occasions, cells = numbered
    scenario = cells[count:] > cells[:count].max()
    if cells[:count].max() == occasions[:count].max():  # Each occasion has its own covariates.
        cells = occasions
    of_readings, of_rows = cells[:count], cells[count:]
    found = of_rows <= of_readings.max()
    if not found.any():
        return None
    return _Match(rows[found], of_rows[found], scenario[found], of_readings)


def _impute_censored(
    readings: pd.Series, censored: pd.Series, cells: np.ndarray, sds: np.ndarray
) -> pd.Series:
    """The readings, with those that are censored imputed from their uncensored replicates.

    A censored reading is given as its limit. Each step of the EM algorithm puts in its place the
    mean under that limit of a normal around the cell's mean.
    """
    imputable = censored & ~censored.groupby(cells).transform("all")
    if not imputable.any():
        return readings
    imputed = readings
    for _ in range(_IMPUTATIONS):
        centres = imputed.groupby(cells).transform("mean")
        imputed = readings.mask(imputable, _mean_under(readings, centres, sds))
    return imputed


def _pool_replicates(
    model: BaseModel, match: _Match, variances: Callable[[gpd.GeoDataFrame], NoiseVariances]
) -> pd.DataFrame:
    """By matched cell: the precision-weighted mean of its readings, with its error and gain."""
    used = np.flatnonzero(np.isin(match.of_readings, match.of_rows))
    cells = match.of_readings[used]
    air, instrument = variances(model.data.iloc[used])
    values, censored = pd.Series(model.values[used]), pd.Series(False, range(len(used)))
    if model.response.limit:
        censored[:] = model.response.censored(model.data)[used]
        values = _impute_censored(values, censored, cells, np.sqrt(air + instrument))

    precisions = 1 / np.maximum(instrument, 1e-12 * air + 1e-100)
    readings = pd.DataFrame({"source": used, "air": air, "censored": censored, "value": values})
    by_cell = readings.assign(precision=precisions, weighted=precisions * values).groupby(cells)
    firsts, errors = by_cell.first(), 1 / by_cell["precision"].sum()
    gains = (firsts["air"] / (firsts["air"] + errors)).round(9)
    # Readings that differ, with no instrument error to explain it, are of unnamed occasions.
    gains[(gains == 1) & (by_cell["value"].nunique() > 1)] = 0
    return pd.DataFrame(
        {
            "source": firsts["source"],
            "value": by_cell["weighted"].sum() * errors,
            "error": errors.where(gains < 1, 0.0),
            "gain": gains,
            "censored": by_cell["censored"].all(),
        }
    )


@dataclass(frozen=True)
class Measured:
    """The rows of a table that are at a measured place and time. Each array has one value a row."""

    rows: np.ndarray  #: positions in the table
    sources: np.ndarray  #: the position in the model's data of a reading there
    values: np.ndarray  #: the weighted mean of the readings there, on the model's scale
    errors: np.ndarray  #: the variance of that mean's error
    gains: np.ndarray
    censored: np.ndarray  #: whether all those readings are, so that their mean is that of limits
    scenario: np.ndarray  #: whether the row's covariates differ from the reading's
    new_errors: np.ndarray  #: the variance of a new reading's error, if one is predicted

    @classmethod
    def find(
        cls,
        model: BaseModel,
        table: gpd.GeoDataFrame,
        variances: Callable[[gpd.GeoDataFrame], NoiseVariances],
        measurement: bool,
    ) -> Self | None:
        """Match a table's rows to the readings, and work out each one's gain.

        ``variances`` divides the noise at any rows, and ``measurement`` says that new readings are
        predicted. The result is None if no row has a reading that tells of the nugget.
        """
        if (match := _match(model, table)) is None:
            return None
        pooled = _pool_replicates(model, match, variances).loc[match.of_rows]
        gains = pooled["gain"].to_numpy()
        if not gains.any():
            return None
        new_errors = np.zeros(len(match.rows))
        if measurement:
            air, instrument = variances(table.iloc[match.rows])
            new_errors = np.where(instrument > 1e-9 * air, instrument, 0)
        result = cls(
            rows=match.rows,
            sources=pooled["source"].to_numpy(),
            values=pooled["value"].to_numpy(),
            errors=pooled["error"].to_numpy(),
            gains=gains,
            censored=pooled["censored"].to_numpy(),
            scenario=match.scenario,
            new_errors=new_errors,
        )
        return result.take(gains > 0)

    def take(self, which: np.ndarray) -> Self:
        """Some of the rows."""
        return type(self)(*(getattr(self, each.name)[which] for each in fields(self)))

    @property
    def exact(self) -> np.ndarray:
        """Which rows are known exactly: they are their reading."""
        return (self.gains == 1) & ~self.censored & ~self.scenario & (self.new_errors == 0)

    def readings(self, model: BaseModel, transformed: bool) -> np.ndarray:
        """The rows' readings as they were given, free of the rounding of a transform and back."""
        if transformed:
            return model.values[self.sources]
        given = model.response.observed(model.data).to_numpy()[self.sources]
        # Predictions under a square root stop at zero.
        lowest = -model.response.shift if model.response.transform else -np.inf
        return np.maximum(given, lowest)

    def marginals(
        self, model: BaseModel, table: gpd.GeoDataFrame, fresh: FreshAir
    ) -> Iterator[tuple[np.ndarray, Mixture]]:
        """Piece by piece: positions of rows, and their distribution on the model's scale."""
        exact_sd = _EXACT_SD * model.values.std()
        if (exact := self.exact).any():
            values = self.values[None, exact]
            yield self.rows[exact], Mixture(values, np.full_like(values, exact_sd))
        for kind in (~exact & ~self.censored, self.censored):
            if kind.any():
                found = self.take(kind)._conditioned(model, table, fresh)
                yield self.rows[kind], found._replace(sds=np.hypot(found.sds, exact_sd))

    def _conditioned(self, model: BaseModel, table: gpd.GeoDataFrame, fresh: FreshAir) -> Mixture:
        """With X' the air at the reading's own row, this is ``X - gain X' + gain (y - e)``.

        Its variance is ``(1 - gain) (Var X - gain Var X') + gain Var(X - X') + gain^2 E``.
        """
        own, sources, gains = table.iloc[self.rows], model.data.iloc[self.sources], self.gains
        there = here = fresh.distribution(sources)
        contrasts, moved = np.zeros(len(own)), self.scenario
        if moved.any():
            here, numbers = fresh.distribution(own), np.arange(_CONTRAST_DRAWS)
            gaps = fresh.draws(own[moved], numbers) - fresh.draws(sources[moved], numbers)
            contrasts[moved] = gaps.var(axis=0)
        means = here.means - gains * there.means
        variances = np.maximum((1 - gains) * (here.sds**2 - gains * there.sds**2), 0)
        variances += gains * contrasts + gains**2 * self.errors + self.new_errors
        if not self.censored.any():
            return Mixture(means + gains * self.values, np.sqrt(variances), here.weights)
        mean, sd = Mixture(means, np.sqrt(variances), here.weights).moments()
        shares = (np.arange(_STRATA)[:, None] + 0.5) / _STRATA
        strata = gains * _truncated(np.log(shares), self.values, there)
        return Mixture(mean + strata, np.hypot(sd, np.gradient(strata, axis=0) / 4))

    def draws(
        self,
        model: BaseModel,
        table: gpd.GeoDataFrame,
        fresh: FreshAir,
        numbers: np.ndarray,
        seed: int,
    ) -> np.ndarray:
        """The joint draws with these numbers, on the model's scale: ``(draws, rows)``."""
        result = np.tile(self.values, (len(numbers), 1))
        if (uncertain := ~self.exact).any():
            result[:, uncertain] = self.take(uncertain)._drawn(model, table, fresh, numbers, seed)
        return result

    def _drawn(
        self,
        model: BaseModel,
        table: gpd.GeoDataFrame,
        fresh: FreshAir,
        numbers: np.ndarray,
        seed: int,
    ) -> np.ndarray:
        sources, keys = (
            model.data.iloc[self.sources],
            combine(seed, numbers) + np.uint64(model.stream),
        )
        there = fresh.draws(sources, numbers)
        here, readings = there.copy(), np.tile(self.values, (len(numbers), 1))
        if self.scenario.any():
            here[:, self.scenario] = fresh.draws(table.iloc[self.rows[self.scenario]], numbers)
        if (under := self.censored).any():
            around = fresh.distribution(sources[under])
            mean, sd = around.moments()
            ranks = special.log_ndtr((there[:, under] - mean) / sd)
            readings[:, under] = _truncated(ranks, self.values[under], around)
        turns = pd.Series(self.sources).groupby(self.sources).cumcount()
        old = table_of_normals(combine(_OLD_ERROR, self.sources), keys).T
        new = table_of_normals(combine(_NEW_ERROR, self.sources, turns), keys).T
        readings -= np.sqrt(self.errors) * old
        return here + self.gains * (readings - there) + np.sqrt(self.new_errors) * new
