"""Write every Dense layer as a MatMul and an Add, applied directly to the sequence."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.passes.rules import (
    again,
    has_one_reader,
    is_along_features,
    is_parameter,
    made_by,
    operand,
    optional,
)
from onnx_rnn.onnx_graph.sizes import Size, Sizes


def split_gemm(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `Gemm(x, w, b)` as `Add(MatMul(x, w), b)`, so that later passes meet one form. Runtimes fuse them again.

    It applies if w is constant, and the Gemm neither scales nor transposes.
    """
    if node.op_type != "Gemm" or not operand(node, 1).is_initializer():
        return None
    if any(attribute.value != (1 if name in ("alpha", "beta") else 0) for name, attribute in node.attributes.items()):
        return None
    result = builder.op("MatMul", *node.inputs[:2])
    return builder.op("Add", result, bias) if (bias := optional(node, 2)) else result


def skip_flattening(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Drop the two Reshapes that TensorFlow puts round a Dense layer on a sequence.

        [batch, time, n] -> Reshape -> [batch * time, n] -> MatMul, Add, ... -> Reshape -> [batch, time, m]

    It applies if the second Reshape restores the axes that the first merged, and the ops between them treat each row
    by itself. It does not apply if one of those ops has a second reader, or a second input that is not constant.
    """
    if node.op_type != "Reshape" or not (after := sizes.shape(node.outputs[0])):
        return None
    if _row_width(operand(node), sizes) != after[-1]:
        return None
    flat, chain = _row_ops_before(operand(node), sizes)
    flattening = made_by(flat, "Reshape")
    if not (flattening and chain and (before := sizes.shape(flattening.inputs[0]))):
        return None
    if len(before) < 2 or before != (*after[:-1], _row_width(flat, sizes)):
        return None
    value = operand(flattening)
    for step in chain:
        changes = {"axis": -1} if step.op_type.endswith(("Softmax", "Normalization")) else {}
        value = again(builder, step, [value, *step.inputs[1:]], **changes)
    return value


def _row_width(value: ir.Value, sizes: Sizes) -> Size | None:
    shape = sizes.shape(value)
    return shape[1] if shape and len(shape) == 2 else None


def _row_ops_before(value: ir.Value, sizes: Sizes) -> tuple[ir.Value, list[ir.Node]]:
    """The longest chain of row-by-row ops that ends in `value`: what it starts from, and its nodes in order."""
    chain: list[ir.Node] = []
    while (step := value.producer()) and has_one_reader(value) and _is_row_op(step, sizes):
        chain.insert(0, step)
        value = operand(step)
    return value, chain


def _is_row_op(node: ir.Node, sizes: Sizes) -> bool:
    if node.op_type.startswith(("Reduce", "Concat")) or not is_along_features(node, sizes):
        return False
    return all(is_parameter(node, position, sizes) for position in range(1, len(node.inputs)))
