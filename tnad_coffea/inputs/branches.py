"""Convert between NanoAOD's flat branch names and nested collections."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import awkward as ak
from coffea.nanoevents import NanoAODSchema

from tnad_coffea.events.layouts import MOMENTUM_FIELDS

BEHAVIOUR = NanoAODSchema.behavior()


def get_record_name(fields: Collection[str]) -> str | None:
    """Return the name in `BEHAVIOUR` of a collection with these `fields`, if they make a four-vector."""
    return "PtEtaPhiMLorentzVector" if set(MOMENTUM_FIELDS).issubset(fields) else None


def group_branches(columns: Mapping[str, Any]) -> ak.Array:
    """Return events in which each branch `A_b` of `columns` is `events.A.b`, as in NanoEvents.

    >>> group_branches({"run": [1], "Jet_pt": [[50.0, 40.0]]}).Jet.pt.to_list()
    [[50.0, 40.0]]
    """
    fields = {}
    collections = defaultdict[str, dict[str, ak.Array]](dict)
    for name, column in columns.items():
        collection, _, field = name.partition("_")
        if not field or collection in columns:
            fields[name] = ak.Array(column)
        elif not (collection.startswith("n") and name[1:] in columns):  # a counter for each branch is redundant
            collections[collection][field] = ak.Array(column)
    for collection, members in collections.items():
        depth = min(column.ndim for column in members.values())
        fields[collection] = ak.zip(members, depth_limit=depth, with_name=get_record_name(members))
    return ak.zip(fields, depth_limit=1, with_name="NanoEvents", behavior=BEHAVIOUR)


def flatten_collections(events: ak.Array) -> dict[str, ak.Array]:
    """Return each field `events.A.b` under the branch name `A_b`: the inverse of `group_branches`."""
    columns: dict[str, ak.Array] = {}
    for name in events.fields:
        if events[name].fields:
            columns |= {f"{name}_{field}": column for field, column in flatten_collections(events[name]).items()}
        else:
            columns[name] = events[name]
    return columns
