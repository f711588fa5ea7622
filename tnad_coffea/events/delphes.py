"""Delphes's own ROOT files, converted to the NanoAOD v15 layout that the rest of the package reads."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.typing import NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import flatten_column, get_source_file, get_source_name

TREE = "Delphes"
DEFAULT_JETS = "FatJet"
EVENT_BRANCHES = ("Event.Number", "Event.Weight")
JET_FIELDS = ("PT", "Eta", "Phi", "Mass", "Constituents")
CANDIDATE_FIELDS = ("Eta", "Phi", "fUniqueID")
CANDIDATE_TYPES = {"pt": np.float32, "eta": np.float32, "phi": np.float32, "mass": np.float32, "pdgId": np.int32}
TAU_FIELD = "Tau[5]"
SOFT_DROP_FIELD = "SoftDroppedJet"
ELECTRON = 11
MUON = 13
PHOTON = 22
K_LONG = 130
PION = 211
MASSES = {ELECTRON: 0.000511, MUON: 0.10566, PION: 0.13957}
OBJECT_NUMBER_MASK = 0xFFFFFF  # the top byte of a ROOT unique ID identifies the process that wrote it


@dataclass(frozen=True)
class _Branches:
    """The branches of a range of events, which are read on demand. A name is `Collection.Field`."""

    names: Collection[str]
    read: Callable[[str], ak.Array]
    source_name: str

    def list_collections(self, *fields: str) -> list[str]:
        """Return the collections that have all of `fields`."""
        collections = dict.fromkeys(name.partition(".")[0] for name in self.names)
        return [name for name in collections if all(f"{name}.{field}" in self.names for field in fields)]


def read_delphes(tree: uproot.TTree, start: int, stop: int, jets: str | None = None) -> ak.Array:
    """Return entries `start` to `stop` of a Delphes tree in the layout of NanoAOD v15.

    Each record has `run`, `luminosityBlock`, `event`, `genWeight`, `FatJet`, `PFCand` and `FatJetPFCand`. Delphes
    numbers the events of every file from the same start, so `luminosityBlock` is a checksum of the file's UUID.

    Args:
        tree: the tree `Delphes`.
        start: the first entry.
        stop: the entry after the last.
        jets: the collection of jets. By default `FatJet`, or else the only one that is not named `Gen…`.

    Raises:
        InputError: if the jets are missing or ambiguous, or the collections that they were clustered from are missing.
    """
    by_name = {branch.name: branch for branch in tree.itervalues()}

    def read_branch(name: str) -> ak.Array:
        return by_name[name].array(entry_start=start, entry_stop=stop, array_cache=None)

    branches = _Branches(by_name, read_branch, str(tree.file.file_path))
    return _convert_to_nanoaod(branches, jets, _compute_block_number(tree.file))


def from_delphes_events(events: ak.Array, jets: str | None = None) -> ak.Array:
    """Return events from coffea's `DelphesSchema` as `read_delphes` does, without the jets' substructure."""

    def read_branch(name: str) -> ak.Array:
        collection, field = name.split(".")
        return ak.Array(ak.materialize(events[collection][field]).layout)

    names = dict.fromkeys(f"{name}.{field}" for name in events.fields for field in events[name].fields)
    file = get_source_file(events)
    block_number = 0 if file is None else _compute_block_number(file.file)
    return _convert_to_nanoaod(_Branches(names, read_branch, get_source_name(events)), jets, block_number)


def has_delphes_schema(events: ak.Array) -> bool:
    """Return whether `events` came from coffea's `DelphesSchema`."""
    return "Event" in getattr(events, "fields", ()) and "Number" in events["Event"].fields


def _compute_block_number(file: uproot.ReadOnlyFile) -> int:
    return zlib.crc32(file.uuid.bytes)


def _convert_to_nanoaod(branches: _Branches, jets: str | None, block_number: int) -> ak.Array:
    jets = _find_jets(branches, jets)
    required = [*EVENT_BRANCHES, *(f"{jets}.{field}" for field in JET_FIELDS)]
    if missing := [name for name in required if name not in branches.names]:
        raise InputError(
            f"{branches.source_name} is a Delphes file without {', '.join(missing)}. Remake it with those."
        )
    event = ak.to_numpy(ak.ravel(branches.read("Event.Number"))).astype(np.uint64)
    references = branches.read(f"{jets}.Constituents")["refs"]
    counts_by_jet = ak.num(references, axis=2)
    flat_counts = flatten_column(counts_by_jet, np.int64)
    counts_by_event = ak.to_numpy(ak.sum(counts_by_jet, axis=1))
    candidates = _resolve_references(ak.flatten(references, axis=2), branches, jets)
    event_starts = np.cumsum(counts_by_event) - counts_by_event
    links = {
        "jetIdx": np.repeat(flatten_column(ak.local_index(counts_by_jet), np.int32), flat_counts),
        "pfCandIdx": (np.arange(flat_counts.sum()) - np.repeat(event_starts, counts_by_event)).astype(np.int32),
    }
    return ak.Array(
        {
            "run": np.ones(len(event), np.uint32),
            "luminosityBlock": np.full(len(event), block_number, np.uint32),
            "event": event,
            "genWeight": ak.to_numpy(ak.ravel(branches.read("Event.Weight"))).astype(np.float32),
            "FatJet": ak.unflatten(ak.zip(_build_jets(branches, jets, flat_counts)), ak.num(counts_by_jet)),
            "PFCand": ak.unflatten(ak.zip(candidates), counts_by_event),
            "FatJetPFCand": ak.unflatten(ak.zip(links), counts_by_event),
        }
    )


