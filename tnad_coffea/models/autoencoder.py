"""The paper's autoencoder: a decoder that mirrors the encoder, and the loss that trains both."""

from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import NDArray

from tnad_coffea.models.batching import apply_in_batches
from tnad_coffea.models.conv_encoder import CHANNELS, POOLED, TILE_SIZE, ConvEncoder, get_dense_sizes
from tnad_coffea.models.devices import is_on_cpu
from tnad_coffea.models.networks.layers import KERNEL, Convolution, Dense, elu


class Autoencoder(eqx.Module):
    """An encoder and its mirror image. Only the encoder is kept after training."""

    encoder: ConvEncoder
    dense: tuple[Dense, ...]
    convolutions: tuple[Convolution, ...]

    def __init__(self, key: PRNGKeyArray, encoder: ConvEncoder) -> None:
        keys = iter(jax.random.split(key, 6))
        self.encoder = encoder
        self.dense = tuple(Dense(next(keys), *sizes) for sizes in pairwise(get_dense_sizes(len(encoder.names))[::-1]))
        self.convolutions = tuple(Convolution(next(keys), *sizes) for sizes in pairwise(CHANNELS[::-1]))

    def compute_reconstruction_error(self, dijets: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the autoencoder's own score (events,): the loss of both jets of dijets (events, 2, 100, 3)."""
        jets = dijets.reshape(-1, *dijets.shape[2:])
        return apply_in_batches(_compute_loss, self, jets, TILE_SIZE).reshape(-1, 2).sum(axis=1)

    def compute_loss(self, jets: Float[Array, "jets 100 3"]) -> Float[Array, " jets"]:
        """Return the Chamfer distance between each jet and its reconstruction."""
        mean, std = jax.lax.stop_gradient((self.encoder.mean, self.encoder.std))
        encoder = eqx.tree_at(lambda encoder: (encoder.mean, encoder.std), self.encoder, (mean, std))
        x = encoder.apply_layers(jets.T)
        for dense in self.dense:
            x = elu(dense(x))
        x = jnp.repeat(x.reshape(CHANNELS[-1], POOLED, -1), 2, axis=1)
        for convolution in self.convolutions:
            x = convolution(jnp.pad(x, ((0, 0), (KERNEL - 1, KERNEL - 1), (0, 0))))
            x = x if convolution is self.convolutions[-1] else elu(x)
        return compute_chamfer_distance(jets.T, x * std[:, None, None] + mean[:, None, None])


_compute_loss = jax.jit(Autoencoder.compute_loss)


def compute_chamfer_distance(a: Float[Array, "3 rows jets"], b: Float[Array, "3 rows jets"]) -> Float[Array, " jets"]:
    """Return the mean squared distance to the nearest point of the other set, both ways. Padding counts as points."""
    return _compute_mean_nearest_distance(a, b) + _compute_mean_nearest_distance(b, a)


def _compute_mean_nearest_distance(points: Array, others: Array) -> Array:
    if not is_on_cpu():  # the gradient of the gather below is a scatter, which a GPU sums in no fixed order
        return jnp.sum((points[:, :, None] - others[:, None]) ** 2, axis=0).min(axis=1).mean(axis=0)
    # Finding the neighbour outside the gradient avoids a rows × rows array in the backward pass.
    fixed_points, fixed_others = jax.lax.stop_gradient((points, others))

    def update_nearest(i: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        distance = sum((fixed_points[c] - fixed_others[c, i]) ** 2 for c in range(3))
        return jnp.minimum(distance, best[0]), jnp.where(distance < best[0], i, best[1])

    start = jnp.full(points.shape[1:], jnp.inf), jnp.zeros(points.shape[1:], int)
    _, nearest = jax.lax.fori_loop(0, others.shape[1], update_nearest, start, unroll=10)
    return jnp.sum((points - jnp.take_along_axis(others, nearest[None], axis=1)) ** 2, axis=0).mean(axis=0)
