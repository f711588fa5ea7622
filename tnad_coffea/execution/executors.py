"""Where the work runs: in this process, in a pool of processes, or on a dask cluster.

coffea's executors return only the total. These return each task's result, in order, which is necessary to resume a
run, to drop a file whole and to write friend trees.
"""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import cloudpickle
import loky
import lz4.frame

from tnad_coffea.errors import ConfigError, WorkerError
from tnad_coffea.process import build_worker_environment

if TYPE_CHECKING:
    from distributed import Client

PENDING_TASKS_PER_THREAD = 4  # keeps workers busy and lets an adaptive cluster grow, and bounds the client's memory
SIZE_CHECK_INTERVAL_SECONDS = 1.0
WORKERS_LOST = (
    "Workers keep dying, often for lack of memory. Run the same command again, perhaps with a smaller --chunksize."
)


class Executor(Protocol):
    """Applies a function to many items."""

    def map[X, Y](self, function: Callable[[X], Y], items: Iterable[X]) -> Iterator[Y]:
        """Yield `function` of each item, lazily and in order."""

    def count_threads(self) -> int:
        """Return how many items can be in progress at once; at least one."""


class IterativeExecutor:
    """Runs in this process."""

    def map[X, Y](self, function: Callable[[X], Y], items: Iterable[X]) -> Iterator[Y]:
        """Yield `function` of each item, lazily and in order."""
        return map(function, items)

    def count_threads(self) -> int:
        """Return one."""
        return 1


@dataclass(frozen=True)
class FuturesExecutor:
    """Runs in loky's processes, since a plain fork hangs once JAX has started."""

    pool: loky.ProcessPoolExecutor
    worker_count: int

    @classmethod
    @contextmanager
    def start(cls, worker_count: int | None) -> Iterator[Executor]:
        """Start `worker_count` processes, or one for each core, and stop them afterwards."""
        worker_count = worker_count or loky.cpu_count()
        # loky would mistake JAX's start-up for a memory leak, and restart the worker.
        environment = build_worker_environment() | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
        pool = loky.ProcessPoolExecutor(
            worker_count, initializer=_exit_with_parent, initargs=(os.getpid(),), env=environment
        )
        try:
            yield cls(pool, worker_count)
        finally:
            pool.shutdown(kill_workers=True)

    def map[X, Y](self, function: Callable[[X], Y], items: Iterable[X]) -> Iterator[Y]:
        """Yield `function` of each item, lazily and in order."""
        try:
            yield from _iter_results(partial(self.pool.submit, function), items, self.count_threads)
        except BrokenExecutor as error:
            raise WorkerError(WORKERS_LOST) from error

    def count_threads(self) -> int:
        """Return the number of processes."""
        return self.worker_count


@dataclass
class DaskExecutor:
    """Runs on a dask cluster."""

    client: Client
    _thread_count: int = field(default=1, init=False)
    _next_check_time: float = field(default=-math.inf, init=False)

    @classmethod
    @contextmanager
    def start(cls, worker_count: int | None, scheduler: str | None) -> Iterator[Executor]:
        """Connect to `scheduler`, or start a local cluster of `worker_count` processes, and disconnect afterwards."""
        from distributed import Client  # slow to import

        local_options = {
            "n_workers": worker_count or loky.cpu_count(),
            "threads_per_worker": 1,
            "env": build_worker_environment(),
            "dashboard_address": None,
            "silence_logs": logging.CRITICAL,
        }
        options = {"address": scheduler} if scheduler else local_options
        try:
            client = Client(set_as_default=False, **options)
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"Cannot reach a dask scheduler ({error}). Check its address, and that it runs. See docs/scaling.md."
            ) from error
        with client:
            yield cls(client)

    def map[X, Y](self, function: Callable[[X], Y], items: Iterable[X]) -> Iterator[Y]:
        """Yield `function` of each item, lazily and in order."""
        from distributed import KilledWorker

        # The function, with its models, is sent once as a task. Unlike scattered data, that survives every worker.
        remote_function = self.client.submit(_WorkerPayload(function), pure=False)
        submit = partial(self.client.submit, _call_on_dask_worker, remote_function, pure=False)
        try:
            results = _iter_results(lambda item: submit(_WorkerPayload(item)), items, self.count_threads)
            yield from (cloudpickle.loads(lz4.frame.decompress(result)) for result in results)
        except KilledWorker as error:
            raise WorkerError(WORKERS_LOST) from error
        except CancelledError as error:
            raise WorkerError("The dask scheduler was lost. Start it and run the same command again.") from error

    def count_threads(self) -> int:
        """Return the cluster's number of threads, as of a moment ago; one if it has no workers yet."""
        if time.monotonic() >= self._next_check_time:
            self._thread_count = max(sum(self.client.nthreads().values()), 1)
            self._next_check_time = time.monotonic() + SIZE_CHECK_INTERVAL_SECONDS
        return self._thread_count


class _WorkerPayload:
    """Hides its content from dask, which would search tuples and dictionaries for tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __call__(self) -> Any:
        return self.content


def _exit_with_parent(parent_pid: int) -> None:
    """A worker would otherwise block forever after its client was killed."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def _call_on_dask_worker[X, Y](function: Callable[[X], Y], payload: Callable[[], X]) -> bytes:
    """Return the result compressed, which dask does not do by default: most bins of a task's histograms are empty."""
    from distributed import get_worker

    for name, value in build_worker_environment(get_worker().state.nthreads).items():
        os.environ.setdefault(name, value)  # early enough, since JAX reads these at its first computation
    return lz4.frame.compress(cloudpickle.dumps(function(payload())))


def _iter_results[X](submit: Callable[[X], Any], items: Iterable[X], count_threads: Callable[[], int]) -> Iterator[Any]:
    """Yield the results of the futures that `submit` returns, with a bounded number pending."""
    pending: deque[Any] = deque()
    for item in items:
        pending.append(submit(item))
        while len(pending) >= PENDING_TASKS_PER_THREAD * max(count_threads(), 2):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
