"""Plain dense Gaussian processes, which share no code with the package."""

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

CRS = "EPSG:32632"
ORIGIN = np.array([480.0, 5000.0])


def points(table):
    """A table with x and y in km, as points."""
    geometry = gpd.points_from_xy(1000 * table["x"], 1000 * table["y"])
    return gpd.GeoDataFrame(table, geometry=geometry, crs=CRS)


def network(seed=0, sites=7, times=(0, 1, 2, 5, 6, 6.5, 9, 10)):
    """Irregular times, gaps, replicates, weights and covariates. The readings are plain noise."""
    rng = np.random.default_rng(seed)
    xy = ORIGIN + rng.uniform(0, 40, (sites, 2))
    table = pd.DataFrame(
        [(f"s{s}", *xy[s], t) for s in range(sites) for t in times], columns=["site", "x", "y", "t"]
    ).sample(frac=0.8, random_state=seed)
    table["u"] = rng.normal(size=len(table))
    table["kind"] = rng.choice(["road", "park", "yard"], len(table))
    table = pd.concat([table, table.iloc[:8]], ignore_index=True)
    table["season"] = table["t"] // 4
    table["base"], table["w"] = rng.uniform(0.5, 2, (2, len(table)))
    return points(table.assign(z=3 + rng.normal(size=len(table))))


def new_rows(data):
    """New and known places, before, among and after the training times."""
    rng = np.random.default_rng(5)
    table = pd.DataFrame(data.drop(columns="geometry")).iloc[8:20].reset_index(drop=True)
    table.loc[:7, ["x", "y"]] = np.tile(ORIGIN + rng.uniform(5, 35, (4, 2)), (2, 1))
    table.loc[:7, "site"] = ["n0", "n1", "n2", "n3"] * 2
    table["t"] = [-3, 0, 3.25, 6, 10, 14, 3.25, 2, -1.5, 5, 12, 7]
    return points(table.assign(season=table["t"] // 4))


def matern(xy, range_):
    scaled = np.sqrt(8) * cdist(xy, xy) / range_
    return np.where(scaled > 0, scaled * special.kv(1, np.maximum(scaled, 1e-99)), 1)


def exponential(xy, range_):
    return np.exp(-2 * cdist(xy, xy) / range_)


def on_mesh(mesh, xy, range_):
    """From the precision matrix of Lindgren, Rue and Lindström (2011)."""
    kappa2, mass = 8 / range_**2, np.diag(mesh.lumped_mass)
    operator = kappa2 * mass + mesh.stiffness.toarray()
    precision = operator @ np.linalg.inv(mass) @ operator / (4 * np.pi * kappa2)
    projector = mesh.projector(xy).toarray()
    return projector @ np.linalg.solve(precision, projector.T)


def same(labels):
    return np.equal.outer(np.asarray(labels), np.asarray(labels)).astype(float)


def ar1(times, rho):
    return rho ** np.abs(np.subtract.outer(times, times))


def walk(times, training, order):
    """A walk from zero at an early time, less its least-squares line over the training times."""
    anchors = np.unique(training)
    every = np.concatenate([times, anchors]) - min(times.min(), anchors[0]) + 1
    low, high = np.minimum.outer(every, every), np.maximum.outer(every, every)
    covariance = low if order == 1 else low**2 * (3 * high - low) / 6
    line = np.vander(times, order) @ np.linalg.pinv(np.vander(anchors, order))
    centre = np.hstack([np.eye(len(times)), -line])
    return centre @ covariance @ centre.T


def condition(mean, covariance, noise, observed, part=None):
    """The log-likelihood of the first rows, and the posterior of the rest (or of a part of it)."""
    n = len(observed)
    part = covariance if part is None else part
    seen = covariance[:n, :n] + np.diag(noise)
    gain = np.linalg.solve(seen, part[:n, n:]).T
    return (
        multivariate_normal(mean[:n], seen).logpdf(observed),
        gain @ (observed - mean[:n]) + (mean[n:] if part is covariance else 0),
        part[n:, n:] - gain @ part[:n, n:],
    )
