"""In a module of its own, so that dask's scheduler and workers can import it."""

from pathlib import Path


def read_peak_memory() -> int:
    """Return this process's peak resident memory, in MB."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024
