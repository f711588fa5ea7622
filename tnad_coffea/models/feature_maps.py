"""Feature maps: from one number to one site vector."""

from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def compute_laguerre(x: Float[Array, "*batch"], size: int) -> Float[Array, "*batch size"]:
    """Return the Laguerre polynomials L₀(x) … L_{size-1}(x)."""
    terms = [jnp.ones_like(x), 1 - x]
    for n in range(1, size - 1):
        terms.append(((2 * n + 1 - x) * terms[n] - n * terms[n - 1]) / (n + 1))
    return jnp.stack(terms[:size], axis=-1)


def compute_legendre(x: Float[Array, "*batch"], size: int) -> Float[Array, "*batch size"]:
    """Return the Legendre polynomials P₀(x) … P_{size-1}(x)."""
    terms = [jnp.ones_like(x), x]
    for n in range(1, size - 1):
        terms.append(((2 * n + 1) * x * terms[n] - n * terms[n - 1]) / (n + 1))
    return jnp.stack(terms[:size], axis=-1)


def compute_fourier(x: Float[Array, "*batch"], size: int) -> Float[Array, "*batch size"]:
    """Return 1, √2 sin πx, √2 cos πx, √2 sin 2πx, …, which are orthonormal under the uniform density on [−1, 1]."""
    waves = [2**0.5 * (jnp.sin if n % 2 else jnp.cos)((n + 1) // 2 * np.pi * x) for n in range(1, size)]
    return jnp.stack([jnp.ones_like(x), *waves], axis=-1)


def compute_physicists_hermite(x: Float[Array, "*batch"], size: int) -> Float[Array, "*batch size"]:
    """Return the Hermite polynomials as the paper has them: H₀ = 1, H₁ = 2x, H₂ = 4x² − 2, …"""
    return compute_hermite(2**0.5 * x, size) * np.sqrt(np.cumprod([1.0, *range(2, 2 * size, 2)]))


def compute_hermite(x: Float[Array, "*batch"], size: int) -> Float[Array, "*batch size"]:
    """Return the Hermite polynomials hₙ = Heₙ(x)/√n!, which are orthonormal under the standard normal density φ.

    Times √φ they are the Hermite functions. Callers add that factor as a logarithm, where it cannot underflow.
    """
    return jnp.stack(list_hermite_terms(x, size), axis=-1)


def list_hermite_terms(x: Float[Array, "*batch"], size: int) -> list[Float[Array, "*batch"]]:
    """Return `compute_hermite` as one array for each polynomial."""
    terms = [jnp.ones_like(x), x]
    for n in range(1, size - 1):
        terms.append((x * terms[n] - n**0.5 * terms[n - 1]) / (n + 1) ** 0.5)
    return terms[:size]


FeatureMap = Literal["laguerre", "legendre", "hermite", "fourier"]
FEATURE_MAPS: dict[FeatureMap, Callable[[Array, int], Array]] = {
    "laguerre": compute_laguerre,
    "legendre": compute_legendre,
    "hermite": compute_physicists_hermite,
    "fourier": compute_fourier,
}
