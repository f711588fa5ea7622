"""Each fit's range: turn-ons, signals that must not move it, the calibration's coverage and the trigger's plateau."""

import numpy as np
import pytest
from scipy.stats import norm
from toy_spectra import (
    EDGES,
    TIGHT,
    TURN_ONS,
    compute_dijet_counts,
    compute_peak_counts,
    compute_tailed_peak_counts,
    create_run,
    create_spectrum,
)

from tnad_coffea.hunt.search import hunt_spectra
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.trigger import measure_turn_on

CENTRES = EDGES[1:] - 25
NORMAL_TURN_ON = TURN_ONS["normal, 91% at 1300"]


def hunt_counts(*counts, masses, run_fields=None, **settings):
    """Return the categories of a quick hunt, with no limits and no global p-value."""
    run = create_run(*(np.round(spectrum) for spectrum in counts), lumi_is_given=False, **(run_fields or {}))
    settings = {"toys": 0, "local_toys": 200, "families": ["dijet"]} | settings
    return hunt_spectra(run, HuntSettings(masses=masses, **settings)).categories


def get_significances(category):
    return [point.observed.significance for point in category.points if point.observed]


@pytest.mark.parametrize("event_count", [2e4, 2e7])
@pytest.mark.parametrize("turn_on", list(TURN_ONS)[1:])
def test_a_turn_on_gives_no_excess(turn_on, event_count):
    """The counts have no noise, so any significance is spurious."""
    counts = compute_dijet_counts(event_count, efficiency=TURN_ONS[turn_on])
    (category,) = hunt_counts(counts, masses=[1500, 1560, 1620, 1700, 1800, 1950, 2100, 2400, 2700, 2900, 3200])
    assert max(get_significances(category)) < 1.8
    assert TURN_ONS[turn_on](np.array(category.fit_range.low)) > (0.85 if event_count > 1e6 else 0.6)
    assert TURN_ONS[turn_on](np.array(category.fit_range.low / 1.1)) < 0.999


def test_without_the_search_the_same_turn_on_is_a_false_discovery_or_a_misfit():
    counts = compute_dijet_counts(2e6, efficiency=NORMAL_TURN_ON)
    (category,) = hunt_counts(counts, masses=[1500], turn_on=False)
    assert (category.fit_range.low, category.fit_range.start_reason) == (1300, "settings")
    assert category.points[0].problem or category.points[0].observed.significance > 3


def test_masses_near_a_raised_start_have_no_result():
    (category,) = hunt_counts(compute_dijet_counts(2e7, efficiency=NORMAL_TURN_ON), masses=[1600, 1800])
    near, far = category.points
    assert category.fit_range.start_reason == "spectrum"
    assert 1600 / 1.15 < category.fit_range.low < 1800 / 1.15
    assert (near.observed, far.problem) == (None, None)
    assert "not well inside the fit range" in near.problem
    start = list(EDGES[2:]).index(category.fit_range.low)
    assert category.fit.expected[:start] == [None] * start
    assert category.fit.expected[start] == pytest.approx(category.counts[start], rel=1e-3)


@pytest.mark.parametrize("compute_signal", [compute_peak_counts, compute_tailed_peak_counts])
@pytest.mark.parametrize(("event_count", "mass"), [(200, 2300), (200, 3300), (2e4, 1700), (2e4, 2300), (2e7, 1700)])
def test_more_signal_keeps_the_start_and_raises_the_significance(event_count, mass, compute_signal):
    background = np.random.default_rng(0).poisson(compute_dijet_counts(event_count))
    unit = np.sqrt(max(background[np.abs(CENTRES / mass - 1) < 0.08].sum(), 4))
    significances = []
    for strength in (4, 12, 30, 80):
        signal = np.diff(np.round(np.cumsum(compute_signal(strength * unit, mass))), prepend=0)
        (category,) = hunt_counts(background + signal, masses=[mass])
        assert category.fit_range.low == 1300
        significances += get_significances(category)
    assert len(significances) == 4
    assert np.diff(significances).min() > 0
    assert significances[-1] > 8


def test_a_peak_above_a_turn_on_is_found_and_moves_the_start_by_one_bin_at_most():
    background = compute_dijet_counts(2e6, efficiency=NORMAL_TURN_ON)
    (without,) = hunt_counts(background, masses=[3500])
    (category,) = hunt_counts(background + compute_peak_counts(700, 3500), masses=[3500])
    assert abs(category.fit_range.low - without.fit_range.low) <= 50
    assert category.points[0].observed.significance > 5
    assert category.points[0].observed.events == pytest.approx(700, rel=0.05)


