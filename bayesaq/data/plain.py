"""A table of the user's own: finding its coordinates, and making points of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pyproj

from bayesaq.data.archives import packed
from bayesaq.data.columns import combinations, complete, numbers
from bayesaq.data.names import has_meaning, named, words_for, words_of
from bayesaq.data.numbers import decimal_degrees
from bayesaq.data.units import named_pollutant
from bayesaq.errors import InputError, check_choice
from bayesaq.geography.plane import CrsLike, Plane, as_crs
from bayesaq.geography.points import as_points, check_network, check_points
from bayesaq.geography.regions import read_gis
from bayesaq.runtime.wording import quoted

_GIS = {".geojson", ".gpkg", ".shp", ".fgb", ".gml", ".kml", ".gdb"}
#: An object that is a collection or a feature, and not a list of records that hold some.
_GEOJSON = rb'[^\[{]*\{(.*?"(features|FeatureCollection|Topology)"|[^\[{]*"Feature")'
_DEGREES, _PROJECTED = ("longitude", "latitude"), ("easting", "northing")
_NO_PLACE = (-999, -9999, 999, 9999)
#: A cell that could be a coordinate: it has two decimals, four digits, or a degree sign.
_PRECISE = r"-?(\d+[.,]\d{2,}|\d{4,7}([.,]\d*)?)|.*\d[°º].*"
#: Text in another alphabet, as Windows' Western encoding shows it.
_GARBLED = r"[\x80-\xff\u0152-\u2122\ufffd]{3}"


def degree_columns(names: Sequence[str]) -> list[str]:
    """The columns that are named as longitude and as latitude, or none unless both are there."""
    found = [named(names, axis) for axis in _DEGREES]
    return [*found[0], *found[1]] if all(found) else []


def _candidates(names: Sequence[str], given: str | None, axis: str) -> list[str]:
    """The columns that may be one coordinate: by the name given, or else by its usual names."""
    if given is None:
        return named(names, axis)
    return [given] if given in names else [x for x in names if str(x).lower() == given.lower()]


def _coordinate_columns(
    names: Sequence[str], given: tuple[str | None, str | None], crs: pyproj.CRS | None
) -> list[list[str]] | None:
    """The candidates for the x and y columns, if there are some for both."""
    projected = crs is not None and crs.is_projected
    for axes in (_PROJECTED, _DEGREES) if projected else (_DEGREES, _PROJECTED):
        found = [_candidates(names, name, axis) for name, axis in zip(given, axes, strict=True)]
        if all(found):
            return found
    return None


def _likely_coordinates(names: Sequence[str], rows: list[list[str]]) -> list[str]:
    """The columns whose first cells could be coordinates, and whose names do not rule that out."""
    cells = pd.DataFrame(rows, dtype="string").reindex(columns=range(len(names))).astype("string")
    return [
        name
        for k, name in enumerate(names[:100])
        if cells[k].str.fullmatch(_PRECISE).any()
        and not any(has_meaning(name, x) for x in ("date", "year", "site", "value"))
        and not named_pollutant(name)
    ]


def _refuse_minutes(names: Sequence[str], degrees: pd.Series, axis: str) -> None:
    """Whole degrees must not pass for a coordinate whose minutes have a column of their own."""
    for name in names:
        *stem, last = words_of(name).split() or [""]
        if last in words_for("arc_minutes") and has_meaning(" ".join(stem), axis):
            remedy = f"Join it with {name!r} in one column, as in 40°25'26\"N."
            if (degrees.dropna() % 1 == 0).all():
                raise InputError(f"Column {degrees.name!r} holds whole degrees. {remedy}")


def _check_unit(xy: np.ndarray, crs: pyproj.CRS) -> None:
    """Refuse degrees or km that were passed off as a projected CRS's metres."""
    area = crs.area_of_use
    if Plane(crs).unit < 1 and (np.abs(xy) <= [180, 90]).all():
        raise InputError(
            f"The coordinates look like degrees, not {crs.name}. Pass crs=4326, or unit= if they "
            "are km or metres."
        )
    if area is None or Plane(crs).unit == 1:
        return
    transformer = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    low, high = np.reshape(transformer.transform_bounds(*area.bounds), (2, 2))

    slack = (high - low) / 3
    tiny = np.abs(xy).max() * Plane(crs).unit < 10 and np.ptp(xy) < 0.01 * (high - low).min()
    scaled = xy / Plane(crs).unit
    if tiny and ((scaled >= low - slack) & (scaled <= high + slack)).all():
        raise InputError(
            f"The coordinates look like km, but {crs.name} is in {crs.axis_info[0].unit_name}. "
            "Pass unit='km', or unit='m' if they are metres."
        )


