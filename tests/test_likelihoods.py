"""Readings that are not plainly normal."""

import internals
import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesaq as aq
from bayesaq.families.base import Noise, Readings
from bayesaq.families.student_t import StudentT

SD, DF = 0.4, 3.0


def laplace(f, sd=SD, level=0.8):
    kappa = np.sqrt(level / (1 - level))
    return stats.laplace_asymmetric(kappa, f, sd / np.sqrt(level * (1 - level)))


#: Each likelihood, with SciPy's distribution of a reading given the predictor.
CASES = {
    "student_t": lambda f, sd=SD, df=DF: stats.t(df, f, sd),
    "censored(limit)": lambda f, sd=SD: stats.norm(f, sd),
    "quantile(0.8)": laplace,
    "gamma": lambda f, sd=SD: stats.gamma(sd**-2, scale=np.exp(f) * sd**2),
    "beta": lambda f, sd=SD: stats.beta(special.expit(f) / sd**2, special.expit(-f) / sd**2),
    "poisson": lambda f: stats.poisson(np.exp(f)),
    "negative_binomial": lambda f, sd=SD: stats.nbinom(sd**-2, 1 / (1 + np.exp(f) * sd**2)),
    "bernoulli": lambda f: stats.bernoulli(special.expit(f)),
}


def log_likelihood(case, f, data, *noise):
    given, y = CASES[case](f, *noise), data["z"].to_numpy()
    if case.startswith("censored"):
        return np.where(y <= data["limit"], given.logcdf(data["limit"]), given.logpdf(y))
    return given.logpmf(y) if hasattr(given.dist, "pmf") else given.logpdf(y)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.long
def test_propagation_equals_importance_sampling_on_the_explicit_predictor(case):
    rng, data = np.random.default_rng(1), oracle.network(sites=4, times=(0, 1, 2))[:12]
    data = data.assign(
        z=CASES[case](0.8 + 0.3 * rng.normal(size=12)).rvs(random_state=rng), limit=0.6
    )
    priors = {"exponential_range": 60, "exponential_sd": 0.5, "Intercept": 0.2}
    if case not in ("poisson", "bernoulli"):
        priors |= {"noise_sd": SD} | ({"noise_df": DF} if case == "student_t" else {})
    formula = "z ~ offset(base / 2) + exponential()"
    fit = aq.Model(formula, data, likelihood=case, priors=priors).fit()

    new = oracle.new_rows(oracle.network())[:1]
    both = pd.concat([data, new])
    xy = both.to_crs(fit.model.plane.crs).get_coordinates().to_numpy() / 1000
    covariance = 0.25 * oracle.exponential(xy, 60)
    f = rng.multivariate_normal(0.2 + both["base"] / 2, covariance, 150_000, method="eigh")
    logs = log_likelihood(case, f[:, :-1], data).sum(axis=1)
    weights = special.softmax(logs)
    mean = weights @ f
    sd = np.sqrt(weights @ (f - mean) ** 2)

    found = fit.predictive.mixture(fit.specification.encode(both), None)
    assert np.abs((found.means[0] - mean) / sd).max() < 0.08
    assert_allclose(found.sds[0], sd, rtol=0.08)
    evidence = special.logsumexp(logs) - np.log(len(logs))
    slopes = {"gamma": data["z"], "beta": data["z"] * (1 - data["z"])}
    jacobian = np.log(slopes.get(case, 1)).sum()
    assert abs(fit.sample_stats["lp"][0, 0] - jacobian - evidence) < 0.06

    if case.startswith("quantile"):
        with pytest.raises(aq.InputError, match="nothing of new readings"):
            fit.predict(new, target="measurement")
        return
    readings = CASES[case](rng.choice(f[:, -1], 100_000, p=weights)).rvs(random_state=rng)
    predicted = fit.predict(new, target="measurement", level=0.8, thresholds=0.5).iloc[0]
    assert abs(predicted["mean"] - readings.mean()) < 0.04 * readings.std()
    assert abs(predicted["above_0.5"] - (readings > 0.5).mean()) < 0.015
    limits = np.quantile(readings, [0.1, 0.9], method="inverted_cdf")
    assert_allclose(predicted[["lower", "upper"]], limits, atol=0.06 * readings.std())
    drawn = fit.draws(new, 640, target="measurement")
    assert abs((drawn > 0.5).mean() - predicted["above_0.5"]) < 0.06


