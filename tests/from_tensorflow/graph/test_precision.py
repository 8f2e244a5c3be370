"""A half-precision graph keeps its types, and is judged in float32."""

import numpy as np
import tensorflow as tf

from tests.helpers.arrays import weights
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.graphs import RNN_INPUT


def test_a_float16_graph_is_judged_in_float32(tmp_path):
    def run(x):
        def step(h, features):
            return tf.tanh(features @ weights(3, 4).astype(np.float16) + h @ weights(4, 4).astype(np.float16))

        return tf.scan(step, x, tf.zeros([tf.shape(x)[1], 4], tf.float16))

    function = tf.function(run, input_signature=[tf.TensorSpec([None, None, 3], tf.float16)])
    converted, x = convert(function, tmp_path), RNN_INPUT.astype(np.float16)
    assert converted.recurrent_ops == ["RNN"]
    assert "away from the half-precision original" in said(converted, "info")
    (y,) = converted.run(x)
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, function(x), atol=2e-3)
