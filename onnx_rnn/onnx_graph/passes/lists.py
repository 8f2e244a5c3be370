"""Read the steps of a tensor from the tensor itself, where PyTorch first splits it into a list."""

from __future__ import annotations

import onnx_ir as ir

from onnx_rnn.onnx_graph.builder import Builder, constant_of
from onnx_rnn.onnx_graph.passes.rules import made_by, operand, optional
from onnx_rnn.onnx_graph.sizes import Sizes


def skip_unbinding(node: ir.Node, builder: Builder, sizes: Sizes) -> ir.Value | None:
    """Write `unbind(x)[t]` as a Gather, and `len(unbind(x))` as the size of that axis.

    It applies if the list holds single steps, without the axis that they were split along.
    """
    split = made_by(node.inputs[0], "SplitToSequence") if node.op_type in ("SequenceAt", "SequenceLength") else None
    if split is None or split.attributes.get_int("keepdims") != 0:
        return None
    if (given := optional(split, 1)) and ((length := constant_of(given)) is None or length.tolist() != 1):
        return None
    whole, axis = operand(split), split.attributes.get_int("axis", 0)
    if node.op_type == "SequenceLength":
        return builder.size(whole, axis)
    return builder.op("Gather", whole, node.inputs[1], axis=axis)
