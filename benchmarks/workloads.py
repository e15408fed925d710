"""The reference workloads: data, mesh and map rows, from the folder beside BAYESAQ_DATA."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd

import bayesaq as aq

CRS = {"basin": 3310, "piemonte": 32632, "national": 5070}


class Workload(NamedTuple):
    formula: str
    data: gpd.GeoDataFrame
    mesh: aq.Mesh
    covariates: list[str]
    grid: gpd.GeoDataFrame

    def map_rows(self):
        """Every cell at every time, with covariates of zero."""
        cells = self.grid.assign(**dict.fromkeys(self.covariates, 0.0))
        return pd.concat([cells.assign(t=t) for t in np.unique(self.data["t"])], ignore_index=True)


def points(path, crs):
    table = pd.read_csv(path)
    return gpd.GeoDataFrame(
        table, geometry=gpd.points_from_xy(1000 * table["x"], 1000 * table["y"]), crs=crs
    )


def load(reference, name):
    folder, crs = reference / name, CRS[name]
    data = points(folder / "data.csv", crs)
    covariates = [each for each in data if each not in ("site", "x", "y", "t", "z", "geometry")]
    mesh = aq.Mesh(
        *(pd.read_csv(folder / f"mesh_{x}.csv") for x in ("vertices", "triangles")), crs=crs
    )
    formula = f"z ~ {' + '.join(covariates) or 'rw1(t)'} + matern():ar1(t)"
    return Workload(formula, data, mesh, covariates, points(folder / "grid.csv", crs))
