"""Keep a signal from raising the quantile curves of a sample that contains it."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from tnad_coffea.training.quantiles import NORMAL, UPPER_TAILS, QuantileGrid
from tnad_coffea.training.score_histogram import Floats, ScoreHistogram, get_mjj_edge
from tnad_coffea.training.smoothness import PriorFamily

WINDOW_WIDTHS = (4, 8, 14)  # in m_jj bins
VETO_MARGINS = (7, 4)  # bins below and above the window; a resonance has a tail towards low mass
MAX_VETOED_FRACTION = 0.8  # the lightest events always stay, so that the curves are not extrapolated to the threshold
MIN_EVENTS_ABOVE_VETO = 30  # fewer may be mostly the resonance's own tail, and are left out too
MIN_RESIDUAL_VARIANCE = 0.1  # relative; a window that the curves can absorb entirely is no evidence

BULK_TAIL = 0.1  # the quantile that measures the width, which a signal hardly moves
MAX_EXCESS_SIGNIFICANCE = 13.0  # a broad 3σ signal is 4√N events, times a significance improvement of just over 3
GAP_FACTORS = np.geomspace(1, 0.2, 65)


class WindowVeto(NamedTuple):
    """A range of m_jj with an excess of passing events."""

    is_vetoed: NDArray[np.bool_]
    """(bins,)."""
    mjj_range: tuple[float, float]
    significance: float


class VetoTest(NamedTuple):
    """The family of curves that an excess is measured against, and the thresholds that it must reach."""

    family: PriorFamily
    min_significance: float
    min_rate_ratio: float


# Flexible curves can absorb a large signal, which smooth ones expose.
MASS_INDEPENDENT_TESTS = (VetoTest("smooth", 4.5, 2), VetoTest("flexible", 4.5, 1))
# The background of a score that depends on m_jj can have sharp features, which a veto would leave as a peak.
MASS_DEPENDENT_TESTS = (VetoTest("flexible", 6, 3),)


def find_window_veto(histogram: ScoreHistogram, grid: QuantileGrid, test: VetoTest) -> WindowVeto | None:
    """Return the window of m_jj with the largest excess of passing events, if that reaches the thresholds of `test`.

    `grid` was fitted to all events, those in the window too, and the test allows for its uncertainty. So the excess is
    there without the veto, which cannot make an insignificant fluctuation significant.
    """
    bins = histogram.mjj_bins
    totals = histogram.totals
    first_allowed = bins[histogram.find_last_bin(MAX_VETOED_FRACTION * totals.sum())] + 1
    starts, widths = np.reshape(np.meshgrid(np.arange(first_allowed, bins[-1] + 1), WINDOW_WIDTHS), (2, -1))
    windows = (starts[:, None] <= bins) & (bins < (starts + widths)[:, None])
    window_totals = np.maximum(windows @ totals, 1e-9)
    unit_vectors = windows * np.sqrt(totals / window_totals[:, None])

    significances = np.zeros(len(windows))
    for tail, curve in grid.compute_curves(histogram.log_mjj).items():
        if tail <= 0.5:
            observed = np.clip(windows @ histogram.sum_above(curve), 0, window_totals)
            absorbed = np.sum(unit_vectors @ grid.fits[tail].leverage * unit_vectors, axis=1)
            variance = np.maximum(1 - absorbed, MIN_RESIDUAL_VARIANCE)
            is_excess = observed > test.min_rate_ratio * tail * window_totals
            chi_squared = compute_binomial_deviance(observed, window_totals, tail) / variance
            significances = np.maximum(significances, np.sqrt(chi_squared) * is_excess)
    significance = float(significances.max(initial=0))
    if significance < test.min_significance:
        return None
    best = significances.argmax()
    # The larger a resonance, the further its tails matter.
    below, above = np.round(np.multiply(VETO_MARGINS, min(significance / test.min_significance, 2)))
    start = max(starts[best] - below, first_allowed)
    stop = starts[best] + widths[best] + above
    is_vetoed = (start <= bins) & (bins < stop)
    if totals[bins >= stop].sum() < MIN_EVENTS_ABOVE_VETO:
        is_vetoed = start <= bins
    return WindowVeto(is_vetoed, (get_mjj_edge(start), get_mjj_edge(stop)), significance)


def compute_binomial_deviance(observed: Floats, total: Floats, rate: float) -> Floats:
    """Return the likelihood-ratio χ² of `observed` events out of `total`, against a pass rate of `rate`."""
    failed = total - observed
    deviance = 2 * (xlogy(observed, observed / (rate * total)) + xlogy(failed, failed / ((1 - rate) * total)))
    return np.maximum(deviance, 0)


def limit_far_tail(histogram: ScoreHistogram, grid: QuantileGrid) -> tuple[QuantileGrid, float]:
    """Lower the far quantiles towards those of a normal distribution as wide as the bulk.

    A broad signal raises them at every mass, so only their expected values can expose it. Each gap is multiplied by one
    factor for all m_jj, which cannot make a peak. A quantile is never raised, and is lowered only as far as a signal of
    `MAX_EXCESS_SIGNIFICANCE` could explain.

    Returns:
        The new grid, and the largest excess of passing events that it leaves, in standard deviations.
    """
    curves = grid.compute_curves(histogram.log_mjj)
    fractions = histogram.totals / histogram.totals.sum()
    width = fractions @ (curves[BULK_TAIL] - curves[1 - BULK_TAIL]) / (2 * NORMAL.inv_cdf(1 - BULK_TAIL))
    fits = dict(grid.fits)
    curve = curves[BULK_TAIL]
    max_excess = 0.0
    for previous, tail in pairwise(tail for tail in UPPER_TAILS if tail <= BULK_TAIL and tail in fits):
        gap = curves[tail] - curves[previous]
        # Lowering the previous curve must not lower this one, so the gap may grow by as much.
        max_factor = fractions @ (curves[tail] - curve) / (fractions @ gap)
        factors = max_factor * GAP_FACTORS
        candidates = curve + factors[:, None] * gap
        expected = tail * histogram.totals.sum()
        excess = (histogram.sum_above(candidates).sum(axis=1) - expected) / np.sqrt(expected)
        is_above_normal = (candidates - curves[0.5]) @ fractions >= width * -NORMAL.inv_cdf(tail)
        index = max(np.sum(is_above_normal & (excess <= MAX_EXCESS_SIGNIFICANCE)) - 1, 0)
        fits[tail] = fits[tail]._replace(coefficients=fits[tail].coefficients + np.log(factors[index]))
        curve = candidates[index]
        max_excess = max(max_excess, float(excess[index]))
    return replace(grid, fits=fits), max_excess
