"""ROC curves and their areas, inclusive and at matched m_jj, from binned scores or from events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.results.axes import MATCHING_BIN_WIDTH
from tnad_coffea.stats.weights import compute_bin_index, compute_effective_weights

type Floats = NDArray[np.float64]

MJJ_ALONE = "m_jj alone"
"""The name of the baseline that uses m_jj itself as the score."""
MIN_EFFECTIVE_EVENTS = 10  # of background, in a matching bin or past a point of a curve
MIN_SIGNAL_COVERAGE = 0.5
ZERO_COUNT_UPPER_LIMIT = 3.0  # Poisson, at 95% CL


class BinnedScores(NamedTuple):
    """Sums of weights in bins of a score, ordered from the most anomalous bin to the least."""

    signal: Floats
    background: Floats
    background_variance: Floats


class ScoredEvents(NamedTuple):
    """Arrays of shape (events,). A higher score is more anomalous."""

    score: NDArray[np.floating]
    weight: Floats
    mjj: NDArray[np.floating]
    """In GeV."""
    sample: NDArray[np.int64] | int = 0
    """For background from independent samples, each event's sample index. Weights are compared within one only."""


class RocWorkingPoint(NamedTuple):
    """The background rejection 1/ε_b at one signal efficiency."""

    rejection: float
    is_lower_bound: bool


@dataclass(frozen=True)
class Roc:
    """Efficiencies from the tightest cut, (0, 0), to no cut, (1, 1). Signal is the positive class."""

    signal: Floats
    background: Floats
    background_variance: Floats
    auc: float
    coverage: float = 1.0
    """The fraction of the signal that had background to be compared with."""

    @property
    def is_reliable(self) -> NDArray[np.bool_]:
        """For each point, whether at least `MIN_EFFECTIVE_EVENTS` of background pass it and every looser cut.

        Once the events of large weight have run out, many of small weight may remain. They look precise, and are not.
        """
        has_enough_events = _has_enough_events(self.background, self.background_variance)
        return np.logical_and.accumulate(has_enough_events[::-1])[::-1]

    def compute_rejection_curve(self) -> tuple[Floats, Floats]:
        """Return ε_s and 1/ε_b at the reliable points."""
        return self.signal[self.is_reliable], 1 / self.background[self.is_reliable]

    def compute_sic_curve(self) -> tuple[Floats, Floats]:
        """Return ε_b and the significance improvement ε_s/√ε_b at the reliable points."""
        background = self.background[self.is_reliable]
        return background, self.signal[self.is_reliable] / np.sqrt(background)

    def compute_working_point(self, signal_efficiency: float) -> RocWorkingPoint:
        """Return 1/ε_b at a `signal_efficiency` in (0, 1), or a 95% CL lower bound.

        It is a bound if no background passes, or only events that together weigh less than half of a typical one.
        """
        index = int(np.argmax(self.signal >= signal_efficiency))
        segment = slice(index - 1, index + 1)
        efficiency = float(np.interp(signal_efficiency, self.signal[segment], self.background[segment]))
        typical_weight = self.background_variance[-1]
        if efficiency > 0 and (self.is_reliable[index] or self.background[index] > typical_weight / 2):
            return RocWorkingPoint(1 / efficiency, is_lower_bound=False)
        # Events may pass with weights that cancel.
        cancellation_margin = 2 * np.sqrt(self.background_variance[index - 1])
        upper_limit = max(efficiency, 0) + ZERO_COUNT_UPPER_LIMIT * typical_weight + cancellation_margin
        return RocWorkingPoint(max(1.0, float(1 / upper_limit)), is_lower_bound=True)


def bin_scores(signal: ScoredEvents, background: ScoredEvents) -> BinnedScores:
    """Return one bin for each distinct score, so that the curve is exact and a tie counts as a half."""
    distinct_scores, indices = np.unique(-np.concatenate([signal.score, background.score]), return_inverse=True)
    signal_indices, background_indices = np.split(indices, [len(signal.score)])

    def sum_by_score(score_indices: NDArray[np.int64], weight: Floats) -> Floats:
        return np.bincount(score_indices, weight, len(distinct_scores)).astype(np.float64, copy=False)

    return BinnedScores(
        sum_by_score(signal_indices, signal.weight),
        sum_by_score(background_indices, background.weight),
        sum_by_score(background_indices, background.weight**2),
    )


