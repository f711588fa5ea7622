"""Slice the packaged sample out of simulated events with pile-up.

usage: python scripts/make_sample.py FILESET...

The filesets are from `tnad simulate`, and hold qcd_flat and the signals. docs/models.md has the commands.
"""

import json
import sys
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from tnad_coffea.inputs.filesets import read_fileset

REPOSITORY_ROOT = Path(__file__).parents[1]
SAMPLE_DIRECTORY = Path("tnad_coffea/data/sample")
EVENT_COUNTS = {"qcd_flat_test": 6000, "g_ww_narrow_3500": 600, "g_ww_broad_1500": 600, "a_hz_zzz_3500": 600}
GRAVITON_MASSES = (2000, 2750, 3500, 4500)
FAMILY_EVENT_COUNT = 400
SIGNAL_XSEC_PB = 0.01
COLLECTIONS = {
    "FatJet": ("pt", "eta", "phi", "mass", "msoftdrop", "tau1", "tau2"),
    "PFCand": ("pt", "eta", "phi", "mass"),
    "FatJetPFCand": ("jetIdx", "pfCandIdx"),
}


def write_slice(sources: list[Path], target: Path, event_count: int) -> None:
    """Copy the first `event_count` events of `sources`, and the same fraction of their sums of generator weights."""
    stored = uproot.concatenate(dict.fromkeys(sources, "Events"))
    events = {name: stored[name][:event_count] for name in ("run", "luminosityBlock", "event", "genWeight")}
    for name, fields in COLLECTIONS.items():
        events[name] = ak.zip({field: stored[f"{name}_{field}"][:event_count] for field in fields})
    weight_sums = uproot.concatenate(dict.fromkeys(sources, "Runs"), ["genEventSumw", "genEventSumw2"], library="np")
    runs = {name: values.sum(keepdims=True) * event_count / len(stored) for name, values in weight_sums.items()}
    with uproot.recreate(target, compression=uproot.LZMA(9)) as target_file:
        target_file.mktree("Events", events)
        target_file.mktree("Runs", {"run": np.ones(1, np.uint32)} | runs)


def write_fileset(path: Path, metadata: dict[str, Any], file_directory: Path) -> None:
    """List the slices with their `metadata`. `file_directory` is relative to the directory of `path`."""
    fileset = {
        name: {"files": {(file_directory / f"{name}.root").as_posix(): "Events"}, "metadata": metadata[name]}
        for name in metadata
    }
    path.write_text(json.dumps(fileset, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def main(filesets: list[str]) -> None:
    datasets = {dataset.name: dataset for path in filesets for dataset in read_fileset(path)}
    output_directory = REPOSITORY_ROOT / SAMPLE_DIRECTORY
    metadata = {}
    for name, event_count in EVENT_COUNTS.items():
        dataset = datasets[name.removesuffix("_test")]
        write_slice([Path(file.path) for file in dataset.files], output_directory / f"{name}.root", event_count)
        metadata[name] = dataset.metadata.model_dump(exclude_none=True)
    write_fileset(output_directory / "fileset.json", metadata, Path())
    write_fileset(REPOSITORY_ROOT / "datasets.json", metadata, SAMPLE_DIRECTORY)

    family = {"qcd_flat_test": metadata["qcd_flat_test"]}
    for mass in GRAVITON_MASSES:
        name = f"g_ww_narrow_{mass}"
        if name not in EVENT_COUNTS:
            sources = [Path(file.path) for file in datasets[name].files]
            write_slice(sources, output_directory / f"{name}.root", FAMILY_EVENT_COUNT)
        family[name] = {"role": "signal", "xsec": SIGNAL_XSEC_PB, "family": "G → WW", "mass": mass}
    write_fileset(output_directory / "gravitons.json", family, Path())


if __name__ == "__main__":
    main(sys.argv[1:])
