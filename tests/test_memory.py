"""Work on a tile or a fold frees its arrays at once, and leaves none for the garbage collector."""

import gc

import pytest

import bayesaq as aq
from bayesaq.geography.points import as_points

pytestmark = pytest.mark.usefixtures("short_chains")


def left_in_cycles(work):
    """The names of our classes whose objects only the collector would free."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        work()
        gc.collect()
        kinds = {type(each) for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    return {kind.__name__ for kind in kinds if str(kind.__module__).startswith("bayesaq")}


@pytest.mark.parametrize(
    "method",
    ["mode", *(pytest.param(each, marks=pytest.mark.long) for each in ("panel", "blocks"))],
)
def test_tiles_and_folds_leave_no_cycles(study, method):
    terms = "spacetime(year)" if method == "blocks" else "rw1(year) + matern():ar1(year)"
    model = aq.Model(f"log(pm10) ~ {terms}", study.monitors, region=study.region, mesh="exact")
    fit, counties = model.fit(seed=1, method=method), aq.simulate.counties(study.region, 3)
    assert not left_in_cycles(lambda: fit.map(resolution=20))
    assert not left_in_cycles(lambda: aq.exposure(fit, counties, resolution=20, n=8))
    assert not left_in_cycles(lambda: aq.cross_validate(fit, seed=1))


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_making_points_leaves_the_collector_as_it_was(switch):
    switch()
    try:
        assert as_points([[1.0, 2.0]])[0].y == 2
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()
