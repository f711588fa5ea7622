"""Apply a `Selection` to the two hardest jets of each event, without reading any constituents."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.events.columns import compute_offsets, drop_missing_items, flatten_column, get_source_name
from tnad_coffea.events.jet_id import apply_tight_id
from tnad_coffea.events.layouts import MOMENTUM_FIELDS, NANO_V15, Layout, find_layout
from tnad_coffea.events.matching import find_nearest_jets
from tnad_coffea.events.selection import Selection

KINEMATIC_STEPS = ("two_jets", "finite_jets", "jet_pt", "jet_eta", "jet_id", "mjj")


@dataclass(frozen=True)
class Kinematics:
    """One row for every event of a chunk. Masses and |Δη| are NaN for an event with fewer than two jets."""

    layout: Layout
    jet_indices: NDArray[np.int64]
    """(events, 2) indices in the file's jet collection, the harder jet first."""
    mjj: NDArray[np.float64]
    delta_eta: NDArray[np.float64]
    steps_passed: NDArray[np.int64]
    """How many of `KINEMATIC_STEPS` the event passed before it failed one."""
    jet_id_skipped: bool
    """The selection requests a jet ID, and the file has no branches for one."""

    @property
    def is_selected(self) -> NDArray[np.bool_]:
        """Whether each event passes every step."""
        return self.steps_passed == len(KINEMATIC_STEPS)


class _JetPairs(NamedTuple):
    """The two hardest jets, (n, 2), of the n events that have two."""

    entries: NDArray[np.int64]
    indices: NDArray[np.int64]
    pt: NDArray[np.float64]
    eta: NDArray[np.float64]
    phi: NDArray[np.float64]
    mass: NDArray[np.float64]

    @property
    def is_finite(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite([*self.pt.T, *self.eta.T, *self.phi.T, *self.mass.T]).all(axis=0))


def compute_kinematics(
    events: ak.Array,
    selection: Selection,
    jets: ak.Array | None = None,
    *,
    layout: Layout | None = None,
    year: int | None = None,
) -> Kinematics:
    """Find each event's two hardest jets, and apply the cuts of `selection` to them.

    Args:
        events: virtual or eager NanoEvents. An empty chunk needs no branches.
        selection: the cuts.
        jets: replaces the file's jets. They may be corrected, filtered and sorted in any way: each is matched to one
            of the file's by its direction.
        layout: the names of the collections, if they are not CMS's.
        year: the year that simulation describes, which chooses the jet ID if the events do not show it.
    """
    if not isinstance(events, ak.Array):
        raise InputError(f"Events of type {type(events).__name__} cannot be scored. Give NanoEvents.")
    kinematics = Kinematics(
        layout=find_layout(events, layout) if len(events) else NANO_V15,
        jet_indices=np.zeros((len(events), 2), np.int64),
        mjj=np.full(len(events), np.nan),
        delta_eta=np.full(len(events), np.nan),
        steps_passed=np.zeros(len(events), np.int64),
        jet_id_skipped=False,
    )
    if not len(events):
        return kinematics
    stored_jets = drop_missing_items(events[kinematics.layout.jets])
    if jets is None:
        pairs = _find_hardest_pairs(stored_jets, np.ones(len(events), bool))
    else:
        is_present = ~ak.is_none(stored_jets["pt"]).to_numpy()  # `jets` may be from before the events were masked
        pairs = _find_hardest_pairs(_extract_momenta(jets, len(events)), is_present)
    indices = pairs.indices
    if jets is not None:
        indices = find_nearest_jets(stored_jets[["eta", "phi"]][pairs.entries], pairs.eta, pairs.phi)
    if (indices[pairs.is_finite] < 0).any():
        collection = kinematics.layout.jets
        raise InputError(
            f"{get_source_name(events)}: one of the given jets matches no {collection} of its event in direction. "
            f"Derive them from events.{collection}, whose constituents the file stores."
        )
    return _apply_cuts(events, selection, kinematics, pairs._replace(indices=indices), year)


def scale_kinematics(
    events: ak.Array, selection: Selection, nominal: Kinematics, factors: NDArray[np.float64], year: int | None
) -> Kinematics:
    """Return `compute_kinematics` of the file's own jets, with `factors` (2, all jets) on their pT and their mass."""
    pairs = _find_hardest_pairs(events[nominal.layout.jets], nominal.steps_passed > 0, factors)
    return _apply_cuts(events, selection, nominal, pairs, year)


