"""This code beside another checkout, such as the last release, in CPU seconds on one core.

Each measurement is a new process with an empty compilation cache. Imports are counted only for
the commands. Needs BAYESAQ_DATA.

    git worktree add ../release 025ba76
    python benchmarks/release.py ../release [student_t galicia basin demo daily blocks study]
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import national
import preferential
from main_job import measure
from national import CONUS, DATA, timed

HERE = Path(__file__).resolve().parents[1]


def annual(folder, likelihood):
    import bayesaq as aq

    data = aq.read_aqs(DATA / "raw_epa/annual_conc_by_monitor_2020.zip", region=CONUS)
    model = aq.Model("value ~ matern() + iid(site)", data[data["complete"]], likelihood=likelihood)
    return timed(lambda: model.fit(seed=1))[1]


def galicia(folder):
    return {"cpu": sum(preferential.galicia().values())}


def command(*arguments):
    from bayesaq import cli

    sys.argv = ["bayesaq", *arguments]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            cli.main()
    except SystemExit as stop:
        assert not stop.code
    return {"cpu": time.process_time()}


def run(folder, name):
    return command("run", f"{os.environ['PYTHONPATH']}/models/{name}/study.toml", "--out", folder)


def demo(folder):
    return command("demo", "--out", folder)


def daily(folder):
    """The five plain terms, which were all of `spacetime()` until it learnt to adapt."""
    import bayesaq as aq

    adapts = (Path(aq.__file__).parent / "adaptation").exists()
    formula = national.FORMULA if adapts else "sqrt(value) ~ spacetime(time)"
    model = aq.Model(formula, national.readings(), region=CONUS)
    fit, seconds = timed(lambda: model.fit(seed=1))
    fit.save(f"{folder}/fit.nc")
    return seconds


def blocks(folder, places):
    return national.blocks(f"{folder}/fit.nc", places)


def main(release, names, scratch):
    def both(label, job, *arguments):
        found = []
        for checkout in (release, HERE):
            os.environ["PYTHONPATH"] = str(checkout)
            folder = scratch / f"{len(found)}-{'daily' if job == 'blocks' else label}"
            with tempfile.TemporaryDirectory() as cache:
                found.append(measure(__file__, "--child", job, folder, *arguments, cache=cache))
        old, new = found
        print(
            f"{label}: {old['cpu']:.1f} s in {old['GB']:.2f} GB then, and {new['cpu']:.1f} s in "
            f"{new['GB']:.2f} GB now, {old['cpu'] / new['cpu']:.1f} times as fast",
            flush=True,
        )

    if "student_t" in names:
        for likelihood in ("normal", "student_t"):
            both(likelihood, "annual", likelihood)
    for name in ("galicia", "demo"):
        if name in names:
            both(name, name)
    if "basin" in names:
        both("basin", "run", "basin")
    if {"daily", "blocks"} & set(names):
        both("daily", "daily")
    if "blocks" in names:
        measure(national.__file__, "--child", "write_blocks", scratch / "blocks.parquet")
        both("blocks", "blocks", scratch / "blocks.parquet")
    if "study" in names:
        both("national_daily", "run", "national_daily")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            every = __doc__.split("[")[1].split("]")[0].split()
            main(Path(sys.argv[1]).resolve(), sys.argv[2:] or every, Path(scratch))
