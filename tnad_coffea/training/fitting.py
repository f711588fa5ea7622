"""Weighted mini-batch gradient descent with early stopping, shared by every recipe."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray
from pydantic import Field

from tnad_coffea.errors import FitError
from tnad_coffea.models.devices import REPRODUCIBLE, is_on_cpu, use_full_precision
from tnad_coffea.models.provenance import FitRecord
from tnad_coffea.settings import Settings
from tnad_coffea.training.fit_checkpoints import FitCheckpoint

OnEpoch = Callable[[str, int, int, float], None]
"""Called with the stage's name, the epochs done, `max_epochs`, and the best validation loss so far."""

BLOCK_BYTES = 8_000_000  # of inputs in one compiled call: enough to hide Python's overhead, and quick to interrupt
MAX_IDLE_EXAMPLES = 1_000_000  # computed for finished networks before it pays to compile again for fewer
PROGRESS_FIELDS = ("rate", "training_losses", "validation_losses", "loss_at_last_progress", "stalled_epochs")

_ADAM = optax.scale_by_adam()


class Trainable(Protocol):
    """A pytree of parameters with one loss for each example."""

    def compute_loss(self, inputs: jax.Array, /) -> jax.Array: ...


class Schedule(Settings):
    """How one fit proceeds: Adam, its rate ramped up over one epoch and halved after `patience` / 2 stalled epochs."""

    learning_rate: float = Field(gt=0)
    batch_size: int = Field(ge=1)
    max_epochs: int = Field(ge=1)
    patience: int = Field(ge=1)
    """Stop after this many epochs without progress."""
    min_delta: float = Field(ge=0)
    """The smallest decrease in validation loss that counts as progress."""
    constant_rate: bool = False
    """Omit the ramp and the halving."""
    max_gradient: float | None = Field(default=None, gt=0)
    """Clip the gradient's norm to this. After a spike, Adam's steps stay small for many iterations."""


@dataclass(frozen=True)
class Examples:
    """Weighted examples, some of which are the validation set."""

    inputs: NDArray[np.float32]
    weight: NDArray[np.float64]
    is_validation: NDArray[np.bool_]


def fit_network[T: Trainable](
    stage: str,
    network: T,
    examples: Examples,
    schedule: Schedule,
    rng: np.random.Generator,
    on_epoch: OnEpoch,
    tile_size: int | None = None,
) -> tuple[T, FitRecord]:
    """Minimise the weighted mean loss, and return the parameters of the epoch with the best validation loss.

    On a CPU, a batch's gradient is accumulated over `tile_size` examples at a time, which is faster.

    Raises:
        FitError: if the loss becomes infinite or NaN.
    """
    return fit_networks(stage, [network], examples, schedule, [rng], on_epoch, tile_size)[0]


