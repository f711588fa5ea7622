"""The published score: the fidelity of an event's product state with a trained MPS."""

from dataclasses import replace
from typing import Annotated, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpy.typing import NDArray
from pydantic import Field

from tnad_coffea.errors import InputError
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.models.components import Config, Score
from tnad_coffea.models.feature_maps import FEATURE_MAPS, FeatureMap
from tnad_coffea.models.initialisers import Initialiser, initialise_mps
from tnad_coffea.models.networks.mps import MPS, get_tensor_shapes
from tnad_coffea.models.serialisation import Arrays, fill_pytree
from tnad_coffea.settings import Settings

LatentDim = Annotated[int, Field(ge=1, le=32)]
BondDim = Annotated[int, Field(ge=1, le=128)]
PhysicalDim = Annotated[int, Field(ge=2, le=32)]


class FidelityScore(Score):
    """−ln P, with P = |⟨Φ(x)|ψ⟩|² for unit Φ and ψ. P lies in [0, 1] and is not a density."""

    low: Float[ArrayLike, " sites"]
    span: Float[ArrayLike, " sites"]
    mps: MPS
    feature_map: FeatureMap = eqx.field(static=True)

    @property
    def scale(self) -> ScoreScale:
        """Logarithmic: the score is positive, and grows as a power of m_jj."""
        return ScoreScale(centre=0, width=0.01, gain=1.5)

    def forward(self, inputs: Float[Array, "events 2 l"]) -> Float[Array, " events"]:
        """Takes ⟨ψ|ψ⟩ to be one, as it is after `normalise_mps`."""
        return -self.mps.compute_log_squared_amplitude(self.compute_product_state(inputs))

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the scores (events,) of latents (events, 2, l). Raises `InputError` for another shape."""
        latent_dim = len(self.mps.tensors) // 2
        if inputs.shape[1:] != (2, latent_dim):
            raise InputError(f"This model scores latents of shape (events, 2, {latent_dim}), not {inputs.shape}.")
        return super().__call__(inputs)

    def compute_loss(self, latent: Float[Array, "events 2 l"]) -> Float[Array, " events"]:
        """Return the score for any ⟨ψ|ψ⟩, which training minimises."""
        return self.forward(latent) + self.mps.compute_log_norm()

    def compute_product_state(self, latent: Float[Array, "events 2 l"]) -> Float[Array, "sites d events"]:
        """Return Φ(x): a unit vector for each latent, the harder jet's first."""
        x = jax.lax.stop_gradient((latent.reshape(len(latent), -1) - self.low) / self.span)
        max_input = 1e36 ** (1 / (self.mps.physical_dim - 1)) / 2  # beyond it the highest degree overflows float32
        vectors = FEATURE_MAPS[self.feature_map](jnp.clip(x.T, -max_input, max_input), self.mps.physical_dim).swapaxes(
            1, 2
        )
        vectors /= jnp.abs(vectors).max(axis=1, keepdims=True)  # so that the squares cannot overflow
        return vectors / jnp.linalg.norm(vectors, axis=1, keepdims=True)

    def fit_scaler(self, latent: NDArray[np.float32]) -> Self:
        """Return a copy that scales these latents to [0, 1] for the Laguerre map. Other maps take (−1, 1) as it is."""
        if self.feature_map != "laguerre":
            return self
        sites = latent.reshape(len(latent), -1)
        return replace(self, low=sites.min(axis=0), span=np.maximum(np.ptp(sites, axis=0), 1e-3))

    def normalise_mps(self) -> Self:
        """Return a copy with the MPS in canonical form, ready to score."""
        return replace(self, mps=self.mps.to_canonical_form())

    def get_config(self) -> Config:
        _, physical_dim, bond_dim = self.mps.tensors[0].shape
        return {
            "latent_dim": len(self.mps.tensors) // 2,
            "physical_dim": physical_dim,
            "bond_dim": bond_dim,
            "feature_map": self.feature_map,
        }

    @classmethod
    def from_config(cls, config: Config, arrays: Arrays) -> Self:
        architecture = FidelityArchitecture(**config)
        sites = 2 * architecture.latent_dim
        shapes = get_tensor_shapes(sites, architecture.physical_dim, architecture.bond_dim)
        mps = MPS(tuple(map(np.empty, shapes)))
        return fill_pytree(cls(np.empty(sites), np.empty(sites), mps, architecture.feature_map), arrays)


class FidelityArchitecture(Settings):
    """The shape of a fidelity score, and its initialiser. The defaults are the paper's best."""

    latent_dim: LatentDim = 8
    bond_dim: BondDim = 32
    physical_dim: PhysicalDim = 3
    """The number of functions in the feature map: for polynomials, one more than the degree."""
    feature_map: FeatureMap = "laguerre"
    initialiser: Initialiser = "unitary"

    @property
    def label(self) -> str:
        """The settings in one line."""
        sizes = f"l = {self.latent_dim}, χ = {self.bond_dim}, d = {self.physical_dim}"
        return f"{sizes}, {self.feature_map}, {self.initialiser}"

    def initialise_score(self, key: PRNGKeyArray) -> FidelityScore:
        """Return an untrained score."""
        sites = 2 * self.latent_dim
        mps = initialise_mps(key, self.initialiser, sites, self.physical_dim, self.bond_dim)
        return FidelityScore(np.zeros(sites, np.float32), np.ones(sites, np.float32), mps, self.feature_map)
