"""A run of ops is taken for a window only if it is one at every length, even those that no probe has."""

import pytest
import tensorflow as tf
from tf_keras import layers

import onnx_rnn
from tests.helpers.keras_models import chain
from tests.helpers.streams import convert_streaming


def steps(x):
    return tf.shape(x)[1]


LOOK_ALIKES = {
    "a limit on the length": lambda x: x[:, 1:50_000],
    "a limit too large to try": lambda x: x[:, 1:500_000_000],
    "a limit in other units": lambda x: x[:, tf.cast(steps(x) // 100 > 100, tf.int32) + 1 :],
    "the last steps": lambda x: x[:, -5000:],
    "a least length": lambda x: tf.pad(x, [[0, 0], [0, tf.maximum(3 - steps(x), 1)], [0, 0]]),
    "a start that depends on the length": lambda x: x[:, steps(x) % 2 :],
    "half of the steps": lambda x: x[:, : steps(x) // 2],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_what_only_looks_like_a_window_is_refused(name, tmp_path):
    with pytest.raises(onnx_rnn.RefusedError, match="cannot stream"):
        convert_streaming(chain(LOOK_ALIKES[name], layers.GRU(2)), tmp_path)


@pytest.mark.slow
def test_branches_of_different_rates_are_refused(tmp_path):
    model = chain(lambda x: x[:, ::2] + x[:, ::3], layers.GRU(2))
    with pytest.raises(onnx_rnn.RefusedError, match="steps come at different times"):
        convert_streaming(model, tmp_path)
