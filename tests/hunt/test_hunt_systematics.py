"""Variations as nuisance parameters, signal families, and the injection of events."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from toy_run import MODEL, add_variations, build_results, generate_dataset
from toy_scan import build_scan_results, generate_background, generate_resonance
from toy_spectra import EDGES, compute_peak_counts, create_spectrum

import tnad_coffea as tnad
from tnad_coffea.hunt.signal_families import find_best_cut, interpolate_signal
from tnad_coffea.hunt.spectra import UNCUT, SignalSample
from tnad_coffea.hunt.systematics import measure_effects

QUICK = {"tails": [0.1], "masses": [], "families": ["dijet"], "local_toys": 200, "toys": 0}


def create_peak(event_count, mass, width=0.05):
    return {UNCUT: create_spectrum(compute_peak_counts(event_count, mass, width))}


def test_effects_are_those_of_the_shifts():
    shifted = {
        "scale_up": create_peak(1000, 3060),
        "scale_down": create_peak(1000, 2940),
        "rate_up": create_peak(1100, 3000),
        "width_up": create_peak(1000, 3000, 0.06),
    }
    effects = measure_effects(create_peak(1000, 3000), shifted, EDGES)[UNCUT]
    np.testing.assert_allclose(effects["scale"], [0, 0.02, 0], rtol=0.01, atol=0.01)
    np.testing.assert_allclose(effects["rate"], [np.log(1.1), 0, 0], atol=1e-6)
    np.testing.assert_allclose(effects["width"], [0, 0, np.log(1.2)], atol=0.01)


def test_rate_variation_weakens_the_limit_and_leads_the_impacts():
    signal = generate_dataset("signal", 3000, shift=1.5, seed=2)
    results = build_results({"qcd": generate_dataset("background", 20_000), "peak": signal})
    varied = add_variations(results, "peak", {"large_up": replace(signal, weight=signal.weight * 1.3)})
    plain, point = (find_best_cut("peak", tnad.run_hunt(run, **QUICK).categories)[1] for run in (results, varied))
    assert 1.05 < point.expected_limits_fb[2] / plain.expected_limits_fb[2] < 1.3
    assert point.nuisances[0].name == "large"
    assert abs(point.nuisances[0].impact) == pytest.approx(np.log(1.3), rel=0.1)


@given(st.floats(2100, 3900))
def test_interpolated_signal_is_the_true_one(mass):
    lighter, heavier = (SignalSample(create_peak(1, end), 1, mass=end) for end in (2000, 4000))
    cumulative = np.cumsum(interpolate_signal(lighter, heavier, mass, EDGES).spectra[UNCUT].values)
    np.testing.assert_allclose(cumulative, norm.cdf(EDGES[1:], mass, 0.05 * mass), atol=0.01)


def test_family_is_excluded_where_the_theory_is_above_the_limit(tmp_path):
    signal = generate_dataset("signal", 3000, shift=1.5, seed=2)
    signals = {f"peak_{mass}": replace(signal, mjj=signal.mjj * mass / 2000) for mass in (2000, 2400)}
    results = build_results({"collisions": generate_dataset("data", 20_000)} | signals)
    infos = {name: replace(results.datasets[name], family="<b>$G", mass=float(name[-4:])) for name in signals}
    results = replace(results, datasets=results.datasets | infos, lumi_is_given=True)
    result = tnad.run_hunt(results, **QUICK, theory={"<b>$G": [(2000, 1e4), (2400, 1)]}, output=tmp_path)
    (family,) = result.signal_families
    assert [point.mass for point in family.points] == [2000, 2130, 2260, 2400]
    for point in family.points:
        candidates = [x for category in result.categories for x in category.points if x.signal == point.signal]
        assert point.expected_limits_fb[2] == min(x.expected_limits_fb[2] for x in candidates)
        theory = 10 ** ((2400 - point.mass) / 100)
        ((low, high),) = family.observed_excluded
        assert (low <= point.mass <= high) == (theory > point.observed_limit_fb)
    assert "<b>$G" not in (tmp_path / "hunt.html").read_text("utf-8")


def test_injected_events_are_found_after_recalibration():
    tables = [generate_background(20_000), generate_resonance(2000, 3000, (80, 80))]
    data, signal = (replace(x, tail={MODEL: norm.sf(x.score[MODEL] / np.sqrt(2))}) for x in tables)
    results = build_scan_results(data, signal=signal)
    info = replace(results.datasets["signal"], xsec=0.2)  # 2,000 events in 10 fb⁻¹
    results = replace(results, datasets=results.datasets | {"signal": info})
    settings = QUICK | {"tails": [0.01], "lumi": 10, "inject": "signal", "inject_events": True, "inject_fb": 5}
    result = tnad.run_hunt(results, **settings)
    category, point = find_best_cut("signal", result.categories)
    assert (category.model, result.injection.of_events) == (MODEL, True)
    assert point.observed.significance > 5
    assert 3 < point.observed.limit_fb < 10
    with pytest.raises(tnad.TnadError, match="Lower --inject-fb"):
        tnad.run_hunt(results, **settings | {"inject_fb": 1e6})


def test_an_interpolated_cross_section_follows_a_power_of_the_mass():
    lighter, heavier = (SignalSample(create_peak(1, mass), (mass / 1000) ** -6, mass=mass) for mass in (2000, 4000))
    assert interpolate_signal(lighter, heavier, 2500, EDGES).xsec_fb == pytest.approx(2.5**-6)
