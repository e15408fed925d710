"""Figures: their axes, colours, overlays and landmarks. The maps are built by hand."""

import geopandas as gpd
import numpy as np
import numpyro
import pandas as pd
import pyproj
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import colors, pyplot
from matplotlib.path import Path
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import stats

import bayesaq as aq
from bayesaq import terms
from bayesaq.geography.grids import Grid
from bayesaq.geography.landmarks import Landmarks
from bayesaq.geography.plane import Plane, as_crs, as_xy
from bayesaq.inference.marginal_priors import densities, marginal_priors
from bayesaq.plots.canvas import bulk, panels
from bayesaq.plots.posterior import plot_posterior
from bayesaq.plots.scales import ColourScale
from bayesaq.runtime.wording import short

TURIN = gpd.GeoSeries([shapely.box(6.8, 44.2, 9.4, 46)], crs=4326)


@pytest.fixture(scope="module")
def surface():
    """A mean that rises to the east and with the years, and an sd that rises to the north."""
    found = Grid.over(TURIN, 10, Plane(as_crs(32632))).dataset()
    found = found.assign_coords(time=[2020, 2021])
    north, east = np.meshgrid(*(np.linspace(0, 1, found.sizes[k]) for k in "yx"), indexing="ij")
    mean, axes = np.array([11 + 20 * east, 21 + 20 * east]), ("time", "y", "x")
    found["mean"] = axes, mean, {"units": "ug/m3"}
    found["sd"] = axes, mean * (0.1 + 0.3 * north)
    return found.assign_attrs(quantity="pm25", target="concentration", scale="data")


def view(longitude, latitude, km):
    crs = as_crs(f"+proj=laea +lon_0={longitude} +lat_0={latitude} +datum=WGS84")
    return Landmarks(Plane(crs), (-500 * km, -500 * km, 500 * km, 500 * km))


def is_land(landmarks, longitude, latitude):
    point = pyproj.Proj(landmarks.plane.crs)(longitude, latitude)
    return sum(Path(as_xy(ring)).contains_point(point) for ring in landmarks.land) % 2 == 1


def test_a_map_draws_in_the_callers_axes_with_classes_and_a_title(surface):
    figure, (ax, other) = pyplot.subplots(1, 2)
    options = {"levels": [5, 10, 15, 25], "cmap": "viridis", "title": "$5 or $6"}
    assert aq.plot_map(surface, statistics=["mean"], ax=ax, **options) is ax
    assert pyplot.get_fignums() == [figure.number]
    assert not (other.has_data() or figure.get_suptitle() or figure.legends)
    cells = ax.collections[0]
    assert_allclose(cells.get_array(), surface["mean"].sel(time=2021))
    assert (list(cells.norm.boundaries), cells.cmap.name) == ([5, 10, 15, 25], "viridis")
    assert len({cells.to_rgba(x) for x in (1.0, 6.0, 9.0, 11.0, 16.0, 26.0, 99.0)}) == 5
    assert (ax.get_title(), cells.colorbar.ax.get_ylabel()) == (r"\$5 or \$6", "PM2.5 (µg/m³)")
    assert {"Turin", "Milan"} <= {each.get_text() for each in ax.texts}


def test_the_labels_of_degrees_stand_where_their_lines_meet_the_frame(surface):
    ax = aq.plot_map(surface, statistics="mean").axes[0]
    degrees = pyproj.Transformer.from_crs(32632, 4326, always_xy=True).transform
    (left, _), (bottom, _) = ax.get_xlim(), ax.get_ylim()
    assert len(ax.get_xticks()) > 1 and len(ax.get_yticks()) > 1
    for x, text in zip(ax.get_xticks(), ax.get_xticklabels(), strict=True):
        assert f"{round(degrees(1e3 * x, 1e3 * bottom)[0], 2):g}°E" == text.get_text()
    for y, text in zip(ax.get_yticks(), ax.get_yticklabels(), strict=True):
        assert f"{round(degrees(1e3 * left, 1e3 * y)[1], 2):g}°N" == text.get_text()


def test_times_share_a_scale_and_a_style_reaches_the_statistic_it_names(surface):
    figure = pyplot.figure()
    options = {"vmin": 0, "cmap": {"sd": "Greys"}, "landmarks": False}
    assert aq.plot_map(surface, "all", ["mean", "sd"], ax=figure, **options) is figure
    maps = [ax.collections[0] for ax in figure.axes[:4]]
    assert [ax.get_title() for ax in figure.axes] == ["2020", "2021", "2020", "2021", "", ""]
    assert [each.get_clim() for each in maps] == [(0, 45), (0, 45), (0, 18), (0, 18)]
    assert [each.cmap.name for each in maps] == ["YlOrRd", "YlOrRd", "Greys", "Greys"]
    assert not any(ax.texts or ax.lines or ax.artists for ax in figure.axes[:4])


