"""Event weights, rescaled to the effective size of their sample."""

import numpy as np
from numpy.typing import NDArray


def compute_effective_size(weight: NDArray[np.float64]) -> float:
    """Return Kish's (Σw)²/Σw², the number of unweighted events that would measure a mean with the same variance.

    The result is 0 if there are no events, or if Σw is not positive.

    >>> compute_effective_size(np.array([2.0, 2.0, 2.0]))
    3.0
    """
    if not weight.any():
        return 0.0
    return float(max(weight.sum(), 0) ** 2 / np.sum(weight**2))


def compute_effective_weights(weight: NDArray[np.float64], bins: NDArray[np.int64]) -> NDArray[np.float64]:
    """Rescale the weights in each bin so that they sum to that bin's effective size.

    This preserves every distribution within a bin, removes the spectrum across bins, and lets samples of any
    normalisation be concatenated. Unweighted events keep a weight of 1. A bin whose sum is not positive gets 0.

    Args:
        weight: (events,).
        bins: (events,), each event's non-negative bin index.
    """
    weight_sums = np.maximum(np.bincount(bins, weight), 0)
    square_sums = np.bincount(bins, weight**2)
    scale = np.divide(weight_sums, square_sums, out=np.zeros(len(weight_sums)), where=square_sums > 0)
    return weight * scale[bins]


def compute_bin_index(x: NDArray[np.floating], width: float) -> NDArray[np.int64]:
    """Return the index of each non-negative `x` among bins of this `width` that start at 0."""
    return (x / width).astype(np.int64)
