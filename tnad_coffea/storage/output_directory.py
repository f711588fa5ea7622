"""An output directory: it holds one run, whole, and a command never overwrites a file there that it did not write.

A directory that is marked as blinded holds nothing unblinded at any time. So files are rendered in the system's
temporary directory, and the old outputs are withdrawn before the new ones are copied in.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import filelock
import platformdirs

from tnad_coffea.atomic_write import (
    STAGING_PREFIX,
    annotate_write_errors,
    list_files,
    remove_staging_directories,
    validate_writable,
)
from tnad_coffea.digests import compute_digest
from tnad_coffea.errors import OutputError
from tnad_coffea.storage.manifest import (
    COMMAND_FILES,
    DERIVED_COMMANDS,
    BlindingState,
    Command,
    Manifest,
    compute_checksum,
    compute_run_id,
    get_manifest_path,
    read_manifest,
    write_manifest,
)

LOCK_NAME = ".tnad.lock"
LOCK_TIMEOUT_SECONDS = 3.0  # long enough for another command to finish replacing its files
UNBLINDED_CHECKPOINTS = ".resume-unblinded"
NESTED_PATTERNS = ("*/", "*/*/")  # how deep other commands' outputs are searched for


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold `directory` against other commands. It is created, and removed again if the block leaves it empty.

    Raises:
        OutputError: if it cannot be written, or another command holds it.
    """
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    lock = filelock.FileLock(directory / LOCK_NAME)
    try:
        with annotate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
            except filelock.Timeout:
                raise OutputError(
                    f"Another tnad command is writing to {directory}. Wait for it, or choose another output with -o."
                ) from None
        try:
            remove_staging_directories(directory)
            yield
        finally:
            (directory / LOCK_NAME).unlink(missing_ok=True)
            lock.release()
    finally:
        _remove_empty_directories(created)


@contextmanager
def render_outputs(output: Path) -> Iterator[Path]:
    """Yield a private temporary directory for the files that will go to `output`, which an `OutputError` names."""
    with annotate_write_errors(output), TemporaryDirectory(prefix="tnad-") as name:
        yield Path(name)


class SourceRun(NamedTuple):
    """The run that a derived output was made from."""

    directory: Path
    run_id: str | None

    @classmethod
    def from_directory(cls, directory: Path) -> SourceRun:
        """Return the run that `directory` holds now."""
        return cls(directory, compute_run_id(directory))


