"""Training and calibration from files, and a search on data from start to finish."""

import json

import awkward as ak
import numpy as np
import pytest
import uproot
from nano import QCD, convert_to_data, load_events, read_branches, write_nanoaod

from tnad_coffea import AnomalyScorer, TnadError, calibrate, load_model, train

QUICK_CONFIG = "[search.mps]\nmax_epochs = 2\n"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    columns = convert_to_data(read_branches(stop=2500)) | {"event": np.uint64(2**40) + np.arange(2500, dtype=np.uint64)}
    return write_nanoaod(tmp_path_factory.mktemp("data") / "data.root", columns)


@pytest.mark.filterwarnings("ignore::tnad_coffea.errors.UncalibratedWarning")
def test_a_search_on_data_from_start_to_finish(tnad, tmp_path, data, no_figures):
    (config := tmp_path / "quick.toml").write_text(QUICK_CONFIG)
    printed = tnad("train", data, "--config", config, "-o", tmp_path / "data.tnad")
    assert "signal region in 5 folds (blinded)" in printed
    model = load_model(tmp_path / "data.tnad")
    scores = ak.drop_none(AnomalyScorer(model)(load_events(data)))
    assert model.provenance.calibrated_on[0].events == ak.sum(scores.delta_eta > 1.4)
    assert ak.mean(ak.drop_none(scores.tail) < 0.1) == pytest.approx(0.1, abs=0.02)

    for option, blinded in (([], True), (["--unblind"], False)):
        assert (
            "is blinded" in tnad("run", data, "--model", tmp_path / "data.tnad", "-o", tmp_path, *option)
        ) == blinded
        summary = json.loads((tmp_path / "summary.json").read_text())
        with uproot.open(tmp_path / "histograms.root") as file:
            stored = any("signal_region" in key for key in file)
        listed = any(row["region"] == "signal_region" for row in summary["efficiencies"])
        assert [stored, listed, bool(summary["anomalies"]), not summary["blinded"]] == [not blinded] * 4
    assert int(summary["anomalies"][0]["event"].split(":")[2]) >= 2**40


def test_training_repeats_exactly_from_a_seed(tnad, tmp_path):
    (config := tmp_path / "quick.toml").write_text(QUICK_CONFIG)
    path = write_nanoaod(tmp_path / "qcd.root", read_branches(stop=1500) | {"genWeight": np.ones(1500, np.float32)})
    for name, options in {"a": [], "b": ["--chunksize", 400], "c": ["--seed", 1]}.items():
        tnad("train", path, "--config", config, "-o", tmp_path / name, *options)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


def test_calibrating_changes_tails_and_no_score(search, tmp_path):
    path = write_nanoaod(tmp_path / "qcd.root", read_branches(stop=1500) | {"genWeight": np.ones(1500, np.float32)})
    events = load_events(QCD, entry_stop=50)
    before, after = search(events), AnomalyScorer(calibrate("search", path))(events)
    assert before.score.to_list() == after.score.to_list()
    assert before.tail.to_list() != after.tail.to_list()


def test_training_on_the_authors_latents(tnad, tmp_path, reference):
    (config := tmp_path / "quick.toml").write_text("[paper.mps]\nmax_epochs = 1\n[paper.architecture]\nbond_dim = 2")
    latents = reference / "paper_latent" / "latentrep_QCD_sig.h5"
    printed = tnad("train", latents, "--recipe", "paper", "--config", config, "-o", tmp_path / "mps.tnad")
    assert "Trained on 10,000 events." in printed
    assert "no encoder" in printed


def test_too_few_events(tmp_path):
    path = write_nanoaod(tmp_path / "few.root", read_branches(stop=100))
    with pytest.raises(TnadError, match="few: Too few events to train on: 36"):
        train(path)
    with pytest.raises(TnadError, match="few: Too few events to calibrate"):
        calibrate("search", path)
