"""The record of which files in a directory a command wrote, so that it replaces those and no others."""

import hashlib
import json
import re
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

import pydantic

from tnad_coffea.atomic_write import stage_output
from tnad_coffea.results.run import Results

Command = Literal["run", "hunt", "scan", "export", "study"]
DERIVED_COMMANDS = ("hunt", "scan", "export")
"""Those that read a run's directory, and by default write to a subdirectory of their own name."""
BlindingState = Literal["blinded", "unblinded", "no_data"]


class CommandFiles(NamedTuple):
    """The names that a command writes, besides its figures."""

    summary: str
    """The JSON file whose presence marks the outputs as complete."""
    page: str
    others: tuple[str, ...] = ()


COMMAND_FILES: dict[Command, CommandFiles] = {
    "run": CommandFiles("summary.json", "report.html", ("histograms.root", "results.zip", "dijets.parquet")),
    "hunt": CommandFiles("hunt.json", "hunt.html"),
    "scan": CommandFiles("scan.json", "scan.html"),
    "export": CommandFiles("export.json", "hepdata/submission.yaml"),
    "study": CommandFiles("study.json", "study.html"),
}
# Bytes that are in each kind of file as this package writes it.
_SIGNATURES = {
    ".html": b"tnad_coffea ",
    ".root": b"cutflow_counts",
    ".yaml": b"tnad_coffea",
    ".zip": b"results.json",
    ".parquet": b"tnad_coffea",
}


class Manifest(pydantic.BaseModel):
    """One command's outputs in one directory."""

    format_version: int = 2
    files: dict[str, list[str]] = {}
    """Relative paths, each with its SHA-256. While outputs are being replaced, both the old and the new one."""
    blinding: BlindingState = "no_data"
    run_id: str | None = None
    """For one of `DERIVED_COMMANDS`, `compute_run_id` of the run that it was made from."""

    @pydantic.field_validator("files")
    @classmethod
    def _validate_relative_paths(cls, files: dict[str, list[str]]) -> dict[str, list[str]]:
        if any(PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts for name in files):
            raise ValueError("a path is outside the directory")
        return files


def get_blinding_state(results: Results) -> BlindingState:
    """Return the state of any output that is made from `results`."""
    if not results.get_dataset_names("data"):
        return "no_data"
    return "blinded" if results.blinded else "unblinded"


def get_manifest_path(directory: Path, command: Command) -> Path:
    """Return where the manifest of `command` is stored."""
    return directory / f".tnad.{command}.json"


def read_manifest(directory: Path, command: Command) -> Manifest:
    """Return the stored manifest or, where there is none, as in format 1, the one that the files themselves imply."""
    try:
        return Manifest.model_validate_json(get_manifest_path(directory, command).read_bytes())
    except OSError, ValueError:
        return _infer_manifest(directory, command)


def write_manifest(directory: Path, command: Command, manifest: Manifest) -> None:
    """Store `manifest` atomically."""
    with stage_output(directory) as staging_directory:
        get_manifest_path(staging_directory, command).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_run_id(directory: Path) -> str | None:
    """Return what identifies the run in `directory`; None if there is none."""
    path = directory / COMMAND_FILES["run"].summary
    return compute_checksum(path) if path.is_file() else None


def _infer_manifest(directory: Path, command: Command) -> Manifest:
    names = COMMAND_FILES[command]
    try:
        summary = json.loads((directory / names.summary).read_bytes())
        is_ours = "tnad_coffea_version" in summary or "tnad-coffea" in summary["versions"]
    except OSError, ValueError, KeyError, TypeError:
        is_ours = False
    if not is_ours:
        return Manifest()
    paths = [directory / names.summary]
    for path in (directory / name for name in (names.page, *names.others)):
        if path.is_file() and _SIGNATURES[path.suffix] in (content := path.read_bytes()):
            stems = re.findall(rb"<code>figures/([\w.-]+)\.pdf</code>", content) if path.suffix == ".html" else []
            figures = [directory / f"figures/{stem.decode()}.{suffix}" for stem in stems for suffix in ("pdf", "png")]
            paths += [path, *filter(Path.is_file, figures)]
    has_data = summary.get("source") == "data" or summary.get("reach_source") == "data"
    has_data |= any(dataset["role"] == "data" for dataset in summary.get("datasets", {}).values())
    return Manifest(
        files={path.relative_to(directory).as_posix(): [compute_checksum(path)] for path in paths},
        blinding="blinded" if summary.get("blinded") else "unblinded" if has_data else "no_data",
    )