@pytest.mark.parametrize("df", [1.5, 4, 60])
def test_students_average_holds_far_out_in_the_tails(df):
    gaps = np.array([0, 1, 4, 12, 40.0])[: 3 if df > 10 else None]
    found = jax.jit(StudentT().log_average)(Readings(gaps), 0 * gaps, 1e-12, Noise(1.0, {"df": df}))
    assert_allclose(found, stats.t(df).logpdf(gaps), atol=0.05)


@pytest.mark.parametrize("likelihood", ["normal(by=kind)", "normal(by=kind, sd=base)"])
def test_noise_by_group_and_by_row_is_exact(likelihood):
    data, sds = oracle.network(), {"park": 0.3, "road": 0.9, "yard": 0.5}
    priors = {f"noise_sd[{name}]": sd for name, sd in sds.items()} | {"iid_sd": 0.7, "Intercept": 3}
    model = aq.Model("z ~ iid(site)", data, likelihood=likelihood, priors=priors, weights="w")
    noise = data["kind"].map(sds) ** 2 / data["w"] + ("base" in likelihood) * data["base"] ** 2
    covariance = 0.49 * oracle.same(data["site"]) + np.diag(noise)
    expected = stats.multivariate_normal(np.full(len(data), 3), covariance).logpdf(data["z"])
    assert_allclose(internals.log_likelihood(model, {}), expected)
    fit = model.fit()
    air, reading = (fit.fitted(target=x)["sd"] ** 2 for x in ("concentration", "measurement"))
    assert_allclose(reading - air, noise)
    with pytest.raises(aq.InputError, match="depends on its group"):
        fit.predict(data.drop(columns="kind"), target="measurement")


@pytest.mark.usefixtures("short_chains")
def test_a_planted_sensor_bias_and_its_noise_are_recovered():
    region, rng = aq.simulate.region(60), np.random.default_rng(0)
    data = aq.simulate.network(region, 70).assign(kind=["reference"] * 15 + ["sensor"] * 55)
    cheap = data["kind"] == "sensor"
    data["z"] = aq.simulate.Field(region, 40, 0.5)(data) + rng.normal(
        0.4 * cheap, 0.05 + 0.25 * cheap
    )
    model = aq.Model("z ~ kind + matern()", data, likelihood="normal(by=kind)", mesh="exact")
    summary = model.fit(seed=1).summary()
    for name, truth in {"kind[T.sensor]": 0.4, "noise_sd[sensor]": 0.3}.items():
        assert 0.15 < summary["lower"][name] < truth < summary["upper"][name]


@pytest.mark.usefixtures("short_chains")
def test_censoring_leaves_the_mean_unbiased_where_half_the_limit_does_not(tmp_path):
    rng, data = np.random.default_rng(0), oracle.network(sites=5)
    data = pd.concat([data] * 15, ignore_index=True)
    data["pm"] = np.exp(2 + 0.3 * data["u"] + rng.normal(0, 0.25, len(data)))
    full = np.log(data["pm"]).mean()
    data["mdl"] = data["pm"].quantile(0.3)
    data["pm"] = data["pm"].mask(data["pm"] <= data["mdl"], 0)
    fit = aq.Model("log(pm) ~ u", data, likelihood="censored(mdl)").fit(seed=1)
    halves = np.log(data["pm"].mask(data["pm"] == 0, data["mdl"] / 2)).mean()
    assert abs(fit.fitted(scale="model")["mean"].mean() - full) < 0.015 < 0.1 < full - halves

    assert 0.92 < aq.cross_validate(fit, n_folds=2).scores["coverage"] < 0.99
    table = aq.compare(fit, folds=None).iloc[0]
    assert table["waic"] == pytest.approx(-2 * table["elpd_loo"], abs=1)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(aq.load(tmp_path / "fit.nc").fitted(), fit.fitted())


