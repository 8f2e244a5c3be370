"""Compute `log(softmax(x))` as TensorFlow does when it runs a model."""

from __future__ import annotations

from onnx_rnn.from_tensorflow.graph.graph import Graph


def fuse_log_softmax(graph: Graph) -> None:
    """Make the two ops one LogSoftmax, as TensorFlow's optimizer does. Apart, they give -inf below about -87."""
    for node in graph.with_op("Log"):
        if (softmax := graph.maker(graph.origin(node.inputs[0]))).op == "Softmax":
            node.become("LogSoftmax", softmax.inputs, T=node.attrs["T"])
