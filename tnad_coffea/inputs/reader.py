"""The interface of a file format."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import awkward as ak

DEFAULT_TREE = "Events"
MAX_CHUNK_EVENTS = 25_000


@dataclass(frozen=True)
class InputFile:
    """One file of a fileset."""

    path: str
    """An absolute path or a URL."""
    tree: str = DEFAULT_TREE
    steps: tuple[tuple[int, int], ...] | None = None
    """The entry ranges to read, if not all."""
    entry_count: int | None = None
    """How many entries the file had when its steps were chosen."""


@dataclass(frozen=True)
class FileInfo:
    """What a reader finds in a file without reading its events."""

    entry_count: int
    branches: Sequence[str] = ()
    """As NanoAOD names them, such as `FatJet_pt`."""
    run_sums: Mapping[str, float] = field(default_factory=dict)
    """The sums of NanoAOD's `Runs` tree, such as `genEventSumw`, which describe the sample before any skim."""
    is_unskimmed: bool = False
    """The format holds every generated event, so it needs no `run_sums`."""
    is_preselected: bool = False
    """The events are dijets without m_jj or weights, in a field `constituents` or `latents`."""
    has_truth_labels: bool = False
    """The flags `GenModel_signal` and `GenModel_background` give each event's role."""
    checksum: str = ""
    """Anything in the file that identifies its content, such as a UUID."""
    block_starts: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each branch of candidates' pT, the entries at which its compressed blocks start."""
    max_chunk_size: int = MAX_CHUNK_EVENTS
    latent_dim: int | None = None
    """The number of latents of each jet, if the file holds latents."""


class Reader(Protocol):
    """A file format. Instances are pickled for the workers, so they should hold no open file."""

    def accepts_file(self, file: InputFile) -> bool:
        """Return whether `file` is in this format."""

    def inspect_file(self, file: InputFile) -> FileInfo:
        """Return the number of entries and the branches of `file`."""

    def read_chunk(
        self, file: InputFile, start: int, stop: int, branches: Collection[str] | None
    ) -> ak.Array | Mapping[str, Any]:
        """Return entries `start` to `stop`, as NanoEvents or as a mapping from NanoAOD's branch names to arrays.

        `branches` are all that may be used, or None for any. The file need not have them, and others are ignored.
        """
