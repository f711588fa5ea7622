"""Speed from files to histograms, and of building the constituents, after checking the outputs."""

import os
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import awkward as ak
import hist
import jax
import numpy as np
import uproot
from coffea import processor
from coffea.nanoevents import NanoAODSchema

from benchmarks import awkward_peer, large_files
from benchmarks.onnx_encoder import export_encoder
from tnad_coffea import Binning, DijetProcessor, jet_constituents, load_model, run
from tnad_coffea.events.layouts import NANO_V15

Row = dict[str, Any]
EVENTS = 1_000_000
UNSKIMMED_FILES = 3
SMALL_FILES = 500
LZMA_REPETITIONS = 3
SCORE_CUTS = (0, 0.3, 1)


def measure_rows() -> list[Row]:
    return [
        *_compare_with_assembled_parts(),
        *_compare_with_reading(),
        *_compare_with_coffea(),
        _compare_constituents(),
    ]


def _measure_cpu_time(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def _build_row(what: str, against: str, ours: float, peer: float, events: int) -> Row:
    return {
        "what": what,
        "against": against,
        "ours": ours / events * 1e6,
        "peer": peer / events * 1e6,
        "unit": "µs an event",
    }


def _compare_with_assembled_parts() -> Iterator[Row]:
    """All times include compilation, and neither includes imports."""
    files, model = large_files.write_zstd_files(EVENTS), load_model("paper")
    jax.clear_caches()
    ours, results = _measure_cpu_time(
        lambda: run(files, DijetProcessor("paper", binning=Binning(score_cuts=SCORE_CUTS)))
    )
    collisions = {"data": {"files": files, "metadata": {"role": "data"}}}
    search_seconds, search_results = _measure_cpu_time(lambda: run(collisions, "search", unblind=True))
    assert len(search_results.dijets["data"]) == search_results.mjj_counts[{"region": "signal_region"}].sum(True).value
    with TemporaryDirectory() as name:
        directory, score = Path(name), model.scoring
        (directory / "encoder.onnx").write_bytes(export_encoder(model.encoder).SerializeToString())
        arrays = {f"tensor_{i}": tensor for i, tensor in enumerate(score.mps.tensors)}
        arrays |= {"x": np.zeros((1, len(score.low))), "low": score.low, "span": score.span, "cuts": SCORE_CUTS}
        np.savez(directory / "given.npz", feature_map=score.feature_map, **arrays)
        script = Path(__file__).with_name("peer_processor.py")
        subprocess.run([os.environ["TN4ML_PYTHON"], script, directory, *files], check=True)
        peer = dict(np.load(directory / "out.npz"))
    actual = results.models["paper"].score_cuts[sum, sum, :, :].values()
    assert np.abs(actual - peer["mjj"]).sum() < 1e-3 * actual.sum()  # events within rounding of a bin's edge
    against = "awkward operations, ONNX Runtime and tn4ml in a coffea processor"
    yield _build_row("files to histograms, `paper`, ZSTD", against, ours, float(peer["seconds"]), EVENTS)
    what = "files to histograms and the dijet table, `search`, ZSTD, as collision data"
    yield _build_row(what, against, search_seconds, float(peer["seconds"]), EVENTS)


def _compare_with_coffea() -> Iterator[Row]:
    """The peer selects, gathers the constituents and fills m_jj. It scores nothing."""

    def fill_mjj(events: ak.Array) -> dict[str, hist.Hist]:
        selected, mjj, _ = awkward_peer.select_dijets(events)
        return {"mjj": hist.Hist.new.Reg(256, 1200, 14_000).Weight().fill(mjj, weight=selected.genWeight)}

    executor = processor.IterativeExecutor(status=False, compression=None)
    runner = processor.Runner(executor, schema=NanoAODSchema, metadata_cache={})
    cases = {
        "unskimmed files of 1,500 branches": large_files.write_unskimmed_files(UNSKIMMED_FILES),
        f"{SMALL_FILES} files of {large_files.SMALL_FILE_EVENTS} events": large_files.write_small_files(SMALL_FILES),
    }
    for what, files in cases.items():
        ours, results = _measure_cpu_time(partial(run, files, "search"))
        with warnings.catch_warnings(action="ignore"):
            peer, output = _measure_cpu_time(partial(runner, {"qcd": files}, fill_mjj, treename="Events"))
        np.testing.assert_allclose(results.mjj_counts.sum(True).value, output["mjj"].sum(True).value, rtol=1e-3)
        event_count = results.cutflow_counts["events", "all"].value
        yield _build_row(f"{what}, `search`", "a coffea processor with no model", ours, peer, event_count)


def _compare_with_reading() -> Iterator[Row]:
    def read_branches(files: list[str]) -> int:
        return sum(len(uproot.open(path)["Events"].arrays([*NANO_V15.branches, "genWeight"])) for path in files)

    files = large_files.list_lzma_files()
    run(files[0], ["search", "paper"])  # compiles both
    # Interleaved, so that a change in the machine's load affects all three equally.
    seconds = dict.fromkeys(("read", "paper", "search"), 0.0)
    events = 0
    for _ in range(LZMA_REPETITIONS):
        duration, event_count = _measure_cpu_time(partial(read_branches, files))
        seconds["read"] += duration
        events += event_count
        for model in ("paper", "search"):
            duration, results = _measure_cpu_time(partial(run, files, model))
            seconds[model] += duration
            assert results.cutflow_counts["events", "all"].value == event_count
    for model in ("paper", "search"):
        against = "only reading the needed branches with uproot"
        yield _build_row(f"files to histograms, `{model}`, LZMA", against, seconds[model], seconds["read"], events)


def _compare_constituents() -> Row:
    events, index = large_files.read_dijet_events()
    functions = jet_constituents, awkward_peer.gather_constituents
    ours, peer = (function(events, index) for function in functions)
    assert np.isclose(ours, peer, atol=1e-5).all(axis=(2, 3)).mean() > 0.999  # float32 moves a few across ΔR = 0.8
    seconds = [[_measure_cpu_time(lambda: function(events, index))[0] for function in functions] for _ in range(5)]  # noqa: B023
    return _build_row("constituents", "awkward operations", *np.min(seconds, axis=0), len(events))
