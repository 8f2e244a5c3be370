"""Unrolled steps that cannot become one node stay unrolled."""

import tensorflow as tf

from tests.helpers.arrays import weights
from tests.helpers.cells import CELL_INPUT, FEATURES, WIDTH, lstm, unrolled
from tests.helpers.commands import said
from tests.helpers.conversion import assert_converts


def test_unrolled_feedback_stays_unrolled_with_a_warning(tmp_path):
    def feedback(x, h, c):
        return lstm()(x + tf.tanh(h @ weights(WIDTH, FEATURES)), h, c)

    converted = assert_converts(unrolled(feedback), tmp_path, CELL_INPUT, free=(0,))
    assert converted.recurrent_ops == []
    assert "depends on what earlier steps computed" in said(converted, "warning")
