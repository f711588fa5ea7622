"""The commands `tnad export` and `tnad combine`."""

from pathlib import Path
from typing import Annotated

import typer

from tnad_coffea import api
from tnad_coffea.cli.options import ConfigFile, OutputDirectory
from tnad_coffea.cli.progress import print_warnings, show_progress


def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory that `tnad run` wrote.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The directory to write to; by default DIR/export."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A model of the run; by default any.")] = None,
    tail: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="The cut; by default each signal's best expected one.")
    ] = None,
    lumi: Annotated[
        float | None, typer.Option(metavar="INVERSE_FB", help="The data's luminosity; by default the run's.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Write a Combine datacard and a pyhf workspace for each signal, and a HEPData submission."""
    output = output or directory / "export"
    with show_progress() as display:
        summary = api.export_results(
            directory, output=output, model=model, tail=tail, lumi=lumi, config=config, on_progress=display.report_step
        )
    print(api.format_summary(summary))
    print_warnings(summary.notes)
    print(f"Wrote combine/, pyhf/ and hepdata/ in {output}.")


def combine(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Directories that `tnad run` wrote.")],
    output: OutputDirectory,
) -> None:
    """Combine runs over parts of a fileset, or over several eras, into one."""
    summary = api.summarise_results(api.combine_results(*directories, output=output))
    print(api.format_summary(summary))
    print_warnings(summary.warnings)
    print(f"Wrote {output / 'report.html'}, with summary.json, histograms.root and figures/ beside it.")
