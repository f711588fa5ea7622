"""A Born machine: an exactly normalised density on ℝⁿ. Every method takes one example, unless its shapes say otherwise.

    p(x) = |⟨f(x₁) … f(xₙ)|ψ⟩|² / ⟨ψ|ψ⟩

The Hermite functions f are orthonormal, so integrating a variable out is tracing over its site. Marginals,
conditionals, their distribution functions and samples all follow in closed form.
"""

from collections.abc import Callable, Collection, Sequence
from math import comb, sqrt

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from tnad_coffea.models.feature_maps import list_hermite_terms
from tnad_coffea.models.networks import normal
from tnad_coffea.models.networks.mps import EPSILON, MPS, get_tensor_shapes

MAX_INPUT = 12.0  # the normal density underflows in float32 a little beyond this
BISECTIONS = 24


class BornMachine(eqx.Module):
    """The density whose amplitude is `mps`."""

    mps: MPS

    @classmethod
    def create_near_normal(
        cls, key: PRNGKeyArray, sites: int, physical_dim: int, bond_dim: int, noise: float = 0.03
    ) -> "BornMachine":
        """Return the standard normal density, slightly perturbed so that every bond can learn.

        The last bond stays open. That makes p a sum of squares, free of the zeros that a single real amplitude has
        wherever it changes sign, and which would be false anomalies.
        """
        shapes = get_tensor_shapes(sites, physical_dim, bond_dim, last_bond=bond_dim)
        damping = 0.5 ** np.arange(physical_dim)[:, None]  # high orders would start with long, oscillating tails
        tensors = (
            (jax.random.normal(subkey, shape) * (noise * damping)).at[:, 0, :].add(jnp.eye(shape[0], shape[2]))
            for subkey, shape in zip(jax.random.split(key, sites), shapes, strict=True)
        )
        return cls(MPS(tuple(tensors)))

    def compute_log_prob(self, x: Float[Array, "sites *batch"]) -> Float[Array, "*batch"]:
        """Return ln p(x)."""
        return (
            self.mps.compute_log_squared_amplitude(self._compute_site_vectors(x))
            + norm.logpdf(x).sum(axis=0)
            - self.mps.compute_log_norm()
        )

    def compute_log_marginal(self, x: Float[Array, " sites"], of: Collection[int]) -> Float[Array, ""]:
        """Return ln p of the variables at the sites `of`, with the others integrated out and their values ignored."""
        envelope = sum(norm.logpdf(x[site]) for site in of)
        return (
            self.mps.compute_log_partial_trace(self._compute_site_vectors(x), of)
            + envelope
            - self.mps.compute_log_norm()
        )

    def compute_log_conditional(
        self, x: Float[Array, " sites"], of: Collection[int], given: Collection[int]
    ) -> Float[Array, ""]:
        """Return ln p of the variables at the sites `of`, given those at `given`."""
        return self.compute_log_marginal(x, {*of, *given}) - self.compute_log_marginal(x, given)

    def compute_pulls(self, x: Float[Array, "sites *batch"]) -> Float[Array, "sites *batch"]:
        """Return Φ⁻¹ of P(Xₖ < xₖ | x₁ … xₖ₋₁) for every k: Rosenblatt's transformation, limited to ±7.

        Where x follows p, the pulls are independent standard normals.
        """
        x = jnp.clip(x, -MAX_INPUT, MAX_INPUT)
        tails = self._sweep_sites(lambda site, series: (x[site], _compute_outer_tail(series, x[site])), x.shape[1:])
        return jnp.where(x > 0, -1, 1) * normal.compute_quantile(tails)

    def draw_sample(
        self, uniform: Float[Array, "drawn *batch"], given: Float[Array, "leading *batch"] | None = None
    ) -> Float[Array, "sites *batch"]:
        """Return a draw from p given any leading variables, from one uniform random number for each other one."""
        inputs = uniform if given is None else jnp.concatenate([given, uniform])

        def draw_site(site: Array, series: Array) -> tuple[Array, Array]:
            known = site < len(inputs) - len(uniform)
            x = jax.lax.cond(known, lambda: inputs[site], lambda: _compute_quantile(series, inputs[site]))
            return x, x

        return self._sweep_sites(draw_site, inputs.shape[1:])

    def compute_loss(self, x: Float[Array, "examples sites"]) -> Float[Array, " examples"]:
        """Return the negative log-likelihood, which training minimises."""
        return -self.compute_log_prob(x.T)

    def _compute_site_vectors(self, x: Float[Array, "sites *batch"]) -> Float[Array, "sites d *batch"]:
        return jnp.stack(list_hermite_terms(x, self.mps.physical_dim), axis=1)

    def _sweep_sites(
        self, visit: Callable[[Array, Array], tuple[Array, Array]], batch_shape: tuple[int, ...]
    ) -> Float[Array, "sites *batch"]:
        """Scan the chain. From a site's index and conditional density, `visit` gives its xₖ and a result to keep.

        The density comes as the series c in p(xₖ | x₁ … xₖ₋₁) = φ(xₖ) Σⱼ cⱼ hⱼ(xₖ), with c₀ = 1.
        """
        # Bonds are padded to one size, so that the scan is a loop and only one site is compiled.
        d = self.mps.physical_dim
        bond = max(jnp.shape(tensor)[2] for tensor in self.mps.tensors)
        tensors = _pad_and_stack(self.mps.tensors, (bond, d, bond))
        environments = _pad_and_stack(self.mps.compute_right_environments(), (bond, bond))
        operators = jnp.einsum("jmn,kamc,kcd,kbnd->kjab", _compute_triple_integrals(d), tensors, environments, tensors)
        # The state's outer product with itself is symmetric, so one triangle serves.
        rows, columns = np.triu_indices(bond)
        operators = operators[..., rows, columns] * np.where(rows == columns, 1, 2).astype(np.float32)

        # With the batch last, a site is two wide matrix products, and all else runs on contiguous memory.
        def visit_site(state: Array, site: Array) -> tuple[Array, Array]:
            products = jnp.concatenate([state[row] * state[row:] for row in range(bond)])
            series = jnp.tensordot(operators[site], products, 1)
            x, result = visit(site, series / (series[0] + EPSILON))
            # Without the barrier, XLA evaluates the polynomials again for each index of the bond.
            vector = jax.lax.optimization_barrier(jnp.stack(list_hermite_terms(x, d)))
            state = jnp.tensordot(tensors[site], state[:, None] * vector, ((0, 1), (0, 1)))
            return state / (jnp.sqrt(sum(state**2)) + EPSILON), result

        initial_state = jnp.zeros((bond, *batch_shape)).at[0].set(1)
        return jax.lax.scan(visit_site, initial_state, jnp.arange(len(tensors)))[1]


