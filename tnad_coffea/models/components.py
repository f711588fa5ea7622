"""The base classes of encoders and scores. A subclass is one pure function, `forward`; batching and saving are here."""

import abc
import dataclasses
from collections.abc import Callable
from functools import cache, partial
from typing import Any, ClassVar, Protocol, Self, cast

import equinox as eqx
import jax
import numpy as np
import pydantic
from numpy.typing import NDArray

from tnad_coffea.events.dijets import Dijets
from tnad_coffea.models.batching import apply_in_batches
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.models.devices import REPRODUCIBLE, is_on_cpu
from tnad_coffea.models.serialisation import Arrays

Config = dict[str, Any]
"""JSON-compatible settings."""


class Component(eqx.Module):
    """A pytree whose leaves are arrays and whose static fields are settings."""

    batch_size: ClassVar[int] = 512
    """On a CPU. A GPU takes several such batches as one."""
    runs_on_host: ClassVar[bool] = False
    """Set this if `forward` is NumPy code. It is then called on whole chunks, and never traced."""
    cpu_compiler_options: ClassVar[dict[str, Any]] = {}
    """XLA's options for `forward` on a CPU."""

    @abc.abstractmethod
    def forward(self, inputs: Any) -> Any:
        """Return the outputs for a batch. Each example's output must depend on that example alone."""

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return `forward` of any number of examples, as a NumPy array."""
        inputs = np.asarray(inputs, np.float32)
        if self.runs_on_host:
            return self.forward(inputs)
        options = self.cpu_compiler_options if is_on_cpu() else REPRODUCIBLE
        return apply_in_batches(_jit_forward(**options), self, inputs, self.batch_size)

    @property
    def branches(self) -> tuple[str, ...] | None:
        """The branches that it reads besides the constituents; None if it may read any."""
        return ()

    def get_config(self) -> Config:
        """Return what `from_config` needs besides the arrays. By default, the static fields."""
        adapters = _build_static_field_adapters(type(self))
        return {name: adapter.dump_python(getattr(self, name), mode="json") for name, adapter in adapters.items()}

    @classmethod
    def from_config(cls, config: Config, arrays: Arrays) -> Self:
        """Rebuild a saved component from `get_config` and its arrays, which are named by their paths in the pytree.

        By default both are passed to the constructor. A component with nested modules overrides this, and calls
        `serialisation.fill_pytree`.
        """
        adapters = _build_static_field_adapters(cls)
        return cls(**{name: adapter.validate_python(config[name]) for name, adapter in adapters.items()}, **arrays)


def _build_static_field_adapters(cls: type[Component]) -> dict[str, pydantic.TypeAdapter[Any]]:
    static_fields = (field for field in dataclasses.fields(cls) if field.metadata.get("static"))
    return {field.name: pydantic.TypeAdapter(cast(Any, field.type)) for field in static_fields}


@cache
def _jit_forward(**compiler_options: Any) -> Callable[[Component, jax.Array], jax.Array]:
    def run_forward(component: Component, batch: jax.Array) -> jax.Array:
        return component.forward(batch)

    return jax.jit(run_forward, compiler_options=compiler_options)


class Encoder(Component):
    """Its `forward` takes constituents (jets, 100, 3), which are pT in GeV, Δη and Δφ, to latents (jets, l)."""

    @property
    @abc.abstractmethod
    def names(self) -> tuple[str, ...]:
        """The name of each latent."""

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        """The range of each latent's histogram."""
        return ((-5.0, 5.0),) * len(self.names)

    def encode(self, dijets: Dijets) -> NDArray[np.float32]:
        """Return the latents (events, 2, l). An encoder that reads branches overrides this."""
        return encode_dijets(self, dijets.constituents)


def encode_dijets(encoder: Encoder, constituents: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the latents (events, 2, l) of constituents (events, 2, 100, 3)."""
    latent = encoder(constituents.reshape(-1, *constituents.shape[2:]))
    return latent.reshape(len(constituents), 2, len(encoder.names))


class NoEncoder(Encoder):
    """The encoder of a model that has no latents."""

    runs_on_host: ClassVar[bool] = True

    @property
    def names(self) -> tuple[str, ...]:
        return ()

    def forward(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.zeros((len(inputs), 0), np.float32)


class Explainer(Protocol):
    """Splits a score by feature. The first latent is ln pT, which has no pull."""

    def compute_pulls(self, latent: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the pulls (events, 2, l - 1) of latents (events, 2, l)."""

    def compute_shares(self, pulls: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each pull's term in the score."""

    def sample_latents(self, log_pt: NDArray[np.float32], seed: int = 0) -> NDArray[np.float32]:
        """Return latents (jets, l) drawn from the background's density, one jet for each ln pT."""


class Score(Component):
    """Its `forward` takes latents (events, 2, l) to scores (events,). Higher is more anomalous."""

    @property
    def scale(self) -> ScoreScale | None:
        """The score's natural units. With None, the calibration fits them."""
        return None

    @property
    def explainer(self) -> Explainer | None:
        """What splits this score by feature, if anything does."""
        return None

    def score_events(self, dijets: Dijets, latent: NDArray[np.float32]) -> NDArray[np.floating]:
        """Return the scores (events,). A score that reads branches overrides this."""
        return self(latent)


def encode_and_score(
    encoder: Encoder, scoring: Score, constituents: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the latents and the scores of constituents (events, 2, 100, 3), with no copy to the host in between."""
    constituents = np.asarray(constituents, np.float32)
    return apply_in_batches(_run_both, (encoder, scoring), constituents, -(-encoder.batch_size // 2))


@partial(jax.jit, compiler_options=REPRODUCIBLE)
def _run_both(components: tuple[Encoder, Score], batch: jax.Array) -> tuple[jax.Array, jax.Array]:
    encoder, scoring = components
    latent = encoder.forward(batch.reshape(-1, *batch.shape[2:])).reshape(len(batch), 2, -1)
    return latent, scoring.forward(latent)
