"""A file that has been opened and described, its division into chunks, and the events of a chunk."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import get_metadata
from tnad_coffea.inputs.branches import group_branches
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.inputs.formats import find_reader
from tnad_coffea.inputs.open_files import close_if_outdated, close_open_file, keep_open_file
from tnad_coffea.inputs.paths import get_modification_key
from tnad_coffea.inputs.read_errors import annotate_file_errors
from tnad_coffea.inputs.reader import FileInfo, InputFile, Reader
from tnad_coffea.urls import redact_path

FILE_INFO_ATTRIBUTE = "@tnad_file_info"
DUPLICATE_FIELD = "tnadIsDuplicate"
BLOCK_TOLERANCE = 0.2  # the fraction by which a chunk's size may change so that it ends where a compressed block does


class Chunk(NamedTuple):
    """A range of entries of one source."""

    source: Source
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Source:
    """One file of one dataset."""

    dataset: Dataset
    """Without its list of files."""
    file: InputFile
    reader: Reader
    info: FileInfo
    fingerprint: str
    """Changes whenever the file does."""
    ranges: tuple[tuple[int, int], ...]
    """The entry ranges to read."""
    chunksize: int
    block_starts: Sequence[int] = ()
    duplicates: NDArray[np.uint32] = field(default_factory=lambda: np.zeros(0, np.uint32))
    """The sorted entries whose collisions are counted elsewhere."""
    sequence_number: int = 0
    """Seeds a random draw from its events, if there is one."""

    def iter_chunks(self, size: int | None = None, first_entry: int | None = None) -> Iterator[Chunk]:
        """Yield chunks of at most `size` entries, in order.

        Args:
            size: by default `chunksize`.
            first_entry: where to resume. Without it, a file with nothing to read yields one empty chunk.
        """
        ranges = [(max(start, first_entry or 0), stop) for start, stop in self.ranges]
        ranges = [(start, stop) for start, stop in ranges if start < stop]
        if not ranges and first_entry is None:
            yield Chunk(self, 0, 0)
        for range_start, range_stop in ranges:
            for start, stop in pairwise(self._compute_edges(range_start, range_stop, size or self.chunksize)):
                first, last = np.searchsorted(self.duplicates, [start, stop])
                # A chunk is sent to a worker, so it carries only what that needs.
                yield Chunk(replace(self, duplicates=self.duplicates[first:last], block_starts=()), start, stop)

    def _compute_edges(self, start: int, stop: int, size: int) -> list[int]:
        """Return even steps, moved to the start of a block where one is near, so that none is decompressed twice."""
        edges = [start]
        block_starts = np.asarray(self.block_starts)
        while (remaining := stop - edges[-1]) > size:
            step = math.ceil(remaining / math.ceil(remaining / size))
            distance = block_starts - edges[-1]
            is_near = (np.abs(distance - step) <= BLOCK_TOLERANCE * step) & (distance <= size)
            edges.append(int(block_starts[is_near][-1]) if is_near.any() else edges[-1] + step)
        return [*edges, stop]


def open_source(dataset: Dataset, file: InputFile, readers: Sequence[Reader]) -> Source:
    """Open `file` with the one of `readers` that accepts it.

    Raises:
        InputError: if the file is missing or damaged, or its steps do not fit it.
    """
    close_open_file()
    with annotate_file_errors(file.path):
        reader = find_reader(file, readers)
        info = reader.inspect_file(file)
        fingerprint = f"{redact_path(file.path)} {get_modification_key(file.path)} {info.checksum}"
    keep_open_file(fingerprint)
    if file.steps and file.entry_count not in (None, info.entry_count):
        raise InputError(
            f"{file.path} has {info.entry_count} entries, and had {file.entry_count} when its steps were chosen. "
            "Preprocess the fileset again."
        )
    if file.steps and file.steps[0][0] >= info.entry_count > 0:
        raise InputError(f"{file.path} has {info.entry_count} entries, and its steps start after them. Check them.")
    steps = file.steps or [(0, info.entry_count)]
    ranges = tuple((min(start, info.entry_count), min(stop, info.entry_count)) for start, stop in steps)
    return Source(dataset, file, reader, info, fingerprint, ranges, info.max_chunk_size)


def read_events(chunk: Chunk, branches: Collection[str] | None) -> ak.Array:
    """Return the events of `chunk` with `branches`, or with all, and with the `metadata` of coffea's `Runner`.

    Their attribute `FILE_INFO_ATTRIBUTE` is the file's `FileInfo`, and `DUPLICATE_FIELD` flags any duplicates.
    """
    source = chunk.source
    gen_model = source.dataset.metadata.gen_model
    if branches is not None and gen_model:
        branches = [*branches, f"GenModel_{gen_model}"]
    close_if_outdated(source.fingerprint)
    with annotate_file_errors(source.file.path):
        events = source.reader.read_chunk(source.file, chunk.start, chunk.stop, branches)
        events = events if isinstance(events, ak.Array) else group_branches(events)
    if len(source.duplicates):
        is_duplicate = np.zeros(len(events), bool)
        is_duplicate[source.duplicates - chunk.start] = True
        events = ak.with_field(events, is_duplicate, DUPLICATE_FIELD)
    metadata = {
        **get_metadata(events),
        **source.dataset.user_metadata,
        **source.dataset.metadata.model_dump(exclude_none=True),
        "dataset": source.dataset.name,
        "filename": redact_path(source.file.path),
        "treename": source.file.tree,
        "entrystart": chunk.start,
        "entrystop": chunk.stop,
    }
    return ak.with_parameter(events, "metadata", metadata, attrs={**events.attrs, FILE_INFO_ATTRIBUTE: source.info})