def _apply_cuts(
    events: ak.Array, selection: Selection, template: Kinematics, pairs: _JetPairs, year: int | None
) -> Kinematics:
    """Return a copy of `template` with the rows of `pairs` filled in."""
    stored_jets = drop_missing_items(events[template.layout.jets])
    indices = pairs.indices
    is_finite = pairs.is_finite
    with np.errstate(all="ignore"):  # non-finite jets have their own cutflow step
        # vector's native names for pT and mass avoid a renaming that NumPy 2.5 deprecates.
        momenta: Any = vector.array({"rho": pairs.pt, "eta": pairs.eta, "phi": pairs.phi, "tau": pairs.mass})
        mjj = np.asarray((momenta[:, 0] + momenta[:, 1]).tau)
        delta_eta = np.abs(pairs.eta[:, 0] - pairs.eta[:, 1])
    passes_pt = (pairs.pt > selection.jet_pt_min).all(axis=1)
    passes_eta = (np.abs(pairs.eta) < selection.jet_eta_max).all(axis=1)
    passes_mjj = mjj > selection.mjj_min
    passes_id = np.ones_like(is_finite)
    jet_id = apply_tight_id(events, stored_jets, year) if selection.jet_id else None
    if jet_id:
        flat_indices = compute_offsets(stored_jets["pt"])[pairs.entries, None] + indices
        passes_id = jet_id.passes[flat_indices].all(axis=1)
        if jet_id.is_ambiguous[flat_indices[is_finite & passes_pt & passes_eta & passes_mjj]].any():
            raise ConfigError(
                f"{get_source_name(events)} does not show which year it simulates, and the jet ID differs between "
                'years. Give its dataset a "year" in its metadata, or set inputs.year. See docs/running.md.'
            )
    cuts = np.logical_and.accumulate([is_finite, passes_pt, passes_eta, passes_id, passes_mjj])

    kinematics = copy.deepcopy(template)
    kinematics.jet_indices[pairs.entries] = indices
    kinematics.mjj[pairs.entries] = mjj
    kinematics.delta_eta[pairs.entries] = delta_eta
    kinematics.steps_passed[pairs.entries] = 1 + cuts.sum(axis=0)
    return replace(kinematics, jet_id_skipped=selection.jet_id and jet_id is None)


def _extract_momenta(jets: ak.Array, event_count: int) -> ak.Array:
    if len(jets) != event_count or jets.ndim != 2 or not all(hasattr(jets, name) for name in MOMENTUM_FIELDS):
        raise InputError(
            f"jets must hold one list of jets, with pt, eta, phi and mass, for each of {event_count} events."
        )
    momenta = ak.zip({name: getattr(jets, name) for name in MOMENTUM_FIELDS}, optiontype_outside_record=True)
    return ak.drop_none(momenta, axis=1)


def _find_hardest_pairs(
    jets: ak.Array, mask: NDArray[np.bool_], factors: NDArray[np.float64] | None = None
) -> _JetPairs:
    offsets = compute_offsets(jets["pt"])
    jet_counts = np.diff(offsets)
    columns = [flatten_column(jets[name], np.float64) for name in MOMENTUM_FIELDS]
    if factors is not None:  # rounded, as a file would store them
        columns[0], columns[3] = (factors * [columns[0], columns[3]]).astype(np.float32).astype(np.float64)
    # A NaN sorts first, so that its event fails `finite_jets` instead of being scored on its other jets.
    sort_key = -np.nan_to_num(columns[0], nan=np.inf)
    entry = np.repeat(np.arange(len(jet_counts)), jet_counts)
    is_sorted = np.all((sort_key[1:] >= sort_key[:-1]) | (entry[1:] > entry[:-1]))
    order = np.arange(len(entry)) if is_sorted else np.lexsort((sort_key, entry))
    entries = np.flatnonzero((jet_counts >= 2) & mask)
    flat_indices = order[offsets[entries, None] + np.arange(2)]
    return _JetPairs(entries, flat_indices - offsets[entries, None], *(column[flat_indices] for column in columns))
