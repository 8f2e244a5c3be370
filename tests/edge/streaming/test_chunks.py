"""The gate runs a streaming file in chunks, and catches state that is lost between them."""

import pytest

import onnx_rnn
from onnx_rnn.edge.streaming import states as streaming
from tests.helpers.streams import convert_streaming, speech_model


def test_a_history_that_is_forgotten_is_drift(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming._Editor, "expose_history", lambda *_: None)
    with pytest.raises(onnx_rnn.DriftError, match="in chunks"):
        convert_streaming(speech_model(), tmp_path)
    assert not (tmp_path / "model.onnx").exists()
    replayed = onnx_rnn.verify(tmp_path / "model.unverified.onnx")
    assert replayed.status == "drift" and "in chunks" in replayed.failure
