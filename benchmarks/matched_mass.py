"""Figures of merit against background of the same m_jj, which give no credit for measuring the mass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tests.reference_events import Events
from tnad_coffea.stats.roc import ScoredEvents, bin_scores_by_mjj, compute_matched_auc, compute_roc

Floats = NDArray[np.floating]

MATCHING_EDGES = np.geomspace(1200, 8000, 39)  # 5% wide
MIN_BACKGROUND = 100  # effective events in a bin, for its signal to count in the SIC
SIC_BACKGROUND_EFFICIENCY = 0.01
FLATNESS_EDGES = (1200, 1400, 1700, 2100, 2700, 3500, 8000)
CUTS = (0.1, 0.01)


class Separation(NamedTuple):
    auc: float
    sic: float
    """ε_s / √ε_b at ε_b = 1% in every bin of m_jj."""


def flatten_weights(events: Events) -> Events:
    """Return `events` with each file's weights averaging one in every matching bin, so that samples can be pooled."""
    _, cell = np.unique([events.file_index, np.digitize(events.mjj, MATCHING_EDGES)], axis=1, return_inverse=True)
    mean_weight = np.bincount(cell, events.weight) / np.bincount(cell)
    return events._replace(weight=events.weight / mean_weight[cell])


def compute_separation(
    background: Events, background_score: Floats, signal: Events, signal_score: Floats
) -> Separation:
    """Compare each signal event with the background of its bin. A higher score is more anomalous."""
    mjj_bins = bin_scores_by_mjj(
        ScoredEvents(signal_score, np.ones(signal.size), signal.mjj),
        ScoredEvents(background_score, background.weight, background.mjj, background.file_index),
    )
    populated = [scores for scores in mjj_bins if scores.background.sum() > MIN_BACKGROUND]
    efficiencies = [
        curve.signal[curve.background < SIC_BACKGROUND_EFFICIENCY].max() for curve in map(compute_roc, populated)
    ]
    efficiency = np.average(efficiencies, weights=[scores.signal.sum() for scores in populated])
    return Separation(compute_matched_auc(mjj_bins), efficiency / np.sqrt(SIC_BACKGROUND_EFFICIENCY))


def compute_pass_rates(background: Events, tail: Floats, cut: float) -> tuple[Floats, Floats]:
    """Return the fraction that passes in each bin of `FLATNESS_EDGES`, and its standard error at the nominal rate."""
    weight = background.weight * np.isfinite(tail)
    total, squares, passing = (
        np.histogram(background.mjj, FLATNESS_EDGES, weights=values)[0]
        for values in (weight, weight**2, weight * (tail < cut))
    )
    with np.errstate(invalid="ignore"):  # an empty bin gives NaN
        return passing / total, np.sqrt(cut * (1 - cut) * squares) / total
