"""Write files so that a failure leaves none half-written."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tnad_coffea.errors import OutputError

STAGING_PREFIX = ".tnad-"


@contextmanager
def annotate_write_errors(output: Path) -> Iterator[None]:
    """Turn an `OSError` into an `OutputError` that names `output`, and not some temporary file."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise OutputError(f"Cannot write {output} ({cause}). Fix that, or choose another output with -o.") from error


@contextmanager
def stage_output(directory: Path, output: Path | None = None) -> Iterator[Path]:
    """Yield a temporary directory whose files move into `directory` if the block succeeds.

    Args:
        directory: created if necessary. Files in it that the block did not write are unchanged.
        output: the path that an `OutputError` names; by default `directory`.
    """
    with annotate_write_errors(output or directory):
        existing_parent = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        with TemporaryDirectory(prefix=STAGING_PREFIX, dir=existing_parent) as name:
            staging_directory = Path(name)
            yield staging_directory
            targets = {path: directory / path.relative_to(staging_directory) for path in list_files(staging_directory)}
            for target in targets.values():
                target.parent.mkdir(parents=True, exist_ok=True)
            for path, target in targets.items():
                path.replace(target)


def validate_writable(directory: Path, output: Path | None = None) -> None:
    """Raise `OutputError` now, before the work, if `stage_output` would fail afterwards."""
    with stage_output(directory, output):
        pass


def list_files(directory: Path) -> list[Path]:
    """Return the files at any depth below `directory`, sorted."""
    return sorted(path for path in directory.rglob("*") if path.is_file())


def remove_staging_directories(directory: Path) -> None:
    """Remove what a killed `stage_output` left in `directory`. The caller must know that none is in progress."""
    for path in directory.glob(f"{STAGING_PREFIX}*/"):
        shutil.rmtree(path)
