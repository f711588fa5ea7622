"""Train and calibrate a model from arrays."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tnad_coffea.errors import FitError
from tnad_coffea.events.selection import REGIONS, Selection
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.models.model import LATENT_RECIPE, Model
from tnad_coffea.models.provenance import Provenance, SampleRecord
from tnad_coffea.settings import Settings
from tnad_coffea.stats.weights import compute_effective_size
from tnad_coffea.training.calibrating import MIN_EVENTS, ScoredSample, fit_calibration
from tnad_coffea.training.fitting import OnEpoch
from tnad_coffea.training.normal_scores import fit_score_scale
from tnad_coffea.training.recipes import Recipe, TrainingSet

MIN_TRAINING_EVENTS = 500


class Training(Settings):
    """The training settings that all recipes share."""

    seed: int = Field(default=0, ge=0)
    validation_fraction: float = Field(default=0.15, ge=0.01, le=0.5)
    max_events: int = Field(default=500_000, ge=MIN_TRAINING_EVENTS)
    """The most sideband events drawn from one fileset to train on, which bounds memory. Calibration uses all."""


class TrainingSample(NamedTuple):
    """The sideband of one independent sample of the background."""

    inputs: NDArray[np.float32]
    """From the recipe's `prepare`, or precomputed latents (events, 2, l)."""
    weight: NDArray[np.float64]
    record: SampleRecord

    def drop_incomplete_events(self) -> TrainingSample:
        """Return the events whose inputs are all finite."""
        is_complete = np.isfinite(self.inputs).all(axis=tuple(range(1, self.inputs.ndim)))
        return (
            self
            if is_complete.all()
            else TrainingSample(self.inputs[is_complete], self.weight[is_complete], self.record)
        )


def train_model(
    samples: Sequence[TrainingSample],
    recipe: Recipe,
    training: Training,
    selection: Selection,
    on_epoch: OnEpoch = lambda *_: None,
    *,
    on_latents: bool = False,
) -> Model:
    """Return an uncalibrated model. With `on_latents`, the inputs are latents, and the model has no encoder.

    Raises:
        FitError: if fewer than `MIN_TRAINING_EVENTS` events have finite inputs, or the fit diverges.
    """
    samples = [sample.drop_incomplete_events() for sample in samples]
    weight = np.concatenate([sample.weight for sample in samples])
    if len(weight) < MIN_TRAINING_EVENTS or not any(compute_effective_size(sample.weight) for sample in samples):
        raise FitError(
            f"Too few events to train on: {len(weight)} are in the sideband, and "
            f"{MIN_TRAINING_EVENTS} with a positive total weight are needed. Give more background."
        )
    rng = np.random.default_rng(training.seed)
    inputs = np.concatenate([sample.inputs for sample in samples])
    sample_index = np.repeat(np.arange(len(samples)), [len(sample.weight) for sample in samples])
    training_set = TrainingSet.split(inputs, weight, sample_index, training.validation_fraction, rng)
    train = recipe.train_on_latents if on_latents else recipe.train
    trained = train(training_set, rng, on_epoch)
    provenance = Provenance(
        settings=training.model_dump() | recipe.model_dump(mode="json", fallback=lambda value: type(value).__name__),
        versions={name: version(name) for name in ("tnad-coffea", "jax", "coffea")},
        fits=tuple(trained.fits),
        trained_on=tuple(sample.record for sample in samples),
        notes=tuple(trained.notes),
    )
    encoder, scoring = jax.device_get((trained.encoder, trained.scoring))
    model = Model.from_components(LATENT_RECIPE if on_latents else recipe.name, encoder, scoring)
    return replace(model, selection=selection, provenance=provenance)


def calibrate_model(
    model: Model, samples: Sequence[ScoredSample], records: Sequence[SampleRecord], selection: Selection
) -> Model:
    """Return `model` with its calibration refitted to `samples`, which `records` describe. Its scores do not change."""
    calibration = fit_calibration(samples, model.scoring.scale or _fit_scale(samples))
    provenance = model.provenance.model_copy(update={"calibrated_on": tuple(records)})
    return replace(model, calibration=calibration, selection=selection, provenance=provenance)


def _fit_scale(samples: Sequence[ScoredSample]) -> ScoreScale:
    """A scale stores some events' scores, so on collision data it is fitted to the sideband if that is calibrated."""
    score = np.concatenate([sample.score for sample in samples])
    region = np.concatenate([sample.region for sample in samples])
    sideband_score = score[(region == REGIONS.index("sideband")) & np.isfinite(score)]
    on_data = any(sample.event_ids is not None for sample in samples)
    return fit_score_scale(sideband_score if on_data and len(sideband_score) >= MIN_EVENTS else score)
