"""The `tnad` command: it parses arguments, calls `api` and prints."""

import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from tnad_coffea import api
from tnad_coffea.cli.export import combine, export
from tnad_coffea.cli.help_format import Command, Group
from tnad_coffea.cli.hunt import hunt
from tnad_coffea.cli.options import (
    Chunksize,
    ConfigFile,
    Executor,
    Filesets,
    LumiMask,
    ModelOutput,
    OutputDirectory,
    Role,
    Scheduler,
    SkipBadFiles,
    Unblind,
    Workers,
    get_reading_options,
)
from tnad_coffea.cli.progress import print_warnings, show_progress
from tnad_coffea.cli.scan import scan
from tnad_coffea.cli.simulate import simulate
from tnad_coffea.cli.study import study
from tnad_coffea.errors import SkippedFileWarning, TnadError
from tnad_coffea.urls import redact_path, redact_url

app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(version("tnad-coffea"))
        raise typer.Exit


@app.callback()
def parse_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Look for new physics in dijet events with a tensor-network anomaly score."""


@app.command(cls=Command)
def run(
    context: typer.Context,
    output: OutputDirectory,
    fileset: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILESET|FILE]...",
            help="Filesets in JSON, or event files or globs. By default the packaged sample.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="M", help="search, paper or a model file; repeatable. By default search."),
    ] = None,
    lumi: Annotated[
        float | None, typer.Option(metavar="INVERSE_FB", help="What simulation is weighted to; by default 1.")
    ] = None,
    era: Annotated[
        str | None, typer.Option(metavar="NAME", help="The period that --lumi is of, for `tnad combine`.")
    ] = None,
    unblind: Unblind = False,
    config: ConfigFile = None,
    lumi_mask: LumiMask = None,
    skip_bad_files: SkipBadFiles = None,
    executor: Executor = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    chunksize: Chunksize = None,
) -> None:
    """Fill m_jj under anomaly-score cuts, and write a report."""
    with show_progress() as display:
        warnings.simplefilter("ignore", SkippedFileWarning)  # the summary's warnings include these
        options = get_reading_options(context, display)
        results = api.run(fileset or None, model or None, output=output, lumi=lumi, era=era, unblind=unblind, **options)
    summary = api.summarise_results(results)
    print(api.format_summary(summary))
    print_warnings(summary.warnings)
    print(f"Wrote {output / 'report.html'}, with summary.json, histograms.root and figures/ beside it.")


@app.command(cls=Command)
def score(
    context: typer.Context,
    inputs: Annotated[list[str], typer.Argument(metavar="FILESET|FILE...", help="Filesets in JSON, or event files.")],
    output: OutputDirectory,
    model: Annotated[str, typer.Option(metavar="M", help="search, paper or a model file.")] = "search",
    config: ConfigFile = None,
    lumi_mask: LumiMask = None,
    skip_bad_files: SkipBadFiles = None,
    executor: Executor = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    chunksize: Chunksize = None,
) -> None:
    """Write a friend tree of scores for each input file."""
    with show_progress() as display:
        paths = api.score(inputs, output, model, **get_reading_options(context, display))
    for input_path, friend_path in paths.items():
        print(f"Wrote {friend_path} for {redact_path(input_path)}.")


@app.command(cls=Command)
def train(
    context: typer.Context,
    filesets: Filesets,
    output: ModelOutput,
    recipe: Annotated[str, typer.Option(metavar="NAME", help="search or paper.")] = "search",
    seed: Annotated[int | None, typer.Option(metavar="N", help="By default 0.")] = None,
    role: Role = None,
    unblind: Unblind = False,
    config: ConfigFile = None,
    lumi_mask: LumiMask = None,
    skip_bad_files: SkipBadFiles = None,
    executor: Executor = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    chunksize: Chunksize = None,
) -> None:
    """Train a model on the sideband, and calibrate it on both regions."""
    with show_progress() as display:
        options = get_reading_options(context, display)
        model = api.train(
            *filesets,
            recipe=recipe,
            output=output,
            seed=seed,
            role=role,
            on_epoch=display.report_epoch,
            unblind=unblind,
            **options,
        )
    print(
        api.format_training_summary(model),
        api.format_calibration_summary(model, unblind=unblind),
        f"Wrote {output}.",
        sep="\n",
    )


@app.command(cls=Command)
def calibrate(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="search, paper or a model file.")],
    filesets: Filesets,
    output: ModelOutput,
    role: Role = None,
    unblind: Unblind = False,
    config: ConfigFile = None,
    lumi_mask: LumiMask = None,
    skip_bad_files: SkipBadFiles = None,
    executor: Executor = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    chunksize: Chunksize = None,
) -> None:
    """Refit a model's tail to your own background. Its scores do not change."""
    with show_progress() as display:
        options = get_reading_options(context, display)
        calibrated = api.calibrate(model, *filesets, output=output, role=role, unblind=unblind, **options)
    print(api.format_calibration_summary(calibrated, unblind=unblind), f"Wrote {output}.", sep="\n")


app.command(cls=Command)(scan)
app.command(cls=Command)(hunt)
app.command(cls=Command)(export)
app.command(cls=Command)(combine)
app.command(cls=Command)(study)
app.command(cls=Command)(simulate)


def main() -> None:
    """Run the command line. Bad input ends it with one line and status 1."""
    api.configure_command_process()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # not every terminal has an ε
    try:
        app()
    except (TnadError, OSError) as error:
        sys.exit("error: " + redact_url(" ".join(str(error).split())))
