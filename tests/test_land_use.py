"""Land-use regression: its numbers against other libraries', its selection, and its intervals."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from selecting import network
from sklearn.linear_model import QuantileRegressor
from statsmodels.stats.outliers_influence import variance_inflation_factor

import bayesaq as aq
from bayesaq.landuse import screening
from bayesaq.landuse.candidates import by_stem
from bayesaq.landuse.quantiles import quantile_regression, sandwich
from bayesaq.landuse.repeats import Repeats


@pytest.fixture(scope="module")
def sites():
    return network(60, 8)


COLUMNS = [f"x{k}" for k in range(8)]


@given(
    st.integers(0, 999), st.integers(6, 40), st.integers(0, 3), st.integers(1, 99), st.booleans()
)
def test_the_interior_point_reaches_the_simplex_optimum(seed, rows, columns, percent, tied):
    rng, level = np.random.default_rng(seed), percent / 100
    x = np.column_stack(
        [np.ones(rows), rng.normal(size=(rows, columns)) * [1, 1e6, 1e-4][:columns]]
    )
    y = rng.standard_t(2, rows).round(0 if tied else 9)
    residuals = y - x @ quantile_regression(x, y, np.array([level]))[0]
    dual = optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(columns + 1), bounds=(level - 1, level))
    assert_allclose(residuals @ (level - (residuals < 0)), -dual.fun, atol=1e-7)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.77])
def test_a_quantile_matches_scikit_learn_and_statsmodels(sites, level):
    fit = aq.LandUseRegression("y", sites, COLUMNS, level).fit()
    x, found = sites[fit.covariates], fit.summary()["mean"]
    exact = QuantileRegressor(quantile=level, alpha=0).fit(x, sites["y"])
    assert_allclose(found, [exact.intercept_, *exact.coef_], atol=1e-7)
    assert_allclose(found, sm.QuantReg(sites["y"], sm.add_constant(x)).fit(level).params, atol=2e-3)
    assert_allclose(fit.paths().loc[level], fit.summary(), rtol=1e-6)
    for statistic in ("mean", "median"):
        assert_allclose(fit.predict()[statistic], exact.predict(x), atol=1e-6)


def test_least_squares_and_its_intervals_match_statsmodels(sites):
    train, test = sites[:19], sites[19:]
    fit = aq.LandUseRegression("y", train, COLUMNS[:3], select=False).fit()
    ols = sm.OLS(train["y"], sm.add_constant(train[COLUMNS[:3]])).fit()
    assert fit.widening == 1
    assert_allclose(fit.summary(), np.column_stack([ols.params, ols.bse, ols.conf_int()]))
    wanted = ols.get_prediction(sm.add_constant(test[COLUMNS[:3]])).summary_frame()
    found = fit.predict(test, target="measurement")[["mean", "lower", "upper"]]
    assert_allclose(found, wanted[["mean", "obs_ci_lower", "obs_ci_upper"]], atol=2e-3)


def test_percentiles_never_cross_though_their_lines_do(sites):
    fit, far = aq.LandUseRegression("y", sites, COLUMNS, "all").fit(), sites.assign(x0=4 * sites.x0)
    lines = fit.paths()["mean"].unstack()
    raw = sm.add_constant(far[fit.covariates]).to_numpy() @ lines[["Intercept", *fit.covariates]].T
    assert (np.diff(raw) < -0.1).any()
    assert_allclose(fit.percentiles(far), np.sort(raw))
    assert_allclose(fit.predict(far)["mean"], np.mean(raw, axis=1))


def test_buffers_are_known_by_their_names():
    names = ["road_100", "road_500", "imp_a1km", "imp_a2km", "x1", "x2", "t_9", "t_10"]
    names += ["cmaq_PM10", "cmaq_PM25"]
    groups = by_stem(names)
    assert (groups.pop("road"), groups.pop("imp_a")) == (names[:2], names[2:4])
    assert list(groups) == names[4:]
    assert len(by_stem([f"noise_{k}" for k in range(350)])) == 350


def test_one_buffer_is_kept_and_copies_and_constants_are_not(sites):
    data = sites.assign(
        road_100=sites.x0 + 2 * sites.x5, road_500=sites.x0, copy=3 * sites.x0, flat=0.1
    )
    model = aq.LandUseRegression("Y", data, ["road_100", "ROAD_500", "road_500", "copy", "flat"])
    assert model.fit().covariates in (["road_500"], ["ROAD_500"])
    model = model.like(covariates=["road_100", "road_500", "copy", "flat", "x1"])
    assert model.fit().covariates == ["road_500", "x1"]
    table = model.single_variables()
    assert list(table.index[table["kept"]]) == ["road", "x1"]
    assert_allclose(table.loc["x1", "p_value"], stats.pearsonr(data.x1, data.y).pvalue)


@given(st.integers(0, 999), st.integers(8, 30))
def test_the_screens_hold_with_more_variables_than_sites(seed, rows):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, 50)) + rng.normal(size=(rows, 50))
    y, owners = x[:, 0] + x[:, 1] + rng.normal(size=rows), np.arange(50) // 2
    kept = screening.screen(x, y, owners, rows, 0.05, 4)
    assert len(set(owners[kept])) == len(kept) <= rows / 4
    for position, k in enumerate(kept, 1):
        assert stats.pearsonr(x[:, k], y).pvalue <= 0.05
        assert abs(np.corrcoef(x[:, k], y)[0, 1]) >= abs(np.corrcoef(x[:, k ^ 1], y)[0, 1])
        assert variance_inflation_factor(sm.add_constant(x[:, kept]), position) < 4


def test_a_single_variable_chooses_its_buffer_without_the_site(sites):
    data, errors = sites[:19], []
    for k in data.index:
        train = data.drop(k)
        name = train[["x4", "x5", "x6"]].corrwith(train.y).abs().idxmax()
        errors.append(np.polyval(np.polyfit(train[name], train.y, 1), data[name][k]) - data.y[k])
    table = aq.LandUseRegression("y", data, {"noise": ["x4", "x5", "x6"]}).single_variables()
    assert_allclose(table.loc["noise", "rmse"], np.sqrt(np.mean(np.square(errors))))


def test_the_comparison_is_cross_validation_of_each_regression(sites):
    model = aq.LandUseRegression("y", sites[:19], COLUMNS)
    comparison = model.compare(n_folds=3, seed=2)
    for name, level in {
        "least squares": None,
        "quantile 0.5": 0.5,
        "best quantile": "best",
    }.items():
        held_out = aq.cross_validate(model.like(quantile=level), n_folds=3, seed=2)
        assert_allclose(comparison.predictions[name], held_out.predictions["median"], atol=1e-5)
        assert_allclose(comparison.scores.loc[name], held_out.scores[["r2", "rmse", "mae"]], 1e-5)


def test_noise_covariates_add_no_skill_and_widen_the_intervals():
    data = network(100, 352)
    noise = aq.LandUseRegression("y", data, [f"x{k}" for k in range(2, 352)])
    scores = aq.cross_validate(noise, n_folds=5).scores
    assert (
        scores["r2"] < aq.cross_validate(noise.like(covariates=[]), n_folds=5).scores["r2"] + 0.02
    )
    assert noise.fit().widening > 1.2
    assert scores["coverage"] > 0.88


def test_a_recipe_computes_only_what_was_kept_for_maps_and_transects(sites, tmp_path):
    rng, crs = np.random.default_rng(1), sites.crs
    ends = rng.uniform(-20e3, 120e3, (2, 60, 2, 2)) + np.array([4e5, 5e6])
    roads, rivers = (gpd.GeoDataFrame(geometry=shapely.linestrings(x), crs=crs) for x in ends)
    recipe = aq.Recipe(roads=aq.gis.length(roads, [2, 5, 10]), rivers=aq.gis.length(rivers, 3))
    data = sites.assign(y=recipe(sites)["roads_5000"] + sites.x7)
    model = aq.LandUseRegression("y", data, recipe)
    model.fit().save(tmp_path / "fit.nc")
    fit = aq.load(tmp_path / "fit.nc")
    assert fit.model.recipe.columns == ["roads_5000"]
    assert_allclose(fit.predict(sites[["geometry"]].to_crs(4326))["mean"], fit.predict()["mean"])
    with pytest.raises(aq.InputError, match="layer of 'roads_5000' has no data for row 0"):
        fit.predict(gpd.GeoDataFrame(geometry=[shapely.Point(80, 40)], crs=4326))

    # The data's own column must not be fitted, with the recipe's then mapped.
    assert_allclose(aq.LandUseRegression("y", recipe(data).round(2), recipe).x, model.x, atol=0.01)
    with pytest.raises(aq.InputError, match="its own column 'roads_5000'"):
        aq.LandUseRegression("y", data.assign(ROADS_5000=1000 * model.x[:, 1]), recipe)
    joined = aq.LandUseRegression("y", data, [recipe, {"roads": "x7"}])
    assert set(joined.covariates) == {*recipe.columns, "x7"}

    maps = model.compare_maps([0.9], resolution=5)
    assert 0 < maps.maps["least squares"]["extrapolated"].mean() < 0.5
    assert maps.differences.mean() > 0.5
    x, y = (maps.fitted[axis].data[8:13] for axis in "xy")
    line = gpd.GeoSeries([shapely.linestrings([x[0], x[-1]], [y[0], y[0]])], crs=crs)
    along = maps.transects(line.to_crs(4326)).loc[0]
    assert_allclose(along.index, [0, 5, 10, 15, 20], atol=1e-6)
    assert_allclose(along["quantile 0.9"], maps.fitted[1].sel(x=x, y=y[0]))
    with pytest.raises(aq.InputError, match="misses the map"):
        maps.transects(line.translate(1e6))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": 50}, "between 0 and 1"),
        ({"quantile": "median"}, "'all', 'best'"),
        ({"quantile": "all", "field": True}, "one quantile"),
        ({"covariates": ["x0", "x1", "X0"], "select": False}, "'X0' are constant, a combination"),
        ({"max_vif": 1}, "max_vif"),
    ],
)
def test_bad_options_are_named(sites, options, message):
    with pytest.raises(aq.InputError, match=message):
        aq.LandUseRegression("y", sites, **options)


@pytest.mark.calibration
@pytest.mark.parametrize("rows", [19, 48, 200])
def test_the_paths_intervals_cover(rows):
    rng, levels, covered = np.random.default_rng(0), np.array([0.05, 0.25, 0.5, 0.9]), []
    for _ in range(400):
        x = np.column_stack([np.ones(rows), rng.random((rows, 3))])
        y = (1 + 2 * x[:, 1]) * rng.normal(size=rows)
        lines = quantile_regression(x, y, levels)
        sds = [
            np.linalg.norm(sandwich(x, y - x @ b, p, Repeats(np.eye(x.shape[1]), rows))[1])
            for b, p in zip(lines, levels, strict=True)
        ]
        errors = lines[:, 1] - 2 * stats.norm.ppf(levels)
        covered.append(np.abs(errors / sds) < stats.t.ppf(0.975, rows - 4))
    print(rows, shares := np.mean(covered, axis=0))
    assert shares.min() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("quantile", [None, 0.5])
def test_a_field_adds_skill_and_survives_saving(quantile, tmp_path):
    data = network(260, 8, field=3).rename(columns={"x0": "road length"})
    train, test, columns = data[:60], data[60:], ["road length", *COLUMNS[1:]]
    fit = aq.LandUseRegression("y", train, columns, quantile, field=True).fit(seed=1)
    found, plain = (
        fit.predict(test),
        fit.model.like(field=False, bayesian=False).fit().predict(test),
    )
    assert (found["mean"] - test.y).std() < 0.9 * (plain["mean"] - test.y).std()
    assert quantile or test.y.between(found["lower"], found["upper"]).mean() > 0.88
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(aq.load(tmp_path / "fit.nc").predict(test), found)


@pytest.mark.parametrize("quantile", [None, 0.75, "all"])
def test_years_that_agree_add_no_certainty(sites, quantile):
    tables = (pd.concat([sites[:41].assign(year=k) for k in range(n)]) for n in (1, 3))
    once, thrice = (aq.LandUseRegression("y", x, ["x0", "x1"], quantile).fit() for x in tables)
    assert_allclose(thrice.summary(), once.summary(), rtol=0.01)
    assert_allclose(thrice.predict(sites)["sd"], once.predict(sites)["sd"], rtol=0.01)


def test_several_years_have_the_errors_of_a_mixed_model(sites):
    import statsmodels.api as sm

    years = pd.concat([sites.assign(year=2000 + k) for k in range(5)])
    years["y"] += np.random.default_rng(1).normal(size=len(years))
    model = aq.LandUseRegression("y", years, ["x0", "x1", "year"], select=False)
    assert "5 times pooled" in repr(model)
    design = np.column_stack([np.ones(len(years)), model.x])
    mixed = sm.MixedLM(model.values, design, years.index.to_numpy()).fit()
    assert_allclose(model.fit().summary()["sd"], mixed.bse_fe, rtol=0.02)


@pytest.mark.calibration
def test_a_posterior_of_several_years_has_a_site_effect(sites):
    years = pd.concat([sites] * 4)
    years["y"] += np.random.default_rng(1).normal(0, 0.3, len(years))
    model = aq.LandUseRegression("y", years, ["x0", "x1"])
    sampled, plain = model.like(bayesian=True).fit(), model.fit()
    assert_allclose(sampled.summary()["sd"][:3], plain.summary()["sd"], rtol=0.1)
    assert sampled.converged
    assert "iid_sd" in sampled.idata.posterior
    assert not hasattr(plain, "idata")


def test_a_fold_drops_a_covariate_that_is_constant_in_it(sites):
    data = sites.assign(kerb=np.arange(len(sites)) == 3)
    model = aq.LandUseRegression("y", data, ["x0", "x1", "kerb"], select=False)
    assert aq.cross_validate(model, n_folds=3).scores["r2"] > 0.7


def test_the_response_is_one_column_and_a_namesake_may_predict_it(sites):
    with pytest.raises(aq.InputError, match="list the others in covariates"):
        aq.LandUseRegression("y ~ x0", sites)
    model = aq.LandUseRegression("y", sites.assign(Y=sites["x0"]), {"x2", "Y", "x1"})
    assert model.covariates == ["Y", "x1", "x2"]


def test_a_tail_quantile_of_few_sites_has_no_wild_error():
    for seed in range(40):
        fit = aq.LandUseRegression("y", network(12, 2, seed=seed), ["x0", "x1"], 0.9, select=False)
        assert fit.fit().summary().loc["Intercept", "sd"] < 8  # The true error is about 0.5.


@pytest.mark.parametrize("quantile", [None, 0.9])
def test_few_sites_under_a_logarithm_have_a_sane_mean(quantile):
    for seed in range(10):
        data = network(30, 2, seed=seed)
        model = aq.LandUseRegression("log(y)", data[:6], ["x0"], quantile, select=False)
        found = model.fit().predict(data[6:]).query("not extrapolated")
        assert (found["mean"] < found["upper"]).all()
