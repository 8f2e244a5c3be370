"""A variable that the graph assigns becomes an input and an output."""

import numpy as np
import tensorflow as tf

from tests.helpers.arrays import weights
from tests.helpers.commands import said
from tests.helpers.conversion import convert
from tests.helpers.graphs import RNN_INPUT, simple_rnn, v1, write_graph


def test_an_assigned_variable_becomes_state_and_a_counter_does_not(tmp_path):
    total, calls = tf.Variable(np.zeros((2, 4), np.float32), name="total"), tf.Variable(0, name="calls")

    @tf.function(input_signature=[tf.TensorSpec([2, None, 3])])
    def run(x):
        before = total.read_value()
        total.assign_add(simple_rnn(x))
        calls.assign_add(1)
        return before - 3 * total

    converted = convert(run, tmp_path)
    assert [spec.name for spec in converted.inputs] == ["x", "total_in"]
    assert calls.numpy() == 0
    state = total.numpy()
    for _ in range(2):
        y, state = converted.run(RNN_INPUT, state)
        np.testing.assert_allclose(y, run(RNN_INPUT), atol=1e-5)
        np.testing.assert_allclose(state, total.numpy(), atol=1e-5)


def test_an_old_style_variable_that_is_used_after_its_assignment_has_the_new_value(tmp_path):
    def build():
        state = v1.Variable(np.zeros((2, 4), np.float32), name="state", use_resource=False)
        with tf.control_dependencies([v1.assign(state, simple_rnn(v1.placeholder(tf.float32, [2, None, 3], "x")))]):
            tf.matmul(state, weights(4, 2), name="y")

    converted = convert(write_graph(build, tmp_path / "graph.pb"), tmp_path, outputs=["y"])
    converted.assert_gives([simple_rnn(RNN_INPUT) @ weights(4, 2), simple_rnn(RNN_INPUT)], RNN_INPUT, weights(2, 4))


def test_a_stored_state_that_is_not_zeros_is_pointed_out(tmp_path):
    total = tf.Variable(np.ones((2, 4), np.float32), name="total")
    function = tf.function(lambda x: total.assign_add(simple_rnn(x)) * 2, input_signature=[tf.TensorSpec([2, None, 3])])
    assert "feed it as total_in" in said(convert(function, tmp_path), "warning")
