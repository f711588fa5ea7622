"""Cache keys: a hash of everything that a result depends on."""

import dataclasses
import hashlib
import json
from importlib.metadata import version
from typing import Any

import numpy as np
import pydantic

RELEASE = version("tnad-coffea")


def compute_digest(*parts: Any) -> str:
    """Return a hash of settings, models, arrays and plain values, and of this release. It is equal in every process.

    Raises:
        TypeError: if a part holds a function or another object whose content cannot be hashed.
    """
    text = json.dumps([RELEASE, *parts], default=_to_builtin_types)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _to_builtin_types(value: Any) -> Any:
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [type(value).__name__, *(getattr(value, field.name) for field in dataclasses.fields(value))]
    array = np.asarray(value)
    if array.dtype == object:
        raise TypeError(f"{type(value).__name__} has no stable hash")
    return [str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
