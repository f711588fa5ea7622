"""The command `tnad scan`."""

from pathlib import Path
from typing import Annotated

import typer

from tnad_coffea import api
from tnad_coffea.cli.options import ConfigFile
from tnad_coffea.cli.progress import print_warnings, show_progress


def scan(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory that `tnad run` wrote.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The directory to write to; by default DIR/scan."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model of the run; by default the first that scores each jet.")
    ] = None,
    lumi: Annotated[
        float | None, typer.Option(metavar="INVERSE_FB", help="The data's luminosity; by default the run's.")
    ] = None,
    mjj_min: Annotated[
        float | None, typer.Option(metavar="GEV", help="Ignore lighter events; by default the selection's threshold.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Search a run's data for a peak in m_jj and both jet masses or, if they are blinded, test the sideband."""
    output = output or directory / "scan"
    with show_progress() as display:
        options = {"model": model, "lumi": lumi, "mjj_min": mjj_min}
        result = api.run_scan(directory, output=output, config=config, on_progress=display.report_step, **options)
    print(api.format_summary(result))
    print_warnings(result.notes)
    print(f"Wrote {output / 'scan.html'}, with scan.json and figures/ beside it.")
