"""Compute a study: an autoencoder for each l, then every cell and baseline on its latents."""

import timeit
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError
from tnad_coffea.inputs.hdf5 import is_latent_array
from tnad_coffea.inputs.paths import get_base_name
from tnad_coffea.models.autoencoder import Autoencoder
from tnad_coffea.models.components import encode_dijets
from tnad_coffea.models.model import Model
from tnad_coffea.models.paper import FidelityArchitecture
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.stats.roc import MJJ_ALONE
from tnad_coffea.study.baselines import DETECTORS, Detector, compute_detector_scores
from tnad_coffea.study.checkpoints import StudyCheckpointStore
from tnad_coffea.study.evaluation import (
    Score,
    ScoresBySeed,
    compute_pooled_weights,
    compute_score_fractions,
    compute_separations,
    has_mjj,
)
from tnad_coffea.study.plan import Study
from tnad_coffea.study.results import (
    BaselineResult,
    CellResult,
    InferenceCost,
    LatentResult,
    SeedStatistics,
    StudyResults,
)
from tnad_coffea.study.samples import Events, Samples
from tnad_coffea.training.fitting import OnEpoch
from tnad_coffea.training.recipes import TrainingSet

TIMED_EVENTS = 4096


def compute_study(
    study: Study,
    samples: Samples,
    models: Mapping[str, Model],
    checkpoint_directory: Path,
    on_epoch: OnEpoch = lambda *_: None,
) -> StudyResults:
    """Train and evaluate every cell and baseline of `study`.

    Args:
        study: the grids, baselines and schedules.
        samples: the events, from `read_samples`.
        models: trained models by name, which are evaluated as further baselines.
        checkpoint_directory: each finished stage is stored here, and one that is already here is not recomputed.
        on_epoch: receives the stage's name, the epoch, the maximum number of epochs and the best validation loss.

    Raises:
        ConfigError: before any training, if one of `models` reads branches, which `samples` do not keep.
    """
    for name, model in models.items():
        if model.branches != ():
            raise ConfigError(
                f"Model {name} reads branches, and a study keeps only constituents. Remove it from `models`, and "
                "compare it with `tnad run`. See docs/study.md."
            )
    runner = _StudyRunner(study, samples, StudyCheckpointStore(checkpoint_directory), on_epoch)
    latent_dims = dict.fromkeys(architecture.latent_dim for architecture in runner.architectures)
    groups = [runner.compute_latent_group(latent_dim) for latent_dim in latent_dims]
    baselines = [baseline for group in groups for baseline in group.baselines]
    baselines += _compute_untrained_baselines(study, samples, models)
    return StudyResults(
        versions={name: version(name) for name in ("tnad-coffea", "jax", "scikit-learn")},
        settings=_dump_public_settings(study),
        training_events=len(samples.train.inputs),
        background_events=len(samples.background.inputs),
        signal_events={name: len(events.inputs) for name, events in samples.signals.items()},
        latents=tuple(group.latent for group in groups),
        cells=tuple(cell for group in groups for cell in group.cells),
        baselines=tuple(baselines),
        notes=tuple(_iter_notes(samples)),
    )


class _LatentGroup(NamedTuple):
    """The results of one l."""

    latent: LatentResult
    cells: list[CellResult]
    baselines: list[BaselineResult]


