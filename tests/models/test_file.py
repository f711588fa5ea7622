import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from reference_events import open_nanoaod

import tnad_coffea
from tnad_coffea.errors import ConfigError, ModelFileError
from tnad_coffea.events.dijets import select_dijets
from tnad_coffea.models.file import BUNDLED, FORMAT_VERSION, METADATA_KEY, load_model, save_model

RELEASED = Path(__file__).parents[1] / "released"
DATA = Path(tnad_coffea.__file__).parent / "data"


@pytest.mark.parametrize("name", BUNDLED)
def test_a_round_trip_keeps_every_bit(name, tmp_path):
    model = load_model(name)
    save_model(model, tmp_path / "first.tnad")
    reloaded = load_model(tmp_path / "first.tnad")
    for part in ("recipe", "selection", "provenance"):
        assert getattr(reloaded, part) == getattr(model, part)
    jax.tree.map(np.testing.assert_array_equal, (reloaded.encoder, reloaded.scoring), (model.encoder, model.scoring))
    events = np.linspace(0.1, 9, 50), np.linspace(1200, 5000, 50), np.arange(50) % 2
    np.testing.assert_array_equal(reloaded.calibration(*events), model.calibration(*events))
    save_model(reloaded, tmp_path / "second.tnad")
    assert (tmp_path / "first.tnad").read_bytes() == (tmp_path / "second.tnad").read_bytes()


def test_the_bundled_paper_model_has_unit_norm():
    """Scoring relies on it."""
    environment = np.ones((1, 1))
    for tensor in load_model("paper").scoring.mps.tensors:
        environment = np.einsum("ab,asc,bsd->cd", environment, tensor, tensor, optimize=True)
    assert environment.item() == pytest.approx(1, abs=1e-5)


def get_load_error(path):
    with pytest.raises(ModelFileError) as error:
        load_model(path)
    assert str(path) in str(error.value)
    assert "\n" not in str(error.value)
    return str(error.value)


@given(fraction=st.floats(0, 1, exclude_max=True), truncated=st.booleans())
def test_damage_anywhere_gives_one_line(tmp_path, fraction, truncated):
    content = bytearray((DATA / "search.tnad").read_bytes())
    position = int(fraction**3 * len(content))  # often in the header
    content[position:] = b"" if truncated else bytes([content[position] ^ 0x41]) + content[position + 1 :]
    (tmp_path / "model.tnad").write_bytes(content)
    assert "damaged" in get_load_error(tmp_path / "model.tnad")


def test_other_files_are_refused(tmp_path):
    safetensors.numpy.save_file({"weights": np.ones(3)}, tmp_path / "foreign.tnad")
    assert f"no {METADATA_KEY} header" in get_load_error(tmp_path / "foreign.tnad")
    assert "no such model file" in get_load_error(tmp_path / "absent.tnad")


def test_a_later_format_is_refused(tmp_path):
    header = {"format_version": FORMAT_VERSION + 1, "something": "new"}
    safetensors.numpy.save_file({"weights": np.ones(3)}, tmp_path / "later.tnad", {METADATA_KEY: json.dumps(header)})
    assert "Upgrade" in get_load_error(tmp_path / "later.tnad")


@pytest.mark.parametrize(
    "content", [b"", b"thesis", safetensors.numpy.save({"weights": np.ones(3)}), None], ids=range(4)
)
def test_saving_overwrites_nothing_but_a_model_file(tmp_path, content):
    path = tmp_path / "model.tnad"
    path.mkdir() if content is None else path.write_bytes(content)
    with pytest.raises(ConfigError, match="exists and is not a model file"):
        save_model(load_model("search"), path)
    assert path.is_dir() or path.read_bytes() == content


def test_saving_replaces_a_model_file(tmp_path):
    for name in BUNDLED:
        save_model(load_model(name), tmp_path / "model.tnad")
        assert load_model(tmp_path / "model.tnad").recipe == name


@pytest.mark.parametrize("directory", ["format_1", "format_2"])
def test_stored_models_calibrated_on_data_keep_their_folds(directory, tmp_path):
    """The expected tails are those of the release that wrote each file. Saving it again changes none."""
    path = RELEASED / directory / "data.tnad"
    expected = json.loads(path.with_suffix(".json").read_text())
    save_model(load_model(path), tmp_path / "resaved.tnad")
    for model in map(load_model, (path, tmp_path / "resaved.tnad")):
        events = open_nanoaod(RELEASED / "events.root")
        np.testing.assert_allclose(model.score_dijets(select_dijets(events, model.selection)).tail, expected, rtol=1e-3)
        assert (model.calibrated_on_data, model.calibration.folds) == (True, 5)


@pytest.mark.parametrize("name", BUNDLED)
def test_a_model_prints_in_a_screenful(name):
    lines = repr(load_model(name)).splitlines()
    assert len(lines) < 15
    assert max(map(len, lines)) < 100
    assert any("GeV, down to a tail of 0.001" in line for line in lines)
