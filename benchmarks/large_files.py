"""Large inputs, for timing only: copies of the reference QCD, kept in the directory `TNAD_BENCHMARK_FILES`."""

import os
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

POOL = ("qcd_inclusive_101", "qcd_inclusive_102", "qcd_inclusive_103", "qcd_flat_501", "qcd_flat_502")  # 70,000 events
COLLECTIONS = {
    "FatJet": ("pt", "eta", "phi", "mass", "msoftdrop"),
    "PFCand": ("pt", "eta", "phi", "mass"),
    "FatJetPFCand": ("jetIdx", "pfCandIdx"),
}
FILE_EVENTS = 50_000
BASKET_EVENTS = 1000
PFNANO_EVENTS = 10_000
PFNANO_CANDIDATES = 1800
SMALL_FILE_EVENTS = 200
UNSKIMMED_EVENTS = 50_000
UNSKIMMED_SELECTED_FRACTION = 0.04


def list_lzma_files() -> list[str]:
    """Return the reference files as they are."""
    return [str(Path(os.environ["TNAD_REFERENCE_DATA"], "delphes", f"{name}.root")) for name in POOL]


def write_zstd_files(event_count: int) -> list[str]:
    """Return files with `event_count` events in all, written unless they exist."""
    size = min(event_count, FILE_EVENTS)
    return _write_copies(f"zstd_{size}", event_count // size, lambda: _draw_events(size))


def write_pfnano_files(event_count: int) -> list[str]:
    """Return the same, padded with soft, unlinked candidates to PFNano's size."""
    return _write_copies("pfnano", event_count // PFNANO_EVENTS, _draw_pfnano_events)


def write_small_files(file_count: int) -> list[str]:
    """Return files of a few hundred events each."""
    return _write_copies("small", file_count, lambda: _draw_events(SMALL_FILE_EVENTS))


def write_unskimmed_files(file_count: int) -> list[str]:
    """Return files of 1,500 branches, in which a few per cent of the events have two jets."""
    return _write_copies("unskimmed", file_count, _draw_unskimmed_events)


def read_dijet_events() -> tuple[ak.Array, np.ndarray]:
    """Return a chunk of events with at least two jets, in memory, and the indices of their two leading jets."""
    source = {write_zstd_files(FILE_EVENTS)[0]: "Events"}
    with warnings.catch_warnings(action="ignore"):
        factory = NanoEventsFactory.from_root(source, schemaclass=NanoAODSchema, mode="eager", entry_stop=25_000)
    events = factory.events()
    events = ak.to_packed(events[ak.num(events.FatJet.pt) >= 2][["FatJet", "PFCand", "FatJetPFCand"]])
    return events, ak.argsort(events.FatJet.pt, ascending=False)[:, :2].to_numpy()


def _write_copies(stem: str, file_count: int, draw_events: Callable[[], dict[str, ak.Array]]) -> list[str]:
    """Each copy has its own luminosity block, since simulation that appears twice is refused."""
    directory = Path(os.environ.get("TNAD_BENCHMARK_FILES", Path(tempfile.gettempdir(), "tnad_benchmark_files")))
    directory.mkdir(exist_ok=True)
    get_columns = cache(draw_events)
    paths = [directory / f"{stem}_block_{block}.root" for block in range(1, file_count + 1)]
    for block, path in enumerate(paths, start=1):
        if not path.exists():
            _write_tree(path, get_columns() | {"luminosityBlock": get_columns()["run"] * block})
    return list(map(str, paths))


def _draw_pfnano_events() -> dict[str, ak.Array]:
    columns = _draw_events(PFNANO_EVENTS)
    rng = np.random.default_rng(0)
    candidates = columns.pop("PFCand")
    links = columns.pop("FatJetPFCand")
    counts = PFNANO_CANDIDATES - ak.num(candidates)
    fields = {}
    for name, limits in {"pt": (0.2, 2), "eta": (-5, 5), "phi": (-3, 3), "mass": (0, 0)}.items():
        padding = rng.uniform(*limits, ak.sum(counts)).astype(np.float16).astype(np.float32)
        fields[name] = ak.concatenate([candidates[name], ak.unflatten(padding, counts)], axis=1)
    columns["PFCands"] = ak.zip(fields | {"puppiWeight": ak.ones_like(fields["pt"])})
    columns["FatJetPFCands"] = ak.zip({"jetIdx": links.jetIdx, "pFCandsIdx": links.pfCandIdx})
    return columns


def _draw_unskimmed_events() -> dict[str, ak.Array]:
    columns = _draw_events(UNSKIMMED_EVENTS)
    rng = np.random.default_rng(0)
    keeps_all_jets = rng.random(UNSKIMMED_EVENTS) < UNSKIMMED_SELECTED_FRACTION
    columns["FatJet"] = columns["FatJet"][(ak.local_index(columns["FatJet"]) == 0) | keeps_all_jets]
    links = columns["FatJetPFCand"][(columns["FatJetPFCand"].jetIdx == 0) | keeps_all_jets]
    columns["PFCand"] = columns["PFCand"][links.pfCandIdx]
    columns["FatJetPFCand"] = ak.with_field(links, ak.values_astype(ak.local_index(links), np.int32), "pfCandIdx")
    filler = ak.zeros_like(columns["FatJet"].pt)
    columns |= {f"Object{i}": ak.zip({f"field{j}": filler for j in range(20)}) for i in range(28)}
    return columns | dict.fromkeys((f"HLT_Path{i}" for i in range(894)), ak.Array(keeps_all_jets))


def _draw_events(size: int) -> dict[str, ak.Array]:
    """Return a shuffled and renumbered draw, with unit weights."""
    pool = uproot.concatenate(dict.fromkeys(list_lzma_files(), "Events"), filter_name=["FatJet*", "PFCand_*"])
    pool = ak.to_packed(pool[np.random.default_rng(0).permutation(max(len(pool), size))[:size] % len(pool)])
    ones = np.ones(size, np.uint32)
    columns = {"run": ones, "luminosityBlock": ones, "event": np.arange(size, dtype=np.uint64)}
    columns |= {name: ak.zip({x: pool[f"{name}_{x}"] for x in fields}) for name, fields in COLLECTIONS.items()}
    return {name: ak.Array(x) for name, x in (columns | {"genWeight": ones.astype(np.float32)}).items()}


def _write_tree(path: Path, columns: dict[str, ak.Array]) -> None:
    with uproot.recreate(path, compression=uproot.ZSTD(5)) as file:
        tree = file.mktree("Events", {name: column.type.content for name, column in columns.items()})
        for start in range(0, len(columns["run"]), BASKET_EVENTS):
            tree.extend({name: column[start : start + BASKET_EVENTS] for name, column in columns.items()})
