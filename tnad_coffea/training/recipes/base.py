"""What a recipe is: it takes weighted sideband events to a trained encoder and score."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError
from tnad_coffea.events.dijets import Dijets
from tnad_coffea.models.components import Encoder, Score
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.settings import Settings
from tnad_coffea.training.fitting import OnEpoch


@dataclass(frozen=True)
class TrainingSet:
    """Training events, pooled from independent samples."""

    inputs: NDArray[np.float32]
    """(events, 2, ...), from the recipe's `prepare`. All are finite."""
    weight: NDArray[np.float64]
    """(events,), comparable within a sample only."""
    sample: NDArray[np.int64]
    """(events,) the index of each event's sample."""
    is_validation: NDArray[np.bool_]
    """(events,). The split is by event, so that no validation jet has its partner in the training set."""

    @classmethod
    def split(
        cls,
        inputs: NDArray[np.float32],
        weight: NDArray[np.float64],
        sample: NDArray[np.int64],
        validation_fraction: float,
        rng: np.random.Generator,
    ) -> Self:
        """Return these events, with a random fraction of them as the validation set."""
        return cls(inputs, weight, sample, rng.permutation(len(weight)) < validation_fraction * len(weight))

    @property
    def jets(self) -> NDArray[np.float32]:
        """(2 × events, ...) both jets of each event in turn."""
        return self.inputs.reshape(-1, *self.inputs.shape[2:])

    def select_events(self, mask: NDArray[np.bool_]) -> Self:
        """Return the events in `mask`."""
        return type(self)(self.inputs[mask], self.weight[mask], self.sample[mask], self.is_validation[mask])


class Trained(NamedTuple):
    """What a recipe returns."""

    encoder: Encoder
    scoring: Score
    fits: Sequence[FitRecord] = ()
    notes: Sequence[str] = ()
    """What the user must know about the training, one sentence each."""


class Recipe(Settings):
    """The base class of recipes. A subclass has its settings as fields, and defines `train`."""

    uses_gpu: ClassVar[bool] = True
    """Whether `train` may compute on a GPU. If not, a command does not wait for one to start."""
    name: ClassVar[str] = "custom"
    """The `recipe` of the models that it trains."""

    @property
    def branches(self) -> tuple[str, ...] | None:
        """The branches that `prepare` reads besides the constituents; None if it may read any."""
        return ()

    def prepare(self, dijets: Dijets) -> NDArray[np.float32]:
        """Return what `train` needs of each event, (events, 2, ...): by default the constituents. Runs on workers."""
        return dijets.constituents

    @abc.abstractmethod
    def train(self, sideband: TrainingSet, rng: np.random.Generator, on_epoch: OnEpoch) -> Trained:
        """Return the trained components. All randomness must come from `rng`."""

    def train_on_latents(self, latents: TrainingSet, rng: np.random.Generator, on_epoch: OnEpoch) -> Trained:
        """Return a score that is trained on precomputed latents (events, 2, l), with no encoder."""
        raise ConfigError("The files hold latents, and this recipe needs constituents. Use --recipe paper.")


def draw_key(rng: np.random.Generator) -> jax.Array:
    """Return a JAX random key."""
    return jax.random.key(rng.integers(2**31))
