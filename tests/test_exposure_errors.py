"""The Monte Carlo error of probabilities, and the error that exposure brings to a health effect."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from posteriors import ERRORS
from scipy import sparse, stats
from test_exposure import FORMULA, PRIORS, fitted

import bayesaq as aq
from bayesaq.exposures import cohorts
from bayesaq.exposures.probabilities import _sampled
from bayesaq.exposures.quantiles import CONTROLLED_DRAWS, smoothed_quantiles


@pytest.fixture(scope="module")
def known(study):
    return fitted(study)


@pytest.fixture(scope="module")
def homes(study):
    places = aq.simulate.network(study.region, 300, seed=5)
    return places.assign(person=range(len(places)), start=2024, end=2024)


@pytest.mark.parametrize("spread", [0.01, 0.6])
def test_smoothed_quantiles_are_those_of_the_distribution(spread):
    normal = np.random.default_rng(0).normal(size=(200, CONTROLLED_DRAWS))
    found = smoothed_quantiles(np.exp(spread * normal), normal, 50)
    errors = stats.lognorm(spread).cdf(found) - (np.arange(50) + 0.5) / 50
    assert np.abs(errors.mean(axis=0)).max() < 0.003 and errors.std(axis=0).max() < 0.0055


@given(st.lists(st.integers(-5, 50), min_size=1, max_size=80), st.integers(1, 9))
def test_a_sample_of_places_keeps_their_weight(weights, size):
    sample = _sampled(sparse.csr_array(np.array([weights], float)), np.array([size]))
    assert sample.sum() == sum(weights) and sample.nnz <= 2 * size


def test_probabilities_at_points_are_the_exact_ones(known, homes):
    exact = known.predict(homes.assign(year=2024), thresholds=25)["above_25"].to_numpy()
    assert ((exact > 0.2) & (exact < 0.8)).sum() > 30
    result = aq.exposure(known, homes, "person", time=2024, limit=25)
    assert_allclose(result.summary()["probability"], exact, atol=0.02)
    assert_allclose((aq.cohort_exposure(known, homes) > 25).mean(axis=1), exact, atol=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"limit": 26},
        {"limit": 27, "summary": "max", "period": "all"},
        {"limit": 1, "summary": "times over 26", "period": "all"},
    ],
)
@pytest.mark.long
def test_probabilities_of_areas_match_a_long_run(study, known, options):
    counties, rng = aq.simulate.counties(study.region, 6), np.random.default_rng(0)
    cells = aq.grid(study.region, 11)
    cells = cells.assign(young=rng.integers(1, 90, len(cells)), old=rng.integers(1, 9, len(cells)))
    options = options | {"areas": counties, "time": [2023, 2024]}
    ours, long = (
        aq.exposure(known, cells, ["state", "county"], ["young", "old"], **options, **more)
        for more in ({}, {"n": 20_000, "seed": 9})
    )
    assert long.summary()["probability"].between(0.1, 0.9).any()
    for table in (
        lambda x: x.summary(),
        lambda x: x.gap("young", "old", "state"),
        lambda x: x.gap("County 01", "County 02"),
    ):
        assert_allclose(table(ours)["probability"], table(long)["probability"], atol=0.02)
    chosen = ours.exceeding(0.6)
    assert chosen.any() and (long.draws()[chosen] > options["limit"]).all().mean() > 0.58
    assert chosen.sum() >= long.exceeding(0.62).sum()


def daily_fit(study, transform, **priors):
    days = pd.DataFrame({"date": pd.date_range("2024-01-01", "2024-02-29"), "day": range(60)})
    data = aq.simulate.network(study.region, 25).merge(days, "cross").sample(900, random_state=0)
    field = aq.simulate.Field(study.region, 60, rho=0.7)(data, data["day"])
    data["pm10"] = np.exp(3.2 + 0.1 * field + np.random.default_rng(0).normal(0, 0.05, len(data)))
    priors |= {"matern_range": 60, "matern_rho": 0.7, "matern_sd": 0.15, "static_sd": 0.2}
    priors |= {"rw1_sd": 0.02, "site_sd": 0.05, "drift_sd": 0.02}
    formula = f"{transform}(pm10) ~ spacetime(date, scales=1, varying=False)"
    return aq.Model(formula, data, mesh="exact", priors=priors).fit(method="mode", engine="blocks")


@pytest.mark.parametrize(
    ("transform", "shapes", "period"), [("log", True, "all"), ("sqrt", False, "month")]
)
@pytest.mark.long
def test_means_of_many_days_need_no_further_draws(study, transform, shapes, period, monkeypatch):
    fit, counties = (
        daily_fit(study, transform, noise_sd=0.05),
        aq.simulate.counties(study.region, 4),
    )
    homes = aq.simulate.network(study.region, 9, seed=5).sjoin(counties)
    options = {"places": counties, "resolution": 25} if shapes else {"places": homes}
    options |= {"by": "county", "period": period, "limit": 25, "thresholds": [26, 24]}
    ours, long = (aq.exposure(fit, **options, **more) for more in ({}, {"n": 12_000, "seed": 9}))
    monkeypatch.delattr(type(ours.further.sums), "draws")
    assert long.summary()["probability"].between(0.1, 0.9).sum() > 2
    for name, limit in {"probability": 25, "above_24": 24, "above_26": 26}.items():
        assert_allclose(ours.summary()[name], (long.draws() > limit).mean(axis=1), atol=0.02)
    gaps = (x.gap("County 01", "County 02")["probability"] for x in (ours, long))
    assert_allclose(*gaps, atol=0.02)
    assert not replace(ours, limit=1000).summary()["probability"].any()


@pytest.mark.long
def test_only_a_monitors_own_place_is_drawn_further_and_once_for_all_limits(study, monkeypatch):
    fit = daily_fit(study, "log")  # Without a stated noise, the air at a monitor is its reading.
    homes = aq.simulate.network(study.region, 3, seed=5)
    places = pd.concat([fit.model.data.head(1), homes])[["geometry"]].assign(name=[*"abcd"])
    options = {"places": places, "by": "name", "period": "all"}
    long = aq.exposure(fit, **options, n=8000, seed=9).draws()
    limits = sorted([*long.iloc[0].quantile([0.3, 0.7]).round(2), 25])
    ours, drawn = aq.exposure(fit, **options, thresholds=limits), []
    draws = type(ours.further.sums).draws

    def counted(sums, places, weights, numbers, **more):
        drawn.append((len(places), numbers.start))
        return draws(sums, places, weights, numbers, **more)

    monkeypatch.setattr(type(ours.further.sums), "draws", counted)
    expected = np.transpose([(long > limit).mean(axis=1) for limit in limits])
    assert ((expected[1:] > 0.1) & (expected[1:] < 0.9)).any()
    assert_allclose(ours.summary().filter(like="above"), expected, atol=0.025)
    assert drawn == [(1, 0)]
    assert ours.gap("b", "c").index.name == "area"


def test_sums_over_scattered_readings_are_left_to_draws(study):
    rng, places = np.random.default_rng(0), aq.simulate.network(study.region, 700)
    data = places.assign(day=rng.uniform(0, 30, 700), z=rng.normal(size=700))
    priors = {"matern_range": 60, "matern_rho": 0.7, "matern_sd": 1, "noise_sd": 0.5}
    fit = aq.Model("z ~ matern():ar1(day)", data, mesh="exact", priors=priors).fit(method="blocks")
    rows = fit.specification.encode(data.assign(day=rng.permutation(data["day"])))
    sums = partial(fit.predictive.sums, rows, fit.predictive.whole, None)
    assert sums(sparse.eye_array(700, format="csr")) is None
    assert sums(sparse.eye_array(3, 700, format="csr")).sds.shape[1] == 3


def test_a_maximum_that_a_reading_may_set_is_counted(study):
    # Without replicates, and with no noise stated, the air at a monitor is its reading.
    single = study.monitors.drop_duplicates(["site", "year"])
    priors = {name: x for name, x in PRIORS.items() if name != "noise_sd"}
    known = aq.Model(FORMULA, single, mesh="exact", priors=priors).fit(method="mode")
    reading = single[single["year"] == 2024].head(1)
    options = {"time": [2024, 2025], "period": "all", "summary": "max"}
    options["limit"] = reading["pm10"].item() + 1e-3
    site = reading[["geometry"]]
    later = known.predict(site.assign(year=2025), thresholds=options["limit"]).iloc[0, -1]
    assert 0.1 < later < 0.9
    assert_allclose(aq.exposure(known, site, **options).summary()["probability"], later, atol=0.02)


def test_a_cohorts_stratified_draws_stay_joint(known, homes, monkeypatch):
    monkeypatch.setattr(cohorts, "_MOST_VALUES", 300 * 1024)
    ours, plain = (aq.cohort_exposure(known, homes, n=n) for n in (None, 200))
    assert ours.rank(axis=1).equals(plain.rank(axis=1))
    assert np.abs(np.corrcoef(ours) - np.corrcoef(plain)).max() < 0.06


def slopes_and_coverage(cohorts_drawn, rng):
    """Over pairs of draws and truths: the mean slope, the coverage, and the slope by pooling."""
    found = []
    for draws, truth in cohorts_drawn:
        outcome = truth + rng.normal(0, 2, len(truth))
        effect = aq.health_effect("y ~ exposure", pd.DataFrame({"y": outcome}), draws)
        slope, lower, upper = effect.summary().loc["exposure", ["mean", "lower", "upper"]]
        centred = draws - draws.mean(axis=0)
        pooled = (outcome @ centred / np.square(centred).sum(axis=0)).mean()
        found.append([slope, lower < 1 < upper, pooled])
    return np.mean(found, axis=0)


@pytest.mark.calibration
def test_a_health_effect_is_unbiased_and_covers(known, homes):
    draws = aq.cohort_exposure(known, homes).to_numpy()
    # Given the readings, the true air is one more draw from the posterior.
    truths = known.draws(homes.assign(year=2024), 200, seed=77).to_numpy()
    pairs = ((draws, each) for each in truths)
    slope, coverage, pooled = slopes_and_coverage(pairs, np.random.default_rng(0))
    assert abs(slope - 1) < 0.05 and pooled < 0.9
    assert abs(coverage - 0.95) < ERRORS * np.sqrt(0.95 * 0.05 / len(truths))


@pytest.mark.slow
def test_a_health_effect_covers_over_simulated_networks():
    def simulated(seed):
        study = aq.simulate.study(sites=30, years=8, seed=seed)
        homes = aq.simulate.network(study.region, 400, seed=1000 + seed)
        fit = aq.Model(FORMULA, study.monitors, mesh="exact", priors=PRIORS).fit(seed)
        stays = homes.assign(person=range(400), start=2024, end=2024)
        return aq.cohort_exposure(fit, stays, n=200).to_numpy(), study.truth(homes, 2024)

    found = slopes_and_coverage(map(simulated, range(150)), np.random.default_rng(0))
    print(found)
    assert abs(found[0] - 1) < 0.05 and 0.9 < found[1] < 0.99
