"""The README and docs/, checked against the code."""

import re
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from tnad_coffea.cli.app import app
from tnad_coffea.config import Config, read_config
from tnad_coffea.inputs.filesets import read_fileset

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(
        rf"(?<!not run by the tests -->\n)^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.slow
def test_python_examples_run(page, monkeypatch, isolated_registries):
    monkeypatch.chdir(ROOT)
    names = {}
    for block in find_code_blocks(page, "python"):
        exec(block, names)
    assert names.keys() > {"__builtins__"}


def test_commands_and_options_exist():
    commands = get_command(app).commands
    lines = [line for page in PAGES for block in find_code_blocks(page, "sh") for line in block.splitlines()]
    calls = [call for line in lines for call in re.findall(r"\btnad (\w+)([^#&]*)", line)]
    assert {name for name, _ in calls} == set(commands)
    for name, arguments in calls:
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert set(re.findall(r"(?<= )--?[a-z][a-z-]*", arguments)) <= known


def test_links_and_pages_named_in_messages_exist():
    links = [page.parent / x for page in PAGES for x in re.findall(r"]\((?!http|#)([^)#]+)", page.read_text("utf-8"))]
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("tnad_coffea/**/*.py"))
    links += [ROOT / name for name in re.findall(r"docs/\w+\.md", sources)]
    assert [link for link in links if not link.exists()] == []


def test_the_documented_defaults_are_the_defaults(tmp_path):
    (text,) = find_code_blocks(ROOT / "docs" / "configuration.md", "toml")
    (tmp_path / "defaults.toml").write_text(text, "utf-8")
    assert read_config(tmp_path / "defaults.toml", {}).model_dump() == Config().model_dump()
    assert tomllib.loads(text).keys() == Config.model_fields.keys() - {"paper", "lumi", "era"}

    (tmp_path / "golden.json").write_text('{"1": [[1, 2]]}')
    (tmp_path / "examples.toml").write_text(re.sub(r"^# ", "", text, flags=re.M), "utf-8")
    assert read_config(tmp_path / "examples.toml", {}).inputs.layout.links == "FatJetParticle"


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for block in find_code_blocks(PAGES[0], "sh") for line in block.splitlines() if "pytest" in line)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


def test_the_listed_sample_is_the_packaged_one():
    assert read_fileset(ROOT / "datasets.json") == read_fileset(ROOT / "tnad_coffea/data/sample/fileset.json")
