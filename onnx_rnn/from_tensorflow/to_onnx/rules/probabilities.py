"""Keep the digits of small probabilities, where a later op would show that they were lost."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import CHOICE, Graph, Node
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Rule, apply_rules, size_of

_MAGNIFYING = {
    "Log": 0,
    "Sqrt": 0,
    "Rsqrt": 0,
    "Pow": 0,
    "Reciprocal": 0,
    "Inv": 0,
    "Div": 1,
    "RealDiv": 1,
    "DivNoNan": 1,
}
"""Ops that tell 1e-9 from 0, with the position of the input in which they do."""
_LARGE_FACTOR = 30
_KEEPING_SMALL = f"""
    Abs Add AddN AddV2 BroadcastTo Cast ClipByValue ConcatV2 Cumprod Cumsum Div EnsureShape ExpandDims GatherNd GatherV2
    Identity Max Maximum Mean Min Minimum Mul Neg Pack Pad PadV2 Prod RealDiv Relu Reshape ReverseSequence ReverseV2
    Select SelectV2 Slice Split SplitV Squeeze StridedSlice Sub Sum Tile TopKV2 Transpose Unpack {CHOICE}
""".split()


def sharpen_sigmoids(graph: Graph) -> None:
    """Write a sigmoid as 1 / (1 + exp(-x)) if it leads to a logarithm, a root, a divisor or a large factor.

    ONNX Runtime's Sigmoid is faster, but is off by up to 1e-7, and gives 0 for sigmoid(-20).
    """
    magnified = [node.inputs[_MAGNIFYING[node.op]] for node in graph.with_op(*_MAGNIFYING)]
    magnified += [tensor for node in graph.with_op("Mul") if _has_large_factor(graph, node) for tensor in node.inputs]
    passing = ("Sigmoid", *_KEEPING_SMALL)
    found = set(graph.ancestors(magnified, stop=lambda tensor: graph.maker(tensor).op not in passing))
    apply_rules(graph, {"Sigmoid": Rule(lambda x: 1 / (1 + tf.exp(-x)), lambda graph, node: node in found)})


def _has_large_factor(graph: Graph, product: Node) -> bool:
    constants = (node.value for node in map(graph.maker, product.inputs) if node.op == "Const")
    return any(np.abs(value).max(initial=0) > _LARGE_FACTOR for value in constants)


def _cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    return [-tf.reduce_sum(labels * tf.nn.log_softmax(logits), -1), tf.nn.softmax(logits) - labels]


def _sparse_cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    is_label = tf.equal(tf.cast(labels, tf.int32)[:, None], tf.range(size_of(logits, -1)))
    loss = -tf.reduce_sum(tf.where(is_label, tf.nn.log_softmax(logits), 0), -1)
    return [loss, tf.nn.softmax(logits) - tf.cast(is_label, logits.dtype)]


RULES = {
    "SoftmaxCrossEntropyWithLogits": Rule(_cross_entropy),
    "SparseSoftmaxCrossEntropyWithLogits": Rule(_sparse_cross_entropy),
}
