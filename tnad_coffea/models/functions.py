"""The user's functions inside models. A model file holds a function's registered name, never its code."""

from collections.abc import Callable, Mapping
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.errors import InputError, UnknownComponentError
from tnad_coffea.registry import Registry

ArrayFunction = Callable[[ak.Array], Any]

FUNCTIONS = Registry[ArrayFunction]("function", "Call register_function first, as docs/extending.md shows.")


def register_function(name: str, function: ArrayFunction) -> None:
    """Let models that call `function` be saved and loaded. Call this in every process that does either."""
    FUNCTIONS.register(name, function)


def find_registered_name[T](registry: Mapping[str, T], component: T, kind: str) -> str:
    """Return the name of exactly this class or function. Raises `UnknownComponentError` if it has none."""
    for name, registered in registry.items():
        if registered is component:
            return name
    raise UnknownComponentError(
        f"The {kind} {getattr(component, '__name__', component)} is not registered, so its model cannot be saved. "
        f"Call register_{kind} first, as docs/extending.md shows."
    )


def convert_to_floats(values: Any, shape: tuple[int, ...], source: str) -> NDArray[np.float64]:
    """Return a user's awkward or NumPy `values` with NaN for None. Raises `InputError` unless they have `shape`."""
    try:
        array = np.ma.filled(np.ma.asarray(ak.to_numpy(values), np.float64), np.nan)
    except (ValueError, TypeError) as error:
        raise InputError(f"{source} must give numbers of shape {shape}. See docs/extending.md.") from error
    if array.shape != shape:
        raise InputError(f"{source} must give numbers of shape {shape}, not {array.shape}. See docs/extending.md.")
    return array
