"""The `search` score: how much more each jet looks like a decay than like the background at its pT.

The Born machine turns each feature into a pull: the number of standard deviations by which it is high, given the jet's
pT and the features before it. Background pulls are independent unit normals. The score is the log-likelihood ratio
against an alternative density q of the pulls:

    score = Σ_jets Σ_features ln [q(xₖ | x₁ … xₖ₋₁) / p(xₖ | x₁ … xₖ₋₁)]

By the chain rule this is ln q(x | pT) − ln p(x | pT), and each term is that feature's exact share.
"""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from tnad_coffea.models.batching import apply_in_batches
from tnad_coffea.models.calibration import ScoreScale
from tnad_coffea.models.components import Config, Score
from tnad_coffea.models.devices import prefer_cpu
from tnad_coffea.models.networks.born import BornMachine
from tnad_coffea.models.networks.quantile_map import QuantileMap
from tnad_coffea.models.networks.whitening import Whitening
from tnad_coffea.models.scores.alternatives import Alternative, DecayPrior, ShiftedPulls
from tnad_coffea.models.serialisation import Arrays, fill_pytree

SHARE_BATCH_SIZE = 3008


class PullScore(Score):
    """A density of one jet's latents, the first of which is ln pT, and the score built on it.

    It runs on the CPU even beside a GPU, since reading its events and computing their features take five times as long.
    """

    batch_size: ClassVar[int] = 1504  # a sixth faster than 1024

    whitening: Whitening
    pt_range: Float[Array | np.ndarray, "2"]
    """In whitened units. Beyond it, the density at the edge is extrapolated by the whitening's trends."""
    born: BornMachine
    alternative: Alternative
    quantile_map: QuantileMap | None = None
    """Applied first, for features whose distribution is arbitrary."""

    @property
    def scale(self) -> ScoreScale | None:
        return self.alternative.scale if self.quantile_map is None else None

    @property
    def feature_count(self) -> int:
        """The number of latents besides pT."""
        return len(self.whitening.mixing)

    @property
    def explainer(self) -> Self:
        return self

    def forward(self, inputs: Float[Array, "events 2 l"]) -> Float[Array, " events"]:
        pulls = self._compute_jet_pulls(inputs.reshape(-1, inputs.shape[-1]))
        return self.alternative.compute_shares(pulls).reshape(len(inputs), -1).sum(axis=1)

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return `forward` in its two steps, so that scoring and explaining share one compilation."""
        return self.compute_shares(self.compute_pulls(inputs)).sum(axis=(1, 2))

    @prefer_cpu()
    def compute_pulls(self, latent: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the pulls (events, 2, l - 1) of every feature but pT."""
        jets = latent.reshape(-1, latent.shape[-1])
        pulls = apply_in_batches(_compute_jet_pulls, self, jets, self.batch_size)
        return pulls.reshape(*latent.shape[:-1], self.feature_count)

    @prefer_cpu()
    def compute_shares(self, pulls: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each pull's term in the score."""
        jets = pulls.reshape(-1, self.feature_count)
        shares = apply_in_batches(_compute_shares, self.alternative, jets, SHARE_BATCH_SIZE)
        return shares.reshape(pulls.shape)

    @prefer_cpu()
    def sample_latents(self, log_pt: NDArray[np.float32], seed: int = 0) -> NDArray[np.float32]:
        """Return latents (jets, l) drawn from the density, one jet for each ln pT."""
        inputs = np.random.default_rng(seed).random((len(log_pt), self.feature_count + 1), np.float32)
        inputs[:, 0] = log_pt
        return apply_in_batches(_sample_latents, self, inputs, self.batch_size)

    def _compute_jet_pulls(self, latent: Float[Array, "jets l"]) -> Float[Array, "jets l-1"]:
        whitened = self.whitening(self.quantile_map(latent) if self.quantile_map else latent)
        clipped = whitened.at[:, 0].set(jnp.clip(whitened[:, 0], *self.pt_range))
        return self.born.compute_pulls(clipped.T)[1:].T

    def get_config(self) -> Config:
        _, physical_dim, bond_dim = self.born.mps.tensors[0].shape
        return {
            "feature_count": self.feature_count,
            "prior_components": len(self.alternative.logits) if isinstance(self.alternative, DecayPrior) else 0,
            "physical_dim": physical_dim,
            "bond_dim": bond_dim,
            "has_quantile_map": self.quantile_map is not None,
        }

    @classmethod
    def from_config(cls, config: Config, arrays: Arrays) -> Self:
        feature_count = config["feature_count"]

        def create_template() -> PullScore:
            born = BornMachine.create_near_normal(
                jax.random.key(0), feature_count + 1, config["physical_dim"], config["bond_dim"]
            )
            quantile_map = QuantileMap.create_identity(feature_count) if config["has_quantile_map"] else None
            whitening = Whitening.create_identity(feature_count)
            alternative: Alternative = ShiftedPulls(jnp.zeros(feature_count))
            if config["prior_components"]:
                alternative = DecayPrior.create_identity(config["prior_components"], feature_count)
            return cls(whitening, jnp.zeros(2), born, alternative, quantile_map)

        if "shifts" in arrays:  # their name in format 1
            arrays = {**arrays, "alternative.shifts": arrays["shifts"]}
        return fill_pytree(jax.eval_shape(create_template), arrays)


_compute_jet_pulls = jax.jit(PullScore._compute_jet_pulls)


@jax.jit
def _compute_shares(alternative: Alternative, pulls: Float[Array, "jets l-1"]) -> Float[Array, "jets l-1"]:
    return alternative.compute_shares(pulls)


@jax.jit
def _sample_latents(score: PullScore, inputs: Float[Array, "jets l"]) -> Float[Array, "jets l"]:
    """The `inputs` are ln pT, and a uniform random number for each other latent."""
    pt = score.whitening.standardise_pt(inputs[:, :1])
    whitened = score.born.draw_sample(inputs[:, 1:].T, jnp.clip(pt, *score.pt_range).T).T
    latent = score.whitening.invert(whitened.at[:, :1].set(pt))
    return score.quantile_map.invert(latent) if score.quantile_map else latent
