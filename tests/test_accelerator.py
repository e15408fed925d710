"""The programs that a GPU would run lower for CUDA, and none calls back to the host.

No GPU is needed: each program is exported with its real arguments, and then runs on the processor.
"""

import re

import jax
import numpy as np
import pytest
from internals import set_thresholds

import bayesaq as aq
from bayesaq.algebra import arrays, compilation
from bayesaq.engines.blocks import system
from bayesaq.inference import density
from bayesaq.runtime import resources

pytestmark = pytest.mark.long


@pytest.fixture
def lowered(monkeypatch):
    """The CUDA code of every program that is called, with its function's name."""
    found, seen, call = [], set(), compilation.Jitted.__call__

    def exporting(self, *arguments, **static):
        leaves, structure = jax.tree.flatten(arguments)
        key = self, structure, *map(np.shape, leaves)
        if key not in seen and not any(isinstance(x, jax.core.Tracer) for x in leaves):
            seen.add(key)
            with monkeypatch.context() as patch:  # A processor must not run such batches.
                patch.setattr(arrays, "on_accelerator", lambda: True)
                code = cuda_code(lambda *x: self._function(*x, **static), arguments)
            found.append((self.__name__, code))
        return call(self, *arguments, **static)

    monkeypatch.setattr(compilation.Jitted, "__call__", exporting)
    monkeypatch.setattr(resources, "_MOST_WORKERS", 1)
    for module in (system, density):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    return found


def cuda_code(function, arguments):
    """`jax.export` refuses a function that calls back to the host."""
    return jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()


def test_a_callback_would_be_noticed():
    with pytest.raises((NotImplementedError, ValueError), match=r"callback|lowering platform"):
        cuda_code(lambda x: jax.pure_callback(np.sin, x, x), [np.ones(2)])


@pytest.mark.parametrize(
    ("terms", "likelihood", "options", "limits", "program"),
    [
        ("exponential()", "normal", {"engine": "dense"}, {}, "_evaluate_at_once"),
        (
            "rw1(year) + exponential():ar1(year)",
            "normal",
            {"engine": "kalman"},
            {},
            "_evaluate_at_once",
        ),
        ("exponential():ar1(year)", "student_t", {"engine": "blocks"}, {}, "_solve_exactly"),
        (
            "exponential():ar1(year)",
            "normal",
            {"engine": "blocks"},
            {"most_tabled": 4},
            "whitening_of",
        ),
    ],
)
def test_a_fit_and_its_map_lower_for_cuda(
    terms, likelihood, options, limits, program, study, request, monkeypatch
):
    set_thresholds(monkeypatch, **limits)
    model = aq.Model(f"log(pm10) ~ {terms}", study.monitors, likelihood=likelihood)
    lowered = request.getfixturevalue("lowered")
    surface = model.fit(method="mode", **options).map(resolution=20)
    assert surface["sd"].count() > 0
    assert program in dict(lowered)
    for name, code in lowered:
        targets = set(re.findall(r"custom_call @(\w+)", code))
        assert not [x for x in targets if re.search("lapack|callback", x)], name