def _locate(table: pd.DataFrame, spelling: "Spelling") -> gpd.GeoDataFrame:
    names, crs = list(table.columns), spelling.system
    found = _coordinate_columns(names, (spelling.x, spelling.y), crs)
    if found is None:
        raise spelling.lacks(names, table.head().astype("string").to_numpy().tolist())
    for candidates in found:
        if len(candidates) > 1:
            raise InputError(
                f"Columns {quoted(candidates)} could be the same coordinate. Pass x= and y=."
            )
    (x,), (y,) = found
    if has_meaning(x, "latitude") and has_meaning(y, "longitude"):
        raise InputError(f"x={x!r} and y={y!r} are swapped: x is the longitude.")
    if crs is None and not (has_meaning(x, "longitude") and has_meaning(y, "latitude")):
        raise InputError(
            f"Columns {x!r} and {y!r} need a CRS. Pass crs= with their EPSG code, which for "
            "degrees is 4326."
        )
    crs, table = crs or as_crs(4326), table.copy(deep=False)
    if crs.is_geographic:
        for name, axis, degrees in zip((x, y), _DEGREES, decimal_degrees(table, x, y), strict=True):
            _refuse_minutes(names, degrees, axis)
            coded = degrees.isin(_NO_PLACE)
            if table[name].dtype.kind == "O" or coded.any() or (degrees != table[name]).any():
                table[name] = degrees.mask(coded)
    if spelling.of_sites:
        table = table.dropna(subset=[x, y])
        if (table := table[(table[x] != 0) | (table[y] != 0)]).empty:
            raise InputError("No site in it has coordinates.")
    xy = np.column_stack([complete(numbers(table[name])) for name in (x, y)])
    if spelling.unit is not None:
        if crs.is_geographic:
            raise InputError(f"{crs.name} is in degrees. Leave out unit=.")
        xy = xy * ({"m": 0.001, "km": 1.0}[spelling.unit] / Plane(crs).unit)
    elif crs.is_projected:
        _check_unit(xy, crs)
    # The rows of one place share a point, which is far quicker to make and smaller to hold.
    places, firsts = combinations(xy.T)
    return gpd.GeoDataFrame(table, geometry=as_points(xy[firsts])[places], crs=crs)


def _is_gis(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return any(Path(x.filename).suffix.lower() in (*_GIS, ".gdbtable") for x in packed(path))
    if suffix == ".json":
        with path.open("rb") as file:
            return bool(re.match(_GEOJSON, file.read(10_000), re.DOTALL))
    return suffix in _GIS


def read_typed(path: Path, encoding: str | None = None) -> pd.DataFrame | None:
    """The table of a Parquet or GIS file, whose columns have types. None for any other file."""
    if path.suffix.lower() != ".parquet":
        return read_gis(path, encoding=encoding) if _is_gis(path) else None
    try:
        geographic = b"geo" in (pyarrow.parquet.read_schema(path).metadata or {})
        return read_gis(path) if geographic else pd.read_parquet(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"It cannot be read as Parquet: {error}") from None


@dataclass
class Spelling:
    """How a table is written. See `read_monitors`."""

    x: str | None = None
    y: str | None = None
    crs: CrsLike | None = None
    unit: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    #: Whether it is a site table. Its rows without coordinates are passed over, and the others are
    #: checked only if readings need them.
    of_sites: bool = False

    def __post_init__(self) -> None:
        self.crs = self.system
        if self.unit is not None:
            check_choice("unit", self.unit, ("m", "km"))
        if self.decimal is not None:
            check_choice("decimal", self.decimal, (".", ","))
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise InputError(
                f"encoding is {self.encoding!r}; give one such as 'gb18030', 'big5' or 'cp1251'."
            ) from None

    @property
    def system(self) -> pyproj.CRS | None:
        """The CRS that was given."""
        return None if self.crs is None else as_crs(self.crs)

    def coordinates(self, header: Sequence[str]) -> list[str]:
        """The columns that may be the coordinates."""
        found = _coordinate_columns(header, (self.x, self.y), self.system)
        return [name for candidates in found or [] for name in candidates]

    def recognise(self, header: Sequence[str]) -> Sequence[int] | None:
        """Every column, if some are coordinates."""
        return range(len(header)) if self.coordinates(header) else None

    def lacks(
        self, header: Sequence[str], rows: list[list[str]], remedy: str | None = None
    ) -> InputError:
        """The error for a table without coordinates, with a remedy that suits its first rows."""
        if not (names := [str(name) for name in header if name]):
            return InputError("It is empty.")
        given = [each for each in (self.x, self.y) if each]
        if absent := [each for each in given if not _candidates(names, each, "")]:
            found = f"There is no column {quoted(absent)} among {quoted(names, 30)}."
        else:
            found = f"Found no longitude and latitude columns among {quoted(names, 30)}."
        if self.encoding is None and re.search(_GARBLED, " ".join(names)):
            remedy = "These names look garbled. Pass encoding=, such as 'gb18030' or 'cp1251'."
        elif remedy is None and given:
            remedy = "Give x= and y= the names of two of them."
        elif remedy is None:
            remedy = "Add them." if self.of_sites else "Give sites=, a table that has them."
            if len(likely := _likely_coordinates([*map(str, header)], rows)) > 1:
                remedy += f" If two of {quoted(likely)} are coordinates, pass x= and y= instead."
        return InputError(f"{found} {remedy}")

    def points(self, table: pd.DataFrame) -> gpd.GeoDataFrame:
        """A table whose columns have their types, with its points."""
        if table.empty:
            raise InputError("The table has no rows of data.")
        crs = self.system
        if not isinstance(table, gpd.GeoDataFrame) or self.x or self.y:
            table = _locate(pd.DataFrame(table), self)
        elif crs is not None:
            if table.crs is not None and not crs.equals(table.crs, ignore_axis_order=True):
                raise InputError(
                    f"It states the CRS {table.crs.name}, not {crs.name}. Leave out crs=."
                )
            table = table.set_crs(crs, allow_override=True)
        elif table.crs is None:
            raise InputError("It states no CRS. Pass crs=.")
        if not self.of_sites:
            check_network(check_points(table, "monitors").geometry)
        return table
