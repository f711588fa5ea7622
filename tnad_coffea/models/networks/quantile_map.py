"""A monotonic map that gives each feature a roughly normal distribution, whatever its units and shape."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from tnad_coffea.models.interpolation import interpolate

KNOT_COUNT = 64


class QuantileMap(eqx.Module):
    """Piecewise linear in each feature, and constant outside its knots. The first latent, ln pT, is left as it is."""

    inputs: Float[ArrayLike, "features knots"]
    outputs: Float[ArrayLike, "features knots"]

    @classmethod
    def create_identity(cls, feature_count: int) -> Self:
        """Return the map that changes nothing between −10 and 10."""
        knots = jnp.tile(jnp.linspace(-10, 10, KNOT_COUNT), (feature_count, 1))
        return cls(knots, knots)

    def __call__(self, latent: Float[Array, "jets l"]) -> Float[Array, "jets l"]:
        return _interpolate_features(latent, self.inputs, self.outputs)

    def invert(self, latent: Float[Array, "jets l"]) -> Float[Array, "jets l"]:
        """Return the latents that map to these."""
        return _interpolate_features(latent, self.outputs, self.inputs)


def _interpolate_features(latent: Array, inputs: ArrayLike, outputs: ArrayLike) -> Array:
    features = jax.vmap(interpolate, (1, 0, 0), 1)(latent[:, 1:], inputs, outputs)
    return jnp.hstack([latent[:, :1], features])
