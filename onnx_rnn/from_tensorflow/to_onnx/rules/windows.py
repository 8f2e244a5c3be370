"""Convolutions and pooling whose padding ONNX Runtime would work out wrongly.

With "SAME" and a stride wider than the window, it pads by a negative amount at some lengths. It also rejects "SAME"
with dilations. tf2onnx avoids both where the sizes are fixed. Where they are free, the input is padded first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from onnx_rnn.from_tensorflow.graph.graph import Graph, Node, Shape
from onnx_rnn.from_tensorflow.to_onnx.rules.rule import Again, Rule, Unconvertible, constant, size_of

_Sizes = Sequence[int]
"""A number for each axis of the input, the batch and the channels included."""


def _spatial_axes(data_format: str) -> list[int]:
    return [axis for axis, letter in enumerate(data_format) if letter not in "NC"]


def _widths(kernel: tf.Tensor, dilations: _Sizes, data_format: str) -> list[int]:
    """How many positions a kernel spans along each axis of the input."""
    widths = [1] * len(data_format)
    for position, axis in enumerate(_spatial_axes(data_format)):
        if tf.is_tensor(size := size_of(kernel, position)):
            raise Unconvertible("needs a kernel of a fixed size")
        widths[axis] = (size - 1) * dilations[axis] + 1
    return widths


def _same_padding(x: tf.Tensor, widths: _Sizes, strides: _Sizes) -> list[list[Any]]:
    """The amounts after which "VALID" gives what "SAME" would. They are constant for a small stride or width."""
    amounts = []
    for axis, (width, stride) in enumerate(zip(widths, strides, strict=True)):
        before = (width - 1) // 2
        if stride > 1 and before:
            in_last_stride = (size_of(x, axis) + stride - 1) % stride + 1
            before = tf.maximum(width - in_last_stride, 0) // 2
        amounts.append([before, width - 1 - before])
    return amounts


def _has_free_size(x: tf.Tensor, data_format: str) -> bool:
    return any(tf.is_tensor(size_of(x, axis)) for axis in _spatial_axes(data_format))


def _skips_positions(widths: _Sizes, strides: _Sizes) -> bool:
    return any(stride > width for width, stride in zip(widths, strides, strict=True))


def _convolve(
    x: tf.Tensor, kernel: tf.Tensor, *,
    padding: str, strides: _Sizes, dilations: _Sizes, data_format: str, explicit_paddings: _Sizes = (), again: Again,
) -> tf.Tensor | None:  # fmt: skip
    widths = _widths(kernel, dilations, data_format)
    if padding == "EXPLICIT":
        x = tf.pad(x, np.reshape(explicit_paddings, [-1, 2]))
    elif not _has_free_size(x, data_format) or not (_skips_positions(widths, strides) or max(dilations) > 1):
        return None
    elif max(widths) > 1:
        x = tf.pad(x, _same_padding(x, widths, strides))
    return again(x, kernel, padding="VALID", explicit_paddings=[])


def _has_doubtful_padding(graph: Graph, node: Node) -> bool:
    is_plain = max(*node.attrs["strides"], *node.attrs["dilations"]) == 1
    return node.attrs["padding"] == "EXPLICIT" or (node.attrs["padding"] == "SAME" and not is_plain)


def _max_pool(x: tf.Tensor, *, ksize: _Sizes, strides: _Sizes, data_format: str, again: Again) -> tf.Tensor | None:
    _check_pooled_axes(ksize, strides, data_format)
    if not _has_free_size(x, data_format):
        return None
    lowest = -np.inf if x.dtype.is_floating else x.dtype.min
    return again(tf.pad(x, _same_padding(x, ksize, strides), constant_values=lowest), padding="VALID")


def _average_pool(x: tf.Tensor, *, ksize: _Sizes, strides: _Sizes, data_format: str, again: Again) -> tf.Tensor | None:
    """The padding does not count, so the average is divided by the share of real positions in its window."""
    _check_pooled_axes(ksize, strides, data_format)
    if not _has_free_size(x, data_format):
        return None
    ones = tf.ones([1 if letter in "NC" else size_of(x, axis) for axis, letter in enumerate(data_format)], x.dtype)
    average, share = (again(tf.pad(y, _same_padding(x, ksize, strides)), padding="VALID") for y in (x, ones))
    return average / share


def _check_pooled_axes(widths: _Sizes, strides: _Sizes, data_format: str) -> None:
    if _pools_channels(widths, strides, data_format):
        raise Unconvertible("pools across channels or rows of the batch, which ONNX cannot")


def _pools_channels(widths: _Sizes, strides: _Sizes, data_format: str) -> bool:
    return any(letter in "NC" and max(sizes) > 1 for letter, *sizes in zip(data_format, widths, strides, strict=True))


def _is_doubtful_pooling(graph: Graph, node: Node) -> bool:
    widths, strides, data_format = (node.attrs[name] for name in ("ksize", "strides", "data_format"))
    is_sparse = node.attrs["padding"] == "SAME" and _skips_positions(widths, strides)
    return is_sparse or _pools_channels(widths, strides, data_format)


def _max_pool_v2(x: tf.Tensor, widths: tf.Tensor, strides: tf.Tensor, *, padding: str, data_format: str) -> tf.Tensor:
    window = {"ksize": constant(widths, "window"), "strides": constant(strides, "stride")}
    return tf.raw_ops.MaxPool(input=x, padding=padding, data_format=data_format, **window)


def _convolve_backwards(
    sizes: tf.Tensor, kernel: tf.Tensor, x: tf.Tensor, *, output_shape: Shape, again: Again,
    padding: str, strides: _Sizes, dilations: _Sizes, data_format: str, explicit_paddings: _Sizes = (),
) -> tf.Tensor | None:  # fmt: skip
    """Compute the positions that some window reaches, add zeros for the others, and cut off the padding."""
    spatial = _spatial_axes(data_format)
    if output_shape is None or any(output_shape[axis] is None for axis in spatial):
        if padding == "EXPLICIT":
            raise Unconvertible("needs a fixed output size for its explicit padding (see --shape)")
        return None
    lengths = np.array([output_shape[axis] if axis in spatial else 1 for axis in range(len(data_format))])
    widths = np.array(_widths(kernel, dilations, data_format))
    amounts = np.reshape(explicit_paddings or [0] * 2 * len(lengths), [-1, 2])
    if padding == "SAME":
        total = np.maximum(widths - (lengths - 1) % strides - 1, 0)
        amounts = np.stack([total // 2, total - total // 2], 1)
    padded = lengths + amounts.sum(1)
    if not (unreached := (padded - widths) % strides).any() and padding != "EXPLICIT":
        return None
    reached = [int(padded[axis] - unreached[axis]) if axis in spatial else sizes[axis] for axis in range(len(lengths))]
    y = again(tf.stack(reached), kernel, x, padding="VALID", explicit_paddings=[])
    y = tf.pad(y, [[0, count] for count in unreached.tolist()])
    return tf.slice(y, amounts[:, 0].tolist(), [int(n) if axis in spatial else -1 for axis, n in enumerate(lengths)])


def _patches(x: tf.Tensor, *, ksizes: _Sizes, strides: _Sizes, rates: _Sizes, padding: str) -> tf.Tensor:
    widths = [(size - 1) * rate + 1 for size, rate in zip(ksizes, rates, strict=True)]
    x = tf.pad(x, _same_padding(x, widths, strides)) if padding == "SAME" else x
    for axis in (2, 1):
        starts = tf.range(0, tf.maximum(size_of(x, axis) - widths[axis] + 1, 0), strides[axis])
        x = tf.gather(x, starts[:, None] + tf.range(0, widths[axis], rates[axis]), axis=axis)
    x = tf.transpose(x, [0, 1, 3, 2, 4, 5])
    return tf.reshape(x, [*(size_of(x, axis) for axis in range(3)), ksizes[1] * ksizes[2] * size_of(x, 5)])


RULES = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), Rule(_convolve, _has_doubtful_padding)),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), Rule(_convolve_backwards)),
    **dict.fromkeys(("AvgPool", "AvgPool3D"), Rule(_average_pool, _is_doubtful_pooling)),
    **dict.fromkeys(("MaxPool", "MaxPool3D"), Rule(_max_pool, _is_doubtful_pooling)),
    "ExtractImagePatches": Rule(_patches),
}
EARLY_RULES = {"MaxPoolV2": Rule(_max_pool_v2)}
