"""Reading EPA's files, beside pandas. Each measurement is a new process on one core.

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
                f'{rng.uniform(30, 45):.6f},{rng.uniform(-120, -75):.6f},"WGS84","Nitrogen dioxide",'
            )
            values = rng.lognormal(2, 0.8, len(times)).round(1).tolist()
            file.write("".join(f"{site}{t}{x}{rest}" for t, x in zip(times, values, strict=True)))


def child(job, path):
    import pandas as pd

    import bayesaq as aq

    read, average = aq.read_aqs, aq.average
    jobs = {
        "pandas": lambda: pd.read_csv(path),
        "daily": lambda: read(path),
        "annual": lambda: average(read(path, "no2")),
    }
    start = time.process_time()
    rows = len(jobs[job]())
    return {"seconds": time.process_time() - start, "rows": rows}


def main():
    runs = {job: [measure(__file__, job, DAILY) for _ in range(3)] for job in ("pandas", "daily")}
    plain, ours = (statistics.median(x["seconds"] for x in each) for each in runs.values())
    print(f"{DAILY.name}: read_csv {plain:.2f} s, read_aqs {ours:.2f} s, {plain / ours:.1f} times")
    with tempfile.TemporaryDirectory() as folder:
        write_hours(path := Path(folder, "hourly.csv"))
        run = measure(__file__, "annual", path)
        print(
            f"{path.stat().st_size / 1e9:.1f} GB of hours to {run['rows']:,} annual means: "
            f"{run['seconds']:.1f} s, {run['GB']:.2f} GB"
        )


if __name__ == "__main__":
    print(json.dumps(child(*sys.argv[1:]))) if sys.argv[1:] else main()
