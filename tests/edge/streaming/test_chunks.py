"""The gate runs a streaming file in chunks, and catches state that is lost between them."""

from dataclasses import replace

import pytest

import onnx_rnn
from onnx_rnn.edge.streaming import states as streaming
from onnx_rnn.gate.reference import load_reference, save_reference
from tests.helpers.commands import said
from tests.helpers.streams import convert_streaming, speech_model


@pytest.mark.slow
def test_a_history_that_is_forgotten_is_drift(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming._Editor, "expose_history", lambda *_: None)
    with pytest.raises(onnx_rnn.DriftError, match="in chunks"):
        convert_streaming(speech_model(), tmp_path)
    assert not (tmp_path / "model.onnx").exists()
    replayed = onnx_rnn.verify(tmp_path / "model.unverified.onnx")
    assert replayed.status == "drift" and "in chunks" in replayed.failure


@pytest.mark.slow
def test_a_probe_of_one_step_does_not_count_as_a_test_of_chunks(tmp_path):
    converted = convert_streaming(speech_model(), tmp_path)
    reference = load_reference(converted.reference_path)
    short = [probe for probe in reference.probes if probe.inputs["x"].shape[1] == 1]
    save_reference(replace(reference, probes=short), converted.reference_path)
    report = onnx_rnn.verify(converted.path)
    assert [result.probe for result in report.results] == [probe.name for probe in short]
    assert "running in chunks is not tested" in said(report, "warning")
