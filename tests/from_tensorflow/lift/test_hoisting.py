"""Work that does not depend on the state moves out of a loop, so that its cell can become a node."""

import numpy as np
import tensorflow as tf

from tests.helpers.arrays import weights
from tests.helpers.cells import CELL_INPUT, FEATURES, WIDTH, gru, scanned, usual_mix
from tests.helpers.conversion import assert_converts, convert


def test_layers_before_and_after_the_cell_move_out_of_the_loop(tmp_path):
    def run(ids, context):
        h, outputs = tf.zeros([tf.shape(ids)[0], WIDTH]), tf.TensorArray(tf.float32, tf.shape(ids)[1])
        for time in tf.range(tf.shape(ids)[1]):
            word = tf.nn.relu(tf.gather(weights(7, 5), ids[:, time]) @ weights(5, 2))
            h, _ = gru(usual_mix)(tf.concat([word, context], 1), h, None)
            outputs = outputs.write(time, tf.nn.softmax(h @ weights(WIDTH, 6)))
        return outputs.stack()

    function = tf.function(run, input_signature=[tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, 1])])
    converted, arrays = convert(function, tmp_path), (np.array([[0, 6, 2], [5, 1, 1]], np.int32), weights(2, 1))
    converted.assert_gives(function(*arrays), *arrays)
    assert converted.recurrent_ops == ["GRU"]


def test_a_cell_that_reads_its_own_output_stays_a_loop(tmp_path):
    def feedback(x, h, c):
        return gru(usual_mix)(x + tf.tanh(h @ weights(WIDTH, FEATURES)), h, c)

    assert assert_converts(scanned(feedback), tmp_path, CELL_INPUT).recurrent_ops == ["Scan"]
