"""What a chunk costs the client and the scheduler, on a real dask cluster of 500 threads on loopback.

TNAD_REFERENCE_DATA=... python -m benchmarks.cluster_load

So that two cores suffice, a chunk sleeps for as long as it would take, and returns a real chunk's result.
Everything else is `tnad.run`'s own: the tasks, their sums on the workers, the transfers and the checkpoints.
"""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import awkward as ak

from benchmarks import large_files
from benchmarks.memory import read_peak_memory
from benchmarks.scaling import start_cluster
from tnad_coffea import DijetProcessor
from tnad_coffea.analysis.accumulator import DatasetTotals
from tnad_coffea.analysis.planning import inspect_datasets
from tnad_coffea.execution.checkpoints import CheckpointStore
from tnad_coffea.execution.engine import Execution
from tnad_coffea.inputs.filesets import read_fileset
from tnad_coffea.inputs.reader import MAX_CHUNK_EVENTS
from tnad_coffea.inputs.sources import Chunk, Source, read_events

PROCESS_COUNT = 2
THREAD_COUNT = 500
CHUNK_SECONDS = 1.0  # 25,000 events of LZMA, with `search`
CASES = ((2_000, 10), (20_000, 1))  # files, and chunks in each


class EmptyReader:
    def read_chunk(self, *_: Any) -> ak.Array:
        return EMPTY_EVENTS


EMPTY_EVENTS = ak.Array({"run": []})


def prepare_template() -> tuple[Source, DatasetTotals]:
    """Return a real source, and the result of its first chunk."""
    processor = DijetProcessor()
    datasets = read_fileset(large_files.write_zstd_files(large_files.FILE_EVENTS))
    with Execution().start_engine() as engine:
        [inspection] = inspect_datasets(engine, datasets, processor.inputs, counts_events=True)
        events = read_events(Chunk(inspection.source, 0, MAX_CHUNK_EVENTS), processor.branches)
        return inspection.source, DatasetTotals(processor.process(events))


def measure_load(template: Source, result: DatasetTotals, file_count: int, chunks_per_file: int) -> None:
    def simulate_chunk(*_: Any) -> DatasetTotals:
        time.sleep(CHUNK_SECONDS)
        return result

    ranges = ((0, chunks_per_file * MAX_CHUNK_EVENTS),)
    template = replace(template, reader=EmptyReader(), ranges=ranges, block_starts=())
    sources = [replace(template, fingerprint=str(index)) for index in range(file_count)]
    chunk_count = file_count * chunks_per_file
    with (
        TemporaryDirectory() as name,
        start_cluster(PROCESS_COUNT, THREAD_COUNT // PROCESS_COUNT) as client,
        Execution(client=client).start_engine() as engine,
    ):
        engine.sum_chunks(simulate_chunk, (), [sources[:1]] * 2 * PROCESS_COUNT)  # imports on the workers

        def read_usage() -> list[float]:
            scheduler = [client.run_on_scheduler(function) for function in (time.process_time, read_peak_memory)]
            return [time.perf_counter(), time.process_time(), read_peak_memory(), *scheduler]

        Path("/proc/self/clear_refs").write_text("5")  # resets the peak memory
        before = read_usage()
        [total] = engine.sum_chunks(simulate_chunk, (), [sources], CheckpointStore(Path(name), "job", DatasetTotals))
        seconds, client_cpu, client_mb, scheduler_cpu, scheduler_mb = (
            after - start for after, start in zip(read_usage(), before, strict=True)
        )
    assert total.by_dataset[template.dataset.name].shared_sums["cutflow_counts"][0, 0] == chunk_count * MAX_CHUNK_EVENTS
    costs = (f"{1000 * value / chunk_count:.2f}" for value in (client_cpu, scheduler_cpu, client_mb, scheduler_mb))
    occupancy = chunk_count * CHUNK_SECONDS / THREAD_COUNT / seconds
    cells = [f"{chunk_count:,}", f"{file_count:,}", *costs, f"{occupancy:.0%}"]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    print("| chunks | files | client ms | scheduler ms | client kB | scheduler kB | busy |")
    template, result = prepare_template()
    for case in CASES:
        measure_load(template, result, *case)


if __name__ == "__main__":
    main()
