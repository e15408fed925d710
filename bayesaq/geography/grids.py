"""Regular grids of square cells, clipped to a region."""

from dataclasses import dataclass
from typing import Any, Self

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr

from bayesaq.errors import InputError, check_between
from bayesaq.geography.plane import Plane, as_crs
from bayesaq.geography.points import longitude_latitude
from bayesaq.geography.regions import as_region, covers
from bayesaq.resources import check_memory


@dataclass(frozen=True)
class Grid:
    """Cells whose edges are at multiples of the resolution, so that any two grids line up."""

    plane: Plane
    resolution: float
    centres: np.ndarray  #: places, (y, x), with both axes ascending
    inside: np.ndarray  #: (y, x), whether the centre is in the region

    @classmethod
    def over(cls, region: gpd.GeoSeries, resolution: float | None, plane: Plane) -> Self:
        """Cover a region. By default its longer side takes 100 to 250 cells."""
        polygons = plane.shapes(region)
        low, high = shapely.total_bounds(polygons).reshape(2, 2)
        if resolution is None:
            steps = np.outer(10.0 ** np.arange(-4, 3), [1, 2, 5]).ravel()
            resolution = float(steps[max(np.searchsorted(steps, (high - low).max() / 100) - 1, 0)])
        check_between("resolution", resolution, 0)
        cells = np.prod((high - low) / resolution + 2)
        check_memory(
            200 * cells,
            f"A grid of {cells:,.0f} cells",
            f"The resolution is in km, and {resolution:g} is too fine for this region.",
        )
        x, y = (
            (np.arange(np.floor(start / resolution), np.ceil(stop / resolution)) + 0.5) * resolution
            for start, stop in zip(low, high, strict=True)
        )
        centres = x + 1j * y[:, None]
        inside = covers(polygons, centres.ravel()).reshape(centres.shape)
        if not inside.any():
            width, height = high - low
            raise InputError(
                f"No cell of {resolution:g} km has its centre in the region, which measures "
                f"{width:.3g} by {height:.3g} km. Give a finer resolution, in km."
            )
        return cls(plane, resolution, centres, inside)

    def cells(self) -> gpd.GeoDataFrame:
        """The centres of the cells in the region."""
        return gpd.GeoDataFrame(geometry=self.plane.points(self.centres[self.inside]))

    def dataset(self) -> xr.Dataset:
        """An empty dataset on this grid, with its CRS by the CF conventions."""
        crs, centres = self.plane.crs, self.centres / self.plane.unit
        size = self.resolution / self.plane.unit
        unit = {1.0: "km", 0.001: "m"}.get(self.plane.unit, f"{1000 * self.plane.unit} m")
        coordinates: dict[str, Any] = {"crs": ((), 0, crs.to_cf() | {"cell_size": size})}
        for axis, values in (("x", centres[0].real), ("y", centres[:, 0].imag)):
            name = f"projection_{axis}_coordinate"
            attributes = {"standard_name": name, "units": unit, "axis": axis.upper()}
            coordinates[axis] = axis, values, attributes
        degrees = longitude_latitude(self.plane.points(self.centres.ravel())).T
        for name, way, values in zip(
            ("longitude", "latitude"), ("east", "north"), degrees, strict=True
        ):
            attributes = {"standard_name": name, "units": f"degrees_{way}"}
            coordinates[name] = ("y", "x"), values.reshape(centres.shape), attributes
        return xr.Dataset(coords=coordinates, attrs={"Conventions": "CF-1.9"})


def grid(region: Any, resolution: float | None = None, crs: Any = None) -> gpd.GeoDataFrame:
    """The centres of a grid's cells that lie in a region, as points to predict at.

    Parameters
    ----------
    region
        Polygons: a GeoDataFrame, a GeoSeries or a GIS file.
    resolution
        The side of a cell, in km.
    crs
        A projected CRS for the grid. By default the region's, if that keeps distances.
    """
    region = as_region(region)
    plane = Plane.native(region.representative_point()) if crs is None else Plane(as_crs(crs))
    return Grid.over(region, resolution, plane).cells()
