"""Apply a function to many files, or to their chunks, on any executor."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, tee
from typing import Any, Literal, Self

import awkward as ak
from pydantic import PositiveInt, model_validator

from tnad_coffea.errors import InputError
from tnad_coffea.execution.checkpoints import CheckpointStore, Storable
from tnad_coffea.execution.executors import DaskExecutor, Executor, FuturesExecutor, IterativeExecutor
from tnad_coffea.execution.reduction import Reduction
from tnad_coffea.execution.tasks import ChunkFunction, call_on_files, sum_files
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.inputs.open_files import close_open_file
from tnad_coffea.inputs.reader import InputFile
from tnad_coffea.inputs.sources import Chunk, Source
from tnad_coffea.results.run import SkippedFile
from tnad_coffea.settings import Settings
from tnad_coffea.urls import redact_path

MIN_TASKS_PER_THREAD = 4  # so that the last tasks leave few workers idle
MAX_ITEMS_PER_TASK = 32  # bounds the work that a dying worker loses
MIN_GPU_EVENTS = 1_000_000

type OnProgress = Callable[[Literal["files", "events", "files resumed"], int, int], None]
"""Called with what is being counted, how many are complete, and how many there are."""


class Execution(Settings):
    """Where the work runs, and in chunks of what size."""

    executor: Literal["iterative", "futures", "dask"] | None = None
    """By default dask given a scheduler or a client, futures given several workers, and otherwise iterative."""
    workers: PositiveInt | None = None
    """Local processes; by default one for each core."""
    scheduler: str | None = None
    """The address of a running dask scheduler, to use instead of a local cluster."""
    client: Any = None
    """A `distributed.Client` to use instead. It is left open."""
    chunksize: PositiveInt | None = None
    """By default 25,000 events, or fewer if they have many candidates."""
    skip_bad_files: bool = False
    """Exclude each file that cannot be read, whole, instead of stopping."""

    @model_validator(mode="after")
    def _validate_cluster(self) -> Self:
        if (self.scheduler or self.client) and self.executor not in (None, "dask"):
            raise ValueError("a scheduler is only for the dask executor")
        if self.client is not None and not hasattr(self.client, "nthreads"):
            raise ValueError("client must be a distributed.Client; give an address as scheduler")
        return self

    @contextmanager
    def start_engine(self, on_progress: OnProgress | None = None) -> Iterator[Engine]:
        """Start the workers, and stop them afterwards."""
        with ExitStack() as stack:
            stack.callback(close_open_file)
            executor: Executor = IterativeExecutor()
            if self.client:
                executor = DaskExecutor(self.client)
            elif self.scheduler or self.executor == "dask":
                executor = stack.enter_context(DaskExecutor.start(self.workers, self.scheduler))
            elif self.executor == "futures" or (self.executor is None and (self.workers or 1) > 1):
                executor = stack.enter_context(FuturesExecutor.start(self.workers))
            yield Engine(executor, self.chunksize, self.skip_bad_files, on_progress or (lambda *_: None))


@dataclass
class Engine:
    """Running workers, and the files that have been skipped so far."""

    executor: Executor
    chunksize: int | None
    skip_bad_files: bool
    on_progress: OnProgress
    skipped_files: dict[tuple[str, str], SkippedFile] = field(default_factory=dict)
    """By dataset name and path."""

    def map_files[T](self, function: Callable[[Dataset, InputFile], T], datasets: Sequence[Dataset]) -> list[T]:
        """Return `function` of each file that is not skipped, in order. It receives the dataset without its files."""
        items = [
            (replace(dataset, files=()), file)
            for dataset in datasets
            for file in dataset.files
            if not self.is_skipped(file)
        ]
        remaining = iter(items)
        batches = iter(lambda: list(islice(remaining, self._choose_task_size(len(items)))), [])
        outcomes = chain.from_iterable(self.executor.map(partial(call_on_files, function), batches))
        results = []
        for completed, ((dataset, file), outcome) in enumerate(zip(items, outcomes, strict=True), start=1):
            self.on_progress("files", completed, len(items))
            with self.handle_bad_file(dataset, file):
                results.append(_unwrap_outcome(outcome))
        self.validate_some_remain(results)
        return results

    def map_chunks[T](
        self, function: Callable[[Chunk, ak.Array], T], branches: Collection[str] | None, sources: Sequence[Source]
    ) -> Iterator[tuple[Source, Iterator[T]]]:
        """Yield each source with an iterator over its chunks' results, which raises `InputError` at a bad one.

        Args:
            function: receives a chunk and its events.
            branches: all that `function` may read, or None for any.
            sources: the files.
        """
        chunks = {source: list(source.iter_chunks(self.chunksize)) for source in sources}
        all_chunks = [chunk for source in sources for chunk in chunks[source]]
        progress = _EventProgress(self.on_progress, _count_events(all_chunks))
        chunk_function = ChunkFunction(function, branches, self._may_use_gpu(progress.event_count))

        def iter_outcomes() -> Iterator[T | InputError]:
            for chunk, outcome in zip(all_chunks, self.executor.map(chunk_function, all_chunks), strict=True):
                progress.add_chunks([chunk])
                yield outcome

        outcomes = iter_outcomes()
        for source in sources:
            source_outcomes = islice(outcomes, len(chunks[source]))
            yield source, map(_unwrap_outcome, source_outcomes)
            for _ in source_outcomes:  # discard the rest of a file that failed
                pass

    def sum_chunks[T: Storable](
        self,
        function: Callable[[Chunk, ak.Array], T],
        branches: Collection[str] | None,
        groups: Sequence[Sequence[Source]],
        store: CheckpointStore[T] | None = None,
    ) -> list[T | None]:
        """Return the sum of `function` over each group's chunks. Each worker adds up many before it replies.

        Args:
            function: receives a chunk and its events.
            branches: all that `function` may read, or None for any.
            groups: the files. One counts only once all of it has been read.
            store: where to save the running totals, and from which to resume.

        Returns:
            For each group, its sum; None if all its files were skipped.
        """
        reductions = [Reduction(group, self.chunksize, store) for group in groups]
        if resumed_count := sum(len(x.total.complete_sources) + bool(x.total.partial_source) for x in reductions):
            self.on_progress("files resumed", resumed_count, sum(map(len, groups)))
        chunks = [chunk for reduction in reductions for file in reduction.remaining.values() for chunk in file]
        progress = _EventProgress(self.on_progress, _count_events(chunks))
        sum_task = partial(sum_files, ChunkFunction(function, branches, self._may_use_gpu(progress.event_count)))
        get_size = partial(self._choose_task_size, len(chunks))
        tasks, submitted = tee((reduction, task) for reduction in reductions for task in reduction.iter_tasks(get_size))
        results = self.executor.map(sum_task, (task.files for _, task in submitted))
        with ExitStack() as stack:
            for reduction in reductions:
                stack.callback(reduction.save_total)  # also after an error or an interruption
            for (total, errors), (reduction, task) in zip(results, tasks, strict=True):
                for index, error in errors.items():
                    with self.handle_bad_file(task.sources[index].dataset, task.sources[index].file):
                        raise error
                good_sources = [x for x in task.sources if (x.dataset.name, x.file.path) not in self.skipped_files]
                reduction.add_result(task, total, good_sources)
                progress.add_chunks(chain.from_iterable(task.files))
        return [reduction.total.complete for reduction in reductions]

    @contextmanager
    def handle_bad_file(self, dataset: Dataset, file: InputFile) -> Iterator[None]:
        """If bad files are to be skipped, record an `InputError` of the block against `file` instead of raising it."""
        try:
            yield
        except InputError as error:
            if not self.skip_bad_files:
                raise
            skipped_file = SkippedFile(dataset.name, redact_path(file.path), str(error))
            self.skipped_files.setdefault((dataset.name, file.path), skipped_file)

    def is_skipped(self, file: InputFile) -> bool:
        """Return whether `file` has been skipped, in any dataset."""
        return any(path == file.path for _, path in self.skipped_files)

    def validate_some_remain(self, remaining: Collection[Any]) -> None:
        """Raise `InputError` if `remaining` is empty because every file was skipped."""
        if not remaining and self.skipped_files:
            raise InputError(f"Every file was skipped. The first: {next(iter(self.skipped_files.values())).reason}")

    def _choose_task_size(self, item_count: int) -> int:
        """Return how many of `item_count` files or chunks go in the next task. A cluster may grow in between."""
        if isinstance(self.executor, IterativeExecutor):
            return 1
        task_count = MIN_TASKS_PER_THREAD * self.executor.count_threads()
        return min(max(item_count // task_count, 1), MAX_ITEMS_PER_TASK)

    def _may_use_gpu(self, event_count: int) -> bool:
        """Several workers would compete for one device, and a small job would wait longer for its compiler."""
        return isinstance(self.executor, IterativeExecutor) and event_count >= MIN_GPU_EVENTS


@dataclass
class _EventProgress:
    on_progress: OnProgress
    event_count: int
    completed_count: int = 0

    def add_chunks(self, chunks: Iterable[Chunk]) -> None:
        self.completed_count += _count_events(chunks)
        self.on_progress("events", self.completed_count, self.event_count)


def _count_events(chunks: Iterable[Chunk]) -> int:
    return sum(chunk.stop - chunk.start for chunk in chunks)


def _unwrap_outcome[T](outcome: T | InputError) -> T:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome
