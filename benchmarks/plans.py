"""What each plan expects, beside what its fit takes, as a Markdown table.

Each simulated case is a new process on one core, with an empty compilation cache.

    python benchmarks/plans.py [case number ...]
    python benchmarks/plans.py random   # large models from the tests' grammar
"""

import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

from main_job import measure

#: The terms, the numbers of sites and of years, the likelihood, and the method.
CASES = [
    ("matern()", 60, 1, "normal", "auto"),
    ("exponential()", 400, 1, "normal", "auto"),
    ("rw1(year) + matern():ar1(year)", 25, 20, "normal", "auto"),
    ("spacetime(year, scales=1, varying=False)", 20, 60, "normal", "auto"),
    ("matern():rw2(year)", 40, 20, "normal", "auto"),
    ("spacetime(year, scales=1, varying=False)", 60, 40, "normal", "mode"),
    ("rw1(year) + matern():ar1(year)", 25, 12, "student_t", "auto"),
    ("matern()", 150, 1, "gamma", "auto"),
    ("rw1(year) + matern()", 30, 10, "quantile(0.9)", "auto"),
]


def child(number):
    import bayesaq as aq

    warnings.simplefilter("ignore")
    terms, sites, years, likelihood, method = CASES[int(number)]
    monitors = aq.simulate.study(sites, years, width=25 * sites**0.5, seed=496).monitors
    response = "pm10" if likelihood == "gamma" else "log(pm10)"
    model = aq.Model(f"{response} ~ {terms}", monitors, likelihood=likelihood)
    start = time.process_time()
    plan = model.plan(method=method)
    planned = time.process_time()
    model.fit(seed=1, method=method, progress=False)
    times = {"planning": planned - start, "fit": time.process_time() - planned}
    print(json.dumps(times | {k: getattr(plan, k) for k in ("engine", "seconds", "gigabytes")}))


def random_child(seed):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import grammar

    warnings.simplefilter("ignore")
    model, start = grammar.random_model(int(seed))[0], time.process_time()
    fit = model.fit(seed=1, progress=False)
    found = {"taken": time.process_time() - start, "expected": fit.plan.seconds}
    print(json.dumps(found | {"converged": fit.converged, "formula": model.formula}))


def random_models():
    for seed in range(22):
        with tempfile.TemporaryDirectory() as cache:
            run = measure(__file__, "--random-child", seed, cache=cache)
        state = "" if run["converged"] else ", not converged"
        print(f"{run['expected']:.0f}, {run['taken']:.0f} s{state}: {run['formula']}", flush=True)


def main(numbers):
    print("| model | sites x times | engine | planning (s) | expected, taken (s) | the same (GB) |")
    print("| --- " * 6 + "|")
    for number in numbers or range(len(CASES)):
        terms, sites, years, likelihood, method = CASES[int(number)]
        with tempfile.TemporaryDirectory() as cache:
            run = measure(__file__, "--child", number, cache=cache)
        options = "".join(f", {x}" for x in (likelihood, method) if x not in ("normal", "auto"))
        print(
            f"| `{terms}`{options} | {sites:,} x {years} | {run['engine']} | {run['planning']:.2f}",
            f"| {run['seconds']:.0f}, {run['fit']:.0f} | {run['gigabytes']:.1f}, {run['GB']:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--child", number]:
            child(number)
        case ["--random-child", seed]:
            random_child(seed)
        case ["random"]:
            random_models()
        case numbers:
            main(numbers)
