"""A fit to 20,000 simulated sensors, with a map of 100,000 cells, beside GPBoost.

Each measurement is a new process on one core, with an empty compilation cache. The field is an
exact Matérn draw on a fine lattice, which owes nothing to either tool.

    python benchmarks/many_sites.py [ours 1.5 1.0]
"""

import json
import sys
import tempfile
import time

import numpy as np
from main_job import measure

SITES, HELD, CELLS, WIDTH, RANGE, SD, NOISE_SD = 20_000, 5000, 100_000, 300, 60, 0.5, 0.25


def workload():
    """Places in km and readings, for the sensors and then the held-out ones; and the cells."""
    rng, side, step = np.random.default_rng(1), 2048, WIDTH / 1024
    squares = np.add.outer(*[(2 * np.pi * np.fft.fftfreq(side, step)) ** 2] * 2)
    amplitudes = 1 / (8 / RANGE**2 + squares)
    amplitudes *= SD / np.sqrt(np.mean(amplitudes**2))
    field = np.fft.ifft2(amplitudes * np.fft.fft2(rng.normal(size=(side, side)))).real
    at = np.divmod(rng.choice(1024**2, SITES + HELD, replace=False), 1024)
    readings = 2 + field[at] + rng.normal(0, NOISE_SD, SITES + HELD)
    return step * np.column_stack(at), readings, rng.uniform(0, WIDTH, (CELLS, 2))


def ours(xy, readings, wanted):
    import geopandas as gpd

    import bayesaq as aq

    def points(xy):
        metres = 1000 * (xy + np.array([350, 4000]))
        return gpd.GeoDataFrame(geometry=gpd.points_from_xy(*metres.T), crs=32632)

    data, places, build = points(xy).assign(z=readings), points(wanted), aq.Model
    yield
    fit = build("z ~ matern()", data).fit(seed=1)
    assert fit.converged
    yield
    yield fit.predict(places, target="measurement")[["mean", "sd"]].to_numpy().T


def peer(xy, readings, wanted, smoothness):
    import gpboost

    yield
    options = {"cov_function": "matern", "gp_approx": "vecchia", "num_parallel_threads": 1}
    model = gpboost.GPModel(gp_coords=xy, cov_fct_shape=smoothness, **options)
    model.fit(y=readings, X=np.ones((len(xy), 1)))
    yield
    found = model.predict(gp_coords_pred=wanted, X_pred=np.ones((len(wanted), 1)), predict_var=True)
    yield found["mu"], np.sqrt(found["var"])


def run(job):
    xy, readings, cells = workload()
    given = xy[:SITES], readings[:SITES], np.vstack([xy[SITES:], cells])
    stages = ours(*given) if job == "ours" else peer(*given, float(job))
    results, clocks = zip(*((each, time.process_time()) for each in stages), strict=True)
    means, sds = (each[:HELD] for each in results[-1])
    errors, (fit, mapped) = readings[SITES:] - means, np.diff(clocks)
    scores = {"rmse": np.mean(errors**2) ** 0.5, "coverage": np.mean(np.abs(errors) < 1.96 * sds)}
    return {"fit": fit, "map": mapped} | scores


def main(jobs):
    for job in jobs or ("ours", "1.5", "1.0"):
        with tempfile.TemporaryDirectory() as cache:
            found = measure(__file__, "--child", job, cache=cache)
        name = "bayesaq" if job == "ours" else f"GPBoost, smoothness {job}"
        print(name, *(f"{key} {x:.4g}" for key, x in found.items()), sep=", ", flush=True)


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[2]))) if "--child" in sys.argv else main(sys.argv[1:])
