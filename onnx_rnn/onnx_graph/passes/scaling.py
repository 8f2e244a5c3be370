"""Fold a constant scale and shift for each channel into the Dense or Conv layer beside it.

At inference, batch norm is such a scale and shift. Nothing is folded into a recurrent node, whose W, R and B stay those
of the source's layer.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.rules import again, has_one_reader, only_for, operand, optional
from onnx_rnn.onnx_graph.sizes import Sizes

_LARGEST_SHIFT = 8.0
"""A larger shift cancels a large mean. Summing first and cancelling afterwards would lose digits."""


def fold_backwards(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Fold a Mul or an Add into the layer before it: `(x @ w + b) * s` becomes `x @ (w * s) + b * s`.

    It applies to a finite constant with one value for each channel, or one for all. It does not apply if something
    else reads the layer's output or its kernel.
    """
    if node.op_type not in ("Add", "Mul") or not (parts := _with_constant(node)):
        return None
    layer = _layer_making(parts[0], sizes)
    if layer is None or (factors := layer.by_channel(parts[1])) is None:
        return None
    if node.op_type == "Mul":
        scale = factors.reshape(-1, *[1] * (layer.kernel.ndim - 1)) if layer.is_conv else factors
        bias = None if layer.bias is None else layer.bias * factors
        return layer.rewritten(builder, builder.constant(layer.kernel * scale), bias)
    if layer.bias is None and not layer.is_conv:
        return None  # this Add is the layer's own bias
    return layer.rewritten(builder, operand(layer.node, 1), factors if layer.bias is None else layer.bias + factors)


@dataclass
class _Layer:
    """A Conv, or a MatMul with any Add that follows it. `rank` is that of its output."""

    node: ir.Node
    kernel: Array
    rank: int
    bias: Array | None = None

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"

    def by_channel(self, array: Array) -> Array | None:
        axis, width = (1, len(self.kernel)) if self.is_conv else (self.rank - 1, self.kernel.shape[1])
        return _by_channel(array, self.rank, axis, width)

    def rewritten(self, builder: Builder, kernel: ir.Value, bias: Array | None) -> ir.Value:
        shift = None if bias is None else builder.constant(bias)
        if self.is_conv:
            return again(builder, self.node, [self.node.inputs[0], kernel, shift])
        result = again(builder, self.node, [self.node.inputs[0], kernel])
        return builder.op("Add", result, shift) if shift else result


def _layer_making(value: ir.Value, sizes: Sizes) -> _Layer | None:
    """The layer that produces `value`, if its weights are constant and may be changed."""
    biased = _with_constant(only_for(value, "Add"))
    node = only_for(biased[0], "MatMul") if biased else only_for(value, "MatMul", "Conv")
    if node is None or (kernel := _kernel(node)) is None or not (rank := sizes.rank(node.outputs[0])):
        return None
    layer = _Layer(node, kernel, rank)
    layer.bias = layer.by_channel(biased[1]) if biased else constant_of(optional(node, 2))
    has_unreadable_bias = layer.bias is None and (biased or optional(node, 2))
    return None if has_unreadable_bias else layer


def fold_forwards(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Fold a Mul and an Add into the Dense layer after them: `(x * s + t) @ w` becomes `x @ (s * w) + t @ w`.

    It does not apply if the shift is large, or if something else reads the values in between or the kernel.
    """
    shifted = _with_constant(only_for(node.inputs[0], "Add")) if node.op_type == "MatMul" else None
    scaled = shifted and _with_constant(only_for(shifted[0], "Mul"))
    if not shifted or not scaled or (kernel := _kernel(node)) is None or not (shape := sizes.shape(scaled[0])):
        return None
    scale, shift = (_by_channel(array, len(shape), len(shape) - 1, len(kernel)) for _, array in (scaled, shifted))
    if scale is None or shift is None or shape[-1].fixed != len(kernel) or np.abs(shift).max() > _LARGEST_SHIFT:
        return None
    result = again(builder, node, [scaled[0], builder.constant(scale[:, None] * kernel)])
    # Not by a matrix product, whose rounding depends on the machine.
    return builder.op("Add", result, (shift[:, None] * kernel).sum(axis=0, dtype=np.float64).astype(kernel.dtype))


def _with_constant(node: ir.Node | None) -> tuple[ir.Value, Array] | None:
    for position in (1, 0):
        if node and (array := constant_of(node.inputs[position])) is not None and np.isfinite(array).all():
            return operand(node, 1 - position), array
    return None


def _kernel(layer: ir.Node) -> Array | None:
    """The layer's constant kernel. None if another node reads it too, since folding would then store it twice."""
    kernel = constant_of(layer.inputs[1])
    if kernel is None or kernel.dtype.kind != "f" or not has_one_reader(operand(layer, 1)):
        return None
    return kernel if layer.op_type == "Conv" or kernel.ndim == 2 else None


def _by_channel(array: Array, rank: int, axis: int, width: int) -> Array | None:
    """The array as `width` values, if broadcasting would make it vary along `axis` alone."""
    shape = (1,) * (rank - array.ndim) + array.shape
    if len(shape) > rank or shape[axis] != array.size or array.size not in (1, width):
        return None
    return np.broadcast_to(array.ravel(), width)
