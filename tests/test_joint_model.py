import geopandas as gpd
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import oracle
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import stats

import bayesaq as aq
from bayesaq.algebra.kernels.base import matern_correlation
from bayesaq.data.layers import people_in
from bayesaq.geography.grids import Grid
from bayesaq.geography.plane import as_xy, nearest
from bayesaq.prediction.averages import Averages, field_of
from bayesaq.prediction.conditioned import conditioned_on_averages
from bayesaq.preferential import choices, shrinkage

pytestmark = pytest.mark.filterwarnings("error::bayesaq.ConvergenceWarning")
REGION = aq.simulate.region(100)
FIELD = aq.simulate.Field(REGION, 50, seed=4)


@pytest.fixture(autouse=True, scope="module")
def _few_cells():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choices, "_MOST_CELLS", 150)
        yield


def test_informed_predictions_equal_a_dense_oracle():
    data = oracle.network()
    new, spots = oracle.new_rows(data), oracle.network(1, 3).drop_duplicates("site")
    values = {"static_sd": 0.7, "static_range": 15, "matern_range": 30, "matern_rho": 0.8}
    values |= {"matern_sd": 1.1, "rw1_sd": 0.3, "noise_sd": 0.4}
    values |= {"Intercept": distributions.Normal(2, 1.5), "u": distributions.Normal(0, 0.5)}
    formula = "z ~ u + rw1(t, step=1) + exponential(name='static') + matern():ar1(t)"
    model = aq.Model(formula, data, mesh="exact", priors=values)
    plain = model.fit().predictive

    # Each average is of the field at one spot, at the times of two rows.
    examples, weights = np.array([0, 5]), np.array([[0.5, 0.5], [1, 0], [0.2, 0.8]])
    places, field = model.plane.places(spots.geometry), field_of(plain.problem)
    averages = Averages(
        plain.problem, field, places, plain.problem.cells.of_rows[examples], weights
    )
    every = pd.concat([data, new, *(spots.assign(t=data["t"][each]) for each in examples)])
    xy, t, u = (
        as_xy(model.plane.places(every.geometry)),
        every["t"].to_numpy(),
        every["u"].to_numpy(),
    )
    smooth = 0.49 * oracle.exponential(xy, 15) + 1.21 * oracle.matern(xy, 30) * oracle.ar1(t, 0.8)
    whole = np.arange(len(t)) < len(data) + len(new)
    rest = 2.25 + 0.25 * np.outer(u, u) + 0.09 * oracle.walk(t, data["t"].to_numpy(), 1)
    noise = np.full(len(data), 0.16)
    prior = smooth + rest * np.outer(whole, whole)
    _, mean, covariance = oracle.condition(2.0 * whole, prior, noise, data["z"])
    mix = np.hstack([np.zeros((3, len(new))), *map(np.diag, weights.T)])

    centre, root = averages.posterior(plain.conditional(0))[0]
    assert_allclose(centre, mix @ mean, atol=1e-8)
    assert_allclose(root @ root.T, mix @ covariance @ mix.T, atol=1e-6)

    white = np.random.default_rng(0).normal(1, 0.5, (32, 60, 3)).astype(np.float32)
    slopes = covariance[: len(new)] @ mix.T @ np.linalg.inv(root.T)
    shifts = white.reshape(-1, 3) @ slopes.T
    mean = mean[: len(new)] + shifts.mean(axis=0)
    sd = np.sqrt(covariance.diagonal()[: len(new)] - (slopes**2).sum(axis=1) + shifts.var(axis=0))
    informed, rows = conditioned_on_averages(plain, averages, white), model.encoder(new)
    mixture = informed.mixture(rows, None)
    assert_allclose([mixture.means[0], mixture.sds[0]], [mean, sd], atol=1e-4)
    members = np.arange(1920) % 32
    draws = informed.draws(rows, [(informed.whole, None)], members, 0)[0]
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 0.1
    assert_allclose(draws.std(axis=0), sd, rtol=0.08)


def survey(preference, sites=50):
    data = aq.simulate.network(REGION, sites, 0, 3, log_intensity=lambda at: preference * FIELD(at))
    data["z"] = FIELD(data) + np.random.default_rng(0).normal(0, 0.3, sites)
    return aq.Model("z ~ matern()", data, region=REGION, mesh="exact")


@pytest.fixture(scope="module")
def joint():
    return aq.preferential_fit(survey(1.5).fit(1, draws=500), seed=1)


