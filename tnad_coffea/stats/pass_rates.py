"""Spectra and pass rates against m_jj, and the test of those rates against their nominal values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.results.run import DatasetGroup, Hist, Results
from tnad_coffea.stats.coverage import find_covered_bins, get_coverage
from tnad_coffea.stats.efficiency import Efficiency, compute_efficiency
from tnad_coffea.stats.rebinning import compute_logarithmic_edges, merge_bins

MAX_RATE_FACTOR = 1.3
DEVIATION_SIGMAS = 3.5
DEVIATION_BIN_COUNTS = (1, 6)  # the whole spectrum is tested first, then parts of it


class PassRates(NamedTuple):
    """Each cut's efficiency in bins of m_jj."""

    edges: NDArray[np.float64]
    """In GeV."""
    covered_edges: NDArray[np.float64]
    """The same, clipped to the model's `mjj_coverage`."""
    by_cut: dict[float, Efficiency]
    """By nominal rate, loosest first. Empty in a region without a calibration."""


class RateDeviation(NamedTuple):
    """A pass rate that is inconsistent with its nominal value."""

    factor: float
    """The ratio, greater than 1, between the nominal rate and the nearer end of the measured rate's interval."""
    region: str
    nominal: float
    measured: float
    mjj_range: tuple[float, float]


def compute_spectra(
    results: Results, model: str, sample: DatasetGroup, region: str, bin_count: int
) -> dict[float, Hist]:
    """Return m_jj under each cut, in at most `bin_count` logarithmic bins.

    The first cut is 1, which passes every event. It is the only one in a region without a calibration.
    """
    spectra = _get_spectra(results, model, sample, region)
    edges = compute_logarithmic_edges(spectra[1], bin_count)
    return {cut: merge_bins(spectrum, edges) for cut, spectrum in spectra.items()}


def compute_pass_rates(
    results: Results, model: str, sample: DatasetGroup, region: str, bin_count: int, sigmas: float = 1
) -> PassRates:
    """Return the pass rates in the bins of `compute_spectra`, with intervals of `sigmas` standard deviations.

    Events outside the model's `mjj_coverage` are excluded. A bin without other events has a rate of NaN.
    """
    spectra = _get_spectra(results, model, sample, region)
    edges = compute_logarithmic_edges(spectra[1], bin_count)
    is_covered = find_covered_bins(results, model, sample, region)
    covered_spectra = {cut: merge_bins(spectrum * is_covered, edges) for cut, spectrum in spectra.items()}
    total = covered_spectra.pop(1)
    rates = {cut: compute_efficiency(passing, total, sigmas) for cut, passing in covered_spectra.items()}
    return PassRates(edges, np.clip(edges, *get_coverage(results, model, region)), rates)


def find_largest_deviation(results: Results, model: str, sample: DatasetGroup) -> RateDeviation | None:
    """Return the strongest evidence that a model is miscalibrated on background or sideband data, if there is any.

    A rate deviates when its whole 3.5σ interval is more than a factor of 1.3 from nominal. The signal region of data
    is never tested, since an excess there is what the search looks for.
    """
    regions = REGIONS if sample.role == "background" else ("sideband",)
    for bin_count in DEVIATION_BIN_COUNTS:
        deviations = []
        for region in regions:
            pass_rates = compute_pass_rates(results, model, sample, region, bin_count, DEVIATION_SIGMAS)
            deviations += _find_deviations(pass_rates, region)
        if deviations:
            return max(deviations)
    return None


def _find_deviations(pass_rates: PassRates, region: str) -> list[RateDeviation]:
    deviations = []
    for nominal, rate in pass_rates.by_cut.items():
        factors = np.maximum(rate.low / nominal, nominal / rate.high)
        for index in np.flatnonzero(factors > MAX_RATE_FACTOR):
            low, high = pass_rates.covered_edges[index : index + 2].tolist()
            deviations.append(
                RateDeviation(float(factors[index]), region, nominal, float(rate.value[index]), (low, high))
            )
    return deviations


def _get_spectra(results: Results, model: str, sample: DatasetGroup, region: str) -> dict[float, Hist]:
    cuts = results.cuts[:1] if region in results.models[model].uncalibrated else results.cuts
    # Selecting the sample first is several times faster than `results.passing`, which sums over all of them.
    by_tail = sample.sum_histogram(results.mjj, model=model, region=region)
    return {cut: by_tail[{"tail": slice(0, len(results.cuts) - index, sum)}] for index, cut in enumerate(cuts)}
