"""Sums, products and other reductions along axes."""

from __future__ import annotations

from functools import reduce

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.to_onnx.rules.integer_types import holds_small_numbers
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Again, Rule, constant, rank_of, refusal, setting

_HALF = 2**32
_MOST_FACTORS = 16


def _has_no_axes(graph: Graph, node: Node) -> bool:
    """TensorFlow then reduces nothing, and ONNX everything."""
    axes = setting(graph, node.inputs[1])
    return axes is not None and not axes.size


def _may_be_large(graph: Graph, node: Node) -> bool:
    """ONNX Runtime adds and multiplies integers as float64, which is exact only up to 2^53."""
    is_small = holds_small_numbers(graph, node.inputs[0], 32) and node.op != "Prod"
    is_shape = graph.maker(graph.origin(node.inputs[0], ("Identity", "Cast", "GatherV2", "StridedSlice"))).op == "Shape"
    return node.attrs["T"] == tf.int64 and not is_small and not is_shape


def _sum(x: tf.Tensor, axes: tf.Tensor, *, keep_dims: bool) -> tf.Tensor:
    """Add the upper and the lower 32 bits separately."""
    upper = tf.raw_ops.Div(x=x, y=_HALF)
    return tf.reduce_sum(upper, axes, keep_dims) * _HALF + tf.reduce_sum(x - upper * _HALF, axes, keep_dims)


def _mean(x: tf.Tensor, axes: tf.Tensor, *, keep_dims: bool) -> tf.Tensor:
    return tf.raw_ops.Div(x=_sum(x, axes, keep_dims=keep_dims), y=tf.reduce_sum(tf.ones_like(x), axes, keep_dims))


def _product(x: tf.Tensor, axes: tf.Tensor, *, keep_dims: bool) -> tf.Tensor:
    rank = rank_of(x)
    for axis in sorted({axis % rank for axis in constant(axes, "axis")}, reverse=True):
        if 0 < (x.shape[axis] or 0) <= _MOST_FACTORS:
            x = reduce(tf.multiply, tf.unstack(x, axis=axis))
        else:
            one_more = [[int(other == axis), 0] for other in range(rank_of(x))]
            x = tf.gather(tf.math.cumprod(tf.pad(x, one_more, constant_values=1), axis, reverse=True), 0, axis=axis)
        x = tf.expand_dims(x, axis) if keep_dims else x
    return x


def _running_product(x: tf.Tensor, axis: tf.Tensor, *, exclusive: bool, again: Again) -> tf.Tensor:
    """tf2onnx fails on a negative axis, and its exclusive product of an empty axis has one element."""
    y = again(x, constant(axis, "axis")[0] % rank_of(x))
    return tf.slice(y, [0] * rank_of(x), tf.shape(x)) if exclusive else y


def _einsum(*operands: tf.Tensor, equation: str) -> tf.Tensor:
    """In ONNX, each "..." must stand for the same number of axes."""
    terms = equation.partition("->")[0].split(",")
    hidden = [rank_of(x) - len(term) + 3 if "..." in term else None for x, term in zip(operands, terms, strict=True)]
    widened = []
    for x, term, count in zip(operands, terms, hidden, strict=True):
        for _ in range(0 if count is None else max(filter(None, hidden), default=0) - count):
            x = tf.expand_dims(x, term.index("..."))
        widened.append(x)
    return tf.raw_ops.Einsum(inputs=widened, equation=equation)


def _takes_nothing(graph: Graph, node: Node) -> bool:
    count = setting(graph, node.inputs[1])
    return count is not None and not count.any()


RULES = {
    **dict.fromkeys(("Max", "Mean", "Min", "Prod", "Sum"), Rule(lambda x, axes: x, _has_no_axes)),
    "Cumprod": Rule(_running_product),
    "Einsum": Rule(_einsum, lambda graph, node: node.attrs["equation"].count("...") > 2),
    "L2Loss": Rule(lambda x: tf.reduce_sum(x * x) / 2),
    "TopKV2": refusal("takes no elements, which ONNX does not allow", _takes_nothing),
}
BASIC_RULES = {
    "Mean": Rule(_mean, _may_be_large),
    "Prod": Rule(_product, _may_be_large),
    "Sum": Rule(_sum, _may_be_large),
}
