"""Expected values are read from CMSSW's PFJetIDSelectionFunctor.h, at the tight working point for PUPPI jets."""

import awkward as ak
import numpy as np
import pytest
from nano import build_fileset, read_branches, write_nanoaod

from tnad_coffea import Inputs, Selection, TnadError, run
from tnad_coffea.events.jet_id import apply_tight_id
from tnad_coffea.events.kinematics import compute_kinematics

TYPICAL_JET = {"eta": 0.5, "neHEF": 0.1, "neEmEF": 0.2, "chHEF": 0.6, "chMultiplicity": 20, "neMultiplicity": 10}
FIRST_AND_LAST_RUNS = {
    2016: (271_036, 284_044),
    2017: (294_927, 306_462),
    2018: (314_472, 325_175),
    2022: (355_100, 362_760),
}


@pytest.mark.parametrize(
    ("changes", "passing_years"),
    [
        ({}, {2016, 2017, 2018, 2022}),
        ({"neHEF": 0.89}, {2016, 2017, 2018, 2022}),
        ({"neHEF": 0.91}, {2022}),
        ({"neHEF": 0.995}, set()),
        ({"neEmEF": 0.89}, {2016, 2017, 2018, 2022}),
        ({"neEmEF": 0.91}, set()),
        ({"chHEF": 0.005}, {2016, 2017, 2018}),
        ({"chHEF": 0}, set()),
        ({"chMultiplicity": 0}, set()),
        ({"chMultiplicity": 1, "neMultiplicity": 0}, set()),
        ({"chMultiplicity": 1, "neMultiplicity": 1}, {2016, 2017, 2018, 2022}),
        ({"eta": -2.5, "chMultiplicity": 0}, {2016}),
        ({"eta": 2.5, "neHEF": 0.985}, {2022}),
        ({"eta": 2.65, "neHEF": 0.95}, {2016}),
        ({"eta": 2.65, "neEmEF": 0.95, "chMultiplicity": 0}, {2016, 2017, 2018, 2022}),
        ({"eta": 2.8, "neMultiplicity": 1}, {2017, 2018, 2022}),
        ({"eta": 2.8, "neHEF": 0.995}, {2016, 2017, 2018}),
        ({"eta": 2.8, "neHEF": 1}, {2016}),
        ({"eta": 2.8, "neEmEF": 0.95}, {2016, 2017, 2018, 2022}),
        ({"eta": 3.5}, {2016, 2017, 2018, 2022}),
        ({"eta": 3.5, "neEmEF": 0.5}, {2016, 2017, 2018}),
        ({"eta": 3.5, "neEmEF": 0.95}, set()),
        ({"eta": 3.5, "neMultiplicity": 2}, {2022}),
    ],
)
def test_each_year_has_its_own_working_point(changes, passing_years):
    jets = ak.Array([[TYPICAL_JET | changes]])
    for year, runs in FIRST_AND_LAST_RUNS.items():
        decisions = [apply_tight_id(ak.Array({"run": [1]}), jets, year)]
        decisions += [apply_tight_id(ak.Array({"run": [run_number]}), jets) for run_number in runs]
        assert [decision.passes[0] for decision in decisions] == [year in passing_years] * 3
        assert not any(decision.is_ambiguous[0] for decision in decisions)


def test_simulation_of_unknown_year_is_refused_only_if_the_years_disagree(tmp_path, processor):
    columns = read_branches(stop=20)
    columns |= {
        f"FatJet_{name}": ak.full_like(columns["FatJet_pt"], value)
        for name, value in TYPICAL_JET.items()
        if name != "eta"
    }

    def count_passing(name, changes, inputs=None, **metadata):
        path = write_nanoaod(tmp_path / f"{name}.root", columns | changes)
        return run(build_fileset(path, **metadata), "search", inputs=inputs).cutflow_counts["x", "jet_id"].value

    neutral = {"FatJet_neHEF": ak.full_like(columns["FatJet_pt"], 0.95)}
    expected = count_passing("typical", {})
    assert expected > 0
    assert count_passing("metadata", neutral, year="2022EE") == expected
    assert count_passing("setting", neutral, Inputs(year=2018)) == 0
    assert count_passing("marker", neutral | {"L1PreFiringWeight_Nom": np.ones(20, np.float32)}) == 0
    with pytest.raises(TnadError, match="does not show which year"):
        count_passing("unknown", neutral)


def test_only_the_two_selected_jets_must_pass():
    jets = [
        TYPICAL_JET | {"pt": pt, "phi": phi, "mass": 50.0} for pt, phi in ((900.0, 0.0), (800.0, 3.0), (300.0, 1.5))
    ]
    noisy = [
        [jet | {"neEmEF": 0.95} if index == bad else jet for index, jet in enumerate(jets)] for bad in (2, 1, 0, 2)
    ]
    events = ak.Array({"FatJet": noisy})
    events["PFCand"] = ak.zip(dict.fromkeys(("pt", "eta", "phi"), events.FatJet.pt))
    events["FatJetPFCand"] = ak.zip(dict.fromkeys(("jetIdx", "pfCandIdx"), ak.local_index(events.FatJet)))
    assert compute_kinematics(events, Selection(), year=2018).is_selected.tolist() == [True, False, False, True]