def compute_roc(scores: BinnedScores) -> Roc | None:
    """Return the ROC curve, or None if the signal or the background has no positive sum of weights."""
    signal_yield = scores.signal.sum()
    background_yield = scores.background.sum()
    if signal_yield <= 0 or background_yield <= 0:
        return None
    signal = np.cumulative_sum(scores.signal, include_initial=True) / signal_yield
    background = np.cumulative_sum(scores.background, include_initial=True) / background_yield
    variance = np.cumulative_sum(scores.background_variance, include_initial=True) / background_yield**2
    return Roc(signal, background, variance, auc=float(np.trapezoid(signal, background)))


def compute_matched_auc(mjj_bins: Sequence[BinnedScores]) -> float | None:
    """Return the probability that a signal event outscores a background event of its own bin of m_jj.

    That is the mean of the bins' AUCs, weighted by their signal yields. No two bins' scores are compared, so each may
    have its own binning. A bin with fewer than `MIN_EFFECTIVE_EVENTS` of background is excluded. The result is None
    if the other bins contain less than `MIN_SIGNAL_COVERAGE` of the signal.
    """
    matched_bins, coverage = _select_matched_bins(mjj_bins)
    if coverage < MIN_SIGNAL_COVERAGE:
        return None
    aucs = [curve.auc for curve in map(compute_roc, matched_bins) if curve]
    return float(np.average(aucs, weights=[scores.signal.sum() for scores in matched_bins]))


def compute_matched_roc(mjj_bins: Sequence[BinnedScores]) -> Roc | None:
    """Return the curve of one cut in all bins of m_jj, with the background reweighted to the signal's spectrum.

    The bins must share one binning of the score. The bins that are used, the `auc` and the conditions for None are
    those of `compute_matched_auc`. That `auc` equals the curve's area if the background's score is independent of m_jj.
    """
    auc = compute_matched_auc(mjj_bins)
    if auc is None:
        return None
    matched_bins, coverage = _select_matched_bins(mjj_bins)
    signal, background, variance = np.stack(matched_bins, axis=1)
    scale = signal.sum(axis=1) / background.sum(axis=1)
    curve = compute_roc(BinnedScores(signal.sum(axis=0), scale @ background, scale**2 @ variance))
    return curve and Roc(curve.signal, curve.background, curve.background_variance, auc, coverage)


def bin_scores_by_mjj(signal: ScoredEvents, background: ScoredEvents) -> list[BinnedScores]:
    """Return the input of `compute_matched_auc` for events: exact scores in each 5% bin of m_jj that has signal.

    Within a bin, each sample of the background counts by its effective size. Every m_jj must be finite.
    """
    signal_bins = _compute_mjj_bin_index(signal)
    background_bins = _compute_mjj_bin_index(background)
    bin_count = background_bins.max(initial=0) + 1
    weight = compute_effective_weights(background.weight, background_bins + bin_count * background.sample)
    background = background._replace(weight=weight)
    return [
        bin_scores(_select_events(signal, signal_bins == index), _select_events(background, background_bins == index))
        for index in np.unique(signal_bins)
    ]


def _select_matched_bins(mjj_bins: Sequence[BinnedScores]) -> tuple[list[BinnedScores], float]:
    """Return the bins with signal and enough background, and the fraction of the signal that they contain."""
    signal_bins = [scores for scores in mjj_bins if scores.signal.sum() > 0]
    matched_bins = [
        scores
        for scores in signal_bins
        if _has_enough_events(scores.background.sum(), scores.background_variance.sum())
    ]
    if not matched_bins:
        return [], 0.0
    matched_yield = sum(scores.signal.sum() for scores in matched_bins)
    return matched_bins, float(matched_yield / sum(scores.signal.sum() for scores in signal_bins))


def _has_enough_events(weight_sum: Floats | float, variance: Floats | float) -> NDArray[np.bool_]:
    return np.logical_and(weight_sum > 0, weight_sum**2 >= MIN_EFFECTIVE_EVENTS * variance)


def _compute_mjj_bin_index(events: ScoredEvents) -> NDArray[np.int64]:
    return compute_bin_index(np.log(np.maximum(events.mjj, 1)), MATCHING_BIN_WIDTH)


def _select_events(events: ScoredEvents, mask: NDArray[np.bool_]) -> ScoredEvents:
    return ScoredEvents(events.score[mask], events.weight[mask], events.mjj[mask])
