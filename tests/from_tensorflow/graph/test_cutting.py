"""What `--inputs` cuts off is not waited for, unless it can change the outputs."""

import numpy as np
import pytest
import tensorflow as tf

from onnx_rnn import RefusedError
from tests.helpers.conversion import convert
from tests.helpers.graphs import RNN_INPUT, sequence_input, simple_rnn, v1, write_graph


@pytest.mark.slow
def test_an_assertion_on_another_input_is_not_waited_for(tmp_path):
    def build():
        x, other = sequence_input(), sequence_input("other")
        with tf.control_dependencies([tf.debugging.assert_positive(other)]):
            tf.identity(simple_rnn(x), "y")

    converted = convert(write_graph(build, tmp_path / "graph.pb"), tmp_path, inputs=["x"], outputs=["y"])
    converted.assert_gives(simple_rnn(RNN_INPUT), RNN_INPUT)


def choosing_a_constant(other):
    v1.disable_control_flow_v2()
    try:
        return tf.cond(tf.reduce_sum(other) > 0, lambda: tf.constant(1.0), lambda: tf.constant(2.0))
    finally:
        v1.enable_control_flow_v2()


def assigning_what_is_read(other):
    scale = v1.Variable(np.float32(1), name="scale")
    with tf.control_dependencies([scale.assign(tf.reduce_sum(other), read_value=False)]):
        return scale.read_value()


@pytest.mark.parametrize("make_scale", [choosing_a_constant, assigning_what_is_read])
def test_an_input_that_changes_the_outputs_only_through_waiting_is_still_needed(make_scale, tmp_path):
    def build():
        tf.identity(simple_rnn(sequence_input()) * make_scale(sequence_input("other")), "y")

    with pytest.raises(RefusedError, match="also need 'other'"):
        convert(write_graph(build, tmp_path / "graph.pb"), tmp_path, inputs=["x"], outputs=["y"])
