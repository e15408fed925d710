"""The command line. Heavy modules load only when a command runs."""

import atexit
import gc
import inspect
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import bayesaq as aq

BAD_INPUT, NOT_CONVERGED = 2, 3
#: The keywords that the command line spells in another way than ``--name=value``.
_SWITCHES = {
    "dayfirst=True": "--dayfirst",
    "dayfirst=False": "--monthfirst",
    "hour_ending=True": "--hour-ending",
    "hour_ending=False": "--hour-beginning",
    "valid=['V', 'T']": "--valid=V --valid=T",
    "raw=True": "--raw",
    "valid=[]": "--valid=''",
}

app = typer.Typer(
    help="Bayesian spatio-temporal models of air pollution.",
    epilog="Exit status: 0 done, 2 bad input, 3 the fit did not converge.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Out = Annotated[Path, Option(help="The folder for the results.", metavar="DIR")]


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="A study file, in TOML.")],
    out: Out,
    scheduler: Annotated[
        str | None, Option(help="A Dask scheduler, for folds and tiles.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Run a study: write its fit, tables, maps and report."""
    result = aq.run_study(study, out, scheduler)
    print(f"Report: {result.report.resolve()}")
    if result.problems:
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def demo(out: Out = Path("bayesaq-demo")) -> None:
    """Write a simulated study, and run it."""
    from bayesaq.study.demo import write_demo

    run(write_demo(out), out)


def _as_flags(message: str) -> str:
    """A message about the readers' keywords, in terms of the options of ``bayesaq read``."""
    for keyword, flag in _SWITCHES.items():
        message = message.replace(keyword, flag)
    names = "|".join(inspect.signature(read).parameters)
    message = re.sub(rf"\b({names})=", lambda x: f"--{x[1].replace('_', '-')}=", message)
    return re.sub(r"(--[\w-]+)=(?![\w'\"])", r"\1", message)


@app.command()
def read(
    files: Annotated[list[Path], typer.Argument(help="Tables of your own, or an agency's files.")],
    pollutant: Annotated[list[str] | None, Option(help="pm25, pm10, o3, no2, so2 or co.")] = None,
    region: Annotated[Path | None, Option(help="A GIS file: keep the sites in it.")] = None,
    start: Annotated[str | None, Option(help="The first year, month or day.")] = None,
    end: Annotated[str | None, Option(help="The last year, month or day.")] = None,
    sites: Annotated[list[Path] | None, Option(help="A table of sites, to join.")] = None,
    average: Annotated[
        str | None, Option(help="By hour, day, month, season, ozone_season or year.")
    ] = None,
    value: Annotated[str | None, Option(help="To average: the column of values.")] = None,
    time: Annotated[str | None, Option(help="To average: the column of dates.")] = None,
    stamps: Annotated[str | None, Option(help="To average: times start or end hours.")] = None,
    metric: Annotated[str | None, Option(help="mean, max8 or max1.")] = None,
    to_unit: Annotated[str | None, Option(help="Convert to ug/m3, ppb or ppm.")] = None,
    events: Annotated[str | None, Option(help="AQS: included, excluded or concurred.")] = None,
    duration: Annotated[str | None, Option(help="AQS: only this sample duration.")] = None,
    standard: Annotated[str | None, Option(help="AQS: only this standard.")] = None,
    method: Annotated[list[str] | None, Option(help="AQS: only this method.")] = None,
    incomplete: Annotated[str | None, Option(help="Incomplete periods: keep or drop.")] = None,
    raw: Annotated[bool, Option("--raw", help="Keep an agency's own rows and columns.")] = False,
    x: Annotated[str | None, Option(help="The column of longitudes or eastings.")] = None,
    y: Annotated[str | None, Option(help="The column of latitudes or northings.")] = None,
    crs: Annotated[str | None, Option(help="Their CRS, such as EPSG:27700.")] = None,
    unit: Annotated[str | None, Option(help="Their unit, m or km, if not the CRS's.")] = None,
    dayfirst: Annotated[
        bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2019.")
    ] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
    encoding: Annotated[str | None, Option(help="Of text that is not Unicode, as gb18030.")] = None,
    hour_ending: Annotated[
        bool | None, Option("--hour-ending/--hour-beginning", help="Of a wide table's times.")
    ] = None,
    valid: Annotated[list[str] | None, Option(help="A wide table's flag for valid.")] = None,
) -> None:
    """Print monitor files as clean CSV, and say which rows were left out."""
    options = {name: given for name, given in locals().items() if given is not None}
    from bayesaq.averaging.tables import read_and_average
    from bayesaq.data.export import csv_pieces

    period = options.pop("average", None)
    how: dict[str, object] = {
        name: options.pop(name) for name in ("value", "time", "stamps") if name in options
    }
    if how and not period:
        raise aq.InputError(f"--{next(iter(how))} needs --average.")
    averaging = {"period": period, **how} if period else None
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {_as_flags(str(message))}\n"
    try:
        table = read_and_average(options.pop("files"), options, averaging)
    except aq.InputError as error:
        raise aq.InputError(_as_flags(str(error))) from None
    sys.stdout.buffer.writelines(piece.encode() for piece in csv_pieces(table))
    sys.stdout.buffer.flush()  # A full disk should fail here, and not as Python exits.
    counts = aq.audit(table)
    if len(set(counts)) > 1:  # Otherwise every row was kept.
        for reason, count in counts.items():
            print(f"{count:>12,}  {reason}", file=sys.stderr)


@app.command()
def fetch(
    pollutant: Annotated[
        str,
        typer.Argument(help="pm25, pm10, o3, no2, so2, co, a parameter code, sites or monitors."),
    ],
    years: Annotated[list[str] | None, typer.Argument(help="Such as 2019, or 2015-2019.")] = None,
    period: Annotated[str, Option(help="annual, daily or hourly.")] = "daily",
    out: Annotated[
        Path | None, Option(help="The folder. By default, a cache.", metavar="DIR")
    ] = None,
    refresh: Annotated[bool, Option("--refresh", help="Download files again.")] = False,
    url: Annotated[str | None, Option(help="A mirror of EPA's AirData folder.")] = None,
) -> None:
    """Download EPA's AirData files, and print their paths."""
    wanted: list[int] = []
    for text in years or []:
        span = re.fullmatch(r"(\d{4})(?:-(\d{4}))?", text)
        listed = range(int(span[1]), int(span[2] or span[1]) + 1) if span else ()
        if not listed:
            raise aq.InputError(f"{text!r} is neither a year nor a span such as 2015-2019.")
        wanted += listed
    print(*aq.fetch(pollutant, wanted, period, folder=out, refresh=refresh, url=url), sep="\n")


def main() -> None:
    """Run a command. Bad input gives one message and no traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # The libraries leave a million objects that never die, and each full collection visits them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="bayesaq")
    except BrokenPipeError:  # Whatever was reading, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (aq.InputError, OSError) as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
        sys.exit(BAD_INPUT)
