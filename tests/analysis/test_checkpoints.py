from dataclasses import replace

import numpy as np
import pytest
from nano import assert_same_histograms, read_branches, write_nanoaod

from tnad_coffea import Binning, DijetProcessor, Inputs, Selection, run
from tnad_coffea.execution import tasks


class ChunkSizes(list):
    """The sizes of the chunks read, with an interruption after `limit` of them."""

    limit = None


@pytest.fixture
def chunk_sizes(monkeypatch):
    sizes, read_events = ChunkSizes(), tasks.read_events

    def record_read(chunk, names):
        if len(sizes) == sizes.limit:
            raise KeyboardInterrupt
        sizes.append(chunk.stop - chunk.start)
        return read_events(chunk, names)

    monkeypatch.setattr(tasks, "read_events", record_read)
    monkeypatch.setattr("tnad_coffea.execution.checkpoints.MIN_SAVE_INTERVAL_SECONDS", 0)
    return sizes


@pytest.fixture
def interrupted(tmp_path, chunk_sizes, search):
    """A fileset of 2 × 100 events, whose run stopped after 150."""
    files = [write_nanoaod(tmp_path / f"{i}.root", read_branches(100 * i, 100 * i + 100), 900) for i in range(2)]
    fileset, chunk_sizes.limit = {"x": {"files": files, "metadata": {"xsec": 1, "role": "signal"}}}, 3
    with pytest.raises(KeyboardInterrupt):
        run(fileset, DijetProcessor({"m": search.model}), checkpoints=tmp_path / "checkpoints", chunksize=50)
    chunk_sizes.clear()
    chunk_sizes.limit = None
    return fileset


def test_a_run_resumes_where_it_stopped_whatever_the_chunk_size(tmp_path, interrupted, chunk_sizes, search):
    resumed = run(interrupted, DijetProcessor({"m": "search"}), checkpoints=tmp_path / "checkpoints", chunksize=25)
    assert chunk_sizes == [25, 25]
    expected = run(interrupted, DijetProcessor({"m": search.model}))
    assert_same_histograms(resumed, expected)
    np.testing.assert_equal(resumed.dijets["x"].to_columns(), expected.dijets["x"].to_columns())
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize("change", ["model", "selection", "binning", "inputs", "xsec", "file", "damage"])
def test_nothing_stale_is_reused(tmp_path, interrupted, chunk_sizes, search, change):
    model = search.model
    if change == "model":
        model = replace(model, scoring=replace(model.scoring, pt_range=model.scoring.pt_range / 2))
    if change == "xsec":
        interrupted["x"]["metadata"]["xsec"] = 2
    if change == "file":
        for i, path in enumerate(interrupted["x"]["files"]):
            write_nanoaod(path, read_branches(100 * i, 100 * i + 100), 901)
    if change == "damage":
        for path in (tmp_path / "checkpoints").iterdir():
            path.write_bytes(path.read_bytes()[:-500])
    options = {"selection": Selection(mjj_min=1300), "binning": Binning(tails=[0.2]), "inputs": Inputs(flags=["x"])}
    processor = DijetProcessor({"m": model}, **{name: value for name, value in options.items() if name == change})
    run(interrupted, processor, checkpoints=tmp_path / "checkpoints")
    assert sum(chunk_sizes) == 200
