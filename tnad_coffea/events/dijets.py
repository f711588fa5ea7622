"""The selected events of a chunk, with their constituents: the input of every model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import awkward as ak
import numba
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.candidates import read_candidates
from tnad_coffea.events.columns import compute_offsets, drop_missing_items, flatten_column, read_event_ids
from tnad_coffea.events.constituents import N_CONSTITUENTS, gather_constituents
from tnad_coffea.events.kinematics import KINEMATIC_STEPS, Kinematics, compute_kinematics
from tnad_coffea.events.layouts import Layout
from tnad_coffea.events.matching import find_linked_indices
from tnad_coffea.events.selection import Selection

DIJET_STEPS = (*KINEMATIC_STEPS, "finite_constituents", "has_constituents")
# A jet's leading constituents carry most of its pT, close to its axis. If they do not, it may have been reordered.
LEADING_COUNT = 20
MIN_LEADING_FRACTION = 0.5
MAX_LEADING_OFFSET = 0.2


@dataclass(frozen=True)
class Dijets:
    """The n events of a chunk that pass the selection and can be scored. The harder jet comes first."""

    entries: NDArray[np.int64]
    """(n,) indices in the chunk."""
    mjj: NDArray[np.float64]
    delta_eta: NDArray[np.float64]
    constituents: NDArray[np.float32]
    """(n, 2, 100, 3), as from `jet_constituents`."""
    steps_passed: NDArray[np.int64]
    """For every event of the chunk, how many of `DIJET_STEPS` it passed before it failed one."""
    events: ak.Array
    """The whole chunk, whose branches are read on demand. None for input that is already selected."""
    jet_indices: NDArray[np.int64]
    """(n, 2) indices in the file's jet collection."""
    jet_collection: str = "FatJet"

    @classmethod
    def from_constituents(cls, constituents: NDArray[np.float32]) -> Self:
        """Return events that are already selected, and have no branches. Their m_jj and |Δη| are NaN."""
        count = len(constituents)
        unknown = np.full(count, np.nan)
        steps_passed = np.full(count, len(DIJET_STEPS))
        return cls(np.arange(count), unknown, unknown, constituents, steps_passed, None, np.tile([0, 1], (count, 1)))

    @property
    def jets(self) -> ak.Array:
        """The (n, 2) selected jets, with all the fields that the file stores."""
        jets = drop_missing_items(self.events[self.jet_collection])[self.entries]
        return jets[ak.from_regular(self.jet_indices)]

    @cached_property
    def event_ids(self) -> NDArray[np.uint64]:
        """(n, 3): run, luminosityBlock and event. The branches are read on first use."""
        if not len(self.entries):
            return np.zeros((0, 3), np.uint64)
        return np.stack(read_event_ids(self.events), axis=1)[self.entries]


def select_dijets(
    events: ak.Array,
    selection: Selection,
    jets: ak.Array | None = None,
    *,
    layout: Layout | None = None,
    year: int | None = None,
) -> Dijets:
    """Return the events that pass `selection`, without blinding. `compute_kinematics` describes the arguments."""
    kinematics = compute_kinematics(events, selection, jets, layout=layout, year=year)
    return gather_dijets(events, kinematics, np.ones(len(events), bool))


def gather_dijets(events: ak.Array, kinematics: Kinematics, mask: NDArray[np.bool_]) -> Dijets:
    """Return the selected events in `mask` with their constituents, which are read only if there are any."""
    entries = np.flatnonzero(kinematics.is_selected & mask)
    jet_indices = kinematics.jet_indices[entries]
    constituents = np.zeros((0, 2, N_CONSTITUENTS, 3), np.float32)
    if len(entries):
        constituents = _gather_matched_constituents(events, kinematics.layout, entries, jet_indices)
    leading_pt = constituents[:, :, 0, 0]
    is_scorable = (leading_pt > 0).all(axis=1)
    steps_passed = kinematics.steps_passed * mask
    steps_passed[entries] += np.isfinite(leading_pt).all(axis=1)
    steps_passed[entries] += is_scorable
    entries = entries[is_scorable]
    return Dijets(
        entries=entries,
        mjj=kinematics.mjj[entries],
        delta_eta=kinematics.delta_eta[entries],
        constituents=constituents if is_scorable.all() else constituents[is_scorable],
        steps_passed=steps_passed,
        events=events,
        jet_indices=jet_indices[is_scorable],
        jet_collection=kinematics.layout.jets,
    )


def _gather_matched_constituents(
    events: ak.Array, layout: Layout, entries: NDArray[np.int64], jet_indices: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Gather constituents by index, and again by direction where that fails: an analysis may overwrite the jets."""
    jets = drop_missing_items(events[layout.jets])
    flat_indices = compute_offsets(jets["pt"])[entries, None] + jet_indices
    pt, eta, phi = (flatten_column(jets[name])[flat_indices] for name in ("pt", "eta", "phi"))
    candidates = read_candidates(events, layout)
    constituents = gather_constituents(candidates, entries, jet_indices, eta, phi)
    if not layout.links:
        return constituents

    pt_sum, eta_moment, phi_moment = _sum_leading_moments(constituents)
    is_centred = np.hypot(eta_moment, phi_moment) < MAX_LEADING_OFFSET * pt_sum
    mismatched = np.nonzero(~((pt_sum > MIN_LEADING_FRACTION * pt) & is_centred))
    if len(mismatched_entries := entries[mismatched[0]]):
        eta = eta[mismatched]
        phi = phi[mismatched]
        linked = find_linked_indices(candidates, mismatched_entries, jet_indices[mismatched], eta, phi)
        regathered = gather_constituents(candidates, mismatched_entries, linked[:, None], eta[:, None], phi[:, None])
        constituents[mismatched] = regathered[:, 0]
    return constituents


@numba.njit(cache=True, nogil=True)
def _sum_leading_moments(constituents: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return Σ pT, Σ pT·Δη and Σ pT·Δφ over each jet's leading constituents, as (3, events, 2)."""
    sums = np.zeros((3, len(constituents), 2), np.float32)
    for entry in range(len(constituents)):
        for jet in range(2):
            pt_sum = eta_moment = phi_moment = np.float32(0)
            for index in range(LEADING_COUNT):
                pt = constituents[entry, jet, index, 0]
                pt_sum += pt
                eta_moment += pt * constituents[entry, jet, index, 1]
                phi_moment += pt * constituents[entry, jet, index, 2]
            sums[0, entry, jet] = pt_sum
            sums[1, entry, jet] = eta_moment
            sums[2, entry, jet] = phi_moment
    return sums
