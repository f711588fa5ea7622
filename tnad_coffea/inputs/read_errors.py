"""Classify failures to read a file: retry the transient ones, and report the others in one line."""

import errno
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from urllib.parse import unquote

import tenacity

from tnad_coffea.errors import InputError, TnadError
from tnad_coffea.inputs.open_files import close_open_file
from tnad_coffea.urls import is_url, redact_path

MAX_ATTEMPTS = 6
INITIAL_BACKOFF_SECONDS = 0.5  # doubled after each attempt, so a server has about 15 s to recover
TRANSIENT_ERRNOS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN)  # of network file systems
DENIED_STATUSES = (401, 403)
MIN_SECRET_LENGTH = 4


class TransientReadError(InputError):
    """A read failed in a way that a later attempt may not."""


def call_with_retries[T](path: str, function: Callable[[], T], *, reads_lazily: bool = False) -> T:
    """Return `function()`, calling it again with exponential back-off after each transient failure to read `path`.

    `annotate_file_errors` describes `reads_lazily`, and the errors that remain.
    """

    def call_once() -> T:
        with annotate_file_errors(path, reads_lazily=reads_lazily):
            return function()

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientReadError),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS) + tenacity.wait_random(0, INITIAL_BACKOFF_SECONDS),
        before_sleep=lambda _: close_open_file(),
        reraise=True,
    )
    return retrying(call_once)


@contextmanager
def annotate_file_errors(path: str, *, reads_lazily: bool = False) -> Iterator[None]:
    """Turn a failure to read `path` into an `InputError`.

    Args:
        path: the file that the block reads.
        reads_lazily: the block also runs other code, whose errors must pass unchanged. A damaged basket then surfaces
            anywhere, as whatever its decompressor raises, and is recognised by its traceback.
    """
    try:
        yield
    except TnadError, MemoryError:
        raise
    except Exception as error:
        if reads_lazily and not _is_raised_by_lazy_read(error):
            raise
        has_credentials = redact_path(path) != path  # the original error would print them in a traceback
        raise _translate_error(path, error) from (None if has_credentials else error)


def build_unreadable_error(path: str, cause: str) -> InputError:
    """Return the error for a file that exists, but cannot be parsed."""
    return InputError(
        f"{redact_path(path)} is truncated, damaged or not in a known format ({cause}). Copy it again, or remove it "
        "from the fileset. docs/running.md lists the formats."
    )


def _is_raised_by_lazy_read(error: Exception) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = [caller for caller, callee in pairwise(modules) if callee.startswith(("uproot.", "fsspec"))]
    return bool(callers) and callers[0].startswith(("coffea.nanoevents", "tnad_coffea"))


def _translate_error(path: str, error: BaseException) -> InputError:
    while isinstance(error, FileNotFoundError) and error.__cause__:  # fsspec reports any HTTP failure as a missing file
        error = error.__cause__
    name = redact_path(path)
    cause = _remove_secrets(path, str(error).strip().partition("\n")[0]) or type(error).__name__
    if isinstance(error, FileNotFoundError) or "no such file" in cause.lower():  # XRootD raises a plain OSError
        return InputError(
            f"{name}: no such file. Check the path; in a fileset, relative ones start from the fileset's directory."
        )
    is_denied = isinstance(error, PermissionError) or getattr(error, "status", None) in DENIED_STATUSES
    if is_denied or "permission denied" in cause.lower():
        return InputError(f"{name}: access is denied ({cause}). Check its permissions, and your proxy or token.")
    # uproot receives a failed range request as data, and fails on it in many ways. So any remote error is retried.
    if (is_url(path) and not path.startswith("file://")) or getattr(error, "errno", None) in TRANSIENT_ERRNOS:
        return TransientReadError(
            f"{name} could not be read in {MAX_ATTEMPTS} attempts ({cause}). "
            "Check the server and the file, and run the same command again."
        )
    return build_unreadable_error(path, cause)


def _remove_secrets(path: str, text: str) -> str:
    """Remove the credentials of `path` from a library's message, which may quote them outside a whole URL."""
    tokens = set(re.split(r"[/:@?&=]", path)) - set(re.split(r"[/:@?&=]", redact_path(path)))
    for token in sorted(tokens | set(map(unquote, tokens)), key=len, reverse=True):
        text = text.replace(token, "***") if len(token) >= MIN_SECRET_LENGTH else text
    return text
