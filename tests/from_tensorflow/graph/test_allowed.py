"""An op that is unsupported or has a side effect is refused by name, and never runs."""

import pytest
import tensorflow as tf

from onnx_rnn import RefusedError
from tests.helpers.conversion import convert
from tests.helpers.graphs import RNN_INPUT, sequence_input, simple_rnn, v1, write_graph


def test_an_unsupported_op_is_named_with_where_to_cut(tmp_path):
    def build():
        text = v1.placeholder(tf.string, [None, None, 3], "text")
        tf.identity(simple_rnn(tf.strings.to_number(text, name="numbers")), "y")

    path = write_graph(build, tmp_path / "graph.pb")
    with pytest.raises(RefusedError, match=r"StringToNumber \(node 'numbers'\).*--inputs numbers"):
        convert(path, tmp_path)
    convert(path, tmp_path, inputs=["numbers"]).assert_gives(simple_rnn(RNN_INPUT), RNN_INPUT)


def test_a_side_effect_is_refused_and_never_runs(tmp_path):
    def build():
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "ran"), "")]):
            tf.identity(simple_rnn(sequence_input()), "y")

    with pytest.raises(RefusedError, match="WriteFile"):
        convert(write_graph(build, tmp_path / "graph.pb"), tmp_path, outputs=["y"])
    assert not (tmp_path / "ran").exists()
