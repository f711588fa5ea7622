"""The golden JSON, triggers and flags."""

import json

import awkward as ak
import numpy as np
import pytest
from nano import (
    build_collisions,
    build_fileset,
    get_yield,
    write_nanoaod,
)

from tnad_coffea import (
    Inputs,
    TnadError,
    run,
)

ENTRY = np.arange(200)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    bits = {"HLT_A": ENTRY % 2 == 0, "HLT_B": ENTRY % 3 == 0, "Flag_ok": ENTRY % 7 > 0}
    return write_nanoaod(tmp_path_factory.mktemp("data") / "data.root", build_collisions() | bits)


def test_lumi_mask_triggers_and_flags(tmp_path, path, skim):
    (tmp_path / "golden.json").write_text(json.dumps({"380000": [[2, 15]]}))
    inputs = Inputs(lumi_mask=tmp_path / "golden.json", triggers=["A", "HLT_B"], flags=["ok"])
    results = run(build_fileset(path) | {"mc": [skim.path]}, "search", inputs=inputs, lumi=50, unblind=True)
    cuts = [(ENTRY >= 20) & (ENTRY < 160), (ENTRY % 2 == 0) | (ENTRY % 3 == 0), ENTRY % 7 > 0]
    cuts.append(~ak.is_none(skim.scores).to_numpy())
    actual = [get_yield(results, step) for step in ("lumi_mask", "triggers", "flags", "has_constituents")]
    assert actual == np.logical_and.accumulate(cuts).sum(axis=1).tolist()
    assert results.cutflow_counts["mc", "flags"].value == 200
    assert results.datasets["mc"].skipped_steps == ("flags", "jet_id", "triggers")


def test_a_reference_trigger_counts_the_events_that_pass_and_fail(path, skim):
    results = run(build_fileset(path), "search", inputs=Inputs(triggers=["A"], reference_triggers=["B"], flags=["ok"]))
    is_probe = ak.fill_none(skim.scores.delta_eta > 1.4, False).to_numpy() & (ENTRY % 3 == 0) & (ENTRY % 7 > 0)
    counts = results.trigger_counts[{"dataset": "x", "mjj": sum}]
    assert counts[{"region": "sideband"}].values().tolist() == np.bincount(ENTRY[is_probe] % 2 == 0).tolist()
    assert not counts[{"region": "signal_region"}].values().any()


@pytest.mark.parametrize("names", [{"triggers": ["A", "Typo"]}, {"triggers": ["Typo"]}, {"flags": ["ok", "Typo"]}])
@pytest.mark.parametrize("role", ["data", "background"])
def test_a_misspelt_trigger_or_flag_is_named(path, names, role):
    with pytest.raises(TnadError, match="_Typo"):
        run(build_fileset(path, role=role), "search", inputs=Inputs(**names), unblind=True)
