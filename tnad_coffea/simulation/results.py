"""What a simulation returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tnad_coffea.simulation.nanoaod import EventCounts
from tnad_coffea.simulation.store import DatasetMetadata
from tnad_coffea.tables import Table, TabularDisplay


@dataclass(frozen=True)
class DatasetUpdate:
    """The events that were added to one dataset, and the dataset's metadata afterwards."""

    counts: EventCounts
    metadata: DatasetMetadata


@dataclass(frozen=True, repr=False)
class SimulationResult(TabularDisplay):
    """The outcome of one call of `tnad.simulate_events`."""

    fileset: Path
    """The fileset.json that lists every dataset in the output directory."""
    seed: int
    """The seed that was given, or else drawn at random."""
    datasets: Mapping[str, DatasetUpdate]
    """By process name."""

    def format_summary(self) -> str:
        """Return one line for each process, and one that names the fileset."""
        lines = [
            f"{name}: {update.counts.stored:,} of {update.counts.generated:,} new events have two jets. "
            f"The dataset is {update.metadata.role}, of {update.metadata.generated:,} generated events "
            f"and {update.metadata.xsec:.4g} pb."
            for name, update in self.datasets.items()
        ]
        return "\n".join([*lines, f"Wrote {self.fileset}."])

    def to_table(self) -> Table:
        """Return a table of each dataset's event counts and cross-section."""
        rows = []
        for name, update in self.datasets.items():
            counts = [f"{count:,}" for count in (*update.counts, update.metadata.generated)]
            rows.append([name, update.metadata.role, *counts, f"{update.metadata.xsec:.4g}"])
        header = ["dataset", "role", "new events", "with two jets", "all events", "xsec [pb]"]
        return Table(f"{self.fileset}, seed {self.seed}", header, [rows], label_column_count=2)
