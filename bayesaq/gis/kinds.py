"""The kinds of covariate. Radii are in km, over the ground."""

from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np

from bayesaq.errors import InputError, check_between
from bayesaq.geography.plane import CrsLike
from bayesaq.geography.regions import ShapesLike
from bayesaq.gis.arguments import Classes, Radii, checked_covariate
from bayesaq.gis.covariate import Covariate
from bayesaq.gis.rasters import Raster
from bayesaq.gis.reading import LayerLike
from bayesaq.gis.vectors import Vector


class LayerOptions(TypedDict, total=False):
    """What every kind of covariate takes. `length` and `total` describe them."""

    extent: ShapesLike | None
    nodata: float | None
    average: str | None
    crs: CrsLike | None
    category: str | None


class TimedOptions(LayerOptions, total=False):
    """With the places' column of times."""

    time: str | None


class ClassOptions(TimedOptions, total=False):
    """With the layer's classes."""

    by: str | None
    classes: Classes


class ValueOptions(LayerOptions, total=False):
    """Those of `value`, which names ``time`` itself."""

    by: str | None
    classes: Classes


def length(
    layer: LayerLike,
    radii: Radii,
    *,
    weight: str | None = None,
    by: str | None = None,
    classes: Classes = None,
    time: str | None = None,
    extent: ShapesLike | None = None,
    crs: CrsLike | None = None,
    category: str | None = None,
) -> Covariate:
    """The km of line in each buffer. With a weight, such as vehicles a day, the traffic load.

    Parameters
    ----------
    layer
        A GeoDataFrame or a GIS file. Other covariates also take an xarray grid or a raster's file.
    radii
        In km.
    weight
        A column by which each feature counts.
    by, classes
        A column of classes, each of which gets its own columns, and groups of them, as in
        ``{"major": ["motorway", "trunk"]}``.
    time
        The places' column of times, for a layer that has times too.
    extent
        The polygons in which the layer is complete, or ``"everywhere"``. By default it is the
        layer's box, and everywhere for a layer of under 100 features.
    crs
        The layer's CRS, if it has none or a wrong one.
    category
        The group that the columns are reported in. By default, the covariate's name.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    return checked_covariate(
        "length",
        layer,
        radii,
        weight,
        by=by,
        classes=classes,
        time=time,
        extent=extent,
        crs=crs,
        category=category,
    )


def total(
    layer: LayerLike,
    radii: Radii,
    *,
    weight: str | int | None = None,
    **options: Unpack[ClassOptions],
) -> Covariate:
    """The count or the summed weight in each buffer, such as people or tonnes emitted.

    A polygon's weight, like a raster cell's value, is spread evenly over it (areal weighting).

    Parameters
    ----------
    layer, radii
        As in `length`.
    weight
        A column by which each feature counts, or a raster's band or variable.
    **options
        The other options of `length`; ``nodata``, a number that stands for no data, as it is stored
        in a raster; and ``average``, which is "day", "month" or "year" for a grid's means in those.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    return checked_covariate("total", layer, radii, weight, **options)


def density(
    layer: LayerLike,
    radii: Radii,
    *,
    weight: str | int | None = None,
    **options: Unpack[ClassOptions],
) -> Covariate:
    """The `length` or `total` for each km² of the buffer's covered part.

    Parameters
    ----------
    layer, radii
        As in `length`.
    weight
        As in `total`.
    **options
        The other options of `length`, and ``nodata`` and ``average`` as in `total`.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    return checked_covariate("density", layer, radii, weight, **options)


def share(
    layer: LayerLike,
    radii: Radii,
    *,
    by: str | int | None = None,
    classes: Classes = None,
    **options: Unpack[TimedOptions],
) -> Covariate:
    """The share, from 0 to 1, of the buffer's covered part in polygons or in a raster's classes.

    Polygons that overlap count once.

    Parameters
    ----------
    layer, radii
        As in `length`.
    by
        The polygons' column of classes, or a raster's band or variable.
    classes
        The classes to keep, or named groups of them. A raster's are its values.
    **options
        The other options of `length`, and ``nodata`` and ``average`` as in `total`.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    return checked_covariate("share", layer, radii, by=by, classes=classes, **options)


def mean(
    layer: LayerLike,
    radii: Radii,
    *,
    column: str | int | None = None,
    **options: Unpack[ClassOptions],
) -> Covariate:
    """The mean in each buffer of a raster, or of a column by count, length or area.

    Parameters
    ----------
    layer, radii
        As in `length`.
    column
        The column to average, or a raster's band or variable.
    **options
        The other options of `length`, and ``nodata`` and ``average`` as in `total`.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    return checked_covariate("mean", layer, radii, column, **options)


def relative(
    layer: LayerLike,
    radii: Radii,
    *,
    column: str | int | None = None,
    height: float | None = None,
    **options: Unpack[ClassOptions],
) -> Covariate:
    """A raster's value at the place less its mean in the buffer, such as relative elevation.

    Parameters
    ----------
    layer, radii
        As in `length`.
    column
        The band or variable.
    height
        With 20, the covariate is instead the share of the buffer that is more than 20 higher than
        the place, and with -20 the share that is more than 20 lower.
    **options
        The other options of `length`, and ``nodata`` and ``average`` as in `total`.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    if height is not None:
        check_between("The size of height", abs(height) if np.isreal(height) else height, 0)
    found = checked_covariate("relative", layer, radii, column, **options)
    return replace(found, height=None if height is None else float(height))


def distance(
    layer: LayerLike,
    *,
    by: str | None = None,
    classes: Classes = None,
    **options: Unpack[TimedOptions],
) -> Covariate:
    """The km to the nearest point, line or polygon. It is zero inside a polygon.

    Parameters
    ----------
    layer, by, classes, **options
        As in `length`.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    found = checked_covariate("distance", layer, None, by=by, classes=classes, **options)
    assert isinstance(found.layer, Vector)
    # A class without features has no distance, so it gets no column.
    kept = [x for x in found.variables if found.time or len(found.layer.features(x.members).shapes)]
    return replace(found, variables=tuple(kept))


def value(
    layer: LayerLike,
    column: str | int | None = None,
    *,
    time: str | None = None,
    interpolate: bool = False,
    **options: Unpack[ValueOptions],
) -> Covariate:
    """The value of the cell or polygon that holds the place, or of the nearest point or line.

    Parameters
    ----------
    layer
        As in `length`.
    column
        A column, band or variable.
    time
        The places' column of times, for a layer that has times too.
    interpolate
        Whether to interpolate bilinearly between a raster's cells.
    **options
        The other options of `length`, and ``nodata`` and ``average`` as in `total`.

    Returns
    -------
    Covariate
        To be named in a `Recipe`.
    """
    found = checked_covariate("value", layer, None, column, time=time, **options)
    if interpolate and not isinstance(found.layer, Raster):
        raise InputError("interpolate is for rasters. Leave it out.")
    return replace(found, interpolate=bool(interpolate))
