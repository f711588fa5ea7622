"""File names as users give them: relative, globbed, remote, or with a tree name appended."""

import glob
import re
from pathlib import Path, PurePath
from typing import IO

import fsspec

from tnad_coffea.errors import ConfigError
from tnad_coffea.inputs.read_errors import call_with_retries
from tnad_coffea.urls import is_url, redact_path


def split_tree_name(name: str) -> tuple[str, str | None]:
    """Return the path and the tree of a name in uproot's notation.

    >>> split_tree_name("root://host:1094//store/a.root:Events")
    ('root://host:1094//store/a.root', 'Events')
    >>> split_tree_name("a.root:2018.root")
    ('a.root:2018.root', None)
    """
    name = name.strip()
    match = re.fullmatch(r"(.+\.root):([^:.]+)", name)
    return (match[1], match[2]) if match else (name, None)


def expand_pattern(pattern: str, directory: Path) -> list[str]:
    """Return the sorted URLs or absolute paths that a name or a glob matches. A symbolic link keeps its own name.

    Args:
        pattern: a path, a URL, or a glob of either.
        directory: what a relative path starts from.

    Raises:
        ConfigError: if a glob matches nothing, or a URL's protocol is not installed.
    """
    matches = _expand_url(pattern) if is_url(pattern) else _expand_local_pattern(pattern, directory)
    if not matches:
        raise ConfigError(
            f"{pattern} matches no file. Check it; in a fileset, relative paths start from the fileset's directory."
        )
    return sorted(matches)


def _expand_local_pattern(pattern: str, directory: Path) -> list[str]:
    path = Path(pattern).expanduser()
    is_literal = (directory / path).exists() or not re.search(r"[*?[]", pattern)
    names = [str(path)] if is_literal else glob.glob(str(path), root_dir=directory, recursive=True)  # noqa: PTH207
    return [str((directory / name).parent.resolve() / Path(name).name) for name in names]


def _expand_url(url: str) -> list[str]:
    try:
        filesystem, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise ConfigError(
            f"{redact_path(url)} cannot be opened here ({error}). For root:// URLs, install tnad-coffea's xrootd extra."
        ) from None
    if "*" not in redact_path(url):
        return [url]
    return [filesystem.unstrip_protocol(name) for name in call_with_retries(url, lambda: filesystem.glob(path))]


def resolve_path(path: str) -> str:
    """Return a name that is equal for every path of one local file. A URL is returned unchanged."""
    path = path.removeprefix("file://")
    return path if is_url(path) else str(Path(path).resolve())


def get_base_name(path: str) -> PurePath:
    """Return the last component of a path or a URL, without any query.

    >>> get_base_name("https://me:secret@host/store/a.root?authz=token").name
    'a.root'
    """
    return PurePath(PurePath(redact_path(path)).name)


def open_binary(path: str, compression: str | None = None) -> IO[bytes]:
    """Open a path or a URL for reading. Unlike `fsspec.open`, it takes `::` and `*` in a local name literally."""
    filesystem, name = fsspec.url_to_fs(path) if is_url(path) else (fsspec.filesystem("file"), path)
    return filesystem.open(name, compression=compression)


def get_modification_key(path: str) -> str:
    """Return what the file system knows of a file's version, such as its size and modification time."""
    if not is_url(path := resolve_path(path)):
        status = Path(path).stat()
        return f"{status.st_size} {status.st_mtime_ns}"
    if path.startswith(("http://", "https://")):
        return ""  # fsspec's key is only a hash of the URL, which changes with its token
    filesystem, name = fsspec.url_to_fs(path)
    return filesystem.ukey(name)
