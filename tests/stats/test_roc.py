import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from tnad_coffea.stats.roc import (
    BinnedScores,
    ScoredEvents,
    bin_scores,
    bin_scores_by_mjj,
    compute_matched_auc,
    compute_matched_roc,
    compute_roc,
)


def create_scores(signal, background, variance=None):
    return BinnedScores(*np.array([signal, background, variance or background], float))


def compute_reference_auc(signal, background):
    is_signal = np.repeat([True, False], [len(signal.score), len(background.score)])
    weights = np.r_[signal.weight, background.weight]
    return roc_auc_score(is_signal, np.r_[signal.score, background.score], sample_weight=weights)


@given(seed=st.integers(0, 2**32))
def test_aucs_equal_scikit_learn_with_weights_and_ties(seed):
    rng = np.random.default_rng(seed)

    def generate_events(count, mjj, shift):
        return ScoredEvents(rng.integers(0, 6, count) + shift, rng.uniform(1, 2, count), np.full(count, mjj))

    signals = [generate_events(5, 1500, 2.0), generate_events(20, 1600, 7.0)]
    backgrounds = [generate_events(60, 1500, 0.0), generate_events(30, 1600, 8.0)]
    signal, background = (ScoredEvents(*np.hstack([part[:3] for part in parts])) for parts in (signals, backgrounds))
    assert compute_roc(bin_scores(signal, background)).auc == pytest.approx(compute_reference_auc(signal, background))
    aucs = list(map(compute_reference_auc, signals, backgrounds, strict=True))
    expected = np.average(aucs, weights=[part.weight.sum() for part in signals])
    assert compute_matched_auc(bin_scores_by_mjj(signal, background)) == pytest.approx(expected)


def test_independent_background_samples_count_by_effective_size_in_each_bin():
    signal = ScoredEvents(np.zeros(2), np.ones(2), np.array([1500.0, 1600.0]))
    counts = [30, 10, 10, 10]
    background = ScoredEvents(
        score=np.repeat([-1.0, 1.0, 1.0, -1.0], counts),
        weight=np.repeat([0.001, 1000.0, 7.0, 1.0], counts),
        mjj=np.repeat([1500.0, 1500.0, 1600.0, 1600.0], counts),
        sample=np.repeat([0, 1, 0, 1], counts),
    )
    assert compute_matched_auc(bin_scores_by_mjj(signal, background)) == pytest.approx((0.75 + 0.5) / 2)


@pytest.mark.parametrize(("unmatched_signal", "coverage"), [(1, 0.8), (4, 0.5), (4.1, None)])
def test_matching_needs_ten_background_events_for_half_of_the_signal(unmatched_signal, coverage):
    mjj_bins = [
        create_scores([4, 0], [0, 10]),
        create_scores([0, unmatched_signal], [9, 0]),
        create_scores([0, 0], [50, 50]),
    ]
    curve = compute_matched_roc(mjj_bins)
    assert (curve and (curve.auc, curve.coverage)) == (coverage and (1, coverage))


def test_matched_curve_reweights_the_background_to_the_signal():
    curve = compute_matched_roc([create_scores([3, 0], [10, 90]), create_scores([0, 1], [10, 10])])
    np.testing.assert_allclose(curve.signal, [0, 0.75, 1])
    np.testing.assert_allclose(curve.background, [0, 0.75 * 0.1 + 0.25 * 0.5, 1])
    assert curve.background_variance[1] == pytest.approx(10 * (0.75 / 100) ** 2 + 10 * (0.25 / 20) ** 2)


def test_light_events_that_outlast_the_heavy_ones_measure_no_rejection():
    """Nearly all the signal is in a bin of 20 background events, none of which passes the tightest cut."""
    curve = compute_matched_roc(
        [create_scores([70, 9, 10, 10], [0, 2, 8, 10]), create_scores([1, 0, 0, 0], [50, 50, 0, 9900])]
    )
    assert curve.background[1] == pytest.approx(5e-5)
    np.testing.assert_allclose(curve.compute_rejection_curve()[0], [0.9, 1])
    assert curve.compute_working_point(0.6) == (pytest.approx(20 / 3, rel=0.03), True)


def test_curves_start_at_ten_effective_background_events():
    curve = compute_roc(create_scores([1, 1, 2, 4], [0, 9, 7, 48]))
    np.testing.assert_allclose(curve.compute_rejection_curve(), [[0.5, 1], [4, 1]])
    np.testing.assert_allclose(curve.compute_sic_curve(), [[0.25, 1], [1, 1]])


def test_working_point_interpolates_the_background_efficiency():
    curve = compute_roc(create_scores([5, 2, 3], [10, 20, 70]))
    assert curve.compute_working_point(0.6) == (pytest.approx(1 / 0.2), False)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (create_scores([9, 1], [0, 600]), 600 / 3),
        (create_scores([9, 1], [0, 2]), 1),
        (create_scores([1, 8, 1], [0, 0, 600], [4, 0, 596]), 600 / (3 + 2 * 2)),  # two pairs of weights cancel
    ],
)
def test_working_point_is_a_lower_bound_if_no_background_passes(scores, expected):
    assert compute_roc(scores).compute_working_point(0.6) == (pytest.approx(expected), True)


@pytest.mark.parametrize("scores", [create_scores([0, 0], [20, 20]), create_scores([1, 1], [0, 0])])
def test_an_empty_sample_has_no_curve(scores):
    assert compute_roc(scores) is None
    assert compute_matched_roc([scores]) is None


def test_a_curve_is_independent_of_the_unit_of_weight():
    signal = ScoredEvents(np.array([3.0, 1.0]), np.full(2, 1e-6), np.ones(2))
    background = ScoredEvents(np.array([2.0, 0.0]), np.array([1e-6, 3e-6]), np.ones(2))
    curve = compute_roc(bin_scores(signal, background))
    assert curve.auc == pytest.approx(1 - 0.5 * 0.25)
    np.testing.assert_allclose(curve.background_variance, np.array([0, 0, 1, 1, 10]) / 16)


def test_working_point_takes_the_tightest_cut_that_reaches_the_efficiency():
    curve = compute_roc(create_scores([1, 0, 1], [10, 40, 50]))
    assert curve.compute_working_point(0.5) == (pytest.approx(10), False)