def test_a_strong_peak_withholds_the_other_masses():
    (category,) = hunt_counts(compute_dijet_counts(1e6) + compute_peak_counts(3000, 3000), masses=[1700, 3000, 5500])
    assert [point.observed is not None for point in category.points] == [False, True, False]
    assert "outside this signal's peak" in category.points[0].problem


def test_a_cut_inherits_the_start_of_the_uncut_spectrum_and_can_raise_it():
    uncut = compute_dijet_counts(2e7, efficiency=NORMAL_TURN_ON)
    loose, inherited = hunt_counts(uncut, uncut / 1e4, masses=[])
    assert (inherited.fit_range.low, inherited.fit_range.start_reason) == (loose.fit_range.low, "uncut spectrum")
    _, raised = hunt_counts(uncut, uncut / 100 * norm.cdf(CENTRES, 1700, 60), masses=[])
    assert raised.fit_range.start_reason == "spectrum"
    assert 1750 <= raised.fit_range.low <= 1900


@pytest.mark.parametrize("source", ["data", "simulation"])
def test_a_cut_is_fitted_only_where_its_calibration_covers(source):
    uncut = compute_dijet_counts(1e6).round()
    is_covered = (CENTRES > 1500) & (CENTRES < 3000)
    signal = [create_spectrum(compute_peak_counts(1e4, 2200) * passes, 1e-4) for passes in (1, is_covered / 2)]
    spectra = [uncut, (uncut / 10).round() * is_covered]
    fields = {"signal": signal, "coverage": {TIGHT.model: (1480, 3020)}}
    if source == "data":
        run = create_run(*spectra, **fields)
    else:
        run = create_run(background=list(map(create_spectrum, spectra)), **fields)
    result = hunt_spectra(run, HuntSettings(masses=[1600, 2200, 2950, 4000], families=["dijet"], toys=0))
    fit_range = result.categories[1].fit_range
    assert (fit_range.low, fit_range.start_reason, fit_range.end_reason) == (1500, "calibration", "calibration")
    assert 2900 <= fit_range.high <= 3000
    has_limits = [[bool(point.expected_limits_fb) for point in category.points] for category in result.categories]
    assert has_limits == [[True] * 5, [False, True, False, False, True]]
    assert max(get_significances(result.categories[1]), default=0) < 0.5
    assert result.reach[1].efficiency == pytest.approx(0.5, rel=1e-3)


def test_too_narrow_a_coverage_gives_no_result():
    counts = compute_dijet_counts(1e5)
    _, category = hunt_counts(counts, counts / 10, masses=[], run_fields={"coverage": {TIGHT.model: (1200, 1600)}})
    assert "covered by the calibration" in category.problem


def test_simulation_is_smoothed_above_its_turn_on():
    truth = compute_dijet_counts(1e5, efficiency=TURN_ONS["sharp normal, 50% at 1400"])
    run = create_run(background=[create_spectrum(truth, 7.0)])
    (category,) = hunt_spectra(run, HuntSettings(masses=[], families=["dijet"])).categories
    assert 1450 <= category.fit_range.low <= 1600
    assert category.fit.expected[12] == pytest.approx(category.counts[12], rel=0.02)


def measure_toy_turn_on(event_count, compute_efficiency):
    rng = np.random.default_rng(0)
    total = rng.poisson(compute_dijet_counts(event_count))
    return measure_turn_on(EDGES, rng.binomial(total, compute_efficiency(CENTRES)), total, "data")


@pytest.mark.parametrize(("midpoint", "width", "plateau"), [(1100, 150, 1.0), (1400, 60, 0.97), (2200, 200, 0.9)])
def test_reference_trigger_gives_the_plateau_and_bounds_the_fit(midpoint, width, plateau):
    trigger = measure_toy_turn_on(2e5, lambda mjj: plateau * norm.cdf(mjj, midpoint, width))
    assert trigger.plateau_start == pytest.approx(norm.ppf(0.99, midpoint, width), rel=0.015)
    assert trigger.plateau_efficiency == pytest.approx(plateau, abs=0.015)
    (category,) = hunt_counts(compute_dijet_counts(1e5), masses=[], run_fields={"trigger": trigger})
    assert category.fit_range.start_reason == "trigger"
    assert 0 <= category.fit_range.low - trigger.plateau_start < 100


@pytest.mark.parametrize("efficiency", [1.0, 0.9])
def test_a_flat_trigger_has_no_turn_on(efficiency):
    trigger = measure_toy_turn_on(1000, lambda mjj: efficiency)
    assert (trigger.plateau_start, trigger.plateau_efficiency) == pytest.approx((1200, efficiency), abs=0.02)


def test_too_few_reference_events_measure_nothing():
    assert measure_toy_turn_on(10, np.ones_like) is None
