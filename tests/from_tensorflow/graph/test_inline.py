"""Reading a GraphDef as a flat graph."""

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.inline import read_graph


def test_a_constant_that_repeats_one_value_takes_no_memory():
    with tf.Graph().as_default() as graph:
        tf.compat.v1.constant(0.5, shape=[5000, 5000], name="slot")
    value = read_graph(graph.as_graph_def()).nodes["slot"].value
    assert (value.shape, value.strides, value.dtype, value[7, 9]) == ((5000, 5000), (0, 0), np.float32, 0.5)
