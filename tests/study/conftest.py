import h5py
import numpy as np
import pytest

SMALL_STUDY = """
seeds = 2
baselines = ["reconstruction", "gaussian_mixture", "mjj"]
autoencoder = {max_epochs = 2, batch_size = 64}
mps = {learning_rate = 0.03, max_epochs = 30}
training = {max_events = 600}
[[grid]]
latent_dim = [1]
bond_dim = [2]
"""


@pytest.fixture
def study_directory(tmp_path, monkeypatch):
    """A directory with HDF5 latents, latents.toml and root.toml. The working directory is a subdirectory of it."""
    monkeypatch.setattr("tnad_coffea.study.runner.TIMED_EVENTS", 64)
    rng = np.random.default_rng(0)
    for name, shift, latent_dim in (("train", 0, 1), ("test", 0, 1), ("<b>$signal", 0.4, 1), ("wider", 0, 2)):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["latent_space"] = rng.normal(shift, 0.1, (600, 2, latent_dim))
    inputs = 'train = ["train.h5"]\ntest = ["test.h5"]\nsignals = ["<b>$signal.h5"]'
    (tmp_path / "latents.toml").write_text(inputs + SMALL_STUDY + 'initialiser = ["unitary_shared", "normal"]')
    (tmp_path / "root.toml").write_text(SMALL_STUDY)
    (tmp_path / "subdirectory").mkdir()
    monkeypatch.chdir(tmp_path / "subdirectory")
    return tmp_path
