"""The paper's convolutional encoder.

Activations are (channels, rows, jets). With the batch last, every layer is one wide matrix product and every
elementwise step runs on contiguous memory, which on a CPU is worth more than writing it for one jet under `vmap`.
"""

from itertools import pairwise
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import NDArray

from tnad_coffea.events.constituents import N_CONSTITUENTS
from tnad_coffea.models.components import Config, Encoder
from tnad_coffea.models.devices import is_on_cpu
from tnad_coffea.models.networks.layers import KERNEL, Convolution, Dense, Rows, elu
from tnad_coffea.models.serialisation import Arrays, fill_pytree

ROWS = N_CONSTITUENTS
CHANNELS = (3, 16, 20, 24)
HALO = (KERNEL - 1) * (len(CHANNELS) - 1)  # rows lost to the valid convolutions
POOLED = (ROWS - HALO) // 2

TILE_SIZE = 64  # jets a step of training, whose activations fit in cache
SCORING_TILE_SIZE = 224  # the same for scoring; the fastest of the sizes tried from 64 to 448


def get_dense_sizes(latent_dim: int) -> tuple[int, ...]:
    """Return the widths before and after each dense layer."""
    return (CHANNELS[-1] * POOLED, 17 * latent_dim, 4 * latent_dim, latent_dim)


class ConvEncoder(Encoder):
    """Standardise, convolve three times, pool, and project through three dense layers to a latent in (-1, 1)."""

    batch_size: ClassVar[int] = 16 * SCORING_TILE_SIZE
    cpu_compiler_options: ClassVar[dict[str, Any]] = {
        "xla_backend_optimization_level": 1,  # compiles a quarter sooner, and runs as fast
        "xla_cpu_enable_concurrency_optimized_scheduler": False,  # orders the kernels to reuse memory: 4% faster
    }

    mean: Float[Array, "3"]
    std: Float[Array, "3"]
    convolutions: tuple[Convolution, ...]
    dense: tuple[Dense, ...]

    def __init__(self, key: PRNGKeyArray, latent_dim: int) -> None:
        keys = iter(jax.random.split(key, 6))
        self.mean = jnp.zeros(3)
        self.std = jnp.ones(3)
        self.convolutions = tuple(Convolution(next(keys), *sizes) for sizes in pairwise(CHANNELS))
        self.dense = tuple(Dense(next(keys), *sizes) for sizes in pairwise(get_dense_sizes(latent_dim)))

    def fit_scaler(self, jets: NDArray[np.float32], weight: NDArray[np.float64]) -> Self:
        """Return a copy that standardises each feature by its distribution in these weighted jets, padding included."""
        mean = np.average(jets.mean(axis=1), axis=0, weights=weight)
        square = np.average(np.einsum("jrc,jrc->jc", jets, jets), axis=0, weights=weight) / ROWS
        std = np.sqrt(np.maximum(square - mean**2, 1e-12))
        return eqx.tree_at(lambda encoder: (encoder.mean, encoder.std), self, (jnp.array(mean), jnp.array(std)))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"z{i + 1}" for i in range(len(self.dense[-1].bias)))

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        return ((-1.0, 1.0),) * len(self.names)

    def forward(self, inputs: Float[Array, "jets 100 3"]) -> Float[Array, "jets latent"]:
        """Return `apply_layers`, evaluated in the order that is fastest for this device and number of jets."""
        if len(inputs) % SCORING_TILE_SIZE == 0 and is_on_cpu():
            return _encode_skipping_padding(self, inputs)
        if len(inputs) <= 2:  # a single jet has contiguous rows, and a batch of two is too narrow to vectorise
            return jnp.hstack([self.apply_layers(jet.T[..., None]) for jet in inputs]).T
        return self.apply_layers(inputs.T).T

    def get_config(self) -> Config:
        return {"latent_dim": len(self.names)}

    @classmethod
    def from_config(cls, config: Config, arrays: Arrays) -> Self:
        return fill_pytree(jax.eval_shape(lambda: cls(jax.random.key(0), config["latent_dim"])), arrays)

    def apply_layers(self, x: Float[Array, "3 100 jets"]) -> Float[Array, "latent jets"]:
        """Apply every layer to every row. Training differentiates this."""
        return self.project_to_latent(self.dense[0](self.convolve_and_pool(x).reshape(-1, x.shape[-1])))

    def convolve_and_pool(self, x: Float[Array, "3 rows jets"]) -> Float[Array, "24 (rows-6)//2 jets"]:
        """Apply the scaler, the convolutions and the pooling."""
        x = self.standardise(x)
        for convolution in self.convolutions:
            x = elu(convolution(x))
        return x.reshape(x.shape[0], -1, 2, x.shape[2]).mean(axis=2)

    def standardise(self, x: Float[Array, "3 rows jets"]) -> Float[Array, "3 rows jets"]:
        """Apply the scaler."""
        return (x - self.mean[:, None, None]) * (1 / self.std[:, None, None])

    def project_to_latent(self, x: Float[Array, "hidden jets"]) -> Float[Array, "latent jets"]:
        """Apply all that follows the first dense layer's product."""
        return jnp.tanh(self.dense[2](elu(self.dense[1](elu(x)))))