def _find_jets(branches: _Branches, requested: str | None) -> str:
    collections = branches.list_collections("Constituents")
    name = requested or DEFAULT_JETS
    if name in collections:
        return name
    choices = collections if requested else [name for name in collections if not name.startswith("Gen")]
    if len(choices) == 1 and not requested:
        return choices[0]
    if not choices:
        raise InputError(
            f"{branches.source_name} is a Delphes file without reconstructed jets. Remake it with a card that writes "
            "jets and their constituents. See docs/simulation.md."
        )
    raise InputError(
        f"{branches.source_name} has no {name}, but has the jets {', '.join(choices)}. Choose one by giving the tree "
        f"as {TREE}/NAME, such as {TREE}/{choices[-1]}. See docs/simulation.md."
    )


def _build_jets(branches: _Branches, name: str, constituent_counts: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
    jets = {field.lower(): flatten_column(branches.read(f"{name}.{field}")) for field in ("PT", "Eta", "Phi", "Mass")}
    if name in branches.list_collections(TAU_FIELD, SOFT_DROP_FIELD):
        has_jets = len(constituent_counts) > 0  # uproot gives an empty branch of vectors the wrong type
        jets["msoftdrop"] = _compute_masses(branches.read(f"{name}.{SOFT_DROP_FIELD}")) if has_jets else jets["mass"]
        tau = branches.read(f"{name}.{TAU_FIELD}")
        jets |= {f"tau{n}": flatten_column(tau[:, :, n - 1]) for n in range(1, 5)}
    return jets | {"nConstituents": np.minimum(constituent_counts, 255).astype(np.uint8)}


def _compute_masses(vectors: ak.Array) -> NDArray[np.float32]:
    squared_momentum = sum(flatten_column(vectors["fP", axis], np.float64) ** 2 for axis in ("fX", "fY", "fZ"))
    squared_mass = flatten_column(vectors["fE"], np.float64) ** 2 - squared_momentum
    return np.sqrt(np.maximum(squared_mass, 0)).astype(np.float32)


def _resolve_references(references: ak.Array, branches: _Branches, jets: str) -> dict[str, NDArray[Any]]:
    """Return the candidate of each reference, which holds a `fUniqueID` of its own event.

    Collections are read only until every reference is resolved, those of particle flow first.
    """
    keys = _compute_keys(references)
    candidates = {field: np.zeros(len(keys), dtype) for field, dtype in CANDIDATE_TYPES.items()}
    pending = np.arange(len(keys))
    collections = set(branches.list_collections(*CANDIDATE_FIELDS)) - set(branches.list_collections("Constituents"))
    collections &= {*branches.list_collections("PT"), *branches.list_collections("ET")}
    for name in sorted(collections, key=lambda name: ("Flow" not in name, name == "Particle", name)):
        if not len(pending):
            break
        stored_keys = _compute_keys(branches.read(f"{name}.fUniqueID"))
        order = np.argsort(stored_keys, kind="stable")
        rank = np.searchsorted(stored_keys[order], keys[pending])
        is_found = np.append(stored_keys[order], -1)[rank] == keys[pending]
        if is_found.any():
            for field, values in _read_candidates(branches, name).items():
                candidates[field][pending[is_found]] = values[order[rank[is_found]]]
        pending = pending[~is_found]
    if len(pending):
        raise InputError(
            f"{branches.source_name}: {jets} has constituents that are in none of its collections. Remake it with a "
            "card whose TreeWriter writes the arrays that those jets are clustered from. See docs/simulation.md."
        )
    return candidates


def _read_candidates(branches: _Branches, name: str) -> dict[str, NDArray[Any]]:
    """Return every entry of a collection of tracks, towers or particles."""
    pt_field = "PT" if f"{name}.PT" in branches.names else "ET"
    pt, eta, phi = (flatten_column(branches.read(f"{name}.{field}")) for field in (pt_field, "Eta", "Phi"))
    pdg_id = np.full(len(pt), PHOTON if "Photon" in name else K_LONG)
    if name in branches.list_collections("PID", "Charge"):
        true_id = flatten_column(branches.read(f"{name}.PID"), np.int32)
        charge = flatten_column(branches.read(f"{name}.Charge"), np.int32)
        # Delphes distinguishes kaons from pions, but CMS does not: NanoAOD labels every charged hadron as a pion.
        hadron_id = np.where(charge, np.sign(charge) * PION, K_LONG)
        pdg_id = np.where(np.isin(np.abs(true_id), (ELECTRON, MUON, PHOTON)), true_id, hadron_id)
    mass = np.select([np.abs(pdg_id) == particle for particle in MASSES], list(MASSES.values()))
    return {"pt": pt, "eta": eta, "phi": phi, "mass": mass, "pdgId": pdg_id}


def _compute_keys(unique_ids: ak.Array) -> NDArray[np.int64]:
    """Return keys that are unique in the chunk, from IDs that are unique only in their event."""
    entry = np.repeat(np.arange(len(unique_ids), dtype=np.int64), ak.to_numpy(ak.num(unique_ids)))
    return entry << 32 | flatten_column(unique_ids, np.int64) & OBJECT_NUMBER_MASK
