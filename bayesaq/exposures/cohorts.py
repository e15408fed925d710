"""The exposure of people who move house, over windows of time."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesaq.data.columns import column, complete, label_keys, refuse
from bayesaq.data.times import TimeAxis
from bayesaq.errors import DataWarning, InputError, check_between, user_stacklevel
from bayesaq.estimators import drawing
from bayesaq.estimators.base import BaseModel
from bayesaq.estimators.covariates import CovariatesLike, CovariateSupply
from bayesaq.estimators.places import Places, PlacesLike
from bayesaq.estimators.predictor import Predictor
from bayesaq.estimators.request import Request
from bayesaq.exposures import histories, sampling
from bayesaq.exposures.quantiles import CONTROLLED_DRAWS, stratified
from bayesaq.runtime import parallel
from bayesaq.runtime.files import PathLike
from bayesaq.runtime.progress import bar, note, silenceable
from bayesaq.runtime.resources import check_memory
from bayesaq.runtime.wording import counted, listing, quoted

_TILE_ROWS = 100_000
_MOST_STEPS = 1e6
#: A large cohort gets fewer draws, so as to draw this many values in all, down to `_FEWEST_DRAWS`.
_MOST_VALUES = 300_000_000
_FEWEST_DRAWS = 384
#: How stays are measured if the model has no time.
_DAYS = TimeAxis("date", 0, 1, dates=True)


def _lifetimes(model: BaseModel, homes: pd.DataFrame, people: pd.Series) -> pd.DataFrame:
    """A window for each person: the span of their addresses, within that of the data."""
    if model.axes:
        (axis,) = model.axes.values()
        known = axis.edges(model.times.iloc[:, 0], last=False)
        first, last = known.min(), np.floor(known.max() + 1e-6) + 1
    else:
        edges = homes[["start", "end"]].to_numpy()
        refuse(
            people,
            np.isinf(edges).any(axis=1) & homes["person"].duplicated(keep=False),
            "has several addresses, of which one is open-ended",
            "The model has no times to end it, so give both dates, or windows.",
        )
        stated = np.append(edges[np.isfinite(edges)], 0)
        first, last = stated.min() - 1, stated.max() + 1
    spans = homes.groupby("person", sort=False).agg({"start": "min", "end": "max", "row": "min"})
    spans[["start", "end"]] = spans[["start", "end"]].clip(first, last)
    index = pd.Index(people.iloc[spans["row"]])
    return spans.reset_index().assign(row=np.arange(len(spans))).set_axis(index)


def _windows(
    source: pd.DataFrame | PathLike, names: Sequence[str], axis: TimeAxis, dayfirst: bool | None
) -> pd.DataFrame:
    """The windows that were given, by person, and also by their dates if anyone has several."""
    table = histories.read_history(source, names[1:])
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"windows must be a table or a file, with the columns {quoted(names)}.")
    keys = [complete(column(table, name)) for name in names]
    spans = histories.spans(table, names[1:], axis, dayfirst).assign(person=label_keys(keys[0]))
    for key, edge in zip(keys[1:], ("start", "end"), strict=True):
        refuse(key, np.isinf(spans[edge]), "is open", "A window needs both dates.")
    long = spans["end"] - spans["start"] > _MOST_STEPS
    refuse(keys[2], long, f"is over {_MOST_STEPS:g} steps after the start", "Correct it.")
    several = keys[0].duplicated().any()
    return spans.set_axis(pd.MultiIndex.from_arrays(keys) if several else pd.Index(keys[0]))


def _stays(homes: pd.DataFrame, windows: pd.DataFrame) -> pd.DataFrame:
    """Stretches of a window at one home. Homes that overlap in time share it equally."""
    both = windows.merge(homes, on="person", suffixes=("", "_home"))
    both["start"], both["end"] = (
        both[["start", "start_home"]].max(axis=1),
        both[["end", "end_home"]].min(axis=1),
    )
    both = both[both["end"] > both["start"]].rename(columns={"row": "window", "row_home": "home"})
    cuts = both.melt("window", ["start", "end"], value_name="from").drop(columns="variable")
    cuts = cuts.drop_duplicates().sort_values(["window", "from"])
    cuts["to"] = cuts.groupby("window")["from"].shift(-1)
    stays = cuts.merge(both, on="window")
    stays = stays[(stays["start"] <= stays["from"]) & (stays["to"] <= stays["end"])]
    share = 1 / stays.groupby(["window", "from"])["home"].transform("size")
    return stays[["window", "home", "from", "to"]].assign(share=share).reset_index(drop=True)


@dataclass(frozen=True)
class _WindowMeans:
    """The work on one tile: all the stays of some windows."""

    fit: Predictor
    request: Request
    supply: CovariateSupply
    seed: int
    count: int  #: of the draws that are made
    #: Whether to return `drawing.DRAWS` of them, stratified by the quantiles of them all.
    stratify: bool

    def _rows(self, homes: Places, stays: pd.DataFrame) -> tuple[pd.DataFrame, sparse.csr_array]:
        """A row for each stay at each of the model's steps, and their weights in each window."""
        axes = list(self.fit.model.axes.values())
        start, end = stays["from"].to_numpy(), stays["to"].to_numpy()
        counts = _steps_in(stays, bool(axes))
        owners = np.arange(len(stays)).repeat(counts)
        table, lengths = homes.points().take(owners), end - start
        if axes:
            earlier = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
            steps = np.floor(start)[owners] + earlier
            lengths = np.minimum(steps + 1, end[owners]) - np.maximum(steps, start[owners])
            table[axes[0].column] = axes[0].times(steps).array
        windows = np.unique(stays["window"], return_inverse=True)[1][owners]
        lengths = lengths * stays["share"].to_numpy()[owners]
        shares = lengths / np.bincount(windows, lengths)[windows]
        weights = sparse.csr_array((shares, (windows, np.arange(len(owners)))))
        return self.supply.table(table), weights

    def __call__(self, job: tuple[Places, pd.DataFrame]) -> np.ndarray:
        """Each window's mean concentration: ``(windows, draws)``."""
        table, weights = self._rows(*job)
        batches = drawing.batches(self.count, len(table))
        means = np.empty((weights.shape[0], self.count))
        if not self.stratify:
            for numbers in batches:
                values = sampling.drawn(self.fit, self.request, table, numbers, self.seed)
                means[:, numbers] = weights @ values
            return means
        request, controls = sampling.on_model_scale(self.fit, self.request), np.empty_like(means)
        for numbers in batches:
            values = sampling.drawn(self.fit, request, table, numbers, self.seed)
            means[:, numbers] = weights @ self.request.response.back(values)
            controls[:, numbers] = weights @ values
        controls -= (weights @ sampling.expected(self.fit, self.request, table))[:, None]
        return stratified(means, controls, drawing.DRAWS)


