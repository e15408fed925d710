"""Maps as GeoTIFF and CF netCDF files."""

import numpy as np
import pyproj
import xarray as xr

from bayesaq.errors import InputError
from bayesaq.files import PathLike, replacing
from bayesaq.wording import short


def map_crs(surface: xr.Dataset | xr.DataArray) -> pyproj.CRS:
    """The CRS of a map, or of a part of one."""
    if "crs" not in getattr(surface, "coords", ()) or not {"x", "y"} <= set(surface.dims):
        raise InputError("This is not a map: it needs the x, y and crs that Fit.map gives.")
    return pyproj.CRS.from_cf(surface["crs"].attrs)


def cell_size(surface: xr.Dataset | xr.DataArray) -> tuple[float, float]:
    """The width and height of a cell, in the CRS's unit."""
    stated = float(surface["crs"].attrs["cell_size"])  # For an axis with only one.
    width, height = (
        float(np.ptp(axis) / (len(axis) - 1)) if len(axis) > 1 else stated
        for axis in (surface["x"].to_numpy(), surface["y"].to_numpy())
    )
    return width, height


def write_netcdf(surface: xr.Dataset | xr.DataArray, path: PathLike) -> None:
    """Write a map, or one variable of it, as compressed netCDF that follows the CF conventions."""
    map_crs(surface)
    surface = surface.to_dataset() if isinstance(surface, xr.DataArray) else surface
    encoding: dict[object, dict[str, object]] = {
        name: {"_FillValue": None} for name in surface.coords if surface[name].dtype.kind == "f"
    }
    encoding |= {name: {"zlib": True, "complevel": 1} for name in surface.data_vars}
    with replacing(path) as scratch:
        surface.to_netcdf(scratch, engine="h5netcdf", encoding=encoding)


def write_geotiff(surface: xr.Dataset | xr.DataArray, path: PathLike) -> None:
    """Write a map, or one variable of it, as a float32 GeoTIFF.

    There is a band for each variable, threshold and time, described as in ``mean time=2019``.
    """
    import rasterio

    crs, (width, height) = map_crs(surface), cell_size(surface)
    surface = surface.sortby("x").sortby("y", ascending=False)
    layers = [surface] if isinstance(surface, xr.DataArray) else list(surface.data_vars.values())
    bands = []
    for layer in (each.transpose(..., "y", "x") for each in layers):
        for index in np.ndindex(layer.shape[:-2]):
            labels = [
                f"{name}={short(layer[name].to_numpy()[position])}"
                for name, position in zip(layer.dims, index, strict=False)
            ]
            bands.append((" ".join([str(layer.name), *labels]), layer.to_numpy()[index]))

    left, top = float(surface["x"][0]) - width / 2, float(surface["y"][0]) + height / 2
    profile = {
        "driver": "GTiff",
        "width": surface.sizes["x"],
        "height": surface.sizes["y"],
        "count": len(bands),
        "dtype": "float32",
        "nodata": np.nan,
        "crs": crs.to_wkt(),
        "transform": rasterio.Affine(width, 0, left, 0, -height, top),
        "compress": "deflate",
        "interleave": "band",
        "bigtiff": "if_safer",
    }
    with replacing(path) as scratch, rasterio.open(scratch, "w", **profile) as raster:
        for number, (description, values) in enumerate(bands, start=1):
            raster.write(values.astype(np.float32), number)
            raster.set_band_description(number, description)
