"""No command shows anything that depends on the signal region of collision data."""

import awkward as ak
import pytest
from nano import (
    assert_same_histograms,
    build_collisions,
    build_fileset,
    get_yield,
    read_branches,
    write_nanoaod,
)

from tnad_coffea import (
    DijetProcessor,
    Selection,
    TnadError,
    calibrate,
    run,
    run_study,
    summarise_results,
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_nanoaod(tmp_path_factory.mktemp("data") / "data.root", build_collisions())


@pytest.mark.parametrize("split", [0.5, 1.4])
def test_results_are_the_same_without_the_signal_regions_events(tmp_path, data, skim, search, split):
    is_visible = ~ak.fill_none(skim.scores.delta_eta <= 1.4, False).to_numpy()
    columns = {name: ak.Array(column)[is_visible] for name, column in build_collisions().items()}
    processor = DijetProcessor(search.model, selection=Selection(delta_eta_split=split))
    results = run(build_fileset(data), processor)
    expected = run(build_fileset(write_nanoaod(tmp_path / "sideband.root", columns)), processor)
    assert results.blinded
    assert get_yield(results) == ak.sum(skim.scores.delta_eta > 1.4) > 0
    assert not results.models["search"].anomalies
    assert (results.dijets["x"].delta_eta > 1.4).all()
    assert_same_histograms(results, expected)
    assert summarise_results(results) == summarise_results(expected)


@pytest.mark.parametrize("role", ["signal", "background"])
def test_another_role_does_not_bypass_blinding(data, processor, role):
    with pytest.raises(TnadError, match="would bypass blinding"):
        run(build_fileset(data, role=role), processor)


@pytest.mark.parametrize("option", ["signals", "test"])
def test_a_study_refuses_the_signal_region_of_data(tmp_path, data, skim, option):
    signal = write_nanoaod(tmp_path / "signal.root", read_branches(200, 300))
    inputs = {"train": [skim.path], "test": [skim.path], "signals": [signal]} | {option: [data]}
    with pytest.raises(TnadError, match="signal region is blinded"):
        run_study("quick", output=tmp_path / "study", **inputs)
    assert not (tmp_path / "study").exists()


def test_a_calibration_cannot_narrow_the_blinded_region(data):
    with pytest.raises(TnadError, match="would move blinded events into the sideband"):
        calibrate("search", data, selection=Selection(delta_eta_split=0.5))
