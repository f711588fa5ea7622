"""A study's configuration file, and the bundled studies."""

from pathlib import Path
from typing import Any

from tnad_coffea.errors import ConfigError
from tnad_coffea.execution.engine import Execution
from tnad_coffea.models.file import BUNDLED
from tnad_coffea.results.labels import Labels
from tnad_coffea.settings import read_settings
from tnad_coffea.study.plan import Study
from tnad_coffea.training.recipes import PaperSchedules

BUNDLED_STUDIES = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("data/studies/*.toml"))}


class StudyConfig(Study):
    """A study, with the settings that do not affect its numbers."""

    execution: Execution = Execution()
    labels: Labels = Labels()


def read_study(source: str | Path, **options: Any) -> StudyConfig:
    """Read a study's settings.

    Args:
        source: the name of a bundled study, or the path of a TOML file. Paths in it are relative to its directory.
        **options: overrides of its keys; None overrides nothing. `train` or `test` replaces all the file's inputs.

    Raises:
        ConfigError: if there is no such study, or a setting is invalid.
    """
    if "://" in str(source):  # the message omits the URL, which may contain a credential
        raise ConfigError("The study is a URL. Download the TOML file and give its path; see docs/study.md.")
    path = BUNDLED_STUDIES.get(str(source), Path(source).expanduser())
    if not path.is_file():
        raise ConfigError(f"{path}: no such study. Give a TOML file, or {' or '.join(BUNDLED_STUDIES)}.")
    study = read_settings(
        StudyConfig, path, defaults=PaperSchedules().model_dump(), docs_page="docs/study.md", **options
    )
    # Otherwise `quick --train mine.json` would silently test on the packaged sample.
    are_inputs_replaced = bool(options.get("train") or options.get("test"))
    paths = {}
    for key in ("train", "test", "signals"):
        if not options.get(key):
            entries = () if are_inputs_replaced else getattr(study, key)
            paths[key] = tuple(_resolve_path(path.parent, entry) for entry in entries)
    if options.get("models") is None:
        paths["models"] = tuple(name if name in BUNDLED else _resolve_path(path.parent, name) for name in study.models)
    return study.model_copy(update=paths)


def _resolve_path(directory: Path, entry: str) -> str:
    return entry if "://" in entry else str(directory / Path(entry).expanduser())
