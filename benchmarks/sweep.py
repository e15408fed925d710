"""Every feature at a usual size and at ten times that, as a Markdown table.

Each case of sweep_cases.py is a new process on one core, and every core runs one. Its CPU seconds
count compilation, and imports only for commands. A peer is stopped after a minute.

    python benchmarks/sweep.py [--no-peers] [case ...]
"""

import argparse
import json
import os
import resource
import signal
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor

from main_job import measure
from sweep_cases import CASES

import bayesaq as aq

PATIENCE, SCALES = 60, (1, 10)


def usage():
    """CPU seconds and peak GB, with those of any commands."""
    both = [resource.getrusage(x) for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    peak = both[1].ru_maxrss or both[0].ru_maxrss
    return sum(x.ru_utime + x.ru_stime for x in both), peak * 1024 / 1e9


def child(name, scale, peers):
    warnings.simplefilter("ignore")
    for each in aq.__all__:
        getattr(aq, each)
    found, jobs = {}, CASES[name](scale)
    for key, job in zip(("ours", "peer") if peers else ("ours",), jobs, strict=False):
        if key == "peer":
            print(json.dumps(found | {key: f"over {PATIENCE}"}), flush=True)
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        start = usage()[0]
        job()
        found = {"peak": f"{usage()[1]:.2f}"} | found | {key: f"{usage()[0] - start:.3g}"}
    print(json.dumps(found))


def row(name, peers):
    runs = []
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as folder:
            options = "--child", scale, folder, "--peers" if peers else "--no-peers"
            try:
                runs.append(measure(__file__, name, *options, cache=folder))
            except (IndexError, json.JSONDecodeError):  # Its traceback has been shown.
                runs.append({"ours": "failed"})
    job, _, peer = CASES[name].__doc__.partition(" | ")
    ours, theirs = ([run.get(key, "") for run in runs] for key in ("ours", "peer"))
    return [job, *ours, runs[-1].get("peak", ""), peer, *theirs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}; see --help")
    if options.child:
        os.chdir(options.child[1])
        return child(options.names[0], int(options.child[0]), options.peers)

    def show(cells):
        print("|", " | ".join(cells if options.peers else cells[:4]), "|", flush=True)

    show(
        ["job, at the usual size", "s", "s at 10 x", "GB at 10 x", "peer", "its s", "its s at 10 x"]
    )
    show(["---"] * 7)
    cores = os.sched_getaffinity(0)  # Each thread keeps to one of them, and so do its processes.
    with ThreadPoolExecutor(len(cores), "", lambda: os.sched_setaffinity(0, {cores.pop()})) as pool:
        for cells in pool.map(lambda name: row(name, options.peers), options.names or CASES):
            show(cells)


if __name__ == "__main__":
    main()
