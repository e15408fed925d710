"""What every kind of model knows: its readings, where and when they are, and what it needs."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import geopandas as gpd
import numpy as np
import pandas as pd

from bayesaq.data.columns import column, match_column
from bayesaq.data.times import TimeAxis, as_times
from bayesaq.errors import InputError
from bayesaq.geography.plane import Plane, snap
from bayesaq.geography.points import check_network, check_points
from bayesaq.geography.regions import ShapesLike, as_region
from bayesaq.geography.sphere import plane_or_sphere
from bayesaq.gis.recipe import Recipe
from bayesaq.programs.calls import Step
from bayesaq.programs.formula import parse_response
from bayesaq.programs.fusion.sensors import Sensors
from bayesaq.programs.response import Response
from bayesaq.runtime.display import card
from bayesaq.runtime.wording import counted

#: A column that marks the rows whose buffers hang over the edge of a layer.
EDGE = "_over_an_edge"


class BaseModel:
    """The base of the model classes: the checked readings, and their places and times.

    Parameters
    ----------
    response
        A column, perhaps in ``log()`` or ``sqrt()``.
    data
        The readings, as points with a CRS.
    region
        Polygons, or a GIS file of them, to which maps are clipped.
    time
        The time column, or several, each with its step or None.
    plane, axes
        Those of a saved fit. By default they come from the data.
    sphere
        Whether to measure distances on the sphere. By default, if the data is too wide for a plane.

    Attributes
    ----------
    table
        The data as given.
    data
        The rows that are fitted.
    left_out
        The index labels of the others: rows without a response, and `copies`.
    copies
        The index labels of rows that equal an earlier one in every column, and so count once.
    fitted
        For each row of `table`, whether it is in `data`.
    """

    #: The columns that a prediction needs beside places and times, and those that it can use.
    covariates: Sequence[str] = ()
    optional: Sequence[str] = ()
    #: The optional columns that label random effects.
    labels: Sequence[str] = ()
    #: The covariates that are never interpolated between points, even if they are numbers.
    categorical: Sequence[str] = ()
    #: The covariates that may be missing.
    gappy: Sequence[str] = ()
    #: What computes the covariates that a table lacks.
    recipe: Recipe | None = None
    #: The level of the quantile that is predicted, if it is one.
    quantile: float | None = None
    #: Its number in a joint model, whose responses' instruments err apart under one seed.
    stream = 0
    #: What tells low-cost sensors from reference monitors, if the readings are of both.
    sensors: Sensors | None = None
    #: The columns of its design matrix that nested or crossed factors leave empty, or repeat.
    dropped_columns: Sequence[str] = ()

    def __init__(
        self,
        response: str | Response,
        data: gpd.GeoDataFrame,
        region: ShapesLike | None = None,
        time: str | Mapping[str, Step] | None = None,
        plane: Plane | None = None,
        axes: dict[str, TimeAxis] | None = None,
        sphere: bool | None = None,
    ) -> None:
        self.table: gpd.GeoDataFrame = check_points(data, "data").copy()
        if isinstance(response, str) and "~" in response:
            raise InputError(
                f"The response is {response!r}. It takes one column, such as 'no2' or 'log(no2)': "
                "list the others in covariates=."
            )
        if not isinstance(response, Response):
            response = parse_response(str(response), self.table)
        self.response, self.formula = response, response.text
        self.region = None if region is None else as_region(region)
        observed = response.observed(self.table)
        copied = response.copied(self.table)
        self.fitted = observed.notna().to_numpy() & ~copied
        self.data = self.table[self.fitted]
        self.left_out, self.copies = self.table.index[~self.fitted], self.table.index[copied]
        if len(self.data) < 3:
            raise InputError(
                f"A model needs 3 readings, and {response.column!r} has {len(self.data)}."
            )
        check_network(self.data.geometry)
        #: The readings on the model's scale.
        self.values = response.forward(observed.to_numpy()[self.fitted])
        self.plane = plane or plane_or_sphere(self.data.geometry, sphere, warn=True)
        #: Whether distances are measured on the sphere.
        self.sphere = self.plane.is_sphere
        #: The argument ``sphere`` of a model like this one.
        self._given_sphere = True if plane and self.sphere else sphere
        steps: Mapping[str, Step] = {time: None} if isinstance(time, str) else time or {}
        if axes is None:
            axes = {n: TimeAxis.of(column(self.data, n), x) for n, x in steps.items()}
        self.axes = axes

    def _repr_html_(self) -> str:
        return card(self, pd.DataFrame(self.data.drop(columns=self.data.geometry.name)).head())

    @cached_property
    def sites(self) -> np.ndarray:
        """The distinct places of the readings."""
        return np.unique(snap(self.plane.places(self.data.geometry), metric=self.plane.metric))

    @cached_property
    def site_points(self) -> gpd.GeoSeries:
        """The distinct points of the readings, in the data's CRS."""
        points = self.data.geometry
        return points[~points.get_coordinates().duplicated().to_numpy()]

    @property
    def omissions(self) -> list[str]:
        """How many rows were left out for each reason, in words."""
        said = []
        if blank := len(self.left_out) - len(self.copies):
            said.append(f"{counted(blank, 'row')} without a response left out")
        if len(self.copies):
            said.append(f"{counted(len(self.copies), 'copied row')} left out")
        return said

    @cached_property
    def times(self) -> pd.DataFrame:
        """The times in the data, in order. The time column with most values comes first."""
        if not self.axes:
            return pd.DataFrame(index=[0])
        table = pd.DataFrame({name: as_times(column(self.data, name)).array for name in self.axes})
        names = sorted(self.axes, key=lambda name: -table[name].nunique())
        return table[names].drop_duplicates(names[0]).sort_values(names[0], ignore_index=True)

    def check_places(self, places: np.ndarray) -> None:
        """Refuse places at which the model cannot predict.

        Parameters
        ----------
        places
            Complex numbers, as the model's `plane` gives them.
        """

    def check_rows(self, table: gpd.GeoDataFrame) -> None:
        """Refuse rows that no fit of the model could predict.

        Parameters
        ----------
        table
            Points with their times and covariates, as `completed` gives them.
        """
        for name, axis in self.axes.items():
            axis.steps(column(table, name))
        for name in self.covariates:
            column(table, name)

    def completed(self, table: gpd.GeoDataFrame, recipe: Recipe | None = None) -> gpd.GeoDataFrame:
        """The table, with the recipe's columns that it lacks. They are NaN beyond the layers.

        Parameters
        ----------
        table
            Points, with the time column if the recipe needs one.
        recipe
            By default, the model's own.

        Returns
        -------
        geopandas.GeoDataFrame
            The same rows, with the computed covariates.
        """
        recipe = recipe or self.recipe
        if not recipe:
            return table
        lacking = [name for name in recipe.columns if not match_column(table, name)]
        if not lacking:
            return table
        values, covered = recipe.only(lacking).measure(table)
        edges = (covered < 0.99).any(axis=1).to_numpy() | np.asarray(table.get(EDGE, False))
        return pd.concat([table, values], axis=1).assign(**{EDGE: edges})
