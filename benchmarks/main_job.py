"""The main job beside GPBoost: a posterior and a map with uncertainty for all times.

Each measurement is a new process on one core. Its CPU seconds count compilation, and neither
imports nor reading the files. Needs BAYESAQ_DATA, with the reference folder beside it.

    python benchmarks/main_job.py [--seeds 5] [basin piemonte]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

REFERENCE = Path(os.environ.get("BAYESAQ_DATA", "."), "..", "reference").resolve()


def ours(name, seed):
    import workloads

    import bayesaq as aq

    warnings.simplefilter("ignore", aq.MeshWarning)  # The reference meshes are coarse.
    work = workloads.load(REFERENCE, name)
    rows, build = work.map_rows(), aq.Model
    start = time.process_time()
    fit = build(work.formula, work.data, mesh=work.mesh).fit(seed=int(seed))
    fitted = time.process_time()
    fit.predict(rows)
    return {"fit": fitted - start, "map": time.process_time() - fitted, "converged": fit.converged}


def likelihood_cost(name, refinement):
    """Milliseconds for one evaluation, on a mesh with that many times the reference's vertices."""
    import numpy as np
    import workloads

    import bayesaq as aq
    from bayesaq.inference.density import Density
    from bayesaq.model.preparing import prepare
    from bayesaq.runtime.resources import one_blas_thread

    work = workloads.load(REFERENCE, name)
    mesh, edge = work.mesh, 20
    while len(mesh.vertices) < int(refinement) * len(work.mesh.vertices):
        mesh, edge = aq.Mesh.build(work.data, max_edge=edge), edge * 0.95
    model = aq.Model(work.formula, work.data, mesh=mesh)
    density = Density(model.program, prepare(model.specification, model.plan()).engine.likelihood())
    positions = np.zeros((3000, density.dimension))
    with one_blas_thread():
        density(positions[:1])
        start = time.process_time()
        density(positions)
    return {"ms": (time.process_time() - start) / 3, "vertices": len(mesh.vertices)}


def measure(*command, cache=None, cores=1):
    """Run a script on so many cores, and return what it prints as JSON, with its peak memory."""
    environment = {k: x for k, x in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"JAX_COMPILATION_CACHE_DIR": cache} if cache else {}
    core = sorted(os.sched_getaffinity(0))[:cores]
    with subprocess.Popen(
        [sys.executable, *map(str, command)],
        stdout=subprocess.PIPE,
        env=environment,
        preexec_fn=lambda: os.sched_setaffinity(0, core),
    ) as process:
        printed = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return json.loads(printed.splitlines()[-1]) | {"GB": usage.ru_maxrss * 1024 / 1e9}


def total(run):
    return run["fit"] + run["map"]


def report(name, seeds):
    peer = measure(REFERENCE / "run_gpboost.py", name)
    runs = {"GPBoost": [peer], "empty cache": [], "warm cache": []}
    for seed in range(1, seeds + 1):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("empty cache", "warm cache"):
                runs[state].append(measure(__file__, "--child", "ours", name, seed, cache=cache))
                assert runs[state][-1]["converged"]
    for label, each in runs.items():
        fit, mapped = (statistics.median(run[key] for run in each) for key in ("fit", "map"))
        ratios = sorted(total(peer) / total(run) for run in each)
        memory = max(run["GB"] for run in each)
        print(
            f"{name:9} {label:12} {fit:5.1f} + {mapped:5.1f} s, {memory:.2f} GB,",
            f"{statistics.median(ratios):.1f} times GPBoost ({ratios[0]:.1f} to {ratios[-1]:.1f})",
        )


def start_up():
    for arguments in (["-c", "import bayesaq"], ["-m", "bayesaq", "--help"]):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        print(f"python {' '.join(arguments)}: {time.perf_counter() - start:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["basin", "piemonte"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        job, *arguments = options.child
        print(json.dumps({"ours": ours, "likelihood": likelihood_cost}[job](*arguments)))
        return
    if not REFERENCE.exists():
        parser.error("set BAYESAQ_DATA to the data folder, beside the reference folder")
    for name in options.names:
        report(name, options.seeds)
    for refinement in (1, 25):
        run = measure(__file__, "--child", "likelihood", "basin", refinement)
        print(f"basin likelihood on {run['vertices']:,} vertices: {run['ms']:.2f} ms")
    start_up()


if __name__ == "__main__":
    main()
