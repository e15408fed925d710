"""Meshes sized for a Matérn range, and how far a mesh's field is from the exact one."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely

from bayesaq.algebra.kernels.base import matern_correlation
from bayesaq.algebra.kernels.spde import Elements
from bayesaq.geography.plane import Plane, as_places, as_xy, diameter, nearest
from bayesaq.geography.regions import covers
from bayesaq.mesh.mesh import Mesh
from bayesaq.mesh.triangulate import TooManyVertices
from bayesaq.runtime.wording import rounded

#: The largest error in variance or correlation that goes unreported.
TOLERANCE = 0.1
#: The range is so many edges long, which keeps the variance within about 3%.
_EDGES = 12
_MAX_VERTICES = 40_000
_PROBES = 40
#: The range within a barrier, as a share of that elsewhere.
_BARRIER_RANGE = 0.03


def elements(mesh: Mesh, barriers: np.ndarray | None = None) -> Elements:
    """The arrays that the Matérn kernel is made of. In barriers, its range is far shorter."""
    stiffness = (
        mesh.stiffness if barriers is None else mesh.stiffness_around(barriers, _BARRIER_RANGE**2)
    )
    return Elements(mesh.lumped_mass, stiffness, mesh.edges, mesh.projector)


def _on_log_scale(length: float) -> float:
    """Round to a power of 2 ** (1/4), so that the last digits of a range change no mesh."""
    return float(2 ** (np.round(4 * np.log2(length)) / 4))


def _extent(plane: Plane, sites: np.ndarray, region: gpd.GeoSeries | None) -> float:
    bounds = np.empty(0) if region is None else shapely.bounds(plane.shapes(region))
    return diameter(np.concatenate([sites, as_places(bounds.reshape(-1, 2))]))


def mesh_for(
    plane: Plane, sites: np.ndarray, region: gpd.GeoSeries | None, shortest: float, longest: float
) -> Mesh | None:
    """A mesh for ranges between two limits, or None if that takes too many vertices."""
    extent = _extent(plane, sites, region)
    edge = _on_log_scale(min(shortest / _EDGES, extent / 60))
    # Without a region, the fine zone reaches a fifth of the extent past the sites.
    margin = 2 * edge if region is not None else max(extent / 5, 2 * edge)
    offset, points = (margin, _on_log_scale(max(2 * longest, extent / 2))), plane.points(sites)
    try:
        return Mesh.build(points, region, edge, None, offset, 26, _MAX_VERTICES, plane.crs)
    except TooManyVertices:
        return None


class Accuracy(NamedTuple):
    """A mesh's field against the exact Matérn field, at the sites and across the region."""

    range: float
    least_variance: float  #: as a share of the exact one
    most_variance: float
    correlation_error: float
    edge: float  #: the longest around those places
    rim: float  #: their least distance from the boundary

    @property
    def error(self) -> float:
        """The worst of the errors in variance and correlation."""
        return max(1 - self.least_variance, self.most_variance - 1, self.correlation_error)

    def complaint(self) -> str | None:
        """What is wrong with the mesh and how to mend it, if anything is."""
        if self.error < TOLERANCE:
            return None
        faults, edge, rim = [], rounded(self.range / 10), rounded(2 * self.range)
        if self.edge > self.range / 6 or self.rim > self.range:
            faults.append(f"too coarse (edges of {rounded(self.edge)} km; {edge} would do)")
        if self.rim <= self.range:
            faults.append(f"too narrow (a rim of {rounded(self.rim)} km; {rim} would do)")
        return (
            f"At the fitted range of {rounded(self.range)} km the mesh is "
            f"{' and '.join(faults)}. The field has "
            f"{self.least_variance:.0%} to {self.most_variance:.0%} of its nominal "
            f"variance, and correlations are off by up to {self.correlation_error:.2f}. Leave out "
            "mesh= to have one sized for you."
        )


def measure(mesh: Mesh, range_: float, sites: np.ndarray, polygons: np.ndarray | None) -> Accuracy:
    """Probe the mesh at some sites, at places spread over the region, and a little beside each."""
    rng = np.random.default_rng(0)
    if polygons is None:
        polygons = np.array([shapely.multipoints(as_xy(sites)).convex_hull])
    low, high = shapely.total_bounds(polygons).reshape(2, 2)
    scattered = as_places(rng.uniform(low, high, (50 * _PROBES, 2)))
    scattered = scattered[covers(polygons, scattered)][:_PROBES]
    beside = scattered + range_ / 3 * np.exp(2j * np.pi * rng.random(len(scattered)))
    probes = np.concatenate(
        [rng.permutation(sites)[:_PROBES], scattered, beside[covers(polygons, beside)]]
    )
    probes = probes[mesh.longest_side(probes) < np.inf]

    projector = mesh.projector(probes)
    covariance = elements(mesh).covariance(range_, projector)
    variance = np.diag(covariance)
    exact = matern_correlation(np.abs(probes[:, None] - probes), range_)
    return Accuracy(
        range_,
        float(variance.min()),
        float(variance.max()),
        float(np.abs(covariance / np.sqrt(np.outer(variance, variance)) - exact).max()),
        float(mesh.longest_side(probes).max()),
        float(nearest(probes, as_places(mesh.vertices[mesh.boundary]))[0].min()),
    )
