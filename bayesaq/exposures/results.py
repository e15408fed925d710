"""Draws of the exposure of some areas, and what follows from them."""

from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias, Unpack

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import sparse

from bayesaq.data.columns import column
from bayesaq.data.names import unique_names
from bayesaq.errors import InputError, check_between
from bayesaq.estimators.drawing import statistics_of
from bayesaq.estimators.periods import Summary
from bayesaq.estimators.request import above_name
from bayesaq.exposures.highest import highest_of
from bayesaq.exposures.probabilities import CERTAIN, FurtherDraws, standard_scores
from bayesaq.exposures.quantiles import counted_draws
from bayesaq.exposures.views import AreaView
from bayesaq.plots.names import capitalised, printed_name
from bayesaq.runtime.display import card
from bayesaq.runtime.progress import silenceable
from bayesaq.runtime.wording import counted, quoted, short

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target
    from bayesaq.plots.thematic import MapStyle

Columns: TypeAlias = str | Sequence[str] | None
Periods: TypeAlias = Hashable | Iterable[Hashable]


def _unused(name: str, taken: Container[str]) -> str:
    return f"{name}_" if name in taken else name


def describe(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """The mean, sd, median and central interval of each row."""
    check_between("level", level, 0, 1)
    return pd.DataFrame(statistics_of(draws.to_numpy(), level), draws.index)


def _joint_set(margins: np.ndarray, probability: float) -> np.ndarray:
    """Which rows are all above zero at once, taken in order of their standard scores."""
    order = np.argsort(-standard_scores(margins), kind="stable")
    together = np.logical_and.accumulate(margins[order] > 0).sum(axis=1)
    chosen = np.empty(len(order), bool)
    chosen[order] = together >= probability * (margins.shape[1] + 1) - 1e-9
    return chosen


@dataclass(frozen=True, repr=False, eq=False)
class Exposure:
    """Joint draws of the exposure of some areas, from `exposure`.

    Each method takes ``by``: any of the label columns, by default all of them, or ``[]`` for
    everywhere as one. Rows are also by ``group`` if there are several columns of weights, and by
    ``period`` if there are several of those.

    Attributes
    ----------
    labels
        A row for each combination of the label columns.
    weighting
        For each group, in words, how its means were weighted.
    quantity, unit
        What was averaged, such as "mean pm25", and its unit if the data state one.
    limit
        As given to `exposure`.
    statistic
        What is taken over the times of each period, such as their mean.
    people
        The total weight of each combination of labels, for each group.
    totals
        The draws of the weighted sums, and of the weight above the limit.
    shapes
        The areas' polygons, if they have any.
    further
        What makes more draws for probabilities, unless their number was given.
    across, thresholds
        As given to `exposure`. With "max", each mean below is the area's highest place instead.
    """

    labels: pd.DataFrame
    weighting: dict[str, str]
    statistic: Summary
    people: np.ndarray  #: (combinations, groups)
    #: (1 or 2, combinations, groups, periods, draws): weighted sums, and weights above the limit.
    totals: np.ndarray
    limit: float | None
    quantity: str
    shapes: gpd.GeoSeries | None
    further: FurtherDraws | None
    across: str = "mean"
    thresholds: Sequence[float] = ()
    unit: str | None = None
    #: Those of `summary`, by its label columns and then by the limit.
    _probabilities: dict[tuple[Hashable, ...], dict[float, np.ndarray]] = field(
        default_factory=dict, init=False
    )

    @property
    def groups(self) -> list[str]:
        """The names of the columns of weights."""
        return list(self.weighting)

    def __repr__(self) -> str:
        sizes = counted(len(self.labels), "area"), counted(len(self.statistic.periods), "period")
        return (
            f"<Exposure to {self.quantity}, {'; '.join(self.weighting.values())}: "
            f"{', '.join(sizes)}, {self.totals.shape[-1]:,} draws>"
        )

    def _repr_html_(self) -> str:
        return card(self, describe(self.draws().head(10), 0.95))

    def _named(self, by: Columns) -> list[str]:
        """The label columns that make an area, which by default are all of them."""
        return list(self.labels) if by is None else unique_names(by, "by")

    def _areas(self, by: Columns) -> tuple[np.ndarray, pd.DataFrame]:
        """Each combination's area, and the areas' labels in order."""
        keys = [column(self.labels, name) for name in self._named(by)]
        keys = keys or [pd.Series("all", self.labels.index, name="area")]
        grouped = self.labels.groupby(keys, observed=True)
        return grouped.ngroup().to_numpy(), grouped.size().index.to_frame(index=False)

    def _gather(self, by: Columns) -> tuple[pd.Index, sparse.csr_array]:
        """The index of a table, and the matrix that adds combinations into its areas and groups."""
        areas, index = self._areas(by)
        for name, values in (("group", self.groups), ("period", self.statistic.periods)):
            if len(values) > 1:
                index = index.merge(pd.DataFrame({_unused(name, index): values}), "cross")
        gather = sparse.csr_array((np.ones(len(areas)), (areas, np.arange(len(areas)))))
        by_group = sparse.kron(gather, sparse.eye_array(len(self.groups)), format="csr")
        return index.set_index(list(index)).index, by_group

    def _sums(self, by: Columns) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        """An index, with the people and the totals of each row."""
        index, gather = self._gather(by)
        totals = [gather @ each.reshape(self.people.size, -1) for each in self.totals]
        if self.across == "max":
            totals[0] = highest_of(gather, self.totals[0].reshape(self.people.size, -1))
        people = (gather @ self.people.ravel()).repeat(len(self.statistic.periods))
        return index, people, np.reshape(totals, (len(totals), len(index), -1))

    def _averaging(self, by: Columns) -> sparse.csr_array:
        """The matrix from the combinations' sums to the mean of each area and group."""
        gather = self._gather(by)[1]
        people = gather @ self.people.ravel()
        return (sparse.diags_array(1 / np.where(people > 0, people, np.inf)) @ gather).tocsr()

    def _by_period(self, margins: pd.DataFrame) -> np.ndarray:
        """A table of draws as ``(areas and groups, periods, draws)``."""
        return margins.to_numpy().reshape(-1, len(self.statistic.periods), margins.shape[1])

    def _positive(self, contrasts: sparse.csr_array, margins: np.ndarray) -> np.ndarray:
        """The probability that each row is above zero in each period.

        ``contrasts`` makes rows of the sums, and ``margins`` is ``(rows, periods, draws)``.
        """
        further = self.further
        found = further.probabilities(contrasts, margins) if further else (margins > 0).mean(axis=2)
        return np.where(np.isnan(margins[:, :, 0]), np.nan, found)

    def _table(self, draws: pd.DataFrame, level: float) -> pd.DataFrame:
        table = describe(draws, level)
        table.attrs = {"quantity": self.quantity, "weighting": dict(self.weighting)}
        return table

    def draws(self, by: Columns = None) -> pd.DataFrame:
        """The weighted mean in each joint draw.

        Parameters
        ----------
        by
            The label columns that make an area.

        Returns
        -------
        DataFrame
            A row for each area, and a column for each draw. It is NaN where nobody lives.
        """
        index, people, totals = self._sums(by)
        divisors = np.where(people > 0, people if self.across == "mean" else 1, np.nan)
        means = totals[0] / divisors[:, None]
        return pd.DataFrame(means, index).rename_axis(columns="draw")

    def _summary(self, by: Columns, level: float) -> pd.DataFrame:
        return self._table(self.draws(by), level).assign(weight=self._sums(by)[1])

    @silenceable
    def summary(
        self, by: Columns = None, level: float = 0.95, *, progress: bool = True
    ) -> pd.DataFrame:
        """The posterior of each area's weighted mean.

        Parameters
        ----------
        by
            The label columns that make an area.
        level
            The probability of the central interval.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``median``, ``lower``, ``upper``, and the sum of the weights,
            ``weight``. With a limit, ``probability`` is that of the mean being above it.
            ``attrs["weighting"]`` says how the means were weighted.
        """
        table = self._summary(by, level)
        wanted = {} if self.limit is None else {"probability": self.limit}
        wanted |= {above_name(x): x for x in self.thresholds}
        known = self._probabilities.setdefault(tuple(self._named(by)), {})
        if limits := sorted({*wanted.values()} - {*known}):
            known |= zip(limits, self._above(by, limits), strict=True)
        return table.assign(**{name: known[value] for name, value in wanted.items()})

    def _above(self, by: Columns, limits: list[float]) -> np.ndarray:
        """The probability that each mean is above each limit: ``(limits, rows)``.

        An area's limits go together, so that they share any further draws of its places.
        """
        draws, averaging = self._by_period(self.draws(by)), self._averaging(by)
        margins = draws[:, None] - np.reshape(limits, (-1, 1, 1))
        contrasts = averaging[np.arange(len(draws)).repeat(len(limits))]
        found = self._positive(contrasts, margins.reshape(-1, *draws.shape[1:]))
        return found.reshape(margins.shape[:3]).swapaxes(0, 1).reshape(len(limits), -1)

    def _limit(self, given: float | None = None) -> float:
        if given is not None:
            check_between("limit", given, -np.inf)
            return given
        if self.limit is None:
            raise InputError("This needs a limit. Give limit= to exposure.")
        return self.limit

    def above(self, by: Columns = None, level: float = 0.95) -> pd.DataFrame:
        """How many people live where the summary is above the limit.

        Parameters
        ----------
        by, level
            As in `summary`.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``median``, ``lower`` and ``upper`` of their number, and ``share``,
            the mean as a share of the area's people.
        """
        self._limit()
        index, people, totals = self._sums(by)
        table = self._table(pd.DataFrame(totals[1], index), level)
        return table.assign(share=table["mean"] / np.where(people > 0, people, np.nan))

    @silenceable
    def gap(
        self,
        first: Hashable,
        second: Hashable,
        by: Columns = (),
        level: float = 0.95,
        *,
        progress: bool = True,
    ) -> pd.DataFrame:
        """One group's exposure less another's.

        Parameters
        ----------
        first, second
            Two columns of weights, or two labels of one column, such as two cities.
        by, level
            As in `summary`, but by default everywhere is one area.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        DataFrame
            ``mean``, ``sd``, ``median``, ``lower`` and ``upper`` of the difference, and the
            ``probability`` that the first is the higher.
        """
        by, pair = unique_names(by, "by"), {first, second}
        owners = [name for name, x in self.labels.items() if pair <= set(x) and name not in by]
        if pair <= set(self.groups) and len(pair) > 1:
            name = _unused("group", by)
        elif len(owners) == 1:
            by, name = [*by, *owners], owners[0]
        else:
            raise InputError(
                f"{quoted([first, second])} must be two columns of weights, or two labels of just "
                f"one of the columns {quoted(self.labels)}."
            )
        draws, periods = self.draws(by), len(self.statistic.periods)
        if is_one_row := draws.index.nlevels == 1:
            draws = pd.concat({"all": draws})
        gaps = draws.xs(first, level=name) - draws.xs(second, level=name)

        # The rows of the first and of the second, in the areas that have both.
        positions = pd.Series(np.arange(len(draws)), draws.index)
        pairs = pd.concat(
            [positions.xs(x, level=name) for x in (first, second)], axis=1, join="inner"
        )
        minuends, subtrahends = pairs.to_numpy()[::periods].T // periods
        averaging = self._averaging(by)
        contrasts = averaging[minuends] - averaging[subtrahends]
        found = self._positive(contrasts, self._by_period(gaps.loc[pairs.index]))
        table = self._table(gaps, level).assign(probability=pd.Series(found.ravel(), pairs.index))
        return table.rename_axis("area") if is_one_row else table

    @silenceable
    def exceeding(
        self,
        probability: float = 0.95,
        by: Columns = None,
        limit: float | None = None,
        *,
        progress: bool = True,
    ) -> pd.Series:
        """A set of rows whose means are all above the limit at once (an excursion set).

        Rows join in order of how many sds they lie above it, for as long as the probability holds.

        Parameters
        ----------
        probability
            That every row of the set is above the limit.
        by
            The label columns that make an area.
        limit
            By default the exposure's.
        progress
            Whether to show progress bars and notes.

        Returns
        -------
        Series
            Whether each row is in the set.
        """
        check_between("probability", probability, 0, 1)
        margins = self.draws(by) - self._limit(limit)
        count = margins.shape[1] if self.further is None else counted_draws(probability)
        if (1 - probability) * (count + 1) < 1 - 1e-9:
            raise InputError(
                f"{count:,} draws are too few for a probability of {probability:g}. Raise n."
            )
        if self.further is None:
            chosen = _joint_set(margins.to_numpy(), probability)
        else:
            first = self._by_period(margins)
            chosen = standard_scores(first) > CERTAIN
            candidates = ~chosen & ((first > 0).mean(axis=-1) > max(probability - 0.15, 0))
            further = self.further.margins(self._averaging(by), first, candidates, count)
            chosen[candidates] = _joint_set(further, probability)
        return pd.Series(chosen.ravel(), margins.index, name="exceeding")

    def view(self, by: Columns, period: Periods, group: str | None) -> AreaView:
        """What a picture of some periods and one group shows.

        Parameters
        ----------
        by, period, group
            As in `plot`.

        Returns
        -------
        AreaView
            The rows of a summary, with their names and polygons.
        """
        (areas, labels), periods = self._areas(by), self.statistic.periods
        group = group or self.groups[0]
        if isinstance(period, str) and period == "all":
            wanted = list(periods)
        elif isinstance(period, Iterable) and not isinstance(period, str):
            wanted = list(period)
        else:
            wanted = [periods[-1] if period is None else period]
        if not wanted or any(x not in periods for x in wanted) or group not in self.groups:
            raise InputError(
                f"The periods are {quoted(periods)}, and the groups {quoted(self.groups)}."
            )
        first, stride = self.groups.index(group) * len(periods), len(self.groups) * len(periods)
        positions = map(periods.get_loc, wanted)
        rows = {self.statistic.titles[k]: slice(first + k, None, stride) for k in positions}
        names = [", ".join(map(short, each)) for each in labels.to_numpy()]
        owners = areas if self.shapes is None else areas[self.shapes.index]
        return AreaView(rows, self.quantity, self.unit, names, self.shapes, owners)

    @silenceable
    def plot(
        self,
        by: Columns = None,
        period: Periods = None,
        group: str | None = None,
        *,
        statistics: str | Sequence[str] | None = None,
        ax: "Target" = None,
        progress: bool = True,
        **style: "Unpack[MapStyle]",
    ) -> "Drawn":
        """Draw each area's mean and sd on a map, or their intervals if there are no polygons.

        Parameters
        ----------
        by
            The label columns that make an area.
        period
            By default the last. A list, or "all", gives a panel for each, on one scale.
        group
            A column of weights. By default the first.
        statistics
            Which columns of `summary` to map, or "bivariate". By default the mean, the sd and any
            probability; for several periods, the mean alone.
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.
        progress
            Whether to show progress. A probability takes further draws, as in `summary`.
        **style
            For a map: its colours, breaks, title, overlays and so on, as in `plot_map`.

        Returns
        -------
        matplotlib.figure.Figure
            Its title says how the means were weighted.
            If ``ax`` is given, it is returned instead.
        """
        view = self.view(by, period, group)
        weighting = printed_name(self.weighting[group or self.groups[0]])
        heading = f"{capitalised(view.subject)}\n{weighting}".strip()
        wanted = ["probability"] if statistics is None else np.ravel(statistics)
        is_needed = view.shapes is not None and "probability" in wanted  # It takes more draws.
        table = self.summary(by) if is_needed else self._summary(by, 0.95)
        return view.draw(table, heading, self.limit, statistics, ax, style)
