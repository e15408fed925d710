"""Pictures of a fit: its parameters, its trends, and how it follows the data."""

import textwrap
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from scipy import ndimage, special

from bayesaq.plots.canvas import (
    ACCENT,
    INK,
    WARM,
    Drawn,
    Target,
    bulk,
    caption,
    literal,
    note_beyond,
    panels,
)
from bayesaq.plots.parameters import parameter_in_words
from bayesaq.plots.scales import round_numbers

_MOST_POINTS = 20_000
#: A line of so many letters fits over a parameter's panel.
_TITLE_LETTERS = 28


def time_axis(ax: Axes, times: np.ndarray) -> None:
    """Label the x axis with concise dates, or with whole numbers."""
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))


def posterior_range(draws: np.ndarray) -> tuple[float, float]:
    """What a parameter's panel shows: all but the draws' far tails, and a little more."""
    low, high = np.quantile(draws, [0.002, 0.995])
    margin = (high - low) / 8 or abs(high) / 10 or 0.1
    return low - margin, high + margin


def plot_posterior(
    draws: Mapping[str, np.ndarray],
    priors: Mapping[str, pd.Series],
    coefficients: Collection[str] = (),
    ax: Target = None,
) -> Drawn:
    """A histogram of each parameter, ``(chain, draw)``, with its chains and any prior density."""
    sheet = panels(len(draws), 3 if len(draws) in (5, 6, 9) else 4, (2.3, 1.95), ax, margin=0.3)
    for ax, (name, chains) in zip(sheet.axes, draws.items(), strict=True):
        low, high = posterior_range(chains)
        # No bin lies beyond the draws, so none lies beyond the parameter's bounds.
        ends = np.clip([low, high], chains.min(), chains.max()) if np.ptp(chains) else (low, high)
        bins, gap = np.linspace(ends[0], ends[1], 31), (high - low) / 16
        densities = [np.histogram(x, bins)[0] / len(x) / np.diff(bins) for x in chains]
        pooled = np.mean(densities, axis=0)
        ax.stairs(pooled, bins, fill=True, color=ACCENT, alpha=0.3, label="posterior")
        smooth = ndimage.gaussian_filter1d(densities, 1.0)
        lines = ax.plot((bins[1:] + bins[:-1]) / 2, smooth.T, ACCENT, linewidth=0.5)
        lines[0].set_label("each chain")
        top = 1.08 * max(pooled.max(), smooth.max())
        if name in priors:
            ax.plot(priors[name], "--", color=WARM, linewidth=1.3, label="prior", zorder=3)
            top = np.clip(1.05 * priors[name].max(), top, 1.5 * top)
        ax.set(xlim=(low - gap, high + gap), ylim=(-0.02 * top, top), yticks=[])
        words = parameter_in_words(name, coefficients)
        ax.set_title(literal(textwrap.fill(words, _TITLE_LETTERS)), fontsize="medium")
        if not words.endswith(name):
            ax.set_xlabel(literal(name), fontsize="small", fontfamily="monospace")
        ax.set_xticks([x for x in round_numbers(low, high, 4) if low <= x <= high])
        ax.tick_params(labelsize="small")
        ax.spines[["left", "top", "right"]].set_visible(False)
        ax.spines["bottom"].set_bounds(low, high)
    keys = {x.get_label(): x for ax in sheet.axes for x in ax.get_legend_handles_labels()[0]}
    sheet.legend(list(keys.values()))
    return sheet.result


def plot_trends(trends: pd.DataFrame, quantity: str, ax: Target = None) -> Drawn:
    """Each trend with its interval, from a table indexed by term and time."""
    by_term = trends.groupby(level="term", sort=False)
    sheet = panels(by_term.ngroups, 1, (7.5, 2.4), ax)
    axes = sheet.axes
    for ax, (name, table) in zip(axes, by_term, strict=True):
        times = pd.Index(table.index.get_level_values("time").tolist()).to_numpy()
        ax.axhline(0, color=INK, linewidth=0.5)
        ax.fill_between(
            times, table["lower"], table["upper"], color=ACCENT, alpha=0.25, linewidth=0
        )
        ax.plot(times, table["mean"], color=ACCENT)
        ax.set(title=literal(f"Trend: {name}"), ylabel=caption("effect on", quantity))
        time_axis(ax, times)
    return sheet.result


def plot_readings(
    times: np.ndarray | None,
    values: np.ndarray,
    sites: np.ndarray,
    quantity: str,
    ax: Target = None,
) -> Drawn:
    """The readings' histogram and, with times, their course and the number of sites reporting."""
    sheet = panels(1 if times is None else 3, 3, (3.2, 2.7), ax)
    axes = sheet.axes
    low, high = bulk(values)
    axes[0].hist(values, 40 if len(values) > 300 else 15, range=(low, high), color=ACCENT)
    axes[0].set(xlabel=caption("", quantity), ylabel="Readings")
    note_beyond(axes[0], ((values < low) | (values > high)).sum())
    if times is not None:
        by_time = pd.DataFrame({"value": values, "site": sites}).groupby(times)
        spread = by_time["value"].quantile([0.1, 0.5, 0.9]).unstack()
        axes[1].fill_between(
            spread.index, spread[0.1], spread[0.9], color=ACCENT, alpha=0.25, linewidth=0
        )
        axes[1].plot(spread[0.5], color=ACCENT, linewidth=1)
        axes[1].set(ylabel=caption("", quantity), title="Median and middle 80%")
        axes[2].plot(by_time["site"].nunique(), color=ACCENT, drawstyle="steps-mid", linewidth=1)
        axes[2].set(title="Sites reporting", ylim=(0, 1.08 * by_time["site"].nunique().max()))
        for ax in axes[1:]:
            time_axis(ax, times)
    return sheet.result


def plot_residuals(
    observed: np.ndarray, fitted: np.ndarray, quantity: str, ax: Target = None
) -> Drawn:
    """Observed against fitted values, and the residuals against normal quantiles."""
    sheet = panels(2, 2, (3.8, 3.4), ax)
    (left, right) = sheet.axes
    stride = len(observed) // _MOST_POINTS + 1
    dots = partial(Axes.scatter, s=7, color=ACCENT, alpha=0.5, linewidths=0)
    dots(left, fitted[::stride], observed[::stride])
    left.axline((fitted.mean(), fitted.mean()), slope=1, color=WARM, linewidth=1)
    left.set(xlabel=caption("fitted", quantity), ylabel=caption("observed", quantity))
    residuals = np.sort(observed - fitted)
    normal = special.ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    dots(right, normal[::stride], residuals[::stride])
    right.axline((0, residuals.mean()), slope=residuals.std(), color=WARM, linewidth=1)
    right.set(xlabel="Normal quantile", ylabel=caption("observed less fitted", quantity))
    return sheet.result
