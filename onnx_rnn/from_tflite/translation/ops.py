"""What each plain TFLite op computes, in TensorFlow's ops. A rule gets the op's options, and then its inputs.

An optional input that is left out arrives as None.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from onnx_rnn.from_tflite.file.subgraphs import TYPE_NAMES, integers

Rule = Callable[..., Any]
_raw = tf.raw_ops

_ACTIVATIONS: dict[int, Rule] = {
    schema.ActivationFunctionType.NONE: lambda x: x,
    schema.ActivationFunctionType.RELU: lambda x: _relu(x),
    schema.ActivationFunctionType.RELU_N1_TO_1: lambda x: tf.clip_by_value(x, -1, 1),
    schema.ActivationFunctionType.RELU6: tf.nn.relu6,
    schema.ActivationFunctionType.TANH: tf.tanh,
}


def activated(options: Any, x: tf.Tensor) -> tf.Tensor:
    """Apply the activation that is fused into an op."""
    return _ACTIVATIONS[getattr(options, "fusedActivationFunction", 0)](x)


def _relu(x: tf.Tensor) -> tf.Tensor:
    """After a minimum it is the lower bound of a clip, as in a hard sigmoid."""
    return tf.maximum(x, 0) if x.op.type == "Minimum" else tf.nn.relu(x)


def _plain(function: Rule) -> Rule:
    return lambda options, *inputs: activated(options, function(*inputs))


def _reduction(function: Rule) -> Rule:
    return lambda options, x, axes: function(x, axes, keepdims=bool(options and options.keepDims))


def _biased(options: Any, y: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    return activated(options, y if bias is None else y + bias)


def _fully_connected(options: Any, x: tf.Tensor, weights: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    if not (options.keepNumDims or x.shape[1:] == weights.shape[1:]) or x.shape.rank is None:
        x = tf.reshape(x, [-1, weights.shape[1]])
    if x.shape.rank == 2:
        return _biased(options, tf.matmul(x, weights, transpose_b=True), bias)
    return _biased(options, tf.matmul(x, tf.transpose(weights)), bias)


def _window(options: Any) -> dict[str, Any]:
    padding = "SAME" if options.padding == schema.Padding.SAME else "VALID"
    return {"strides": [1, options.strideH, options.strideW, 1], "padding": padding}


def _dilated(options: Any) -> dict[str, Any]:
    return _window(options) | {"dilations": [1, options.dilationHFactor, options.dilationWFactor, 1]}


def _convolution(options: Any, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    return _biased(options, _raw.Conv2D(input=x, filter=tf.transpose(kernel, [1, 2, 3, 0]), **_dilated(options)), bias)


def _depthwise(options: Any, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    by_channel = tf.reshape(kernel, [*kernel.shape[1:3], x.shape[3] or kernel.shape[3] // options.depthMultiplier, -1])
    return _biased(options, _raw.DepthwiseConv2dNative(input=x, filter=by_channel, **_dilated(options)), bias)


def _pooling(function: Rule) -> Rule:
    return lambda o, x: activated(o, function(x, [1, o.filterHeight, o.filterWidth, 1], **_window(o)))


def swapped(x: tf.Tensor) -> tf.Tensor:
    """With time and batch exchanged. A reversal stays last, where it is seen to make a layer run backwards."""
    if x.op.type == "ReverseV2" and np.array_equal(tf.get_static_value(x.op.inputs[1]), [1]):
        return tf.reverse(swapped(x.op.inputs[0]), [0])
    return tf.transpose(x, [1, 0, 2])


def _reshape(options: Any, x: tf.Tensor, shape: tf.Tensor | None = None) -> tf.Tensor:
    if shape is None or shape.shape.rank != 1:
        shape = tf.constant([size for size in integers(options.newShape) if size], tf.int32)
    sizes = tf.get_static_value(shape)
    moved = None if sizes is None or x.shape.rank is None else _without_sizes(x, x.shape.as_list(), sizes.tolist())
    return tf.reshape(x, shape) if moved is None else moved


def _without_sizes(x: tf.Tensor, old: list[int | None], new: list[int]) -> tf.Tensor | None:
    """The op that the converter has made a reshape of, if that is plain. It lets the batch or the length be freed.

    That is the transposition of a single row, or the axis that a 1-D convolution or pooling adds and removes.
    """
    if len(old) in (2, 3) and new == [old[1], old[0], *(old[2:] or [1])] and old[:2].count(1) == 1:
        return swapped(x if old[2:] else tf.expand_dims(x, 2))
    for axis in (1, 2):
        if len(old) == 3 and new == [*old[:axis], 1, *old[axis:]]:
            return tf.expand_dims(x, axis)
        if len(new) == 3 and old == [*new[:axis], 1, *new[axis:]]:
            return tf.squeeze(x, [axis])
    return None


def _strided_slice(o: Any, x: tf.Tensor, begin: tf.Tensor, end: tf.Tensor, strides: tf.Tensor) -> tf.Tensor:
    masks = o.beginMask, o.endMask, o.ellipsisMask, o.newAxisMask, o.shrinkAxisMask
    return tf.strided_slice(x, begin, begin + end if o.offset else end, strides, *masks)


def _update_slice(options: Any, x: tf.Tensor, update: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    spare = _raw.Shape(input=x) - _raw.Shape(input=update)
    before = tf.clip_by_value(tf.cast(start, tf.int32), 0, spare)
    margins = tf.stack([before, spare - before], 1)
    return tf.where(tf.pad(_raw.OnesLike(x=update), margins) > 0, tf.pad(update, margins), x)


def _scalar(x: tf.Tensor) -> tf.Tensor:
    """LiteRT takes a vector of one element for an axis."""
    value = tf.get_static_value(x)
    return tf.reshape(x, []) if value is None else tf.constant(value.item(), x.dtype)


def _gelu(options: Any, x: tf.Tensor) -> tf.Tensor:
    return tf.nn.gelu(x, approximate=bool(options and options.approximate))


def _softmax(options: Any, x: tf.Tensor) -> tf.Tensor:
    return _raw.Softmax(logits=x if options.beta == 1 else x * options.beta)


_PLAIN: dict[str, Rule] = {
    # Arithmetic.
    "ABS": tf.abs,
    "ADD": tf.add,
    "ADD_N": lambda *terms: tf.add_n(terms),
    "CEIL": tf.math.ceil,
    "COS": tf.cos,
    "DIV": lambda x, y: tf.realdiv(x, y) if x.dtype.is_floating else tf.truncatediv(x, y),
    "EXP": tf.exp,
    "FLOOR": tf.floor,
    "FLOOR_DIV": tf.math.floordiv,
    "FLOOR_MOD": tf.math.floormod,
    "LOG": tf.math.log,
    "MAXIMUM": tf.maximum,
    "MINIMUM": tf.minimum,
    "MUL": tf.multiply,
    "NEG": tf.negative,
    "POW": tf.pow,
    "ROUND": tf.round,
    "RSQRT": tf.math.rsqrt,
    "SIGN": tf.sign,
    "SIN": tf.sin,
    "SQRT": tf.sqrt,
    "SQUARE": tf.square,
    "SQUARED_DIFFERENCE": tf.math.squared_difference,
    "SUB": tf.subtract,
    # Activations.
    "ELU": tf.nn.elu,
    "HARD_SWISH": lambda x: x * tf.nn.relu6(x + 3) / 6,
    "L2_NORMALIZATION": lambda x: x / tf.maximum(tf.sqrt(tf.reduce_sum(tf.square(x), -1, keepdims=True)), 1e-6),
    "LOGISTIC": tf.sigmoid,
    "LOG_SOFTMAX": tf.nn.log_softmax,
    "PRELU": lambda x, slope: tf.where(x >= 0, x, x * slope),
    "RELU": _relu,
    "RELU6": tf.nn.relu6,
    "RELU_0_TO_1": lambda x: tf.clip_by_value(x, 0, 1),
    "RELU_N1_TO_1": lambda x: tf.clip_by_value(x, -1, 1),
    "TANH": tf.tanh,
    # Masks.
    "EQUAL": tf.equal,
    "GREATER": tf.greater,
    "GREATER_EQUAL": tf.greater_equal,
    "LESS": tf.less,
    "LESS_EQUAL": tf.less_equal,
    "LOGICAL_AND": tf.logical_and,
    "LOGICAL_NOT": tf.logical_not,
    "LOGICAL_OR": tf.logical_or,
    "NOT_EQUAL": tf.not_equal,
    "SELECT": tf.compat.v1.where,
    "SELECT_V2": tf.where,
    "WHERE": tf.where,
    # Shapes and movement.
    "BATCH_TO_SPACE_ND": tf.batch_to_space,
    "BROADCAST_ARGS": tf.broadcast_dynamic_shape,
    "BROADCAST_TO": tf.broadcast_to,
    "DEQUANTIZE": lambda x: x,  # a constant is read as floats from the start
    "EMBEDDING_LOOKUP": lambda ids, table: tf.gather(table, ids),
    "EXPAND_DIMS": lambda x, axis: tf.expand_dims(x, _scalar(axis)),
    "FILL": tf.fill,
    "GATHER_ND": tf.gather_nd,
    "PAD": tf.pad,
    "PADV2": lambda x, sizes, value: _raw.PadV2(input=x, paddings=sizes, constant_values=_scalar(value)),
    "RANGE": tf.range,
    "RANK": tf.rank,
    "REVERSE_V2": tf.reverse,
    "SLICE": tf.slice,
    "SPACE_TO_BATCH_ND": tf.space_to_batch_nd,
    "TILE": tf.tile,
    "TRANSPOSE": tf.transpose,
    "ZEROS_LIKE": lambda x: _raw.ZerosLike(x=x),
    # The lists in which a loop collects its outputs.
    "FlexTensorListReserve": lambda shape, size: _raw.TensorListReserve(
        element_shape=shape, num_elements=size, element_dtype=tf.float32
    ),
    "FlexTensorListSetItem": lambda items, at, item: _raw.TensorListSetItem(input_handle=items, index=at, item=item),
    "FlexTensorListStack": lambda items, shape: _raw.TensorListStack(
        input_handle=items, element_shape=shape, element_dtype=tf.float32
    ),
}

RULES: dict[str, Rule] = {name: _plain(function) for name, function in _PLAIN.items()} | {
    "ARG_MAX": lambda o, x, axis: tf.argmax(x, _scalar(axis), TYPE_NAMES[o.outputType]),
    "ARG_MIN": lambda o, x, axis: tf.argmin(x, _scalar(axis), TYPE_NAMES[o.outputType]),
    "AVERAGE_POOL_2D": _pooling(tf.nn.avg_pool2d),
    "BATCH_MATMUL": lambda o, x, y: _raw.BatchMatMulV2(x=x, y=y, adj_x=o.adjX, adj_y=o.adjY),
    "CAST": lambda o, x: x,  # every result is cast to the type of its tensor
    "CONCATENATION": lambda o, *parts: activated(o, tf.concat(parts, o.axis)),
    "CONV_2D": _convolution,
    "CUMSUM": lambda o, x, axis: tf.cumsum(x, _scalar(axis), o.exclusive, o.reverse),
    "DEPTHWISE_CONV_2D": _depthwise,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": lambda o, x, at: tf.gather(x, at, axis=o.axis if o else 0, batch_dims=o.batchDims if o else 0),
    "GELU": _gelu,
    "LEAKY_RELU": lambda o, x: tf.nn.leaky_relu(x, o.alpha),
    "MAX_POOL_2D": _pooling(tf.nn.max_pool2d),
    "MEAN": _reduction(tf.reduce_mean),
    "MIRROR_PAD": lambda o, x, sizes: tf.pad(x, sizes, ("REFLECT", "SYMMETRIC")[o.mode]),
    "ONE_HOT": lambda o, ids, depth, on, off: _raw.OneHot(
        indices=ids, depth=_scalar(depth), on_value=on, off_value=off, axis=o.axis
    ),
    "PACK": lambda o, *parts: _raw.Pack(values=parts, axis=o.axis),
    "REDUCE_ALL": _reduction(tf.reduce_all),
    "REDUCE_ANY": _reduction(tf.reduce_any),
    "REDUCE_MAX": _reduction(tf.reduce_max),
    "REDUCE_MIN": _reduction(tf.reduce_min),
    "REDUCE_PROD": _reduction(tf.reduce_prod),
    "RESHAPE": _reshape,
    "REVERSE_SEQUENCE": lambda o, x, lengths: tf.reverse_sequence(x, lengths, o.seqDim, o.batchDim),
    "SHAPE": lambda o, x: _raw.Shape(input=x),
    "SOFTMAX": _softmax,
    "SPLIT": lambda o, axis, x: _raw.Split(axis=_scalar(axis), value=x, num_split=o.numSplits),
    "SPLIT_V": lambda o, x, sizes, axis: tf.split(x, sizes, _scalar(axis), o.numSplits),
    "SQUEEZE": lambda o, x: tf.squeeze(x, integers(o.squeezeDims)),
    "STRIDED_SLICE": _strided_slice,
    "SUM": _reduction(tf.reduce_sum),
    "TOPK_V2": lambda o, x, k: list(tf.math.top_k(x, _scalar(k))),
    "UNPACK": lambda o, x: tf.unstack(x, o.num, o.axis),
}
