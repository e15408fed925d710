"""Simulated regions, networks, fields and readings, for demonstrations and for testing methods."""

from collections.abc import Callable
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike

from bayesaq.algebra.kernels.base import ExactMatern, Kernel, realise_product
from bayesaq.algebra.kernels.temporal import Autoregression
from bayesaq.algebra.keyed import combine
from bayesaq.errors import check_between, check_choice, check_count
from bayesaq.geography.plane import Plane, as_places, as_xy
from bayesaq.geography.points import check_points
from bayesaq.geography.regions import ShapesLike, as_region, covers

__all__ = ["Field", "Study", "counties", "network", "region", "study"]


def region(
    width: float = 150, centre: tuple[float, float] = (-30, 40), seed: int = 0
) -> gpd.GeoDataFrame:
    """An invented outline.

    Parameters
    ----------
    width
        About how far across it is, in km.
    centre
        Its longitude and latitude. The default is in the open Atlantic.
    seed
        The same seed gives the same shape.

    Returns
    -------
    GeoDataFrame
        One polygon, in longitude and latitude.
    """
    check_between("width", width, 0, 8000)
    rng = np.random.default_rng(seed)
    angle, waves = np.linspace(0, 2 * np.pi, 400, endpoint=False), np.arange(2, 40)
    phases = np.outer(angle, waves) + rng.uniform(0, 2 * np.pi, len(waves))
    ring = width / 2 * np.exp(np.cos(phases) @ (0.3 / waves**1.3) + 1j * angle)
    plane = Plane.centred(gpd.GeoSeries([shapely.Point(centre)], crs=4326))
    outline = shapely.Polygon(as_xy(ring) * [1, 0.75] / plane.unit)
    return gpd.GeoDataFrame(
        {"name": ["simulated region"]}, geometry=[outline], crs=plane.crs
    ).to_crs(4326)


