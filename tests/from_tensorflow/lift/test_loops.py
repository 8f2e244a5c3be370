"""A loop around a standard cell becomes one node. Any other loop becomes an exact ONNX Loop."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers.arrays import weights
from tests.helpers.cells import CELL_INPUT, FEATURES, gru, lstm, scanned, usual_mix, zeros
from tests.helpers.conversion import assert_converts


def test_a_sequence_of_cell_states_needs_a_loop(tmp_path):
    def cell_states(x):
        return tf.scan(lambda state, step: lstm()(step, *state), tf.transpose(x, [1, 0, 2]), (zeros(x), zeros(x)))[1]

    assert assert_converts(cell_states, tmp_path, CELL_INPUT).recurrent_ops == ["Scan"]


@pytest.mark.parametrize("form", ["loop", "unrolled"])
def test_lengths_hold_the_state_and_may_exceed_the_sequence(form, tmp_path):
    def run(x, lengths):
        h = zeros(x) + 0.25
        for time in tf.range(tf.shape(x)[1]) if form == "loop" else range(5):
            h = tf.where((time < lengths)[:, None], gru(usual_mix)(x[:, time], h, None)[0], h)
        return h

    lengths = np.array([0, 9, 3], np.int32)
    converted = assert_converts(
        run, tmp_path, weights(3, 5, FEATURES), lengths, free=(0, 1) if form == "loop" else (0,)
    )
    assert converted.recurrent_ops == ["GRU"]


def test_a_loop_over_part_of_the_sequence_reads_only_that(tmp_path):
    def run(x):
        h = zeros(x)
        for time in tf.range(tf.shape(x)[1] - 2):
            h, _ = gru(usual_mix)(x[:, time + 1], h, None)
        return h

    assert assert_converts(run, tmp_path, CELL_INPUT).recurrent_ops == ["GRU"]


def test_nested_loops_stay_exact(tmp_path):
    def run(x):
        return tf.map_fn(lambda row: scanned(lstm())(row[None])[-1, 0], x)

    converted = assert_converts(run, tmp_path, CELL_INPUT)
    assert converted.recurrent_ops == ["Scan", "LSTM"]
    assert "LSTM" not in converted.ops
    assert [layer.op_type for layer in converted.layers] == ["Scan", "LSTM"]
