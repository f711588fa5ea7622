"""The choice of device and of batch size. A GPU is imitated, since CI has none."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from tnad_coffea.execution.engine import MIN_GPU_EVENTS, Engine
from tnad_coffea.execution.executors import FuturesExecutor, IterativeExecutor
from tnad_coffea.models import autoencoder, batching, conv_encoder, devices, model
from tnad_coffea.models.devices import MEMORY_VARIABLES, is_on_cpu, prefer_cpu
from tnad_coffea.process import OWN_PROCESS_VARIABLE


@pytest.fixture
def imitated_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.delenv(OWN_PROCESS_VARIABLE, raising=False)
    assert not any(module.is_on_cpu() for module in (autoencoder, batching, conv_encoder, model))


def test_a_gpu_gets_large_batches_at_full_precision(imitated_gpu):
    calls = []

    def record_call(_, batch):
        calls.append((len(batch), "HIGHEST" in str(jax.make_jaxpr(lambda x: x @ x.T)(batch))))
        return batch

    batching.apply_in_batches(record_call, None, np.ones((3, 2), np.float32), 4)
    with prefer_cpu():
        batching.apply_in_batches(record_call, None, np.ones((3, 2), np.float32), 4)
    assert calls == [(4 * batching.GPU_BATCH_FACTOR, True), (4, False)]


def test_the_gpu_path_gives_the_cpus_scores(paper, search, imitated_gpu, monkeypatch):
    monkeypatch.setattr(batching, "GPU_BATCH_FACTOR", 1)
    jets = np.random.default_rng(0).random((50, 2, 100, 3), np.float32) * (np.arange(100) < 40)[:, None]
    arguments = jets.astype(np.float32), np.full(50, 2000.0), np.ones(50)
    with prefer_cpu():
        expected = paper.model(*arguments)
    assert paper.model._stays_on_device
    assert not search.model._stays_on_device
    for actual, values in zip(paper.model(*arguments), expected, strict=True):
        np.testing.assert_allclose(actual, values, rtol=1e-3, atol=1e-4)


def test_both_forms_of_the_chamfer_distance_have_one_gradient(imitated_gpu):
    a, b = jax.numpy.array(np.random.default_rng(0).random((2, 3, 100, 4)))
    a = a.at[:, 60:].set(0)
    compute_gradient = jax.value_and_grad(lambda b: autoencoder.compute_chamfer_distance(a, b).sum())
    with prefer_cpu():
        expected = compute_gradient(b)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), compute_gradient(b), expected)


def test_only_a_large_job_in_one_process_may_use_the_gpu():
    single, pool = (Engine(x, None, False, print) for x in (IterativeExecutor(), FuturesExecutor(None, 16)))
    assert single._may_use_gpu(MIN_GPU_EVENTS)
    assert not single._may_use_gpu(MIN_GPU_EVENTS - 1)
    assert not pool._may_use_gpu(100 * MIN_GPU_EVENTS)


def test_the_users_device_takes_precedence(imitated_gpu):
    with jax.default_device("gpu"), prefer_cpu():
        assert not is_on_cpu()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "false None"),
        ({OWN_PROCESS_VARIABLE: "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true cpu"),
        ({OWN_PROCESS_VARIABLE: "1", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5", "JAX_PLATFORMS": "cuda"}, "None cuda"),
    ],
)
def test_the_users_environment_takes_precedence(environment, expected):
    script = f"""import os, jax, {devices.__name__} as devices
with devices.prefer_cpu():
    print(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"), jax.config.jax_platforms)"""
    names = (*MEMORY_VARIABLES, OWN_PROCESS_VARIABLE, "JAX_PLATFORMS")
    inherited = {name: value for name, value in os.environ.items() if name not in names}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=inherited | environment, text=True)
        == f"{expected}\n"
    )
