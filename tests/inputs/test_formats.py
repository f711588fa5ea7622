"""The same events give the same results in every format, and in a format from outside the package."""

from pathlib import Path

import awkward as ak
import pytest
import uproot
from nano import assert_same_histograms, build_fileset, convert_to_pfnano, load_events, read_branches, write_nanoaod

from tnad_coffea import FileInfo, Inputs, register_format, run, score
from tnad_coffea.analysis.inspection import FileInspector
from tnad_coffea.inputs.filesets import Dataset, InputFile
from tnad_coffea.inputs.formats import FORMATS

COLUMNS = read_branches(stop=60)


def nest_collections():
    fields = {name: column for name, column in COLUMNS.items() if column.ndim == 1}
    for prefix in ("FatJet", "PFCand", "FatJetPFCand"):
        fields[prefix] = ak.zip({k.partition("_")[2]: x for k, x in COLUMNS.items() if k.startswith(f"{prefix}_")})
    return fields


def write_nested_rntuple(path):
    with uproot.recreate(path) as file:
        file["Events"] = nest_collections()


def write_counter_for_each_branch(path):
    with uproot.recreate(path) as file:
        file.mktree("Events", COLUMNS)


def write_parquet_from_nanoevents(path):
    events = load_events(write_nanoaod(path.with_suffix(".root"), COLUMNS), "eager")
    ak.to_parquet(events[["run", "luminosityBlock", "event", "genWeight", "FatJet", "PFCand", "FatJetPFCand"]], path)


WRITERS = {
    "flat_rntuple.root": lambda path: write_nanoaod(path, COLUMNS, rntuple=True),
    "nested_rntuple.root": write_nested_rntuple,
    "counters.root": write_counter_for_each_branch,
    "2026-01-01T12:30:00.root": lambda path: Path(write_nanoaod(path.with_name("temporary.root"), COLUMNS)).rename(
        path
    ),
    "nested.parquet": lambda path: ak.to_parquet(ak.zip(nest_collections(), depth_limit=1), path, row_group_size=25),
    "flat.parquet": lambda path: ak.to_parquet(ak.zip(COLUMNS, depth_limit=1), path, extensionarray=False),
    "nanoevents.parquet": write_parquet_from_nanoevents,
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory, processor):
    return run(build_fileset(write_nanoaod(tmp_path_factory.mktemp("tree") / "tree.root", COLUMNS)), processor)


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_histograms_of_a_tree(tmp_path, processor, expected, name):
    WRITERS[name](tmp_path / name)
    assert_same_histograms(run(build_fileset(tmp_path / name), processor, chunksize=22), expected)


class JsonReader:
    def accepts_file(self, file):
        return file.path.endswith(".events")

    def inspect_file(self, file):
        events = ak.from_json(Path(file.path))
        return FileInfo(len(events), events.fields, is_unskimmed=True)

    def read_chunk(self, file, start, stop, branches):
        events = ak.from_json(Path(file.path))[start:stop]
        return {name: events[name] for name in events.fields}


def test_a_registered_format_is_read_by_run_and_score(tmp_path, processor, expected, monkeypatch):
    monkeypatch.setattr(FORMATS, "_components", dict(FORMATS))
    register_format("json", JsonReader())
    ak.to_json(ak.zip(COLUMNS, depth_limit=1), path := tmp_path / "toy.events")
    assert_same_histograms(run(build_fileset(path), processor), expected)
    with uproot.open(score(path, tmp_path / "friends")[str(path)]) as file:
        assert file["Events/event"].array().to_list() == COLUMNS["event"].to_list()


def test_large_events_get_small_chunks(tmp_path):
    columns = convert_to_pfnano(read_branches(stop=10), links=False)
    columns |= {name: ak.concatenate([x] * 20, axis=1) for name, x in columns.items() if name.startswith("PFCands")}
    file = InputFile(write_nanoaod(tmp_path / "a.root", columns))
    (inspection,) = FileInspector(Inputs(), tuple(FORMATS.values()), False)(Dataset("x", ()), file)
    assert inspection.source.chunksize * ak.mean(ak.num(columns["PFCands_pt"])) == pytest.approx(8e6, rel=0.01)
