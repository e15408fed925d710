"""The command line. Heavy modules load only when a command runs."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import bayesaq as aq

BAD_INPUT, NOT_CONVERGED = 2, 3

app = typer.Typer(
    help="Bayesian spatio-temporal models of air pollution.",
    epilog="Exit status: 0 done, 2 bad input, 3 the fit did not converge.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Out = Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")]


@app.command()
def run(study: Annotated[Path, typer.Argument(help="A study file, in TOML.")], out: Out) -> None:
    """Run a study: write its fit, tables, maps and report."""
    result = aq.run_study(study, out)
    print(f"Report: {result.report.resolve()}")
    if result.problems:
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def demo(out: Out = Path("bayesaq-demo")) -> None:
    """Write a simulated study, and run it."""
    from bayesaq.study.demo import write_demo

    run(write_demo(out), out)


@app.command()
def read(
    file: Annotated[Path, typer.Argument(help="CSV, Excel, Parquet or a GIS file.")],
    x: Annotated[str | None, typer.Option(help="The column of longitudes or eastings.")] = None,
    y: Annotated[str | None, typer.Option(help="The column of latitudes or northings.")] = None,
    crs: Annotated[str | None, typer.Option(help="Their CRS, such as EPSG:27700.")] = None,
    unit: Annotated[str | None, typer.Option(help="Their unit, m or km, if not the CRS's.")] = None,
    dayfirst: Annotated[
        bool | None, typer.Option("--dayfirst/--monthfirst", help="How to read 01/02/2019.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
) -> None:
    """Print a monitor file as clean CSV, with longitude and latitude."""
    from bayesaq.data.export import to_csv

    monitors = aq.read_monitors(
        file, x=x, y=y, crs=crs, unit=unit, dayfirst=dayfirst, decimal=decimal, sheet=sheet
    )
    sys.stdout.buffer.write(to_csv(monitors).encode())


def main() -> None:
    """Run a command. Bad input gives one message and no traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="bayesaq")
    except (aq.InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
