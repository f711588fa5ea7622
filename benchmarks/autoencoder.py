"""Autoencoder training against the same network in plain `jax.jit`, in CPU time and without compilation.

TNAD_REFERENCE_DATA=... taskset -c 0 python -m benchmarks.autoencoder
"""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tests.reference_events import read_reference
from tnad_coffea.models.autoencoder import Autoencoder
from tnad_coffea.models.conv_encoder import TILE_SIZE, ConvEncoder
from tnad_coffea.models.networks.layers import Convolution
from tnad_coffea.training.fitting import Examples, fit_network
from tnad_coffea.training.recipes import PaperRecipe

JETS = 4096
EPOCHS = 3
LATENT_DIM = 8
SCHEDULE = PaperRecipe().autoencoder.model_copy(update={"max_epochs": EPOCHS})


def compute_plain_loss(model: Autoencoder, jets: jax.Array) -> jax.Array:
    """With the batch first, `lax`'s convolution and `jax.nn.elu`, as Flax or Equinox would have it.

    Nearest neighbours are found outside the gradient, which is faster than differentiating the distance matrix.
    """

    def apply_convolution(layer: Convolution, x: jax.Array, padding: str | list[tuple[int, int]]) -> jax.Array:
        layout = "NWC", "WOI", "NWC"
        return jax.lax.conv_general_dilated(x, layer.weight, (1,), padding, dimension_numbers=layout) + layer.bias

    mean, std = jax.lax.stop_gradient((model.encoder.mean, model.encoder.std))
    x = (jets - mean) / std
    for layer in model.encoder.convolutions:
        x = jax.nn.elu(apply_convolution(layer, x, "VALID"))
    x = x.reshape(len(x), -1, 2, x.shape[2]).mean(axis=2).mT
    channels = x.shape[1]
    x = x.reshape(len(x), -1)
    for dense in (*model.encoder.dense, *model.dense):
        x = (jnp.tanh if dense is model.encoder.dense[-1] else jax.nn.elu)(x @ dense.weight.T + dense.bias)
    x = jnp.repeat(x.reshape(len(x), channels, -1).mT, 2, axis=1)
    for layer in model.convolutions:
        x = apply_convolution(layer, x, [(2, 2)])
        x = x if layer is model.convolutions[-1] else jax.nn.elu(x)
    x = x * std + mean
    distances = jax.lax.stop_gradient(sum((jets[:, :, None, c] - x[:, None, :, c]) ** 2 for c in range(3)))
    pairs = (jets, x, distances.argmin(axis=2)), (x, jets, distances.argmin(axis=1))
    return sum(jnp.sum((a - jnp.take_along_axis(b, i[..., None], axis=1)) ** 2, axis=2).mean() for a, b, i in pairs)


def measure_rows() -> list[dict[str, Any]]:
    """Return the times of ours and of the peer, each in `unit`."""
    jets = read_reference("qcd_inclusive_101.root").constituents.reshape(-1, 100, 3)[: JETS + TILE_SIZE]
    weight = np.ones(len(jets))
    key = jax.random.key(0)
    model = Autoencoder(key, ConvEncoder(key, LATENT_DIM).fit_scaler(jets, weight))
    losses = compute_plain_loss, lambda model, x: model.compute_loss(x).mean()
    theirs, ours = (jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(model, jets[:TILE_SIZE])) for loss in losses)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-3 * np.abs(b).max())

    epoch_end_times: list[float] = []
    examples = Examples(jets, weight, np.arange(len(jets)) >= JETS)
    fit_network(
        "",
        model,
        examples,
        SCHEDULE,
        np.random.default_rng(0),
        lambda *_: epoch_end_times.append(time.process_time()),
        TILE_SIZE,
    )
    ours, peer = (
        2e6 * np.diff(times).min() / JETS for times in (epoch_end_times, _time_plain_epochs(model, jets[:JETS]))
    )
    what = f"autoencoder training, l = {LATENT_DIM}, one epoch"
    return [
        {
            "what": what,
            "against": "the same network in plain `jax.jit`",
            "ours": ours,
            "peer": peer,
            "unit": "µs an event",
        }
    ]


def _time_plain_epochs(model: Autoencoder, jets: np.ndarray) -> list[float]:
    """Return the CPU time at the end of each epoch."""
    adam = optax.adam(SCHEDULE.learning_rate)

    @jax.jit
    def run_step(model: Autoencoder, state: optax.OptState, batch: jax.Array) -> tuple[Autoencoder, optax.OptState]:
        updates, state = adam.update(jax.grad(compute_plain_loss)(model, batch), state)
        return optax.apply_updates(model, updates), state

    state = adam.init(model)
    epoch_end_times = []
    for _ in range(EPOCHS):
        for batch in np.split(jets, JETS // SCHEDULE.batch_size):
            model, state = run_step(model, state, batch)
        jax.block_until_ready(model)
        epoch_end_times.append(time.process_time())
    return epoch_end_times


if __name__ == "__main__":
    for row in measure_rows():
        print("{what}: {ours:.3g} {unit}, against {peer:.3g} for {against}".format(**row))
