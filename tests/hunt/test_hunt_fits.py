"""The likelihood, its minimisers and the envelope of functions, against scipy, Minuit and known truths."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from iminuit import Minuit
from scipy.stats import chi2, norm, poisson
from toy_spectra import EDGES, compute_dijet_counts, compute_peak_counts, integrate_density

from tnad_coffea.hunt.bump import BumpModel
from tnad_coffea.hunt.envelope import compute_interval, fit_envelope
from tnad_coffea.hunt.excess import approximate_q0, fit_excess, profile_yields
from tnad_coffea.hunt.goodness import compute_goodness, compute_group_starts, describes_counts
from tnad_coffea.hunt.likelihood import Likelihood, compute_pulls
from tnad_coffea.hunt.minimisers import NoResultError, fit_batch
from tnad_coffea.hunt.settings import HuntSettings, Uncertainties
from tnad_coffea.hunt.signals import GaussianShape, HistogramShape, Resonance, smooth_histogram

ONE_FUNCTION = HuntSettings(families=["dijet"], orders=[3], turn_on=False)
CENTRES = EDGES[1:] - 25
seeds = st.integers(0, 2**32 - 1)


def fit_function(event_count):
    return fit_envelope(compute_dijet_counts(event_count), EDGES, ONE_FUNCTION).best.function


def generate_toys(expected, toy_count):
    return np.random.default_rng(0).poisson(expected, (toy_count, len(expected))).astype(float)


@pytest.mark.parametrize(
    "shape",
    [
        GaussianShape(2500, 125),
        HistogramShape(EDGES, compute_peak_counts(1, 2500) + compute_peak_counts(0.3, 2100, 0.1)),
    ],
)
def test_likelihood_and_its_derivatives(shape):
    likelihood = Likelihood(fit_function(5000), Resonance(shape, EDGES, Uncertainties()))

    @given(seeds)
    def check_point(seed):
        rng = np.random.default_rng(seed)
        parameters = rng.normal(size=(1, 8)) + likelihood.build_parameters([100])
        expected = likelihood.compute_expected(parameters)
        counts = rng.poisson(expected).astype(float)
        cost, gradient, information = likelihood(parameters, counts)
        poisson_cost = (poisson.logpmf(counts, counts) - poisson.logpmf(counts, expected)).sum()
        assert cost[0] == pytest.approx(poisson_cost + (parameters[0, 4:] ** 2).sum() / 2)
        above = parameters + 1e-5 * np.eye(8)
        below = parameters - 1e-5 * np.eye(8)
        assert gradient[0] == pytest.approx(
            (likelihood(above, counts).cost - likelihood(below, counts).cost) / 2e-5, abs=1e-3
        )
        jacobian = (likelihood.compute_expected(above) - likelihood.compute_expected(below)) / 2e-5
        fisher = jacobian / expected @ jacobian.T + np.diag([0, 0, 0, 0, 1, 1, 1, 1])
        np.testing.assert_allclose(information[0], fisher, atol=1e-3)

    check_point()


def test_each_nuisance_parameter_changes_its_own_quantity():
    sizes = Uncertainties(lumi=0.02, efficiency=0.3, mass_scale=0.04, mass_resolution=0.2)
    counts, _ = Resonance(GaussianShape(3000, 150), EDGES, sizes)(np.column_stack([np.full(4, 10), np.eye(4)]))
    expected = [(10.2, 3000), (13, 3000), (10, 3120), (10, 3000, 0.06)]
    np.testing.assert_allclose(counts, [compute_peak_counts(*peak) for peak in expected], atol=1e-12)


def test_pulls_are_signed_roots_of_the_deviance():
    pulls = compute_pulls(np.array([0.0, 10_100, 9900]), np.array([2.0, 10_000, 10_000]))
    assert pulls == pytest.approx([-2, 1, -1], abs=0.002)


@pytest.mark.parametrize(
    ("family", "coefficients", "compute_log_density"),
    [
        ("dijet", (11, 4.7), lambda x, p: p[0] * np.log1p(-x) - p[1] * np.log(x)),
        ("dijet", (6, 12, 3, 0.45), lambda x, p: p[0] * np.log1p(-x) - np.polyval([*p[:0:-1], 0], np.log(x))),
        ("exponential", (4, 10, 15, 30), lambda x, p: -p[0] * np.log(x) - np.polyval([*p[:0:-1], 0], x)),
        (
            "modified_dijet",
            (9, 8, 2, 0.3),
            lambda x, p: p[0] * np.log1p(-np.cbrt(x)) - np.polyval([*p[:0:-1], 0], np.log(x)),
        ),
    ],
)
def test_fit_recovers_the_documented_parameters_in_uneven_bins(family, coefficients, compute_log_density):
    edges = np.cumsum([1300.0] + [50, 200, 100] * 20)
    truth = integrate_density(lambda mjj: np.exp(compute_log_density(mjj / 13_600, coefficients)), 1e8, edges)
    (counts,) = generate_toys(truth, 1)
    settings = HuntSettings(sqrt_s=13_600, families=[family], f_test_level=1e-3)
    form, function, *_ = fit_envelope(counts, edges, settings).best
    assert form == (family, len(coefficients) + 1, None)
    errors = np.linalg.norm(function.frame, axis=0)
    assert np.abs((function.origin[1:] - coefficients) / errors[1:]).max() < 3.5
    x = np.linspace(edges[:-1], edges[1:], 201)[1::2] / 13_600
    density = np.exp(function.origin[0] + compute_log_density(x, function.origin[1:]))
    integrals = density.mean(axis=0) * np.diff(edges) / 13_600
    assert np.abs((function.expected - integrals) / np.sqrt(integrals)).max() < 0.2


def test_an_extra_order_is_chosen_at_the_rate_of_f_test_level():
    truth = compute_dijet_counts(1e6)
    settings = HuntSettings(families=["dijet"], orders=[3, 4], turn_on=False, f_test_level=0.2)
    cost = fit_envelope(truth, EDGES, settings).fit_background(generate_toys(truth, 1500)).cost
    assert cost.argmin(axis=0).mean() == pytest.approx(0.2, abs=0.03)


def test_small_spectra_pay_more_for_extra_parameters():
    def get_penalties(event_count):
        candidates = fit_envelope(compute_dijet_counts(event_count), EDGES, HuntSettings(families=["dijet"])).candidates
        return {(candidate.form.order, bool(candidate.form.turn_on)): 2 * candidate.penalty for candidate in candidates}

    large = get_penalties(1e9)
    assert large == pytest.approx({(order, term): order - 3 + 2 * term for order, term in large}, rel=0.02)
    assert len(large) == 6
    threshold_count = compute_dijet_counts(500)[:3] @ [1, 1, 0.4]
    small = get_penalties(500)
    assert small.keys() == {(3, False), (3, True), (4, False), (4, True)}
    assert small[4, False] == pytest.approx(1 + (400 / threshold_count) ** 2, rel=0.01)
    assert small[3, True] == pytest.approx(2 + (150 / threshold_count) ** 2, rel=0.02)


def test_interval_is_that_of_the_lowest_parabola():
    values = np.array([0.0, 1.0, 50.0])
    errors = np.array([1.0, 3.0, 1.0])
    cost = np.array([2.0, 2.3, 2.6])
    grid = np.linspace(-10, 60, 70_001)
    inside = grid[(cost + ((grid[:, None] - values) / errors) ** 2 / 2).min(axis=1) <= 2.5]
    assert compute_interval(values, errors, cost) == pytest.approx((inside[0], inside[-1]), abs=2e-3)


def test_band_is_the_scatter_of_refitted_toys_and_widens_with_more_functions():
    truth = compute_dijet_counts(1e6)
    envelope = fit_envelope(truth, EDGES, ONE_FUNCTION)
    function = envelope.best.function
    scatter = function(fit_batch(Likelihood(function), generate_toys(truth, 1000)).parameters).std(axis=0)
    low, high = envelope.compute_band()
    assert (high - low) / 2 == pytest.approx(scatter, rel=0.1)
    wide_low, wide_high = fit_envelope(truth, EDGES, HuntSettings(f_test_level=0.9)).compute_band()
    assert ((wide_high - wide_low) / (high - low)).min() > 0.99
    assert ((wide_high - wide_low) / (high - low)).max() > 2


@pytest.mark.parametrize(("event_count", "mass", "signal_count"), [(1e7, 2000, 3000), (300, 2500, 6), (60, 4000, 2)])
def test_batched_fits_agree_with_minuit_on_a_plain_likelihood(event_count, mass, signal_count):
    function = fit_function(event_count)
    fractions = compute_peak_counts(1, mass)
    toys = generate_toys(function.expected + signal_count * fractions, 4)
    excess = BumpModel(function, Resonance(GaussianShape(mass, 0.05 * mass), EDGES, Uncertainties())).fit_signal(toys)

    def compute_cost(counts, parameters):
        return -2 * poisson.logpmf(counts, function(parameters[:3]) + parameters[3] * fractions).sum()

    for counts, q0 in zip(toys, excess.q0, strict=True):
        minuit = Minuit(partial(compute_cost, counts), [0, 0, 0, signal_count], name=["a", "b", "c", "events"])
        minuit.limits[3] = (0, None)
        minuit.errors = [0.1, 0.1, 0.1, signal_count / 10]
        minuit.tol = 0.01
        with_signal = minuit.migrad().fval
        assert q0 == pytest.approx(minuit.fixto(3, 0).migrad().fval - with_signal, abs=0.01)
    assert excess.converged.all()


@pytest.mark.parametrize("signal_count", [0, 2000])
def test_fitted_yields_are_unbiased_with_the_stated_error(signal_count):
    truth = compute_dijet_counts(1e7)
    fractions = compute_peak_counts(1, 2500)
    toys = generate_toys(truth + signal_count * fractions, 400)
    profiles = profile_yields(fit_envelope(truth, EDGES, ONE_FUNCTION), toys, fractions[None])
    pulls = np.array([(profile.yields[0] - signal_count) / profile.error for profile in profiles])
    assert (pulls.mean(), pulls.std()) == pytest.approx((0, 1), abs=0.12)
    expected_q0 = [max(profile.yields[0] / profile.error, 0) ** 2 for profile in profiles]
    assert [profile.q0 for profile in profiles] == pytest.approx(expected_q0, rel=0.03, abs=0.01)


def test_q0_profiles_the_function_with_and_without_the_signal():
    """Without the signal a higher order fits best, and with it the true one."""
    fractions = compute_peak_counts(1, 1900)
    counts = compute_dijet_counts(1e6) + 2000 * fractions
    envelope = fit_envelope(counts, EDGES, HuntSettings(families=["dijet"], turn_on=False))
    (profile,) = profile_yields(envelope, counts[None], fractions[None])
    assert envelope.best.form.order > 3
    assert envelope.candidates[profile.best_index].form.order == 3
    assert profile.yields[profile.best_index] == pytest.approx(2000, rel=0.01)
    expected = envelope.best.function.expected
    deviance = 2 * (counts * np.log(counts / expected) - counts + expected)
    assert profile.q0 == pytest.approx(deviance.sum() + 2 * envelope.best.penalty, rel=1e-3)


def test_approximate_q0_is_close_where_bins_are_full():
    function = fit_function(1e7)
    toys = generate_toys(function.expected, 600)
    null = fit_batch(Likelihood(function), toys)
    fractions = np.array([compute_peak_counts(1, mass) for mass in (1500, 2200, 3500)])
    exact = np.transpose([2 * (null.cost - fit_excess(function, null, toys, row).cost) for row in fractions])
    ratios = approximate_q0(function, null, toys, fractions)[exact > 3] / exact[exact > 3]
    assert ratios == pytest.approx(1, abs=0.05)


def test_bins_are_grouped_from_the_top_to_five_events():
    assert compute_group_starts(np.array([1, 9, 5, 3, 2, 2, 1, 1, 1, 1.0])).tolist() == [0, 2, 3, 5]


def test_goodness_follows_the_chi_squared_distribution_in_full_bins():
    edges = EDGES[:31]
    (counts,) = generate_toys(compute_dijet_counts(1e6, edges=edges), 1)
    function = fit_envelope(counts, edges, ONE_FUNCTION).best.function
    goodness = compute_goodness(function, counts, np.random.default_rng(0))
    assert goodness.groups == 30
    assert goodness.deviance == pytest.approx(((counts - function.expected) ** 2 / counts).sum(), rel=0.02)
    assert goodness.p_value == pytest.approx(chi2.sf(goodness.deviance, 27), abs=0.05)


def test_a_misfit_is_tolerated_only_where_it_is_excluded_or_small_beside_the_peak():
    function = fit_function(1e6)
    is_outlier = np.arange(len(CENTRES)) == 20
    counts = function.expected + 17 * np.sqrt(function.expected) * is_outlier
    assert not describes_counts(function, counts)
    assert describes_counts(function, counts, is_outlier)
    assert not describes_counts(function, counts, q0=1000)
    assert describes_counts(function, counts, q0=3000)


@pytest.mark.parametrize("counts", [compute_dijet_counts(0), compute_dijet_counts(15), 500.0 * (CENTRES < 1350)])
def test_too_few_events_are_not_fitted(counts):
    with pytest.raises(NoResultError, match="too few"):
        fit_envelope(counts, EDGES, HuntSettings())


@given(seed=seeds)
def test_smoothing_a_signal_removes_noise_and_keeps_its_width(seed):
    truth = compute_peak_counts(1000, 3000, 0.08)
    counts = np.random.default_rng(seed).poisson(truth).astype(float)
    smooth = smooth_histogram(EDGES, counts)
    assert np.sum((smooth - truth) ** 2) < np.sum((counts - truth) ** 2)
    assert np.cov(CENTRES, aweights=smooth) == pytest.approx(np.cov(CENTRES, aweights=counts), rel=0.04)
    shape = HistogramShape(EDGES, smooth)
    assert [shape.median, shape.upper_quantile] == pytest.approx(norm.ppf([0.5, 0.841], 3000, 240), abs=45)
