"""Tables as CSV that is safe to open in a spreadsheet."""

import geopandas as gpd
import pandas as pd

from bayesaq.data.monitors import degree_columns
from bayesaq.files import PathLike, replacing
from bayesaq.geography.points import longitude_latitude


def _disarm(text: pd.Series) -> pd.Series:
    """Put a quote before text that a spreadsheet would run as a formula."""
    text = text.astype("string")
    runs = text.str.match(r"\s*[=+@-]", na=False) & ~text.str.fullmatch(r"[+-]?[\d.]*", na=False)
    return text.mask(runs, "'" + text)


def to_csv(table: pd.DataFrame) -> str:
    """The table's columns. Points become longitude and latitude, unless it has those already."""
    plain = pd.DataFrame(table).copy()
    if isinstance(table, gpd.GeoDataFrame):
        del plain[table.active_geometry_name]
        if not degree_columns(list(plain.columns)):
            plain[["longitude", "latitude"]] = longitude_latitude(table.geometry).round(7)
    for name in plain.columns:
        if plain[name].dtype.kind == "O":
            plain[name] = _disarm(plain[name])
    return plain.to_csv(
        index=False, header=list(_disarm(plain.columns.to_series())), lineterminator="\n"
    )


def write_csv(table: pd.DataFrame, path: PathLike) -> None:
    """Write `to_csv` to a file, whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_bytes(to_csv(table).encode())
