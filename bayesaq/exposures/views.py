"""What a picture of an exposure shows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.plots.names import capitalised, label, printed_name

if TYPE_CHECKING:
    from bayesaq.plots.canvas import Drawn, Target
    from bayesaq.plots.thematic import MapStyle


class AreaView(NamedTuple):
    """Some periods of one group of an exposure, for a picture."""

    rows: dict[str, slice]  #: of a summary, by each period's title
    quantity: str
    unit: str | None
    names: list[str]  #: of each period's rows
    shapes: gpd.GeoSeries | None
    owners: np.ndarray  #: each polygon's position among those rows

    @property
    def subject(self) -> str:
        """What is shown, and when, if that is one period."""
        when = list(self.rows) if len(self.rows) == 1 else []
        return ", ".join(filter(None, [printed_name(self.quantity), *when]))

    def draw(
        self,
        summary: pd.DataFrame,
        heading: str,
        limit: float | None,
        statistics: str | Sequence[str] | None,
        ax: "Target",
        style: "MapStyle",
    ) -> "Drawn":
        """Map a summary, or draw its intervals if there are no polygons."""
        from bayesaq.plots import exposures, thematic

        legend = capitalised(label(self.quantity, self.unit))
        tables = {title: summary.iloc[rows] for title, rows in self.rows.items()}
        if self.shapes is not None:
            tables = {title: table.iloc[self.owners] for title, table in tables.items()}
            return exposures.plot_areas(
                self.shapes, tables, statistics, heading, legend, self.unit, limit, ax, style
            )
        thematic.refuse_style(style)
        whens = [f", {title}" for title in tables] if len(tables) > 1 else [""]
        names = [name + when for when in whens for name in self.names]
        table = pd.concat(tables.values()).set_axis(names)
        return exposures.plot_intervals(table, heading, legend, limit, ax)
