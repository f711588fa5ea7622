"""Find a jet's constituents by its direction, which corrections, cuts and sorting do not change."""

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.candidates import JET_RADIUS, Candidates
from tnad_coffea.events.columns import compute_offsets

MAX_MATCH_DELTA_R = 0.1
MIN_CONE_FRACTION = 0.8  # of the pT linked to a jet lies within its cone; a neighbour's cone holds less than half


def find_nearest_jets(stored_jets: ak.Array, eta: NDArray[np.float64], phi: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the indices among n events' `stored_jets` of those along (n, k) directions; -1 where there is none."""
    max_jet_count = int(np.diff(compute_offsets(stored_jets["eta"])).max(initial=1))

    def pad_field(name: str) -> NDArray[np.floating]:
        padded = ak.pad_none(stored_jets[name], max_jet_count, clip=True)
        return np.ma.filled(ak.to_numpy(padded), np.nan)[:, None, :]

    distance = compute_delta_r(eta[..., None] - pad_field("eta"), phi[..., None] - pad_field("phi"))
    distance = np.nan_to_num(distance, nan=np.inf)
    return np.where(distance.min(axis=-1) < MAX_MATCH_DELTA_R, distance.argmin(axis=-1), -1)


def find_linked_indices(
    candidates: Candidates,
    entries: NDArray[np.int64],
    jet_index: NDArray[np.int64],
    eta: NDArray[np.float32],
    phi: NDArray[np.float32],
) -> NDArray[np.int64]:
    """Return the indices by which the links refer to n jets, even if their collection was sorted or filtered.

    That is the index whose linked candidates lie in the jet's cone, or else the jet's current `jet_index`.
    """
    link_starts = candidates.link_offsets[entries]
    link_counts = np.diff(candidates.link_offsets)[entries]
    row = np.repeat(np.arange(len(entries)), link_counts)
    first_link_of_row = np.cumsum(link_counts) - link_counts
    link = np.arange(len(row)) + (link_starts - first_link_of_row)[row]
    candidate = candidates.offsets[entries][row] + candidates.link_candidate[link]
    distance = compute_delta_r(candidates.eta[candidate] - eta[row], candidates.phi[candidate] - phi[row])
    pt = candidates.pt[candidate]

    # One group for each pair of a row and a linked jet.
    groups, group = np.unique(np.stack([row, candidates.link_jet[link]]), axis=1, return_inverse=True)
    with np.errstate(invalid="ignore"):
        is_in_cone = np.bincount(group, pt * (distance < JET_RADIUS)) > MIN_CONE_FRACTION * np.bincount(group, pt)
    matched_row, matched_index = groups[:, is_in_cone & (groups[1] >= 0)]
    unchanged_rows = matched_row[matched_index == jet_index[matched_row]]
    has_moved = ~np.isin(matched_row, unchanged_rows)
    linked_index = jet_index.copy()
    linked_index[matched_row[has_moved]] = matched_index[has_moved]
    return linked_index


def compute_delta_r(delta_eta: NDArray[np.floating], delta_phi: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return √(Δη² + Δφ²), with Δφ wrapped into [−π, π)."""
    with np.errstate(invalid="ignore"):
        return np.hypot(delta_eta, (delta_phi + np.pi) % (2 * np.pi) - np.pi)
