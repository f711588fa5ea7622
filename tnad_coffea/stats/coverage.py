"""The events outside the range of m_jj that a calibration covers, which have no tail and pass no cut."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tnad_coffea.results.run import DatasetGroup, Hist, Results

MAX_UNCOVERED_BIN_FRACTION = 0.02  # the largest relative bias that a partly covered bin adds to its pass rate


class UncoveredYield(NamedTuple):
    """A sample's weighted events outside a calibration's range, and their fraction of its events in that region."""

    weighted: float
    fraction: float


def get_coverage(results: Results, model: str, region: str) -> tuple[float, float]:
    """Return the range of m_jj in GeV in which `model` gives a tail. It is unbounded if it was not recorded."""
    return results.models[model].mjj_coverage.get(region, (-np.inf, np.inf))


def compute_uncovered_yield(results: Results, model: str, sample: DatasetGroup, region: str) -> UncoveredYield:
    """Return the yield outside `mjj_coverage`. It is 0 if the sample has no events."""
    coverage = get_coverage(results, model, region)
    spectrum = _get_finest_spectrum(results, model, sample, region)
    total_yield = spectrum.sum(flow=True).value
    if total_yield <= 0:
        return UncoveredYield(0.0, 0.0)
    [covered_yield] = _integrate_spectrum(spectrum, np.array(coverage))
    uncovered_yield = float(total_yield - covered_yield)
    return UncoveredYield(uncovered_yield, uncovered_yield / total_yield)


def find_covered_bins(results: Results, model: str, sample: DatasetGroup, region: str) -> NDArray[np.bool_]:
    """Return, for each m_jj bin of `results.mjj`, whether nearly all its events are inside `mjj_coverage`."""
    edges = results.mjj.axes["mjj"].edges
    coverage = get_coverage(results, model, region)
    spectrum = _get_finest_spectrum(results, model, sample, region)
    total_yields = _integrate_spectrum(spectrum, edges)
    covered_yields = _integrate_spectrum(spectrum, np.clip(edges, *coverage))
    return np.abs(total_yields - covered_yields) <= MAX_UNCOVERED_BIN_FRACTION * np.abs(total_yields)


def _get_finest_spectrum(results: Results, model: str, sample: DatasetGroup, region: str) -> Hist:
    if results.fine_mjj is None:
        return sample.sum_histogram(results.passing(1), model=model, region=region)
    return sample.sum_histogram(results.fine_mjj, region=region)


def _integrate_spectrum(spectrum: Hist, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the yields between `edges`, taking the events of each bin of `spectrum` as uniform in it."""
    cumulative_yield = np.cumulative_sum(spectrum.values(), include_initial=True)
    return np.diff(np.interp(edges, spectrum.axes[0].edges, cumulative_yield))
