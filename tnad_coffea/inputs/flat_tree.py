"""Read NanoAOD's plain branches lazily, from their baskets. That halves the cost of a small file under NanoEvents."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.typing import NDArray

from tnad_coffea.inputs.baskets import BasketValues, read_baskets
from tnad_coffea.inputs.branches import BEHAVIOUR, get_record_name
from tnad_coffea.inputs.deferred_branches import parse_branch
from tnad_coffea.inputs.read_errors import build_unreadable_error


def read_flat_tree(tree: uproot.TTree, names: Collection[str], start: int, stop: int) -> ak.Array | None:
    """Return entries `start` to `stop` of the branches `names`, in which `A_b` is `events.A.b`, as in NanoEvents.

    Returns:
        None unless each branch holds one number for each entry or, if there is a counter `nA`, for each item.
    """
    unparsed = {branch.name: branch for branch in tree.branches}
    counters = {name[1:]: parse_branch(branch) for name, branch in unparsed.items() if name.startswith("n")}
    forms: dict[str, Any] = {}
    members = defaultdict[str, dict[str, Any]](dict)
    buffers: dict[str, Callable[[], NDArray[Any]]] = {}
    read_offsets = cache(lambda collection, start, stop: _read_offsets(counters[collection], start, stop))
    for name in names:
        branch = parse_branch(unparsed[name])
        collection, _, field = name.partition("_")
        is_jagged = bool(field) and collection in counters
        dtype = _find_dtype(branch, is_jagged=is_jagged)
        if dtype is None or (field and collection in unparsed):
            return None
        form = ak.forms.NumpyForm(dtype.name, form_key=name)
        (members[collection] if field else forms)[field or name] = form
        if is_jagged:
            buffers[f"{name}-data"] = partial(_read_items, branch, start, stop, partial(read_offsets, collection))
        else:
            buffers[f"{name}-data"] = partial(_read_entries, branch, start, stop)
    for collection, fields in members.items():
        record_name = get_record_name(fields)
        parameters = {"__record__": record_name} if record_name else None
        forms[collection] = ak.forms.RecordForm(list(fields.values()), list(fields), parameters=parameters)
        if collection in counters:
            forms[collection] = ak.forms.ListOffsetForm("i64", forms[collection], form_key=collection)
            buffers[f"{collection}-offsets"] = partial(read_offsets, collection, start, stop)
    form = ak.forms.RecordForm(list(forms.values()), list(forms), parameters={"__record__": "NanoEvents"})
    return ak.from_buffers(form, stop - start, buffers, behavior=BEHAVIOUR)


def _find_dtype(branch: uproot.TBranch, *, is_jagged: bool) -> np.dtype[Any] | None:
    """Return the type of the numbers in `branch`; None if it holds anything else, or has another depth."""
    leaves = branch.member("fLeaves")
    if branch.branches or not all(leaves) or any(("[" in leaf.member("fTitle")) != is_jagged for leaf in leaves):
        return None
    interpretation = branch.interpretation
    if is_jagged:
        if type(interpretation) is not uproot.AsJagged or interpretation.header_bytes:
            return None
        interpretation = interpretation.content
    is_plain = type(interpretation) is uproot.AsDtype and interpretation.from_dtype.kind in "biuf"
    return interpretation.from_dtype if is_plain else None


def _read_entries(branch: uproot.TBranch, start: int, stop: int) -> NDArray[Any]:
    baskets = read_baskets(branch, branch.interpretation.from_dtype, start, stop)
    _validate_length(branch, baskets, baskets.stop - baskets.start)
    return baskets.values[start - baskets.start : stop - baskets.start]


def _read_offsets(counter: uproot.TBranch, start: int, stop: int) -> NDArray[np.int64]:
    return np.cumulative_sum(_read_entries(counter, start, stop), dtype=np.int64, include_initial=True)


def _read_items(
    branch: uproot.TBranch, start: int, stop: int, read_offsets: Callable[[int, int], NDArray[np.int64]]
) -> NDArray[Any]:
    baskets = read_baskets(branch, branch.interpretation.content.from_dtype, start, stop)
    offsets = read_offsets(baskets.start, baskets.stop)
    _validate_length(branch, baskets, offsets[-1])
    return baskets.values[offsets[start - baskets.start] : offsets[stop - baskets.start]]


def _validate_length(branch: uproot.TBranch, baskets: BasketValues, expected: int) -> None:
    if len(baskets.values) != expected:
        cause = f"{branch.name} has {len(baskets.values)} values from entry {baskets.start}, and {expected} are counted"
        raise build_unreadable_error(branch.file.file_path, cause)
