import hist
import numpy as np
import pytest
from scipy.stats import beta, binomtest, norm

from tnad_coffea.stats.efficiency import compute_efficiency


def fill_bin(weights):
    return hist.Hist.new.Reg(1, 0, 1).Weight().fill(np.zeros(len(weights)), weight=weights)


def compute_interval(passing_weights, failing_weights, **options):
    total = fill_bin(np.r_[passing_weights, failing_weights])
    return np.ravel(compute_efficiency(fill_bin(passing_weights), total, **options))


def compute_beta_interval(value, size):
    passing_count = value * size
    low = beta.ppf(norm.cdf(-1), passing_count, size - passing_count + 1)
    high = beta.ppf(norm.cdf(1), passing_count + 1, size - passing_count)
    return [value, low, high]


@pytest.mark.parametrize("passing_count", [0, 3, 40])
@pytest.mark.parametrize(("options", "level"), [({}, 0.682689492), ({"sigmas": 2}, 0.954499736)])
def test_interval_is_clopper_pearson_for_any_constant_weight(passing_count, options, level):
    actual = compute_interval(np.full(passing_count, 0.003), np.full(40 - passing_count, 0.003), **options)
    expected = binomtest(passing_count, 40).proportion_ci(level)
    np.testing.assert_allclose(actual, [passing_count / 40, *expected], atol=1e-6)


def test_heavy_passing_events_widen_the_interval_to_the_propagated_variance():
    # P = 20 with variance 100, and F = 80 with variance 160. Var(P/(P + F)) = (F²·100 + P²·160)/100⁴.
    variance = (80**2 * 100 + 20**2 * 160) / 100**4
    actual = compute_interval(np.full(4, 5.0), np.full(40, 2.0))
    np.testing.assert_allclose(actual, compute_beta_interval(0.2, 0.2 * 0.8 / variance))


def test_light_passing_events_are_limited_to_the_effective_size():
    actual = compute_interval(np.full(100, 0.01), np.ones(9))
    np.testing.assert_allclose(actual, compute_beta_interval(0.1, 10**2 / 9.01))


@pytest.mark.parametrize("weights", [[], [1.0, -1.0], [-1.0]])
def test_efficiency_is_nan_without_a_positive_total(weights):
    assert np.isnan(compute_interval([], weights)).all()


def test_negative_weights_do_not_move_an_efficiency_outside_zero_to_one():
    assert compute_interval([-1.0], np.ones(5))[0] == 0
    assert compute_interval(np.ones(5), [-1.0])[0] == 1
