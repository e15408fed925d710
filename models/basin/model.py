"""Annual PM10 in the South Coast Air Basin (Jones, Zidek and Watson), as a NumPyro program.

Run it with BAYESAQ_DATA set. `study.toml` is their whole workflow, with a report.
"""

import os
from pathlib import Path

import numpyro

import bayesaq as aq
from bayesaq import terms


def basin():
    """A common trend, and a field that changes slowly from year to year."""
    trend = terms.rw1("year", sd=numpyro.sample("rw1_sd", aq.PCSd(1)))
    field = terms.matern(
        range=numpyro.sample("matern_range", aq.PCRange(6, 0.01, longest=2000)),
        sd=numpyro.sample("matern_sd", aq.PCSd(1)),
    )
    memory = terms.ar1("year", rho=numpyro.sample("matern_rho", aq.PCRho(0.5, 0.8)))
    noise_sd = numpyro.sample("noise_sd", aq.PCSd(1))
    return terms.normal("log(pm10)", trend + field * memory, noise_sd)


folder = Path(os.environ["BAYESAQ_DATA"], "socab_pm10")
monitors = aq.read_monitors(folder / "socab_inside_polygon.csv")
region = aq.read_region(folder / "socab_boundary.geojson")

if __name__ == "__main__":
    fit = aq.Model(basin, monitors, region=region).fit(seed=1)
    print(fit.summary().to_string())
    print(aq.preferential_test(fit, seed=1))
