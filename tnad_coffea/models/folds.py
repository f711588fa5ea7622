"""Assign collision events to the folds of a cross-fitted calibration."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

FoldScheme = Literal["hash", "event_number"]
"""`event_number`, the number modulo the fold count, is how models of format 1 were fitted."""


def assign_folds(event_ids: NDArray[np.uint64], fold_count: int, scheme: FoldScheme = "hash") -> NDArray[np.int64]:
    """Return each event's fold, from its run, luminosityBlock and event number (events, 3).

    Stored models depend on the result, so it must never change.

    >>> assign_folds(np.array([[1, 1, 10], [1, 1, 20], [1, 2, 20]], np.uint64), 5).tolist()
    [3, 2, 2]
    """
    if np.ndim(event_ids) != 2 or np.shape(event_ids)[1] != 3:
        raise ValueError(f"event_ids must have shape (events, 3), not {np.shape(event_ids)}.")
    run, luminosity_block, event = np.asarray(event_ids, np.uint64).T
    if scheme == "hash":
        event = hash_integers(hash_integers(hash_integers(run) ^ luminosity_block) ^ event)
    return (event % np.uint64(fold_count)).astype(np.int64)


def hash_integers(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the output of the SplitMix64 generator whose state is each of `values`."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
