"""Health effects, against statsmodels, closed forms and simulated truths."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from health_study import FORMULAS, SLOPES, effects, exposures, outcomes
from health_timing import houston
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from posteriors import ERRORS
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_hess

import bayesaq as aq
from bayesaq.health.quadrature import ExposureNodes

COLUMNS = ["mean", "sd", "lower", "upper"]


def cohort(family, people=300, seed=0, network="dense", slope=None):
    """Its table, and its draws of exposure."""
    rng = np.random.default_rng(seed)
    truth, draws = exposures(network, rng, people)
    return outcomes(family, truth, rng, slope).assign(truth=truth), draws


def estimates(*arguments, **options):
    return aq.health_effect(*arguments, **options).summary()[COLUMNS]


@pytest.mark.parametrize(
    ("family", "oracle"), [("normal", sm.OLS), ("bernoulli", sm.Logit), ("poisson", sm.Poisson)]
)
def test_an_exact_exposure_gives_the_usual_regression(family, oracle):
    people, _ = cohort(family)
    usual = oracle(people["y"], sm.add_constant(people[["truth", "age"]])).fit()
    expected = np.column_stack([usual.params, usual.bse, usual.conf_int()])
    for draws in (people["truth"], np.tile(people[["truth"]], 200)):
        table = aq.health_effect(FORMULAS[family], people, draws, family).summary()
        assert list(table.index) == ["Intercept", "exposure", "age"]
        assert_allclose(table, np.hstack([expected, expected]), rtol=1e-4)


@settings(max_examples=8)
@given(st.integers(0, 99), st.booleans(), st.booleans(), st.booleans())
def test_an_exact_exposure_gives_coxs_regression(seed, tied, delayed, stratified):
    people, _ = cohort("cox", 100, seed)
    rng = np.random.default_rng(seed)
    people["y"] = np.ceil(5 * people["y"]) if tied else people["y"]
    people["entry"] = people["y"] * rng.uniform(0, 0.9, len(people)) * delayed
    people["clinic"] = rng.choice(["a", "b", "c"][: 1 + 2 * stratified], len(people))
    people["size"] = rng.normal(0, 0.3, len(people))
    formula = "Surv(entry, y, event) ~ strata(clinic) + exposure + age + offset(size)"
    given = {"status": "event", "entry": "entry", "strata": "clinic", "offset": "size"}
    options = {key: people[name].to_numpy() for key, name in given.items()}
    usual = sm.PHReg(people["y"], people[["truth", "age"]], ties="efron", **options).fit()
    table = estimates(formula, people, people["truth"], "cox")
    assert_allclose(table[["mean", "sd"]].T, [usual.params, usual.bse], atol=2e-5)


def test_a_cox_model_finds_its_column_of_events():
    people, draws = cohort("cox")
    named = estimates("Surv(y, event) ~ exposure", people, draws, "cox")
    assert estimates("y ~ exposure", people, draws, "cox").equals(named)
    uncensored = estimates("Surv(y) ~ exposure", people, draws, "cox")
    assert uncensored.equals(estimates("y ~ exposure", people.assign(event=1), draws, "cox"))
    with pytest.raises(aq.InputError, match=r"Write Surv\(time, event\)"):
        aq.health_effect("y ~ exposure", people.drop(columns="event"), draws, "cox")


def test_the_cox_model_maximises_the_marginal_likelihood():
    """The oracle optimises the slope and every jump at once, over all the draws."""
    people, draws = cohort("cox", 40, slope=3)
    time, event, values = people["y"].to_numpy(), people["event"].to_numpy(), draws.to_numpy()
    at_risk = time[:, None] >= time[event]

    def loss(parameters):
        predictors = parameters[0] * values
        hazards = at_risk @ np.exp(parameters[1:])
        each = event[:, None] * predictors - hazards[:, None] * np.exp(predictors)
        prior = parameters[0] ** 2 * values.var(axis=1).mean() / (2 * 2.5**2)
        return prior - parameters[1:].sum() - np.log(np.exp(each).sum(axis=1)).sum()

    best = optimize.minimize(loss, np.append(0, -np.log(at_risk.sum(axis=0)))).x
    variance = np.linalg.inv(approx_hess(best, loss))[0, 0]
    found = aq.health_effect("Surv(y, event) ~ exposure", people, draws, "cox").estimates
    assert found["calibration"].values[0] == pytest.approx(best[0], rel=0.01)
    assert found["calibration"].sampling[0, 0] == pytest.approx(variance, rel=0.03)
    assert found["naive"].values[0] < 0.9 * best[0]


def test_an_error_in_scale_gives_fiellers_interval():
    """If every exposure may be off by one factor, the slope is a ratio of two normals."""
    rng = np.random.default_rng(0)
    level = rng.choice([-1.0, 1.0], 5000)
    people = pd.DataFrame({"y": rng.normal(2 * level, 0.5)})
    factors = 1 + 0.2 * special.ndtri((np.arange(1000) + 0.5) / 1000)
    row = estimates("y ~ exposure", people, np.outer(level, factors), joint=False).loc["exposure"]
    expected = row["mean"] / np.array([1 + 1.96 * 0.2, 1 - 1.96 * 0.2])
    assert_allclose(row[["lower", "upper"]], expected, rtol=0.005)
    assert row["sd"] == pytest.approx(0.2 * row["mean"], rel=0.01)
    wide = np.outer(level, 3 * factors - 2)
    assert list(estimates("y ~ exposure", people, wide).loc["exposure"])[2:] == [-np.inf, np.inf]


def test_an_error_that_everyone_shares_costs_only_the_intercept():
    people, _ = cohort("normal")
    draws = people[["truth"]].to_numpy() + np.random.default_rng(0).normal(0, 3, 200)
    table = aq.health_effect("y ~ exposure + age", people, draws).summary()
    assert_allclose(table["sd"][1:], table["naive_sd"][1:], rtol=1e-6)
    assert table.loc["Intercept", "sd"] > 2


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "cox"])
def test_the_bias_of_a_large_error_is_removed(family):
    rng = np.random.default_rng(1)
    mean = rng.normal(size=10_000)
    sds = 0.5 + special.expit(2 * mean) if family == "poisson" else np.ones(len(mean))
    values = mean[:, None] + sds[:, None] * rng.normal(size=(len(mean), 201))
    slope = 0.6 if family == "poisson" else 1
    people = outcomes(family, values[:, 0], rng, slope)
    row = (
        aq.health_effect(FORMULAS[family], people, values[:, 1:], family).summary().loc["exposure"]
    )
    assert abs(row["mean"] - slope) < 3 * row["sd"] < abs(row["naive"] - slope)


def test_the_exposure_may_be_transformed_or_interact():
    rng = np.random.default_rng(2)
    mean, sex = rng.normal(size=5000), rng.choice(["f", "m"], 5000)
    values = np.exp(mean[:, None] + np.exp(mean[:, None] / 2) * rng.normal(0, 0.6, (5000, 101)))
    slopes = np.where(sex == "f", 1, 2)
    people = pd.DataFrame({"y": rng.normal(slopes * np.log(values[:, 0]), 0.3), "sex": sex})
    table = aq.health_effect("y ~ log(exposure) * sex", people, values[:, 1:]).summary()
    rows = table.loc[["log(exposure)", "log(exposure):sex[T.m]"]]
    assert (abs(rows["mean"] - 1) < 3 * rows["sd"]).all()
    assert rows["naive"].max() < 0.9


def test_a_plain_exposure_and_its_expression_agree():
    people, draws = cohort("bernoulli")
    plain = estimates("y ~ exposure * age", people, draws, "bernoulli")
    assert_allclose(estimates("y ~ I(exposure + 0) * age", people, draws, "bernoulli"), plain)


@pytest.mark.parametrize("family", list(SLOPES))
def test_units_and_the_order_of_rows_change_nothing(family):
    people, draws = cohort(family)
    first = estimates(FORMULAS[family], people, draws, family, joint=False).loc["exposure"]
    shuffled = people.sample(frac=1, random_state=0).assign(age=2000 + 10 * people["age"])
    second = estimates(FORMULAS[family], shuffled, 50 + 1000 * draws, family, joint=False)
    assert_allclose(1000 * second.loc["exposure"], first, rtol=1e-3)


def test_a_normal_outcome_may_be_tiny():
    people, draws = cohort("normal", 100)
    tiny = estimates("y ~ exposure", people.assign(y=1e-9 * people["y"]), draws)
    assert_allclose(1e9 * tiny, estimates("y ~ exposure", people, draws), rtol=1e-6)


@given(st.integers(2, 400), st.integers(0, 99))
def test_the_nodes_keep_the_mean_and_nearly_all_the_variance(count, seed):
    draws = np.random.default_rng(seed).normal(size=(30, count))
    nodes = ExposureNodes.of(draws, np.arange(30))
    standing_in = np.take_along_axis(nodes.values, nodes.strata, axis=1)
    assert_allclose(nodes.values @ nodes.weights, draws.mean(axis=1), atol=1e-12)
    assert np.mean((standing_in - draws) ** 2) < 0.01


@pytest.fixture(scope="module")
def strong():
    """A cohort whose outcome is mostly the exposure's error."""
    return cohort("normal", 600, slope=5)


