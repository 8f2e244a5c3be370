"""Merge reshapes, and trade them for transposes or the other way round where both do the same."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.passes.rules import made_by, operand
from onnx_rnn.onnx_graph.sizes import ONE, Shape, Sizes, product

VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")


def swap_as_transpose(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write a Reshape that swaps the first two axes as a Transpose, which is what the other rules look for.

    It applies only if one of the two axes has size 1. tf2onnx writes such a Reshape when the batch size is 1.
    """
    if node.op_type != "Reshape":
        return None
    before, after = sizes.shape(node.inputs[0]), sizes.shape(node.outputs[0])
    if not before or len(before) < 2 or ONE not in before[:2] or after != (before[1], before[0], *before[2:]):
        return None
    return builder.op("Transpose", node.inputs[0], perm=[1, 0, *range(2, len(before))])


def transpose_as_reshape(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write a Transpose as a Reshape, which copies no data.

    It applies if the Transpose only moves axes of size 1, and a constant target can express the new shape.
    """
    before = sizes.shape(node.inputs[0]) if node.op_type == "Transpose" and "perm" in node.attributes else None
    if before is None:
        return None
    moved = [axis for axis in node.attributes["perm"].as_ints() if before[axis] != ONE]
    return _shaped_like(operand(node), node.outputs[0], builder, sizes) if moved == sorted(moved) else None


def merge_reshapes(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Replace a run of Reshape, Squeeze, Unsqueeze and Flatten by one Reshape with a constant target, or by nothing.

    A lone Reshape whose target is computed gets a constant one too, so the ops that computed it can go. It does not
    apply if no constant target can express the shape, as when two free sizes both change place.
    """
    if node.op_type not in VIEWS:
        return None
    root = operand(node)
    while earlier := made_by(root, *VIEWS):
        root = operand(earlier)
    merged = None if root is node.inputs[0] else _shaped_like(root, node.outputs[0], builder, sizes)
    if merged is None and node.op_type == "Reshape" and not operand(node, 1).is_initializer():
        return _shaped_like(operand(node), node.outputs[0], builder, sizes)
    return merged


def _shaped_like(value: ir.Value, like: ir.Value, builder: Builder, sizes: Sizes) -> ir.Value | None:
    before, after = sizes.shape(value), sizes.shape(like)
    return None if before is None or after is None else reshaped(value, before, after, builder, sizes)


def reshaped(value: ir.Value, before: Shape, after: Shape, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """`value`, whose shape is `before`, in the shape `after`. None if no constant target can express that."""
    if before == after:
        return value
    target = _target(before, after, sizes)
    return None if target is None else builder.op("Reshape", value, target)


def _target(before: Shape, after: Shape, sizes: Sizes) -> list[int] | None:
    """The target of a Reshape, in which 0 copies the input's size, and a single -1 takes what is left."""
    if any(size.factor == 0 for size in after):
        return None
    target = [size.fixed or (0 if before[axis : axis + 1] == (size,) else -1) for axis, size in enumerate(after)]
    copied = product(size for size, entry in zip(after, target, strict=True) if entry == 0)
    may_be_empty = not set(copied.symbols) <= sizes.input_symbols  # and then -1 has no answer
    return None if target.count(-1) > (0 if may_be_empty else 1) else target
