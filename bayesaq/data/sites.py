"""What counts as one site, for averages, folds, baselines, explorations and histories alike.

A site is where some instruments stand together, and it is found in two steps.

1. A name is no proof of a place: sensors are moved, and two towns may each have a "Market Street".
   Coordinates, on the other hand, wobble with a GPS receiver or are revised by a few metres. So the
   points of one name are grouped by single-linkage clustering, and each cluster is one *location*.
2. Locations that lie together within a circle `SAME_SITE` across are one site, whatever their
   names. A longer chain of them is a dense survey, and is split where its links are longest.

This is wider than `bayesaq.geography.plane.SAME_POINT`: two instruments at one site may well be at
two points of a Gaussian field.
"""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from bayesaq.data.columns import combinations
from bayesaq.data.plain import degree_columns
from bayesaq.geography.plane import SAME_POINT, as_crs, as_places, as_xy, linked, snap
from bayesaq.geography.points import check_network, longitude_latitude, transform
from bayesaq.geography.sphere import plane_or_sphere
from bayesaq.metrics import Metric

#: Instruments within so many km of each other are one site.
SAME_SITE = 0.1
#: A sensor that moves by under so many km reads much as it did. Validation keeps its places
#: together, since one in training would give the other away.
SAME_NEIGHBOURHOOD = 1.0
#: The lengths of the links, in km, at which a chain of locations is clustered until it is compact.
_LINKS = (SAME_SITE, SAME_SITE / 5, SAME_POINT)
#: A chain of one name's points that is wider than so many km is the track of a moving sensor.
_WIDEST = 0.5
#: Points are first rounded to so many km, which bounds the work for a cloud of thousands.
_ROUNDING = 0.01
_KM_PER_DEGREE = 111.2


def row_degrees(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray] | None:
    """Where a table's rows are, or None if it has neither points nor longitude and latitude.

    Returns
    -------
    codes, degrees
        Row ``i`` is at ``degrees[codes[i]]``: longitude + 1j * latitude, or NaN.
    """
    if isinstance(table, gpd.GeoDataFrame) and table.active_geometry_name in table:
        corners = shapely.bounds(np.asarray(table.geometry.array))  # The quickest to read.
        codes, firsts = combinations(corners.T)
        low, high = corners[firsts, :2], corners[firsts, 2:]
        xy = np.where((low == high).all(axis=1)[:, None], low, np.nan)  # Only a point has a place.
        placed = np.isfinite(xy).all(axis=1)
        if table.crs is not None and placed.any():
            xy[placed] = transform(xy[placed], table.crs, 4326)
        return codes, as_places(xy)
    if len(names := degree_columns(list(table.columns))) != 2:
        return None
    longitude, latitude = (pd.to_numeric(table[x], errors="coerce").to_numpy(float) for x in names)
    codes, firsts = combinations([longitude, latitude])
    return codes, longitude[firsts] + 1j * latitude[firsts]


def _centres(degrees: np.ndarray, reach: float) -> np.ndarray:
    """For each of one name's distinct, sorted points: the one that stands for its location."""
    east = (degrees.real - degrees.real[0] + 180) % 360 - 180
    km = _KM_PER_DEGREE * (east * np.cos(np.radians(degrees.imag)) + 1j * degrees.imag)
    clusters = snap(as_places((as_xy(km) / _ROUNDING).round()) * _ROUNDING, reach)
    centres = degrees.copy()
    for members in pd.Series(km).groupby(pd.factorize(clusters)[0]).indices.values():
        distances = np.abs(km[members] - km[members].mean()).round(6)
        if distances.max() <= max(_WIDEST / 2, reach):
            centres[members] = degrees[members[distances.argmin()]]
    return centres