def test_the_scatter_sharpens_a_strong_effect(strong):
    effect = aq.health_effect("y ~ exposure + age", *strong)
    joint = effect.summary().loc["exposure"]
    alone = estimates("y ~ exposure + age", *strong, joint=False).loc["exposure"]
    assert effect.method == "joint" and "joint=False" in effect.notes[0]
    assert joint["lower"] < 5 < joint["upper"] and joint["sd"] < 0.7 * alone["sd"]
    flipped = estimates("y ~ exposure + age", strong[0], -10 * strong[1]).loc["exposure"]
    assert_allclose(10 * flipped[["mean", "sd"]], [-joint["mean"], joint["sd"]], rtol=0.05)
    assert [x.get_text() for x in effect.plot().axes[0].get_yticklabels()] == list(effect.estimates)


def test_scatter_of_another_cause_is_not_put_down_to_the_exposure(strong):
    people, draws = strong
    truth, others = exposures("dense", np.random.default_rng(9), len(people))
    people = people.assign(y=people["y"] + 6 * (truth - others.mean(axis=1)))
    effect = aq.health_effect("y ~ exposure + age", people, draws)
    assert effect.method == "calibration" and "may be missing" in effect.notes[0]


def test_overdispersed_counts_get_wider_intervals():
    people, _ = cohort("poisson")
    people["y"] = np.random.default_rng(0).negative_binomial(2, 1 / (1 + 5 * np.exp(people["age"])))
    model = sm.GLM(people["y"], sm.add_constant(people[["truth", "age"]]), sm.families.Poisson())
    effect = aq.health_effect("y ~ exposure + age", people, people["truth"], "poisson")
    assert_allclose(effect.summary()["sd"], model.fit(scale="X2").bse, rtol=1e-4)
    assert "times as much" in effect.notes[0]


