import contextlib

import jax
import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from numpyro import distributions, handlers
from scipy import integrate, stats

import bayesaq as aq
from bayesaq.data.times import TimeAxis
from bayesaq.priors.text import decode_prior, encode_prior

DATA = oracle.network()
DATA = DATA.assign(
    z=DATA["z"].abs(), flat=1.0, **{"pm2.5": DATA["z"].abs(), "wind speed": DATA["u"]}
)


def parameters(formula, data=DATA, **options):
    model = aq.Model(formula, data, **options)
    return [*model.encoder.covariates.names, *model.priors]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("log(z) ~ rw1(t) + matern():ar1(t)", "rw1_sd matern_range matern_rho matern_sd"),
        ("z ~ ar1(t):matern()", "matern_range matern_rho matern_sd"),
        ("z ~ ar1(t):iid(site)", "iid_rho iid_sd"),
        ("z ~ u + u:exponential()", "u u_exponential_range u_exponential_sd"),
        ("z ~ iid(site) + iid(t, name='day')", "iid_sd day_sd"),
        ("z ~ rw2(t)", "rw2_slope rw2_sd"),
        ("sqrt(z) ~ kind + offset(base)", "kind[T.road] kind[T.yard]"),
        ("log(pm2.5) ~ I(`wind speed` > 0)", None),
        ("np.log(Z + 1) ~ U", "U"),
        ("z ~ spacetime(t)", "rw1_sd matern_range static_sd matern_rho matern_sd site_sd drift_sd"),
    ],
)
def test_parameter_names(formula, expected):
    first, *names, last = parameters(formula)
    assert (first, last) == ("Intercept", "noise_sd")
    assert names == expected.split() if expected else len(names) == 1


def test_a_formula_is_a_numpyro_program():
    program = aq.Model("z ~ matern():ar1(t)", DATA).program
    with handlers.trace() as trace, handlers.seed(rng_seed=0):
        gaussian = program()
    assert list(trace) == ["matern_range", "matern_rho", "matern_sd", "noise_sd"]
    assert gaussian.terms[0].sd == trace["matern_sd"]["value"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("z", "response ~ term"),
        ("z + u ~ 1", "one response"),
        ("z ~ (1 | site)", "iid"),
        ("z ~ u + (", "cannot be read"),
        ("exp(z) ~ 1", "no response"),
        ("ozone ~ 1", "no column 'ozone'"),
        ("z ~ ar1(yaer)", "no column 'yaer'"),
        ("z ~ ar1(site)", "'site' is not a number"),
        ("z ~ mattern()", "calls mattern"),
        ("z ~ matern(t)", "takes no column"),
        ("z ~ ar1()", "exactly one column"),
        ("z ~ season(t, period=0)", "period is 0"),
        ("z ~ exponential(nu=2)", "option nu"),
        ("z ~ matern() + matern():ar1(t)", "named 'matern'.*name="),
        ("z ~ matern():exponential()", "two fields"),
        ("z ~ spacetime(t):iid(kind)", "covariates only"),
        ("z ~ rw1(t, step=1) + ar1(t, step=2)", "two different steps"),
        ("z ~ rw1(flat)", "at least 2 different values of 'flat'"),
        ("z ~ u + flat", "'flat' are constant"),
        ("z ~ u + I(2 * u)", "combination"),
        ("z ~ log(u)", r"log\(u\) is not finite in \d+ rows"),
        ("z ~ u:offset(base)", "stand alone"),
        ("z ~ u + z", "among the covariates"),
        ("z ~ wind speed", "backticks"),
        ("flat ~ u", "same in every row"),
        ("z ~ " + "*".join("abcdefghijklmnopqrstuvw"), "too many terms"),
    ],
)
def test_faulty_formulas_are_explained(formula, message):
    with pytest.raises(aq.InputError, match=message):
        aq.Model(formula, DATA)


@pytest.mark.parametrize(
    "code",
    [
        "I(open('{path}', 'w'))",
        "{{__import__('pathlib').Path('{path}').touch()}}",
        "I(u.to_csv('{path}'))",
        "np.save('{path}', u)",
        "C(kind, levels=[open('{path}', 'w') for _ in 'a'])",
        "offset(np.savetxt('{path}', u))",
        "u.to_csv('{path}'):matern()",
        "matern(name=open('{path}', 'w'))",
        "I(u + 9**9**9)",
    ],
)
def test_a_formula_runs_no_code(tmp_path, code):
    with pytest.raises(aq.InputError):
        aq.Model("z ~ " + code.format(path=tmp_path / "touched"), DATA)
    assert not list(tmp_path.iterdir())


TOKENS = "u t kind site 0 1 2 + + + : : * - / ** ~ ( ) , | ` . log( C( bs( offset("
TOKENS += " matern() ar1(t) rw2(t) iid(site)"


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TOKENS.split()), max_size=7))
def test_any_formula_gives_a_model_or_an_input_error(tokens):
    with contextlib.suppress(aq.InputError):
        assert "noise_sd" in aq.Model("z ~ " + " ".join(tokens), DATA).priors


