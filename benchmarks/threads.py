"""What a second core gives on an idle machine, and what default threads cost on a busy one.

Each job is a new process with an empty compilation cache: on one core, on two, and on two beside
two processes that only spin. Imports are left out. Needs BAYESAQ_DATA.

    python benchmarks/threads.py [national daily_fit daily_map piemonte_folds daily_folds]
"""

import json
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

from main_job import REFERENCE, measure
from national import CONUS, FORMULA, readings, timed


def reference(name):
    import workloads

    import bayesaq as aq

    warnings.simplefilter("ignore", aq.MeshWarning)
    work = workloads.load(REFERENCE, name)
    return aq.Model(work.formula, work.data, mesh=work.mesh), work.map_rows()


def national(saved):
    model, rows = reference("national")
    return timed(lambda: model.fit(seed=1).predict(rows))[1]


def daily_fit(saved):
    import bayesaq as aq

    model = aq.Model(FORMULA, readings(), region=CONUS)
    fit, seconds = timed(lambda: model.fit(seed=1))
    fit.save(saved)
    return seconds


def daily_map(saved):
    import bayesaq as aq

    fit = aq.load(saved)
    return timed(lambda: fit.map(resolution=25, time="2014-07"))[1]


def piemonte_folds(saved):
    import bayesaq as aq

    model, validate = reference("piemonte")[0], aq.cross_validate
    return timed(lambda: validate(model, seed=1))[1]


def daily_folds(saved):
    import bayesaq as aq

    fit, validate = aq.load(saved), aq.cross_validate
    return timed(lambda: validate(fit, seed=1))[1]


@contextmanager
def busy():
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


def main(names, saved):
    def run(name, cores):
        with tempfile.TemporaryDirectory() as cache:
            return measure(__file__, "--child", name, saved, cache=cache, cores=cores)

    for name in names:
        if name in ("daily_map", "daily_folds") and not saved.exists():
            run("daily_fit", 2)
        one, two = run(name, 1), run(name, 2)
        with busy():
            crowded = run(name, 2)
        print(
            f"{name}: {one['wall']:.1f} s on one core, and {one['wall'] / two['wall']:.2f} times "
            f"as fast on two. The CPU time is {two['cpu'] / one['cpu']:.2f} times that of one "
            f"core, or {crowded['cpu'] / one['cpu']:.2f} times on a busy machine.",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(globals()[sys.argv[2]](sys.argv[3])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(
                sys.argv[1:] or __doc__.split("[")[1].split("]")[0].split(), Path(scratch, "fit.nc")
            )
