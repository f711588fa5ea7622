from functools import reduce

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tnad_coffea.models.networks.mps import MPS, get_tensor_shapes

# Sites, d, χ and the last bond: bonds narrower and wider than the ends can fill, and an open chain.
CHAINS = [(2, 3, 2, 1), (7, 2, 5, 1), (3, 3, 4, 4)]


def create_random_mps(rng, *shape, scale=1.0):
    return MPS(tuple(scale * rng.normal(size=shape).astype(np.float32) for shape in get_tensor_shapes(*shape)))


def contract_dense(mps):
    """ψ[s₁, …, sₙ, last bond]."""
    return reduce(lambda a, b: np.tensordot(a, b, 1), (tensor.astype(float) for tensor in mps.tensors))[0]


@jax.jit
def compute_contractions(mps, vectors):
    one = vectors[..., 0]
    return mps.compute_log_squared_amplitude(vectors), mps.compute_log_norm(), mps.compute_log_partial_trace(one, {1})


@pytest.mark.parametrize("chain", CHAINS)
@given(seed=st.integers(0, 2**32))
def test_contractions_equal_the_dense_state(chain, seed):
    rng = np.random.default_rng(seed)
    mps = create_random_mps(rng, *chain)
    vectors = rng.normal(size=(*chain[:2], 4)).astype(np.float32)
    psi = contract_dense(mps)
    amplitudes, norm, partial = map(np.exp, compute_contractions(mps, vectors))
    exact = [np.sum(reduce(lambda a, v: np.tensordot(v, a, 1), vectors[..., i], psi) ** 2) for i in range(4)]
    np.testing.assert_allclose(amplitudes, exact, rtol=1e-3, atol=1e-6 * np.sum(psi**2))
    assert norm == pytest.approx(np.sum(psi**2), rel=1e-4)
    assert partial == pytest.approx(np.sum(np.tensordot(vectors[1, :, 0], psi, (0, 1)) ** 2), rel=1e-3)


def test_gradients_are_exact_although_they_skip_the_scales():
    rng = np.random.default_rng(0)
    mps, direction = (create_random_mps(rng, 5, 2, 3) for _ in range(2))
    vectors = rng.normal(size=(5, 2)).astype(np.float32)

    def compute_exact_loss(step):
        psi = contract_dense(jax.tree.map(lambda a, b: a.astype(float) + step * b.astype(float), mps, direction))
        return np.log(np.sum(reduce(lambda a, v: np.tensordot(v, a, 1), vectors, psi) ** 2) / np.sum(psi**2))

    gradient = jax.jit(jax.grad(lambda m, v: m.compute_log_squared_amplitude(v) - m.compute_log_norm()))(mps, vectors)
    slope = sum(np.vdot(a, b) for a, b in zip(gradient.tensors, direction.tensors, strict=True))
    assert slope == pytest.approx((compute_exact_loss(1e-6) - compute_exact_loss(-1e-6)) / 2e-6, rel=1e-3)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_32_sites_stay_finite_in_float32(scale):
    """Scaling every tensor shifts each logarithm by a known amount, here far outside the range of a float32."""
    vectors = np.random.default_rng(1).normal(size=(32, 3, 4)).astype(np.float32)
    plain, scaled = (
        compute_contractions(create_random_mps(np.random.default_rng(0), 32, 3, 4, scale=s), vectors)
        for s in (1, scale)
    )
    for before, after in zip(plain, scaled, strict=True):
        assert after.dtype == np.float32
        np.testing.assert_allclose(after - before, 64 * np.log(scale), atol=1e-2)


@pytest.mark.parametrize("chain", CHAINS)
@given(seed=st.integers(0, 2**32))
def test_canonical_form_is_the_same_state_made_of_isometries(chain, seed):
    mps = create_random_mps(np.random.default_rng(seed), *chain)
    canonical = mps.to_canonical_form()
    np.testing.assert_allclose(
        contract_dense(canonical), contract_dense(mps) / np.linalg.norm(contract_dense(mps)), atol=1e-6
    )
    filled = chain[3]
    for tensor, before in zip(canonical.tensors[::-1], mps.tensors[::-1], strict=True):
        assert tensor.shape == before.shape
        filled = min(len(tensor), filled * chain[1])
        identity = np.diag(np.arange(len(tensor)) < filled)
        np.testing.assert_allclose(np.einsum("asc,bsc->ab", tensor, tensor), identity, atol=1e-6)
