"""Translators with a layer that stays a loop, in the encoder or in the decoder."""

import onnx
import pytest
import tensorflow as tf
from tf_keras import layers

import onnx_rnn
from tests.helpers.conversion import convert
from tests.helpers.onnx_files import recurrent_ops
from tests.helpers.translators import TOKENS, around, assert_decodes, dot, translator

pytestmark = pytest.mark.slow


class AttendingCell(layers.Layer):
    """A GRU that attends to the source before each step, and works the keys out anew each time."""

    state_size = 6

    def __init__(self):
        super().__init__()
        self.gru, self.keys = layers.GRUCell(6), layers.Dense(6, name="keys")

    def build(self, _):
        self.gru.build((None, 10))
        self.keys.build((None, 6))
        self.built = True

    def call(self, x, states, constants):
        (memory,) = constants
        weights = tf.nn.softmax(tf.matmul(self.keys(memory), states[0][:, :, None]), 1)
        return self.gru(tf.concat([x, tf.reduce_sum(weights * memory, 1)], -1), states)


def attending(y, memory, h):
    return layers.RNN(AttendingCell(), return_sequences=True)(y, initial_state=h, constants=memory)


def test_attention_inside_a_cell_has_its_keys_in_the_encoder(tmp_path):
    converted = assert_decodes(around(lambda *given: layers.Dense(TOKENS, "softmax")(attending(*given))), tmp_path)
    encoder, step = (str(onnx.load(path).graph) for path in converted.decoder_paths)
    assert 'op_type: "Scan"' in step and "keys" in encoder and "keys" not in step


def test_loops_of_a_fixed_length_are_refused_with_the_shapes_that_work(tmp_path):
    model = translator(cell="GRU", attend=dot, masked=True, lengths=(6, 6), recurrent_activation="softmax")
    with pytest.raises(onnx_rnn.RefusedError, match="source=batch,source_time --shape target=batch,target_time"):
        convert(model, tmp_path, decoder="target")
    converted = assert_decodes(
        model, tmp_path, shape={name: ["batch", f"{name}_time"] for name in ("source", "target")}
    )
    assert converted.recurrent_ops == ["Scan", "Scan"]
    assert [recurrent_ops(path) for path in converted.decoder_paths] == [["Scan"], ["Scan"]]


def test_a_loop_does_not_let_a_look_ahead_through(tmp_path):
    model = around(lambda y, memory, h: layers.Conv1D(TOKENS, 3, padding="same")(attending(y, memory, h)))
    with pytest.raises(onnx_rnn.RefusedError, match="cannot decode"):
        convert(model, tmp_path, decoder="target")
