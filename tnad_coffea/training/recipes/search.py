"""The `search` recipe: a Born machine on single jets' fixed substructure measures."""

from typing import Annotated, ClassVar, Literal

import jax
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tnad_coffea.events.dijets import Dijets
from tnad_coffea.models.devices import prefer_cpu
from tnad_coffea.models.encoders.substructure import GroomedEncoder, SubstructureEncoder
from tnad_coffea.models.file import load_scoring
from tnad_coffea.models.networks.born import BornMachine
from tnad_coffea.models.networks.whitening import Whitening
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.models.scores.alternatives import Alternative, ShiftedPulls
from tnad_coffea.models.scores.pulls import PullScore
from tnad_coffea.settings import Settings
from tnad_coffea.stats.weights import compute_bin_index, compute_effective_weights
from tnad_coffea.training.fitting import Examples, OnEpoch, Schedule, fit_network
from tnad_coffea.training.pt_veto import PT_BIN_WIDTH, find_pt_veto
from tnad_coffea.training.recipes.base import Recipe, Trained, TrainingSet, draw_key

PT_BIN_FLOOR = 500  # a bin with fewer jets gains no further weight from flattening
PT_EDGE_JETS = 30  # the density is used up to the pT beyond which this many jets are left
DENSITY_SCHEDULE = Schedule(learning_rate=3e-3, batch_size=512, max_epochs=300, patience=20, min_delta=1e-3)


class DensityArchitecture(Settings):
    """The size of a Born machine."""

    bond_dim: Annotated[int, Field(ge=1, le=64)] = 8
    physical_dim: Annotated[int, Field(ge=2, le=12)] = 8
    """Hermite functions a site. Beyond 12, float32 no longer holds the score to 0.001."""


class SearchArchitecture(DensityArchitecture):
    """The table `[search.architecture]` of a configuration file."""

    recipe: Literal["search"] = "search"
    min_pt: float = Field(default=1.0, ge=0)
    """Constituents up to this pT, in GeV, are ignored: they are where detectors differ most."""
    shifts: tuple[float, float, float, float] | None = None
    """For a model without a simulated prior or grooming: a signal's mean pull of spread, mass, residual and halo.

    (1, −1, −1, −1) suits decays, and all zeros prefer no direction.
    """


class SearchRecipe(Recipe):
    """The substructure encoder in front of a pull score."""

    name: ClassVar[str] = "search"
    uses_gpu: ClassVar[bool] = False

    architecture: SearchArchitecture = SearchArchitecture()
    mps: Schedule = DENSITY_SCHEDULE

    @property
    def _encoder(self) -> SubstructureEncoder:
        encoder_class = SubstructureEncoder if self.architecture.shifts else GroomedEncoder
        return encoder_class(self.architecture.min_pt)

    def prepare(self, dijets: Dijets) -> NDArray[np.float32]:
        return self._encoder.encode(dijets)

    def train(self, sideband: TrainingSet, rng: np.random.Generator, on_epoch: OnEpoch) -> Trained:
        shifts = self.architecture.shifts
        alternative = ShiftedPulls(np.array(shifts, np.float32)) if shifts else _load_bundled_prior()
        scoring, record, notes = fit_pull_score(sideband, alternative, self.architecture, self.mps, rng, on_epoch)
        return Trained(self._encoder, scoring, (record,), notes)


def _load_bundled_prior() -> Alternative:
    scoring = load_scoring("search")
    assert isinstance(scoring, PullScore)
    return scoring.alternative


@prefer_cpu()
def fit_pull_score(
    latents: TrainingSet,
    alternative: Alternative,
    architecture: DensityArchitecture,
    schedule: Schedule,
    rng: np.random.Generator,
    on_epoch: OnEpoch,
) -> tuple[PullScore, FitRecord, tuple[str, ...]]:
    """Fit the density of latents whose first is ln pT. Also returns the fit's record, and the notes of its veto."""
    veto = find_pt_veto(latents.inputs, latents.weight, latents.sample, alternative)
    latents = latents.select_events(~veto.is_vetoed)
    jets = latents.jets
    pt_bin = compute_bin_index(jets[:, 0], PT_BIN_WIDTH)
    sample_bin = pt_bin + (pt_bin.max() + 1) * latents.sample.repeat(2)
    weight = compute_effective_weights(latents.weight.repeat(2), sample_bin)
    # Flat in ln pT. The score is conditional on pT, so this only moves the fit's capacity to the hard jets.
    weight /= np.maximum(np.bincount(pt_bin, weight), PT_BIN_FLOOR)[pt_bin]

    whitening = Whitening.fit(jets, weight)
    whitened = whitening(jets)
    examples = Examples(whitened, weight, latents.is_validation.repeat(2))
    born = BornMachine.create_near_normal(
        draw_key(rng), jets.shape[1], architecture.physical_dim, architecture.bond_dim
    )
    born, record = fit_network("mps", born, examples, schedule, rng, on_epoch)
    pt_range = np.sort(whitened[:, 0])[[PT_EDGE_JETS, -PT_EDGE_JETS]]
    scoring = PullScore(whitening, pt_range, born, alternative)
    return jax.device_get(scoring), record, veto.notes
