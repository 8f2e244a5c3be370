"""Keras models frozen to graphs.

Run it once with TensorFlow 1.15.5 and Keras 2.2.4, and once with TensorFlow 1.6.0 and Keras 2.0.8.
"""

import keras
import tensorflow as tf
from graphs_common import frames, integers, normal, padded
from graphs_tf1_files import PRODUCER, Frozen, case, named

STANDALONE = f"Keras {keras.__version__}, {PRODUCER}"


@case(Frozen, frames(3), nodes=2, producer=STANDALONE)
def keras22_hard_sigmoid_frozen():
    """Standalone Keras LSTM and GRU with their default hard_sigmoid, and dropout behind keras_learning_phase."""
    layers = keras.layers
    x = layers.Input([None, 3], name="x")
    sequence = layers.LSTM(5, return_sequences=True, dropout=0.2, recurrent_dropout=0.1)(x)
    return named(y=layers.Dense(2)(layers.GRU(4)(layers.Dropout(0.3)(sequence))))


def left_padded_frames(rng, batch, steps):
    return {"x": padded(rng, normal(rng, batch, steps, 3), left=True)}


@case(Frozen, left_padded_frames, nodes=1, version="1.6", producer=STANDALONE)
def keras20_masked_lstm_frozen_tf16():
    """Keras 2.0 Masking and an LSTM that projects its inputs before the loop, on left-padded rows. Its
    keras_learning_phase has no default."""
    layers = keras.layers
    sequence = layers.LSTM(4, return_sequences=True)(layers.Masking()(layers.Input([None, 3], name="x")))
    return named(y=layers.Dense(2)(layers.Dropout(0.3)(sequence)))


def tokens_with_gaps(rng, batch, steps):
    """Zeros fall before, between and after the words, so no length can stand for the mask."""
    return {"tokens": integers(rng, 1, 9, batch, steps) * (rng.uniform(size=(batch, steps)) > 0.35)}


@case(Frozen, tokens_with_gaps, nodes=1)
def tf_keras_masked_bilstm_frozen():
    """tf.keras Embedding with mask_zero and Bidirectional(LSTM), frozen from resource variables."""
    layers = tf.keras.layers
    words = layers.Embedding(9, 3, mask_zero=True)(layers.Input([None], dtype="int32", name="tokens"))
    sequence = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(words)
    return named(tags=layers.Dense(5, activation="softmax")(sequence))