def test_the_joint_model_finds_the_preference_and_corrects_the_mean(joint):
    summary, truth = joint.summary(0.9), FIELD(aq.grid(REGION, 2)).mean()
    assert 0 < summary["lower"]["preference"] < 1.5 < summary["upper"]["preference"]
    assert joint.probabilities["high"] > 0.9
    assert "preference for high concentrations is" in joint.statement

    people = aq.grid(REGION, 3).assign(population=lambda at: np.exp(2 * FIELD(at)))
    means = joint.means(population=people, resolution=6)
    plain, naive, corrected = (row for _, row in means.loc["area"].iterrows())
    assert plain["mean"] == pytest.approx(joint.model.data["z"].mean())
    assert abs(corrected["mean"] - truth) < 0.5 * (naive["mean"] - truth)
    assert corrected["lower"] < truth < corrected["upper"]
    exposure = np.average(FIELD(people), weights=people["population"])
    assert abs(means["mean"]["population", "corrected"] - exposure) < 0.2
    assert abs(joint.map(resolution=6)["mean"].mean() - corrected["mean"]) < 0.03
    assert len(joint.plot_maps(resolution=10).axes) == 6


@pytest.mark.long
def test_clusters_that_ignore_the_field_leave_the_map_and_the_mean_alone():
    other = aq.simulate.Field(REGION, 30, seed=11)
    data = aq.simulate.network(REGION, 50, 0, 3, log_intensity=lambda at: 1.5 * other(at))
    data["z"] = FIELD(data) + np.random.default_rng(0).normal(0, 0.3, 50)
    model = aq.Model("z ~ matern()", data, region=REGION, mesh="exact")
    joint, places = aq.preferential_fit(model.fit(1, draws=500), seed=1), aq.grid(REGION, 10)
    assert joint.probabilities["neither"] > 0.9
    assert joint.probabilities.sum() == pytest.approx(1)
    naive, corrected = joint.naive.predict(places), joint.predict(places)
    assert np.sqrt((((corrected["mean"] - naive["mean"]) / naive["sd"]) ** 2).mean()) < 0.15
    _, naive, corrected = (row for _, row in joint.means(resolution=10).iterrows())
    assert abs(corrected["mean"] - naive["mean"]) < 0.4 * naive["sd"]


def test_resampled_draws_have_the_spike_and_slab_posterior_of_quadrature():
    def likelihood(preference, sd):
        return stats.norm.pdf(preference, 1, 0.35) * stats.norm.pdf(sd, 0, 1.5)

    # Exact draws under the sampling prior, by rejection.
    rng = np.random.default_rng(0)
    b, u = 0.12 * rng.standard_t(2, 1_500_000), rng.laplace(0, 0.8, 1_500_000)
    accepted = rng.uniform(0, likelihood(1, 0), len(b)) < likelihood(b, u)
    b, u = b[accepted], u[accepted]
    kept = shrinkage.resample(b[None], u[None])[0]

    x, y = np.meshgrid(np.linspace(-3, 4, 500), np.linspace(-6, 6, 300))
    normal = stats.norm.pdf
    spike = 0.92 * normal(x, 0, 0.1) * normal(y, 0, 1.5) * likelihood(x, y)
    slab = normal(x) * (0.07 * normal(y, 0, 0.2) + 0.01 * normal(y, 0, 1.5)) * likelihood(x, y)
    inclusion = shrinkage.inclusion_probability(b[kept], u[kept]).mean()
    assert inclusion == pytest.approx(slab.sum() / (spike + slab).sum(), abs=0.01)
    assert b[kept].mean() == pytest.approx(np.average(x, weights=spike + slab), abs=0.01)


def test_too_few_draws_are_reported(joint):
    with pytest.warns(aq.ConvergenceWarning, match="ess under 400"):
        assert not aq.preferential_fit(joint.naive, draws=50, chains=1).converged


def test_corrected_predictions_do_not_depend_on_other_rows_and_survive_saving(joint, tmp_path):
    joint.save(tmp_path / "joint.nc")
    loaded, places = aq.load(tmp_path / "joint.nc"), aq.grid(REGION, 20)
    pd.testing.assert_frame_equal(loaded.summary(), joint.summary())
    assert_allclose(loaded.predict(places[3:5]), joint.predict(places)[3:5], atol=1e-4)
    assert_allclose(loaded.draws(places[3:5], 40), joint.draws(places, 70)[:40, 3:5], atol=1e-4)
    assert_allclose(loaded.naive.predict(places), joint.naive.predict(places))


