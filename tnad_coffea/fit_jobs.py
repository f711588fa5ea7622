"""Train or calibrate a model from filesets: the sampler reads the arrays that the training pipeline takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.analysis.sampler import EventSample, FitRole, Sampler, SampleRequest
from tnad_coffea.errors import ConfigError, FitError
from tnad_coffea.events.blinding import CALIBRATION_ONLY, UNBLINDED, Blinding
from tnad_coffea.events.dijets import Dijets
from tnad_coffea.events.selection import REGIONS, Selection
from tnad_coffea.inputs.filesets import Dataset
from tnad_coffea.models.devices import open_gpu
from tnad_coffea.models.model import Model
from tnad_coffea.models.provenance import SampleRecord
from tnad_coffea.training.calibrating import ScoredSample
from tnad_coffea.training.fit_checkpoints import resume_fits
from tnad_coffea.training.fitting import OnEpoch
from tnad_coffea.training.pipeline import Training, TrainingSample, calibrate_model, train_model
from tnad_coffea.training.recipes import Recipe


@dataclass(frozen=True)
class FitJob:
    """Independent samples of the background, and how to read them."""

    filesets: Sequence[Sequence[Dataset]]
    sampler: Sampler
    role: FitRole | None
    unblind: bool

    def train_model(self, recipe: Recipe, training: Training, on_epoch: OnEpoch) -> Model:
        """Train on the sideband, then calibrate on both regions. Preselected dijets give an uncalibrated model."""
        if recipe.uses_gpu:
            open_gpu()
        selection = self.sampler.selection
        request = SampleRequest(
            _RecipeColumns(recipe),
            Blinding.from_selections(selection, unblind=self.unblind),
            region="sideband",
            branches=recipe.branches,
            role=self.role,
            max_events=training.max_events,
            seed=training.seed,
            is_resumable=_is_built_in(recipe),
        )
        samples = self.sampler.read_samples(self.filesets, request)
        content = samples[0].content
        if len({sample.columns[0].shape[1:] for sample in samples}) > 1:
            raise ConfigError("The filesets hold latents of different sizes. Give one kind.")
        training_samples = [TrainingSample(sample.columns.pop(), sample.weight, sample.record) for sample in samples]
        checkpoint_directory = self.sampler.checkpoint_directory if request.is_resumable else None
        with self._annotate_fit_errors(), resume_fits(checkpoint_directory):
            model = train_model(
                training_samples, recipe, training, selection, on_epoch, on_latents=content == "latents"
            )
        del training_samples  # up to gigabytes, which the calibration does not need
        return self.calibrate_model(model) if content == "events" else model

    def calibrate_model(self, model: Model) -> Model:
        """Return `model` with its calibration refitted under the sampler's selection. Its scores do not change."""
        selection = self.sampler.selection
        blinding = UNBLINDED if self.unblind else CALIBRATION_ONLY
        request = SampleRequest(
            _ScoreColumns(model, selection),
            blinding,
            branches=model.branches,
            role=self.role,
            is_resumable=_is_built_in(model.encoder) and _is_built_in(model.scoring),
        )
        samples = self.sampler.read_samples(self.filesets, request)
        is_data = samples[0].event_ids is not None
        if is_data and not self.unblind and selection.delta_eta_split < model.selection.delta_eta_split:
            raise ConfigError(
                f"delta_eta_split = {selection.delta_eta_split:g} would move blinded events into the sideband, since "
                f"the model's own is {model.selection.delta_eta_split:g}. Keep that, or give --unblind. "
                "See docs/data.md."
            )
        scored_samples = [ScoredSample._make([*x.columns, x.weight, x.event_ids]) for x in samples]
        with self._annotate_fit_errors():
            return calibrate_model(model, scored_samples, list(map(_get_public_record, samples)), selection)

    @contextmanager
    def _annotate_fit_errors(self) -> Iterator[None]:
        try:
            yield
        except FitError as error:
            names = [x.name for datasets in self.filesets for x in datasets if x.metadata.role != "signal"]
            raise FitError(f"{', '.join(names)}: {error}") from error


def _is_built_in(value: object) -> bool:
    """A change to the user's own class would go unnoticed, so its results are never taken from a checkpoint."""
    return type(value).__module__.startswith("tnad_coffea.")


def _get_public_record(sample: EventSample) -> SampleRecord:
    """A model file counts only the sideband of collision data."""
    if sample.event_ids is None:
        return sample.record
    _, _, region = sample.columns
    return sample.record.model_copy(update={"events": int(np.count_nonzero(region == REGIONS.index("sideband")))})


@dataclass(frozen=True)
class _RecipeColumns:
    recipe: Recipe

    def __call__(self, dijets: Dijets) -> list[NDArray[Any]]:
        return [self.recipe.prepare(dijets)]


@dataclass(frozen=True)
class _ScoreColumns:
    model: Model
    selection: Selection

    def __call__(self, dijets: Dijets) -> list[NDArray[Any]]:
        return [self.model.compute_scores(dijets), dijets.mjj, self.selection.get_region_index(dijets.delta_eta)]
