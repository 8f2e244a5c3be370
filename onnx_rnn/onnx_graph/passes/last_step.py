"""Take a layer's last output from its final state, so that the node need not write out its whole sequence."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.masks import UNPACK
from onnx_rnn.onnx_graph.passes.rules import axes_of, index_of, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.views import Reversal, reversal_by, untransposed


def read_final_state(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `Y[-1]` of a forward node, or `Y[0]` of a backward one, as `Y_h`.

    It looks through transposes, reversals and a Concat of features. It does not apply where the two can differ: if the
    last step may be padding that gives zeros, or if a row may be empty and the node has an initial state.
    """
    if not (taken := index_of(node, sizes)) or not (shape := sizes.shape(node.inputs[0])) or len(shape) != 3:
        return None
    axis, index = taken
    is_last = index == -1 or index + 1 == shape[axis].fixed
    return _end_of(operand(node), axis, is_last, builder, sizes) if is_last or index == 0 else None


def direction_of(value: ir.Value | None, output: int, sizes: Sizes) -> tuple[ir.Node, int] | None:
    """The recurrent node and the direction, if `value` is one direction of that node's output number `output`."""
    picker = made_by(value, "Squeeze", "Gather")
    layer = picker and made_by(picker.inputs[0], *RECURRENT_OPS)
    if not picker or not layer or operand(picker).index() != output:
        return None
    axis, rank = (0, 3) if output else (1, 4)
    if picker.op_type == "Squeeze":
        return (layer, 0) if axes_of(picker, rank) == [axis] else None
    taken = index_of(picker, sizes)
    return (layer, taken[1]) if taken in ((axis, 0), (axis, 1)) and taken else None


def _end_of(value: ir.Value, axis: int, is_last: bool, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """The first or last position of `value` along `axis`, made from final states. None if it cannot be."""
    value, order = untransposed(value)
    if order:
        axis = order[axis]
        if (others := [other for other in order if other != axis]) != sorted(others):
            return None
    if (node := value.producer()) is None:
        return None
    if reversal_by(node) == Reversal(axis):
        return _end_of(operand(node), axis, not is_last, builder, sizes)
    if node.op_type == "Concat" and node.attributes.get_int("axis") in (2, -1) and axis < 2:
        parts = [_end_of(part, axis, is_last, builder, sizes) for part in node.inputs if part]
        return builder.op("Concat", *parts, axis=1) if all(parts) else None
    return _final_state(value, is_last, builder, sizes) if axis == 0 else None


def _final_state(sequence: ir.Value, is_last: bool, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """The Y_h that equals the first or last step of a layer's time-major output, if there is one."""
    unpack = made_by(sequence, UNPACK)
    repeats = unpack is not None and bool(unpack.attributes.get_int("repeat")) and len(unpack.inputs) == 2
    if not (found := direction_of(operand(unpack) if unpack and repeats else sequence, 0, sizes)):
        return None
    layer, direction = found
    mode = layer.attributes.get_string("direction", "forward")
    runs_backwards = direction == 1 or mode == "reverse"
    if is_last == runs_backwards:
        return None
    # With lengths, a forward row ends before the last step, and an empty row's final state is its initial one.
    lengths, initial_h = optional(layer, 4), optional(layer, 5)
    if lengths and (initial_h or (is_last and not repeats)):
        return None
    if mode == "bidirectional":
        return builder.op("Gather", layer.outputs[1], np.asarray(direction, np.int64), axis=0)
    return builder.op("Squeeze", layer.outputs[1], [0])
