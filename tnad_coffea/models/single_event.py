"""Score one event at a time, with the lowest latency."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.constituents import N_CONSTITUENTS
from tnad_coffea.models.devices import prefer_cpu, use_calling_thread, use_full_precision
from tnad_coffea.models.model import Model

Floats = NDArray[np.float32]
EVENT_SHAPE = (2, N_CONSTITUENTS, 3)
INLINE_PRODUCTS = {"xla_cpu_multi_thread_eigen": False}
"""Makes XLA compile small matrix products as loops, and so a scan over sites as one kernel. It slows a convolution."""


@prefer_cpu()
@use_calling_thread()
def single_event_scorer(model: Model) -> Callable[[Floats], float]:
    """Return a function from one event's constituents (2, 100, 3) to its score. Compiling it takes about two seconds.

    A `Model` pads its input to whole batches, which keeps an event's bits the same in any chunk but costs a millisecond
    or more a call. This compiles the same `forward` functions for one event, so scores differ in the last digits.

    Raises:
        InputError: if the model reads branches. The returned function raises it for input of another shape.
    """
    latent_shape = (2, len(model.encoder.names))
    encoder = model.encoder if model.encoder.runs_on_host else jax.device_put(model.encoder)
    scoring = model.scoring if model.scoring.runs_on_host else jax.device_put(model.scoring)

    def score_latent(latent: jax.Array) -> jax.Array:
        return scoring.forward(latent[None])[0]

    def encode_and_score(jets: jax.Array) -> jax.Array:
        return score_latent(encoder.forward(jets))

    stages: list[Callable[[Any], Any]] = [encoder.forward, score_latent]
    if not encoder.runs_on_host and not scoring.runs_on_host:
        stages = [_compile_with_constants(encode_and_score, EVENT_SHAPE)]
    elif not encoder.runs_on_host:
        stages[0] = _compile_with_constants(encoder.forward, EVENT_SHAPE)
    elif not scoring.runs_on_host:
        stages[1] = _compile_with_constants(score_latent, latent_shape, INLINE_PRODUCTS)

    def score_event(constituents: Floats) -> float:
        if np.shape(constituents) != EVENT_SHAPE:
            raise InputError(f"One event's constituents have shape {EVENT_SHAPE}, not {np.shape(constituents)}.")
        value = np.asarray(constituents, np.float32)
        for stage in stages:
            value = stage(value)
        return float(value)

    score_event(np.zeros(EVENT_SHAPE, np.float32))  # so that the first real event does not wait for the compiler
    return score_event


def _compile_with_constants(
    function: Callable[[jax.Array], jax.Array], shape: tuple[int, ...], options: dict[str, bool] | None = None
) -> Callable[[Floats], Floats]:
    """Return `function` compiled with its weights as constants, and all that depends only on them precomputed."""

    def apply_function(inputs: jax.Array) -> jax.Array:
        with use_full_precision(), jax.ensure_compile_time_eval():
            return function(inputs)

    lowered = jax.jit(apply_function).lower(np.zeros(shape, np.float32))  # this fixes the device
    compiled = lowered.compile(options)
    return lambda inputs: np.asarray(compiled(inputs))
