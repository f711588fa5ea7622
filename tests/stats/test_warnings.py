import re
from dataclasses import replace

import numpy as np
import pytest
from toy_run import MODEL, build_results, generate_dataset, limit_coverage

from tnad_coffea.events.selection import REGIONS
from tnad_coffea.results.run import SkippedFile
from tnad_coffea.stats.pass_rates import find_largest_deviation
from tnad_coffea.stats.warnings import iter_warnings

BACKGROUND = generate_dataset("background", 40_000)
DATA = generate_dataset("data", 40_000, seed=1)


def get_warnings(dataset, **options):
    return list(iter_warnings(build_results({"events": dataset}, **options)))


def scale_pass_rates(dataset, factor, mask=True):
    return replace(dataset, tail=np.where(mask, dataset.tail / factor, dataset.tail))


@pytest.mark.parametrize("factor", [1, 1.3, 1 / 1.3])
def test_rates_within_the_tolerance_give_no_warning(factor):
    assert get_warnings(scale_pass_rates(BACKGROUND, factor)) == []


@pytest.mark.parametrize("factor", [1.6, 1 / 1.6])
@pytest.mark.parametrize("region", REGIONS)
def test_a_miscalibrated_region_is_reported_with_its_rate(factor, region):
    dataset = scale_pass_rates(BACKGROUND, factor, BACKGROUND.region == region)
    [warning] = get_warnings(dataset)
    events = dataset.select_region(region)
    rate = np.average(events.tail < 0.1, weights=events.weight)
    assert f"miscalibrated: the 10% cut passes {100 * rate:.3g}% of the background in the {region[:4]}" in warning
    assert "from 1200 to" in warning


def test_a_deviation_in_part_of_the_spectrum_is_located():
    results = build_results({"events": scale_pass_rates(BACKGROUND, 5, BACKGROUND.mjj > 2600)})
    deviation = find_largest_deviation(results, MODEL, results.get_references("sideband")[0])
    assert deviation.mjj_range[0] > 2400
    assert deviation.measured > 3 * deviation.nominal


def test_an_excess_in_data_is_reported_in_the_sideband_only():
    assert get_warnings(scale_pass_rates(DATA, 3, DATA.region == "signal_region")) == []
    assert "of the data in the sideband" in get_warnings(scale_pass_rates(DATA, 3))[0]


def test_an_uncalibrated_region_is_not_also_reported_as_miscalibrated():
    dataset = scale_pass_rates(BACKGROUND, np.nan, BACKGROUND.region == "sideband")
    [warning] = get_warnings(dataset, uncalibrated=("sideband",), mjj_coverage={"sideband": (0, 0)})
    assert "no calibration in the sideband" in warning


def test_events_outside_the_coverage_are_counted_and_are_no_miscalibration():
    coverage = (1410, 1990)
    dataset = limit_coverage(DATA, *coverage)
    [warning] = get_warnings(dataset, blinded=True, mjj_coverage=dict.fromkeys(REGIONS, coverage))
    is_uncovered = np.isnan(dataset.select_region("sideband").tail)
    count, percent = re.search(r"1410 to 1990 GeV in the sideband.* ([\d,]+) events of data \((.*)%", warning).groups()
    assert int(count.replace(",", "")) == pytest.approx(is_uncovered.sum(), abs=15)
    assert float(percent) == pytest.approx(100 * is_uncovered.mean(), abs=0.15)
    assert "miscalibrated" in get_warnings(dataset)[0]


@pytest.mark.parametrize(("high", "warning_count"), [(2950, 1), (3150, 0)])
def test_coverage_is_reported_from_one_percent(high, warning_count):
    dataset = limit_coverage(BACKGROUND.select_region("signal_region"), 1200, high)
    assert len(get_warnings(dataset, mjj_coverage={"signal_region": (1200, high)})) == warning_count


def test_a_signal_outside_the_coverage_is_reported_in_the_signal_region():
    signal = replace(generate_dataset("signal", 100), weight=np.full(100, 0.001))
    signal_yield = signal.select_region("signal_region").weight.sum()
    [warning] = get_warnings(signal, mjj_coverage=dict.fromkeys(REGIONS, (1200, 1500)))
    assert f"signal region. Outside that range, {signal_yield:.2g} weighted events of events (100.0%)" in warning


def test_an_empty_region_has_no_events_outside_the_coverage():
    assert get_warnings(BACKGROUND.select_region("sideband"), mjj_coverage={"signal_region": (1200, 1500)}) == []


def test_model_notes_are_repeated():
    assert get_warnings(BACKGROUND, notes=("One window was vetoed.",)) == ["Model toy: One window was vetoed."]


@pytest.mark.parametrize(
    ("dropped_counts", "pattern"),
    [
        ({"unique": 1234}, "1,234 duplicate events"),
        ({"finite_jets": 1}, ": 1 events .* jet's .*NaN"),
        ({"finite_constituents": 1}, ": 1 selected events .* constituent is NaN"),
        ({"has_constituents": 405}, "405 selected events .* no stored constituents"),
        ({"has_constituents": 404, "jet_pt": 9999}, None),
    ],
)
def test_dropped_events_are_reported_with_their_count(dropped_counts, pattern):
    warnings = get_warnings(replace(DATA, dropped_counts=dropped_counts))
    assert [bool(re.search(pattern, warning)) for warning in warnings] == [True] * bool(pattern)


@pytest.mark.parametrize(
    ("dropped_counts", "blinded", "pattern"),
    [
        ({"two_jets": 5, "jet_pt": 7}, False, r"events passes .* last 7 .* pT > 450 GeV\. Check selection\.jet_pt_min"),
        ({"jet_pt": 7, "mjj": 2}, True, r"outside the blinded signal region .* last 2 .* m_jj > 1200 GeV"),
        ({"two_jets": 5}, False, r"two AK8 jets\.$"),
        ({}, False, r"has no events\.$"),
    ],
)
def test_an_empty_selection_names_the_last_cut(dropped_counts, blinded, pattern):
    [warning] = get_warnings(replace(DATA.select_events(slice(0)), dropped_counts=dropped_counts), blinded=blinded)
    assert re.search(pattern, warning)


def test_missing_metadata_and_skipped_files_are_reported():
    results = build_results({"qcd": BACKGROUND, "data": DATA})
    qcd_info = replace(results.datasets["qcd"], xsec=None, skipped_steps=("flags", "jet_id"))
    skipped_files = tuple(SkippedFile(name, "a.root", "a.root is truncated.") for name in ("qcd", "data", "absent"))
    results = replace(
        results,
        filters=("triggers", "flags"),
        datasets=results.datasets | {"qcd": qcd_info},
        skipped_files=skipped_files,
    )
    expected_fragments = [
        *("qcd has no xsec", "qcd has files with no flags", "of qcd: a.root is truncated", "of data:", "of absent:"),
        *("data is data with skipped files", "absent has no file left"),
    ]
    for warning, fragment in zip(iter_warnings(results), expected_fragments, strict=True):
        assert fragment in warning
