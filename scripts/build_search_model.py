"""Build the bundled `search` model: train its density, fit its prior to generic decays, and calibrate it.

    python scripts/build_search_model.py DECAY_DIRECTORY FILESET...

DECAY_DIRECTORY is from simulate_decays.py, and each FILESET is a sample of QCD. docs/models.md has the commands.
"""

import sys
from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import ndtr
from sklearn.mixture import GaussianMixture

import tnad_coffea as tnad
from tnad_coffea.events.dijets import select_dijets
from tnad_coffea.inputs.filesets import read_fileset
from tnad_coffea.inputs.formats import FORMATS
from tnad_coffea.inputs.sources import open_source, read_events
from tnad_coffea.models.encoders.substructure import GroomedEncoder
from tnad_coffea.models.scores.alternatives import KNOT_COUNT, DecayPrior, ShiftedPulls
from tnad_coffea.training.recipes import SearchRecipe
from tnad_coffea.training.recipes.search import fit_pull_score

OUTPUT = Path(__file__).parents[1] / "tnad_coffea/data/search.tnad"
COMPONENT_COUNT = 4  # more would learn the cards' own masses
STEP_COUNT = 500
EVENTS_PER_CARD = 24
BACKGROUND_EVENTS = 2000  # in a batch: of simulated QCD, and again of ideal pulls
MIN_PT = 380  # GeV: about the lowest in the signal region
# Heavy jets of many prongs are easy, and would take all of the 1% of background that passes.
TOPOLOGY_WEIGHTS = {"two": 4, "three": 1.5, "four": 2, "five": 0.2, "six": 0.2, "dark": 1}
PILEUP_WEIGHTS = {"pileup_0": 1, "pileup_35": 2}


class DensityRecipe(SearchRecipe):
    """The default recipe, before there is a prior."""

    def train(self, sideband, rng, on_epoch):
        encoder = GroomedEncoder(self.architecture.min_pt)
        alternative = ShiftedPulls(np.zeros(len(encoder.names) - 1, np.float32))
        scoring, record, notes = fit_pull_score(sideband, alternative, self.architecture, self.mps, rng, on_epoch)
        return tnad.Trained(encoder, scoring, (record,), notes)


def read_pulls(model, dataset):
    """Return the pulls (events, 2, features) of a dataset's events whose jets are hard enough."""
    sources = [open_source(dataset, file, list(FORMATS.values())) for file in dataset.files]
    chunks = (read_events(chunk, None) for source in sources for chunk in source.iter_chunks())
    latent = np.concatenate([model.encoder.encode(select_dijets(events, model.selection)) for events in chunks])
    return model.scoring.compute_pulls(latent[latent[:, :, 0].min(axis=1) > np.log(MIN_PT)])


def compute_scores(prior, pulls):
    return prior.compute_shares(pulls.reshape(-1, pulls.shape[-1])).reshape(len(pulls), -1).sum(axis=1)


def compute_loss(prior, background, decays, card_weights):
    """Return minus the mean logarithm of each card's efficiency, at a smooth cut that passes about 1% of background."""
    background_score = compute_scores(prior, background)
    threshold = jax.lax.top_k(background_score, len(background) // 40)[0].mean()
    passes = jax.nn.sigmoid((compute_scores(prior, decays) - threshold) / (0.15 * background_score.std()))
    return -card_weights @ jnp.log(passes.reshape(len(card_weights), -1).mean(axis=1) + 0.03)


def initialise_prior(cards, card_weights, rng):
    events = np.concatenate(
        [rng.choice(card, int(6000 * weight)) for card, weight in zip(cards, card_weights, strict=True)]
    )
    mixture = GaussianMixture(COMPONENT_COUNT, reg_covar=0.05, random_state=0).fit(np.concatenate(events))
    factors = np.linalg.inv(np.linalg.cholesky(mixture.covariances_))
    logits = np.log(mixture.weights_) - np.square(mixture.means_).sum(axis=1) / 4
    arrays = (logits, factors, np.matvec(factors, mixture.means_), np.zeros((KNOT_COUNT, 2)))
    return DecayPrior(*(jnp.array(array, jnp.float32) for array in arrays))


def fit_prior(background, cards, card_weights, rng):
    prior = initialise_prior(cards, card_weights, rng)
    optimiser = optax.adam(optax.cosine_decay_schedule(0.03, STEP_COUNT))
    state = optimiser.init(prior)

    @jax.jit
    def update_prior(prior, state, background, decays):
        updates, state = optimiser.update(jax.grad(compute_loss)(prior, background, decays, card_weights), state)
        return eqx.apply_updates(prior, updates), state

    for _ in range(STEP_COUNT):
        simulated = rng.choice(np.reshape(background, (-1, background.shape[-1])), (BACKGROUND_EVENTS, 2))
        batch = np.concatenate([simulated, rng.standard_normal(simulated.shape, np.float32)])
        decays = np.concatenate([rng.choice(card, EVENTS_PER_CARD) for card in cards])
        prior, state = update_prior(prior, state, batch, decays)

    ideal_scores = jax.jit(compute_scores)(prior, rng.standard_normal((1_000_000, *background.shape[1:]), np.float32))
    sigmas = np.linspace(-4, 4, KNOT_COUNT)
    knots = np.stack([np.quantile(ideal_scores, ndtr(sigmas)), sigmas], axis=1, dtype=np.float32)
    return jax.device_get(replace(prior, factors=jnp.tril(prior.factors), knots=knots))


def build_model(decay_directory, filesets):
    model = tnad.train(*filesets, recipe=DensityRecipe())
    background = np.concatenate([read_pulls(model, dataset) for path in filesets for dataset in read_fileset(path)])
    cards = []
    card_weights = []
    for name, pileup_weight in PILEUP_WEIGHTS.items():
        for dataset in read_fileset(decay_directory / name / "fileset.json"):
            cards.append(read_pulls(model, dataset))
            card_weights.append(pileup_weight * TOPOLOGY_WEIGHTS[dataset.name.partition("_")[0]])
    prior = fit_prior(background, cards, np.divide(card_weights, sum(card_weights)), np.random.default_rng(0))
    return tnad.calibrate(replace(model, scoring=replace(model.scoring, alternative=prior)), *filesets)


if __name__ == "__main__":
    tnad.save_model(build_model(Path(sys.argv[1]), sys.argv[2:]), OUTPUT)
