import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest, norm
from toy_run import MODEL, build_results, convert_to_format_1, generate_dataset

from tnad_coffea.results.labels import Labels
from tnad_coffea.stats.roc import ScoredEvents, bin_scores_by_mjj, compute_matched_auc
from tnad_coffea.stats.summary import Summary, summarise_results

SHIFT = 1.5
DATASETS = {
    "qcd": generate_dataset("background", 60_000),
    "data": generate_dataset("data", 2000, seed=1),
    "peak": generate_dataset("signal", 20_000, shift=SHIFT, seed=2),
}


@pytest.fixture(scope="module")
def results():
    return build_results(DATASETS)


@pytest.fixture
def summary(results):
    return summarise_results(results)


def test_efficiencies_equal_those_of_the_events(summary):
    assert len(summary.efficiencies) == 3 * 2 * 4  # samples, regions and cuts
    for cut in summary.efficiencies:
        events = DATASETS[cut.sample.replace("background", "qcd")].select_region(cut.region)
        is_passing = events.score >= cut.score if cut.tail is None else events.tail < cut.tail
        assert cut.weighted == pytest.approx(events.weight[is_passing].sum())
        assert cut.efficiency == pytest.approx(np.average(is_passing, weights=events.weight))
        if cut.role == "data":
            expected_interval = binomtest(is_passing.sum(), len(is_passing)).proportion_ci(0.682689492)
            assert cut.interval == pytest.approx(expected_interval)


def test_performance_equals_that_of_two_normal_distributions(summary):
    model, _ = summary.performance
    expected_rejections = 1 / norm.sf(SHIFT + norm.isf([0.6, 0.8]))
    for roc in (model.inclusive, model.matched):
        assert roc.auc == pytest.approx(norm.cdf(SHIFT / 2**0.5), abs=0.01)
        assert [point.rejection for point in roc.rejections] == pytest.approx(expected_rejections, rel=0.08)
        assert roc.signal_coverage == 1


def test_matched_auc_of_histograms_equals_that_of_events(summary):
    signal, background = (DATASETS[name].select_region("signal_region") for name in ("peak", "qcd"))
    for row, column in zip(summary.performance, ("score", "mjj"), strict=True):
        # The histograms' bins start at 1200 GeV, and those of events at 1 GeV.
        scored = [ScoredEvents(getattr(x, column), x.weight, x.mjj / 1200) for x in (signal, background)]
        assert row.matched.auc == pytest.approx(compute_matched_auc(bin_scores_by_mjj(*scored)), abs=0.001)


def test_inclusive_auc_of_mjj_alone_equals_its_expectation(summary):
    expected = 1 - np.exp(-(2000 - 1200) / 400 + (100 / 400) ** 2 / 2)  # a normal variable exceeds an exponential one
    assert summary.performance[1].inclusive.auc == pytest.approx(expected, abs=0.005)


def test_cutflow_and_anomalies_are_copied(summary):
    last_step = summary.datasets["qcd"].cutflow["has_constituents"]
    assert (last_step.events, last_step.weighted) == (60_000, pytest.approx(DATASETS["qcd"].weight.sum()))
    anomaly = summary.anomalies[0]
    assert anomaly.score == DATASETS["qcd"].select_region("signal_region").score.max()
    assert anomaly.shares[1]["width"] == pytest.approx(0.8 * anomaly.score)


def test_blinded_data_has_no_signal_region_rows():
    summary = summarise_results(build_results({name: DATASETS[name] for name in ("data", "peak")}, blinded=True))
    assert {cut.region for cut in summary.efficiencies if cut.role == "data"} == {"sideband"}
    assert summary.performance == []


def test_blinded_data_beside_background_is_not_the_reference_of_a_curve(summary):
    assert summarise_results(build_results(DATASETS, blinded=True)).performance == summary.performance


def test_an_uncalibrated_region_has_no_tail_cuts():
    summary = summarise_results(build_results(DATASETS, uncalibrated=("signal_region",)))
    assert {cut.tail for cut in summary.efficiencies if cut.region == "signal_region"} == {1, None}
    assert summary.performance[0].matched is None


def test_an_empty_sample_has_null_figures():
    summary = summarise_results(build_results(DATASETS | {"peak": DATASETS["peak"].select_events(slice(0))}))
    assert {(cut.efficiency, cut.interval) for cut in summary.efficiencies if cut.role == "signal"} == {(None, None)}
    assert {(row.inclusive, row.matched) for row in summary.performance} == {(None, None)}


def test_results_of_format_1_lack_only_the_matched_figures(results, summary):
    old_summary = summarise_results(convert_to_format_1(results))
    assert old_summary.efficiencies == summary.efficiencies
    assert old_summary.performance == [summary.performance[0].model_copy(update={"matched": None})]


def test_format_2_records_labels_and_whether_lumi_is_given(results):
    summary = summarise_results(replace(results, labels=Labels(energy=13.6), lumi_is_given=False))
    restored = Summary.model_validate_json(summary.model_dump_json())
    assert restored == summary
    assert (restored.format_version, restored.labels.energy, restored.lumi_is_given) == (2, 13.6, False)


@pytest.mark.parametrize(("lumi", "is_given"), [(1, False), (138, True)])
def test_format_1_takes_a_lumi_of_one_to_be_the_default(lumi, is_given):
    content = json.loads((Path(__file__).parents[1] / "released/format_1/summary.json").read_bytes())
    summary = Summary.model_validate(content | {"lumi": lumi})
    assert (summary.format_version, summary.labels, summary.lumi_is_given) == (1, Labels(), is_given)


def test_summary_prints_as_a_short_table(summary):
    events = DATASETS["peak"].select_region("signal_region")
    percentages = [f"{100 * np.average(events.tail < cut, weights=events.weight):.2f}" for cut in (0.1, 0.01)]
    [rows] = summary.to_table().groups
    assert rows[-1] == [MODEL, "peak", "signal_region", *percentages]
    assert len(rows) == 5
    assert len(repr(summary).splitlines()) < 12
    assert summary._repr_html_().startswith("<table>")
