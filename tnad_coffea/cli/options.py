"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tnad_coffea.cli.progress import ProgressDisplay

WORKERS_PANEL = "Workers"
Filesets = Annotated[list[str], typer.Argument(metavar="FILESET...", help="Independent samples of the background.")]
OutputDirectory = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The directory to write to.")]
ModelOutput = Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML file of settings.")]
Role = Annotated[
    Literal["background", "data"] | None,
    typer.Option(metavar="background|data", help="Which datasets to fit, where a fileset has both."),
]
Executor = Annotated[
    Literal["iterative", "futures", "dask"] | None,
    typer.Option(
        metavar="iterative|futures|dask",
        help="By default iterative, or futures given several workers.",
        rich_help_panel=WORKERS_PANEL,
    ),
]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Local processes; by default one a core.", rich_help_panel=WORKERS_PANEL)
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A running dask scheduler to use.", rich_help_panel=WORKERS_PANEL)
]
Chunksize = Annotated[
    int | None,
    typer.Option(metavar="N", help="Events a chunk; by default up to 25,000.", rich_help_panel=WORKERS_PANEL),
]
SkipBadFiles = Annotated[
    bool | None, typer.Option("--skip-bad-files", help="Exclude files that cannot be read, and list them.")
]
LumiMask = Annotated[
    Path | None, typer.Option(metavar="FILE", resolve_path=True, help="A golden JSON, which data must be in.")
]
Unblind = Annotated[bool, typer.Option("--unblind", help="Show the signal region of collision data.")]


def get_execution_options(context: typer.Context) -> dict[str, Any]:
    """Return those of the command's options that choose where the work runs, as keywords for `api`."""
    names = "executor", "workers", "scheduler", "chunksize", "skip_bad_files"
    return {name: context.params[name] for name in names if name in context.params}


def get_reading_options(context: typer.Context, display: ProgressDisplay) -> dict[str, Any]:
    """Return the options that `run`, `score`, `train` and `calibrate` share, as keywords for `api`."""
    lumi_mask = context.params["lumi_mask"]
    inputs = {"lumi_mask": lumi_mask} if lumi_mask else None
    return {
        "config": context.params["config"],
        "inputs": inputs,
        "on_progress": display.report_reading,
        **get_execution_options(context),
    }
