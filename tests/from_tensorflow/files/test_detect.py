"""A file's format is told from its content."""

import tensorflow as tf

from onnx_rnn.from_tensorflow.files.detect import detect


def test_a_graph_that_starts_like_json_is_still_a_graph(tmp_path):
    node = tf.compat.v1.NodeDef(name="n" * ord('"'), op="NoOp", device="d" * 79)
    (tmp_path / "m").write_bytes(content := tf.compat.v1.GraphDef(node=[node]).SerializeToString())
    assert (content[:4], detect(tmp_path / "m")) == (b'\n{\n"', "protobuf")
