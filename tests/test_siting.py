"""Sites to open and close, against exhaustive search with dense covariances written out here."""

from itertools import combinations

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import cdist, pdist

import bayesaq as aq
from bayesaq.metrics import FLAT
from bayesaq.siting.places import merged
from bayesaq.siting.problem import SitingProblem
from bayesaq.siting.search import SiteSearch, limit_goal, variance_goal

PRIORS = {"matern_range": 50, "matern_sd": 1.0, "site_sd": 0.3, "noise_sd": 0.4}


def points(count, seed, **columns):
    xy = np.random.default_rng(seed).uniform(0, 1e5, (count, 2)) + np.array([45e4, 5e6])
    return gpd.GeoDataFrame(columns, geometry=gpd.points_from_xy(*xy.T), crs=32632)


PEOPLE = points(60, 1, population=np.random.default_rng(1).lognormal(0, 1, 60))
CANDIDATES = points(14, 2).set_axis(list("abcdefghijklmn"))
SHARES = PEOPLE["population"].to_numpy() / PEOPLE["population"].sum()
WHO = {"over": PEOPLE, "weights": "population"}


def matern(left, right):
    x = np.sqrt(8) * cdist(left.get_coordinates(), right.get_coordinates()) / 5e4 + 1e-12
    return x * special.k1(x)


def at_times(sites, times):
    return sites.iloc[np.repeat(np.arange(len(sites)), len(times))].assign(
        t=np.tile(times, len(sites))
    )


def variance(readings, times):
    """The people's mean posterior variance of their mean over some times, given some rows."""

    def prior(a, b):
        lags = np.abs(a["t"].to_numpy()[:, None] - b["t"].to_numpy())
        same = cdist(a.get_coordinates(), b.get_coordinates()) == 0
        return 1e4 + matern(a, b) * 0.6**lags + 0.09 * same

    rows = at_times(PEOPLE, times)
    mean = np.kron(np.eye(len(PEOPLE)), np.full(len(times), 1 / len(times)))
    cross, among = mean @ prior(rows, readings), prior(readings, readings)
    left = mean @ prior(rows, rows) @ mean.T
    left -= cross @ np.linalg.solve(among + 0.16 * np.eye(len(among)), cross.T)
    return SHARES @ left.diagonal()


@pytest.fixture(scope="module")
def panel():
    data = at_times(points(12, 0, site=range(12)), np.arange(4)).reset_index(drop=True)
    data["pm"] = 10 + np.random.default_rng(0).normal(size=len(data))
    formula, priors = "pm ~ matern():ar1(t) + iid(site, name='site')", PRIORS | {"matern_rho": 0.6}
    return aq.Model(formula, data.drop([3, 4]), mesh="exact", priors=priors).fit()


def opened(fit, names, times=(3,)):
    return variance(pd.concat([fit.model.data, at_times(CANDIDATES.loc[[*names]], times)]), times)


def test_the_next_sites_are_those_of_exhaustive_search(panel):
    chosen = aq.next_sites(panel, 2, CANDIDATES, **WHO)
    left = {each: opened(panel, each) for each in combinations(CANDIDATES.index, 2)}
    assert set(chosen.index) == set(min(left, key=left.get))
    path = [opened(panel, chosen.index[:k]) for k in range(3)]
    assert_allclose(chosen["gain"], -np.diff(path), rtol=0.01)
    assert_allclose(chosen["share"], 1 - np.array(path[1:]) / path[0], rtol=0.01)


def test_the_redundant_sites_are_those_of_exhaustive_search(panel):
    data, chosen = panel.model.data, aq.redundant_sites(panel, 2, **WHO)

    def closed(sites):
        return variance(data[~(data["site"].isin(sites) & (data["t"] == 3))], [3])

    left = {each: closed(each) for each in combinations(range(1, 12), 2)}
    assert set(chosen["site"]) == set(min(left, key=left.get))
    path = [closed(chosen["site"][:k]) for k in range(3)]
    assert_allclose(chosen["loss"], np.diff(path), rtol=0.02)
    some = aq.redundant_sites(panel, 2, candidates=data[data["site"].isin([5, 6])], **WHO)
    assert set(some["site"]) == {5, 6}


def test_a_mean_over_several_times_is_near_the_exact_one(panel):
    times = [0, 1, 2, 3]
    chosen = aq.next_sites(panel, 3, CANDIDATES, time=times, **WHO)
    path = [opened(panel, chosen.index[:k], times) for k in range(4)]
    assert_allclose(chosen["gain"], -np.diff(path), rtol=0.05)


@pytest.mark.parametrize("goal", [{}, {"goal": "limit", "limit": 10.2}])
def test_planned_sites_count_as_if_they_had_been_chosen(panel, goal):
    both = aq.next_sites(panel, 2, CANDIDATES, **WHO, **goal)
    existing = pd.concat([both.head(1), panel.model.data.query("t == 3")])[["geometry"]]
    second = aq.next_sites(panel, 1, CANDIDATES, existing=existing, **WHO, **goal)
    assert second.index[0] == both.index[1]
    assert_allclose(second["gain"], both["gain"].iloc[1])


