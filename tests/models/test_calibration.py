from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tnad_coffea.models.calibration import Calibration, ScoreScale, TailCurves
from tnad_coffea.models.file import BUNDLED, load_model
from tnad_coffea.models.folds import assign_folds, hash_integers

TAILS = np.array([0.99, 0.9, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001])
LOG_MJJ = np.log(np.geomspace(1200, 5000, 20))
IDENTITY = ScoreScale(centre=0, width=1e6, gain=1e6)


def build_normal_curves(offset=0.0):
    """Of a unit normal whose mean is ln(m_jj / 1200 GeV) + offset."""
    return TailCurves(TAILS, LOG_MJJ, stats.norm.isf(TAILS)[:, None] + LOG_MJJ - LOG_MJJ[0] + offset)


@given(st.floats(1200, 5000))
def test_tail_is_exact_on_the_curves_and_close_between(mjj):
    def compute_tail(z):
        return build_normal_curves()(z + np.log(mjj / 1200), np.full(len(z), mjj))

    between = np.linspace(-2.3, 3, 100)
    np.testing.assert_allclose(compute_tail(stats.norm.isf(TAILS)), TAILS, rtol=1e-9)
    np.testing.assert_allclose(compute_tail(between), stats.norm.sf(between), rtol=0.02)


@given(st.lists(st.floats(0.01, 5), min_size=len(TAILS), max_size=len(TAILS)))
def test_tail_falls_with_the_score_however_uneven_the_curves(gaps):
    curves = TailCurves(TAILS, LOG_MJJ[[0, -1]], np.cumsum([gaps, gaps], axis=1).T)
    x = np.linspace(-1, 51, 20_000)
    assert np.all(np.diff(curves(x, np.full(len(x), 2000.0))) <= 0)


@pytest.mark.parametrize("name", BUNDLED)
@pytest.mark.parametrize("region", [0, 1])
def test_bundled_tails_fall_from_one_to_zero_at_any_mass(name, region):
    calibration = replace(load_model(name).calibration, coverage={})
    score = calibration.scale.expand(np.linspace(-60, 60, 2000))
    for mjj in (1.0, 1200.0, 3000.0, 9000.0, 1e6):
        tail = calibration(score, np.full(len(score), mjj), np.full(len(score), region))
        assert np.all(np.diff(tail) <= 0)
        assert (tail[0], tail[-1]) == pytest.approx((1, 0), abs=1e-6)


@pytest.mark.parametrize("slope", [2.0, -2.0])
def test_beyond_the_mass_range_the_edge_holds_unless_the_score_is_rising(slope):
    curves = TailCurves(TAILS, LOG_MJJ, stats.norm.isf(TAILS)[:, None] + slope * (LOG_MJJ - LOG_MJJ[0]))
    x = np.linspace(-4, 6, 50)
    rise = max(slope, 0) * np.log(13_000 / 5000)
    np.testing.assert_allclose(curves(x, np.full(50, 300.0)), curves(x, np.full(50, 1200.0)))
    np.testing.assert_allclose(curves(x + rise, np.full(50, 13_000.0)), curves(x, np.full(50, 5000.0)))


def test_region_and_fold_choose_the_curves():
    calibration = Calibration(
        IDENTITY, {"signal_region": (build_normal_curves(), build_normal_curves(stats.norm.isf(0.1)))}
    )
    arguments = np.zeros(3), np.full(3, 1200.0), np.array([0, 0, 1])
    tail = calibration.compute_tails(*arguments, fold=np.array([0, 1, 0]))
    np.testing.assert_allclose(tail, [0.5, 0.9, np.nan])
    with pytest.raises(ValueError, match="needs event_ids"):
        calibration(*arguments)


@given(st.floats(-1e4, 1e4))
@pytest.mark.parametrize("knots", [(), ((-1, -3), (0, 0), (10, 1))])
def test_expand_undoes_compress(knots, score):
    scale = ScoreScale(centre=-4, width=15, gain=5, knots=knots)
    assert scale.expand(scale.compress(np.array([score]))) == pytest.approx([score], abs=1e-9)


def test_the_curves_give_the_same_tails_under_jit():
    curves = build_normal_curves()
    arguments = np.linspace(-4, 6, 50), np.linspace(1000, 6000, 50)
    np.testing.assert_allclose(jax.jit(curves.__call__)(*arguments), curves(*arguments), rtol=1e-4)


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_models_give_no_tail_outside_their_coverage_or_without_a_score(name):
    score = np.array([1, 1, 1, 1, np.nan])
    _, end = load_model(name).mjj_coverage["signal_region"]
    assert 8000 < end < 10_000
    tail = load_model(name).calibration(score, np.array([1199, 1200, end, end + 1, 2000]), np.zeros(5, int))
    assert np.isnan(tail).tolist() == [True, False, False, True, True]


def test_the_hash_is_splitmix64():
    """The generator's first two outputs from the seed zero."""
    states = np.array([0, 0x9E3779B97F4A7C15], np.uint64)
    assert hash_integers(states).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


@given(column=st.integers(0, 2), stride=st.sampled_from([1, 5, 10, 1000, 2**32]))
def test_folds_are_uniform_whichever_identifier_varies(column, stride):
    event_ids = np.ones((5000, 3), np.uint64)
    event_ids[:, column] = stride * np.arange(5000)
    assert stats.chisquare(np.bincount(assign_folds(event_ids, 5), minlength=5)).pvalue > 1e-4


def test_event_numbers_alone_do_not_choose_a_fold():
    with pytest.raises(ValueError, match=r"\(events, 3\), not \(3,\)"):
        assign_folds(np.arange(3, dtype=np.uint64), 5)
