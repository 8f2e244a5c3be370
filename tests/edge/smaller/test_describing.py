"""After `optimize`, the metadata still says where each layer is, and the gate finds the layers by it."""

import numpy as np
import pytest
from tf_keras import layers

import onnx_rnn
from onnx_rnn.edge.smaller.trials import Trials
from onnx_rnn.onnx_file.file import OnnxFile
from tests.helpers.arrays import padded_sequences
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain, predict, sequences
from tests.helpers.onnx_files import run_onnx
from tests.helpers.streams import convert_streaming, in_chunks, speech_model, streamed

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def every_change_is_faster(monkeypatch):
    monkeypatch.setattr(Trials, "latencies", lambda self, models: [2.0, 1.0])


def described(path):
    """The op of each layer, after checking that its node and its tensors are in the file."""
    file = OnnxFile(path)
    ops, stored = {n.name: n.op_type for n in file.proto.graph.node}, {t.name for t in file.proto.graph.initializer}
    for layer in file.described_layers:
        assert ops[layer.node] == layer.op_type and set(layer.tensors.values()) <= stored
    assert set(file.metadata.rewritten) <= set(ops)
    return [layer.op_type for layer in file.described_layers]


@pytest.mark.parametrize("targets", [[], ["tract"]], ids=["canonical", "rewritten"])
def test_masked_layers_are_still_compared_step_by_step(tmp_path, targets):
    both = layers.Bidirectional(sequences(layers.GRU, 5))
    model, x = chain(layers.Masking(), both, layers.GRU(4, reset_after=False)), padded_sequences()
    converted = convert(model, tmp_path, targets=targets)
    result = onnx_rnn.optimize(converted.path, tmp_path / "fast.onnx", atol=0.2)
    assert described(result.path) == ["Scan"] * 3 and onnx_rnn.verify(result.path).passed
    report = onnx_rnn.verify(result.path, reference=converted.reference_path, atol=0.2)
    errors = {one.name: one.max_error for one in report.results[0].comparisons if one.kind == "layer"}
    assert errors.keys() == {layer.name for layer in converted.layers} and 0 < max(errors.values()) < 0.05
    np.testing.assert_allclose(run_onnx(result.path, x)[0], predict(model, x)[0], atol=0.05)


def test_a_stream_carries_its_state_in_each_form(tmp_path):
    model, x = speech_model(), np.random.default_rng(0).normal(size=(2, 9, 3)).astype(np.float32)
    path = convert_streaming(model, tmp_path).path
    fast = onnx_rnn.optimize(path, tmp_path / "fast.onnx", atol=0.1).path
    assert described(fast) == ["DynamicQuantizeLSTM", "Scan"] and onnx_rnn.verify(fast).passed
    np.testing.assert_allclose(np.concatenate(in_chunks(fast, x), 1), predict(model, x)[0], atol=0.03)


def test_chunks_that_give_no_step_leave_an_int8_state_alone(tmp_path, delayed):
    (model, converted), x = delayed, np.random.default_rng(0).normal(size=(2, 13, 3)).astype(np.float32)
    fast = onnx_rnn.optimize(converted.path, tmp_path / "fast.onnx", atol=0.2).path
    assert described(fast) == ["Scan", "Scan"]
    np.testing.assert_allclose(np.concatenate(streamed(fast, x, [1]), 1), predict(model, x)[0], atol=0.05)


def test_weights_that_are_stored_in_fewer_bits_are_no_longer_listed(tmp_path):
    path = convert(chain(layers.GRU(24)), tmp_path).path
    small = onnx_rnn.optimize(path, tmp_path / "small.onnx", goal="size", atol=0.5).path
    assert described(small) == ["GRU"] and set(OnnxFile(small).described_layers[0].tensors) == {"B"}
