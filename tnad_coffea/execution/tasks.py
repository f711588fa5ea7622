"""The work of one task, which runs on a worker: some files to inspect, one chunk to map, or many chunks to add up."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import awkward as ak

from tnad_coffea.errors import InputError
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.inputs.read_errors import call_with_retries
from tnad_coffea.inputs.reader import InputFile
from tnad_coffea.inputs.sources import Chunk, read_events
from tnad_coffea.models.devices import prefer_cpu
from tnad_coffea.process import raise_mmap_threshold


class Summable(Protocol):
    """A chunk's result that workers can add to another's."""

    def __add__(self, other: Self, /) -> Self: ...


def add_optional[T: Summable](first: T | None, second: T | None) -> T | None:
    """Return the sum of those that are not None."""
    if first is None or second is None:
        return second if first is None else first
    return first + second


@dataclass(frozen=True)
class ChunkFunction[T]:
    """Reads a chunk and applies `function` to it."""

    function: Callable[[Chunk, ak.Array], T]
    branches: Collection[str] | None
    """All that `function` may read, or None for any."""
    may_use_gpu: bool

    def __call__(self, chunk: Chunk) -> T | InputError:
        """Return the result, or the reason that the file is bad."""
        raise_mmap_threshold()
        with prefer_cpu(enabled=not self.may_use_gpu):
            return _capture_input_error(
                chunk.source.file, lambda: self.function(chunk, read_events(chunk, self.branches))
            )


class TaskSum[T](NamedTuple):
    """The result of `sum_files`."""

    total: T | None
    errors: dict[int, InputError]
    """By the index of a file that `total` omits, whole."""


def sum_files[T: Summable](function: ChunkFunction[T], files: Sequence[Sequence[Chunk]]) -> TaskSum[T]:
    """Add up `function` of the chunks of each of `files`, in order."""
    total: T | None = None
    errors = {}
    for index, chunks in enumerate(files):
        file_total: T | None = None
        for outcome in map(function, chunks):
            if isinstance(outcome, InputError):
                errors[index] = outcome
                break
            file_total = add_optional(file_total, outcome)
        else:
            total = add_optional(total, file_total)
    return TaskSum(total, errors)


def call_on_files[T](
    function: Callable[[Dataset, InputFile], T], files: Sequence[tuple[Dataset, InputFile]]
) -> list[T | InputError]:
    """Return `function` of each of `files`, or the reason that it is bad."""
    return [_capture_input_error(file, lambda: function(dataset, file)) for dataset, file in files]  # noqa: B023


def iter_tasks[X](files: Sequence[Sequence[X]], get_size: Callable[[], int]) -> Iterator[list[Sequence[X]]]:
    """Yield runs of about `get_size()` chunks: either several whole `files`, or a part of one.

    So a task's sum never mixes a file that may yet fail with any other.

    >>> list(iter_tasks(["a", "b", "cdefg", "h"], lambda: 3))
    [['a', 'b'], ['cde'], ['fg'], ['h']]
    """
    task: list[Sequence[X]] = []
    chunk_count = 0
    for chunks in files:
        size = get_size()
        if task and chunk_count + len(chunks) > size:
            yield task
            task = []
            chunk_count = 0
        if len(chunks) <= size:
            task.append(chunks)
            chunk_count += len(chunks)
            continue
        remaining = chunks
        while remaining:
            size = get_size()
            yield [remaining[:size]]
            remaining = remaining[size:]
    if task:
        yield task


def _capture_input_error[T](file: InputFile, function: Callable[[], T]) -> T | InputError:
    """A bad file is a result and not a failure, so that the executor has nothing to retry or to log."""
    try:
        return call_with_retries(file.path, function, reads_lazily=True)
    except InputError as error:
        return error