def _pad_and_stack(arrays: Sequence[ArrayLike], shape: tuple[int, ...]) -> Array:
    return jnp.stack([jnp.pad(a, [(0, n) for n in np.subtract(shape, jnp.shape(a))]) for a in arrays])


def _compute_triple_integrals(d: int) -> Float[np.ndarray, "terms d d"]:
    """Return ∫ hⱼ hₘ hₙ φ, which write a product of two Hermite polynomials as a series in them."""
    integrals = np.zeros((2 * d - 1, d, d))
    for m, n in np.ndindex(d, d):
        for k in range(min(m, n) + 1):
            j = m + n - 2 * k
            integrals[j, m, n] = sqrt(comb(m, k) * comb(n, k) * comb(j, m - k))
    return integrals


def _compute_outer_tail(series: Float[Array, "terms *batch"], x: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return the probability on the far side of x from zero, so that a small upper tail is not lost in 1 − P.

    It follows from (φ hⱼ₋₁)′ = −√j φ hⱼ.
    """
    polynomials = list_hermite_terms(x, len(series) - 1)
    correction = sum(series[j] * (polynomials[j - 1] / sqrt(j)) for j in range(1, len(series)))
    return norm.pdf(x) * (normal.compute_mills_ratio(jnp.abs(x)) + jnp.where(x > 0, 1, -1) * correction)


def _compute_quantile(
    series: Float[Array, "terms *batch"], probability: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    def bisect(step: Array, x: Array) -> Array:
        tail = _compute_outer_tail(series, x)
        too_low = jnp.where(x > 0, tail > 1 - probability, tail < probability)
        return x + jnp.where(too_low, MAX_INPUT, -MAX_INPUT) * 0.5 ** (step + 1)

    return jax.lax.fori_loop(0, BISECTIONS, bisect, jnp.zeros_like(probability))
