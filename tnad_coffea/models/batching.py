"""Run a jitted function over any number of examples with a single compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.aligned import allocate_aligned, is_aligned
from tnad_coffea.models.devices import is_on_cpu, use_full_precision

GPU_BATCH_FACTOR = 16  # a batch that fits a CPU's cache leaves a GPU idle


def apply_in_batches(
    function: Callable[..., Any], parameters: Any, inputs: NDArray[np.float32], batch_size: int
) -> Any:
    """Apply `function(parameters, batch)` along the first axis of `inputs`, which may be empty.

    The last batch is padded with zeros. One shape means one compilation, and the same bits for an example whichever
    chunk it arrives in.

    Args:
        function: returns an array, or a pytree of arrays, with a row for each example.
        parameters: a pytree, which is copied to the device once.
        inputs: the examples.
        batch_size: the size that suits a CPU.

    Returns:
        The outputs of `function`, as NumPy arrays.
    """
    on_cpu = is_on_cpu()
    batch_size *= 1 if on_cpu else GPU_BATCH_FACTOR
    parameters = jax.device_put(parameters) if len(inputs) > batch_size else parameters
    buffer = allocate_aligned((batch_size, *inputs.shape[1:]), inputs.dtype)
    outputs = []
    with use_full_precision():
        for start in range(0, max(len(inputs), 1), batch_size):
            batch = inputs[start : start + batch_size]
            if len(batch) < batch_size or (on_cpu and not is_aligned(batch)):
                buffer[: len(batch)] = batch
                buffer[len(batch) :] = 0
                outputs.append(jax.tree.map(np.array, function(parameters, buffer)))  # waits, so the buffer is free
            else:
                outputs.append(function(parameters, batch))
    return jax.tree.map(lambda *batches: np.concatenate(batches)[: len(inputs)], *jax.device_get(outputs))
