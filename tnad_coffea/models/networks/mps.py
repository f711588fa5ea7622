"""A real Matrix Product State. Every method takes one example; batch with `jax.vmap`, unless it says otherwise.

The chain starts on a bond of size one. Its last bond may be wider, and is then summed over in the square:

    |⟨v|ψ⟩|² = Σ_a (v₁·A₁ v₂·A₂ … vₙ·Aₙ)²_a

Running products are rescaled at every site and their logarithms kept, so long chains stay finite in float32.
Any constant would serve as such a scale, so gradients need not pass through it.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

EPSILON = 1e-30

Tensor = Float[Array, "_ _ _"] | Float[np.ndarray, "_ _ _"]


class MPS(eqx.Module):
    """A chain of tensors, each (left bond, physical, right bond)."""

    tensors: tuple[Tensor, ...]

    @property
    def physical_dim(self) -> int:
        """The length of a site's vector."""
        return self.tensors[0].shape[1]

    def compute_log_squared_amplitude(self, vectors: Float[Array, "sites d *batch"]) -> Float[Array, "*batch"]:
        """Return ln |⟨v|ψ⟩|² for the product state of `vectors`. A batch goes last, so a site is one product."""
        state = jnp.ones((1, *vectors.shape[2:]))
        total = jnp.zeros(vectors.shape[2:])
        for group in self._group_sites():
            tensor = _fuse_sites(self.tensors[group])
            vector = reduce(_compute_kronecker_product, list(vectors[group]))
            if tensor.shape[2] > 1:
                state = _reshape_to_matrix(tensor).T @ _compute_kronecker_product(state, vector)
            else:  # the same, in the order that is cheaper where the chain closes
                state = jnp.sum(state * (tensor[..., 0] @ vector), axis=0, keepdims=True)
            scale = jax.lax.stop_gradient(jnp.sum(state**2, axis=0)) + EPSILON
            state *= jax.lax.rsqrt(scale)
            total += jnp.log(scale)
        return total + jnp.log(jnp.sum(state**2, axis=0) + EPSILON)

    def compute_log_norm(self) -> Float[Array, ""]:
        """Return ln ⟨ψ|ψ⟩."""
        return _contract_log_norm([_fuse_sites(self.tensors[group]) for group in self._group_sites()])

    def compute_log_partial_trace(self, vectors: Float[Array, "sites d"], kept: Collection[int]) -> Float[Array, ""]:
        """Return ln ⟨v|ρ|v⟩, where ρ is |ψ⟩⟨ψ| traced over every site that is not `kept`."""
        return _contract_log_norm(
            jnp.einsum("asc,s->ac", tensor, vectors[site])[:, None, :] if site in kept else tensor
            for site, tensor in enumerate(self.tensors)
        )

    def compute_right_environments(self) -> list[Float[Array, "_ _"]]:
        """Return, for each site, the rest of the chain contracted with itself, up to a factor."""
        environments = [jnp.eye(self.tensors[-1].shape[2])]
        for tensor in self.tensors[:0:-1]:
            environment = jnp.einsum("asc,cd,bsd->ab", tensor, environments[-1], tensor)
            environments.append(environment / jnp.trace(environment))
        return environments[::-1]

    def to_canonical_form(self) -> "MPS":
        """Return the state at unit norm, in right-canonical form: Σₛ Aˢ Aˢᵀ = 1 at every site. Computed in float64.

        A bond wider than all that follows it cannot be filled. It keeps its size, and is zero in the unused part.
        """
        carried = np.eye(self.tensors[-1].shape[2])
        tensors = []
        for tensor in reversed(self.tensors):
            merged = np.asarray(tensor, np.float64) @ carried
            q, r = np.linalg.qr(merged.reshape(len(merged), -1).T)
            signs = np.copysign(1, r.diagonal())  # which QR leaves free
            q *= signs
            r *= signs[:, None]
            tensors.append(np.zeros(tensor.shape, np.float32))
            tensors[-1][: len(r), :, : merged.shape[2]] = q.T.reshape(len(r), *merged.shape[1:])
            carried = r.T / np.linalg.norm(r)
        return MPS(tuple(tensors[::-1]))

    def _group_sites(self) -> list[slice]:
        """Return the sites to contract as one. Near an end the bond is wider than the sites beyond it can fill."""
        sites = len(self.tensors)
        _, d, bond = self.tensors[0].shape
        left, right = (
            1 + sum(end * d**k < bond for k in range(1, sites // 2)) for end in (1, self.tensors[-1].shape[2])
        )
        return [slice(*ends) for ends in pairwise(sorted({0, *range(left, sites - right + 1), sites}))]


def _contract_log_norm(tensors: Iterable[Tensor]) -> Float[Array, ""]:
    environment = jnp.ones((1, 1))
    total = jnp.zeros(())
    for columns in map(_reshape_to_matrix, tensors):
        environment = columns.T @ (environment @ columns.reshape(len(environment), -1)).reshape(columns.shape)
        scale = jax.lax.stop_gradient(jnp.trace(environment)) + EPSILON
        environment /= scale
        total += jnp.log(scale)
    return total + jnp.log(jnp.trace(environment) + EPSILON)


def _fuse_sites(tensors: Sequence[Tensor]) -> Tensor:
    """Return neighbouring sites as one, whose physical index runs over all of theirs. Built from the narrower end."""
    if len(tensors) == 1:
        return tensors[0]
    split = -1 if len(tensors[0]) < tensors[-1].shape[2] else 1
    first = _fuse_sites(tensors[:split])
    second = _fuse_sites(tensors[split:])
    return (_reshape_to_matrix(first) @ second.reshape(len(second), -1)).reshape(len(first), -1, second.shape[2])


def _compute_kronecker_product(
    first: Float[Array, "_ *batch"], second: Float[Array, "_ *batch"]
) -> Float[Array, "_ *batch"]:
    return (first[:, None] * second).reshape(-1, *first.shape[1:])


def _reshape_to_matrix(tensor: Tensor) -> Float[Array, "_ _"]:
    return jnp.asarray(tensor).reshape(-1, tensor.shape[2])


def get_tensor_shapes(sites: int, physical_dim: int, bond_dim: int, last_bond: int = 1) -> list[tuple[int, int, int]]:
    """Return the shapes of a chain's tensors.

    >>> get_tensor_shapes(3, physical_dim=4, bond_dim=2)
    [(1, 4, 2), (2, 4, 2), (2, 4, 1)]
    """
    return [(left, physical_dim, right) for left, right in pairwise([1, *[bond_dim] * (sites - 1), last_bond])]
