"""The rows that a fit keeps of its events, and a uniform draw from them that is the same in any order of addition."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pydantic
from coffea.processor import accumulate
from numpy.typing import NDArray

from tnad_coffea.analysis.normalisation import Normalisation

SUBSAMPLING_SLACK = 1.2  # a sum is subsampled only once it exceeds the bound by this factor


class RowOrigin(NamedTuple):
    """The file that some rows are from."""

    sequence_number: int
    dataset: str
    path: str


class SamplePart(NamedTuple):
    """Some of one file's events, in order."""

    origin: RowOrigin
    arrays: Sequence[NDArray[Any]]
    """A random priority, the weight, the identifiers, and then the requested columns. A draw keeps low priorities."""


class _Header(pydantic.BaseModel):
    origins: list[RowOrigin]
    array_count: int
    normalisations: dict[str, Normalisation]
    max_events: int | None


@dataclass(frozen=True)
class SampleRows:
    """The result of one chunk, or the sum of several."""

    parts: tuple[SamplePart, ...]
    row_count: int
    normalisations: dict[str, Normalisation]
    """By dataset; empty for preselected dijets."""
    max_events: int | None

    def __add__(self, other: Self) -> Self:
        normalisations = accumulate([other.normalisations], dict(self.normalisations))
        total = type(self)(self.parts + other.parts, self.row_count + other.row_count, normalisations, self.max_events)
        return total.subsample(SUBSAMPLING_SLACK)

    def subsample(self, slack: float = 1) -> Self:
        """Return the `max_events` rows with the lowest priorities, if there are more than that times `slack`."""
        if not self.max_events or self.row_count <= slack * self.max_events:
            return self
        priorities = np.concatenate([part.arrays[0] for part in self.parts])
        threshold = np.partition(priorities, self.max_events - 1)[self.max_events - 1]
        parts = []
        for origin, arrays in self.parts:
            is_kept = arrays[0] <= threshold
            parts.append(SamplePart(origin, [array[is_kept] for array in arrays]))
        return replace(self, parts=tuple(parts), row_count=self.max_events)

    def to_arrays(self) -> dict[str, Any]:
        """Return the rows as named arrays, and a JSON header."""
        sizes = Counter[RowOrigin]()  # a file's parts are consecutive
        for part in self.parts:
            sizes[part.origin] += len(part.arrays[0])
        header = _Header(
            origins=list(sizes),
            array_count=len(self.parts[0].arrays),
            normalisations=self.normalisations,
            max_events=self.max_events,
        )
        arrays = {str(index): array for index, array in enumerate(concatenate_parts(self.parts))}
        return {"header": header.model_dump_json(), "sizes": list(sizes.values())} | arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        """Invert `to_arrays`."""
        header = _Header.model_validate_json(arrays["header"].item())
        *boundaries, row_count = np.cumsum(arrays["sizes"]).tolist()
        pieces = [np.split(arrays[str(index)], boundaries) for index in range(header.array_count)]
        parts = tuple(SamplePart(origin, rest) for origin, *rest in zip(header.origins, *pieces, strict=True))
        return cls(parts, row_count, header.normalisations, header.max_events)


def concatenate_parts(parts: Sequence[SamplePart]) -> list[NDArray[Any]]:
    """Return each of the parts' arrays, joined in order."""
    return [np.concatenate(arrays) for arrays in zip(*(part.arrays for part in parts), strict=True)]
