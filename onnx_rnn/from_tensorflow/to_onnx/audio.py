"""Write TensorFlow's `AudioSpectrogram` and `Mfcc` as products with constant matrices."""

from __future__ import annotations

from functools import partial

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.core.refusals import PreprocessingError
from onnx_rnn.from_tensorflow.graph.allowed import unsupported
from onnx_rnn.from_tensorflow.graph.constants import constant_value, static_shapes
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.inline import splice
from onnx_rnn.from_tensorflow.to_onnx.fourier import fourier_matrices, times_matrix

_LOG_FLOOR = 1e-12


def lower_audio_ops(graph: Graph) -> None:
    for node in graph.with_op("Mfcc"):
        shape, rate = static_shapes(graph, node.inputs[:1])[node.inputs[0]], constant_value(graph, node.inputs[1])
        if rate is None or not shape or not shape[-1]:
            problem = "needs a constant sample rate (see --set) and a known number of bins"
            raise unsupported(graph, node, problem, PreprocessingError)
        build = partial(_mfcc, _mel_filters(node, shape[-1], float(rate)), node.attrs["dct_coefficient_count"])
        node.become("Identity", splice(graph, node.name, build, node.inputs[:1], [3]), T=tf.float32)
    for node in graph.with_op("AudioSpectrogram"):
        build = partial(_spectrogram, node.attrs["window_size"], node.attrs["stride"], node.attrs["magnitude_squared"])
        node.become("Identity", splice(graph, node.name, build, node.inputs[:1], [2]), T=tf.float32)


def _spectrogram(window: int, stride: int, is_squared: bool, audio: tf.Tensor) -> tf.Tensor:
    """From [samples, channels] to [channels, frames, bins], with a periodic Hann window."""
    length = 1 << (window - 1).bit_length()
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window) / window)
    starts = tf.range(0, tf.maximum(tf.shape(audio)[0] - window + 1, 0), stride)
    frames = tf.gather(tf.transpose(audio), starts[:, None] + tf.range(window), axis=1)
    frames *= hann.astype(np.float32)
    real, imaginary = (times_matrix(frames, part) for part in fourier_matrices(window, length, length // 2 + 1))
    power = real * real + imaginary * imaginary
    return power if is_squared else tf.sqrt(power)


def _mel_filters(node: Node, bins: int, rate: float) -> Array:
    """Triangles, evenly spaced in mels, over the bins strictly inside the op's limits."""

    def mels(hertz: Array) -> Array:
        return np.asarray(1127 * np.log1p(hertz / 700))

    low, high = node.attrs["lower_frequency_limit"], node.attrs["upper_frequency_limit"]
    corners = np.linspace(mels(low), mels(high), node.attrs["filterbank_channel_count"] + 2)
    hertz_per_bin, index = 0.5 * rate / (bins - 1), np.arange(bins)[:, None]
    triangles = np.maximum(0, 1 - np.abs(mels(index * hertz_per_bin) - corners[1:-1]) / (corners[1] - corners[0]))
    return np.asarray(triangles * ((index >= int(1.5 + low / hertz_per_bin)) & (index <= int(high / hertz_per_bin))))


def _mfcc(filters: Array, count: int, power: tf.Tensor) -> tf.Tensor:
    channels = filters.shape[1]
    cosines = np.sqrt(2 / channels) * np.cos(np.pi / channels * np.outer(np.arange(channels) + 0.5, np.arange(count)))
    return times_matrix(tf.math.log(tf.maximum(times_matrix(tf.sqrt(power), filters), _LOG_FLOOR)), cosines)
