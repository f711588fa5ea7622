"""A run's ROC curves: each signal against the background, or else the data, in the signal region."""

from typing import NamedTuple

import numpy as np

from tnad_coffea.results.run import DatasetGroup, Hist, Results
from tnad_coffea.stats.roc import BinnedScores, Roc, compute_matched_roc, compute_roc


class RocPair(NamedTuple):
    """The inclusive curve and the one at matched m_jj. Either is None if its events or histograms are missing."""

    inclusive: Roc | None
    matched: Roc | None


def compute_model_rocs(results: Results, model: str, signal: DatasetGroup) -> RocPair:
    """Return the curves of a model, which rank by raw score inclusively and by tail at matched m_jj."""
    model_results = results.models[model]
    inclusive = compute_roc(_reverse_bins(_get_contents(results, model_results.score, signal)))
    if model_results.ranking is None or "signal_region" in model_results.uncalibrated:
        return RocPair(inclusive, None)
    contents = _get_contents(results, model_results.ranking, signal)
    mjj_bins = [BinnedScores(*rows) for rows in zip(*contents, strict=True)]
    return RocPair(inclusive, compute_matched_roc(mjj_bins))


def compute_mjj_rocs(results: Results, signal: DatasetGroup) -> RocPair:
    """Return the curves of m_jj itself as the score. Both are None for results loaded from format 1."""
    ranking = next(iter(results.models.values())).ranking
    if results.fine_mjj is None or ranking is None:
        return RocPair(None, None)
    scores = _reverse_bins(_get_contents(results, results.fine_mjj, signal))
    lower_edges = np.r_[-np.inf, results.fine_mjj.axes["mjj"].edges][::-1]
    coarse_indices = np.searchsorted(ranking.axes["mjj"].edges, lower_edges, side="right")
    mjj_bins = [BinnedScores(*np.where(coarse_indices == index, scores, 0)) for index in np.unique(coarse_indices)]
    return RocPair(compute_roc(scores), compute_matched_roc(mjj_bins))


def _get_contents(results: Results, histogram: Hist, signal: DatasetGroup) -> BinnedScores:
    """Return the contents in the order of the histogram's own axes, with flow bins."""
    reference = results.get_references("signal_region")[0]
    signal_histogram = signal.sum_histogram(histogram, region="signal_region")
    background = reference.sum_histogram(histogram, region="signal_region")
    return BinnedScores(
        signal_histogram.values(flow=True), background.values(flow=True), background.variances(flow=True)
    )


def _reverse_bins(scores: BinnedScores) -> BinnedScores:
    return BinnedScores(*(contents[::-1] for contents in scores))
