import atexit
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Test processes and their workers share what JAX compiles, within one run.
if "TNAD_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    atexit.register(_cache.cleanup)
    os.environ["TNAD_TEST_CACHE"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The directory of reference data, which is not part of the repository."""
    if "TNAD_REFERENCE_DATA" not in os.environ:
        pytest.skip("TNAD_REFERENCE_DATA is not set")
    return Path(os.environ["TNAD_REFERENCE_DATA"]).resolve()


@pytest.fixture(scope="session")
def search():
    from tnad_coffea import AnomalyScorer

    return AnomalyScorer("search")


@pytest.fixture(scope="session")
def paper():
    from tnad_coffea import AnomalyScorer

    return AnomalyScorer("paper")


@pytest.fixture
def tnad(monkeypatch, capsys):
    """Call the command in this process. Returns all that it printed, and raises `SystemExit` if it fails."""
    from tnad_coffea.cli.app import main

    def run_command(*arguments):
        monkeypatch.setattr("sys.argv", ["tnad", *map(str, arguments)])
        try:
            main()
        except SystemExit as error:
            if error.code:
                raise
        return "".join(capsys.readouterr())

    return run_command


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr("tnad_coffea.report.run.page._iter_figures", lambda *_: [])


@pytest.fixture(scope="session")
def processor(search):
    from tnad_coffea import DijetProcessor

    return DijetProcessor({"search": search.model})


@pytest.fixture
def isolated_registries(monkeypatch):
    """What a test registers is gone afterwards."""
    from tnad_coffea.inputs.formats import FORMATS
    from tnad_coffea.models.functions import FUNCTIONS
    from tnad_coffea.models.registries import ENCODERS, SCORES
    from tnad_coffea.training.recipes import RECIPES

    for registry in (ENCODERS, SCORES, FUNCTIONS, RECIPES, FORMATS):
        monkeypatch.setattr(registry, "_components", dict(registry))
