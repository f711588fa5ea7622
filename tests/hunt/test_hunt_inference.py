"""Local p-values and limits, against pyhf, exact Poisson sums and plain toys."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm, poisson
from toy_spectra import EDGES, compute_dijet_counts

from tnad_coffea.hunt.envelope import Candidate, Envelope, fit_envelope
from tnad_coffea.hunt.excess import profile_yields
from tnad_coffea.hunt.families import FunctionForm
from tnad_coffea.hunt.inference import SignalTest
from tnad_coffea.hunt.likelihood import Likelihood, LogLinear
from tnad_coffea.hunt.local_toys import LocalToys
from tnad_coffea.hunt.minimisers import fit_batch
from tnad_coffea.hunt.settings import HuntSettings, Uncertainties
from tnad_coffea.hunt.signals import GaussianShape, Resonance

EXACT = Uncertainties(lumi=0, efficiency=0, mass_scale=0, mass_resolution=0)


def create_test(envelope, signal, toy_count=1500):
    """Return the test of `signal`, and its limits."""
    spectra = np.array([envelope.counts, envelope.best.function.expected])
    profile, asimov_profile = profile_yields(envelope, spectra, signal.fractions[None])
    test = SignalTest(envelope, signal, profile, toy_count, np.random.default_rng(0))
    return test, test.compute_limits(asimov_profile)


def create_counting_test(function, counts, uncertainties, toy_count=1500):
    """The signal fills the last bin."""
    edges = np.append(np.linspace(1000, 2000, len(counts)), 4000)
    candidate = Candidate(FunctionForm("dijet", function.size), function, 0, np.zeros(len(counts) - 1))
    envelope = Envelope(edges, np.array(counts, float), [candidate], np.zeros(1))
    return create_test(envelope, Resonance(GaussianShape(2500, 1), edges, uncertainties), toy_count)


def create_known_background_test(background, observed, toy_count):
    function = LogLinear.from_basis(np.log([background]), np.zeros((0, 1)))
    return create_counting_test(function, [observed], EXACT, toy_count)


@pytest.fixture
def force_asymptotics(monkeypatch):
    """A counting experiment's peak is far narrower than its bin, so it would count as sparse."""
    monkeypatch.setattr("tnad_coffea.hunt.inference.MIN_DENSE_EVENTS", 0)


@pytest.mark.parametrize(("control", "observed"), [(500, 100), (500, 135), (500, 85), (40_000, 8200)])
def test_counting_experiment_agrees_with_pyhf(control, observed, force_asymptotics):
    """A control bin has five times the background of the signal's bin."""
    null_counts = (control + observed) * np.array([5, 1]) / 6
    function = LogLinear.from_basis(np.log(null_counts), np.ones((1, 2))).recentre(np.zeros(1))
    test, limits = create_counting_test(function, [control, observed], Uncertainties(lumi=0.03, efficiency=0.15))

    with warnings.catch_warnings(action="ignore"):
        import pyhf

        unit = np.sqrt(observed)
        signal_modifiers = [
            {"name": "mu", "type": "normfactor", "data": None},
            {"name": "lumi_error", "type": "normsys", "data": {"hi": 1.03, "lo": 1 / 1.03}},
            {"name": "efficiency", "type": "normsys", "data": {"hi": 1.15, "lo": 1 / 1.15}},
        ]
        background_modifiers = [{"name": "norm", "type": "normfactor", "data": None}]
        samples = [
            {"name": "signal", "data": [0, unit], "modifiers": signal_modifiers},
            {"name": "background", "data": [control, control / 5], "modifiers": background_modifiers},
        ]
        model = pyhf.Model({"channels": [{"name": "channel", "samples": samples}]}, poi_name="mu")
        data = [control, observed, *model.config.auxdata]

        def compute_cls(signal_count):
            return np.hstack(pyhf.infer.hypotest(signal_count / unit, data, model, return_expected_set=True))

        for index, limit in enumerate(np.hstack(limits)):
            assert compute_cls(0.99 * limit)[index] > 0.05 > compute_cls(1.01 * limit)[index]
        p_value = pyhf.infer.hypotest(0, data, model, test_stat="q0")
    assert norm.sf(test.compute_significance()) == pytest.approx(p_value, rel=0.01)


@pytest.mark.parametrize(("background", "observed"), [(0.001, 0), (0.02, 3), (1.5, 0), (3.0, 3), (3.0, 15)])
def test_sparse_count_gets_the_exact_poisson_answer(background, observed):
    test, limits = create_known_background_test(background, observed, 40_000)

    def compute_exact_limit(count):
        return brentq(
            lambda signal: poisson.cdf(count, background + signal) / poisson.cdf(count, background) - 0.05, 0, 100
        )

    assert test.method == "toys"
    assert limits.observed == pytest.approx(compute_exact_limit(observed), rel=0.02)
    assert limits.expected[2] == pytest.approx(compute_exact_limit(poisson.median(background)), rel=0.02)
    exact = poisson.sf(observed - 1, background) if observed > background else 0.5
    assert norm.sf(test.compute_significance()) == pytest.approx(exact, rel=0.05)


