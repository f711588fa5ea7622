"""Given the same tensors, our fidelity must equal tn4ml's to 1e-5.

python -m venv tn4ml && tn4ml/bin/pip install tn4ml==1.1.0 'numba>=0.68' matplotlib scikit-learn
TN4ML_PYTHON=tn4ml/bin/python TNAD_REFERENCE_DATA=... python -m benchmarks.tn4ml_agreement
"""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from tnad_coffea.models.paper import FidelityArchitecture, FidelityScore
from tnad_coffea.training.fitting import Schedule
from tnad_coffea.training.recipes import PaperSchedules, TrainingSet

TOLERANCE = 1e-5
SHAPES = ({"latent_dim": 4, "bond_dim": 2, "physical_dim": 5}, {"latent_dim": 8, "bond_dim": 32, "physical_dim": 3})


def read_latents(name: str, latent_dim: int = 8) -> NDArray[np.float32]:
    """Return the first `latent_dim` of the authors' eight latents."""
    path = Path(os.environ["TNAD_REFERENCE_DATA"], "paper_latent", f"latentrep_{name}.h5")
    with h5py.File(path) as file:
        return file["latent_space"][..., :latent_dim].astype(np.float32)


def run_tn4ml(task: str, score: FidelityScore, latent: NDArray[np.float32], **settings: Any) -> dict[str, Any]:
    """Run a function of tn4ml_worker.py on this score's tensors and scaled inputs."""
    tensors = {f"tensor_{i}": tensor for i, tensor in enumerate(score.mps.tensors)}
    x = (latent.reshape(len(latent), -1) - score.low) / score.span
    with TemporaryDirectory() as directory:
        source = Path(directory, "input.npz")
        target = Path(directory, "output.npz")
        np.savez(source, x=x, feature_map=score.feature_map, **tensors, **settings)
        command = [os.environ["TN4ML_PYTHON"], Path(__file__).with_name("tn4ml_worker.py"), task, source, target]
        subprocess.run(
            command,
            check=True,
            env=os.environ | {"TQDM_DISABLE": "1", "PYTHONWARNINGS": "ignore", "JAX_ENABLE_COMPILATION_CACHE": "false"},
        )
        return dict(np.load(target))


def train_briefly(architecture: FidelityArchitecture) -> FidelityScore:
    """Train briefly, so that fidelities are of order one. An untrained MPS's are all within 1e-5 of zero."""
    x = read_latents("QCD_sig", architecture.latent_dim)
    rng = np.random.default_rng(0)
    sideband = TrainingSet.split(x, np.ones(len(x)), np.zeros(len(x), np.int64), 0.15, rng)
    schedule = Schedule(learning_rate=3e-3, batch_size=128, max_epochs=15, patience=15, min_delta=0)
    [(score, _)] = PaperSchedules(mps=schedule).train_scores(architecture, sideband, [rng], lambda *_: None)
    return score


def main() -> None:
    for feature_map in ("laguerre", "legendre", "hermite"):
        for shape in SHAPES:
            architecture = FidelityArchitecture(feature_map=feature_map, **shape)
            names = "QCD_sig_testclustering", "RSGraviton_WW_NA_35"
            score = train_briefly(architecture)
            x = np.vstack([read_latents(n, architecture.latent_dim)[:1000] for n in names])
            ours = np.exp(-score(x))
            theirs = run_tn4ml("fidelity", score, x)["fidelity"]
            print(f"{architecture.label}: P up to {theirs.max():.2f}, differing by {np.abs(ours - theirs).max():.1e}")
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE)


if __name__ == "__main__":
    main()
