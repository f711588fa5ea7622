"""The settings that are particular to a user's files: their layout, the events to accept, and extra weights."""

from pathlib import Path
from typing import Annotated, Any, Self

import awkward as ak
import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, ValidationInfo, model_validator

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import (
    EVENT_ID_TYPES,
    get_source_name,
    has_branch,
    read_scalar_branch,
    validate_branches,
)
from tnad_coffea.events.jet_id import ERA_MARKERS
from tnad_coffea.events.layouts import AK4_LINK_BRANCHES, KNOWN_LAYOUTS, Layout, find_layout
from tnad_coffea.inputs.lumi_mask import LumiMask
from tnad_coffea.inputs.variations import MAX_VARIATIONS, Variation, iter_shifts
from tnad_coffea.settings import Settings

FILTER_STEPS = ("lumi_mask", "triggers", "flags")
TRIGGER_PREFIXES = ("HLT_", "DST_", "L1_")
FLAG_PREFIXES = ("Flag_",)


def _add_default_prefix(prefixes: tuple[str, ...]) -> Any:
    return AfterValidator(
        lambda names: tuple(name if name.startswith(prefixes) else prefixes[0] + name for name in names)
    )


def _read_lumi_mask(value: Any, info: ValidationInfo) -> Any:
    """A relative path in a configuration file starts from that file's directory."""
    directory = (info.context or {}).get("directory", Path())
    return LumiMask.from_json(directory / Path(value).expanduser()) if isinstance(value, str | Path) else value


class Inputs(Settings):
    """How to read your files. None of it is stored in a model.

    >>> Inputs(triggers=["PFJet500", "HLT_PFHT1050"]).triggers
    ('HLT_PFJet500', 'HLT_PFHT1050')
    """

    layout: Layout | None = None
    """The collections' names, if they are not CMS's."""
    lumi_mask: Annotated[InstanceOf[LumiMask] | None, BeforeValidator(_read_lumi_mask)] = None
    """The path of a golden JSON, for data."""
    triggers: Annotated[tuple[str, ...], _add_default_prefix(TRIGGER_PREFIXES)] = ()
    """An event must pass any one. Menus change, so a file need only have some of them."""
    reference_triggers: Annotated[tuple[str, ...], _add_default_prefix(TRIGGER_PREFIXES)] = ()
    """Triggers that are independent of `triggers`, from which the hunt measures the turn-on of those."""
    flags: Annotated[tuple[str, ...], _add_default_prefix(FLAG_PREFIXES)] = ()
    """An event must pass all."""
    weights: tuple[str, ...] = ()
    """Branches that multiply the weight of simulated events, such as a pile-up weight."""
    variations: dict[str, Variation] = Field(default_factory=dict, max_length=MAX_VARIATIONS)
    """Systematic variations of simulation, by name. `tnad run` fills the spectra under each."""
    year: int | None = Field(default=None, ge=2016, le=2100)
    """Chooses the jet ID of simulation that has no `jetId`, and no `year` in its metadata."""
    drop_duplicates: bool = True
    """Whether a collision that occurs several times counts once. Turn it off if identifiers are not unique."""

    @model_validator(mode="after")
    def _validate_reference_triggers(self) -> Self:
        if self.reference_triggers and not self.triggers:
            raise ValueError("reference_triggers measures the efficiency of triggers, which is empty")
        if shared := set(self.reference_triggers) & set(self.triggers):
            raise ValueError(f"{min(shared)} is in both triggers and reference_triggers")
        return self

    @model_validator(mode="after")
    def _validate_replaced_weights(self) -> Self:
        for label, shift in iter_shifts(self.variations):
            if shift.replaces not in (None, *self.weights):
                raise ValueError(f"the variation {label} replaces {shift.replaces}, which is not in weights")
        return self

    @property
    def branches(self) -> list[str]:
        """Every branch that may be read."""
        layouts = [self.layout] if self.layout else KNOWN_LAYOUTS
        layout_branches = [name for layout in layouts for name in layout.branches + layout.optional_branches]
        filters = [*self.triggers, *self.reference_triggers, *self.flags]
        markers = [*ERA_MARKERS, *AK4_LINK_BRANCHES]
        varied = [name for _, shift in iter_shifts(self.variations) for name in shift.branches]
        counters = [f"n{name.partition('_')[0]}" for name in varied]
        return [*EVENT_ID_TYPES, "genWeight", *layout_branches, *filters, *markers, *self.weights, *varied, *counters]

    @property
    def steps(self) -> tuple[str, ...]:
        """Those of `FILTER_STEPS` that are requested."""
        return tuple(step for step in FILTER_STEPS if getattr(self, step))

    def validate_events(self, events: ak.Array, is_data: bool) -> list[str]:
        """Check that `events` has the branches that these settings need, and return the steps that cannot be applied.

        Simulation may lack triggers or flags altogether, as Delphes does. Data may not.

        Raises:
            InputError: if a branch is missing.
        """
        if not len(events):
            return []
        find_layout(events, self.layout)
        validate_branches(events, () if is_data else self.weights)
        for label, shift in () if is_data else iter_shifts(self.variations):
            if missing := [name for name in shift.branches if not has_branch(events, name)]:
                raise InputError(
                    f"{get_source_name(events)} lacks {missing[0]}, which the variation {label} needs. "
                    "See docs/systematics.md."
                )
        skipped_steps = []
        for step, prefixes in (("triggers", TRIGGER_PREFIXES), ("flags", FLAG_PREFIXES)):
            names = getattr(self, step)
            if not names or any(has_branch(events, name) for name in names):
                continue
            if is_data or any(f"{field}_".startswith(prefixes) for field in events.fields):
                raise InputError(
                    f"{get_source_name(events)} has none of {', '.join(names)}. Check the names in inputs.{step}."
                )
            skipped_steps.append(step)
        validate_branches(events, () if "flags" in skipped_steps else self.flags)
        return skipped_steps

    def evaluate_filters(self, events: ak.Array, is_data: bool) -> dict[str, NDArray[np.bool_]]:
        """Return whether each event passes each of `FILTER_STEPS`. A step without branches passes every event."""
        filters = dict.fromkeys(FILTER_STEPS, np.ones(len(events), bool))
        if self.lumi_mask and is_data:
            run = read_scalar_branch(events, "run", np.uint64)
            block = read_scalar_branch(events, "luminosityBlock", np.uint64)
            filters["lumi_mask"] = self.lumi_mask(run, block)
        if len(trigger_bits := _read_bits(events, self.triggers)):
            filters["triggers"] = np.asarray(trigger_bits.any(axis=0))
        filters["flags"] = np.asarray(_read_bits(events, self.flags).all(axis=0))
        return filters

    def evaluate_reference_triggers(self, events: ak.Array) -> NDArray[np.bool_]:
        """Return whether each event passes any of `reference_triggers`."""
        return np.asarray(_read_bits(events, self.reference_triggers).any(axis=0))


def _read_bits(events: ak.Array, names: tuple[str, ...]) -> NDArray[np.bool_]:
    """Return (branches, events) for those of `names` that the file has."""
    bits = [read_scalar_branch(events, name, bool) for name in names if has_branch(events, name)]
    return np.array(bits, bool).reshape(len(bits), len(events))
