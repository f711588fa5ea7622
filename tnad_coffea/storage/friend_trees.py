"""Write a friend tree for each input file."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import uproot

from tnad_coffea.analysis.friend_rows import FRIEND_BRANCH_TYPES, FriendRowBuilder
from tnad_coffea.analysis.planning import inspect_datasets, validate_whole_events
from tnad_coffea.atomic_write import stage_output
from tnad_coffea.digests import compute_digest
from tnad_coffea.errors import OutputError
from tnad_coffea.execution.engine import Engine
from tnad_coffea.inputs.filesets import Dataset, validate_disjoint_files
from tnad_coffea.inputs.paths import get_base_name
from tnad_coffea.inputs.reader import InputFile
from tnad_coffea.inputs.sources import Source
from tnad_coffea.names import make_safe_names
from tnad_coffea.urls import redact_path

FORMAT_VERSION = 1
HEADER_KEY = "tnad_coffea"


def write_friend_trees(
    builder: FriendRowBuilder, filesets: Sequence[Sequence[Dataset]], engine: Engine, output_directory: Path
) -> dict[str, Path]:
    """Write each file's friend, whole whatever its steps, and return the friends' paths by input.

    A friend whose input, model and settings are unchanged is kept.

    Raises:
        OutputError: if a friend's path holds any file but the friend of one of these inputs.
    """
    for datasets in filesets:
        validate_disjoint_files(datasets)
    owners = {InputFile(file.path, file.tree): x for datasets in filesets for x in datasets for file in x.files}
    targets = dict(zip(owners, _assign_paths(list(owners), output_directory), strict=True))
    single_files = [replace(dataset, files=(file,)) for file, dataset in owners.items()]
    inspections = inspect_datasets(engine, single_files, builder.inputs, counts_events=False)
    sources = [inspection.source for inspection in inspections]
    validate_whole_events(sources)
    job_digest = _compute_job_digest(builder)
    headers = {source: _build_header(source, job_digest) for source in sources}
    outdated = [source for source in sources if _read_header(targets[source.file]) != headers[source]]
    if len(outdated) < len(sources):
        engine.on_progress("files resumed", len(sources) - len(outdated), len(sources))
    for source, chunks in engine.map_chunks(lambda _, events: builder(events), builder.branches, outdated):
        target = targets[source.file]
        with (
            engine.handle_bad_file(source.dataset, source.file),
            stage_output(output_directory, target) as staging_directory,
            (staging_directory / target.name).open("w+b") as stream,
            uproot.recreate(stream) as file,
        ):
            tree = file.mktree("Events", FRIEND_BRANCH_TYPES)  # plain assignment would write an RNTuple
            for rows in chunks:
                if rows:
                    tree.extend(rows)
            file[HEADER_KEY] = json.dumps(headers[source])
    for file, dataset in owners.items():
        skipped = engine.skipped_files.get((dataset.name, file.path))
        if skipped and targets[file].exists():
            reason = f"{skipped.reason} {targets[file]} is from an earlier run, and may be out of date."
            engine.skipped_files[dataset.name, file.path] = skipped._replace(reason=reason)
    written = {file.path: target for file, target in targets.items() if not engine.is_skipped(file)}
    engine.validate_some_remain(written)
    return written


def _assign_paths(files: list[InputFile], output_directory: Path) -> list[Path]:
    """Return each input's stem, numbered if stems collide. An existing friend keeps its input, whatever their order."""
    inputs = [redact_path(file.path) for file in files]
    stems = make_safe_names(get_base_name(path).stem for path in inputs)
    paths = [output_directory / f"{stem}.root" for stem in stems]
    for path in [path for path in paths if path.exists(follow_symlinks=False)]:
        owner = (_read_header(path) or {}).get("input")
        if owner not in inputs:
            content = f"is the friend of {owner}" if owner else "is not a friend tree"
            raise OutputError(f"{path} {content}, and would be overwritten. Choose another -o, or delete it.")
        index = paths.index(path)
        owner_index = index if inputs[index] == owner else inputs.index(owner)
        paths[index], paths[owner_index] = paths[owner_index], paths[index]
    return paths


def _compute_job_digest(builder: FriendRowBuilder) -> str:
    try:
        return compute_digest(builder)
    except TypeError:  # the model calls the user's own function, which may have changed
        return uuid.uuid4().hex


def _build_header(source: Source, job_digest: str) -> dict[str, Any]:
    dataset = source.dataset
    dataset_key = dataset.metadata.role, str(dataset.user_metadata.get("year"))
    return {
        "format_version": FORMAT_VERSION,
        "input": redact_path(source.file.path),
        "job": compute_digest(job_digest, source.file.tree, source.fingerprint, dataset_key),
    }


def _read_header(path: Path) -> dict[str, Any] | None:
    """Return what a friend tree was made from; None for any other file, or for none."""
    try:
        with path.open("rb") as stream, uproot.open(stream) as file:
            return json.loads(str(file[HEADER_KEY]))
    except OSError, ValueError, KeyError:
        return None
