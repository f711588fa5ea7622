import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from tnad_coffea.study.baselines import DETECTORS, compute_detector_scores
from tnad_coffea.study.evaluation import compute_score_fractions, compute_separations
from tnad_coffea.study.results import CURVE_POINTS, SCORE_EDGES
from tnad_coffea.study.samples import Events, Samples


def create_events(event_count, *, weight=1.0, mjj=np.nan, sample=0, inputs=None):
    inputs = np.zeros((event_count, 2, 1)) if inputs is None else inputs
    return Events(inputs, *(np.full(event_count, column) for column in (weight, sample, mjj)))


def compute_separation(scores, background, signal):
    return compute_separations(scores, Samples(background, background, {"signal": signal}))["signal"]


@given(seed=st.integers(0, 2**32))
def test_auc_equals_scikit_learn_with_weights_and_ties(seed):
    rng = np.random.default_rng(seed)
    is_signal = np.arange(90) >= 60
    weight = rng.exponential(size=90)
    scores = rng.integers(0, 9, (2, 90)) + 2.0 * is_signal
    background = create_events(60, weight=weight[:60])
    signal = create_events(30, weight=weight[60:])
    actual = compute_separation([np.split(score, [60]) for score in scores], background, signal)
    expected = [roc_auc_score(is_signal, score, sample_weight=weight) for score in scores]
    assert actual.auc_by_seed == pytest.approx(expected)
    assert (actual.auc.mean, actual.auc.std) == pytest.approx((np.mean(expected), np.std(expected, ddof=1)))
    assert actual.matched_auc is None


def test_rejection_equals_that_of_two_normal_distributions():
    background_score = norm.ppf((np.arange(5000) + 0.5) / 5000)
    actual = compute_separation([[background_score, background_score + 1.5]], create_events(5000), create_events(5000))
    expected = 1 / norm.sf(1.5 + norm.isf([0.8, 0.6]))
    assert [rejection.mean for rejection in actual.rejections] == pytest.approx(expected, rel=0.01)
    assert actual.curve[CURVE_POINTS.index(0.6)].mean == pytest.approx(expected[1], rel=0.01)
    assert actual.curve[-1].mean == pytest.approx(1 / norm.sf(1.5 + background_score[0]), rel=0.01)
    assert actual.curve[0] is None  # one background event in 5,000 passes


def test_rejection_is_a_lower_bound_if_no_background_passes_for_any_seed():
    scores = [[np.zeros(300), np.ones(9)], [np.zeros(300), -np.ones(9)]]
    actual = compute_separation(scores, create_events(300), create_events(9))
    assert [(inputs.mean, inputs.is_lower_bound) for inputs in actual.rejections] == [
        (pytest.approx((100 + 1) / 2), True)
    ] * 2


def test_matching_removes_the_separation_that_mjj_gives():
    rng = np.random.default_rng(0)
    background = create_events(40_000, mjj=1200 + rng.exponential(500, 40_000))
    signal = create_events(4000, mjj=rng.normal(2500, 150, 4000))
    scores = [
        np.log(events.mjj) // 0.05 + rng.normal(shift, 3, len(events.mjj))
        for events, shift in ((background, 0), (signal, 3))
    ]
    actual = compute_separation([scores], background, signal)
    assert actual.matched_auc.mean == pytest.approx(norm.cdf(2**-0.5), abs=0.02)
    assert actual.auc.mean > 0.9
    heavy_signal = create_events(4000, mjj=signal.mjj + 9000)
    assert compute_separation([scores], background, heavy_signal).matched_auc is None


def test_independent_samples_count_by_their_effective_size_in_each_mjj_bin():
    counts = [30, 10, 100]
    background = create_events(
        140,
        weight=np.repeat([0.001, 5.0, 1.0], counts),
        sample=np.repeat([0, 1, 0], counts),
        mjj=np.repeat([2000.0, 2000.0, 1300.0], counts),
    )
    scores = [[np.repeat([-1.0, 1.0, 1.0], counts), np.zeros(1)]]
    assert compute_separation(scores, background, create_events(1, mjj=2000.0)).matched_auc.mean == pytest.approx(0.75)


def test_score_fractions_pool_the_seeds_and_include_overflow():
    events = create_events(2, weight=np.array([1.0, 3.0]))
    scores = [[np.array([1e-9, SCORE_EDGES[5]]), np.ones(2)], [np.array([1e9, SCORE_EDGES[5]]), np.ones(2)]]
    background, signal = compute_score_fractions(scores, Samples(events, events, {"signal": events}))
    assert {index: value for index, value in enumerate(background) if value} == pytest.approx(
        {0: 1 / 8, 5: 6 / 8, 119: 1 / 8}
    )
    assert (len(signal), max(signal)) == (120, 1)


@pytest.mark.parametrize("name", DETECTORS)
def test_detectors_give_high_scores_to_events_without_training_weight(name):
    rng = np.random.default_rng(0)
    inliers = rng.normal(0, 1, (300, 2, 1))
    outliers = rng.normal(6, 1, (300, 2, 1))
    train = create_events(600, weight=np.repeat([1.0, 0.0], 300), inputs=np.concatenate([inliers, outliers]))
    samples = Samples(train, create_events(300, inputs=inliers), {"outliers": create_events(300, inputs=outliers)})
    inlier_scores, outlier_scores = compute_detector_scores(DETECTORS[name], samples, rng)
    assert np.median(outlier_scores) > np.quantile(inlier_scores, 0.9)
