"""What the tables of a study file are made of."""

import os
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

import geopandas as gpd
import pydantic
import xarray as xr
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

import bayesaq as aq
from bayesaq.estimators.base import BaseModel
from bayesaq.runtime.files import existing
from bayesaq.runtime.parallel import Scheduler
from bayesaq.study.report.chapters import Chapter

_DATA_VARIABLE = "BAYESAQ_DATA"


def _resolve(path: Path, info: ValidationInfo) -> Path:
    """A path from the study file's folder, or from ``$BAYESAQ_DATA``."""
    path = Path(str(path).replace("\\", "/"))
    if path.parts[:1] in ((f"${_DATA_VARIABLE}",), (f"${{{_DATA_VARIABLE}}}",)):
        if not os.environ.get(_DATA_VARIABLE):
            raise ValueError(f"set the environment variable {_DATA_VARIABLE} to the data's folder")
        path = Path(os.environ[_DATA_VARIABLE], *path.parts[1:]).absolute()
    assert info.context is not None
    found = existing(info.context["folder"] / path.expanduser())
    info.context["inputs"].append(found)
    return found


Item = TypeVar("Item")
File = Annotated[Path, AfterValidator(_resolve)]
Several = Annotated[list[Item], BeforeValidator(lambda x: x if isinstance(x, list) else [x])]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Level = Annotated[float, Field(gt=0, lt=1)]
Time = int | float | datetime | date | str
Target = Literal["concentration", "measurement"]


class Section(pydantic.BaseModel):
    """A table of the file. Unknown keys are errors, and their letter case does not matter."""

    model_config = pydantic.ConfigDict(extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _lower_case(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        lowered = {key.lower(): value for key, value in table.items()}
        if len(lowered) < len(table):
            raise ValueError("a key is given twice, in different letter case")
        return lowered

    def arguments(self, *without: str) -> dict[str, Any]:
        """The keys that the file gives."""
        return {key: getattr(self, key) for key in self.model_fields_set - set(without)}


class Table(Section):
    """A file for `read_monitors`."""

    path: File
    x: str | None = None
    y: str | None = None
    crs: int | str | None = None
    unit: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None


class PlacesSection(Section):
    """The arguments that `exposure`, `attainment` and `burden` share. ``path`` is of the places."""

    path: File
    by: Several[str] = []
    weights: Several[str] = []
    areas: File | None = None
    population: File | None = None
    time: Several[Time] | None = None
    resolution: Positive | None = None
    n: int | None = Field(None, ge=2)


class AreasSection(PlacesSection):
    """With a summary over periods, which `attainment` takes from its standard."""

    period: str | None = None
    summary: str = "mean"


class Context(NamedTuple):
    """What a study has made by the time that its chapters are written."""

    model: Any
    validation: aq.Validation | None
    mapping: dict[str, Any] | None  #: the arguments of its map
    surface: xr.Dataset | None
    seed: int
    folder: Path  #: of the results
    scheduler: Scheduler


class Method(Section):
    """A table that stands in place of ``[model]``."""

    #: What the report calls its model.
    in_words: ClassVar[str]

    region: File | None = None
    sphere: bool | None = None

    def build(
        self, monitors: gpd.GeoDataFrame, region: gpd.GeoSeries | None, recipe: aq.Recipe | None
    ) -> BaseModel:
        """The model. ``recipe`` is that of the ``[covariates]`` tables, or None."""
        raise NotImplementedError

    def check(self, model: Any, seed: int) -> None:
        """Refuse what would fail only when the model is fitted, or in its `chapters`."""

    def chapters(self, fit: Any, context: Context) -> list[Chapter]:
        """Its part of the report."""
        return []
