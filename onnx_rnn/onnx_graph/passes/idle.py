"""Drop nodes that give back what they read, and the parts of a Slice that cut nothing."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.rules import again, axes_of, index_of, is_filled_with, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import Size, Sizes
from onnx_rnn.onnx_graph.views import without_casts

_TO_THE_END = 10**9
"""How tf2onnx spells an open end."""
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def drop_idle(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    op = node.op_type
    if op == "Identity" or (op in ("Concat", "Sum", "Max", "Min") and len(node.inputs) == 1):
        return node.inputs[0]
    if op == "Cast":
        return node.inputs[0] if sizes.facts(node.inputs[0]).dtype == node.attributes.get_int("to") else None
    if op == "Not" and (inner := made_by(node.inputs[0], "Not")):
        return inner.inputs[0]
    is_in_order = op == "Gather" and _counts_from_zero(operand(node, 1))  # how a TensorArray is stacked
    kept = node.inputs[0] if is_in_order or op in ("Reshape", "Expand", "Tile") else None
    if op in _NEUTRAL:
        for position in (1, 0) if op in ("Add", "Mul") else (1,):
            if is_filled_with(operand(node, position), _NEUTRAL[op]):
                kept = node.inputs[1 - position]
    shape = sizes.shape(kept)
    return kept if shape is not None and shape == sizes.shape(node.outputs[0]) else None


def _counts_from_zero(indices: ir.Value) -> bool:
    counting = made_by(without_casts(indices), "Range")
    return counting is not None and is_filled_with(operand(counting), 0) and is_filled_with(operand(counting, 2), 1)


def index_from_end(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """`x[len(x) - 1]` is `x[-1]`, which needs no length."""
    less = made_by(without_casts(operand(node, 1)), "Sub") if node.op_type == "Gather" else None
    if less is None or not (shape := sizes.shape(node.inputs[0])) or sizes.rank(less.outputs[0]) != 0:
        return None
    length = sizes.facts(less.inputs[0]).content
    if length is None or length.item() != shape[node.attributes.get_int("axis", 0)]:
        return None
    last = builder.constant(np.asarray(-1, np.int64))
    return again(builder, node, [node.inputs[0], last]) if is_filled_with(operand(less, 1), 1) else None


def trim_slice(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    cuts = _cuts(node, sizes) if node.op_type == "Slice" else None
    if cuts is None or (sizes.shape(node.inputs[1]) or ()) == (Size(len(cuts)),):
        return None
    return builder.op("Slice", node.inputs[0], *map(list, zip(*cuts, strict=True))) if cuts else node.inputs[0]


def slice_as_index(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """`x[:, k]` arrives as a Slice of one position and a Squeeze or a Gather, and is one Gather."""
    cut = made_by(node.inputs[0], "Slice") if node.op_type in ("Squeeze", "Gather") else None
    if cut is None or not (taken := position_of(cut, sizes)):
        return None
    axis, start = taken
    if node.op_type == "Squeeze":
        drops_it = axes_of(node, sizes.rank(cut.inputs[0]) or 0) == [axis]
    else:
        drops_it = index_of(node, sizes) in ((axis, 0), (axis, -1))
    return builder.op("Gather", operand(cut), np.asarray(start, np.int64), axis=axis) if drops_it else None


def position_of(node: ir.Node, sizes: Sizes) -> tuple[int, int] | None:
    """The axis and the index, of a Slice that keeps one position."""
    if node.op_type != "Slice" or not (cuts := _cuts(node, sizes)) or len(cuts) > 1:
        return None
    ((start, end, axis, step),) = cuts
    is_one = end >= _TO_THE_END if start == -1 else end == start + 1
    return (axis, start) if is_one and step == 1 else None


def _cuts(node: ir.Node, sizes: Sizes) -> list[tuple[int, int, int, int]] | None:
    """The start, end, axis and step, for each axis that is not taken whole."""
    shape, given = sizes.shape(node.inputs[0]), [optional(node, position) for position in range(1, 5)]
    starts, ends, axes, steps = arrays = [constant_of(value) for value in given]
    if not shape or starts is None or ends is None or any(v and a is None for v, a in zip(given, arrays, strict=True)):
        return None
    axes, steps = np.arange(len(starts)) if axes is None else axes, np.ones_like(starts) if steps is None else steps
    return [
        (start, end, axis % len(shape), step)
        for start, end, axis, step in zip(*(array.tolist() for array in (starts, ends, axes, steps)), strict=True)
        if (start, step) != (0, 1) or end < (shape[axis].fixed or _TO_THE_END)
    ]
