"""Drop nodes whose output equals their input."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, is_used
from onnx_rnn.onnx_graph.passes.rules import is_filled_with, made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import Sizes
from onnx_rnn.onnx_graph.views import without_casts

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def drop_idle(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Replace a node that changes nothing by its input.

    It applies to Identity, a Dropout that is off, a Cast to the same type, `Not(Not(x))`, a Concat, Sum, Max or Min of
    one input, `x + 0`, `x - 0`, `x * 1`, `x / 1`, a Gather of every position in order, and a Reshape, Expand or Tile to
    the same shape. It does not apply where the shape may change, as when the zeros of `x + 0` are broadcast.
    """
    op = node.op_type
    if op == "Identity" or (op in ("Concat", "Sum", "Max", "Min") and len(node.inputs) == 1):
        return node.inputs[0]
    if op == "Dropout" and not any(map(is_used, node.outputs[1:])):
        return node.inputs[0] if (training := optional(node, 2)) is None or is_filled_with(training, 0) else None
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
