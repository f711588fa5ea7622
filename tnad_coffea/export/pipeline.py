"""The export's entry point: hunt for a run's signals, and write each one's likelihood and the results."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from tnad_coffea.errors import InputError
from tnad_coffea.export.channel import Channel, build_channel
from tnad_coffea.export.datacard import write_datacard
from tnad_coffea.export.hepdata import write_submission
from tnad_coffea.export.pyhf_workspace import build_workspace
from tnad_coffea.hunt.background import BackgroundFitter
from tnad_coffea.hunt.conversion import convert_results
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.pipeline import hunt_signal_region, inherit_labels
from tnad_coffea.hunt.result import CutResult, HuntResult
from tnad_coffea.hunt.search import OnProgress, ignore_progress
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.signal_families import find_best_cut
from tnad_coffea.hunt.spectra import Cut, RunSpectra
from tnad_coffea.names import make_safe_names
from tnad_coffea.results.run import Results
from tnad_coffea.tables import Table, TabularDisplay


class ExportedSignal(CutResult):
    """One signal's datacard and workspace, and the hunt's own limits for them."""

    signal: str
    stem: str
    """The name of its files, without a suffix."""
    method: str | None
    """Only "asymptotic" limits can be reproduced with the asymptotic formulae."""
    expected_limit_fb: float
    observed_limit_fb: float | None


class ExportSummary(TabularDisplay, BaseModel):
    """What `tnad.export_results` returns: export.json."""

    format_version: int = 2
    tnad_coffea_version: str
    source: str
    blinded: bool
    lumi: float | None
    signals: list[ExportedSignal]
    notes: list[str]

    def to_table(self) -> Table:
        """Return a table of each signal's cut and limits."""
        rows = [
            [
                one.signal,
                one.cut_label,
                f"{one.expected_limit_fb:.4g}",
                f"{one.observed_limit_fb:.4g}" if one.observed_limit_fb else "–",
            ]
            for one in self.signals
        ]
        header = ["signal", "cut", "expected", "observed"]
        return Table(f"Exported from the {self.source}: limits on σ·B in fb", header, [rows], label_column_count=2)

    def format_summary(self) -> str:
        """Return the table as plain text."""
        return self.to_table().to_text()


@dataclass(frozen=True)
class Export:
    """All that is written."""

    summary: ExportSummary
    hunt: HuntResult
    run: RunSpectra
    channels: list[Channel]

    def write_files(self, directory: Path) -> None:
        """Write export.json, combine/, pyhf/ and hepdata/ into an existing, empty `directory`."""
        (directory / "export.json").write_text(self.summary.model_dump_json(indent=1), encoding="utf-8")
        (directory / "combine").mkdir()
        (directory / "pyhf").mkdir()
        for signal, channel in zip(self.summary.signals, self.channels, strict=True):
            write_datacard(channel, directory / "combine" / f"{signal.stem}.txt")
            (directory / "pyhf" / f"{signal.stem}.json").write_text(json.dumps(build_workspace(channel)))
        write_submission(self.hunt, self.run.signals, directory / "hepdata")


def prepare_export(results: Results, settings: HuntSettings, on_progress: OnProgress | None = None) -> Export:
    """Hunt for each signal, and take the cut with its best expected limit among those that `settings` allow.

    Raises:
        InputError: if the run has no signal, no luminosity, or neither unblinded data nor simulated background.
    """
    settings = inherit_labels(settings, results).model_copy(update={"masses": (), "toys": 0, "inject": None})
    run = convert_results(results, settings.models, settings.tails)
    if not (run.data or run.background):
        raise InputError("The run has neither unblinded data nor simulated background to export. See docs/export.md.")
    if not run.signals:
        raise InputError("The run has no signal dataset with a known efficiency to export. See docs/export.md.")
    if run.data and not (run.lumi_is_given or settings.lumi):
        raise InputError("An export of data needs their luminosity. Give it with --lumi. See docs/export.md.")
    run, hunt = hunt_signal_region(results, run, settings, on_progress or ignore_progress, computes_reach=False)
    categories = [category for category in hunt.categories if not settings.tails or category.tail in settings.tails]
    grid = MassGrid(run, settings)
    fitter = BackgroundFitter(grid, grid.data)
    signals = []
    channels = []
    notes = list(hunt.notes)
    for name, stem in zip(run.signals, make_safe_names(run.signals), strict=True):
        if not (best := find_best_cut(name, categories)):
            notes.append(f"{name} has no limit under these cuts, so it has no datacard. `tnad hunt` gives the reason.")
            continue
        category, point = best
        assert point.expected_limits_fb
        limit = point.expected_limits_fb[2]
        observed_limit = point.observed.limit_fb if point.observed else None
        channels.append(
            build_channel(grid, fitter, name, Cut(category.model, category.tail), max(limit, observed_limit or 0))
        )
        signals.append(
            ExportedSignal(
                model=category.model,
                tail=category.tail,
                signal=name,
                stem=stem,
                method=point.method,
                expected_limit_fb=limit,
                observed_limit_fb=observed_limit,
            )
        )
    if sparse := [signal.signal for signal in signals if signal.method == "toys"]:
        notes.append(
            f"Few events lie under {', '.join(sparse)}. Use toys there, since asymptotic limits differ from ours."
        )
    summary = ExportSummary(
        tnad_coffea_version=version("tnad-coffea"),
        source=hunt.source,
        blinded=hunt.blinded,
        lumi=hunt.lumi,
        signals=signals,
        notes=notes,
    )
    return Export(summary, hunt, run, channels)
