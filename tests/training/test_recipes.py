"""The recipes on toy latents, whose density is known."""

import numpy as np
import pytest
from scipy import stats

from tnad_coffea.errors import ConfigError, FitError
from tnad_coffea.events.selection import Selection
from tnad_coffea.models.provenance import SampleRecord
from tnad_coffea.models.scores.alternatives import RADIATION_SHIFTS, ShiftedPulls
from tnad_coffea.training.fitting import Schedule
from tnad_coffea.training.normal_scores import fit_quantile_map
from tnad_coffea.training.pipeline import Training, TrainingSample, train_model
from tnad_coffea.training.pt_veto import find_pt_veto
from tnad_coffea.training.recipes import PUBLISHED, FeatureRecipe, PaperRecipe, SearchRecipe
from tnad_coffea.training.recipes.base import TrainingSet

SHIFTS = np.array(RADIATION_SHIFTS)
QUICK = Schedule(learning_rate=0.01, batch_size=512, max_epochs=4, patience=4, min_delta=0)


def generate_latents(log_pt, rng, pull=0.0):
    """Return latents (events, 2, 5) whose features are unit normals around ln pT + `pull`."""
    jet_log_pt = log_pt[:, None, None] + rng.normal(0, 0.03, (len(log_pt), 2, 1))
    features = jet_log_pt + pull + rng.normal(size=(len(log_pt), 2, 4))
    return np.concatenate([jet_log_pt, features], axis=2, dtype=np.float32)


def generate_background(count, rng):
    return generate_latents(5.5 + rng.gamma(3, 0.12, count), rng)


def generate_signal(count, rng):
    return generate_latents(rng.normal(7, 0.07, count), rng, 1.2 * SHIFTS)


def train_on_arrays(inputs, recipe, **options):
    sample = TrainingSample(inputs, np.ones(len(inputs)), SampleRecord(files=(), events=len(inputs)))
    return train_model([sample], recipe, Training(), Selection(), **options)


def test_a_heavy_signal_in_the_training_events_is_not_learnt():
    rng = np.random.default_rng(0)
    inputs = np.concatenate([generate_background(10_000, rng), generate_signal(100, rng)])
    inputs[0, 1, 2] = np.nan  # an event with a missing feature is dropped
    model = train_on_arrays(inputs, SearchRecipe(architecture={"shifts": RADIATION_SHIFTS}, mps=QUICK))
    pulls = model.explainer.compute_pulls(generate_signal(1000, rng))
    assert np.mean(pulls * SHIFTS) == pytest.approx(1.2, rel=0.2)
    [note] = model.notes
    assert note.startswith("Training left out")


@pytest.mark.parametrize("shifts", [SHIFTS, 0 * SHIFTS], ids=["directed", "undirected"])
def test_the_pt_veto_takes_a_range_of_the_contaminated_sample_only(shifts):
    rng = np.random.default_rng(0)
    latent = np.concatenate([generate_background(20_000, rng), generate_signal(100, rng)])
    sample = np.repeat([0, 1], [10_000, 10_100])
    veto = find_pt_veto(latent, np.where(sample, 1e-6, 1), sample, ShiftedPulls(shifts))
    log_pt = latent[:, :, 0].mean(axis=1)
    low, high = log_pt[veto.is_vetoed].min(), log_pt[veto.is_vetoed].max()
    assert 6.3 < low < 6.8
    assert veto.is_vetoed[-100:].all()
    np.testing.assert_array_equal(veto.is_vetoed, (sample == 1) & (low <= log_pt) & (log_pt <= high))


def test_the_pt_veto_spares_background():
    rng = np.random.default_rng(0)
    for count in [500, 5000, 50_000] * 5:
        veto = find_pt_veto(generate_background(count, rng), np.ones(count), np.zeros(count, int), ShiftedPulls(SHIFTS))
        assert not veto.is_vetoed.any()
        assert not veto.notes


def test_the_quantile_map_makes_any_feature_normal_and_keeps_outliers_apart():
    normal = np.random.default_rng(0).normal(size=(5000, 1))
    latent = np.hstack([normal, 1e-18 * normal, np.exp(2 * normal), normal > 0], dtype=np.float32)
    quantile_map = fit_quantile_map(latent[:, 1:], ("tiny", "lognormal", "flag"))
    mapped = np.asarray(quantile_map(latent))
    assert stats.kstest(mapped[:, :3], "norm").statistic.max() < 0.02
    np.testing.assert_allclose(quantile_map.invert(mapped)[:, 1], latent[:, 1], atol=1e-22)
    assert np.all(quantile_map(np.float32([[0, 8e-18, 1e5, 3]]))[0, 1:] > 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": {"pt": "pt"}}, "pt is always the first latent"),
        ({"features": {"mass": "mass"}, "shifts": {"tau": 1}}, "shifts names tau"),
        ({"features": {}}, "at least 1 item"),
    ],
)
def test_invalid_features_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        FeatureRecipe(**settings)


def test_too_few_complete_events_are_refused():
    inputs = generate_background(600, np.random.default_rng(0))
    inputs[:101, 0, 1] = np.inf
    with pytest.raises(FitError, match="Too few events to train on: 499"):
        train_on_arrays(inputs, SearchRecipe())


def test_the_search_recipe_refuses_latents():
    with pytest.raises(ConfigError, match="needs constituents"):
        train_on_arrays(generate_background(600, np.random.default_rng(0)), SearchRecipe(), on_latents=True)


def test_the_published_schedule_is_selected_by_name():
    assert PaperRecipe(mps="published").mps == PUBLISHED
    assert (PUBLISHED.learning_rate, PUBLISHED.max_epochs, PUBLISHED.patience) == (1e-4, 1000, 30)
    with pytest.raises(ValueError, match='give "published"'):
        PaperRecipe(mps="paper")


def test_the_validation_set_has_its_fraction_of_the_events():
    events = TrainingSet.split(np.zeros((200, 2, 3)), np.ones(200), np.zeros(200, int), 0.15, np.random.default_rng(0))
    assert events.is_validation.sum() == 30
