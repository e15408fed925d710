"""Hand-written NumPyro programs."""

import jax.numpy as jnp
import numpy as np
import numpyro
import oracle
import pytest
from internals import density_of, engine_of, log_likelihood
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from scipy import stats

import bayesaq as aq
from bayesaq import terms
from bayesaq.programs.running import replay, starts
from bayesaq.runtime.resources import threaded

DATA = oracle.network()


def annual():
    trend = terms.rw1("year", numpyro.sample("rw1_sd", aq.PCSd(1)))
    field = terms.matern(
        numpyro.sample("matern_range", aq.PCRange(4, longest=1000)),
        numpyro.sample("matern_sd", aq.PCSd(1)),
    )
    memory = terms.ar1("year", rho := numpyro.sample("matern_rho", aq.PCRho(0.5, 0.8)))
    numpyro.deterministic("half_life", -jnp.log(2) / jnp.log(rho))
    return terms.normal("log(pm10)", trend + field * memory, numpyro.sample("noise_sd", aq.PCSd(1)))


def log_joint(model, values):
    """Of the hyperparameters and the data, by NumPyro's own trace."""
    prior = numpyro.infer.util.log_density(model.program, (), {}, values)[0]
    return prior + log_likelihood(model, values)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("z ~ u + C(kind) + spacetime(t, step=1)", {"priors": {"u": dist.Normal(1, 2)}}),
        ("sqrt(w) ~ 0 + offset(log(base)) + u:exponential() + matern(name='m'):rw2(t)", {}),
        ("z ~ smooth(u) + season(t, period=4) + matern(nu='free', anisotropic=True)", {}),
        ("z ~ matern(nu='free', sd_by=[u, log(w)]):ar1(t, step=2)", {}),
        ("z ~ u + iid(site):ar1(t)", {"likelihood": "normal(by=kind)", "priors": {"iid_sd": 0.5}}),
    ],
)
def test_a_formula_shows_a_program_that_has_its_density(formula, options):
    model, names = aq.Model(formula, DATA, mesh="exact", **options), {}
    exec(model.program_text(), names)
    written = aq.Model(names["program"], DATA, mesh="exact")
    values = {name: 0.9 * value + 0.05 for name, value in starts(model.program).items()}
    assert_allclose(log_joint(written, values), log_joint(model, values), atol=1e-6)
    assert engine_of(written).matrix_size == engine_of(model).matrix_size


@pytest.mark.parametrize("name", ["dist", "terms", "predictor", "lambda"])
def test_a_shown_program_runs_whatever_its_covariates_are_called(name):
    data, priors, names = DATA.rename(columns={"u": name}), {name: dist.Normal(1, 2)}, {}
    model = aq.Model(f"z ~ `{name}`", data, priors=priors)
    exec(model.program_text(), names)
    found = (
        log_joint(each, {"noise_sd": 1.0}) for each in (aq.Model(names["program"], data), model)
    )
    assert_allclose(*found)


def test_options_may_be_numpys_numbers():
    def model(two, level):
        parts = terms.season("t", period=2 * two, k=two) + terms.rw1("t", step=two)
        return aq.Model(lambda: terms.quantile("z", parts, 1.0, level=level), DATA)

    ours, plain = model(np.int64(2), np.float64(0.8)), model(2, 0.8)
    assert (ours.formula, ours.quantile) == (plain.formula, 0.8)


@pytest.mark.long
def test_a_program_goes_through_everything(study, places, tmp_path):
    fit = aq.Model(annual, study.monitors, region=study.region, mesh="exact").fit(seed=1)
    assert fit.model.formula == "log(pm10) ~ rw1(year) + matern():ar1(year)"
    formula = aq.Model(fit.model.formula, study.monitors, mesh="exact", priors=fit.model.priors)
    other = formula.fit(seed=2)
    ours, theirs = fit.summary(), other.summary()
    assert ((ours["mean"] - theirs["mean"]).abs() / theirs["sd"]).max() < 0.1
    assert_allclose(fit.posterior["half_life"], -np.log(2) / np.log(fit.posterior["matern_rho"]))
    assert_allclose(fit.predict(places), other.predict(places), rtol=0.05)

    assert fit.map(resolution=10, time=2024)["mean"].count() > 30
    assert 0.85 < aq.cross_validate(fit, n_folds=4).scores["coverage"] <= 1
    assert aq.preferential_test(fit, simulations=39).rho == pytest.approx(
        aq.preferential_test(other, simulations=39).rho, abs=0.05
    )
    assert fit.model.prior_draws(3).shape == (3, len(study.monitors))
    fit.save(tmp_path / "fit.nc")
    assert_allclose(aq.load(tmp_path / "fit.nc", annual).predict(places), fit.predict(places))
    with pytest.raises(aq.InputError, match="pass that again as program="):
        aq.load(tmp_path / "fit.nc")
    with pytest.raises(aq.InputError, match="not the one that was fitted"):
        aq.load(tmp_path / "fit.nc", lambda: terms.normal("log(pm10)", terms.rw1("year"), 1.0))


