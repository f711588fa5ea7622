"""Exported graphs under ONNX Runtime, against the models themselves."""

import numpy as np
import onnxruntime
import pytest
from nano import GRAVITON, QCD, load_events

import tnad_coffea as tnad
from tnad_coffea.events.dijets import select_dijets

EVENT_COUNT = 60


@pytest.mark.parametrize("name", ["search", "paper"])
@pytest.mark.slow
def test_onnx_runtime_gives_the_scores_and_tails(name, request, tmp_path):
    model = request.getfixturevalue(name).model
    tnad.export_onnx(name, tmp_path / "model.onnx", batch_size=EVENT_COUNT)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for path in (QCD, GRAVITON):
        dijets = select_dijets(load_events(path, entry_stop=300), tnad.Selection())
        constituents, mjj = dijets.constituents[:EVENT_COUNT], dijets.mjj[:EVENT_COUNT]
        expected = model(constituents, mjj, np.zeros(EVENT_COUNT))
        inputs = {"latents": expected.latent} if name == "search" else {"constituents": constituents}
        score, tail = session.run(None, inputs | {"mjj": mjj.astype(np.float32)})
        np.testing.assert_allclose(score, expected.score, atol=1e-3)
        np.testing.assert_allclose(tail, expected.tail, rtol=1e-3, atol=1e-30)


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "notes.onnx").write_text("notes on tnad_coffea")
    with pytest.raises(tnad.TnadError, match="was not written by export_onnx"):
        tnad.export_onnx("search", tmp_path / "notes.onnx")
    assert (tmp_path / "notes.onnx").read_text() == "notes on tnad_coffea"
