"""The HDF5 files of the paper's authors: dijets that are already selected, with no weights and no m_jj."""

from collections.abc import Collection, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import InputError
from tnad_coffea.events.constituents import N_CONSTITUENTS
from tnad_coffea.inputs.open_files import get_open_file
from tnad_coffea.inputs.paths import get_base_name, open_binary
from tnad_coffea.inputs.reader import FileInfo, InputFile
from tnad_coffea.urls import is_url

LATENTS = "latent_space"
CONSTITUENTS = "jetConstituentsList"
MAX_LATENT_DIM = 32


class Hdf5Reader:
    """Reads latents (events, 2, l), or constituents (events, 2, 100, 3) as (pT, Δη, Δφ), hardest first."""

    def accepts_file(self, file: InputFile) -> bool:
        """Return whether the name is that of an HDF5 file."""
        return is_hdf5(file.path)

    def inspect_file(self, file: InputFile) -> FileInfo:
        """Return the number of dijets, and `latents` or `constituents` as the only branch."""
        name, dataset = _find_dataset(file.path)
        if name == LATENTS:
            return FileInfo(len(dataset), ["latents"], is_preselected=True, latent_dim=dataset.shape[2])
        return FileInfo(len(dataset), ["constituents"], is_preselected=True)

    def read_chunk(self, file: InputFile, start: int, stop: int, branches: Collection[str] | None) -> Mapping[str, Any]:
        """Return dijets `start` to `stop`."""
        name, dataset = _find_dataset(file.path)
        dijets = dataset.astype(np.float32)[start:stop]
        if not np.isfinite(dijets).all():
            raise InputError(f"{file.path} has values in {name} that are not finite. Remove those events.")
        return {"latents": dijets} if name == LATENTS else {"constituents": _reorder_constituents(file.path, dijets)}


def is_hdf5(path: str) -> bool:
    """Return whether `path` has the suffix of an HDF5 file."""
    return get_base_name(path).suffix.lower() in (".h5", ".hdf5")


def open_hdf5_file(path: str) -> h5py.File:
    """Return the open HDF5 file at `path`. It stays open until this thread opens another."""
    return get_open_file(path, _open_file)


def is_latent_array(dijets: NDArray[np.float32]) -> bool:
    """Return whether `dijets` are latents (events, 2, l), and not constituents (events, 2, 100, 3)."""
    return dijets.ndim == 3


def _open_file(path: str) -> h5py.File:
    return h5py.File(open_binary(path) if is_url(path) else path)


def _find_dataset(path: str) -> tuple[str, h5py.Dataset]:
    file = open_hdf5_file(path)
    name = next((name for name in (LATENTS, CONSTITUENTS) if isinstance(file.get(name), h5py.Dataset)), None)
    if name is None:
        raise InputError(
            f"{path} has neither {LATENTS} nor {CONSTITUENTS}, and is not an LHC Olympics file. "
            "docs/running.md lists the formats."
        )
    dataset = file[name]
    shapes = [(2, size) for size in range(1, MAX_LATENT_DIM + 1)] if name == LATENTS else [(2, N_CONSTITUENTS, 3)]
    if (dataset.shape or ())[1:] not in shapes or dataset.dtype.kind != "f":
        expected = f"(N, 2, l) with l up to {MAX_LATENT_DIM}" if name == LATENTS else f"(N, 2, {N_CONSTITUENTS}, 3)"
        raise InputError(f"{path}: {name} is {dataset.dtype} of shape {dataset.shape}. It must be floats, {expected}.")
    return name, dataset


def _reorder_constituents(path: str, stored: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert from (Δη, Δφ, pT) in any order."""
    pt = stored[..., 2:]
    if (pt < 0).any():
        raise InputError(f"{path} has a negative pT. The features of {CONSTITUENTS} must be (Δη, Δφ, pT), in GeV.")
    dijets = np.roll(stored, 1, axis=-1) * (pt > 0)
    is_unsorted = (np.diff(pt, axis=2) > 0).any(axis=(2, 3))
    order = np.argsort(-pt[is_unsorted], axis=1, kind="stable")
    dijets[is_unsorted] = np.take_along_axis(dijets[is_unsorted], order, axis=1)
    return dijets
