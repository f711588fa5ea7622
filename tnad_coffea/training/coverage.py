"""The range of m_jj in which a calibration's events support a tail."""

from collections.abc import Mapping

import numpy as np

from tnad_coffea.events.selection import Region
from tnad_coffea.training.quantiles import QuantileGrid
from tnad_coffea.training.score_histogram import ScoreHistogram, get_mjj_edge

MIN_EVENTS_OUTSIDE = 3  # effective events beyond either end
MIN_EVENTS_ABOVE_IF_MASS_DEPENDENT = 100
SIDEBAND_EXCESS_AT_HIGH_MASS = 3  # the sideband's spectrum is harder, by about this factor in the events above a mass
ROUNDING_BINS = 5  # the upper end is rounded up to a multiple of this many m_jj bins
ROUNDING_GEV = 50  # the lower end is rounded down to a multiple of this


def compute_coverage(
    histograms: Mapping[Region, ScoreHistogram], grids: Mapping[Region, QuantileGrid], *, on_data: bool
) -> dict[Region, tuple[float, float]]:
    """Return each region's range in GeV.

    A score that depends on m_jj is covered while many events lie above. One that does not is covered up to the last few
    events, of either region if that holds in both. On collision data the sideband's spectrum stands in for the signal
    region's, so that the range reveals no heavy event there.
    """
    is_independent = {region: _is_mass_independent(histograms[region], grids[region]) for region in histograms}
    coverage = {}
    for region, histogram in histograms.items():
        min_events: float = MIN_EVENTS_OUTSIDE if is_independent[region] else MIN_EVENTS_ABOVE_IF_MASS_DEPENDENT
        high = _find_upper_end(histogram, min_events)
        if region == "signal_region" and "sideband" in histograms:
            sideband = histograms["sideband"]
            if on_data:
                size_ratio = 4.0 ** np.round(np.log2(sideband.totals.sum() / histogram.totals.sum()) / 2)
                high = _find_upper_end(sideband, min_events * size_ratio * SIDEBAND_EXCESS_AT_HIGH_MASS)
            if all(is_independent.values()):
                high = max(high, _find_upper_end(sideband, MIN_EVENTS_OUTSIDE))
        coverage[region] = (_find_lower_end(histogram), high)
    return coverage


def _is_mass_independent(histogram: ScoreHistogram, grid: QuantileGrid) -> bool:
    last_bin = histogram.find_last_bin(MIN_EVENTS_ABOVE_IF_MASS_DEPENDENT)
    return grid.is_mass_independent(histogram.log_mjj[0], histogram.log_mjj[last_bin], tails=(0.5, 0.1))


def _find_upper_end(histogram: ScoreHistogram, min_events: float) -> float:
    last_bin = histogram.mjj_bins[histogram.find_last_bin(min_events)]
    return float(np.ceil(get_mjj_edge((last_bin // ROUNDING_BINS + 1) * ROUNDING_BINS)))


def _find_lower_end(histogram: ScoreHistogram) -> float:
    """Return a round mass below the lightest event, ignoring a few isolated ones."""
    bins = histogram.mjj_bins
    first_supported = bins[np.searchsorted(np.cumsum(histogram.totals), MIN_EVENTS_OUTSIDE)]
    first_bin = bins[np.searchsorted(bins, first_supported - ROUNDING_BINS)]
    return max(get_mjj_edge(first_bin) // ROUNDING_GEV * ROUNDING_GEV, 1.0)
