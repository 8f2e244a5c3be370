"""Ops that tf2onnx lacks or gets wrong are converted by our own rules. test_every_op.py has their edge values."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.conversion import assert_converts, convert
from tests.helpers.graphs import RNN_INPUT
from tests.helpers.internals import export_unverified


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


def ops_for(function):
    traced = tf.function(function, input_signature=[tf.TensorSpec([None, None, 3])], autograph=False)
    return [node.op_type for node in export_unverified(traced, 17).graph if node.op_type != "Transpose"]


def convolved(width, stride):
    return lambda x: tf.nn.conv1d(x, np.ones((width, 3, 2), np.float32), stride, "SAME")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: tf.sigmoid(x) / 3, ["Sigmoid", "Div"]),
        (lambda x: tf.math.log(tf.exp(tf.sigmoid(x))), ["Sigmoid", "Exp", "Log"]),
        (lambda x: tf.math.log(tf.sigmoid(x)), ["Neg", "Exp", "Add", "Div", "Log"]),
        (lambda x: tf.math.log(tf.nn.softmax(x)), ["LogSoftmax"]),
        (lambda x: x[:, -7:], ["Slice"]),
        (lambda x: x[:, ::-1], ["Slice"]),
        (lambda x: tf.maximum(0.2 * x, x), ["LeakyRelu"]),
        (lambda x: tf.reduce_sum(tf.cast(x > 0, tf.int64), 1), ["Less", "Cast", "ReduceSum"]),
        (convolved(3, 2), ["Conv"]),
        (convolved(2, 5), ["Conv"]),
    ],
)
def test_an_op_is_written_out_at_length_only_where_that_is_needed(function, expected):
    assert ops_for(function) == expected


def test_the_gate_accepts_a_log_of_softmax_that_is_far_below_zero(tmp_path):
    function = tf.function(lambda x: tf.math.log(tf.nn.softmax(x * 200)), input_signature=[tf.TensorSpec([None, 3])])
    convert(function, tmp_path).assert_gives(np.float32([[0, -200, -600]]), np.float32([[1, 0, -2]]))
