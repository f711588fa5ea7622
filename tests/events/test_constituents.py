import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st
from nano import break_link, compute_expected_constituents, convert_to_pfnano, load_events, read_branches, write_nanoaod

from tnad_coffea import Layout, TnadError, jet_constituents


def build_events(columns):
    prefixes = dict.fromkeys(name.partition("_")[0] for name in columns if "_" in name)
    fields = {p: {k.partition("_")[2]: x for k, x in columns.items() if k.startswith(f"{p}_")} for p in prefixes}
    return ak.Array({prefix: ak.zip(group) for prefix, group in fields.items()})


def assert_matches_reference_loop(events, columns):
    counts = ak.num(columns["FatJet_eta"]).to_numpy()
    actual = jet_constituents(events, ak.pad_none(ak.local_index(columns["FatJet_eta"]), int(counts.max()), clip=True))
    assert actual.dtype == np.float32
    for entry, count in enumerate(counts):
        for jet in range(count):
            np.testing.assert_array_equal(actual[entry, jet], compute_expected_constituents(columns, entry, jet))
        assert not actual[entry, count:].any()
    return actual


@pytest.mark.parametrize("name", ["pfnano.root", "nano_tt_v15.root"])
def test_every_jet_of_real_files(reference, name):
    events = load_events(
        reference / "cms" / name, iteritems_options={"filter_name": "/^(n?FatJet|n?PFCand|run|lumi|event)/"}
    )
    with uproot.open(reference / "cms" / name) as file:
        columns = file["Events"].arrays(filter_name=["FatJet_eta", "FatJet_phi", "PFCand*", "FatJetPF*"], how=dict)
    assert assert_matches_reference_loop(events, columns).any()


@given(seed=st.integers(0, 2**32), layout=st.sampled_from(["v15", "pfnano", "no links"]))
def test_large_jets_with_ties_and_zero_weights_where_phi_wraps(seed, layout):
    rng = np.random.default_rng(seed)
    sizes = np.r_[400, rng.integers(0, 200, 2)]

    def build_jagged(values, counts=sizes, dtype=np.float32):
        return ak.unflatten(np.asarray(values, dtype), counts)

    n = sizes.sum()
    phi = rng.choice([-np.pi, np.pi], n) + rng.normal(0, 0.4, n) * (rng.random(n) < 0.9)
    columns = {f"FatJet_{name}": build_jagged(rng.normal(0, 0.1, 6), 2) for name in ("pt", "eta", "mass")} | {
        "FatJet_phi": build_jagged([np.pi, -np.pi, 3.1, -3.1, -np.pi, 0], 2),
        "PFCand_pt": build_jagged(rng.integers(1, 30, n)),
        "PFCand_eta": build_jagged(rng.normal(0, 0.4, n)),
        "PFCand_phi": build_jagged(np.where(abs(phi) > np.pi, phi - 2 * np.pi * np.sign(phi), phi)),
        "FatJetPFCand_jetIdx": build_jagged(rng.random(n) < 0.2, dtype=np.int32),
        "FatJetPFCand_pfCandIdx": build_jagged(
            np.concatenate([rng.permutation(size) for size in sizes]), dtype=np.int32
        ),
    }
    if layout != "v15":
        columns = convert_to_pfnano(columns, links=layout == "pfnano")
        columns["PFCands_puppiWeight"] = build_jagged(rng.choice([0, 0.5, 1], n))
    assert assert_matches_reference_loop(build_events(columns), columns)[0, 0, -1, 0] > 0


def test_a_jet_with_a_non_finite_constituent_is_all_nan():
    columns = read_branches(stop=2)
    columns["PFCand_eta"] = columns["PFCand_eta"] * np.array([1, np.nan], np.float32)
    actual = jet_constituents(build_events(columns), np.zeros((2, 1), int))
    assert np.isfinite(actual[0]).all()
    assert np.isnan(actual[1]).all()


def test_other_collection_names():
    columns = read_branches(stop=5)
    renamed = {
        k.replace("FatJetPFCand", "Link").replace("PFCand", "P").replace("Fat", "Wide"): x for k, x in columns.items()
    }
    index, layout = np.tile([0, 1], (5, 1)), Layout(jets="WideJet", candidates="P", links="Link")
    expected = jet_constituents(build_events(columns), index)
    np.testing.assert_array_equal(jet_constituents(build_events(renamed), index, layout=layout), expected)


def test_a_link_outside_its_event_names_the_file(tmp_path):
    events = load_events(write_nanoaod(tmp_path / "broken.root", break_link(read_branches(stop=5), 3)))
    with pytest.raises(TnadError, match=r"broken\.root: FatJetPFCand_pfCandIdx is 9999 in event"):
        jet_constituents(events, np.zeros((5, 1), int))


@pytest.mark.parametrize("index", [[[0], [17]], [[0], [-2]], [0, 1], [[0.5], [1]], [[0], [0, 1]], [[0]]])
def test_bad_jet_index(index):
    with pytest.raises(TnadError, match="jet_index"):
        jet_constituents(build_events(read_branches(stop=2)), index)


def test_a_non_finite_candidate_outside_the_jet_or_of_zero_weight_is_ignored():
    columns = {f"FatJet_{name}": ak.Array([[0.0]]) for name in ("pt", "eta", "phi", "mass")}
    candidates = {"pt": [5, np.inf, 7], "eta": [0.1, 3, np.nan], "phi": [0, 0, 0], "puppiWeight": [1, 1, 0]}
    columns |= {f"PFCands_{name}": ak.Array([np.float32(values)]) for name, values in candidates.items()}
    actual = jet_constituents(build_events(columns), [[0]])
    np.testing.assert_array_equal(actual[0, 0, :2], np.float32([[5, 0.1, 0], [0, 0, 0]]))
