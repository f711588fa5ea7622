"""Coarser bins for one-dimensional histograms, and their contents as densities."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import hist
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tnad_coffea.results.run import Hist

OUTER_QUANTILE = 2e-4  # at each end of a distribution, excluded from `compute_central_edges`


class BinContents(NamedTuple):
    """Scaled bin contents, and their standard errors."""

    values: NDArray[np.float64]
    errors: NDArray[np.float64]


def merge_bins(histogram: Hist, edges: ArrayLike) -> Hist:
    """Return `histogram` on `edges`, a subset of its own. Contents outside them move to the flow bins."""
    indices = np.searchsorted(histogram.axes[0].edges, edges)
    cropped = histogram[int(indices[0]) : int(indices[-1])]
    return cropped[:: hist.rebin(groups=np.diff(indices).tolist())]


def compute_logarithmic_edges(histogram: Hist, bin_count: int) -> NDArray[np.float64]:
    """Return the edges of `histogram` that are nearest to `bin_count` logarithmic bins over its filled range.

    An empty histogram gives one bin over the whole axis.
    """
    edges = histogram.axes[0].edges
    filled_indices = np.flatnonzero(histogram.variances())
    if not len(filled_indices):
        return edges[[0, -1]]
    target_edges = np.geomspace(edges[filled_indices[0]], edges[filled_indices[-1] + 1], bin_count + 1)
    nearest_indices = np.abs(edges - target_edges[:, None]).argmin(axis=1)
    return np.unique(edges[nearest_indices])


def compute_central_edges(histograms: Sequence[Hist], bin_count: int) -> NDArray[np.float64]:
    """Return a subset of the edges that `histograms` share: at most `bin_count` bins that span the bulk of each.

    If all are empty, the bins span the whole axis.
    """
    edges = histograms[0].axes[0].edges
    # Standard errors, since the yields of a weighted sample may be negative.
    shapes = [np.sqrt(histogram.variances()) for histogram in histograms if histogram.variances().any()]
    cdfs = [np.cumsum(shape) / shape.sum() for shape in shapes]
    start = min((np.searchsorted(cdf, OUTER_QUANTILE) for cdf in cdfs), default=0)
    stop = max((np.searchsorted(cdf, 1 - OUTER_QUANTILE) + 1 for cdf in cdfs), default=len(edges) - 1)
    step = ceil((stop - start) / bin_count)
    indices = np.minimum(np.arange(start, stop + step, step), len(edges) - 1)
    return edges[np.unique(indices)]


def compute_density(histogram: Hist, unit_width: float) -> BinContents:
    """Return each bin's yield for every `unit_width` of its axis."""
    return _scale_contents(histogram, unit_width / histogram.axes[0].widths)


def compute_fractions(histogram: Hist, total: Hist | None = None) -> BinContents | None:
    """Return each bin's yield as a fraction of the sum of `total`, which is `histogram` itself by default.

    The sum includes the flow bins. The result is None if it is not positive.
    """
    total_yield = (histogram if total is None else total).sum(flow=True).value
    return _scale_contents(histogram, 1 / total_yield) if total_yield > 0 else None


def _scale_contents(histogram: Hist, factor: ArrayLike) -> BinContents:
    return BinContents(histogram.values() * factor, np.sqrt(histogram.variances()) * factor)
