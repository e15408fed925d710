"""What the chapters on exposure, attainment and burden share."""

from collections.abc import Callable

import pandas as pd
from matplotlib.figure import Figure

import bayesaq as aq
from bayesaq.study.report.chapters import Picture


def first_group_last_period(exposure: aq.Exposure) -> tuple[int, str]:
    """Their row in a table of everywhere as one, and words such as ``' for 2024'``."""
    titles = exposure.statistic.titles
    return len(titles) - 1, "" if titles[-1] in ("", "all") else f" for {titles[-1]}"


def by_area(table: pd.DataFrame) -> pd.DataFrame:
    """With the label of everywhere as one written out."""
    if table.index.names[0] != "area":
        return table
    return table.rename({"all": "All areas"}, level=0)


def highest_first(table: pd.DataFrame) -> pd.DataFrame:
    """The same, in falling order of the means."""
    return by_area(table.sort_values("mean", ascending=False, kind="stable"))


def area_picture(subject: str, exposure: aq.Exposure, draw: Callable[[], Figure]) -> Picture:
    """A plot of areas, which shows the first group in the last period."""
    group = f", weighted by “{exposure.groups[0]}”" if len(exposure.groups) > 1 else ""
    return Picture(f"{subject}{first_group_last_period(exposure)[1]}{group}.", draw)