@dataclass(frozen=True)
class _StudyRunner:
    study: Study
    samples: Samples
    checkpoints: StudyCheckpointStore
    on_epoch: OnEpoch

    @cached_property
    def architectures(self) -> list[FidelityArchitecture]:
        inputs = self.samples.train.inputs
        return self.study.list_cells(inputs.shape[2] if is_latent_array(inputs) else None)

    def compute_latent_group(self, latent_dim: int) -> _LatentGroup:
        """Train the autoencoder of this l, unless the inputs are latents, and then its cells and baselines."""
        latents = self.samples
        autoencoder_fit = None
        encoder_cost = None
        baselines = []
        if not is_latent_array(self.samples.train.inputs):
            autoencoder, autoencoder_fit = self._get_autoencoder(latent_dim)
            encode = partial(encode_dijets, autoencoder.encoder)
            latents = self.samples.encode_inputs(encode)
            encoder_cost = _measure_cost(autoencoder.encoder, encode, self.samples.background)
            if "reconstruction" in self.study.baselines:
                baselines.append(self._get_reconstruction_baseline(autoencoder, latent_dim))
        architectures = [architecture for architecture in self.architectures if architecture.latent_dim == latent_dim]
        cells = [self._get_cell(architecture, latents) for architecture in architectures]
        detectors = [DETECTORS[name] for name in self.study.baselines if name in DETECTORS]
        baselines += [self._get_detector_baseline(detector, latents, latent_dim) for detector in detectors]
        # Training does not change a score's cost.
        score = architectures[0].initialise_score(jax.random.key(0)).normalise_mps()
        mps_cost = _measure_cost(score.mps, score, latents.background)
        latent = LatentResult(
            latent_dim=latent_dim, autoencoder_fit=autoencoder_fit, encoder=encoder_cost, mps=mps_cost
        )
        return _LatentGroup(latent, cells, baselines)

    def _get_autoencoder(self, latent_dim: int) -> tuple[Autoencoder, FitRecord]:
        """Return the autoencoder that `tnad train` fits to the same events and seed. A cell's seeds all share it."""

        def train() -> tuple[Autoencoder, FitRecord]:
            rng = self._create_rng()
            training_set = self._split_events(self.samples.train, rng)
            on_epoch = self._create_epoch_callback(f"autoencoder, l = {latent_dim}")
            return self.study.train_autoencoder(latent_dim, training_set, rng, on_epoch)

        return self.checkpoints.load_or_train_autoencoder(latent_dim, self._get_encoder_cache_key(latent_dim), train)

    def _get_cell(self, architecture: FidelityArchitecture, latents: Samples) -> CellResult:
        cache_key = (self._get_result_cache_key(architecture.latent_dim), self.study.mps, architecture)
        compute = partial(self._compute_cell, architecture, latents)
        return self.checkpoints.load_or_compute_result(CellResult, cache_key, compute)

    def _compute_cell(self, architecture: FidelityArchitecture, latents: Samples) -> CellResult:
        training_set = self._split_events(latents.train, self._create_rng())
        cell_number = self.architectures.index(architecture) + 1
        on_epoch = self._create_epoch_callback(f"cell {cell_number} of {len(self.architectures)}, {architecture.label}")
        fits = self.study.train_scores(architecture, training_set, self._spawn_seed_rngs(), on_epoch)
        test_scores = [[score(events.inputs) for events in latents.test] for score, _ in fits]
        background_fractions, *signal_fractions = compute_score_fractions(test_scores, latents)
        training_inputs = training_set.inputs[~training_set.is_validation]
        training_weight = compute_pooled_weights(latents.train)[~training_set.is_validation]
        training_losses = [float(np.average(score(training_inputs), weights=training_weight)) for score, _ in fits]
        return CellResult(
            architecture=architecture,
            fits=tuple(record for _, record in fits),
            training_loss=SeedStatistics.from_values(training_losses),
            validation_loss=SeedStatistics.from_values(min(record.validation_losses) for _, record in fits),
            separation=compute_separations(test_scores, latents),
            background_scores=background_fractions,
            signal_scores=dict(zip(latents.signals, signal_fractions, strict=True)),
        )

    def _get_detector_baseline(self, detector: Detector, latents: Samples, latent_dim: int) -> BaselineResult:
        def compute_scores() -> ScoresBySeed:
            return [compute_detector_scores(detector, latents, rng) for rng in self._spawn_seed_rngs()]

        return self._get_baseline(detector.name, latent_dim, compute_scores)

    def _get_reconstruction_baseline(self, autoencoder: Autoencoder, latent_dim: int) -> BaselineResult:
        def compute_scores() -> ScoresBySeed:
            return [[autoencoder.compute_reconstruction_error(events.inputs) for events in self.samples.test]]

        return self._get_baseline("reconstruction loss", latent_dim, compute_scores)

    def _get_baseline(self, name: str, latent_dim: int, compute_scores: Callable[[], ScoresBySeed]) -> BaselineResult:
        def compute_baseline() -> BaselineResult:
            separation = compute_separations(compute_scores(), self.samples)
            return BaselineResult(name=name, latent_dim=latent_dim, separation=separation)

        cache_key = (self._get_result_cache_key(latent_dim), name)
        return self.checkpoints.load_or_compute_result(BaselineResult, cache_key, compute_baseline)

    def _split_events(self, events: Events, rng: np.random.Generator) -> TrainingSet:
        """A fresh `rng` from `_create_rng` gives every fit the same validation set."""
        return TrainingSet.split(
            events.inputs, events.weight, events.sample, self.study.training.validation_fraction, rng
        )

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.study.training.seed)

    def _spawn_seed_rngs(self) -> list[np.random.Generator]:
        return self._create_rng().spawn(self.study.seeds)

    def _create_epoch_callback(self, stage_name: str) -> OnEpoch:
        return lambda _, *state: self.on_epoch(stage_name, *state)

    def _get_encoder_cache_key(self, latent_dim: int) -> Any:
        return self.samples.train.digest, self.study.training, self.study.autoencoder, latent_dim

    def _get_result_cache_key(self, latent_dim: int) -> Any:
        test_digests = [events.digest for events in self.samples.test]
        return self._get_encoder_cache_key(latent_dim), list(self.samples.signals), test_digests, self.study.seeds


