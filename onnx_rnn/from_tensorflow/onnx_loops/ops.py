"""The ONNX ops that a cell's step may hold, each in TensorFlow's ops. They are those of opset 14 and later."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir
import tensorflow as tf

from onnx_rnn.from_tensorflow.lift.cells.columns import NoMatch

Translation = Callable[..., Any]
"""Gets the node and then its inputs, with None for one that is left out. Gives a tensor, or a list of them."""
_TO_THE_END = 10**9


def _known(tensor: tf.Tensor) -> list[int]:
    if (value := tf.get_static_value(tensor)) is None:
        raise NoMatch("its step computes which axes an op works on")
    return [int(number) for number in np.ravel(value)]


def _uncast(tensor: tf.Tensor) -> tf.Tensor:
    """The integers that a tensor was cast from, if it was. The step's number is then the very tensor that counts."""
    while tensor.op.type == "Cast" and tensor.dtype.size >= 4 and tensor.op.inputs[0].dtype.is_integer:
        tensor = tensor.op.inputs[0]
    return tensor


def _compare(function: Translation, node: ir.Node, *sides: tf.Tensor) -> tf.Tensor:
    """tf2onnx compares a step's number with a row's length as floats."""
    whole = list(map(_uncast, sides))
    return function(*(whole if whole[0].dtype == whole[1].dtype == tf.int32 else sides))


