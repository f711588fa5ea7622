"""The JSON header of a model file, in every released format. docs/formats.md describes it."""

from typing import Any

import pydantic

from tnad_coffea.events.selection import Region, Selection
from tnad_coffea.models.calibration import ScoreScale, SignalProtection
from tnad_coffea.models.folds import FoldScheme
from tnad_coffea.models.provenance import Provenance
from tnad_coffea.settings import Settings

FORMAT_VERSION = 2


class ComponentHeader(Settings):
    """An encoder or a score: its registered name, and the result of its `get_config`."""

    name: str
    config: dict[str, Any] = pydantic.Field(default_factory=dict)


class CalibrationHeader(Settings):
    """All of a calibration but its curves."""

    score_scale: ScoreScale
    regions: tuple[Region, ...]
    coverage: dict[Region, tuple[float, float]]
    on_data: bool
    folds: int = pydantic.Field(ge=1, le=100)
    fold_scheme: FoldScheme
    protections: tuple[SignalProtection, ...] = ()


class Header(Settings):
    """All of a model but its arrays."""

    format_version: int = FORMAT_VERSION
    recipe: str
    encoder: ComponentHeader
    score: ComponentHeader
    calibration: CalibrationHeader
    selection: Selection
    provenance: Provenance


def parse_header(stored: dict[str, Any]) -> Header:
    """Return the header of any format up to `FORMAT_VERSION`, in the current one."""
    return _upgrade_format_1(stored) if stored["format_version"] == 1 else Header.model_validate(stored)


def _upgrade_format_1(stored: dict[str, Any]) -> Header:
    """Format 1 had three fixed architectures and no coverage. It had folds, by event number, on data only."""
    architecture = dict(stored["architecture"])
    recipe = architecture.pop("recipe")

    def describe_component(name: str, *keys: str, **config: Any) -> ComponentHeader:
        return ComponentHeader(name=name, config={key: architecture[key] for key in keys} | config)

    if recipe == "search":
        encoder = describe_component("substructure", "min_pt")
        config = {"feature_count": 4, "prior_components": 0, "has_quantile_map": False}
        score = describe_component("pulls", "physical_dim", "bond_dim", **config)
    else:
        encoder = describe_component("convolutional", "latent_dim") if recipe == "paper" else describe_component("none")
        score = describe_component("fidelity", "latent_dim", "physical_dim", "bond_dim", "feature_map")
    calibration = CalibrationHeader(
        score_scale=stored["score_scale"],
        regions=stored["calibrated_regions"],
        coverage={},
        on_data=stored["folds"] > 1,
        folds=stored["folds"],
        fold_scheme="event_number",
    )
    settings = stored["provenance"]["settings"] | {"architecture": architecture}
    return Header(
        recipe=recipe,
        encoder=encoder,
        score=score,
        calibration=calibration,
        selection=stored["selection"],
        provenance=stored["provenance"] | {"settings": settings},
    )
