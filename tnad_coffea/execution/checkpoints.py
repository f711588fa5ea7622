"""Running totals on disk, so that an interrupted command can resume. Loading one never runs code."""

import hashlib
import io
import time
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pydantic

from tnad_coffea.atomic_write import remove_staging_directories, stage_output
from tnad_coffea.digests import compute_digest
from tnad_coffea.execution.tasks import Summable
from tnad_coffea.inputs.sources import Source

MIN_SAVE_INTERVAL_SECONDS = 1.0
MAX_SAVE_TIME_FRACTION = 0.05  # a total grows with its rows, and saving it must not dominate the work
SUFFIX = ".tnad-checkpoint"


class Storable(Summable, Protocol):
    """A sum that converts to and from named arrays and strings."""

    def to_arrays(self) -> dict[str, Any]: ...

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self: ...


class RunningTotal[T](NamedTuple):
    """The sum over some whole files, and separately over the first entries of one more, which may yet fail."""

    complete: T | None = None
    complete_sources: tuple[Source, ...] = ()
    partial: T | None = None
    partial_source: Source | None = None
    next_entry: int = 0


class _Header(pydantic.BaseModel):
    complete_keys: list[str]
    partial_key: str | None
    next_entry: int


@dataclass
class CheckpointStore[T: Storable]:
    """One checkpoint for each group of files, named by the job. Only the client reads and writes them."""

    directory: Path
    job_digest: str
    total_type: type[T]
    is_masked: bool = False
    """Mask the content with a key that only the input files give, since it holds events that may be blinded."""
    _next_save_time: float = field(default=-np.inf, init=False)
    _keys: dict[Source, str] = field(default_factory=dict, init=False)

    def load_total(self, group: Sequence[Source]) -> RunningTotal[T]:
        """Return the saved total; an empty one if that is missing or damaged, or has a file that `group` has not."""
        sources = {self._get_key(source): source for source in group}
        try:
            with np.load(io.BytesIO(self._apply_mask(self._get_path(group).read_bytes(), group))) as arrays:
                header = _Header.model_validate_json(arrays["header"].item())
                complete_sources = tuple(sources[key] for key in header.complete_keys)
                total = RunningTotal(self._decode_sum(arrays, "complete/"), complete_sources)
                if header.partial_key not in sources:
                    return total
                partial = self._decode_sum(arrays, "partial/")
                return total._replace(
                    partial=partial, partial_source=sources[header.partial_key], next_entry=header.next_entry
                )
        except OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile:
            return RunningTotal()

    def save_total(self, group: Sequence[Source], total: RunningTotal[T], *, force: bool = False) -> bool:
        """Save `total` and return True, unless the last save was too recent and `force` is not set."""
        start_time = time.monotonic()
        if start_time < self._next_save_time and not force:
            return False
        header = _Header(
            complete_keys=list(map(self._get_key, total.complete_sources)),
            partial_key=self._get_key(total.partial_source) if total.partial_source else None,
            next_entry=total.next_entry,
        )
        arrays: dict[str, Any] = {"header": header.model_dump_json().encode()}
        for prefix, value in (("complete/", total.complete), ("partial/", total.partial)):
            arrays |= {prefix + name: array for name, array in value.to_arrays().items()} if value else {}
        stream = io.BytesIO()
        np.savez(stream, **arrays)
        with stage_output(self.directory) as staging_directory:
            (staging_directory / self._get_path(group).name).write_bytes(self._apply_mask(stream.getbuffer(), group))
        duration = time.monotonic() - start_time
        self._next_save_time = start_time + MIN_SAVE_INTERVAL_SECONDS * max(1, duration / MAX_SAVE_TIME_FRACTION)
        return True

    def _decode_sum(self, arrays: Mapping[str, Any], prefix: str) -> T | None:
        members = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
        return self.total_type.from_arrays(members) if members else None

    def _apply_mask(self, content: bytes | memoryview, group: Sequence[Source]) -> bytes | memoryview:
        """The mask is its own inverse. It prevents a look, and is no protection from whoever can read the inputs."""
        if not self.is_masked:
            return content
        mask = hashlib.shake_128(f"{self._get_key(group[0])} {len(content)}".encode()).digest(len(content))
        return (np.frombuffer(content, np.uint8) ^ np.frombuffer(mask, np.uint8)).data

    def _get_path(self, group: Sequence[Source]) -> Path:
        dataset = group[0].dataset
        return self.directory / (compute_digest(self.job_digest, dataset.sample_index, dataset.name) + SUFFIX)

    def _get_key(self, source: Source) -> str:
        if source not in self._keys:
            dataset = source.dataset
            file_key = source.file.tree, source.fingerprint, source.ranges, source.duplicates, source.sequence_number
            dataset_key = dataset.name, dataset.metadata, str(dataset.user_metadata.get("year"))
            self._keys[source] = compute_digest(file_key, dataset_key)
        return self._keys[source]


def clear_checkpoints(directory: Path) -> None:
    """Remove every job's checkpoints, and `directory` if nothing else is in it."""
    for path in directory.glob(f"*{SUFFIX}"):
        path.unlink()
    remove_staging_directories(directory)
    if directory.is_dir() and not any(directory.iterdir()):
        directory.rmdir()
