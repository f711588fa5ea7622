"""From each seed's scores to the figures of merit. AUCs and rejections use the exact scores, never binned ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.stats.roc import Roc, ScoredEvents, bin_scores, bin_scores_by_mjj, compute_matched_auc, compute_roc
from tnad_coffea.stats.weights import compute_effective_weights
from tnad_coffea.study.results import (
    CURVE_POINTS,
    SCORE_EDGES,
    WORKING_POINTS,
    RejectionStatistics,
    SeedStatistics,
    Separation,
)
from tnad_coffea.study.samples import Events, Samples

type Score = NDArray[np.floating]
type ScoresBySeed = Sequence[Sequence[Score]]
"""For each seed, the scores of each of `Samples.test`."""

_ROUNDING_TOLERANCE = 1e-9  # of a cumulative sum of efficiencies


def compute_separations(scores: ScoresBySeed, samples: Samples) -> dict[str, Separation]:
    """Return, by signal name, the AUCs and rejections against `samples.background`."""
    background_scores, *signal_scores = zip(*scores, strict=True)
    return {
        name: _compute_separation(signal, scores_by_seed, samples.background, background_scores)
        for (name, signal), scores_by_seed in zip(samples.signals.items(), signal_scores, strict=True)
    }


def compute_score_fractions(scores: ScoresBySeed, samples: Samples) -> list[tuple[float, ...]]:
    """Return, for each of `samples.test`, the fraction of its events in each bin of `SCORE_EDGES`, over all seeds.

    The first and last bins include the scores outside the edges.
    """
    fractions = []
    for events, scores_by_seed in zip(samples.test, zip(*scores, strict=True), strict=True):
        bin_indices = np.searchsorted(SCORE_EDGES[1:-1], np.concatenate(scores_by_seed), side="right")
        weight = np.tile(compute_pooled_weights(events), len(scores_by_seed))
        contents = np.bincount(bin_indices, weight, len(SCORE_EDGES) - 1)
        fractions.append(tuple(contents / contents.sum()))
    return fractions


def compute_pooled_weights(events: Events) -> NDArray[np.float64]:
    """Return weights under which each independent sample keeps its own spectrum, and sums to its effective size."""
    return compute_effective_weights(events.weight, events.sample)


def has_mjj(*samples: Events) -> bool:
    """Return whether every event has an m_jj, which those from the authors' HDF5 files do not."""
    return not any(np.isnan(events.mjj).any() for events in samples)


def _compute_separation(
    signal: Events, signal_scores: Sequence[Score], background: Events, background_scores: Sequence[Score]
) -> Separation:
    signal_weight = compute_pooled_weights(signal)
    background_weight = compute_pooled_weights(background)
    curves = []
    matched_aucs = []
    for signal_score, background_score in zip(signal_scores, background_scores, strict=True):
        scored_signal = ScoredEvents(signal_score, signal_weight, signal.mjj)
        scored_background = ScoredEvents(background_score, background_weight, background.mjj, background.sample)
        curve = compute_roc(bin_scores(scored_signal, scored_background))
        assert curve is not None, "read_samples rejects a sample whose sum of weights is not positive"
        curves.append(curve)
        if has_mjj(signal, background):
            matched_auc = compute_matched_auc(bin_scores_by_mjj(scored_signal, scored_background))
            if matched_auc is not None:
                matched_aucs.append(matched_auc)
    aucs = tuple(curve.auc for curve in curves)
    return Separation(
        auc=SeedStatistics.from_values(aucs),
        auc_by_seed=aucs,
        matched_auc=SeedStatistics.from_values(matched_aucs) if matched_aucs else None,
        rejections=tuple(_average_rejections(curves, efficiency) for efficiency in WORKING_POINTS),
        curve=_average_curves(curves),
    )


def _average_rejections(curves: Sequence[Roc], signal_efficiency: float) -> RejectionStatistics:
    points = [curve.compute_working_point(signal_efficiency) for curve in curves]
    statistics = SeedStatistics.from_values(point.rejection for point in points)
    return RejectionStatistics(**dict(statistics), is_lower_bound=any(point.is_lower_bound for point in points))


def _average_curves(curves: Sequence[Roc]) -> tuple[SeedStatistics | None, ...]:
    rejections = np.full((len(curves), len(CURVE_POINTS)), np.nan)
    for row, curve in zip(rejections, curves, strict=True):
        monotonic_efficiency = np.maximum.accumulate(curve.signal)  # weights may be negative
        indices = np.searchsorted(monotonic_efficiency, np.array(CURVE_POINTS) - _ROUNDING_TOLERANCE)
        np.divide(1, curve.background[indices], out=row, where=curve.is_reliable[indices])
    return tuple(None if np.isnan(column).any() else SeedStatistics.from_values(column) for column in rejections.T)
