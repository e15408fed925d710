"""Large jobs: interpolation, tiled files, resuming, and Dask."""

import json
import os
import signal
import subprocess
import sys
import time

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from internals import with_thresholds
from numpy.testing import assert_allclose, assert_array_equal

import bayesaq as aq
from bayesaq import terms as parts
from bayesaq.algebra import quadtree
from bayesaq.estimators import maps
from bayesaq.plots.surfaces import context
from bayesaq.prediction.interpolated import Interpolated, squares_for

PRIORS = {"matern_range": 60, "matern_sd": 0.2, "noise_sd": 0.08, "matern_rho": 0.8, "rw1_sd": 0.05}
PRIORS |= {"static_sd": 0.1, "site_sd": 0.05, "drift_sd": 0.04}
MAP = {"resolution": 3, "time": [2020, 2024], "thresholds": [30]}


@pytest.fixture(scope="module")
def known(study):
    formula = "log(pm10) ~ spacetime(year)"
    return aq.Model(formula, study.monitors, region=study.region, mesh="exact", priors=PRIORS).fit()


@given(st.integers(0, 1000), st.integers(0, 5))
def test_the_quadtree_reproduces_a_quadratic(seed, halvings):
    places, sites = np.split(np.random.default_rng(seed).normal(0, 30, (60, 2)) @ [1, 1j], [55])
    nodes, weights, *_ = quadtree.stencils(places, sites, 16, halvings)
    assert_allclose(weights @ (nodes**2 + abs(nodes) ** 2), places**2 + abs(places) ** 2, atol=1e-8)
    alone = quadtree.stencils(places[:1], sites, 16, halvings)
    assert_allclose(alone.weights @ np.sin(alone.nodes.real), (weights @ np.sin(nodes.real))[0])


@pytest.mark.parametrize(
    ("terms", "priors", "method"),
    [
        ("spacetime(year)", PRIORS, "auto"),
        ("spacetime(year)", PRIORS, "panel"),
        (
            "exponential()",
            {"exponential_range": 80, "exponential_sd": 0.3, "noise_sd": 0.1},
            "auto",
        ),
    ],
)
def test_interpolation_is_within_a_fiftieth_of_an_sd(study, monkeypatch, terms, priors, method):
    rng, model = np.random.default_rng(0), f"log(pm10) ~ x + {terms}"
    data = study.monitors.assign(x=rng.normal(size=len(study.monitors)))
    fit = aq.Model(model, data, mesh="exact", priors=priors).fit(method=method)
    places = pd.concat(
        [aq.grid(study.region, 0.9).to_crs(4326), data[["geometry"]]], ignore_index=True
    )
    places = places.assign(year=2020, x=rng.normal(0, 2, len(places)))
    exact = fit.predict(places, scale="model")
    fit = with_thresholds(fit, interpolate_from_seconds=0)
    errors = (fit.predict(places, scale="model") - exact).abs().div(exact["sd"], axis=0)
    assert 1e-6 < errors[["mean", "sd"]].max(axis=None) < 0.02