def test_hierarchies_vectors_and_factors():
    def program():
        scale = numpyro.sample("scale", dist.HalfNormal(1.0))
        slopes = numpyro.sample("slopes", dist.Normal(0.5, scale).expand([3]))
        numpyro.sample("earlier", dist.Normal(scale, 0.3), obs=0.8)
        level = numpyro.sample("level", dist.Uniform(0, 4 + scale))
        predictor = level + slopes * terms.covariate("kind:u") + 2 * scale * terms.iid("site")
        return terms.normal("z", predictor, numpyro.sample("noise", aq.PCSd(scale)))

    model = aq.Model(program, DATA)
    density = density_of(model)
    assert density.names == ["scale", "slopes[0]", "slopes[1]", "slopes[2]", "level", "noise"]
    position = np.array([[0.2, -0.3, 0.1, 0.4, 0.2, -0.1]])
    found = density.points(position)
    scale, *slopes, level, noise = found.values[0]
    mean = level + DATA["u"] * DATA["kind"].map(
        dict(zip(["park", "road", "yard"], slopes, strict=True))
    )
    covariance = 4 * scale**2 * oracle.same(DATA["site"]) + noise**2 * np.eye(len(DATA))
    expected = (
        stats.multivariate_normal(mean, covariance).logpdf(DATA["z"])
        + stats.halfnorm.logpdf(scale)
        + stats.norm(0.5, scale).logpdf(slopes).sum()
        + stats.norm(scale, 0.3).logpdf(0.8)
        + stats.uniform(0, 4 + scale).logpdf(level)
        + stats.expon(scale=scale / np.log(100)).logpdf(noise)
        + np.log(scale * noise * level * (1 - level / (4 + scale)))
    )
    assert_allclose(found.log_density[0], expected)
    fit = model.fit(method="mode")
    assert_allclose(density.points(fit.inference.positions[:1]).values, fit.hyperparameters[:1])


def normal(predictor, sd=1.0, **options):
    return lambda: terms.normal("z", predictor(), sd, **options)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: None, "returned NoneType. It must return its likelihood"),
        (lambda: terms.matern(10), "returned Terms"),
        (lambda data: None, "takes no arguments"),
        (normal(lambda: terms.matern(aq.PCRange(3))), "through numpyro.sample first"),
        (normal(lambda: terms.matern(10), aq.PCSd(1)), "through numpyro.sample first"),
        (normal(lambda: terms.matern(10, aq.PCSd(1))), "through numpyro.sample first"),
        (normal(lambda: terms.matern(numpyro.sample("r", dist.Normal(1)))), "be negative"),
        (normal(lambda: terms.ar1("t", 1.5)), "'ar1_rho' the value 1.5"),
        (normal(lambda: terms.matern(10) * terms.matern(20)), "multiplies two fields"),
        (normal(lambda: terms.rw1("t") + terms.rw1("t")), "cannot be told apart"),
        (normal(lambda: terms.matern(10) * terms.rw2("t")), "slope_sd"),
        (normal(lambda: terms.rw1("t") - terms.matern(10)), "cannot be subtracted. Add it"),
        (normal(lambda: jnp.ones(()) - terms.covariate("u")), "cannot be subtracted"),
        (normal(lambda: jnp.exp(terms.matern(10))), "only be added and multiplied"),
        (normal(lambda: np.log(terms.covariate("u"))), "only be added and multiplied"),
        (normal(lambda: terms.covariate("u") ** 2), "only be added and multiplied"),
        (normal(lambda: 1 / terms.covariate("u")), "only be added and multiplied"),
        (normal(lambda: terms.rw1("day")), "no column 'day'"),
        (normal(lambda: terms.rw1("t") + "u"), "terms.covariate"),
        (normal(lambda: np.ones(5) * terms.covariate("kind")), r"has shape \(5,\)"),
        (normal(lambda: terms.rw1("t"), coefficients={"v": 1}), "no coefficient 'v'"),
        (normal(lambda: numpyro.sample("k", dist.Poisson(3.0))), "must be continuous"),
        (normal(lambda: numpyro.sample("k", dist.Normal().expand([99]))[0]), "limit is 60"),
    ],
)
def test_a_faulty_program_is_told_what_is_wrong(program, message):
    with pytest.raises(aq.InputError, match=message):
        aq.Model(program, DATA)


def test_values_and_their_covariates_can_be_subtracted():
    fit = aq.Model(normal(lambda: 5 - 2 * terms.covariate("u") - 1), DATA).fit()
    assert_allclose(fit.fitted()["mean"], 4 - 2 * DATA["u"], atol=1e-6)


def test_a_program_with_other_numbers_does_not_load_a_fit(tmp_path):
    def program(scale):
        return normal(lambda: terms.iid("site", scale * numpyro.sample("sd", aq.PCSd(1))))

    aq.Model(program(1), DATA).fit(method="mode").save(tmp_path / "fit.nc")
    with pytest.raises(aq.InputError, match="gives other numbers"):
        aq.load(tmp_path / "fit.nc", program(2))


def test_threads_do_not_share_their_parameters():
    program = aq.Model("z ~ iid(site)", DATA).program
    sds = np.linspace(0.1, 2, 3000)
    runs = threaded(lambda sd: replay(program, {"iid_sd": sd, "noise_sd": sd}), sds, 4)
    assert_allclose([run.terms[0].sd for run in runs], sds)


def test_a_term_that_is_the_noise_is_refused():
    with pytest.raises(aq.InputError, match="cannot be told from the noise"):
        aq.Model("z ~ iid(site)", DATA.drop_duplicates("site"))
