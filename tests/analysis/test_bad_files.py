"""Files that cannot be used: each stops a run with its cause, or is skipped whole."""

from pathlib import Path

import numpy as np
import pytest
import uproot
from nano import (
    assert_same_histograms,
    break_link,
    build_fileset,
    convert_to_pfnano,
    read_branches,
    write_nanoaod,
)

from tnad_coffea import (
    DijetProcessor,
    TnadError,
    run,
    summarise_results,
)
from tnad_coffea.errors import SkippedFileWarning


@pytest.fixture(scope="module")
def bad_files(tmp_path_factory):
    original = write_nanoaod(tmp_path_factory.mktemp("good") / "good.root", read_branches(600, 800), 5000, basket=50)
    directory, content = tmp_path_factory.mktemp("bad"), bytearray(Path(original).read_bytes())
    (directory / "truncated.root").write_bytes(content[: len(content) // 2])
    (directory / "text.root").write_text("not a ROOT file")
    (directory / "zero_bytes.root").touch()
    with uproot.open(original) as file:
        last_basket = int(file["Events/PFCand_pt"].member("fBasketSeek")[3])
    content[last_basket + 200 : last_basket + 400] = bytes(200)
    (directory / "corrupt.root").write_bytes(content)
    write_nanoaod(directory / "broken_link.root", break_link(read_branches(200, 400), 190), 5000)
    write_nanoaod(
        directory / "incomplete.root", {name: x for name, x in read_branches().items() if "PFCand" not in name}
    )
    write_nanoaod(
        directory / "nan_weight.root", read_branches(400, 600) | {"genWeight": np.r_[np.ones(199), np.nan]}, 5000
    )
    linked = read_branches(800, 900)
    write_nanoaod(
        directory / "dangling_link.root", linked | {"FatJetPFCand_jetIdx": linked["FatJetPFCand_jetIdx"] * 9}, 5000
    )
    ak4_columns = {
        name.replace("FatJetPFCands", "JetPFCands"): x for name, x in convert_to_pfnano(read_branches(900, 920)).items()
    }
    write_nanoaod(directory / "ak4_only.root", ak4_columns, 5000)
    causes = {
        "dangling_link": "FatJetPFCand_jetIdx is",
        "ak4_only": "AK4 jets only",
        "missing": "no such file",
        "incomplete": "no jet constituents",
        "broken_link": "is 9999",
        "nan_weight": "not finite",
    }
    causes |= dict.fromkeys(["truncated", "text", "zero_bytes", "corrupt"], "truncated, damaged or not")
    return {str(directory / f"{name}.root"): cause for name, cause in causes.items()}


def test_a_bad_file_stops_the_run(skim, bad_files, processor):
    for path, cause in bad_files.items():
        with pytest.raises(TnadError, match=cause) as error:
            run(build_fileset(skim.path, path), processor, chunksize=100)
        assert path in str(error.value)
        assert "\n" not in str(error.value)


def test_skipped_files_are_listed_and_dropped_whole(skim, bad_files, processor):
    with pytest.warns(SkippedFileWarning):
        results = run(build_fileset(*bad_files, skim.path, xsec=1), processor, chunksize=50, skip_bad_files=True)
    assert {file.path for file in results.skipped_files} == set(bad_files)
    assert all(bad_files[file.path] in file.reason for file in results.skipped_files)
    assert_same_histograms(results, run(build_fileset(skim.path, xsec=1), processor))
    with pytest.raises(TnadError, match="Every file was skipped"):
        run(build_fileset(*bad_files), processor, skip_bad_files=True)


def test_skipping_bad_files_hides_no_other_error(skim, search):
    class FailingProcessor(DijetProcessor):
        def process(self, events):
            uproot.open("missing_corrections.root")

    with pytest.raises(FileNotFoundError):
        run(build_fileset(skim.path), FailingProcessor({"search": search.model}), skip_bad_files=True)


def test_jets_of_nan_momentum_are_reported(tmp_path, processor):
    columns = read_branches(stop=40)
    columns["FatJet_pt"] = columns["FatJet_pt"] * np.where(np.arange(40) % 4, 1, np.nan).astype(np.float32)
    results = run(build_fileset(write_nanoaod(tmp_path / "nan.root", columns)), processor)
    assert results.cutflow_counts["x", "two_jets"].value - results.cutflow_counts["x", "finite_jets"].value == 10
    assert any("finite" in warning and "10" in warning for warning in summarise_results(results).warnings)
