"""`tnad simulate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from tnad_coffea import api
from tnad_coffea.cli.options import OutputDirectory, Workers
from tnad_coffea.cli.progress import show_progress


def simulate(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="PROCESS...", help=f"Pythia cards, or any of {', '.join(api.list_processes())}."),
    ],
    output: OutputDirectory,
    events: Annotated[
        int | None, typer.Option("--events", "-n", metavar="N", help="Of each process; by default 1,000.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="From 1 to 899,999; by default a random one.")] = None,
    role: Annotated[
        Literal["background", "signal"] | None,
        typer.Option(metavar="background|signal", help="By default background for QCD, otherwise signal."),
    ] = None,
    signal_xsec: Annotated[
        float | None, typer.Option(metavar="PB", help="The signals' cross-section; by default Pythia's.")
    ] = None,
    pileup: Annotated[
        float | None, typer.Option(metavar="N", help="The mean number of additional collisions. PUPPI is applied.")
    ] = None,
    energy: Annotated[float | None, typer.Option(metavar="TEV", help="The collision energy; by default 13.")] = None,
    card: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Delphes card; by default Delphes's CMS card.")
    ] = None,
    delphes: Annotated[
        Path | None, typer.Option(metavar="PROGRAM", help="DelphesPythia8, if it is not on PATH.")
    ] = None,
    workers: Workers = None,
) -> None:
    """Simulate dijet events with Pythia 8 and Delphes, and add them to a directory's fileset."""
    completed_counts: dict[str, int] = {}
    totals: dict[str, int] = {}

    def report_start(seed: int, names: Sequence[str], event_count: int) -> None:
        print(f"Simulating with --seed {seed}.", flush=True)
        totals.update(dict.fromkeys(names, event_count))

    def report_progress(name: str, completed_count: int) -> None:
        completed_counts[name] = completed_count
        description = f"{name}: {completed_count:,} of {totals[name]:,} events"
        display.report_step(description, sum(completed_counts.values()), sum(totals.values()))

    with show_progress() as display:
        result = api.simulate_events(
            *sources,
            output=output,
            events=events,
            seed=seed,
            role=role,
            signal_xsec=signal_xsec,
            pileup=pileup,
            energy=energy,
            card=card,
            delphes=delphes,
            workers=workers,
            on_start=report_start,
            on_progress=report_progress,
        )
    print(api.format_summary(result))
