"""Apply a function of concrete events to a dask-awkward array, reading only the branches that it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak

from tnad_coffea.events.columns import EVENT_ID_TYPES, has_branch
from tnad_coffea.events.jet_id import JET_ID_FIELDS
from tnad_coffea.events.layouts import MOMENTUM_FIELDS, Layout, find_layout

type EventFunction = Callable[[ak.Array, ak.Array | None], ak.Array]


def is_lazy_array(events: Any) -> bool:
    """Return whether `events` is a dask-awkward array, without importing that optional package."""
    return type(events).__module__.startswith("dask_awkward")


def map_partitions(
    function: EventFunction, events: Any, jets: Any, layout: Layout | None, branches: Sequence[str] | None
) -> Any:
    """Return `function` of each partition as a lazy array.

    Args:
        function: takes concrete events and optional jets to one record for each event, with a field `tail`.
        events: dask-awkward NanoEvents.
        jets: None, or lazy jets with the same partitions.
        layout: the names of the collections, if they are not CMS's.
        branches: what `function` reads besides the jets and their constituents; None if it may read anything.
    """
    empty_records = function(ak.Array([]), None)
    empty_records = ak.with_field(ak.drop_none(empty_records), ak.nan_to_none(ak.drop_none(empty_records).tail), "tail")
    meta = ak.Array(ak.contents.UnmaskedArray(empty_records.layout).to_IndexedOptionArray64().to_typetracer(True))
    arguments = [] if jets is None else [jets]
    task = _PartitionTask(function, meta.layout.form, layout, branches)
    return events.map_partitions(task, *arguments, label="tnad-score")


@dataclass(frozen=True)
class _PartitionTask:
    """dask-awkward first calls this on arrays without data, and reads the branches that were touched."""

    function: EventFunction
    form: ak.forms.Form
    layout: Layout | None
    branches: Sequence[str] | None

    def __call__(self, events: ak.Array, jets: ak.Array | None = None) -> ak.Array:
        if ak.backend(events) != "typetracer":
            return ak.enforce_type(self.function(events, jets), self.form.type)
        for column in self._select_columns(events, jets):
            ak.typetracer.touch_data(column)
        return ak.Array(self.form.length_zero_array().to_typetracer(forget_length=True))

    def _select_columns(self, events: ak.Array, jets: ak.Array | None) -> list[ak.Array]:
        columns = [] if jets is None else [getattr(jets, field) for field in MOMENTUM_FIELDS]
        if self.branches is None:
            return [*columns, events]
        layout = find_layout(events, self.layout)
        jet_id_branches = [f"{layout.jets}_{field}" for field in ("jetId", *JET_ID_FIELDS)]
        names = [*EVENT_ID_TYPES, *layout.branches, *jet_id_branches, *self.branches]
        paths = [
            name if name in events.fields else tuple(name.split("_", 1)) for name in names if has_branch(events, name)
        ]
        return [*columns, *(events[path] for path in paths)]
