"""The cases of sweep.py. Each takes a scale, 1 or 10, and returns our job and any peer's.

Inputs are simulated, from seeds that nothing else uses. What a case does before it returns is not
timed. Its docstring is the row's label: the job at scale 1, then the peer after a bar.
"""

import json
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr

import bayesaq as aq

SEED, FORMULA = 8128, "log(pm10) ~ rw1(year) + matern():ar1(year)"
RNG = np.random.default_rng(SEED)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def network(scale=1):
    return aq.simulate.study(sites=30 * scale, years=15, width=150 * scale**0.5, seed=SEED)


def fitted():
    study = network()
    return study, aq.Model(FORMULA, study.monitors, region=study.region).fit(SEED)


def cells(study, count):
    """The side in km of so many cells, and their centres."""
    side = (study.region.to_crs(aq.grid(study.region).crs).area.sum() / 1e6 / count) ** 0.5
    return side, aq.grid(study.region, side).assign(year=2024)


def coordinates(table, crs):
    return np.column_stack([table["year"], table.to_crs(crs).get_coordinates() / 1000])


def gpboost_fit(study, rows=slice(None)):
    import gpboost

    data, crs = study.monitors.iloc[rows], aq.grid(study.region).crs
    options = {"cov_function": "matern_space_time", "cov_fct_shape": 1.5, "gp_approx": "vecchia"}
    model = gpboost.GPModel(gp_coords=coordinates(data, crs), num_parallel_threads=1, **options)
    model.fit(y=np.log(data["pm10"].to_numpy()), X=np.ones((len(data), 1)))
    return lambda x: model.predict(
        gp_coords_pred=coordinates(x, crs), X_pred=np.ones((len(x), 1)), predict_var=True
    )


