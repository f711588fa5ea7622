"""The commands that users wait for, in CPU time, and in units of importing the libraries that any analysis needs.

TNAD_REFERENCE_DATA=... taskset -c 0 python -m benchmarks.latency
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

IMPORTS = "import coffea.processor, coffea.nanoevents, jax, matplotlib.pyplot, hist"
TNAD = (sys.executable, "-m", "tnad_coffea")
REPETITIONS = 3


def measure_cpu_time(*command: str | Path) -> float:
    before = os.times()
    subprocess.run(command, check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    with TemporaryDirectory() as name:
        fileset = Path(os.environ["TNAD_REFERENCE_DATA"], "test.json")
        measure_cpu_time(*TNAD, "run", fileset, "-o", f"{name}/test")  # also fills the caches
        commands = {
            "one unit": (sys.executable, "-c", IMPORTS),
            "`tnad run` on the sample": (*TNAD, "run", "-o", f"{name}/sample"),
            "`tnad hunt` on a run of test.json": (*TNAD, "hunt", f"{name}/test"),
        }
        rounds = [[measure_cpu_time(*command) for command in commands.values()] for _ in range(REPETITIONS)]
    seconds = [min(times) for times in zip(*rounds, strict=True)]
    for label, value in zip(commands, seconds, strict=True):
        print(f"| {label} | {value:.1f} s | {value / seconds[0]:.1f} |")


if __name__ == "__main__":
    main()
