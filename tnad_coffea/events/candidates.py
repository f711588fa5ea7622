"""A chunk's particle-flow candidates and their links to jets, as flat buffers."""

from typing import NamedTuple

import awkward as ak
import numba
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import compute_offsets, flatten_column, get_source_name
from tnad_coffea.events.layouts import Layout

JET_RADIUS = 0.8


class Candidates(NamedTuple):
    """Flat arrays, with the offsets at which each event starts in them."""

    offsets: NDArray[np.int64]
    pt: NDArray[np.float32]
    """With the PUPPI weight applied."""
    eta: NDArray[np.float32]
    phi: NDArray[np.float32]
    link_offsets: NDArray[np.int64]
    """Empty if the file has no links."""
    link_jet: NDArray[np.int32]
    link_candidate: NDArray[np.int32]


def read_candidates(events: ak.Array, layout: Layout) -> Candidates:
    """Read the candidates and their links.

    Raises:
        InputError: if a link refers to a candidate that its event does not have.
    """
    particles = events[layout.candidates]
    offsets = compute_offsets(particles["pt"])
    pt = flatten_column(particles["pt"])
    eta = flatten_column(particles["eta"])
    phi = flatten_column(particles["phi"])
    if layout.puppi_weight:
        pt = pt * flatten_column(particles[layout.puppi_weight])
    if not layout.links:
        return Candidates(offsets, pt, eta, phi, np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.int32))
    links = events[layout.links]
    link_offsets = compute_offsets(links[layout.jet_index])
    link_jet = flatten_column(links[layout.jet_index], np.int32)
    link_candidate = flatten_column(links[layout.candidate_index], np.int32)
    if (link := _find_invalid_link(offsets, link_offsets, link_candidate, 0)) >= 0:
        branch = f"{layout.links}_{layout.candidate_index}"
        raise _build_link_error(events, branch, layout.candidates, link_offsets, link, link_candidate[link])
    return Candidates(offsets, pt, eta, phi, link_offsets, link_jet, link_candidate)


def validate_jet_links(events: ak.Array, layout: Layout) -> None:
    """Raise `InputError` if a link refers to a jet that its event does not have.

    Only for events as the file stores them: an analysis may filter the jets and leave the links unchanged.
    """
    if not layout.links:
        return
    jet_index = events[layout.links][layout.jet_index]
    link_offsets = compute_offsets(jet_index)
    link_jet = flatten_column(jet_index, np.int32)
    jet_offsets = compute_offsets(events[layout.jets]["pt"])
    if (link := _find_invalid_link(jet_offsets, link_offsets, link_jet, -1)) >= 0:
        branch = f"{layout.links}_{layout.jet_index}"
        raise _build_link_error(events, branch, layout.jets, link_offsets, link, link_jet[link])


def _build_link_error(
    events: ak.Array, branch: str, collection: str, link_offsets: NDArray[np.int64], link: int, index: int
) -> InputError:
    entry = int(np.searchsorted(link_offsets, link, side="right")) - 1
    event = f"event {events['event'][entry]}" if "event" in events.fields else f"entry {entry}"
    count = len(events[collection]["pt"][entry])
    return InputError(
        f"{get_source_name(events)}: {branch} is {index} in {event}, whose {collection} has {count} entries. "
        f"Remake the file without dropping {collection} entries, or renumber the links."
    )


@numba.njit(cache=True, nogil=True)
def _find_invalid_link(
    target_offsets: NDArray[np.int64], link_offsets: NDArray[np.int64], indices: NDArray[np.int32], min_index: int
) -> int:
    """Return the first link whose index is outside its event's collection, or -1."""
    for entry in range(len(target_offsets) - 1):
        event_indices = indices[link_offsets[entry] : link_offsets[entry + 1]]
        count = target_offsets[entry + 1] - target_offsets[entry]
        any_invalid = 0
        for link in range(len(event_indices)):  # without an early exit, so that the loop is vectorised
            any_invalid |= (event_indices[link] < min_index) | (event_indices[link] >= count)
        if any_invalid:
            for link in range(len(event_indices)):
                if not min_index <= event_indices[link] < count:
                    return link_offsets[entry] + link
    return -1
