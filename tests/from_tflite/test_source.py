"""A TFLite file is a source for every command, and its reference owes nothing to its translation."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import onnx_rnn
from onnx_rnn.from_tflite.translation import ops
from tests.helpers.arrays import assert_all_close
from tests.helpers.conversion import convert
from tests.helpers.tflite import Builder, assert_converts_tflite, calls_to, fused_lstm, normal

pytestmark = pytest.mark.slow
X = normal(2, 7, 5)


def test_a_mistake_in_the_translation_is_drift(tmp_path, monkeypatch):
    builder = Builder(*X.shape)
    y = builder.op("SIN", [builder.lstm(0, 4)], [builder.tensor([2, 7, 4])])
    monkeypatch.setitem(ops.RULES, "SIN", lambda options, x: tf.tanh(x))
    with pytest.raises(onnx_rnn.DriftError):
        convert(builder.save(tmp_path, *y), tmp_path)


def test_inspect_and_weights(tmp_path):
    path = fused_lstm(tmp_path, cellClip=10).rename(tmp_path / "no_extension")
    found = onnx_rnn.inspect(path)
    assert (found.format, found.is_ready, str(found.inputs[0])) == ("TFLite", True, "x float32[2, 7, 5]")
    assert [(one.origin, one.units, one.becomes) for one in found.layers] == [
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", 4, "LSTM")
    ]
    onnx_rnn.weights(path, tmp_path / "weights.npz", layout="keras")
    layer = tf.keras.layers.LSTM(4, return_sequences=True)
    layer.build(X.shape)
    stored = np.load(tmp_path / "weights.npz")
    layer.set_weights([stored[f"lstm/forward/{name}"] for name in ("kernel", "recurrent_kernel", "bias")])
    assert_all_close([layer(X).numpy()], calls_to(path)(X))


def test_record_verify_and_compare(tmp_path):
    path = fused_lstm(tmp_path)
    model = convert(path, tmp_path, targets=["openvino"]).path
    recorded = onnx_rnn.record(path, tmp_path / "recorded.npz")
    assert (recorded.evidence, recorded.layers) == ("cpu-original", ["lstm"])
    assert onnx_rnn.verify(model, reference=recorded.path).passed
    assert onnx_rnn.verify(model, source=path).passed
    assert onnx_rnn.compare(path, model).same
    (tmp_path / "other").mkdir()
    other = fused_lstm(tmp_path / "other", form={"bias": 0.1})
    assert not onnx_rnn.verify(model, source=other).passed
    assert not onnx_rnn.compare(path, other).same


def test_rewrite_writes_a_saved_model_and_no_keras_file(tmp_path):
    path = fused_lstm(tmp_path)
    with pytest.raises(onnx_rnn.RefusedError, match="--to saved-model"):
        onnx_rnn.rewrite(path, tmp_path / "model.keras")
    written = tf.saved_model.load(onnx_rnn.rewrite(path, tmp_path / "saved").path)
    assert_all_close([written.signatures["serving_default"](x=tf.constant(X))["y"].numpy()], calls_to(path)(X))


def test_one_of_several_signatures(tmp_path):
    builder = Builder(*X.shape)
    y = builder.lstm(0, 4)
    second = builder.subgraph()
    second.inputs = [builder.tensor(X.shape)]
    second.outputs = [builder.lstm(0, 3)]
    builder.model.signatureDefs = [
        schema.SignatureDefT([schema.TensorMapT("audio", 0)], [schema.TensorMapT(f"{key}d", output)], key, index)
        for index, (key, output) in enumerate([("encode", y), ("decode", second.outputs[0])])
    ]
    path = builder.save(tmp_path, y)
    with pytest.raises(onnx_rnn.RefusedError, match="Choose one with --signature"):
        convert(path, tmp_path)
    assert onnx_rnn.inspect(path).command.endswith("--signature encode")
    assert assert_converts_tflite(path, X, signature="encode").outputs == ["encoded"]
    decoder = convert(path, tmp_path, signature="decode")
    assert (decoder.inputs[0].name, decoder.outputs, decoder.run(X)[0].shape) == ("audio", ["decoded"], (2, 7, 3))


def test_one_tensor_keeps_each_name_that_the_signature_gives_it(tmp_path):
    builder = Builder(*X.shape)
    y = builder.lstm(0, 4)
    names = [schema.TensorMapT(name, y) for name in ("scores", "features")]
    builder.model.signatureDefs = [schema.SignatureDefT([schema.TensorMapT("audio", 0)], names, "serving_default")]
    assert assert_converts_tflite(builder.save(tmp_path, y, y), X).outputs == ["scores", "features"]


def test_a_variable_that_another_signature_changes_is_a_precondition(tmp_path):
    module = tf.Module()
    module.offset = tf.Variable(normal(5), name="offset")
    calls = {"shift": lambda x: x + module.offset, "adapt": lambda x: module.offset.assign(x[0, 0])}
    signatures = {key: tf.function(call).get_concrete_function(tf.TensorSpec(X.shape)) for key, call in calls.items()}
    tf.saved_model.save(module, tmp_path / "saved", signatures)
    (path := tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(f"{tmp_path}/saved").convert())
    converted = convert(path, tmp_path, signature="shift")
    converted.assert_gives([X + normal(5)], X)
    assert [note.kind for note in converted.notes if "'adapt' changes" in note.text] == ["precondition"]
