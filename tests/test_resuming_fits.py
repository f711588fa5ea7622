"""`train` and `calibrate` resume, and give the file that an uninterrupted call gives."""

import numpy as np
import pytest
from nano import QCD, build_collisions, write_nanoaod

from tnad_coffea import calibrate, train
from tnad_coffea.execution import checkpoints
from tnad_coffea.training.recipes import SearchRecipe
from tnad_coffea.training.recipes.search import DENSITY_SCHEDULE

RECIPE = SearchRecipe(
    architecture={"bond_dim": 2, "physical_dim": 3}, mps=DENSITY_SCHEDULE.model_copy(update={"max_epochs": 4})
)


@pytest.fixture(autouse=True)
def _save_always(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_SAVE_INTERVAL_SECONDS", 0)


def interrupt_reading(unit, completed, total):
    if unit == "events" and total / 2 < completed < total:
        raise KeyboardInterrupt


def test_training_resumes_in_each_of_its_stages(tmp_path):
    options = {"recipe": RECIPE, "max_events": 1000, "chunksize": 1000}
    output = tmp_path / "resumed.tnad"
    epochs = []

    def interrupt_fit(stage, epoch, *_):
        epochs.append(epoch)
        if epoch == 2:
            raise KeyboardInterrupt

    for _ in range(3):  # the draw, the fit, and then the calibration
        with pytest.raises(KeyboardInterrupt):
            train(
                QCD,
                output=output,
                on_epoch=interrupt_fit,
                on_progress=interrupt_reading,
                **options | {"chunksize": 1700},
            )
    progress = []
    train(QCD, output=output, on_epoch=interrupt_fit, on_progress=lambda unit, *_: progress.append(unit), **options)
    assert epochs == [1, 2, 3, 4]
    assert progress.count("files resumed") == 2
    train(QCD, output=tmp_path / "uninterrupted.tnad", **options)
    assert output.read_bytes() == (tmp_path / "uninterrupted.tnad").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


def test_a_checkpoint_shows_nothing_of_blinded_data(tmp_path, search):
    path = write_nanoaod(tmp_path / "data.root", build_collisions(0, 3000))
    with pytest.raises(KeyboardInterrupt):
        calibrate(search.model, path, output=tmp_path / "resumed.tnad", chunksize=1000, on_progress=interrupt_reading)
    [checkpoint] = tmp_path.glob(".resumed.tnad.resume/*")
    byte_counts = np.bincount(np.frombuffer(checkpoint.read_bytes(), np.uint8), minlength=256)
    assert byte_counts.max() < 1.5 * byte_counts.mean()
    progress = []
    calibrate(search.model, path, output=tmp_path / "resumed.tnad", on_progress=lambda *step: progress.append(step))
    assert progress[1:] == [("files resumed", 1, 1), ("events", 1000, 1000)]
    calibrate(search.model, path, output=tmp_path / "uninterrupted.tnad")
    assert (tmp_path / "resumed.tnad").read_bytes() == (tmp_path / "uninterrupted.tnad").read_bytes()
