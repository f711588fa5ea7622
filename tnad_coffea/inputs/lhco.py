"""LHC Olympics 2020 files: a pandas frame in HDF5, with 700 × (pT, η, φ) an event and optionally a truth label."""

import zlib
from collections.abc import Collection, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import awkward as ak
import h5py
import numpy as np
import vector
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.events.candidates import JET_RADIUS
from tnad_coffea.events.layouts import NANO_V15
from tnad_coffea.inputs.hdf5 import is_hdf5, open_hdf5_file
from tnad_coffea.inputs.reader import FileInfo, InputFile

PARTICLE_COLUMNS = 700 * 3
JET_PT_MIN = 170.0  # GeV, as in NanoAOD
MAX_CHUNK_EVENTS = 2000  # a row takes 17 kB, and a millisecond to cluster


class LhcoReader:
    """Clusters the massless particles into anti-kT jets of R = 0.8, the radius that the models were trained on."""

    def accepts_file(self, file: InputFile) -> bool:
        """Return whether `file` is HDF5 with a frame of 2,100 or 2,101 columns."""
        return is_hdf5(file.path) and _find_frame(file.path) is not None

    def inspect_file(self, file: InputFile) -> FileInfo:
        """Return the number of events, and whether they have truth labels."""
        columns = self.read_chunk(file, 0, 0, ())
        return FileInfo(
            entry_count=len(_find_frame(file.path)["block0_values"]),
            branches=[*columns, *NANO_V15.branches],
            is_unskimmed=True,
            has_truth_labels="GenModel_signal" in columns,
            max_chunk_size=MAX_CHUNK_EVENTS,
        )

    def read_chunk(self, file: InputFile, start: int, stop: int, branches: Collection[str] | None) -> Mapping[str, Any]:
        """Return events `start` to `stop` in the layout of NanoAOD v15.

        `event` is the row, and `luminosityBlock` a checksum of the first row, which distinguishes files.
        """
        _import_extra("hdf5plugin")  # registers Blosc, which the published files are compressed with
        frame = _find_frame(file.path)
        values = frame["block0_values"]
        columns: dict[str, Any] = {
            "run": np.ones(stop - start, np.uint32),
            "luminosityBlock": np.full(stop - start, zlib.crc32(values[:1].tobytes()), np.uint32),
            "event": np.arange(start, stop, dtype=np.uint64),
        }
        needs_jets = branches is None or "FatJet_pt" in branches
        rows = values[start:stop] if needs_jets else np.zeros((0, values.shape[1]))
        if needs_jets:
            columns |= _cluster_jets(file.path, rows[:, :PARTICLE_COLUMNS])
        if "block1_values" in frame:  # pandas stores a label of another type in its own block
            label = frame["block1_values"][start:stop, 0]
        elif values.shape[1] > PARTICLE_COLUMNS:
            label = rows[:, -1] if needs_jets else values[start:stop, -1]
        else:
            return columns
        is_signal = label == 1
        weight = np.ones(stop - start, np.float32)
        return columns | {"genWeight": weight, "GenModel_signal": is_signal, "GenModel_background": ~is_signal}


def _find_frame(path: str) -> Any:
    for group in open_hdf5_file(path).values():
        values = group.get("block0_values") if isinstance(group, h5py.Group) else None
        if values is not None and values.shape[1:] in ((PARTICLE_COLUMNS,), (PARTICLE_COLUMNS + 1,)):
            return group
    return None


def _cluster_jets(path: str, rows: NDArray[np.floating]) -> dict[str, ak.Array]:
    fastjet = _import_extra("fastjet")
    if not np.isfinite(rows).all():
        raise InputError(f"{path} has particles whose pT, η or φ is not finite. Remove those events.")
    particles = rows.reshape(len(rows), PARTICLE_COLUMNS // 3, 3).astype(np.float64)
    is_present = particles[..., 0] > 0
    counts = is_present.sum(axis=1)
    pt, eta, phi = particles[is_present].T
    momenta = {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pt * np.sinh(eta), "E": pt * np.cosh(eta)}
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, JET_RADIUS)
    sequence = fastjet.ClusterSequence(ak.unflatten(ak.zip(momenta), counts), definition)
    clustered = sequence.inclusive_jets(JET_PT_MIN)
    jets: Any = vector.zip({name: clustered[name] for name in momenta})
    order = ak.argsort(jets.pt, ascending=False)
    members = sequence.constituent_index(JET_PT_MIN)[order]
    jet_index = ak.broadcast_arrays(ak.local_index(members, axis=1), members)[0]
    return {
        **{f"FatJet_{field}": getattr(jets[order], field) for field in ("pt", "eta", "phi", "mass")},
        "PFCand_pt": ak.unflatten(pt, counts),
        "PFCand_eta": ak.unflatten(eta, counts),
        "PFCand_phi": ak.unflatten(phi, counts),
        "FatJetPFCand_jetIdx": ak.flatten(jet_index, axis=2),
        "FatJetPFCand_pfCandIdx": ak.flatten(members, axis=2),
    }


def _import_extra(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise ConfigError(
            f"LHC Olympics files need {name}. Install tnad-coffea's lhco extra: in a clone, run `scripts/install lhco`."
        ) from error
