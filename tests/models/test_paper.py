"""Feature maps, initialisers, the fidelity score and the autoencoder's loss."""

import jax
import numpy as np
import pytest
from scipy import special
from scipy.spatial.distance import cdist

from tnad_coffea.errors import InputError
from tnad_coffea.models.autoencoder import compute_chamfer_distance
from tnad_coffea.models.feature_maps import FEATURE_MAPS, compute_fourier
from tnad_coffea.models.initialisers import initialise_mps
from tnad_coffea.models.networks.mps import MPS, get_tensor_shapes
from tnad_coffea.models.paper import FidelityScore


@pytest.mark.parametrize("name", ["laguerre", "legendre", "hermite"])
def test_polynomials_equal_scipys(name):
    x = np.linspace(-1.2, 1.2, 25, dtype=np.float32)
    actual = jax.jit(FEATURE_MAPS[name], static_argnums=1)(x, 10)
    exact = getattr(special, f"eval_{name}")(np.arange(10), x.astype(float)[:, None])
    np.testing.assert_allclose(actual / np.abs(exact).max(axis=0), exact / np.abs(exact).max(axis=0), atol=1e-5)


def test_fourier_functions_are_orthonormal():
    values = np.asarray(jax.jit(compute_fourier, static_argnums=1)(np.linspace(-1, 1, 64, endpoint=False), 6))
    np.testing.assert_allclose(values.T @ values / 64, np.eye(6), atol=1e-5)


def initialise_inner_tensors(initialiser):
    tensors = jax.device_get(initialise_mps(jax.random.key(0), initialiser, 4, 3, 16).tensors)
    assert [tensor.shape for tensor in tensors] == get_tensor_shapes(4, 3, 16)
    return np.stack(tensors[1:-1])


@pytest.mark.parametrize(("initialiser", "distinct"), [("unitary", 6), ("unitary_shared", 1)])
def test_unitary_slices(initialiser, distinct):
    slices = initialise_inner_tensors(initialiser).swapaxes(1, 2).reshape(6, 16, 16)
    np.testing.assert_allclose(3 * slices @ slices.mT, np.tile(np.eye(16), (6, 1, 1)), atol=1e-5)
    assert len(np.unique(slices, axis=0)) == distinct


def test_normal_initialisers_and_their_orthogonalisation():
    noise = initialise_inner_tensors("normal")
    assert noise.std() == pytest.approx(1 / 48, rel=0.05)
    assert initialise_inner_tensors("normal_0.01").std() == pytest.approx(0.01, rel=0.05)
    rows = []
    for row in noise[0].reshape(16, -1):
        row = row - sum(np.dot(row, earlier) * earlier for earlier in rows)
        rows.append(row / np.linalg.norm(row))
    np.testing.assert_allclose(initialise_inner_tensors("gram_schmidt")[0].reshape(16, -1), rows, atol=1e-5)


def create_random_score(feature_map, physical_dim):
    rng = np.random.default_rng(0)
    mps = MPS(tuple(rng.normal(size=shape).astype(np.float32) for shape in get_tensor_shapes(2, physical_dim, 2)))
    return FidelityScore(np.zeros(2, np.float32), np.ones(2, np.float32), mps, feature_map)


def test_the_score_is_minus_the_log_of_a_fidelity():
    latent = np.random.default_rng(1).uniform(-0.5, 0.8, (600, 2, 1)).astype(np.float32)
    score = create_random_score("laguerre", 3).fit_scaler(latent[:10])  # so that most events lie outside the range
    x = (latent - latent[:10].min(axis=0)) / np.ptp(latent[:10], axis=0)
    vectors = special.eval_laguerre(np.arange(3), x.astype(float))
    phi = vectors[:, 0, :, None] * vectors[:, 1, None]
    psi = score.mps.tensors[0][0] @ score.mps.tensors[1][..., 0]
    fidelity = np.sum(phi * psi, axis=(1, 2)) ** 2 / np.sum(phi**2, axis=(1, 2)) / np.sum(psi**2)
    np.testing.assert_allclose(np.exp(-score.normalise_mps()(latent)), fidelity, atol=1e-5)
    np.testing.assert_allclose(np.exp(-jax.jit(FidelityScore.compute_loss)(score, latent)), fidelity, atol=1e-5)
    with pytest.raises(InputError, match=r"\(events, 2, 1\), not \(3, 2, 4\)"):
        score(np.zeros((3, 2, 4), np.float32))


def test_the_highest_degree_stays_finite_far_outside_the_range():
    latent = np.array([-2000, -1, 0, 1, 2000], np.float32).repeat(2).reshape(-1, 2, 1)
    assert np.isfinite(create_random_score("hermite", 32).normalise_mps()(latent)).all()


def test_chamfer_equals_the_full_distance_matrix():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 20, 4)).astype(np.float32)
    distances = [cdist(a[..., jet].T, b[..., jet].T, "sqeuclidean") for jet in range(4)]
    exact = [d.min(axis=0).mean() + d.min(axis=1).mean() for d in distances]
    np.testing.assert_allclose(jax.jit(compute_chamfer_distance)(a, b), exact, rtol=1e-5)
