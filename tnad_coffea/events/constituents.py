"""The 100 hardest constituents of each jet, gathered in one compiled pass over the awkward buffers."""

from typing import Any

import awkward as ak
import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.aligned import allocate_aligned
from tnad_coffea.events.candidates import JET_RADIUS, Candidates, read_candidates
from tnad_coffea.events.columns import compute_offsets, flatten_column, get_source_name
from tnad_coffea.events.layouts import Layout, find_layout
from tnad_coffea.events.matching import compute_delta_r, find_linked_indices

N_CONSTITUENTS = 100
VECTOR_WIDTH = 32  # sort keys are padded to a multiple of this, so that the vectorised loop has no remainder

Floats = NDArray[np.float32]


def jet_constituents(
    events: ak.Array, jet_index: ArrayLike | ak.Array, *, layout: Layout | None = None
) -> NDArray[np.float32]:
    """Return the 100 hardest constituents within ΔR < 0.8 of each chosen jet's axis.

    Args:
        events: NanoEvents with jet constituents.
        jet_index: (n_events, k) indices in the file's own jet collection. None or -1 stands for no jet.
        layout: the names of the collections, if they are not CMS's.

    Returns:
        A float32 array (n_events, k, 100, 3) of (pT in GeV, Δη, Δφ), hardest first and zero-padded. Equal pT keep the
        order of the file's links. In PFNano, pT is multiplied by the PUPPI weight and zero weights are dropped.
        A jet that is absent or has no stored constituents is all zeros; one with any non-finite value is all NaN.

    Raises:
        InputError: if an index is out of range, or the jet collection of `events` was filtered or sorted.
    """
    index = _parse_jet_index(jet_index, len(events))
    if not len(events):
        return np.zeros((*index.shape, N_CONSTITUENTS, 3), np.float32)
    layout = find_layout(events, layout)
    jets = events[layout.jets]
    offsets = compute_offsets(jets["eta"])
    jet_counts = np.diff(offsets)
    if (is_out_of_range := (index < -1) | (index >= jet_counts[:, None])).any():
        entry, column = np.argwhere(is_out_of_range)[0]
        raise InputError(
            f"{get_source_name(events)}: jet_index asks for jet {index[entry, column]} of entry {entry}, which has "
            f"{jet_counts[entry]}. Give indices in the file's {layout.jets}, and None or -1 for no jet."
        )
    flat_index = np.where(index >= 0, offsets[:-1, None] + index, -1)
    eta = np.append(flatten_column(jets["eta"]), np.float32(np.nan))  # index -1 selects the NaN
    phi = np.append(flatten_column(jets["phi"]), np.float32(np.nan))
    candidates = read_candidates(events, layout)
    constituents = gather_constituents(candidates, np.arange(len(events)), index, eta[flat_index], phi[flat_index])

    # An empty jet whose constituents are linked to the index of a distant jet has been reordered.
    entry, column = np.nonzero((constituents[:, :, 0, 0] == 0) & (index >= 0))
    if layout.links and len(entry):
        empty = flat_index[entry, column]
        linked = offsets[entry] + find_linked_indices(candidates, entry, index[entry, column], eta[empty], phi[empty])
        linked = np.where(linked < offsets[entry + 1], linked, -1)
        distance = compute_delta_r(eta[empty] - eta[linked], phi[empty] - phi[linked])
        if not np.all((linked == empty) | (distance < JET_RADIUS)):
            raise InputError(
                f"{get_source_name(events)}: {layout.jets} has been filtered or sorted, so its indices are not the "
                "file's. Call jet_constituents before overwriting it."
            )
    return constituents


def _parse_jet_index(jet_index: Any, event_count: int) -> NDArray[np.int64]:
    message = (
        f"jet_index must be integers of shape ({event_count}, k). Use ak.pad_none(..., k, clip=True) on ragged ones."
    )
    try:
        index = ak.to_numpy(jet_index)
    except ValueError as error:
        raise InputError(message) from error
    if index.ndim != 2 or len(index) != event_count or (index.size and index.dtype.kind not in "iu"):
        raise InputError(message)
    return np.ascontiguousarray(np.ma.filled(index.astype(np.int64), -1))


def gather_constituents(
    candidates: Candidates,
    entries: NDArray[np.int64],
    jet_index: NDArray[np.int64],
    jet_eta: NDArray[np.float32],
    jet_phi: NDArray[np.float32],
) -> NDArray[np.float32]:
    """Return the constituents (n, k, 100, 3) of the (n, k) jets at `jet_index` in `entries`, about the given axes."""
    constituents = allocate_aligned((*jet_index.shape, N_CONSTITUENTS, 3), np.float32)
    offsets = candidates.link_offsets if len(candidates.link_offsets) else candidates.offsets
    max_count = np.diff(offsets).max(initial=0)
    buffer = np.empty((3, max_count + VECTOR_WIDTH), np.float32)
    _fill_constituents(constituents, candidates, entries, jet_index, jet_eta, jet_phi, buffer)
    return constituents


