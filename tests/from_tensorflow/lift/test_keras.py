"""Keras layers, as people combine them, become nodes or loops that match Keras's own predictions."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.helpers.arrays import assert_all_close, padded_sequences
from tests.helpers.commands import said
from tests.helpers.conversion import assert_converts, convert
from tests.helpers.keras_models import both_generations, chain, saved, sequences


@both_generations
@pytest.mark.slow
def test_a_shared_layer_in_a_nested_model_is_a_node_for_each_call(package, tmp_path):
    shared = sequences(package.layers.GRU, 3, name="shared")
    inner = chain(shared, shared)
    model = chain(inner, package.layers.Dense(2))
    conversion = convert(saved(model, tmp_path), tmp_path)
    conversion.assert_matches(model)
    assert {layer.name for layer in conversion.layers} == {f"{inner.name}/shared", f"{inner.name}/shared#2"}


@both_generations
@pytest.mark.slow
def test_time_distributed_covers_a_free_number_of_steps(package, tmp_path):
    layers = package.layers
    model = chain(layers.TimeDistributed(layers.GRU(4)), layers.LSTM(2), shape=(None, 6, 3))
    conversion, x = convert(model, tmp_path), np.stack([padded_sequences(1), padded_sequences(2)])
    assert_all_close(conversion.run(x), [np.asarray(model(x))])
    assert conversion.recurrent_ops == ["GRU", "LSTM"]


@both_generations
@pytest.mark.slow
def test_an_unrolled_backward_layer_zeroes_the_steps_that_keras_does(package, tmp_path):
    layers = package.layers
    model = chain(layers.Masking(), layers.Bidirectional(sequences(layers.GRU, 2, unroll=True)), shape=(6, 3))
    conversion = assert_converts(model, tmp_path)
    assert "wrong order" in said(conversion, "warning")


def test_a_time_major_layer_matches_keras(tmp_path):
    model = chain(tf_keras.layers.Bidirectional(sequences(tf_keras.layers.LSTM, 2, time_major=True)))
    assert_converts(model, tmp_path)


@pytest.mark.slow
def test_tensorflow_functions_and_activation_layers_lift(tmp_path):
    layers = tf_keras.layers
    model = chain(
        sequences(layers.GRU, 4, activation=tf.nn.leaky_relu, recurrent_activation=tf.nn.sigmoid),
        sequences(layers.LSTM, 2, activation=layers.ELU(0.7)),
        layers.SimpleRNN(3, activation=layers.ThresholdedReLU(0.1)),
    )
    conversion = assert_converts(model, tmp_path)
    assert conversion.recurrent_ops == ["GRU", "LSTM", "RNN"]


class Doubling(tf_keras.layers.GRUCell):
    def call(self, inputs, states, training=None):
        return super().call(2 * inputs, states)


@pytest.mark.parametrize(
    ("make", "shape", "reason"),
    [
        (lambda: keras.layers.GRU(2, activation="selu", name="odd"), (None, 3), "no activation selu"),
        (lambda: tf_keras.layers.RNN(Doubling(2), name="odd"), (None, 3), "Doubling has its own call()"),
        (lambda: tf_keras.layers.ConvLSTM1D(2, 2, name="odd"), (None, 3, 1), "no convolutional LSTM"),
    ],
    ids=["activation", "subclass", "convolutional"],
)
@pytest.mark.slow
def test_what_has_no_node_stays_a_loop_and_says_why(make, shape, reason, tmp_path):
    model = chain(make(), shape=shape)
    conversion = assert_converts(model, tmp_path, padded_sequences().reshape(5, 6, *shape[1:]))
    (layer,) = conversion.layers
    assert layer.name == "odd"
    assert layer.op_type in ("Loop", "Scan")
    assert reason in layer.reason


@pytest.mark.slow
def test_a_convolutional_lstm_over_images_matches_keras(tmp_path):
    model = chain(tf_keras.layers.ConvLSTM2D(3, 3, padding="same"), shape=(None, 5, 6, 2))
    frames = np.random.default_rng(0).normal(size=(2, 4, 5, 6, 2)).astype(np.float32)
    assert_converts(model, tmp_path, frames)