def test_overlays_are_reprojected_and_named(surface):
    towns = gpd.GeoSeries.from_xy([7.7, 20], [45.1, 50], crs=4326)
    overlays = {"sites": towns.to_crs(3857), "zone": (TURIN, {"c": "red"})}
    figure = aq.plot_map(surface, statistics="mean", overlays=overlays, landmarks=False)
    sites, zone = figure.axes[0].lines
    assert_allclose(1000 * sites.get_xydata(), towns.to_crs(32632).get_coordinates())
    assert zone.get_color() == "red"
    assert [each.get_text() for each in figure.legends[0].texts] == ["sites", "zone"]
    assert np.ptp(figure.axes[0].get_xlim()) < 300  # The far one does not widen the view.


@pytest.mark.parametrize("outer", [[], ["black"]])
def test_a_list_gives_each_class_its_colour(outer):
    scale = ColourScale.of("level", [0, 9]).styled(
        [*outer, "red", "blue", *outer], levels=[1, 2, 3]
    )
    found = scale.cmap(scale.norm(np.array([0.5, 1.5, 2.5, 3.5])))
    expected = [*(outer or ["red"]), "red", "blue", *(outer or ["blue"])]
    assert_allclose(found, colors.to_rgba_array(expected))


def test_a_bivariate_map_has_a_hue_for_the_mean_and_fades_with_the_sd(surface):
    figure = aq.plot_map(surface, statistics="bivariate", levels=[25, 35], landmarks=False)
    cells = figure.axes[0].collections[0]
    colours = cells.to_rgba(cells.get_array())[..., :3]
    assert len(np.unique(colours.reshape(-1, 3), axis=0)) == 9
    chroma, lightness = np.ptp(colours, axis=2), colours.mean(axis=2)
    assert (np.diff(chroma, axis=0) <= 1e-9).all() and (chroma[-1] < chroma[0] / 2).all()
    assert (lightness[:, -1] < lightness[:, 0]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": [10, 5]}, "rising order"),
        ({"vmin": 9, "vmax": 3}, "lower one as vmin"),
        ({"cmap": "nice"}, "cmap is 'nice'"),
        ({"cmap": {"mode": "Greys"}}, "A key of cmap"),
        ({"time": [2020, 1999]}, "no time 1999"),
        ({"time": [2020] * 49}, "at most 48"),
        ({"title": ["a", "b"]}, "2 texts, for 1 panel"),
        ({"overlays": gpd.GeoSeries([shapely.Point(1, 2)])}, "overlay has no CRS"),
        ({"landmarks": ["rivers"]}, "'rivers'"),
        ({"ax": "left"}, "give Matplotlib axes"),
    ],
)
def test_a_bad_option_is_named(surface, options, message):
    with pytest.raises(aq.InputError, match=message):
        aq.plot_map(surface, statistics="mean", **options)


def test_breaks_of_a_probability_are_not_percentages():
    with pytest.raises(aq.InputError, match="from 0 to 1"):
        ColourScale.of("probability", [0.5]).styled(levels=[5, 50, 95])


def test_a_skewed_posterior_is_not_drawn_beyond_its_bound():
    draws = np.random.default_rng(0).lognormal(0, 1, (2, 2000))
    (ax,) = plot_posterior({"matern_range": draws}, {}).axes
    assert min(line.get_xdata().min() for line in ax.lines) > 0


def test_a_posterior_is_titled_in_words_over_its_name():
    draws = dict.fromkeys(["matern_range", "temperature_range"], np.arange(20.0).reshape(2, 10))
    axes = plot_posterior(draws, {}, ["temperature_range"]).axes
    assert [(ax.get_title().replace("\n", " "), ax.get_xlabel()) for ax in axes] == [
        ("Range of the Matérn field (km)", "matern_range"),
        ("Coefficient of temperature_range", ""),
    ]


def test_the_legend_and_the_bar_leave_a_callers_map_clear(surface):
    figure, ax = pyplot.subplots(figsize=(4, 8), layout="constrained")
    turin = TURIN.representative_point()
    aq.plot_map(surface, statistics="mean", ax=ax, overlays={"Turin": turin}, landmarks=False)
    figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().y1 < ax.bbox.y0
    assert ax.collections[0].colorbar.ax.bbox.height <= ax.bbox.height + 1


def test_one_axes_is_divided_among_panels_that_are_all_needed():
    figure, (ax, other) = pyplot.subplots(1, 2)
    assert panels(3, 3, (1, 1), other, least=1).axes == [other]
    sheet = panels(3, 3, (1, 1), ax)
    assert sheet.result is ax is sheet.axes[0] and len(figure.axes) == 4
    assert all(each.get_position().x1 < 0.5 for each in sheet.axes)
    with pytest.raises(aq.InputError, match="3 panels, and ax has 2"):
        panels(3, 3, (1, 1), [ax, other])


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(10, 3000), st.integers(-6, 6), st.floats(30, 1e6))
def test_scales_end_at_round_numbers_and_one_outlier_cannot_flatten_them(seed, n, power, size):
    values = np.random.default_rng(seed).uniform(1, 3, n) * 10.0**power
    spoilt = np.append(values, [size * values.max(), np.nan])
    scale = ColourScale.of("level", spoilt)
    assert scale.high < 1.6 * values.max() and scale.extend in ("max", "both")
    assert np.mean((values < scale.low) | (values > scale.high)) <= 0.1 + 1 / n
    assert (scale.ticks[0], scale.ticks[-1]) == (scale.low, scale.high)
    assert f"{scale.ticks[1] - scale.ticks[0]:.3e}"[:5] in ("1.000", "2.000", "5.000")
    assert bulk(spoilt)[1] == values.max()