def _compute_untrained_baselines(study: Study, samples: Samples, models: Mapping[str, Model]) -> list[BaselineResult]:
    """Evaluate m_jj alone and `models`, if the inputs have the m_jj and the constituents that they need."""
    scores: dict[str, list[Score]] = {}
    if "mjj" in study.baselines and has_mjj(*samples.test):
        scores[MJJ_ALONE] = [events.mjj for events in samples.test]
    if not is_latent_array(samples.train.inputs):
        for name, model in models.items():
            scores[f"{name} model"] = [
                model.scoring(encode_dijets(model.encoder, events.inputs)) for events in samples.test
            ]
    return [
        BaselineResult(name=name, latent_dim=None, separation=compute_separations([test_scores], samples))
        for name, test_scores in scores.items()
    ]


def _measure_cost(parameters: Any, run_stage: Callable[[NDArray[np.float32]], Any], events: Events) -> InferenceCost:
    """Time the fastest of several passes, which excludes compilation and most interference from other processes."""
    batch = events.inputs.take(range(TIMED_EVENTS), axis=0, mode="wrap")
    seconds = min(timeit.repeat(partial(run_stage, batch), number=1, repeat=5))
    parameter_count = sum(map(np.size, jax.tree.leaves(parameters)))
    return InferenceCost(parameters=parameter_count, microseconds=1e6 * seconds / TIMED_EVENTS)


def _iter_notes(samples: Samples) -> Iterator[str]:
    if is_latent_array(samples.train.inputs):
        yield (
            f"The inputs are latents, so every cell has their l = {samples.train.inputs.shape[2]}, "
            "and the baselines that need constituents are omitted."
        )
    if not has_mjj(*samples.test):
        yield "The HDF5 files have no m_jj, so m_jj alone and the matched AUCs are omitted."


def _dump_public_settings(study: Study) -> dict[str, Any]:
    """Return the settings with each path reduced to its base name, since a directory or a URL may be private."""
    settings = study.model_dump(mode="json", include=set(Study.model_fields), exclude={"inputs": {"lumi_mask"}})
    for key in ("train", "test", "signals", "models"):
        settings[key] = [str(get_base_name(path)) for path in settings[key]]
    return settings
