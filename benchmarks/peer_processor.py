"""The `paper` model from parts that a user could assemble: awkward operations, ONNX Runtime and tn4ml under `jit`.

Runs in tn4ml's environment: `peer_processor.py DIRECTORY FILE...`, where DIRECTORY has encoder.onnx and given.npz.
It omits the calibration, the cutflow and all histograms but one.
"""

import sys
import time
import warnings
from pathlib import Path
from typing import Any

import awkward as ak
import hist
import jax.numpy as jnp
import numpy as np
import onnxruntime
from awkward_peer import select_dijets
from coffea import processor
from coffea.nanoevents import NanoAODSchema
from tn4ml_worker import _build_model, _build_scorer

ENCODER_BATCH, MPS_BATCH = 256, 512  # the fastest of those tried


def main(directory: Path, files: list[str]) -> None:
    start, given = time.process_time(), dict(np.load(directory / "given.npz"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    encoder = onnxruntime.InferenceSession(directory / "encoder.onnx", options)
    mps = _build_scorer(_build_model(given, jnp.float32), given)

    def process(events: ak.Array) -> dict[str, Any]:
        events, mjj, constituents = select_dijets(events)
        x = constituents.reshape(-1, 100, 3)
        batches = range(0, len(x), ENCODER_BATCH)
        latent = np.concatenate([encoder.run(None, {"jets": x[i : i + ENCODER_BATCH]})[0] for i in batches])
        sites = (latent.reshape(len(x) // 2, -1) - given["low"]) / given["span"]
        padded = np.pad(sites, ((0, -len(sites) % MPS_BATCH), (0, 0))).reshape(-1, MPS_BATCH, sites.shape[1])
        score = np.concatenate([mps(batch) for batch in padded])[: len(sites)]
        spectra = hist.Hist.new.Var([*given["cuts"], np.inf]).Reg(256, 1200, 14_000).Weight()
        return {"mjj": spectra.fill(score, mjj, weight=events.genWeight)}

    # Without compression the processor is not pickled, so it keeps its session and its compiled MPS between chunks.
    executor = processor.IterativeExecutor(status=False, compression=None)
    runner = processor.Runner(executor, schema=NanoAODSchema, chunksize=25_000, processor_compression=None)
    with warnings.catch_warnings(action="ignore"):
        result = runner({"qcd": files}, processor_instance=process, treename="Events")
    np.savez(directory / "out.npz", mjj=result["mjj"].values(), seconds=time.process_time() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
