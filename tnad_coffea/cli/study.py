"""`tnad study`."""

from typing import Annotated, Any

import typer

from tnad_coffea import api
from tnad_coffea.cli.options import (
    Chunksize,
    Executor,
    OutputDirectory,
    Role,
    Scheduler,
    Unblind,
    Workers,
    get_execution_options,
)
from tnad_coffea.cli.progress import print_warnings, show_progress


def study(
    context: typer.Context,
    output: OutputDirectory,
    source: Annotated[
        str, typer.Argument(metavar="STUDY", help="quick, which brings its own events; paper; or a TOML file.")
    ] = "quick",
    train: Annotated[
        list[str] | None, typer.Option(metavar="FILESET", help="Background to train on, or an HDF5 file; repeatable.")
    ] = None,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="FILESET", help="Background and signals to test on, or an HDF5 file; repeatable."),
    ] = None,
    signal: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A further signal: ROOT, HDF5 or a fileset; repeatable.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Fits of each cell; by default the study's.")] = None,
    role: Role = None,
    unblind: Unblind = False,
    executor: Executor = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    chunksize: Chunksize = None,
) -> None:
    """Compare feature maps, initialisers and sizes, as the paper does. Run it again to resume."""
    options: dict[str, Any] = {
        "train": train or None,
        "test": test or None,
        "signals": signal or None,
        "unblind": unblind or None,
    }
    options |= get_execution_options(context)
    with show_progress() as display:
        options |= {"on_progress": display.report_reading, "on_epoch": display.report_epoch}
        results = api.run_study(source, output=output, seeds=seeds, role=role, **options)
    print(api.format_summary(results))
    print_warnings(results.notes)
    print(f"Wrote {output / 'study.html'}, with study.json and figures/ beside it.")
