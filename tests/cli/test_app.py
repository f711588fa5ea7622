import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import uproot
from nano import GRAVITON, break_link, read_branches, write_nanoaod

from tnad_coffea.config import read_config


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_help_imports_neither_jax_nor_coffea():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tnad_coffea", "--help"], capture_output=True, text=True, check=True
    )
    assert all(
        command in process.stdout for command in ("run", "score", "train", "calibrate", "hunt", "study", "simulate")
    )
    assert not {"jax", "coffea", "numpy"} & {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


@pytest.mark.parametrize("command", ["--help", "run", "score", "train", "calibrate", "hunt", "study", "simulate"])
def test_help_names_every_value(tnad, command):
    assert not re.findall(r"<(?:bool|str|int|float|path|list|choice)\b", tnad(command, "--help"), re.I)


def test_the_sample_gives_a_self_contained_report(tnad, tmp_path):
    printed = tnad("run", "-o", tmp_path)
    assert "search: efficiency in %" in printed
    assert "m_jj alone" in printed
    assert "warning" not in printed
    assert {path.name for path in tmp_path.iterdir()} == {
        "report.html",
        "summary.json",
        "histograms.root",
        "results.zip",
        "dijets.parquet",
        "figures",
        ".tnad.run.json",
    }
    page = Page(tmp_path / "report.html")
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert all(source.startswith("data:image/png") for source in sources)
    assert len(sources) == len(list(tmp_path.glob("figures/*.pdf"))) == len(list(tmp_path.glob("figures/*.png"))) == 13
    assert "CMS" not in page.text
    summary = json.loads((tmp_path / "summary.json").read_text())
    row = next(
        x for x in summary["efficiencies"] if (x["model"], x["sample"], x["tail"]) == ("search", "background", 0.1)
    )
    with uproot.open(tmp_path / "histograms.root") as file:
        stored = file[f"models/search/{row['region']}/qcd_flat_test/mjj_tail_below_0.1"].values(flow=True).sum()
    assert stored == pytest.approx(row["weighted"])


def test_names_stay_text_and_a_rerun_leaves_no_stale_figure(tnad, tmp_path):
    name, output = "<script>$x_1$ [/b] $\\nope$", tmp_path / "out"
    (fileset := tmp_path / "x.json").write_text(
        json.dumps({name: {"files": [str(GRAVITON)], "metadata": {"role": "signal"}}})
    )
    assert name in tnad("run", fileset, "--model", "search", "-o", output)
    page = Page(output / "report.html")
    assert name in page.text
    assert "script" not in dict(page.tags)

    (output / "figures" / "mine.png").touch()
    assert (output / "figures" / "search_event_1.png").exists()
    tnad("run", write_nanoaod(tmp_path / "empty.root", read_branches(stop=0)), "--model", "search", "-o", output)
    assert not (output / "figures" / "search_event_1.png").exists()
    assert (output / "figures" / "mine.png").exists()


@pytest.mark.parametrize(("name", "selected"), [("pfnano", True), ("nano_tt_v15", False), ("nano_dy_empty", False)])
def test_real_files(tnad, tmp_path, reference, no_figures, name, selected):
    tnad("run", reference / "cms" / f"{name}.root", "-o", tmp_path)
    cutflow = json.loads((tmp_path / "summary.json").read_text())["datasets"][name]["cutflow"]
    assert (cutflow["has_constituents"]["events"] > 0) == selected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.root"], "missing.root: no such file"),
        (["run", "latents.h5"], "latents.h5: no such file"),
        (["run", "missing.json"], "missing.json: no such file"),
        (["run", "broken.root"], "broken.root: FatJetPFCand_pfCandIdx is 9999"),
        (["score", "broken.root"], "broken.root: FatJetPFCand_pfCandIdx is 9999"),
        (["train", "broken.root"], "broken.root: FatJetPFCand_pfCandIdx is 9999"),
        (["run", "--model", "broken.root"], "broken.root is damaged or is not a model file"),
        (["run", "--model", "serach", "--skip-bad-files"], "serach: no such model file"),
        (["run", "--config", "typo.toml"], "selection.mjj_mn: no such setting"),
        (["run", "--lumi", "-1"], "lumi: Input should be greater than or equal to"),
        (["run", "--lumi", "1e300"], "lumi: Input should be less than or equal to 100000). See docs/configuration.md"),
        (["train", "broken.root", "--recipe", "serach"], "No recipe is registered as 'serach'"),
        (["run", "--lumi-mask", "typo.toml"], "cannot be read as a golden JSON"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(tnad, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_nanoaod("broken.root", break_link(read_branches(stop=20), 15))
    (tmp_path / "typo.toml").write_text("[selection]\nmjj_mn = 1500")
    with pytest.raises(SystemExit) as error:
        tnad(*arguments, "-o", "out")
    assert message in error.value.code
    assert "\n" not in error.value.code
    assert {path.name for path in tmp_path.iterdir()} == {"broken.root", "typo.toml"}


def test_options_override_the_file_whose_paths_start_from_its_directory(tmp_path):
    (tmp_path / "golden.json").write_text('{"1": [[1, 2]]}')
    text = 'lumi = 5\r\n[inputs]\r\nlumi_mask = "golden.json"\r\n[execution]\r\nworkers = 3\r\nchunksize = 9'
    (tmp_path / "tnad.toml").write_text(text, encoding="utf-8-sig")
    config = read_config(tmp_path / "tnad.toml", {"workers": 2, "chunksize": None}, lumi=None)
    assert (config.lumi, config.execution.workers, config.execution.chunksize) == (5, 2, 9)
    assert config.inputs.steps == ("lumi_mask",)
