import hist
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tnad_coffea.stats.rebinning import (
    compute_central_edges,
    compute_density,
    compute_fractions,
    compute_logarithmic_edges,
    merge_bins,
)


def fill_histogram(values, weight=1.0):
    return hist.Hist.new.Var(np.arange(1.0, 102.0)).Weight().fill(values, weight=weight)


@given(seed=st.integers(0, 2**32), edges=st.sets(st.integers(1, 101), min_size=2).map(sorted))
def test_merged_bins_equal_a_direct_fill(seed, edges):
    rng = np.random.default_rng(seed)
    values = rng.uniform(-10, 110, 200)
    weights = rng.normal(1, 1, 200)
    merged = merge_bins(fill_histogram(values, weights), edges)
    np.testing.assert_allclose(merged.values(), np.histogram(values, edges, weights=weights)[0], atol=1e-9)
    np.testing.assert_allclose(merged.variances(), np.histogram(values, edges, weights=weights**2)[0], atol=1e-9)
    np.testing.assert_allclose(merged.sum(flow=True).value, weights.sum())


def test_logarithmic_edges_span_the_filled_range():
    assert compute_logarithmic_edges(fill_histogram([4.5, 9, 63.5]), 4).tolist() == [4, 8, 16, 32, 64]
    assert compute_logarithmic_edges(fill_histogram([]), 4).tolist() == [1, 101]


def test_central_edges_span_the_bulk_of_every_histogram():
    with_outliers = fill_histogram([1.5, 20.5, 30.5, 99.5], [1e-4, 1, 1, 1e-4])
    histograms = [with_outliers, fill_histogram([]), fill_histogram([40.5, 59.5], 100)]
    assert compute_central_edges(histograms, 4).tolist() == [20, 30, 40, 50, 60]
    assert compute_central_edges(histograms, 100)[[0, -1]].tolist() == [20, 60]
    assert compute_central_edges([fill_histogram([])], 3).tolist() == [1, 35, 69, 101]


def test_density_and_fractions_scale_values_and_errors():
    histogram = merge_bins(fill_histogram([2, 2, 2, 2, 20, 500], 0.1), [1, 11, 31])
    np.testing.assert_allclose(compute_density(histogram, 100), [[4, 0.5], [2, 0.5]])
    np.testing.assert_allclose(compute_fractions(histogram), [[4 / 6, 1 / 6], [2 / 6, 1 / 6]])
    assert compute_fractions(histogram, total=fill_histogram([])) is None