def locations(names: np.ndarray, degrees: np.ndarray, reach: float = SAME_SITE) -> np.ndarray:
    """The location of each point: the most central of its name's points around it.

    The result depends on neither the order of the points nor how often each occurs.

    Parameters
    ----------
    names
        A label or code for each point.
    degrees
        Longitude + 1j * latitude. A point without coordinates takes its name's location if that
        has only one, and else stays NaN.
    reach
        Points of one name that are within so many km of each other are linked.
    """
    located, codes = degrees.copy(), pd.factorize(names, use_na_sentinel=False)[0]
    points_per_name = np.bincount(codes[combinations([codes, degrees])[1]])
    moved = np.flatnonzero(points_per_name[codes] > 1)
    for own in pd.Series(moved).groupby(codes[moved]).indices.values() if len(moved) else ():
        rows = moved[own]
        placed = rows[np.isfinite(degrees[rows])]
        if len(placed):
            distinct, which = np.unique(degrees[placed], return_inverse=True)
            centres = _centres(distinct, reach)
            if (centres == centres[0]).all():
                located[rows] = centres[0]
            else:
                located[placed] = centres[which]
    return located


def _co_located(places: np.ndarray, metric: Metric) -> np.ndarray:
    """A label for each place, which those at one site share."""
    labels, unsettled = np.arange(len(places)), np.arange(len(places))
    slack = 1.5 * np.sqrt(metric.dimensions / 2)  # A little over a cell's diagonal.
    for link in _LINKS:
        # Rounding bounds the work for a cloud of thousands. The widths are measured without it.
        own, cell = places[unsettled], link / 20
        rounded = (metric.coordinates(own) / cell).round() + 0
        cells, examples = combinations(rounded.T)
        clusters = pd.factorize(linked(rounded[examples] * cell, link + slack * cell)[cells])[0]
        firsts = np.unique(clusters, return_index=True)[1]
        xy = as_xy(metric.offsets(own, own[firsts][clusters]))
        order = clusters.argsort()
        groups = shapely.multipoints(xy[order], indices=clusters[order])
        compact = 2 * shapely.minimum_bounding_radius(groups)[clusters] <= SAME_SITE
        if link > SAME_POINT and np.bincount(clusters).max() == len(places):
            continue  # A survey of a single street is not one site.
        leaders = unsettled[firsts]
        labels[unsettled[compact]] = leaders[clusters[compact]]
        if not len(unsettled := unsettled[~compact]):
            break
    return labels


class Sites(NamedTuple):
    """The sites of some rows, numbered from west to east."""

    numbers: np.ndarray  #: of each row's site
    central_rows: np.ndarray  #: for each site, the position of a row at its most central point


def find_sites(
    points: gpd.GeoSeries, names: pd.Series | None = None, reach: float = SAME_SITE
) -> Sites:
    """Group rows into sites. The result depends on neither their order nor how often each occurs.

    Parameters
    ----------
    points
        Where each row is.
    names
        What each row's site is called, if that is known. Rows may lack a name.
    reach
        As in `locations`.
    """
    labels = np.full(len(points), -1) if names is None else pd.factorize(names)[0]
    codes, rows = combinations([*shapely.get_coordinates(points.to_numpy()).T, labels])
    check_network(distinct := points.iloc[rows])
    plane, named = plane_or_sphere(distinct), labels[rows] >= 0
    degrees = as_places(longitude_latitude(distinct))
    located = degrees.copy()
    located[named] = locations(labels[rows][named], degrees[named], reach)
    clusters = _co_located(as_places(plane.project(as_xy(located), as_crs(4326))), plane.metric)

    # Rounding to a centimetre lets no change of CRS alter an order.
    corners = pd.DataFrame(as_xy(degrees).round(7)).groupby(clusters).min()
    ranks = np.lexsort((corners[1], corners[0])).argsort()
    numbers = ranks[corners.index.get_indexer(clusters)]
    places = pd.DataFrame(plane.metric.coordinates(plane.places(distinct)))
    centres = places.drop_duplicates().groupby(pd.Series(numbers)).mean().to_numpy()
    off_centre = np.linalg.norm(places.to_numpy() - centres[numbers], axis=1).round(5)
    order = np.lexsort((degrees.round(7), off_centre))
    central = order[np.unique(numbers[order], return_index=True)[1]]
    return Sites(numbers[codes], rows[central])