@pytest.mark.parametrize(
    ("term", "range_", "noise", "years"),
    [
        ("matern()", 800, 0.03, 1),
        ("matern():ar1(year)", 30, 0.003, 3),
        ("matern(nu=2.5)", 200, 0.01, 1),
        ("exponential():ar1(year)", 800, 0.01, 3),
        ("exponential()", 30, 0.2, 1),
    ],
)
def test_interpolation_holds_in_towns_and_beside_an_outlier(term, range_, noise, years):
    rng, kernel = np.random.default_rng(0), term.split("(")[0]
    sites = rng.uniform(0, 100, (5, 2)).repeat(12, axis=0) + rng.normal(0, 2, (60, 2))
    homes = sites.repeat(100, axis=0)
    homes += 10 ** rng.uniform(-2, 1.5, (len(homes), 1)) * rng.normal(size=homes.shape)

    def table(xy, year):
        points = gpd.points_from_xy(*(1e3 * xy + [5e5, 5e6]).T)
        return gpd.GeoDataFrame({"year": year}, geometry=points, crs=32632)

    data = table(np.tile(sites, (years, 1)), 2020 + np.arange(years).repeat(len(sites)))
    data["y"] = np.sin(data.geometry.x / range_ / 300) / 2 + rng.normal(0, noise, len(data))
    data.loc[0, "y"] += 10 * noise
    priors = {f"{kernel}_range": range_, f"{kernel}_sd": 0.4, "noise_sd": noise}
    priors |= {f"{kernel}_rho": 0.7} if years > 1 else {}
    fit = aq.Model(f"y ~ {term}", data, mesh="exact", priors=priors).fit()
    rows = fit.specification.encode(table(homes, 2020 + rng.integers(0, years, len(homes))))

    def moments(rows, squares):
        found, layer = np.empty((2, len(rows))), Interpolated(fit.predictive, squares)
        for tile in layer.tile_moments(rows, fit.predictive.whole):
            found[:, tile.which] = tile.at(0)
        return np.array([found[0], np.sqrt(found[1])])

    squares = squares_for(fit.predictive, 1e9, 0)
    exact, found = moments(rows, None), moments(rows, squares)
    errors = np.abs(found - exact) / exact[1]
    assert errors.max() < 0.02
    assert np.mean(errors > 1e-9) > 0.9  # Hardly any place has had to be predicted exactly.
    few = np.arange(0, len(rows), 97)
    assert_allclose(moments(rows.take(few), squares), found[:, few], atol=1e-7)


def test_every_format_holds_the_map_whatever_the_tile(known, tmp_path):
    surface = known.map(**MAP)
    for tile in (7, None):
        for suffix in ("zarr", "tif", "parquet"):
            known.write_map(tmp_path / f"map.{suffix}", tile=tile, **MAP)
        assert sorted(x.suffix for x in tmp_path.iterdir()) == [".parquet", ".tif", ".zarr"]

        stored = xr.open_zarr(tmp_path / "map.zarr", chunks=None)
        xr.testing.assert_allclose(stored, surface.drop_vars(["longitude", "latitude"]), rtol=1e-6)
        aq.write_geotiff(surface, tmp_path.parent / "whole.tif")
        with (
            rasterio.open(tmp_path / "map.tif") as ours,
            rasterio.open(tmp_path.parent / "whole.tif") as whole,
        ):
            assert ours.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert (ours.descriptions, ours.transform, ours.crs) == (
                whole.descriptions,
                whole.transform,
                whole.crs,
            )
            assert_allclose(ours.read(), whole.read(), rtol=1e-6)
        table = pd.read_parquet(tmp_path / "map.parquet").sort_values(["time", "y", "x"])
        inside = surface["mean"].notnull().data
        assert_allclose(table["upper"], surface["upper"].data[inside], rtol=1e-6)
        assert_allclose(table["above_30"], surface["exceedance"].data[0][inside], atol=1e-6)
    assert aq.plot_map(stored).axes
    assert_allclose(context(stored, "outline"), context(surface, "outline"))
    json.loads((tmp_path / "map.zarr/.zmetadata").read_text(), parse_constant=pytest.fail)


def test_a_map_without_time_can_keep_two_statistics(study, tmp_path):
    priors = {name: PRIORS[name] for name in ("matern_range", "matern_sd", "noise_sd")}
    fit = aq.Model("pm10 ~ matern()", study.monitors, mesh="exact", priors=priors).fit()
    for suffix in ("zarr", "tif", "parquet"):
        fit.write_map(tmp_path / f"map.{suffix}", resolution=5, statistics=["sd", "mean"], tile=9)
    stored = xr.open_zarr(tmp_path / "map.zarr", chunks=None)
    assert list(stored) == ["mean", "sd"]
    assert_allclose(stored["sd"], fit.map(resolution=5)["sd"], rtol=1e-6)