def hourly(rows):
    sites = aq.simulate.network(aq.simulate.region(), rows // 8760 + 2, seed=SEED).get_coordinates()
    table = sites.iloc[np.arange(rows) // 8760].set_axis(["longitude", "latitude"], axis=1)
    times = pd.Timestamp("2023") + pd.to_timedelta(np.arange(rows) % 8760, "h")
    table = table.assign(site=table.index, time=times, value=RNG.gamma(3, 5, rows).round(1))
    table.to_csv("hourly.csv", index=False)


def read_plainly():
    table = pd.read_csv("hourly.csv", parse_dates=["time"])
    return gpd.GeoDataFrame(
        table, geometry=gpd.points_from_xy(table["longitude"], table["latitude"])
    )


def command(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def annual(sites, covariates):
    study = aq.simulate.study(sites=sites, years=3, width=1500, range=400, seed=SEED)
    data = study.monitors.drop_duplicates("site")
    columns = pd.DataFrame(RNG.normal(size=(len(data), covariates)), data.index).add_prefix("x")
    return data.join(columns).assign(pm10=lambda x: x["pm10"] + 2 * x["x1"] + x["x2"] + 10), list(
        columns
    )


def waves(xy, length, times=1, rho=0.7):
    """A field with an sd of one, ``(times, places)``. It is of no form that the models have."""
    frequencies = RNG.normal(size=(xy.shape[1], 80)) * RNG.lognormal(0, 0.8, 80) / length
    weights = RNG.normal(size=(times, 80))
    for time in range(1, times):
        weights[time] = rho * weights[time - 1] + (1 - rho**2) ** 0.5 * weights[time]
    return weights @ np.cos(xy @ frequencies + RNG.uniform(0, 7, 80)).T / 40**0.5


def daily(sites, days):
    """A region and its readings, with seasons, heavy tails, gaps and covariates."""
    region = aq.simulate.region(300, seed=SEED)
    points = aq.simulate.network(region, sites, seed=SEED).geometry
    xy = points.get_coordinates().to_numpy()
    wind, ctm, own, coarse = (waves(xy, length, days).ravel() for length in (2, 1, 0.6, 1))
    day, site = np.divmod(np.arange(sites * days), sites)
    height = waves(xy, 0.3)[0, site]
    air = 2.5 + 0.3 * np.cos(day / 58) * (1 + height / 3) - 0.1 * wind + 0.2 * ctm + 0.25 * own
    noise = 0.07 * RNG.standard_t(6, (2, len(air)))
    table = {"site": site, "date": pd.Timestamp("2024") + pd.to_timedelta(day, "D")}
    table |= {"pm25": np.exp(air + noise[0]), "pm10": np.exp(air + 0.8 + coarse / 8 + noise[1])}
    table |= {"wind": wind, "height": height, "ctm": np.exp(2.4 + 0.3 * ctm), "unit": "µg/m³"}
    table = gpd.GeoDataFrame(table, geometry=points.array[site])
    return region, table[RNG.random(len(table)) > 0.1].reset_index(drop=True)


def fitting(formula, data, method="auto", **options):
    return lambda: aq.Model(formula, data, **options).fit(SEED, method=method)


def fitted_daily(days, covariates=""):
    region, data = daily(20, days)
    formula = f"log(pm25) ~ {covariates}matern():ar1(date)"
    return aq.Model(formula, data, region=region).fit(SEED)


def people(region, count):
    homes = aq.simulate.network(region, count, clustering=0.9, seed=SEED)
    homes = homes.assign(person=range(count), start=2020, end=2024, age=RNG.uniform(40, 80, count))
    outcomes = {"years": RNG.exponential(600 / homes["age"]), "died": RNG.binomial(1, 0.6, count)}
    return homes.assign(population=RNG.poisson(400, count), **outcomes)


def wide(stations):
    sites = aq.simulate.network(aq.simulate.region(), stations, seed=SEED).get_coordinates()
    sites = sites.set_axis(["lon", "lat"], axis=1).assign(site=[f"Park {x}" for x in sites.index])
    sites.to_csv("sites.csv", index=False)
    hours = pd.date_range("2023", periods=8760, freq="h", name="time")
    readings = RNG.gamma(3, 5, (8760, stations)).round(1)
    pd.DataFrame(readings, hours, sites["site"]).mask(readings < 3).to_csv("wide.csv")


def study_command(text):
    Path("study.toml").write_text(f'data.path = "data.parquet"\n{text}')
    return command("-m", "bayesaq", "run", "study.toml", "--out", "out")


@case
def read_monitors(scale):
    """`read_monitors`, 100,000 rows | pandas, with no checks"""
    hourly(100_000 * scale)
    return lambda: aq.read_monitors("hourly.csv"), read_plainly


@case
def read_command(scale):
    """`bayesaq read --average year`, 100,000 rows | a pandas script, with no checks"""
    hourly(100_000 * scale)
    script = "import pandas as p; p.read_csv('hourly.csv', parse_dates=[3]).groupby('site').mean()"
    return command("-m", "bayesaq", "read", "hourly.csv", "--average", "year"), command(
        "-c", script
    )


@case
def read_wide(scale):
    """`read_monitors`, a year of hours in a column for each of 12 stations | pandas' `melt`"""
    wide(12 * scale)
    return (
        lambda: aq.read_monitors("wide.csv", sites="sites.csv", pollutant="no2"),
        lambda: (
            pd.read_csv("wide.csv", parse_dates=["time"])
            .melt("time", var_name="site")
            .merge(pd.read_csv("sites.csv"))
        ),
    )


@case
def read_wide_command(scale):
    """`bayesaq read --average day`, the same"""
    wide(12 * scale)
    options = "--sites", "sites.csv", "--average", "day"
    return (command("-m", "bayesaq", "read", "wide.csv", *options),)


@case
def read_json(scale):
    """`read_monitors`, 20,000 nested JSON records | pandas' `json_normalize`"""
    hourly(20_000 * scale)
    records = [
        {"site": site, "coordinates": {"longitude": x, "latitude": y}, "time": time, "value": value}
        for x, y, site, time, value in pd.read_csv("hourly.csv").itertuples(index=False)
    ]
    (path := Path("hourly.json")).write_text(json.dumps({"results": records}))
    return lambda: aq.read_monitors(path), lambda: pd.json_normalize(
        json.loads(path.read_text())["results"]
    )


@case
def read_aqs(scale):
    """`read_aqs`, 50,000 days | `read_csv`"""
    rows = np.arange(50_000 * scale)
    table = {
        "State Code": "06",
        "County Code": "037",
        "Site Num": rows // 365 + 1,
        "Parameter Code": 88101,
    }
    table |= {"POC": 1, "Latitude": 34 + rows // 365 / 1e3, "Longitude": -118, "Datum": "WGS84"}
    table |= {
        "Sample Duration": "24 HOUR",
        "Pollutant Standard": "PM25 24-hour 2012",
        "Event Type": "None",
    }
    table |= {
        "Date Local": pd.Timestamp("2023") + pd.to_timedelta(rows % 365, "D"),
        "Observation Percent": 100,
    }
    table |= {"Units of Measure": "Micrograms/cubic meter (LC)", "Observation Count": 1}
    pd.DataFrame(table | {"Arithmetic Mean": RNG.gamma(3, 4, len(rows)).round(1)}).to_csv(
        "aqs.csv", index=False
    )
    return lambda: aq.read_aqs("aqs.csv", pollutant="pm25"), lambda: pd.read_csv("aqs.csv")


@case
def average(scale):
    """`average`, 100,000 hours to days | pandas' `groupby` of site and day, with no checks"""
    hourly(100_000 * scale)
    table = aq.read_monitors("hourly.csv")
    return lambda: aq.average(table, "day"), lambda: table.groupby(
        ["site", table["time"].dt.floor("D")]
    )["value"].mean()


@case
def explore(scale):
    """`variogram`, `time_trends` and `site_history`, 30 sites"""
    data = network(scale).monitors
    return (
        lambda: [
            each(data, "log(pm10)") for each in (aq.variogram, aq.time_trends, aq.site_history)
        ],
    )


@case
def mesh(scale):
    """`Mesh.build`, 30 sites, edges of 3 km"""
    study = network(scale)
    return (lambda: aq.Mesh.build(study.monitors, study.region, max_edge=3),)


@case
def fit_and_map(scale):
    """`fit` and `predict`, 30 sites x 15 years, 5,000 cells x 15 | GPBoost"""
    study = network(scale)
    rows = pd.concat(cells(study, 5000)[1].assign(year=x) for x in range(2010, 2025))
    return (
        lambda: aq.Model(FORMULA, study.monitors, region=study.region).fit(SEED).predict(rows),
        lambda: gpboost_fit(study)(rows),
    )


@case
def student_t(scale):
    """`fit` with Student-t noise, 30 sites x 6 years, then 60"""
    data = aq.simulate.study(sites=30, years=6 * scale, seed=SEED).monitors
    return (lambda: aq.Model(FORMULA, data, likelihood="student_t").fit(SEED),)


@case
def beta(scale):
    """`fit` with the beta likelihood, 15 sites x 10 days, then 100"""
    data = daily(15, 10 * scale)[1].eval("share = pm25 / (pm25 + pm10)")
    return (fitting("share ~ matern():ar1(date)", data, likelihood="beta"),)


@case
def spacetime(scale):
    """`fit` of `spacetime()`, which adapts, 30 sites x 40 days, then 400"""
    return (fitting("log(pm25) ~ wind + spacetime(date)", daily(30, 40 * scale)[1]),)


@case
def space(scale):
    """`fit` of `space()` with `downscaler()`, 200 sites"""
    return (fitting("log(pm25) ~ downscaler(log(ctm)) + space()", daily(200 * scale, 1)[1]),)


@case
def basis(scale):
    """`fit` of `basis():matern()` and `season() * height`, 10 sites x 52 weeks"""
    formula = "log(pm25) ~ season(date, k=2) * height + basis(date, k=2):matern()"
    return (fitting(formula, daily(10 * scale, 364)[1].query("date.dt.weekday == 0")),)


@case
def blocks(scale):
    """`fit` in blocks, with `sd_by=`, 50 sites x 60 days"""
    data = daily(50 * scale, 60)[1]
    return (fitting("log(pm25) ~ wind + matern(sd_by=height):ar1(date)", data, "blocks"),)


@case
def plan(scale):
    """`Model` and its `plan`, 100 sites x 365 days"""
    data = daily(100 * scale, 365)[1]
    return (lambda: aq.Model("log(pm25) ~ wind + spacetime(date)", data).plan(),)


@case
def joint(scale):
    """`fit` of two responses, 20 sites x 20 days, then 200"""
    data = daily(20, 20 * scale)[1].assign(pm25=lambda x: x["pm25"].where(x["site"] % 3 > 0))
    return (fitting([f"log({x}) ~ spacetime(date)" for x in ("pm25", "pm10")], data),)


@case
def sensors(scale):
    """`fit` with `sensors()`, and `faulty_sensors`, 120 sites of which a fifth are monitors"""
    data = daily(120 * scale, 1)[1]
    cheap, humidity = data["site"] % 5 > 0, RNG.uniform(size=len(data))
    data["pm25"] *= np.exp(cheap * (0.4 * humidity + 0.1 * RNG.standard_t(2, len(data))))
    data = data.assign(kind=np.where(cheap, "sensor", "reference"), rh=humidity)
    return (lambda: aq.faulty_sensors(fitting("log(pm25) ~ sensors(kind, rh) + space()", data)()),)


@case
def sphere(scale):
    """`fit` of `space()` on the sphere, 150 sites, and a `map` of the world at 300 km"""
    xyz = RNG.normal(size=(150 * scale, 3))
    x, y, z = (xyz := xyz / np.linalg.norm(xyz, axis=1, keepdims=True)).T
    points = gpd.points_from_xy(*np.degrees([np.arctan2(y, x), np.arcsin(z)]), crs=4326)
    data = gpd.GeoDataFrame({"no2": RNG.lognormal(2 + waves(xyz, 0.4)[0], 0.2)}, geometry=points)
    return (lambda: fitting("log(no2) ~ space()", data)().map(resolution=300),)


@case
def validation(scale):
    """`cross_validate` with its fit, 30 sites | GPBoost, refitted"""
    study = network(scale)
    folds = pd.factorize(study.monitors["site"])[0] % 10
    return (
        lambda: aq.cross_validate(aq.Model(FORMULA, study.monitors), folds),
        lambda: [gpboost_fit(study, folds != k)(study.monitors[folds == k]) for k in range(10)],
    )


@case
def aggregate(scale):
    """`cross_validate` and `aggregate` by month, 20 sites x 31 days, then 310"""
    fit = fitted_daily(31 * scale)
    return (lambda: aq.cross_validate(fit).aggregate("month", "mean").scores,)


@case
def maps(scale):
    """`map`, 50,000 cells | GPBoost"""
    study, fit = fitted()
    (side, places), peer = cells(study, 50_000 * scale), gpboost_fit(study)
    return lambda: fit.map(resolution=side, time=2024), lambda: peer(places)


@case
def period_map(scale):
    """`map` of days over a limit, with interpolated wind, 500 cells x 60 days"""
    fit, options = fitted_daily(60, "wind + "), {"period": "month", "summary": "days over 15"}
    return (lambda: fit.map(resolution=(120 / scale) ** 0.5, covariates="interpolate", **options),)


@case
def draws(scale):
    """`draws`, 500 of 2,000 cells"""
    study, fit = fitted()
    places = cells(study, 2000 * scale)[1]
    return (lambda: fit.draws(places, 500),)


@case
def files(scale):
    """`write_geotiff`, `write_netcdf`, `write_html` and `plot_map`, 50,000 cells"""
    study, fit = fitted()
    surface = fit.map(resolution=cells(study, 50_000 * scale)[0], time=2024)
    writers = {"map.tif": aq.write_geotiff, "map.nc": aq.write_netcdf, "map.html": aq.write_html}
    return (
        lambda: [
            aq.plot_map(surface).savefig("map.png"),
            *(x(surface, k) for k, x in writers.items()),
        ],
    )


@case
def figures(scale):
    """`plot_map` of four years and bivariate, 10,000 cells, and `fit.plot`"""
    study, fit = fitted()
    years = [2012, 2016, 2020, 2024]
    surface = fit.map(resolution=cells(study, 10_000 * scale)[0], time=years)

    def draw():
        aq.plot_map(surface, years, levels=[10, 20, 30, 40]).savefig("years.png")
        aq.plot_map(surface, statistics="bivariate").savefig("bivariate.png")
        fit.plot().savefig("fit.png")

    return (draw,)


@case
def tiles(scale):
    """`write_map`, 200,000 cells"""
    study, fit = fitted()
    side = cells(study, 2000)[0] / (100 * scale) ** 0.5
    return (
        lambda: fit.write_map("map.tif", resolution=side, time=2024, statistics=["mean", "sd"]),
    )


@case
def storage(scale):
    """`save`, `load` and a prediction, 30 sites"""
    fit = aq.Model(FORMULA, network(scale).monitors).fit(SEED)
    return (lambda: [fit.save("fit.nc"), aq.load("fit.nc").predict()],)


@case
def compare(scale):
    """`compare` by information criteria, two fits of 15 years, then 150"""
    data = aq.simulate.study(sites=20, years=15 * scale, seed=SEED).monitors
    fits = {x: aq.Model(x, data).fit(SEED) for x in (FORMULA, "log(pm10) ~ rw1(year) + matern()")}
    return (lambda: aq.compare(fits, folds=None),)


@case
def preferential_test(scale):
    """`preferential_test`, 1,000 simulations"""
    fit = fitted()[1]
    return (lambda: aq.preferential_test(fit, simulations=1000 * scale),)


@case
def preferential_fit(scale):
    """`preferential_fit`, 15 sites, one year"""
    study = aq.simulate.study(sites=15 * scale, years=1, seed=SEED)
    fit = aq.Model("log(pm10) ~ matern()", study.monitors, region=study.region).fit(SEED)
    return (lambda: aq.preferential_fit(fit, seed=SEED),)


@case
def exposure(scale):
    """`exposure`, 20,000 points, 200 draws | `draws` and a weighted mean"""
    study, fit = fitted()
    places = cells(study, 20_000 * scale)[1].pipe(
        lambda x: x.assign(people=RNG.poisson(40, len(x)))
    )
    return lambda: aq.exposure(
        fit, places, None, "people", time=2024
    ), lambda: fit.draws(places, 200).data @ places["people"]


@case
def cohort(scale):
    """`cohort_exposure`, 2,000 people for 15 years"""
    study, fit = fitted()
    homes = (
        cells(study, 2000 * scale)[1]
        .assign(start=2010, end=2024)
        .rename_axis("person")
        .reset_index()
    )
    return (lambda: aq.cohort_exposure(fit, homes),)


@case
def attainment(scale):
    """`attainment` and `burden`, 30 counties of 2,000 cells in all, with `population=`"""
    study, fit = fitted()
    counties, homes = aq.simulate.counties(study.region, seed=SEED), people(study.region, 2000)
    where = {"resolution": cells(study, 2000 * scale)[0], "time": 2024}
    risk = {"risk": aq.LogLinear(1.04, interval=(1.03, 1.06), per=10), "rate": 0.009}
    return (
        lambda: [
            aq.attainment(fit, counties, "county", "EU PM10 annual", **where).summary(),
            aq.burden(
                fit, counties, "county", "population", population=homes, **risk, **where
            ).summary(),
        ],
    )


@case
def health_effect(scale):
    """`health_effect`, normal and Cox, 5,000 people and 200 draws"""
    study, fit = fitted()
    homes = people(study.region, 5000 * scale).assign(start=2024)
    exposures = aq.cohort_exposure(fit, homes, n=200)
    return (
        lambda: [
            aq.health_effect(f"{outcome} ~ exposure + age", homes, exposures, family=family)
            for outcome, family in (("years", "normal"), ("Surv(years, died)", "cox"))
        ],
    )


@case
def siting(scale):
    """`next_sites`, 10 of 1,000 candidates, and `redundant_sites`, 5 of 30"""
    study, fit = fitted()
    candidates = aq.grid(study.region, cells(study, 1000 * scale)[0])
    who = {"over": people(study.region, 2000), "weights": "population"}
    return (lambda: [aq.next_sites(fit, 10, candidates, **who), aq.redundant_sites(fit, 5, **who)],)


@case
def grid_covariate(scale):
    """`Recipe`, daily means of 240 hours on a curvilinear grid, 80 x 80, at 100 sites"""
    data, (across, up) = daily(100, 10 * scale)[1], np.meshgrid(*[np.linspace(-3, 3, 80)] * 2)
    axes = {"time": pd.date_range("2024", periods=240 * scale, freq="h")}
    axes["lon"] = ("j", "i"), across - 30 + 0.1 * up, {"units": "degrees_east"}
    axes["lat"] = ("j", "i"), up + 40 + 0.02 * across**2, {"units": "degrees_north"}
    values = ("time", "j", "i"), RNG.random((240 * scale, 80, 80), np.float32)
    xr.Dataset({"o3": values}, axes).to_netcdf("grid.nc", engine="h5netcdf")
    return (lambda: aq.Recipe(o3=aq.gis.value("grid.nc", "o3", time="date", average="day"))(data),)


@case
def covariates(scale):
    """`Recipe`, road lengths at 5 radii, 5,000 homes | geopandas"""
    starts, radii = RNG.uniform(4e5, 4.2e5, (20_000, 1, 2)), [0.05, 0.1, 0.3, 0.5, 1]
    roads = gpd.GeoSeries(
        shapely.linestrings(starts + RNG.normal(0, 80, (20_000, 3, 2))), crs=27700
    )
    homes = gpd.GeoSeries(shapely.points(RNG.uniform(4.02e5, 4.18e5, (5000 * scale, 2))), crs=27700)

    def peer():
        for discs in (homes.buffer(1000 * radius) for radius in radii):
            which, near = roads.sindex.query(discs, "intersects")
            np.bincount(
                which, shapely.length(shapely.intersection(discs.array[which], roads.array[near]))
            )

    return lambda: aq.Recipe(road=aq.gis.length(roads.to_frame("geometry"), radii))(homes), peer


@case
def land_use(scale):
    """`LandUseRegression`, 99 quantiles, 50 sites x 100 covariates | statsmodels, no selection"""
    from statsmodels.api import QuantReg, add_constant

    data, names = annual(50 * scale, 100)
    model = aq.LandUseRegression("pm10", data, names, quantile="all")
    design = add_constant(data[model.fit().covariates])
    return (
        lambda: aq.LandUseRegression("pm10", data, names, quantile="all").fit().predict(data),
        lambda: [QuantReg(data["pm10"], design).fit(x / 100) for x in range(1, 100)],
    )


@case
def kriging(scale):
    """`PLSKriging`, tuned, 150 sites x 100 covariates"""
    data, names = annual(150 * scale, 100)
    return (lambda: aq.PLSKriging("sqrt(pm10)", data, names).fit().predict(data),)


@case
def parsimony(scale):
    """`parsimony`, 80 sites x 100 covariates"""
    data, names = annual(80 * scale, 100)
    return (lambda: aq.parsimony("sqrt(pm10)", data, names),)


@case
def ensemble(scale):
    """`Ensemble`, 30 sites x 60 days"""
    data = aq.simulate.study(sites=30, years=60 * scale, rho=0.6, seed=SEED).monitors
    data = data.assign(date=pd.Timestamp("2024") + pd.to_timedelta(data["year"] - 2024, "D"))
    data = data.assign(
        model=data["pm10"] * RNG.lognormal(0, 0.3, len(data)), wind=RNG.gamma(2, 2, len(data))
    )
    return (lambda: aq.Ensemble("pm10", data, ["model", "wind"], time="date").fit(SEED),)


@case
def run_command(scale):
    """`bayesaq run` with validation, map and report, 30 sites"""
    network(scale).monitors.to_parquet("data.parquet")
    return (study_command(f'model.formula = "{FORMULA}"\n[validation]'),)


@case
def analyses_command(scale):
    """`bayesaq run` with attainment, burden, a health effect and siting, 1,000 people"""
    study = network()
    study.monitors.to_parquet("data.parquet")
    people(study.region, 1000 * scale).to_parquet("homes.parquet")
    aq.simulate.counties(study.region, 10 * scale, SEED).to_file("counties.gpkg")
    areas = 'path = "counties.gpkg", by = "county", time = 2024'
    risk = "risk = { ratio = 1.04, interval = [1.03, 1.06], per = 10 }, rate = 0.009"
    text = f"""
        validation = false
        model.formula = "{FORMULA}"
        attainment = {{ {areas}, standard = "EU PM10 annual" }}
        burden = {{ {areas}, weights = "population", {risk} }}
        next_sites.n = 5
        redundant_sites.n = 3
        [health]
        path = "homes.parquet"
        cohort.path = "homes.parquet"
        formula = "Surv(years, died) ~ exposure + age"
        family = "cox"
    """
    return (study_command(text),)


@case
def joint_command(scale):
    """`bayesaq run` of two responses, with maps and report, 15 sites x 10 days, then 100"""
    daily(15, 10 * scale)[1].to_parquet("data.parquet")
    formulas = [f"log({x}) ~ matern():ar1(date)" for x in ("pm25", "pm10")]
    return (study_command(f"validation = false\nmodel.formula = {formulas}"),)
