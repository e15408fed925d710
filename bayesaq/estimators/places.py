"""Millions of points, held as arrays. As shapes they would take ten times the memory."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from typing import Any, Self, TypeAlias

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import shapely
from pyarrow import parquet

from bayesaq.data.numbers import decimal_degrees
from bayesaq.data.plain import degree_columns
from bayesaq.errors import InputError, about
from bayesaq.geography.plane import as_crs, as_places, compact_order
from bayesaq.geography.points import as_points, check_points
from bayesaq.geography.regions import ShapesLike, read_gis
from bayesaq.runtime.files import TABLE_SUFFIXES, existing

_STRIDE = 500_000

#: Shapes with a CRS, a table with longitudes and latitudes, or a file of either.
PlacesLike: TypeAlias = ShapesLike | pd.DataFrame


def _geoparquet(file: parquet.ParquetFile, geo: dict[str, Any]) -> "Places | None":
    """None unless it says that it holds points in well-known binary."""
    name = geo["primary_column"]
    metadata = geo["columns"][name]
    kinds = set(metadata.get("geometry_types") or ["unknown"])
    if metadata["encoding"] != "WKB" or kinds - {"Point", "Point Z"}:
        return None
    crs, xy, start = metadata.get("crs", "OGC:CRS84"), np.empty((file.metadata.num_rows, 2)), 0
    for batch in file.iter_batches(_STRIDE, columns=[name]):
        rows = pd.RangeIndex(start, start := start + len(batch))
        points = gpd.GeoSeries.from_wkb(batch[0].to_numpy(False), rows, crs)
        xy[rows] = shapely.get_coordinates(check_points(points, "places").geometry.to_numpy())
    boxes = [path[0] for path in metadata.get("covering", {}).get("bbox", {}).values()]
    others = [each for each in file.schema_arrow.names if each not in [*geo["columns"], *boxes]]
    table = file.read(others).to_pandas() if others else pd.DataFrame(index=range(len(xy)))
    return Places(xy, as_crs(crs), table)


def read_places(source: "PlacesLike | Places") -> "pd.DataFrame | gpd.GeoSeries | Places":
    """A file as a table, or as `Places` if it is of points in GeoParquet. Other input is kept."""
    if not isinstance(source, str | os.PathLike):
        return source
    path = existing(source)
    if path.suffix.lower() in TABLE_SUFFIXES:
        from bayesaq.agencies.reading import read_monitors

        return read_monitors(path, raw=True)
    if path.suffix.lower() != ".parquet":
        return read_gis(path)
    try:
        file = parquet.ParquetFile(path)
        geo = (file.schema_arrow.metadata or {}).get(b"geo")
        return (
            file.read().to_pandas()
            if not geo
            else _geoparquet(file, json.loads(geo)) or read_gis(path)
        )
    except (pa.ArrowException, InputError) as error:
        raise about(source, InputError(str(error))) from None


@dataclass(frozen=True)
class Places:
    """Points with their columns."""

    xy: np.ndarray
    crs: pyproj.CRS
    table: pd.DataFrame

    def __len__(self) -> int:
        return len(self.xy)

    @classmethod
    def of(cls, source: "PlacesLike | Places", name: str = "places") -> "Places":
        """From points, a table with longitudes and latitudes, or a file of either.

        ``name`` is what errors call them.
        """
        source = read_places(source)
        if isinstance(source, Places):
            return source
        if (
            type(source) is pd.DataFrame
            and len(names := degree_columns(list(map(str, source)))) == 2
        ):
            xy = np.column_stack(decimal_degrees(source, *names))
            found = cls(xy, as_crs(4326), source)
            odd = ~(np.abs(xy) <= [360, 90]).all(axis=1) | ~xy.any(axis=1)
            check_points(found.take(np.flatnonzero(odd)[:_STRIDE]).points(), name)
        else:
            points = check_points(source, name)
            table = pd.DataFrame(points.drop(columns=points.geometry.name))
            found = cls(shapely.get_coordinates(points.geometry.to_numpy()), points.crs, table)
        if not len(found):
            raise InputError(f"{name} has no row.")
        return found

    def take(self, rows: np.ndarray | pd.Series | slice) -> Self:
        """Some of them, by position."""
        return type(self)(self.xy[rows], self.crs, self.table.iloc[rows])

    def keeping(self, names: Iterable[str]) -> Self:
        """With only those of the columns that it has, in any letter case."""
        wanted = {str(name).lower() for name in names}
        kept = [name for name in self.table if str(name).lower() in wanted]
        return type(self)(self.xy, self.crs, self.table[kept])

    def points(self) -> gpd.GeoDataFrame:
        """As a GeoDataFrame."""
        return gpd.GeoDataFrame(self.table, geometry=as_points(self.xy), crs=self.crs)

    def tiles(self, size: int) -> list[np.ndarray]:
        """The positions of groups of neighbours, which are of equal size and at most this one."""
        order = compact_order(as_places(self.xy), size)
        return np.array_split(order.astype(np.uint32), ceil(len(self) / size))
