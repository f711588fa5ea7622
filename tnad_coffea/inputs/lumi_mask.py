"""Golden JSON: the luminosity blocks that are certified for analysis."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pydantic
from numpy.typing import NDArray

from tnad_coffea.errors import ConfigError
from tnad_coffea.settings import format_validation_error

_UInt32 = Annotated[int, pydantic.Field(ge=0, lt=2**32)]
_GOLDEN_JSON = pydantic.TypeAdapter(dict[_UInt32, list[tuple[_UInt32, _UInt32]]])


@dataclass(frozen=True, eq=False)
class LumiMask:
    """Held as arrays, so that workers need no copy of the file.

    Ranges may overlap and be in any order. coffea's class silently drops blocks in that case.
    """

    first_blocks: NDArray[np.uint64]
    last_blocks: NDArray[np.uint64]
    """The ends of the ranges, as run × 2³² + block, each sorted."""

    @classmethod
    def from_json(cls, path: str | Path) -> Self:
        """Read a golden JSON, or raise `ConfigError`."""
        try:
            runs = _GOLDEN_JSON.validate_json(Path(path).read_text(encoding="utf-8-sig"))
            ends = np.array([[run << 32 | end for end in pair] for run in runs for pair in runs[run]], np.uint64)
            if not len(ends) or (ends[:, 0] > ends[:, 1]).any():
                raise ValueError("it is empty, or a range stops before it starts")
        except (OSError, ValueError) as error:
            cause = format_validation_error(error) if isinstance(error, pydantic.ValidationError) else error
            raise ConfigError(
                f'{path} cannot be read as a golden JSON ({cause}). Its form is {{"run": [[first, last], ...]}}.'
            ) from error
        return cls(*np.sort(ends.T))

    def __call__(self, run: NDArray[np.uint64], block: NDArray[np.uint64]) -> NDArray[np.bool_]:
        """Return whether each luminosity `block` of its `run` is certified."""
        key = run << np.uint64(32) | block
        return np.searchsorted(self.first_blocks, key, "right") > np.searchsorted(self.last_blocks, key, "left")
