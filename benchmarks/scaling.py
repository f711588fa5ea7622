"""Throughput and memory on a dask cluster of separate processes on loopback. Needs an otherwise idle machine.

TNAD_REFERENCE_DATA=... python -m benchmarks.scaling
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from distributed import Client

from benchmarks import large_files
from benchmarks.memory import read_peak_memory
from tnad_coffea import run


@contextmanager
def start_cluster(worker_count: int, thread_count: int = 1) -> Iterator[Client]:
    """Start it as a user would, with nothing set in the workers' environment."""
    with ExitStack() as stack:
        address = Path(stack.enter_context(TemporaryDirectory()), "scheduler.json")
        common = ["--scheduler-file", str(address), "--host", "127.0.0.1", "--no-dashboard"]
        scheduler = ["scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
        for role in (scheduler, *[["worker", "--nthreads", str(thread_count), "--no-nanny"]] * worker_count):
            process = subprocess.Popen([sys.executable, "-m", "dask", *role, *common], stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
        client = stack.enter_context(Client(scheduler_file=str(address)))
        client.wait_for_workers(worker_count)
        yield client


def measure_run(label: str, files: list[str], worker_count: int) -> None:
    """Print a row for the default model, after a small run has started JAX everywhere."""
    warm_up = {"x": {"files": {files[0]: {"object_path": "Events", "steps": [[0, 400]]}}}}
    with start_cluster(worker_count) as client:
        run(warm_up, client=client, chunksize=50)
        start = time.perf_counter()
        run(files, client=client)
        seconds = time.perf_counter() - start
        peaks = (
            max(client.run(read_peak_memory).values()),
            client.run_on_scheduler(read_peak_memory),
            read_peak_memory(),
        )
    print(f"| {label} | {worker_count} | {seconds:.1f} |", " | ".join(map(str, peaks)), "|", flush=True)


def main() -> None:
    print("| events | workers | seconds | worker MB | scheduler MB | client MB |\n" + "| --- " * 6 + "|", flush=True)
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:  # so that each peak is its own
        small, large = (pool.apply(large_files.write_zstd_files, [events]) for events in (100_000, 1_000_000))
        pfnano = pool.apply(large_files.write_pfnano_files, [50_000])
        for case in (
            ("100,000", small, 2),
            ("1,000,000", large, 1),
            ("1,000,000", large, 2),
            ("50,000 PFNano", pfnano, 2),
        ):
            pool.apply(measure_run, case)


if __name__ == "__main__":
    main()
