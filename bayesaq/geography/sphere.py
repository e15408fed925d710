"""The sphere, for networks that are too wide for one plane, and the choice between the two."""

import warnings
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import geopandas as gpd
import numpy as np
import pyproj

from bayesaq.errors import DataWarning, InputError, user_stacklevel
from bayesaq.geography.plane import MAX_RADIUS, Extent, Plane, as_crs
from bayesaq.geography.points import as_points, transform
from bayesaq.metrics import EARTH_RADIUS, Chordal, Metric, metric_from, principal_axes
from bayesaq.runtime.wording import name_rows

_DEGREES = pyproj.CRS(4326)
#: Up to this share of the places, or one, may be far from the rest by a slip in their coordinates.
_STRAYS = 0.01


@dataclass(frozen=True)
class Sphere(Plane):
    """Longitudes and latitudes, in km along the equator and the meridians.

    That flat map only says where places and shapes are. Distances come from the `metric`, and areas
    from the plane that `flat` gives.
    """

    crs: pyproj.CRS = _DEGREES
    metric: Metric = field(kw_only=True)

    def __post_init__(self) -> None:
        """Its CRS is in degrees."""

    @classmethod
    def under(cls, extent: Extent) -> Self:
        """With the axes that suit a network."""
        if extent.is_wide:
            return cls(metric=Chordal.along(principal_axes(extent.directions)))
        return cls(metric=Chordal.at(extent.centre))

    @property
    def unit(self) -> float:
        return EARTH_RADIUS * np.pi / 180

    @property
    def central_meridian(self) -> float:
        return 0.0

    def project(self, xy: np.ndarray, crs: pyproj.CRS) -> np.ndarray:
        """A point on the date line, or a pole, is one place however it is written."""
        longitude, latitude = transform(xy, crs, self.crs).T
        with np.errstate(invalid="ignore"):
            longitude = longitude - 360 * np.floor((longitude + 180) / 360)
        longitude[np.abs(latitude) == 90] = 0
        return np.column_stack([longitude, latitude]) * self.unit

    def points(self, places: np.ndarray) -> gpd.GeoSeries:
        # Dividing by the unit may take a pole a hair past 90 degrees.
        longitude, latitude = places.real / self.unit, (places.imag / self.unit).clip(-90, 90)
        # Tables in degrees take (0, 0) for a missing place, and this is not one.
        longitude = np.where(places == 0, 1e-12, longitude)
        return gpd.GeoSeries(as_points(np.column_stack([longitude, latitude])), crs=self.crs)

    def flat(self, shapes: gpd.GeoSeries) -> Plane:
        return Plane.showing(shapes)

    def to_description(self) -> dict[str, Any]:
        return asdict(self.metric)


def plane_or_sphere(points: gpd.GeoSeries, sphere: bool | None = None, warn: bool = False) -> Plane:
    """What a network is measured on. Unless ``sphere`` says, a plane if it fits on one.

    With ``warn``, it says so if only a very few of the places are too far for a plane.
    """
    if not (sphere is None or isinstance(sphere, bool | np.bool_)):
        raise InputError(f"sphere is {sphere!r}; give True, False, or None to go by the extent.")
    extent = Extent.of(points)
    if warn and sphere is None:
        _warn_of_strays(extent)
    if sphere or (sphere is None and extent.is_wide):
        return Sphere.under(extent)
    return extent.plane("Correct their coordinates, or leave out sphere=False.")


def _warn_of_strays(extent: Extent) -> None:
    far = np.sum(extent.directions @ extent.centre < np.cos(MAX_RADIUS / EARTH_RADIUS))
    if 0 < far <= max(1, _STRAYS * len(extent.directions)):
        warnings.warn(
            f"{name_rows(extent.far)}: more than {MAX_RADIUS:,} km from the network's centre, so "
            "the model is on the sphere. Correct their coordinates, or if they are right, say "
            "sphere=True.",
            DataWarning,
            stacklevel=user_stacklevel(),
        )


def from_description(saved: str | dict[str, Any]) -> Plane:
    """The inverse of `Plane.to_description`."""
    return Plane(as_crs(saved)) if isinstance(saved, str) else Sphere(metric=metric_from(**saved))
