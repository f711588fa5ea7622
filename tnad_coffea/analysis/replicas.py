"""Compare the first events of every file: to refuse simulation that appears twice, and data with reused identifiers."""

from collections.abc import Sequence
from typing import NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError
from tnad_coffea.events.columns import EVENT_ID_TYPES, compute_offsets, flatten_column, read_event_ids
from tnad_coffea.events.layouts import Layout
from tnad_coffea.inputs.sources import Source

MAX_ETA_SUM_CHANGE = 0.3  # between two reconstructions of one collision
MIN_CONFLICTS = 5


class EventSignatures(NamedTuple):
    """A few of a file's events, among those with a jet."""

    event_ids: NDArray[np.uint64]
    """(events, 3); zeros if the file has none."""
    eta_sum: NDArray[np.float64]
    """Of the first two jets."""
    pt_sum: NDArray[np.float64]
    """Of the jets and their candidates."""


def compute_signatures(events: ak.Array, layout: Layout) -> EventSignatures:
    """Return the signatures of those `events` that have a jet."""
    jets = events[layout.jets]
    has_jets = np.diff(compute_offsets(jets["pt"])) > 0
    event_ids = np.zeros((len(events), 3), np.uint64)
    if EVENT_ID_TYPES.keys() <= set(events.fields):
        event_ids = np.stack(read_event_ids(events), axis=1)
    eta_sum = _sum_items(jets["eta"], max_count=2)
    pt_sum = _sum_items(jets["pt"]) + _sum_items(events[layout.candidates]["pt"])
    return EventSignatures(event_ids[has_jets], eta_sum[has_jets], pt_sum[has_jets])


def _sum_items(column: ak.Array, max_count: float = np.inf) -> NDArray[np.float64]:
    offsets = compute_offsets(column)
    entry = np.repeat(np.arange(len(column)), np.diff(offsets))
    is_included = np.arange(len(entry)) - offsets[entry] < max_count
    return np.bincount(entry[is_included], flatten_column(column)[is_included], len(column)).astype(np.float64)


def validate_no_replicas(files: Sequence[tuple[Source, EventSignatures | None]]) -> None:
    """Raise `ConfigError` if two simulated `files` are copies, or share an event with equal identifiers and jets.

    Identifiers alone prove nothing: each job of a private production often counts from one.
    """
    owners: dict[int, Source] = {}
    for source, signatures in files:
        keys: list[object] = [(source.info.checksum, source.ranges[0])] if source.info.checksum else []
        if signatures:
            keys += [(ids.tobytes(), float(eta), float(pt)) for ids, eta, pt in zip(*signatures, strict=True)]
        for key in keys:
            owner = owners.setdefault(hash((key, source.dataset.metadata.gen_model)), source)
            if owner is not source:
                raise ConfigError(
                    f"{source.file.path} holds the same simulated events as {owner.file.path}, so they would count "
                    "twice. List one of the two. See docs/running.md."
                )


def validate_unique_identifiers(files: Sequence[tuple[Source, EventSignatures | None]]) -> None:
    """Raise `ConfigError` if events of collision data that share their identifiers are mostly different collisions."""
    first_occurrences: dict[int, tuple[Source, float]] = {}
    for source, signatures in files:
        if not signatures:
            continue
        repeated_count = 0
        conflicts = []
        for event_id, eta_sum in zip(signatures.event_ids, signatures.eta_sum.tolist(), strict=True):
            occurrence = source, eta_sum
            first = first_occurrences.setdefault(hash(event_id.tobytes()), occurrence)
            repeated_count += first is not occurrence
            if abs(first[1] - eta_sum) > MAX_ETA_SUM_CHANGE:
                conflicts.append(first[0])
        if len(conflicts) >= max(MIN_CONFLICTS, repeated_count / 2):
            raise ConfigError(
                f"{source.file.path} reuses the run, luminosityBlock and event of different collisions in "
                f"{conflicts[0].file.path}, so duplicates cannot be found. Renumber the events, or set "
                "inputs.drop_duplicates = false. See docs/data.md."
            )