def _encode_skipping_padding(encoder: ConvEncoder, jets: Float[Array, "jets 100 3"]) -> Float[Array, "jets latent"]:
    """Return `ConvEncoder.apply_layers`, without convolving rows that are all padding: about half of them.

    The first dense layer is a sum over pairs of rows, and a pair of padding always adds the same term. Jets are sorted
    by length, so that each tile stops at the last pair that any of its jets fills. Each convolution keeps the last
    pair of its input for the next step, so no row is computed twice.
    """
    first = encoder.dense[0]
    weight = jnp.moveaxis(first.weight.reshape(-1, CHANNELS[-1], POOLED), 2, 0)
    padding_terms = weight @ encoder.convolve_and_pool(jnp.zeros((3, HALO + 2, 1))).ravel()
    remainders = first.bias + jnp.triu(jnp.ones((POOLED + 1, POOLED))) @ padding_terms
    pair_functions = [convolution.build_pair_function() for convolution in encoder.convolutions]

    def convolve_pair(earlier_pairs: list[Rows], pair: Rows) -> list[Rows]:
        """Return a new `pair` of input rows, and the pair that it gives after each layer that has an earlier one."""
        pairs = [pair]
        for convolve_rows, earlier_pair in zip(pair_functions, earlier_pairs, strict=False):
            outputs = [elu(row) for row in convolve_rows(earlier_pair + pairs[-1])]
            # Without the barrier, XLA computes a row's activation again for each use.
            pairs.append(outputs if convolve_rows is pair_functions[-1] else jax.lax.optimization_barrier(outputs))
        return pairs

    def encode_tile(jet_indices: Array) -> Array:
        x = jets[jet_indices].reshape(len(jet_indices), -1).T.reshape(ROWS, 3, -1)  # faster than a 3D transpose
        x = encoder.standardise(x.swapaxes(0, 1)).swapaxes(0, 1).reshape(ROWS // 2, 2, 3, -1)
        tile_counts = pair_counts[jet_indices]

        def add_pair(index: Array, carry: tuple[Array, list[Rows]]) -> tuple[Array, list[Rows]]:
            total, earlier_pairs = carry
            *pairs, (upper, lower) = convolve_pair(earlier_pairs, list(x[index + HALO // 2]))
            pooled = jnp.where(index < tile_counts, (upper + lower) / 2, 0)
            return total + weight[index] @ pooled, pairs

        first_pairs: list[Rows] = []
        for pair in x[: HALO // 2]:
            first_pairs = convolve_pair(first_pairs, list(pair))
        total, _ = jax.lax.fori_loop(0, tile_counts.max(), add_pair, (remainders[tile_counts].T, first_pairs))
        return encoder.project_to_latent(total).T

    pair_counts = jnp.sum(jets[:, : ROWS - HALO : 2, 0] != 0, axis=1)
    order = jnp.argsort(pair_counts)
    latents = jax.lax.map(encode_tile, order.reshape(-1, SCORING_TILE_SIZE)).reshape(len(jets), -1)
    return jnp.zeros_like(latents).at[order].set(latents)
