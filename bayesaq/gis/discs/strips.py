"""Sums of a raster over discs.

A disc on the ground is an ellipse of cells. It is cut along the rows into strips, each a rectangle
with the area of its part of the ellipse, and a strip's sum is the difference of two running sums:

    sum of cells a to b = S[b] - S[a],  where S[k] is the sum of the row's first k cells.

That is a summed-area table (Crow, SIGGRAPH 1984) in one dimension, so a disc costs its height.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bayesaq.gis.earth import GroundPoints
from bayesaq.gis.rasters import Raster

#: Rows are subdivided until a disc has at least this many strips.
_STRIPS = 32
#: Strips in one array, which then stays in the processor's cache.
_BATCH = 16_000


def _strips(
    rows: np.ndarray, columns: np.ndarray, ellipse: np.ndarray, split: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each strip's row, the columns at which it starts and ends, and its height in rows.

    ``ellipse`` holds the half height, the half width at the middle, and the lean of the top.
    """
    height, width, lean = ellipse[:, :, None]
    first = np.floor((rows[:, None] - height) * split)
    edges = (first + np.arange(int(2 * height.max() * split) + 3)) / split
    sines = ((edges - rows[:, None]) / height).clip(-1, 1)
    below = sines * np.sqrt(1 - sines**2) + np.arcsin(sines)
    thickness = np.diff(sines)
    half = (np.diff(below) / np.maximum(thickness, 1e-9)).clip(0, 2) * (width / 2)
    middle = columns[:, None] + (sines[:, 1:] + sines[:, :-1]) * (lean / 2)
    row = np.minimum(edges[:, :-1], rows[:, None] + height).astype(np.intp)
    return row, middle - half, middle + half, thickness * height


def _running_sums(cells: np.ndarray) -> np.ndarray:
    """For each cell, the sum of those before it in its row."""
    before = np.zeros(cells.shape, np.int32 if cells.dtype == bool else float)
    np.cumsum(cells[:, :-1], axis=1, dtype=before.dtype, out=before[:, 1:])
    return before


def _sums(
    tables: list[tuple[np.ndarray, np.ndarray]], width: int, strips: tuple[np.ndarray, ...]
) -> list[np.ndarray]:
    row, start, end, thickness = strips
    first, last = start.astype(np.intp), end.astype(np.intp)
    skipped, taken = start - first, end - last
    row *= width
    first += row
    last += row
    return [
        np.einsum(
            "ij,ij->i",
            thickness,
            (before.take(last) - before.take(first))
            + (taken * cells.take(last) - skipped * cells.take(first)),
        )
        for cells, before in tables
    ]


def disc_means(
    raster: Raster,
    places: GroundPoints,
    steps: np.ndarray,
    radii: Sequence[float],
    transforms: Sequence[Callable[[np.ndarray], np.ndarray]],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Transforms of the cells, which must turn NaN into zero, averaged over whole discs.

    Returns the means ``(transforms, radii, places)``, the share of each disc that has data, and the
    number of cells in it.
    """
    rows, columns = raster.layout.locate(places)
    down, across = raster.layout.cells_per_km(places)
    height = np.hypot(*down)
    cells_per_km2 = np.abs(down[0] * across[1] - down[1] * across[0])
    ellipse = np.array([height, cells_per_km2 / height, (down * across).sum(axis=0) / height])
    reach = max(radii) * np.array([height, ellipse[1] + np.abs(ellipse[2])])
    sizes = np.nan_to_num(np.pi * np.square(radii)[:, None] * cells_per_km2, nan=1)
    sums = np.zeros((len(transforms) + 1, len(radii), len(places)))

    for group, window, top, left in raster.tiles(rows, columns, reach, steps):
        missing = np.isnan(window)
        layers = [each(window) for each in transforms]
        if missing.any():
            layers.append(~missing)
        tables = [(cells, _running_sums(cells)) for cells in layers]
        sums[-1][:, group] = sizes[:, group]
        for position, radius in enumerate(radii):
            # The offset keeps round radii on round cells away from a change in the split.
            splits = 2 ** np.ceil(np.log2(_STRIPS / (2 * radius * height[group])) - 0.04).clip(0)
            for split in np.unique(splits):
                alike = group[splits == split]
                count = len(alike) * (2 * radius * height[alike].max() * split + 2)
                for batch in np.array_split(alike, min(int(count / _BATCH) + 1, len(alike))):
                    centres = rows[batch] - top, columns[batch] - left
                    strips = _strips(*centres, radius * ellipse[:, batch], split)
                    sums[: len(tables), position, batch] = _sums(tables, window.shape[1], strips)
    return sums[:-1] / sizes, sums[-1] / sizes, sizes
