"""Write a Delphes file's dijet events as NanoAOD v15."""

from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np
import uproot

from tnad_coffea.events.delphes import TREE, read_delphes

CHUNK_SIZE = 2000
EVENTS_PER_SEED = 1_000_000
COLLECTIONS = ("FatJet", "PFCand", "FatJetPFCand")
# Of a float32's 23 mantissa bits. The others are below the detector's resolution, and would double the file size.
MANTISSA_BITS = {"eta": 12, "phi": 12}
DEFAULT_MANTISSA_BITS = 10


class EventCounts(NamedTuple):
    """The number of events before and after the two-jet skim."""

    generated: int
    stored: int


def write_nanoaod(source: Path, target: Path, seed: int) -> EventCounts:
    """Write the events of the Delphes file `source` that have two jets to `target`.

    `luminosityBlock` and `event` are derived from `seed`. `Runs` has the sums of weights from before the skim.
    """
    weight_chunks = []
    event_chunks = []
    with uproot.open(source) as file:
        tree = file[TREE]
        for start in range(0, tree.num_entries, CHUNK_SIZE):
            chunk = read_delphes(tree, start, start + CHUNK_SIZE)
            weight_chunks.append(ak.to_numpy(chunk.genWeight).astype(np.float64))
            event_chunks.append(chunk[ak.num(chunk.FatJet) >= 2])
    weights = np.concatenate(weight_chunks)
    events = ak.concatenate(event_chunks)
    event_branches = {
        "run": events.run,
        "luminosityBlock": np.full(len(events), seed, np.uint32),
        "event": ak.to_numpy(events.event) + np.uint64(seed * EVENTS_PER_SEED),
        "genWeight": events.genWeight,
    }
    event_branches |= {name: _round_mantissas(events[name]) for name in COLLECTIONS}
    run_branches = {
        "run": np.ones(1, np.uint32),
        "genEventCount": np.array([len(weights)]),
        "genEventSumw": np.array([weights.sum()]),
        "genEventSumw2": np.array([np.square(weights).sum()]),
    }
    with uproot.recreate(target, compression=uproot.LZMA(6)) as file:
        file.mktree("Events", event_branches)
        file.mktree("Runs", run_branches)
    return EventCounts(len(weights), len(events))


def _round_mantissas(collection: ak.Array) -> ak.Array:
    columns = {field: ak.to_numpy(ak.flatten(collection[field])) for field in collection.fields}
    for field, values in columns.items():
        if values.dtype.kind == "f":
            mantissa, exponent = np.frexp(values)
            step_count = 2 ** (MANTISSA_BITS.get(field, DEFAULT_MANTISSA_BITS) + 1)
            columns[field] = np.ldexp(np.rint(mantissa * step_count) / step_count, exponent)
    return ak.unflatten(ak.zip(columns), ak.num(collection))
