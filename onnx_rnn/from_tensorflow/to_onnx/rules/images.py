"""Normalising and resizing."""

from __future__ import annotations

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Again, Rule, Unconvertible, constant, refusal, size_of


def _normalise(*inputs: tf.Tensor, again: Again) -> tf.Tensor:
    """In training, tf2onnx uses the input's own mean and variance only if the op keeps no moving average."""
    return again(*inputs, exponential_avg_factor=1.0)[0]


def _keeps_statistics(graph: Graph, node: Node) -> bool:
    is_averaging = node.attrs["is_training"] and node.attrs["exponential_avg_factor"] != 1
    return is_averaging or not {*graph.consumers(), *graph.outputs.values()}.isdisjoint(node.outputs()[1:])


def _resize_as_floats(x: tf.Tensor, size: tf.Tensor, *, again: Again) -> tf.Tensor:
    return again(tf.cast(x, tf.float32), size)


def _resize_by_matrices(x: tf.Tensor, size: tf.Tensor, *, again: Again) -> tf.Tensor:
    """TensorFlow's cubic weights are not ONNX's. It gives them when it resizes an identity matrix."""
    x = tf.cast(x, tf.float32)
    for axis, new in enumerate(constant(size, "size"), 1):
        if tf.is_tensor(old := size_of(x, axis)):
            raise Unconvertible("needs a fixed height and width (see --shape)")
        with context.eager_mode():
            weights = again(np.eye(old, dtype=np.float32)[None, :, None], [new, 1]).numpy()[0, :, 0]
        swap = [0, 3, 2, 1] if axis == 1 else [0, 1, 3, 2]
        x = tf.transpose(tf.transpose(x, swap) @ weights.T, swap)
    return x


RULES = {
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), Rule(_normalise, _keeps_statistics)),
    "CropAndResize": refusal(
        "takes the nearest pixel, which ONNX rounds differently", lambda graph, node: node.attrs["method"] == "nearest"
    ),
    "ResizeBicubic": Rule(_resize_by_matrices),
    "ResizeBilinear": Rule(_resize_as_floats, lambda graph, node: node.attrs["T"] != tf.float32),
}
