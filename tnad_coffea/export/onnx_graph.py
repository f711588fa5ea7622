"""A model as one ONNX graph, converted from the same functions that score events here."""

from pathlib import Path
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from tnad_coffea.atomic_write import stage_output
from tnad_coffea.errors import ConfigError
from tnad_coffea.events.constituents import N_CONSTITUENTS
from tnad_coffea.events.selection import Region
from tnad_coffea.models.model import Model

PRODUCER = "tnad_coffea"
PRODUCER_FIELD = bytes([0x12, len(PRODUCER)]) + PRODUCER.encode()  # protobuf field 2, which follows the IR version


def write_onnx(model: Model, path: Path, region: Region, batch_size: int) -> None:
    """Write the graph of `model` to `path`. `tnad.export_onnx` describes it."""
    try:
        import jax2onnx
    except ImportError as error:
        raise ConfigError("An ONNX export needs the extra onnx: `scripts/install onnx`. See docs/export.md.") from error
    _validate_model(model, region)
    if path.exists() and not (path.is_file() and path.read_bytes()[2:].startswith(PRODUCER_FIELD)):
        raise ConfigError(f"{path} exists and was not written by export_onnx. Choose another path, or remove it.")
    starts_from_latents = model.encoder.runs_on_host
    jet_shape = (len(model.encoder.names),) if starts_from_latents else (N_CONSTITUENTS, 3)
    inputs = {
        "latents" if starts_from_latents else "constituents": jax.ShapeDtypeStruct(
            (batch_size, 2, *jet_shape), jnp.float32
        ),
        "mjj": jax.ShapeDtypeStruct((batch_size,), jnp.float32),
    }
    if model.calibration.folds > 1:
        inputs["fold"] = jax.ShapeDtypeStruct((batch_size,), jnp.int32)
    encoder, scoring = jax.device_put((None if starts_from_latents else model.encoder, model.scoring))

    def score_events(jets: jax.Array, mjj: jax.Array, fold: Any = 0) -> tuple[jax.Array, jax.Array]:
        latent = jets if encoder is None else encoder.forward(jets.reshape(-1, *jet_shape)).reshape(batch_size, 2, -1)
        score = scoring.forward(latent)
        compressed = model.calibration.scale.compress(score)
        low, high = model.mjj_coverage[region]
        tail = jnp.full(batch_size, np.nan, jnp.float32)
        for index, curves in enumerate(model.calibration.curves[region]):
            tail = jnp.where((fold == index) & (low <= mjj) & (mjj <= high), curves(compressed, mjj), tail)
        return score, tail

    # Traced first, so that the converter sees JAX's primitives, and not the library calls that it would replace.
    # Without jit, scans unroll and whatever depends on the weights alone becomes a constant.
    with jax.disable_jit(), jax.ensure_compile_time_eval():
        traced = jax.make_jaxpr(score_events)(*inputs.values())
    graph = jax2onnx.to_onnx(
        jax.extend.core.jaxpr_as_fun(traced),
        list(inputs.values()),
        input_names=list(inputs),
        output_names=["score", "tail"],
    )
    graph.producer_name = PRODUCER
    with stage_output(path.parent) as directory:
        (directory / path.name).write_bytes(graph.SerializeToString())


def _validate_model(model: Model, region: Region) -> None:
    if model.scoring.runs_on_host or model.scoring.branches != () or model.calibration.scale.ties:
        raise ConfigError(
            f"The score of a {model.recipe} model is not a JAX function of its latents, so it has no graph."
        )
    if region not in model.calibration.curves:
        raise ConfigError(
            f"The model has no calibration in {region!r}, only in {', '.join(model.calibration.curves) or 'none'}."
        )
