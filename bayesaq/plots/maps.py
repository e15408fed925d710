"""Pictures of maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesaq.errors import InputError, check_choice
from bayesaq.plots.canvas import INK, draw_scale, draw_sites, literal, panels
from bayesaq.wording import listing, short


def _kilometres(surface: xr.Dataset) -> float:
    """The unit of x and y, in km. CF writes it as "m", "km" or "0.3048 m"."""
    *factor, unit = surface["x"].attrs["units"].split()
    return float(factor[0] if factor else 1) * (1 if unit == "km" else 0.001)


def _at_time(surface: xr.Dataset, time: Any) -> xr.Dataset:
    if "time" not in surface.dims:
        return surface
    times = surface["time"].to_numpy()
    if time is None:
        return surface.isel(time=-1)
    try:
        return surface.sel(time=np.datetime64(time) if times.dtype.kind == "M" else time)
    except (KeyError, ValueError):
        raise InputError(
            f"The map has no time {time!r}, only {listing([*map(short, times)])}."
        ) from None


def _limits(values: xr.DataArray) -> dict[str, Any]:
    """The ends of a colour scale. A few extreme cells may not wash out the rest."""
    least, most, greatest = np.nanquantile(values, [0, 0.99, 1])
    return {"vmin": least, "vmax": most if greatest - most > (most - least) / 2 else greatest}


def _layers(
    surface: xr.Dataset, statistics: Sequence[str]
) -> list[tuple[str, xr.DataArray, dict[str, Any]]]:
    """Each panel's title, values and colours. Statistics in the same unit share a scale."""
    for name in statistics:
        check_choice("statistic", name, [str(each) for each in surface.data_vars])
    levels = surface[[name for name in statistics if name not in ("sd", "exceedance")] or ["mean"]]
    colours: dict[str, Any] = {"cmap": "YlOrRd"} | _limits(levels.to_dataarray())
    if surface.attrs.get("target") == "term":
        reach = max(-colours["vmin"], colours["vmax"])
        colours = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    share = f"{100 * surface.attrs.get('level', 0.95):g}%"
    titles = {"lower": f"Lower {share} limit", "upper": f"Upper {share} limit"}

    layers: list[tuple[str, xr.DataArray, dict[str, Any]]] = []
    for name in statistics:
        if name == "exceedance":
            unit = surface["threshold"].attrs.get("units", "")
            for each in np.atleast_1d(surface["threshold"]):
                values = (
                    surface[name].sel(threshold=each)
                    if "threshold" in surface.dims
                    else surface[name]
                )
                title = f"Probability above {short(each)} {unit}".strip()
                layers.append((title, values, {"cmap": "RdPu", "vmin": 0, "vmax": 1}))
        elif name == "sd":
            layers.append(
                ("Uncertainty (sd)", surface[name], {"cmap": "YlGnBu"} | _limits(surface[name]))
            )
        else:
            layers.append((titles.get(name, name.capitalize()), surface[name], colours))
    return layers


def _draw(ax: Axes, surface: xr.Dataset, layer: xr.DataArray, colours: dict[str, Any]) -> None:
    unit = _kilometres(surface)
    image = ax.pcolormesh(
        surface["x"] * unit,
        surface["y"] * unit,
        layer.transpose("y", "x"),
        rasterized=True,
        **colours,
    )
    limits = ax.get_xlim(), ax.get_ylim()
    outline, sites = (
        unit
        * np.atleast_1d(
            surface.attrs.get(f"{name}_x", np.nan) + 1j * surface.attrs.get(f"{name}_y", np.nan)
        )
        for name in ("outline", "sites")
    )
    ax.plot(
        outline.real,
        outline.imag,
        color=INK,
        linewidth=0.8 if np.isnan(outline).sum() < 60 else 0.2,
    )
    draw_sites(ax, sites)
    pad = 0.02 * np.ptp(limits, axis=1).max() * np.array([-1, 1])
    ax.set(xlim=limits[0] + pad, ylim=limits[1] + pad)
    draw_scale(ax)
    units = layer.attrs.get("units", "")
    ax.figure.colorbar(
        image,
        ax=ax,
        shrink=0.8,
        extend="max" if layer.max() > colours["vmax"] else "neither",
        label="" if units == "1" else literal(units),
    ).outline.set_visible(False)


def plot_map(
    surface: xr.Dataset, time: Any = None, statistics: str | Sequence[str] | None = None
) -> Figure:
    """Draw a map's mean beside its uncertainty, with the sites, outline, units and a scale bar.

    Parameters
    ----------
    surface
        From `Fit.map`, or read back from its netCDF file.
    time
        Which of its times to draw. By default the last.
    statistics
        Its variables to draw. By default the mean, the sd and any exceedance probabilities.
    """
    if not isinstance(surface, xr.Dataset) or not {"x", "y"} <= set(surface.dims):
        raise InputError("plot_map takes the dataset that Fit.map returns.")
    surface = _at_time(surface, time)
    if statistics is None:
        statistics = [name for name in ("mean", "sd", "exceedance") if name in surface]
    names = [statistics] if isinstance(statistics, str) else statistics
    return _figure(surface, _layers(surface, names))


def _figure(surface: xr.Dataset, layers: list[tuple[str, xr.DataArray, dict[str, Any]]]) -> Figure:
    aspect = float(np.clip(surface.sizes["y"] / surface.sizes["x"], 0.4, 1.5))
    figure, axes = panels(len(layers), 2 if len(layers) == 4 else 3, (4.9, 3.9 * aspect + 0.9))
    for ax, (title, layer, colours) in zip(axes, layers, strict=True):
        _draw(ax, surface, layer, colours)
        ax.set_title(literal(title))
    about = [surface.attrs.get("quantity", "")]
    if surface.attrs.get("target", "term") != "term":
        about[0] += f" ({surface.attrs['target']})"
    if "time" in surface.coords:
        about.append(short(surface["time"].to_numpy()[()]))
    figure.suptitle(literal(", ".join(about)), fontweight="bold")
    return figure


def plot_correction(naive: xr.Dataset, corrected: xr.Dataset) -> Figure:
    """Two maps' means at their last time, on one scale, and the change from one to the other."""
    naive, corrected = _at_time(naive, None), _at_time(corrected, None)
    both = xr.concat([naive["mean"], corrected["mean"]], "estimate")
    change = (corrected["mean"] - naive["mean"]).assign_attrs(naive["mean"].attrs)
    colours, reach = {"cmap": "YlOrRd"} | _limits(both), float(abs(change).max())
    layers = [
        ("Naive mean", naive["mean"], colours),
        ("Corrected mean", corrected["mean"], colours),
        ("Correction", change, {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}),
    ]
    return _figure(naive, layers)