def test_an_effect_becomes_a_risk():
    effect = aq.health_effect(FORMULAS["cox"], *cohort("cox"), "cox")
    risk, row = effect.risk(per=2, above=5), effect.summary().loc["exposure"]
    assert_allclose(np.log([risk.ratio, *risk.interval]), 2 * row[["mean", "lower", "upper"]])
    with pytest.raises(aq.InputError, match="stands alone"):
        aq.health_effect("y ~ exposure * age", *cohort("poisson"), "poisson").risk()


def test_people_are_matched_by_their_labels():
    people, draws = cohort("poisson")
    expected = estimates("y ~ exposure", people, draws, "poisson")
    labels = np.random.default_rng(0).permutation(len(people))
    draws = draws.set_axis(pd.Index(labels, name="person")).sort_index()
    for table in (
        people.assign(person=labels),
        people.assign(Person=[f"{x:04d}" for x in labels]),
        people.set_axis(labels),
    ):
        assert_allclose(estimates("y ~ exposure", table, draws, "poisson"), expected)
    with pytest.raises(aq.InputError, match=r"no row for row 2 .* 'person'"):
        aq.health_effect("y ~ exposure", people.assign(person=labels), draws.drop(labels[2]))


def test_it_takes_a_fits_cohorts_and_areas(fit, study):
    rng = np.random.default_rng(0)
    homes = aq.simulate.network(study.region, 150).assign(person=range(150), start=2024, end=2024)
    people = pd.DataFrame({"y": rng.normal(study.truth(homes, 2024), 3)})
    row = estimates("y ~ exposure", people, aq.cohort_exposure(fit, homes, n=64)).loc["exposure"]
    assert row["lower"] < 1 < row["upper"]

    homes = homes.assign(district=np.arange(150) // 5, state="East")
    areas = aq.exposure(fit, homes, ["state", "district"], time=[2023, 2024], n=64)
    people = pd.DataFrame({"district": rng.integers(0, 30, 200), "period": 2024, "y": range(200)})
    own = areas.draws("district").xs(2024, level="period").loc[people["district"]].to_numpy()
    assert_allclose(
        estimates("y ~ exposure", people, areas), estimates("y ~ exposure", people, own)
    )


def test_rows_without_an_outcome_or_an_exposure_are_counted():
    people, draws = cohort("normal")
    people.loc[3, "y"], draws.loc[[5, 6]] = np.nan, np.nan
    with pytest.warns(aq.DataWarning) as caught:
        effect = aq.health_effect("y ~ exposure", people, draws, joint=False)
    assert ["row 3" in str(caught[0].message), "(5, 6)" in str(caught[1].message)] == [True, True]
    assert list(effect.left_out) == [3, 5, 6] and effect.rows == len(people) - 3
    with pytest.warns(aq.DataWarning, match="10 draws"):
        aq.health_effect("y ~ exposure", people[7:], draws.iloc[:, :10])


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ age", "normal", "must have the word exposure"),
        ("y ~ exposure", "binomial", "family is 'binomial'"),
        ("age ~ exposure", "poisson", "is not a count"),
        ("y ~ exposure", "bernoulli", "is not 0 or 1"),
        ("log(y + 1) ~ exposure", "poisson", "no transform"),
        ("y ~ exposure + iid(age)", "normal", "no random"),
        ("y ~ exposure + offset(exposure)", "poisson", "offset"),
        ("y ~ exposure + age + I(2 * age)", "normal", r"I\(2 \* age\) is constant, or follows"),
        ("y ~ exposure + gappy", "normal", "'gappy' is missing in row 0"),
        ("y ~ exposure + open('x')", "normal", "not allowed"),
        ("y ~ exposure + strata(old)", "poisson", "go with"),
        ("old ~ exposure + age", "bernoulli", "predict every outcome"),
        ("age ~ exposure + I(2 * age)", "normal", "predict every outcome"),
        ("zero ~ exposure", "poisson", "is 0 in every row"),
        ("Surv(y, zero) ~ exposure", "cox", "is 0 in every row"),
        ("Surv(age, old) ~ exposure", "cox", "is negative"),
        ("Surv(y, y, old) ~ exposure", "cox", "not after the entry"),
        ("Surv(y, old) ~ exposure + old + strata(old)", "cox", "old is constant"),
    ],
)
def test_bad_models_are_refused(formula, family, message):
    people, draws = cohort("poisson")
    people = people.assign(old=1 * (people["age"] > 0), zero=0, gappy=people["age"].shift())
    with pytest.raises(aq.InputError, match=message):
        aq.health_effect(formula, people, draws, family)


