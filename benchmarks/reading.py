"""Reading EPA's files, beside pandas.

python benchmarks/reading.py
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from main_job import REFERENCE, measure

DAILY = REFERENCE.parent / "data/raw_epa/daily_88101_2014.zip"
HEADER = (
    "State Code,County Code,Site Num,Parameter Code,POC,Latitude,Longitude,Datum,Parameter Name,"
    "Date Local,Time Local,Date GMT,Time GMT,Sample Measurement,Units of Measure,MDL,Uncertainty,"
    "Qualifier,Method Type,Method Code,Method Name,State Name,County Name,Date of Last Change\n"
)


def write_hours(path, monitors=1142):
    """A simulated year in the layout of AirData's hourly files: 10 million rows."""
    import numpy as np
    import pandas as pd

    rng, local = np.random.default_rng(0), pd.date_range("2019-01-01", periods=8760, freq="h")
    layout = '"%Y-%m-%d","%H:%M",'
    times = list(local.strftime(layout) + (local + pd.Timedelta("6h")).strftime(layout))
    rest = (
        ',"Parts per billion",0.1,"","","FRM","074","INSTRUMENTAL - CHEMILUMINESCENCE","Simulated",'
        '"Simulated","2020-03-01"\n'
    )
    with open(path, "w") as file:
        file.write(HEADER)
        for number in range(monitors):
            site = (
                f'"{number // 25 + 1:02d}","{number % 25:03d}","0001","42602",1,'
                f'{rng.uniform(30, 45):.6f},{rng.uniform(-120, -75):.6f},"WGS84","NO2",'
            )
            values = rng.lognormal(2, 0.8, len(times)).round(1).tolist()
            file.write("".join(f"{site}{t}{x}{rest}" for t, x in zip(times, values, strict=True)))


def annual_means(path):
    import bayesaq as aq

    read, average = aq.read_aqs, aq.average
    start = time.process_time()
    rows = len(average(read(path, "no2")))
    return {"seconds": time.process_time() - start, "rows": rows}


def race(path):
    """The median seconds of each reader, which take turns."""
    import pandas as pd

    import bayesaq as aq

    readers = {"read_csv": pd.read_csv, "read_aqs": aq.read_aqs}
    runs = {name: [] for name in readers}
    for name in [*readers] * 5:
        start = time.perf_counter()
        readers[name](path)
        runs[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in runs.items()}


def main():
    for cores, run in {
        "one core": measure(__file__, "race", DAILY),
        "all cores": race(DAILY),
    }.items():
        plain, ours = run["read_csv"], run["read_aqs"]
        print(f"{DAILY.name}, {cores}: read_csv {plain:.2f} s, read_aqs {ours:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        write_hours(path := Path(folder, "hourly.csv"))
        run = measure(__file__, "annual_means", path)
        print(
            f"{path.stat().st_size / 1e9:.1f} GB of hours to {run['rows']:,} annual means: "
            f"{run['seconds']:.1f} s, {run['GB']:.2f} GB"
        )


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2]))) if sys.argv[1:] else main()
