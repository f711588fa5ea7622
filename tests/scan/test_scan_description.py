"""What the scan shows of an excess, and the signal that its closure test injects."""

from types import SimpleNamespace

import numpy as np
import pytest
from toy_scan import MODEL, build_scan_results, generate_background, generate_resonance

import tnad_coffea as tnad
from tnad_coffea.scan import closure


def test_every_spectrum_of_an_excess_has_its_events_in_the_window():
    results = build_scan_results(generate_background(20_000), generate_resonance(40, 2500, (90, 90)))
    excess = tnad.run_scan(results).leading_excess
    assert excess.kind == "equal masses"
    for spectrum in excess.spectra:
        centres = np.convolve(spectrum.edges, [0.5, 0.5], "valid")
        low, high = spectrum.window
        assert np.sum(spectrum.observed, where=(low < centres) & (centres < high)) == excess.observed


def test_the_generic_signal_is_a_peak_of_four_per_cent(monkeypatch):
    monkeypatch.setattr(closure.ScanCounts, "from_table", lambda table, _: table)
    axes = SimpleNamespace(model=MODEL, mjj_edges=[2000])
    search = SimpleNamespace(axes=axes, inputs=SimpleNamespace(plateau_bin=0))
    signal = closure.generate_generic_signal(generate_background(2000), search, np.random.default_rng(0))
    assert [signal.mjj.mean(), signal.mjj.std(), signal.jet_mass.mean()] == pytest.approx([2500, 100, 90], rel=0.04)
