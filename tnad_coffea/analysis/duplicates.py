"""Find the collisions that occur more than once among the files of collision data, in 16 bytes an event.

Each event is reduced to an 80-bit hash of its identifiers. Among 10⁹ events, the chance that any two distinct ones
share a hash is 4 × 10⁻⁷.
"""

from collections.abc import Sequence
from typing import NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError
from tnad_coffea.events.columns import EVENT_ID_TYPES, read_event_ids
from tnad_coffea.inputs.sources import Source, read_events

ENTRIES_PER_READ = 1_000_000
SHARD_BITS = 7  # keys are compared in 2⁷ shards, so that the temporary arrays take under one byte an event


class CollisionKeys(NamedTuple):
    """The events of one range of a file, sorted by `primary`: 14 bytes an event."""

    primary: NDArray[np.uint64]
    """For a given run and luminosity block, a bijection of the event number."""
    secondary: NDArray[np.uint16]
    """A hash of the run and the luminosity block."""
    entries: NDArray[np.uint32]


def read_collision_keys(source: Source) -> list[CollisionKeys]:
    """Return the keys of all the entries of `source` that will be read, in ranges of bounded size."""
    if source.info.entry_count and (missing := EVENT_ID_TYPES.keys() - set(source.info.branches)):
        raise ConfigError(
            f"{source.file.path} is collision data without {', '.join(sorted(missing))}, so duplicates cannot be "
            "found. Keep those branches when skimming, or set inputs.drop_duplicates = false. See docs/data.md."
        )
    chunks = source.iter_chunks(ENTRIES_PER_READ, first_entry=0)
    return [compute_collision_keys(read_events(chunk, list(EVENT_ID_TYPES)), chunk.start) for chunk in chunks]


def compute_collision_keys(events: ak.Array, first_entry: int) -> CollisionKeys:
    """Return the keys of `events`, the first of which is entry `first_entry` of its file."""
    run, block, event = read_event_ids(events)
    block_hash = _mix_bits(run.astype(np.uint64) << np.uint64(32) | block)
    primary = _mix_bits(event ^ block_hash)
    order = np.argsort(primary, kind="stable")
    return CollisionKeys(
        primary[order], _mix_bits(block_hash)[order].astype(np.uint16), (first_entry + order).astype(np.uint32)
    )


def find_duplicates(ranges: Sequence[CollisionKeys]) -> list[NDArray[np.bool_]]:
    """Return, for each row of each of `ranges`, whether the same collision is in an earlier range or entry."""
    is_duplicate = [np.zeros(len(keys.primary), bool) for keys in ranges]
    if not ranges:
        return is_duplicate
    shard_starts = np.arange(2**SHARD_BITS, dtype=np.uint64) << np.uint64(64 - SHARD_BITS)
    bounds = np.array([[*np.searchsorted(keys.primary, shard_starts), len(keys.primary)] for keys in ranges])
    for starts, stops in zip(bounds.T[:-1], bounds.T[1:], strict=True):
        shard = list(zip(ranges, map(slice, starts, stops, strict=True), strict=True))
        primary = np.concatenate([keys.primary[rows] for keys, rows in shard])
        secondary = np.concatenate([keys.secondary[rows] for keys, rows in shard])
        order = np.lexsort((secondary, primary))  # stable, so the first occurrence stays first
        repeats_previous = (np.diff(primary[order]) == 0) & (np.diff(secondary[order]) == 0)
        flags = np.zeros(len(order), bool)
        flags[order[1:][repeats_previous]] = True
        if flags.any():
            parts = np.split(flags, np.cumsum(stops - starts)[:-1])
            for range_flags, (_, rows), part in zip(is_duplicate, shard, parts, strict=True):
                range_flags[rows] = part
    return is_duplicate


def _mix_bits(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser: a bijection in which each output bit depends on every input bit."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
