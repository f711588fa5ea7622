"""The whole scan, on toy events whose truth is known."""

import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from nano import build_collisions, build_fileset, write_nanoaod
from scipy.stats import norm
from toy_scan import (
    MODEL,
    build_scan_results,
    generate_background,
    generate_decays,
    generate_masses,
    generate_resonance,
)

import tnad_coffea as tnad
from tnad_coffea.errors import TnadError
from tnad_coffea.report.scan import draw_excess_pulls, draw_excess_spectra, draw_significance_map
from tnad_coffea.scan.result import ScanResult
from tnad_coffea.scan.settings import ScanSettings

ROOT = Path(__file__).parents[2]
BACKGROUND = generate_background(60_000)


def move_to_sideband(table):
    delta_eta = np.log(np.random.default_rng(0).uniform(np.exp(1.401), np.exp(1.96), len(table)))
    return replace(table, delta_eta=delta_eta.astype(np.float32))


@pytest.fixture(scope="module")
def discovery(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scan")
    return tnad.run_scan(
        build_scan_results(BACKGROUND, generate_resonance(45, 3000, (300, 80))), output=directory
    ), directory


def test_a_resonance_is_found_at_its_three_masses(discovery):
    result, _ = discovery
    excess = result.excesses[0]
    assert result.global_significance > 5
    assert [excess.mjj, *excess.jet_masses] == pytest.approx([3000, 80, 300], rel=0.06)
    assert 15 < excess.observed - excess.expected < 50
    assert len(excess.events) == excess.observed
    assert all(event.jet_masses[0] < event.jet_masses[1] for event in excess.events)
    assert min(excess.pulls["width"]) > 1.5 > 0.5 > max(excess.reference_pulls["width"])
    local = [other.local_significance for other in result.excesses]
    assert local == sorted(local, reverse=True)
    assert local[1] < 5


def test_the_global_p_value_is_the_union_bound(discovery):
    result, _ = discovery
    excess = result.excesses[0]
    expected = 4 * result.trial_counts[excess.kind] * norm.sf(excess.local_significance)
    assert result.global_p_value == pytest.approx(expected, rel=1e-6)
    assert result.global_significance == pytest.approx(norm.isf(expected))


def test_the_page_opens_with_the_finding_and_draws_the_numbers(discovery):
    result, directory = discovery
    excess = result.excesses[0]
    stored = json.loads((directory / "scan.json").read_text())
    assert stored["excesses"][0].keys() >= {"mjj", "jet_masses", "observed", "expected", "local_significance"}
    assert f"</h1>\n\n<p><b>{result.finding}</b>" in (directory / "scan.html").read_text()
    assert draw_significance_map(result).axes[0].collections[0].get_array().max() == pytest.approx(
        excess.local_significance, abs=0.01
    )
    for axes, spectrum in zip(draw_excess_spectra(result).axes, excess.spectra, strict=False):
        assert axes.lines[0].get_ydata().tolist() == [count for count in spectrum.observed if count]
        in_window = (np.array(spectrum.edges[:-1]) > 0.99 * spectrum.window[0]) & (
            np.array(spectrum.edges[1:]) < 1.01 * spectrum.window[1]
        )
        assert np.array(spectrum.observed)[in_window].sum() == excess.observed
        assert np.array(spectrum.expected)[in_window].sum() == pytest.approx(excess.expected)
    assert [bar.get_height() for bar in draw_excess_pulls(result).axes[0].patches] == list(excess.pulls["width"])


@pytest.mark.parametrize(
    ("jet_masses", "event_count", "kind"), [((80, None), 150, "one jet"), ((None, None), 420, "no cut")]
)
def test_plain_jets_are_covered(jet_masses, event_count, kind):
    result = tnad.run_scan(build_scan_results(BACKGROUND, generate_resonance(event_count, 3000, jet_masses)))
    assert result.global_significance > 4
    assert (result.leading_excess.kind, result.leading_excess.mjj) == (kind, pytest.approx(3000, rel=0.06))


@pytest.mark.parametrize(
    "generate_tables",
    [
        lambda: [generate_background(300_000, shared_fraction=0.2)],
        lambda: [generate_background(300_000, efficiency=lambda mjj: norm.cdf(mjj, 1600, 120))],
        lambda: [BACKGROUND, generate_decays(generate_masses(1500, np.random.default_rng(3)), (173, 173))],
    ],
    ids=["pile-up", "turn-on", "top pairs"],
)
def test_background_that_does_not_peak_is_no_discovery(generate_tables):
    result = tnad.run_scan(build_scan_results(*generate_tables()))
    assert result.global_p_value > 0.02
    assert result.finding.startswith("No significant excess")


@pytest.mark.slow
def test_a_signal_at_its_cross_section_gives_about_five_sigma():
    signal = generate_resonance(3000, 2500, (90, 90))
    (reach,) = tnad.run_scan(build_scan_results(BACKGROUND, signal=signal), lumi=2).reach
    assert reach.gain == pytest.approx(reach.uncut_xsec_fb / reach.xsec_fb)
    assert reach.gain > 5
    count = round(2 * reach.xsec_fb)
    injected = (signal.select_rows(slice(start, start + count)) for start in range(0, 3 * count, count))
    sigmas = [tnad.run_scan(build_scan_results(BACKGROUND, events)).global_significance for events in injected]
    assert np.mean(sigmas) == pytest.approx(5, abs=1.3)


@pytest.mark.parametrize("peak_count", [0, 80])
def test_blinded_data_get_a_closure_test(peak_count):
    tables = map(move_to_sideband, (BACKGROUND, generate_resonance(peak_count, 3000, (80, 80))))
    result = tnad.run_scan(build_scan_results(*tables, blinded=True))
    assert (result.source, result.closure.ready) == ("sideband", not peak_count)
    assert [(check.kind, check.passed) for check in result.closure.checks] == [
        ("sample", True),
        ("background", not peak_count),
        ("injection", True),
    ]


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"weight": np.full(len(BACKGROUND), 2.0)}, {}, "weighted"),
        ({"jet_score": {}}, {}, "--model search"),
        ({}, {"model": "other"}, f"no model other that scores each jet, only {MODEL}"),
        ({}, {"mjj_min": 4400}, "a scan needs 100"),
        ({}, {"mjj_min": 8000}, "too short a range"),
        ({}, {"cuts": [0.1]}, "cuts.*docs/scan.md"),
    ],
)
def test_what_cannot_be_scanned_is_refused(changes, settings, message):
    with pytest.raises(TnadError, match=message):
        tnad.run_scan(build_scan_results(replace(BACKGROUND, **changes)), **settings)


