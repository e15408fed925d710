"""``spacetime()`` and ``space()`` find what simulated data hold, and no more."""

import numpy as np
import oracle
import pandas as pd
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose
from scipy import linalg, stats

import bayesaq as aq
from bayesaq.adaptation.blocks import Blocks, geometry_of
from bayesaq.adaptation.sampled_likelihood import SampledLikelihood
from bayesaq.adaptation.tails import fit_tails
from bayesaq.algebra.mixtures import scale_factors
from bayesaq.model.adaptive.adapting import adapt
from bayesaq.model.planning import FitRequest
from bayesaq.prediction import interpolated
from bayesaq.prediction.averages import Averages, field_of
from bayesaq.programs.running import replay, starts

pytestmark = pytest.mark.usefixtures("short_chains")


def network(seed, sites, times, fields, east=0.0, season=0.0, step="14D", df=np.inf):
    """``fields`` are (sd, range, rho). But for the first, log sds rise eastward by ``east``."""
    rng = np.random.default_rng(seed)
    xy, t = oracle.ORIGIN + rng.uniform(0, 200, (sites, 2)), np.arange(times)
    dates = pd.date_range("2020-01-01", periods=times, freq=step)
    across = east * (xy[:, :1] - oracle.ORIGIN[0] - 100) / 200
    sds = np.exp(across + season * np.cos(2 * np.pi * dates.day_of_year.to_numpy() / 365))

    def field(sd, range_, rho):
        roots = (
            linalg.cholesky(x, lower=True)
            for x in (oracle.matern(xy, range_), linalg.toeplitz(rho**t))
        )
        return sd * next(roots) @ rng.normal(size=sds.shape) @ next(roots).T

    first, *others = (field(*each) for each in fields)
    noise = 0.15 * rng.normal(size=sds.shape) if np.isinf(df) else rng.standard_t(df, sds.shape)
    z = 3 + first + sds * (sum(others) + noise) + rng.normal(0, 0.1, (sites, 1))
    site, time = np.divmod(np.arange(z.size), times)
    columns = {"site": site, "x": xy[site, 0], "y": xy[site, 1], "date": dates[time]}
    return oracle.points(pd.DataFrame(columns | {"z": z.ravel(), "true_sd": sds.ravel()}))


def adaptation_of(formula, data, **options):
    model = aq.Model(formula, data, **options)
    return adapt(model.specification, FitRequest()).training.adaptation


@pytest.fixture(scope="module")
def rich():
    """A broad, slow field, and a fine, fast one that is larger in the east and in winter."""
    data = network(1, 110, 26, [(0.8, 300, 0.9), (0.4, 25, 0.1)], east=1.4, season=0.35)
    seen, new = data[data["site"] < 70], data[data["site"] >= 70]
    return aq.Model("z ~ spacetime(date)", seen).fit(1), new


def test_two_scales_and_a_varying_sd_are_found(rich):
    fit, new = rich
    middle = fit.summary()["mean"]
    assert fit.converged
    assert 150 < middle["matern_range"] < 600
    assert 12 < middle["matern2_range"] < 50
    assert middle["matern2_rho"] < 0.3 < 0.8 < middle["matern_rho"]
    assert np.corrcoef(np.log(fit.sd_factors(new)), np.log(new["true_sd"]))[0, 1] > 0.9
    said = fit.statement
    assert all(each in said for each in ("two scales", "toward the east", "follows the season"))
    assert fit.findings[0] in repr(fit)
    assert fit.plot_sd().axes[0].get_title() == "Where the sd is larger"


def test_intervals_hold_in_the_west_and_in_the_east(rich):
    fit, new = rich
    found = fit.predict(new, target="measurement")
    covered = new["z"].between(found["lower"], found["upper"])
    assert covered.groupby(new["true_sd"] > 1).mean().between(0.915, 0.98).all()


def test_the_present_terms_still_add_up(rich):
    fit, new = rich
    assert list(fit.terms) == ["fixed", "rw1", "static", "matern", "site", "drift"]
    parts = sum(fit.predict(new[:30], term=name)["mean"] for name in fit.terms)
    assert_allclose(parts, fit.predict(new[:30])["mean"], atol=1e-6)


def covariance(fit, table, values):
    """That of the adapted model's terms and of its noise, written out in full."""
    xy, t = table[["x", "y"]].to_numpy(), (table["date"] - pd.Timestamp("2020-01-01")).dt.days / 14
    lags, same = np.abs(t.to_numpy()[:, None] - t.to_numpy()), (xy[:, None] == xy).all(axis=2)
    rows, form = fit.specification.encode(table), fit.specification.training.adaptation.form
    still, moving = (np.outer(*[rows.loading(key)] * 2) for key in sorted(rows.loadings))
    walk = np.minimum.outer(np.arange(26), np.arange(26)).astype(float)
    walk += walk.mean() - walk.mean(axis=0) - walk.mean(axis=1)[:, None]
    total = values["rw1_sd"] ** 2 * walk[np.ix_(*[t.astype(int)] * 2)]
    total += values["site_sd"] ** 2 * still * same
    for scale, k in enumerate(["", "2"], 1):
        field, memory = (
            oracle.matern(xy, values[f"matern{k}_range"]),
            values[f"matern{k}_rho"] ** lags,
        )
        varies = scale not in form.common
        total += values[f"static{k}_sd"] ** 2 * field * still**varies
        total += values[f"matern{k}_sd"] ** 2 * field * memory * moving**varies
        total += values[f"drift{k}_sd"] ** 2 * same * memory * moving
    return total, values["noise_sd"] ** 2 * np.diag(moving)


