"""Named variations, against plain runs on files in which the same change was made."""

import json

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nano import GRAVITON, build_collisions, build_fileset, read_branches, write_nanoaod

import tnad_coffea as tnad_api
from tnad_coffea.inputs.variations import Shift

EVENT_COUNT = 300


@pytest.fixture(scope="module")
def columns():
    columns = read_branches(0, EVENT_COUNT, GRAVITON)
    rng = np.random.default_rng(0)
    # Near the thresholds, so that a shift moves events across them.
    pt = ak.values_astype(columns["FatJet_pt"] * rng.uniform(0.25, 1, EVENT_COUNT), np.float32)
    weights = {name: rng.uniform(0.5, 1.5, EVENT_COUNT).astype(np.float32) for name in ("puWeight", "puWeightUp")}
    shower = ak.from_regular(ak.Array(rng.uniform(0.9, 1.1, (EVENT_COUNT, 4)).astype(np.float32)))
    return columns | weights | {"FatJet_pt": pt, "FatJet_ptUp": pt * np.float32(1.02), "LHE_weights": shower}


@pytest.fixture(scope="module")
def correction_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("corrections") / "jes.json"
    correction = {
        "name": "Total",
        "version": 1,
        "inputs": [{"name": "JetEta", "type": "real"}],
        "output": {"name": "uncertainty", "type": "real"},
        "data": {
            "nodetype": "binning",
            "input": "JetEta",
            "edges": [-5.0, 0.0, 5.0],
            "content": [0.02, 0.05],
            "flow": "clamp",
        },
    }
    path.write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    return str(path)


def run_columns(path, columns, variations=None, **options):
    fileset = build_fileset(write_nanoaod(path, columns, 1000), xsec=1, role="signal")
    return tnad_api.run(fileset, inputs={"weights": ["puWeight"], "variations": variations or {}}, **options)


@pytest.fixture(scope="module")
def varied(tmp_path_factory, columns, correction_file):
    correction = {"file": correction_file, "name": "Total", "inputs": {"JetEta": "FatJet_eta"}, "offset": 1}
    shifts = {
        "constant": {"jet_scale": 1.02},
        "branch": {"jet_pt": "FatJet_ptUp"},
        "correction": {"jet_scale": correction},
        "pileup": {"weight": "puWeightUp", "replaces": "puWeight"},
        "shower": {"weight": "LHE_weights[2]"},
        "pdf": {"weight": {"spread": "LHE_weights"}},
        "constituents": {"constituent_scale": 1.125},
    }
    variations = {name: {"up": shift} for name, shift in shifts.items()}
    return run_columns(tmp_path_factory.mktemp("varied") / "x.root", columns, variations, chunksize=170)


def scale_branches(columns, factor, *names):
    return {name: ak.values_astype(columns[name] * factor, np.float32) for name in names}


def compute_changes(name, columns):
    shower = columns["LHE_weights"].to_numpy().astype(float)
    return {
        "correction": scale_branches(
            columns, ak.where(columns["FatJet_eta"] < 0, 1.02, 1.05), "FatJet_pt", "FatJet_mass"
        ),
        "pileup": {"puWeight": columns["puWeightUp"]},
        "shower": scale_branches(columns, shower[:, 2], "puWeight"),
        "pdf": scale_branches(columns, 1 + np.linalg.norm(shower - shower[:, :1], axis=1), "puWeight"),
        "constituents": scale_branches(columns, 1.125, "PFCand_pt"),
    }.get(name, scale_branches(columns, 1.02, "FatJet_pt", "FatJet_mass"))


@pytest.mark.parametrize("name", ["constant", "branch", "correction", "pileup", "shower", "pdf", "constituents"])
def test_variation_equals_plain_run_on_changed_files(varied, columns, tmp_path, name):
    expected = run_columns(tmp_path / "x.root", columns | compute_changes(name, columns)).mjj
    actual = varied.mjj_variations[{"variation": f"{name}_up"}]
    np.testing.assert_allclose(actual.values(flow=True), expected.values(flow=True), rtol=1e-6)
    np.testing.assert_allclose(actual.variances(flow=True), expected.variances(flow=True), rtol=1e-6)
    assert not np.allclose(actual.values(), varied.mjj.values())


def test_smearing_and_losses_do_not_depend_on_chunks(columns, tmp_path):
    variations = {"jer": {"up": {"jet_resolution": 0.05}}, "tracks": {"up": {"constituent_efficiency": 0.9}}}
    first, second = (run_columns(tmp_path / "x.root", columns, variations, chunksize=size) for size in (110, 300))
    np.testing.assert_allclose(first.mjj_variations.values(), second.mjj_variations.values(), rtol=1e-9)
    for label in ("jer_up", "tracks_up"):
        assert not np.allclose(first.mjj_variations[{"variation": label}].values(), first.mjj.values())


@given(st.floats(0.5, 0.99), st.integers(0, 100))
def test_losses_keep_the_stated_fraction_in_order(efficiency, seed):
    constituents = np.random.default_rng(seed).uniform(0.01, 1, (50, 2, 100, 3)).astype(np.float32)
    constituents[..., 0] = np.sort(constituents[..., 0])[..., ::-1]
    pt = Shift(constituent_efficiency=efficiency).vary_constituents(constituents)[..., 0]
    assert (pt > 0).mean() == pytest.approx(efficiency, abs=0.02)
    assert (np.diff(pt) <= 0).all()


def test_data_are_never_varied(tmp_path):
    fileset = build_fileset(write_nanoaod(tmp_path / "x.root", build_collisions()), role="data")
    variations = {"x": {"up": {"jet_scale": 1.2, "weight": "absent"}}}
    results = tnad_api.run(fileset, inputs={"variations": variations})
    assert not results.mjj_variations.values().any()


def test_variations_are_stored(varied, tmp_path, no_figures):
    tnad_api.write_report(varied, tmp_path)
    np.testing.assert_array_equal(
        tnad_api.load_results(tmp_path).mjj_variations.values(), varied.mjj_variations.values()
    )


def test_missing_branch_is_refused_before_any_chunk(columns, tmp_path, monkeypatch):
    monkeypatch.setattr("tnad_coffea.DijetProcessor.process", None)
    with pytest.raises(tnad_api.TnadError, match=r"(?s)(?=.*prefiring)(?=.*L1PreFiringWeight_Up)"):
        run_columns(tmp_path / "x.root", columns, {"prefiring": {"up": {"weight": "L1PreFiringWeight_Up"}}})


def test_missing_correction_is_refused_by_name(columns, tmp_path, correction_file):
    with pytest.raises(tnad_api.TnadError, match=r"jes.*no correction Absolute"):
        run_columns(
            tmp_path / "x.root", columns, {"jes": {"up": {"jet_scale": {"file": correction_file, "name": "Absolute"}}}}
        )