@numba.njit(cache=True, nogil=True)
def _fill_constituents(
    output: NDArray[np.float32],
    candidates: Candidates,
    entries: NDArray[np.int64],
    jet_index: NDArray[np.int64],
    jet_eta: NDArray[np.float32],
    jet_phi: NDArray[np.float32],
    buffer: NDArray[np.float32],
) -> None:
    pt, eta, phi = buffer[0], buffer[1], buffer[2]
    has_links = len(candidates.link_offsets) > 0
    for row in range(len(entries)):
        for jet in range(jet_index.shape[1]):
            if jet_index[row, jet] < 0:
                continue
            count = _copy_candidates(pt, eta, phi, candidates, entries[row], jet_index[row, jet])
            is_finite = _centre_on_axis(pt, eta, phi, count, jet_eta[row, jet], jet_phi[row, jet], has_links)
            if not is_finite:
                output[row, jet] = np.nan
                continue
            _write_sorted(output[row, jet], pt, eta, phi, count if has_links else _remove_zeros(pt, eta, phi, count))


@numba.njit(cache=True, nogil=True)
def _copy_candidates(pt: Floats, eta: Floats, phi: Floats, candidates: Candidates, entry: int, jet_index: int) -> int:
    """Copy the candidates that are linked to a jet, or the whole event's if there are no links. Return their number."""
    has_links = len(candidates.link_offsets) > 0
    bounds = candidates.link_offsets if has_links else candidates.offsets
    first_candidate = candidates.offsets[entry]
    count = np.uint64(0)  # numba tests a signed index for a negative value
    for link in range(np.uint64(bounds[entry]), np.uint64(bounds[entry + 1])):
        if has_links and candidates.link_jet[link] != jet_index:
            continue
        index = np.uint64(first_candidate + candidates.link_candidate[link]) if has_links else link
        pt[count] = candidates.pt[index]
        eta[count] = candidates.eta[index]
        phi[count] = candidates.phi[index]
        count += np.uint64(1)
    return int(count)


@numba.njit(cache=True, nogil=True)
def _centre_on_axis(
    pt: Floats, eta: Floats, phi: Floats, count: int, axis_eta: float, axis_phi: float, has_links: bool
) -> bool:
    """Convert to Δη and Δφ, and zero the pT of all but the constituents. Return whether all of the jet's are finite."""
    non_finite_count = 0
    for i in range(count):
        delta_eta = np.float64(eta[i]) - axis_eta
        delta_phi = np.float64(phi[i]) - axis_phi
        delta_phi -= 2 * np.pi * np.rint(delta_phi * (0.5 / np.pi))
        squared_distance = delta_eta**2 + delta_phi**2
        is_member = (pt[i] != 0) & (has_links | (not squared_distance >= JET_RADIUS**2))
        non_finite_count += is_member & ~np.isfinite(squared_distance + pt[i] * pt[i])  # models square pT too
        pt[i] = pt[i] if (squared_distance < JET_RADIUS**2) & (pt[i] > 0) else 0
        eta[i] = delta_eta
        phi[i] = delta_phi
    return non_finite_count == 0


@numba.njit(cache=True, nogil=True)
def _remove_zeros(pt: Floats, eta: Floats, phi: Floats, count: int) -> int:
    kept_count = 0
    for i in range(count):
        pt[kept_count] = pt[i]
        eta[kept_count] = eta[i]
        phi[kept_count] = phi[i]
        kept_count += pt[i] > 0
    return kept_count


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "nsz"})
def _write_sorted(output: Floats, pt: Floats, eta: Floats, phi: Floats, count: int) -> None:
    """Write the hardest candidates into the zeros of `output`.

    A candidate's row is the number that are harder. Counting has no branches to mispredict and is vectorised, which at
    these sizes makes it faster than any sort.
    """
    padded_count = -(-count // VECTOR_WIDTH) * VECTOR_WIDTH
    for i in range(count, padded_count):
        pt[i] = 0
    for i in range(count):
        harder_count = np.float32(0)
        for j in range(padded_count):
            harder_count += np.float32(pt[j] > pt[i])
        row = np.uint64(harder_count)
        while row < N_CONSTITUENTS and output[row, 0]:  # an earlier candidate of equal pT
            row += np.uint64(1)
        if row < N_CONSTITUENTS and pt[i]:
            output[row, 0] = pt[i]
            output[row, 1] = eta[i]
            output[row, 2] = phi[i]