@pytest.fixture(scope="module")
def known(rich):
    """The adapted model at one value of its hyperparameters, with those by name."""
    fit = rich[0]
    sampled = fit.hyperparameters.median()
    predictive = fit.inference.predictive_at(sampled.to_numpy()[None].repeat(8, 0), thinned=False)
    return predictive, dict(fit.summary()["mean"]) | dict(sampled)


def test_predictions_equal_a_dense_oracle(rich, known):
    (fit, new), (predictive, values) = rich, known
    data, new, count = fit.model.data, new[::97], len(fit.model.data)
    terms, noise = covariance(fit, pd.concat([data, new]), values)
    whole = terms + np.diag(noise) + 25 * data["z"].var(ddof=0)
    weights = linalg.solve(whole[:count, :count], whole[:count, count:], assume_a="pos")
    variances = np.diag(whole[count:, count:] - whole[count:, :count] @ weights)
    mean, sd = predictive.measurements(fit.specification.encode(new)).moments()
    assert_allclose(mean, data["z"].mean() + (data["z"] - data["z"].mean()) @ weights, atol=3e-3)
    assert_allclose(sd, np.sqrt(variances), rtol=0.01)


def test_averages_over_time_follow_the_varying_sd(rich, known):
    fit, values = rich[0], known[1] | {"rw1_sd": 0, "site_sd": 0, "drift_sd": 0, "drift2_sd": 0}
    problem, table = fit.specification.problem, fit.model.data[: 3 * 26]
    weights = np.random.default_rng(0).dirichlet(np.ones(26), 3)
    places = problem.rows.places[: len(table) : 26]
    averages = Averages(problem, field_of(problem), places, np.arange(26), weights)
    summing = linalg.block_diag(*weights)
    expected = summing @ covariance(fit, table, values)[0] @ summing.T
    assert_allclose(averages.prior(known[0].points[0].terms), expected, rtol=2e-3)


def test_interpolated_maps_follow_the_varying_sd(rich, known):
    fit, predictive = rich[0], known[0]
    xy = oracle.ORIGIN + np.random.default_rng(0).uniform(150, 158, (200, 2))
    table = pd.DataFrame(xy, columns=["x", "y"]).assign(date=pd.Timestamp("2020-01-15"))
    rows = fit.specification.encode(oracle.points(table))
    layer = interpolated.Interpolated(predictive, interpolated.squares_for(predictive, 1e9, 0))
    assert layer.squares
    mean, sd = predictive.mixture(rows, "concentration").moments()
    for which, tile in predictive.mix(layer.tile_moments(rows, predictive.whole), "concentration"):
        assert np.abs(np.array(tile.moments()) - [mean[which], sd[which]]).max() < 0.02 * sd.min()
    draws = layer.areal_draws(rows, np.arange(128), 0, False)
    assert_allclose(draws.std(axis=0).mean(), sd.mean(), rtol=0.08)


def test_an_adapted_fit_is_saved_whole(rich, known, tmp_path):
    fit, new = rich
    fit.save(tmp_path / "fit.nc")
    loaded = aq.load(tmp_path / "fit.nc")
    assert loaded.findings == fit.findings
    assert loaded.model.unfitted.adapts
    again = loaded.inference.predictive_at(
        fit.hyperparameters.median().to_numpy()[None].repeat(8, 0)
    )
    before = known[0].measurements(fit.specification.encode(new[:20]))
    assert_allclose(again.measurements(loaded.specification.encode(new[:20]))[:2], before[:2])


