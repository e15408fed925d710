import arviz
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from internals import set_thresholds
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import signal, stats

import bayesaq as aq
from bayesaq.inference import diagnostics
from bayesaq.inference.arviz_data import inference_data
from bayesaq.runtime import resources

DATA = oracle.network()


def test_the_default_fit_converges_on_the_truth(fit, study):
    summary = fit.summary(level=0.99)
    assert list(summary.columns) == ["mean", "sd", "lower", "upper", "ess", "r_hat"]
    assert summary["ess"].min() >= 400
    assert summary["r_hat"].max() <= 1.01
    for name, value in study.parameters.items():
        assert summary["lower"][name] < value < summary["upper"][name]


@pytest.mark.usefixtures("short_chains")
def test_the_same_seed_gives_the_same_result(short_fit):
    xr.testing.assert_identical(short_fit.model.fit(seed=1).posterior, short_fit.posterior)
    assert not short_fit.model.fit(seed=2).posterior.equals(short_fit.posterior)


@pytest.mark.parametrize("method", ["auto", "nuts"])
@pytest.mark.long
def test_a_small_posterior_matches_quadrature(method):
    """Nineteen sites leave long tails toward a zero sd, which a careless sampler loses."""
    data = aq.simulate.study(19, 1, noise_sd=0.15, seed=4).monitors.drop_duplicates("site")
    priors = {
        "Intercept": distributions.Normal(3.0, 2.0),
        "exponential_range": aq.PCRange(5, 0.05, 300),
    }
    model = aq.Model("log(pm10) ~ exponential()", data, priors=priors)
    exact = oracle.survey_posterior(model, oracle.exponential, np.full(len(data), 3.0), 4.0)
    fit = model.fit(seed=1, method=method, draws=3000 if method == "nuts" else None)
    assert fit.method == {"auto": "independence", "nuts": "nuts"}[method]
    oracle.check_moments(fit, exact)


def test_a_regression_has_its_conjugate_posterior():
    flat = {name: distributions.Normal(0.0, 1e4) for name in ("Intercept", "u")}
    fit = aq.Model(
        "z ~ u", DATA, priors=flat | {"noise_sd": distributions.LogUniform(1e-3, 1e3)}
    ).fit()
    line, degrees = stats.linregress(DATA["u"], DATA["z"]), len(DATA) - 2
    slope = stats.t(degrees, line.slope, line.stderr)
    assert_allclose(
        fit.summary().loc["u", ["lower", "upper"]], slope.interval(0.95), atol=0.08 * line.stderr
    )


def test_a_coefficient_with_any_prior_is_sampled():
    priors = {"Intercept": 3.0, "noise_sd": 1.0, "u": distributions.HalfNormal(100.0)}
    fit = aq.Model("z ~ u", DATA, priors=priors).fit()
    sd = 1 / np.sqrt((DATA["u"] ** 2).sum())
    mean = sd**2 * DATA["u"] @ (DATA["z"] - 3)
    exact = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    assert_allclose(fit.summary().loc["u", ["mean", "sd"]], [exact.mean(), exact.std()], rtol=0.04)
    assert fit.summary().loc["Intercept", "sd"] == 0


def test_default_priors_do_not_depend_on_units():
    moved = DATA.assign(z=1000 * DATA["z"] + 5e4, u=DATA["u"] / 1e6 + 1)
    first, second = (aq.Model("z ~ u + iid(site)", d).fit(method="mode") for d in (DATA, moved))
    assert_allclose(second.fitted()["mean"], 1000 * first.fitted()["mean"] + 5e4, rtol=1e-6)
    assert_allclose(second.fitted()["sd"], 1000 * first.fitted()["sd"], rtol=1e-3)


def test_the_mode_is_a_point_estimate_near_the_posterior(fit):
    point, full = fit.model.fit(method="mode").summary(), fit.summary()
    assert (np.abs(point["mean"] - full["mean"]) < full["sd"]).all()
    assert point.loc["matern_sd", ["sd", "lower", "ess"]].isna().all()


@pytest.mark.long
def test_nuts_takes_over_when_no_proposal_fits(monkeypatch):
    set_thresholds(monkeypatch, target_ess=np.inf)
    fit = aq.Model("z ~ u", DATA).fit()
    assert fit.method == "nuts"
    assert fit.converged


def test_a_fit_that_has_not_converged_says_so(fit):
    with pytest.warns(aq.ConvergenceWarning, match="ess under 400.*for 'Intercept'|matern"):
        short = fit.model.fit(draws=20)
    with pytest.warns(aq.ConvergenceWarning):
        assert short.summary()["warning"].str.startswith("not converged").all()
    assert not short.converged
    assert "NOT CONVERGED" in repr(short)


def test_a_job_too_large_for_memory_is_refused_before_it_starts(fit, monkeypatch):
    with pytest.raises(aq.InputError, match="GB of memory"):
        fit.map(resolution=0.002)
    with pytest.raises(aq.InputError, match="GB of memory"):
        fit.draws(n=10**11)
    monkeypatch.setattr(resources, "memory_limit", lambda: 1e4)
    with pytest.raises(aq.InputError, match=r"A model of \d+ rows.*GB of memory"):
        aq.Model("z ~ exponential():ar1(t)", DATA).fit()


@pytest.mark.usefixtures("short_chains")
def test_a_long_fit_says_how_long_first(capsys, monkeypatch):
    monkeypatch.setattr("bayesaq.model.specified._LONG", 0)
    aq.Model("z ~ u", DATA).fit()
    assert "will take roughly" in capsys.readouterr().err


def test_diagnostics_equal_arvizs():
    noise = np.random.default_rng(0).standard_t(3, (4, 600))
    chains = signal.lfilter([1], [1, -0.7], noise) + 0.3 * np.arange(4)[:, None]
    data = inference_data(posterior=xr.Dataset({"a": (("chain", "draw"), chains)}))
    assert_allclose(diagnostics.ess(chains[..., None]), arviz.ess(data)["a"], rtol=0.03)
    assert_allclose(diagnostics.r_hat(chains[..., None]), arviz.rhat(data)["a"], rtol=1e-6)


def test_arviz_takes_the_fit_with_its_trend(short_fit):
    table, trend = arviz.summary(short_fit.idata, round_to="none"), short_fit.trends().loc["rw1"]
    assert_allclose(
        pd.to_numeric(table["mean"])[short_fit.summary().index], short_fit.summary()["mean"]
    )
    draws = short_fit.idata.posterior["rw1"]
    assert list(draws["year"]) == list(trend.index)
    assert_allclose(draws.sum("year"), 0, atol=1e-6)
    assert_allclose(draws.mean(["chain", "draw"]), trend["mean"], atol=0.15 * trend["sd"].max())
    assert_allclose(draws.std(["chain", "draw"]), trend["sd"], rtol=0.12)
