"""The client's part of a sum over chunks: which tasks remain, and the running total of their results."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tnad_coffea.execution.checkpoints import CheckpointStore, RunningTotal, Storable
from tnad_coffea.execution.tasks import add_optional, iter_tasks
from tnad_coffea.inputs.sources import Chunk, Source


class SumTask(NamedTuple):
    """Several whole files, or a part of one."""

    sources: list[Source]
    files: list[list[Chunk]]
    """The chunks to read of each of `sources`."""


class Reduction[T: Storable]:
    """The sum over one group of files, which resumes from `store` and saves to it."""

    def __init__(self, group: Sequence[Source], chunksize: int | None, store: CheckpointStore[T] | None) -> None:
        self._group = group
        self._store = store
        self._is_saved = True
        self.total: RunningTotal[T] = store.load_total(group) if store else RunningTotal()
        started = self.total.partial_source
        excluded = {started, *self.total.complete_sources}
        self.remaining = {started: list(started.iter_chunks(chunksize, self.total.next_entry))} if started else {}
        self.remaining |= {source: list(source.iter_chunks(chunksize)) for source in group if source not in excluded}

    def iter_tasks(self, get_size: Callable[[], int]) -> Iterator[SumTask]:
        """Yield the remaining chunks in order, about `get_size()` at a time."""
        files = [[(source, chunk) for chunk in chunks] for source, chunks in self.remaining.items()]
        started_count = bool(self.total.partial_source)  # the rest of that file must not share a task
        for run in (files[:started_count], files[started_count:]):
            for task in iter_tasks(run, get_size):
                yield SumTask([pairs[0][0] for pairs in task], [[chunk for _, chunk in pairs] for pairs in task])

    def add_result(self, task: SumTask, result: T | None, good_sources: Sequence[Source]) -> None:
        """Add the `result` of the next task. Its other sources have failed, in this task or in an earlier one."""
        total = self.total
        partial = add_optional(total.partial, result)
        last_chunk = task.files[-1][-1]
        if not good_sources:
            self.total = RunningTotal(total.complete, total.complete_sources)
        elif last_chunk is self.remaining[task.sources[-1]][-1]:
            self.total = RunningTotal(add_optional(total.complete, partial), (*total.complete_sources, *good_sources))
        else:
            self.total = total._replace(partial=partial, partial_source=task.sources[0], next_entry=last_chunk.stop)
        self._is_saved = not self._store or self._store.save_total(self._group, self.total)

    def save_total(self) -> None:
        """Save the total now, if it has changed since the last save."""
        if self._store and not self._is_saved:
            self._is_saved = self._store.save_total(self._group, self.total, force=True)