def network(
    region: ShapesLike,
    sites: int = 40,
    clustering: float = 0.5,
    seed: int = 0,
    *,
    log_intensity: Callable[[gpd.GeoSeries], ArrayLike] | None = None,
) -> gpd.GeoDataFrame:
    """Invented sites in a region.

    Parameters
    ----------
    region
        Polygons, or a GIS file of them.
    sites
        How many to place.
    clustering
        The share that stand around a few towns. The rest stand anywhere.
    seed
        The same seed gives the same sites.
    log_intensity
        A function of points, such as a multiple of a `Field`, by which sites prefer some of those
        places to others.

    Returns
    -------
    GeoDataFrame
        Points in the region's CRS, with their names in ``site``.
    """
    check_count("sites", sites)
    check_between("clustering", clustering, -1e-9, 1 + 1e-9)
    region, rng = as_region(region), np.random.default_rng(seed)
    plane = Plane.centred(region.representative_point())
    polygons = plane.shapes(region)
    low, high = shapely.total_bounds(polygons).reshape(2, 2)

    def scatter(count: int, towns: np.ndarray | None = None) -> np.ndarray:
        found = np.empty(0, complex)
        while len(found) < count:
            if towns is None:
                tried = as_places(rng.uniform(low, high, (1000, 2)))
            else:
                tried = rng.choice(towns, 1000) + as_places(
                    rng.normal(0, (high - low).max() / 20, (1000, 2))
                )
            found = np.append(found, tried[covers(polygons, tried)])
        return found[:count]

    urban, offers = round(clustering * sites), 100 if log_intensity else 1
    towns = scatter(urban // 8 + 1)
    places = np.append(scatter(offers * urban, towns), scatter(offers * (sites - urban)))
    if log_intensity:
        # The Gumbel top-k trick samples without replacement, in proportion to the intensity.
        appeal = np.asarray(log_intensity(plane.points(places))) + rng.gumbel(size=len(places))
        places = places[np.argsort(-appeal)[:sites]]
    names = [f"SIM-{number + 1:03d}" for number in range(sites)]
    return gpd.GeoDataFrame({"site": names}, geometry=plane.points(places)).to_crs(region.crs)


def counties(region: ShapesLike, count: int = 30, seed: int = 0) -> gpd.GeoDataFrame:
    """Invented areas that fill a region: the Voronoi cells of random points.

    Parameters
    ----------
    region
        Polygons, or a GIS file of them.
    count
        How many areas, at least two.
    seed
        The same seed gives the same areas.

    Returns
    -------
    GeoDataFrame
        Polygons with the columns ``state``, ``county`` and ``population``.
    """
    check_count("count", count, 2)
    seats = network(region, count, 0.3, seed)
    plane = Plane.centred(seats.geometry)
    outline, places = (
        shapely.union_all(plane.shapes(as_region(region))),
        plane.places(seats.geometry),
    )
    cells = shapely.voronoi_polygons(
        shapely.multipoints(as_xy(places)), extend_to=outline, ordered=True
    )
    shapes = shapely.transform(
        shapely.intersection(shapely.get_parts(cells), outline), lambda xy: xy / plane.unit
    )
    table = {
        "state": np.where(places.real > np.median(places.real), "East", "West"),
        "county": [f"County {number + 1:02d}" for number in range(count)],
        "population": np.random.default_rng(seed).lognormal(10.5, 1, count).astype(int),
    }
    return gpd.GeoDataFrame(table, geometry=shapes, crs=plane.crs).to_crs(seats.crs)


class Field:
    """One realisation of a Gaussian field, which can be read at any places and times.

    It is a sum of random Fourier features (Rahimi and Recht 2007).

    Parameters
    ----------
    region
        Polygons, or a GIS file of them, around which distances are measured.
    range, sd
        The field's range in km, and its marginal standard deviation.
    rho
        The correlation from one time to the next, of an AR(1) process. Without it the field does
        not change.
    kernel : {"matern", "exponential"}
        Its correlation in space.
    seed
        The same seed gives the same realisation.
    """

    def __init__(
        self,
        region: ShapesLike,
        range: float,
        sd: float = 1.0,
        rho: float | None = None,
        kernel: str = "matern",
        seed: int = 0,
    ) -> None:
        check_between("range", range, 0)
        check_choice("kernel", kernel, ("matern", "exponential"))
        if rho is not None:
            check_between("rho", rho, 0, 1)
        self.range, self.sd, self.rho, self.seed = range, sd, rho, seed
        self._kernel = ExactMatern(1.0 if kernel == "matern" else 0.5)
        self._plane = Plane.centred(as_region(region).representative_point())

    def __call__(
        self, places: gpd.GeoDataFrame | gpd.GeoSeries, times: ArrayLike = 0
    ) -> np.ndarray:
        """Read the field.

        Parameters
        ----------
        places
            Points with a CRS.
        times
            One number, or one for each place.

        Returns
        -------
        ndarray
            A value for each place.
        """
        at, distinct = pd.factorize(self._plane.places(check_points(places, "places").geometry))
        parts: list[tuple[Kernel, float, np.ndarray]] = [(self._kernel, self.range, distinct)]
        index = [at]
        if self.rho is not None:
            when, moments = pd.factorize(np.broadcast_to(times, at.shape).astype(float))
            parts.append((Autoregression(1024), self.rho, moments))
            index.append(when)
        return self.sd * realise_product(parts, combine(self.seed, 0), self.seed)[*index, 0]


@dataclass(frozen=True)
class Study:
    """Simulated readings, with the truth behind them.

    Attributes
    ----------
    monitors
        The readings, with the columns site, instrument, year, pm10 and unit.
    region
        The polygon in which the sites lie.
    parameters
        The true values of those of ``log(pm10) ~ rw1(year) + matern():ar1(year)``, by name.
    field
        The true space-time field, on the log scale.
    trend
        The true trend by year, with the intercept, on the log scale.
    """

    monitors: gpd.GeoDataFrame
    region: gpd.GeoDataFrame
    parameters: dict[str, float]
    field: Field
    trend: pd.Series

    def truth(self, places: gpd.GeoDataFrame | gpd.GeoSeries, year: ArrayLike) -> np.ndarray:
        """The true concentration, without the instruments' noise.

        Parameters
        ----------
        places
            Points with a CRS.
        year
            One of the study's years, or one for each place.

        Returns
        -------
        ndarray
            A concentration for each place, in µg/m³.
        """
        years = np.broadcast_to(year, len(places))
        return np.exp(self.trend[years].to_numpy() + self.field(places, years))


def study(
    sites: int = 40,
    years: int = 20,
    *,
    width: float = 150,
    range: float = 60,
    sd: float = 0.25,
    rho: float = 0.93,
    noise_sd: float = 0.08,
    seed: int = 0,
) -> Study:
    """Annual PM10 up to 2024 from a network like a real one.

    Sites cluster in towns, open late, close early and miss years, and a quarter of them run a
    second instrument. The air gets cleaner over time.

    Parameters
    ----------
    sites, years
        How many of each.
    width
        Of the region, in km.
    range, sd, rho
        Of the `Field` of log concentrations.
    noise_sd
        Of the log readings around the truth.
    seed
        The same seed gives the same study.

    Returns
    -------
    Study
        The readings and the region, with the true field, trend and parameters.
    """
    check_count("years", years)
    rng, outline = np.random.default_rng([seed, 1]), region(width, seed=seed)
    parameters = {
        "rw1_sd": 0.05,
        "matern_range": range,
        "matern_rho": rho,
        "matern_sd": sd,
        "noise_sd": noise_sd,
    }
    calendar = np.arange(2025 - years, 2025)
    steps = parameters["rw1_sd"] * rng.normal(-0.5 * min(20 / years, 1), np.sqrt(0.75), years)
    trend = pd.Series(np.log(28) + steps.cumsum() - steps.sum(), calendar)

    table = network(outline, sites, seed=seed)
    table = pd.concat([table.assign(instrument=1), table.iloc[::4].assign(instrument=2)])
    opened = rng.integers(-2 * years, years // 2 + 1, sites)[table.index]
    closed = rng.integers(years // 2 + 1, 3 * years + 1, sites)[table.index]
    age = np.arange(years)
    running = (
        (age >= opened[:, None])
        & (age < closed[:, None])
        & (rng.random((len(table), years)) > 0.05)
    )
    which, when = np.nonzero(running)
    table = (
        table.iloc[which]
        .assign(year=calendar[when])
        .sort_values(["site", "instrument", "year"], ignore_index=True)
    )

    result = Study(table, outline, parameters, Field(outline, range, sd, rho, seed=seed), trend)
    table["pm10"] = result.truth(table, table["year"]) * rng.lognormal(0, noise_sd, len(table))
    table["unit"] = "µg/m³"
    return result
