"""Write slices and indexing in their simplest form."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.rules import again, axes_of, index_of, is_filled_with, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import TO_THE_END, Size, Sizes
from onnx_rnn.onnx_graph.views import Reversal, without_casts


def trim_slice(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Drop from a Slice each axis that it takes whole, and the Slice itself if that is all of them.

    It applies if the bounds are constant and the input's rank is known.
    """
    cuts = cuts_of(node, sizes) if node.op_type == "Slice" else None
    if cuts is None or (sizes.shape(node.inputs[1]) or ()) == (Size(len(cuts)),):
        return None
    return builder.op("Slice", node.inputs[0], *map(list, zip(*cuts, strict=True))) if cuts else node.inputs[0]


def slice_as_index(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `x[:, k]` as one Gather. tf2onnx writes `x[:, k : k + 1]`, and then a Squeeze or a Gather.

    It does not apply if the Slice cuts another axis too, or if its bounds are not constant.
    """
    cut = made_by(node.inputs[0], "Slice") if node.op_type in ("Squeeze", "Gather") else None
    if cut is None or not (taken := position_of(cut, sizes)):
        return None
    axis, start = taken
    if node.op_type == "Squeeze":
        drops_it = axes_of(node, sizes.rank(cut.inputs[0]) or 0) == [axis]
    else:
        drops_it = index_of(node, sizes) in ((axis, 0), (axis, -1))
    return builder.op("Gather", operand(cut), np.asarray(start, np.int64), axis=axis) if drops_it else None


def index_from_end(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `x[n - 1]` as `x[-1]`, so that n need not be computed. It applies if n is known to be that axis's size."""
    less = made_by(without_casts(operand(node, 1)), "Sub") if node.op_type == "Gather" else None
    if less is None or not (shape := sizes.shape(node.inputs[0])) or sizes.rank(less.outputs[0]) != 0:
        return None
    length = sizes.facts(less.inputs[0]).content
    if length is None or length.item() != shape[node.attributes.get_int("axis", 0)]:
        return None
    last = builder.constant(np.asarray(-1, np.int64))
    return again(builder, node, [node.inputs[0], last]) if is_filled_with(operand(less, 1), 1) else None


def reverse_whole_rows(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write a ReverseSequence as a Slice. It applies if every length is the number of steps, as tf2onnx writes it."""
    if node.op_type != "ReverseSequence" or not (shape := sizes.shape(node.inputs[0])):
        return None
    axis, lengths = node.attributes.get_int("time_axis", 0), operand(node, 1)
    while sizes.facts(lengths).content is None and (spread := made_by(lengths, "Expand", "Tile", "Cast")):
        lengths = operand(spread)
    content, stored = sizes.facts(lengths).content, constant_of(lengths)
    found = set(map(Size, stored.flat)) if stored is not None else set() if content is None else set(content.flat)
    return Reversal(axis).apply(builder, operand(node)) if found == {shape[axis]} else None


def position_of(node: ir.Node, sizes: Sizes) -> tuple[int, int] | None:
    """The axis and the index, if the node is a Slice that keeps one position of one axis."""
    if node.op_type != "Slice" or not (cuts := cuts_of(node, sizes)) or len(cuts) > 1:
        return None
    ((start, end, axis, step),) = cuts
    is_one = end >= TO_THE_END if start == -1 else end == start + 1
    return (axis, start) if is_one and step == 1 else None


def cuts_of(node: ir.Node, sizes: Sizes) -> list[tuple[int, int, int, int]] | None:
    """The start, end, axis and step, for each axis that a Slice does not take whole."""
    shape, given = sizes.shape(node.inputs[0]), [optional(node, position) for position in range(1, 5)]
    starts, ends, axes, steps = arrays = [constant_of(value) for value in given]
    if not shape or starts is None or ends is None or any(v and a is None for v, a in zip(given, arrays, strict=True)):
        return None
    axes, steps = np.arange(len(starts)) if axes is None else axes, np.ones_like(starts) if steps is None else steps
    return [
        (start, end, axis % len(shape), step)
        for start, end, axis, step in zip(*(array.tolist() for array in (starts, ends, axes, steps)), strict=True)
        if (start, step) != (0, 1) or end < (shape[axis].fixed or TO_THE_END)
    ]