def _steps_in(stays: pd.DataFrame, timed: bool) -> np.ndarray:
    """How many of the model's steps each stay touches."""
    if not timed:
        return np.ones(len(stays), int)
    return (np.ceil(stays["to"]) - np.floor(stays["from"])).to_numpy(int)


def _affordable_draws(rows: int) -> int:
    """How many draws give the quantiles by which the default draws are stratified."""
    count = int(np.clip(_MOST_VALUES // rows // 32 * 32, _FEWEST_DRAWS, CONTROLLED_DRAWS))
    if count < CONTROLLED_DRAWS:
        note(
            f"A cohort of {rows:,} places and times gets its quantiles from {count:,} draws. The "
            "share of a row's draws above a limit has a standard error of up to "
            f"{0.25 / np.sqrt(count):.3f}. For less, give fewer people at a time."
        )
    return count


class CohortSetting(NamedTuple):
    """The arguments of `cohort_exposure`, checked against a model before any fit is needed."""

    places: Places  #: the addresses
    windows: pd.Index
    stays: pd.DataFrame
    enough: np.ndarray  #: whether each window has an address for enough of its time
    supply: CovariateSupply

    @classmethod
    def of(
        cls,
        model: BaseModel,
        addresses: PlacesLike,
        windows: pd.DataFrame | PathLike | None = None,
        person: str = "person",
        start: str = "start",
        end: str = "end",
        dayfirst: bool | None = None,
        coverage: float = 0.9,
        covariates: CovariatesLike = None,
    ) -> Self:
        check_between("coverage", coverage, -1e-9, 1 + 1e-9)
        if len(model.axes) > 1:
            raise InputError("A cohort needs a model with one time column, or none.")
        places = Places.of(histories.read_history(addresses, (start, end)))
        axis = next(iter(model.axes.values()), _DAYS)
        people = complete(column(places.table, person))
        homes = histories.spans(places.table, (start, end), axis, dayfirst)
        homes["person"] = label_keys(people)
        if windows is None:
            spans = _lifetimes(model, homes, people)
        else:
            spans = _windows(windows, (person, start, end), axis, dayfirst)
        index, spans = spans.index, spans.reset_index(drop=True)

        stays = _stays(homes, spans)
        lengths = (stays["to"] - stays["from"]).to_numpy()
        lived = np.bincount(stays["window"], stays["share"] * lengths, len(spans))
        enough = (lived > 0) & (
            lived >= (coverage - 1e-9) * (spans["end"] - spans["start"]).to_numpy()
        )
        if not enough.any():
            raise InputError(
                "No window has an address for enough of its time. Check that the people's labels "
                "agree, and that the dates overlap each other and the model's."
            )
        supply = CovariateSupply(model, None, covariates, places.table.columns, own_times=True)
        return cls(places, index, stays[enough[stays["window"]]], enough, supply)

    def check(self) -> None:
        """Refuse stays at whose first or last time the model could not predict."""
        homes = self.places.take(self.stays["home"])
        for steps in (np.floor(self.stays["from"]), np.ceil(self.stays["to"]) - 1):
            times = {k: x.times(steps.to_numpy()).array for k, x in self.supply.model.axes.items()}
            self.supply.check(replace(homes, table=homes.table.assign(**times)))


@silenceable
def cohort_exposure(
    fit: Predictor,
    addresses: PlacesLike,
    windows: pd.DataFrame | PathLike | None = None,
    *,
    person: str = "person",
    start: str = "start",
    end: str = "end",
    dayfirst: bool | None = None,
    coverage: float = 0.9,
    covariates: CovariatesLike = None,
    n: int | None = None,
    seed: int | None = None,
    scheduler: parallel.Scheduler = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Each person's mean concentration at home, in joint draws.

    `health_effect` carries them into a regression.

    Parameters
    ----------
    fit
        Of a model with one time column, or none.
    addresses
        Points, a table with longitudes and latitudes, or a file: a row for each stay, with the
        person, its first day and its last. A missing date leaves that end open.
    windows
        A table or a file with the same three columns, such as pregnancies. By default each person
        has one, which spans their addresses, as far as the model's data does.
    person, start, end
        The names of those columns.
    dayfirst
        Whether 02/03/2021 is in March. It is needed only if no other date shows that.
    coverage
        A window with a smaller share of its time at a known address gets NaN, and a warning.
    covariates
        As in `Fit.map`, for those that the addresses lack.
    n
        The number of plain draws. By default there are 200, which are stratified: each row's values
        are evenly spaced quantiles of its posterior, in the order of 200 joint draws.
    seed, scheduler
        As in `exposure`.
    progress
        Whether to show progress bars and notes.

    Returns
    -------
    DataFrame
        A row for each window, and a column for each draw.
    """
    columns = drawing.DRAWS if n is None else n
    (request, seed), model = sampling.plan(fit, columns, seed), fit.model
    places, index, stays, enough, supply = CohortSetting.of(
        model, addresses, windows, person, start, end, dayfirst, coverage, covariates
    )
    check_memory(
        16.0 * columns * len(index),
        f"{columns:,} draws of {len(index):,} windows",
        "Ask for fewer.",
    )
    if not enough.all():
        warnings.warn(
            f"{counted((~enough).sum(), 'window')} ({listing(index[~enough])}) got NaN, for lack "
            f"of an address during {coverage:.0%} of the time.",
            DataWarning,
            stacklevel=user_stacklevel(),
        )

    needed = places.keeping(supply.usable)
    steps = _steps_in(stays, bool(model.axes))
    count = _affordable_draws(steps.sum()) if n is None else n
    # A tile's rows, and its windows' draws, both have to fit in memory.
    sizes = pd.Series(np.maximum(steps, _TILE_ROWS * count // drawing.MOST_VALUES), stays.index)
    tiles = sizes.cumsum().groupby(stays["window"]).transform("first") // _TILE_ROWS
    pieces = [each for _, each in stays.groupby(tiles)]
    work = _WindowMeans(fit, request, supply, seed, count, stratify=n is None)
    jobs = ((needed.take(each["home"]), each) for each in pieces)
    means = np.full((len(index), columns), np.nan)
    with bar("Drawing exposures", len(pieces)) as advance:
        for piece, found in zip(pieces, parallel.each(work, jobs, scheduler, 8e8), strict=True):
            means[np.unique(piece["window"])] = found
            advance(1)
    return pd.DataFrame(means, index).rename_axis(columns="draw")
