import math

import awkward as ak
import numpy as np
import pytest
from nano import QCD, compute_expected_constituents, load_events, read_branches, write_nanoaod

from tnad_coffea import Selection
from tnad_coffea.events.dijets import DIJET_STEPS, select_dijets


@pytest.mark.parametrize("cuts", [Selection(), Selection(jet_pt_min=600, jet_eta_max=1.5, mjj_min=2000)])
def test_selection_equals_a_reference_loop(cuts):
    columns, expected = read_branches(stop=150), {}
    for entry, jets in enumerate(
        zip(*(columns[f"FatJet_{x}"].to_list() for x in ("pt", "eta", "phi", "mass")), strict=True)
    ):
        pair = sorted(enumerate(zip(*jets, strict=True)), key=lambda jet: -jet[1][0])[:2]
        if len(pair) == 2 and all(pt > cuts.jet_pt_min and abs(eta) < cuts.jet_eta_max for _, (pt, eta, _, _) in pair):
            energy, *p = sum(
                np.array(
                    [math.hypot(pt * math.cosh(eta), m), pt * math.cos(phi), pt * math.sin(phi), pt * math.sinh(eta)]
                )
                for _, (pt, eta, phi, m) in pair
            )
            if (mjj := math.sqrt(energy**2 - sum(x**2 for x in p))) > cuts.mjj_min:
                expected[entry] = mjj, abs(pair[0][1][1] - pair[1][1][1]), [index for index, _ in pair]
    dijets = select_dijets(load_events(QCD, entry_stop=150), cuts)
    assert dijets.entries.tolist() == list(expected) != []
    np.testing.assert_allclose(np.c_[dijets.mjj, dijets.delta_eta], [x[:2] for x in expected.values()], rtol=1e-9)
    entry = dijets.entries[-1]
    np.testing.assert_array_equal(
        dijets.constituents[-1], [compute_expected_constituents(columns, entry, i) for i in expected[entry][2]]
    )


def find_failed_step(tmp_path, change):
    """Return the step that a selected event fails once `change` has rewritten its branches."""
    entry = select_dijets(load_events(QCD, entry_stop=10), Selection()).entries[0]
    columns = read_branches(entry, entry + 1)
    dijets = select_dijets(load_events(write_nanoaod(tmp_path / "x.root", columns | change(columns))), Selection())
    return [*DIJET_STEPS, None][dijets.steps_passed[0]], dijets


def build_fractions(jets, **changes):
    values = {"neHEF": 0.1, "neEmEF": 0.2, "chHEF": 0.6, "chMultiplicity": 20, "neMultiplicity": 10} | changes
    return {f"FatJet_{name}": ak.full_like(jets, value) for name, value in values.items()}


@pytest.mark.parametrize(
    ("step", "change"),
    [
        (None, lambda x: {"FatJet_jetId": ak.full_like(x["FatJet_pt"], 6, dtype=np.int32)}),
        ("jet_id", lambda x: {"FatJet_jetId": ak.full_like(x["FatJet_pt"], 1, dtype=np.int32)}),
        (None, lambda x: build_fractions(x["FatJet_pt"])),
        ("jet_id", lambda x: build_fractions(x["FatJet_pt"], neEmEF=0.95)),
        ("jet_id", lambda x: build_fractions(x["FatJet_pt"], chMultiplicity=0)),
        ("finite_jets", lambda x: {"FatJet_mass": x["FatJet_mass"] * np.float32("nan")}),
        ("finite_constituents", lambda x: {"PFCand_pt": x["PFCand_pt"] * np.float32("inf")}),
        ("has_constituents", lambda x: {k: x[k][x["FatJetPFCand_jetIdx"] == 0] for k in x if "JetPFCand" in k}),
    ],
)
def test_each_kind_of_bad_jet_stops_at_its_own_step(tmp_path, step, change):
    actual, dijets = find_failed_step(tmp_path, change)
    assert actual == step
    assert len(dijets.entries) == len(dijets.constituents) == (step is None)


def test_only_needed_branches_are_read_and_constituents_only_if_some_event_passes():
    for mjj_min, candidates in ((1200, {"PFCand_pt", "PFCand_eta", "PFCand_phi"}), (9999, set())):
        log = []
        select_dijets(load_events(QCD, entry_stop=20, access_log=log), Selection(mjj_min=mjj_min))
        read = {access.branch for access in log}
        assert {name for name in read if name.startswith("PFCand")} == candidates
        assert not read & {"FatJet_tau1", "FatJet_msoftdrop", "genWeight"}
