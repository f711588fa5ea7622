"""Process-wide settings. All but `raise_mmap_threshold` are for a command or a worker, where no other code runs."""

import atexit
import gc
import os
from functools import cache

import platformdirs

OWN_PROCESS_VARIABLE = "TNAD_OWN_PROCESS"
"""Set in the environment of such a process. No other code needs JAX there, so a GPU may stay unopened."""


def configure_command_process() -> None:
    """Tune this process and its local workers for one command. Call it before importing NumPy or JAX."""
    os.environ[OWN_PROCESS_VARIABLE] = "1"
    # JAX then keeps what it compiles, so that only a machine's first run waits for it.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(platformdirs.user_cache_path("tnad_coffea") / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # The fits' matrices are small, so more BLAS threads only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", "1"))
    # The imports create a million objects that are never freed. Collecting them again and again costs a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    raise_mmap_threshold()


@cache
def raise_mmap_threshold() -> None:
    """Free one large block, after which glibc reuses the memory of NumPy's arrays instead of unmapping each.

    That saves about 6% of a run. Any large array has the same effect, so this is safe in a user's own process too.
    """
    bytes(30_000_000)


def build_worker_environment(thread_count: int = 1) -> dict[str, str]:
    """Return the variables that limit a worker's thread pools. XLA reads PJRT_NPROC alone."""
    pool_sizes = dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(thread_count))
    return pool_sizes | {OWN_PROCESS_VARIABLE: "1"}
