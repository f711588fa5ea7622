"""Compare newly simulated events with the reference files, after the selection. Needs DelphesPythia8 on PATH.

usage: python benchmarks/simulation_agreement.py REFERENCE_DATA [PROCESS...]

Exits with an error if any Kolmogorov-Smirnov test of the narrow graviton has p of 0.01 or less.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import awkward as ak
import numpy as np
import uproot
from numpy.typing import NDArray
from scipy.stats import ks_2samp

from tnad_coffea.events.dijets import select_dijets
from tnad_coffea.events.selection import Selection
from tnad_coffea.inputs.filesets import Dataset, read_fileset
from tnad_coffea.simulation.jobs import run_simulation
from tnad_coffea.simulation.nanoaod import COLLECTIONS

GRAVITON = "g_ww_narrow_3500"
PROCESSES = (GRAVITON, "g_ww_broad_1500", "a_hz_zzz_3500", "zprime_tt_2500", "qcd_inclusive")
EVENT_COUNT = 3000
MIN_P_VALUE = 0.01


class SelectedSample(NamedTuple):
    """The events of an unweighted dataset that pass the default selection."""

    observables: dict[str, NDArray[np.float64]]
    generated_count: float
    xsec: float
    """In pb, before the selection."""


def read_selected_sample(dataset: Dataset) -> SelectedSample:
    """Read an unweighted dataset, and apply the default selection."""
    branches = uproot.concatenate({file.path: "Events" for file in dataset.files})
    runs = uproot.concatenate({file.path: "Runs" for file in dataset.files})
    collections = {}
    for collection in COLLECTIONS:
        prefix = f"{collection}_"
        fields = {name.removeprefix(prefix): branches[name] for name in branches.fields if name.startswith(prefix)}
        collections[collection] = ak.zip(fields)
    events = ak.Array(collections)
    dijets = select_dijets(events, Selection())
    jets = events.FatJet[dijets.entries]
    constituent_counts = (dijets.constituents[..., 0] > 0).sum(axis=-1)
    # The two jets of an event are not independent, so each has its own test.
    observables = {"m_jj": dijets.mjj}
    observables |= {f"mass {index + 1}": ak.to_numpy(jets.mass[:, index]) for index in range(2)}
    observables |= {f"constituents {index + 1}": constituent_counts[:, index] for index in range(2)}
    return SelectedSample(observables, ak.sum(runs.genEventSumw), dataset.metadata.xsec)


def format_acceptance(sample: SelectedSample) -> str:
    """Return the selection's efficiency with its binomial error, and the cross-section after it."""
    selected_count = len(sample.observables["m_jj"])
    efficiency = selected_count / sample.generated_count
    error = np.sqrt(efficiency * (1 - efficiency) / sample.generated_count)
    return (
        f"{selected_count} selected, {efficiency:.3f} ± {error:.3f} of {sample.xsec:.4g} pb, "
        f"or {efficiency * sample.xsec:.4g} pb"
    )


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its finished children."""
    return sum(os.times()[:4])


def compare_process(name: str, reference_dataset: Dataset, output_directory: Path) -> float:
    """Simulate one process, print its agreement with `reference_dataset`, and return the lowest p-value."""
    start_seconds = get_cpu_seconds()
    result = run_simulation([name], output_directory, events=EVENT_COUNT, seed=1, workers=1)
    milliseconds = 1000 * (get_cpu_seconds() - start_seconds)
    [dataset] = read_fileset(result.fileset)
    byte_count = sum(Path(file.path).stat().st_size for file in dataset.files)
    print(f"{name}: {milliseconds / EVENT_COUNT:.1f} ms of CPU and {byte_count / EVENT_COUNT:.0f} bytes an event")
    sample = read_selected_sample(dataset)
    reference = read_selected_sample(reference_dataset)
    print(f"  new: {format_acceptance(sample)}")
    print(f"  reference: {format_acceptance(reference)}")
    p_values = {key: ks_2samp(values, reference.observables[key]).pvalue for key, values in sample.observables.items()}
    print("  KS p: " + ", ".join(f"{key} {value:.3f}" for key, value in p_values.items()), flush=True)
    return min(p_values.values())


def main(reference_directory: Path, names: list[str]) -> None:
    filesets = [read_fileset(reference_directory / name) for name in ("test.json", "train.json")]
    references = {dataset.name: dataset for fileset in filesets for dataset in fileset}
    lowest_p_values = {}
    for name in names or PROCESSES:
        with TemporaryDirectory() as output_directory:
            lowest_p_values[name] = compare_process(name, references[name], Path(output_directory))
    if lowest_p_values.get(GRAVITON, 1) <= MIN_P_VALUE:
        sys.exit(f"{GRAVITON} differs from the reference, with p = {lowest_p_values[GRAVITON]:.2g}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
