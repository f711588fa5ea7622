import jax
import numpy as np
import pytest

from tnad_coffea.models.networks.whitening import Whitening

apply_whitening = jax.jit(lambda whitening, latent: whitening(latent))


@pytest.fixture(scope="module")
def latent():
    """Correlated features whose mean and width move with pT."""
    rng = np.random.default_rng(0)
    log_pt = rng.uniform(5.5, 7.5, (20_000, 1))
    noise = rng.normal(size=(len(log_pt), 3)) @ [[1, 0.8, 0.3], [0, 0.6, -0.5], [0, 0, 0.8]]
    return np.hstack([log_pt, [1, -1, 2] * (log_pt - 6) ** 2 + noise * np.exp(0.3 * (log_pt - 6))], dtype=np.float32)


@pytest.fixture(scope="module")
def whitening(latent):
    return Whitening.fit(latent, np.ones(len(latent)))


def test_features_become_unit_normals_at_every_pt(whitening, latent):
    x = np.asarray(apply_whitening(whitening, latent))
    assert (x[:, 0].mean(), x[:, 0].std()) == pytest.approx((0, 1), abs=1e-3)
    for part in np.array_split(x[np.argsort(x[:, 0]), 1:], 3):
        np.testing.assert_allclose(part.mean(axis=0), 0, atol=0.04)
        np.testing.assert_allclose(np.cov(part.T), np.eye(3), atol=0.07)


def test_invert_restores_the_latents(whitening, latent):
    np.testing.assert_allclose(
        jax.jit(Whitening.invert)(whitening, apply_whitening(whitening, latent)), latent, atol=1e-4
    )


@pytest.mark.parametrize("k", range(4))
def test_each_variable_rises_with_its_own_latent_and_ignores_later_ones(whitening, latent, k):
    change = np.asarray(
        apply_whitening(whitening, latent + np.eye(4, dtype=np.float32)[k]) - apply_whitening(whitening, latent)
    )
    assert np.all(change[:, k] > 0)
    assert not change[:, :k].any()


def test_a_weight_of_two_is_the_jet_twice(latent):
    subset = latent[:500]
    weight = np.random.default_rng(0).integers(1, 4, 500)
    weighted = Whitening.fit(subset, weight * 1.0)
    repeated = Whitening.fit(subset.repeat(weight, 0), np.ones(weight.sum()))
    np.testing.assert_allclose(apply_whitening(weighted, latent), apply_whitening(repeated, latent), atol=0.01)
