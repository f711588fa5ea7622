"""The `search` recipe's Born machine on the user's own jet features."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import pydantic
from numpy.typing import NDArray

from tnad_coffea.events.dijets import Dijets
from tnad_coffea.models.encoders.jet_features import Feature, JetFeatureEncoder
from tnad_coffea.models.scores.alternatives import ShiftedPulls
from tnad_coffea.training.fitting import OnEpoch, Schedule
from tnad_coffea.training.normal_scores import fit_quantile_map
from tnad_coffea.training.recipes.base import Recipe, Trained, TrainingSet
from tnad_coffea.training.recipes.search import DENSITY_SCHEDULE, DensityArchitecture, fit_pull_score

HISTOGRAM_QUANTILES = (0.001, 0.999)
HISTOGRAM_MARGIN = 0.1  # of the range between those quantiles, on either side


class FeatureRecipe(Recipe):
    """A pull score on fields of the two selected jets, or on functions of them. Any units and distribution will do.

    >>> FeatureRecipe(features={"mass": "msoftdrop"}, shifts={"mass": 1}).branches
    ('FatJet_msoftdrop',)
    """

    name: ClassVar[str] = "features"

    features: dict[str, Feature] = pydantic.Field(min_length=1)
    """By name, a field of the jets or a function from the jets (events, 2) to numbers of that shape.

    Each pull is conditional on the jet's pT and on the features before it.
    """
    shifts: dict[str, float] = pydantic.Field(default_factory=dict)
    """By name, the mean pull that a signal is expected to have. The default, zero, prefers no direction."""
    architecture: DensityArchitecture = DensityArchitecture()
    mps: Schedule = DENSITY_SCHEDULE

    @pydantic.model_validator(mode="after")
    def _validate_names(self) -> Self:
        if "pt" in self.features:
            raise ValueError("pt is always the first latent, so leave it out of features")
        if unknown := self.shifts.keys() - self.features.keys():
            raise ValueError(f"shifts names {', '.join(sorted(unknown))}, which features lacks")
        return self

    @pydantic.field_serializer("features", when_used="json")
    def _serialise_features(self, features: dict[str, Any]) -> dict[str, str]:
        return {name: "function" if callable(feature) else feature for name, feature in features.items()}

    @property
    def _encoder(self) -> JetFeatureEncoder:
        return JetFeatureEncoder(tuple(self.features.items()))

    @property
    def branches(self) -> tuple[str, ...] | None:
        return self._encoder.branches

    def prepare(self, dijets: Dijets) -> NDArray[np.float32]:
        return self._encoder.encode(dijets)

    def train(self, sideband: TrainingSet, rng: np.random.Generator, on_epoch: OnEpoch) -> Trained:
        features = sideband.jets[:, 1:]
        quantile_map = fit_quantile_map(features, tuple(self.features))
        mapped = np.asarray(quantile_map(jnp.asarray(sideband.jets))).reshape(sideband.inputs.shape)
        alternative = ShiftedPulls(np.array([self.shifts.get(name, 0) for name in self.features], np.float32))
        scoring, record, notes = fit_pull_score(
            replace(sideband, inputs=mapped), alternative, self.architecture, self.mps, rng, on_epoch
        )
        encoder = replace(self._encoder, feature_ranges=tuple(map(_compute_histogram_range, features.T)))
        return Trained(encoder, replace(scoring, quantile_map=quantile_map), (record,), notes)


def _compute_histogram_range(values: NDArray[np.float32]) -> tuple[float, float]:
    low, high = np.quantile(values, HISTOGRAM_QUANTILES)
    margin = HISTOGRAM_MARGIN * (high - low) or np.ptp(values)
    return float(low - margin), float(high + margin)
