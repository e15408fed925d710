"""A covariate: what is measured of a layer, for which classes, and in which buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bayesaq.gis.discs.strips import disc_means
from bayesaq.gis.earth import GroundPoints
from bayesaq.gis.features import ratio
from bayesaq.gis.rasters import Raster
from bayesaq.gis.vectors import Label, Vector

#: `relative` with a height compares the place with this many points, spread evenly over the disc.
_SAMPLES = 256


@dataclass(frozen=True)
class Variable:
    """One class of a covariate: its label, the layer's classes in it, and its radii in km."""

    label: str
    members: tuple[Label, ...] | None
    radii: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Covariate:
    """What the functions of `bayesaq.gis` return, to be named in a `Recipe`.

    Attributes
    ----------
    kind
        The name of the function that made it.
    layer
        What it is measured of.
    variables
        One for each class, with its radii.
    category, time, interpolate, height
        As given to that function.
    """

    kind: str
    layer: Raster | Vector = field(repr=False)
    variables: tuple[Variable, ...]
    category: str | None = None
    time: str | None = None
    interpolate: bool = False
    height: float | None = None

    def measure(self, places: GroundPoints, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measure it.

        Parameters
        ----------
        places
            Where.
        steps
            For each place, the position of the layer's time, or -1 if it has none.

        Returns
        -------
        values, covered : (columns, places)
            The covariate, and the share of each buffer that the layer covers.
        """
        radii = sorted({radius for each in self.variables for radius in each.radii})
        if isinstance(self.layer, Raster):
            values, covered = self._of_raster(self.layer, places, steps, radii)
        else:
            values, covered = self._of_vector(self.layer, places, steps, radii)
        values = np.where(covered > 1e-9, values, np.nan)
        if radii or self.kind == "distance":
            values = _rounded(values, shares=self.kind == "share")
        return values, np.where(np.isnan(values), 0, covered.round(9).clip(0, 1))

    def _of_vector(
        self, layer: Vector, places: GroundPoints, steps: np.ndarray, radii: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        ground, values, shares = layer.covered(places, radii), [], []
        for each in self.variables:
            covered = ground[_radius_positions(each, radii)]
            found = np.full(covered.shape, np.nan)
            for step in np.unique(steps[steps >= 0]):
                rows = steps == step
                some = places if rows.all() else GroundPoints(places.lonlat[rows])
                features = layer.features(each.members, int(step))
                if self.kind == "distance":
                    found[:, rows] = features.nearest(some)[0].round(9)
                elif self.kind == "value":
                    found[:, rows] = features.value(some)
                elif self.kind == "mean":
                    found[:, rows], amount = features.mean(some, each.radii)
                    covered[:, rows] = amount if features.dimension == 2 else covered[:, rows]
                elif self.kind == "share":
                    found[:, rows] = ratio(features.share(some, each.radii), covered[:, rows])
                else:
                    found[:, rows] = features.total(some, each.radii)
            values.append(_per_km2(found, covered, each.radii) if self.kind == "density" else found)
            shares.append(covered)
        return np.vstack(values), np.vstack(shares)

    def _of_raster(
        self, layer: Raster, places: GroundPoints, steps: np.ndarray, radii: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.kind == "value":
            return layer.value(places, steps, self.interpolate)[None], np.ones((1, len(places)))
        if self.height is not None:
            found = np.array(
                [_share_beyond_height(layer, places, steps, x, self.height) for x in radii]
            )
            return found[:, 0], found[:, 1]
        readings = [
            np.nan_to_num if each.members is None else partial(np.isin, test_elements=each.members)
            for each in self.variables
        ]
        means, covered, cells = disc_means(layer, places, steps, radii, readings)
        if self.kind == "total":
            values = means * cells
        elif self.kind == "density":
            values = _per_km2(means * cells, covered, radii)
        else:
            values = ratio(means, covered)
        if self.kind == "relative":
            values = (layer.value(places, steps) - values).round(8) + 0.0
        rows = [_radius_positions(each, radii) for each in self.variables]
        by_variable = [found[own] for found, own in zip(values, rows, strict=True)]
        return np.vstack(by_variable), covered[np.hstack(rows)]


def _radius_positions(variable: Variable, radii: Sequence[float]) -> list[int]:
    """Where a variable's radii are among all the covariate's. One without radii has one row."""
    return [radii.index(each) for each in variable.radii] or [0]


def _per_km2(totals: np.ndarray, covered: np.ndarray, radii: Sequence[float]) -> np.ndarray:
    return ratio(totals, covered) / (np.pi * np.square(radii)[:, None])


def _rounded(values: np.ndarray, shares: bool) -> np.ndarray:
    """Drop the digits that are only rounding, so that a constant covariate is exactly constant."""
    if shares:
        return values.round(9).clip(0, 1) + 0.0
    magnitude = np.floor(np.log10(np.abs(values).clip(1e-200)) + 1e-9)
    up, down = 10 ** (9 - magnitude).clip(0), 10 ** (magnitude - 9).clip(0)
    return (values * up / down).round() * down / up + 0.0


def _share_beyond_height(
    layer: Raster, places: GroundPoints, steps: np.ndarray, radius: float, height: float
) -> tuple[np.ndarray, np.ndarray]:
    """The share of the disc that is more than so much higher, or lower, and the share with data."""
    own, counts = layer.value(places, steps), np.zeros((2, len(places)))
    order = np.arange(_SAMPLES) + 0.5
    # Vogel's spiral, whose points turn by the golden angle, fills a disc evenly.
    sunflower = radius * np.sqrt(order / _SAMPLES) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * order)
    offsets = np.array([sunflower.real, sunflower.imag])
    centres, jacobian = np.array(layer.layout.locate(places)), layer.layout.cells_per_km(places)
    reach = radius * np.linalg.norm(jacobian, axis=1)
    for group, cells, *corner in layer.tiles(centres[0], centres[1], reach, steps):
        start = centres[:, group] - np.array(corner)[:, None]
        shifts = jacobian[..., group].swapaxes(1, 2) @ offsets
        rows, columns = (start[..., None] + shifts).astype(int)
        rise = (cells[rows, columns] - own[group, None]) * np.sign(height)
        counts[:, group] = (rise > abs(height)).mean(axis=1), (~np.isnan(rise)).mean(axis=1)
    return ratio(*counts), counts[1]