def test_points_are_written_beside_their_columns(known, study, tmp_path, monkeypatch):
    monkeypatch.setattr("bayesaq.estimators.streaming._TILE_ROWS", 1)
    places = aq.grid(study.region, 2).pipe(lambda x: x.assign(block=np.arange(len(x)), mean="text"))
    places.to_parquet(tmp_path / "blocks.parquet")
    expected = known.predict(places.assign(year=2020))["mean"]
    degrees = pd.DataFrame(
        {"Lon": places.to_crs(4326).geometry.x, "Lat": places.to_crs(4326).geometry.y}
    )
    for source, when in (
        (tmp_path / "blocks.parquet", 2020),
        (degrees.assign(year=2020, mean="text"), None),
    ):
        known.write_predictions(tmp_path / "out.parquet", source, when)
        table = pd.read_parquet(tmp_path / "out.parquet").sort_values("row")
        assert_allclose(table["predicted_mean"], expected, rtol=1e-6)
        assert set(table["year"]) == {2020}
    with pytest.raises(aq.InputError, match="overwrite"):
        known.write_predictions(tmp_path / "blocks.parquet", tmp_path / "blocks.parquet")


def test_columns_of_any_objects_are_written(known, study, tmp_path, monkeypatch):
    monkeypatch.setattr("bayesaq.estimators.streaming._TILE_ROWS", 1)
    places = aq.grid(study.region, 2).assign(mixed=pd.Series([1, "a"]))
    for end in (0, len(places) - 1):  # One of them is not in the first tile.
        places[f"rare{end}"] = pd.Series({end: pd.Timestamp(0).date()})
    places["nested"] = [{"names": ["a"]}] * len(places)
    known.write_predictions(tmp_path / "out.parquet", places, 2020)
    table = pd.read_parquet(tmp_path / "out.parquet").sort_values("row")
    assert list(table["nested"].iloc[-1]["names"]) == ["a"]
    assert list(table["mixed"].dropna()) == ["1", "a"]
    assert list(table.filter(like="rare").count()) == [1, 1]


def test_a_broken_run_leaves_the_old_file_and_resumes_only_the_same_job(
    known, tmp_path, monkeypatch
):
    path, done, real = tmp_path / "map.parquet", [], maps.tile_values
    known.write_map(path, tile=8, **MAP)
    whole = path.read_bytes()

    def run(breaks, fit=known):
        def tile_values(*arguments):
            done.append(arguments[-1])
            if breaks and arguments[-1].rows.start:
                raise KeyboardInterrupt
            return real(*arguments)

        done.clear()
        monkeypatch.setattr(maps, "tile_values", tile_values)
        fit.write_map(path, tile=8, **MAP)
        return {tile.rows.start for tile in done}

    other = known.model.like(priors=PRIORS | {"matern_range": 61}).fit()
    for fit, resumes in ((known, True), (other, False)):
        with pytest.raises(KeyboardInterrupt):
            run(True, fit)
        assert path.read_bytes() == whole
        assert (0 not in run(False)) == resumes
        assert [each.read_bytes() for each in tmp_path.iterdir()] == [whole]


