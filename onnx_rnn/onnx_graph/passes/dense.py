"""Apply a Dense layer to a sequence as it is. TensorFlow flattens batch and time first, and restores them after."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder
from onnx_rnn.onnx_graph.passes.rules import again, has_one_reader, is_along_features, is_parameter, operand, optional
from onnx_rnn.onnx_graph.sizes import Sizes


def split_gemm(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """So that every Dense layer has one form. A runtime fuses the two again."""
    if node.op_type != "Gemm" or not operand(node, 1).is_initializer():
        return None
    if any(attribute.value != (1 if name in ("alpha", "beta") else 0) for name, attribute in node.attributes.items()):
        return None
    result = builder.op("MatMul", *node.inputs[:2])
    return builder.op("Add", result, bias) if (bias := optional(node, 2)) else result


def skip_flattening(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    if node.op_type != "Reshape" or not (after := sizes.shape(node.outputs[0])):
        return None
    value, chain = operand(node), list[ir.Node]()
    if not (flat := sizes.shape(value)) or len(flat) != 2 or flat[1] != after[-1]:
        return None
    while (step := value.producer()) and step.op_type != "Reshape":
        if not has_one_reader(value) or not is_along_features(step, sizes) or step.op_type.startswith("Reduce"):
            return None
        if step.op_type == "Concat" or not all(is_parameter(step, i, sizes) for i in range(1, len(step.inputs))):
            return None
        chain.append(step)
        value = operand(step)
    before, flat = sizes.shape(step.inputs[0] if step else None), sizes.shape(value)
    if not (step and chain and before and flat) or len(flat) != 2 or len(before) < 2:
        return None
    if before[:-1] != after[:-1] or before[-1] != flat[1]:
        return None
    value = operand(step)
    for step in reversed(chain):
        changes = {"axis": -1} if step.op_type.endswith("Softmax") else {}
        value = again(builder, step, [value, *step.inputs[1:]], **changes)
    return value
