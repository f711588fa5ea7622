"""delphes_cms_card.root holds 12 weighted QCD events from DelphesPythia8 with the CMS card of Delphes 3.5.1,
with the branches Event, FatJet and EFlow* only. Some have no jet, and one has a single jet."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import DelphesSchema, NanoEventsFactory
from hypothesis import given, settings
from hypothesis import strategies as st

from tnad_coffea import run
from tnad_coffea.errors import InputError
from tnad_coffea.events.delphes import TREE, from_delphes_events, read_delphes
from tnad_coffea.events.dijets import select_dijets
from tnad_coffea.events.selection import Selection

FILE = Path(__file__).with_name("delphes_cms_card.root")


@pytest.fixture(scope="module")
def tree():
    with uproot.open(FILE) as file:
        yield file[TREE]


@pytest.fixture(scope="module")
def events(tree):
    return read_delphes(tree, 0, tree.num_entries)


@pytest.fixture(scope="module")
def schema_events():
    with uproot.open(FILE) as file:
        yield NanoEventsFactory.from_root(file, treepath=TREE, schemaclass=DelphesSchema).events()


def get_constituents(event, jet):
    return event.PFCand[event.FatJetPFCand.pfCandIdx[event.FatJetPFCand.jetIdx == jet]]


def test_constituents_are_those_of_a_plain_lookup_by_unique_id(tree, events):
    by_id = [{} for _ in events]
    for name, pt in (("EFlowTrack", "PT"), ("EFlowPhoton", "ET"), ("EFlowNeutralHadron", "ET")):
        columns = [tree[f"{name}.{field}"].array().tolist() for field in ("fUniqueID", pt, "Eta", "Phi")]
        for table, *values in zip(by_id, *columns, strict=True):
            table.update({unique_id: tuple(momentum) for unique_id, *momentum in zip(*values, strict=True)})
    references = tree["FatJet.Constituents"].array().refs.tolist()
    assert {len(jets) for jets in references} == {0, 1, 2}
    for event, table, jets in zip(events, by_id, references, strict=True):
        for jet, refs in enumerate(jets):
            assert ak.zip(ak.unzip(get_constituents(event, jet))[:3]).tolist() == [table[ref] for ref in refs]


def test_constituents_add_up_to_the_jets_that_delphes_made(tree, events):
    charged = tree["FatJet.NCharged"].array()
    for entry, event in enumerate(events):
        for index, jet in enumerate(event.FatJet):
            parts = get_constituents(event, index)
            total = np.sum(parts.pt.to_numpy() * np.exp(1j * parts.phi.to_numpy()))
            assert total == pytest.approx(jet.pt * np.exp(1j * jet.phi), rel=1e-5)
            assert len(parts) == jet.nConstituents
            assert np.isin(np.abs(parts.pdgId.to_numpy()), (11, 13, 211)).sum() == charged[entry, index]


def test_substructure_is_that_of_delphes(tree, events, schema_events):
    assert events.FatJet.tau2.tolist() == tree["FatJet.Tau[5]"].array()[:, :, 1].tolist()
    groomed = ak.flatten(schema_events.FatJet.SoftDroppedJet.mass2).to_numpy()
    np.testing.assert_allclose(ak.flatten(events.FatJet.msoftdrop), np.sqrt(groomed.clip(0)), atol=1e-3)


def test_weights_and_numbers_are_kept(tree, events):
    assert events.event.tolist() == list(range(12))
    assert events.genWeight.tolist() == ak.ravel(tree["Event.Weight"].array()).tolist()
    assert len(set(events.genWeight.tolist())) == 12


@settings(max_examples=10)
@given(start=st.integers(0, 12), length=st.integers(0, 13))
def test_any_range_is_a_slice_of_the_whole(tree, events, start, length):
    part = read_delphes(tree, start, start + length)
    assert part.type.content == events.type.content
    assert part.tolist() == events[start : start + length].tolist()


def test_a_range_without_jets_is_read(tree):
    assert read_delphes(tree, 3, 5).PFCand.tolist() == [[], []]


def test_the_selection_reads_the_result(events):
    dijets = select_dijets(events, Selection())
    assert 5 in dijets.entries
    assert dijets.constituents[..., 0].sum(axis=-1) == pytest.approx(
        ak.to_numpy(events.FatJet.pt[dijets.entries, :2]), rel=0.05
    )


@pytest.mark.parametrize("rows", [slice(None), slice(0), [5, 3, 0]])
def test_coffeas_schema_gives_the_same(events, schema_events, rows):
    converted, expected = from_delphes_events(schema_events[rows]), events[rows]
    assert converted.FatJet.tolist() == expected.FatJet[converted.FatJet.fields].tolist()
    assert ak.without_field(converted, "FatJet").tolist() == ak.without_field(expected, "FatJet").tolist()


def test_missing_branches_are_named(tmp_path):
    with uproot.recreate(tmp_path / "slim.root") as file:
        file.mktree(TREE, {"Event.Number": np.arange(3), "Jet.PT": np.ones(3)})
    message = r"slim.root is a Delphes file without reconstructed jets. Remake"
    with uproot.open(tmp_path / "slim.root") as file, pytest.raises(InputError, match=message):
        read_delphes(file[TREE], 0, 3)


def rename_collections(events, **new_names):
    fields = {new_names.get(name, name): events[name] for name in events.fields}
    return ak.zip(fields, depth_limit=1)


def test_jets_and_constituents_are_found_under_any_name(events, schema_events):
    renamed = rename_collections(schema_events, FatJet="JetPUPPIAK8", EFlowTrack="Charged", EFlowNeutralHadron="Tower")
    renamed["GenJet"] = schema_events.FatJet[:, :0]
    assert from_delphes_events(renamed).PFCand.tolist() == events.PFCand.tolist()

    renamed["Jet"] = schema_events.FatJet[:, :1]
    with pytest.raises(InputError, match=r"has the jets JetPUPPIAK8, Jet\. Choose one .* Delphes/NAME"):
        from_delphes_events(renamed)
    assert ak.max(ak.num(from_delphes_events(renamed, "Jet").FatJet)) == 1


def test_the_tree_in_a_fileset_chooses_the_jets(processor):
    chosen, default = (run({"x": {"files": {str(FILE): tree}}}, processor) for tree in ("Delphes/FatJet", "Delphes"))
    assert chosen.cutflow == default.cutflow
    with pytest.raises(InputError, match="has no Jet, but has the jets FatJet"):
        run({"x": {"files": {str(FILE): "Delphes/Jet"}}}, processor)


def test_jets_made_of_something_else_are_refused(schema_events):
    without_photons = ak.with_field(schema_events, schema_events.EFlowPhoton[:, :0], "EFlowPhoton")
    with pytest.raises(InputError, match="constituents that are in none of"):
        from_delphes_events(without_photons)
