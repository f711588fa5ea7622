"""The global p-value, and whether its toys repeat what is done to the data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_spectra import (
    TURN_ONS,
    build_true_densities,
    compute_dijet_counts,
    compute_peak_counts,
    create_run,
    integrate_density,
)

from tnad_coffea.hunt.background import BackgroundFitter
from tnad_coffea.hunt.grid import MassGrid
from tnad_coffea.hunt.look_elsewhere import ScannedSpectrum, find_exceeding_toys, generate_nested_toys
from tnad_coffea.hunt.scan import SpectrumScan
from tnad_coffea.hunt.search import hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import UNCUT

ONE_FUNCTION = {"families": ["dijet"], "orders": [3], "turn_on": False}


def scan_counts(counts, settings):
    grid = MassGrid(create_run(counts), settings)
    background = BackgroundFitter(grid, grid.data).get_background(UNCUT)
    _, trials = SpectrumScan(grid, UNCUT, background.range, background.envelope).scan_signals()
    return grid, ScannedSpectrum(background, trials)


def assert_toy_is_treated_as_data(toy, settings, tolerance=0.03):
    """As a toy of a plain dijet spectrum, `toy` must reach the q₀ that it has as data, and no more."""
    grid, scan = scan_counts(compute_dijet_counts(1e7), settings)
    toy_grid, toy_scan = scan_counts(toy, settings)
    q0 = max(trial.test.profile.q0 for trial in toy_scan.trials)
    toys = toy_grid.data[UNCUT][None]
    assert q0 > 4
    assert find_exceeding_toys(scan, grid, toys, (1 - tolerance) * q0).all()
    assert not find_exceeding_toys(scan, grid, toys, (1 + tolerance) * q0).any()
    return toy_scan.background


def test_toys_choose_their_own_order():
    toy = compute_dijet_counts(1e7, (10.5, 5.6, 0.17, 0)) + compute_peak_counts(1500, 2500)
    settings = HuntSettings(masses=[1800, 2500, 3400], families=["dijet"], turn_on=False)
    assert assert_toy_is_treated_as_data(toy, settings).envelope.best.form.order > 3


def test_toys_choose_their_own_family():
    settings = HuntSettings(masses=[1800, 2500, 3400], orders=[3], turn_on=False)
    toy = integrate_density(build_true_densities()["(1 − x^⅓)^a x^−b"], 1e7) + compute_peak_counts(1200, 2500)
    assert assert_toy_is_treated_as_data(toy, settings).envelope.best.form.family == "modified_dijet"


def test_toys_choose_their_own_start():
    toy = compute_dijet_counts(1e7, efficiency=TURN_ONS["sharp normal, 50% at 1400"]) + compute_peak_counts(900, 3400)
    settings = HuntSettings(masses=[1500, 1600, 3400], families=["dijet"])
    # From the data's start, the turn-on would give a q₀ of thousands. A toy keeps the data's turn-on terms, so its
    # start may differ by a bin from the one that it has as data.
    assert assert_toy_is_treated_as_data(toy, settings, 0.7).range.start > 3


@pytest.mark.parametrize("event_count", [60, 2e4])
def test_screening_the_toys_misses_almost_none(event_count, monkeypatch):
    rng = np.random.default_rng(1)
    settings = HuntSettings(families=["dijet"], local_toys=200, masses=[1500, 2000, 2600, 3400, 4400])
    grid, scan = scan_counts(rng.poisson(compute_dijet_counts(event_count)), settings)
    expected = scan.background.envelope.best.function.expected
    toys = rng.poisson(expected, (600, len(expected))).astype(float)
    screened = find_exceeding_toys(scan, grid, toys, 4)
    monkeypatch.setattr("tnad_coffea.hunt.look_elsewhere.SCREENING_FACTOR", 1e6)
    exhaustive = find_exceeding_toys(scan, grid, toys, 4)
    assert 30 < 0.97 * exhaustive.sum() < screened.sum() <= exhaustive.sum()


def test_one_trial_has_its_local_p_value():
    counts = compute_dijet_counts(1e7) + compute_peak_counts(600, 2500)
    (verdict,) = hunt_spectra(create_run(counts), HuntSettings(masses=[2500], toys=3000, **ONE_FUNCTION)).verdicts
    assert 0.03 < verdict.point.observed.p_value < 0.2
    assert verdict.global_p_value == pytest.approx(verdict.point.observed.p_value, rel=0.15)
    assert verdict.global_significance == pytest.approx(verdict.point.observed.significance, abs=0.1)
    assert not verdict.is_bound


@pytest.mark.parametrize("cut_count", [1, 2])
def test_independent_masses_are_trials_and_a_repeated_cut_is_not(cut_count):
    counts = compute_dijet_counts(1e7) + compute_peak_counts(700, 2500)
    settings = HuntSettings(masses=[1800, 2500, 3400], toys=3000, **ONE_FUNCTION)
    (verdict,) = hunt_spectra(create_run(*[counts] * cut_count), settings).verdicts
    assert 0.01 < verdict.point.observed.p_value < 0.2
    assert verdict.global_p_value == pytest.approx(1 - (1 - verdict.point.observed.p_value) ** 3, rel=0.15)


def test_an_almost_independent_cut_is_a_trial():
    counts = compute_dijet_counts(1e7) + compute_peak_counts(700, 2500)
    run = create_run(counts, compute_dijet_counts(1e5))
    (verdict,) = hunt_spectra(run, HuntSettings(masses=[2500], toys=3000, **ONE_FUNCTION)).verdicts
    assert verdict.global_p_value == pytest.approx(1 - (1 - verdict.point.observed.p_value) ** 2, rel=0.15)


def test_no_excess_has_a_global_p_value_of_one_and_no_toys_give_none():
    run = create_run(compute_dijet_counts(1e7) - compute_peak_counts(700, 2500))
    (verdict,) = hunt_spectra(run, HuntSettings(masses=[2500], **ONE_FUNCTION)).verdicts
    assert (verdict.global_p_value, verdict.global_significance) == (1, 0)
    (verdict,) = hunt_spectra(run, HuntSettings(masses=[2500], toys=0, **ONE_FUNCTION)).verdicts
    assert verdict.global_p_value is None


@given(st.lists(st.floats(0.5, 1000), min_size=3, max_size=3))
def test_nested_toys_are_poisson_and_share_their_events(means):
    toys = generate_nested_toys(np.array(means)[:, None], 4000, np.random.default_rng(0))[..., 0]
    assert (np.abs(toys.mean(axis=0) - means) < 5 * np.sqrt(np.array(means) / 4000)).all()
    assert (np.abs(np.cov(toys.T) - np.minimum.outer(means, means)) < 0.15 * np.sqrt(np.outer(means, means))).all()
