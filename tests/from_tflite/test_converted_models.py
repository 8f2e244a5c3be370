"""Files as the TFLite converter writes them."""

import keras
import numpy as np
import pytest
import tf_keras
from tf_keras import layers

from onnx_rnn.from_tflite.file.reading import unpack
from onnx_rnn.from_tflite.file.subgraphs import Subgraph
from onnx_rnn.gate.reference import load_reference
from tests.helpers.arrays import assert_all_close
from tests.helpers.conversion import convert
from tests.helpers.tflite import assert_converts_tflite, calls_to, normal, to_tflite

pytestmark = pytest.mark.slow
X = normal(1, 7, 5)
IDS = np.array([[0, 3, 9, 0, 4, 0, 0]], np.float32)


def chain(*stack, shape=X.shape, package=tf_keras):
    return package.Sequential([package.Input(shape[1:], batch_size=shape[0]), *stack])


def assert_is_all_compared(converted):
    assert sorted(load_reference(converted.reference_path).layers) == sorted(layer.name for layer in converted.layers)


def test_a_clip_inside_a_loop_is_kept(tmp_path):
    class Clipped(layers.LSTMCell):
        def _compute_carry_and_output_fused(self, z, c_tm1):
            c, o = super()._compute_carry_and_output_fused(z, c_tm1)
            return tf_keras.backend.clip(c, -0.5, 0.5), o

    converted = assert_converts_tflite(to_tflite(chain(layers.RNN(Clipped(4))), tmp_path), 5 * X)
    assert converted.reasons == ["ONNX's LSTM cannot clip the cell state"]


def test_loops_in_both_directions_with_float16_weights(tmp_path):
    model = chain(
        layers.Bidirectional(layers.LSTM(6, return_sequences=True)),
        layers.GRU(4, go_backwards=True, reset_after=False, recurrent_activation="hard_sigmoid"),
        layers.Dense(3, "softmax"),
    )
    converted = assert_converts_tflite(to_tflite(model, tmp_path, "float16"), X)
    assert converted.recurrent_ops == ["LSTM", "GRU"]
    assert load_reference(converted.reference_path).head_ops == {converted.outputs[0]: ["Softmax"]}
    assert_is_all_compared(converted)


def test_a_fused_lstm_whose_state_is_stored_in_float16(tmp_path):
    path = to_tflite(chain(layers.LSTM(4)), tmp_path, "float16", saved=True)
    assert Subgraph(unpack(path.read_bytes())).with_kind("UNIDIRECTIONAL_SEQUENCE_LSTM")
    assert assert_converts_tflite(path, X).recurrent_ops == ["LSTM"]


def test_masks(tmp_path):
    stack = layers.Embedding(11, 5, mask_zero=True), layers.Bidirectional(layers.LSTM(3, return_sequences=True))
    converted = assert_converts_tflite(to_tflite(chain(*stack, layers.SimpleRNN(4), shape=IDS.shape), tmp_path), IDS)
    assert converted.recurrent_ops == ["LSTM", "RNN"]
    assert_is_all_compared(converted)


def test_unrolled_cells_get_back_the_first_step_that_the_converter_folded(tmp_path):
    stack = [kind(4, return_sequences=True, unroll=True) for kind in (layers.GRU, layers.LSTM, layers.SimpleRNN)]
    converted = assert_converts_tflite(to_tflite(chain(*stack), tmp_path), X)
    assert converted.recurrent_ops == ["GRU", "LSTM", "RNN"]
    assert not {"MatMul", "Tanh", "Sigmoid"} & set(converted.ops)
    assert_is_all_compared(converted)


def test_flex_lists_are_judged_with_litert_ops_in_their_place(tmp_path):
    """No interpreter here runs the file, so Keras is the oracle."""
    stack = keras.layers.LSTM(6, return_sequences=True), keras.layers.GRU(4)
    model = chain(*stack, shape=(None, None, 5), package=keras)
    path = to_tflite(model, tmp_path, flex=True, saved=True)
    assert b"FlexTensorListSetItem" in path.read_bytes()
    converted = convert(path, tmp_path)
    converted.assert_matches(model, normal(3, 9, 5))
    assert (converted.recurrent_ops, converted.report.evidence) == (["LSTM", "GRU"], "cpu-rewritten")


def test_dynamic_quantization_of_tables_convolutions_and_loops(tmp_path):
    model = chain(layers.Embedding(40, 32), layers.Conv1D(24, 2), layers.GRU(24), layers.Dense(48), shape=IDS.shape)
    path = to_tflite(model, tmp_path, "int8")
    converted = convert(path, tmp_path)
    assert (converted.recurrent_ops, converted.report.evidence) == (["GRU"], "cpu-rewritten")
    for near in (calls_to(path)(IDS)[0], model(IDS)):
        assert 1e-5 < np.abs(converted.run(IDS)[0] - near).max() < 0.02


def test_variables_become_states(tmp_path):
    path = to_tflite(chain(layers.GRU(4, stateful=True), layers.Dense(2, name="scores")), tmp_path, saved=True)
    converted, call, state = convert(path, tmp_path), calls_to(path), np.zeros((1, 4), np.float32)
    assert (converted.recurrent_ops, converted.outputs[0]) == (["GRU"], "scores")
    for x in normal(3, *X.shape):
        y, state = converted.run(x, state)
        assert_all_close([y], call(x))


def test_a_loop_of_a_fixed_length_streams(tmp_path):
    model = chain(layers.Conv1D(3, 2, padding="causal"), layers.GRU(4, return_sequences=True), layers.Dense(2))
    path = to_tflite(model, tmp_path)
    converted = convert(path, tmp_path, streaming=True)
    states, steps = [np.zeros(spec.shape, np.float32) for spec in converted.inputs[1:]], []
    for x in np.split(X, [2, 3], axis=1):
        y, *states = converted.run(x, *states)
        steps.append(y)
    assert_all_close([np.concatenate(steps, 1)], calls_to(path)(X))


def test_a_list_written_by_dynamic_update_slice(tmp_path):
    path = to_tflite(
        chain(layers.GRU(4, return_sequences=True)), tmp_path, _experimental_enable_dynamic_update_slice=True
    )
    assert Subgraph(unpack(path.read_bytes()), 2).with_kind("DYNAMIC_UPDATE_SLICE")
    assert assert_converts_tflite(path, X).recurrent_ops == ["GRU"]
