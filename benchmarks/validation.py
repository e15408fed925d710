"""Ten-fold cross-validation by site, beside one fit and beside refitting GPBoost for each fold.

Measured as in main_job.py, with an empty compilation cache. Ours includes the fit to all the data.

    python benchmarks/validation.py
"""

import json
import statistics
import sys
import tempfile
import time
import warnings

from main_job import REFERENCE, measure


def site_folds(data):
    import numpy as np

    return np.random.default_rng(1).permutation(data["site"].max() + 1)[data["site"]] % 10


def ours(name, seed):
    import workloads

    import bayesaq as aq

    warnings.simplefilter("ignore", aq.MeshWarning)
    work, validate = workloads.load(REFERENCE, name), aq.cross_validate
    start = time.process_time()
    fit = aq.Model(work.formula, work.data, mesh=work.mesh).fit(seed=int(seed))
    fitted = time.process_time()
    rmse = validate(fit, site_folds(work.data)).scores["rmse"]
    return {"fit": fitted - start, "all": time.process_time() - start, "rmse": rmse}


def peer(name):
    """GPBoost's model is that of the main job: a space-time Matérn with Vecchia's approximation."""
    import gpboost
    import numpy as np
    import workloads

    work = workloads.load(REFERENCE, name)
    data = work.data.assign(fold=site_folds(work.data)).dropna(subset="z")
    design = np.column_stack([np.ones(len(data)), data[work.covariates]])
    coordinates, errors = data[["t", "x", "y"]].to_numpy(float), []
    start = time.process_time()
    for test in (data["fold"].to_numpy() == fold for fold in range(10)):
        model = gpboost.GPModel(
            gp_coords=coordinates[~test],
            cov_function="matern_space_time",
            cov_fct_shape=1.5,
            gp_approx="vecchia",
            num_parallel_threads=1,
        )
        model.fit(y=data["z"].to_numpy()[~test], X=design[~test])
        predicted = model.predict(
            gp_coords_pred=coordinates[test], X_pred=design[test], predict_var=True
        )
        errors.extend(predicted["mu"] - data["z"][test])
    return {"all": time.process_time() - start, "rmse": float(np.sqrt(np.mean(np.square(errors))))}


def main():
    for name in ("basin", "piemonte"):
        runs = []
        for seed in (1, 2, 3):
            with tempfile.TemporaryDirectory() as cache:
                runs.append(measure(__file__, "ours", name, seed, cache=cache))
        fit, total, rmse = (
            statistics.median(run[k] for run in runs) for k in ("fit", "all", "rmse")
        )
        ratios = ", ".join(f"{run['all'] / run['fit']:.2f}" for run in runs)
        print(f"{name}: fit {fit:.1f} s, in all {total:.1f} s ({ratios} fits), RMSE {rmse:.3f}")
    other = measure(__file__, "peer", "piemonte")
    print(
        f"piemonte, GPBoost: {other['all']:.1f} s ({other['all'] / total:.1f} times ours),", end=" "
    )
    print(f"RMSE {other['rmse']:.3f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps({"ours": ours, "peer": peer}[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
