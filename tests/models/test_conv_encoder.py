import jax
import numpy as np
import pytest
from float64_reference import compute_conv_latents

from tnad_coffea.models.conv_encoder import ConvEncoder
from tnad_coffea.models.file import load_model
from tnad_coffea.models.networks.layers import Convolution, elu


@pytest.fixture(scope="module")
def encoder():
    return load_model("paper").encoder


@pytest.fixture(scope="module")
def jets():
    """One of every length from empty to full, in no order."""
    rng = np.random.default_rng(0)
    pt = -np.sort(-rng.lognormal(1.5, 1.5, (101, 100, 1)), axis=1)
    filled = np.arange(100) < rng.permutation(101)[:, None]
    return np.float32(np.concatenate([pt, rng.normal(0, 0.2, (101, 100, 2))], axis=2) * filled[..., None])


def test_skipping_the_padding_agrees_with_float64_at_every_length(encoder, jets):
    np.testing.assert_allclose(encoder(jets), compute_conv_latents(encoder, jets), atol=1e-5)


def test_an_unpadded_batch_agrees_with_float64(encoder, jets):
    """This goes through `apply_layers`, as training does."""
    np.testing.assert_allclose(
        jax.jit(ConvEncoder.forward)(encoder, jets), compute_conv_latents(encoder, jets), atol=1e-5
    )


def test_elu_agrees_with_expm1_and_keeps_special_values():
    x = np.linspace(-40, 5, 100_001, dtype=np.float32)
    np.testing.assert_allclose(elu(x), np.where(x > 0, x, np.expm1(x, dtype=float)), rtol=0, atol=2e-6)
    np.testing.assert_array_equal(elu(np.float32([0, np.nan, np.inf, 1e30])), np.float32([0, np.nan, np.inf, 1e30]))
    np.testing.assert_allclose(elu(np.float32([-np.inf, -1e30])), -1, atol=2e-6)


def test_derivative_rules_agree_with_those_of_jax_layers():
    rng = np.random.default_rng(0)
    template = jax.eval_shape(lambda: Convolution(jax.random.key(0), 3, 4))
    layer = jax.tree.map(lambda leaf: np.float32(rng.normal(size=leaf.shape)), template)
    x = np.float32(rng.normal(size=(3, 9, 5)))

    def apply_ours(layer, x):
        return (elu(layer(x)) ** 2).sum()

    def apply_jax(layer, x):
        y = jax.lax.conv_general_dilated(x, layer.weight, (1,), "VALID", dimension_numbers=("CWN", "WOI", "CWN"))
        return (jax.nn.elu(y + layer.bias[:, None, None]) ** 2).sum()

    results = (jax.tree.leaves(jax.jit(jax.value_and_grad(f, (0, 1)))(layer, x)) for f in (apply_ours, apply_jax))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_standardisation_counts_weights_and_padding(encoder, jets):
    weight = np.arange(len(jets)) % 3
    rows = jets.repeat(weight, axis=0).reshape(-1, 3)
    standardised = encoder.fit_scaler(jets, weight * 1.0)
    np.testing.assert_allclose(standardised.mean, rows.mean(axis=0, dtype=float), atol=1e-5)
    np.testing.assert_allclose(standardised.std, rows.std(axis=0, dtype=float), rtol=1e-5)
