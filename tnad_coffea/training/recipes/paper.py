"""The published method: an autoencoder on single jets, then an MPS on both jets' latents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from tnad_coffea.models.autoencoder import Autoencoder
from tnad_coffea.models.components import NoEncoder, encode_dijets
from tnad_coffea.models.conv_encoder import TILE_SIZE, ConvEncoder
from tnad_coffea.models.devices import prefer_cpu
from tnad_coffea.models.paper import FidelityArchitecture, FidelityScore
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.settings import Settings
from tnad_coffea.stats.weights import compute_effective_weights
from tnad_coffea.training.fitting import Examples, OnEpoch, Schedule, fit_network, fit_networks
from tnad_coffea.training.recipes.base import Recipe, Trained, TrainingSet, draw_key

PUBLISHED = Schedule(
    learning_rate=1e-4, batch_size=128, max_epochs=1000, patience=30, min_delta=1e-4, constant_rate=True
)
"""The paper's settings for the MPS. It gives no batch size or `min_delta`."""


def _resolve_schedule_name(value: Any) -> Any:
    if isinstance(value, str) and value != "published":
        raise ValueError('give "published", or a table of settings')
    return PUBLISHED if value == "published" else value


class PaperSchedules(Settings):
    """How the two stages of the published method are fitted."""

    autoencoder: Schedule = Schedule(learning_rate=1e-3, batch_size=256, max_epochs=40, patience=8, min_delta=0)
    mps: Annotated[Schedule, BeforeValidator(_resolve_schedule_name)] = Schedule(
        learning_rate=1e-3, batch_size=128, max_epochs=1000, patience=30, min_delta=1e-4, max_gradient=10
    )
    """An event near a zero of the amplitude gives a spike in the gradient, hence `max_gradient`."""

    def train_autoencoder(
        self, latent_dim: int, sideband: TrainingSet, rng: np.random.Generator, on_epoch: OnEpoch
    ) -> tuple[Autoencoder, FitRecord]:
        """Train on single jets, both of each event."""
        weight = compute_effective_weights(sideband.weight, sideband.sample).repeat(2)
        encoder = ConvEncoder(draw_key(rng), latent_dim).fit_scaler(sideband.jets, weight)
        jets = Examples(sideband.jets, weight, sideband.is_validation.repeat(2))
        autoencoder = Autoencoder(draw_key(rng), encoder)
        return fit_network("autoencoder", autoencoder, jets, self.autoencoder, rng, on_epoch, TILE_SIZE)

    @prefer_cpu()  # the steps are too small for a GPU
    def train_scores(
        self,
        architecture: FidelityArchitecture,
        latents: TrainingSet,
        rngs: Sequence[np.random.Generator],
        on_epoch: OnEpoch,
    ) -> list[tuple[FidelityScore, FitRecord]]:
        """Train one score for each generator, which sets its initial tensors and its shuffling."""
        weight = compute_effective_weights(latents.weight, latents.sample)
        examples = Examples(latents.inputs, weight, latents.is_validation)
        scores = [architecture.initialise_score(draw_key(rng)).fit_scaler(latents.inputs) for rng in rngs]
        fits = fit_networks("mps", scores, examples, self.mps, rngs, on_epoch)
        return [(score.normalise_mps(), record) for score, record in fits]


class PaperArchitecture(FidelityArchitecture):
    """The table `[paper.architecture]` of a configuration file."""

    recipe: Literal["paper"] = "paper"


class PaperRecipe(PaperSchedules, Recipe):
    """The convolutional encoder in front of a fidelity score."""

    name: ClassVar[str] = "paper"

    architecture: PaperArchitecture = PaperArchitecture()

    def train(self, sideband: TrainingSet, rng: np.random.Generator, on_epoch: OnEpoch) -> Trained:
        autoencoder, autoencoder_record = self.train_autoencoder(self.architecture.latent_dim, sideband, rng, on_epoch)
        latents = replace(sideband, inputs=encode_dijets(autoencoder.encoder, sideband.inputs))
        trained = self.train_on_latents(latents, rng, on_epoch)
        return Trained(autoencoder.encoder, trained.scoring, (autoencoder_record, *trained.fits))

    def train_on_latents(self, latents: TrainingSet, rng: np.random.Generator, on_epoch: OnEpoch) -> Trained:
        sizes = self.architecture.model_dump(exclude={"recipe"}) | {"latent_dim": latents.inputs.shape[2]}
        [(scoring, record)] = self.train_scores(FidelityArchitecture(**sizes), latents, [rng], on_epoch)
        return Trained(NoEncoder(), scoring, (record,))
