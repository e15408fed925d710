"""The quick ways to joint draws, against the exact engine and against plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import set_thresholds
from numpy.testing import assert_allclose, assert_array_equal

import bayesaq as aq
from bayesaq.algebra.kernels.base import realise_product
from bayesaq.algebra.kernels.temporal import Autoregression
from bayesaq.algebra.keyed import combine, normals, table_of_normals
from bayesaq.validation.joint import Hiding

PRIORS = {"matern_range": 60, "matern_sd": 0.2, "matern_rho": 0.8, "noise_sd": 0.08}
PRIORS |= {"rw1_sd": 0.05, "static_sd": 0.1, "site_sd": 0.05, "drift_sd": 0.04}


@given(st.sampled_from([(0, 3), (3, 0), (1, 40_000), (700, 50)]), st.integers(0, 99))
def test_a_table_of_normals_is_that_of_its_keys(shape, seed):
    rows, columns = (combine(seed + k, np.arange(count)) for k, count in enumerate(shape))
    assert_array_equal(table_of_normals(rows, columns), normals(combine(rows[:, None], columns)))


def test_many_irregular_times_are_on_the_path_of_a_few():
    times, keys = np.random.default_rng(0).uniform(-50, 400, 300), combine(1, np.arange(3))
    many, few = (
        realise_product([(Autoregression(100), 0.9, x)], keys, 0) for x in (times, times[::60])
    )
    assert_allclose(many[::60], few, 1e-12)


def test_a_slow_panel_draws_in_blocks_unless_it_was_asked_for(monkeypatch):
    model = aq.Model("pm10 ~ spacetime(year)", aq.simulate.study(sites=160, years=30).monitors)
    assert not model.plan().draws_in_blocks
    set_thresholds(monkeypatch, panel_draws_to_seconds=0)
    assert model.plan().draws_in_blocks
    assert not model.plan(method="panel").draws_in_blocks


@pytest.mark.parametrize("held_out", [False, True])
def test_draws_in_blocks_have_the_exact_mean_and_covariance(study, held_out):
    model = aq.Model("log(pm10) ~ spacetime(year)", study.monitors, mesh="exact", priors=PRIORS)
    exact, panel = model.fit().inference, model.fit(method="panel").inference
    rows, count = exact.specification.problem.rows, 1024
    hidden = np.flatnonzero(np.isin(rows.places, np.unique(rows.places)[:3]))
    rows = rows.take(hidden[np.argsort(exact.engine.problem.times_of(rows)[hidden])])
    if held_out:
        ours, theirs = (
            Hiding(x, exact.prediction_values, hidden).predictive()
            for x in (panel.under_blocks, exact)
        )
    else:
        rows, theirs = rows.moved(rows.places + 7 - 4j), exact.predictive
        ours = replace(panel, plan=replace(panel.plan, draws_in_blocks=True)).drawing_predictive
    assert ours.engine.name == "blocks"

    draws = ours.draws(rows, [(ours.whole, None)], np.arange(count) % len(ours.members), 0)[0]
    query, conditional = theirs.engine.query(rows, theirs.whole), theirs.conditional(0)
    covariance = conditional.covariance(query, query)
    sds = np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(axis=0) - conditional.means(query)) / sds).max() < 0.12
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sds, sds)).max() < 0.17
    assert_allclose(draws.sum(axis=1).std(), np.sqrt(covariance.sum()), rtol=0.07)