@use_full_precision()
def fit_networks[T: Trainable](
    stage: str,
    networks: Sequence[T],
    examples: Examples,
    schedule: Schedule,
    rngs: Sequence[np.random.Generator],
    on_epoch: OnEpoch,
    tile_size: int | None = None,
) -> list[tuple[T, FitRecord]]:
    """Run `fit_network` on networks of one shape, under `jax.vmap`. Each has its own shuffling, rate and last epoch."""
    training_rows = np.flatnonzero(~examples.is_validation)
    validation_rows = np.flatnonzero(examples.is_validation)
    batch_size = min(schedule.batch_size, len(training_rows))
    tile_size = min(tile_size, batch_size) if tile_size and is_on_cpu() else batch_size
    histories = [
        _FitHistory(stage, schedule, rng, network, schedule.learning_rate)
        for rng, network in zip(rngs, networks, strict=True)
    ]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *networks)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(jax.vmap(_ADAM.init), stacked))
    checkpoint = None
    if len(networks) == 1:
        checkpoint = FitCheckpoint.find(stage, networks[0], examples, schedule, rngs[0].bit_generator.state)
    if checkpoint and (saved := checkpoint.load_state((stacked, state, networks[0]))):
        (stacked, state, histories[0].best_network), progress = saved
        histories[0].restore_progress(progress)
    members = histories  # those in `stacked`
    idle_examples = 0
    while running := [index for index, member in enumerate(members) if not member.is_finished]:
        idle_examples += (len(members) - len(running)) * len(training_rows)
        if idle_examples > MAX_IDLE_EXAMPLES:
            stacked, state = _select_networks((stacked, state), running)
            members = [members[index] for index in running]
            idle_examples = 0
            continue

        # Adam's first steps move every weight at once, enough to saturate a tanh permanently, so the rate ramps up.
        is_ramping = not (schedule.constant_rate or members[0].validation_losses)
        ramp_steps = ceil(len(training_rows) / batch_size) if is_ramping else 1
        shuffled_rows = np.stack([member.rng.permutation(training_rows) for member in members])
        training_loss = np.zeros(len(members))
        for block in _iter_blocks(examples, shuffled_rows, batch_size):
            ramp = np.minimum((block.first_step + 1 + np.arange(block.inputs.shape[1])) / ramp_steps, 1)
            rates = np.outer([member.rate for member in members], ramp)
            stacked, state, loss_sum = _run_steps(
                stacked, state, block.inputs, block.weight, rates, block.step_count, tile_size, schedule.max_gradient
            )
            training_loss += np.asarray(loss_sum) / len(training_rows)

        validation_loss = np.zeros(len(members))
        for block in _iter_blocks(examples, validation_rows[None], tile_size):
            validation_loss += np.asarray(_sum_losses(stacked, block.inputs[0], block.weight[0])) / len(validation_rows)
        for index in running:
            members[index].add_epoch(_select_networks(stacked, index), training_loss[index], validation_loss[index])
        if checkpoint:
            [history] = histories
            tree = stacked, state, history.best_network
            checkpoint.save_state(tree, history.get_progress(), force=history.is_finished)
        best_loss = float(np.mean([min(history.validation_losses) for history in histories]))
        on_epoch(stage, len(members[running[0]].validation_losses), schedule.max_epochs, best_loss)
    return [(history.best_network, history.to_record()) for history in histories]


@dataclass
class _FitHistory[T: Trainable]:
    """One network's epochs so far, and the state of its schedule."""

    stage: str
    schedule: Schedule
    rng: np.random.Generator
    best_network: T
    rate: float
    training_losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    loss_at_last_progress: float = np.inf
    stalled_epochs: int = 0

    def add_epoch(self, network: T, training_loss: float, validation_loss: float) -> None:
        if not np.isfinite(training_loss + validation_loss):
            epoch = len(self.validation_losses) + 1
            raise FitError(f"The {self.stage} fit diverged in epoch {epoch}. Lower its learning_rate.")
        if validation_loss < min(self.validation_losses, default=np.inf):
            self.best_network = network
        self.training_losses.append(training_loss)
        self.validation_losses.append(validation_loss)
        if validation_loss < self.loss_at_last_progress - self.schedule.min_delta:
            self.loss_at_last_progress = validation_loss
            self.stalled_epochs = 0
        else:
            self.stalled_epochs += 1
        if self.stalled_epochs == ceil(self.schedule.patience / 2) and not self.schedule.constant_rate:
            self.rate /= 2

    @property
    def is_finished(self) -> bool:
        return len(self.validation_losses) >= self.schedule.max_epochs or self.stalled_epochs >= self.schedule.patience

    def get_progress(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PROGRESS_FIELDS} | {"rng": self.rng.bit_generator.state}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        self.rng.bit_generator.state = progress["rng"]
        for name in PROGRESS_FIELDS:
            setattr(self, name, progress[name])

    def to_record(self) -> FitRecord:
        return FitRecord(
            stage=self.stage,
            validation_losses=tuple(self.validation_losses),
            training_losses=tuple(self.training_losses),
        )


class _Block(NamedTuple):
    """The batches of one compiled call."""

    first_step: int
    step_count: int
    """The steps that are not padding."""
    inputs: NDArray[np.float32]
    """(networks, steps, batch, ...)."""
    weight: NDArray[np.float32]
    """(networks, steps, batch). One normalisation for all batches keeps the gradient unbiased. Padding has zero."""