def _gather(node: ir.Node, table: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    axis, fixed = node.attributes.get_int("axis", 0) % table.shape.rank, tf.get_static_value(indices)
    if fixed is not None and np.size(fixed) == 1 and np.ndim(fixed) <= 1:
        index = int(np.ravel(fixed)[0])
        return table[(*[slice(None)] * axis, slice(index, index + 1 or None) if np.ndim(fixed) else index)]
    whole = _uncast(indices)
    return tf.gather(table, whole if whole.dtype in (tf.int32, tf.int64) else indices, axis=axis)


def _slice(node: ir.Node, x: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor, *rest: tf.Tensor | None) -> tf.Tensor:
    given_axes, given_steps = (*rest, None, None)[:2]
    axes = range(starts.shape[0]) if given_axes is None else _known(given_axes)
    if given_steps is not None and set(_known(given_steps)) != {1}:
        raise NoMatch("its step takes a slice with a stride")
    index = [slice(None)] * x.shape.rank
    for position, axis in enumerate(axes):
        index[axis] = slice(_bound(starts, position, lambda n: n == 0), _bound(ends, position, _TO_THE_END.__le__))
    return x if all(part.start is part.stop is None for part in index) else x[tuple(index)]


def _bound(bounds: tf.Tensor, position: int, is_open: Callable[[int], bool]) -> tf.Tensor | int | None:
    if (values := tf.get_static_value(bounds)) is None:
        return tf.cast(tf.clip_by_value(bounds[position], -_TO_THE_END, _TO_THE_END), tf.int32)
    number = int(np.clip(values[position], -_TO_THE_END, _TO_THE_END))
    return None if is_open(number) else number


def _split(node: ir.Node, x: tf.Tensor, sizes: tf.Tensor | None = None) -> Sequence[tf.Tensor]:
    parts: Sequence[tf.Tensor] = tf.split(
        x, len(node.outputs) if sizes is None else _known(sizes), node.attributes.get_int("axis", 0)
    )
    return parts


def _unsqueeze(node: ir.Node, x: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    rank = x.shape.rank + len(listed := _known(axes))
    return reduce(tf.expand_dims, sorted(axis % rank for axis in listed), x)


def _reshape(node: ir.Node, x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    if (fixed := tf.get_static_value(shape)) is not None and 0 in fixed:  # it copies the input's size
        shape = tf.stack([int(size) or tf.shape(x)[axis] for axis, size in enumerate(fixed)])
    return tf.reshape(x, shape)


def _gemm(node: ir.Node, a: tf.Tensor, b: tf.Tensor, c: tf.Tensor | None = None) -> tf.Tensor:
    flags, numbers = node.attributes.get_int, node.attributes.get_float
    result = tf.matmul(a, b, bool(flags("transA")), bool(flags("transB"))) * numbers("alpha", 1.0)
    return result if c is None else result + c * numbers("beta", 1.0)


def _clip(node: ir.Node, x: tf.Tensor, low: tf.Tensor | None = None, high: tf.Tensor | None = None) -> tf.Tensor:
    x = x if low is None else tf.maximum(x, low)
    return x if high is None else tf.minimum(x, high)


def _hard_sigmoid(node: ir.Node, x: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(x * node.attributes.get_float("alpha", 0.2) + node.attributes.get_float("beta", 0.5), 0, 1)


def _elu(node: ir.Node, x: tf.Tensor) -> tf.Tensor:
    if node.attributes.get_float("alpha", 1.0) != 1:
        raise NoMatch("its step has an Elu whose alpha is not 1")
    return tf.nn.elu(x)


def _fill(node: ir.Node, shape: tf.Tensor) -> tf.Tensor:
    value = node.attributes.get_tensor("value")
    return tf.fill(shape, np.float32(0) if value is None else value.numpy().reshape(()))


def _expand(node: ir.Node, x: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    sizes = tf.cast(shape, tf.int32)
    return tf.broadcast_to(x, tf.broadcast_dynamic_shape(tf.shape(x), sizes) if x.shape.rank else sizes)


def _shape(node: ir.Node, x: tf.Tensor) -> tf.Tensor:
    whole, start, end = tf.shape(x, tf.int64), node.attributes.get_int("start"), node.attributes.get_int("end")
    return whole if start is end is None else whole[start:end]


def _plain(function: Translation) -> Translation:
    return lambda node, *inputs: function(*inputs)


def _of_all(function: Translation) -> Translation:
    return lambda node, *inputs: reduce(function, inputs)


_COMPARISONS = {
    "Less": tf.less,
    "LessOrEqual": tf.less_equal,
    "Greater": tf.greater,
    "GreaterOrEqual": tf.greater_equal,
}
_WITHOUT_ATTRIBUTES = {
    "Identity": lambda x: x,
    "Add": tf.add,
    "Sub": tf.subtract,
    "Mul": tf.multiply,
    "Neg": tf.negative,
    "Sigmoid": tf.sigmoid,
    "Tanh": tf.tanh,
    "Relu": tf.nn.relu,
    "Softsign": tf.nn.softsign,
    "Softplus": tf.nn.softplus,
    "Exp": tf.exp,
    "Log": tf.math.log,
    "Sqrt": tf.sqrt,
    "Abs": tf.abs,
    "Not": tf.logical_not,
    "And": tf.logical_and,
    "Or": tf.logical_or,
    "Equal": tf.equal,
    "MatMul": tf.matmul,
    "Tile": tf.tile,
    "Erf": tf.math.erf,
}
TRANSLATIONS: Mapping[str, Translation] = {
    **{op: _plain(function) for op, function in _WITHOUT_ATTRIBUTES.items()},
    **{op: partial(_compare, function) for op, function in _COMPARISONS.items()},
    "Sum": _of_all(tf.add),
    "Max": _of_all(tf.maximum),
    "Min": _of_all(tf.minimum),
    "Div": lambda node, a, b: tf.truncatediv(a, b) if a.dtype.is_integer else tf.realdiv(a, b),
    "Cast": lambda node, x: tf.cast(x, ir.DataType(node.attributes.get_int("to")).numpy()),
    "Concat": lambda node, *parts: tf.concat(parts, node.attributes.get_int("axis")),
    "Transpose": lambda node, x: tf.transpose(x, node.attributes.get_ints("perm")),
    "Squeeze": lambda node, x, axes=None: tf.squeeze(x, None if axes is None else _known(axes)),
    "LeakyRelu": lambda node, x: tf.nn.leaky_relu(x, node.attributes.get_float("alpha", 0.01)),
    "Clip": _clip,
    "ConstantOfShape": _fill,
    "Elu": _elu,
    "Expand": _expand,
    "Gather": _gather,
    "Gemm": _gemm,
    "HardSigmoid": _hard_sigmoid,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Unsqueeze": _unsqueeze,
}
