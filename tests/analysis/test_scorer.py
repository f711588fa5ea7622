import pickle
from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
from nano import QCD, convert_to_pfnano, load_events, read_branches, write_nanoaod

from tnad_coffea import AnomalyScorer, Selection, TnadError, jet_constituents
from tnad_coffea.errors import UncalibratedWarning

EVENT_COUNT = 300


@pytest.fixture
def events():
    return load_events(QCD, entry_stop=EVENT_COUNT)


def test_one_record_for_each_event(search, events):
    scores = search(events)
    assert len(scores) == EVENT_COUNT
    assert scores.fields == ["score", "tail", "mjj", "delta_eta"]
    scored = ak.drop_none(scores)
    assert 0 < len(scored) < EVENT_COUNT
    assert ak.all((scored.tail > 0) & (scored.tail < 1) & (scored.mjj > 1200) & (scored.delta_eta >= 0))


def test_eager_pickled_sliced_and_masked_events_score_alike(search, events):
    expected, keep = search(events), np.arange(EVENT_COUNT) % 3 == 0
    assert (
        pickle.loads(pickle.dumps(search))(load_events(QCD, "eager", entry_stop=EVENT_COUNT)).to_list()
        == expected.to_list()
    )
    for rows in (slice(50, 120), slice(None, None, -1), keep, [7, 7, 3], slice(0, 0), np.zeros(EVENT_COUNT, bool)):
        assert search(events[rows]).to_list() == expected[rows].to_list()
    assert search(ak.mask(events, keep)).to_list() == ak.mask(expected, keep).to_list()
    assert search(ak.mask(events, keep), jets=events.FatJet).to_list() == ak.mask(expected, keep).to_list()


@pytest.mark.parametrize("method", ["keyword", "overwritten"])
class TestOwnJets:
    @staticmethod
    def explain(search, method, change):
        events = load_events(QCD, entry_stop=EVENT_COUNT)
        jets = change(ak.with_field(events.FatJet, ak.local_index(events.FatJet), "stored"))
        hardest = jets[ak.argsort(jets.pt, ascending=False)].stored
        expected = jet_constituents(events, ak.pad_none(hardest, 2, clip=True))
        scorer = AnomalyScorer(search.model, selection=Selection(jet_pt_min=150, mjj_min=100))
        if method == "overwritten":
            events["FatJet"] = jets
        scores = scorer.explain(events, jets=jets if method == "keyword" else None)
        scored = ~ak.is_none(scores).to_numpy()
        np.testing.assert_array_equal(ak.drop_none(scores).constituents.to_numpy(), expected[scored])
        return hardest[scored]

    @pytest.mark.filterwarnings("ignore::tnad_coffea.errors.UncalibratedWarning")  # it moves m_jj below the threshold
    def test_a_correction_that_swaps_the_leading_jets(self, search, method):
        def swap_jets(jets):
            jets["pt"] = jets.pt * ak.where(jets.stored == 1, 1.3, 0.9)
            return jets[ak.argsort(jets.pt, ascending=False)]

        assert ak.sum(self.explain(search, method, swap_jets)[:, 0] == 1) > EVENT_COUNT / 2

    def test_a_cut_that_drops_the_first_jet(self, search, method):
        with pytest.warns(UncalibratedWarning, match="outside the range"):  # the other jets have a low m_jj
            assert len(self.explain(search, method, lambda jets: jets[:, 1:])) > 10


def test_a_jet_energy_variation_moves_mjj_and_tail_but_not_the_score(search, events):
    jets = events.FatJet
    nominal = search(events)
    varied = search(events, jets=ak.with_field(ak.with_field(jets, jets.pt * 1.05, "pt"), jets.mass * 1.05, "mass"))
    is_scored = ~ak.is_none(nominal)
    assert varied.score[is_scored].to_list() == nominal.score[is_scored].to_list()
    np.testing.assert_allclose(varied.mjj[is_scored].to_list(), (nominal.mjj[is_scored] * 1.05).to_list(), rtol=1e-5)
    assert ak.any(varied.tail[is_scored] != nominal.tail[is_scored])
    assert ak.count(varied.score) > ak.count(nominal.score)


def test_overwritten_jets_may_be_masked_but_have_lost_their_positions(search, events):
    expected = search(events, jets=events.FatJet[events.FatJet.pt < 900])
    masked = ak.with_field(events, ak.mask(events.FatJet, events.FatJet.pt < 900), "FatJet")
    assert search(masked).to_list() == expected.to_list()
    with pytest.raises(TnadError, match="filtered or sorted"):
        jet_constituents(ak.with_field(events, events.FatJet[:, ::-1], "FatJet"), np.zeros((EVENT_COUNT, 1), int))


def test_jets_of_other_events_are_refused(search, events):
    with pytest.raises(TnadError, match="matches no FatJet"):
        search(events, jets=events.FatJet[::-1])
    with pytest.raises(TnadError, match=f"for each of {EVENT_COUNT} events"):
        search(events, jets=events.FatJet[:5])


def test_every_layout_and_format_gives_the_same_scores(search, events, tmp_path):
    expected, columns = search(events), read_branches(stop=EVENT_COUNT)
    assert (
        search(load_events(write_nanoaod(tmp_path / "pfnano.root", convert_to_pfnano(columns)))).to_list()
        == expected.to_list()
    )
    assert (
        search(load_events(write_nanoaod(tmp_path / "rntuple.root", columns, rntuple=True))).to_list()
        == expected.to_list()
    )
    by_cone = search(load_events(write_nanoaod(tmp_path / "open_data.root", convert_to_pfnano(columns, links=False))))
    assert ak.mean(abs(by_cone.score - expected.score) < 1e-3) > 0.9  # a cone also takes some of a neighbour's


def test_an_explanation_describes_the_jets_of_its_event(search, paper, events):
    scores = ak.drop_none(search.explain(events))
    jets = events.FatJet[~ak.is_none(search(events))]
    np.testing.assert_allclose(
        scores.constituents.to_numpy()[..., 0].sum(axis=-1), jets.pt[:, :2].to_numpy(), rtol=0.25
    )
    log_pt = scores.latent[search.model.encoder.names[0]].to_numpy()
    np.testing.assert_allclose(np.exp(log_pt), jets.pt[:, :2].to_numpy(), rtol=0.25)
    with pytest.raises(TnadError, match="does not split"):
        paper.explain(events)


def test_an_uncalibrated_region_gets_no_tail(search, events):
    calibration = replace(search.model.calibration, curves={"sideband": search.model.calibration.curves["sideband"]})
    with pytest.warns(UncalibratedWarning, match="tnad calibrate"):
        scores = ak.drop_none(AnomalyScorer(replace(search.model, calibration=calibration))(events))
    assert ak.is_none(scores.tail).to_list() == (scores.delta_eta <= 1.4).to_list()
