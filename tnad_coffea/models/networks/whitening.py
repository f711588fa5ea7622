"""The change of variables in front of the Born machine."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

Parameter = Array | NDArray[np.float32]


class Whitening(eqx.Module):
    """Takes latents, the first of which is ln pT, to roughly independent unit normals.

    Each variable changes monotonically and by way of earlier ones only, so no conditional probability is altered.
    Removing the smooth trends in pT here extrapolates them beyond the hardest jets of the training sample.
    """

    pt_scale: Parameter
    """(2,) the mean and the standard deviation of ln pT."""
    trend: Parameter
    """(3, features) each feature's mean, a quadratic in standardised ln pT."""
    log_width: Parameter
    """(2, features) ln of each feature's width, a line in the same."""
    mixing: Parameter
    """(features, features) the inverse Cholesky factor of the remaining covariance."""

    @classmethod
    def create_identity(cls, features: int) -> Self:
        """Return the whitening that changes nothing."""
        return cls(jnp.array([0.0, 1.0]), jnp.zeros((3, features)), jnp.zeros((2, features)), jnp.eye(features))

    @classmethod
    def fit(cls, latent: NDArray[np.float32], weight: NDArray[np.float64]) -> Self:
        """Fit to weighted latents (jets, l)."""
        weight = np.abs(weight)  # only a preconditioner, which must stay positive definite
        mean = np.average(latent[:, 0], weights=weight)
        std = np.sqrt(np.average((latent[:, 0] - mean) ** 2, weights=weight) + 1e-6)
        pt = (latent[:, :1] - mean) / std
        trend = np.polyfit(pt[:, 0], latent[:, 1:], 2, w=np.sqrt(weight))
        residual = latent[:, 1:] - np.polyval(trend, pt)
        log_width = np.polyfit(pt[:, 0], np.log(np.abs(residual) + 0.05), 1, w=np.sqrt(weight))
        standardised = residual / np.exp(np.polyval(log_width, pt))
        covariance = np.atleast_2d(np.cov(standardised.T, aweights=weight))
        mixing = np.tril(np.linalg.inv(np.linalg.cholesky(covariance + 1e-6 * np.eye(len(covariance)))))
        return cls(*(np.array(array, np.float32) for array in ([mean, std], trend, log_width, mixing)))

    def __call__[Latents: (NDArray[np.float32], Array)](self, latent: Latents) -> Latents:
        """Return the whitened latents (jets, l), in NumPy or in JAX."""
        xp = latent.__array_namespace__()
        pt = self.standardise_pt(latent[:, :1])
        residual = (latent[:, 1:] - xp.polyval(self.trend, pt)) / xp.exp(xp.polyval(self.log_width, pt))
        # Not written with @, for which XLA wakes another thread: that would be a quarter of one event's latency.
        return xp.hstack([pt, xp.sum(residual[:, None] * self.mixing, axis=-1)])

    def invert(self, whitened: Float[Array, "jets l"]) -> Float[Array, "jets l"]:
        """Return the latents that whiten to these."""
        pt = whitened[:, :1]
        residual = whitened[:, 1:] @ jnp.linalg.inv(self.mixing).T
        features = jnp.polyval(self.trend, pt) + residual * jnp.exp(jnp.polyval(self.log_width, pt))
        return jnp.hstack([self.pt_scale[0] + self.pt_scale[1] * pt, features])

    def standardise_pt(self, log_pt: Any) -> Any:
        """Return the whitened first latent."""
        return (log_pt - self.pt_scale[0]) / self.pt_scale[1]
