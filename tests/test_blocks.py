"""The block engine where it does approximate, against the exact engines."""

from functools import cache

import grammar
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import density_of, engine_of, log_likelihood, query_of, thresholds
from numpy.testing import assert_allclose, assert_array_equal

import bayesaq as aq
from bayesaq.algebra.vecchia import neighbours
from bayesaq.engines.blocks import system
from bayesaq.estimators.folds import Fold
from bayesaq.inference import density as density_module
from bayesaq.inference.emulator import Emulator
from bayesaq.inference.quadratic import Quadratic
from bayesaq.programs.running import replay
from bayesaq.validation.criteria import log_marginal_likelihood
from bayesaq.validation.stepping import pooled

pytestmark = pytest.mark.usefixtures("short_chains")
KNOWN = {"matern_range": 70, "matern_rho": 0.8, "matern_sd": 0.3, "static_sd": 0.3}
KNOWN |= {"rw1_sd": 0.05, "site_sd": 0.1, "drift_sd": 0.05, "noise_sd": 0.2}
SURVEY = {"exponential_range": 80, "exponential_sd": 0.4, "rw1_sd": 0.05, "noise_sd": 0.2}
#: The blocks keep the size that large data gives them.
SMALL = {"block_pass_seconds": 0}
LOCAL = SMALL | {"most_tabled": 30, "exact_solves_to_slowdown": 0}


@cache
def readings(sites, days, share, likelihood="normal"):
    """Training rows, and rows at other sites and at the same ones."""
    rng = np.random.default_rng(3)
    data = grammar.table(sites, days, share, rng)
    data["z"] = grammar.LIKELIHOODS[likelihood](data["f"].to_numpy(), rng)
    new = data["site"] < sites // 6
    return data[~new], data[new | (data.index % 97 == 0)].sample(150, random_state=0)


def network(likelihood="normal", priors=KNOWN):
    data, new = readings(42, 50, 0.85, likelihood)
    if likelihood == "poisson":
        priors = {name: x for name, x in priors.items() if name != "noise_sd"}
    priors = priors | ({"noise_df": 4} if likelihood == "student_t" and priors else {})
    options = {"mesh": "exact", "likelihood": likelihood, "priors": priors}
    return aq.Model("z ~ u + spacetime(day, scales=1, varying=False)", data, **options), new


def survey(likelihood="normal", priors=SURVEY):
    data, new = readings(1500, 20, 0.05, likelihood)
    options = {"likelihood": likelihood, "priors": priors}
    return aq.Model("z ~ u + rw1(day) + exponential()", data, **options), new


@cache
def both(make, likelihood, local):
    """At known hyperparameters: the fit in blocks, the exact one, and new rows."""
    model, new = make(likelihood)
    with thresholds(**LOCAL if local else SMALL):
        fit = model.fit(method="blocks")
    assert fit.plan.blocks.exact_solves != local
    return fit, model.fit(method="independence"), new


def assert_near(found, exact, of_means, of_sds):
    assert_allclose((found["mean"] - exact["mean"]) / exact["sd"], 0, atol=of_means)
    assert_allclose(found["sd"], exact["sd"], rtol=of_sds)


@pytest.mark.parametrize(
    ("make", "likelihood", "local", "of_means"),
    [
        (network, "normal", False, 0.002),
        (network, "student_t", False, 0.05),
        (network, "censored(limit)", False, 0.05),
        (network, "poisson", False, 0.05),
        (survey, "normal", True, 0.05),
        pytest.param(survey, "gamma", True, 0.05, marks=pytest.mark.slow),
    ],
)
@pytest.mark.long
def test_predictions_trends_and_coefficients_are_the_exact_ones(make, likelihood, local, of_means):
    fit, exact, new = both(make, likelihood, local)
    assert_near(fit.predict(new, scale="model"), exact.predict(new, scale="model"), of_means, 0.02)
    assert_near(fit.trends(), exact.trends(), max(of_means, 0.1 * local), 0.04)
    assert_near(fit.summary()[:2], exact.summary()[:2], max(of_means, 0.1 * local), 0.04)


