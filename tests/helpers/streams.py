"""Convert a model for streaming, and feed it in chunks."""

import keras
import numpy as np
from tf_keras import layers

import onnx_rnn
from tests.helpers.conversion import convert
from tests.helpers.keras_models import chain, randomized

CUTS = [1, 2, 5]


def convert_streaming(source, folder, **options):
    return convert(source, folder, streaming=True, **options)


def in_chunks(path, x):
    """Stream `x` in the chunks that CUTS makes. Returns the first output of each chunk."""
    stream = onnx_rnn.Stream(path)
    return [next(iter(stream(chunk).values())) for chunk in np.split(x, CUTS, axis=1)]


def streamed(path, x, sizes, axis=1):
    """Stream `x` in chunks that cycle through `sizes`, and flush. Returns the first output of each call."""
    stream, cuts = onnx_rnn.Stream(path), np.cumsum(np.resize(sizes, x.shape[axis]))
    results = [*map(stream, np.split(x, cuts[cuts < x.shape[axis]], axis)), stream.flush()]
    return [next(iter(result.values())) for result in results if result]


def keyword_model():
    """One second of audio, centred frames of 512 points, 40 mel bands, a GRU and four words."""
    audio = keras.Input((16000,), name="audio")
    mels = keras.layers.MelSpectrogram(512, 160, 400, sampling_rate=16000, num_mel_bins=40, power_to_db=False)(audio)
    state = keras.layers.GRU(8)(keras.ops.log(keras.layers.Permute((2, 1))(mels) + 1e-3))
    return randomized(keras.Model(audio, keras.layers.Dense(4, "softmax", name="word")(state)), scale=0.2)


def centred_denoiser():
    audio = keras.Input((None,), name="audio")
    real, imaginary = keras.ops.stft(audio, 32, 8, 32)
    gain = keras.layers.GRU(17, return_sequences=True)(real)
    clean = keras.layers.Identity(name="clean")(keras.ops.istft((real * gain, imaginary * gain), 32, 8, 32))
    return randomized(keras.Model(audio, clean), scale=0.2)


def delayed_model():
    """A GRU, a branch that looks ahead beside one that does not, a stride, and a GRU "upper"."""
    return chain(
        layers.GRU(3, return_sequences=True, name="lower"),
        lambda y: layers.Add(name="join")([y, layers.MaxPooling1D(3, 1, "same", name="pool")(y)]),
        layers.Conv1D(4, 3, strides=2, name="strided"),
        layers.GRU(5, return_sequences=True, name="upper"),
    )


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
