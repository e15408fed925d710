"""A map as a netCDF file must hold it, by the CF conventions.

In memory a map's times are the labels that a user selects by, such as ``2024`` or ``"2024 DJF"``.
CF wants dates, so a file has each period's start and bounds, and the labels in ``period``.
"""

import json
import warnings
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
import pyproj
import xarray as xr

from bayesaq.runtime.wording import short
from bayesaq.runtime.years import are_years, year_dates

Encoding: TypeAlias = dict[Hashable, dict[str, object]]

#: The units that a map may have and UDUNITS lacks.
_UDUNITS = {"times": "1", "pphm": "1e-8"}
_NAME, _ORIGIN = "grid_mapping_name", "latitude_of_projection_origin"
#: What a file's first dimension may be called.
RECORDS = ("time", "step")
#: The attributes that hold the monitors' own data.
_PRIVATE = ("sites_name", "readings_value")


def public_attributes(surface: xr.Dataset) -> dict:
    """Those for a file. Whoever shares a map does not mean to share the readings behind it."""
    return {name: each for name, each in surface.attrs.items() if name not in _PRIVATE}


def _periods(surface: xr.Dataset) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The date of each of the map's labels, if they have any, and the periods' bounds."""
    labels, spans = surface["time"].to_numpy(), json.loads(surface.attrs.get("time_spans", "{}"))
    if all(short(each) in spans for each in labels):
        bounds = np.array([spans[short(each)] for each in labels], "datetime64[s]")
    elif not are_years(labels, surface["time"].attrs.get("long_name")):
        return None, None
    elif (labels % 1).any():
        return year_dates(labels), None
    else:
        bounds = year_dates(np.column_stack([labels, labels + 1]))
    return bounds[:, 0], bounds


def _with_dates(surface: xr.Dataset, bounded: bool) -> xr.Dataset:
    """With dates for its times. CF has no time without an origin, so mere numbers are ``step``."""
    dates, about = surface["time"].to_numpy(), dict(surface["time"].attrs)
    if dates.dtype.kind != "M":
        labelled = surface.assign_coords(period=("time", dates, {"long_name": "period"}))
        found, bounds = _periods(surface)
        if found is None:
            steps = surface if dates.dtype.kind in "iuf" else labelled.drop_vars("time")
            return steps.rename(time="step")
        surface, dates = labelled, found
        if bounds is not None and bounded:
            surface.coords["time_bnds"] = ("time", "bnds"), bounds
    about.pop("bounds", None)
    about |= {"bounds": "time_bnds"} if "time_bnds" in surface.coords else {}
    about |= {"standard_name": "time", "axis": "T"}
    return surface.assign_coords(time=("time", dates, about))


def _grid_mapping(stated: dict) -> dict:
    """pyproj's attributes, with those that CF requires and it omits, and none that CF forbids."""
    mapping, name = {"long_name": "coordinate reference system"} | stated, stated.get(_NAME)
    if name == "polar_stereographic":
        mapping.setdefault(_ORIGIN, np.copysign(90, stated.get("standard_parallel", 0)))
    elif name == "lambert_conformal_conic":
        mapping.setdefault(_ORIGIN, stated["standard_parallel"])
    elif name == "mercator" and "scale_factor_at_projection_origin" in stated:
        mapping.pop("standard_parallel", None)
    elif name == "oblique_mercator":  # CF has no parameter for the angle of the rectified grid.
        del mapping[_NAME]
    return mapping


def has_grid_mapping(surface: xr.Dataset) -> bool:
    """Whether CF names the projection. Otherwise it places the cells by their degrees alone."""
    return _NAME in surface["crs"].attrs


def _crs_attribute(surface: xr.Dataset) -> dict[str, str]:
    """How a variable names its CRS. GDAL takes ``crs`` as an EPSG code or in PROJ's own form."""
    if has_grid_mapping(surface):
        return {"grid_mapping": "crs"}
    crs = pyproj.CRS(surface["crs"].attrs["crs_wkt"])
    code = crs.to_epsg(100)
    with warnings.catch_warnings(action="ignore"):  # The whole of it is in ``crs_wkt``.
        return {"crs": f"EPSG:{code}" if code else crs.to_proj4()}


def _time_encoding(surface: xr.Dataset) -> Encoding:
    """Floats, which any program reads, in the longest unit of which the times are multiples."""
    names = [x for x in ("time", "time_bnds") if x in surface.coords]
    if not names or surface["time"].dtype.kind != "M":
        return {}
    times = np.concatenate([surface[name].to_numpy().ravel() for name in names])
    units = (("days", "D"), ("hours", "h"))
    unit = next((x for x, code in units if (times == times.astype(f"M8[{code}]")).all()), "seconds")
    own = {"units": f"{unit} since 1970-01-01", "calendar": "standard", "dtype": "float64"}
    return {name: own | {"_FillValue": None} for name in names}


def conforming(surface: xr.Dataset) -> tuple[xr.Dataset, Encoding]:
    """A map's dataset for a netCDF file, and xarray's encoding of it. No value is copied."""
    surface = surface.drop_encoding()
    if "time" in surface.dims:
        surface = _with_dates(surface.transpose("time", ...), bounded=True)
    elif "time" in surface.coords:
        surface = _with_dates(surface.expand_dims("time"), bounded=False)
        surface = surface.squeeze([x for x in RECORDS if x in surface.dims])
    # CF has no axis of text, such as the learners of an ensemble.
    for name in [x for x in surface.indexes if surface[x].dtype.kind in "OUT"]:
        labels = name, surface[name].to_numpy(), {"long_name": str(name)}
        surface = surface.drop_vars([name]).assign_coords({f"{name}_name": labels})

    surface["crs"].attrs = _grid_mapping(surface["crs"].attrs)
    placed = _crs_attribute(surface)
    for name, each in surface.variables.items():
        if name in surface.data_vars:
            each.attrs.pop("grid_mapping", None)
            each.attrs = {"long_name": str(name)} | each.attrs | placed
        elif name == "step":
            each.attrs = {"units": "1"} | each.attrs
        if each.attrs.get("units") in _UDUNITS:
            each.attrs["units"] = _UDUNITS[each.attrs["units"]]
    quantity, source = surface.attrs.get("quantity"), surface.attrs.get("source", "bayesaq")
    usual = {"title": f"Map of {quantity}" if quantity else "Map", "history": f"Made by {source}"}
    surface.attrs = usual | public_attributes(surface) | {"Conventions": "CF-1.9"}

    axes = [x for x in surface.coords if surface[x].dtype.kind == "f" and surface[x].ndim < 2]
    encoding: Encoding = {name: {"_FillValue": None} for name in axes}
    encoding |= {name: {"zlib": True, "complevel": 1} for name in surface.data_vars}
    # As the record dimension, time may stand before the thresholds, where CDO and NCO need it.
    surface.encoding["unlimited_dims"] = set(RECORDS) & set(surface.dims)
    return surface, encoding | _time_encoding(surface)
