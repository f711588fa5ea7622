"""Pytrees of arrays in safetensors files. An array's name is its path in the tree. Reading never runs code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from tnad_coffea.atomic_write import stage_output

Arrays = Mapping[str, NDArray[Any]]


def save_pytree(path: Path, tree: Any, metadata: dict[str, str]) -> None:
    """Write the leaves of `tree` and `metadata` to `path`, atomically."""
    content = safetensors.numpy.save(dict(flatten_pytree(tree)), metadata)
    with stage_output(path.parent) as staging_directory:
        (staging_directory / path.name).write_bytes(content)


def load_pytree[Tree](path: Path, template: Tree) -> tuple[Tree, dict[str, str]]:
    """Read what `save_pytree` wrote.

    Args:
        path: the file.
        template: a pytree with the expected structure and shapes, such as one from `jax.eval_shape`.

    Returns:
        The tree, with NumPy arrays as its leaves, and the metadata.

    Raises:
        FileNotFoundError: if there is no such file.
        ValueError: if the file is not safetensors, or does not match `template`.
    """
    return fill_pytree(template, read_arrays(path)), read_metadata(path)


def read_arrays(path: Path) -> Arrays:
    """Return a file's arrays by name. Raises `ValueError` if it is not safetensors."""
    with _open_safetensors(path) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118, not a mapping


def read_metadata(path: Path) -> dict[str, str]:
    """Return a file's metadata, without reading its arrays. Raises `ValueError` if it is not safetensors."""
    with _open_safetensors(path) as file:
        return file.metadata() or {}


@contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from error


def flatten_pytree(tree: Any) -> Arrays:
    """Return the leaves of `tree` by name.

    >>> list(flatten_pytree({"layer": [np.zeros(2), np.ones(3)]}))
    ['layer.0', 'layer.1']
    """
    return {_format_key_path(keys): np.asarray(leaf, order="C") for keys, leaf in jax.tree.leaves_with_path(tree)}


def fill_pytree[Tree](template: Tree, arrays: Arrays) -> Tree:
    """Return `template` with each leaf replaced by the array of its name.

    Raises:
        ValueError: if an array is missing, has another shape than its leaf, or is not finite.
    """

    def get_array(keys: tuple[Any, ...], leaf: Any) -> NDArray[Any]:
        name = _format_key_path(keys)
        array = arrays.get(name)
        if array is None or array.shape != np.shape(leaf) or not np.isfinite(array).all():
            raise ValueError(f"{name} is not a finite array of shape {np.shape(leaf)}")
        return array

    return jax.tree.map_with_path(get_array, template)


def _format_key_path(keys: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")
