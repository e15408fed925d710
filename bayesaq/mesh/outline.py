"""Outlines that are simple enough to mesh, from polygons of any detail or validity."""

import numpy as np
import shapely

_DETAILED = 3000
_MAX_CELLS = 700


def _rasterised(polygons: np.ndarray, tolerance: float) -> shapely.Geometry:
    """The cells that the polygons touch. Time is linear in their vertices, whatever the slivers."""
    from rasterio import Affine, features

    low, high = shapely.total_bounds(polygons).reshape(2, 2)
    cell = max(tolerance, (high - low).max() / _MAX_CELLS)
    columns, rows = np.ceil((high - low) / cell).astype(int) + 2
    transform = Affine(cell, 0, low[0] - cell, 0, cell, low[1] - cell)
    touched = features.rasterize(
        polygons, (rows, columns), transform=transform, all_touched=True, dtype="uint8"
    )
    traced = features.shapes(touched, touched.astype(bool), transform=transform)
    cells = np.array([shapely.geometry.shape(shape) for shape, _ in traced])
    return shapely.union_all(widen(cells, 0, cell), grid_size=cell / 8)


def widen(shape: shapely.Geometry, distance: float, tolerance: float) -> shapely.Geometry:
    """A simple shape that holds all within ``distance``, and reaches up to ``2 tolerance`` more."""
    wide = shapely.buffer(shape, distance + tolerance, quad_segs=6)
    return shapely.simplify(wide, 0.8 * tolerance)


def merge(polygons: np.ndarray, tolerance: float) -> shapely.Geometry:
    """One valid shape: the union of simple polygons, or a slightly larger one of detailed ones."""
    if shapely.get_num_coordinates(polygons).sum() > _DETAILED:
        return _rasterised(polygons, tolerance)
    valid = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    return shapely.simplify(shapely.union_all(valid, grid_size=1e-9), 1e-4 * tolerance)


def rings(shape: shapely.Geometry) -> list[np.ndarray]:
    """The closed rings of a shape, outer ones and holes, as places."""
    found = shapely.get_rings(shapely.get_parts(shape))
    return [shapely.get_coordinates(ring) @ [1, 1j] for ring in found]
