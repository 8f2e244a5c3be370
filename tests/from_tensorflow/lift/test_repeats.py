"""A recurrent layer in Keras 3's `TimeDistributed` becomes one node, however the export repeats it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from onnx_rnn.gate.reference import load_reference
from tests.helpers.arrays import values
from tests.helpers.conversion import assert_converts, convert
from tests.helpers.keras_models import randomized

WORDS = np.int32([[[3, 1, 0, 0], [0, 0, 0, 0], [0, 2, 0, 5]], [[1, 2, 3, 4], [8, 0, 0, 0], [0, 0, 7, 6]]])


def built(layer, *shape):
    layer(tf.ones(shape))
    return randomized(layer)


def reader():
    both = layers.Bidirectional(layers.GRU(4, return_sequences=True))
    return built(keras.Sequential([layers.Embedding(9, 3, mask_zero=True), both, layers.LSTM(5)]), 2, 4)


@pytest.mark.slow
def test_unrolled_outer_steps_share_their_nodes(tmp_path):
    x = keras.Input((3, None), dtype="int32")
    model = keras.Model(x, layers.TimeDistributed(reader())(x))
    model.export(tmp_path / "export", verbose=False)
    converted = convert(tmp_path / "export", tmp_path)
    converted.assert_matches(model, WORDS)
    assert converted.recurrent_ops == ["GRU", "LSTM"]
    assert not {"Split", "Loop", "Scan"} & set(converted.ops)
    assert len(load_reference(converted.reference_path).layers) == 3


@pytest.mark.slow
def test_a_vectorized_layer_becomes_its_nodes(tmp_path):
    layer = reader()

    def run(words):
        steps = tf.transpose(words, [1, 0, 2])
        return tf.transpose(tf.vectorized_map(lambda i: layer(steps[i]), tf.range(tf.shape(steps)[0])), [1, 0, 2])

    converted = assert_converts(run, tmp_path, WORDS)
    assert converted.recurrent_ops == ["GRU", "LSTM"]
    assert not {"Loop", "Scan"} & set(converted.ops)


@pytest.mark.slow
def test_an_op_that_mixes_rows_still_sees_only_its_own_step(tmp_path):
    layer = built(layers.GRU(4), 2, 5, 3)

    def run(x):
        steps = tf.unstack(tf.transpose(x, [1, 0, 2, 3]))
        return tf.stack([tf.nn.softmax(layer(step - tf.reduce_mean(step, 0)), 0) for step in steps])

    assert assert_converts(run, tmp_path, values(2, 3, 5, 3), free=[0]).recurrent_ops == ["GRU"]


@pytest.mark.slow
def test_steps_whose_lengths_differ_are_not_joined(tmp_path):
    layer = built(layers.LSTM(4), 2, 5, 3)

    def run(x):
        steps = tf.unstack(tf.transpose(x, [1, 0, 2, 3]))
        return tf.stack([layer(tf.gather(step, tf.range(1 + tf.argmax(step[0, :, 0])), axis=1)) for step in steps])

    assert assert_converts(run, tmp_path, values(2, 3, 5, 3), free=[0]).recurrent_ops == ["LSTM"] * 3
