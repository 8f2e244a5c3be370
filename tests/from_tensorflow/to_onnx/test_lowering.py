"""Ops that tf2onnx lacks or gets wrong are converted by our own handlers."""

import pytest
import tensorflow as tf

from tests.helpers.conversion import assert_converts
from tests.helpers.graphs import RNN_INPUT


def spectrum(x):
    return tf.signal.rfft(tf.reshape(x, [-1, 15]), [16])


LOWERED = {
    "rfft": lambda x: [tf.math.real(spectrum(x)), tf.math.imag(spectrum(x)), tf.abs(spectrum(x))],
    "power": lambda x: tf.math.real(spectrum(x) * tf.math.conj(spectrum(x))),
    "fft": lambda x: tf.abs(tf.signal.fft(tf.cast(x, tf.complex64))[..., :2]),
    "small functions": lambda x: [tf.math.log1p(x * x * 1e-6) * 1e6, tf.math.expm1(x * 1e-6) * 1e6, tf.math.erfc(x)],
    "signed integers": lambda x: [tf.cast(x * 20, tf.int32) // 3, tf.cast(x * 20, tf.int32) % -3],
    "one-hot of padding": lambda x: [tf.one_hot(tf.cast(x * 9, tf.int32), 4, axis=axis) for axis in (-1, 1)],
    "channels first": lambda x: tf.nn.max_pool2d(x[:, :, :, None], [2, 1], 1, "SAME", "NCHW"),
}


@pytest.mark.parametrize("name", LOWERED)
def test_ops_that_tf2onnx_lacks_or_gets_wrong_match_tensorflow(name, tmp_path):
    assert assert_converts(LOWERED[name], tmp_path, RNN_INPUT, free=(0,)).report.passed
