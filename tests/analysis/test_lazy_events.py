"""`AnomalyScorer` on dask-awkward events. It pins dask, so CI runs this in a second environment."""

import awkward as ak
import pytest
from nano import load_events, read_branches, write_nanoaod

dask_awkward = pytest.importorskip("dask_awkward")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_nanoaod(tmp_path_factory.mktemp("lazy") / "events.root", read_branches(stop=60))


def test_lazy_scores_equal_eager_ones_and_read_only_their_branches(path, search):
    scores = search(load_events(path, "dask", steps_per_file=3))
    assert isinstance(scores, dask_awkward.Array)
    (columns,) = dask_awkward.necessary_columns(scores).values()
    assert {"FatJet_pt", "PFCand_eta", "FatJetPFCand_jetIdx"} <= columns
    assert not columns & {"FatJet_tau1", "FatJet_msoftdrop", "PFCand_pdgId", "genWeight"}
    assert scores.compute(scheduler="sync").to_list() == search(load_events(path)).to_list()


def test_lazy_events_may_be_cut_and_have_their_own_jets(path, search):
    def compute_tails(events):
        events = events[ak.num(events.FatJet) == 2]
        return search(events, jets=ak.with_field(events.FatJet, events.FatJet.pt * 1.05, "pt")).tail

    actual = compute_tails(load_events(path, "dask", steps_per_file=2)).compute(scheduler="sync")
    assert actual.to_list() == compute_tails(load_events(path)).to_list()


def test_lazy_explanations_equal_eager_ones(path, search):
    actual = search.explain(load_events(path, "dask")).share.compute(scheduler="sync")
    assert actual.to_list() == search.explain(load_events(path)).share.to_list()
