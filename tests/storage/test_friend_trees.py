import awkward as ak
import numpy as np
import pytest
import uproot
from nano import break_link, load_events, read_branches, write_nanoaod

from tnad_coffea import TnadError, score
from tnad_coffea.errors import SkippedFileWarning


def test_rows_match_the_input_with_nan_where_unscored(tmp_path, search):
    event = np.uint64(2**63 + 1) + np.arange(200, dtype=np.uint64)
    path = write_nanoaod(tmp_path / "nano.root", read_branches() | {"event": event})
    fileset = {"x": {"files": {path: {"object_path": "Events", "steps": [[0, 10]]}}}}
    assert score(fileset, tmp_path / "out", chunksize=60) == {path: tmp_path / "out" / "nano.root"}
    with uproot.open(tmp_path / "out" / "nano.root") as file:
        assert file.classname_of("Events") == "TTree"
        friend = file["Events"].arrays(library="np")
    assert list(friend) == ["run", "luminosityBlock", "event", "tnad_score", "tnad_tail", "tnad_mjj", "tnad_delta_eta"]
    assert friend["event"].tolist() == event.tolist()
    scores = search(load_events(path))
    assert ak.any(ak.is_none(scores))
    for field in scores.fields:
        np.testing.assert_array_equal(
            friend[f"tnad_{field}"], ak.fill_none(scores[field], np.nan).to_numpy().astype("f")
        )


def test_stems_stay_distinct_and_nothing_else_is_overwritten(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
    a, b, c = (
        write_nanoaod(tmp_path / name / "nano.root", read_branches(stop=size))
        for name, size in zip("abc", (0, 20, 5), strict=True)
    )
    written = score([a, b], tmp_path / "out")
    assert [uproot.open(path)["Events"].num_entries for path in written.values()] == [0, 20]
    assert score([b, a], tmp_path / "out") == written
    (tmp_path / "link.root").symlink_to(b)
    assert [path.name for path in score(tmp_path / "link.root", tmp_path / "out").values()] == ["link.root"]
    with pytest.raises(TnadError, match="is the friend of"):
        score(c, tmp_path / "out")
    with pytest.raises(TnadError, match="is not a friend tree"):
        score(c, tmp_path / "c")


def test_a_friend_appears_only_whole_and_is_remade_only_if_stale(tmp_path):
    good, bad = (
        write_nanoaod(tmp_path / "good.root", read_branches(stop=40)),
        write_nanoaod(tmp_path / "bad.root", break_link(read_branches(), 190)),
    )
    output = tmp_path / "out"
    with pytest.raises(TnadError, match=r"bad\.root"):
        score([good, bad], output, chunksize=100)
    assert [path.name for path in output.iterdir()] == ["good.root"]
    first = (output / "good.root").stat().st_mtime_ns
    with pytest.warns(SkippedFileWarning, match="events"):
        assert list(score([good, bad], output, skip_bad_files=True)) == [good]
    assert (output / "good.root").stat().st_mtime_ns == first
    score(good, output, "paper")
    assert (output / "good.root").stat().st_mtime_ns > first
