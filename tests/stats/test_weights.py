import numpy as np
import pytest

from tnad_coffea.stats.weights import compute_bin_index, compute_effective_size, compute_effective_weights


@pytest.mark.parametrize(
    ("weights", "expected"), [([], 0), ([0, 0], 0), ([1, -2], 0), ([0.1, 0.3], 1.6), ([3, 3, 3, -3], 1)]
)
def test_effective_size(weights, expected):
    assert compute_effective_size(np.array(weights, float)) == pytest.approx(expected)


def test_effective_weights_sum_to_the_effective_size_of_each_bin():
    weights = np.array([0.1, 0.3, 50.0, 50.0, 1.0, -2.0, 0.0])
    actual = compute_effective_weights(weights, np.array([0, 0, 2, 2, 3, 3, 4]))
    np.testing.assert_allclose(actual, [0.4, 1.2, 1, 1, 0, 0, 0])


def test_bin_index_rounds_down():
    assert compute_bin_index(np.array([0, 0.49, 0.5, 1.9]), 0.5).tolist() == [0, 0, 1, 3]