@pytest.mark.parametrize(("trend", "sd", "times"), [("rw1", 0.01, 1500), ("rw2", 2e-5, 4200)])
@pytest.mark.long
def test_a_trend_with_more_times_than_knots_is_the_exact_one(trend, sd, times):
    data = grammar.table(3, times, 0.8, rng := np.random.default_rng(0))
    data = data.assign(z=rng.normal(data["f"], 0.2), slow=np.sin(data["day"] / 200))
    priors = {"matern_range": 70, "matern_rho": 0.8, "matern_sd": 0.3, "noise_sd": 0.2}
    formula = f"z ~ u + slow + {trend}(day) + matern():ar1(day)"
    model = aq.Model(formula, data, mesh="exact", priors=priors | {f"{trend}_sd": sd})
    fit, exact = model.fit(method="blocks"), model.fit(engine="kalman")
    assert_near(fit.trends(), exact.trends(), 0.15, 0.03)
    assert_near(fit.summary()[:3], exact.summary()[:3], 0.1, 0.03)
    new = data[:3].assign(slow=0.0, day=[7, times // 2, times + 30])
    for options in ({}, {"term": trend}):
        expected = exact.predict(new, **options)
        assert_near(fit.predict(new, **options), expected, 0.1, 0.03)
        assert_allclose(fit.draws(new, 200, **options).std("draw"), expected["sd"], rtol=0.2)


def test_a_plan_names_no_approximation_of_hyperparameters_that_are_fixed():
    for priors in (KNOWN, {}):
        said = network(priors=priors)[0].plan(method="blocks").approximations
        assert any("hyperparameters" in each for each in said) == (not priors)


def test_a_network_with_no_exact_part_is_still_predicted_closely():
    fit, exact, new = both(network, "normal", True)
    found, expected = fit.predict(new), exact.predict(new)
    assert np.sqrt(np.mean(((found["mean"] - expected["mean"]) / expected["sd"]) ** 2)) < 0.08
    assert (found["sd"] / expected["sd"]).between(0.99, 1.1).all()


@pytest.mark.parametrize(("make", "local"), [(network, False), (survey, True)])
def test_a_prediction_or_a_draw_does_not_depend_on_the_others(make, local):
    fit, _, new = both(make, "normal", local)
    assert_allclose(fit.predict(new[:7]), fit.predict(new)[:7], rtol=1e-9)
    assert_allclose(fit.draws(new[:7], 3), fit.draws(new, 3)[:, :7], atol=1e-5)


@pytest.mark.parametrize(("make", "local"), [(network, False), (survey, True)])
def test_draws_have_the_exact_variance_of_single_rows_and_of_averages(make, local):
    fit, exact, new = both(make, "normal", local)
    draws, (query, _) = fit.draws(new, 640).to_numpy(), query_of(exact, new)
    conditional = exact.predictive.conditional(0)
    air = exact.predictive.noise.air(conditional.parameters) / len(new)
    of_average = np.sqrt(conditional.covariance(query, query).mean() + air)
    ratios = draws.std(axis=0) / exact.predict(new)["sd"]
    assert abs(ratios.mean() - 1) < 0.02 and (abs(ratios - 1) < 0.15).all()
    assert draws.mean(axis=1).std() == pytest.approx(of_average, rel=0.09)


@pytest.mark.parametrize("likelihood", ["normal", "student_t"])
@pytest.mark.long
def test_the_evidence_is_the_exact_one(likelihood):
    fit, exact, _ = both(network, likelihood, False)
    expected = float(log_likelihood(exact.model, {}, "kalman"))
    assert log_marginal_likelihood(fit, 0) == pytest.approx(expected, abs=0.7)


@pytest.mark.long
def test_quadrature_removes_the_error_of_a_poor_factor():
    model, _ = network()
    with thresholds(**SMALL, block_rows=4):
        engine = engine_of(model, "blocks")
    exact, parameters = float(log_likelihood(model, {}, "kalman")), replay(model.program, {})
    assert abs(engine.likelihood().function(parameters)[0] - exact) > 6
    assert engine.log_likelihood(parameters) == pytest.approx(exact, abs=2)


@cache
def posteriors(make, local):
    model, new = make(priors={})
    with thresholds(**LOCAL if local else SMALL):
        return model.fit(seed=1, method="blocks"), model.fit(seed=1, method="independence"), new


@pytest.mark.slow
def test_the_posterior_and_its_evidence_are_the_exact_ones():
    fit, exact, new = posteriors(network, False)
    assert fit.converged and fit.method == "blocks"
    assert_near(fit.summary(), exact.summary(), 0.3, 0.2)
    assert_near(fit.predict(new), exact.predict(new), 0.05, 0.03)
    found, expected = (log_marginal_likelihood(each, 0) for each in (fit, exact))
    assert found == pytest.approx(expected, abs=1)


@pytest.mark.long
def test_too_few_neighbours_are_noticed():
    model, _ = survey(priors={})
    values = {name: 1.0 * x for name, x in SURVEY.items()}
    steps = [replay(model.program, values | {n: x * np.exp(1e-5)}) for n, x in values.items()]

    def score_with(**changes):
        with thresholds(**LOCAL, **changes):
            score = engine_of(model.like(), "blocks").score(0)
        score.move(replay(model.program, values), steps, 1e-5, 1e-5)
        return score

    exact, few = score_with(block_rows=1000), score_with(block_rows=2)
    truth, sds = exact.gradient(0), np.sqrt(np.diag(exact.information(0)))
    assert np.abs((few.gradient(0) - truth) / sds).max() > 0.5
    assert np.abs((few.gradient(0, final=True) - truth) / sds).max() < 0.3
    assert 4 < few.final_neighbours < few.arrangement.sizes.most_neighbours


@pytest.mark.slow
def test_folds_are_near_their_refits():
    fit, exact, _ = posteriors(network, False)
    found, expected = (aq.cross_validate(x, n_folds=5, refit=x is exact) for x in (fit, exact))
    assert set(found.folds["method"]) == {"stepped"}
    # Without 7 of 35 sites, the site terms move far for one step, and the refits have errors too.
    assert_near(found.predictions, expected.predictions, 0.15, 0.08)


def test_folds_never_see_their_own_readings():
    known, _, _ = both(network, "normal", False)
    data = known.model.data
    spoilt = data.assign(z=data["z"] + 0.5 * (data["site"] == 20))
    priors = KNOWN | {"Intercept": 1.0, "u": 0.2}
    first, second = (
        aq.cross_validate(known.model.like(data=x, priors=priors).fit(method="blocks"), n_folds=5)
        for x in (data, spoilt)
    )
    own = (data["site"] == 20).to_numpy()
    assert_allclose(first.predictions["mean"][own], second.predictions["mean"][own], atol=1e-3)


def test_counts_are_validated_without_refits():
    fit, _, _ = both(network, "poisson", False)
    result = aq.cross_validate(fit, n_folds=5)
    assert set(result.folds["method"]) == {"stepped"}
    assert 0.93 < result.scores["coverage"] < 1


def test_a_hidden_region_is_predicted_from_the_rest():
    fit, exact, _ = both(survey, "normal", True)
    rows = fit.specification.problem.rows
    west = [np.flatnonzero(rows.places.real < np.quantile(rows.places.real, 0.2))]
    (found,), (expected,) = (x.predictive.conditional(0).held_out(west) for x in (fit, exact))
    assert np.sqrt(np.mean((found.mean - expected.mean) ** 2 / expected.variance)) < 0.1
    assert_allclose(found.variance, expected.variance, rtol=0.06)


def test_single_cells_are_held_out_as_by_the_exact_engine():
    fit, exact, _ = both(survey, "normal", True)
    groups = np.arange(300)[:, None]
    found, expected = (
        np.hstack([x[:2] for x in each.predictive.conditional(0).held_out(groups)])
        for each in (fit, exact)
    )
    assert np.sqrt(np.mean((found[0] - expected[0]) ** 2 / expected[1])) < 0.06
    assert_allclose(found[1], expected[1], rtol=0.04)


def test_a_saved_fit_predicts_as_it_did(tmp_path):
    fit, _, new = both(network, "student_t", False)
    fit.save(tmp_path / "fit.nc")
    loaded = aq.load(tmp_path / "fit.nc")
    assert loaded.plan == fit.plan
    assert_array_equal(loaded.inference.state, fit.inference.state)
    assert_allclose(loaded.predict(new), fit.predict(new), rtol=1e-9)


def test_an_accelerators_batches_give_the_same_density(monkeypatch):
    positions = np.random.default_rng(0).normal(0, 0.3, (3, 4))
    expected = density_of(survey(priors={})[0], "blocks")(positions)
    for module in (system, density_module):
        monkeypatch.setattr(module, "on_accelerator", lambda: True)
    monkeypatch.setattr(density_module, "_ACCELERATOR_BATCH", 2)
    assert_allclose(density_of(survey(priors={})[0], "blocks")(positions), expected)


def scattered(seed, count, days):
    rng = np.random.default_rng(seed)
    places = rng.integers(0, 12, count) + 1j * rng.integers(0, 12, count)
    times = [1.0 * rng.integers(0, days, count)] * (days > 0)
    scaling = neighbours.Scaling(places, times)
    return neighbours.Geometry(scaling, scaling(places, times), [], days < 30)


sizes = st.integers(0, 99), st.integers(1, 400), st.sampled_from([1, 2, 30]), st.integers(1, 40)


@given(*sizes)
def test_blocks_share_the_rows_out_and_follow_their_neighbours(seed, count, days, size):
    geometry = scattered(seed, count, days)
    blocks = neighbours.ordered_blocks(geometry, size)
    assert sorted(blocks[blocks >= 0]) == list(range(count))
    for number, found in enumerate(neighbours.earlier_neighbours(geometry, blocks, 2 * size)):
        found = found[found >= 0]
        assert len(set(found)) == len(found) and set(found) <= set(blocks[:number].ravel())


@given(*sizes)
def test_every_row_is_among_those_that_predict_it(seed, count, days, size):
    geometry = scattered(seed, count, days)
    rows = np.unique(geometry.points, axis=0, return_index=True)[1]
    patches = neighbours.Patches(geometry, rows, min(size, len(rows)))
    found = patches.predictors(patches.tree.locate(geometry.points[rows]), 2 * size)
    assert ((found == rows[:, None]).sum(axis=1) == 1).all()


@given(st.integers(0, 99), st.integers(2, 400))
def test_pooled_folds_are_far_from_each_other(seed, count):
    places = np.random.default_rng(seed).normal(size=(count, 2)) @ [1, 1j]
    pools = pooled([Fold(k, np.array([k]), np.array([k])) for k in range(count)], places)
    assert sorted(k for pool in pools for k in pool) == list(range(count))
    ranks = np.abs(places[:, None] - places).argsort(axis=1).argsort(axis=1)
    for pool in pools:
        assert len(pool) <= max(count / 20, 1)
        assert (ranks[np.ix_(pool, pool)] + 99 * np.eye(len(pool)) > 12).all()


def test_the_emulator_follows_a_bent_ridge():
    def banana(x):
        return -(x[:, 0] ** 2 + (3 * x[:, 1] - x[:, 0] ** 2 / 2) ** 2) / 2

    points, others = np.random.default_rng(0).normal(0, [1.2, 0.5], (2, 40, 2))
    slopes = np.column_stack([banana(points + x) - banana(points - x) for x in 1e-5 * np.eye(2)])
    quadratic = Quadratic(np.zeros(2), np.zeros(2), np.diag([1.0, 9.0]), np.zeros(2))
    emulator, inner = Emulator.of(quadratic, points, slopes / 2e-5), 0.7 * others
    before, after = (np.ptp(each(inner) - banana(inner)) for each in (quadratic, emulator))
    assert after < before / 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(22))
def test_any_model_fits_and_predicts(seed):
    model, new = grammar.random_model(seed)
    fit = model.fit(seed=1, progress=False)
    assert fit.plan.climbs and fit.converged
    found = fit.predict(new, scale="model")
    assert np.isfinite(found).all(axis=None) and (found["sd"] > 0).all()
    assert np.corrcoef(found["mean"], new["f"])[0, 1] > 0.3
