"""Time a run with twenty variations against a plain one, on the packaged QCD.

python -m benchmarks.variations
"""

import time

import tnad_coffea as tnad
from tnad_coffea.inputs.filesets import SAMPLE

RUN_COUNT = 2
REPEAT_COUNT = 2
WEIGHTS = [{"weight": "genWeight"}]
JETS = [{"jet_scale": 1.02}, {"jet_scale": 0.98}, {"jet_resolution": 0.03}, {"jet_resolution": 0.05}]
CONSTITUENTS = [{"constituent_scale": 1.01}, {"constituent_efficiency": 0.98}]
CASES = {
    "plain": [],
    "14 of weights, 4 of jets, 2 of constituents": 14 * WEIGHTS + JETS + CONSTITUENTS,
    "20 of weights": 20 * WEIGHTS,
    "20 of jets": 5 * JETS,
    "20 of constituents": 10 * CONSTITUENTS,
}


def time_run(shifts):
    """Return the CPU time of a run from files to histograms."""
    variations = {f"v{index}": {"up": shift} for index, shift in enumerate(shifts)}
    start = time.process_time()
    for _ in range(RUN_COUNT):
        tnad.run(SAMPLE.parent / "qcd_flat_test.root", inputs={"variations": variations})
    return time.process_time() - start


if __name__ == "__main__":
    seconds = {name: min(time_run(shifts) for _ in range(REPEAT_COUNT)) for name, shifts in CASES.items()}
    for name, value in seconds.items():
        print(f"| {name} | {value:.2f} s | {value / seconds['plain']:.2f} |")
