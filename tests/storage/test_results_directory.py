"""`load_results` returns what `run` returned."""

import dataclasses
import json
from collections.abc import Mapping

import hist
import numpy as np
import pytest
from nano import GRAVITON, build_collisions, read_branches, write_nanoaod

from tnad_coffea import (
    Binning,
    DijetProcessor,
    Inputs,
    Labels,
    TnadError,
    load_results,
    run,
    summarise_results,
    write_report,
)
from tnad_coffea.errors import SkippedFileWarning


def assert_identical(actual, expected, path="results"):
    if isinstance(expected, hist.Hist):
        assert actual == expected, path
        assert (actual.axes.name, actual.axes.label) == (expected.axes.name, expected.axes.label), path
    elif dataclasses.is_dataclass(expected):
        assert type(actual) is type(expected), path
        assert_identical(vars(actual), vars(expected), path)
    elif isinstance(expected, Mapping):
        assert list(actual) == list(expected), path
        for key, value in expected.items():
            assert_identical(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, tuple):
        assert type(actual) is type(expected), path
        assert_identical(dict(enumerate(actual)), dict(enumerate(expected)), path)
    else:
        np.testing.assert_array_equal(actual, expected, path, strict=True)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    bits = {"HLT_A": np.arange(200) % 9 > 0, "HLT_B": np.arange(200) % 2 > 0}
    fileset = {
        "a/b <c>": [write_nanoaod(directory / "data.root", build_collisions() | bits), "missing.root"],
        "qcd": {
            "files": [write_nanoaod(directory / "qcd.root", read_branches(200, 400), 5000)],
            "metadata": {"xsec": 3},
        },
        "graviton": {"files": {str(GRAVITON): {"steps": [[0, 50]]}}, "metadata": {"role": "signal"}},
    }
    inputs = Inputs(triggers=["A"], reference_triggers=["B"])
    processor = DijetProcessor(inputs=inputs, binning=Binning(score_cuts=[-3]), lumi=7, unblind=True)
    with pytest.warns(SkippedFileWarning):
        return run(fileset, processor, labels=Labels(experiment="X", energy=13.6), skip_bad_files=True)


def test_loading_loses_nothing(tmp_path, results, no_figures):
    summary = write_report(results, tmp_path)
    loaded = load_results(tmp_path)
    assert_identical(loaded, results)
    assert summarise_results(loaded) == summary


def test_results_print_in_a_screenful_and_display_as_escaped_tables(results):
    for value in (results, results.models["search"], summarise_results(results)):
        assert len(repr(value).splitlines()) <= 50
        assert "<table" in value._repr_html_()
        assert "<c>" not in value._repr_html_()
    assert len(repr(results.dijets["graviton"]).splitlines()) <= 50


@pytest.mark.parametrize("name", ["summary.json", "results.zip", "dijets.parquet"])
def test_a_damaged_file_is_named(tmp_path, results, no_figures, name):
    write_report(results, tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(TnadError, match=f"{name} cannot be read"):
        load_results(tmp_path)


def test_a_later_format_and_a_missing_directory_are_named(tmp_path):
    with pytest.raises(TnadError, match=r"summary\.json does not exist"):
        load_results(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(TnadError, match="99"):
        load_results(tmp_path)
