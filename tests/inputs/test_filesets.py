import gzip
import json

import pytest
from coffea.dataset_tools.filespec import DataGroupSpec

from tnad_coffea import TnadError
from tnad_coffea.inputs.filesets import InputFile, read_fileset, read_filesets, validate_disjoint_files


def read_content(directory, content):
    (directory / "fileset.json").write_text(content if isinstance(content, str) else json.dumps(content))
    datasets = read_fileset(directory / "fileset.json")
    validate_disjoint_files(datasets)
    return datasets


@pytest.mark.parametrize(
    ("dataset", "tree", "steps"),
    [
        (["a.root"], "Events", None),
        ("a.root", "Events", None),
        (["a.root:T"], "T", None),
        ({"a.root": "T"}, "T", None),
        ({"files": ["a.root"], "treename": "T", "preload": ["x"]}, "T", None),
        ({"files": {"a.root": "T"}, "metadata": {"year": 2018, "isMC": True}}, "T", None),
        ({"files": {"a.root": {"object_path": "T", "steps": [[5, 9], [0, 5]]}}, "form": None}, "T", ((0, 5), (5, 9))),
        ({"files": {"a.root": {"object_path": "T", "steps": [0, 5, 9], "uuid": "x"}}}, "T", ((0, 5), (5, 9))),
    ],
)
def test_each_form(tmp_path, dataset, tree, steps):
    assert read_content(tmp_path, {"x": dataset})[0].files == (InputFile(str(tmp_path / "a.root"), tree, steps),)


def test_coffeas_own_models_and_gzip(tmp_path):
    file = {"object_path": "Events", "steps": [[0, 5]], "num_entries": 9, "uuid": "x"}
    spec = DataGroupSpec({"x": {"files": {str(tmp_path / "a.root"): file}, "metadata": {"xsec": 2}}})
    (tmp_path / "x.json.gz").write_bytes(gzip.compress(spec.model_dump_json().encode()))
    for form in (spec, tmp_path / "x.json.gz"):
        (dataset,) = read_fileset(form)
        assert dataset.files == (InputFile(str(tmp_path / "a.root"), "Events", ((0, 5),), 9),)
        assert dataset.metadata.xsec == 2


def test_bare_files_and_globs_form_one_sample(tmp_path):
    for name in ("b.root", "a.root", "c[1].root"):
        (tmp_path / name).touch()
    ((dataset,),) = read_filesets([str(tmp_path / "?.root"), tmp_path / "c[1].root"])
    assert [file.path for file in dataset.files] == [str(tmp_path / x) for x in ("a.root", "b.root", "c[1].root")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x": {"file": ["a.root"]}}, "'file' is not one of a dataset's keys"),
        ({"x": {"files": ["a.root"], "metdata": {}}}, "'metdata' is not"),
        ({"x": {"files": ["a.root"], "xsec": 1}}, 'xsec belongs inside "metadata"'),
        ({"x": {"files": ["a.root"], "metadata": {"xSect": 1}}}, "'xSect' looks like a misspelling of 'xsec'"),
        ({"x": {"files": ["a.root"], "metadata": {"rloe": "signal"}}}, "'rloe' looks like"),
        ({"x": {"files": ["a.root"], "metadata": {"role": "backgroud"}}}, "role.*backgroud"),
        ({"x": {"files": ["a.root"], "metadata": {"xsec": -1}}}, "xsec"),
        ({"x": {"files": {"a.root": {"step": [[0, 1]]}}}}, "step: no such setting"),
        ({"x": {"files": {"a.root": {"steps": [[0, 5], [4, 8]]}}}}, "steps that overlap"),
        ({"x": {"files": {"a.root": {"steps": [[5, 0]]}}}}, "stops before it starts"),
        ({"x": ["a.root", "./a.root"]}, r"a\.root is listed twice"),
        ({"x": ["a.root"], "y": ["a.root"]}, "listed twice.*'x' and 'y'"),
        ('{"x": ["a.root"], "x": ["b.root"]}', "x is listed twice"),
        ({"x": ["none*.root"]}, "matches no file"),
        ({"x": ["nosuch://a.root"]}, "cannot be opened here"),
        ({"x": []}, "files"),
        ({}, "no datasets"),
        ("{", "not a valid fileset"),
    ],
)
def test_errors_name_their_cause(tmp_path, content, message):
    with pytest.raises(TnadError, match=message):
        read_content(tmp_path, content)