@pytest.mark.slow
def test_a_networks_retention_and_covariates_are_recovered():
    rng = np.random.default_rng(0)
    sites = aq.simulate.network(REGION, 70, 0, log_intensity=lambda at: at.x / 20_000)
    lives = rng.geometric(1 / (1 + np.exp(1.5 + 2 * (FIELD(sites) - FIELD(sites).mean()))))
    data = sites.assign(year=[np.arange(min(each, 6)) for each in lives]).explode("year")
    data = data.assign(z=FIELD(data) + rng.normal(0, 0.2, len(data))).astype({"year": int})
    known = {"matern_range": 50, "matern_sd": 1, "matern_rho": 0.99, "noise_sd": 0.2}
    model = aq.Model("z ~ matern():ar1(year)", data, region=REGION, mesh="exact", priors=known)
    layer = aq.grid(REGION, 3).assign(east=lambda at: at.geometry.x / 1000)
    options = {"intensity": "east", "layer": layer, "clustering": False}
    joint = aq.preferential_fit(model, **options)
    summary = joint.summary(0.99)
    for name, truth in {"preference": 0, "retention": 2, "intensity[east]": 0.05}.items():
        assert summary["lower"][name] < truth < summary["upper"][name], name
    assert (summary["lower"][["retention", "intensity[east]"]] > 0).all()
    assert list(joint.means([0, 9], resolution=20).index.unique("year")) == [0, 9]


def test_a_correction_needs_a_region(study):
    with pytest.raises(aq.InputError, match="region"):
        aq.preferential_fit(aq.Model("pm10 ~ matern()", study.monitors))


def test_people_are_spread_over_polygons_and_counted_once():
    plane = aq.Model("z ~ 1", survey(0).data).plane
    boxes = [(0, 0, 10, 10), (5, 0, 20, 10), (1.1, 1.1, 1.2, 1.2), (50, 50, 50.1, 50.1)]
    shapes = gpd.GeoSeries([shapely.box(*np.multiply(x, 1000)) for x in boxes], crs=plane.crs)
    layer = gpd.GeoDataFrame({"population": [100, 300, 7, 99]}, geometry=shapes)
    people = people_in(layer, Grid.over(shapes[:1], 1, plane)).reshape(10, 10)
    assert_allclose([people.sum(), people[0, 0], people[1, 1], people[0, 9]], [207, 1, 8, 3])


@pytest.mark.slow
def test_the_posterior_equals_that_of_nuts_on_everything():
    model = survey(1.2, 40)
    joint = aq.preferential_fit(model, seed=1, clustering=False, draws=2000)
    cells, sites = joint.correction.averages.places[:-40], model.rows.places
    fine = model.plane.places(aq.grid(REGION, 0.5).geometry)
    areas, owners = np.bincount(nearest(fine, cells)[1]), nearest(sites, cells)[1]
    places, usual = np.append(cells, sites), float(joint.naive.posterior["matern_sd"].median())

    shares = (areas / (1 + np.bincount(owners, minlength=len(cells))))[np.r_[: len(cells), owners]]

    def everything():
        range_, sd, noise = (numpyro.sample(name, prior) for name, prior in model.priors.items())
        correlation = matern_correlation(jnp.abs(places[:, None] - places), range_)
        white = numpyro.sample("white", distributions.Normal().expand([len(places)]))
        field = sd * jnp.linalg.cholesky(correlation + 1e-7 * np.eye(len(places))) @ white
        level = numpyro.sample("level", distributions.Normal(model.values.mean(), 5))
        readings = distributions.Normal(level + field[len(cells) :], noise)
        numpyro.sample("z", readings, obs=model.values)
        appeal = numpyro.sample("preference", distributions.Normal(0, 2 / usual)) * field
        numpyro.factor("sites", appeal[-40:].sum() - 40 * jax.nn.logsumexp(appeal, b=shares))
        numpyro.deterministic("mean", level + areas @ field[: len(cells)] / areas.sum())

    sampler = numpyro.infer.NUTS(everything, max_tree_depth=7)
    run = numpyro.infer.MCMC(sampler, num_warmup=300, num_samples=2400, progress_bar=False)
    run.run(jax.random.key(0))
    exact = run.get_samples()
    ours = {"preference": joint.summary().loc["preference"], "mean": joint.means().iloc[-1]}
    for name, row in ours.items():
        assert abs(row["mean"] - exact[name].mean()) < 0.3 * exact[name].std(), name
        assert abs(row["sd"] / exact[name].std() - 1) < 0.2, name
