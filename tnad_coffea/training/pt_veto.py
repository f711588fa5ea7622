"""Find a heavy signal among the training events, before a density learns it as background.

Its jets can outnumber the background's at their pT. A Gaussian density that is fitted to the softer events and
extrapolated cannot have learnt them, so they show as an excess of high scores in a range of pT.
"""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.models.networks.whitening import Whitening
from tnad_coffea.models.scores.alternatives import Alternative
from tnad_coffea.stats.weights import compute_bin_index, compute_effective_weights
from tnad_coffea.training.score_histogram import Floats
from tnad_coffea.training.signal_protection import compute_binomial_deviance

PT_BIN_WIDTH = 0.1  # in ln pT
BULK_FRACTION = 0.95  # of the events, the softest; the Gaussian density is fitted to them
MAX_PULL = 3.0
PASS_RATE = 0.02
MIN_RATE_RATIO = 5.0  # the extrapolation alone misses the pass rate by up to a factor of three
MIN_SIGNIFICANCE = 4.0
VETO_MARGINS = (2, 1)  # bins below and above


class PtVeto(NamedTuple):
    """The events to leave out of training."""

    is_vetoed: NDArray[np.bool_]
    """(events,)."""
    notes: tuple[str, ...]
    """One sentence for each sample that has any."""


def find_pt_veto(
    latent: NDArray[np.float32], weight: Floats, sample: NDArray[np.int64], alternative: Alternative
) -> PtVeto:
    """Return the events of each sample that lie in a range of pT with far too many high scores.

    Whole ranges are vetoed, whatever each event's score, so the density at a given pT is not biased.

    Args:
        latent: (events, 2, l), the first being ln pT.
        weight: (events,), comparable within a sample.
        sample: (events,) indices of independent samples.
        alternative: what a signal looks like.
    """
    log_pt = latent[:, :, 0].mean(axis=1)
    pt_bin = compute_bin_index(log_pt, PT_BIN_WIDTH)
    bin_count = pt_bin.max() + 2
    weight = np.maximum(compute_effective_weights(weight, pt_bin + bin_count * sample), 0)
    is_bulk = log_pt <= np.quantile(log_pt, BULK_FRACTION, weights=weight, method="inverted_cdf")

    whitening = Whitening.fit(latent[is_bulk].reshape(-1, latent.shape[2]), weight[is_bulk].repeat(2))
    pulls = whitening(latent.reshape(-1, latent.shape[2]))[:, 1:].clip(-MAX_PULL, MAX_PULL)
    score = np.reshape(jax.jit(type(alternative).compute_shares)(alternative, pulls), (len(latent), -1)).sum(axis=1)
    passes = score > np.quantile(score[is_bulk], 1 - PASS_RATE, weights=weight[is_bulk], method="inverted_cdf")

    first_window = int(np.median(pt_bin)) + VETO_MARGINS[0]  # the softer half of the events always stays
    is_vetoed = np.zeros(len(latent), bool)
    notes = []
    for index in np.unique(sample):
        sample_weight = weight * (sample == index)
        total = _sum_adjacent_bins(np.bincount(pt_bin, sample_weight, bin_count)) + 1e-9
        observed = _sum_adjacent_bins(np.bincount(pt_bin, sample_weight * passes, bin_count))
        significance = np.sqrt(compute_binomial_deviance(observed, total, PASS_RATE))
        is_excess = (observed > MIN_RATE_RATIO * PASS_RATE * total) & (significance > MIN_SIGNIFICANCE)
        windows = first_window + np.flatnonzero(is_excess[first_window:])
        if len(windows):
            start = windows[0] - VETO_MARGINS[0]
            stop = windows[-1] + 2 + VETO_MARGINS[1]
            in_range = (sample == index) & (start <= pt_bin) & (pt_bin < stop)
            is_vetoed |= in_range
            notes.append(
                f"Training left out {in_range.sum():,} sideband events with a jet pT from "
                f"{np.exp(start * PT_BIN_WIDTH):.0f} to {np.exp(stop * PT_BIN_WIDTH):.0f} GeV, "
                f"where it found an excess of high scores of {significance[windows].max():.1f}σ."
            )
    return PtVeto(is_vetoed, tuple(notes))


def _sum_adjacent_bins(values: NDArray[np.number]) -> Floats:
    return np.add(values[:-1], values[1:], dtype=np.float64)