@pytest.mark.calibration
def test_no_choice_sees_the_fold_that_it_predicts():
    data = network(2, 24, 16, [(0.6, 150, 0.8)], df=2.5)
    folds, found = (data["site"] < 2).to_numpy(), []
    splitter = type(
        "Once", (), {"split": lambda *_: [(np.flatnonzero(~folds), np.flatnonzero(folds))] * 2}
    )
    for scale in (1, 30):
        changed = data.assign(z=np.where(folds, scale * data["z"], data["z"]))
        result = aq.cross_validate(aq.Model("z ~ spacetime(date)", changed), splitter())
        assert set(result.folds["method"]) == {"readapted"}
        found.append(result.predictions[["mean", "lower"]])
    assert_allclose(*found, rtol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_data_from_one_scale_keep_the_plain_terms(seed):
    assert adaptation_of("z ~ spacetime(date)", network(seed, 25, 30, [(0.6, 90, 0.7)])).is_plain


def test_the_formula_has_the_last_word():
    data = network(1, 40, 26, [(0.8, 300, 0.9), (0.4, 25, 0.1)], east=1.4)
    assert adaptation_of("z ~ spacetime(date, scales=1, varying=False)", data) is None
    assert adaptation_of("z ~ spacetime(date, scales=1, varying=True)", data).form[:4] == (
        1,
        0,
        0,
        1,
    )
    found = adaptation_of(
        "z ~ spacetime(date, scales=2, varying=False)", data, priors={"matern2_rho": 0.2}
    )
    assert found.form == (2, False, False, False, ())
    assert "matern2_rho" not in found.fixed


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("spacetime(date, scales=4)", "scales from 1 to 3"),
        ("spacetime(date, varying='yes')", "varying=True or False"),
        ("space(anisotropic='no')", "anisotropic=True or False"),
        ("space(date)", "takes no column"),
        ("space():ar1(date)", "covariates only"),
        ("x:space(varying=True)", "cannot vary"),
    ],
)
def test_bad_options_are_refused(terms, message):
    with pytest.raises(aq.InputError, match=message):
        aq.Model(f"z ~ {terms}", network(0, 5, 4, [(1, 50, 0.5)]))


def test_a_survey_shows_its_direction():
    rng = np.random.default_rng(3)
    xy = oracle.ORIGIN + rng.uniform(0, 100, (400, 2))
    root = linalg.cholesky(oracle.shaped(xy, 25, 1, 4, 45) + 0.01 * np.eye(400), lower=True)
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "z": root @ rng.normal(size=400)})
    found = adaptation_of("z ~ space()", oracle.points(table))
    axes = found.fixed["matern_axial"] + 1j * found.fixed["matern_diagonal"]
    assert found.form.scales == 1
    assert abs(axes - 1j * np.log(4)) < 0.3


def test_a_sample_of_one_block_has_the_exact_likelihood_and_score():
    data = network(4, 6, 4, [(0.6, 90, 0.7)]).assign(u=lambda x: np.sin(np.arange(len(x))))
    model = aq.Model("z ~ u + spacetime(date)", data, mesh="exact").specification
    begin, problem = starts(model.program), model.problem
    here = replay(model.program, begin)
    likelihood = SampledLikelihood(problem, Blocks.ordered(geometry_of(problem), 100), here, 100)
    nearby = [replay(model.program, begin | {name: begin[name] + 1e-6}) for name in begin]
    at = likelihood(here)
    differences = [(likelihood(each).log_likelihood - at.log_likelihood) / 1e-6 for each in nearby]
    assert_allclose(likelihood.derivatives(at, nearby, 1e-6)[0], differences, rtol=2e-3, atol=2e-3)

    xy, t = data[["x", "y"]].to_numpy(), np.tile(np.arange(4), 6)
    walk = -np.abs(np.arange(4)[:, None] - np.arange(4)) / 2
    walk = (np.eye(4) - 1 / 4) @ walk @ (np.eye(4) - 1 / 4)
    field, memory = (
        oracle.matern(xy, begin["matern_range"]),
        begin["matern_rho"] ** np.abs(t[:, None] - t),
    )
    same, design = (xy[:, None] == xy).all(axis=2), problem.rows.fixed
    parts = {"rw1": walk[np.ix_(t, t)], "static": field, "matern": field * memory, "site": same}
    parts |= {"drift": same * memory, "noise": np.eye(24)}
    total = sum(begin[f"{name}_sd"] ** 2 * each for name, each in parts.items())
    mean, root = (design @ each for each in here.coefficients)
    expected = stats.multivariate_normal(mean, total + root @ root.T).logpdf(data["z"])
    assert_allclose(at.log_likelihood - 12 * np.log(2 * np.pi), expected, atol=2e-3)


@given(strategies.floats(0.3, 0.8), strategies.integers(0, 99))
def test_the_weight_of_the_tails_is_recovered(tails, seed):
    rng = np.random.default_rng(seed)
    errors = rng.choice(scale_factors(tails), 4000) * rng.normal(size=4000)
    assert abs(fit_tails(errors, np.arange(4000) % 50) - tails) < 0.09
    assert fit_tails(rng.normal(size=4000), np.arange(4000) % 50) == 0


def test_draws_have_the_heavy_tails_of_the_intervals():
    data = network(5, 14, 30, [(0.2, 150, 0.8)], df=2.5)
    fit = aq.Model("z ~ spacetime(date)", data[data["site"] > 0], mesh="exact").fit(
        1, method="mode"
    )
    assert "heavier tails" in fit.statement
    draws = fit.draws(data[:4], 4000, target="measurement").to_numpy()
    for level in (0.5, 0.95):
        found = fit.predict(data[:4], target="measurement", level=level)
        inside = (found["lower"].to_numpy() < draws) & (draws < found["upper"].to_numpy())
        assert abs(inside.mean() - level) < 0.015

    # Those tails are each place's own, so a mean over places has none.
    places = data[data["date"] == data["date"].min()][["geometry"]].translate(3000, 0)
    means = aq.exposure(fit, places.to_frame("geometry"), time=data["date"].min(), n=4000).draws()
    assert abs(means.iloc[0].kurt()) < 0.3
