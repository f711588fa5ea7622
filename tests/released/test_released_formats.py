"""Files that each released format wrote. They are never remade: a new format adds a directory.

The stored scores are those of the events in events.root.
"""

import json
from pathlib import Path

import pytest
from nano import load_events

from tnad_coffea import AnomalyScorer, load_results, summarise_results
from tnad_coffea.export.pipeline import ExportSummary
from tnad_coffea.hunt.result import HuntResult
from tnad_coffea.scan.result import ScanResult

RELEASED = Path(__file__).parent
pytestmark = pytest.mark.parametrize("directory", sorted(RELEASED.glob("format_*")), ids=lambda path: path.name)


@pytest.mark.parametrize("model", ["search", "paper"])
def test_models_score_as_they_did(directory, model):
    expected = json.loads((directory / "scores.json").read_text())[model]
    events = load_events(RELEASED / "events.root", entry_stop=len(expected))
    actual = AnomalyScorer(directory / f"{model}.tnad")(events)[["score", "tail"]]
    assert actual.to_list() == [event and pytest.approx(event, abs=1e-3) for event in expected]


def test_results_give_the_stored_efficiencies_and_cutflows(directory):
    stored = json.loads((directory / "summary.json").read_text())
    results = load_results(directory)
    actual = summarise_results(results).model_dump(mode="json")
    assert len(stored["efficiencies"]) > 4
    for key in ("weighted", "efficiency"):
        assert [row[key] for row in actual["efficiencies"]] == pytest.approx(
            [row[key] for row in stored["efficiencies"]]
        )
    for name, dataset in stored["datasets"].items():
        assert actual["datasets"][name]["cutflow"] == dataset["cutflow"]
    assert bool(results.dijets) == (directory / "dijets.parquet").exists()


def test_json_results_open_whole(directory):
    for name, result_class in {"hunt": HuntResult, "scan": ScanResult, "export": ExportSummary}.items():
        path = directory / f"{name}.json"
        if name == "hunt" or directory.name != "format_1":
            loaded = result_class.model_validate_json(path.read_text("utf-8")).model_dump(mode="json")
            assert loaded.keys() >= json.loads(path.read_text("utf-8")).keys()
