"""The summary of real runs, compared with scikit-learn on the scorer's output for each event."""

import awkward as ak
import nano
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tnad_coffea import DijetProcessor, run
from tnad_coffea.inputs.filesets import read_fileset
from tnad_coffea.stats.summary import summarise_results


def score_signal_region(scorer, paths):
    """Return a record array of `score`, `tail`, `mjj` and `weight`. A missing tail is 1."""
    parts = []
    for events in map(nano.load_events, paths):
        scores = scorer(events)
        is_selected = ak.fill_none(scores.delta_eta <= 1.4, False)
        columns = (scores.score, scores.tail, scores.mjj, events.genWeight)
        parts.append([ak.fill_none(column[is_selected], 1).to_numpy() for column in columns])
    return np.rec.fromarrays(np.nan_to_num(np.hstack(parts), nan=1), names="score,tail,mjj,weight")


def compute_reference_auc(background, signal, column):
    is_signal = np.repeat([False, True], [len(background), len(signal)])
    events = np.concatenate([background, signal])
    return roc_auc_score(is_signal, events[column], sample_weight=events["weight"])


@pytest.mark.slow
def test_the_paper_model_reaches_its_target_aucs(reference, paper):
    paths = {dataset.name: [file.path for file in dataset.files] for dataset in read_fileset(reference / "test.json")}
    summary = summarise_results(run(reference / "test.json", DijetProcessor("paper")))
    aucs = {row.signal: row.inclusive.auc for row in summary.performance if row.model == "paper"}
    background = score_signal_region(paper, paths["qcd_central"])
    for name, target in {"g_ww_narrow_3500": 0.97, "a_hz_zzz_3500": 0.95, "g_ww_broad_1500": 0.60}.items():
        signal = score_signal_region(paper, paths[name])
        assert aucs[name] == pytest.approx(compute_reference_auc(background, signal, "score"), abs=0.002)
        assert aucs[name] >= target


def test_matched_aucs_equal_scikit_learn_on_weighted_events(search):
    fileset = {"qcd": [str(nano.QCD)], "graviton": {"files": [str(nano.GRAVITON)], "metadata": {"role": "signal"}}}
    model, mjj_alone = summarise_results(run(fileset, DijetProcessor("search"))).performance
    background = score_signal_region(search, [nano.QCD])
    signal = score_signal_region(search, [nano.GRAVITON])
    assert mjj_alone.inclusive.auc == pytest.approx(compute_reference_auc(background, signal, "mjj"), abs=0.002)

    aucs = []
    signal_yields = []
    signal_bins = np.log(signal.mjj) // 0.05
    for index in np.unique(signal_bins):
        bin_signal = signal[signal_bins == index]
        bin_background = background[np.log(background.mjj) // 0.05 == index]
        if bin_background.weight.sum() ** 2 > 10 * np.sum(bin_background.weight**2):
            aucs.append([compute_reference_auc(bin_background, bin_signal, column) for column in ("tail", "mjj")])
            signal_yields.append(bin_signal.weight.sum())
    tail_auc, mjj_auc = np.average(aucs, axis=0, weights=signal_yields)
    assert model.matched.auc == pytest.approx(1 - tail_auc, abs=0.002)
    assert mjj_alone.matched.auc == pytest.approx(mjj_auc, abs=0.005)


def test_jets_without_their_soft_constituents_are_reported_as_miscalibrated(tmp_path):
    columns = nano.read_branches(stop=1500) | {"genWeight": np.ones(1500, np.float32)}
    is_hard = columns["PFCand_pt"][columns["FatJetPFCand_pfCandIdx"]] > 8
    hard_links = {name: links[is_hard] for name, links in columns.items() if name.startswith("FatJetPFCand")}
    for overrides, is_expected in (({}, False), (hard_links, True)):
        path = nano.write_nanoaod(tmp_path / f"{is_expected}.root", columns | overrides, sum_of_weights=1500)
        summary = summarise_results(run(path, DijetProcessor("search")))
        assert any("miscalibrated" in warning for warning in summary.warnings) == is_expected
