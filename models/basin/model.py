"""Annual PM10 in the South Coast Air Basin, beside the estimates of Jones, Zidek and Watson.

Run it with BAYESAQ_DATA set. `study.toml` is the same model with maps and a report.
"""

import os
from pathlib import Path

import bayesaq as aq

PUBLISHED = {"matern_range": 23.9, "matern_sd": 0.273, "matern_rho": 0.992, "noise_sd": 0.117}

folder = Path(os.environ["BAYESAQ_DATA"], "socab_pm10")
model = aq.Model(
    "log(pm10) ~ rw1(year) + matern():ar1(year)",
    aq.read_monitors(folder / "socab_inside_polygon.csv"),
    region=aq.read_region(folder / "socab_boundary.geojson"),
    priors={"matern_range": aq.PCRange(6, 0.01), "matern_sd": aq.PCSd(1, 0.01)},
)
summary = model.fit(seed=1).summary()
print(summary.assign(published=summary.index.map(PUBLISHED)).round(3).to_string())
