"""The command `tnad hunt`."""

from pathlib import Path
from typing import Annotated

import typer

from tnad_coffea import api
from tnad_coffea.cli.options import ConfigFile
from tnad_coffea.cli.progress import print_warnings, show_progress

FIT_PANEL = "Fit"
INJECTION_PANEL = "Injection"


def hunt(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory that `tnad run` wrote.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The directory to write to; by default DIR/hunt."),
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A model of the run; repeatable. By default all.")
    ] = None,
    tail: Annotated[
        list[float] | None, typer.Option(metavar="FRACTION", help="A cut of the run; repeatable. By default all.")
    ] = None,
    mass: Annotated[
        list[float] | None, typer.Option(metavar="GEV", help="A mass to test; repeatable. By default a scan.")
    ] = None,
    lumi: Annotated[
        float | None,
        typer.Option(
            metavar="INVERSE_FB", help="The data's luminosity, to which simulation is scaled; by default the run's."
        ),
    ] = None,
    reach_lumi: Annotated[
        float | None, typer.Option(metavar="INVERSE_FB", help="For the 5σ cross-sections; by default --lumi.")
    ] = None,
    toys: Annotated[int | None, typer.Option(metavar="N", help="Toys for the global p-value; by default 2000.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For all toys; by default 0.")] = None,
    config: ConfigFile = None,
    sqrt_s: Annotated[
        float | None,
        typer.Option(metavar="GEV", help="By default the run's energy, or else 13000.", rich_help_panel=FIT_PANEL),
    ] = None,
    mjj_min: Annotated[
        float | None,
        typer.Option(metavar="GEV", help="The lowest start of any fit; by default 1300.", rich_help_panel=FIT_PANEL),
    ] = None,
    inject: Annotated[
        str | None,
        typer.Option(
            metavar="SIGNAL|GEV", help="Hunt in pseudo-data with this signal.", rich_help_panel=INJECTION_PANEL
        ),
    ] = None,
    inject_fb: Annotated[
        float | None,
        typer.Option(
            metavar="FB", help="Its cross-section; by default the dataset's.", rich_help_panel=INJECTION_PANEL
        ),
    ] = None,
    inject_events: Annotated[
        bool,
        typer.Option(
            "--inject-events",
            help="Add its events to the real data, and calibrate again.",
            rich_help_panel=INJECTION_PANEL,
        ),
    ] = False,
) -> None:
    """Fit a run's m_jj spectra for a bump or, if its data are blinded, test whether they are ready to unblind."""
    output = output or directory / "hunt"
    with show_progress() as display:
        result = api.run_hunt(
            directory,
            output=output,
            config=config,
            on_progress=display.report_step,
            models=model or None,
            tails=tail or None,
            masses=mass or None,
            lumi=lumi,
            reach_lumi=reach_lumi,
            toys=toys,
            seed=seed,
            sqrt_s=sqrt_s,
            mjj_min=mjj_min,
            inject=inject,
            inject_fb=inject_fb,
            inject_events=inject_events or None,
        )
    print(api.format_summary(result))
    print_warnings(api.list_warnings(result))
    print(f"Wrote {output / 'hunt.html'}, with hunt.json and figures/ beside it.")
