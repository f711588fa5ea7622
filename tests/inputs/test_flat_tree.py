"""Baskets and deferred branches, against uproot's own arrays."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st
from nano import read_branches, write_nanoaod

from tnad_coffea import Inputs, TnadError
from tnad_coffea.inputs.branches import flatten_collections
from tnad_coffea.inputs.deferred_branches import DeferredBranch
from tnad_coffea.inputs.flat_tree import read_flat_tree
from tnad_coffea.inputs.nanoaod import NanoAodReader, open_root_index
from tnad_coffea.inputs.open_files import close_open_file
from tnad_coffea.inputs.reader import InputFile

COMPRESSIONS = {"none": None, "zlib": uproot.ZLIB(1), "lzma": uproot.LZMA(1), "zstd": uproot.ZSTD(1)}


@pytest.fixture(autouse=True)
def _close_files():
    yield
    close_open_file()


def assert_same_as_uproot(path, names, start, stop):
    actual = flatten_collections(read_flat_tree(open_root_index(str(path))["Events"], names, start, stop))
    assert set(actual) == set(names)
    with uproot.open(path) as file:
        for name, expected in file["Events"].arrays(names, entry_start=start, entry_stop=stop, how=dict).items():
            assert actual[name].type == expected.type
            assert ak.array_equal(actual[name], expected, equal_nan=True)


@pytest.fixture(scope="module", params=COMPRESSIONS)
def uneven_baskets(request, tmp_path_factory):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2, 300) * (np.arange(300) > 9)  # the first basket is empty
    items = {"pt": rng.integers(9, size=counts.sum()).astype(np.float32), "id": np.arange(counts.sum(), dtype=np.int16)}
    columns = {
        "Jet": ak.unflatten(ak.zip(items), counts),
        "event": np.arange(300, dtype=np.uint64),
        "HLT_A": counts > 2,
    }
    path = tmp_path_factory.mktemp("baskets") / "events.root"
    with uproot.recreate(path, compression=COMPRESSIONS[request.param]) as file:
        tree = file.mktree("Events", {name: ak.Array(column).type.content for name, column in columns.items()})
        for start, stop in ((0, 10), (10, 11), (11, 200), (200, 300)):
            tree.extend({name: column[start:stop] for name, column in columns.items()})
    return path


@given(bounds=st.lists(st.integers(0, 300), min_size=2, max_size=2).map(sorted))
def test_any_range_equals_uproots(uneven_baskets, bounds):
    assert_same_as_uproot(uneven_baskets, ["event", "HLT_A", "nJet", "Jet_pt", "Jet_id"], *bounds)


@pytest.mark.parametrize("name", ["nano_tt_v15", "pfnano"])
def test_files_that_root_wrote(reference, name):
    path = reference / "cms" / f"{name}.root"
    branches = open_root_index(str(path))["Events"].branches
    assert np.mean([isinstance(branch, DeferredBranch) for branch in branches]) > 0.7
    assert_same_as_uproot(path, [branch.name for branch in branches if branch.name in Inputs().branches], 3, 9)


@pytest.mark.parametrize("compression", ["lzma", "zstd"])
def test_a_basket_of_several_blocks(tmp_path, compression):
    with uproot.recreate(tmp_path / "large.root", compression=COMPRESSIONS[compression]) as file:
        file.mktree("Events", {"x": np.int64}).extend({"x": np.arange(2_200_000) // 10_000})  # a block is up to 16 MB
    events = read_flat_tree(open_root_index(str(tmp_path / "large.root"))["Events"], ["x"], 0, 2_200_000)
    np.testing.assert_array_equal(events.x, np.arange(2_200_000) // 10_000)


@pytest.mark.parametrize("compression", ["lzma", "zstd"])
def test_a_damaged_basket_is_an_error(tmp_path, compression):
    path = tmp_path / "events.root"
    with uproot.recreate(path, compression=COMPRESSIONS[compression]) as file:
        file.mktree("Events", {"x": np.int64}).extend({"x": np.arange(10_000)})
    with uproot.open(path) as file:
        key = file["Events/x"].basket_key(0)
    with path.open("r+b") as file:
        file.seek(key.fSeekKey + key.fKeylen + 9)
        file.write(bytes(30))
    events = read_flat_tree(open_root_index(str(path))["Events"], ["x"], 0, 10_000)
    with pytest.raises(TnadError, match=r"events\.root.*x: "):
        events.x.to_list()


def test_other_kinds_of_branch_go_through_coffea(tmp_path):
    columns = read_branches(stop=5) | {"matrix": np.ones((5, 3))}
    path = tmp_path / "events.root"
    with uproot.update(write_nanoaod(path, read_branches(stop=5))) as file:
        file.mktree("Other", {"nJet": np.int32, "Jet_pt": np.float32, "matrix": np.dtype(("f8", 3))})
    tree = open_root_index(str(path))["Other"]
    assert read_flat_tree(tree, ["matrix"], 0, 0) is None
    assert read_flat_tree(tree, ["nJet", "Jet_pt"], 0, 0) is None
    events = NanoAodReader().read_chunk(InputFile(str(path)), 0, 5, Inputs().branches)
    assert events.FatJet.pt.to_list() == columns["FatJet_pt"].to_list()


def test_a_counter_that_disagrees_with_its_branch_is_an_error(tmp_path):
    path = tmp_path / "events.root"
    with uproot.recreate(path, compression=None) as file:
        jets = ak.zip({"pt": ak.unflatten(np.ones(777), [700, 77])})
        file.mktree("Events", {"Jet": jets.type.content}).extend({"Jet": jets})
    counts = np.array([700, 77], ">i4").tobytes()
    Path(path).write_bytes(path.read_bytes().replace(counts, np.array([700, 76], ">i4").tobytes()))
    events = read_flat_tree(open_root_index(str(path))["Events"], ["nJet", "Jet_pt"], 0, 2)
    with pytest.raises(TnadError, match="Jet_pt has 777 values from entry 0, and 776 are counted"):
        events.Jet.pt.to_list()
