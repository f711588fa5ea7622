"""Where JAX computes. A GPU runs the convolutional networks, and the CPU all that is too small to repay its start-up.

The user's own `JAX_PLATFORMS`, `jax.default_device` and memory settings take precedence.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import jax
from jaxlib import xla_client

from tnad_coffea.process import OWN_PROCESS_VARIABLE

REPRODUCIBLE = {"xla_gpu_deterministic_ops": True}
"""The `compiler_options` under which a GPU gives the same bits in every process."""
MEMORY_VARIABLES = ("XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")

# JAX would otherwise take three quarters of the GPU's memory at its first computation, wherever that runs.
if not any(name in os.environ for name in MEMORY_VARIABLES):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@contextmanager
def prefer_cpu(*, enabled: bool = True) -> Iterator[None]:
    """Compute on the CPU within a block or a decorated function, unless the user has chosen a device."""
    platforms = jax.config.values["jax_platforms"]
    if not enabled or jax.config.values["jax_default_device"] or "cpu" not in (platforms or "cpu"):
        yield
        return
    if not platforms and OWN_PROCESS_VARIABLE in os.environ:
        jax.config.update("jax_platforms", "cpu")  # if JAX has not started yet, it then never opens the GPU
    with jax.default_device("cpu"):
        yield


def is_on_cpu() -> bool:
    """Return whether a computation that starts now runs on the CPU."""
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


@contextmanager
def use_calling_thread() -> Iterator[None]:
    """On a CPU, compile functions that run in their caller's thread. Waking JAX's own takes 30 µs a call."""
    with jax.default_device(_create_synchronous_device()) if is_on_cpu() else nullcontext():
        yield


@cache
def _create_synchronous_device() -> jax.Device:
    """`jax_cpu_enable_async_dispatch` would do this for all of the user's code, and only before JAX has started."""
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


def open_gpu() -> None:
    """Start JAX on its default device now, so that a `prefer_cpu` does not close that to a later computation."""
    jax.default_backend()


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Multiply matrices in float32, where a GPU would round to ten bits. A CPU does, and is slower if told to."""
    with nullcontext() if is_on_cpu() else jax.default_matmul_precision("highest"):
        yield