def test_discovery_yield_on_a_dense_known_background(force_asymptotics):
    expected = brentq(lambda signal: 2 * ((1e4 + signal) * np.log1p(signal / 1e4) - signal) - 25, 1, 1e4)
    test, _ = create_known_background_test(1e4, 1e4, 1500)
    assert test.compute_discovery_yield() == pytest.approx(expected, rel=1e-3)


def test_discovery_yield_on_a_sparse_known_background():
    required_count = poisson.isf(norm.sf(5), 0.5) + 1
    test, _ = create_known_background_test(0.5, 0.5, 8000)
    assert test.compute_discovery_yield() == pytest.approx(required_count - 0.5, rel=0.01)


def create_spectrum_test(event_count, mass, toy_count=1500, **settings):
    settings = {"families": ["dijet"], "orders": [3], "turn_on": False} | settings
    envelope = fit_envelope(compute_dijet_counts(event_count)[:80], EDGES[:81], HuntSettings(**settings))
    return create_test(envelope, Resonance(GaussianShape(mass, 0.05 * mass), EDGES[:81], Uncertainties()), toy_count)


def test_reweighted_toys_give_the_p_values_of_plain_toys():
    rng = np.random.default_rng(0)
    model = create_spectrum_test(100, 3500, 200)[0].model
    expected = model.background.expected
    plain_q0 = model.fit_signal(rng.poisson(expected, (15_000, len(expected))).astype(float)).q0
    p_values = np.array([0.1, 0.01])
    q0 = np.quantile(plain_q0, 1 - p_values)
    toys = LocalToys(model, expected, model.build_yield_grid(0, 7), 6000, rng)
    assert (toys.excess.q0 >= q0[:, None]) @ toys.weights[:, 0] == pytest.approx(p_values, rel=0.2)
    assert norm.sf(toys.compute_significance(q0)) == pytest.approx(np.maximum(p_values, norm.sf(np.sqrt(q0))), rel=0.2)


def test_toys_and_formulae_agree_where_both_apply(monkeypatch):
    formulae, formula_limits = create_spectrum_test(20_000, 2500)
    monkeypatch.setattr("tnad_coffea.hunt.inference.MIN_DENSE_EVENTS", np.inf)
    toys, toy_limits = create_spectrum_test(20_000, 2500, 6000)
    assert (formulae.method, toys.method) == ("asymptotic", "toys")
    assert toy_limits.expected[1:] == pytest.approx(formula_limits.expected[1:], rel=0.08)
    assert toys.compute_discovery_yield() == pytest.approx(formulae.compute_discovery_yield(), rel=0.04)


def test_limit_profiles_the_function():
    """With no penalty the highest order sets the limit, and with a large one the lowest."""

    def compute_limit(**settings):
        return create_spectrum_test(1e8, 1800, **settings)[1].expected[2]

    rigid = compute_limit(orders=[3])
    flexible = compute_limit(orders=[5])
    assert flexible > 1.1 * rigid
    assert compute_limit(orders=[3, 5], f_test_level=0.999) == pytest.approx(flexible, rel=0.01)
    assert compute_limit(orders=[3, 5], f_test_level=1e-3) == pytest.approx(rigid, rel=0.01)


def test_a_candidate_that_fails_does_not_hide_an_excess():
    signal = Resonance(GaussianShape(2500, 125), EDGES, EXACT)
    counts = compute_dijet_counts(18_000) + 200 * signal.fractions
    envelope = fit_envelope(counts, EDGES, HuntSettings())
    (expected,) = profile_yields(envelope, counts[None], signal.fractions[None])
    candidates = [*envelope.candidates, envelope.candidates[0]._replace(penalty=np.inf)]
    (actual,) = profile_yields(replace(envelope, candidates=candidates), counts[None], signal.fractions[None])
    assert actual.q0 == expected.q0 > 25


@pytest.mark.parametrize("mass", [1600, 2500, 3500])
def test_the_closest_background_fits_the_spectrum_with_the_signal_best(mass):
    envelope = fit_envelope(compute_dijet_counts(18_000), EDGES, HuntSettings())
    signal = Resonance(GaussianShape(mass, mass / 8), EDGES, EXACT)
    test = SignalTest(
        envelope, signal, *profile_yields(envelope, envelope.counts[None], signal.fractions[None]), 0, None
    )
    counts = envelope.counts + 300 * signal.fractions
    costs = [fit_batch(Likelihood(x.function), counts[None]).cost[0] + x.penalty for x in envelope.candidates]
    assert test.find_closest_background(300) is envelope.candidates[np.argmin(costs)].function
