from dataclasses import replace

import equinox as eqx
import numpy as np
import optax
import pytest

from tnad_coffea.errors import FitError
from tnad_coffea.training.fitting import Examples, Schedule, fit_network, fit_networks


class Centre(eqx.Module):
    """Its best value is the weighted mean."""

    value: np.ndarray

    def compute_loss(self, x):
        return (x - self.value) ** 2


START = Centre(np.float32(0))
X = np.random.default_rng(0).normal(1, 1, 250).astype(np.float32)
EXAMPLES = Examples(np.tile(X, 2), np.ones(500), np.arange(500) >= 250)
SCHEDULE = Schedule(learning_rate=0.05, batch_size=32, max_epochs=60, patience=6, min_delta=0)


def fit_centre(examples=EXAMPLES, seed=0, tile_size=None, on_epoch=lambda *_: None, **changes):
    schedule = SCHEDULE.model_copy(update=changes)
    return fit_network("test", START, examples, schedule, np.random.default_rng(seed), on_epoch, tile_size)


def test_weights_of_any_scale_and_sign_are_followed():
    weight = 1e-7 * np.where(X > 1, 3.0, np.where(X > 0, 1.0, -0.5))
    model, record = fit_centre(replace(EXAMPLES, weight=np.tile(weight, 2)))
    assert model.value == pytest.approx(np.average(X, weights=weight), abs=0.01)
    assert min(record.validation_losses) == pytest.approx(np.average(model.compute_loss(X), weights=weight), rel=1e-5)


def test_the_best_epoch_is_kept_and_patience_ends_the_fit():
    """Training pulls towards 1, past the validation set's 0.5."""
    reports = []
    examples = replace(EXAMPLES, inputs=np.r_[X, X - X.mean() + 0.5])
    model, record = fit_centre(examples, on_epoch=lambda *state: reports.append(state), learning_rate=0.01)
    losses = record.validation_losses
    assert model.value == pytest.approx(0.5, abs=0.05)
    assert len(losses) == len(record.training_losses) == np.argmin(losses) + 1 + SCHEDULE.patience
    assert reports[-1] == ("test", len(losses), 60, min(losses))
    assert len(fit_centre(min_delta=100)[1].validation_losses) == 1 + SCHEDULE.patience
    assert len(fit_centre(max_epochs=2)[1].validation_losses) == 2


def test_a_seed_repeats_exactly():
    assert fit_centre(seed=1)[1] == fit_centre(seed=1)[1] != fit_centre(seed=2)[1]


def test_a_constant_rate_is_plain_adam():
    adam = optax.adam(0.05)
    value = np.float32(0)
    rng = np.random.default_rng(0)
    state = adam.init(value)
    for batch in np.split(X[rng.permutation(250)], range(32, 250, 32)):
        update, state = adam.update(np.sum(2 * (value - batch)) / 32, state)
        value += update
    assert fit_centre(max_epochs=1, constant_rate=True)[0].value == pytest.approx(float(value), rel=1e-5)
    assert fit_centre(max_epochs=1)[0].value < 0.7 * value  # the ramp


def test_tiles_and_blocks_change_only_the_rounding(monkeypatch):
    whole = fit_centre(max_epochs=3)[1]
    monkeypatch.setattr("tnad_coffea.training.fitting.BLOCK_BYTES", 400)
    pieces = fit_centre(max_epochs=3, tile_size=10)[1]
    np.testing.assert_allclose(pieces.validation_losses, whole.validation_losses, rtol=1e-5)
    np.testing.assert_allclose(pieces.training_losses, whole.training_losses, rtol=1e-5)


@pytest.mark.parametrize("idle_examples", [0, 10**9])
def test_models_fitted_together_end_as_they_would_alone(monkeypatch, idle_examples):
    monkeypatch.setattr("tnad_coffea.training.fitting.MAX_IDLE_EXAMPLES", idle_examples)
    schedule = SCHEDULE.model_copy(update={"min_delta": 1e-3})
    starts = [START, Centre(np.float32(-4))]

    def fit_seeds(seeds):
        rngs = [np.random.default_rng(seed) for seed in seeds]
        return fit_networks("test", [starts[seed] for seed in seeds], EXAMPLES, schedule, rngs, lambda *_: None)

    together = fit_seeds([0, 1])
    assert len(together[0][1].validation_losses) < len(together[1][1].validation_losses)
    for (model, record), (alone, alone_record) in zip(together, fit_seeds([0]) + fit_seeds([1]), strict=True):
        np.testing.assert_allclose(record.validation_losses, alone_record.validation_losses, rtol=1e-5)
        assert model.value == pytest.approx(alone.value, abs=1e-3)


def test_a_limit_on_the_gradient_keeps_a_spike_from_stalling_the_fit():
    spiked = replace(EXAMPLES, inputs=np.r_[np.float32(1e6), EXAMPLES.inputs[1:]])
    assert fit_centre(spiked, max_epochs=4, max_gradient=1)[0].value == pytest.approx(1, abs=0.25)
    assert fit_centre(spiked, max_epochs=4)[0].value < 0.7


def test_divergence_is_reported():
    with pytest.raises(FitError, match="test fit diverged in epoch 1"):
        fit_centre(learning_rate=1e30)
