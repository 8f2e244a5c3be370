"""Ops that make tensors, or move their elements."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from onnx_rnn.core.array import Array
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Again, Rule, Test, constant, rank_of, setting, size_of


def _one_hot(indices: tf.Tensor, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor, *, axis: int) -> tf.Tensor:
    """ONNX's OneHot counts a negative index from the end, where TensorFlow gives a row with nothing on."""
    spread = tf.expand_dims(tf.cast(indices, tf.int64), axis)
    trailing = tf.ones([0 if axis == -1 else tf.size(tf.shape(indices)) - axis], tf.int32)
    classes = tf.reshape(tf.range(tf.cast(depth, tf.int64)), tf.concat([[-1], trailing], 0))
    return tf.where(tf.equal(spread, classes), on, off)


def _gather(x: tf.Tensor, indices: tf.Tensor, axis: tf.Tensor, *, batch_dims: int, again: Again) -> tf.Tensor:
    """With batch axes, tf2onnx cannot count from the end."""
    if batch_dims:
        axis = constant(axis, "axis")[0] % rank_of(x)
        batch_dims += rank_of(indices) if batch_dims < 0 else 0
    return again(x, tf.cast(indices, tf.int64), axis, batch_dims=batch_dims)


def _is_unusual_gather(graph: Graph, node: Node) -> bool:
    return bool(node.attrs["batch_dims"] or node.attrs["Tindices"] not in (tf.int32, tf.int64))


def _pad_symmetrically(x: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor | None:
    """ONNX has no such mode. tf2onnx's form hides the result's sizes, and so cannot stream."""
    if (given := tf.get_static_value(amounts)) is None:
        return None
    for axis, (before, after) in enumerate(given.tolist()):
        if before or after:
            places = tf.range(-before, (size := size_of(x, axis)) + after)
            x = tf.gather(x, tf.minimum(tf.maximum(places, -1 - places), 2 * size - 1 - places), axis=axis)
    return x


def _roll(x: tf.Tensor, shifts: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    shifts = tf.cast(tf.reshape(shifts, [-1]), tf.int64)
    for position, axis in enumerate(constant(axes, "axis")):
        size = tf.cast(size_of(x, axis), tf.int64)
        x = tf.gather(x, (tf.range(size) - shifts[position]) % tf.maximum(size, 1), axis=axis)
    return x


def _reverse_rows(x: tf.Tensor, lengths: tf.Tensor, *, seq_dim: int, batch_dim: int) -> tf.Tensor:
    """ONNX reverses only along the first two axes."""
    first = [batch_dim % rank_of(x), seq_dim % rank_of(x)]
    order = first + [axis for axis in range(rank_of(x)) if axis not in first]
    return tf.transpose(tf.reverse_sequence(tf.transpose(x, order), lengths, 1, 0), np.argsort(order))


def _split(x: tf.Tensor, sizes: tf.Tensor, axis: tf.Tensor, *, again: Again) -> list[tf.Tensor]:
    """A size of -1 stands for the rest."""
    sizes = tf.cast(sizes, tf.int32)
    rest = size_of(x, constant(axis, "axis")[0]) - tf.reduce_sum(sizes) - 1
    return list(again(x, tf.where(sizes < 0, rest, sizes), axis))


def _to_dense(indices: tf.Tensor, shape: tf.Tensor, values: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    indices = indices if rank_of(indices) == 2 else tf.reshape(indices, [-1, 1])
    values = values if rank_of(values) else tf.fill([size_of(indices, 0)], values)
    return tf.tensor_scatter_nd_update(tf.fill(shape, default), indices, values)


def _may_count_down(graph: Graph, node: Node) -> bool:
    step = setting(graph, node.inputs[2])
    return node.attrs["Tidx"] in (tf.int32, tf.int64) and (step is None or bool(step < 0))


def _second_input(test: Callable[[Array], object], *, if_computed: bool = False) -> Test:
    return lambda graph, node: if_computed if (value := setting(graph, node.inputs[1])) is None else test(value)


RULES = {
    "GatherV2": Rule(_gather, _is_unusual_gather),
    "InvertPermutation": Rule(lambda x: tf.tensor_scatter_nd_update(x, x[:, None], tf.range(tf.size(x, x.dtype)))),
    "MirrorPad": Rule(_pad_symmetrically, lambda _, node: node.attrs["mode"] == "SYMMETRIC"),
    "OneHot": Rule(_one_hot),
    "Rank": Rule(lambda x: tf.size(tf.shape(x))),
    # To ONNX, a size of 0 means the input's size.
    "Reshape": Rule(lambda x, shape: tf.zeros(shape, x.dtype), _second_input(lambda s: s.size and s.min() == 0)),
    "ReverseSequence": Rule(_reverse_rows, lambda _, node: {node.attrs["seq_dim"], node.attrs["batch_dim"]} != {0, 1}),
    "Roll": Rule(_roll),
    "SparseToDense": Rule(_to_dense),
    "SplitV": Rule(_split, _second_input(lambda sizes: sizes.min() < 0, if_computed=True)),
    "Transpose": Rule(lambda x, order: tf.transpose(x, order % rank_of(x)), _second_input(lambda o: (o < 0).any())),
    "Where": Rule(lambda x: tf.where(tf.not_equal(x, 0)), lambda _, node: node.attrs["T"] != tf.bool),
}
BASIC_RULES = {
    # ONNX Runtime turns a Gather of a Range into a Slice, in which a limit of -1 means the last position.
    "Range": Rule(lambda start, limit, step: -tf.range(-start, -limit, -step), _may_count_down),
}
