"""A source for each kind of cell, and the layouts that cannot hold it, for the tests of `weights` and `layouts`."""

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import onnx_rnn
from tests.helpers.arrays import SEQUENCES
from tests.helpers.graphs import v1

L = tf_keras.layers
KERAS_SOURCES = {
    "lstm": lambda: L.LSTM(4, return_sequences=True),
    "gru_after": lambda: L.GRU(5, return_sequences=True),
    "hard_lstm": lambda: L.LSTM(4, recurrent_activation="hard_sigmoid", activation="softsign", return_sequences=True),
    "relu_rnn": lambda: L.SimpleRNN(5, activation="relu", return_sequences=True),
    "bidirectional": lambda: L.Bidirectional(L.GRU(4, return_sequences=True)),
}
TF1_SOURCES = {
    "tf1_lstm": lambda: legacy_cells.LSTMCell(4),
    "tf1_gru": lambda: legacy_cells.GRUCell(5),
    "peepholes": lambda: legacy_cells.LSTMCell(4, use_peepholes=True, forget_bias=0.5),
    "projection": lambda: legacy_cells.LSTMCell(5, num_proj=2),
}
# For each layout, the cells that it cannot hold, and words that the refusal must have.
NO_EXACT_FORM = {
    "onnx": {"projection": "projection", "clip": "clip"},
    "keras": {"projection": "projection", "clip": "clip", "peepholes": "peepholes"},
    "pytorch": {"clip": "clip", "peepholes": "peepholes", "tf1_gru": "resets before", "hard_lstm": "HardSigmoid"},
    "tf1": {"hard_lstm": "always sigmoids"},
}
NO_EXACT_FORM["cudnn"] = NO_EXACT_FORM["pytorch"] | {"projection": "projection"}
NO_EXACT_FORM["keras-cudnn"] = NO_EXACT_FORM["cudnn"] | {"relu_rnn": "simple RNN"}
CELL_NAMES = [*KERAS_SOURCES, *TF1_SOURCES, "clip"]


def export_layer(cell_sources, name, layout, output=None):
    """The one recurrent layer of a source from the `cell_sources` fixture, in a layout."""
    source, options, _ = cell_sources[name]
    (layer,) = onnx_rnn.weights(source, output, layout=layout, options=options).layers
    return layer


def in_tf1(exported):
    """Load an exported layer into tf-keras's copy of the TensorFlow 1 cell, and run it on SEQUENCES."""
    with tf.Graph().as_default(), v1.Session() as session:
        cell = getattr(legacy_cells, exported.target.rpartition(".")[2])(**exported.arguments)
        y = v1.nn.dynamic_rnn(cell, tf.constant(SEQUENCES), dtype=tf.float32)[0]
        assert [f"forward/{v.op.name.split('/', 2)[2]}" for v in cell.weights] == list(exported.arrays)
        for variable, array in zip(cell.weights, exported.arrays.values(), strict=True):
            session.run(variable.initializer, {variable.initializer.inputs[1]: array})
        return session.run(y)


def assert_same_arrays(actual, expected):
    """Two lists of exported layers have the same directions, array names and values."""
    assert [(layer.direction, list(layer.arrays)) for layer in actual] == [
        (e.direction, list(e.arrays)) for e in expected
    ]
    for one, other in zip(actual, expected, strict=True):
        for name, array in other.arrays.items():
            np.testing.assert_array_equal(one.arrays[name], array)