CALLS = "matern exponential iid ar1 rw1 rw2 spacetime smooth season offset C bs poly scale log I"
ARGUMENTS = (
    "u t kind z 0 -1 2 1e99 None True 'x' '' [] u/0 k=0 k=3 k=2.5 nu=0 nu='free' step=0 step='x'"
)
ARGUMENTS += " step=2 period=4 period=-1 name='' name=1 df=4 df=-1 anisotropic=True *u"
CALL = st.builds(
    lambda name, arguments: f"{name}({', '.join(arguments)})",
    st.sampled_from(CALLS.split()),
    st.lists(
        st.sampled_from(ARGUMENTS.split()[:3]) | st.sampled_from(ARGUMENTS.split()), max_size=3
    ),
)


@settings(max_examples=80)
@given(st.just("z") | CALL | st.text(max_size=4), st.lists(CALL | st.text(max_size=3), max_size=2))
def test_any_call_or_text_gives_a_model_or_an_input_error(response, factors):
    for formula in (f"{response} ~ 1", f"z ~ {':'.join(factors)}"):
        with contextlib.suppress(aq.InputError):
            assert "noise_sd" in aq.Model(formula, DATA).priors


def test_a_log_of_zero_names_the_rows_and_the_remedies():
    data = DATA.assign(z=DATA["z"].mask(DATA.index.isin([3, 9]), 0))
    with pytest.raises(aq.InputError, match=r"2 rows \(3, 9\).*sqrt\(z\).*log\(z \+ 1\)"):
        aq.Model("log(z) ~ 1", data)


def test_small_negative_readings_keep_their_sign_under_a_square_root():
    data = DATA.assign(z=DATA["z"].mask(DATA.index == 0, -0.25))
    assert aq.Model("sqrt(z) ~ 1", data).values[0] == -0.5
    for code, message in ((-50, "too far below zero"), (-999, "code for a missing value")):
        with pytest.raises(aq.InputError, match=message):
            aq.Model("sqrt(z) ~ 1", DATA.assign(z=DATA["z"].mask(DATA.index == 0, code)))


def test_no_row_vanishes_uncounted():
    gaps = DATA.index.isin([2, 5])
    model = aq.Model("z ~ u", DATA.assign(z=DATA["z"].mask(gaps), u=DATA["u"].mask(gaps)))
    assert list(model.left_out) == [2, 5]
    assert "2 rows without a response left out" in repr(model)
    for name in ("u", "t", "site", "w"):
        with pytest.raises(aq.InputError, match=rf"'{name}' is missing in 2 rows \(2, 5\)"):
            aq.Model(
                "z ~ u + iid(site):ar1(t)",
                DATA.assign(**{name: DATA[name].mask(gaps)}),
                weights="w",
            )
    with pytest.raises(aq.InputError, match=r"2 rows \(2, 5\).*missing coordinate"):
        aq.Model("z ~ u", DATA.set_geometry(DATA.geometry.mask(gaps)))


def test_a_stray_word_does_not_turn_numbers_into_categories():
    with pytest.raises(aq.InputError, match=r"'u' is not a number \('<LOD'\) in row 4"):
        aq.Model("z ~ u", DATA.assign(u=DATA["u"].astype(str).mask(DATA.index == 4, "<LOD")))


@pytest.mark.parametrize(
    ("times", "step"),
    [
        ([2000, 2001, 2005, 2006], 1),
        ([0, 5, 15, 20], 5),
        ([0, 0.001, 1.1, 2.3, 3.2, 4.4], 1.099),
        (pd.to_datetime(["2020-01-01", "2020-01-04", "2020-01-10"]), 3),
        (pd.date_range("2020-01-01", periods=30, freq="MS"), 365.2425 / 12),
        (pd.date_range("2020-01-01", periods=5, freq="YE"), 365.2425),
        (pd.date_range("2020-03-28", periods=2000, freq="h", tz="Europe/Rome"), 1 / 24),
        (pd.date_range("2020-03-20", periods=30, freq="D", tz="Europe/Rome"), 1),
    ],
)
def test_the_step_is_inferred(times, step):
    assert_allclose(TimeAxis.of(pd.Series(times, name="t")).step, step, rtol=1e-9)


def test_rho_is_per_step_for_numbers_and_dates():
    dated = DATA.assign(t=pd.Timestamp("2020-02-25") + pd.to_timedelta(DATA["t"], unit="D"))
    values = [
        aq.Model(f"z ~ ar1(t, step={step})", data).log_likelihood(ar1_rho=rho, ar1_sd=1, noise_sd=1)
        for data, step, rho in ((DATA, 1, 0.9), (DATA, 2, 0.81), (dated, "'48h'", 0.81))
    ]
    assert_allclose(values, values[0])


