from dataclasses import replace

import pytest
from toy_run import MODEL, build_results, convert_to_format_1, generate_dataset

from tnad_coffea.report import tables
from tnad_coffea.report.terminal import format_run_summary
from tnad_coffea.stats.summary import CutSummary, summarise_results

DATA = generate_dataset("data", 1000)


@pytest.fixture(scope="module")
def summary():
    datasets = {"qcd": generate_dataset("background", 5000), "peak": generate_dataset("signal", 50, shift=12, seed=1)}
    return summarise_results(build_results(datasets))


def get_cutflow_rows(results):
    return dict(tables.build_cutflow_table(summarise_results(results)).groups[1])


def test_cutflow_shows_optional_steps_only_if_they_are_requested_or_drop_events():
    rows = get_cutflow_rows(build_results({"data": replace(DATA, dropped_counts={"jet_pt": 200})}))
    assert list(rows.items())[:4] == [
        ("all events", "1,200"),
        ("two AK8 jets", "1,200"),
        ("finite jet momenta", "1,200"),
        ("pT > 450 GeV", "1,000"),
    ]
    results = build_results({"data": replace(DATA, dropped_counts={"unique": 3, "mask": 2})})
    rows = get_cutflow_rows(replace(results, filters=("flags",)))
    assert list(rows.items())[:4] == [
        ("all events", "1,005"),
        ("no duplicates (data)", "1,002"),
        ("all flags", "1,002"),
        ("own cuts", "1,000"),
    ]


@pytest.mark.parametrize(("count", "expected"), [(0, "skipped: not in file"), (5, "1,000 (skipped in some files)")])
def test_cutflow_marks_a_skipped_step(count, expected):
    results = build_results({"data": replace(DATA, dropped_counts={"jet_id": count})})
    info = replace(results.datasets["data"], skipped_steps=("jet_id",))
    assert get_cutflow_rows(replace(results, datasets={"data": info}))["tight jet ID"] == expected


def test_cutflow_labels_the_step_from_which_data_is_blinded():
    results = build_results({"data": DATA}, blinded=True)
    for case, step_label in ((results, "all events"), (convert_to_format_1(results), "m_jj > 1200 GeV")):
        labels = [label for label in get_cutflow_rows(case) if "signal region" in label]
        assert labels == [f"{step_label} (data: without the signal region)"]


@pytest.mark.parametrize(
    ("role", "efficiency", "interval", "expected"),
    [
        ("background", 0.1, (0.09, 0.112), "10.0±1.1"),
        ("data", 0.001, (0.0003, 0.003), "0.10 [0.03, 0.30]"),
        ("data", 0, (0, 0.00456), "<0.46"),
        ("signal", 0.5, (0.4, 0.6), "50.0"),
        ("signal", None, None, "–"),
    ],
)
def test_efficiency_cell(summary, role, efficiency, interval, expected):
    fields = {"model": MODEL, "sample": "x", "region": "sideband", "tail": 0.1, "weighted": 1}
    cut = CutSummary(role=role, efficiency=efficiency, interval=interval, **fields)
    table = tables.build_efficiency_table(summary.model_copy(update={"efficiencies": [cut]}), MODEL)
    assert (table.header[2:], table.groups) == (["10%"], [[], [["sideband", "x", expected]]])


def test_performance_table_marks_lower_bounds(summary):
    [(model_row, mjj_row)] = tables.build_performance_table(summary).groups
    assert model_row[:3] == ["peak", MODEL, "1.000"]
    assert [cell.startswith(">") for cell in (model_row[3], mjj_row[3])] == [True, False]


def test_anomaly_table_names_the_largest_share(summary):
    row = tables.build_anomaly_table(summary, MODEL).groups[0][0]
    assert row[2] == f"jet 2 width: {0.8 * summary.anomalies[0].score:+.2f}"


def test_terminal_summary_has_both_tables_and_mentions_blinding(summary):
    text = format_run_summary(summary)
    assert text.startswith("The background is qcd.\ntoy: efficiency in %")
    assert "m_jj alone" in text
    assert "--unblind" not in text
    assert "--unblind" in format_run_summary(summary.model_copy(update={"blinded": True}))
