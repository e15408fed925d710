"""Composed models and large data: the block engine beside GPBoost and the panel engine.

Each measurement is a new process on one core, with an empty compilation cache, in CPU seconds.
Needs BAYESAQ_DATA.

    python benchmarks/any_size.py [composed folds daily heaton growth long]
"""

import json
import sys
import tempfile
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from main_job import measure
from national import DATA, FORMULA, readings

#: By name: what is added to ``spacetime()``, and the likelihood.
VARIANTS = {
    "plain": ("", "normal"),
    "Student-t": ("", "student_t"),
    "censored": ("", "censored(limit)"),
    "varying coefficient": (" + wave + wave:matern()", "normal"),
    "second field": (" + exponential():ar1(time, name='slow')", "normal"),
}


def seconds(work):
    start = time.process_time()
    return work(), time.process_time() - start


def points(xy, **columns):
    import geopandas as gpd

    metres = 1000 * (xy - (xy.min(axis=0) + xy.max(axis=0)) / 2 + [500, 4500])
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(*metres.T), crs=32632)


def simulated(sites, days):
    """A moving field of 200 waves, with a tenth of the readings missing."""
    rng = np.random.default_rng(1)
    xy = rng.uniform(0, 16 * sites**0.5, (sites, 2))
    frequencies = rng.normal(0, 0.03, (2, 200)) / np.sqrt(rng.gamma(1, 1, 200))
    waves, weights = (
        np.sin(xy @ frequencies + rng.uniform(0, 7, 200)) / 10,
        rng.normal(size=(days, 200)),
    )
    for day in range(1, days):
        weights[day] = 0.7 * weights[day - 1] + 0.71 * weights[day]
    field = 0.3 * waves @ (weights + rng.normal(size=200)).T + rng.normal(0, 0.1, (sites, 1))
    field += rng.normal(0, 0.03, days).cumsum()
    site, day = np.nonzero(rng.random(field.shape) > 0.1)
    value = (4 + field[site, day] + 0.1 * rng.standard_t(6, len(site))) ** 2
    dates = pd.Timestamp("2015-01-01") + pd.to_timedelta(day, "D")
    return (
        points(xy, site=range(sites))
        .iloc[site]
        .assign(time=dates, value=value)
        .reset_index(drop=True)
    )


def network(size, variant, method, validate=""):
    """A fit without a tenth of the sites, and its coverage at those."""
    import bayesaq as aq

    warnings.simplefilter("ignore")
    data = readings() if size == "2014" else simulated(*map(int, size.split("x")))
    data = data.assign(
        wave=np.cos(data["time"].dt.day_of_year / 58.1), limit=data["value"].quantile(0.1)
    )
    codes = pd.factorize(data["site"])[0]
    held = (codes % 10 == 0) & (size == "2014")
    test, data = data[held] if held.any() else data[:500], data[~held]
    terms, likelihood = VARIANTS[variant]
    if variant == "censored":
        data = data.assign(value=data["value"].clip(lower=data["limit"]))
    build = aq.Model
    fit, taken = seconds(
        lambda: build(FORMULA + terms, data, likelihood=likelihood).fit(
            1, method=method, progress=False
        )
    )
    found = {
        "rows": len(data),
        "fit": taken,
        "planned": fit.plan.seconds,
        "converged": fit.converged,
    }
    predicted, found["predict"] = seconds(lambda: fit.predict(test, target="measurement"))
    if held.any():
        # As in cross_validate, a reading under the limit is known only to be so.
        least = test["limit"] if variant == "censored" else 0
        bounds = (predicted[name].clip(lower=least) for name in ("lower", "upper"))
        found["coverage"] = test["value"].clip(lower=least).between(*bounds).mean()
    for count in validate.split():
        folds = count if count == "all" else int(count)
        result, found[f"{count} folds"] = seconds(partial(aq.cross_validate, fit, n_folds=folds))
        found["coverage in folds"] = result.scores["coverage"]
    return found


def heaton(tool):
    from scipy import stats

    table = pd.read_csv(DATA / "heaton_satellite/satellite.csv.gz").dropna()
    xy, values, train = (
        100 * table[["x", "y"]].to_numpy(),
        table["temp"].to_numpy(),
        table["split"] == "train",
    )
    train = train.to_numpy()
    if tool == "ours":
        from bayesaq import Model

        data = points(xy, temp=values, east=xy[:, 0], north=xy[:, 1])
        fit, fitting = seconds(
            lambda: Model("temp ~ east + north + exponential()", data[train]).fit(1, progress=False)
        )
        found, predicting = seconds(lambda: fit.predict(data[~train], target="measurement"))
        means, sds = found[["mean", "sd"]].to_numpy().T
    else:
        import gpboost

        design = np.column_stack([np.ones(len(xy)), xy - xy.mean(axis=0)])

        def fitted():
            options = {
                "cov_function": "exponential",
                "gp_approx": "vecchia",
                "num_parallel_threads": 1,
            }
            return gpboost.GPModel(gp_coords=xy[train], **options).fit(
                values[train], X=design[train]
            )

        model, fitting = seconds(fitted)
        found, predicting = seconds(
            lambda: model.predict(
                gp_coords_pred=xy[~train], X_pred=design[~train], predict_var=True
            )
        )
        means, sds = found["mu"], np.sqrt(found["var"])
    z = (values[~train] - means) / sds
    crps = sds * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    scores = {
        "rmse": np.mean((z * sds) ** 2) ** 0.5,
        "crps": crps.mean(),
        "coverage": np.mean(abs(z) < 1.96),
    }
    return {"fit": fitting, "predict": predicting} | scores


def run(job, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        found = measure(__file__, "--child", job, *arguments, cache=cache)
    figures = ", ".join(f"{key} {float(x):.4g}" for key, x in found.items())
    print(f"{job} {' '.join(arguments)}: {figures}", flush=True)
    return found


def main(names):
    if "composed" in names:
        for variant in VARIANTS:
            run("network", "150x365", variant, "auto")
    if "folds" in names:
        for variant in ("plain", "Student-t"):
            run("network", "150x365", variant, "auto", "10 all")
    if "daily" in names:
        run("network", "2014", "plain", "blocks")
        for variant in VARIANTS:
            run("network", "2014", variant, "auto")
    if "heaton" in names:
        ours, theirs = (
            x["fit"] + x["predict"] for x in (run("heaton", "ours"), run("heaton", "GPBoost"))
        )
        print(f"{theirs / ours:.1f} times faster")
    if "growth" in names:
        small, large = (run("network", size, "plain", "blocks") for size in ("200x300", "500x1200"))
        print(
            "ten times the rows:",
            *(f"{large[x] / small[x]:.1f} times the {x}," for x in ("fit", "GB")),
        )
    if "long" in names:
        run("network", "2000x1826", "plain", "auto")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps({k: float(x) for k, x in globals()[sys.argv[2]](*sys.argv[3:]).items()}))
    else:
        main(sys.argv[1:] or __doc__.split("[")[1].split("]")[0].split())
