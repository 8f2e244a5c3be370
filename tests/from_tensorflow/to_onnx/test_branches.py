"""`tf.cond` becomes one If node, which runs only the branch that is taken."""

import tensorflow as tf

from tests.helpers.cells import CELL_INPUT, lstm, scanned
from tests.helpers.conversion import assert_converts
from tests.helpers.graphs import RNN_INPUT, simple_rnn


def test_a_branch_that_is_not_taken_does_not_run(tmp_path):
    def run(x):
        hidden = scanned(lstm())(x)
        return tf.cond(tf.shape(hidden)[0] > 8, lambda: hidden[8] * 2, lambda: hidden[-1])

    converted = assert_converts(run, tmp_path, CELL_INPUT)
    assert converted.ops.count("If") == 1 and "LSTM" in converted.ops
    assert converted.recurrent_ops == ["LSTM"]


def test_both_results_of_a_branch_share_one_if_that_holds_its_recurrence(tmp_path):
    def run(x):
        return tf.cond(tf.shape(x)[1] > 1, lambda: [simple_rnn(x[:, 1:]), x[:, 1]], lambda: [tf.zeros([1, 4]), x[:, 0]])

    converted = assert_converts(run, tmp_path, RNN_INPUT[:, :1])
    assert (converted.ops.count("If"), converted.recurrent_ops) == (1, ["RNN"])
    assert "RNN" not in converted.ops
    converted.assert_gives([simple_rnn(RNN_INPUT[:, 1:]), RNN_INPUT[:, 1]], RNN_INPUT)
