"""Keep each thread's current file open between chunks: parsing NanoAOD's branch metadata takes uproot a second."""

import threading
from collections.abc import Callable
from typing import Any


class _OpenFile(threading.local):
    def __init__(self) -> None:
        self.path: str | None = None
        self.handles: dict[Callable[[str], Any], Any] = {}  # by the function that opened it
        self.fingerprint: str | None = None


_open_file = _OpenFile()


def get_open_file[Handle](path: str, opener: Callable[[str], Handle]) -> Handle:
    """Return `opener(path)`, reusing the result until this thread opens another `path`."""
    if _open_file.path != path:
        close_open_file()
        _open_file.path = path
    if opener not in _open_file.handles:
        _open_file.handles[opener] = opener(path)
    return _open_file.handles[opener]


def close_if_outdated(fingerprint: str) -> None:
    """Close this thread's file unless the last call had the same `fingerprint`: a worker may outlive a file."""
    if _open_file.fingerprint != fingerprint:
        close_open_file()
    _open_file.fingerprint = fingerprint


def keep_open_file(fingerprint: str) -> None:
    """Record that this thread's open file has `fingerprint`."""
    _open_file.fingerprint = fingerprint


def close_open_file() -> None:
    """Close this thread's file, if there is one."""
    while _open_file.handles:
        _, handle = _open_file.handles.popitem()
        handle.close()