@dataclass(frozen=True)
class OutputDirectory:
    """One command's outputs in one directory. Change them only under `lock_directory`."""

    path: Path
    command: Command

    def validate_output(self, blinding: BlindingState, new_names: Iterable[str] = ()) -> None:
        """Raise `OutputError` if new outputs would replace a file of the user's, or put unblinded data among blinded.

        Args:
            blinding: the state of the new outputs.
            new_names: their figures, once those are known.
        """
        validate_writable(self.path)
        names = COMMAND_FILES[self.command]
        own_files = self._read_own_manifest().files
        for name in (names.summary, names.page, *names.others, *new_names):
            if name not in own_files and (self.path / name).exists(follow_symlinks=False):
                raise OutputError(
                    f"{self.path / name} was not written by tnad {self.command}, and would be overwritten. "
                    "Move it, or choose another output with -o."
                )
        for outputs in (self, *self._find_derived_outputs()):
            outputs._validate_unmodified()
        if blinding == "unblinded" and (parent := self._find_blinded_run(include_own=self.command != "run")):
            raise OutputError(
                f"{self.path} would hold unblinded data within {parent}, which is marked as blinded. "
                "Choose an output outside it with -o."
            )
        if blinding == "blinded" and self.command == "run" and (other := self._find_unrelated_unblinded_outputs()):
            raise OutputError(
                f"{self.path} would be marked as blinded, but {other.path} holds an unblinded tnad {other.command}. "
                "Move that, or choose another output with -o."
            )

    def replace_files(self, rendered_directory: Path, blinding: BlindingState, run_id: str | None = None) -> None:
        """Replace the outputs by the files of `rendered_directory`. A new run also removes its derived outputs.

        If copying fails, the old outputs stay. If the process is killed, the summary file is absent until the outputs
        are complete, and the next command removes the rest.
        """
        sources = {path.relative_to(rendered_directory).as_posix(): path for path in list_files(rendered_directory)}
        self.validate_output(blinding, sources)
        manifest = Manifest(
            files={name: [compute_checksum(path)] for name, path in sources.items()}, blinding=blinding, run_id=run_id
        )
        old_manifest = self._read_own_manifest()
        derived_outputs = self._find_derived_outputs()
        names = COMMAND_FILES[self.command]
        with annotate_write_errors(self.path), TemporaryDirectory(prefix=STAGING_PREFIX, dir=self.path) as name:
            staging_directory = Path(name)
            write_manifest(self.path, self.command, _merge_manifests(old_manifest, manifest))
            with _withdraw_files([self.path / names.summary, self.path / names.page], staging_directory):
                shutil.copytree(rendered_directory, staging_directory / "new")
            for derived in derived_outputs:
                derived._remove_files(derived._read_own_manifest())
                get_manifest_path(derived.path, derived.command).unlink(missing_ok=True)
                _remove_empty_directories([derived.path])
            self._remove_files(old_manifest)
            for relative_name in sorted(sources, key=lambda name: name == names.summary):
                (self.path / relative_name).parent.mkdir(exist_ok=True)
                (staging_directory / "new" / relative_name).replace(self.path / relative_name)
            write_manifest(self.path, self.command, manifest)

    def replace_derived_files(self, rendered_directory: Path, blinding: BlindingState, run: SourceRun | None) -> None:
        """Take the locks and call `replace_files`. Raise `OutputError` if an enclosing `run` was replaced."""
        with ExitStack() as locks:
            is_nested = run is not None and self.path.resolve().is_relative_to(run.directory.resolve())
            if run and is_nested:
                locks.enter_context(lock_directory(run.directory))
                if compute_run_id(run.directory) != run.run_id:
                    raise OutputError(f"The run in {run.directory} was replaced meanwhile. Repeat tnad {self.command}.")
            if not (run and self.path.resolve() == run.directory.resolve()):
                locks.enter_context(lock_directory(self.path))
            self.replace_files(rendered_directory, blinding, run.run_id if run else None)

    def get_checkpoint_directory(self, *, unblind: bool) -> Path:
        """Return where a run keeps its checkpoints: the user's cache, if they may not be in this directory."""
        if unblind and self._find_blinded_run(include_own=True):
            return platformdirs.user_cache_path("tnad_coffea") / "resume" / compute_digest(str(self.path.resolve()))
        return self.path / (UNBLINDED_CHECKPOINTS if unblind else ".resume")

    def _read_own_manifest(self) -> Manifest:
        return read_manifest(self.path, self.command)

    def _validate_unmodified(self) -> None:
        for name, checksums in self._read_own_manifest().files.items():
            path = self.path / name
            if path.exists() and not (path.is_file() and compute_checksum(path) in checksums):
                raise OutputError(
                    f"{path} was changed after tnad {self.command} wrote it, and would be lost. "
                    "Move it, or choose another output with -o."
                )

    def _remove_files(self, manifest: Manifest) -> None:
        for name in manifest.files:
            (self.path / name).unlink(missing_ok=True)
        _remove_empty_directories({(self.path / name).parent for name in manifest.files} - {self.path})

    def _find_blinded_run(self, *, include_own: bool) -> Path | None:
        path = self.path.resolve()
        for directory in (*[path] * include_own, *path.parents):
            if (directory / "summary.json").is_file() and read_manifest(directory, "run").blinding == "blinded":
                return directory
        return None

    def _iter_nested_outputs(self) -> Iterator[tuple[OutputDirectory, Manifest]]:
        subdirectories = (path for pattern in NESTED_PATTERNS for path in self.path.glob(pattern))
        for directory in (self.path, *subdirectories):
            if directory != self.path and (directory.is_symlink() or directory.name.startswith(STAGING_PREFIX)):
                continue
            for command in COMMAND_FILES:
                outputs = OutputDirectory(directory, command)
                if outputs != self and (manifest := outputs._read_own_manifest()).files:
                    yield outputs, manifest

    def _find_derived_outputs(self) -> list[OutputDirectory]:
        """Return the outputs in this directory that were made from its run, and that a new run makes obsolete."""
        if self.command != "run":
            return []
        run_id = compute_run_id(self.path)
        return [
            outputs
            for outputs, manifest in self._iter_nested_outputs()
            if outputs.command in DERIVED_COMMANDS
            and (outputs.path == self.path / outputs.command or (run_id and manifest.run_id == run_id))
        ]

    def _find_unrelated_unblinded_outputs(self) -> OutputDirectory | None:
        derived_outputs = self._find_derived_outputs()
        for outputs, manifest in self._iter_nested_outputs():
            if manifest.blinding == "unblinded" and outputs not in derived_outputs:
                return outputs
        return None


@contextmanager
def _withdraw_files(paths: list[Path], staging_directory: Path) -> Iterator[None]:
    """Move those of `paths` that exist into `staging_directory`, and back if the block fails."""
    moves = {path: staging_directory / path.name for path in paths if path.exists()}
    for path, withdrawn in moves.items():
        path.replace(withdrawn)
    try:
        yield
    except BaseException:
        shutil.rmtree(staging_directory / "new", ignore_errors=True)
        for path, withdrawn in moves.items():
            withdrawn.replace(path)
        raise


def _merge_manifests(old: Manifest, new: Manifest) -> Manifest:
    """Return the old manifest, extended by the new files."""
    files = {name: old.files.get(name, []) + new.files.get(name, []) for name in old.files | new.files}
    return old.model_copy(update={"files": files})


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