def test_spacing_holds_from_old_sites_and_between_new_ones(panel):
    chosen = aq.next_sites(panel, 5, spacing=18).to_crs(32632).get_coordinates()
    running = panel.model.data.query("t == 3").get_coordinates()
    assert min(pdist(chosen).min(), cdist(chosen, running).min()) > 17_990


def test_a_limit_draws_sites_to_where_it_is_in_doubt(panel):
    cells = points(150, 3)
    means = panel.predict(cells.assign(t=3))["mean"]
    low, high = (
        means[aq.next_sites(panel, 2, cells, over=cells, goal="limit", limit=x).index].mean()
        for x in (means.min(), means.max())
    )
    assert low < means.median() < high


def test_the_doubt_about_a_limit_is_centred_on_the_mean_of_the_predictions(panel):
    model = panel.model.like(formula=panel.model.formula.replace("pm", "log(pm)", 1))
    fit, times = model.fit(), np.arange(8)
    problem = SitingProblem.of(model, 1, PEOPLE, goal="limit", limit=10, time=times)
    centres = problem._centres(fit, problem.covariance(fit), PEOPLE)
    means = fit.predict(at_times(PEOPLE, times))["mean"].to_numpy().reshape(len(PEOPLE), -1)
    assert_allclose(centres, np.log(means.mean(axis=1)), atol=0.03)


def test_the_expected_doubt_is_that_of_simulated_readings():
    rng, variances, falls = np.random.default_rng(0), np.array([1.0, 4]), np.array([0.5, 3])
    margins, shares = np.array([0.3, -2]), np.array([0.4, 0.6])
    later = margins + np.sqrt(falls) * rng.normal(size=(200_000, 2))
    now, then = (
        stats.norm.cdf(margins / variances**0.5),
        stats.norm.cdf(later / (variances - falls) ** 0.5),
    )
    goal = limit_goal(shares, variances, margins)
    assert_allclose(goal.worth(falls), (now * (1 - now) - then * (1 - then)).mean(0) @ shares, 0.01)
    assert_allclose(goal.worth(1e-6 * falls), 1e-6 * falls @ goal.weights, 1e-4)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([1, -1]))
def test_the_search_is_within_a_hundredth_of_exhaustive(seed, count, sign):
    spots = points(40, seed)
    prior = matern(spots, spots)
    among, cross = prior[:12, :12] + 0.1 * np.eye(12), prior[:12, 12:]
    goal = variance_goal(np.full(28, 1 / 28), np.ones(28))
    search = SiteSearch(cross, among.__getitem__, among.diagonal(), goal, sign=sign)

    def worth(sites):
        return np.mean(
            np.diag(cross[sites].T @ np.linalg.solve(among[sites][:, sites], cross[sites]))
        )

    chosen = search.best(count, np.ones(12, bool))
    best = sign * max(sign * worth([*each]) for each in combinations(range(12), count))
    assert_allclose([search.gains(chosen).sum(), worth(chosen)], best, rtol=0.01)


@given(st.integers(1, 60), st.integers(1, 20), st.integers(0, 99))
def test_merged_groups_hold_their_centres_and_every_place(size, count, seed):
    rng = np.random.default_rng(seed)
    places = rng.integers(0, 5, size) / 3 + 1j * rng.integers(0, 5, size) / 7
    centres, groups = merged(places, rng.lognormal(0, 5, size), count, FLAT)
    assert list(groups[centres]) == list(range(min(count, len(set(places)))))


@pytest.mark.slow
def test_a_fit_without_terms_is_served_by_its_draws(study):
    data = study.monitors.query("year == 2024").assign(east=lambda x: x.geometry.x)
    fit = aq.LandUseRegression("pm10", data, covariates=["east"]).fit()
    cells = aq.grid(study.region, 15).to_crs(data.crs).assign(east=lambda x: x.geometry.x)
    assert (aq.next_sites(fit, 3, cells)["gain"] > 0).all()
    with pytest.raises(aq.InputError, match="cannot forget a site"):
        aq.redundant_sites(fit, 1)


def test_both_choices_plot(panel):
    for chosen in (aq.next_sites(panel, 3, CANDIDATES, **WHO), aq.redundant_sites(panel, 3, **WHO)):
        left, right = aq.plot_sites(chosen, panel).axes
        assert [each.get_text() for each in left.texts[:3]] == ["1", "2", "3"]
        assert_allclose(right.lines[0].get_ydata()[1:], chosen["share"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n": 15}, "14 of the 14 candidates"),
        ({"n": 0}, "whole number"),
        ({"n": 3, "spacing": 500}, "500 km or more"),
        ({"goal": "limit"}, "go together"),
        ({"goal": "limit", "limit": 1e3}, "No place is in doubt"),
        ({"time": 9}, "existing="),
        ({"weights": "people"}, "people"),
    ],
)
def test_bad_requests_are_refused(panel, options, words):
    with pytest.raises(aq.InputError, match=words):
        aq.next_sites(panel, candidates=CANDIDATES, over=PEOPLE, **options)
