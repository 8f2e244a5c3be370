"""Convert a model for streaming, and feed it in chunks."""

import numpy as np
from tf_keras import layers

import onnx_rnn
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain

CUTS = [1, 2, 5]


def convert_streaming(source, folder, **options):
    return convert(source, folder, streaming=True, **options)


def in_chunks(path, x):
    """Stream `x` in the chunks that CUTS makes. Returns the first output of each chunk."""
    stream = onnx_rnn.Stream(path)
    return [next(iter(stream(chunk).values())) for chunk in np.split(x, CUTS, axis=1)]


def speech_model():
    """A causal convolution "front", an LSTM "lower", a GRU "upper" and a softmax, for nine steps."""
    return chain(
        layers.Conv1D(4, 3, padding="causal", dilation_rate=2, name="front"),
        layers.BatchNormalization(),
        layers.LSTM(5, return_sequences=True, name="lower"),
        layers.GRU(6, return_sequences=True, name="upper"),
        layers.Dense(2, activation="softmax"),
        shape=(9, 3),
    )
