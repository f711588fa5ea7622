import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tnad_coffea.models import autoencoder
from tnad_coffea.models.conv_encoder import ConvEncoder


def test_the_chamfer_distance_agrees_with_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 100, 1)).astype(np.float32)
    distances = cdist(a[..., 0].T, b[..., 0].T, "sqeuclidean")
    expected = distances.min(axis=0).mean() + distances.min(axis=1).mean()
    assert jax.jit(autoencoder.compute_chamfer_distance)(a, b)[0] == pytest.approx(expected, rel=1e-5)


def test_a_reconstruction_has_the_shape_of_its_jet(monkeypatch):
    monkeypatch.setattr(autoencoder, "compute_chamfer_distance", lambda _, reconstruction: reconstruction)

    def reconstruct_jets(key, jets):
        return autoencoder.Autoencoder(key, ConvEncoder(key, 4)).compute_loss(jets)

    assert jax.eval_shape(reconstruct_jets, jax.random.key(0), np.zeros((5, 100, 3), np.float32)).shape == (3, 100, 5)
