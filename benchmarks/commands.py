"""Every command and public function, each in a new process, on small, large and PFNano-sized input.

TNAD_REFERENCE_DATA=... taskset -c 0 python -m benchmarks.commands
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import large_files

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "tnad_coffea/data/sample"
TNAD = (sys.executable, "-m", "tnad_coffea")
CHUNK_LOOP_SCRIPT = """
import sys, warnings, awkward as ak, tnad_coffea as tnad, uproot
from coffea.nanoevents import NanoEventsFactory
warnings.simplefilter("ignore")
function = {}
for path in sys.argv[1:]:
    size = 5_000 if "pfnano" in path else 25_000
    for start in range(0, uproot.open(path)["Events"].num_entries, size):
        function(NanoEventsFactory.from_root({{path: "Events"}}, entry_start=start, entry_stop=start + size).events())
"""
FUNCTIONS = {
    "jet_constituents": "lambda x: tnad.jet_constituents(x, ak.pad_none(ak.local_index(x.FatJet.eta), 2, clip=True))",
    'AnomalyScorer("search")': 'tnad.AnomalyScorer("search")',
    'AnomalyScorer("paper")': 'tnad.AnomalyScorer("paper")',
    "AnomalyScorer.explain": "tnad.AnomalyScorer().explain",
}
DATA_COMMANDS = {
    "run": ["{}.json", "--unblind", "--lumi", "10", "-o", "{}"],
    "scan": ["{}"],
    "hunt": ["{}"],
    "export": ["{}"],
    "combine": ["{}", "-o", "{}_combined"],
}


def build_data_fileset(files: list[str]) -> dict[str, Any]:
    """Return `files` as collision data, beside one signal."""
    signal_file = str(SAMPLE_DIRECTORY / "g_ww_narrow_3500.root")
    return {
        "data": {"files": files, "metadata": {"role": "data"}},
        "graviton": {"files": [signal_file], "metadata": {"role": "signal", "xsec": 0.01}},
    }


def measure_cost(*command: str, **environment: str) -> str:
    """Return CPU seconds and peak memory, start-up included."""
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    return "refused" if status else f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def write_inputs() -> dict[str, list[str]]:
    sizes = {f"{events:,}": large_files.write_zstd_files(events) for events in (10, 10_000, 1_000_000)}
    return sizes | {"10,000 PFNano": large_files.write_pfnano_files(10_000)}


def main() -> None:
    with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
        cases = pool.submit(write_inputs).result()
    with TemporaryDirectory() as name:
        directory = Path(name)
        empty_caches = {"JAX_COMPILATION_CACHE_DIR": f"{name}/jax", "NUMBA_CACHE_DIR": f"{name}/numba"}
        print("tnad --help:", measure_cost(*TNAD, "--help"))
        for ordinal in ("first", "second"):
            print(
                f"tnad run on the sample, {ordinal} time:",
                measure_cost(*TNAD, "run", "-o", f"{name}/sample", **empty_caches),
            )
        print("| events |", " | ".join(cases), "|\n" + "| --- " * (len(cases) + 1) + "|")
        for command in (["run"], ["score"], ["calibrate", "search"], ["train"]):
            outputs = (str(directory / f"{command[0]}_{i}") for i in range(len(cases)))
            cells = (
                measure_cost(*TNAD, *command, *files, "-o", output)
                for files, output in zip(cases.values(), outputs, strict=True)
            )
            print(f"| `tnad {command[0]}` |", " | ".join(cells), "|", flush=True)
        runs = [directory / f"data_{index}" for index in range(len(cases))]
        for files, run in zip(cases.values(), runs, strict=True):
            run.with_suffix(".json").write_text(json.dumps(build_data_fileset(files)))
        for command, options in DATA_COMMANDS.items():
            cells = (measure_cost(*TNAD, command, *(option.format(run) for option in options)) for run in runs)
            print(f"| `tnad {command}`, on data |", " | ".join(cells), "|", flush=True)
        for label, function in FUNCTIONS.items():
            cells = (
                measure_cost(sys.executable, "-c", CHUNK_LOOP_SCRIPT.format(function), *files)
                for files in cases.values()
            )
            print(f"| `{label}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
