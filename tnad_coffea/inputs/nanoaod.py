"""ROOT files in NanoAOD's layout, as a TTree or an RNTuple."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import awkward as ak
import uproot
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory

from tnad_coffea.errors import InputError
from tnad_coffea.inputs.branches import flatten_collections
from tnad_coffea.inputs.deferred_branches import build_deferring_classes, parse_branch
from tnad_coffea.inputs.flat_tree import read_flat_tree
from tnad_coffea.inputs.open_files import get_open_file
from tnad_coffea.inputs.paths import resolve_path
from tnad_coffea.inputs.read_errors import build_unreadable_error
from tnad_coffea.inputs.reader import FileInfo, InputFile
from tnad_coffea.urls import is_url


class NanoAodReader:
    """Reads lazily: chosen plain branches from their baskets, and others through coffea.

    A nested RNTuple, or a file without NanoAOD's counters, is read eagerly.
    """

    def accepts_file(self, file: InputFile) -> bool:
        """Return True: a file that no other reader accepts is taken to be ROOT, whatever its name."""
        return True

    def inspect_file(self, file: InputFile) -> FileInfo:
        """Return the description of the file's tree, and the sums of its `Runs`."""
        directory = open_root_index(file.path)
        tree = directory.get(file.tree)
        if not hasattr(tree, "num_entries"):
            found = ", ".join(directory.keys(cycle=False)) or "none"
            raise InputError(f"{file.path} has no tree {file.tree!r} (it has {found}). Name one in the fileset.")
        names = _list_fields(tree)
        branches = tree.branches if isinstance(tree, uproot.TTree) else []
        pt_branches = [parse_branch(branch) for branch in branches if branch.name.endswith("_pt")]
        return FileInfo(
            entry_count=tree.num_entries,
            branches=[name.replace(".", "_") for name in names],
            run_sums=read_run_sums(directory),
            checksum=compute_root_checksum(directory),
            block_starts={branch.name: branch.entry_offsets for branch in pt_branches},
        )

    def read_chunk(
        self, file: InputFile, start: int, stop: int, branches: Collection[str] | None
    ) -> ak.Array | Mapping[str, Any]:
        """Return entries `start` to `stop`, with `branches` or with all."""
        directory = open_root_file(file.path) if branches is None else open_root_index(file.path)
        tree = directory[file.tree]
        all_names = _list_fields(tree)
        requested = frozenset(branches or ())
        names = [name for name in all_names if branches is None or name.replace(".", "_") in requested]
        is_lazy = isinstance(tree, uproot.TTree) or branches is None  # coffea is slow to describe an RNTuple
        is_lazy = is_lazy and _has_nanoaod_counters(all_names)
        if is_lazy and branches is not None and (events := read_flat_tree(tree, names, start, stop)) is not None:
            return events
        if isinstance(tree, uproot.TTree):  # uproot and coffea need its branches parsed
            directory = open_root_file(file.path)
            tree = directory[file.tree]
        if not is_lazy:
            events = tree.arrays(filter_name=names, entry_start=start, entry_stop=stop)
            return flatten_collections(events[[name for name in events.fields if not name.startswith("_")]])
        factory = NanoEventsFactory.from_root(
            directory,
            treepath=file.tree,
            entry_start=start,
            entry_stop=stop,
            schemaclass=_PartialSchema,
            iteritems_options={} if branches is None else {"filter_name": requested.__contains__},
        )
        return factory.events()


def open_root_file(path: str) -> uproot.ReadOnlyDirectory:
    """Return the open ROOT file at `path`. It stays open until this thread opens another."""
    return get_open_file(path, _open_complete_file)


def open_root_index(path: str) -> uproot.ReadOnlyDirectory:
    """Return `open_root_file`, but with TTrees that only list their branches. `parse_branch` parses one."""
    return get_open_file(path, _open_with_deferred_branches)


def compute_root_checksum(directory: uproot.ReadOnlyDirectory) -> str:
    """Return the UUID and the length from a ROOT file's header."""
    return f"{directory.file.uuid} {directory.file.fEND}"


def read_run_sums(directory: uproot.ReadOnlyDirectory) -> dict[str, float]:
    """Return the total of each `genEventSumw*` and `genEventCount*` branch of `Runs`; nothing if there is no `Runs`."""
    if "Runs" not in directory:
        return {}
    runs = directory["Runs"]
    names = [name for name in _list_fields(runs) if name.partition("_")[0] in ("genEventSumw", "genEventCount")]
    return {name: float(ak.sum(runs[name].array())) for name in names}


def _open_with_deferred_branches(path: str) -> uproot.ReadOnlyDirectory:
    return _open_complete_file(path, build_deferring_classes())


def _open_complete_file(path: str, custom_classes: dict[str, Any] | None = None) -> uproot.ReadOnlyDirectory:
    location = resolve_path(path)
    # fsspec, the default, takes longer to deliver a small basket than it takes to decompress it.
    options = {} if is_url(location) else {"handler": uproot.MultithreadedFileSource, "use_threads": False}
    directory = uproot.open({location: None}, array_cache=None, custom_classes=custom_classes, **options)
    size = directory.file.source.num_bytes
    if size is not None and size < directory.file.fEND:
        directory.close()
        raise build_unreadable_error(path, f"it has {size} of its {directory.file.fEND} bytes")
    return directory


def _list_fields(tree: Any) -> list[str]:
    """Return the branches of a TTree, or the leaf fields of an RNTuple, such as `FatJet.pt`."""
    if isinstance(tree, uproot.TTree):
        return [branch.name for branch in tree.branches]
    return [name for name in tree.keys() if not name.startswith("_")]  # noqa: SIM118, not a dict


def _has_nanoaod_counters(names: Sequence[str]) -> bool:
    """Return whether every collection has one counter `nA`, and not only a counter `nA_b` for each branch."""
    counted = {name[1:] for name in names if name.startswith("n")}
    collections_with_branch_counters = {name.partition("_")[0] for name in counted.intersection(names) if "_" in name}
    return any(f"{name}_pt" in names for name in counted) and collections_with_branch_counters <= counted


class _PartialSchema(NanoAODSchema):
    """For files of which only a few branches are exposed. A missing branch is reported where it is needed."""

    warn_missing_crossrefs = False
    error_missing_event_ids = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings(action="ignore"):
            super().__init__(*args, **kwargs)
