"""The user's own features of the two selected jets."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.columns import get_source_name
from tnad_coffea.events.dijets import Dijets
from tnad_coffea.models.components import Config, Encoder
from tnad_coffea.models.encoders.substructure import LOG_PT_RANGE
from tnad_coffea.models.functions import FUNCTIONS, ArrayFunction, convert_to_floats, find_registered_name
from tnad_coffea.models.serialisation import Arrays

Feature = str | ArrayFunction
"""A field of the jets, or a function from the jets (events, 2) to numbers of that shape."""


class JetFeatureEncoder(Encoder):
    """Latents that are ln of the stored jet's pT, then each feature in its own units. A missing value is NaN."""

    runs_on_host: ClassVar[bool] = True

    features: tuple[tuple[str, Feature], ...] = eqx.field(static=True)
    """(name, feature) pairs."""
    feature_ranges: tuple[tuple[float, float], ...] = eqx.field(static=True, default=())

    @property
    def names(self) -> tuple[str, ...]:
        return ("pt", *(name for name, _ in self.features))

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        return (LOG_PT_RANGE, *self.feature_ranges)

    @property
    def branches(self) -> tuple[str, ...] | None:
        if any(callable(feature) for _, feature in self.features):
            return None
        return tuple(f"FatJet_{feature}" for _, feature in self.features)

    def forward(self, inputs: Any) -> Any:
        raise InputError("This model's features are read from branches, which this input lacks. Give it whole events.")

    def encode(self, dijets: Dijets) -> NDArray[np.float32]:
        if dijets.events is None:
            return self.forward(dijets.constituents)
        shape = (len(dijets.entries), 2)
        if not len(dijets.entries):
            return np.zeros((*shape, len(self.names)), np.float32)
        jets = dijets.jets
        columns = [np.log(convert_to_floats(jets["pt"], shape, "The jets' pt"))]
        for name, feature in self.features:
            if not callable(feature) and feature not in jets.fields:
                raise InputError(
                    f"{get_source_name(dijets.events)} lacks {dijets.jet_collection}_{feature}. "
                    "Check the feature's name, and keep its branch when skimming."
                )
            with np.errstate(divide="ignore", invalid="ignore"):  # a ratio such as τ21 may be undefined for a jet
                values = feature(jets) if callable(feature) else jets[feature]
            columns.append(convert_to_floats(values, shape, f"The feature {name}"))
        latent = np.stack(columns, axis=-1, dtype=np.float32)
        return np.where(np.isfinite(latent), latent, np.nan)

    def get_config(self) -> Config:
        return {"features": [_dump_feature(*pair) for pair in self.features], "feature_ranges": self.feature_ranges}

    @classmethod
    def from_config(cls, config: Config, arrays: Arrays) -> Self:
        ranges = tuple((float(low), float(high)) for low, high in config["feature_ranges"])
        return cls(tuple(map(_load_feature, config["features"])), ranges)


def _dump_feature(name: str, feature: Feature) -> dict[str, str]:
    if callable(feature):
        return {"name": name, "function": find_registered_name(FUNCTIONS, feature, "function")}
    return {"name": name, "field": feature}


def _load_feature(stored: Mapping[str, str]) -> tuple[str, Feature]:
    return stored["name"], FUNCTIONS[stored["function"]] if "function" in stored else stored["field"]