def test_bad_draws_are_refused():
    people, draws = cohort("normal")
    for bad, message in (
        (draws.assign(v1="x"), "'v1' of the draws does not hold numbers"),
        (draws.reset_index(names="person"), "the column 'person' among its numbered draws"),
        (draws.mask(draws == draws.iloc[4, 4]), "missing or infinite in row 4"),
        (pd.concat([draws, draws[:1]]), "repeat the labels"),
        (draws.to_numpy().T, "200 rows, and people has 300"),
        ("draws.csv", "draws is a str"),
    ):
        with pytest.raises(aq.InputError, match=message):
            aq.health_effect("y ~ exposure", people, bad)


def test_glasgow(real_data):
    zones = pd.read_csv(real_data / "glasgow_respiratory/counts.csv")
    formula = "observed ~ offset(log(expected)) + jsa + price + exposure"
    table = estimates(formula, zones, zones["pm10"], "poisson")
    assert table.loc["exposure", "mean"] == pytest.approx(0.04174701, abs=5e-9)


def test_houston(real_data):
    people, draws = houston(real_data)
    row = estimates("Y ~ exposure + Z", people, draws(0)).loc["exposure"]
    assert row["lower"] < -2 < row["upper"] < row["lower"] + 1.5 * (2.044 - 1.842)


@pytest.mark.calibration
@pytest.mark.parametrize("family", list(SLOPES))
def test_a_strong_effects_interval_carries_the_error_that_people_share(family):
    """The stronger the effect, the more of its error is the exposure's."""
    trials = 200
    found = effects(family, "dense", trials, people=600, slope=4 * SLOPES[family])
    slack = ERRORS * np.sqrt(0.95 * 0.05 / trials)
    assert abs(found["bias"]) < 0.02 + ERRORS * found["its error"]
    assert found["naive coverage"] < 0.95 - slack < found["coverage"] < 1


@pytest.mark.slow
@pytest.mark.parametrize("network", ["sparse", "lognormal"])
@pytest.mark.parametrize("family", list(SLOPES))
def test_effects_are_unbiased_and_their_intervals_cover(family, network):
    found = effects(family, network, 400)
    assert abs(found["bias"]) < 0.05
    assert 0.92 <= found["coverage"] <= 0.98
