"""What a GPU gains, and that it costs nothing where it gains nothing. Times are wall time.

TNAD_REFERENCE_DATA=... python -m benchmarks.gpu [scoring | training | runs]...

It needs JAX for the GPU, PyTorch and tn4ml in one environment.
"""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import large_files
from tnad_coffea import jet_constituents, load_model
from tnad_coffea.models.components import encode_and_score
from tnad_coffea.models.conv_encoder import ConvEncoder

SCORED_EVENTS = 2**19
PEER_BATCH_SIZES = (2**13, 2**15, 2**17)
TRAINING_EVENTS = 500_000
RUN_EVENTS = 1_000_000
SCHEDULES = "[paper.autoencoder]\nmax_epochs = 2\n[paper.mps]\nmax_epochs = 2\n"
TRAINING_SCRIPT = """
import sys, time, tnad_coffea as tnad
output, config, event_count, *files = sys.argv[1:]
times = {}
record_time = lambda stage, *_: times.setdefault(stage, []).append(time.perf_counter())
tnad.train(files, recipe="paper", output=output, config=config, max_events=int(event_count), on_epoch=record_time)
print(*(last - first for first, last in times.values()))
"""
HIDDEN_GPU = {"JAX_PLATFORMS": "cpu"}


def measure_seconds(function: Callable[[], Any]) -> float:
    function()
    return min(timeit.repeat(function, number=1, repeat=3))


def build_torch_encoder(encoder: ConvEncoder) -> Callable[[np.ndarray], Any]:
    """Return the same layers in eager PyTorch, at full float32 precision. The latents stay on the GPU."""
    import torch
    from torch.nn import functional

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    weights = jax.tree.map(lambda leaf: torch.tensor(np.array(leaf), device="cuda"), encoder)

    @torch.inference_mode()
    def encode_jets(jets: np.ndarray) -> Any:
        x = ((torch.from_numpy(jets).cuda() - weights.mean) / weights.std).mT
        for layer in weights.convolutions:
            x = functional.elu(functional.conv1d(x, layer.weight.permute(1, 2, 0), layer.bias))
        x = functional.avg_pool1d(x, 2).flatten(1)
        for layer, activation in zip(weights.dense, (functional.elu, functional.elu, torch.tanh), strict=True):
            x = activation(functional.linear(x, layer.weight, layer.bias))
        return x

    return encode_jets


def measure_scoring() -> None:
    from benchmarks.tn4ml_worker import _build_model, _build_scorer

    model = load_model("paper")
    events = np.resize(jet_constituents(*large_files.read_dijet_events()), (SCORED_EVENTS, 2, 100, 3))
    scoring = model.scoring
    inputs = {f"tensor_{index}": tensor for index, tensor in enumerate(scoring.mps.tensors)}
    inputs |= {"x": np.zeros((1, len(scoring.low))), "feature_map": scoring.feature_map}
    encode_jets = build_torch_encoder(model.encoder)
    score_sites = _build_scorer(_build_model(inputs, jnp.float32), inputs)

    @jax.default_matmul_precision("highest")
    def run_peer(batch_size: int) -> np.ndarray:
        scores = []
        for batch in np.split(events, SCORED_EVENTS // batch_size):
            latent = jnp.from_dlpack(encode_jets(batch.reshape(-1, 100, 3)).reshape(batch_size, -1))
            scores.append(score_sites((latent - scoring.low) / scoring.span))
        return np.concatenate(scores)

    def run_ours() -> np.ndarray:
        return encode_and_score(model.encoder, scoring, events)[1]

    def copy_events(batch_size: int) -> None:
        jax.block_until_ready([jax.device_put(batch) for batch in np.split(events, SCORED_EVENTS // batch_size)])

    with jax.default_device("cpu"):
        expected = model.scoring(model.encoder(events[:10_000].reshape(-1, 100, 3)).reshape(10_000, 2, -1))
    for name, scores in (("ours", run_ours()), ("the peer's", run_peer(PEER_BATCH_SIZES[0]))):
        print(f"99.9% of {name} are within {np.quantile(np.abs(scores[:10_000] - expected), 0.999):.1e} of the CPU's")
    seconds = {
        "ours": measure_seconds(run_ours),
        "PyTorch and tn4ml": min(measure_seconds(lambda size=size: run_peer(size)) for size in PEER_BATCH_SIZES),
        "the copy alone": min(measure_seconds(lambda size=size: copy_events(size)) for size in PEER_BATCH_SIZES),
    }
    for name, value in seconds.items():
        print(f"constituents to `paper` scores, {name}: {value / SCORED_EVENTS * 1e6:.3f} µs an event")


def measure_training() -> None:
    """The second epoch of each stage is timed. The CPU gets a tenth of the events, and its times are scaled up."""
    files = large_files.write_zstd_files(RUN_EVENTS)
    with TemporaryDirectory() as name:
        config = Path(name, "config.toml")
        config.write_text(SCHEDULES)
        for label, fraction, environment in (("GPU", 1, {}), ("GPU again", 1, {}), ("CPU", 0.1, HIDDEN_GPU)):
            arguments = [Path(name, label), config, str(int(fraction * TRAINING_EVENTS))]
            command = [sys.executable, "-c", TRAINING_SCRIPT, *arguments, *files[: int(fraction * len(files))]]
            output = subprocess.check_output(command, env=os.environ | environment, text=True)
            autoencoder, mps = (float(seconds) / fraction for seconds in output.split())
            print(f"an epoch over a million jets, {label}: autoencoder {autoencoder:.1f} s, MPS {mps:.1f} s")
        print("the two GPU files are equal:", Path(name, "GPU").read_bytes() == Path(name, "GPU again").read_bytes())


def measure_runs() -> None:
    files = large_files.write_zstd_files(RUN_EVENTS)
    cases = {
        "the sample, `search`": [],
        "the sample, `paper`": ["--model", "paper"],
        "a million, `paper`": [*files, "--model", "paper"],
        "a million, `search`, 16 workers": [*files, "--workers", "16"],
        "a million, `paper`, 16 workers": [*files, "--workers", "16", "--model", "paper"],
    }
    print("| `tnad run`, seconds | GPU hidden | GPU visible |\n| --- | --- | --- |")
    with TemporaryDirectory() as name:
        command = [sys.executable, "-m", "tnad_coffea", "run", "-o", name]
        subprocess.run([*command, "--model", "search", "--model", "paper"], check=True, capture_output=True)
        for label, arguments in cases.items():
            cells = []
            for environment in (HIDDEN_GPU, {}):
                start = time.perf_counter()
                subprocess.run([*command, *arguments], env=os.environ | environment, check=True, capture_output=True)
                cells.append(f"{time.perf_counter() - start:.1f}")
            print(f"| {label} |", " | ".join(cells), "|", flush=True)


MEASUREMENTS = {"runs": measure_runs, "training": measure_training, "scoring": measure_scoring}

if __name__ == "__main__":
    for measurement in sys.argv[1:] or MEASUREMENTS:
        MEASUREMENTS[measurement]()
