"""A fit's state after its last epoch, on disk, so that an interrupted training resumes. Loading never runs code."""

import json
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tnad_coffea.atomic_write import stage_output
from tnad_coffea.digests import compute_digest
from tnad_coffea.execution import checkpoints

# A context variable, since a recipe stands between the command and its fits, and its signature is public.
_directory = ContextVar[Path | None]("fit_checkpoint_directory", default=None)


@contextmanager
def resume_fits(directory: Path | None) -> Iterator[None]:
    """Within the block, each fit of a single network saves its state in `directory`, and resumes from there."""
    token = _directory.set(directory)
    try:
        yield
    finally:
        _directory.reset(token)


@dataclass
class FitCheckpoint:
    """The file of one fit."""

    path: Path
    next_save_time: float = -np.inf

    @classmethod
    def find(cls, *inputs: Any) -> FitCheckpoint | None:
        """Return the checkpoint of the fit that these `inputs` determine; None outside `resume_fits`."""
        directory = _directory.get()
        return cls(directory / (compute_digest(*inputs) + checkpoints.SUFFIX)) if directory else None

    def load_state[Tree](self, template: Tree) -> tuple[Tree, dict[str, Any]] | None:
        """Return the saved pytree, in the structure of `template`, and its metadata; None if missing or damaged."""
        template_leaves, structure = jax.tree.flatten(template)
        try:
            with self.path.open("rb") as file, np.load(file) as arrays:
                leaves = [arrays[f"arr_{index}"] for index in range(len(template_leaves))]
                return jax.tree.unflatten(structure, leaves), json.loads(arrays["metadata"].item())
        except OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile:
            return None

    def save_state(self, tree: Any, metadata: dict[str, Any], *, force: bool) -> None:
        """Save a pytree and its JSON `metadata`, unless the last save was too recent and `force` is not set."""
        if time.monotonic() < self.next_save_time and not force:
            return
        with (
            stage_output(self.path.parent) as staging_directory,
            (staging_directory / self.path.name).open("wb") as file,
        ):
            np.savez(file, *jax.tree.leaves(tree), metadata=json.dumps(metadata))
        self.next_save_time = time.monotonic() + checkpoints.MIN_SAVE_INTERVAL_SECONDS
