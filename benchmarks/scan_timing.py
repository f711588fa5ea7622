"""Time `tnad scan`, with its page, on a run's collision data resampled to a number of events.

python -m benchmarks.scan_timing RUN_DIRECTORY EVENT_COUNT
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tnad_coffea as tnad
from benchmarks.commands import TNAD, measure_cost


def write_resampled_run(source, event_count, directory):
    """Each event's m_jj is drawn again from a smooth spectrum, so that repeated events make no peak."""
    results = tnad.load_results(source)
    (name,) = results.get_dataset_names("data")
    rng = np.random.default_rng(0)
    table = results.dijets[name].select_rows(rng.integers(len(results.dijets[name]), size=event_count))
    table = replace(table, mjj=(1200 * (1 + rng.pareto(6, event_count))).clip(max=9000).astype(np.float32))
    tnad.write_report(replace(results, dijets=dict(results.dijets) | {name: table}), directory)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            pool.submit(write_resampled_run, Path(sys.argv[1]), int(sys.argv[2]), Path(directory)).result()
        print(measure_cost(*TNAD, "scan", directory))
