"""The histogram of compressed score against m_jj that a calibration is fitted to. Its size bounds the fit's time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

REFERENCE_MJJ = 1200.0  # GeV; an edge of the m_jj bins
MJJ_BIN_WIDTH = 0.02  # in ln m_jj
SCORE_BIN_WIDTH = 0.01
SCORE_LIMIT = 16.0  # compressed scores are clipped to ± this


def get_mjj_edge(bin_index: float) -> float:
    """Return the lower edge of an m_jj bin, in GeV."""
    return float(REFERENCE_MJJ * np.exp(MJJ_BIN_WIDTH * bin_index))


@dataclass(frozen=True)
class ScoreHistogram:
    """Cumulative weights in the score, for each bin of m_jj. Weights add up to the effective number of events."""

    mjj_bins: NDArray[np.int64]
    """(bins,) increasing indices, for `get_mjj_edge`. Empty bins are absent."""
    log_mjj: Floats
    """(bins,) the mean in each bin."""
    min_score: float
    """The first edge of the score axis."""
    weight_above: Floats
    """(bins, edges) the weight above each edge of the score axis."""

    @classmethod
    def fill_folds(
        cls, compressed: Floats, mjj: Floats, weight: Floats, fold: NDArray[np.int64], fold_count: int
    ) -> list[Self]:
        """Return one histogram for each fold, of the events in the other folds. A single fold gets all events."""
        log_mjj = np.log(mjj)
        mjj_bin = np.floor(np.log(mjj / REFERENCE_MJJ) / MJJ_BIN_WIDTH).astype(np.int64)
        score_bin = np.floor(np.clip(compressed, -SCORE_LIMIT, SCORE_LIMIT) / SCORE_BIN_WIDTH).astype(np.int64)
        mjj_bins = np.arange(mjj_bin.min(), mjj_bin.max() + 1)
        first_score_bin = score_bin.min() - 1  # an empty bin at either end keeps the interpolation flat outside
        shape = (fold_count, len(mjj_bins), int(score_bin.max() - first_score_bin) + 2)
        row = fold * len(mjj_bins) + mjj_bin - mjj_bins[0]
        cell = row * shape[2] + score_bin - first_score_bin

        def sum_other_folds(index: NDArray[np.int64], values: Floats, shape: tuple[int, ...]) -> list[Floats]:
            sums = np.bincount(index, values, np.prod(shape)).reshape(shape)
            return (
                [np.delete(sums, own, axis=0).sum(axis=0) for own in range(fold_count)] if fold_count > 1 else [*sums]
            )

        histograms = []
        for cells, norm, log_mjj_sum in zip(
            sum_other_folds(cell, weight, shape),
            sum_other_folds(row, np.abs(weight), shape[:2]),
            sum_other_folds(row, np.abs(weight) * log_mjj, shape[:2]),
            strict=True,
        ):
            weight_above = np.cumsum(cells[:, ::-1], axis=1)[:, ::-1]
            filled = weight_above[:, 0] > 0
            mean_log_mjj = log_mjj_sum[filled] / norm[filled]
            min_score = float(first_score_bin * SCORE_BIN_WIDTH)
            histograms.append(cls(mjj_bins[filled], mean_log_mjj, min_score, weight_above[filled]))
        return histograms

    @cached_property
    def totals(self) -> Floats:
        """(bins,) the weight in each bin of m_jj."""
        return self.weight_above[:, 0].copy()

    def sum_above(self, threshold: Floats) -> Floats:
        """Return the weight above `threshold` (..., bins) in each bin of m_jj, interpolated within a score bin."""
        position = ((threshold - self.min_score) / SCORE_BIN_WIDTH).clip(0, self.weight_above.shape[1] - 1.001)
        edge = position.astype(np.int64)
        rows = np.arange(len(self.mjj_bins))
        lower = self.weight_above[rows, edge]
        return lower + (position - edge) * (self.weight_above[rows, edge + 1] - lower)

    def compute_quantile(self, tail: float) -> Floats:
        """Return the score (bins,) above which each bin of m_jj has the fraction `tail` of its weight."""
        edge_count = np.sum(self.weight_above > tail * self.totals[:, None], axis=1)
        return self.min_score + SCORE_BIN_WIDTH * (edge_count - 0.5)

    def find_last_bin(self, min_events: float) -> int:
        """Return the index of the last m_jj bin that has `min_events` in or above it; zero if none has."""
        events_above = np.cumsum(self.totals[::-1])
        return max(int(np.sum(events_above >= min_events)) - 1, 0)

    def select_bins(self, mask: NDArray[np.bool_]) -> Self:
        """Return the histogram of the m_jj bins in `mask`."""
        return type(self)(self.mjj_bins[mask], self.log_mjj[mask], self.min_score, self.weight_above[mask])
