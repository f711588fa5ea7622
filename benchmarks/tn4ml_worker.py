"""Runs in tn4ml's own environment, where tnad_coffea is absent: `tn4ml_worker.py TASK INPUT.npz OUTPUT.npz`."""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tn4ml import embeddings
from tn4ml.metrics import NegLogLikelihood
from tn4ml.models.mps import MatrixProductState
from tn4ml.util import TrainingType

Arrays = dict[str, Any]


def compute_fidelity(inputs: Arrays) -> Arrays:
    """In float64, so that what differs is our own rounding."""
    jax.config.update("jax_enable_x64", True)
    return {
        "fidelity": np.exp(-_build_scorer(_build_model(inputs, jnp.float64), inputs)(inputs["x"].astype(np.float64)))
    }


def time_scoring(inputs: Arrays) -> Arrays:
    """The CPU time of one pass at the best of several batch sizes, in float32 and without compilation."""
    scorer = _build_scorer(_build_model(inputs, jnp.float32), inputs)
    x = inputs["x"]
    seconds = []
    for size in (128, 512, 2048):
        for _ in range(3):
            start = time.process_time()
            scores = np.concatenate([scorer(batch) for batch in np.split(x, len(x) // size)])
            seconds.append(time.process_time() - start)
    return {"score": scores, "seconds": min(seconds)}


def time_training(inputs: Arrays) -> Arrays:
    """tn4ml's own loop. The norm goes into the loss, which avoids `normalize=True` after every step."""
    model = _build_model(inputs, jnp.float32)
    start = time.process_time()
    model.configure(
        optimizer=optax.adam,
        strategy="global",
        loss=lambda psi, phi: NegLogLikelihood(psi, phi) + jnp.log(psi.H @ psi),
        train_type=TrainingType.UNSUPERVISED,
        learning_rate=float(inputs["learning_rate"]),
    )
    options = {"batch_size": int(inputs["batch_size"]), "epochs": int(inputs["epochs"])}
    model.train(inputs["x"], embedding=_build_embedding(inputs), dtype=jnp.float32, **options)
    seconds = time.process_time() - start
    return {"seconds": seconds, "loss": np.mean(_build_scorer(model, inputs)(inputs["x"][:10_000]))}


def _build_model(inputs: Arrays, dtype: Any) -> MatrixProductState:
    """tn4ml's tensors are (left, right, physical), and the two at the ends have no outer bond."""
    tensors = [jnp.asarray(inputs[f"tensor_{i}"], dtype).swapaxes(1, 2) for i in range(inputs["x"].shape[1])]
    return MatrixProductState([tensors[0][0], *tensors[1:-1], tensors[-1][:, 0]])


def _build_embedding(inputs: Arrays) -> embeddings.Embedding:
    return getattr(embeddings, f"{str(inputs['feature_map']).title()}Embedding")(degree=inputs["tensor_0"].shape[1] - 1)


def _build_scorer(model: MatrixProductState, inputs: Arrays) -> Callable[[np.ndarray], jax.Array]:
    embedding = _build_embedding(inputs)
    model.normalize()
    return jax.jit(jax.vmap(lambda x: NegLogLikelihood(model, embeddings.embed(x, embedding))))


if __name__ == "__main__":
    task, source, target = sys.argv[1:]
    tasks = {"fidelity": compute_fidelity, "score": time_scoring, "train": time_training}
    np.savez(target, **tasks[task](dict(np.load(source))))
