"""The five covariance structures that Jones, Zidek and Watson compare, beside their DICs.

Run it with BAYESAQ_DATA set. Their 822 rows include three desert sites, so only the order compares.
"""

import os
from pathlib import Path

import bayesaq as aq

PUBLISHED_DIC = {
    "matern()": 238.5,
    "rw1(year) + matern()": -838.5,
    "rw2(year) + matern()": -834.9,
    "rw1(year) + matern():ar1(year)": -917.3,
    "rw2(year) + matern():ar1(year)": -896.9,
}

folder = Path(os.environ["BAYESAQ_DATA"], "socab_pm10")
monitors = aq.read_monitors(folder / "socab_inside_polygon.csv")
region = aq.read_region(folder / "socab_boundary.geojson")
models = {
    terms: aq.Model(f"log(pm10) ~ {terms}", monitors, region=region) for terms in PUBLISHED_DIC
}
table = aq.compare(models, seed=1)
print(table.assign(published_dic=table.index.map(PUBLISHED_DIC)).T.round(2).to_string())
