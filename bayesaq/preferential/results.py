"""The result of a test for preferential sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaq.data.times import TimeAxis
from bayesaq.errors import InputError, check_choice
from bayesaq.exploration.trends import LEAST_TIMES, autocorrelations
from bayesaq.preferential.statistic import correlations, extreme_ranks, extremeness
from bayesaq.runtime.display import card
from bayesaq.runtime.wording import counted, listing, short

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target

_LEVEL = 0.05


@dataclass(frozen=True, repr=False)
class PreferentialTest:
    """The result of `preferential_test`. Print it for a statement in words.

    Attributes
    ----------
    simulated
        The null's values of rho, ``(simulations, times, neighbours)``.
    neighbours
        The numbers of neighbours that were tested.
    null, method
        As in `preferential_test`, with their defaults filled in.
    outside
        How many sites were left out for lying outside the region.
    """

    _observed: np.ndarray
    simulated: np.ndarray
    neighbours: Sequence[int]
    _changes: pd.DataFrame
    _tested: np.ndarray  #: which of the times had enough sites
    outside: int
    null: str
    method: str
    _description: str
    _remarks: Sequence[str]

    @cached_property
    def _curves(self) -> np.ndarray:
        """The real network, then the simulated ones."""
        return np.vstack([self._observed.ravel(), self.simulated.reshape(len(self.simulated), -1)])

    @cached_property
    def _ranks(self) -> np.ndarray:
        return extreme_ranks(self._curves)

    @cached_property
    def _extremeness(self) -> np.ndarray:
        return extremeness(self._ranks)

    @property
    def p_value(self) -> float:
        """Two-sided, and simultaneous over all times and numbers of neighbours."""
        return float(self._extremeness[0])

    @property
    def p_high(self) -> float:
        """One-sided, against a preference for high concentrations."""
        return float(extremeness(extreme_ranks(self._curves, "lower"))[0])

    @property
    def p_low(self) -> float:
        """One-sided, against a preference for low concentrations."""
        return float(extremeness(extreme_ranks(self._curves, "upper"))[0])

    @cached_property
    def table(self) -> pd.DataFrame:
        """By time and neighbours: rho, the null's median and envelope, and a pointwise p-value.

        The envelope is simultaneous: rho leaves it anywhere in 5% of the null's networks.
        """
        curves, times = self._curves, self._changes.index[self._tested]
        usual = curves[self._extremeness > _LEVEL]
        columns = {
            "sites": self._changes["sites"][self._tested].to_numpy().repeat(len(self.neighbours)),
            "rho": curves[0],
            "expected": np.median(curves[1:], axis=0),
            "lower": usual.min(axis=0),
            "upper": usual.max(axis=0),
            "p_value": (self._ranks <= self._ranks[0]).mean(axis=0),
        }
        index = pd.MultiIndex.from_product(
            [times, self.neighbours], names=[times.name, "neighbours"]
        )
        return pd.DataFrame(columns, index if times.name else index.droplevel(0))

    @cached_property
    def _focus(self) -> tuple[int, int]:
        """The time and neighbours at which rho stands furthest from the null."""
        table = self.table
        gaps = np.abs(table["rho"] - table["expected"]) / (self._curves.std(axis=0) + 1e-12)
        return divmod(int(np.lexsort((-gaps, table["p_value"]))[0]), len(self.neighbours))

    @property
    def rho(self) -> float:
        """The statistic. Of several, the one that stands furthest from the null."""
        return float(self._observed[self._focus])

    @property
    def _column(self) -> int:
        """The series over time has three neighbours, or the nearest to that."""
        return int(np.argmin(np.abs(np.array(self.neighbours) - 3)))

    @property
    def history(self) -> pd.DataFrame:
        """By time: the sites, those that opened and closed, and rho where there were enough."""
        rho = np.full(len(self._changes), np.nan)
        rho[self._tested] = self._observed[:, self._column]
        return self._changes.assign(rho=rho)

    def _series(self) -> pd.DataFrame:
        if self._tested.sum() < LEAST_TIMES:
            raise InputError(
                f"This needs a test of {LEAST_TIMES} times or more, and this one has "
                f'{self._tested.sum()}. If the data has more, give time="all".'
            )
        return self.history.dropna(subset="rho")

    def autocorrelation(self) -> pd.DataFrame:
        """The ACF and PACF of the series of rho, by lag.

        Returns
        -------
        DataFrame
            The columns ``acf`` and ``pacf``, from a lag of one step.
        """
        series = self._series()
        times = series.index.to_series()
        acf, pacf = autocorrelations(TimeAxis.of(times).steps(times), series["rho"].to_numpy())
        return pd.DataFrame({"acf": acf, "pacf": pacf}, pd.RangeIndex(1, len(acf) + 1, name="lag"))

    def turnover(self) -> pd.Series:
        """Spearman's correlation of the series of rho with the openings and with the closures.

        Returns
        -------
        Series
            For "opened" and "closed". A count that never changes has NaN.
        """
        series = self._series().dropna()
        counts = series[["opened", "closed"]]
        values = correlations(counts.to_numpy().T, series["rho"].to_numpy())
        return pd.Series(values, counts.columns, name="correlation").where(counts.nunique() > 1)

    @property
    def _clearest(self) -> pd.Series:
        moment, column = self._focus
        return self.table.iloc[moment * len(self.neighbours) + column]

    @property
    def finds_preference(self) -> bool:
        """Whether `p_value` is at most 0.05."""
        return self.p_value <= _LEVEL

    @property
    def verdict(self) -> str:
        """The first sentence of `statement`."""
        p_value, row = f"p = {self.p_value:.2g}", self._clearest
        if not self.finds_preference:
            return (
                f"The test finds no preference for high or low concentrations ({p_value}), which "
                "does not show that there is none."
            )
        side, error = ("high", "over") if row["rho"] < row["expected"] else ("low", "under")
        return (
            f"The sites favour {side} concentrations ({p_value}): they lie closer together where "
            f"the field is {side}, so their mean is likely to {error}state the region's."
        )

    @property
    def statement(self) -> str:
        """The result in plain words, with the null that was used."""
        (moment, column), times = self._focus, self._changes.index[self._tested]
        row, sentences = self._clearest, [self.verdict]
        if self._observed.size > 1:
            spans = [f"{listing(self.neighbours, 10)} neighbours"]
            if len(times) > 1:
                spans.insert(0, f"{len(times)} times from {short(times[0])} to {short(times[-1])}")
            sentences.append(f"That is one p-value for {', and '.join(spans)}. The clearest case:")
        when = f" at {times.name} {short(times[moment])}" if times.name else ""
        sentences += [
            f"With {row['sites']:.0f} sites{when} and "
            f"{counted(self.neighbours[column], 'neighbour')}, rho is {row['rho']:z.2f}, where the "
            f"null expects {row['expected']:z.2f}.",
            f"The null is {self._description}.",
            *self._remarks,
        ]
        if self.outside:
            sentences.append(f"Left out: {counted(self.outside, 'site')} outside the region.")
        if len(sparse := self._changes.index[~self._tested]):
            sentences.append(f"Too few sites to test: {listing([*map(short, sparse)])}.")
        return " ".join(sentences).replace(": With", ": with")

    def __repr__(self) -> str:
        return self.statement

    def _repr_html_(self) -> str:
        count = len(self.neighbours)
        clearest = self.table.iloc[self._focus[0] * count :][:count]
        return card("Test for preferential sampling", self.statement, clearest)

    def plot(self, kind: str = "null", *, ax: "Target" = None) -> "Drawn":
        """Draw rho against its null distribution.

        Parameters
        ----------
        kind : {"null", "neighbours", "time"}
            The null's histogram, rho by the number of neighbours, or rho over time with the
            turnover. The first two are of the time at which rho stands furthest from the null.
        ax
            Matplotlib axes, one for each panel, or a figure. By default a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            If ``ax`` is given, it is returned instead.
        """
        from bayesaq.plots import preferential as plots

        check_choice("kind", kind, ("null", "neighbours", "time"))
        (moment, column), count = self._focus, len(self.neighbours)
        if kind == "time":
            series = self.table.iloc[self._column :: count].set_axis(self._series().index)
            return plots.plot_series(
                series.reindex(self._changes.index),
                self._changes,
                self.autocorrelation(),
                self.neighbours[self._column],
                ax,
            )
        times = self._changes.index[self._tested]
        title = f"{times.name} {short(times[moment])}" if times.name else ""
        rows = self.table.iloc[moment * count :][:count].set_axis(self.neighbours)
        if kind == "neighbours":
            return plots.plot_neighbours(rows, title, ax)
        overall = f"p = {self.p_value:.2g}"
        if self._observed.size > 1:
            overall = f"the clearest of {self._observed.size} cases; overall {overall}"
        return plots.plot_null(
            self.simulated[:, moment, column], rows.iloc[column], overall, title, ax
        )
