"""A cell that stays a loop streams, unless it looks beyond its own step."""

import numpy as np
import pytest
import tensorflow as tf
from tf_keras import layers
from tf_keras.src.layers.rnn import legacy_cells

import onnx_rnn
from tests.helpers.arrays import assert_close, values
from tests.helpers.graphs import v1
from tests.helpers.keras_models import chain
from tests.helpers.streams import convert_streaming, streamed

pytestmark = pytest.mark.slow


class WavyCell(layers.Layer):
    """It starts from a state that is not zero."""

    state_size = 4

    def build(self, shape):
        self.kernel = self.add_weight("kernel", (shape[-1] + 4, 4))

    def get_initial_state(self, inputs=None, batch_size=None, dtype=None):
        return tf.fill([batch_size, 4], 0.5)

    def call(self, x, states):
        h = 0.5 * tf.sin(tf.concat([x, states[0]], 1) @ self.kernel)
        return h, [h]


MODELS = {
    "masked": lambda: chain(layers.Masking(), layers.RNN(WavyCell(), return_sequences=True)),
    "after a stride": lambda: chain(layers.Conv1D(2, 3, 2), layers.RNN(WavyCell(), return_sequences=True)),
    "convolutional": lambda: chain(layers.ConvLSTM1D(2, 2, return_sequences=True), shape=(None, 4, 3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_loop_carries_its_states(name, tmp_path):
    model = MODELS[name]()
    converted, x = convert_streaming(model, tmp_path), values(2, 11, *model.input_shape[2:])
    x[0, 2:5] = 0
    assert converted.recurrent_ops == ["Loop" if name == "after a stride" else "Scan"]
    assert_close(np.concatenate(streamed(converted.path, x, [1, 1, 3]), axis=1), model(x))


def test_a_tensorflow_1_cell_takes_the_lengths_within_each_chunk(tmp_path):
    class Cell(legacy_cells.GRUCell):
        def call(self, x, state):
            return [tf.sin(super().call(x, state)[0])] * 2

    x, lengths = values(3, 9, 3), np.int32([7, 2, 0])
    with tf.Graph().as_default() as graph, v1.Session() as session:
        inputs = v1.placeholder(tf.float32, (None, None, 3), "x"), v1.placeholder(tf.int32, (None,), "n")
        y = tf.identity(v1.nn.dynamic_rnn(Cell(4), *inputs, dtype=tf.float32)[0], "y")
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
        (tmp_path / "m.pb").write_bytes(frozen.SerializeToString())
        expected = session.run(y, {inputs: (x, lengths)})
    stream = onnx_rnn.Stream(convert_streaming(tmp_path / "m.pb", tmp_path).path)
    pieces = [stream({"x": x[:, at : at + 3], "n": np.clip(lengths - at, 0, 3)})["y"] for at in (0, 3, 6)]
    assert_close(np.concatenate(pieces, axis=1), expected)


EXTRAS = {
    "its number": lambda steps, t: tf.cast(t > 100_000, tf.float32),
    "the last step": lambda steps, t: steps[-1],
    "another step": lambda steps, t: steps[t // 2],
}


@pytest.mark.parametrize("name", EXTRAS)
def test_a_loop_that_reads_more_than_its_step_is_refused(name, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((None, None, 3), name="x")])
    def model(x):
        steps = tf.transpose(x, [1, 0, 2])

        def step(t, h):
            return t + 1, tf.sin(h + tf.gather(steps, t) + EXTRAS[name](steps, t))

        return tf.while_loop(lambda t, _: t < tf.shape(steps)[0], step, [0, tf.zeros((tf.shape(x)[0], 3))])[1]

    with pytest.raises(onnx_rnn.RefusedError, match="cannot stream"):
        convert_streaming(model, tmp_path)
