"""Fold a constant scale and shift for each channel, which is what batch norm becomes, into a Dense or Conv beside it.

A recurrent node takes none: its W, R and B stay the source layer's own.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.core.array import Array
from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.rules import again, has_one_reader, only_for, operand, optional
from onnx_rnn.onnx_graph.sizes import Sizes

_LARGEST_SHIFT = 8.0
"""A larger shift cancels a large mean. Summing first and cancelling afterwards would lose digits."""


def fold_backwards(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Into the layer before."""
    if node.op_type not in ("Add", "Mul") or not (parts := _with_constant(node)):
        return None
    x, constant = parts
    biased = _with_constant(only_for(x, "Add"))
    layer = only_for(biased[0], "MatMul") if biased else only_for(x, "MatMul", "Conv")
    if layer is None or (kernel := _kernel(layer)) is None or not (rank := sizes.rank(layer.outputs[0])):
        return None
    is_conv = layer.op_type == "Conv"
    axis, width = (1, len(kernel)) if is_conv else (rank - 1, kernel.shape[1])
    given = constant_of(optional(layer, 2)) if is_conv else biased and _by_channel(biased[1], rank, axis, width)
    if (factors := _by_channel(constant, rank, axis, width)) is None or (
        given is None and (biased or optional(layer, 2))
    ):
        return None
    if node.op_type == "Mul":
        scale = factors.reshape(-1, *[1] * (kernel.ndim - 1)) if is_conv else factors
        weights, bias = builder.constant(kernel * scale), None if given is None else given * factors
    elif is_conv or given is not None:
        weights, bias = operand(layer, 1), factors if given is None else given + factors
    else:
        return None  # this is the layer's own bias
    shift = None if bias is None else builder.constant(bias)
    if is_conv:
        return again(builder, layer, [layer.inputs[0], weights, shift])
    result = again(builder, layer, [layer.inputs[0], weights])
    return builder.op("Add", result, shift) if shift else result


def fold_forwards(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Into the Dense layer after."""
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
    """None for one that is shared, which folding would store twice."""
    kernel = constant_of(layer.inputs[1])
    if kernel is None or kernel.dtype.kind != "f" or not has_one_reader(operand(layer, 1)):
        return None
    return kernel if layer.op_type == "Conv" or kernel.ndim == 2 else None


def _by_channel(array: Array, rank: int, axis: int, width: int) -> Array | None:
    shape = (1,) * (rank - array.ndim) + array.shape
    if len(shape) > rank or shape[axis] != array.size or array.size not in (1, width):
        return None
    return np.broadcast_to(array.ravel(), width)
