"""NumPy columns from NanoEvents, and the file that those events came from."""

from collections.abc import Iterable
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.typing import DTypeLike, NDArray

from tnad_coffea.errors import InputError

EVENT_ID_TYPES = {"run": np.uint32, "luminosityBlock": np.uint32, "event": np.uint64}


def get_metadata(events: ak.Array) -> dict[str, Any]:
    """Return what coffea exposes as `events.metadata`, for plain awkward arrays too."""
    return events.layout.purelist_parameter("metadata") or {}


def get_source_file(events: ak.Array) -> uproot.ReadOnlyDirectory | None:
    """Return the open ROOT file from which coffea reads `events`, or None."""
    handle = getattr(events.attrs.get("@events_factory"), "file_handle", None)
    if isinstance(handle, uproot.ReadOnlyFile):
        return handle.root_directory
    return handle if isinstance(handle, uproot.ReadOnlyDirectory) else None


def get_source_name(events: ak.Array) -> str:
    """Return the name of the file that `events` came from, for error messages."""
    file = get_source_file(events)
    return get_metadata(events).get("filename") or ("The input" if file is None else str(file.file_path))


def has_branch(events: ak.Array, name: str) -> bool:
    """Return whether the file has this branch, which NanoEvents exposes as `events.A.b` if it is named `A_b`."""
    collection, _, field = name.partition("_")
    fields = events.fields
    return name in fields or (collection in fields and field in events.layout[collection].fields)


def validate_branches(events: ak.Array, branches: Iterable[str]) -> None:
    """Raise `InputError` unless `events` has these branches. Reads no data."""
    if missing := [name for name in branches if not has_branch(events, name)]:
        raise InputError(
            f"{get_source_name(events)} lacks {', '.join(missing)}. "
            "Check the names, and keep these branches when skimming."
        )


def read_scalar_branch(events: ak.Array, name: str, dtype: DTypeLike) -> NDArray[Any]:
    """Return a branch that holds one number an event, with zero for None. An empty file need not have the branch."""
    if not len(events):
        return np.zeros(0, dtype)
    validate_branches(events, [name])
    column = events[name] if name in events.fields else events[tuple(name.split("_", 1))]
    if column.ndim != 1:
        raise InputError(
            f"{get_source_name(events)}: {name} holds a list for each event. Name a branch with one number."
        )
    values = column.layout.data if column.layout.is_numpy else np.ma.filled(ak.to_numpy(column), 0)
    return np.asarray(values).astype(dtype, copy=False)


def read_event_ids(events: ak.Array) -> list[NDArray[Any]]:
    """Return the columns `run`, `luminosityBlock` and `event`, in NanoAOD's types."""
    return [read_scalar_branch(events, name, dtype) for name, dtype in EVENT_ID_TYPES.items()]


def compute_offsets(column: ak.Array) -> NDArray[np.int64]:
    """Return the index in `flatten_column(column)` at which each event starts, followed by the total length."""
    if _is_plain_list(column):
        offsets = np.asarray(column.layout.offsets, np.int64)
        return offsets - offsets[0]
    counts = np.ma.filled(ak.to_numpy(ak.num(column)), 0)
    return np.cumulative_sum(counts, dtype=np.int64, include_initial=True)


def flatten_column(column: ak.Array, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return a jagged column's values as one array: a view of the awkward buffer where `dtype` allows."""
    if _is_plain_list(column):
        offsets = np.asarray(column.layout.offsets)
        return np.ascontiguousarray(np.asarray(column.layout.content.data)[offsets[0] : offsets[-1]], dtype=dtype)
    return np.ascontiguousarray(ak.to_numpy(ak.flatten(column), allow_missing=False), dtype=dtype)


def drop_missing_items(collection: ak.Array) -> ak.Array:
    """Return the lists of `collection` without the items that are None."""
    layout = collection.layout
    has_no_options = layout.is_list and layout.content.is_record
    return collection if has_no_options else ak.drop_none(collection, axis=1)


def _is_plain_list(column: ak.Array) -> bool:
    """Such a column's buffers can be used as they are. Each of awkward's functions would cost half a millisecond."""
    layout = column.layout
    return isinstance(layout, ak.contents.ListOffsetArray) and layout.content.is_numpy and column.ndim == 2
