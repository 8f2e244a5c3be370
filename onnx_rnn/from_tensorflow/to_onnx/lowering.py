"""Rewrite the ops that tf2onnx lacks or gets wrong, in TensorFlow ops that it converts correctly.

A rule is a function from the op's inputs to its output. Each keyword-only parameter receives the op's attribute of that
name.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial

import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.constants import static_shapes
from onnx_rnn.from_tensorflow.graph.folding import fold_constants
from onnx_rnn.from_tensorflow.graph.graph import Graph, Node
from onnx_rnn.from_tensorflow.graph.inline import splice
from onnx_rnn.from_tensorflow.lift.tidy import tidy
from onnx_rnn.from_tensorflow.to_onnx.audio import lower_audio_ops
from onnx_rnn.from_tensorflow.to_onnx.complex_numbers import lower_complex_numbers

_WHERE_TYPES = (tf.float32, tf.float64, tf.int32, tf.int64)


def _log1p(x: tf.Tensor) -> tf.Tensor:
    """log(1 + x), with a factor that makes up for the rounding of 1 + x when x is small."""
    whole = 1 + x
    return tf.where(tf.equal(whole, 1), x, tf.math.log(whole) * (x / (whole - 1)))


def _one_hot(indices: tf.Tensor, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor, *, axis: int) -> tf.Tensor:
    """ONNX's OneHot counts a negative index from the end, where TensorFlow gives a row with nothing on."""
    spread = tf.expand_dims(tf.cast(indices, tf.int64), axis)
    trailing = tf.ones([0 if axis == -1 else tf.size(tf.shape(indices)) - axis], tf.int32)
    classes = tf.reshape(tf.range(tf.cast(depth, tf.int64)), tf.concat([[-1], trailing], 0))
    return tf.where(tf.equal(spread, classes), on, off)


def _truncating_mod(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.sign(x) * tf.math.floormod(tf.abs(x), tf.abs(y))


def _floor_divide_integers(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Divide, rounding down. ONNX's Div rounds towards zero."""
    quotient = tf.raw_ops.Div(x=x, y=y)
    rest = x - quotient * y
    return quotient - tf.cast(tf.logical_and(tf.not_equal(rest, 0), tf.not_equal(rest < 0, y < 0)), x.dtype)


Rule = Callable[..., tf.Tensor]

_RULES: dict[str, Rule] = {
    "OneHot": _one_hot,
    "Erfc": lambda x: 1 - tf.math.erf(x),
    "Expm1": lambda x: tf.tanh(x / 2) * (tf.exp(x) + 1),
    "Log1p": _log1p,
    "Inv": tf.math.reciprocal,
    "Mod": _truncating_mod,
    "MulNoNan": lambda x, y: tf.where(tf.equal(y, 0), tf.zeros((), x.dtype), x * y),
    "L2Loss": lambda x: tf.reduce_sum(x * x) / 2,
    "Rank": lambda x: tf.size(tf.shape(x)),
}
# For ops on integers only. These run last, so the rules above may use them.
_INTEGER_RULES: dict[str, Rule] = {
    "FloorDiv": _floor_divide_integers,
    "FloorMod": lambda x, y: x - _floor_divide_integers(x, y) * y,
}


def lower_ops(graph: Graph) -> None:
    before = {node.name: node.op for node in graph}
    lower_audio_ops(graph)
    lower_complex_numbers(graph)
    for node in graph.with_op(*_RULES):
        _apply(graph, node, _RULES[node.op])
    _lower_selections(graph)
    for node in graph.with_op(*_INTEGER_RULES):
        if node.attrs["T"].is_integer:
            _apply(graph, node, _INTEGER_RULES[node.op])
    if {node.name: node.op for node in graph} != before:
        for node in graph:
            node.controls = []
        tidy(graph)
        fold_constants(graph)


def _apply(graph: Graph, node: Node, rule: Rule) -> None:
    attributes = {name: node.attrs[name] for name in inspect.getfullargspec(rule).kwonlyargs}
    (result,) = splice(graph, node.name, partial(rule, **attributes), node.inputs)
    node.become("Identity", [result], T=graph.dtype(result))


def _lower_selections(graph: Graph) -> None:
    """Leave only SelectV2, on the types for which ONNX Runtime has Where."""
    nodes = graph.with_op("Select", "SelectV2")
    shapes = static_shapes(graph, [node.output() for node in nodes])
    for node in nodes:
        condition, result = shapes[node.inputs[0]], shapes[node.output()]
        if node.op == "Select" and (condition is None or (len(condition) == 1 and result is None)):
            continue  # whether it selects whole rows is known only at run time, which tf2onnx handles
        extra_axes = len(result or ()) - 1 if node.op == "Select" and len(condition or ()) == 1 else 0
        if node.op == "Select" or node.attrs["T"] not in _WHERE_TYPES:
            _apply(graph, node, partial(_select, extra_axes))


def _select(extra_axes: int, condition: tf.Tensor, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    for _ in range(extra_axes):
        condition = tf.expand_dims(condition, -1)
    if a.dtype in _WHERE_TYPES:
        return tf.where(condition, a, b)
    return tf.cast(tf.where(condition, tf.cast(a, tf.int64), tf.cast(b, tf.int64)), a.dtype)
