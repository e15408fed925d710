"""Every feature at a usual size and at ten times that, as a Markdown table.

Each case of sweep_cases.py runs in a new process, on one core and with an empty compilation cache.
Its CPU seconds count compilation, and imports only for commands. Every core takes a case at a time,
and a peer is stopped after a minute.

    python benchmarks/sweep.py [--no-peers] [case ...]
"""

import argparse
import gc
import json
import multiprocessing
import os
import resource
import signal
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
from sweep_cases import CASES
from threadpoolctl import threadpool_limits

import bayesaq as aq

PATIENCE, SCALES = 60, (1, 10)
#: Importing takes longer than most cases, so it is done once, and each process is a fork.
FORK = multiprocessing.get_context("fork")


def usage():
    """CPU seconds and peak GB, with those of any commands."""
    both = [resource.getrusage(x) for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    peak = both[1].ru_maxrss or both[0].ru_maxrss
    return sum(x.ru_utime + x.ru_stime for x in both), peak * 1024 / 1e9


@aq.quiet()
def measure(name, scale, peers, folder):
    """Time a case in this process, and leave the results in the folder."""
    os.chdir(folder)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)
    threadpool_limits(1)
    warnings.simplefilter("ignore")
    found, results, jobs = {}, Path("results.json"), CASES[name](scale)
    for key, job in zip(("ours", "peer") if peers else ("ours",), jobs, strict=False):
        if key == "peer":
            results.write_text(json.dumps(found | {key: f"over {PATIENCE}"}))
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        gc.collect()  # A fork copies the pages that it touches, which is no part of a job.
        start = usage()[0]
        job()
        found = {"peak": f"{usage()[1]:.2f}"} | found | {key: f"{usage()[0] - start:.3g}"}
    results.write_text(json.dumps(found))


def row(name, peers):
    runs = []
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            process = FORK.Process(target=measure, args=(name, scale, peers, folder))
            process.start()
            process.join()
            ended, results = process.exitcode in (0, -signal.SIGPROF), Path(folder, "results.json")
            runs.append(json.loads(results.read_text()) if ended else {"ours": "failed"})
    job, _, peer = CASES[name].__doc__.partition(" | ")
    ours, theirs = ([run.get(key, "") for run in runs] for key in ("ours", "peer"))
    return [job, *ours, runs[-1].get("peak", ""), peer, *theirs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}; see --help")
    for each in aq.__all__:
        getattr(aq, each)

    def show(*cells):
        print("|", " | ".join(cells if options.peers else cells[:4]), "|", flush=True)

    show("job, at the usual size", "s", "s at 10 x", "GB at 10 x", "peer", "its s", "its s at 10 x")
    show(*["---"] * 7)
    cores, free = os.sched_getaffinity(0), FORK.SimpleQueue()
    for core in cores:
        free.put({core})
    with ProcessPoolExecutor(len(cores), FORK, lambda: os.sched_setaffinity(0, free.get())) as pool:
        for cells in pool.map(partial(row, peers=options.peers), options.names or CASES):
            show(*cells)


if __name__ == "__main__":
    main()
