"""Plain dense Gaussian processes, which share no code with the package."""

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, spearmanr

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


def shaped(xy, range_, nu, stretch, angle):
    """The long axis lies ``angle`` degrees east of north."""
    sine, cosine = np.sin(np.radians(angle)), np.cos(np.radians(angle))
    even = xy @ [[sine, cosine], [cosine, -sine]] * [stretch**-0.5, stretch**0.5]
    x = np.maximum(np.sqrt(8 * nu) * cdist(even, even) / range_, 1e-30)
    return 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)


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


def survey_posterior(model, kernel, mean, coefficient_covariance):
    """The posterior mean and sd of a static field's range, sd and noise sd, by quadrature."""
    xy = model.data.to_crs(model.plane.crs).get_coordinates().to_numpy() / 1000
    priors, residual = list(model.priors.values())[:3], model.values - mean
    ranges = np.geomspace(float(priors[0].icdf(1e-7)), priors[0].longest, 121)
    ranges = np.sqrt(ranges[1:] * ranges[:-1])
    roots = (np.arange(90) + 0.5) / 90 * np.sqrt(6 * model.values.std())
    grids = np.meshgrid(ranges, roots**2, roots**2, indexing="ij")
    log_density = np.log(grids[0] * np.sqrt(grids[1] * grids[2]))
    log_density += sum(np.asarray(p.log_prob(x)) for p, x in zip(priors, grids, strict=True))
    for i, range_ in enumerate(ranges):
        correlation = kernel(xy, range_)
        for j, sd in enumerate(roots**2):
            eigenvalues, vectors = np.linalg.eigh(sd**2 * correlation + coefficient_covariance)
            variances = np.maximum(eigenvalues, 0) + roots[:, None] ** 4
            log_density[i, j] -= (np.log(variances) + (residual @ vectors) ** 2 / variances).sum(
                1
            ) / 2
    weights = special.softmax(log_density)
    moments = {}
    for name, values in zip(model.priors, grids, strict=False):
        centre = (weights * values).sum()
        moments[name] = centre, np.sqrt((weights * (values - centre) ** 2).sum())
    return moments


def watson(xy, values, neighbours):
    nearest = np.sort(cdist(xy, xy), axis=1)[:, 1 : neighbours + 1]
    return spearmanr(nearest.mean(axis=1), values).statistic


def check_moments(fit, exact):
    """Means within 0.1 sd, and sds within 10%."""
    summary = fit.summary()
    for name, (mean, sd) in exact.items():
        assert abs(summary["mean"][name] - mean) < 0.1 * sd, name
        assert abs(summary["sd"][name] / sd - 1) < 0.1, name