@pytest.mark.parametrize("values", [[0, 0], [7, 7], [-2, -2], [np.nan]])
def test_a_constant_or_empty_map_has_a_scale(values):
    for kind in ("level", "sd", "difference"):
        scale = ColourScale.of(kind, values)
        assert scale.low < scale.high and scale.extend == "neither"


def test_landmarks_cross_the_date_line_and_the_pole():
    fiji = view(180, -17, 600)
    assert is_land(fiji, 178, -17.8) and not is_land(fiji, -179.5, -16)
    assert "Suva" in set(fiji.towns["name"])
    assert {"178°E", "180°", "178°W"} <= {line.text for line in fiji.graticule}
    chukotka = view(180, 67.2, 100)  # It is all land, so its seam is no coast.
    assert is_land(chukotka, 179.9, 67.2) and is_land(chukotka, -179.9, 67.2)
    assert np.abs(np.concatenate(chukotka.coasts)).min() > 50_000
    assert all(is_land(view(0, -90, 6000), longitude, -87) for longitude in (-170, -5, 5, 170))


def test_lakes_are_not_land_and_the_open_sea_has_no_landmarks():
    assert is_land(lakes := view(-87, 43, 600), -89, 43) and not is_land(lakes, -87, 43)
    sea = view(-40, 30, 200)
    assert not (sea.coasts or sea.borders or len(sea.towns))


def test_no_line_crosses_a_map_of_the_world_that_is_centred_on_the_pacific():
    world = Landmarks(Plane(as_crs(8859)), (-1.8e7, -9e6, 1.8e7, 9e6))
    assert max(np.abs(np.diff(line)).max() for line in world.coasts + world.borders) < 3e5
    assert is_land(world, -100, 40) and is_land(world, 135, -25) and not is_land(world, -150, 0)


@pytest.fixture(scope="module")
def survey(study):
    """Of one pollutant in an agency's table, with a stated prior."""
    data = study.monitors.query("year >= 2023").rename(columns={"pm10": "value"})
    priors = {"noise_sd": 0.3, "east": distributions.Normal(0.1, 0.2)}
    data = data.assign(pollutant="pm25", east=data.geometry.x + 30)
    return aq.Model("log(value) ~ east", data, priors=priors).fit(seed=1)


def test_a_prior_is_drawn_on_its_posteriors_scale(survey):
    ax = survey.plot("east").axes[0]
    (line,) = (each for each in ax.lines if each.get_label() == "prior")
    assert_allclose(line.get_ydata(), stats.norm.pdf(line.get_xdata(), 0.1, 0.2), 1e-6)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1, abs=0.01)


def test_a_programs_priors_are_found_unless_they_depend_on_other_parameters(study):
    def program():
        sd = numpyro.sample("sd", aq.PCSd(0.5, 0.1))
        noise = numpyro.sample("noise", distributions.HalfNormal(sd))
        return terms.normal("pm10", terms.iid("site", sd), sd=noise)

    model = aq.Model(program, study.monitors)
    priors = marginal_priors(model.specification.program, ["Intercept"])
    assert set(priors) == {"Intercept", "sd"}
    assert priors["Intercept"].scale == pytest.approx(5 * model.values.std())
    found = densities(priors, {"sd": (-1, 2)})["sd"]
    assert_allclose(found, stats.expon.pdf(found.index, scale=0.5 / np.log(10)), 1e-6)


def test_results_are_named_for_the_pollutant_and_draw_in_given_axes(survey, study):
    counties = aq.simulate.counties(study.region, 4)
    east = aq.grid(study.region, 20).to_crs(4326).assign(east=lambda x: x.geometry.x + 30)
    exposure = aq.exposure(survey, counties, "county", covariates=east, resolution=20, n=10)
    _, axes = pyplot.subplots(2, 2)
    exposure.plot(ax=axes[0, 0], landmarks=False)
    cells = axes[0, 0].collections[0]
    assert set(cells.get_array()) == set(exposure.summary()["mean"])
    assert cells.colorbar.ax.get_ylabel() == "Mean PM2.5 (µg/m³)"
    data = survey.model.data
    for ax, plot in zip(axes.flat[1:], (aq.plot_boxes, aq.plot_timeline), strict=False):
        assert plot(data, "value", ax=ax) is ax and ax.has_data()
    assert axes[0, 1].get_ylabel() == "PM2.5 (µg/m³)"
    assert len(pyplot.get_fignums()) == 1


def test_only_timestamps_are_shortened():
    assert short("TX, the Tarrant County site") == "TX, the Tarrant County site"
    assert short(np.datetime64("2020-01-02T03:00", "ns")) == "2020-01-02 03:00:00"
    assert short(pd.Timestamp("2020-01-02")) == "2020-01-02"