@pytest.mark.usefixtures("short_chains")
def test_counts_are_scored_as_counts():
    data = pd.concat([oracle.network(sites=5)] * 4, ignore_index=True)
    data["n"] = np.random.default_rng(0).poisson(3, len(data))
    fit = aq.Model("n ~ 1", data, likelihood="poisson", priors={"Intercept": np.log(3)}).fit()
    found = aq.cross_validate(fit, n_folds=2).predictions
    steps = np.arange(40)[:, None]
    squares = (stats.poisson(3).cdf(steps) - (steps >= data["n"].to_numpy())) ** 2
    assert_allclose(found["crps"], squares.sum(axis=0), atol=1e-4)
    assert_allclose(found["log_score"], -stats.poisson(3).logpmf(data["n"]), atol=1e-4)
    assert stats.kstest(found["pit"], "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("formula", "likelihood", "message"),
    [
        ("z ~ 1", "cauchy", "must be one of 'normal'"),
        ("z ~ 1", "normal(level=1)", "takes by=, sd=, limit="),
        ("z ~ 1", "censored", "censored.. takes"),
        ("z ~ 1", "quantile(1.2)", "level is 1.2"),
        ("z ~ 1", "normal(by=__import__('os'))", "name of a column"),
        ("z ~ 1", "normal(sd=u)", "'u' is negative"),
        ("z ~ 1", "poisson", "'z' is not a count"),
        ("season ~ 1", "bernoulli", "is not 0 or 1"),
        ("sqrt(w) ~ 1", "gamma", "link of its own"),
        ("u ~ 1", "gamma", "0 or less"),
        ("w ~ 1", "beta", "between 0 and 1"),
        ("u ~ 1", "censored(x)", "3 readings above the limit"),
    ],
)
def test_faulty_likelihoods_are_named(formula, likelihood, message):
    with pytest.raises(aq.InputError, match=message):
        aq.Model(formula, oracle.network(), likelihood=likelihood)


@pytest.mark.usefixtures("short_chains")
@pytest.mark.long
def test_a_quantile_follows_noise_that_grows_and_survives_saving(tmp_path):
    rng, data = (
        np.random.default_rng(0),
        pd.concat([oracle.network(sites=5)] * 10, ignore_index=True),
    )
    data["u"] = rng.uniform(0, 2, len(data))
    data["z"] = 0.3 * data["site"].factorize()[0] + rng.normal(0, 0.1 + 0.4 * data["u"])
    fit = aq.Model("z ~ u + iid(site)", data, likelihood="quantile(0.9)").fit(seed=1)
    slope = fit.summary().loc["u"]
    assert 0.2 < slope["lower"] < 0.4 * stats.norm.ppf(0.9) < slope["upper"]
    assert (data["z"] < fit.predict()["median"]).mean() == pytest.approx(0.9, abs=0.03)
    assert aq.cross_validate(fit, "row", 2).scores["below"] == pytest.approx(0.9, abs=0.04)
    fit.save(tmp_path / "fit.nc")
    assert_allclose(aq.load(tmp_path / "fit.nc").fitted(), fit.fitted())


def shares():
    monitors = aq.simulate.study(sites=30, years=4, range=60, seed=1).monitors
    mean = special.expit(2 * (np.log(monitors["pm10"]) - 3.4))
    drawn = np.random.default_rng(0).beta(100 * mean, 100 * (1 - mean))
    return monitors.assign(share=drawn).query("year == 2024")


@pytest.mark.parametrize("likelihood", ["beta", "gamma"])
@pytest.mark.long
def test_sweeps_that_blow_up_give_no_density(likelihood):
    """The replicates rule out a tenth of the noise that the sampler starts from."""
    density = internals.density_of(aq.Model("share ~ matern()", shares(), likelihood=likelihood))
    positions = np.random.default_rng(0).uniform([-3, -2, -8], [3, 2, -2.3], (2000, 3))
    assert density(positions).max() < density(np.zeros((1, 3)))[0] - 30


def test_draws_far_in_the_tails_do_not_spoil_leave_one_out():
    fit = aq.Model("share ~ matern()", shares(), mesh="exact").fit(seed=1)
    refitted = aq.cross_validate(fit, "loo").predictions["log_score"].sum()
    assert aq.compare(fit, folds=None)["elpd_loo"].iloc[0] == pytest.approx(-refitted, abs=2)


def test_a_square_of_very_heavy_tails_has_a_mean_near_its_median():
    from bayesaq.algebra.mixtures import Mixture
    from bayesaq.families.base import SCORES, SHARES, Noise
    from bayesaq.families.student_t import StudentT
    from bayesaq.programs.response import Response

    variances = StudentT().components(SCORES[:, None], Noise(0.2, {"df": 1.2}))[1]
    mixture = Mixture(np.full(variances.shape, 5.0), np.sqrt(0.01 + variances), SHARES)
    assert 25 < Response("y", "sqrt").moments(mixture)[0][0] < 26
