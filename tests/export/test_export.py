"""`tnad export`, checked with pyhf and hepdata-validator."""

import json
from dataclasses import replace

import numpy as np
import pyhf
import pytest
import uproot
import yaml
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from toy_run import add_variations, build_results, generate_dataset

import tnad_coffea as tnad_api

UNSAFE_SIGNAL = "../G <b>$x$\nimax 9"


def create_results(*names, blinded=False, seed=1):
    datasets = {
        "qcd": generate_dataset("background", 20_000),
        "collisions": generate_dataset("data", 20_000, seed=seed),
    }
    signal = generate_dataset("signal", 3000, shift=1.5, seed=2)
    results = build_results({name: datasets[name] for name in names} | {UNSAFE_SIGNAL: signal}, blinded=blinded)
    shifted = {"jes_up": replace(signal, mjj=signal.mjj * 1.01), "rate_up": replace(signal, weight=signal.weight * 1.1)}
    return replace(add_variations(results, UNSAFE_SIGNAL, shifted), lumi_is_given=True)


@pytest.fixture(scope="module", params=["qcd", "collisions"])
def exported(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    summary = tnad_api.export_results(create_results(request.param), output=directory, tail=0.1, local_toys=200)
    return directory, summary.signals[0]


def test_pyhf_reproduces_the_limits(exported):
    directory, signal = exported
    workspace = pyhf.Workspace(json.loads((directory / "pyhf" / f"{signal.stem}.json").read_text()))
    model = workspace.model()
    assert {"signal_jes", "signal_rate"} <= set(model.config.parameters)
    observed, expected = pyhf.infer.intervals.upper_limits.upper_limit(
        workspace.data(model), model, signal.expected_limit_fb * np.linspace(0.4, 2.2, 13)
    )
    assert expected[2] == pytest.approx(signal.expected_limit_fb, rel=0.05)
    assert observed == pytest.approx(signal.observed_limit_fb or signal.expected_limit_fb, rel=0.15)


@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")  # in the validator
def test_hepdata_validator_accepts_the_submission(exported):
    directory, signal = exported
    validator = FullSubmissionValidator()
    assert validator.validate(archive=str(directory / "hepdata" / "submission.tar.gz")), validator.get_messages()
    limits = yaml.safe_load((directory / "hepdata" / "limits.yaml").read_text())
    assert limits["dependent_variables"][1]["values"][0]["value"] == pytest.approx(signal.expected_limit_fb, rel=1e-3)
    assert "<b>" not in limits["independent_variables"][0]["values"][0]["value"]


def test_datacard_names_its_shapes_and_keeps_names_as_text(exported):
    directory, signal = exported
    lines = (directory / "combine" / f"{signal.stem}.txt").read_text().splitlines()
    assert [line for line in lines if line.startswith("imax")] == ["imax 1"]
    nuisances = [line.split() for line in lines[lines.index("rate -1 -1") + 1 :]]
    assert len({(kind, on_signal == "-") for _, kind, on_signal, _ in nuisances}) == 2  # one morphing for each process
    workspace = json.loads((directory / "pyhf" / f"{signal.stem}.json").read_text())
    with uproot.open(directory / "combine" / f"{signal.stem}.root") as shapes:
        np.testing.assert_array_equal(shapes["data_obs"].values(), workspace["observations"][0]["data"])
        for name, _, on_signal, _ in nuisances:
            process = "background" if on_signal == "-" else "signal"
            assert all((shapes[f"{process}_{name}{side}"].values() > 0).all() for side in ("Up", "Down"))


def test_blinded_data_change_nothing(tmp_path, tnad, no_figures):
    tnad_api.write_report(create_results("qcd", "collisions", blinded=True), tmp_path / "run")
    tnad("export", tmp_path / "run", "--tail", 0.1)
    tnad_api.export_results(create_results("qcd"), output=tmp_path / "expected", tail=0.1)
    paths = [*(tmp_path / "expected").glob("pyhf/*"), *(tmp_path / "expected").glob("hepdata/*.yaml")]
    assert len(paths) > 3
    for path in paths:
        assert (tmp_path / "run" / "export" / path.relative_to(tmp_path / "expected")).read_text() == path.read_text()


def test_blinded_data_alone_are_refused(tmp_path):
    with pytest.raises(tnad_api.TnadError, match="neither unblinded data nor simulated background"):
        tnad_api.export_results(create_results("collisions", blinded=True), output=tmp_path)
