"""Initialisers of an MPS: the paper's four, and tn4ml's form of the first. The state is not normalised."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from tnad_coffea.models.networks.mps import MPS, get_tensor_shapes

Initialiser = Literal["unitary", "normal", "normal_0.01", "gram_schmidt", "unitary_shared"]
Stack = Float[Array, "sites bond d bond"]


@partial(jax.jit, static_argnums=(1, 2, 3, 4))
def initialise_mps(key: PRNGKeyArray, initialiser: Initialiser, sites: int, physical_dim: int, bond_dim: int) -> MPS:
    """Return a chain whose tensors are cut from full-sized ones, which matters at its two ends only."""
    noise = jax.random.normal(key, (sites * physical_dim * bond_dim**2,))  # flat, which compiles faster
    stack = _INITIALISERS[initialiser](noise.reshape(sites, bond_dim, physical_dim, bond_dim))
    shapes = get_tensor_shapes(sites, physical_dim, bond_dim)
    return MPS(tuple(tensor[:left, :, :right] for tensor, (left, _, right) in zip(stack, shapes, strict=True)))


def _make_unitary(noise: Stack) -> Stack:
    """Each of a tensor's d slices is its own random orthogonal matrix, over √d."""
    return _orthonormalise_rows(noise.swapaxes(1, 2)).swapaxes(1, 2) / noise.shape[2] ** 0.5


def _make_shared_unitary(noise: Stack) -> Stack:
    """One orthogonal matrix for every slice of every tensor, as in tn4ml. That is a product state."""
    return jnp.broadcast_to(_make_unitary(noise[:1])[:, :, :1], noise.shape)


def _make_gram_schmidt(noise: Stack) -> Stack:
    """Each tensor's χ rows of length dχ are orthonormal. The noise's σ drops out."""
    return _orthonormalise_rows(noise.reshape(*noise.shape[:2], -1)).reshape(noise.shape)


def _orthonormalise_rows(matrices: Float[Array, "*batch rows columns"]) -> Float[Array, "*batch rows columns"]:
    """Gram-Schmidt, which is QR with a positive diagonal."""
    q, r = jnp.linalg.qr(matrices.mT)
    return q.mT * jnp.sign(jnp.diagonal(r, axis1=-2, axis2=-1))[..., None]


_INITIALISERS: dict[Initialiser, Callable[[Stack], Stack]] = {
    "unitary": _make_unitary,
    "normal": lambda noise: noise / (noise.shape[1] * noise.shape[2]),  # σ = 1/(χd)
    "normal_0.01": lambda noise: noise * 0.01,
    "gram_schmidt": _make_gram_schmidt,
    "unitary_shared": _make_shared_unitary,
}