def _iter_blocks(examples: Examples, rows: NDArray[np.int64], batch_size: int) -> Iterator[_Block]:
    """Yield each network's `rows` (networks, examples) in blocks of one shape, which need a single compilation."""
    row_count = rows.shape[1]
    step_count = ceil(row_count / batch_size)
    block_count = min(step_count, ceil(row_count * examples.inputs[0].nbytes / BLOCK_BYTES))
    block_steps = ceil(step_count / block_count)
    padding = (0, 0), (0, -row_count % (block_steps * batch_size))
    relative_weight = examples.weight[rows] / examples.weight[rows[0]].mean()
    weight = np.pad(relative_weight.astype(np.float32), padding).reshape(len(rows), -1, batch_size)
    rows = np.pad(rows, padding, mode="wrap").reshape(weight.shape)
    for first_step in range(0, step_count, block_steps):
        steps = np.s_[:, first_step : first_step + block_steps]
        inputs = examples.inputs.take(rows[steps], axis=0)
        yield _Block(first_step, min(block_steps, step_count - first_step), inputs, weight[steps])


def _select_networks(stacked: Any, index: int | list[int]) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], stacked)


def _map_networks(function: Callable[..., Any], *stacked: Any) -> Any:
    """Apply `jax.vmap`, except to a single network, whose matrix products are faster without the extra axis."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], stacked)))


def _compute_weighted_loss(network: Trainable, inputs: jax.Array, weight: jax.Array) -> jax.Array:
    return jnp.sum(weight * network.compute_loss(inputs))


@partial(jax.jit, compiler_options=REPRODUCIBLE)
def _sum_losses(networks: Trainable, inputs: jax.Array, weight: jax.Array) -> jax.Array:
    def sum_over_batches(network: Trainable) -> jax.Array:
        return jax.lax.map(lambda batch: _compute_weighted_loss(network, *batch), (inputs, weight)).sum()

    return _map_networks(sum_over_batches, networks)


def _compute_loss_and_gradient[T: Trainable](
    network: T, inputs: jax.Array, weight: jax.Array, tile_size: int
) -> tuple[jax.Array, T]:
    differentiate = partial(jax.value_and_grad(_compute_weighted_loss), network)
    if tile_size == len(inputs):
        return differentiate(inputs, weight)
    if padding := -len(inputs) % tile_size:
        inputs = jnp.concatenate([inputs, inputs[:padding]])
        weight = jnp.pad(weight, (0, padding))
    return optax.microbatch(differentiate, argnums=(0, 1), microbatch_size=tile_size)(inputs, weight)


@partial(jax.jit, static_argnames=("tile_size", "max_gradient"), compiler_options=REPRODUCIBLE)
def _run_steps[T: Trainable](
    networks: T,
    states: optax.OptState,
    inputs: jax.Array,
    weight: jax.Array,
    rates: jax.Array,
    step_count: int,
    tile_size: int,
    max_gradient: float | None,
) -> tuple[T, optax.OptState, jax.Array]:
    """Return the networks and states after the first `step_count` steps of a block, and the sums of their losses."""

    def run_network(network: T, state: optax.OptState, inputs: jax.Array, weight: jax.Array, rates: jax.Array) -> Any:
        def run_step(step: jax.Array, carry: tuple[T, optax.OptState, jax.Array]) -> Any:
            network, state, loss_sum = carry
            loss, gradient = _compute_loss_and_gradient(network, inputs[step], weight[step], tile_size)
            gradient = optax.tree.scale(1 / inputs.shape[1], gradient)
            if max_gradient:
                gradient, _ = optax.clip_by_global_norm(max_gradient).update(gradient, optax.EmptyState())
            directions, state = _ADAM.update(gradient, state)
            return optax.apply_updates(network, optax.tree.scale(-rates[step], directions)), state, loss_sum + loss

        return jax.lax.fori_loop(0, step_count, run_step, (network, state, jnp.zeros(())))

    return _map_networks(run_network, networks, states, inputs, weight, rates)
