"""Remove credentials from URLs before they reach a file or a message."""

import re

_URL_WITH_USER = re.compile(r"(?<=://)[^\s/?]*@|(?<=://)[^\s/:@]+:(?!\d+/)[^\s@]*@")
_URL_WITH_QUERY = re.compile(r"(://[^\s?#]*)[?#]\S*?(?=[.,:;)'\"]*(?:\s|$))")


def is_url(path: str) -> bool:
    """Return whether `path` names a protocol, and so is opened through fsspec."""
    return "://" in path


def redact_url(text: str) -> str:
    """Return `text` without the user, password and query of any URL in it, since each may hold a secret.

    >>> redact_url("Cannot open https://me:secret@host:8443/a.root?authz=token: timed out.")
    'Cannot open https://host:8443/a.root: timed out.'
    """
    without_user = _URL_WITH_USER.sub("", text)
    return _URL_WITH_QUERY.sub(r"\1", without_user)


def redact_path(path: str) -> str:
    """Return one path or URL without credentials. Unlike `redact_url`, it allows spaces in the query.

    >>> redact_path("root://host//store/a.root?authz=Bearer token")
    'root://host//store/a.root'
    """
    return redact_url(path.replace(" ", "\0")).replace("\0", " ")