@pytest.mark.usefixtures("no_figures")
def test_the_command_reads_the_directory_alone_and_a_blinded_run_removes_its_outputs(tnad, tmp_path, monkeypatch):
    monkeypatch.setattr("tnad_coffea.report.scan.page._iter_plots", lambda _: [])
    fileset = tmp_path / "data.json"
    fileset.write_text(json.dumps(build_fileset(write_nanoaod(tmp_path / "data.root", build_collisions(0, 600)))))
    tnad("run", fileset, "--unblind", "-o", tmp_path / "out")
    (tmp_path / "data.root").rename(tmp_path / "moved.root")
    assert "excess in" in tnad("scan", tmp_path / "out")
    assert json.loads((tmp_path / "out/scan/scan.json").read_text())["source"] == "data"
    (tmp_path / "moved.root").rename(tmp_path / "data.root")
    tnad("run", fileset, "-o", tmp_path / "out")
    assert not (tmp_path / "out/scan").exists()


def test_the_released_format_opens_whole():
    text = (ROOT / "tests/released/format_2/scan.json").read_text(encoding="utf-8")
    assert ScanResult.model_validate_json(text).model_dump(mode="json") == json.loads(text)


def test_documented_defaults_are_the_defaults():
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/scan.md").read_text(encoding="utf-8"), re.S)
    assert ScanSettings(**tomllib.loads(text)).model_dump() == ScanSettings().model_dump()
    assert tomllib.loads(re.sub(r"^# ", "", text, flags=re.M)).keys() == ScanSettings.model_fields.keys()
