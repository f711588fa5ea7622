"""Real worker processes, and a real scheduler on loopback."""

import os
import re
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import uproot
from distributed import Client, LocalCluster
from nano import QCD, assert_same_histograms, build_collisions, build_fileset, get_yield, read_branches, write_nanoaod

from tnad_coffea import DijetProcessor, TnadError, load_model, run, save_model

FILESET = {"qcd": {"files": {str(QCD): {"object_path": "Events", "steps": [[0, 1500]]}}, "metadata": {"xsec": 5}}}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def expected():
    return run(FILESET)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.slow
def test_futures_after_jax_has_started(expected):
    assert_same_histograms(run(FILESET, executor="futures", workers=1, chunksize=400), expected)


def test_a_second_chunk_size_compiles_nothing(expected, caplog):
    with jax.log_compiles():
        assert_same_histograms(run(FILESET, chunksize=701), expected)
        assert not [message for message in caplog.messages if "Compiling" in message]
        jax.jit(lambda x: x + 1)(np.ones(3))
        assert [message for message in caplog.messages if "Compiling" in message]


def test_workers_limit_their_threads_need_no_model_file_and_report_bad_files(client, expected, tmp_path):
    save_model(load_model("search"), tmp_path / "search.tnad")
    processor = DijetProcessor(tmp_path / "search.tnad")
    (tmp_path / "search.tnad").unlink()
    assert_same_histograms(run(FILESET, processor, client=client, chunksize=200), expected)
    limits = client.run(lambda: [os.environ.get(name) for name in ("PJRT_NPROC", "TNAD_OWN_PROCESS")])
    assert ["1", "1"] in limits.values()
    with pytest.raises(TnadError, match="no such file"):
        run(tmp_path / "missing.root", client=client)


def test_the_dask_example(client, capsys):
    root = Path(__file__).parents[2]
    runpy.run_path(root / "processors" / "dask_cluster.py")["main"](root / "datasets.json", client.scheduler.address)
    assert 250 < int(re.search(r"g_ww_narrow_3500: (\d+) with", capsys.readouterr().out)[1]) < 0.01 * 138_000


@pytest.mark.slow
def test_killing_the_client_and_resuming(client, tnad, tmp_path, no_figures):
    path = write_nanoaod(tmp_path / "qcd.root", read_branches(stop=1000), basket=25)
    command = ["run", path, "--model", "search", "--scheduler", client.scheduler.address, "-o", tmp_path / "out"]
    with subprocess.Popen([sys.executable, "-m", "tnad_coffea", *command, "--chunksize", "10"]) as process:
        wait_until(lambda: any(tmp_path.glob("out/.resume/*.tnad-checkpoint")) or process.poll())
        process.kill()
    assert not (tmp_path / "out" / "summary.json").exists()
    assert "Resuming: 1 of 1 files" in tnad(*command)
    tnad("run", path, "--model", "search", "-o", tmp_path / "uninterrupted")
    with (
        uproot.open(tmp_path / "out/histograms.root") as actual,
        uproot.open(tmp_path / "uninterrupted/histograms.root") as uninterrupted,
    ):
        for key in uninterrupted.keys(filter_classname="TH*"):
            np.testing.assert_allclose(actual[key].values(flow=True), uninterrupted[key].values(flow=True), rtol=1e-9)


def test_a_collision_counts_once_on_a_cluster(client, tmp_path):
    files = [write_nanoaod(tmp_path / f"{start}.root", build_collisions(start, start + 120)) for start in (0, 80)]
    results = run(build_fileset(*files), "search", unblind=True, client=client, chunksize=50)
    assert [get_yield(results, step) for step in ("all", "unique")] == [240, 200]


@pytest.mark.slow
def test_killing_a_worker(client, expected):
    worker_pid = next(iter(client.run(os.getpid).values()))
    kill_points = []

    def kill_worker(unit, completed, total):
        if unit == "events" and not kill_points:  # the client submits no more chunks until this returns
            kill_points.append(completed / total)
            os.kill(worker_pid, signal.SIGKILL)

    assert_same_histograms(run(FILESET, client=client, chunksize=100, on_progress=kill_worker), expected)
    assert kill_points == [1 / 15]
    client.wait_for_workers(2)
    assert worker_pid not in client.run(os.getpid).values()
