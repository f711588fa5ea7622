"""Finished stages of a study, cached on disk so that an interrupted or extended study computes only what is missing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from tnad_coffea.atomic_write import stage_output
from tnad_coffea.digests import compute_digest
from tnad_coffea.models.autoencoder import Autoencoder
from tnad_coffea.models.conv_encoder import ConvEncoder
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.models.serialisation import load_pytree, save_pytree
from tnad_coffea.settings import Settings
from tnad_coffea.study.results import FORMAT_VERSION


@dataclass(frozen=True)
class StudyCheckpointStore:
    """A directory of files, each named after a digest of its cache key. An unreadable file is recomputed."""

    directory: Path

    def load_or_compute_result[S: Settings](self, result_type: type[S], cache_key: Any, compute: Callable[[], S]) -> S:
        """Return the result stored under `cache_key`, or else call `compute` and store what it returns."""
        path = self._get_path(result_type.__name__, cache_key, ".json")
        with suppress(FileNotFoundError, ValueError):
            return result_type.model_validate_json(path.read_bytes())
        result = compute()
        with stage_output(self.directory) as staging_directory:
            (staging_directory / path.name).write_text(result.model_dump_json(), encoding="utf-8")
        return result

    def load_or_train_autoencoder(
        self, latent_dim: int, cache_key: Any, train: Callable[[], tuple[Autoencoder, FitRecord]]
    ) -> tuple[Autoencoder, FitRecord]:
        """Return the autoencoder stored under `cache_key`, or else call `train` and store what it returns."""
        path = self._get_path("Autoencoder", cache_key, ".safetensors")
        with suppress(FileNotFoundError, KeyError, ValueError):
            template = jax.eval_shape(lambda key: Autoencoder(key, ConvEncoder(key, latent_dim)), jax.random.key(0))
            autoencoder, metadata = load_pytree(path, template)
            return autoencoder, FitRecord.model_validate_json(metadata["fit"])
        autoencoder, record = train()
        save_pytree(path, autoencoder, {"fit": record.model_dump_json()})
        return autoencoder, record

    def _get_path(self, prefix: str, cache_key: Any, suffix: str) -> Path:
        return self.directory / f"{prefix}-{compute_digest(FORMAT_VERSION, cache_key)}{suffix}"
