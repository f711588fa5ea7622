"""LHC Olympics files, built from the packaged sample's particles in the layout that pandas writes."""

import awkward as ak
import h5py
import hdf5plugin
import numpy as np
import pytest
import uproot
from nano import load_events, read_branches, write_nanoaod

from tnad_coffea import run, score

EVENT_COUNT = 40
IS_SIGNAL = np.arange(EVENT_COUNT) % 4 == 0


def write_frame(path, *, labelled):
    columns = read_branches(stop=EVENT_COUNT)
    padded = [ak.fill_none(ak.pad_none(columns[f"PFCand_{x}"], 700, clip=True), 0) for x in ("pt", "eta", "phi")]
    rows = np.stack([column.to_numpy() for column in padded], axis=-1).reshape(EVENT_COUNT, -1)
    with h5py.File(path, "w") as file:
        file.create_dataset("df/block0_values", data=np.c_[rows, IS_SIGNAL] if labelled else rows, **hdf5plugin.Blosc())
    return path


def test_clustering_recovers_the_jets_that_the_particles_came_from(tmp_path, search):
    path = write_frame(tmp_path / "black_box.h5", labelled=False)
    with uproot.open(score(path, tmp_path / "friends", chunksize=15)[str(path)]) as file:
        actual = file["Events"].arrays(library="np")
    expected = ak.fill_none(
        search(load_events(write_nanoaod(tmp_path / "nano.root", read_branches(stop=EVENT_COUNT)))).mjj, np.nan
    )
    assert actual["event"].tolist() == list(range(EVENT_COUNT))
    assert np.mean(np.isclose(actual["tnad_mjj"], expected.to_numpy(), rtol=0.05, equal_nan=True)) > 0.85


def test_the_truth_label_splits_a_file_into_background_and_signal(tmp_path, processor):
    results = run(write_frame(tmp_path / "events.h5", labelled=True), processor)
    counts = {info.role: results.cutflow_counts[name, "all"].value for name, info in results.datasets.items()}
    assert counts == {"background": 30, "signal": 10}


@pytest.mark.parametrize("unblind", [False, True])
def test_a_file_without_labels_is_collision_data(tmp_path, unblind):
    results = run(write_frame(tmp_path / "black_box.h5", labelled=False), "search", unblind=unblind)
    assert results.datasets["black_box"].role == "data"
    assert results.blinded != unblind
    assert (results.cutflow_counts["black_box", "unique"].value == EVENT_COUNT) == unblind
