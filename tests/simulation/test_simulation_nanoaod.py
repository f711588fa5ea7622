from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from tnad_coffea.events.delphes import TREE, read_delphes
from tnad_coffea.simulation import nanoaod

SOURCE = Path(__file__).parents[1] / "events" / "delphes_cms_card.root"


@pytest.fixture
def nanoaod_file(tmp_path, monkeypatch):
    monkeypatch.setattr(nanoaod, "CHUNK_SIZE", 5)
    assert nanoaod.write_nanoaod(SOURCE, tmp_path / "flat.root", seed=899_999_999) == (12, 8)
    with uproot.open(tmp_path / "flat.root") as file:
        yield file


def test_runs_has_the_sums_from_before_the_skim(nanoaod_file):
    with uproot.open(SOURCE) as file:
        weights = ak.ravel(file[TREE]["Event.Weight"].array()).to_numpy().astype(float)
    (runs,) = nanoaod_file["Runs"].arrays().tolist()
    assert runs == pytest.approx(
        {"run": 1, "genEventCount": 12, "genEventSumw": weights.sum(), "genEventSumw2": weights @ weights}
    )
    assert ak.sum(nanoaod_file["Events"]["genWeight"].array()) < 0.9 * weights.sum()


def test_events_are_numbered_by_seed_and_rounded_within_tolerance(nanoaod_file):
    entries = [0, 1, 2, 5, 6, 7, 9, 10]
    assert nanoaod_file["Events"]["event"].array().tolist() == [899_999_999_000_000 + entry for entry in entries]
    with uproot.open(SOURCE) as file:
        expected = read_delphes(file[TREE], 0, 12)[entries]
    for name in ("FatJet", "PFCand", "FatJetPFCand"):
        for field in expected[name].fields:
            stored = nanoaod_file["Events"][f"{name}_{field}"].array()
            bits = 13 if field in ("eta", "phi") else 11
            np.testing.assert_allclose(ak.flatten(stored), ak.flatten(expected[name, field]), rtol=2.0**-bits)


def test_the_branches_are_those_of_the_reference_data(nanoaod_file, reference):
    with uproot.open(reference / "delphes/g_ww_narrow_3500_301.root") as file:
        for name in ("Events", "Runs"):
            assert (nanoaod_file[name].classname, nanoaod_file[name].typenames()) == ("TTree", file[name].typenames())
