"""Keep a sequence whole where an unrolled graph splits it into steps and joins them again."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_file.nodes import RECURRENT_OPS
from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.passes.last_step import direction_of
from onnx_rnn.onnx_graph.passes.reshapes import VIEWS, reshaped
from onnx_rnn.onnx_graph.passes.rules import index_of, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import ONE, Size, Sizes, product
from onnx_rnn.onnx_graph.views import transposed


def skip_restacking(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `Concat(x[0], x[1], ..., x[n - 1])` as x, reshaped and transposed as needed.

    It applies if the parts are all the steps along axis 0 or 1 of one tensor, in order and of one shape.
    """
    if node.op_type != "Concat" or not (found := _split_sequence(node, sizes)):
        return None
    (value, axis), count = found, Size(len(node.inputs))
    whole, piece, result = (sizes.shape(item) for item in (value, node.inputs[0], node.outputs[0]))
    if not whole or not piece or not result or any(sizes.shape(item) != piece for item in node.inputs):
        return None
    if axis == 1 and whole[1] == count:
        value, whole = transposed(builder, value, (1, 0, *range(2, len(whole)))), (whole[1], whole[0], *whole[2:])
    elif axis != 0:
        return None
    joined_along = node.attributes.get_int("axis", 0)
    outer, inner = product(piece[:joined_along]), product(piece[joined_along:])
    if outer == ONE:
        return reshaped(value, whole, result, builder, sizes)
    stacked = reshaped(value, whole, (count, outer, inner), builder, sizes)
    swapped = stacked and transposed(builder, stacked, (1, 0, 2))
    return swapped and reshaped(swapped, (outer, count, inner), result, builder, sizes)


def _split_sequence(concat: ir.Node, sizes: Sizes) -> tuple[ir.Value, int] | None:
    """The tensor and the axis, if the Concat's inputs are all its steps in order."""
    count = len(concat.inputs)
    if count < 2 or not (first := _step_of(operand(concat), count, sizes)):
        return None
    value, axis, _ = first
    if made_by(value, *RECURRENT_OPS):  # these are its directions, which `joining` puts together more cheaply
        return None
    *earlier, last = (_step_of(operand(concat, i), count, sizes) == (value, axis, i) for i in range(count))
    is_whole = all(earlier) and (last or (axis == 0 and _is_final(operand(concat, count - 1), value, sizes)))
    return (value, axis) if is_whole else None


def _unviewed(value: ir.Value) -> ir.Value:
    while view := made_by(value, *VIEWS):
        value = operand(view)
    return value


def _step_of(value: ir.Value, count: int, sizes: Sizes) -> tuple[ir.Value, int, int | None] | None:
    """The tensor, the axis and the position, if `value` is one of `count` equal parts of a tensor."""
    value = _unviewed(value)
    node = made_by(value, "Split", "Gather")
    if node is None or not (shape := sizes.shape(node.inputs[0])):
        return None
    if node.op_type == "Split":
        is_even = len(node.outputs) == count and len({sizes.shape(part) for part in node.outputs}) == 1
        axis = node.attributes.get_int("axis", 0) % len(shape)
        return (operand(node), axis, value.index()) if is_even else None
    taken = index_of(node, sizes)
    return (operand(node), taken[0], taken[1] % count) if taken and shape[taken[0]] == Size(count) else None


def _is_final(value: ir.Value, sequence: ir.Value, sizes: Sizes) -> bool:
    """Whether `value` is the final state of the layer that gives `sequence`, and so equals its last step."""
    found = direction_of(sequence, 0, sizes)
    if found is None or optional(found[0], 4) or "direction" in found[0].attributes:
        return False
    return _unviewed(value) is found[0].outputs[1]