def test_nothing_else_is_overwritten(known, tmp_path):
    for name in ("mine.zarr", "map.tif.partial"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text("mine")
    for name, message in {
        "mine.zarr": "other things",
        "map.tif": "in the way",
        "map.png": "suffix",
    }.items():
        with pytest.raises(aq.InputError, match=message):
            known.write_map(tmp_path / name, **MAP)
    with pytest.raises(aq.InputError, match="over the limit"):
        known.write_map(tmp_path / "huge.tif", resolution=1e-4)
    assert len(list(tmp_path.rglob("notes.txt"))) == 2


def wait_for_tiles(path, count=2):
    deadline = time.monotonic() + 120
    while len(list(path.parent.glob(f"{path.name}.partial/[0-9]*.npz"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_second_writer_is_refused_and_a_killed_one_resumes(known, tmp_path):
    known.save(tmp_path / "fit.nc")
    script = f"import bayesaq; bayesaq.load('fit.nc').write_map('map.tif', tile=3, **{MAP})"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as process:
        wait_for_tiles(tmp_path / "map.tif", 30)
        with pytest.raises(aq.InputError, match="Another job is writing"):
            known.write_map(tmp_path / "map.tif", resolution=9)
        process.kill()
    assert not (tmp_path / "map.tif").exists()
    os.truncate(tmp_path / "map.tif.partial/7.npz", 10)  # A damaged tile is worked out again.
    for name in ("map.tif", "whole.tif"):
        known.write_map(tmp_path / name, tile=3, **MAP)
    assert (tmp_path / "map.tif").read_bytes() == (tmp_path / "whole.tif").read_bytes()


@pytest.mark.long
def test_a_cluster_gives_the_same_results_though_it_loses_a_worker(known, study, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        address = cluster.scheduler_address
        theirs, ours = (
            aq.exposure(known, study.region, time=2020, resolution=8, n=8, tile=20, scheduler=x)
            for x in (client, None)
        )
        assert_allclose(theirs.draws(), ours.draws())
        theirs, ours = (
            aq.cross_validate(known, n_folds=3, refit=True, scheduler=x) for x in (address, None)
        )
        assert_allclose(theirs.predictions["mean"], ours.predictions["mean"])

        def program():  # It looks its covariate up by a hash, which differs between processes.
            signal = 0.1 * parts.covariate("instrument") + parts.matern(60, sd=0.2)
            return parts.normal("log(pm10)", signal, 0.08)

        model = aq.Model(program, study.monitors, mesh="exact")
        (theirs,) = aq.fit_each([model], scheduler=client)
        assert_allclose(theirs.fitted(), model.fit().fitted())

        victim = next(iter(client.run(os.getpid).values()))
        with ThreadPoolExecutor() as pool:
            job = pool.submit(
                known.write_map, tmp_path / "map.parquet", tile=4, scheduler=address, **MAP
            )
            wait_for_tiles(tmp_path / "map.parquet", 8)
            os.kill(victim, signal.SIGKILL)
            job.result()
    known.write_map(tmp_path / "whole.parquet", tile=4, **MAP)
    assert_array_equal(*(pd.read_parquet(tmp_path / f"{x}.parquet") for x in ("map", "whole")))


def test_a_batch_of_fits_equals_each_alone(known, study):
    models = {x: known.model.like(data=study.monitors.query(f"year > {x}")) for x in (2018, 2020)}
    fits = aq.fit_each(models, seed=3)
    assert_array_equal(fits[2020].summary(), models[2020].fit(seed=3).summary())
    with pytest.raises(aq.InputError, match="not one"):
        aq.fit_each([known])


def test_a_study_writes_tiles_and_exposures(study, command, tmp_path):
    study.monitors.to_parquet(tmp_path / "monitors.parquet")
    aq.simulate.counties(study.region, 6).to_file(tmp_path / "counties.geojson")
    priors = "\n".join(f"{name} = {value}" for name, value in PRIORS.items())
    text = f"""
        data.path = "monitors.parquet"
        mesh.exact = true
        model.formula = "log(pm10) ~ spacetime(year)"
        map.resolution = 10
        tiles = {{ resolution = 5, format = "parquet", statistics = "mean" }}
        exposure = {{ path = "counties.geojson", by = "county", time = 2024, limit = 30, n = 8 }}
        [model.priors]
        {priors}"""
    (tmp_path / "study.toml").write_text(text.replace('"county"', '"tract"'))
    assert "no column 'tract'" in command("run", "study.toml", "--out", "out")[2]
    assert not (tmp_path / "out").exists()
    (tmp_path / "study.toml").write_text(text)
    assert command("run", "study.toml", "--out", "out")[0] == 0
    assert pd.read_parquet(tmp_path / "out/tiles.parquet")["time"].nunique() == 8
    expected = aq.exposure(aq.load("out/fit.nc"), "counties.geojson", "county", time=2024, n=8)
    assert_allclose(pd.read_csv("out/exposure.csv")["mean"], expected.summary()["mean"], rtol=1e-6)
