"""What a signal's jets look like, as a density q of their pulls z. The background's is the unit normal φ.

A feature's share of the score is ln q(zₖ | z₁ … zₖ₋₁) − ln φ(zₖ), so the shares add up to the log-likelihood ratio.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tnad_coffea.models.calibration import ScoreScale

type Parameter = Array | np.ndarray

OUTLIER_FRACTION = 0.01
OUTLIER_WIDTH = 3.0
RADIATION_SHIFTS = (1.0, -1.0, -1.0, -1.0)
"""Of spread, mass, residual and halo: a decay spreads a jet's momentum, with less radiation than QCD needs to."""
PLAIN_JET_FRACTION = 0.05
KNOT_COUNT = 41
LINEAR_RANGE = 10.0  # a scale with knots is linear in the normal score up to about this, and logarithmic beyond


class ShiftedPulls(eqx.Module):
    """Each pull is shifted, or with a small probability is an outlier."""

    shifts: Float[Parameter, " features"]

    @property
    def scale(self) -> ScoreScale | None:
        """For `RADIATION_SHIFTS`, whose score is a sum of eight independent terms, and so is close to normal."""
        is_known = np.array_equal(self.shifts, RADIATION_SHIFTS)
        return ScoreScale(centre=-4, width=15, gain=5, normal_tail=True) if is_known else None

    def compute_shares(self, pulls: Float[Array, "jets features"]) -> Float[Array, "jets features"]:
        """Return each pull's term in the score."""
        shifted = (1 - OUTLIER_FRACTION) * jnp.exp(self.shifts * pulls - self.shifts**2 / 2)
        return jnp.log(shifted + OUTLIER_FRACTION * jnp.exp(_compute_outlier_log_ratio(pulls)))


class DecayPrior(eqx.Module):
    """A mixture of normal densities that was fitted to generic decays, with some plain jets and some outliers.

    Pulls mean the same under any background density, so one prior serves every model with the same features.
    """

    logits: Float[Parameter, " components"]
    factors: Float[Parameter, "components features features"]
    """Lower triangular: each component's inverse Cholesky factor. Row k gives its conditional density of zₖ."""
    offsets: Float[Parameter, "components features"]
    """Each component's mean, times its factor."""
    knots: Float[Parameter, "knots 2"]
    """Pairs of an event's score and the quantile of a unit normal that it has among background events."""

    @classmethod
    def create_identity(cls, component_count: int, feature_count: int) -> Self:
        """Return the prior whose components are all the unit normal."""
        factors = jnp.tile(jnp.eye(feature_count), (component_count, 1, 1))
        offsets = jnp.zeros((component_count, feature_count))
        return cls(jnp.zeros(component_count), factors, offsets, jnp.zeros((KNOT_COUNT, 2)))

    @property
    def scale(self) -> ScoreScale:
        """The units in which the background's score is a unit normal."""
        knots = tuple(map(tuple, np.asarray(self.knots).tolist()))
        return ScoreScale(centre=0, width=LINEAR_RANGE, gain=LINEAR_RANGE, knots=knots, normal_tail=True)

    def compute_shares(self, pulls: Float[Array, "jets features"]) -> Float[Array, "jets features"]:
        """Return each pull's term in the score: the change in the log-likelihood ratio when that pull is added."""
        residuals = jnp.einsum("ckl,jl->cjk", jnp.tril(self.factors), pulls) - self.offsets[:, None]
        log_precisions = jnp.log(jnp.abs(jnp.diagonal(self.factors, axis1=1, axis2=2)))
        decays = log_precisions[:, None] + (pulls**2 - residuals**2) / 2
        log_ratios = jnp.concatenate([decays, jnp.stack([jnp.zeros_like(pulls), _compute_outlier_log_ratio(pulls)])])
        fixed_weights = jnp.array([PLAIN_JET_FRACTION, OUTLIER_FRACTION])
        weights = jnp.concatenate([jax.nn.softmax(self.logits) * (1 - fixed_weights.sum()), fixed_weights])
        # A product with a triangular matrix is several times as fast as a cumulative sum this short.
        running_sums = log_ratios @ np.triu(np.ones((pulls.shape[1],) * 2, np.float32))
        running_ratios = jax.nn.logsumexp(running_sums + jnp.log(weights)[:, None, None], axis=0)
        return jnp.diff(running_ratios, axis=1, prepend=0)


type Alternative = ShiftedPulls | DecayPrior


def _compute_outlier_log_ratio(pulls: Array) -> Array:
    return pulls**2 / 2 * (1 - OUTLIER_WIDTH**-2) - jnp.log(OUTLIER_WIDTH)
