from itertools import combinations

import numpy as np
import oracle
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import bayesaq as aq

DATA = oracle.network(sites=9).drop_duplicates(["site", "t"])


def test_a_variogram_is_half_the_mean_squared_difference_at_the_same_time():
    pairs = pd.DataFrame(
        [
            (
                a.t,
                np.hypot(a.x - b.x, a.y - b.y),
                abs(a.x - b.x) > abs(a.y - b.y),
                (a.z - b.z) ** 2 / 2,
            )
            for a, b in combinations(DATA.itertuples(), 2)
            if a.t == b.t
        ],
        columns=["t", "distance", "eastward", "half"],
    ).query("distance <= 30")
    bins = np.ceil(pairs["distance"] / 10)
    for options, key in (
        ({}, 0 * bins),
        ({"by": "t"}, pairs["t"]),
        ({"directions": 2}, pairs["eastward"]),
    ):
        ours, groups = (
            aq.variogram(DATA, "z", bins=3, max_distance=30, **options).bins,
            pairs.groupby([key, bins]),
        )
        assert_allclose(ours["semivariance"], groups["half"].mean())
        assert_allclose(ours["pairs"], groups.size())


def test_the_fitted_curve_finds_the_field():
    study = aq.simulate.study(80, 150, range=40, sd=0.3, rho=0.05, noise_sd=0.1, seed=1)
    result = aq.variogram(study.monitors.query("instrument == 1"), "log(pm10)")
    assert_allclose(result.curves.iloc[0], [40, 0.3, 0.1], rtol=0.15)
    assert len(result.plot().axes[0].lines) == 1


def test_trends_and_autocorrelations_match_statsmodels():
    monitors = aq.simulate.study(15, 30, seed=2).monitors
    result = aq.time_trends(monitors, "log(pm10)")
    medians = np.log(monitors["pm10"]).groupby(monitors["year"]).median()
    for name, degree in (("linear", 1), ("quadratic", 2)):
        fit = sm.OLS(medians.to_numpy(), np.vander(np.arange(30) - 14.5, degree + 1, True)).fit()
        assert_allclose(result.series[name], fit.fittedvalues)
        assert_allclose(
            result.summary.loc[name, ["r2", "slope", "p_value"]],
            [fit.rsquared, fit.params[1], fit.pvalues[-1]],
        )
        assert_allclose(result.acf[name], sm.tsa.acf(fit.resid, nlags=15)[1:])
        assert_allclose(result.pacf[name], sm.tsa.pacf(fit.resid, 15, "ywm")[1:])
    assert (
        result.summary["r2"]["rw1"]
        > result.summary["r2"]["linear"]
        <= result.summary["r2"]["rw2"] + 1e-3
    )
    assert len(result.plot().axes) == 12


@pytest.mark.parametrize("dated", [False, True])
def test_network_plots(study, dated):
    data = study.monitors
    if dated:
        data = data.assign(date=pd.to_datetime(data["year"].astype(str))).drop(columns="year")
    timeline = aq.plot_timeline(data, "pm10").axes[0]
    assert sorted(label.get_text() for label in timeline.get_yticklabels()) == sorted(
        set(data["site"])
    )
    assert timeline.collections[0].get_array().count() == len(
        study.monitors.drop_duplicates(["site", "year"])
    )
    legend = aq.plot_boxes(data, "log(pm10)").axes[0].get_legend()
    assert [text.get_text() for text in legend.texts] == ["site mean", "instrument"]


def test_too_little_data_is_explained():
    with pytest.raises(aq.InputError, match="at least 5 times"):
        aq.time_trends(DATA[DATA["t"] < 3], "z")
    with pytest.raises(aq.InputError, match="no time column was found"):
        aq.variogram(DATA.rename(columns={"t": "when"}), "z")
    with pytest.raises(aq.InputError, match="No two sites"):
        aq.variogram(DATA, "z", max_distance=0.01)
