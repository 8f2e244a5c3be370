"""Write, in ops that tf2onnx has, those that it lacks or gets wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from onnx_rnn.export.audio import lower_audio_ops
from onnx_rnn.export.complex_numbers import lower_complex_numbers
from onnx_rnn.graphs.constants import fold_constants
from onnx_rnn.graphs.graph import Graph
from onnx_rnn.graphs.inline import splice
from onnx_rnn.lift.tidy import tidy


def _log1p(x: Any) -> Any:
    """The quotient undoes the rounding of 1 + x."""
    whole = 1 + x
    return tf.where(tf.equal(whole, 1), x, tf.math.log(whole) * (x / (whole - 1)))


def _truncating_mod(x: Any, y: Any) -> Any:
    return tf.sign(x) * tf.math.floormod(tf.abs(x), tf.abs(y))


def _floor_divide_integers(x: Any, y: Any) -> Any:
    """ONNX's Div rounds towards zero."""
    quotient = tf.raw_ops.Div(x=x, y=y)
    rest = x - quotient * y
    return quotient - tf.cast(tf.logical_and(tf.not_equal(rest, 0), tf.not_equal(rest < 0, y < 0)), x.dtype)


_RULES: dict[str, Callable[..., Any]] = {
    "Erfc": lambda x: 1 - tf.math.erf(x),
    "Expm1": lambda x: tf.tanh(x / 2) * (tf.exp(x) + 1),
    "Log1p": _log1p,
    "Inv": tf.math.reciprocal,
    "Mod": _truncating_mod,
    "MulNoNan": lambda x, y: tf.where(tf.equal(y, 0), tf.zeros((), x.dtype), x * y),
    "L2Loss": lambda x: tf.reduce_sum(x * x) / 2,
    "Rank": lambda x: tf.size(tf.shape(x)),
}
_INTEGER_RULES: dict[str, Callable[..., Any]] = {
    "FloorDiv": _floor_divide_integers,
    "FloorMod": lambda x, y: x - _floor_divide_integers(x, y) * y,
}


def lower_ops(graph: Graph) -> None:
    before = set(graph.nodes)
    lower_audio_ops(graph)
    lower_complex_numbers(graph)
    for rules in (_RULES, _INTEGER_RULES):
        for node in graph.with_op(*rules):
            if rules is _RULES or node.attrs["T"].is_integer:
                (result,) = splice(graph, node.name, rules[node.op], node.inputs)
                node.become("Identity", [result], T=graph.dtype(result))
    if set(graph.nodes) != before:
        for node in graph:
            node.controls = []
        tidy(graph)
        fold_constants(graph)
