"""A graph that parses but is damaged is refused."""

import numpy as np
import pytest
import tensorflow as tf

from onnx_rnn import RefusedError
from tests.helpers.internals import read_source
from tests.helpers.paths import FROZEN


def test_infinite_weights_in_a_frozen_graph_are_refused(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 2], "x")
        tf.matmul(x + tf.constant([0, -np.inf], name="mask"), tf.identity(tf.constant([[1], [np.inf]], name="kernel")))
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with pytest.raises(RefusedError, match="'kernel' holds NaN or infinity"):
        read_source(tmp_path / "m.pb")


@pytest.mark.parametrize(
    ("op", "edit", "message"),
    [
        ("Identity", lambda node: node.input.__setitem__(0, node.name), "depends on its own result"),
        ("Tanh", lambda node: node.input.__setitem__(0, node.input[0].split(":")[0] + ":9"), "does not exist"),
        ("MatMul", lambda node: node.input.pop(), "has 1 inputs"),
        ("Enter", lambda node: node.attr.pop("frame_name"), "lacks its attribute"),
        ("Merge", lambda node: setattr(node.attr["N"], "i", 2**40), "claims"),
        ("Const", lambda node: node.attr["value"].tensor.tensor_shape.dim.add(size=2**40), "limit on expansion"),
        ("Const", lambda node: setattr(node.attr["dtype"], "type", 0), "damaged"),
    ],
)
def test_a_graph_that_parses_but_is_unsound_is_refused(tmp_path, op, edit, message):
    graph = tf.compat.v1.GraphDef.FromString(FROZEN.read_bytes())
    edit(next(node for node in graph.node if node.op == op))
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(RefusedError, match=message):
        read_source(tmp_path / "m.pb", outputs=["y"])
