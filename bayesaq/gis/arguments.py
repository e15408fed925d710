"""From a user's layer, radii and classes to a checked `Covariate`."""

import re
import warnings
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from bayesaq.data.columns import label_keys
from bayesaq.data.names import as_list
from bayesaq.errors import DataWarning, InputError, check_between, check_choice, user_stacklevel
from bayesaq.geography.plane import CrsLike
from bayesaq.geography.regions import ShapesLike
from bayesaq.gis.covariate import Covariate, Variable
from bayesaq.gis.rasters import Raster
from bayesaq.gis.reading import LayerLike, read_layer
from bayesaq.gis.steps import PERIODS
from bayesaq.gis.vectors import Label, Vector
from bayesaq.runtime.wording import quoted, short

Radii: TypeAlias = float | Iterable[float]
#: The classes to keep, or named groups of them.
Classes: TypeAlias = Mapping[str, Label | Iterable[Label]] | Iterable[Label] | None


_MAX_RADIUS = 250
_MAX_CLASSES = 200
_SHAPES = ("points", "lines", "polygons")
_TAKES = {
    "length": ["lines"],
    "share": ["polygons", "a raster"],
    "relative": ["a raster"],
    "distance": [*_SHAPES],
}


def _radii(radii: Radii | None) -> tuple[float, ...]:
    listed = [] if radii is None else as_list(radii)
    if not listed:
        raise InputError("There is no radius. Give some, in km.")
    for radius in listed:
        check_between("A radius", radius, 0)
        if not 0.001 <= radius <= _MAX_RADIUS:
            raise InputError(
                f"A radius is {radius:g}. Radii are in km, from 0.001 to {_MAX_RADIUS}."
            )
    return tuple(sorted({round(float(radius), 3) for radius in listed}))


def _plain(label: object) -> Label:
    """A class as text or a number, which can be saved."""
    label = label.item() if isinstance(label, np.number) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if isinstance(label, bool) or not isinstance(label, int | float):
        return str(label)
    return label


def _several(members: Label | Iterable[Label]) -> tuple[Label, ...]:
    return tuple(map(_plain, as_list(members)))


def _classes(layer: Raster | Vector, classes: Classes) -> list[tuple[str, tuple[Label, ...]]]:
    """Each class's label, and the layer's values that are in it."""
    if classes is None:
        found = set(map(_plain, layer.labels()))
        if not found:
            raise InputError("The layer's classes are all missing. Fill them in, or leave out by=.")
        if len(found) > _MAX_CLASSES:
            raise InputError(
                f"The layer has {len(found):,} distinct values, too many to be classes. Group them "
                "with classes=, or take their mean."
            )
        classes = sorted(found, key=lambda each: (isinstance(each, str), each))
    named = classes if isinstance(classes, Mapping) else {x: x for x in _several(classes)}
    groups = [
        (short(name) if isinstance(name, float) else str(name), _several(members))
        for name, members in named.items()
    ]
    if not groups or not all(members for _, members in groups):
        raise InputError("There is no class, or an empty one. Give classes={'name': [values]}.")
    if isinstance(layer, Raster):
        try:
            groups = [(label, tuple(map(float, members))) for label, members in groups]
        except ValueError:
            raise InputError("A raster's classes are numbers. Give its codes.") from None
    if isinstance(layer, Vector) or isinstance(layer.cells, np.ndarray):
        _check_present(groups, [*map(_plain, layer.labels())])
    return [(_column_label(label), members) for label, members in groups]


def _column_label(label: str) -> str:
    """A class's name as part of a column's, which a formula can then hold."""
    return re.sub(r"\W+", "_", label.replace("-", "_")).rstrip("_") or "_"


def _check_present(groups: list[tuple[str, tuple[Label, ...]]], present: list[Label]) -> None:
    # A group may list classes that this town lacks, so a misspelt one would pass unseen.
    spellings = {str(each).strip().casefold(): each for each in present}
    for member in (x for _, members in groups for x in members if isinstance(x, str)):
        alike = spellings.get(member.strip().casefold())
        if isinstance(alike, str) and member not in present:
            raise InputError(f"The class {member!r} is {alike!r} in the layer. Spell it that way.")
    keys = label_keys(pd.Series(present, dtype=object))
    absent = [x for x, each in groups if not np.isin(label_keys(pd.Series(each)), keys).any()]
    message = f"Nothing in the layer is of class {quoted(absent)}. It has {quoted(present, 30)}."
    if len(absent) == len(groups):
        raise InputError(message)
    if absent:
        warnings.warn(message, DataWarning, stacklevel=user_stacklevel())


def checked_covariate(
    kind: str,
    source: LayerLike,
    radii: Radii | None,
    number: str | int | None = None,
    *,
    by: str | int | None = None,
    classes: Classes = None,
    time: str | None = None,
    extent: ShapesLike | None = None,
    nodata: float | None = None,
    average: str | None = None,
    crs: CrsLike | None = None,
    category: str | None = None,
) -> Covariate:
    """The work of the function of `bayesaq.gis` that ``kind`` names. ``number`` is its column."""
    reaches = () if kind in ("distance", "value") else _radii(radii)
    if nodata is not None and not isinstance(nodata, Real):
        raise InputError(f"nodata is {nodata!r}; it must be a number.")
    band, code = by if kind == "share" else number, None if nodata is None else float(nodata)
    if average is not None:
        check_choice("average", average, PERIODS)
    layer = read_layer(source, band, crs, time is not None, code, average)
    if average and not (time and isinstance(layer, Raster) and kind != "share"):
        raise InputError("average is for a grid of amounts, and needs time=.")
    if isinstance(layer, Raster):
        holds, classed = ["a raster"], kind == "share"
        if extent is not None or (not classed and (by, classes) != (None, None)):
            raise InputError(f"{kind} of a raster takes no extent=, and only share takes classes.")
    elif nodata is not None:
        raise InputError("nodata is for rasters. Replace the code in the layer's column with NaN.")
    else:
        gaps, classed = kind in ("mean", "value", "relative"), by is not None
        if gaps and number is None and kind != "relative":
            raise InputError(f"{kind} needs the layer's column. Give column=.")
        if classes is not None and by is None:
            raise InputError("classes needs the layer's column of classes. Give by=.")
        names = [None if each is None else str(each) for each in (number, by)]
        layer = Vector.of(layer, number=names[0], by=names[1], time=time, extent=extent, gaps=gaps)
        holds = [_SHAPES[each] for each in sorted(layer.dimensions)]
        if kind == "value":
            layer.refuse_second_values(str(number))
    takes = _TAKES.get(kind, [*_SHAPES, "a raster"])
    if not set(holds) <= set(takes) or (len(holds) > 1 and kind != "distance"):
        raise InputError(
            f"{kind} takes {' or '.join(takes)}, and this layer holds {' and '.join(holds)}. "
            "Keep the features of one kind, or use another covariate."
        )
    groups = _classes(layer, classes) if classed else [("", None)]
    variables = tuple(Variable(label, members, reaches) for label, members in groups)
    return Covariate(kind, layer, variables, category, time)
