"""`tnad hunt` and `tnad.run_hunt` on a run's results, the files that they write, and their figures."""

import json
import re
import tomllib
from dataclasses import replace
from pathlib import Path

import hist
import numpy as np
import pytest
from nano import GRAVITON, QCD, convert_to_data, read_branches, write_nanoaod
from scipy.stats import norm
from toy_run import MJJ_EDGES, MODEL, build_results, generate_dataset

import tnad_coffea as tnad_api
from tnad_coffea.errors import ConfigError, InputError
from tnad_coffea.hunt.conversion import convert_results
from tnad_coffea.hunt.result import HuntResult
from tnad_coffea.hunt.settings import HuntSettings
from tnad_coffea.hunt.spectra import UNCUT, Cut
from tnad_coffea.report import hunt as figures
from tnad_coffea.report.hunt.page import format_hunt_summary, list_hunt_warnings
from tnad_coffea.results.labels import Labels
from tnad_coffea.results.run import SkippedFile

UNSAFE_MODEL = "<b>$m$"
UNSAFE_SIGNAL = "G/<i>"
RELEASED = Path(__file__).parents[1] / "released"
QUICK = {"tails": [0.1], "masses": [2000, 3000], "families": ["dijet"], "local_toys": 200, "toys": 0}


@pytest.fixture(scope="module")
def results():
    datasets = {
        "qcd": generate_dataset("background", 20_000),
        "collisions": generate_dataset("data", 20_000, seed=1),
        "peak": generate_dataset("signal", 3000, shift=1.5, seed=2),
    }
    return build_results(datasets)


@pytest.fixture(scope="module")
def result(results):
    """A hunt with a turn-on that a reference trigger measured."""
    axes = [results.mjj.axes[name] for name in ("dataset", "region")]
    trigger_counts = hist.Hist(*axes, hist.axis.Boolean(name="triggered"), results.mjj.axes["mjj"])
    passed = np.round(1000 * norm.cdf(MJJ_EDGES[1:] - 25, 1250, 80))
    trigger_counts.view()[1, 0] = [1000 - passed, passed]
    labels = Labels(experiment="CMS", status="Private work", energy=13.6)
    skipped = (SkippedFile("lost", "lost.root", "truncated"),)
    run = replace(results, trigger_counts=trigger_counts, labels=labels, skipped_files=skipped)
    return tnad_api.run_hunt(run, **QUICK, labels={"status": "Preliminary"})


def test_spectra_are_those_of_the_run(results):
    run = convert_results(
        replace(results, models={MODEL: replace(results.models[MODEL], mjj_coverage={"signal_region": (1, 2)})})
    )
    assert run.cuts == [UNCUT, Cut(MODEL, 0.1), Cut(MODEL, 0.01)]
    assert run.coverage == {MODEL: (1, 2)}
    for cut in run.cuts:
        passing = results.passing(cut.tail)[{"model": MODEL, "region": "signal_region"}]
        assert run.data[cut].values == pytest.approx(passing["collisions", :].values())
        assert run.background[cut].variances == pytest.approx(passing["qcd", :].variances() / 10**2)
        assert run.signals["peak"].spectra[cut].values == pytest.approx(passing["peak", :].values() / (1000 * 10))
    assert convert_results(replace(results, blinded=True)).data is None


def test_hunt_inherits_the_energy_labels_luminosity_and_warnings_of_the_run(results, result):
    assert (result.settings.sqrt_s, result.lumi) == (13_600, 10)
    assert result.settings.labels == Labels(experiment="CMS", status="Preliminary", energy=13.6)
    assert any("lost" in warning for warning in list_hunt_warnings(result))
    run = replace(results, labels=Labels(energy=13.6), lumi_is_given=False)
    other = tnad_api.run_hunt(run, **QUICK | {"tails": [], "sqrt_s": 14_000})
    assert (other.settings.sqrt_s, other.lumi) == (14_000, None)
    assert not re.search(r'"(limit|xsec)_fb": ?\d', other.model_dump_json(include={"categories"}))


def test_reference_trigger_sets_the_start(result):
    assert result.trigger.plateau_start == pytest.approx(norm.ppf(0.99, 1250, 80), abs=2)
    assert [(one.fit_range.low, one.fit_range.start_reason) for one in result.categories] == [(1450, "trigger")] * 2
    assert "plateau of 100.0% at 143" in format_hunt_summary(result)


def test_result_prints_in_a_screenful(result):
    assert len(repr(result).splitlines()) < 10
    assert "toy, tail &lt; 10%" in result._repr_html_()


