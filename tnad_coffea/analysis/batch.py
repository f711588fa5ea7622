"""From a chunk of events to weighted dijets and a cutflow: the first step of every command that fills or fits.

Blinding is enforced here, before anything is counted or scored.
"""

from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.analysis.normalisation import Normalisation, read_weights
from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.events.blinding import Blinding
from tnad_coffea.events.candidates import validate_jet_links
from tnad_coffea.events.columns import get_metadata, get_source_name, read_scalar_branch
from tnad_coffea.events.delphes import from_delphes_events, has_delphes_schema
from tnad_coffea.events.dijets import DIJET_STEPS, Dijets, gather_dijets
from tnad_coffea.events.kinematics import Kinematics, compute_kinematics
from tnad_coffea.events.selection import Selection
from tnad_coffea.inputs.reader import FileInfo
from tnad_coffea.inputs.settings import FILTER_STEPS, Inputs
from tnad_coffea.inputs.sources import DUPLICATE_FIELD, FILE_INFO_ATTRIBUTE

CUTFLOW_STEPS = ("all", "unique", *FILTER_STEPS, "mask", *DIJET_STEPS)
MIN_ZERO_WEIGHTS = 20  # in a chunk with no other weight, for the file to be taken as broken


@dataclass(frozen=True)
class EventBatch:
    """One chunk after the selection. Arrays have one value for every event of the chunk."""

    dijets: Dijets
    kinematics: Kinematics
    weight: NDArray[np.float64]
    """Before normalisation."""
    base_weight: NDArray[np.float64]
    """`weight` without the branches of `Inputs.weights`."""
    normalisation: Normalisation
    passes_filters: NDArray[np.bool_]
    """The event is counted, and passes every step before the cuts on its jets."""
    is_counted: NDArray[np.bool_]
    """False for an event that is blinded or belongs to another model of a scan. It is in no step of the cutflow."""
    last_step: NDArray[np.int64]
    """For a counted event, the index in `CUTFLOW_STEPS` of the last step that it passed."""
    is_triggered: NDArray[np.bool_]
    is_trigger_probe: NDArray[np.bool_]
    """The event passes a reference trigger, and every cut on its jets and flags."""
    skipped_steps: tuple[str, ...]
    """The steps whose branches the file lacks."""


def prepare_batch(
    events: ak.Array,
    selection: Selection,
    inputs: Inputs,
    blinding: Blinding,
    *,
    jets: ak.Array | None = None,
    mask: Any = None,
    weight: Any = None,
    is_unmodified: bool = True,
) -> EventBatch:
    """Weight, filter, blind and select one chunk.

    Args:
        events: NanoEvents with their dataset's `metadata`, or events from coffea's `DelphesSchema`.
        selection: the cuts on the jets.
        inputs: the layout, the filters and the weight branches.
        blinding: what to hide of collision data.
        jets: the analyst's own jets.
        mask: the analyst's own cuts.
        weight: the analyst's own factor on each weight.
        is_unmodified: `events` are as the file stores them, so every link must refer to one of their jets.
    """
    events = _convert_delphes_schema(events)
    generator_weight, is_member, normalisation = read_weights(events)
    is_data = normalisation.role == "data"
    skipped_steps = inputs.validate_events(events, is_data)
    kinematics = compute_kinematics(events, selection, jets, layout=inputs.layout, year=inputs.year)
    is_counted = is_member & ~blinding.find_hidden(events, kinematics.delta_eta, is_data)

    is_unique = np.ones(len(events), bool)
    if DUPLICATE_FIELD in events.fields:
        is_unique = ~read_scalar_branch(events, DUPLICATE_FIELD, bool)
    filters = inputs.evaluate_filters(events, is_data)
    user_mask = _parse_event_values(mask, "mask", len(events), default=True, none_value=False)
    passes = np.logical_and.accumulate([is_unique, *filters.values(), user_mask])
    dijets = gather_dijets(events, kinematics, is_counted & passes[-1])
    if is_unmodified and (kinematics.is_selected & is_counted).any():
        validate_jet_links(events, kinematics.layout)
    is_clean = is_counted & is_unique & filters["lumi_mask"] & filters["flags"] & user_mask

    factors = [read_scalar_branch(events, name, np.float64) for name in inputs.weights if not is_data]
    stored_weight = np.prod([generator_weight, *factors], axis=0)
    _validate_stored_weights(events, stored_weight[is_member], normalisation)
    user_weight = _parse_event_values(weight, "weight", len(events), default=1.0, none_value=np.nan)
    if not np.isfinite(user_weight[dijets.entries]).all():
        raise ConfigError(
            f"weight is None or not finite for a selected event of {get_source_name(events)}. Give it one."
        )
    user_weight = np.where(np.isfinite(user_weight), user_weight, 1)
    if is_data:
        normalisation = replace(normalisation, measured_sum=float(np.count_nonzero(is_counted & is_unique)))
    return EventBatch(
        dijets=dijets,
        kinematics=kinematics,
        weight=stored_weight * user_weight,
        base_weight=generator_weight * user_weight,
        passes_filters=is_counted & passes[-1],
        normalisation=normalisation,
        is_counted=is_counted,
        last_step=passes.sum(axis=0) + dijets.steps_passed,
        is_triggered=filters["triggers"],
        is_trigger_probe=is_clean & kinematics.is_selected & inputs.evaluate_reference_triggers(events),
        skipped_steps=(*skipped_steps, *["jet_id"] * kinematics.jet_id_skipped),
    )


def _convert_delphes_schema(events: ak.Array) -> ak.Array:
    if not has_delphes_schema(events):
        return events
    attributes = {FILE_INFO_ATTRIBUTE: FileInfo(len(events), is_unskimmed=True)}
    return ak.with_parameter(from_delphes_events(events), "metadata", get_metadata(events), attrs=attributes)


def _validate_stored_weights(events: ak.Array, weight: NDArray[np.float64], normalisation: Normalisation) -> None:
    if not np.isfinite(weight).all() or not np.isfinite(normalisation.measured_sum):
        raise InputError(
            f"{get_source_name(events)} has an event weight that is not finite. Remake or remove the file."
        )
    if len(weight) >= MIN_ZERO_WEIGHTS and not weight.any():
        raise InputError(
            f"{get_source_name(events)} has {len(weight)} consecutive events whose weights are all zero. "
            "Check genWeight and the branches in inputs.weights, or remove the file."
        )


def _parse_event_values(
    values: Any, name: str, event_count: int, *, default: bool | float, none_value: bool | float
) -> NDArray[Any]:
    """Return one value of the type of `default` for each event."""
    if values is None:
        return np.full(event_count, default)
    values = ak.Array(values)
    if values.ndim == 1 and len(values) == event_count:
        column = ak.to_numpy(ak.fill_none(values, none_value))
        if column.dtype == bool or not isinstance(default, bool) or not event_count:
            return column.astype(type(default))
    raise ConfigError(f"{name} must hold one {type(default).__name__} for each of {event_count} events.")
