"""The first step of an unrolled cell joins the others if it is that cell's step from zeros, and only then."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.conversion import convert

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("shift", "backwards"), [(0.0, False), (0.0, True), (0.01, False)])
def test_an_lstm_whose_zero_state_is_folded_away(tmp_path, shift, backwards):
    random = np.random.default_rng(0)
    x, kernel, recurrent, bias = (
        0.5 * random.standard_normal(shape, np.float32) for shape in ((2, 5, 3), (3, 16), (4, 16), 16)
    )

    @tf.function(input_signature=[tf.TensorSpec(x.shape)], autograph=False)
    def lstm(x):
        first, *rest = tf.unstack(x, axis=1)[:: -1 if backwards else 1]
        i, _, g, o = tf.split(first @ kernel + (bias + shift), 4, 1)
        c = tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        for step in rest:
            i, f, g, o = tf.split(step @ kernel + h @ recurrent + bias, 4, 1)
            c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
            h = tf.sigmoid(o) * tf.tanh(c)
        return h

    converted = convert(lstm, tmp_path)
    converted.assert_matches(lstm, x)
    assert converted.recurrent_ops == ["LSTM"]
    assert ("MatMul" in converted.ops) == bool(shift)
