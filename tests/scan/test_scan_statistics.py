"""The scan's counts, fits and p-values, against plain loops and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from toy_scan import MODEL, generate_background

from tnad_coffea.scan.counts import JET_FRACTIONS, ScanAxes, ScanCounts
from tnad_coffea.scan.interpolation import compute_p_values, fit_factor
from tnad_coffea.scan.selections import PAIRS, WINDOWS, JetSelection, SelectionSpectra, compute_independent_pairs
from tnad_coffea.scan.window import ScanInputs, WindowTest

TABLE = generate_background(20_000)
AXES = ScanAxes.fit_tables([TABLE], MODEL, 1200, 13_000)
SPECTRA = SelectionSpectra.from_counts(ScanCounts.from_table(TABLE, AXES))


@given(cut=st.integers(0, 3), pair=st.integers(0, len(PAIRS) - 1))
def test_spectra_count_the_events_that_pass(cut, pair):
    windows = [WINDOWS[index] for index in PAIRS[pair]]
    passes_score = TABLE.jet_score[MODEL] >= AXES.thresholds[cut]
    limits = (window.limits or (-np.inf, np.inf) for window in windows)
    first, second = (passes_score & (low <= TABLE.jet_mass) & (TABLE.jet_mass < high) for low, high in limits)
    passes_pair = (first[:, 0] & second[:, 1]) | (first[:, 1] & second[:, 0])
    assert passes_score.mean() == pytest.approx(JET_FRACTIONS[cut], rel=0.01)
    assert SPECTRA.pairs[cut, pair].tolist() == np.histogram(TABLE.mjj[passes_pair], AXES.mjj_edges)[0].tolist()
    expected_singles = np.histogram(TABLE.mjj[first.any(axis=1)], AXES.mjj_edges)[0]
    assert SPECTRA.singles[cut, PAIRS[pair, 0]].tolist() == expected_singles.tolist()
    passing, _ = JetSelection(cut, tuple(windows)).find_passing(TABLE.jet_mass, TABLE.jet_score[MODEL], AXES)
    np.testing.assert_array_equal(passing, passes_pair)


def test_independent_jets_give_the_product_of_their_fractions():
    expected = compute_independent_pairs(SPECTRA.singles, SPECTRA.events).sum(axis=2)
    is_populated = expected > 30
    pulls = ((SPECTRA.pairs.sum(axis=2) - expected) / np.sqrt(expected + 1e-9))[is_populated]
    assert is_populated.sum() > 500
    assert abs(pulls.mean()) < 0.15
    assert 0.7 < pulls.std() < 1.05


@given(seed=st.integers(0, 1000), scale=st.sampled_from([0.1, 10, 1e5]))
def test_a_factor_fit_is_the_maximum_of_the_posterior(seed, scale):
    rng = np.random.default_rng(seed)
    terms = np.vander(np.linspace(-0.4, 0.4, 20), 3, increasing=True).T
    baseline = scale * np.geomspace(10, 0.1, 20)
    counts = rng.poisson(baseline * np.exp(rng.normal(0, [0.5, 2, 2]) @ terms)).astype(float)
    widths = np.array([2.0, 2, 3])

    def compute_cost(coefficients):
        log_likelihood = stats.poisson.logpmf(counts, baseline * np.exp(coefficients @ terms)).sum()
        return np.sum((coefficients / widths) ** 2) / 2 - log_likelihood

    fit = fit_factor(counts[None], baseline[None], terms, widths)
    assert compute_cost(fit.coefficients[0]) < optimize.minimize(compute_cost, np.zeros(3), method="Powell").fun + 0.01


@given(observed=st.integers(1, 200), control=st.integers(1, 500), ratio=st.floats(0.01, 1))
def test_a_p_value_is_the_binomial_test_against_a_control_region(observed, control, ratio):
    actual = compute_p_values(np.array(float(observed)), np.array(ratio * control), np.array(1 / control))
    expected = stats.binom.sf(observed - 1, observed + control, ratio / (1 + ratio))
    assert actual == pytest.approx(expected, rel=1e-6, abs=1e-300)


def test_the_turn_on_term_is_zero_on_the_plateau():
    turn_on = ScanInputs(SPECTRA, AXES.log_mjj, 3).build_terms(8.0)[-1]
    assert (np.diff(turn_on[:4]) < 0).all()
    assert not turn_on[3:].any()


@pytest.mark.parametrize(
    ("bins", "expected"), [(range(10, 13), True), (range(10, 17), True), (range(10, 18), False), (range(6, 9), False)]
)
def test_one_jet_is_tried_only_in_a_narrow_window_above_the_turn_on(bins, expected):
    assert bool(WindowTest(ScanInputs(SPECTRA, AXES.log_mjj, 3), bins).test_singles().trial_count) == expected


@pytest.mark.parametrize(("kind", "relative_error"), [("equal masses", 2), ("unequal masses", np.sqrt(2))])
def test_the_errors_of_two_jets_in_one_mass_window_add_linearly(kind, relative_error):
    test = WindowTest(ScanInputs(SPECTRA, AXES.log_mjj, 0), range(6, 9))
    test.single_variance[:] = 1
    test._pair_baselines[0] *= 1000  # so that the interpolated baseline gives the lower p-value
    trials = test.test_pairs(kind)
    assert np.median(trials.errors / trials.expected) == pytest.approx(relative_error, rel=0.05)
