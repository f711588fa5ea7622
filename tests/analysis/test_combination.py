"""Several runs, combined, against one run over all their files."""

from dataclasses import replace

import numpy as np
import pytest
from nano import GRAVITON, QCD, assert_same_histograms, build_collisions, read_branches, write_nanoaod

import tnad_coffea as tnad_api
from tnad_coffea.report.run import comparison_figures

VARIATIONS = {"variations": {"jes": {"up": {"jet_scale": 1.02}}}}
METADATA = {"qcd": {"xsec": 100}, "graviton": {"xsec": 1, "role": "signal"}, "data": {"role": "data"}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """For each half, one file of each dataset. The halves differ in their sums of weights."""
    directory = tmp_path_factory.mktemp("halves")
    return [
        {
            "qcd": write_nanoaod(directory / f"qcd_{start}.root", read_branches(start, stop, QCD), total),
            "graviton": write_nanoaod(directory / f"g_{start}.root", read_branches(start, stop, GRAVITON), total),
            "data": write_nanoaod(directory / f"data_{start}.root", build_collisions(start, stop)),
        }
        for start, stop, total in [(0, 100, 500), (100, 250, 900)]
    ]


def run_parts(parts, **options):
    fileset = {name: {"files": [part[name] for part in parts], "metadata": METADATA[name]} for name in parts[0]}
    return tnad_api.run(fileset, **{"lumi": 10, "inputs": VARIATIONS, "unblind": True} | options)


@pytest.fixture(scope="module")
def halves(files):
    return [run_parts([part]) for part in files]


def test_two_halves_give_the_histograms_of_one_run(files, halves, tmp_path, tnad, no_figures):
    for index, half in enumerate(halves):
        tnad_api.write_report(half, tmp_path / str(index))
    tnad("combine", tmp_path / "0", tmp_path / "1", "-o", tmp_path / "all")
    combined = tnad_api.load_results(tmp_path / "all")
    expected = run_parts(files)
    assert_same_histograms(combined, expected)
    np.testing.assert_allclose(combined.mjj_variations.values(), expected.mjj_variations.values(), rtol=1e-9)
    for name, table in expected.dijets.items():
        np.testing.assert_array_equal(np.sort(combined.dijets[name].mjj), np.sort(table.mjj))
    with pytest.raises(tnad_api.TnadError, match="would be replaced"):
        tnad_api.combine_results(tmp_path / "0", tmp_path / "1", output=tmp_path / "1")


def test_eras_add_their_luminosities(files):
    eras = [run_parts([files[0]], era="2017", lumi=40), run_parts([files[1]], era="2018", lumi=60)]
    combined = tnad_api.combine_results(*eras)
    assert combined.lumi == 100
    assert combined.get_dataset_names("data") == ("data (2017)", "data (2018)")
    expected = sum(era.mjj[{"dataset": "graviton"}].values() for era in eras)
    np.testing.assert_allclose(combined.mjj[{"dataset": "graviton"}].values(), expected)
    figure = comparison_figures.draw_rate_comparison(combined)
    labels = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert sorted(labels) == ["data, 2017", "data, 2018", "simulation, 2017", "simulation, 2018"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lumi": 20}, "luminosity"),
        ({"inputs": {}}, "differ"),
        ({"unblind": False}, "blinded"),
        ({"era": "B"}, "--era"),
    ],
)
def test_different_settings_are_refused(files, halves, options, message):
    with pytest.raises(tnad_api.TnadError, match=message):
        tnad_api.combine_results(halves[0], run_parts([files[1]], **options))


def test_different_models_are_refused(files, halves, search):
    scale = search.model.calibration.scale.model_copy(update={"gain": 2})
    model = replace(search.model, calibration=replace(search.model.calibration, scale=scale))
    processor = tnad_api.DijetProcessor({"search": model}, lumi=10, inputs=tnad_api.Inputs(**VARIATIONS), unblind=True)
    fileset = {"qcd": {"files": [files[1]["qcd"]], "metadata": METADATA["qcd"]}}
    with pytest.raises(tnad_api.TnadError, match="model"):
        tnad_api.combine_results(halves[0], tnad_api.run(fileset, processor))


def test_shared_files_and_collisions_are_refused(halves, tmp_path):
    with pytest.raises(tnad_api.TnadError, match="both read"):
        tnad_api.combine_results(halves[0], halves[0])
    overlap = write_nanoaod(tmp_path / "overlap.root", build_collisions(50, 150))
    with pytest.raises(tnad_api.TnadError, match="collisions are in more than one"):
        tnad_api.combine_results(halves[0], run_parts([{"data": overlap}]))
