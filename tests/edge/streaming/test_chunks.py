"""The gate runs a streaming file in chunks, and catches state that is lost between them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper, numpy_helper
from tf_keras import layers

import onnx_rnn
from onnx_rnn.edge.streaming import states as streaming
from onnx_rnn.gate.reference import load_reference, save_reference
from tests.helpers.arrays import values
from tests.helpers.commands import said
from tests.helpers.keras_models import chain
from tests.helpers.onnx_files import edit_model, replacing_in_metadata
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


def verify_changed(converted, change, folder, **keywords):
    edit_model(path := shutil.copyfile(converted.path, folder / "changed.onnx"), change)
    return onnx_rnn.verify(path, converted.reference_path, **keywords)


def recomputed(model, output, op, *inputs):
    """Let `op` give the output. Its old value gets the name "old"."""
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["old" if name == output else name for name in names]
    model.graph.node.append(helper.make_node(op, inputs, [output]))


CARRIED = ["pool_position", "pool_pending", "started", "join_position", "join_pending"]
CARRIED += ["strided_position", "strided_pending", "lower_h", "upper_h"]


@pytest.mark.slow
@pytest.mark.parametrize("state", CARRIED)
def test_any_state_that_is_not_updated_fails(state, delayed, tmp_path):
    assert {spec.name for spec in delayed[1].inputs} == {"x", "flush_in", *(f"{name}_in" for name in CARRIED)}
    report = verify_changed(delayed[1], lambda m: recomputed(m, f"{state}_out", "Identity", f"{state}_in"), tmp_path)
    assert not report.passed and "in chunks" in report.failure


@pytest.mark.slow
def test_a_stream_that_flushes_by_itself_is_drift(delayed, tmp_path):
    report = verify_changed(delayed[1], lambda model: recomputed(model, "flush_out", "Cos", "flush_in"), tmp_path)
    assert report.status == "drift" and "in chunks" in report.failure


@pytest.mark.slow
def test_a_delay_that_is_understated_is_drift(delayed, tmp_path):
    report = verify_changed(delayed[1], replacing_in_metadata('"delay": 1', '"delay": 0'), tmp_path)
    assert report.status == "drift" and "holds back 1 steps" in report.failure


@pytest.mark.slow
def test_chunks_must_match_the_reference_and_not_only_the_whole_run(delayed, tmp_path):
    def two_errors(model):
        """The whole run is off by 0.007, and later chunks by as much again."""
        model.graph.initializer.append(numpy_helper.from_array(np.float32(0.007), "error"))
        model.graph.node.append(helper.make_node("Mul", ["started_in", "error"], ["later_error"]))
        recomputed(model, "upper", "Sum", "old", "error", "later_error")

    report = verify_changed(delayed[1], two_errors, tmp_path, atol=0.01, rtol=0)
    assert report.status == "drift" and "in chunks" in report.failure and "off by 0.014" in report.failure


@pytest.mark.slow
def test_a_look_ahead_that_no_probe_outlasts_is_unverified_until_data_does(tmp_path):
    model = chain(layers.Conv1D(2, 3, padding="same", dilation_rate=500), layers.GRU(2, return_sequences=True))
    with pytest.raises(onnx_rnn.UnverifiedError, match="--data of at least 502 steps"):
        convert_streaming(model, tmp_path)
    assert convert_streaming(model, tmp_path, data=values(1, 1100, 3)).report.passed
