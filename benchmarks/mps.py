"""MPS scoring and training against tn4ml, in CPU time. tn4ml_agreement.py says how to install it.

TN4ML_PYTHON=... TNAD_REFERENCE_DATA=... taskset -c 0 python -m benchmarks.mps
"""

import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from benchmarks.tn4ml_agreement import read_latents, run_tn4ml, train_briefly
from tnad_coffea.models.paper import FidelityArchitecture
from tnad_coffea.training.fitting import Examples, fit_network
from tnad_coffea.training.recipes import PUBLISHED

Row = dict[str, Any]

SCORED_EVENTS = 8192
COPIES = 10  # of the authors' 10,000 training events
EPOCHS = 10  # by which the loss has levelled off
LOSS_TOLERANCE = 0.005  # about what it moves by from one epoch to the next, at a constant rate


def measure_rows() -> list[Row]:
    """Return the times of ours and of the peer, each in `unit`."""
    return [
        _measure_scoring(),
        _measure_training(latent_dim=4, bond_dim=2),
        _measure_training(latent_dim=8, bond_dim=32),
    ]


def _measure_scoring() -> Row:
    score = train_briefly(FidelityArchitecture())
    x = read_latents("QCD_sig_testclustering")[:SCORED_EVENTS]
    peer = run_tn4ml("score", score, x)
    np.testing.assert_allclose(np.exp(-score(x)), np.exp(-peer["score"]), rtol=0, atol=1e-5)
    seconds = min(timeit.repeat(lambda: score(x), timer=time.process_time, number=1, repeat=9))
    return {
        "what": "MPS scoring, l = 8, χ = 32",
        "against": "tn4ml under `jit`, float32",
        "ours": 1e6 * seconds / len(x),
        "peer": 1e6 * float(peer["seconds"]) / len(x),
        "unit": "µs an event",
    }


def _measure_training(latent_dim: int, bond_dim: int) -> Row:
    """Both start from tn4ml's kind of tensors, and take the same number of steps at the paper's rate."""
    distinct = read_latents("QCD_sig", latent_dim)
    architecture = FidelityArchitecture(latent_dim=latent_dim, bond_dim=bond_dim, initialiser="unitary_shared")
    start = jax.device_get(architecture.initialise_score(jax.random.key(0)).fit_scaler(distinct))
    x = np.tile(distinct, (COPIES, 1, 1))
    settings = {"learning_rate": PUBLISHED.learning_rate, "batch_size": PUBLISHED.batch_size}
    peer = run_tn4ml("train", start, x, epochs=EPOCHS, **settings)

    # Our loop also validates after every epoch, here on one more copy, and that is counted.
    both = np.vstack([x, distinct])
    examples = Examples(both, np.ones(len(both)), np.arange(len(both)) >= len(x))
    schedule = PUBLISHED.model_copy(update={"max_epochs": EPOCHS})
    jax.clear_caches()
    start_time = time.process_time()
    with _disable_disk_cache():
        _, record = fit_network("mps", start, examples, schedule, np.random.default_rng(0), lambda *_: None)
    seconds = time.process_time() - start_time
    ours = record.validation_losses[-1]
    theirs = float(peer["loss"])
    print(f"l = {latent_dim}, χ = {bond_dim}: after {EPOCHS} epochs our loss is {ours:.4f}, and tn4ml's {theirs:.4f}.")
    assert ours < theirs + LOSS_TOLERANCE
    return {
        "what": f"MPS training, l = {latent_dim}, χ = {bond_dim}, {len(x):,} events, {EPOCHS} epochs, with compilation",
        "against": "tn4ml, at the same learning rate and batch size",
        "ours": seconds,
        "peer": float(peer["seconds"]),
        "unit": "s",
    }


@contextmanager
def _disable_disk_cache() -> Iterator[None]:
    enabled = jax.config.jax_enable_compilation_cache
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    yield
    jax.config.update("jax_enable_compilation_cache", enabled)
    compilation_cache.reset_cache()


if __name__ == "__main__":
    for row in measure_rows():
        print("{what}: {ours:.3g} {unit}, against {peer:.3g} for {against}".format(**row))