def test_figures_show_the_numbers_of_the_result(result):
    category = result.categories[1]
    axes = figures.draw_fit(result, tail=0.1).axes[0]
    scale = 100 / np.diff(result.edges)
    fit_line = next(line for line in axes.lines if line.get_linestyle() == "-" and line.get_color() != "black")
    np.testing.assert_allclose(fit_line.get_ydata(), np.array(category.fit.expected, float) * scale)
    assert {"68% band of the fit", "not fitted"} <= {text.get_text() for text in axes.get_legend().texts}
    observations = [point.observed for point in category.points[:2]]
    assert figures.draw_p_values(result).axes[0].lines[1].get_ydata() == pytest.approx(
        [one.p_value for one in observations]
    )
    assert figures.draw_limits(result, MODEL, 0.1).axes[0].lines[1].get_ydata() == pytest.approx(
        [one.limit_fb for one in observations]
    )
    assert figures.draw_reach(result).axes[0].lines[0].get_ydata() == pytest.approx(
        [one.xsec_fb for one in result.reach]
    )
    assert figures.draw_turn_on(result).axes[0].lines[-1].get_xdata()[0] == result.trigger.plateau_start
    with pytest.raises(ConfigError, match=r"tail=0\.01"):
        figures.draw_fit(result, tail=0.01)
    with pytest.raises(ConfigError, match="reference_triggers"):
        figures.draw_turn_on(result.model_copy(update={"trigger": None}))


def test_an_uncalibrated_model_is_hunted_without_cuts(results):
    models = {MODEL: replace(results.models[MODEL], uncalibrated=("signal_region",))}
    result = tnad_api.run_hunt(replace(results, models=models), **QUICK)
    assert [category.tail for category in result.categories] == [1]
    assert "no calibration" in result.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"qcd": {"role": "data"}}, "weighted"), ({"qcd": {"xsec": None}, "collisions": {"role": "signal"}}, "an xsec")],
)
def test_a_run_with_nothing_to_fit_is_refused(results, changes, message):
    datasets = {name: replace(info, **changes.get(name, {})) for name, info in results.datasets.items()}
    with pytest.raises(InputError, match=message):
        tnad_api.run_hunt(replace(results, datasets=datasets))


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, search):
    """A blinded run of the packaged sample, with simulation."""
    directory = tmp_path_factory.mktemp("hunt")
    data = write_nanoaod(directory / "data.root", convert_to_data(read_branches(stop=1500)))
    fileset = {
        "qcd": {"files": {str(QCD): "Events"}, "metadata": {"role": "background", "xsec": 7152}},
        UNSAFE_SIGNAL: {"files": {str(GRAVITON): "Events"}, "metadata": {"role": "signal", "xsec": 0.01}},
        "data": {"files": {data: "Events"}},
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("tnad_coffea.report.run.page._iter_figures", lambda *_: [])
        tnad_api.run(fileset, tnad_api.DijetProcessor({UNSAFE_MODEL: search.model}, lumi=2), output=directory / "run")
    return directory / "run"


def test_command_writes_its_page_and_observes_nothing_in_blinded_data(tnad, run_directory, tmp_path):
    config = tmp_path / "hunt.toml"
    config.write_text('seed = 5\nlumi = 3\nfamilies = ["dijet"]\n')
    printed = tnad(
        "hunt", run_directory, "--tail", 0.3, "--mass", 2000, "--config", config, "--seed", 7, "-o", tmp_path / "out"
    )
    text = (tmp_path / "out/hunt.json").read_text(encoding="utf-8")
    result = json.loads(text)
    assert (result["source"], result["blinded"], result["lumi"], result["settings"]["seed"]) == (
        "simulation",
        True,
        3,
        7,
    )
    assert result["reach"][0]["xsec_fb"] > 0
    assert result["closure"]["checks"]
    assert '"significance"' not in text
    page = (tmp_path / "out/hunt.html").read_text(encoding="utf-8")
    assert all(name in printed and name not in page for name in (UNSAFE_MODEL, UNSAFE_SIGNAL))
    figure_paths = re.findall(r"<code>(figures/.*?)</code>", page)
    assert len(figure_paths) == 6
    assert all((tmp_path / "out" / path).exists() for path in figure_paths)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "paper"], "no model paper"),
        (["--tail", 0.2], "no cut at a tail of 0.2"),
        (["--toys", 10**9], "toys: Input should be less"),
        (["--lumi", "nan"], "lumi"),
        (["--inject-fb", 1], "needs inject"),
    ],
)
def test_bad_options_get_one_line_and_write_nothing(tnad, run_directory, options, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*docs/hunt.md"):
        tnad("hunt", run_directory, *options)
    assert not (run_directory / "hunt").exists()


def assert_contains(loaded, stored):
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_contains(loaded[key], value)
    elif isinstance(stored, list):
        for pair in zip(loaded, stored, strict=True):
            assert_contains(*pair)
    else:
        assert loaded == stored


@pytest.mark.parametrize("version", [1, 2])
def test_each_released_format_opens_whole(version):
    text = (RELEASED / f"format_{version}/hunt.json").read_text(encoding="utf-8")
    result = HuntResult.model_validate_json(text)
    assert result.format_version == version
    assert_contains(result.model_dump(mode="json"), json.loads(text))
    assert f"{result.verdicts[0].point.observed.significance:.1f}σ" in format_hunt_summary(result)
    assert figures.draw_fit(result).axes[0].lines


def test_documented_defaults_are_the_defaults():
    page = (Path(__file__).parents[2] / "docs/hunt.md").read_text(encoding="utf-8")
    (text,) = re.findall(r"```toml\n(.*?)```", page, re.S)
    assert HuntSettings(**tomllib.loads(text)).model_dump() == HuntSettings().model_dump()
    examples = HuntSettings(**tomllib.loads(re.sub(r"^# ", "", text, flags=re.M)))
    assert examples.model_fields_set == HuntSettings.model_fields.keys()
