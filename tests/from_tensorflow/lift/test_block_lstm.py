"""BlockLSTM ops become nodes or loops that match TensorFlow's own CPU kernels."""

import pytest
import tensorflow as tf

from tests.helpers.arrays import weights
from tests.helpers.conversion import assert_converts

FEATURES, WIDTH, STEPS, BATCH = 3, 4, 5, 2


def block_lstm(op, x, **attributes):
    zeros = tf.zeros([tf.shape(x)[1], WIDTH])
    peepholes = {name: weights(WIDTH, seed=seed) for seed, name in enumerate(("wci", "wcf", "wco"))}
    arrays = {"w": weights(FEATURES + WIDTH, 4 * WIDTH), "b": weights(4 * WIDTH), **peepholes}
    return op(seq_len_max=tf.shape(x, tf.int64)[0], x=x, cs_prev=zeros, h_prev=zeros + 0.1, **arrays, **attributes)


@pytest.mark.parametrize(
    ("op", "attributes", "becomes"),
    [
        (tf.raw_ops.BlockLSTM, {"cell_clip": -1, "forget_bias": 0.7, "use_peephole": True}, "LSTM"),
        (tf.raw_ops.BlockLSTMV2, {}, "LSTM"),
        (tf.raw_ops.BlockLSTM, {}, "Scan"),  # its default clip is 3
        (tf.raw_ops.BlockLSTMV2, {"cell_clip": 0.2, "use_peephole": True}, "Scan"),
    ],
)
def test_a_block_lstm_becomes_an_lstm_node_unless_it_clips(op, attributes, becomes, tmp_path):
    def run(x):
        results = block_lstm(op, x, **attributes)
        return results.h, results.cs[-1]

    converted = assert_converts(run, tmp_path, weights(STEPS, BATCH, FEATURES) * 3)
    assert converted.recurrent_ops == [becomes]
    assert converted.report.evidence == "cpu-original"


def test_block_lstm_whose_every_cell_state_is_read_stays_a_loop(tmp_path):
    converted = assert_converts(
        lambda x: block_lstm(tf.raw_ops.BlockLSTMV2, x).cs, tmp_path, weights(STEPS, BATCH, FEATURES)
    )
    assert converted.recurrent_ops == ["Scan"]
    assert "cell state" in converted.reasons[0]