@pytest.mark.parametrize(
    ("prior", "value", "below", "top"),
    [
        (aq.PCSd(2, 0.01), 2, 0.99, 50),
        (aq.PCRange(6, 0.05), 6, 0.05, np.inf),
        (aq.PCRange(6, 0.05, longest=100), 6, 0.05, 100),
        (aq.PCRho(0.5, 0.9), 0.5, 0.1, 1),
        (aq.PCRho(0.9, 0.05), 0.9, 0.95, 1),
    ],
)
def test_pc_priors_mean_what_they_say(prior, value, below, top):
    density = jax.jit(lambda x: jax.numpy.exp(prior.log_prob(x)))
    assert_allclose(integrate.quad(density, 0, value)[0], below, rtol=1e-6)
    assert_allclose(integrate.quad(density, value, top)[0], 1 - below, rtol=1e-6)
    assert stats.kstest(prior.sample(jax.random.key(0), (2000,)), prior.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "prior",
    [
        aq.PCRange(6, 0.05),
        distributions.LogNormal(1.0, 0.5),
        distributions.Gamma(2.0, 3.0),
        distributions.TruncatedNormal(1.0, 2.0, low=0.1),
        distributions.TransformedDistribution(
            distributions.Normal(), distributions.transforms.ExpTransform()
        ),
    ],
)
def test_priors_survive_as_plain_data(prior):
    assert_allclose(decode_prior(encode_prior(prior)).log_prob(0.7), prior.log_prob(0.7))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"range": aq.PCRange(5)}, "'range', but the parameters are.*'matern_range'"),
        ({"matern_range": aq.PCSd(5)}, "takes a PCRange"),
        ({"matern_sd": distributions.Normal()}, "outside 0 to inf"),
        ({"matern_rho": distributions.HalfNormal()}, "outside 0 to 1"),
        ({"matern_rho": 1.5}, "between 0 and 1"),
        ({"matern_range": aq.PCRange(10_000)}, "Ranges are in km"),
        ({"noise_sd": "small"}, "NumPyro distribution"),
    ],
)
def test_faulty_priors_are_explained(priors, message):
    with pytest.raises(aq.InputError, match=message):
        aq.Model("z ~ matern():ar1(t)", DATA, priors=priors)


def test_prior_draws_have_the_priors_covariance():
    priors = {
        "exponential_range": 30.0,
        "exponential_rho": 0.6,
        "exponential_sd": 2.0,
        "Intercept": 1.0,
    }
    formula = "z ~ exponential():ar1(t, step=1)"
    model = aq.Model(formula, DATA, priors=priors | {"noise_sd": distributions.Uniform(0, 3)})
    draws = model.prior_draws(1500, seed=2)
    field = oracle.exponential(DATA[["x", "y"]], 30) * oracle.ar1(DATA["t"].to_numpy(), 0.6)
    assert draws.dims == ("draw", "row")
    assert stats.kstest(draws["noise_sd"], "uniform", (0, 3)).pvalue > 0.01
    assert_allclose(draws.mean(), 1, atol=0.1)
    assert_allclose(np.cov(draws.T), 4 * field + 3 * np.eye(len(DATA)), atol=0.95)


def test_products_of_small_integers_do_not_overflow():
    people = (50_000 * DATA["w"]).astype("int32")
    fixed = aq.Model("z ~ I(people ** 4)", DATA.assign(people=people)).rows.fixed
    assert_allclose(fixed[:, 1], people.astype(float) ** 4)


def test_parts_of_dates_are_in_the_fits_time_zone():
    days = pd.Timestamp("2020-06-01", tz="Europe/Rome") + pd.to_timedelta(DATA["t"], unit="D")
    model = aq.Model("z ~ I(date.dt.day_of_week)", DATA.assign(date=days))
    for same in (days.dt.tz_convert("UTC"), days.dt.strftime("%Y-%m-%d")):
        assert_allclose(
            model.encoder(DATA.assign(date=same)).fixed, model.encoder(model.data).fixed
        )


def test_dates_written_as_integers_are_dates():
    dates = np.where(DATA["t"] > 4, 20200101, 20191231)
    assert list(aq.Model("z ~ ar1(date)", DATA.assign(date=dates)).encoder.times["date"]) == [0, 1]


@pytest.mark.parametrize("code", [-99, -999, 9999])
def test_codes_for_missing_values_are_refused_wherever_they_stand(code):
    def coded(name):
        return DATA.assign(**{name: DATA[name].mask(DATA.index == 4, code)})

    for name in ("z", "u"):
        with pytest.raises(aq.InputError, match=f"'{name}' has a code.*row 4"):
            aq.Model("z ~ u", coded(name))
    with pytest.raises(aq.InputError, match="'u' has a code"):
        aq.Model("z ~ u", DATA).specification.encode(coded("u").iloc[[4]])


def test_a_covariate_in_another_unit_gets_a_warning():
    with pytest.warns(aq.ExtrapolationWarning, match="'u' ran from"):
        aq.Model("z ~ u", DATA).specification.encode(DATA.assign(u=DATA["u"] + 273))


def test_priors_flatten_alike_in_every_process_so_that_compiled_code_is_reused():
    assert jax.tree.leaves(aq.PCRange(6, 0.05, 100))[:2] == [100, 0.05]
