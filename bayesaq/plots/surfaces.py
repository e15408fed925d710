"""What a map's dataset holds for its pictures, still or interactive: titles, layers and monitors.

`bayesaq.estimators.map_context` writes the attributes that are read here.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesaq.errors import InputError, check_choice
from bayesaq.plots.names import capitalised, printed_name, printed_unit
from bayesaq.plots.scales import ColourScale
from bayesaq.runtime.wording import short

_KINDS = {"sd": "sd", "exceedance": "probability", "extrapolated": "flag"}


class Layer(NamedTuple):
    """One statistic of a map."""

    title: str  #: such as "Mean" or "Probability above 35 µg/m³"
    values: xr.DataArray
    scale: ColourScale
    unit: str  #: as it is printed, or empty


def check_map(surface: object, taker: str) -> None:
    """Refuse what is not a map, or is one with nothing to draw."""
    if not (
        isinstance(surface, xr.Dataset)
        and {"x", "y"} <= set(surface.dims)
        and "units" in surface["x"].attrs
    ):
        raise InputError(f"{taker} takes the dataset that Fit.map returns.")
    if 0 in surface.sizes.values():
        raise InputError(f"This map is empty: its sizes are {dict(surface.sizes)}.")


def with_labels(surface: xr.Dataset) -> xr.Dataset:
    """A map with the labels that it had in memory, if it was read from a netCDF file."""
    surface = surface.rename(step="time") if "step" in {*surface.dims, *surface.coords} else surface
    if "period" in surface.coords:
        surface = surface.assign_coords(time=surface["period"].variable)
    named = [x for x in surface.dims if f"{x}_name" in surface.coords]
    surface = surface.assign_coords({x: surface[f"{x}_name"].variable for x in named})
    spare = ["period", "time_bnds", *(f"{x}_name" for x in named)]
    surface = surface.drop_vars(spare, errors="ignore")
    return surface.transpose("threshold", ..., missing_dims="ignore")


def _numbers(surface: xr.Dataset, name: str) -> np.ndarray:
    stored = surface.attrs.get(name, ())
    return np.array(stored.split() if isinstance(stored, str) else stored, float, ndmin=1)  # Zarr.


def context(surface: xr.Dataset, name: str) -> np.ndarray:
    """The map's "sites" or "outline", as x + iy in its own unit. NaN separates the rings."""
    return _numbers(surface, f"{name}_x") + 1j * _numbers(surface, f"{name}_y")


def kilometres(surface: xr.Dataset) -> float:
    """The unit of x and y, in km. CF writes it as "m", "km" or "0.3048 m"."""
    *factor, unit = surface["x"].attrs["units"].split()
    return float(factor[0] if factor else 1) * (1 if unit == "km" else 0.001)


def subject(surface: xr.Dataset) -> str:
    """What is mapped, as in ``PM10``, ``Days with PM10 over 50`` or ``NO₂, 0.9 quantile``."""
    name = capitalised(printed_name(surface.attrs.get("quantity", "")))
    target = surface.attrs.get("target", "term")
    if target in ("term", "concentration"):
        return name
    return f"{name}, {'a new reading' if target == 'measurement' else target}"


def _times(surface: xr.Dataset) -> list[str]:
    return [short(x) for x in np.atleast_1d(surface["time"])] if "time" in surface.coords else []


def time_titles(surface: xr.Dataset) -> list[str]:
    """What to call each of a map's times. A period that is covered only in part says so.

    A map without times is called by the year of its readings, if they have just one.
    """
    if "readings_year" in surface.attrs:
        return [surface.attrs["readings_year"]]
    titles = json.loads(surface.attrs.get("time_titles", "{}"))
    return [titles.get(each, each) for each in _times(surface)]


def monitors(surface: xr.Dataset) -> pd.DataFrame:
    """The monitors that ran at a map's times, with a row for each time and site.

    For those of one time, select it first, as with ``surface.isel(time=0)``.

    Returns
    -------
    DataFrame
        ``time`` is the position among the map's times, and ``site`` a number that a site keeps at
        all of them. ``x`` and ``y`` are in the map's own unit. ``name`` is empty if the data has
        none. ``reading`` is on the map's scale, and for a period it is the map's summary of the
        site's own readings. It is NaN where there is no such value, as on a map of a term.
    """
    places = context(surface, "sites")
    names = np.array(json.loads(surface.attrs.get("sites_name", "null")) or [""] * len(places))
    if "readings_times" in surface.attrs:
        stored = pd.Index(json.loads(surface.attrs["readings_times"]))
        rows = pd.DataFrame({x: _numbers(surface, f"readings_{x}") for x in ("time", "site")})
        values = _numbers(surface, "readings_value")  # A map from a file has none.
        rows = rows.astype(int).assign(reading=values if len(values) else np.nan)
        if times := _times(surface):
            shown = pd.DataFrame({"time": stored.get_indexer(times)}).reset_index()
            rows = shown.merge(rows, on="time").assign(time=lambda x: x.pop("index"))
    else:  # Such as a map of weights, to which every site contributes.
        time, site = np.indices((len(_times(surface)) or 1, len(places))).reshape(2, -1)
        rows = pd.DataFrame({"time": time, "site": site, "reading": np.nan})
    site = rows["site"].to_numpy()
    return rows.assign(x=places.real[site], y=places.imag[site], name=names[site])


def statistic_title(name: str, level: float = 0.95) -> str:
    """What a panel of one statistic is called."""
    titles = {
        "sd": "Uncertainty (sd)",
        "lower": f"Lower {100 * level:g}% limit",
        "upper": f"Upper {100 * level:g}% limit",
        "bivariate": "Mean, faded where uncertain",
    }
    return titles.get(name, capitalised(name))


def map_layers(surface: xr.Dataset, statistics: Sequence[str]) -> list[Layer]:
    """A layer for each statistic and threshold. Means, medians and limits share a scale.

    The scales suit all the times in ``surface``. A still map selects the times that it shows first.
    """
    for name in statistics:
        check_choice("statistic", name, [str(each) for each in surface.data_vars])
    levels = [surface[name].to_numpy().ravel() for name in statistics if name not in _KINDS]
    kind = "difference" if surface.attrs.get("target") == "term" else "level"
    kind = "weight" if "learner" in surface.coords else kind
    shared = ColourScale.of(kind, np.concatenate([[], *levels]))

    layers = []
    for name in statistics:
        values = surface[name]
        scale = ColourScale.of(_KINDS[name], values) if name in _KINDS else shared
        if name == "exceedance":
            unit = printed_unit(surface["threshold"].attrs.get("units"))
            for each in np.atleast_1d(surface["threshold"]):
                own = values.sel(threshold=each) if "threshold" in values.dims else values
                title = f"Probability above {short(each)} {unit}".strip()
                layers.append(Layer(title, own, scale, ""))
        else:
            unit = printed_unit(values.attrs.get("units"))
            title = statistic_title(name, surface.attrs.get("level", 0.95))
            layers.append(Layer(title, values, scale, unit))
    return layers
